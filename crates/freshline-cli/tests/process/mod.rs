//! The `freshline` command as a child process, for each of the test programs.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

/// It runs in `folder` with no environment, and is killed when its handle is dropped.
pub(crate) fn freshline(folder: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_freshline"));
    command.args(arguments).current_dir(folder).env_clear().kill_on_drop(true);
    command
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}
