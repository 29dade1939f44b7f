//! The auditor: compares entries that pass the rule with what the source gives now.
//!
//! An entry has drifted only if it was stored before a load, is still proved after it, and differs. Then
//! no write can lie between the two, except one that the cache was never going to hear of.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::kept::Kept;
use super::setup::{Basis, Demand};
use super::share::Offer;
use super::stats::Count;
use super::{Inner, Value};
use crate::backend::{Invalidation, Origin};
use crate::deadline::{CALL, within};
use crate::entry::{Content, Entry, Verdict};
use crate::report::{Audit, Drift};
use crate::{Key, Outcome, Result, Tier};

/// Where the application invalidates after it writes, this is how long it gets to do so.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// The entries of each cache that an audit compares when nobody asked for it.
pub(crate) const AUDIT_SAMPLE: usize = 5;
const KEPT_DRIFT: usize = 20;

/// Values are compared as JSON, in which the order of a map does not count.
type Comparable = Content<Option<serde_json::Value>>;

struct Suspect<K, V> {
    key: K,
    tier: Tier,
    entry: Entry<V>,
}

fn comparable<V: Value>(content: &Content<V>) -> Comparable {
    content.as_ref().map(|value| serde_json::to_value(value).ok())
}

impl<K: Key, V: Value> Inner<K, V> {
    pub(super) async fn compare(self: Arc<Self>, sample: usize) -> Audit {
        let setup = self.setup.load_full();
        let mut audit = Audit { cache: setup.policy.name.clone(), ..Audit::default() };
        audit.skipped = if setup.basis == Basis::Ttl {
            Some("its freshness is \"ttl\", so its entries may differ from the source".into())
        } else if setup.query.is_none() && self.loader.is_none() {
            Some("it has no loader of its own to ask".into())
        } else {
            self.find_drift(sample, &mut audit).await.err().map(|error| error.to_string())
        };
        self.stats.add(Count::Audited, audit.compared as usize);
        audit
    }

    async fn find_drift(self: &Arc<Self>, sample: usize, audit: &mut Audit) -> Result<()> {
        let mut suspects = Vec::new();
        for key in self.memory.sample(sample) {
            let copies = self.copies(&key).await?;
            let source = self.load_afresh(&key).await?;
            for copy in copies {
                if self.is_proved(&copy).await {
                    audit.compared += 1;
                    suspects.extend((comparable(&copy.entry.content) != source).then_some(copy));
                }
            }
        }
        if !suspects.is_empty() {
            tokio::time::sleep(SECOND_LOOK).await;
        }
        for suspect in suspects {
            // A loader that never gives the same value twice, as with a timestamp in it, proves nothing.
            let (source, again) =
                (self.load_afresh(&suspect.key).await?, self.load_afresh(&suspect.key).await?);
            if source == again
                && comparable(&suspect.entry.content) != source
                && self.is_proved(&suspect).await
            {
                audit.drift.push(self.evict(&suspect).await?);
            }
        }
        Ok(())
    }

    /// What memory and the shared tier hold for a key.
    async fn copies(&self, key: &K) -> Result<Vec<Suspect<K, V>>> {
        let setup = self.setup.load_full();
        let suspect = |tier, entry| Suspect { key: key.clone(), tier, entry };
        let in_memory = self.memory.lock(key).peek(key).map(Kept::entry);
        let mut copies: Vec<_> = in_memory.map(|entry| suspect(Tier::Memory, entry)).into_iter().collect();
        if let Some(shared) =
            self.node.shared.as_ref().filter(|shared| setup.policy.is_shared() && shared.is_usable())
        {
            let (named, asked) = (setup.bind(&self.node, key.to_parts())?, self.node.follower.clock.now());
            for stored in self
                .shared_result(shared.get(&[setup.shared_key(&self.node, &named)]).await)
                .unwrap_or_default()
            {
                if let Offer::Entry(entry) = self.examine(&setup, &named, stored, asked).await {
                    copies.push(suspect(Tier::Shared, entry));
                }
            }
        }
        Ok(copies)
    }

    async fn load_afresh(self: &Arc<Self>, key: &K) -> Result<Comparable> {
        let reader =
            self.reader(self.node.follower.clock.now(), Demand { bypass: true, ..Demand::STRICT }, None);
        let read = self.obtain(key, &reader).await?;
        let none = if read.outcome == Outcome::NotVisible { Content::Hidden } else { Content::Absent };
        Ok(comparable(&read.value.map_or(none, Content::Found)))
    }

    /// Whether a strict read that began now would be given this entry.
    async fn is_proved(self: &Arc<Self>, Suspect { key, entry, .. }: &Suspect<K, V>) -> bool {
        let (setup, follower) = (self.setup.load_full(), &self.node.follower);
        let mut need = setup.need(&self.node, follower.clock.now(), &Demand::STRICT);
        self.prove(key, &entry.proof, &setup, &mut need).await;
        matches!(entry.proof.judge(&need, &follower.history), Verdict::Current(_))
    }

    async fn evict(&self, Suspect { key, tier, .. }: &Suspect<K, V>) -> Result<Drift> {
        let setup = self.setup.load_full();
        let named = setup.bind(&self.node, key.to_parts())?;
        if let Some(shared) = self.node.shared.as_ref().filter(|shared| shared.is_usable()) {
            self.shared_result(shared.remove(&[setup.shared_key(&self.node, &named)]).await);
        }
        // Values that were built from this one must go too, from every node, the shared tier and any CDN, so the
        // eviction goes through the log. This node refuses them at once, even if the log cannot be written.
        let (follower, tag) = (&self.node.follower, setup.key_tag(&named));
        follower.history.void([tag.id()], true);
        let eviction = [Invalidation { tag, version: None }];
        match within(CALL, "writing to the change log", follower.log.append(&eviction, &Origin::Node)).await {
            Ok(()) => drop(follower.try_catch_up().await),
            Err(error) => tracing::warn!(%error, "other nodes were not told of an entry that had drifted"),
        }
        let cause = match (setup.basis, &setup.query) {
            (Basis::Probe, _) => {
                "the value changed and its version did not: raise the version with every write"
            }
            (_, None) => "the loader reads something that it does not declare: add that to depends_on",
            (_, Some(_)) => {
                "a write bypassed the triggers, or the query can give different rows for the same data"
            }
        };
        let drift = Drift { key: named.name.into(), tier: *tier, at: SystemTime::now(), cause: cause.into() };
        tracing::error!(cache = setup.policy.name, %tier, cause, "an entry differed from its source, and is evicted");
        self.stats.add(Count::Drift, 1);
        let mut kept = self.drift.lock();
        kept.insert(0, drift.clone());
        kept.truncate(KEPT_DRIFT);
        Ok(drift)
    }
}
