//! A user's folder, with a database and a configuration.

use std::path::PathBuf;
use std::time::Duration;

use freshline::{Config, Freshline};
use freshline_testkit::{PATIENCE, Postgres};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

const SCHEMA: &str = "
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, name TEXT, password_hash TEXT);
    CREATE TABLE notes (
        id INTEGER PRIMARY KEY, account_id INTEGER REFERENCES accounts, title TEXT, version INTEGER NOT NULL
    );
    INSERT INTO accounts VALUES (10, 'Ada', 'x');
    INSERT INTO notes VALUES (1, 10, 'first title', 1), (2, 10, 'second title', 1);";

pub(crate) const NOTE: &str = r#"
[caches.note]
query = "SELECT title, version FROM notes WHERE id = $1"
ttl = "10m"
version_column = "version"
"#;

pub(crate) struct Site {
    folder: TempDir,
    pub(crate) postgres: Option<Postgres>,
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Site {
    pub(crate) fn empty() -> Self {
        Self { folder: TempDir::new().unwrap(), postgres: None }
    }

    pub(crate) async fn sqlite() -> Self {
        let site = Self::empty();
        site.execute(&format!("PRAGMA journal_mode = WAL; {SCHEMA}")).await;
        site
    }

    pub(crate) async fn postgres() -> Self {
        let site = Self { postgres: Some(Postgres::start().await), ..Self::empty() };
        site.execute(SCHEMA).await;
        site
    }

    pub(crate) fn url(&self) -> String {
        self.postgres.as_ref().map_or_else(|| "sqlite:notes.db".into(), Postgres::url)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn connection(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.path("notes.db")).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        connection
    }

    pub(crate) async fn execute(&self, sql: &str) {
        match &self.postgres {
            Some(server) => server.execute(sql).await,
            None => self.connection().execute_batch(sql).unwrap(),
        }
    }

    /// The text that a query of one row and one column gives.
    pub(crate) async fn text(&self, sql: &str) -> String {
        match &self.postgres {
            Some(server) => server.client().await.query_one(sql, &[]).await.unwrap().get(0),
            None => self.connection().query_row(sql, [], |row| row.get(0)).unwrap(),
        }
    }

    pub(crate) async fn triggers(&self) -> usize {
        let all = match self.postgres {
            Some(_) => "pg_trigger WHERE NOT tgisinternal",
            None => "sqlite_schema WHERE type = 'trigger'",
        };
        self.text(&format!("SELECT CAST(count(*) AS TEXT) FROM {all}")).await.parse().unwrap()
    }

    /// Writes `freshline.toml`, whose third line is the first of `rest`.
    pub(crate) fn configure(&self, rest: &str) {
        std::fs::write(self.path("freshline.toml"), format!("[source]\nurl = {:?}\n{rest}", self.url()))
            .unwrap();
    }

    /// Installs a configuration, and embeds a node with it in this process.
    pub(crate) async fn embed(&self, rest: &str) -> Freshline {
        self.configure(rest);
        self.run(&["install"]).await.succeeded(&[]);
        Freshline::builder().config(Config::load(self.path("freshline.toml")).unwrap()).start().await.unwrap()
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        crate::process::freshline(&self.folder, arguments)
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Ran {
        Ran::from(&mut self.command(arguments)).await
    }

    /// Asks again while the command's JSON lacks `nodes` answers, since a busy machine can make a node late.
    pub(crate) async fn ask(&self, arguments: &[&str], nodes: usize) -> (Option<i32>, Value) {
        let asking = async {
            loop {
                let ran = self.run(&[arguments, &["--json"]].concat()).await;
                if ran.json()["nodes"].as_array().unwrap().len() == nodes {
                    return (ran.code, ran.json());
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(PATIENCE, asking).await.expect("the nodes answer")
    }

    /// The same for a table, which must come to have each of `parts`.
    pub(crate) async fn shows(&self, arguments: &[&str], parts: &[&str]) -> Ran {
        let mut ran = self.run(arguments).await;
        for _ in 0..10 {
            if parts.iter().all(|part| ran.out.contains(part)) {
                return ran;
            }
            ran = self.run(arguments).await;
        }
        panic!("expected {parts:?} in {ran:#?}");
    }
}

impl Ran {
    pub(crate) async fn from(command: &mut Command) -> Self {
        let ended =
            tokio::time::timeout(PATIENCE, command.output()).await.expect("the command ends").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: ended.status.code(), out: text(ended.stdout), err: text(ended.stderr) }
    }

    #[track_caller]
    pub(crate) fn succeeded(self, parts: &[&str]) -> Self {
        self.ended(0, &self.out, parts);
        self
    }

    #[track_caller]
    pub(crate) fn failed(self, parts: &[&str]) -> Self {
        self.ended(1, &self.err, parts);
        self
    }

    #[track_caller]
    fn ended(&self, code: i32, text: &str, parts: &[&str]) {
        let as_expected = self.code == Some(code) && parts.iter().all(|part| text.contains(part));
        assert!(as_expected, "expected status {code} and {parts:?} in {self:#?}");
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
