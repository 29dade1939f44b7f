//! Version probes: the proof for sources that have no change log.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::load::one_each;
use super::setup::Setup;
use super::stats::Count;
use super::{Inner, Value};
use crate::breaker::Passage;
use crate::clock::Moment;
use crate::deadline::within;
use crate::entry::Proof;
use crate::{Error, Key, Result, Version, limits};

/// The version that a probe returned, and when the probe started.
pub(super) type Probed = (Option<Version>, Moment);

impl<K: Key, V: Value> Inner<K, V> {
    /// Asks the source for the key's version, in one call with every other key that is waiting, and raises
    /// `proof` if it holds that version. Gives the answer, unless nothing could be learned.
    pub(super) async fn probe(
        self: &Arc<Self>,
        setup: &Setup,
        key: &K,
        proof: &Proof,
    ) -> Option<(Version, Moment)> {
        let held = proof.inputs.version()?;
        let cache = self.clone();
        let run = move |keys| cache.clone().probe_all(keys);
        let probed = self.probes.submit(&self.tasks, key.clone(), limits::BATCH_KEYS, run);
        let probed = within(setup.policy.load_timeout, "waiting for a probe", probed).await;
        let failed = |error: &Error| tracing::debug!(cache = setup.policy.name, %error, "a probe failed");
        let (version, began) = probed.inspect_err(failed).ok()?;
        let version = version?;
        if held == version {
            proof.proved.raise(began);
        }
        Some((version, began))
    }

    async fn probe_all(self: Arc<Self>, keys: Vec<K>) -> Result<Vec<Probed>> {
        let (setup, count) = (self.setup.load_full(), keys.len());
        let began = self.node.follower.clock.now();
        if self.probe_breaker.pass(began) == Passage::Open {
            return Err(Error::Unavailable("probes keep failing".into()));
        }
        self.stats.add(Count::Probes, count);
        let call = AssertUnwindSafe(async {
            match (&self.prober, &setup.query) {
                (Some(prober), _) => prober(keys).await,
                (None, Some(query)) => {
                    let bound = keys.iter().map(|key| Ok(query.bind(&key.to_parts())?.key));
                    query.probe(&bound.collect::<Result<Vec<_>>>()?).await
                }
                (None, None) => Ok(vec![None; count]),
            }
        });
        let call = call
            .catch_unwind()
            .map(|result| one_each(result.map_err(|_| Error::load("the probe panicked"))??, count));
        let versions = within(setup.policy.load_timeout, "the probe", call).await;
        match versions {
            Ok(_) => self.probe_breaker.succeeded(),
            Err(_) => self.probe_breaker.failed(self.node.follower.clock.now()),
        }
        Ok(versions?.into_iter().map(|version| (version, began)).collect())
    }
}
