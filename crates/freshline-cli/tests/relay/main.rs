//! `freshline relay` as a process: killed at random, and purging a real Varnish in front of `freshline serve`.

mod chaos;
#[path = "../process/mod.rs"]
mod process;
mod purges;
mod tls;
mod varnish;

use std::process::Stdio;

use freshline::{Config, Freshline};
use freshline_testkit::{Database, eventually};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// A folder with a configuration that is installed in a database of notes.
struct Folder(TempDir);

impl Folder {
    /// `rest` follows the line with the source's URL.
    async fn install(database: &Database, rest: &str) -> Self {
        database
            .execute(
                "CREATE TABLE notes (
                     id bigint PRIMARY KEY, account_id bigint NOT NULL DEFAULT 1,
                     published boolean NOT NULL DEFAULT true, version bigint NOT NULL DEFAULT 1)",
            )
            .await;
        let folder = Self(TempDir::new().unwrap());
        let config = format!("[source]\nurl = '{}'\n{rest}", database.url());
        std::fs::write(folder.0.path().join("freshline.toml"), config).unwrap();
        folder.report("install").await;
        folder
    }

    fn command(&self, name: &str) -> Command {
        crate::process::freshline(&self.0, &[name])
    }

    async fn report(&self, name: &str) -> Value {
        let ended = self.command(name).arg("--json").output().await.unwrap();
        assert!(ended.status.success(), "{name}: {}", String::from_utf8_lossy(&ended.stderr));
        serde_json::from_slice(&ended.stdout).unwrap()
    }

    /// Starts a command that runs until it is dropped. Everything that is logged goes to one file.
    fn spawn(&self, name: &str) -> Child {
        let log = std::fs::File::options().create(true).append(true).open(self.0.path().join("log")).unwrap();
        self.command(name).stdout(Stdio::null()).stderr(log).spawn().unwrap()
    }

    /// Waits until the subscriber has acknowledged every change.
    async fn delivered(&self) {
        let config = Config::load(self.0.path().join("freshline.toml")).unwrap();
        let admin = Freshline::builder().config(config).admin().await.unwrap();
        eventually("nothing is pending", async || admin.subscribers().await.unwrap()[0].pending == 0).await;
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.0.path().join("log")).unwrap()
    }
}
