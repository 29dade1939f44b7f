//! The opt-in answers that step outside the promise: `stale_if_error`, `soft_timeout` and `on_error`.

use std::pin::pin;
use std::sync::Arc;

use super::read::Reader;
use super::setup::{Basis, Setup};
use super::{Inner, Value};
use crate::clock::Moment;
use crate::{Error, Key, OnError, Outcome, Read, Reason, Result, Tier};

impl<K: Key, V: Value> Inner<K, V> {
    pub(super) async fn obtain_leniently(
        self: &Arc<Self>,
        key: &K,
        reader: &Reader<K, V>,
    ) -> Result<Read<V>> {
        let (setup, config) = (&reader.setup, &reader.setup.policy.config);
        let mut obtain = pin!(self.obtain(key, reader));
        let in_time = match config.soft_timeout {
            Some(soft) => tokio::time::timeout(soft.0, &mut obtain).await.ok(),
            None => Some((&mut obtain).await),
        };
        let result = match in_time {
            Some(result) => result,
            None => match self.stale(key, setup, Reason::LoadSlow) {
                Some(stale) => return Ok(stale),
                None => obtain.await,
            },
        };
        if !matches!(result, Err(Error::Unavailable(_) | Error::Load(_))) {
            return result;
        }
        let stale = config.stale_if_error.and_then(|_| self.stale(key, setup, Reason::LoadFailed));
        let empty = config.on_error.filter(|choice| *choice == OnError::Empty);
        let empty = empty.map(|_| Read::empty(Outcome::Degraded, Tier::Source, Reason::LoadFailed));
        stale.or(empty).map_or(result, Ok)
    }

    /// The stored entry, if it merely ran out, not long ago, and is not known to have changed.
    fn stale(&self, key: &K, setup: &Setup, reason: Reason) -> Option<Read<V>> {
        let (follower, grace) = (&self.node.follower, setup.policy.grace?);
        let now = follower.clock.now();
        let watermark = if setup.basis == Basis::Log { follower.watermark() } else { Moment::NEVER };
        let read = self.memory.get(key, |_, kept| {
            let proof = &kept.proof;
            let proved = proof.proved.get().max(watermark);
            let ran_out = proof.expires.min(proved.plus(setup.policy.bound()));
            (follower.history.spares(proof) && now < ran_out.plus(grace))
                .then(|| setup.answer(kept.content(), proof, now.since(proved)))
        });
        read.flatten().map(|read| match read.outcome {
            Outcome::NotVisible => read,
            _ => Read { outcome: Outcome::StaleServed, reason, ..read },
        })
    }
}
