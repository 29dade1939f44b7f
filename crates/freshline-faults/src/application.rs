//! The rest of the application: transactions over two tables, migrations, and a second service's deploys.
//!
//! It reaches the primary with no proxy, and always takes `ledger` before `items`, so it cannot deadlock by itself.
//! Whatever fails here, or stalls until its timeout, is therefore Freshline's doing.

use std::time::Duration;

use anyhow::Result;
use freshline::{Config, Freshline};
use freshline_testkit::postgres_client;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;

const WRITE: &str = "BEGIN; INSERT INTO ledger DEFAULT VALUES; SELECT pg_sleep(0.005);
    UPDATE items SET shelf = shelf WHERE id = 0; COMMIT";
const PAUSE: Duration = Duration::from_millis(5);
const MIGRATIONS: [&str; 3] = [
    "ALTER TABLE ledger ADD note text; SELECT pg_sleep(0.1); ALTER TABLE items ADD note text",
    "CREATE INDEX items_note ON items (note)",
    "ALTER TABLE ledger DROP note; SELECT pg_sleep(0.1); ALTER TABLE items DROP note",
];
const OTHER_SERVICE: &str = "source.namespace = 'other'\nwatch.ledger.by = ['id']\nwatch.items.by = ['era']";

/// How the application's own transactions fared.
#[derive(Debug, Clone, Default)]
pub struct Transactions {
    /// How many committed, migrations included.
    pub committed: u64,
    /// The error of each that did not.
    pub failed: Vec<String>,
}

/// Runs the application's transactions, and counts them.
#[derive(Debug, Default)]
pub(crate) struct Application {
    transactions: Mutex<Transactions>,
}

impl Application {
    pub(crate) fn transactions(&self) -> Transactions {
        self.transactions.lock().clone()
    }

    /// Keeps two writers at work while `work` runs.
    pub(crate) async fn writing_during<T>(&self, url: &str, work: impl Future<Output = T>) -> T {
        let done = CancellationToken::new();
        let write = async |client: Client| {
            while !done.is_cancelled() {
                self.run(&client, WRITE).await;
                sleep(PAUSE).await;
            }
        };
        let (one, two) = (connect(url).await, connect(url).await);
        let working = async {
            let _done = done.clone().drop_guard();
            work.await
        };
        tokio::join!(working, write(one), write(two)).0
    }

    pub(crate) async fn migrate(&self, url: &str) {
        let client = connect(url).await;
        for migration in MIGRATIONS {
            self.run(&client, migration).await;
        }
    }

    /// Keeps everyone from both tables for up to a second and a half, as a slow migration does.
    pub(crate) async fn lock_tables(&self, url: &str, length: Duration) {
        let seconds = length.as_secs_f64().min(1.5);
        let sql = format!("BEGIN; LOCK ledger, items; SELECT pg_sleep({seconds}); COMMIT");
        self.run(&connect(url).await, &sql).await;
    }

    /// A second service installs and uninstalls, in each way that there is. That rewrites the trigger of `items`.
    pub(crate) async fn deploy(&self, url: &str) -> Result<()> {
        let admin = async |text| Freshline::builder().config(Config::parse(text)?).source(url).admin().await;
        let (service, emptied) = (admin(OTHER_SERVICE).await?, admin("source.namespace = 'other'").await?);
        service.install().await?;
        emptied.install_and_prune().await?;
        // The script waits and retries by itself, so it needs no timeout.
        self.run(&postgres_client(url).await, &service.install_sql().await?).await;
        service.uninstall().await?;
        Ok(())
    }

    async fn run(&self, client: &Client, sql: &str) {
        match client.batch_execute(sql).await {
            Ok(()) => self.transactions.lock().committed += 1,
            Err(error) => {
                self.transactions.lock().failed.push(format!("{:#}", anyhow::Error::from(error)));
                // If this fails too, the next transaction fails and is counted.
                client.batch_execute("ROLLBACK").await.ok();
            }
        }
    }
}

async fn connect(url: &str) -> Client {
    postgres_client(&format!("{url}?options=-c%20statement_timeout%3D5000")).await
}
