use crate::{App, LIST, NOTE, NOTES};

#[tokio::test]
async fn a_row_that_replace_removes_is_absent_and_leaves_its_list() {
    for write in [
        "INSERT OR REPLACE INTO notes (id, account_id, slug) VALUES (3, 2, 'one')",
        "INSERT INTO notes (id, account_id) VALUES (3, 2); UPDATE OR REPLACE notes SET slug = 'one' WHERE id = 3",
    ] {
        let app = App::start(NOTES, &[NOTE, LIST]).await;
        for (cache, key) in [("note", "1"), ("note", "2"), ("list", "1")] {
            app.warm(cache, key).await;
        }
        app.run(write);
        assert_eq!(app.read("note", "1").await, "stale-rebuilt");
        assert_eq!(app.read("list", "1").await, "stale-rebuilt Two");
        assert_eq!(app.read("note", "2").await, "hit-current Two 1");
    }
}

/// Each table has the rows `k = 1, u = 'a'` and `k = 2, u = 'b'`, and each write removes the first.
#[tokio::test]
async fn every_kind_of_unique_index_is_followed() {
    let (insert, update) =
        ("REPLACE INTO t (k, u) VALUES (3, 'A')", "UPDATE OR REPLACE t SET u = 'A' WHERE k = 2");
    for (rest, writes) in [
        ("); CREATE UNIQUE INDEX i ON t (u COLLATE NOCASE)", &[insert, update][..]),
        ("); CREATE UNIQUE INDEX i ON t (lower(u))", &[insert, update]),
        ("); CREATE UNIQUE INDEX i ON t (trim(u) COLLATE NOCASE)", &[insert, update]),
        ("); CREATE UNIQUE INDEX i ON t (unicode(u) | 32)", &[insert, update]),
        (", g AS (lower(u)) UNIQUE)", &[insert, update]),
        (", PRIMARY KEY (u COLLATE NOCASE)) WITHOUT ROWID", &[insert, update]),
        (
            ", UNIQUE (u) ON CONFLICT REPLACE)",
            &["INSERT INTO t VALUES (3, 'a')", "UPDATE t SET u = 'a' WHERE k = 2"],
        ),
        (
            ", UNIQUE (u))",
            &["REPLACE INTO t VALUES (3, NULL)", "UPDATE OR REPLACE t SET u = NULL WHERE k = 2"],
        ),
        (")", &["REPLACE INTO t (rowid, k) VALUES (1, 3)", "UPDATE OR REPLACE t SET rowid = 1 WHERE k = 2"]),
        (
            ", live DEFAULT 1); CREATE UNIQUE INDEX i ON t (u) WHERE t.live = 0x1 -- a comment",
            &[
                "REPLACE INTO t (k, u) VALUES (3, 'a')",
                "INSERT INTO t VALUES (3, 'a', 0); UPDATE OR REPLACE t SET live = 1 WHERE k = 3",
            ],
        ),
    ] {
        for write in writes {
            let schema = format!(
                "CREATE TABLE t (k INTEGER, u TEXT NOT NULL DEFAULT 'a' {rest}\n;
                 INSERT INTO t (k, u) VALUES (1, 'a'), (2, 'b')"
            );
            let app =
                App::start(&schema, &["t = { ttl = '1h', query = 'SELECT k FROM t WHERE k = $1' }"]).await;
            app.warm("t", "1").await;
            app.run(write);
            assert_eq!(app.read("t", "1").await, "stale-rebuilt", "{rest}: {write}");
        }
    }
}
