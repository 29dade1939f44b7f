use freshline::Error;

use crate::{App, NOTE, NOTES};

#[tokio::test]
async fn after_a_migration_that_defeats_the_triggers_reads_are_right_and_an_alarm_is_raised() {
    let copy = "CREATE TABLE copy (id INTEGER PRIMARY KEY, title TEXT, version INTEGER);
                INSERT INTO copy SELECT id, title, version FROM notes";
    for migration in [
        format!("{copy}; DROP TABLE notes; ALTER TABLE copy RENAME TO notes"),
        format!("{copy}; ALTER TABLE notes RENAME TO retired; ALTER TABLE copy RENAME TO notes"),
        "DROP TRIGGER freshline_notes_update".into(),
        "CREATE UNIQUE INDEX unseen ON notes (title)".into(),
        "ALTER TABLE notes DROP COLUMN public".into(),
    ] {
        let app = App::start(NOTES, &[NOTE]).await;
        app.warm("note", "1").await;
        app.warm("note", "2").await;
        app.run(&format!("{migration}; UPDATE notes SET title = 'Dos' WHERE id = 2"));
        for title in ["A", "B"] {
            app.run(&format!("UPDATE notes SET title = '{title}' WHERE id = 1"));
            assert_eq!(app.values("note", "1").await, format!("{title} 1"), "{migration}");
        }
        assert!(app.node.report().alarms[0].contains("freshline install"), "{migration}");

        app.node.admin().install().await.unwrap();
        assert_eq!(app.values("note", "2").await, "Dos 1");
        app.warm("note", "1").await;
        assert_eq!(app.node.report().alarms, [""; 0]);
        app.run("UPDATE notes SET title = 'C' WHERE id = 1");
        assert_eq!(app.read("note", "1").await, "stale-rebuilt C 1");
    }
}

#[tokio::test]
async fn a_trigger_that_was_put_back_before_any_poll_leaves_no_old_entry() {
    let app = App::start(NOTES, &[NOTE]).await;
    app.warm("note", "1").await;
    app.run("DROP TRIGGER freshline_notes_update; UPDATE notes SET title = 'Unseen'");
    app.file.admin("lease = '60s'", &[NOTE]).await.install().await.unwrap();
    assert_eq!(app.values("note", "1").await, "Unseen 1");
}

#[tokio::test]
async fn an_added_column_is_followed_with_no_new_installation() {
    let app =
        App::start(NOTES, &["all = { ttl = '1h', query = 'SELECT * FROM accounts WHERE id = $1' }"]).await;
    app.warm("all", "1").await;
    app.run("ALTER TABLE accounts ADD COLUMN plan TEXT DEFAULT 'free'");
    assert_eq!(app.values("all", "1").await, "1 Acme free");
    app.warm("all", "1").await;
    app.run("UPDATE accounts SET plan = 'paid'");
    assert_eq!(app.read("all", "1").await, "stale-rebuilt 1 Acme paid");
}

#[tokio::test]
async fn replacing_a_view_voids_its_entries_and_follows_its_new_tables() {
    let schema = format!("{NOTES} CREATE VIEW names AS SELECT id, title AS name FROM notes");
    let app =
        App::start(&schema, &["name = { ttl = '1h', query = 'SELECT name FROM names WHERE id = $1' }"]).await;
    app.warm("name", "1").await;
    app.run("DROP VIEW names; CREATE VIEW names AS SELECT id, name FROM accounts");
    assert_eq!(app.values("name", "1").await, "Acme");
    app.run("UPDATE accounts SET name = 'Apex'");
    assert_eq!(app.values("name", "1").await, "Apex");

    app.run("DROP VIEW names");
    assert!(app.try_read("name", "1").await.is_err());
    app.node.settle().await.unwrap();
    freshline_testkit::eventually("the error names the cause", async || {
        matches!(app.try_read("name", "1").await, Err(Error::Config(text)) if text.contains("names"))
    })
    .await;
}

#[tokio::test]
async fn any_column_can_be_dropped_and_writes_go_on() {
    let schema =
        "CREATE TABLE t (k INTEGER, owner INTEGER, slug TEXT, live, version INTEGER, body, rest TEXT);
                  CREATE UNIQUE INDEX i ON t (slug) WHERE live AND t.owner > 0;
                  INSERT INTO t VALUES (1, 1, 'a', 1, 1, 'x', 'Old')";
    let caches = [
        "all = { ttl = '1h', version_column = 'version', query = 'SELECT * FROM t WHERE slug = $1' }",
        "owned = { ttl = '1h', rows = 'many', query = 'SELECT body FROM t WHERE owner = $1' }",
        "rest = { ttl = '1h', query = 'SELECT rest FROM t WHERE k = $1' }",
    ];
    let app = App::start(schema, &caches).await;
    app.warm("rest", "1").await;
    app.run("DROP INDEX i");
    for column in ["body", "version", "live", "slug", "owner"] {
        app.run(&format!(
            "ALTER TABLE t DROP COLUMN {column}; REPLACE INTO t (k) VALUES (2); DELETE FROM t WHERE k = 2;
             UPDATE t SET rest = '{column}'"
        ));
        assert_eq!(app.values("rest", "1").await, column);
    }
}

