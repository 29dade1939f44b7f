//! The SQLite back end, on real files that another connection writes to.

mod install;
mod log;
mod outbox;
mod prune;
mod source;

use std::path::PathBuf;
use std::time::Duration;

use freshline_core::Rows;
use freshline_core::backend::{QuerySpec, Subscription};
use freshline_sql::{Database, Requirements, Settings, connect};
use rusqlite::Connection;
use tempfile::TempDir;

const NOTES: &str = "
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE notes (
        id INTEGER PRIMARY KEY, account_id INTEGER REFERENCES Accounts, slug TEXT UNIQUE, title TEXT,
        version INTEGER NOT NULL DEFAULT 1, views INTEGER NOT NULL DEFAULT 0
    );
    INSERT INTO accounts VALUES (1, 'a'), (2, 'b');
    INSERT INTO notes (id, account_id, slug, title) VALUES (1, 1, 'one', 'One'), (2, 1, 'two', 'Two');";

/// A database file, with the application's connection to it.
struct App {
    db: Connection,
    path: PathBuf,
    _folder: TempDir,
}

impl App {
    fn new(schema: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.db");
        let db = Connection::open(&path).unwrap();
        db.busy_timeout(Duration::ZERO).unwrap();
        db.execute_batch("PRAGMA synchronous = OFF").unwrap();
        db.execute_batch(schema).unwrap();
        Self { db, path, _folder: folder }
    }

    fn run(&self, sql: &str) {
        self.db.execute_batch(sql).unwrap();
    }

    fn number(&self, sql: &str) -> i64 {
        self.db.query_row(sql, [], |row| row.get(0)).unwrap()
    }

    fn settings(&self) -> Settings {
        Settings::new(format!("sqlite:{}", self.path.display()))
    }

    async fn connect(&self) -> Database {
        connect(&self.settings()).await.unwrap()
    }

    async fn install(&self, setup: &Requirements) -> Database {
        let database = self.connect().await;
        database.install(setup).await.unwrap();
        database
    }

    async fn prune_everything(&self) {
        let database = connect(&Settings { log_retention: Duration::ZERO, ..self.settings() }).await.unwrap();
        // The triggers' clock is rounded another way than the pruner's.
        tokio::time::sleep(Duration::from_millis(5)).await;
        database.log().unwrap().prune().await.unwrap();
    }
}

fn query(sql: &str) -> QuerySpec {
    QuerySpec { cache: "c".into(), sql: sql.into(), ..QuerySpec::default() }
}

/// A versioned row, a list, and a subscriber to the table.
fn notes_setup() -> Requirements {
    let note = query("SELECT title, version FROM notes WHERE id = $1");
    let list = query("SELECT title FROM notes WHERE account_id = $1");
    Requirements {
        queries: vec![
            QuerySpec { version_column: Some("version".into()), ..note },
            QuerySpec { rows: Rows::Many, ..list },
        ],
        subscriptions: vec![subscription()],
        ..Requirements::default()
    }
}

fn subscription() -> Subscription {
    Subscription { name: "search".into(), tables: vec!["Notes".into()], ..Subscription::default() }
}
