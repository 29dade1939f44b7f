use freshline_core::EventOutcome::{EvictedStale, KeptCurrent, Miss};
use freshline_core::{Answer, Error, Event, Load, Outcome, Reason, Version};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::source::*;

fn versioned() -> serde_json::Value {
    json!({"depends_on": ["rows.id = $1"], "version_column": "version"})
}

fn event(id: u64) -> Event {
    Event::row("rows", "id", id)
}

#[tokio::test(start_paused = true)]
async fn a_probe_finds_a_new_version_before_any_event_does() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.probed(&node, json!({}));
    assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::MissBuilt));
    let read = cache.read(&1).await.unwrap();
    assert_eq!((read.outcome(), read.reason()), (Outcome::HitCurrent, Reason::ProvedByVersion));
    source.set(1, 2);
    assert_eq!(seen(&cache, 1).await, (Some(2), Outcome::StaleRebuilt));
    assert_eq!(source.loads(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_version_or_an_unreachable_source_proves_nothing() {
    let (node, source) = (node().await, Source::with([(1, 1), (2, 1)]));
    let cache = source.probed(&node, json!({}));
    cache.warm(&[1, 2]).await.unwrap();
    source.state().rows.remove(&1);
    assert_eq!(seen(&cache, 1).await, (None, Outcome::StaleRebuilt));
    source.set(1, 1);
    assert_eq!(cache.get(&1).await.unwrap(), Some(1), "absence has no version, so no probe proves it");
    source.state().down = true;
    assert!(matches!(cache.get(&2).await, Err(Error::Load(_))));
}

#[tokio::test(start_paused = true)]
async fn probes_are_batched_and_none_serves_a_read_that_began_after_it() {
    let keys: Vec<u64> = (0..50).collect();
    let (node, source) = (node().await, Source::with(keys.iter().map(|key| (*key, 1))));
    let cache = source.probed(&node, json!({}));
    cache.warm(&keys).await.unwrap();
    let early: Vec<_> = keys.iter().map(|key| spawn_get(&cache, *key)).collect();
    quiesce().await;
    source.set(7, 2);
    assert_eq!(cache.get(&7).await.unwrap(), Some(2));
    join_all(early).await;
    assert_eq!(source.state().probes, [50, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_bounded_cache_with_no_log_probes_once_in_each_bound() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.probed(&node, json!({"freshness": "2s"}));
    cache.get(&1).await.unwrap();
    sleep(millis(2001)).await;
    assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::HitCurrent));
    source.set(1, 2);
    sleep(millis(1900)).await;
    assert_eq!((seen(&cache, 1).await, source.state().probes.len()), ((Some(1), Outcome::HitCurrent), 1));
    sleep(millis(100)).await;
    assert_eq!(seen(&cache, 1).await, (Some(2), Outcome::StaleRebuilt));
    source.set(1, 3);
    cache.invalidate(&1).await.unwrap();
    assert_eq!(seen(&cache, 1).await, (Some(3), Outcome::StaleRebuilt));
}

#[tokio::test(start_paused = true)]
async fn not_modified_keeps_the_value_with_its_opaque_version_and_dependencies() {
    let node = node().await;
    let loader = |load: Load<u64>| async move {
        if load.previous_version() == Some(&Version::from("\"abc\"")) {
            return Ok::<_, Error>(Answer::NotModified);
        }
        load.version("\"abc\"");
        load.depends_on("@prices".parse()?);
        Ok(Answer::Found(5))
    };
    let cache = node.cache::<u64, i64>("page").ttl(MINUTE).loader(loader).build().unwrap();
    cache.get(&1).await.unwrap();
    for _ in 0..2 {
        node.invalidate(["@prices".parse().unwrap()]).await.unwrap();
        let read = cache.read(&1).await.unwrap();
        assert_eq!((read.value(), read.outcome()), (Some(&5), Outcome::StaleRebuilt));
        assert_eq!(read.version(), Some(&Version::from("\"abc\"")));
    }
    let blind = cache.get_or_load(&2, |_| async { Ok::<_, Error>(Answer::NotModified) }).await;
    assert!(matches!(blind, Err(Error::Config(_))));
}

#[tokio::test(start_paused = true)]
async fn late_and_repeated_events_keep_an_entry_and_a_newer_one_evicts_it() {
    let (node, source) = (node().await, Source::with([(1, 2)]));
    let cache = source.cache(&node, versioned());
    assert_eq!(node.apply(&event(1).version(2)).await.unwrap(), Miss);
    cache.get(&1).await.unwrap();
    for version in [2, 1, 2] {
        assert_eq!(node.apply(&event(1).version(version)).await.unwrap(), KeptCurrent);
    }
    assert_eq!(seen(&cache, 1).await, (Some(2), Outcome::HitCurrent));
    source.set(1, 3);
    assert_eq!(node.apply(&event(1).version(3)).await.unwrap(), EvictedStale);
    assert_eq!(cache.get(&1).await.unwrap(), Some(3));
    assert_eq!(node.apply(&event(1)).await.unwrap(), EvictedStale, "a delete has no version");
    assert_eq!(node.report().counts["kept-current"], 3);
}

#[tokio::test(start_paused = true)]
async fn a_version_spares_nothing_in_a_cache_that_has_not_said_whose_it_is() {
    let (node, source) = (node().await, Source::with([(1, 9)]));
    let cache = source.cache(&node, json!({"depends_on": ["rows.id = $1"]}));
    cache.get(&1).await.unwrap();
    assert_eq!(node.apply(&event(1).version(2)).await.unwrap(), EvictedStale);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_does_not_name_a_lists_owner_voids_every_such_list() {
    let (node, source) = (node().await, Source::with([(3, 1), (4, 1)]));
    let lists = source.cache(&node, json!({"depends_on": ["rows.owner = $1"]}));
    lists.warm(&[3, 4]).await.unwrap();
    node.apply(&Event::row("rows", "owner", 4)).await.unwrap();
    assert_eq!(seen(&lists, 3).await.1, Outcome::HitCurrent);
    node.apply(&event(7).version(2)).await.unwrap();
    assert_eq!(seen(&lists, 3).await.1, Outcome::StaleRebuilt);
}

#[tokio::test(start_paused = true)]
async fn a_value_older_than_an_event_is_not_stored_until_the_row_is_made_anew() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = source.cache(&node, versioned());
    node.apply(&event(1).version(9)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::MissBuilt));
    }
    for _ in 0..2 {
        node.apply(&event(1)).await.unwrap();
        cache.get(&1).await.unwrap();
        assert_eq!(seen(&cache, 1).await, (Some(1), Outcome::HitCurrent));
    }
}

