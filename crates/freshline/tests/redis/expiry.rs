//! How long things last in Redis.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use freshline::{CacheConfig, Config, Error, Freshline, Freshness, Load, Tag, Tier};
use freshline_testkit::{Redis, eventually};
use tokio::time::{Instant, sleep_until};

use crate::support::{Api, HOUR, entries, node, read};

#[tokio::test]
async fn a_copy_in_memory_ends_with_the_entry_that_it_came_from() {
    const TTL: Duration = Duration::from_secs(4);
    let redis = Redis::start().await;
    let check = async |name, freshness| {
        let (api, exact) = (Api::default(), CacheConfig { jitter: Some(0.0), ..CacheConfig::default() });
        let open =
            |node: Freshline| api.cache(&node, name).ttl(TTL).freshness(freshness).config(exact.clone());
        let a = open(node(&redis.url()).await).build().unwrap();
        let b = open(node(&redis.url()).await).build().unwrap();
        a.get(&1).await.unwrap();
        let loaded = Instant::now();
        sleep_until(loaded + TTL / 4).await;
        assert_eq!(read(&b, 1).await.1, Tier::Shared);
        sleep_until(loaded + TTL).await;
        assert_eq!(read(&b, 1).await.1, Tier::Source);
    };
    tokio::join!(check("strict", Freshness::Strict), check("ttl", Freshness::Ttl));
}

#[tokio::test]
async fn no_key_is_immortal_or_outlives_its_ttl() {
    let (redis, api) = (Redis::start().await, Api::default());
    let node = node(&redis.url()).await;
    for micros in [500, 300_000, 1_500_000, 300_000_000, 86_400_000_000] {
        let cache =
            api.cache(&node, &format!("t{micros}")).ttl(Duration::from_micros(micros)).build().unwrap();
        assert_eq!(cache.get(&1).await.unwrap(), Some(1));
        let keys: Vec<String> = redis.query(&["KEYS", &format!("freshline:crm:t{micros}:*")]).await;
        assert!(micros < 300_000_000 || keys.len() == 1);
        for key in keys {
            let left: i64 = redis.query(&["PTTL", &key]).await;
            assert!(left != -1 && left * 1000 <= micros as i64, "{left} ms of {micros} µs");
        }
        assert_eq!(crate::support::count(&node, "shared-errors"), 0);
    }
    for ttl in [Duration::ZERO, 25 * HOUR, Duration::MAX] {
        assert!(matches!(api.cache(&node, "refused").ttl(ttl).build(), Err(Error::Config(_))));
    }
}

#[tokio::test]
async fn expiry_in_redis_is_jittered() {
    let (redis, api) = (Redis::start().await, Api::default());
    api.on_new_node(&redis.url()).await.get_many(&(0..50).collect::<Vec<_>>()).await.unwrap();
    let mut seconds = BTreeSet::new();
    for key in entries(&redis).await {
        seconds.insert(redis.query::<u64>(&["TTL", &key]).await);
    }
    assert!(seconds.len() > 25 && seconds.last() <= Some(&HOUR.as_secs()), "{seconds:?}");
}

#[tokio::test]
async fn short_lived_keys_and_one_off_tags_leave_nothing_behind() {
    let redis = Redis::start().await;
    let config = Config::parse("[source]\nlease = \"500ms\"\nlog_retention = \"2s\"").unwrap();
    let node = Freshline::builder().config(config).redis(redis.url()).namespace("crm").start().await.unwrap();
    let cache = node.cache::<u64, u64>("brief").ttl(Duration::from_secs(3));
    let cache = cache.batch_loader(|loads: Vec<Load<u64>>| async move {
        for load in &loads {
            load.depends_on(Tag::table("@all"));
            load.depends_on(Tag::own("once", load.key()));
        }
        io::Result::Ok(vec![0; loads.len()])
    });
    let (cache, keys) = (cache.build().unwrap(), (0..200_000).collect::<Vec<_>>());
    cache.get_many(&keys[..100]).await.unwrap();
    assert!(!entries(&redis).await.is_empty());
    cache.get_many(&keys).await.unwrap();
    node.invalidate(keys.iter().map(|key| Tag::own("once", key))).await.unwrap();
    eventually("only an empty log is left", async || {
        redis.query::<Vec<String>>(&["KEYS", "*"]).await == ["freshline:log:{crm}"]
            && redis.query::<u64>(&["MEMORY", "USAGE", "freshline:log:{crm}", "SAMPLES", "0"]).await < 4096
    })
    .await;
}
