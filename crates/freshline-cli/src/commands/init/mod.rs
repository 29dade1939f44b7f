//! `freshline init`.

mod propose;

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use freshline::schema::{Dialect, Table};
use freshline::{Config, Freshline};
use url::Url;

use self::propose::{Section, key, propose, string};
use crate::output::{count, list, progress, say};

const PROXY_ADDRESS: &str = "127.0.0.1:7482";

#[derive(Args)]
pub(crate) struct Options {
    /// postgres://user@host/database, or sqlite:PATH
    url: String,
    /// Set up the PostgreSQL proxy, which caches any SELECT, and install its triggers
    #[arg(long)]
    proxy: bool,
}

/// The file that is to be written.
struct Draft<'a> {
    path: &'a Path,
    /// The database's URL, without any password.
    source: String,
    has_password: bool,
}

pub(crate) async fn run(Options { url, proxy }: Options, path: &Path) -> Result<()> {
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists already: move it, or name another file with --config",
        path.display()
    );
    let admin = progress("connecting", Freshline::builder().source(&url).admin()).await?;
    let database = admin.database()?;
    let (source, has_password) = match database.dialect() {
        Dialect::Postgres => without_password(url.trim())?,
        Dialect::Sqlite if proxy => {
            bail!("the proxy is for PostgreSQL: give a postgres:// URL, or leave out --proxy")
        }
        Dialect::Sqlite => (from_folder_of(path, url.trim())?, false),
    };
    let draft = Draft { path, source, has_password };
    let all = progress("reading the tables", database.tables()).await?;
    // A role that owns nothing has its triggers installed by a migration. Any other installs its own.
    let installs = all.iter().any(|table| table.is_owned) || all.is_empty();
    let (tables, others): (Vec<_>, Vec<_>) = all.iter().partition(|table| table.is_owned || !installs);
    if proxy {
        set_up_proxy(&draft, &url, &tables, installs).await?;
    } else {
        set_up_caches(&draft, &url, propose(database, &tables), &tables).await?;
    }
    if !others.is_empty() {
        say!(
            "Left out, since only its owner can give a table a trigger: {}.",
            list(others.iter().map(|table| &table.name))
        )?;
    }
    if !installs {
        say!("This role owns no table: have their owner run what `freshline install --sql` prints.")?;
    }
    if has_password {
        say!("The password is not in the file: set PGPASSWORD to it.")?;
    }
    match proxy {
        true => say!(
            "Next: freshline serve. Then change the host and port in the application's URL to {PROXY_ADDRESS}."
        ),
        false => say!("Next: freshline install, freshline check, freshline serve."),
    }
}

async fn set_up_caches(
    draft: &Draft<'_>,
    url: &str,
    mut sections: Vec<Section>,
    tables: &[&Table],
) -> Result<()> {
    let refused = progress("checking the queries", refused(url, &sections)).await?;
    sections.retain(|section| !refused.contains(&section.name));
    draft.write(
        "Each cache costs its table's writers a trigger: keep those that you read.",
        &join(&sections),
    )?;

    let shown = draft.path.display();
    say!("Wrote {shown}, with {} for {}.", count(sections.len(), "cache"), count(tables.len(), "table"))?;
    let keyless: Vec<_> =
        tables.iter().filter(|table| key(table).is_none()).map(|table| &table.name).collect();
    if !keyless.is_empty() {
        say!("No cache of single rows for {}: there is no key to read one by.", list(keyless))?;
    }
    if !refused.is_empty() {
        say!("Left out, since the database would not run or watch the query: {}.", list(refused))?;
    }
    Ok(())
}