#[tokio::test(start_paused = true)]
async fn the_auditor_finds_a_change_that_nobody_announced_and_no_other() {
    let (node, source) = (node().await, Source::with([(1, 1), (2, 1), (3, 1)]));
    let cache = source.cache(&node, json!({}));
    cache.warm(&[1, 2, 3]).await.unwrap();
    source.set(1, 2);
    source.set(2, 2);
    let announce_late = async {
        sleep(millis(500)).await;
        cache.invalidate(&2).await.unwrap();
    };
    let (audits, ()) = tokio::join!(node.audit(10), announce_late);
    let drifted: Vec<_> = audits[0].drift.iter().map(|drift| drift.key.as_str()).collect();
    assert_eq!((audits[0].compared, drifted), (3, vec!["1"]));
    let why = node.explain("rows", "1".parse().unwrap()).await.unwrap();
    assert!(why.state == "changed" && why.drift[0].cause.contains("depends_on"), "{why:?}");
    assert_eq!(cache.get(&1).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_not_modified_is_offered_its_version_and_stays_private() {
    use freshline_testkit::model::Settings;

    let model = crate::fleet::model(Settings::default()).await;
    let node = model.link().start([]).await.unwrap();
    let secrets =
        Source::with([(1, 1)]).builder(&node, "secret", json!({"shared": false, "freshness": "ttl"}));
    let secrets = secrets.build().unwrap();
    let pages = node.cache::<u64, i64>("page").ttl(MINUTE / 2).freshness(freshline_core::Freshness::Ttl);
    let pages = pages.loader(move |load| {
        let secrets = secrets.clone();
        async move {
            if load.previous_version() == Some(&7.into()) {
                return Ok(Answer::NotModified);
            }
            load.version(7);
            secrets.get(&1).await.map(Answer::from)
        }
    });
    let pages = pages.build().unwrap();
    for _ in 0..2 {
        assert_eq!(seen(&pages, 1).await.0, Some(1));
        assert!(model.tier.entries().is_empty());
        sleep(MINUTE * 2 / 3).await;
    }
    assert_eq!((count(&node, "page", "loads"), count(&node, "secret", "loads")), (2, 1));
}
