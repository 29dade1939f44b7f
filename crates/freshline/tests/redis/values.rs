//! What goes through Redis comes back as it was, or not at all.

use std::fmt::Debug;
use std::io;

use freshline::{Answer, CacheConfig, Freshline, Tier, Value};
use freshline_testkit::Redis;
use serde::{Deserialize, Serialize};

use crate::support::{Api, Database, HOUR, count, entries, json, node, read};

struct Pair {
    a: Freshline,
    b: Freshline,
    redis: Redis,
}

/// What a cache with an empty memory gives, if its loader would answer `source`.
async fn cold<V: Value + PartialEq>(node: &Freshline, name: &str, source: Option<V>) -> (Option<V>, Tier) {
    let answer =
        move |_| std::future::ready(io::Result::Ok(source.clone().map_or(Answer::Absent, Answer::Found)));
    read(&node.cache::<u64, V>(name).ttl(HOUR).loader::<_, Answer<V>, _>(answer).build().unwrap(), 1).await
}

impl Pair {
    async fn start() -> Self {
        let redis = Redis::start().await;
        Self { a: node(&redis.url()).await, b: node(&redis.url()).await, redis }
    }

    /// Loads `value` on A, and gives the tier from which B then gets that same value.
    async fn passes<V: Value + PartialEq + Debug>(&self, name: &str, value: Option<V>) -> Tier {
        assert_eq!(cold(&self.a, name, value.clone()).await, (value.clone(), Tier::Source));
        let (copy, tier) = cold(&self.b, name, value.clone()).await;
        assert_eq!(copy, value, "{name}");
        tier
    }
}

#[tokio::test]
async fn null_empty_and_absent_stay_distinct() {
    let pair = Pair::start().await;
    let tiers = [
        pair.passes("zero", Some(0)).await,
        pair.passes("false", Some(false)).await,
        pair.passes("text", Some(String::new())).await,
        pair.passes("list", Some(Vec::<u8>::new())).await,
        pair.passes("null", Some(serde_json::Value::Null)).await,
        pair.passes("json", Some(json("null"))).await,
        pair.passes("none", Some(None::<u8>)).await,
        pair.passes("absent", None::<Option<u8>>).await,
        pair.passes("large", Some("abc".repeat(1_000_000))).await,
        pair.passes("map", Some((0..50).map(|n| (n, Some(n))).collect::<std::collections::HashMap<_, _>>()))
            .await,
    ];
    assert_eq!(tiers, [Tier::Shared; 10]);
}

#[tokio::test]
async fn a_value_past_the_limit_stays_on_its_node() {
    let (pair, largest) = (Pair::start().await, "a".repeat(freshline::limits::SHARED_VALUE_BYTES));
    assert_eq!(pair.passes("too-large", Some(largest + &"a".repeat(100))).await, Tier::Source);
    assert!(entries(&pair.redis).await.is_empty());
}

#[tokio::test]
async fn a_value_that_messagepack_would_flatten_is_never_changed_on_the_way() {
    let pair = Pair::start().await;
    pair.passes("nested", Some(Some(None::<u8>))).await;
    pair.passes("column", Some(vec![Some(serde_json::Value::Null), None])).await;
    pair.passes("unit", Some(Some(()))).await;
}

#[tokio::test]
async fn a_value_that_serde_would_change_is_loaded_by_each_node() {
    /// Each field is lost in its own way, unless it has its default.
    #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    struct User {
        active: bool,
        #[serde(skip)]
        suspended: bool,
        #[serde(skip_serializing)]
        secret: Option<String>,
        #[serde(skip_deserializing)]
        balance: i64,
        #[serde(serialize_with = "whole_seconds")]
        seen: f64,
        amount: Option<Amount>,
    }
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Amount {
        Cents(i64),
        Points(i64),
    }
    fn whole_seconds<S: serde::Serializer>(time: &f64, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(time.floor())
    }

    let (pair, whole) =
        (Pair::start().await, User { active: true, amount: Some(Amount::Cents(5)), ..User::default() });
    assert_eq!(pair.passes("whole", Some(whole.clone())).await, Tier::Shared);
    for (name, user) in [
        ("skip", User { suspended: true, ..whole.clone() }),
        ("skip-serializing", User { secret: Some("s".into()), ..whole.clone() }),
        ("skip-deserializing", User { balance: 500, ..whole.clone() }),
        ("rounded", User { seen: 1.5, ..whole.clone() }),
        ("untagged", User { amount: Some(Amount::Points(5)), ..whole.clone() }),
    ] {
        assert_eq!(pair.passes(name, Some(vec![std::sync::Arc::new(user)])).await, Tier::Source, "{name}");
    }
}

