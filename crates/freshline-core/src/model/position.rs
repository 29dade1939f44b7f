//! Places in the change log, and the stamps that carry them to other nodes.

use serde::{Deserialize, Serialize};

use crate::TagId;

/// A set of commits: those of one epoch whose id is below `horizon` and not `pending`.
///
/// On PostgreSQL this is a snapshot, and the ids are transaction ids. A log whose ids commit in order has
/// nothing pending, and its horizon is the last id plus one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Changes whenever ids may be used again, and differs between logs.
    pub epoch: u64,
    /// No id from here on is included.
    pub horizon: u64,
    /// The ids below the horizon that had not finished.
    pub pending: Vec<u64>,
    /// For a log whose epoch survives a restore: tells apart two histories that reached the same id.
    pub nonce: u64,
}

impl Position {
    /// The position after commit `last` in a log whose ids commit in order.
    pub fn after(epoch: u64, last: u64) -> Self {
        Self { epoch, horizon: last + 1, ..Self::default() }
    }

    /// Orders the positions of one epoch: each finished commit raises it.
    pub fn order(&self) -> u64 {
        self.horizon.saturating_sub(self.pending.len() as u64)
    }

    /// Whether this includes every commit that `other` does.
    pub fn reaches(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.order() >= other.order()
    }

    /// Whether this includes every commit with an id from `first` to `last`.
    pub fn sees(&self, first: u64, last: u64) -> bool {
        last < self.horizon && !self.pending.iter().any(|id| (first..=last).contains(id))
    }
}

/// How far a node had followed the log before a load began. It lets another node judge the value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The load saw at least these commits.
    pub position: Position,
    /// The fingerprint that each relation had there.
    pub relations: Vec<(TagId, u64)>,
}
