//! The read path: look in memory, get a proof, or load.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;

use super::flight::{Arrival, Boarding, Flight, Landed};
use super::hit::Lack;
use super::job::{Job, Purpose};
use super::loader::Loader;
use super::scope::{InnerRead, Scope};
use super::setup::{Basis, Demand, Setup};
use super::stats::Count;
use super::{Inner, Value};
use crate::clock::Moment;
use crate::entry::{Need, Proof, Verdict};
use crate::sync::Mutex;
use crate::{Error, Key, OnError, Outcome, Read, Reason, Result, Tier, limits};

/// After joining this many loads in vain, a read starts its own.
const JOINS: usize = 2;

/// What the keys of one call share.
pub(super) struct Reader<K: Key, V: Value> {
    pub(super) setup: Arc<Setup>,
    pub(super) demand: Demand,
    pub(super) need: Need,
    pub(super) purpose: Purpose,
    /// The call's own loader, in place of the cache's.
    pub(super) loader: Option<Loader<K, V>>,
    /// The loader that makes this read.
    pub(super) parent: Option<Arc<Scope>>,
    /// The loaders that may have spawned the task of this read, if it has no parent.
    pub(super) possible_parents: Vec<Arc<Scope>>,
    /// Gathers the loads that the keys start, to make one job of them.
    pub(super) batch: Option<Mutex<Option<Job<K, V>>>>,
    /// Memory has just been asked, and had no entry.
    pub(super) found_nothing: bool,
}

/// What a read found in memory.
enum Look<V> {
    Current(Read<V>),
    Nothing,
    Refused(Verdict, Proof),
}

impl<K: Key, V: Value> Inner<K, V> {
    pub(super) fn reader(
        &self,
        start: Moment,
        mut demand: Demand,
        loader: Option<Loader<K, V>>,
    ) -> Reader<K, V> {
        let setup = self.setup.load_full();
        let parent = demand.parent.clone().filter(|parent| !parent.has_ended()).or_else(Scope::current);
        let mut possible_parents = Vec::new();
        if parent.is_none() && self.node.spawns.include_this_task() {
            // A crowd of tasks that read one cache is far more common than a loader that spawns one to read its
            // own, and would tie that cache's keys to each other.
            possible_parents = self.node.spawns.loaders_of_this_task();
            possible_parents.retain(|loader| loader.cache != setup.tag_id);
        }
        if loader.is_some() && !self.is_given_loaders.load(Ordering::Relaxed) {
            self.is_given_loaders.store(true, Ordering::Relaxed);
        }
        // An outer value is proved as of its load's start, so all that goes into it must be too.
        let start = parent.as_ref().map_or(start, |parent| parent.ticket.began);
        if parent.is_some() {
            demand.bound = Duration::ZERO;
        }
        let may_be_nested = !possible_parents.is_empty() && setup.basis == Basis::Log;
        let need = setup.need(&self.node, start, if may_be_nested { &Demand::STRICT } else { &demand });
        let purpose = if demand.bypass { Purpose::Bypass } else { Purpose::Read };
        Reader {
            setup,
            demand,
            need,
            purpose,
            loader,
            parent,
            possible_parents,
            batch: None,
            found_nothing: false,
        }
    }

    /// Tells the loaders that made this read, or may have, what their values now depend on.
    fn pass_on(&self, reader: &Reader<K, V>, read: InnerRead<'_>) {
        reader.parent.iter().for_each(|parent| parent.end_read(&reader.setup, read));
        for loader in &reader.possible_parents {
            loader.allow_for(&reader.setup, read, self.node.watches_tables);
        }
    }

    /// Reads many keys with one barrier, and their loads in as few calls as the loader allows.
    pub(super) async fn read_many(self: &Arc<Self>, keys: &[K], demand: Demand) -> Vec<Result<Read<V>>> {
        let start = self.node.follower.clock.now();
        let hit = |key, when| self.full_hit(key, when, &demand).map(Ok);
        let when = (start, self.node.follower.look_once(start).await);
        let mut reads: Vec<_> = keys.iter().map(|key| hit(key, when)).collect();
        let mut rest: Vec<usize> = (0..keys.len()).filter(|index| reads[*index].is_err()).collect();
        // With a miss among them, its load and the barrier run side by side below.
        if !rest.is_empty() && rest.iter().all(|index| matches!(reads[*index], Err(Lack::Barrier))) {
            let when = self.after_barrier(start).await;
            rest.retain(|index| {
                reads[*index] = hit(&keys[*index], when);
                reads[*index].is_err()
            });
        }
        for chunk in rest.chunks(limits::BATCH_KEYS) {
            let mut reader = self.reader(start, demand.clone(), None);
            reader.batch = (!matches!(self.loader, Some(Loader::One(_)))).then(Mutex::default);
            let mut all = pin!(join_all(chunk.iter().map(|index| self.read(&keys[*index], &reader))));
            let results = std::future::poll_fn(|context| {
                let poll = all.as_mut().poll(context);
                if let Some(job) = reader.batch.as_ref().and_then(|batch| batch.lock().take()) {
                    job.launch(&self.tasks);
                }
                poll
            });
            chunk.iter().zip(results.await).for_each(|(index, result)| reads[*index] = Ok(result));
        }
        reads.into_iter().flatten().collect()
    }

