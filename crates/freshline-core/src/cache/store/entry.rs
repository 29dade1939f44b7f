//! An entry as the memory tier keeps it, with its weight.

use std::time::Duration;

use super::Value;
use super::weigh::heap_bytes;
use crate::clock::Moment;
use crate::entry::{Content, Entry, Proof};
use crate::{Key, Parts, limits};

/// What quick_cache keeps beside each entry: its hash, links and index, and the memory of evicted keys.
const BOOKKEEPING: usize = 48;

pub(super) struct Kept<V> {
    pub(super) proof: Proof,
    body: Body<V>,
}

/// A [`Content`] with the bytes that the key and the entry take outside their own structs. Inside the variants,
/// those and the flags take room that would be padding.
enum Body<V> {
    Found(V, u32, Flags),
    Absent(u32, Flags),
    Hidden(u32, Flags),
}

#[derive(Clone, Copy)]
struct Flags {
    /// It lives longer than `refresh_ahead`. An entry that does not would be reloaded by every hit.
    is_refreshable: bool,
    /// The auditor waits for a call to bring a loader for this key.
    awaits_loader: bool,
}

impl<V: Value> Kept<V> {
    pub(super) fn new<K: Key>(entry: &Entry<V>, key: &Parts, refresh_ahead: Duration, now: Moment) -> Self {
        let value = entry.content.as_ref().value().map_or(0, heap_bytes);
        let key = if std::mem::needs_drop::<K>() { key.bytes() + 16 } else { 0 };
        let all = value + entry.proof.inputs.heap_bytes() + key;
        let heap = if value > limits::VALUE_BYTES { u32::MAX } else { all as u32 };
        let is_refreshable = !refresh_ahead.is_zero() && entry.proof.expires.since(now) > refresh_ahead;
        let flags = Flags { is_refreshable, awaits_loader: false };
        let body = match &entry.content {
            Content::Found(value) => Body::Found(value.clone(), heap, flags),
            Content::Absent => Body::Absent(heap, flags),
            Content::Hidden => Body::Hidden(heap, flags),
        };
        Self { proof: entry.proof.clone(), body }
    }

    pub(super) fn entry(&self) -> Entry<V> {
        Entry { content: self.content().map(V::clone), proof: self.proof.clone() }
    }
}

impl<V> Kept<V> {
    #[inline]
    pub(super) fn content(&self) -> Content<&V> {
        match &self.body {
            Body::Found(value, ..) => Content::Found(value),
            Body::Absent(..) => Content::Absent,
            Body::Hidden(..) => Content::Hidden,
        }
    }

    /// Whether a hit should reload it ahead of its expiry.
    #[inline]
    pub(super) fn is_due(&self, refresh_ahead: Duration, now: Moment) -> bool {
        self.flags().is_refreshable && self.proof.expires.since(now) <= refresh_ahead
    }

    #[inline]
    pub(super) fn awaits_loader(&self) -> bool {
        self.flags().awaits_loader
    }

    pub(super) fn set_awaits_loader(&mut self, awaits: bool) {
        let (Body::Found(.., flags) | Body::Absent(_, flags) | Body::Hidden(_, flags)) = &mut self.body;
        flags.awaits_loader = awaits;
    }

    #[inline]
    fn flags(&self) -> Flags {
        let (Body::Found(.., flags) | Body::Absent(_, flags) | Body::Hidden(_, flags)) = self.body;
        flags
    }
}

#[derive(Clone)]
pub(super) struct Weight;

impl<K, V> quick_cache::Weighter<K, Kept<V>> for Weight {
    fn weight(&self, _: &K, kept: &Kept<V>) -> u64 {
        let (Body::Found(_, heap, _) | Body::Absent(heap, _) | Body::Hidden(heap, _)) = kept.body;
        (size_of::<(K, Kept<V>)>() + BOOKKEEPING) as u64 + u64::from(heap)
    }
}
