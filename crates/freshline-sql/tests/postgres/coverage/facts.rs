//! The facts in the catalog that plans rely on, and how much work it is to notice a change.

use freshline_core::Key;
use freshline_core::backend::QuerySpec;
use freshline_sql::Requirements;
use freshline_testkit::{PgBouncer, Postgres, eventually};

use crate::fixture::*;

/// Tripwires notice a change on a direct connection, and a digest does behind a pooler.
async fn followers(server: &Postgres, pooler: &PgBouncer, sql: &str) -> Vec<(Follower, impl Sized + use<>)> {
    let mut followers = Vec::new();
    for url in [server.url(), pooler.url()] {
        let database = open(&url).await;
        let query = database.source().prepare(&spec(sql)).await.unwrap();
        followers.push((Follower::new(&database).await, query));
    }
    followers
}

#[tokio::test]
async fn each_fact_about_a_table_or_its_readers_changes_the_fingerprint() {
    let schema = format!(
        "{NOTES} CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE notes ADD mood mood;
         CREATE VIEW titles AS SELECT id, title FROM notes; CREATE SCHEMA app"
    );
    let sql = "SELECT title FROM titles WHERE id = $1";
    let (server, _) = installed(&schema, &queries(&[sql])).await;
    let (pooler, admin) = (PgBouncer::start(&server).await, server.superuser().await);
    admin.batch_execute("CREATE ROLE staff; CREATE ROLE readers; CREATE ROLE author").await.unwrap();
    let mut followers = followers(&server, &pooler, sql).await;
    for (relation, voids, change) in [
        ("notes", true, "CREATE UNIQUE INDEX CONCURRENTLY one_title ON notes (title)"),
        ("notes", true, "DROP INDEX CONCURRENTLY one_title"),
        ("notes", true, "ALTER TABLE notes DROP CONSTRAINT notes_pkey"),
        ("notes", true, "CREATE POLICY own ON notes USING (true)"),
        ("notes", true, "ALTER POLICY own ON notes USING (false)"),
        ("notes", true, "GRANT SELECT ON notes TO author"),
        ("notes", true, "GRANT SELECT (title) ON notes TO staff"),
        ("notes", true, "REVOKE USAGE ON SCHEMA public FROM PUBLIC"),
        ("notes", true, "GRANT staff TO app"),
        ("notes", true, "GRANT readers TO staff"),
        ("notes", true, "REVOKE readers FROM staff"),
        ("notes", true, "ALTER ROLE app BYPASSRLS"),
        ("notes", true, "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"),
        ("titles", true, "ALTER VIEW titles OWNER TO author; GRANT SELECT ON titles TO app"),
        ("titles", true, "GRANT readers TO author"),
        ("notes", false, "REVOKE readers FROM author"),
        ("notes", false, "CREATE SCHEMA unrelated; CREATE TABLE unrelated.notes (); CREATE ROLE stranger"),
        ("notes", false, "CREATE TABLE app.later (); ANALYZE notes"),
        ("notes", true, "ALTER TABLE app.later RENAME TO notes"),
        ("notes", true, "DROP TABLE app.notes"),
        ("notes", true, "GRANT ALL ON DATABASE app TO PUBLIC; ALTER DATABASE app OWNER TO postgres"),
    ] {
        let before: Vec<_> = followers.iter().map(|(it, _)| it.last.relations[relation]).collect();
        admin.batch_execute(change).await.unwrap();
        for ((follower, _), before) in followers.iter_mut().zip(before) {
            assert_eq!(follower.poll().await.relations[relation] != before, voids, "{change}");
        }
        assert_eq!(followers[0].0.last.relations, followers[1].0.last.relations, "{change}");
    }
}

