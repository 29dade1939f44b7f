//! What a node's sessions mean by a name, and what they leave to the application.

use std::sync::Arc;

use freshline_core::backend::{Query, QuerySpec};
use freshline_sql::Database;
use freshline_testkit::{PgBouncer, Postgres, eventually, postgres_client};
use futures_util::future::join_all;
use serde_json::json;

use crate::fixture::*;

const OTHER_NOTES: &str =
    "CREATE SCHEMA other; CREATE TABLE other.notes AS SELECT id, 'other' AS title, version FROM notes";

async fn unproved(database: &Database, sql: &str) -> Arc<dyn Query> {
    database.source().prepare(&QuerySpec { ttl_only: true, ..spec(sql) }).await.unwrap()
}

#[tokio::test]
async fn new_connections_keep_the_defaults_that_the_node_started_with() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let sql =
        "SELECT title, current_setting('default_text_search_config') AS language FROM notes WHERE id = $1";
    let query = unproved(&database, sql).await;
    server.execute(OTHER_NOTES).await;
    server
        .execute(
            "ALTER ROLE app SET search_path = other; ALTER ROLE app SET default_text_search_config = german",
        )
        .await;
    assert_eq!(value(&*query, 1).await, json!({"title": "one", "language": "pg_catalog.english"}));
    assert_ne!(open(&server.url()).await.source().identity(), database.source().identity());
}

#[tokio::test]
async fn what_another_client_left_in_a_pooled_session_is_neither_used_nor_changed() {
    let (server, direct) = installed(NOTES, &queries(&[NOTE])).await;
    server.execute(OTHER_NOTES).await;
    server.superuser().await.batch_execute("CREATE ROLE guest; GRANT guest TO app").await.unwrap();
    let pooler = PgBouncer::with_one_session(&server, "").await;
    let client = postgres_client(&pooler.url()).await;
    let litter = "CREATE TEMPORARY TABLE notes (LIKE other.notes); SET search_path = other; \
                  SET app.tenant = 'theirs'; SET default_transaction_read_only = on; SET ROLE guest";
    client.batch_execute(litter).await.unwrap();

    let database = open(&pooler.url()).await;
    assert_eq!(database.source().identity(), direct.source().identity());
    let sql = "SELECT title, current_user::text AS who, current_setting('app.tenant', true) AS tenant \
               FROM notes WHERE id = $1";
    let query = unproved(&database, sql).await;
    assert_eq!(value(&*query, 1).await, json!({"title": "one", "who": "app", "tenant": ""}));
    Follower::new(&database).await.log.prune().await.unwrap();

    let left =
        "SELECT concat_ws(' ', current_user, current_setting('search_path'), current_setting('app.tenant'))";
    assert_eq!(client.query_typed(left, &[]).await.unwrap()[0].get::<_, &str>(0), "guest other theirs");
}

#[tokio::test]
async fn a_pooler_that_starts_sessions_under_our_name_is_left_with_nothing() {
    let (server, _) = installed(NOTES, &queries(&[NOTE])).await;
    let pooler = PgBouncer::with_one_session(&server, "application_name=freshline").await;
    let client = postgres_client(&format!("{}?application_name=freshline", pooler.url())).await;
    let state = async || {
        let sql = "SELECT ARRAY(SELECT name || '=' || setting FROM pg_settings \
                   UNION ALL SELECT statement FROM pg_prepared_statements WHERE name <> '' ORDER BY 1)";
        client.query_typed(sql, &[]).await.unwrap()[0].get::<_, Vec<String>>(0)
    };
    client.batch_execute("DO 'BEGIN END'").await.unwrap();
    let before = state().await;
    let database = open(&pooler.url()).await;
    let query = database.source().prepare(&spec(NOTE)).await.unwrap();
    Follower::new(&database).await.log.prune().await.unwrap();
    value(&*query, 1).await;
    assert_eq!(state().await, before);
}

#[tokio::test]
async fn a_direct_connection_prepares_its_statements_with_or_without_tls() {
    let mut server = Postgres::start().await;
    server.enable_tls().await;
    for mode in ["disable", "prefer", "require"] {
        let database = open(&format!("{}?sslmode={mode}", server.url())).await;
        let query = unproved(&database, "SELECT count(*) > $1 AS some FROM pg_prepared_statements").await;
        assert_eq!(value(&*query, 0).await, json!({"some": true}), "{mode}");
    }
}

#[tokio::test]
async fn polls_and_chores_ignore_a_default_that_is_serializable_or_read_only() {
    let (server, _) = installed(NOTES, &queries(&[NOTE])).await;
    server.execute("DELETE FROM notes").await;
    server
        .execute(
            "ALTER ROLE app SET default_transaction_isolation = serializable;
             ALTER ROLE app SET default_transaction_read_only = on",
        )
        .await;
    // While this is open, PostgreSQL keeps the predicate locks of every other serializable transaction.
    let open_writer = server.superuser().await;
    open_writer.batch_execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1").await.unwrap();
    let pooler = PgBouncer::start(&server).await;
    for url in [server.url(), pooler.url()] {
        server.superuser().await.batch_execute("DELETE FROM freshline.freshline_epoch").await.unwrap();
        Follower::new(&open(&url).await).await;
        prune_everything(&url).await;
        assert_eq!(count(&server, "freshline.log").await, 0);
        assert_eq!(count(&server, "pg_locks WHERE mode = 'SIReadLock'").await, 0);
    }
}

#[tokio::test]
async fn loads_share_the_connections_that_a_full_server_allows_and_then_give_them_back() {
    for limit in [1, 5] {
        let (server, _) = installed(NOTES, &queries(&[NOTE])).await;
        let ours = "pg_stat_activity WHERE usename = 'app'";
        eventually("the installer has left", async || count(&server, ours).await == 0).await;
        let restrict = format!("ALTER ROLE app CONNECTION LIMIT {limit}");
        server.superuser().await.batch_execute(&restrict).await.unwrap();
        let database = open(&server.url()).await;
        let query = unproved(&database, "SELECT $1::int AS id, pg_sleep(0.01)::text AS slept").await;
        let loads = join_all((0..30).map(|id| value(&*query, id)));
        let (values, _) = tokio::join!(loads, Follower::new(&database));
        assert!(values.iter().zip(0..).all(|(value, id)| value["id"] == id));
        eventually("spare connections are closed", async || count(&server, ours).await <= 3).await;
    }
}

#[tokio::test]
async fn a_load_lets_a_migration_lock_its_tables_in_the_other_order() {
    let schema = format!("{NOTES} CREATE TABLE accounts (id int); INSERT INTO accounts VALUES (10)");
    let sql = "SELECT title FROM notes n JOIN accounts a ON a.id = n.account_id WHERE n.id = $1";
    let (server, _) = installed(&schema, &queries(&[sql])).await;
    let pooler = PgBouncer::start(&server).await;
    for url in [server.url(), pooler.url()] {
        let query = open(&url).await.source().prepare(&spec(sql)).await.unwrap();
        let migration = server.client().await;
        migration.batch_execute("BEGIN; LOCK accounts").await.unwrap();
        let migrating = async {
            eventually("the load waits", async || count(&server, "pg_locks WHERE NOT granted").await > 0)
                .await;
            // A waiter looks for a deadlock only once, after a second. The next to look is the migration.
            migration.batch_execute("SELECT pg_sleep(1.2); LOCK notes; COMMIT").await.unwrap();
        };
        assert_eq!(tokio::join!(value(&*query, 1), migrating).0, json!({"title": "one"}));
    }
}
