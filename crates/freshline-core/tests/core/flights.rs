use std::pin::pin;

use freshline_core::{Error, Load, Outcome, Tag};
use futures_util::future::{join_all, poll_immediate};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::source::*;

#[tokio::test(start_paused = true)]
async fn concurrent_reads_share_one_load() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({}));
    source.state().delay = millis(100);
    let reads = join_all((0..100).map(|_| spawn_get(&cache, 1))).await;
    assert!(reads.into_iter().all(|read| read.unwrap().unwrap() == Some(1)));
    assert_eq!((source.loads(), count(&node, "rows", "joined")), (1, 99));
    assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::HitCurrent));
}

#[tokio::test(start_paused = true)]
async fn a_read_after_an_invalidation_leaves_the_older_load_and_is_not_overwritten_by_it() {
    for freshness in ["strict", "2s", "ttl"] {
        for by_tag in [false, true] {
            let (node, source) = (node().await, Source::with([(1, 1)]));
            let cache = source.cache(&node, json!({"freshness": freshness, "depends_on": ["rows.id = $1"]}));
            source.state().delay = millis(1000);
            let first = spawn_get(&cache, 1);
            quiesce().await;
            source.set(1, 2);
            source.state().delay = millis(10);
            let tag = if by_tag { Tag::row("rows", "id", 1) } else { cache.tag(&1).unwrap() };
            node.invalidate([tag]).await.unwrap();
            assert_eq!(cache.get(&1).await.unwrap(), Some(2));
            assert!(!first.is_finished(), "the second read waited for the older load");
            assert_eq!(first.await.unwrap().unwrap(), Some(1));
            assert_eq!(seen(&cache, 1).await, (Some(2), Outcome::HitCurrent));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_an_invalidation_overtook_is_never_served_later() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({"refresh_ahead": "30s"}));
    cache.get(&1).await.unwrap();
    sleep(millis(40_000)).await;
    source.state().delay = millis(100);
    assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::HitCurrent));
    quiesce().await;
    assert_eq!(source.loads(), 2, "the refresh has read the old version");
    source.set(1, 2);
    cache.invalidate(&1).await.unwrap();
    sleep(millis(200)).await;
    assert_eq!(seen(&cache, 1).await, (Some(2), Outcome::StaleRebuilt));
}