    /// One whole read, with its guard and its opt-in fallbacks.
    pub(super) async fn read(self: &Arc<Self>, key: &K, reader: &Reader<K, V>) -> Result<Read<V>> {
        let setup = &reader.setup;
        let result = async {
            if let Some(parent) = &reader.parent {
                parent.begin_read(self.node.id, setup.basis, self.node.watches_tables)?;
            }
            if setup.policy.guard.is_some()
                && !reader.demand.unguarded
                && !Box::pin(self.ask_guard(key, reader)).await?
            {
                self.pass_on(reader, InnerRead::Refusal);
                return Ok(Read::empty(Outcome::NotVisible, Tier::Memory, Reason::Guard));
            }
            let Demand { bound, after, bypass, .. } = &reader.demand;
            let lenient =
                setup.policy.grace.is_some() || setup.policy.config.on_error == Some(OnError::Empty);
            if lenient && *bound == Duration::MAX && after.is_none() && !bypass && reader.parent.is_none() {
                return Box::pin(self.obtain_leniently(key, reader)).await;
            }
            self.obtain(key, reader).await
        };
        let result = result.await.map_err(|error| setup.policy.blame(error));
        // A parent's read that never ends stays unaccounted for by itself.
        let kept_promise = |read: &Read<V>| !matches!(read.outcome, Outcome::StaleServed | Outcome::Degraded);
        if reader.parent.is_none() && !result.as_ref().is_ok_and(kept_promise) {
            self.pass_on(reader, InnerRead::Unaccountable);
        }
        match &result {
            Ok(read) => self.count_read(setup, read.outcome, read.reason),
            // For a cache whose callers compute its values, this is the ordinary miss.
            Err(Error::Miss(_)) => self.count_read(setup, Outcome::MissBuilt, Reason::NotStored),
            Err(_) => self.stats.read(None),
        }
        result
    }

    /// Gets an answer that keeps the promise.
    pub(super) async fn obtain(self: &Arc<Self>, key: &K, reader: &Reader<K, V>) -> Result<Read<V>> {
        let (follower, mut need) = (&self.node.follower, reader.need);
        let mut reason = if reader.demand.bypass { Reason::Bypassed } else { Reason::NotStored };
        let (mut tried_proof, mut joins) = (false, 0);
        if reader.setup.basis != Basis::Log && follower.is_unawaited() {
            if follower.may_have_missed() {
                // These caches do not need the log, so they answer even if the poll fails.
                follower.reach(&mut Need { at: need.start.next(), ..need }).await;
            }
            need.step = follower.history.step();
        }
        let mut found_nothing = reader.found_nothing;
        loop {
            let skips = std::mem::take(&mut found_nothing) || reader.demand.bypass;
            let look = if skips { Look::Nothing } else { self.look(key, reader, &need) };
            let seen = match look {
                Look::Current(read) => return Ok(read),
                Look::Nothing => None,
                Look::Refused(Verdict::Unproved, proof) if !tried_proof => {
                    tried_proof = true;
                    if !self.prove(key, &proof, &reader.setup, &mut need).await {
                        reason = Reason::Changed;
                    }
                    continue;
                }
                Look::Refused(verdict, proof) => {
                    reason = match verdict {
                        Verdict::Changed => Reason::Changed,
                        Verdict::Expired => Reason::Expired,
                        Verdict::Unproved | Verdict::Current(_) => Reason::Unproved,
                    };
                    if verdict == Verdict::Changed {
                        follower.timeline.note_read(&proof.inputs);
                    }
                    Some(proof.expires)
                }
            };
            let (flight, own) = match self.board(key, reader, Arrival { seen, may_join: joins < JOINS })? {
                Boarding::Started(flight) => (flight, true),
                Boarding::Joined(flight) => (flight, false),
                Boarding::LookAgain => {
                    tried_proof = false;
                    continue;
                }
            };
            // An older load may have been overtaken by a commit that this node has not heard of. Learn that
            // first, and not after waiting for it.
            let is_older = flight.scope.ticket.began < need.at && need.watermark < need.at;
            if !own && is_older && reader.setup.basis == Basis::Log && follower.reach(&mut need).await {
                continue;
            }
            match self.wait(&flight, reader).await {
                Ok(landed) if own || self.may_take(key, landed, &reader.setup, &mut need).await => {
                    self.stats.add(Count::Joined, usize::from(!own));
                    return Ok(self.deliver(landed, reader, reason));
                }
                Err(Error::Miss(_)) if !own && reader.loader.is_some() => joins += 1,
                Err(error) => return Err(error),
                Ok(_) => joins += 1,
            }
        }
    }

