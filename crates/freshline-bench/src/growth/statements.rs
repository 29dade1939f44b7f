//! Strict statements through the library, the proxy and Node.js, and what only the two libraries have.

use std::time::Instant;

use anyhow::{Result, ensure};
use freshline::{Freshline, Identity};
use freshline_testkit::{PATIENCE, postgres_client};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::rows::Rows;
use crate::fixture::{self, Database, SELECT, loads, statements_toml, store};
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
                let millis =
                    millis(async { node.select(sql, size).await?.rows::<serde_json::Value>() }).await?;
                Ok(Timed { millis, is_hit: node.report().caches[0].reads["hit-current"] > before })
            }
            Self::Proxy(proxy, client) => {
                let before = proxy.hits().await?;
                let millis = millis(client.query_typed(sql, &[(&size, Type::INT4)])).await?;
                Ok(Timed { millis, is_hit: proxy.hits().await? > before })
            }
            Self::Node(script) => {
                script.lock().await.ask(&json!({ "work": "select", "sql": sql, "size": size })).await
            }
        }
    }

    /// The time of the first read that is a hit.
    async fn hit(&self, sql: &str, size: usize) -> Result<f64> {
        let began = Instant::now();
        loop {
            let read = self.read(sql, size).await?;
            if read.is_hit {
                return Ok(read.millis);
            }
            ensure!(began.elapsed() < PATIENCE, "this statement is not cached: {sql}");
        }
    }

    /// The time of a read whose entry a write has voided.
    async fn miss(&self, writer: &Client, sql: &str, size: usize) -> Result<f64> {
        self.hit(sql, size).await?;
        writer.batch_execute(VOID).await?;
        let read = self.read(sql, size).await?;
        ensure!(!read.is_hit, "a write did not void this statement: {sql}");
        Ok(read.millis)
    }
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
            let hit = async |size| median(async || interface.hit(&sql(size), size).await).await;
            rows.add(&format!("{name}: a statement's hit, {what}"), usual, hit).await?;
            let miss = async |size| median(async || interface.miss(&writer, &sql(size), size).await).await;
            rows.add(&format!("{name}: a statement's miss, {what}"), usual, miss).await?;
        }
    }
    scopes_and_identities(&node, rows).await?;
    for (what, work, usual) in [
        ("a scope of # hits", "scope", 100),
        ("# identities, with a hit each", "identities", 100),
        ("# loaders at once", "loaders", 100),
        ("loading a value of # objects", "value", 1000),
    ] {
        let time = async |size| {
            let question = json!({ "work": work, "size": size });
            median(async || Ok(script.lock().await.ask::<Timed>(&question).await?.millis)).await
        };
        rows.add(&format!("Node.js: {what}"), usual, time).await?;
    }
    node.shutdown().await;
    Ok(())
}

async fn scopes_and_identities(node: &Freshline, rows: &mut Rows<'_>) -> Result<()> {
    const OWN_ITEM: &str = "SELECT id FROM items WHERE id = current_setting('app.person')::int";
    store(node, SELECT, 0..1000).await?;
    let page = async |count: usize| {
        for id in 0..count as i64 {
            node.select(SELECT, id).await?;
        }
        anyhow::Ok(())
    };
    let people = async |count: usize| {
        for person in 0..count {
            node.select(OWN_ITEM, ()).identity(&Identity::default().with("app.person", person)).await?;
        }
        anyhow::Ok(())
    };
    // The first reads of a shape are not stored, since it has no plan yet.
    for _ in 0..3 {
        people(1000).await?;
    }
    let loaded = loads(node);
    let in_scope = async |count| median(async || millis(node.request_scope().run(page(count))).await).await;
    rows.add("Library: a scope of # hits", 100, in_scope).await?;
    let in_scope = async |count| median(async || millis(node.request_scope().run(people(count))).await).await;
    rows.add("Library: # identities, with a hit each", 100, in_scope).await?;
    ensure!(loads(node) == loaded, "some of the timed reads were not hits");
    Ok(())
}
