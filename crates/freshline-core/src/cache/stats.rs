//! A cache's counters. Each thread has its own, so that raising one is a plain store.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use thread_local::ThreadLocal;

use crate::Outcome;

macro_rules! counts {
    ($($variant:ident = $name:literal,)+) => {
        #[derive(Debug, Clone, Copy)]
        pub(super) enum Count { $($variant,)+ }

        const NAMES: &[&str] = &[$($name),+];
    };
}

counts! {
    SharedHits = "shared-hits",
    Loads = "loads",
    LoadErrors = "load-errors",
    LoadMicros = "load-micros",
    Joined = "joined",
    Shed = "shed",
    Refreshes = "refreshes",
    Probes = "probes",
    Evictions = "evictions",
    Oversized = "oversized",
    SharedStale = "shared-stale",
    SharedUnreadable = "shared-unreadable",
    SharedErrors = "shared-errors",
    ReplicaLoads = "replica-loads",
    ReplicaFallbacks = "replica-fallbacks",
    Audited = "audited",
    Drift = "drift",
}

const ERRORS: usize = Outcome::ALL.len();
const COUNTS: usize = ERRORS + 1;

#[derive(Default)]
#[repr(align(128))]
struct Stripe([AtomicU64; COUNTS + NAMES.len()]);

#[derive(Default)]
pub(super) struct Stats(ThreadLocal<Stripe>);

impl Stats {
    #[inline]
    fn raise(&self, index: usize, by: u64) {
        let counter = &self.0.get_or_default().0[index];
        counter.store(counter.load(Ordering::Relaxed) + by, Ordering::Relaxed);
    }

    /// Counts a read, by its outcome or as an error.
    #[inline]
    pub(super) fn read(&self, outcome: Option<Outcome>) {
        self.raise(outcome.map_or(ERRORS, |outcome| outcome as usize), 1);
    }

    #[inline]
    pub(super) fn add(&self, count: Count, by: usize) {
        if by > 0 {
            self.raise(COUNTS + count as usize, by as u64);
        }
    }

    /// Counts the entries that made room for a new one, or with `None` that it can never fit.
    #[inline]
    pub(super) fn inserted(&self, evicted: Option<usize>) {
        match evicted {
            Some(evicted) => self.add(Count::Evictions, evicted),
            None => self.add(Count::Oversized, 1),
        }
    }

    fn sum(&self, index: usize) -> u64 {
        self.0.iter().map(|stripe| stripe.0[index].load(Ordering::Relaxed)).sum()
    }

    pub(super) fn total(&self, count: Count) -> u64 {
        self.sum(COUNTS + count as usize)
    }

    fn totals<'a>(&self, first: usize, names: impl Iterator<Item = &'a str>) -> BTreeMap<String, u64> {
        names.zip(first..).map(|(name, index)| (name.to_owned(), self.sum(index))).collect()
    }

    pub(super) fn reads(&self) -> BTreeMap<String, u64> {
        self.totals(0, Outcome::ALL.iter().map(|outcome| outcome.as_str()).chain(["error"]))
    }

    pub(super) fn counts(&self) -> BTreeMap<String, u64> {
        self.totals(COUNTS, NAMES.iter().copied())
    }
}
