//! What a file says reaches the node.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use freshline::{Config, Error, Outcome, TestNode};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::{refused, with};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn max_loads_limits_the_loads_that_run_at_once() {
    let node = with("source.max_loads = 3\ncaches.slow.ttl = '1h'").start().await.unwrap();
    let load = async |_| {
        sleep(SECOND).await;
        Ok::<_, Error>(true)
    };
    let (cache, began) = (node.cache::<u8, bool>("slow").loader(load).build().unwrap(), Instant::now());
    try_join_all((0..12).map(async |key| cache.get(&key).await)).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn poll_interval_spaces_the_polls_of_an_idle_node() {
    let node = with("source.poll_interval = '10s'").start().await.unwrap();
    sleep(SECOND * 45).await;
    assert_eq!(node.report().counts["polls"], 5);
}

#[tokio::test]
async fn negative_ttl_limits_the_life_of_absence_alone() {
    let config = "caches.note = { query = 'SELECT 1', ttl = '1h', negative_ttl = '3s', jitter = 0.0 }";
    let test = TestNode::start(Config::parse(config).unwrap()).await.unwrap();
    let notes = test.query::<u8, bool>("note").unwrap();
    test.set("note", &1, true).await.unwrap();
    notes.warm(&[1, 2]).await.unwrap();
    for absent in [Outcome::HitCurrent, Outcome::StaleRebuilt] {
        test.advance(SECOND * 2);
        let reads = notes.read_many(&[1, 2]).await.into_iter().map(|read| read.unwrap().outcome());
        assert_eq!(Vec::from_iter(reads), [Outcome::HitCurrent, absent]);
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_node_audits_itself_each_minute() {
    let (node, source) =
        (with("caches.number.ttl = '1h'").start().await.unwrap(), Arc::new(AtomicU64::new(0)));
    let number = source.clone();
    let load = move |_| std::future::ready(Ok::<_, Error>(number.load(Relaxed)));
    let cache = node.cache::<(), u64>("number").loader(load).build().unwrap();
    cache.get(&()).await.unwrap();
    for round in 1..=2 {
        source.store(round, Relaxed);
        assert_eq!(cache.get(&()).await.unwrap(), Some(round - 1));
        sleep(SECOND * 70).await;
        assert_eq!(node.report().caches[0].counts["drift"], round);
        assert_eq!(cache.get(&()).await.unwrap(), Some(round));
    }
}

#[tokio::test]
async fn a_section_that_lacks_its_server_is_refused_at_a_start_and_in_a_reload() {
    let node = with("").start().await.unwrap();
    for (section, fix) in [
        ("shared.required = true", "shared.url is not: add it"),
        ("source.replica_url = 'postgres://127.0.0.1/app'", "needs source.url"),
        ("subscribers.search = { url = 'http://127.0.0.1:9', tables = ['notes'] }", "add source.url"),
        ("[watch.notes]", "add source.url"),
    ] {
        refused(with(section).start().await, &[fix]);
        refused(node.reload(Config::parse(section).unwrap()).await, &[fix]);
    }
}
