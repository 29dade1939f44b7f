//! The memory tier: entries bounded in bytes, and the loads in flight for them.
//!
//! A key's entry and its flight are under one lock, so a load ends and stores its entry in one step. No read
//! finds that both are missing, and starts a second load.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::RwLockWriteGuard;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use tokio::sync::oneshot;

use super::entry::{MemoryEntry, Weight};
use super::flight::{Failure, Flight};
use crate::cache::loader::Loader;
use crate::cache::settings::Settings;
use crate::cache::stats::{Count, Stats};
use crate::freshness::Proof;
use crate::runtime::sync::RwLock;
use crate::{Key, KeyRef};

/// An entry must fit its shard, so a small cache has fewer.
const SMALLEST_SHARD: u64 = 4 << 20;
const FAILURES_PER_SHARD: usize = 1024;

/// What a cache holds in memory.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) entries: u64,
    pub(crate) bytes: u64,
}

pub(crate) struct Shard<K, V> {
    /// A copy of the cache's settings. A hit holds the shard's lock anyway, so reading them here costs it nothing more.
    settings: Arc<Settings>,
    entries: Cache<K, MemoryEntry<V>, Weight, RandomState>,
    /// The newest load of each key. Only this one may store its result.
    flights: HashMap<K, Arc<Flight<V>>>,
    failures: HashMap<K, Failure>,
    /// Where to send the loader of the next `get_or_load` that hits each key.
    borrowers: HashMap<K, oneshot::Sender<Loader<K, V>>>,
}

impl<K: Key, V> Shard<K, V> {
    pub(crate) fn peek(&self, key: &K) -> Option<&MemoryEntry<V>> {
        self.entries.peek(key)
    }

    pub(crate) fn remove(&mut self, key: &K) {
        self.entries.remove(key);
    }

    /// Asks for the loader of the key's next hit, unless there is no entry or someone has asked already.
    pub(crate) fn borrow_loader(&mut self, key: &K) -> Option<oneshot::Receiver<Loader<K, V>>> {
        self.entries.peek_mut(key).filter(|entry| !entry.awaits_loader())?.flags_mut().awaits_loader = true;
        let (sender, loader) = oneshot::channel();
        self.borrowers.insert(key.clone(), sender);
        Some(loader)
    }

    /// Ends the wait for the key's loader, with one if a call has brought it.
    pub(crate) fn lend(&mut self, key: &K, loader: Option<Loader<K, V>>) {
        if let Some(mut entry) = self.entries.peek_mut(key) {
            entry.flags_mut().awaits_loader = false;
        }
        if let Some((borrower, loader)) = self.borrowers.remove(key).zip(loader) {
            borrower.send(loader).ok();
        }
    }

    pub(crate) fn flight(&self, key: &K) -> Option<&Arc<Flight<V>>> {
        self.flights.get(key)
    }

    pub(crate) fn failure(&self, key: &K) -> Option<&Failure> {
        self.failures.get(key)
    }

    /// Makes `flight` the key's newest.
    pub(crate) fn start_flight(&mut self, key: K, flight: Arc<Flight<V>>) {
        self.flights.insert(key, flight);
    }

    /// Ends `flight`, and says whether it was still the key's newest.
    pub(crate) fn end_flight(&mut self, key: &K, flight: &Arc<Flight<V>>) -> bool {
        let is_newest = self.flight(key).is_some_and(|newest| Arc::ptr_eq(newest, flight));
        if is_newest {
            self.flights.remove(key);
            self.failures.remove(key);
        }
        is_newest
    }

    pub(crate) fn note_failure(&mut self, key: K, failure: Failure) {
        if self.failures.len() >= FAILURES_PER_SHARD {
            self.failures.clear();
        }
        self.failures.insert(key, failure);
    }

    /// Stores the entry unless it can never fit, and counts the entries that make room for it.
    pub(crate) fn insert(&mut self, key: &K, entry: MemoryEntry<V>, stats: &Stats) {
        // quick_cache admits nothing above 97% of its capacity.
        if quick_cache::Weighter::weight(&Weight, key, &entry) > self.entries.capacity() / 10 * 9 {
            self.remove(key);
            return stats.add(Count::Oversized, 1);
        }
        let expected = self.entries.len() + usize::from(!self.entries.contains_key(key));
        self.entries.insert(key.clone(), entry);
        stats.add(Count::Evictions, expected - self.entries.len());
    }
}