#[tokio::test(start_paused = true)]
async fn a_joined_load_is_refused_when_a_dependency_it_learned_has_changed() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let rows = source.clone();
    let loader = move |load: Load<u64>| {
        load.depends_on(Tag::row("owners", "id", 9));
        rows.clone().load(load)
    };
    let cache = node.cache("rows").ttl(MINUTE).loader(loader).build().unwrap();
    source.state().delay = millis(100);
    let first = spawn_get(&cache, 1);
    quiesce().await;
    source.set(1, 2);
    node.invalidate([Tag::row("owners", "id", 9)]).await.unwrap();
    assert_eq!(cache.get(&1).await.unwrap(), Some(2));
    assert_eq!(first.await.unwrap().unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_key_under_constant_writes_still_answers() {
    let (node, source) = (node().await, Source::with([(1, 0)]));
    let cache = source.cache(&node, json!({}));
    source.state().delay = millis(50);
    let mut reads = Vec::new();
    for version in 1..100 {
        source.set(1, version);
        cache.invalidate(&1).await.unwrap();
        reads.push((version, spawn_get(&cache, 1)));
        sleep(millis(5)).await;
    }
    assert!(reads[0].1.is_finished());
    for (version, read) in reads {
        assert!(read.await.unwrap().unwrap() >= Some(version));
    }
}

#[tokio::test(start_paused = true)]
async fn an_aborted_or_unpolled_leader_strands_nobody() {
    let (node, source) = (node().await, Source::with([(1, 1), (2, 1)]));
    let cache = source.cache(&node, json!({}));
    source.state().delay = millis(100);
    let leader = spawn_get(&cache, 1);
    quiesce().await;
    let waiters: Vec<_> = (0..10).map(|_| spawn_get(&cache, 1)).collect();
    quiesce().await;
    leader.abort();
    assert!(join_all(waiters).await.into_iter().all(|read| read.unwrap().unwrap() == Some(1)));

    let mut stalled = pin!(cache.get(&2));
    assert!(poll_immediate(&mut stalled).await.is_none());
    assert_eq!(timeout(millis(110), cache.get(&2)).await.unwrap().unwrap(), Some(1));
    assert_eq!(source.loads(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_key_fills_although_every_caller_gives_up() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({}));
    source.state().delay = millis(300);
    for _ in 0..2 {
        assert!(timeout(millis(100), cache.get(&1)).await.is_err());
    }
    sleep(millis(150)).await;
    assert_eq!((seen(&cache, 1).await, source.loads()), ((Some(1), Outcome::HitCurrent), 1));
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_panicked_load_fails_its_waiters_at_once_and_the_next_read_works() {
    for (panics, delay) in [(false, 100), (true, 100), (true, 0)] {
        let (node, source) = (node().await, Source::with([(1, 1)]));
        let cache = source.cache(&node, json!({}));
        source.state().delay = millis(delay);
        source.state().down = !panics;
        source.state().panics = panics;
        let began = Instant::now();
        let reads = join_all((0..if delay > 0 { 5 } else { 1 }).map(|_| spawn_get(&cache, 1))).await;
        assert!(reads.into_iter().all(|read| matches!(read.unwrap(), Err(Error::Load(_)))));
        assert_eq!((source.loads(), began.elapsed()), (1, millis(delay)));
        *source.state() = State { rows: [(1, 1)].into(), ..State::default() };
        assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::MissBuilt));
    }
}

#[tokio::test(start_paused = true)]
async fn many_keys_load_in_one_call_and_come_back_in_order() {
    let node = node().await;
    let calls = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let sizes = calls.clone();
    let loader = move |loads: Vec<Load<u64>>| {
        sizes.lock().unwrap().push(loads.len());
        let even = loads.iter().map(|load| Some(*load.key()).filter(|key| key % 2 == 0)).collect();
        async move { Ok::<Vec<Option<u64>>, Error>(even) }
    };
    let cache = node.cache::<u64, u64>("even").ttl(MINUTE).batch_loader(loader).build().unwrap();
    cache.get(&4).await.unwrap();
    assert_eq!(cache.get_many(&[2, 3, 4, 2, 6]).await.unwrap(), [Some(2), None, Some(4), Some(2), Some(6)]);
    let long: Vec<u64> = (1000..3500).collect();
    assert_eq!(cache.get_many(&long).await.unwrap().iter().flatten().count(), 1250);
    assert_eq!(*calls.lock().unwrap(), [1, 3, 1000, 1000, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_loader_that_miscounts_gives_no_key_anothers_value() {
    let loader = |_| async { Ok::<_, Error>(vec![7_u64]) };
    let cache = node().await.cache::<u64, u64>("short").ttl(MINUTE).batch_loader(loader).build().unwrap();
    assert!(cache.read_many(&[1, 2]).await.iter().all(|read| matches!(read, Err(Error::Config(_)))));
}

#[tokio::test(start_paused = true)]
async fn bypass_reads_the_source_and_touches_no_entry() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({"freshness": "ttl"}));
    cache.get(&1).await.unwrap();
    source.set(1, 2);
    assert_eq!(cache.read(&1).bypass().await.unwrap().into_value(), Some(2));
    assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::HitCurrent));
    assert_eq!(cache.read(&1).strict().await.unwrap().into_value(), Some(2));
    assert_eq!(seen(&cache, 1).await, (Some(2), Outcome::HitCurrent));
}

#[tokio::test(start_paused = true)]
async fn write_through_leaves_the_new_value_stored() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({"freshness": "2s"}));
    cache.get(&1).await.unwrap();
    let write = async {
        source.set(1, 2);
        Ok::<_, Error>("done")
    };
    assert_eq!(cache.write_through(&1, write).await.unwrap(), "done");
    assert_eq!(seen(&cache, 1).await, (Some(2), Outcome::HitCurrent));
    assert!(matches!(cache.write_through(&1, async { Err::<(), _>("no") }).await, Err(Error::Load(_))));
}

#[tokio::test(start_paused = true)]
async fn what_a_batch_loader_says_of_one_key_stays_with_that_key() {
    let node = node().await;
    let cache = node.cache::<u64, i64>("rows").ttl(MINUTE).batch_loader(|loads| async move {
        for load in &loads {
            load.version(*load.key() as i64);
            load.depends_on(freshline_core::Tag::own("row", load.key()));
        }
        std::io::Result::Ok(vec![0; loads.len()])
    });
    let cache = cache.build().unwrap();
    cache.warm(&[1, 2, 3]).await.unwrap();
    node.invalidate([freshline_core::Tag::own("row", 2)]).await.unwrap();
    for (read, key) in cache.read_many(&[1, 2, 3]).await.into_iter().zip(1..) {
        let read = read.unwrap();
        assert_eq!((read.version(), read.outcome() == Outcome::HitCurrent), (Some(&key.into()), key != 2));
    }
}
