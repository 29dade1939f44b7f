//! How many keys go to the source in one call, so that each call of a long batch ends within `load_timeout`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::limits;

/// A query's time grows with its keys, so the first call is short enough for one that takes half a second a key.
const FIRST_FOR_A_QUERY: usize = 16;
/// The most by which one call's time may change the size.
const STEP: usize = 8;
/// A call should take this share of `load_timeout`.
const TARGET_ONE_IN: u32 = 4;

#[derive(Debug)]
pub(super) struct BatchSize(AtomicUsize);

impl BatchSize {
    pub(super) fn for_a_query() -> Self {
        Self(FIRST_FOR_A_QUERY.into())
    }

    /// A batch loader is written to take many keys in one request, so it gets them all until that times out.
    pub(super) fn for_a_loader() -> Self {
        Self(limits::BATCH_KEYS.into())
    }

    pub(super) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Learns from a call for `keys` that succeeded. Slowness alone never shrinks the size, since a source may be
    /// as slow for one key as for a thousand.
    pub(super) fn succeeded(&self, keys: usize, took: Duration, timeout: Duration) {
        if keys * STEP > self.get() {
            let room = (timeout / TARGET_ONE_IN).div_duration_f64(took).min(STEP as f64);
            let size = ((keys as f64 * room) as usize).min(limits::BATCH_KEYS);
            self.0.fetch_max(size, Ordering::Relaxed);
        }
    }

    pub(super) fn timed_out(&self, keys: usize) {
        if keys > 1 {
            self.0.fetch_min(keys.div_ceil(STEP), Ordering::Relaxed);
        }
    }
}
