//! A cache's counters. Each thread has its own, so that raising one is a plain store.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use strum::VariantNames;
use thread_local::ThreadLocal;

use crate::Outcome;

#[derive(Debug, Clone, Copy, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Count {
    SharedHits,
    Loads,
    LoadErrors,
    LoadMicros,
    Joined,
    Shed,
    Refreshes,
    Probes,
    Evictions,
    Oversized,
    SharedStale,
    SharedUnreadable,
    SharedErrors,
    ReplicaLoads,
    ReplicaFallbacks,
    Audited,
    Drift,
}

const ERRORS: usize = Outcome::ALL.len();
const COUNTS: usize = ERRORS + 1;

#[derive(Default)]
#[repr(align(128))]
struct Stripe([AtomicU64; COUNTS + Count::VARIANTS.len()]);

#[derive(Default)]
pub(crate) struct Stats(ThreadLocal<Stripe>);

impl Stats {
    #[inline]
    fn raise(&self, index: usize, by: u64) {
        let counter = &self.0.get_or_default().0[index];
        counter.store(counter.load(Ordering::Relaxed) + by, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn read(&self, outcome: Outcome) {
        self.raise(outcome as usize, 1);
    }

    pub(crate) fn failed_read(&self) {
        self.raise(ERRORS, 1);
    }

    #[inline]
    pub(crate) fn add(&self, count: Count, by: usize) {
        if by > 0 {
            self.raise(COUNTS + count as usize, by as u64);
        }
    }

    fn sum(&self, index: usize) -> u64 {
        self.0.iter().map(|stripe| stripe.0[index].load(Ordering::Relaxed)).sum()
    }

    pub(crate) fn total(&self, count: Count) -> u64 {
        self.sum(COUNTS + count as usize)
    }

    fn totals<'a>(&self, first: usize, names: impl Iterator<Item = &'a str>) -> BTreeMap<String, u64> {
        names.zip(first..).map(|(name, index)| (name.to_owned(), self.sum(index))).collect()
    }

    pub(crate) fn reads(&self) -> BTreeMap<String, u64> {
        self.totals(0, Outcome::ALL.iter().map(|outcome| outcome.as_str()).chain(["error"]))
    }

    pub(crate) fn counts(&self) -> BTreeMap<String, u64> {
        self.totals(COUNTS, Count::VARIANTS.iter().copied())
    }
}
