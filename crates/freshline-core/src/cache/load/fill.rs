//! Values that a client computes. Its miss hands out a stamp, and the fill is judged by that stamp like any
//! second-hand value.

use std::time::Duration;

use super::job::{Job, Results, Seat};
use super::kept::Kept;
use super::setup::Basis;
use super::{Inner, Value};
use crate::clock::Moment;
use crate::entry::{Content, Entry, Proof};
use crate::token::{Claim, Missed};
use crate::{Error, Key, Result, Tag, Token};

impl<K: Key, V: Value> Job<K, V> {
    /// The result of a job with no loader.
    pub(super) async fn miss(&self, seats: &[&Seat<K, V>]) -> Results<V> {
        let follower = &self.cache.node.follower;
        // Any stamp from before the client's work is safe. A recent one spares it a needless refusal.
        follower.try_catch_up().await;
        let (reached, at) = (follower.history.reached(), follower.clock.wall().as_millis() as u64);
        let schema = reached.as_ref().map_or(0, |reached| reached.schema());
        let token = |seat: &&Seat<K, V>| {
            let inputs = &seat.named.inputs;
            let miss = Some(Missed { key: inputs.key, definition: self.setup.definition, at, schema });
            Token(reached.as_ref().map(|reached| Claim { stamp: reached.stamp(inputs), miss }))
        };
        seats.iter().map(|seat| Err(Error::Miss(Box::new(token(seat))))).collect()
    }
}

impl<K: Key, V: Value> Inner<K, V> {
    pub(super) async fn fill(&self, key: &K, content: Content<V>, token: Token, tags: &[Tag]) -> Result<()> {
        let (node, follower) = (&self.node, &self.node.follower);
        follower.catch_up().await?;
        let (step, setup) = (follower.history.step(), self.setup.load_full());
        let (mut named, policy) = (setup.bind(node, key.to_parts())?, &setup.policy);
        if setup.query.is_some() || setup.basis == Basis::Probe {
            return Err(Error::Input(
                "it has a query or a probe, so it loads its own values and takes no fill".into(),
            ));
        }
        if setup.basis == Basis::Log
            && node.watches_tables
            && policy.config.depends_on.is_none()
            && tags.is_empty()
        {
            return Err(Error::Config(
                "a filled value must say what it is made from: set depends_on, or give tags with the fill"
                    .into(),
            ));
        }
        if policy.downstream().is_some() && !tags.is_empty() {
            return Err(Error::Input(
                "a CDN is purged only for what is in depends_on: list these tags there, or remove downstream"
                    .into(),
            ));
        }
        let refuse =
            |cause: &str| Error::Conflict(format!("{cause}: read again, and compute with the new token"));
        let is_ours = |miss: &Missed| miss.key == named.inputs.key && miss.definition == setup.definition;
        let (mut stamp, miss) = match token.0 {
            Some(Claim { stamp, miss: Some(miss) }) if is_ours(&miss) => (stamp, miss),
            _ => return Err(refuse("the token did not come from a miss of this key")),
        };
        if !tags.is_empty() {
            let mut learned = Vec::new();
            named.covered &= setup.learn(node, tags, &mut learned)?;
            setup.extend(node, &mut named.inputs, learned);
            // With the same schema as at the miss, today's fingerprints are those that the stamp would have had.
            if let Some(reached) = follower.history.reached().filter(|it| it.schema() == miss.schema) {
                stamp.relations = reached.stamp(&named.inputs).relations;
            }
        }
        let vouched = follower.history.reaches(&stamp.position)
            && follower.log.confirms(&stamp.position).await?
            && follower.history.admit(&stamp, &named.inputs).is_some();
        if !vouched || !named.covered {
            return Err(refuse(
                "something that the value depends on has changed since its miss, or may have",
            ));
        }

        let (now, age) =
            (follower.clock.now(), follower.clock.wall().saturating_sub(Duration::from_millis(miss.at)));
        let life = setup.life(matches!(content, Content::Found(_)));
        if age >= life {
            return Err(refuse("the value would have run out already, since its TTL runs from its miss"));
        }
        let proved = if setup.basis == Basis::Ttl { now.minus(age) } else { Moment::NEVER };
        let entry =
            Entry { content, proof: Proof::new(named.inputs.clone(), proved, now.plus(life - age), step) };
        let kept = Kept::new::<K>(&entry, &named.parts, Duration::ZERO, now);
        {
            let mut shard = self.memory.lock(key);
            let is_newer = |stored: &Proof| stored.proved.get() > proved && stored.expires > now;
            if !shard
                .peek(key)
                .is_some_and(|stored| is_newer(&stored.proof) && follower.history.spares(&stored.proof))
            {
                self.stats.inserted(shard.insert(key, kept));
            }
        }
        if let Some(shared) = self.shared(&setup).filter(|shared| shared.is_writable()) {
            let (keys, owner) = ([setup.shared_key(node, &named)], fastrand::u64(..));
            let claims = self.shared_result(shared.claim(&keys, owner, policy.load_timeout).await);
            if let (Some([claim]), [key]) = (claims.as_deref(), keys) {
                let began = claim.now.saturating_sub(age + follower.clock.now().since(now));
                self.shared_result(
                    shared
                        .finish(&[(key, self.write(&setup, &entry, None, stamp, began, life))], owner)
                        .await,
                );
            }
        }
        Ok(())
    }
}
