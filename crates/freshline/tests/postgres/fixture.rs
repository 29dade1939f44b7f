//! A database of notes, and nodes in front of it.

use freshline::{Freshline, Json, Key, Outcome, Read, Tier};
use freshline_testkit::{Postgres, eventually};
use serde_json::Value;

use crate::setup::builder;

pub(crate) const NOTES: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY);
    CREATE TABLE notes (id bigint PRIMARY KEY, account_id int REFERENCES accounts, title text,
        public boolean DEFAULT true, views int DEFAULT 0, version int DEFAULT 1);
    INSERT INTO accounts VALUES (10), (20);
    INSERT INTO notes (id, account_id, title) VALUES (1, 10, 'one'), (2, 10, 'two'), (3, 20, 'three');";

pub(crate) const STRICT: &str = r#"
    [caches.note]
    query = "SELECT title, version, public FROM notes WHERE id = $1"
    version_column = "version"
    visible_column = "public"
    ttl = "1h"

    [caches.page]
    query = "SELECT id FROM notes WHERE account_id = $1 AND public ORDER BY id LIMIT 1 OFFSET $2"
    rows = "many"
    ttl = "1h"
"#;

/// A bound that no test outlasts, so that only a settle, a token or the lease can make a read fresh.
pub(crate) const BOUNDED: &str = r#"
    [caches.note]
    query = "SELECT title FROM notes WHERE id = $1"
    ttl = "1h"
    freshness = "30m"
"#;

pub(crate) async fn install(server: &Postgres, config: &str) {
    builder(&server.url(), config).admin().await.unwrap().install().await.unwrap();
}

pub(crate) async fn installed(schema: &str, config: &str) -> Postgres {
    let server = Postgres::start().await;
    server.execute(schema).await;
    install(&server, config).await;
    server
}

pub(crate) async fn start(url: &str, config: &str) -> Freshline {
    builder(url, config).start().await.unwrap()
}

/// A server with the notes, and one node.
pub(crate) async fn notes(config: &str) -> (Postgres, Freshline) {
    let server = installed(NOTES, config).await;
    let node = start(&server.url(), config).await;
    (server, node)
}

pub(crate) async fn read(node: &Freshline, cache: &str, key: impl Key) -> freshline::Result<Read<Json>> {
    node.query(cache)?.read(&key.to_parts()).await
}

pub(crate) fn json(read: &Read<Json>) -> Value {
    read.value().map_or(Value::Null, |json| serde_json::from_slice(json.bytes()).unwrap())
}

/// The value, or null.
pub(crate) async fn get(node: &Freshline, cache: &str, key: impl Key) -> Value {
    json(&read(node, cache, key).await.unwrap())
}

pub(crate) async fn title(node: &Freshline, id: i64) -> Value {
    get(node, "note", id).await["title"].clone()
}

pub(crate) async fn outcome(node: &Freshline, cache: &str, key: impl Key) -> Outcome {
    read(node, cache, key).await.unwrap().outcome()
}

/// Reads until the answer comes from memory.
pub(crate) async fn warm(node: &Freshline, cache: &str, key: impl Key) {
    let hits = async || read(node, cache, key.clone()).await.is_ok_and(|read| read.tier() == Tier::Memory);
    eventually("the entry is served from memory", hits).await;
}

/// Waits until the node serves note 1 from memory under a lease, with no round trip.
pub(crate) async fn leased(node: &Freshline) {
    warm(node, "note", 1).await;
    eventually("the node holds a lease", async || node.report().holds_lease).await;
}

pub(crate) async fn retitle(server: &Postgres, id: i64, title: &str) {
    server
        .execute(&format!("UPDATE notes SET title = '{title}', version = version + 1 WHERE id = {id}"))
        .await;
}
