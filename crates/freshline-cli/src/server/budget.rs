//! The memory that requests and answers in flight hold, counted over both protocols.
//!
//! Whatever holds memory for a client has a [`Claim`], which gives its share back when it is dropped. Small claims
//! are not counted: `max_connections` bounds their sum, and an ordinary read then touches no shared counter.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use freshline::{Error, Result};

/// The bytes of each claim that are not counted.
pub(super) const UNCOUNTED: usize = 16 * 1024;
/// A value of this size is never copied into a reply, and counts once however many replies hold it.
pub(super) const LARGE_VALUE: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Budget {
    limit: AtomicUsize,
    used: AtomicUsize,
    refusals: AtomicU64,
    /// How many claims hold each large value, by the value's address.
    holders: Mutex<HashMap<usize, usize>>,
}

impl Budget {
    pub(super) fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(super) fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// The room for what only makes the server faster, such as larger buffers. That may fill a quarter of the
    /// budget, so that it does not crowd out answers.
    pub(super) fn spare(&self) -> usize {
        (self.limit.load(Relaxed) / 4).saturating_sub(self.used())
    }

    pub(super) fn claim(&'static self) -> Claim {
        Claim { budget: self, bytes: 0, values: Vec::new() }
    }

    fn take(&self, bytes: usize) -> Result<()> {
        let limit = self.limit.load(Relaxed);
        let add = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= limit);
        self.used.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            self.refusals.fetch_add(1, Relaxed);
            Error::Unavailable(format!(
                "requests in flight would take more than {limit} bytes of memory: try again, ask for less at a time, \
                 or raise [server] max_in_flight"
            ))
        })
    }

    fn holders(&self) -> MutexGuard<'_, HashMap<usize, usize>> {
        self.holders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One holder's share of the budget.
pub(super) struct Claim {
    budget: &'static Budget,
    bytes: usize,
    /// The large values that it holds. Keeping them here stops their addresses from being used again.
    values: Vec<Bytes>,
}

impl Claim {
    pub(super) fn budget(&self) -> &'static Budget {
        self.budget
    }

    /// Sets the bytes that it holds apart from large values. On an error it stays as it was.
    #[inline]
    pub(super) fn resize(&mut self, bytes: usize) -> Result<()> {
        let (before, after) = (self.bytes.saturating_sub(UNCOUNTED), bytes.saturating_sub(UNCOUNTED));
        if after > before {
            self.budget.take(after - before)?;
        } else if after < before {
            self.budget.used.fetch_sub(before - after, Relaxed);
        }
        self.bytes = bytes;
        Ok(())
    }

    pub(super) fn grow(&mut self, bytes: usize) -> Result<()> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    /// Counts values that answers hold, since the cache may drop a value while a slow client is still reading it.
    /// On an error the claim stays as it was.
    pub(super) fn keep<'a>(&mut self, values: impl IntoIterator<Item = &'a Bytes>) -> Result<()> {
        let held = self.values.len();
        self.keep_each(values).inspect_err(|_| self.release_values(held))
    }

    fn keep_each<'a>(&mut self, values: impl IntoIterator<Item = &'a Bytes>) -> Result<()> {
        let mut small = 0;
        for value in values {
            if value.len() < LARGE_VALUE {
                small += value.len();
                continue;
            }
            match self.budget.holders().entry(value.as_ptr().addr()) {
                Entry::Occupied(holders) => *holders.into_mut() += 1,
                Entry::Vacant(place) => {
                    self.budget.take(value.len())?;
                    place.insert(1);
                }
            }
            self.values.push(value.clone());
        }
        self.grow(small)
    }

    fn release_values(&mut self, from: usize) {
        for value in self.values.drain(from..) {
            if let Entry::Occupied(mut holders) = self.budget.holders().entry(value.as_ptr().addr()) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                    self.budget.used.fetch_sub(value.len(), Relaxed);
                }
            }
        }
    }

    /// Makes the claim last as long as `bytes`, which is the end of an answer, waits to be sent.
    pub(super) fn attach_to(self, bytes: Bytes) -> Bytes {
        if self.bytes <= UNCOUNTED && self.values.is_empty() {
            return bytes;
        }
        Bytes::from_owner(Attached { bytes, _claim: self })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resize(0).ok();
        self.release_values(0);
    }
}

struct Attached {
    bytes: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Attached {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