#[tokio::test]
async fn renames_leave_writes_working() {
    let app = App::start(NOTES, &[NOTE]).await;
    app.run("ALTER TABLE notes RENAME COLUMN title TO heading; ALTER TABLE notes RENAME TO memos");
    app.run("ALTER TABLE memos DROP COLUMN version");
    app.run(
        "REPLACE INTO memos (id, slug) VALUES (5, 'one'); UPDATE memos SET heading = 'x'; DELETE FROM memos",
    );
}

#[tokio::test]
async fn a_tool_that_drops_unknown_indexes_leaves_caching_on() {
    let app = App::start(NOTES, &[NOTE]).await;
    app.run("DROP INDEX freshline_notes_no_legacy_rename");
    app.warm("note", "1").await;
    assert_eq!(app.node.report().alarms, [""; 0]);
}

#[tokio::test]
async fn a_node_puts_back_the_tables_that_a_tool_drops() {
    let tables = ["log", "meta", "namespaces", "placeholders", "records", "subscribers", "watches"];
    let each = tables.map(|table| format!("DROP TABLE _cf_freshline_{table};"));
    let app = App::start(NOTES, &[NOTE]).await;
    for (round, migration) in each.iter().chain([&each.concat()]).enumerate() {
        app.warm("note", "1").await;
        app.run(migration);
        app.warm("note", "1").await;
        app.run(&format!("UPDATE notes SET title = '{round}'"));
        assert_eq!(app.read("note", "1").await, format!("stale-rebuilt {round} 1"), "{migration}");
        assert_eq!(app.node.admin().install().await.unwrap().changes, [""; 0]);
    }
    app.node.admin().uninstall().await.unwrap();
    app.node.settle().await.ok();
    app.try_read("note", "1").await.ok();
    assert_eq!(
        app.file.try_run("SELECT count(*) FROM sqlite_schema WHERE name LIKE '%freshline%'").stdout,
        b"0\n"
    );
}

#[tokio::test]
async fn a_test_suite_may_empty_every_table() {
    let app = App::start(NOTES, &[NOTE]).await;
    let listing = "SELECT 'DELETE FROM ' || name || ';' FROM sqlite_schema WHERE type = 'table'";
    let wipe = String::from_utf8(app.file.try_run(listing).stdout).unwrap();
    for title in ["A", "B", "C"] {
        app.run(&format!("{wipe} INSERT INTO notes (id, title) VALUES (1, '{title}')"));
        app.warm("note", "1").await;
        assert_eq!(app.read("note", "1").await, format!("hit-current {title} 1"));
    }
    app.run(&wipe);
    assert_eq!(app.values("note", "1").await, "");
    assert_eq!(app.node.admin().install().await.unwrap().changes, [""; 0]);
}

#[tokio::test]
async fn vacuum_renumbers_rows_and_no_entry_notices() {
    let schema = "CREATE TABLE t (k INTEGER, v); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";
    let app = App::start(schema, &["t = { ttl = '1h', query = 'SELECT v FROM t WHERE k = $1' }"]).await;
    app.run("DELETE FROM t WHERE k = 1; VACUUM");
    app.warm("t", "3").await;
    app.run("UPDATE t SET v = 'd' WHERE k = 3");
    assert_eq!(app.read("t", "3").await, "stale-rebuilt d");

    let by_rowid =
        app.file.admin("", &["t = { ttl = '1h', query = 'SELECT v FROM t WHERE rowid = $1' }"]).await;
    assert!(by_rowid.install().await.unwrap_err().to_string().contains("rowid"));
}

#[tokio::test]
async fn a_legacy_rename_that_would_break_inserts_is_refused() {
    let app = App::start(NOTES, &[NOTE]).await;
    let rename = "PRAGMA legacy_alter_table = ON; ALTER TABLE notes RENAME TO memos";
    let refusal = app.file.try_run(rename).stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("freshline_notes_no_legacy_rename"));
    app.run("INSERT INTO notes (id) VALUES (5)");
    app.node.admin().uninstall().await.unwrap();
    app.run(&format!("{rename}; INSERT INTO memos (id) VALUES (6)"));
}

#[tokio::test]
async fn a_newer_trigger_that_stops_later_ones_hides_no_insert() {
    for raise in ["IGNORE", "FAIL, 'no'"] {
        let app = App::start(NOTES, &[NOTE]).await;
        app.run(&format!("CREATE TRIGGER stop AFTER INSERT ON notes BEGIN SELECT RAISE({raise}); END"));
        for id in ["3", "4"] {
            assert_eq!(app.values("note", id).await, "");
            app.file.try_run(&format!("INSERT INTO notes (id, title) VALUES ({id}, 'New')"));
            assert_eq!(app.values("note", id).await, "New 1");
        }
        assert!(app.node.report().alarms[0].contains("trigger stop"));

        app.node.admin().install().await.unwrap();
        app.run("VACUUM");
        app.warm("note", "5").await;
        app.file.try_run("INSERT INTO notes (id, title) VALUES (5, 'New')");
        assert_eq!(app.read("note", "5").await, "stale-rebuilt New 1");
    }
}
