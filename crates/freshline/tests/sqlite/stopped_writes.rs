//! Writes that end halfway and keep what they have changed.

use crate::{App, LIST, NOTE, NOTES};

#[tokio::test]
async fn a_change_that_stays_when_a_foreign_keys_action_fails_is_seen() {
    let schema = format!(
        "{NOTES} CREATE TABLE pins (note_id REFERENCES notes ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO pins VALUES (1);
         CREATE TRIGGER unpin AFTER DELETE ON pins BEGIN SELECT RAISE(FAIL, 'pinned'); END;
         CREATE TRIGGER repin AFTER UPDATE ON pins BEGIN SELECT RAISE(FAIL, 'pinned'); END"
    );
    for write in [
        "DELETE FROM notes WHERE id = 1",
        "UPDATE notes SET id = 9 WHERE id = 1",
        "REPLACE INTO notes (id, slug) VALUES (9, 'one')",
        "UPDATE OR REPLACE notes SET slug = 'one' WHERE id = 2",
    ] {
        let app = App::start(&schema, &[NOTE]).await;
        app.warm("note", "1").await;
        let refusal = app.file.try_run(&format!("PRAGMA foreign_keys = ON; {write}")).stderr;
        assert!(String::from_utf8_lossy(&refusal).contains("pinned"), "{write}");
        assert_eq!(app.file.try_run("SELECT count(*) FROM notes WHERE id = 1").stdout, b"0\n", "{write}");
        assert_eq!(app.read("note", "1").await, "stale-rebuilt", "{write}");
    }
}

#[tokio::test]
async fn an_update_or_a_delete_that_a_temporary_trigger_stops_is_seen() {
    let app = App::start(NOTES, &[NOTE]).await;
    for (event, write, expected) in [
        ("UPDATE", "UPDATE notes SET title = 'Uno'", "stale-rebuilt Uno 1"),
        ("DELETE", "DELETE FROM notes", "stale-rebuilt"),
    ] {
        app.warm("note", "1").await;
        app.run(&format!(
            "CREATE TEMP TRIGGER stop AFTER {event} ON notes BEGIN SELECT RAISE(IGNORE); END; {write}"
        ));
        assert_eq!(app.read("note", "1").await, expected);
    }
}

/// Updates are logged before the row changes, when SQLite has not worked these values out yet.
#[tokio::test]
async fn a_default_in_place_of_null_and_a_generated_value_reach_their_lists() {
    for (columns, write) in [
        ("account_id INTEGER NOT NULL DEFAULT 7, a, b", "UPDATE OR REPLACE notes SET account_id = NULL"),
        ("a, b, account_id INTEGER AS (a + b) STORED", "UPDATE notes SET a = 5"),
        (
            "a NOT NULL DEFAULT 5, b, account_id INTEGER AS (a + b) STORED",
            "UPDATE OR REPLACE notes SET a = NULL",
        ),
    ] {
        let schema = format!(
            "CREATE TABLE notes (id INTEGER PRIMARY KEY, title TEXT, {columns});
             INSERT INTO notes (title, a, b) VALUES ('One', 1, 2)"
        );
        let app = App::start(&schema, &[LIST]).await;
        app.file.try_run("UPDATE notes SET account_id = 3");
        app.warm("list", "3").await;
        app.warm("list", "7").await;
        app.run(write);
        assert_eq!(app.values("list", "3").await, "", "{write}");
        assert_eq!(app.values("list", "7").await, "One", "{write}");
    }
}
