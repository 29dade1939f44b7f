//! Sends each read the cheapest way that can answer it: a hit, a hit after one barrier, or a [`Reader`].

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::hit::{NoHit, hit, look, now};
use super::reader::Reader;
use crate::cache::context::Context;
use crate::cache::loader::Loader;
use crate::cache::options::ReadOptions;
use crate::cache::state::CacheState;
use crate::freshness::Start;
use crate::runtime::Moment;
use crate::{Cacheable, Key, KeyRef, Read, Result, limits};

/// A read of the value alone. `loader` gives the call's own loader, and is not called for a hit.
#[inline]
pub(crate) async fn get<K: Key, V: Cacheable>(
    cache: &Arc<CacheState<K, V>>,
    key: &(impl KeyRef<Key = K> + ?Sized),
    loader: impl FnOnce() -> Option<Loader<K, V>>,
) -> Result<Option<V>> {
    match get_now(cache, key) {
        Ok(value) => Ok(value),
        Err(no_hit) => Ok(after_no_hit(cache, key, no_hit, ReadOptions::NONE, loader()).await?.value),
    }
}

/// The same, if memory can answer at once.
#[inline(always)]
pub(crate) fn get_now<K: Key, V: Cacheable>(
    cache: &CacheState<K, V>,
    key: &(impl KeyRef<Key = K> + ?Sized),
) -> Result<Option<V>, NoHit> {
    look(cache, key, now(cache), &ReadOptions::NONE, |_, entry, _| entry.content().value().cloned())
}

/// The rest of a read that memory could not answer at once.
pub(crate) fn after_no_hit<'a, K: Key, V: Cacheable>(
    cache: &'a Arc<CacheState<K, V>>,
    key: &'a (impl KeyRef<Key = K> + ?Sized),
    no_hit: NoHit,
    options: ReadOptions,
    loader: Option<Loader<K, V>>,
) -> BoxFuture<'a, Result<Read<V>>> {
    let start = cache.context().now();
    // This future is large. It has a box of its own, so that a strict hit allocates only the small one below.
    let read = move |options| {
        Box::pin(async move {
            let mut reader = Reader::new(cache, start, options, loader);
            if no_hit == NoHit::NoEntry {
                reader.skip_first_look();
            }
            reader.read(&key.to_key()).await
        })
    };
    if no_hit != NoHit::NeedsBarrier {
        return read(options);
    }
    Box::pin(async move {
        match hit(cache, key, caught_up(cache.context(), start, &options).await, &options) {
            Ok(hit) => Ok(hit),
            Err(_) => read(options).await,
        }
    })
}

/// A hit for a read that begins now, and that takes a barrier first.
pub(crate) async fn hit_after_barrier<K: Key, V: Cacheable>(
    cache: &CacheState<K, V>,
    key: &K,
    options: &ReadOptions,
) -> Result<Read<V>, NoHit> {
    hit(cache, key, caught_up(cache.context(), cache.context().now(), options).await, options)
}

/// Reads many keys with one barrier, and loads them in as few calls as the source allows.
pub(crate) async fn many<K: Key, V: Cacheable>(
    cache: &Arc<CacheState<K, V>>,
    keys: &[K],
    options: ReadOptions,
) -> Vec<Result<Read<V>>> {
    let (context, began) = (cache.context(), cache.context().now());
    let hit = |key: &K, start| hit(cache, key, start, &options).map(Ok);
    // Each look at a local log may cost microseconds, so the batch takes one for all of its keys.
    let start = if context.follower().is_local() {
        caught_up(context, began, &options).await
    } else {
        Start::at(began)
    };
    let mut reads: Vec<_> = keys.iter().map(|key| hit(key, start)).collect();
    let mut rest: Vec<usize> = (0..keys.len()).filter(|index| reads[*index].is_err()).collect();
    // If any key needs a load, the barrier is left to the reader, which runs the two side by side.
    if !rest.is_empty() && rest.iter().all(|index| matches!(reads[*index], Err(NoHit::NeedsBarrier))) {
        let start = caught_up(context, began, &options).await;
        rest.retain(|index| {
            reads[*index] = hit(&keys[*index], start);
            reads[*index].is_err()
        });
    }
    for chunk in rest.chunks(limits::BATCH_KEYS) {
        let reader = Reader::new(cache, began, options.clone(), None);
        let results = reader.read_all(chunk.iter().map(|index| &keys[*index]).collect()).await;
        chunk.iter().zip(results).for_each(|(index, result)| reads[*index] = Ok(result));
    }
    reads.into_iter().flatten().collect()
}

/// Stores the keys' values without giving them to anyone, so no guard is asked.
pub(crate) async fn warm<K: Key, V: Cacheable>(cache: &Arc<CacheState<K, V>>, keys: &[K]) -> Result<()> {
    let reads = many(cache, keys, ReadOptions { unguarded: true, ..ReadOptions::STRICT }).await;
    reads.into_iter().try_for_each(|read| read.map(drop))
}

/// The start of a read that began `at` that instant, once it has taken its barrier or its scope's.
async fn caught_up(context: &Context, at: Moment, options: &ReadOptions) -> Start {
    let follower = context.follower();
    match options.scope_start().filter(|_| options.after.is_none() && follower.holds_lease()) {
        Some(began) => {
            follower.watermark_from(began.next()).await;
            Start::at(at)
        }
        None => Start { at, watermark: follower.watermark_from(at.next()).await },
    }
}