#[tokio::test]
async fn each_change_to_what_a_query_runs_invalidates_its_cache() {
    let schema = format!(
        "{NOTES} CREATE TEXT SEARCH CONFIGURATION words (COPY = english); CREATE COLLATION plain (locale = 'C')"
    );
    let sql = "SELECT to_tsvector('words', title COLLATE plain)::text AS found FROM notes WHERE id = $1";
    let (server, database) = installed(&schema, &queries(&[sql])).await;
    let _query = database.source().prepare(&spec(sql)).await.unwrap();
    let (mut follower, admin) = (Follower::new(&database).await, server.superuser().await);
    for change in [
        "ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH simple",
        "ALTER TEXT SEARCH DICTIONARY simple (StopWords = english)",
        "DROP COLLATION plain; CREATE COLLATION plain (locale = 'POSIX')",
        "REVOKE EXECUTE ON FUNCTION to_tsvector(regconfig, text) FROM PUBLIC",
    ] {
        admin.batch_execute(change).await.unwrap();
        follower.expect(&["@cache:cache"]).await;
    }
    server.execute("CREATE FUNCTION unrelated() RETURNS int RETURN 1; CREATE TYPE mood AS ENUM ()").await;
    follower.expect(&[]).await;
}

#[tokio::test]
async fn a_plan_stops_trusting_versions_when_its_key_is_no_longer_unique() {
    let versioned = QuerySpec { version_column: Some("version".into()), ..spec(NOTE) };
    let setup = Requirements { queries: vec![versioned.clone()], ..Requirements::default() };
    let (server, database) = installed(NOTES, &setup).await;
    let query = database.source().prepare(&versioned).await.unwrap();
    let mut follower = Follower::new(&database).await;
    assert!(query.bind(&1.to_parts()).unwrap().versioned);
    server.execute("ALTER TABLE notes DROP CONSTRAINT notes_pkey").await;
    assert!(follower.voids("notes").await && !query.bind(&1.to_parts()).unwrap().versioned);
}

#[tokio::test]
async fn a_commit_costs_no_look_and_a_migration_only_that_of_its_own_table() {
    let server = Postgres::start_with(&["autovacuum=off", "log_statement=all"]).await;
    let tables = (0..40).map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY);"));
    server.execute(&tables.collect::<String>()).await;
    let specs: Vec<_> = (0..40).map(|n| spec(&format!("SELECT id FROM t{n} WHERE id = $1"))).collect();
    let database = open(&server.url()).await;
    database.install(&Requirements { queries: specs.clone(), ..Requirements::default() }).await.unwrap();
    let planned = database.source().prepare_all(&specs).await.unwrap();
    let mut follower = Follower::new(&database).await;
    let mut work_after = async |sql: &str| {
        server.execute(sql).await;
        let before = server.log().len();
        follower.poll().await;
        let log = server.log().split_off(before);
        // Readings of footprints, readings of the whole catalog, and descriptions.
        ["freshline.footprints(", ": $1 = NULL", "CREATE FUNCTION pg_temp"].map(|it| log.matches(it).count())
    };
    assert_eq!(work_after("INSERT INTO t1 VALUES (1); CREATE TABLE unwatched (id int)").await, [0, 0, 0]);
    assert_eq!(work_after("ANALYZE t1").await, [1, 0, 0]);
    assert_eq!(work_after("TRUNCATE t1").await, [1, 0, 1]);
    assert_eq!(work_after("ALTER TABLE t2 ADD colour text").await, [1, 0, 1]);
    assert_ne!(work_after("CREATE COLLATION plain (locale = 'C')").await[1], 0);
    for query in &planned {
        let is_planned = async || query.as_ref().unwrap().bind(&1.to_parts()).unwrap().covered;
        eventually("every query has a plan again", is_planned).await;
    }
}

#[tokio::test]
async fn a_position_is_beyond_every_poll_that_came_before_it() {
    let (_server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    let log = follower.log.clone();
    // That earlier poll may have seen a migration's commit, and not yet have been told what it altered.
    let token = log.position().await.unwrap();
    assert!(!follower.last.position.reaches(&token) && follower.poll().await.position.reaches(&token));
    let settle = log.registry().unwrap().begin_settle().await.unwrap().position;
    assert!(!follower.last.position.reaches(&settle) && follower.poll().await.position.reaches(&settle));
}
