//! `freshline install` and `freshline uninstall`.

use anyhow::Result;
use clap::Args;
use freshline::Admin;
use freshline::report::Installation;

use crate::Format;
use crate::output::{self, count, progress, say};

#[derive(Args)]
pub(crate) struct Options {
    /// Also remove the triggers and subscribers of this namespace that the configuration does not need
    #[arg(long)]
    prune: bool,
    /// Print the changes as a migration, and change nothing
    #[arg(long, conflicts_with = "json")]
    sql: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn install(admin: &Admin, Options { prune, sql, format }: Options) -> Result<()> {
    if sql {
        let script = if prune { admin.install_and_prune_sql().await? } else { admin.install_sql().await? };
        return output::print(script.trim_end());
    }
    let installing = async { if prune { admin.install_and_prune().await } else { admin.install().await } };
    let done = progress("installing", installing).await?;
    let unchanged = "Nothing to install: the database has all that this configuration needs.";
    report(&done, format, "Installed", unchanged)?;
    if format.json || done.unused.is_empty() {
        return Ok(());
    }
    say!("Kept, although this configuration does not need them:")?;
    done.unused.iter().try_for_each(|unused| say!("  {unused}"))?;
    say!("If nothing else runs with this namespace, `freshline install --prune` removes them.")
}

pub(crate) async fn uninstall(admin: &Admin, format: Format) -> Result<()> {
    let done = progress("uninstalling", admin.uninstall()).await?;
    report(&done, format, "Uninstalled", "Nothing to remove: this namespace has nothing installed.")
}

fn report(done: &Installation, format: Format, verb: &str, unchanged: &str) -> Result<()> {
    if format.json {
        return output::json(done);
    }
    if done.changes.is_empty() {
        return say!("{unchanged}");
    }
    done.changes.iter().try_for_each(|change| say!("  {change}"))?;
    say!("{verb}, with {}.", count(done.changes.len(), "change"))
}
