//! Changes that no trigger sees, which the fingerprints must.

mod facts;
mod locks;

use freshline_core::Key;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn whatever_changes_answers_without_a_log_row_changes_the_fingerprint() {
    let schema = "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int);
        CREATE TABLE events (id int, day int, size int, moods mood[], pair pair) PARTITION BY RANGE (day);
        CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
        CREATE TABLE late (LIKE events); CREATE TABLE other (id int); INSERT INTO events VALUES (1, 1)";
    let (server, database) = installed(schema, &watching("events", &["id"])).await;
    let mut follower = Follower::new(&database).await;
    for sql in [
        "INSERT INTO events VALUES (2, 2)",
        "VACUUM ANALYZE events",
        "TRUNCATE other",
        "CREATE INDEX ON early (id)",
    ] {
        server.execute(sql).await;
        assert!(!follower.voids("events").await, "{sql}");
    }
    server.superuser().await.batch_execute("VACUUM FULL pg_attribute").await.unwrap();
    assert!(!follower.voids("events").await);
    for sql in [
        "TRUNCATE early",
        "TRUNCATE events",
        "ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM (10) TO (20)",
        "TRUNCATE late",
        "ALTER TABLE events DETACH PARTITION early",
        "ALTER TABLE events ALTER size TYPE int USING size * 2",
        "ALTER TABLE events ADD colour text DEFAULT 'red'",
        "ALTER TABLE events RENAME size TO weight",
        "ALTER TYPE mood ADD VALUE 'glad'",
        "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'",
        "ALTER TYPE pair ADD ATTRIBUTE b int",
        "DROP TABLE late",
        "ALTER TABLE events ENABLE ROW LEVEL SECURITY",
    ] {
        server.execute(sql).await;
        assert!(follower.voids("events").await, "{sql}");
        assert_eq!(follower.last.alarms, [""; 0], "{sql}");
    }
}

#[tokio::test]
async fn a_trigger_that_is_off_is_an_alarm_until_it_is_installed_again() {
    let setup = queries(&[NOTE]);
    let (server, database) = installed(NOTES, &setup).await;
    let query = database.source().prepare(&spec(NOTE)).await.unwrap();
    let mut follower = Follower::new(&database).await;
    let name = server
        .client()
        .await
        .query_one("SELECT tgname FROM pg_trigger", &[])
        .await
        .unwrap()
        .get::<_, String>(0);
    for sql in [
        "ALTER TABLE notes DISABLE TRIGGER USER",
        "ALTER TABLE notes ENABLE TRIGGER USER",
        &format!("DROP TRIGGER {name} ON notes"),
        &format!(
            "CREATE OR REPLACE FUNCTION freshline.{name}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
        ),
        "CREATE TABLE child () INHERITS (notes)",
        "CREATE TABLE copy (LIKE notes INCLUDING ALL); ALTER TABLE notes RENAME TO old; ALTER TABLE copy RENAME TO notes",
    ] {
        server.execute(sql).await;
        assert!(follower.voids("notes").await, "{sql}");
        assert!(follower.last.alarms[0].contains("freshline install"), "{sql}");
        assert!(!query.bind(&1.to_parts()).unwrap().covered, "{sql}");
        assert!(!database.check(&setup).await.unwrap().is_ok(), "{sql}");

        open(&server.url()).await.install(&setup).await.unwrap();
        assert!(follower.voids("notes").await && follower.last.alarms.is_empty(), "{sql}");
        assert!(query.bind(&1.to_parts()).unwrap().covered, "{sql}");
    }
    server.execute("DELETE FROM old; INSERT INTO notes VALUES (7)").await;
    follower.expect(&["notes.id=7"]).await;
}

#[tokio::test]
async fn a_query_follows_its_view_from_the_next_poll_on() {
    let schema = format!("{NOTES} CREATE VIEW titles AS SELECT id, title FROM notes");
    let sql = "SELECT title FROM titles WHERE id = $1";
    let (server, database) = installed(&schema, &queries(&[sql])).await;
    let mut follower = Follower::new(&database).await;
    let query = database.source().prepare(&spec(sql)).await.unwrap();
    assert!(follower.poll().await.relations.contains_key("titles"));

    server.execute("CREATE OR REPLACE VIEW titles AS SELECT id, upper(title) AS title FROM notes").await;
    assert!(follower.voids("titles").await);
    assert_eq!(value(&*query, 1).await, json!({"title": "ONE"}));
    server.execute("DROP VIEW titles").await;
    assert!(follower.voids("titles").await && query.bind(&1.to_parts()).is_err());
    server.execute("CREATE VIEW titles AS SELECT id, views::text AS title FROM notes").await;
    assert!(follower.voids("titles").await && !query.bind(&1.to_parts()).unwrap().covered);
}

#[tokio::test]
async fn a_table_that_takes_over_a_name_in_the_search_path_is_noticed() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let query = database.source().prepare(&spec(NOTE)).await.unwrap();
    let mut follower = Follower::new(&database).await;
    server.execute("CREATE SCHEMA app").await;
    follower.poll().await;
    server.execute("CREATE TABLE app.notes (LIKE public.notes)").await;
    assert!(follower.voids("app.notes").await && !query.bind(&1.to_parts()).unwrap().covered);
}

#[tokio::test]
async fn a_new_cast_that_would_respell_a_key_is_an_alarm_and_then_the_whole_table() {
    let schema = "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE days (mood mood, n int)";
    let sql = "SELECT n FROM days WHERE mood = $1";
    let (server, database) = installed(schema, &queries(&[sql])).await;
    let query = database.source().prepare(&spec(sql)).await.unwrap();
    let mut follower = Follower::new(&database).await;
    server
        .execute(
            "CREATE FUNCTION say(mood) RETURNS text LANGUAGE sql AS $$SELECT 'blue'$$;
             CREATE CAST (mood AS text) WITH FUNCTION say",
        )
        .await;
    assert!(follower.voids("days").await && !query.bind(&"sad".to_owned().to_parts()).unwrap().covered);
    database.install(&queries(&[sql])).await.unwrap();
    follower.poll().await;
    server.execute("INSERT INTO days VALUES ('sad', 1)").await;
    follower.expect(&["days"]).await;
    assert_eq!(query.templates()[0].to_string(), "days");
}
