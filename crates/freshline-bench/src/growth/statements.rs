//! Strict statements through the library, the proxy and Node.js, and what only the two libraries have.

use std::time::Instant;

use anyhow::{Result, ensure};
use freshline::{Freshline, Identity, Outcome};
use freshline_testkit::{PATIENCE, postgres_client};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::rows::Rows;
use crate::fixture::{self, Database, SELECT, statements_toml};
use crate::measure::{Samples, millis};
use crate::node::Script;
use crate::proxy::Proxy;

/// How many reads give one figure, which is their median.
const READS: usize = 9;
/// Every statement below reads this value, so that one write voids them all.
const VOID: &str = "UPDATE items SET version = version + 1 WHERE id = 1";

/// A statement whose one parameter is its size.
struct Case {
    name: &'static str,
    usual: usize,
    sql: fn(usize) -> String,
}

const CASES: [Case; 4] = [
    Case {
        name: "# rows",
        usual: 1000,
        sql: |_| {
            "SELECT id, left(body, 40) AS title, version FROM items WHERE id < $1::int ORDER BY id".into()
        },
    },
    Case {
        name: "a join of # rows",
        usual: 90,
        sql: |_| {
            "SELECT i.id, i.version FROM lines l JOIN items i ON i.id = l.item WHERE l.size = $1::int".into()
        },
    },
    Case {
        name: "an IN list of # values",
        usual: 90,
        sql: |size| {
            let ids = Vec::from_iter((1..=size).map(|id| id.to_string())).join(", ");
            format!("SELECT id, version FROM items WHERE id IN ({ids}) AND id <= $1::int")
        },
    },
    Case {
        name: "a value of # bytes",
        usual: 100_000,
        sql: |_| "SELECT repeat('x', $1::int) AS body, version FROM items WHERE id = 1".into(),
    },
];

/// Some reads, with their rows in the caller's hands.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Timed {
    millis: f64,
    is_hit: bool,
}

enum Interface<'a> {
    Library(&'a Freshline),
    Proxy(&'a Proxy, &'a Client),
    Node(&'a Mutex<Script>),
}

impl Interface<'_> {
    async fn read(&self, sql: &str, size: usize) -> Result<Timed> {
        let size = i32::try_from(size)?;
        match self {
            Self::Library(node) => {
                let before = node.report().caches[0].reads["hit-current"];
                let millis = millis(async { node.select(sql, size).await?.rows::<Value>() }).await?;
                Ok(Timed { millis, is_hit: node.report().caches[0].reads["hit-current"] > before })
            }
            Self::Proxy(proxy, client) => {
                let before = proxy.hits().await?;
                let millis = millis(client.query_typed(sql, &[(&size, Type::INT4)])).await?;
                Ok(Timed { millis, is_hit: proxy.hits().await? > before })
            }
            Self::Node(script) => ask(script, json!({ "work": "select", "sql": sql, "size": size })).await,
        }
    }

    /// The time of a read whose entry a write has voided.
    async fn miss(&self, writer: &Client, sql: &str, size: usize) -> Result<f64> {
        first_hit(async || self.read(sql, size).await).await?;
        writer.batch_execute(VOID).await?;
        let read = self.read(sql, size).await?;
        ensure!(!read.is_hit, "a write did not void this statement: {sql}");
        Ok(read.millis)
    }
}

/// The time of the first reads that were all hits.
async fn first_hit(read: impl AsyncFn() -> Result<Timed>) -> Result<f64> {
    let began = Instant::now();
    loop {
        let read = read().await?;
        if read.is_hit {
            return Ok(read.millis);
        }
        ensure!(began.elapsed() < PATIENCE, "a statement is not cached");
    }
}

async fn median_hit(read: impl AsyncFn() -> Result<Timed>) -> Result<f64> {
    median(async || first_hit(&read).await).await
}

async fn median(time: impl AsyncFn() -> Result<f64>) -> Result<f64> {
    let mut times = Samples::default();
    for _ in 0..READS {
        times.0.push(time().await?);
    }
    Ok(times.median())
}

pub(super) async fn run(database: &Database, rows: &mut Rows<'_>) -> Result<()> {
    let (node, proxy) = (
        fixture::node(&statements_toml(&database.route, "strict")).await?,
        Proxy::start(&database.route, "strict").await?,
    );
    let script = Mutex::new(Script::start(rows.options(), "growth", &database.route.url).await?);
    let (client, writer) = (postgres_client(&proxy.url).await, database.server.client().await);
    for (name, interface) in [
        ("Library", Interface::Library(&node)),
        ("Proxy", Interface::Proxy(&proxy, &client)),
        ("Node.js", Interface::Node(&script)),
    ] {
        for Case { name: what, usual, sql } in CASES {
            let hit = async |size| median_hit(async || interface.read(&sql(size), size).await).await;
            rows.add(&format!("{name}: a statement's hit, {what}"), usual, hit).await?;
            let miss = async |size| median(async || interface.miss(&writer, &sql(size), size).await).await;
            rows.add(&format!("{name}: a statement's miss, {what}"), usual, miss).await?;
        }
    }
    for (what, work) in
        [("a scope of # hits", Work::Scope), ("# identities, with a hit each", Work::Identities)]
    {
        let in_rust = async |size| median_hit(async || work.in_rust(&node, size).await).await;
        rows.add(&format!("Library: {what}"), 100, in_rust).await?;
        let in_node =
            async |size| median_hit(async || ask(&script, json!({ "work": work, "size": size })).await).await;
        rows.add(&format!("Node.js: {what}"), 100, in_node).await?;
    }
    for (what, work, usual) in
        [("# loaders at once", "loaders", 100), ("loading a value of # objects", "value", 1000)]
    {
        let time = async |size| {
            median(async || Ok(ask(&script, json!({ "work": work, "size": size })).await?.millis)).await
        };
        rows.add(&format!("Node.js: {what}"), usual, time).await?;
    }
    node.shutdown().await;
    Ok(())
}

async fn ask(script: &Mutex<Script>, question: Value) -> Result<Timed> {
    script.lock().await.ask(&question).await
}

/// Reads that follow one another in a request scope.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Work {
    /// Each has another key.
    Scope,
    /// Each has another identity.
    Identities,
}

impl Work {
    async fn in_rust(self, node: &Freshline, size: usize) -> Result<Timed> {
        const OWN_ITEM: &str = "SELECT id FROM items WHERE id = current_setting('app.person')::int";
        let mut is_hit = true;
        let scope = node.request_scope();
        let reading = scope.run(async {
            for id in 0..size {
                let selected = match self {
                    Self::Scope => node.select(SELECT, id as i64).await?,
                    Self::Identities => {
                        node.select(OWN_ITEM, ())
                            .identity(&Identity::default().with("app.person", id))
                            .await?
                    }
                };
                is_hit &= selected.outcome() == Outcome::HitCurrent;
            }
            anyhow::Ok(())
        });
        Ok(Timed { millis: millis(reading).await?, is_hit })
    }
}
