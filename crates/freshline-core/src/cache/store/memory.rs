//! The memory tier: entries bounded in bytes, and the loads in flight for them.
//!
//! A key's entry and its flight are under one lock, so a load lands in one step: nobody finds neither.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::RwLockWriteGuard;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use tokio::sync::oneshot;

use super::flight::{Failure, Flight};
use super::kept::{Kept, Weight};
use super::loader::Loader;
use super::setup::Setup;
use crate::Key;
use crate::entry::Proof;
use crate::sync::RwLock;

/// An entry must fit its shard, so a small cache has fewer.
const SMALLEST_SHARD: u64 = 4 << 20;

pub(super) struct Shard<K, V> {
    /// The cache's own, here again because a hit holds this lock anyway.
    setup: Arc<Setup>,
    entries: Cache<K, Kept<V>, Weight, RandomState>,
    /// The newest load of each key. Only this one may store its result.
    pub(super) flights: HashMap<K, Arc<Flight<V>>>,
    pub(super) failures: HashMap<K, Failure>,
    /// Where to send the loader of the next `get_or_load` that hits each key.
    borrowers: HashMap<K, oneshot::Sender<Loader<K, V>>>,
}

impl<K: Key, V> Shard<K, V> {
    pub(super) fn peek(&self, key: &K) -> Option<&Kept<V>> {
        self.entries.peek(key)
    }

    pub(super) fn remove(&mut self, key: &K) {
        self.entries.remove(key);
    }

    /// Asks for the loader of the key's next hit, unless there is no entry or someone has asked already.
    pub(super) fn borrow_loader(&mut self, key: &K) -> Option<oneshot::Receiver<Loader<K, V>>> {
        self.entries.peek_mut(key).filter(|kept| !kept.awaits_loader())?.set_awaits_loader(true);
        let (sender, loader) = oneshot::channel();
        self.borrowers.insert(key.clone(), sender);
        Some(loader)
    }

    /// Ends the wait for the key's loader, with one if a call has brought it.
    pub(super) fn lend(&mut self, key: &K, loader: Option<Loader<K, V>>) {
        if let Some(mut kept) = self.entries.peek_mut(key) {
            kept.set_awaits_loader(false);
        }
        if let Some((borrower, loader)) = self.borrowers.remove(key).zip(loader) {
            borrower.send(loader).ok();
        }
    }

    /// Gives how many other entries made room, or `None` if this one can never fit.
    pub(super) fn insert(&mut self, key: &K, kept: Kept<V>) -> Option<usize> {
        // quick_cache admits nothing above 97% of its capacity.
        if quick_cache::Weighter::weight(&Weight, key, &kept) > self.entries.capacity() / 10 * 9 {
            self.remove(key);
            return None;
        }
        let expected = self.entries.len() + usize::from(!self.entries.contains_key(key));
        self.entries.insert(key.clone(), kept);
        Some(expected - self.entries.len())
    }
}

fn no_entries<K: Key, V>(max_bytes: u64) -> Cache<K, Kept<V>, Weight, RandomState> {
    Cache::with(max_bytes, Weight, RandomState::default(), DefaultLifecycle::default())
}

#[repr(align(128))]
struct Padded<T>(RwLock<T>);

pub(super) struct Memory<K, V> {
    hasher: RandomState,
    shards: Box<[Padded<Shard<K, V>>]>,
}

impl<K: Key, V> Memory<K, V> {
    pub(super) fn new(setup: &Arc<Setup>) -> Self {
        let max_bytes = setup.policy.max_memory;
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let count = 1 << (max_bytes / SMALLEST_SHARD).clamp(1, cores * 8).ilog2();
        let shard = |_| {
            Padded(RwLock::new(Shard {
                setup: setup.clone(),
                entries: no_entries(max_bytes / count),
                flights: HashMap::default(),
                failures: HashMap::default(),
                borrowers: HashMap::default(),
            }))
        };
        Self { hasher: RandomState::default(), shards: (0..count).map(shard).collect() }
    }

    #[inline]
    fn shard(&self, key: &K) -> &RwLock<Shard<K, V>> {
        &self.shards[(self.hasher.hash_one(key) >> 32) as usize & (self.shards.len() - 1)].0
    }

    /// Looks at a key's entry where it lies, and counts that as a use.
    #[inline]
    pub(super) fn get<R>(&self, key: &K, look: impl FnOnce(&Setup, &Kept<V>) -> R) -> Option<R> {
        let shard = self.shard(key).read();
        shard.entries.get(key).map(|kept| look(&shard.setup, kept))
    }

    pub(super) fn lock(&self, key: &K) -> RwLockWriteGuard<'_, Shard<K, V>> {
        self.shard(key).write()
    }

    fn each(&self, mut change: impl FnMut(&mut Shard<K, V>)) {
        self.shards.iter().for_each(|shard| change(&mut shard.0.write()));
    }

    pub(super) fn adopt(&self, setup: &Arc<Setup>) {
        self.each(|shard| {
            shard.entries.set_capacity(setup.policy.max_memory / self.shards.len() as u64);
            shard.setup = setup.clone();
        });
    }

    /// Frees every entry, and the tables that held them.
    pub(super) fn clear(&self) {
        self.each(|shard| shard.entries = no_entries(shard.entries.capacity()));
    }

    pub(super) fn retain(&self, keep: impl Fn(&Proof) -> bool) {
        self.each(|shard| shard.entries.retain(|_, kept| keep(&kept.proof)));
    }

    /// The number of entries, and their bytes.
    pub(super) fn usage(&self) -> (u64, u64) {
        let shards = self.shards.iter().map(|shard| shard.0.read());
        shards.fold((0, 0), |sum, shard| (sum.0 + shard.entries.len() as u64, sum.1 + shard.entries.weight()))
    }

    /// Walks every entry until `look` answers.
    pub(super) fn find<R>(&self, look: impl Fn(&Kept<V>) -> Option<R>) -> Option<R> {
        self.shards.iter().find_map(|shard| shard.0.read().entries.iter().find_map(|(_, kept)| look(kept)))
    }

    /// Up to `count` keys, from a random place onward.
    pub(super) fn sample(&self, count: usize) -> Vec<K> {
        let (mut keys, first) = (Vec::new(), fastrand::usize(..self.shards.len()));
        for shard in self.shards[first..].iter().chain(&self.shards[..first]) {
            let (entries, wanted) = (&shard.0.read().entries, count - keys.len());
            if wanted > 0 && !entries.is_empty() {
                let around = entries.iter().chain(entries.iter()).skip(fastrand::usize(..entries.len()));
                keys.extend(around.take(wanted.min(entries.len())).map(|(key, _)| key.clone()));
            }
        }
        keys
    }
}
