//! Installing while the application is at work.

use std::sync::atomic::{AtomicBool, Ordering};

use freshline_sql::Requirements;
use freshline_testkit::{Postgres, eventually};
use futures_util::future::join_all;

use crate::fixture::*;

const TABLES: &str = "CREATE TABLE accounts (id int); CREATE TABLE orders (id int) PARTITION BY LIST (id);
    CREATE TABLE all_orders PARTITION OF orders DEFAULT";

fn both() -> Requirements {
    queries(&["SELECT id FROM accounts WHERE id = $1", "SELECT id FROM orders WHERE id = $1"])
}

#[tokio::test]
async fn no_way_of_installing_or_removing_aborts_a_writer() {
    let server = Postgres::start().await;
    server.execute(TABLES).await;
    let (database, is_done) = (open(&server.url()).await, AtomicBool::new(false));
    let write = async |[first, second]: [&str; 2]| {
        let sql = format!(
            "INSERT INTO {first} VALUES (1); SELECT pg_sleep(0.005); INSERT INTO {second} VALUES (1)"
        );
        let writer = server.client().await;
        while !is_done.load(Ordering::Relaxed) {
            writer.batch_execute(&sql).await.unwrap();
        }
    };
    let orders =
        [["orders", "accounts"], ["accounts", "orders"], ["orders", "accounts"], ["all_orders", "accounts"]];
    let changing = async {
        database.install(&both()).await.unwrap();
        database.install(&Requirements { prune: true, ..Requirements::default() }).await.unwrap();
        server.execute(&database.install_sql(&both()).await.unwrap()).await;
        assert!(database.check(&both()).await.unwrap().is_ok());
        database.uninstall("default").await.unwrap();
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all(orders.map(write)), changing);
}

#[tokio::test]
async fn while_one_table_stays_busy_writers_get_through_to_both() {
    for is_script in [false, true] {
        let server = Postgres::start().await;
        server.execute(TABLES).await;
        let (database, batch_job) = (open(&server.url()).await, server.client().await);
        batch_job.batch_execute("BEGIN; INSERT INTO orders VALUES (1)").await.unwrap();
        let installing = async {
            if is_script {
                server.execute(&database.install_sql(&both()).await.unwrap()).await;
            } else {
                database.install(&both()).await.unwrap();
            }
        };
        let writing = async {
            let waiting = "pg_stat_activity WHERE wait_event IN ('relation', 'PgSleep')";
            eventually("the installation waits", async || count(&server, waiting).await > 0).await;
            server.execute("INSERT INTO accounts VALUES (1); INSERT INTO orders VALUES (2)").await;
            batch_job.batch_execute("INSERT INTO accounts VALUES (2); COMMIT").await.unwrap();
        };
        tokio::join!(installing, writing);
        assert!(database.check(&both()).await.unwrap().is_ok());
    }
}

#[tokio::test]
async fn installations_that_run_at_once_keep_each_others_work() {
    let server = Postgres::start().await;
    server.execute(NOTES).await;
    let setups = ["id", "account_id", "title"].map(|column| watching("notes", &[column]));
    let database = open(&server.url()).await;
    for installed in join_all(setups.iter().map(|setup| database.install(setup))).await {
        installed.unwrap();
    }
    let mut follower = Follower::new(&database).await;
    server.execute("DELETE FROM notes WHERE id = 1").await;
    follower.expect(&["notes.id=1", "notes.account_id=10", "notes.title=one"]).await;
}

#[tokio::test]
async fn a_script_leaves_the_settings_of_its_transaction_as_they_were() {
    let server = Postgres::start().await;
    server.execute(NOTES).await;
    let (script, client) =
        (open(&server.url()).await.install_sql(&queries(&[NOTE])).await.unwrap(), server.client().await);
    client
        .batch_execute(&format!("BEGIN; SET LOCAL lock_timeout = '7s'; {script} TABLE notes"))
        .await
        .unwrap();
    assert_eq!(client.query_one("SHOW lock_timeout", &[]).await.unwrap().get::<_, &str>(0), "7s");
}

#[tokio::test]
async fn a_long_autovacuum_gives_way() {
    let server = Postgres::start_with(&["autovacuum=on", "autovacuum_naptime=1"]).await;
    server
        .execute(
            "CREATE TABLE big (id int) WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
             INSERT INTO big SELECT generate_series(1, 200000)",
        )
        .await;
    let vacuuming = "pg_locks WHERE relation = 'big'::regclass AND mode = 'ShareUpdateExclusiveLock'";
    eventually("autovacuum runs", async || count(&server, vacuuming).await > 0).await;
    open(&server.url()).await.install(&watching("big", &["id"])).await.unwrap();
}
