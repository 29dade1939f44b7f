//! Conditions that look as if they tied a table to a tag, and do not. And guards that only look like one.

use freshline::Parts;
use freshline_testkit::{Database, on_both_databases};
use serde_json::Value;

use crate::databases::{admin, installed};

on_both_databases!(a_guard_that_gives_a_stranger_a_row_of_nulls_is_refused);

/// A query, its key, and a write.
type Case<'a> = (&'a str, &'a str, &'a str);

async fn assert_each_write_is_seen(database: &Database, cases: &[Case<'_>]) {
    let cache = |(index, (sql, ..)): (usize, &Case<'_>)| {
        format!("[caches.q{index}]\nquery = {sql:?}\nrows = 'many'\nttl = '1h'\n")
    };
    let caches: String = cases.iter().enumerate().map(cache).collect();
    let node = installed(&database.url(), &caches).await.start().await.unwrap();
    let mut stale: Vec<&str> = Vec::new();
    for (index, (sql, key, write)) in cases.iter().enumerate() {
        let cache = node.query::<Parts, Value>(&format!("q{index}")).unwrap();
        let key: Parts = key.split_whitespace().collect();
        // The first load may begin before the node has heard of the last case's write, which would void it.
        cache.get(&key).await.unwrap();
        let before = cache.get(&key).await.unwrap();
        database.execute(write).await;
        stale.extend((cache.get(&key).await.unwrap() == before).then_some(*sql));
    }
    assert!(stale.is_empty(), "{stale:#?}");
}

#[tokio::test]
async fn on_postgres() {
    let database = Database::postgres().await;
    let schema = "
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE DOMAIN caseless AS text COLLATE loose;
        CREATE TABLE docs (id int PRIMARY KEY, owner int, title text, digest bytea, docs int, parents int[]);
        CREATE UNIQUE INDEX ON docs (trim(title));
        CREATE TABLE shares (doc int, member int);
        CREATE TABLE base (id int PRIMARY KEY, title text, place int);
        CREATE TABLE heir () INHERITS (base);
        INSERT INTO docs VALUES (1, 1, 'a', NULL, 0, '{2}'), (2, 2, 'b', NULL, 0, '{1}'), (3, 2, 'c', NULL, 0, '{}');
        INSERT INTO shares VALUES (3, 1), (2, 1);
        ALTER TABLE heir ALTER id DROP NOT NULL;
        INSERT INTO heir VALUES (NULL, 'old', 1)";
    database.execute(schema).await;
    let cases = [
        (
            "SELECT id FROM docs d WHERE $1 IN (SELECT d.owner UNION SELECT member FROM shares WHERE doc = d.id)",
            "1",
            "DELETE FROM docs WHERE id = 3",
        ),
        (
            "SELECT d.id FROM docs d LEFT JOIN LATERAL (SELECT d.owner AS who) r ON r.who = $1",
            "1",
            "INSERT INTO docs (id, owner) VALUES (4, 2)",
        ),
        (
            "SELECT x.title FROM (SELECT r.id, d.title, d.owner FROM docs d LEFT JOIN \
             LATERAL (SELECT d.id FROM shares WHERE doc = d.id) r ON true) x ORDER BY x.owner LIMIT 1",
            "",
            "UPDATE docs SET title = 'x' WHERE id = 1",
        ),
        (
            "SELECT id FROM docs WHERE digest = $1::text::bytea",
            "abcd",
            "UPDATE docs SET digest = 'abcd' WHERE id = 1",
        ),
        (
            "SELECT id FROM docs WHERE digest = ANY ($1)",
            "{abcd}",
            "UPDATE docs SET digest = 'abcd' WHERE id = 2",
        ),
        (
            "SELECT id FROM docs WHERE title = $1::caseless",
            "Y",
            "INSERT INTO docs (id, title) VALUES (5, 'y')",
        ),
        (
            "SELECT id FROM docs WHERE trim(title) = $1::caseless",
            "Y",
            "INSERT INTO docs (id, title) VALUES (6, 'Y')",
        ),
        (
            "SELECT id FROM docs WHERE EXISTS (SELECT 1 FROM docs p WHERE p.id = $1 AND p.id = docs.parents[1])",
            "2",
            "UPDATE docs SET parents = '{3}' WHERE id = 1",
        ),
        ("SELECT title FROM base ORDER BY place LIMIT 1", "", "UPDATE base SET title = 'new'"),
    ];
    assert_each_write_is_seen(&database, &cases).await;
}

#[tokio::test]
async fn on_sqlite() {
    let database = Database::sqlite().await;
    let schema = "
        CREATE TABLE users (id INTEGER PRIMARY KEY, active boolean, code text, digest blob, oid int);
        CREATE UNIQUE INDEX users_code ON users (code);
        CREATE TABLE files (id INTEGER PRIMARY KEY, digest blob);
        INSERT INTO users VALUES (1, 't', '7', -12, 5);
        INSERT INTO files VALUES (1, NULL)";
    database.execute(schema).await;
    let cases = [
        ("SELECT id FROM users WHERE active = 't'", "", "INSERT INTO users (id, active) VALUES (2, 't')"),
        (
            "SELECT id FROM users WHERE code = CAST($1 AS INTEGER)",
            "7",
            "INSERT INTO users (id, code) VALUES (3, '07')",
        ),
        (
            "SELECT f.id FROM users u JOIN files f ON f.digest = u.digest WHERE u.id = $1",
            "1",
            "INSERT INTO files VALUES (2, -12)",
        ),
        (
            "SELECT id FROM users WHERE EXISTS (SELECT 1 FROM files WHERE oid = $1)",
            "1",
            "INSERT INTO users (id, oid) VALUES (4, 6)",
        ),
    ];
    assert_each_write_is_seen(&database, &cases).await;
}

async fn a_guard_that_gives_a_stranger_a_row_of_nulls_is_refused(database: Database) {
    database.execute("CREATE TABLE users (id INTEGER PRIMARY KEY); CREATE TABLE admins (id INTEGER PRIMARY KEY, role text)").await;
    let install = async |guard: &str| {
        let caches = format!(
            "[caches.admin]\nquery = {guard:?}\nttl = '1m'\n\
             [caches.user]\nquery = 'SELECT id FROM users WHERE id = $1'\nguard = 'admin($viewer)'\nttl = '1m'"
        );
        admin(&database.url(), &caches).await.install().await
    };
    for open in [
        "SELECT a.role FROM users u LEFT JOIN admins a ON a.id = u.id WHERE u.id = $1",
        "SELECT a.* FROM users u LEFT JOIN admins a ON a.id = u.id WHERE u.id = $1",
        "SELECT (SELECT role FROM admins a WHERE a.id = u.id) AS role FROM users u WHERE u.id = $1",
    ] {
        let error = install(open).await.expect_err(open).to_string();
        assert!(error.contains("not a member"), "{error}");
    }
    install("SELECT a.role, u.id FROM admins a LEFT JOIN users u ON u.id = a.id WHERE a.id = $1")
        .await
        .unwrap();
}
