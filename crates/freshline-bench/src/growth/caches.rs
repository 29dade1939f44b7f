//! Configured caches, through the library and the two servers.

use anyhow::{Result, ensure};
use freshline::{Json, Parts, Tier};

use super::rows::Rows;
use crate::client::{Connection, http_batch, http_get, resp_get, resp_mget};
use crate::command::{Project, serve};
use crate::fixture::{self, Database, Items, Store};
use crate::measure::millis;

/// `list` gives its first `$1` rows, and `blob` one row of `$1` bytes. `order` is a join of `$1` rows.
const CACHES: &str = "
[caches.list]
query = 'SELECT id, left(body, 40) AS title FROM items WHERE id < $1 ORDER BY id'
rows = 'many'
ttl = '1h'
[caches.blob]
query = 'SELECT body FROM blobs WHERE id = $1'
ttl = '1h'
freshness = '2s'
[caches.order]
query = 'SELECT i.id, i.version FROM lines l JOIN items i ON i.id = l.item WHERE l.size = $1'
rows = 'many'
ttl = '1h'
[caches.member]
query = 'SELECT 1 AS yes FROM members WHERE team = $1 AND viewer = $2'
ttl = '1h'
freshness = '2s'
[caches.guarded]
query = 'SELECT id, body FROM items WHERE id = $1'
guard = 'member($1, $viewer)'
ttl = '1h'
freshness = '2s'
";

pub(super) async fn library(database: &Database, rows: &mut Rows<'_>) -> Result<()> {
    let node = fixture::node(&database.toml(CACHES)).await?;
    let items: Items = node.query("strict")?;
    let ids = |count: usize| (0..count as i64).collect::<Vec<_>>();
    let cold = async |count| {
        items.invalidate_all().await?;
        millis(items.get_many(&ids(count))).await
    };
    rows.add("Library: batch of # misses", 1000, cold).await?;
    items.warm(&ids(10_000)).await?;
    rows.add("Library: batch of # strict hits", 1000, async |count| {
        millis(items.get_many(&ids(count))).await
    })
    .await?;

    let guarded = node.query::<i64, Json>("guarded")?;
    let read_guarded = async |count| {
        for id in ids(count) {
            ensure!(guarded.read(&id).viewer(id).await?.value().is_some(), "member {id} was refused");
        }
        Ok(())
    };
    rows.add("Library: # guarded hits", 1000, async |count| millis(read_guarded(count)).await).await?;
    for (what, cache, usual) in [
        ("a list of # rows", "list", 5000),
        ("a value of # bytes", "blob", 100_000),
        ("a join of # rows", "order", 90),
    ] {
        let cache = node.query::<usize, Json>(cache)?;
        let load = async |size| millis(cache.read(&size).bypass().into_future()).await;
        rows.add(&format!("Library: loading {what}"), usual, load).await?;
    }
    node.shutdown().await;

    let store = Store::start(rows.options().delay).await;
    let toml = database.toml(&format!("{CACHES}[shared]\nurl = {:?}", store.route.url));
    let from_redis = async |cache: &str, keys: Vec<Parts>| {
        let (filler, reader) = (fixture::node(&toml).await?, fixture::node(&toml).await?);
        filler.query::<Parts, Json>(cache)?.warm(&keys).await?;
        let read = async {
            let reads = reader.query::<Parts, Json>(cache)?.read_many(&keys).await;
            ensure!(
                reads.iter().all(|read| read.as_ref().is_ok_and(|read| read.tier() == Tier::Shared)),
                "not from Redis"
            );
            Ok(())
        };
        let time = millis(read).await;
        tokio::join!(filler.shutdown(), reader.shutdown());
        time
    };
    let key = |id: usize| freshline::Key::to_parts(&id);
    rows.add("Library: # rows from Redis", 1000, async |count| {
        from_redis("bounded", (0..count).map(key).collect()).await
    })
    .await?;
    rows.add("Library: a value of # bytes from Redis", 100_000, async |size| {
        from_redis("blob", vec![key(size)]).await
    })
    .await
}

pub(super) async fn server(database: &Database, rows: &mut Rows<'_>) -> Result<()> {
    let toml = database.toml(CACHES);
    let served = serve(&toml).await?;
    let ask = async |port, request: Vec<u8>, count| {
        let mut connection = Connection::open(port).await?;
        connection.ask(&request, count).await?;
        millis(connection.ask(&request, count)).await
    };
    rows.add("HTTP: batch of # hits", 100, async |count| {
        ask(served.http, http_batch("strict", 0..count), count).await
    })
    .await?;
    rows.add("Redis protocol: MGET of # hits", 100, async |count| {
        ask(served.resp, resp_mget("strict", 0..count), count).await
    })
    .await?;
    for (what, port, request) in
        [("HTTP", served.http, http_get as crate::client::Request), ("Redis protocol", served.resp, resp_get)]
    {
        let blob = async |size| {
            let mut bytes = Vec::new();
            request(&mut bytes, "blob", size);
            ask(port, bytes, 1).await
        };
        rows.add(&format!("{what}: a hit of # bytes"), 100_000, blob).await?;
    }
    let project = Project::new(Some(&toml))?;
    let audit = async |sample: usize| millis(project.run(&["audit", "--sample", &sample.to_string()])).await;
    rows.add("`audit` of # entries", 100, audit).await
}
