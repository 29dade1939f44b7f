//! The auditor, where it has no loader of the cache's own or serde does not show the difference.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use freshline_core::{Cache, Error};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::source::*;

async fn get(cache: &Cache<u64, i64>, source: &Source) -> Option<i64> {
    let source = source.clone();
    cache.get_or_load(&1, move |load| source.load(load)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_auditor_borrows_the_loaders_of_hits_and_evicts_what_has_drifted() {
    for (changes, loads) in [(false, 2), (true, 5)] {
        let (node, source) = (node().await, Source::with([(1, 1)]));
        let cache = node.cache::<u64, i64>("rows").ttl(MINUTE).build().unwrap();
        get(&cache, &source).await;
        let now = 1 + i64::from(changes);
        source.set(1, now);
        let traffic = async {
            for _ in 0..20 {
                sleep(millis(100)).await;
                get(&cache, &source).await;
            }
        };
        let (audits, ()) = tokio::join!(node.audit(10), traffic);
        assert_eq!((audits[0].compared, audits[0].drift.len()), (1, usize::from(changes)), "{audits:?}");
        assert_eq!((get(&cache, &source).await, source.loads()), (Some(now), loads));
    }
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_comes_after_the_audit_has_answered_is_reported_by_the_next() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = node.cache::<u64, i64>("rows").ttl(MINUTE * 10).build().unwrap();
    get(&cache, &source).await;
    assert!(node.audit(10).await[0].skipped.as_ref().is_some_and(|why| why.contains("get_or_load")));
    get(&cache, &source).await;
    assert_eq!((node.audit(10).await[0].compared, source.loads()), (1, 2));
    // Nobody asks for a loader for ever.
    sleep(MINUTE).await;
    get(&cache, &source).await;
    quiesce().await;
    assert_eq!(source.loads(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_auditor_sees_a_field_that_serde_skips() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    struct User {
        #[serde(skip)]
        suspended: bool,
    }
    let (node, suspended) = (node().await, Arc::new(AtomicBool::new(false)));
    let source = suspended.clone();
    let loader =
        move |_| std::future::ready(Ok::<_, Error>(User { suspended: source.load(Ordering::SeqCst) }));
    let users = node.cache::<u64, User>("user").ttl(MINUTE).loader(loader).build().unwrap();
    users.get(&1).await.unwrap();
    suspended.store(true, Ordering::SeqCst);
    assert_eq!(node.audit(10).await[0].drift.len(), 1);
    assert!(users.get(&1).await.unwrap().unwrap().suspended);
}