fn no_entries<K: Key, V>(max_bytes: u64) -> Cache<K, MemoryEntry<V>, Weight, RandomState> {
    Cache::with(max_bytes, Weight, RandomState::default(), DefaultLifecycle::default())
}

/// Lets quick_cache compare a borrowed key with its own.
#[derive(Hash)]
struct Wanted<'a, Q: ?Sized>(&'a Q);

impl<K, Q: KeyRef<Key = K> + ?Sized> quick_cache::Equivalent<K> for Wanted<'_, Q> {
    #[inline]
    fn equivalent(&self, key: &K) -> bool {
        self.0.is(key)
    }
}

#[repr(align(128))]
struct Padded<T>(RwLock<T>);

pub(crate) struct Memory<K, V> {
    hasher: RandomState,
    shards: Box<[Padded<Shard<K, V>>]>,
}

impl<K: Key, V> Memory<K, V> {
    pub(crate) fn new(settings: &Arc<Settings>) -> Self {
        let max_bytes = settings.policy().max_memory();
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let count = 1 << (max_bytes / SMALLEST_SHARD).clamp(1, cores * 8).ilog2();
        let shard = |_| {
            Padded(RwLock::new(Shard {
                settings: settings.clone(),
                entries: no_entries(max_bytes / count),
                flights: HashMap::default(),
                failures: HashMap::default(),
                borrowers: HashMap::default(),
            }))
        };
        Self { hasher: RandomState::default(), shards: (0..count).map(shard).collect() }
    }

    #[inline]
    fn shard(&self, key: &(impl Hash + ?Sized)) -> &RwLock<Shard<K, V>> {
        &self.shards[(self.hasher.hash_one(key) >> 32) as usize & (self.shards.len() - 1)].0
    }

    /// Looks at a key's entry where it lies, and counts that as a use.
    #[inline(always)]
    pub(crate) fn get<R>(
        &self,
        key: &(impl KeyRef<Key = K> + ?Sized),
        look: impl FnOnce(&Settings, &MemoryEntry<V>) -> R,
    ) -> Option<R> {
        let shard = self.shard(key).read();
        Some(look(&shard.settings, shard.entries.get(&Wanted(key))?))
    }

    pub(crate) fn lock(&self, key: &K) -> RwLockWriteGuard<'_, Shard<K, V>> {
        self.shard(key).write()
    }

    fn each(&self, mut change: impl FnMut(&mut Shard<K, V>)) {
        self.shards.iter().for_each(|shard| change(&mut shard.0.write()));
    }

    pub(crate) fn adopt(&self, settings: &Arc<Settings>) {
        self.each(|shard| {
            shard.entries.set_capacity(settings.policy().max_memory() / self.shards.len() as u64);
            shard.settings = settings.clone();
        });
    }

    /// Frees every entry, and the tables that held them.
    pub(crate) fn clear(&self) {
        self.each(|shard| shard.entries = no_entries(shard.entries.capacity()));
    }

    pub(crate) fn retain(&self, keep: impl Fn(&Proof) -> bool) {
        self.each(|shard| shard.entries.retain(|_, entry| keep(entry.proof())));
    }

    pub(crate) fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for shard in self.shards.iter().map(|shard| shard.0.read()) {
            usage.entries += shard.entries.len() as u64;
            usage.bytes += shard.entries.weight();
        }
        usage
    }

    /// Walks every entry until `look` answers.
    pub(crate) fn find<R>(&self, look: impl Fn(&MemoryEntry<V>) -> Option<R>) -> Option<R> {
        self.shards.iter().find_map(|shard| shard.0.read().entries.iter().find_map(|(_, entry)| look(entry)))
    }

    /// Up to `count` keys, from a random place onward.
    pub(crate) fn sample(&self, count: usize) -> Vec<K> {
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
