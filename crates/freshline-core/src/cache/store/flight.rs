//! Single-flight: one load for each key, which other reads may join.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::SetOnce;

use super::job::{Job, Purpose, Seat};
use super::kept::Kept;
use super::read::Reader;
use super::scope::Scope;
use super::stats::Count;
use super::{Inner, Value};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::inputs::Inputs;
use crate::{Error, Key, Reason, Result, Tier};

/// How long a key that failed twice in a row gives its error again without a load.
const ERROR_KEPT: Duration = Duration::from_millis(250);
/// Failures further apart than this are not in a row.
const FAILURE_KEPT: Duration = Duration::from_secs(5);
const FAILURES_PER_SHARD: usize = 1024;

pub(super) struct Flight<V> {
    pub(super) scope: Arc<Scope>,
    /// What the key was known to depend on before the load.
    pub(super) inputs: Inputs,
    pub(super) result: SetOnce<Result<Landed<V>>>,
}

/// An entry that a read has in hand.
#[derive(Debug, Clone)]
pub(super) struct Landed<V> {
    pub(super) entry: Entry<V>,
    pub(super) tier: Tier,
    /// False if a change to it could go unheard. It then serves only reads that began before its load.
    pub(super) storable: bool,
    /// Why a load was needed, where the load knows better than its reader.
    pub(super) reason: Option<Reason>,
    /// The text that a query's value was decoded from, until it has been shared.
    pub(super) row: Option<Bytes>,
}

#[derive(Debug)]
pub(super) struct Failure {
    error: Error,
    at: Moment,
    repeated: bool,
}

pub(super) enum Boarding<V> {
    /// The load is this read's own, so its result needs no judging.
    Started(Arc<Flight<V>>),
    Joined(Arc<Flight<V>>),
    /// Another entry has landed since the read looked.
    LookAgain,
}

/// What a read brings to the key's flight.
#[derive(Debug, Clone, Copy)]
pub(super) struct Arrival {
    /// The expiry of the entry that it looked at and could not use, which tells that entry from a newer one.
    pub(super) seen: Option<Moment>,
    pub(super) may_join: bool,
}

impl<K: Key, V: Value> Inner<K, V> {
    /// Joins the key's flight, or starts one.
    pub(super) fn board(
        self: &Arc<Self>,
        key: &K,
        reader: &Reader<K, V>,
        arrival: Arrival,
    ) -> Result<Boarding<V>> {
        if let Some(batch) = &reader.batch {
            return batch
                .lock()
                .get_or_insert_with(|| Job::new(self, reader, reader.purpose))
                .seat(key, arrival);
        }
        let mut job = Job::new(self, reader, reader.purpose);
        let boarding = job.seat(key, arrival);
        job.launch(&self.tasks);
        boarding
    }

    /// Reloads a key in the background, unless that is under way.
    pub(super) fn refresh(self: &Arc<Self>, key: &K, reader: &Reader<K, V>, expires: Moment) {
        let mut job = Job::new(self, reader, Purpose::Refresh);
        if let Ok(Boarding::Started(_)) = job.seat(key, Arrival { seen: Some(expires), may_join: true }) {
            self.stats.add(Count::Refreshes, 1);
            job.launch(&self.tasks);
        }
    }
}

impl<K: Key, V: Value> Job<K, V> {
    /// Takes `key` into this job, unless another flight will do.
    fn seat(&mut self, key: &K, Arrival { seen, may_join }: Arrival) -> Result<Boarding<V>> {
        let (cache, ticket) = (&self.cache, &self.scope.ticket);
        let named = self.setup.bind(&cache.node, key.to_parts())?;
        let flight = || {
            Arc::new(Flight {
                scope: self.scope.clone(),
                inputs: named.inputs.clone(),
                result: SetOnce::new(),
            })
        };
        let (mut previous, mut supersedes, mut retries) = (None, false, false);
        let flight = if self.purpose == Purpose::Bypass {
            flight()
        } else {
            let mut shard = cache.memory.lock(key);
            let stored = shard.peek(key);
            if may_join && stored.map(|entry| entry.proof.expires) != seen {
                return Ok(Boarding::LookAgain);
            }
            if let Some(running) = shard.flights.get(key) {
                let theirs = &running.scope.ticket;
                let surely_serves = theirs.began >= self.need.at && theirs.step() >= self.need.step;
                let is_untouched = || !cache.node.follower.history.touched(&running.inputs, theirs.step());
                let may_serve = || named.covered && (theirs.is_provisional() || is_untouched());
                if may_join && (surely_serves || may_serve()) {
                    return Ok(Boarding::Joined(running.clone()));
                }
                supersedes = true;
            }
            if let Some(failure) = shard.failures.get(key) {
                let age = ticket.began.since(failure.at);
                if failure.repeated && age < ERROR_KEPT {
                    return Err(failure.error.clone());
                }
                retries = age < FAILURE_KEPT;
            }
            if self.setup.query.is_none() {
                // A voided entry may be wrong although its version is not: versions restart.
                let may_stand = |entry: &&Kept<V>| {
                    entry.proof.inputs.version().is_some() && cache.node.follower.history.spares(&entry.proof)
                };
                previous = stored.filter(may_stand).map(|kept| Box::new(kept.entry()));
            }
            let flight = flight();
            shard.flights.insert(key.clone(), flight.clone());
            flight
        };
        let seat = Seat { key: key.clone(), named, flight: flight.clone(), previous, supersedes, retries };
        self.seats.push(seat);
        Ok(Boarding::Started(flight))
    }

    /// Ends a flight: stores its result if it is still the key's newest, and hands it to all who wait.
    pub(super) fn land(&self, seat: &Seat<K, V>, result: Result<Landed<V>>) {
        let (cache, key, policy) = (&self.cache, &seat.key, &self.setup.policy);
        if self.purpose != Purpose::Bypass {
            let storable = result.as_ref().ok().filter(|landed| landed.storable);
            let kept = storable.map(|landed| {
                Kept::new::<K>(
                    &landed.entry,
                    &seat.named.parts,
                    policy.refresh_ahead,
                    self.scope.ticket.began,
                )
            });
            let mut shard = cache.memory.lock(key);
            if shard.flights.get(key).is_some_and(|newest| Arc::ptr_eq(newest, &seat.flight)) {
                shard.flights.remove(key);
                shard.failures.remove(key);
                match (kept, &result) {
                    (Some(kept), _) => cache.stats.inserted(shard.insert(key, kept)),
                    (None, Ok(_)) => shard.remove(key),
                    (None, Err(Error::Miss(_))) => {}
                    (None, Err(error)) => {
                        if shard.failures.len() >= FAILURES_PER_SHARD {
                            shard.failures.clear();
                        }
                        let at = cache.node.follower.clock.now();
                        shard.failures.insert(
                            key.clone(),
                            Failure { error: error.clone(), at, repeated: seat.retries },
                        );
                    }
                }
            }
        }
        seat.flight.result.set(result).ok();
    }
}
