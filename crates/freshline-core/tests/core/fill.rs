use freshline_core::Freshness::{self, Strict};
use freshline_core::{Cache, CacheConfig, Error, Node, Outcome, Token};
use freshline_testkit::model::{Select, Settings};
use serde_json::json;
use tokio::time::sleep;

use crate::fleet::{Member, model, unshared};
use crate::source::*;

fn computed(node: &Node) -> Cache<u64, i64> {
    node.cache("total").ttl(MINUTE).depends_on(["orders.customer = $1"]).build().unwrap()
}

async fn miss(cache: &Cache<u64, i64>, key: u64) -> Token {
    match cache.get(&key).await {
        Err(Error::Miss(token)) => token.to_string().into(),
        other => panic!("expected a miss, got {other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_is_served_until_its_dependency_changes() {
    let node = node().await;
    let cache = computed(&node);
    let token = miss(&cache, 1).await;
    node.invalidate(["orders.customer=2".parse().unwrap()]).await.unwrap();
    cache.fill(&1, Some(10), token).await.unwrap();
    assert_eq!(seen(&cache, 1).await, (Some(10), Outcome::HitCurrent));
    node.invalidate(["orders.customer=1".parse().unwrap()]).await.unwrap();
    cache.fill(&1, None, miss(&cache, 1).await).await.unwrap();
    assert_eq!(seen(&cache, 1).await, (None, Outcome::HitCurrent));
}

#[tokio::test(start_paused = true)]
async fn a_fill_is_refused_unless_its_own_miss_vouches_for_it() {
    let (node, other) = (node().await, node().await);
    let cache = computed(&node);
    let overtaken = miss(&cache, 1).await;
    node.invalidate(["orders.customer=1".parse().unwrap()]).await.unwrap();
    let foreign = miss(&computed(&other), 1).await;
    for token in [overtaken, foreign, miss(&cache, 2).await, node.settle().await.unwrap(), "garbage".into()] {
        assert!(matches!(cache.fill(&1, Some(10), token).await, Err(Error::Conflict(_))));
        miss(&cache, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_cache_that_cannot_load_or_probe_and_says_what_it_depends_on_takes_fills() {
    let (node, source) = (node().await, Source::default());
    let probed =
        node.cache("probed").ttl(MINUTE).probe(move |keys| source.clone().probe(keys)).build().unwrap();
    assert!(matches!(probed.fill(&1, Some(1), miss(&probed, 1).await).await, Err(Error::Input(_))));

    let member = Member::join(&unshared().await, Strict).await;
    assert!(matches!(member.notes.fill(&1, None, "").await, Err(Error::Input(_))));
    for (freshness, taken) in [(Strict, false), (Freshness::Ttl, true)] {
        let silent = member.node.cache("silent").ttl(MINUTE).freshness(freshness).build().unwrap();
        let filled = silent.fill(&1, Some(1), miss(&silent, 1).await).await;
        assert_eq!(filled.is_ok(), taken, "{filled:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_filled_value_lives_from_its_miss_in_both_tiers() {
    for freshness in [Strict, Freshness::Ttl] {
        let model = model(Settings::default()).await;
        let open = async || {
            let node = model.link().start([("note", Select::Note.config(Strict))]).await.unwrap();
            let builder = node.cache::<u64, i64>("total").config(config(json!({"jitter": 0})));
            builder.ttl(MINUTE).freshness(freshness).depends_on([]).build().unwrap()
        };
        let (filler, other) = (open().await, open().await);
        let (token, too_late) = (miss(&filler, 1).await, miss(&filler, 2).await);
        sleep(MINUTE / 2).await;
        filler.fill(&1, Some(10), token).await.unwrap();
        sleep(MINUTE / 2 - millis(500)).await;
        assert_eq!((seen(&filler, 1).await.0, seen(&other, 1).await.0), (Some(10), Some(10)));
        sleep(millis(1000)).await;
        miss(&filler, 1).await;
        miss(&other, 1).await;
        assert!(matches!(filler.fill(&2, Some(20), too_late).await, Err(Error::Conflict(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_fill_replaces_a_later_one_only_once_that_is_void() {
    let node = node().await;
    let cache = node.cache("total").ttl(MINUTE).freshness(Freshness::Ttl).build().unwrap();
    let slow = miss(&cache, 1).await;
    sleep(millis(1000)).await;
    cache.fill(&1, Some(2), miss(&cache, 1).await).await.unwrap();
    cache.fill(&1, Some(1), slow).await.unwrap();
    assert_eq!(seen(&cache, 1).await.0, Some(2));
    cache.invalidate_all().await.unwrap();
    cache.fill(&1, Some(3), miss(&cache, 1).await).await.unwrap();
    assert_eq!(seen(&cache, 1).await.0, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_private_fill_stays_out_of_the_shared_tier() {
    let model = model(Settings::default()).await;
    let member = Member::join(&model, Strict).await;
    let private = CacheConfig { shared: Some(false), ..CacheConfig::default() };
    let cache = member.node.cache("total").config(private).ttl(MINUTE).depends_on([]).build().unwrap();
    cache.fill(&1, Some(10), miss(&cache, 1).await).await.unwrap();
    assert_eq!(member.link.calls(freshline_testkit::model::Call::Claim), 0);
}

#[tokio::test(start_paused = true)]
async fn a_read_with_a_loader_does_not_take_the_miss_of_one_without() {
    let member = Member::join(&unshared().await, Strict).await;
    let cache = member.node.cache::<u64, i64>("total").ttl(MINUTE).freshness(Freshness::Ttl).build().unwrap();
    let (_, loaded) =
        tokio::join!(biased; miss(&cache, 1), cache.get_or_load(&1, |_| async { Ok::<_, Error>(5) }));
    assert_eq!(loaded.unwrap(), Some(5));
}