#[tokio::test]
async fn a_computed_struct_that_cannot_be_compared_is_never_shared() {
    #[derive(Clone, Serialize, Deserialize)]
    struct User {
        #[serde(skip)]
        suspended: bool,
    }
    let pair = Pair::start().await;
    for node in [&pair.a, &pair.b] {
        let users = node.cache::<u64, User>("user").ttl(HOUR).build().unwrap();
        let user = users.get_or_load(&1, |_| async { io::Result::Ok(User { suspended: true }) }).await;
        assert!(user.unwrap().unwrap().suspended);
    }
    assert!(entries(&pair.redis).await.is_empty());
}

#[tokio::test]
async fn a_querys_row_is_shared_whole_whatever_its_type_would_serialize() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Item {
        #[serde(skip_serializing)]
        n: Option<i64>,
    }
    let (database, redis) = tokio::join!(Database::start(), Redis::start());
    for expected in [Tier::Source, Tier::Shared] {
        let (item, tier) =
            read(&database.node(&redis.url()).await.query::<u64, Item>("strict").unwrap(), 1).await;
        assert_eq!((item.unwrap().n, tier), (Some(1), expected));
    }
}

/// Every expansion has the same type name, as two releases of one program do.
macro_rules! user {
    ($($field:ident: $type:ty = $value:expr),*) => {{
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        struct User { $($field: $type),* }
        Some(User { $($field: $value),* })
    }};
}

#[tokio::test]
async fn another_releases_type_is_a_miss_or_is_decoded_by_field_name() {
    let Pair { a, b, redis } = Pair::start().await;
    macro_rules! reads {
        ($node:expr, $value:expr, $tier:expr) => {
            let value = $value;
            assert_eq!(cold($node, "user", value.clone()).await, (value, $tier));
        };
    }
    reads!(&a, user!(id: u8 = 1, age: u8 = 2), Tier::Source);
    reads!(&b, user!(age: u8 = 2, id: u8 = 1), Tier::Shared);
    reads!(&b, user!(id: u8 = 1, age: u8 = 2, rank: u8 = 3), Tier::Source);
    let old = user!(id: u8 = 1, age: u8 = 2);
    assert_eq!(cold(&a, "user", old.clone()).await.0, old);
    // Serde would take the missing field for `None`.
    reads!(&b, user!(id: u8 = 1, age: u8 = 2, banned: Option<bool> = Some(true)), Tier::Source);
    reads!(&a, user!(id: String = "1".into(), age: u8 = 2), Tier::Source);
    assert_eq!(entries(&redis).await.len(), 1);
}

#[tokio::test]
async fn a_new_schema_version_shares_nothing_with_the_old() {
    let (pair, api) = (Pair::start().await, Api::default());
    api.cache(&pair.a, "number").build().unwrap().get(&1).await.unwrap();
    let next = CacheConfig { schema_version: Some(2), ..CacheConfig::default() };
    assert_eq!(read(&api.cache(&pair.b, "number").config(next).build().unwrap(), 1).await.1, Tier::Source);
}

#[tokio::test]
async fn a_truncated_foreign_or_oversized_entry_is_a_counted_miss_and_is_replaced() {
    let (Pair { a, b, redis }, api) = (Pair::start().await, Api::default());
    api.set(2, 2);
    let on_a = api.cache(&a, "number").build().unwrap();
    on_a.get_many(&[1, 2]).await.unwrap();
    let mut keys = entries(&redis).await;
    keys.sort();
    for damage in [
        "redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, -2), 'KEEPTTL')",
        "redis.call('SET', KEYS[1], 'not ours')",
        "redis.call('DEL', KEYS[1]) redis.call('LPUSH', KEYS[1], 'a list')",
        "redis.call('COPY', KEYS[2], KEYS[1], 'REPLACE')",
        "redis.call('SETRANGE', KEYS[1], 36000000, 'x')",
    ] {
        redis.execute(&["EVAL", damage, "2", &keys[0], &keys[1]]).await;
        let cache = api.cache(&b, "number").build().unwrap();
        assert_eq!(read(&cache, 1).await, (Some(1), Tier::Source), "{damage}");
        assert_eq!(count(&b, "shared-unreadable"), 1, "{damage}");
        drop(cache);
        assert_eq!(read(&api.on_new_node(&redis.url()).await, 1).await, (Some(1), Tier::Shared), "{damage}");
    }
}
