//! Redis in front of PostgreSQL, whose log judges its entries.

use std::io;
use std::sync::Arc;

use freshline::{Freshline, Outcome, Tier};
use freshline_testkit::{Proxy, Redis, eventually};
use tokio::runtime::Handle;

use crate::support::{Api, Database, HOUR, Item, entries, item, read, strict_cache};

#[tokio::test]
async fn a_new_node_takes_unchanged_keys_from_redis_and_changed_ones_from_the_source() {
    let (database, redis) = tokio::join!(Database::start(), Redis::start());
    database.set(1, 5).await;
    let old = database.node(&redis.url()).await;
    old.query::<u64, Item>("strict").unwrap().get_many(&[1, 2, 100, 101]).await.unwrap();
    old.shutdown().await;
    database.set(2, 2).await;
    database.0.execute("INSERT INTO items VALUES (101, 7)").await;
    let new = database.on_new_node(&redis.url()).await;
    assert_eq!(read(&new, 1).await, item(5, Tier::Shared));
    assert_eq!(read(&new, 2).await, item(2, Tier::Source));
    assert_eq!(read(&new, 100).await, (None, Tier::Shared));
    assert_eq!(read(&new, 101).await, item(7, Tier::Source));
}

#[tokio::test]
async fn a_lazy_write_touches_no_tier_and_a_write_through_fills_both() {
    let (database, redis) = tokio::join!(Database::start(), Redis::start());
    let (a, b) = (database.on_new_node(&redis.url()).await, database.on_new_node(&redis.url()).await);
    database.set(1, 2).await;
    assert_eq!(entries(&redis).await, [""; 0]);
    let client = database.0.client().await;
    // Keys that A has never read, and then keys that it holds.
    for (key, n) in (10..20).map(|key| (key, 2)).chain((10..20).map(|key| (key, 3))) {
        let sql = format!("UPDATE items SET n = {n} WHERE id = {key}");
        a.write_through(&key, client.batch_execute(&sql)).await.unwrap();
        assert_eq!(read(&b, key).await, item(n, Tier::Shared));
        assert_eq!(read(&a, key).await, item(n, Tier::Memory));
    }
}

#[tokio::test]
async fn a_row_that_turns_private_leaves_redis_and_stays_hidden_after_a_restore() {
    let (database, redis) = tokio::join!(Database::start(), Redis::start());
    let a = database.on_new_node(&redis.url()).await;
    a.get(&1).await.unwrap();
    let (dump, key) = (redis.save().await, entries(&redis).await.remove(0));
    let holds_value = async || redis.query::<Vec<u8>>(&["GET", &key]).await.ends_with(b"true}");
    assert!(holds_value().await);
    database.0.execute("UPDATE items SET public = false").await;
    assert_eq!(a.read(&1).await.unwrap().outcome(), Outcome::NotVisible);
    assert!(!holds_value().await);
    redis.reload(&dump).await;
    assert_eq!(database.on_new_node(&redis.url()).await.get(&1).await.unwrap(), None);
}

#[tokio::test]
async fn a_guard_is_asked_before_a_shared_hit_a_memory_hit_and_a_joined_load() {
    let (database, redis, api) = (Database::start().await, Redis::start().await, Api::default());
    let open = |node: Freshline| api.cache(&node, "draft").build().unwrap();
    let (a, b) = (open(database.node(&redis.url()).await), open(database.node(&redis.url()).await));
    let stranger = async |cache: &freshline::Cache<u64, i64>| {
        let refused = cache.read(&1).viewer("stranger").await.unwrap();
        assert_eq!((refused.value(), refused.outcome()), (None, Outcome::NotVisible));
    };
    stranger(&a).await;
    let gate = api.gate.write().await;
    let joining = async {
        api.has_loaded(1).await;
        stranger(&a).await;
        drop(gate);
    };
    assert_eq!(tokio::join!(a.read(&1).viewer("owner"), joining).0.unwrap().value(), Some(&1));
    stranger(&a).await;
    stranger(&b).await;
    assert_eq!(b.read(&1).viewer("owner").await.unwrap().tier(), Tier::Shared);
    database.0.execute("DELETE FROM members").await;
    let c = open(database.node(&redis.url()).await);
    assert_eq!(c.read(&1).viewer("owner").await.unwrap().outcome(), Outcome::NotVisible);
}

#[tokio::test]
async fn a_database_restored_into_a_new_cluster_voids_what_redis_kept() {
    let (database, redis) = tokio::join!(Database::start(), Redis::start());
    let proxy = Proxy::start(database.0.port()).await;
    let url = proxy.url(&database.0.url());
    let open = async || strict_cache(&url, &redis.url()).await;
    let running = open().await;
    for n in 2..20 {
        database.set(50, n).await;
    }
    let restored = Database(database.0.restored_elsewhere().await);
    database.set(1, 2).await;
    database.set(2, 2).await;
    assert_eq!(running.get_many(&[1, 2, 3]).await.unwrap()[0], Some(Item { n: 2 }));

    proxy.retarget(restored.0.port());
    restored.set(3, 3).await;
    assert_eq!(read(&open().await, 1).await, item(1, Tier::Source));
    eventually("the running node has reconnected", async || running.get(&2).await.is_ok()).await;
    assert_eq!(running.get_many(&[1, 2, 3]).await.unwrap(), [1, 1, 3].map(|n| Some(Item { n })));
}

#[tokio::test]
async fn dropped_nodes_and_caches_leave_no_task_connection_or_value() {
    let (database, redis) = tokio::join!(Database::start(), Redis::start());
    let observer = database.0.superuser().await;
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'";
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let witness = Arc::new(String::from("value"));
    for round in 0..10 {
        let node = match round % 2 {
            0 => database.node(&redis.url()).await,
            _ => crate::support::node(&redis.url()).await,
        };
        for number in 0..10 {
            let cache = node.cache::<u64, Arc<String>>(&format!("c{number}")).ttl(HOUR).freshness(HOUR / 2);
            let cache = cache.depends_on([]).build().unwrap();
            let (stored, held) = (witness.clone(), witness.clone());
            cache.get_or_load(&round, move |_| async { io::Result::Ok(stored) }).await.unwrap();
            let (begin, begun) = tokio::sync::oneshot::channel();
            let key = 100 + round;
            let endless = cache.get_or_load(&key, move |_| async move {
                begin.send(()).unwrap();
                std::future::pending::<()>().await;
                io::Result::Ok(held)
            });
            tokio::select! { _ = endless => panic!("the load ended"), _ = begun => {} }
        }
    }
    eventually("no value is held", async || Arc::strong_count(&witness) == 1).await;
    eventually("Redis has only this client", async || redis.info("connected_clients").await == "1").await;
    let none = async || observer.query_one(sessions, &[]).await.unwrap().get::<_, i64>(0) == 0;
    eventually("PostgreSQL has no session", none).await;
    drop(observer);
    eventually("no task runs", async || tasks() == 0).await;
}
