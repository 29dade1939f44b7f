//! What the database sees of a fleet's reads.

use std::time::Duration;

use anyhow::Result;
use freshline::Tier;
use freshline_faults::{Cache, Cluster, Order, Reply, Row, Setup};
use freshline_testkit::{Redis, eventually};

use crate::PROGRAM;

const KEY: i32 = 3;

fn setup() -> Setup {
    Setup::new(PROGRAM, Duration::from_secs(2))
}

fn row(id: i32, version: i32) -> Option<Row> {
    Some(Row { id, era: 0, version })
}

/// Since the last call: the loads, their keys, and the most that ran at once.
async fn take_loads(cluster: &Cluster) -> Result<(i64, i64, i32)> {
    let sql = "WITH taken AS (DELETE FROM loads RETURNING *)
               SELECT count(*), coalesce(sum(keys), 0), coalesce(max(at_once), 0) FROM taken";
    let row = cluster.postgres.client().await.query_one(sql, &[]).await?;
    Ok((row.get(0), row.get(1), row.get(2)))
}

#[tokio::test]
async fn three_hundred_readers_of_a_changed_key_make_one_load() -> Result<()> {
    let redis = Redis::start().await;
    let mut cluster = Cluster::start(Setup { proxied: false, ..setup() }, &redis).await?;
    for node in &mut cluster.nodes {
        node.read(Order::Read(Cache::Counted, KEY, 1)).await?;
    }
    take_loads(&cluster).await?;
    cluster.nodes[0].write(KEY).await?;

    // The load is held at the database, so that the other readers come while it runs.
    let gate = cluster.postgres.client().await;
    gate.batch_execute("BEGIN; LOCK TABLE loads").await?;
    for node in &mut cluster.nodes {
        node.tell(Order::Read(Cache::Counted, KEY, 100)).await?;
    }
    let held = "SELECT count(*) > 0 FROM pg_locks WHERE relation = 'loads'::regclass AND NOT granted";
    eventually("a load is held", async || gate.query_one(held, &[]).await.is_ok_and(|row| row.get(0))).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    gate.batch_execute("COMMIT").await?;

    for node in &mut cluster.nodes {
        let Reply::Read(reads) = node.reply().await? else { panic!("no reads") };
        assert_eq!(reads.iter().filter(|(read, _)| *read == row(KEY, 2)).count(), 100);
    }
    assert_eq!(take_loads(&cluster).await?, (1, 1, 1));
    Ok(())
}

#[tokio::test]
async fn a_new_node_reads_an_unchanged_key_from_redis_and_a_changed_one_from_the_database() -> Result<()> {
    let redis = Redis::start().await;
    let mut cluster = Cluster::start(Setup { proxied: false, ..setup() }, &redis).await?;
    let caches =
        [Cache::Item, Cache::StrictItem, Cache::Slow, Cache::Shelf, Cache::Joined, Cache::StrictJoined];
    let changed = KEY + 16;
    for (cache, id) in caches.into_iter().flat_map(|cache| [(cache, KEY), (cache, changed)]) {
        assert_eq!(cluster.nodes[0].read(Order::Read(cache, id, 1)).await?, [(row(id, 1), Tier::Source)]);
    }
    cluster.nodes[1].write(changed).await?;

    let mut new = cluster.launch(0).await?;
    for cache in caches {
        assert_eq!(new.read(Order::Read(cache, KEY, 1)).await?, [(row(KEY, 1), Tier::Shared)], "{cache:?}");
        assert_eq!(
            new.read(Order::Read(cache, changed, 1)).await?,
            [(row(changed, 2), Tier::Source)],
            "{cache:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_hundred_thousand_keys_invalidated_at_once_keep_within_max_loads_and_memory() -> Result<()> {
    const KEYS: i32 = 100_000;
    let (redis, setup) = (Redis::start().await, Setup { rows: KEYS, max_loads: 4, ..setup() });
    let max_memory = setup.max_memory;
    let mut cluster = Cluster::start(setup, &redis).await?;
    for mut idle in cluster.nodes.split_off(1) {
        idle.stop().await?;
    }
    let all = || Order::ReadAll(Cache::CountedUnshared, KEYS);
    cluster.nodes[0].read(all()).await?;
    assert!(cluster.nodes[0].read(all()).await?.iter().all(|(_, tier)| *tier == Tier::Memory));
    let before = cluster.nodes[0].usage().await?;
    take_loads(&cluster).await?;

    cluster.postgres.execute("UPDATE items SET version = 2").await;
    cluster.nodes[0].ask(Order::Settle).await?;
    let reads = cluster.nodes[0].read(all()).await?;
    assert!(reads.iter().map(|(read, _)| *read).eq((0..KEYS).map(|id| row(id, 2))));

    let (_, keys, at_once) = take_loads(&cluster).await?;
    assert_eq!(keys, i64::from(KEYS));
    assert!((2..=4).contains(&at_once), "{at_once} loads ran at once");
    let after = cluster.nodes[0].usage().await?;
    assert!(
        after.fullest <= max_memory && after.peak <= before.peak + max_memory,
        "{before:?}, then {after:?}"
    );
    Ok(())
}
