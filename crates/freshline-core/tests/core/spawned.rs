//! Reads that a loader makes in other tasks.

use freshline_core::{BoxError, Cache, Error, Load, Node, Outcome};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::source::*;

async fn elsewhere<T: Send + 'static>(how: &str, read: impl Future<Output = T> + Send + 'static) -> T {
    match how {
        "spawn" => tokio::spawn(read).await.unwrap(),
        "join set" => JoinSet::from_iter([read]).join_all().await.remove(0),
        "blocking" => tokio::task::spawn_blocking(|| Handle::current().block_on(read)).await.unwrap(),
        _ => {
            // It is spawned in a later poll, and has ended before it is awaited.
            sleep(millis(1)).await;
            let task = tokio::spawn(read);
            sleep(millis(5)).await;
            task.await.unwrap()
        }
    }
}

const WAYS: [&str; 4] = ["spawn", "join set", "blocking", "late"];

fn outer(node: &Node) -> Cache<u64, i64> {
    node.cache("outer").ttl(MINUTE).build().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_value_depends_on_what_its_loader_read_in_a_task_that_it_spawned() {
    for how in WAYS {
        let (node, source) = (node().await, Source::default());
        let (inner, outer) = (source.cache(&node, json!({})), outer(&node));
        for version in 1..=20 {
            source.set(1, version);
            inner.invalidate(&1).await.unwrap();
            if version % 2 == 0 {
                inner.get(&1).await.unwrap();
            }
            let inner = inner.clone();
            let load = move |_| elsewhere(how, async move { inner.get(&1).await });
            assert_eq!(outer.get_or_load(&1, load).await.unwrap(), Some(version), "{how}");
            assert_eq!(seen(&outer, 1).await, (Some(version), Outcome::HitCurrent), "{how}");
        }
    }
}

#[tokio::test]
async fn what_a_spawned_task_read_for_one_viewer_is_not_stored_for_another() {
    for how in WAYS {
        let (node, source) = (node().await, Source::with([(1, 1)]));
        let is_member = |load: Load<u64>| async move { Ok::<_, Error>(*load.key() == 7) };
        let _guard = node.cache::<u64, bool>("member").ttl(MINUTE).loader(is_member).build().unwrap();
        let (secret, outer) = (source.cache(&node, json!({"guard": "member($viewer)"})), outer(&node));
        for (viewer, shown) in [(7, Some(1)), (8, None), (7, Some(1))] {
            let secret = secret.clone();
            let read = async move { secret.read(&1).viewer(viewer).await.map(|read| read.into_value()) };
            assert_eq!(outer.get_or_load(&1, move |_| elsewhere(how, read)).await.unwrap(), shown, "{how}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_made_after_an_error_in_a_spawned_task_is_not_stored() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let (inner, outer) = (source.cache(&node, json!({})), outer(&node));
    for (down, value) in [(true, 0), (false, 1)] {
        source.state().down = down;
        let inner = inner.clone();
        let read = async move { Ok::<_, BoxError>(inner.get(&1).await.unwrap_or(Some(0))) };
        assert_eq!(outer.get_or_load(&1, move |_| elsewhere("spawn", read)).await.unwrap(), Some(value));
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_merely_reads_while_a_loader_waits_adds_nothing_to_its_value() {
    let (node, slow, other) = (node().await, Source::with([(1, 1)]), Source::with([(1, 1)]));
    let (loaded, unrelated) =
        (slow.cache(&node, json!({})), other.builder(&node, "other", json!({})).build().unwrap());
    slow.state().delay = millis(100);
    let loading = spawn_get(&loaded, 1);
    quiesce().await;
    spawn_get(&unrelated, 1).await.unwrap().unwrap();
    loading.await.unwrap().unwrap();
    unrelated.invalidate(&1).await.unwrap();
    assert_eq!(seen(&loaded, 1).await.1, Outcome::HitCurrent);
}

type Work = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

/// A task that exists before any load, and does the work that it is sent.
fn worker() -> tokio::sync::mpsc::UnboundedSender<Work> {
    let (sender, mut queue) = tokio::sync::mpsc::unbounded_channel::<Work>();
    tokio::spawn(async move {
        while let Some(work) = queue.recv().await {
            work.await;
        }
    });
    sender
}

#[tokio::test(start_paused = true)]
async fn a_read_through_the_load_counts_in_any_task_and_obeys_the_rule_on_viewers() {
    let (node, source, worker) = (node().await, Source::with([(1, 1)]), worker());
    let _guard =
        node.cache::<u64, bool>("member").ttl(MINUTE).loader(|_| async { Ok::<_, Error>(true) }).build();
    let secret = source.cache(&node, json!({"guard": "member($viewer)"}));
    let inner = secret.clone();
    let loader = move |load: Load<u64>| {
        let (inner, (reply, answer)) = (inner.clone(), tokio::sync::oneshot::channel());
        let read = async move { drop(reply.send(load.read(&inner, &1).viewer(7).await)) };
        worker.send(Box::pin(read)).unwrap();
        async { answer.await.unwrap().map(|read| read.into_value()) }
    };
    let outer = node.cache::<u64, i64>("outer").ttl(MINUTE).loader(loader).build().unwrap();
    assert!(matches!(outer.get(&8).await, Err(Error::Config(why)) if why.contains("viewer")));
    outer.get(&7).await.unwrap();
    assert_eq!(seen(&outer, 7).await, (Some(1), Outcome::HitCurrent));
    source.set(1, 2);
    secret.invalidate(&1).await.unwrap();
    assert_eq!(outer.get(&7).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_outlives_its_loader_reads_as_of_its_own_start() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let (inner, (keep, kept)) =
        (source.cache(&node, json!({"freshness": "ttl"})), tokio::sync::oneshot::channel());
    let escaping = |load| std::future::ready(keep.send(load).map(|()| 0).map_err(|_| "nobody keeps it"));
    outer(&node).get_or_load(&1, escaping).await.unwrap();
    quiesce().await;
    inner.get(&1).await.unwrap();
    source.set(1, 2);
    quiesce().await;
    assert_eq!(kept.await.unwrap().get(&inner, &1).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_loader_reads_its_own_cache_from_other_tasks_through_the_load() {
    let (node, source) = (node().await, Source::with([(1, 1)]));
    let cache = outer(&node);
    for version in 1..=2 {
        source.set(1, version);
        cache.invalidate(&1).await.unwrap();
        let (inner, source) = (cache.clone(), source.clone());
        let child = move |load: Load<u64>| {
            elsewhere("spawn", async move { load.get_or_load(&inner, &1, |load| source.load(load)).await })
        };
        assert_eq!(cache.get_or_load(&0, child).await.unwrap(), Some(version));
        assert_eq!(seen(&cache, 0).await.1, Outcome::HitCurrent);
    }
}
