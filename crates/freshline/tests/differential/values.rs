//! Rows as JSON and as Rust types.

use std::collections::BTreeMap;

use axum::body::Bytes;
use freshline::{Freshline, Json, limits};
use freshline_testkit::{Database, Postgres, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::databases::installed;

on_both_databases!(
    a_field_with_no_column_is_an_error_and_never_none,
    binary_columns_decode_as_their_bytes_and_texts_as_theirs,
    an_answer_past_the_limit_is_refused_and_the_cache_goes_on,
);

async fn start(url: &str, queries: &[(&str, &str)]) -> Freshline {
    let cache = |(name, sql): &(&str, &str)| {
        let rows = if name.ends_with('s') { "many" } else { "one" };
        format!("[caches.{name}]\nquery = {sql:?}\nttl = '1h'\nrows = {rows:?}\n")
    };
    installed(url, &queries.iter().map(cache).collect::<String>()).await.start().await.unwrap()
}

async fn get<V: freshline::Value>(node: &Freshline, name: &str) -> freshline::Result<V> {
    Ok(node.query::<i64, V>(name)?.get(&1).await?.unwrap())
}

async fn a_field_with_no_column_is_an_error_and_never_none(database: Database) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Misspelled {
        #[serde(skip_serializing_if = "Option::is_none")]
        banned_at: Option<String>,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Forgotten {
        deleted_at: Option<String>,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Flattened {
        id: i64,
        #[serde(flatten)]
        rest: Forgotten,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Fitting {
        #[serde(alias = "banned_at")]
        banned: Option<String>,
        note: Option<String>,
        #[serde(default)]
        visits: u32,
        #[serde(skip)]
        local: Option<u32>,
    }
    database.execute("CREATE TABLE people (id int, banned_at text, note text); INSERT INTO people VALUES (1, 'May', NULL)").await;
    let sql = "SELECT * FROM people WHERE id = $1";
    let node = start(&database.url(), &[("row", sql), ("rows", sql)]).await;
    for (error, field) in [
        (get::<Misspelled>(&node, "row").await.unwrap_err(), "`bannedAt`"),
        (get::<Vec<Forgotten>>(&node, "rows").await.unwrap_err(), "`deleted_at`"),
        (get::<Flattened>(&node, "row").await.unwrap_err(), "`deleted_at`"),
    ] {
        assert!(error.to_string().contains(field), "{error}");
    }
    let Fitting { banned, note, visits, local } = get(&node, "row").await.unwrap();
    assert_eq!((banned.as_deref(), note, visits, local), (Some("May"), None, 0, None));
    assert_eq!(get::<BTreeMap<String, Value>>(&node, "row").await.unwrap()["note"], Value::Null);
}

async fn binary_columns_decode_as_their_bytes_and_texts_as_theirs(database: Database) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct File {
        data: Option<Bytes>,
        copy: Vec<u8>,
        name: Bytes,
    }
    let (kind, bytes) = (database.either("bytea", "BLOB"), database.either(r"'\x00ff'", "x'00ff'"));
    let schema = format!(
        r"CREATE TABLE files (id int, data {kind}, name text); INSERT INTO files VALUES (1, {bytes}, '\x41')"
    );
    database.execute(&schema).await;
    let node =
        start(&database.url(), &[("files", "SELECT data, data AS copy, name FROM files WHERE id = $1")])
            .await;
    let File { data, copy, name } = get::<Vec<File>>(&node, "files").await.unwrap().remove(0);
    assert_eq!((&data.unwrap()[..], &copy[..], &name[..]), (&[0, 255][..], &[0, 255][..], &br"\x41"[..]));
    let as_json = json!([{"data": r"\x00ff", "copy": r"\x00ff", "name": r"\x41"}]);
    assert_eq!(get::<Value>(&node, "files").await.unwrap(), as_json);
}

async fn an_answer_past_the_limit_is_refused_and_the_cache_goes_on(database: Database) {
    let text = database.either("repeat('a', $1)", "replace(hex(zeroblob($1)), '00', 'a')");
    let row = format!("SELECT {text} AS a");
    let rows =
        format!("WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 64) {row} FROM n");
    let node = start(&database.url(), &[("row", &row), ("rows", &rows)]).await;
    for (name, size) in [("row", limits::VALUE_BYTES), ("rows", limits::VALUE_BYTES / 60)] {
        let cache = node.query::<usize, Json>(name).unwrap();
        let error = cache.get(&size).await.unwrap_err().to_string();
        assert!(error.contains("32 MiB"), "{error}");
        assert!(cache.get(&1000).await.unwrap().unwrap().bytes().len() > 1000);
    }
}

#[tokio::test]
async fn a_numeric_keeps_its_digits_wherever_it_is_nested() {
    let server = Postgres::start().await;
    server.execute("CREATE TABLE lines (id int, amount numeric, ratio float8); INSERT INTO lines VALUES (1, 1.50, 1.5)").await;
    let line = json!({"amount": "1.50", "ratio": 1.5});
    let from = "FROM (SELECT amount, ratio FROM lines WHERE id = $1) l";
    let cases = [
        (format!("SELECT l AS it {from}"), line.clone()),
        (format!("SELECT array_agg(l) AS it {from}"), json!([line])),
        (format!("SELECT ARRAY(SELECT l {from}) AS it"), json!([line])),
        (format!("SELECT ROW(1, ROW(ARRAY[amount])) AS it {from}"), json!({"f1": 1, "f2": {"f1": ["1.50"]}})),
        (format!("WITH c AS (SELECT l {from}) SELECT (SELECT c FROM c) AS it"), json!({"l": line})),
        (format!("SELECT CASE WHEN ratio > 0 THEN coalesce(l, l) END AS it {from}"), line.clone()),
        (format!("SELECT l AS it {from} UNION ALL SELECT l {from} WHERE false"), line.clone()),
        (
            format!("SELECT json_agg(amount * 1234567890.123456789012) AS it {from}"),
            json!(["1851851835.18518518351800"]),
        ),
    ];
    let names: Vec<_> = (0..cases.len()).map(|index| format!("q{index}")).collect();
    let queries: Vec<_> =
        names.iter().zip(&cases).map(|(name, (sql, _))| (name.as_str(), sql.as_str())).collect();
    let node = start(&server.url(), &queries).await;
    for (name, (sql, expected)) in names.iter().zip(&cases) {
        assert_eq!(get::<Value>(&node, name).await.unwrap()["it"], *expected, "{sql}");
    }
}

#[tokio::test]
async fn json_that_the_database_holds_is_passed_on_even_if_rust_could_not_parse_it() {
    let server = Postgres::start().await;
    let body = format!(r#"{{"half":"\ud83d","deep":{}{}}}"#, "[".repeat(300), "]".repeat(300));
    server
        .execute(&format!("CREATE TABLE items (id int, body json); INSERT INTO items VALUES (1, '{body}')"))
        .await;
    let node = start(&server.url(), &[("item", "SELECT body FROM items WHERE id = $1")]).await;
    assert_eq!(get::<Json>(&node, "item").await.unwrap().bytes(), &format!(r#"{{"body":{body}}}"#));
}

#[tokio::test]
async fn an_enum_that_is_rebuilt_under_its_old_name_fails_no_read() {
    let server = Postgres::start().await;
    server.execute("CREATE TYPE mood AS ENUM ('sad', 'odd'); CREATE TABLE people (mood mood); INSERT INTO people VALUES ('sad')").await;
    let sql = "query = 'SELECT mood FROM people WHERE mood = $1', ttl = '1h'";
    let unlogged = format!("log = false\n[caches]\nmood = {{ {sql}, freshness = 'ttl' }}");
    let nodes = [
        installed(&server.url(), &format!("[caches]\nmood = {{ {sql} }}")).await.start().await.unwrap(),
        crate::setup::builder(&server.url(), &unlogged).start().await.unwrap(),
    ];
    for label in ["glad", "calm", "keen"] {
        server
            .execute(&format!(
                "ALTER TYPE mood RENAME TO old; CREATE TYPE mood AS ENUM ('sad', '{label}');
                 ALTER TABLE people ALTER mood TYPE mood USING 'sad'; DROP TYPE old; UPDATE people SET mood = '{label}'"
            ))
            .await;
        for node in &nodes {
            let found = node.query::<String, Value>("mood").unwrap().get(&label.to_owned()).await;
            assert_eq!(found.unwrap(), Some(json!({"mood": label})));
        }
    }
}
