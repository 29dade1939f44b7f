use std::time::Duration;

use freshline_core::{Node, Outcome, Policy};
use serde_json::{Value, json};

use crate::source::*;

fn check(caches: Value) -> Result<Policy, String> {
    let caches = serde_json::from_value(caches).map_err(|error| error.to_string())?;
    Policy::all(&caches).map(|mut all| all.remove("c").unwrap()).map_err(|error| error.to_string())
}

#[test]
fn settings_that_would_break_the_promise_are_refused_by_name() {
    let query = "SELECT 1";
    for (settings, cause) in [
        (json!({}), "ttl is missing"),
        (json!({"ttl": 300}), "no unit"),
        (json!({"ttl": "0s"}), "above zero"),
        (json!({"ttl": "25h"}), "at most 24h"),
        (json!({"ttl": "1m", "negative_ttl": "2m"}), "negative_ttl"),
        (json!({"ttl": "1m", "jitter": 0.9}), "jitter"),
        (json!({"ttl": "1m", "downstream": 30}), "with its unit"),
        (json!({"ttl": "1m", "stale_if_error": "1m"}), "strict cache"),
        (json!({"ttl": "1m", "on_error": "empty"}), "strict cache"),
        (json!({"ttl": "1m", "query": query, "visible_column": "v", "freshness": "ttl"}), "loss of access"),
        (
            json!({"ttl": "1m", "query": query, "visible_column": "v", "freshness": "1s", "soft_timeout": "1s"}),
            "soft_timeout",
        ),
        (json!({"preset": "money", "freshness": "1s"}), "always strict"),
        (json!({"ttl": "1m", "guard": "c($viewer)"}), "itself"),
        (json!({"ttl": "1m", "guard": "nobody($viewer)"}), "no cache"),
        (json!({"ttl": "1m", "guard": "g($1)"}), "$viewer"),
        (json!({"ttl": "1m", "guard": "lax($viewer)"}), "loss of access"),
        (json!({"ttl": "1m", "version_column": "v"}), "names one row"),
    ] {
        let others = json!({"c": settings, "g": {"ttl": "1m"}, "lax": {"ttl": "1m", "freshness": "ttl"}});
        let error = check(others).unwrap_err();
        assert!(error.contains(cause), "{settings}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_duration_is_refused_in_code_too() {
    assert!(node().await.cache::<u64, u64>("c").ttl(Duration::MAX).build().is_err());
}

#[test]
fn presets_give_the_ttl_of_their_kind() {
    for (preset, seconds) in [
        ("reference", 3600..=86_400),
        ("profile", 900..=1800),
        ("flags", 30..=60),
        ("Aggregate", 300..=600),
        ("money", 5..=30),
    ] {
        assert!(
            seconds.contains(&check(json!({"c": {"preset": preset}})).unwrap().ttl().as_secs()),
            "{preset}"
        );
    }
}

#[test]
fn staleness_is_summed_over_tiers_and_held_to_the_tolerance() {
    let cache = |tolerance| {
        let downstream = json!({"cdn": "60s", "browser": "10s"});
        check(
            json!({"c": {"ttl": "5m", "freshness": "2s", "stale_if_error": "8s", "downstream": downstream, "tolerance": tolerance}}),
        )
    };
    let policy = cache("80s").unwrap();
    assert_eq!(policy.staleness().total.0, Duration::from_secs(80));
    assert!(cache("79s").unwrap_err().contains("1m 20s old"));
}

#[tokio::test(start_paused = true)]
async fn a_reload_wins_over_code_and_drops_only_what_it_outdates() {
    let (node, source) =
        (Node::start(options(json!({"rows": {"ttl": "10m"}}))).await.unwrap(), Source::with([(1, 1)]));
    let cache = source.cache(&node, json!({}));
    assert_eq!(cache.policy().ttl(), MINUTE * 10);
    cache.get(&1).await.unwrap();
    let reload = async |settings| node.reload(&options(json!({"rows": settings})).caches).await;
    assert!(reload(json!({"ttl": "0s"})).await.is_err());
    for (settings, outcome) in [
        (json!({"ttl": "20m", "freshness": "2s"}), Outcome::HitCurrent),
        (json!({"ttl": "15m"}), Outcome::MissBuilt),
        (json!({"ttl": "15m", "schema_version": 2}), Outcome::MissBuilt),
    ] {
        reload(settings).await.unwrap();
        assert_eq!(seen(&cache, 1).await.1, outcome);
    }

    source.state().delay = millis(100);
    let under_old_definition = spawn_get(&cache, 2);
    quiesce().await;
    reload(json!({"ttl": "15m", "schema_version": 3})).await.unwrap();
    under_old_definition.await.unwrap().unwrap();
    assert_eq!(seen(&cache, 2).await.1, Outcome::StaleRebuilt);
}

#[tokio::test(start_paused = true)]
async fn a_reload_shrinks_memory_and_retires_a_cache_that_only_the_configuration_defined() {
    let node = Node::start(options(json!({"kept": {"ttl": "1m"}, "gone": {"ttl": "1m"}}))).await.unwrap();
    let load = |_| async { std::io::Result::Ok(1) };
    let [kept, gone] =
        ["kept", "gone"].map(|name| node.cache::<u64, i64>(name).loader(load).build().unwrap());
    kept.warm(&Vec::from_iter(0..1000)).await.unwrap();
    gone.get(&1).await.unwrap();
    node.reload(&options(json!({"kept": {"ttl": "1m", "max_memory": "32KiB"}})).caches).await.unwrap();
    assert!((1..=32 << 10).contains(&node.report().caches[0].bytes));
    assert!(gone.get(&1).await.is_err());
}

#[test]
fn a_name_that_could_run_into_a_key_or_a_tag_is_refused() {
    let longest = "c".repeat(100);
    for (name, fits) in
        [("a-b_c.d", true), (&longest, true), (&"c".repeat(102), false), ("a:b", false), ("-a", false)]
    {
        let caches = serde_json::from_value(json!({name: {"ttl": "24h"}})).unwrap();
        assert_eq!(Policy::all(&caches).is_ok(), fits, "{name}");
    }
}

#[test]
fn the_database_is_told_which_queries_are_guards_and_which_need_no_trigger() {
    let query = |more: Value| {
        let mut settings = json!({"ttl": "1m", "query": "SELECT 1"});
        settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        settings
    };
    let told = |caches| check(caches).unwrap().query_spec().map(|spec| (spec.is_guard, spec.ttl_only));
    assert_eq!(
        told(json!({"c": query(json!({})), "d": query(json!({"guard": "c($viewer)"}))})),
        Some((true, false))
    );
    assert_eq!(told(json!({"c": query(json!({"freshness": "ttl"}))})), Some((false, true)));
}