    fn look(self: &Arc<Self>, key: &K, reader: &Reader<K, V>, need: &Need) -> Look<V> {
        let (setup, mut due, mut awaits_loader) = (&reader.setup, None, false);
        let look =
            self.memory.get(key, |_, kept| match kept.proof.judge(need, &self.node.follower.history) {
                Verdict::Current(proved) => {
                    due = kept.is_due(setup.policy.refresh_ahead, need.start).then_some(kept.proof.expires);
                    awaits_loader = kept.awaits_loader();
                    self.pass_on(reader, InnerRead::Entry(&kept.proof));
                    Look::Current(setup.answer(kept.content(), &kept.proof, need.start.since(proved)))
                }
                verdict => Look::Refused(verdict, kept.proof.clone()),
            });
        if let Some(expires) = due {
            self.refresh(key, reader, expires);
        } else if awaits_loader && let Some(loader) = &reader.loader {
            self.memory.lock(key).lend(key, Some(loader.clone()));
        }
        look.unwrap_or(Look::Nothing)
    }

    /// Seeks a proof for an unproved entry, by barrier or by probe. Gives false if it is known to be wrong.
    pub(super) async fn prove(
        self: &Arc<Self>,
        key: &K,
        proof: &Proof,
        setup: &Setup,
        need: &mut Need,
    ) -> bool {
        if setup.basis == Basis::Log {
            self.node.follower.reach(need).await;
        }
        if setup.basis != Basis::Probe {
            return true;
        }
        let Some((version, began)) = self.probe(setup, key, proof).await else { return true };
        let mut shard = self.memory.lock(key);
        match shard.peek(key).map(|entry| &entry.proof) {
            Some(stored) if stored.inputs.version().as_ref() == Some(&version) => stored.proved.raise(began),
            // Gone, so that no fallback can serve it.
            Some(stored) if stored.proved.get() < began => shard.remove(key),
            _ => {}
        }
        proof.inputs.version() == Some(version)
    }

    async fn wait<'a>(&self, flight: &'a Flight<V>, reader: &Reader<K, V>) -> Result<&'a Landed<V>> {
        let waiting = reader.parent.as_ref().map(|parent| parent.wait_for(&flight.scope, &self.node.waits));
        let _waiting = waiting.transpose()?;
        flight.result.wait().await.as_ref().map_err(Error::clone)
    }

    /// Whether the one rule lets a read take the result of another's load.
    async fn may_take(self: &Arc<Self>, key: &K, landed: &Landed<V>, setup: &Setup, need: &mut Need) -> bool {
        let (proof, history) = (&landed.entry.proof, &self.node.follower.history);
        if !landed.storable {
            return proof.proved.get() > need.start;
        }
        if proof.judge(need, history) == Verdict::Unproved {
            self.prove(key, proof, setup, need).await;
        }
        matches!(proof.judge(need, history), Verdict::Current(_))
    }

    fn deliver(&self, landed: &Landed<V>, reader: &Reader<K, V>, reason: Reason) -> Read<V> {
        let (entry, need) = (&landed.entry, &reader.need);
        self.pass_on(
            reader,
            if landed.storable { InnerRead::Entry(&entry.proof) } else { InnerRead::Unaccountable },
        );
        let age = need.start.since(entry.proof.proved.get().max(need.at));
        let mut read = reader.setup.answer(entry.content.as_ref(), &entry.proof, age);
        read.tier = landed.tier;
        if read.outcome == Outcome::NotVisible {
            return read;
        }
        if landed.tier == Tier::Shared {
            self.stats.add(Count::SharedHits, 1);
            return read;
        }
        read.reason = landed.reason.filter(|_| reason == Reason::NotStored).unwrap_or(reason);
        read.outcome = match read.reason {
            Reason::Changed | Reason::Expired | Reason::Unproved => Outcome::StaleRebuilt,
            _ => Outcome::MissBuilt,
        };
        read
    }
}
