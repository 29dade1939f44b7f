//! What a tier holds for one key, and the one rule by which it may be served.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::clock::{Moment, SharedMoment};
use crate::follow::History;
use crate::inputs::Inputs;
use crate::sync::AtomicU64;

/// What a load found. Absence is a value too.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content<V> {
    Found(V),
    Absent,
    Hidden,
}

impl<V> Content<V> {
    #[inline]
    pub(crate) fn value(self) -> Option<V> {
        if let Self::Found(value) = self { Some(value) } else { None }
    }

    #[inline]
    pub(crate) fn as_ref(&self) -> Content<&V> {
        match self {
            Self::Found(value) => Content::Found(value),
            Self::Absent => Content::Absent,
            Self::Hidden => Content::Hidden,
        }
    }

    pub(crate) fn try_map<U>(self, change: impl FnOnce(V) -> Option<U>) -> Option<Content<U>> {
        Some(match self {
            Self::Found(value) => Content::Found(change(value)?),
            Self::Absent => Content::Absent,
            Self::Hidden => Content::Hidden,
        })
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(V) -> U) -> Content<U> {
        match self {
            Self::Found(value) => Content::Found(change(value)),
            Self::Absent => Content::Absent,
            Self::Hidden => Content::Hidden,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Entry<V> {
    pub(crate) content: Content<V>,
    pub(crate) proof: Proof,
}

/// What is known about an entry's freshness.
#[derive(Debug)]
pub(crate) struct Proof {
    pub(crate) inputs: Inputs,
    /// When its load, or the last probe that returned its version, started.
    pub(crate) proved: SharedMoment,
    /// When its TTL runs out.
    pub(crate) expires: Moment,
    /// No change up to this step of the history touched it. Raised as it is checked, to save later checks.
    pub(crate) checked: AtomicU64,
}

impl Proof {
    pub(crate) fn new(inputs: Inputs, proved: Moment, expires: Moment, checked: u64) -> Self {
        Self { inputs, proved: SharedMoment::new(proved), expires, checked: AtomicU64::new(checked) }
    }

    #[inline]
    pub(crate) fn checked(&self) -> u64 {
        self.checked.load(Ordering::Acquire)
    }

    /// The one rule. Memory hits, shared hits, joined loads, batches and refreshes are all judged here.
    #[inline(always)]
    pub(crate) fn judge(&self, need: &Need, history: &History) -> Verdict {
        let untouched = history.spares(self);
        // Comparing instants is not enough once a change is known:
        //   1. a poll is sent, so the watermark will be 1
        //   2. a load reads v1
        //   3. v2 commits, the poll sees it, and the node acknowledges a settle
        // The load started after the watermark, and is still too old for a read that begins now.
        if !untouched && self.checked() < need.step {
            return Verdict::Changed;
        }
        if need.start >= self.expires {
            return Verdict::Expired;
        }
        let proved = self.proved.get().max(if untouched { need.watermark } else { Moment::NEVER });
        match (proved >= need.at, untouched) {
            (true, _) => Verdict::Current(proved),
            (false, true) => Verdict::Unproved,
            (false, false) => Verdict::Changed,
        }
    }
}

impl Clone for Proof {
    fn clone(&self) -> Self {
        Self::new(self.inputs.clone(), self.proved.get(), self.expires, self.checked())
    }
}

/// What a read needs. It is fixed when the read starts, so the next load always satisfies it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Need {
    pub(crate) start: Moment,
    /// An entry must be proved as of this instant.
    pub(crate) at: Moment,
    /// An entry must reflect the history up to this step.
    pub(crate) step: u64,
    /// As of when the log proves untouched entries. It is the one field that moves: a barrier raises it.
    /// It must be read before the history is, and stays `NEVER` for a cache that the log does not prove.
    pub(crate) watermark: Moment,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    /// It may be served, and is proved as of this instant.
    Current(Moment),
    /// Nothing speaks against it, and a barrier or a probe could prove it.
    Unproved,
    /// It merely ran out.
    Expired,
    /// Something that it depends on changed, or may have.
    Changed,
}
