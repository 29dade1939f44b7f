//! The quick ways to answer: from memory at once, or from memory after one barrier. All else is `read`'s.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::kept::Kept;
use super::loader::Loader;
use super::scope::Scope;
use super::setup::{Basis, Demand, Setup};
use super::{Inner, Value};
use crate::clock::Moment;
use crate::entry::{Content, Need, Proof, Verdict};
use crate::{Key, Outcome, Read, Reason, Result, Tier};

/// What memory lacked for a hit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Lack {
    Entry,
    Barrier,
    Other,
}

impl<K: Key, V: Value> Inner<K, V> {
    /// A read of the value alone.
    #[inline]
    pub(super) async fn get(
        self: &Arc<Self>,
        key: &K,
        loader: impl FnOnce() -> Option<Loader<K, V>>,
    ) -> Result<Option<V>> {
        match self.hit(key, self.at_once(), &Demand::NONE, |_, kept, _| kept.content().value().cloned()) {
            Ok(value) => Ok(value),
            Err(lack) => Ok(self.read_on(key, lack, Demand::NONE, loader()).await?.value),
        }
    }

    /// Answers from memory, where that takes no waiting and no allocation. `watermark` is that of a barrier
    /// which the read has taken, and `answer` is given the entry's age.
    #[inline]
    fn hit<R>(
        &self,
        key: &K,
        (start, watermark): (Moment, Moment),
        demand: &Demand,
        answer: impl FnOnce(&Setup, &Kept<V>, Duration) -> R,
    ) -> Result<R, Lack> {
        if demand.bypass
            || demand.parent.is_some()
            || Scope::is_current()
            || self.node.spawns.include_this_task()
        {
            return Err(Lack::Other);
        }
        let (follower, caught_up) = (&self.node.follower, watermark > start);
        let found = self.memory.get(key, |setup, kept| {
            let by_log = setup.basis == Basis::Log;
            if setup.policy.guard.is_some() || !by_log && !caught_up && follower.may_have_missed() {
                return Err(Lack::Other);
            }
            let need = match by_log && caught_up {
                true => Need { start, at: start.next(), watermark, step: follower.history.step() },
                false => setup.need(&self.node, start, demand),
            };
            match kept.proof.judge(&need, &follower.history) {
                Verdict::Current(proved)
                    if !kept.is_due(setup.policy.refresh_ahead, start) && !kept.awaits_loader() =>
                {
                    let (outcome, reason) = setup.names(kept.content());
                    self.count_read(setup, outcome, reason);
                    Ok(answer(setup, kept, start.since(proved)))
                }
                // A cache that may fall back has its own deadline for the barrier.
                Verdict::Unproved if by_log && setup.policy.grace.is_none() && !follower.is_failing() => {
                    Err(Lack::Barrier)
                }
                _ => Err(Lack::Other),
            }
        });
        found.unwrap_or(Err(Lack::Entry))
    }

    #[inline]
    pub(super) fn count_read(&self, setup: &Setup, outcome: Outcome, reason: Reason) {
        #[cold]
        fn log(cache: &str, outcome: Outcome, reason: Reason) {
            tracing::trace!(cache, %outcome, %reason, "read");
        }
        self.stats.read(Some(outcome));
        if Level::TRACE <= LevelFilter::current() {
            log(&setup.policy.name, outcome, reason);
        }
    }

    /// A hit with its outcome.
    #[inline]
    pub(super) fn full_hit(&self, key: &K, when: (Moment, Moment), demand: &Demand) -> Result<Read<V>, Lack> {
        self.hit(key, when, demand, |setup, kept, age| setup.answer(kept.content(), &kept.proof, age))
    }

    /// The start and the watermark of a read that has only now begun.
    #[inline]
    pub(super) fn at_once(&self) -> (Moment, Moment) {
        (self.node.follower.clock.ceiling(), Moment::NEVER)
    }

    /// Takes the barrier of a read that began at `start`. If that fails, no entry is proved by what it gives.
    pub(super) async fn after_barrier(&self, start: Moment) -> (Moment, Moment) {
        (start, self.node.follower.barrier(start.next()).await.unwrap_or(Moment::NEVER))
    }

    /// The rest of a read that was no hit.
    pub(super) fn read_on<'a>(
        self: &'a Arc<Self>,
        key: &'a K,
        lack: Lack,
        demand: Demand,
        loader: Option<Loader<K, V>>,
    ) -> BoxFuture<'a, Result<Read<V>>> {
        let start = self.node.follower.clock.now();
        // Boxed apart, so that a strict hit makes only the small future below.
        let read = move |demand| {
            Box::pin(async move {
                let mut reader = self.reader(start, demand, loader);
                reader.found_nothing = lack == Lack::Entry;
                self.read(key, &reader).await
            })
        };
        if lack != Lack::Barrier {
            return read(demand);
        }
        Box::pin(async move {
            match self.full_hit(key, self.after_barrier(start).await, &demand) {
                Ok(hit) => Ok(hit),
                Err(_) => read(demand).await,
            }
        })
    }
}

impl Setup {
    #[inline]
    fn names<V>(&self, content: Content<&V>) -> (Outcome, Reason) {
        match content {
            Content::Hidden => (Outcome::NotVisible, Reason::Hidden),
            _ => (Outcome::HitCurrent, self.basis.reason()),
        }
    }

    /// The answer of a memory hit. Other answers start from it.
    #[inline]
    pub(super) fn answer<V: Clone>(&self, content: Content<&V>, proof: &Proof, age: Duration) -> Read<V> {
        let (outcome, reason) = self.names(content);
        let version = proof.inputs.version().filter(|_| outcome != Outcome::NotVisible);
        let mut read = Read {
            value: content.value().cloned(),
            version,
            age,
            ..Read::empty(outcome, Tier::Memory, reason)
        };
        if self.policy.downstream().is_some() {
            read.surrogate_keys =
                proof.inputs.all().flat_map(|dependency| dependency.tag.watches()).collect();
            read.surrogate_keys.sort_unstable();
            read.surrogate_keys.dedup();
        }
        read
    }
}
