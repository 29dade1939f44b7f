//! Which revision of each cache a node has.
//!
//! A value that a loader built from other caches carries their revisions into the shared tier. A node whose
//! caches differ from those, after a reload or a deploy, would not have built that value, and refuses it.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Policy;

/// A cache's name, and all in its settings that bears on values built from it, as hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Revision {
    cache: u64,
    settings: u64,
}

impl Revision {
    pub(crate) fn of(policy: &Policy) -> Self {
        let config = policy.config();
        let settings = serde_json::json!([
            policy.defining(),
            config.guard,
            config.hash_keys,
            policy.is_shared(),
            policy.freshness() == crate::Freshness::Ttl,
            policy.ttl(),
            policy.negative_ttl(),
        ]);
        Self { cache: xxh3_64(policy.name().as_bytes()), settings: xxh3_64(settings.to_string().as_bytes()) }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Revisions(HashMap<u64, Revision>);

impl Revisions {
    /// Gives whether it replaced another revision of the same cache.
    pub(crate) fn insert(&mut self, revision: Revision) -> bool {
        self.0.insert(revision.cache, revision).is_some_and(|before| before != revision)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains(&self, revision: &Revision) -> bool {
        self.0.get(&revision.cache) == Some(revision)
    }
}