async fn set_up_proxy(draft: &Draft<'_>, url: &str, tables: &[&Table], installs: bool) -> Result<()> {
    let rest = format!(
        "postgres = \"{PROXY_ADDRESS}\"\n\n[statements]\n\
         # Every table on the search path gets a trigger. Name those that are written more than they are read.\n\
         except = []\nfreshness = \"strict\"\n"
    );
    draft.write("After a migration that adds a table, run `freshline install` to have it cached.", &rest)?;
    say!("Wrote {}, for {}.", draft.path.display(), count(tables.len(), "table"))?;
    if !installs {
        return Ok(());
    }
    let installing = async {
        Freshline::builder().config(Config::load(draft.path)?).source(url).admin().await?.install().await
    };
    let failed =
        "the file is written, but its triggers are not installed: mend this, and run `freshline install`";
    let done = progress("installing", installing).await.context(failed)?;
    say!("Installed, with {}. `freshline uninstall` undoes that.", count(done.changes.len(), "change"))
}

impl Draft<'_> {
    /// Writes the file, which ends with `rest`. That goes on from within the `[server]` section.
    fn write(&self, advice: &str, rest: &str) -> Result<()> {
        let password =
            "# The password is not stored here: it is read from the environment variable PGPASSWORD.\n";
        let text = format!(
            "# Written by `freshline init`. {advice}\n\n[source]\n{}url = {}\n\
             # This service's name. Each service that shares the database needs its own.\nnamespace = {}\n\n\
             [server]\nhttp = \"127.0.0.1:7480\"\n{rest}",
            if self.has_password { password } else { "" },
            string(&self.source),
            string(&namespace_for(self.path)?),
        );
        let written = File::create_new(self.path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// The name of the file's folder and a random ending, since many services live in a folder called `app`.
fn namespace_for(config: &Path) -> Result<String> {
    let config = std::path::absolute(config)?;
    let folder = config.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let plain: String =
        folder.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
    let ending = RandomState::new().hash_one(&config) & 0xff_ffff;
    Ok(format!("{}-{ending:06x}", if plain.is_empty() { "service" } else { &plain }))
}

/// The URL with no password, and whether it had one.
fn without_password(url: &str) -> Result<(String, bool)> {
    let unclear = "cannot tell which part of the URL is the password: leave it out, and set PGPASSWORD";
    let mut url = Url::parse(url)
        .ok()
        .filter(|url| url.fragment().is_none() && !url.path().contains('@'))
        .context(unclear)?;
    let pairs = url.query_pairs().into_owned();
    let (secret, kept): (Vec<_>, Vec<_>) =
        pairs.partition(|(key, _)| key.to_lowercase().contains("password"));
    let has_password = url.password().is_some() || !secret.is_empty();
    // It only fails for a URL with no host, which has no password either.
    url.set_password(None).ok();
    if !secret.is_empty() {
        url.set_query(None);
        for (key, value) in kept {
            url.query_pairs_mut().append_pair(&key, &value);
        }
    }
    Ok((url.into(), has_password))
}

/// A path on the command line starts from the current folder, and one in the file from the file's.
fn from_folder_of(config: &Path, url: &str) -> Result<String> {
    let (here, mut resolved) = (std::env::current_dir()?, Config::default());
    if std::path::absolute(config)?.parent() == Some(&here) {
        return Ok(url.to_owned());
    }
    resolved.source.url = Some(freshline::Secret::from(url));
    resolved.resolve_paths(&here);
    Ok(resolved.source.url.unwrap_or_default().expose_secret().to_owned())
}

fn join(sections: &[Section]) -> String {
    sections.iter().map(|section| format!("\n{}", section.text)).collect()
}

/// The sections that `install` would refuse.
async fn refused(url: &str, sections: &[Section]) -> Result<BTreeSet<String>> {
    let admin = Freshline::builder().config(Config::parse(&join(sections))?).source(url).admin().await?;
    // A query that the database accepts has dependencies, even while its triggers are missing.
    let caches = admin.check().await?.caches.into_iter();
    Ok(caches.filter(|cache| cache.dependencies.is_empty()).map(|cache| cache.name).collect())
}
