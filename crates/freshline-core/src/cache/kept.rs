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

/// A [`Content`] with the bytes that the key and the entry take outside their own structs, and with whether it
/// lives longer than `refresh_ahead`: one that does not would be reloaded by every hit. Inside the variants,
/// the two take room that would be padding.
enum Body<V> {
    Found(V, u32, bool),
    Absent(u32, bool),
    Hidden(u32, bool),
}

impl<V: Value> Kept<V> {
    pub(super) fn new<K: Key>(entry: &Entry<V>, key: &Parts, refresh_ahead: Duration, now: Moment) -> Self {
        let value = entry.content.as_ref().value().map_or(0, heap_bytes);
        let key = if std::mem::needs_drop::<K>() { key.bytes() + 16 } else { 0 };
        let all = value + entry.proof.inputs.heap_bytes() + key;
        let heap = if value > limits::VALUE_BYTES { u32::MAX } else { all as u32 };
        let refreshable = !refresh_ahead.is_zero() && entry.proof.expires.since(now) > refresh_ahead;
        let body = match &entry.content {
            Content::Found(value) => Body::Found(value.clone(), heap, refreshable),
            Content::Absent => Body::Absent(heap, refreshable),
            Content::Hidden => Body::Hidden(heap, refreshable),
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
        let (Body::Found(.., refreshable) | Body::Absent(_, refreshable) | Body::Hidden(_, refreshable)) =
            self.body;
        refreshable && self.proof.expires.since(now) <= refresh_ahead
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
