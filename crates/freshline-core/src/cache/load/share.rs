//! A job's dealings with the shared tier, whose entries are second-hand and never trusted.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::envelope::Header;
use super::flight::Landed;
use super::job::{Job, Purpose, Results, Seat, Seats};
use super::setup::{Basis, Named, Setup};
use super::stats::Count;
use super::ticket::Progress;
use super::{Inner, Value};
use crate::backend::{Stamp, Stored, Write};
use crate::clock::Moment;
use crate::entry::{Content, Entry, Need, Proof, Verdict};
use crate::inputs::Inputs;
use crate::node::SharedLink;
use crate::{Key, Reason, Result, Tier};

/// After this many locks have passed to others, a waiter loads for itself. A key under constant writes may
/// never bring it a value that is new enough.
const WAITS: usize = 3;
/// How long a load that a loader waits for will wait for another node's lock.
const NESTED_WAIT: Duration = Duration::from_millis(100);
/// How long a load waits to hear of the latest commits. It is right without them, but may be wasted.
const CATCH_UP: Duration = Duration::from_millis(250);

/// What the shared tier had for a key.
pub(super) enum Offer<V> {
    Nothing,
    Stale,
    /// It passes the node's history.
    Entry(Entry<V>),
}

impl<K: Key, V: Value> Inner<K, V> {
    /// Decodes what the tier held when it was `asked`, and checks its stamp against the history.
    pub(super) async fn examine(
        &self,
        setup: &Setup,
        named: &Named,
        stored: Stored,
        asked: Moment,
    ) -> Offer<V> {
        let decoded = match &stored {
            Stored::Nothing => return Offer::Nothing,
            Stored::Unreadable => None,
            Stored::Entry { bytes, remaining } => {
                self.transport.unpack(bytes).map(|parts| (parts, *remaining))
            }
        };
        let ours =
            |header: &Header| header.definition == setup.definition && header.inputs.key == named.inputs.key;
        let Some(((header, content), remaining)) = decoded.filter(|((header, _), _)| ours(header)) else {
            self.stats.add(Count::SharedUnreadable, 1);
            return Offer::Nothing;
        };
        let Header { stamp, inputs, life, .. } = header;
        let follower = &self.node.follower;
        let admitted = self.admit(setup, &stamp, &inputs).filter(|_| named.covered && remaining <= life);
        let Some(step) = admitted else { return self.stale_offer() };
        if follower.log.is_local() && !follower.log.confirms(&stamp.position).await.unwrap_or(false) {
            return self.stale_offer();
        }
        // Counted from when the tier was asked, so the copy runs out no later than the entry does.
        let loaded = asked.plus(remaining).minus(life);
        let longest =
            if matches!(content, Content::Found(_)) { setup.policy.ttl } else { setup.policy.negative_ttl };
        let proved = if setup.basis == Basis::Ttl { loaded } else { Moment::NEVER };
        Offer::Entry(Entry {
            content,
            proof: Proof::new(inputs, proved, loaded.plus(life.min(longest)), step),
        })
    }

    /// Judges a second-hand value that was fetched under `setup`, and gives the step that it is good for.
    pub(super) fn admit(&self, setup: &Setup, stamp: &Stamp, inputs: &Inputs) -> Option<u64> {
        let step = self.node.follower.history.admit(stamp, inputs)?;
        // A reload voids by step, and every stamp passes that. A value that was asked for before a reload and
        // came after it would get a later step, and be served under a definition that it was not made by.
        let is_current =
            std::ptr::eq(&**self.setup.load(), setup) && self.node.has_revisions(inputs.built_from());
        is_current.then_some(step)
    }

    fn stale_offer(&self) -> Offer<V> {
        self.stats.add(Count::SharedStale, 1);
        Offer::Stale
    }

    /// The write that shares `entry`, which began at `began` by the tier's clock and has `life` from then.
    /// A query's entry needs its `row`.
    pub(super) fn write(
        &self,
        setup: &Setup,
        entry: &Entry<V>,
        row: Option<bytes::Bytes>,
        stamp: Stamp,
        began: Duration,
        life: Duration,
    ) -> Option<Write> {
        let (epoch, order) = (stamp.position.epoch, stamp.position.order());
        let header = Header { definition: setup.definition, stamp, inputs: entry.proof.inputs.clone(), life };
        let bytes = self.transport.pack(&setup.policy.name, &header, &entry.content, row)?;
        Some(Write { bytes, epoch, order, began, life })
    }

    /// The shared tier, if this cache's entries may go there.
    pub(super) fn shared(&self, setup: &Setup) -> Option<&SharedLink> {
        self.node.shared.as_ref().filter(|_| setup.policy.is_shared() && self.transport.is_possible())
    }

    pub(super) fn shared_result<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|_| self.stats.add(Count::SharedErrors, 1)).ok()
    }
}

/// A seat that the shared tier has not answered.
struct Open<'a, K, V> {
    seat: &'a Seat<K, V>,
    key: String,
    had_stale: bool,
    /// What the tier last held. It is not decoded or counted again.
    refused: Stored,
    /// The tier's clock at the last claim, with this node's from just after.
    claimed: Option<(Duration, Moment)>,
    won: bool,
}

fn is_same(one: &Stored, other: &Stored) -> bool {
    match (one, other) {
        (Stored::Entry { bytes: one, .. }, Stored::Entry { bytes: other, .. }) => one == other,
        _ => one == other,
    }
}

fn keys<K, V>(open: &[Open<'_, K, V>]) -> Vec<String> {
    open.iter().map(|each| each.key.clone()).collect()
}

impl<K: Key, V: Value> Job<K, V> {
    /// The shared tier, if this job may use it and could prove what it holds.
    pub(super) fn shared_tier(&self) -> Option<&SharedLink> {
        let node = &self.cache.node;
        let provable = match self.setup.basis {
            Basis::Log => !node.follower.is_failing(),
            Basis::Probe => true,
            Basis::Ttl => self.need.at <= self.need.start,
        };
        let wanted = provable && self.purpose != Purpose::Bypass;
        self.cache.shared(&self.setup).filter(|shared| wanted && shared.is_usable())
    }

    /// Lands every seat: from the tier, by a load under the key's lock, or after waiting for its holder.
    pub(super) async fn share<'a>(&self, shared: &SharedLink, seats: Seats<'a, K, V>) {
        let (cache, clock) = (&self.cache, &self.cache.node.follower.clock);
        let open = |seat: &'a Seat<K, V>| Open {
            seat,
            key: self.setup.shared_key(&cache.node, &seat.named),
            had_stale: false,
            refused: Stored::Nothing,
            claimed: None,
            won: false,
        };
        let mut open: Vec<_> = seats.into_iter().map(open).collect();
        let stored = cache.shared_result(shared.get(&keys(&open)).await);
        let answered = stored.is_some();
        self.take_offers(&mut open, stored.unwrap_or_default(), self.scope.ticket.began).await;

        let (owner, load_timeout) = (fastrand::u64(..), self.setup.policy.load_timeout);
        let mut deadline = None;
        let loads = self.setup.query.is_some() || self.loader().is_some();
        if loads && !open.is_empty() && self.scope.ticket.is_provisional() {
            cache.node.follower.start_barrier(self.scope.ticket.began);
        }
        for waits in (0..=WAITS).take_while(|_| answered && loads && shared.is_writable()) {
            if open.is_empty() {
                return;
            }
            let asked = clock.now();
            let Some(claims) = cache.shared_result(shared.claim(&keys(&open), owner, load_timeout).await)
            else {
                break;
            };
            let (now, mut stored) = (clock.now(), Vec::new());
            for (each, claim) in open.iter_mut().zip(claims) {
                (each.claimed, each.won) = (Some((claim.now, now)), claim.won);
                stored.push(claim.stored);
            }
            let taken = self.take_offers(&mut open, stored, asked).await;
            let needless: Vec<_> =
                taken.into_iter().filter(|each| each.won).map(|each| (each.key, None)).collect();
            if !needless.is_empty() {
                cache.shared_result(shared.finish(&needless, owner).await);
            }
            // Its own locks go first, so that no node holds one while it waits for another.
            let deadline = deadline.get_or_insert_with(|| Instant::now() + load_timeout);
            let patient = waits < WAITS && Instant::now() < *deadline;
            let mine = open.extract_if(.., |each| each.won || each.seat.supersedes || !patient).collect();
            self.load_and_share(shared, mine, owner).await;
            tokio::select! {
                biased;
                _ = timeout_at(*deadline, join_all(open.iter().map(|each| shared.wait(&each.key)))) => {}
                () = self.holds_up_a_loader() => *deadline = Instant::now(),
            }
        }
        self.load_and_share(shared, open, owner).await;
    }

    /// Returns once a loader, which holds one of `max_loads`, has waited for this job for a short while.
    /// To wait on could stall both nodes until their loads time out:
    ///   1. on A and on B, outer loads take every permit
    ///   2. on each, another load takes an inner key's lock, and queues for a permit
    ///   3. each node's outer loads read the inner key that the other has locked
    async fn holds_up_a_loader(&self) {
        if self.scope.depth == 0 {
            self.scope.lent.notified().await;
            // The load that follows still borrows the permit.
            self.scope.lent.notify_one();
        }
        sleep(NESTED_WAIT.min(self.setup.policy.load_timeout / 10)).await;
    }

    /// Lands the seats whose stored entry the one rule allows, and gives them back.
    async fn take_offers<'a>(
        &self,
        open: &mut Vec<Open<'a, K, V>>,
        stored: Vec<Stored>,
        asked: Moment,
    ) -> Vec<Open<'a, K, V>> {
        let mut need = self.need;
        if self.setup.basis == Basis::Log && stored.iter().any(|each| matches!(each, Stored::Entry { .. })) {
            self.cache.node.follower.reach(&mut need).await;
        }
        let offers = open.iter_mut().zip(stored).map(|(each, stored)| async move {
            if is_same(&std::mem::replace(&mut each.refused, stored.clone()), &stored) {
                return;
            }
            let (seat, need) = (each.seat, &need);
            let offer = self.cache.examine(&self.setup, &seat.named, stored, asked).await;
            each.had_stale |= matches!(offer, Offer::Stale);
            let Offer::Entry(entry) = offer else { return };
            if self.accepts(seat, &entry, need).await {
                self.land(
                    seat,
                    Ok(Landed { entry, tier: Tier::Shared, storable: true, reason: None, row: None }),
                );
            } else {
                each.had_stale = true;
            }
        });
        join_all(offers).await;
        open.extract_if(.., |each| each.seat.flight.result.initialized()).collect()
    }

    async fn accepts(&self, seat: &Seat<K, V>, entry: &Entry<V>, need: &Need) -> bool {
        let left = entry.proof.expires.since(need.start);
        if self.purpose == Purpose::Refresh && left <= self.setup.policy.refresh_ahead {
            return false;
        }
        if self.setup.basis == Basis::Probe {
            self.cache.probe(&self.setup, &seat.key, &entry.proof).await;
        }
        matches!(entry.proof.judge(need, &self.cache.node.follower.history), Verdict::Current(_))
    }

    /// Takes the ticket again, once the node has heard of what committed before the job began. Otherwise a row
    /// that is read right after its write would be loaded again and again:
    ///   1. the row commits
    ///   2. the ticket is taken, and the load reads the new row
    ///   3. a poll brings the commit, which voids the value here and its stamp on every other node
    async fn renew_ticket(&self) {
        let (node, ticket) = (&self.cache.node, &self.scope.ticket);
        if !ticket.is_provisional() {
            return;
        }
        if !node.follower.is_failing() {
            let patience = CATCH_UP.min(self.setup.policy.load_timeout / 10);
            timeout(patience, node.follower.barrier(ticket.began)).await.ok();
        }
        // The new ticket vouches for all that the job has read so far, so all of that must still hold.
        let progress = Progress::of(node);
        let still_holds = |seat: &Seat<K, V>| {
            self.setup.bind(node, seat.key.to_parts()).is_ok_and(|named| named == seat.named)
                && seat.previous.as_ref().is_none_or(|entry| node.follower.history.spares(&entry.proof))
        };
        let is_same_setup = std::ptr::eq(&**self.cache.setup.load(), &*self.setup);
        ticket.confirm((is_same_setup && self.seats.iter().all(still_holds)).then_some(progress));
    }

    async fn load_and_share(&self, shared: &SharedLink, mut open: Vec<Open<'_, K, V>>, owner: u64) {
        while !open.is_empty() {
            self.renew_ticket().await;
            let seats: Seats<'_, K, V> = open.iter().map(|each| each.seat).collect();
            let mut results = self.load(&seats).await;
            let others = open.split_off(results.len());
            self.publish(shared, std::mem::replace(&mut open, others), &mut results, owner).await;
            self.land_all(&seats, results);
        }
    }

    /// Writes what was loaded to the tier, and frees its locks.
    async fn publish(
        &self,
        shared: &SharedLink,
        open: Vec<Open<'_, K, V>>,
        results: &mut Results<V>,
        owner: u64,
    ) {
        let (mut finished, mut hidden) = (Vec::new(), Vec::new());
        for (each, result) in open.into_iter().zip(results) {
            // If the key has changed, the load may have reached another copy of the database.
            let claimed = each
                .claimed
                .filter(|_| each.key == self.setup.shared_key(&self.cache.node, &each.seat.named));
            let write = result.as_mut().ok().zip(claimed).and_then(|(landed, at)| self.shareable(landed, at));
            if let Ok(landed) = result {
                landed.reason = landed.reason.or(each.had_stale.then_some(Reason::Changed));
                if write.is_none() && matches!(landed.entry.content, Content::Hidden) {
                    hidden.push(each.key.clone());
                }
            }
            if write.is_some() || each.won {
                finished.push((each.key, write));
            }
        }
        if !hidden.is_empty() && shared.is_writable() {
            self.cache.shared_result(shared.remove(&hidden).await);
        }
        if !finished.is_empty() && shared.is_usable() {
            self.cache.shared_result(shared.finish(&finished, owner).await);
        }
    }

    fn shareable(&self, landed: &mut Landed<V>, (began, claimed): (Duration, Moment)) -> Option<Write> {
        let row = landed.row.take();
        let (entry, history) = (&landed.entry, &self.cache.node.follower.history);
        let life = entry.proof.expires.since(claimed);
        if !landed.storable
            || entry.proof.inputs.is_private()
            || life < Duration::from_millis(1)
            || !history.spares(&entry.proof)
        {
            return None;
        }
        let stamp = self.scope.ticket.stamp(&entry.proof.inputs)?;
        self.cache.write(&self.setup, entry, row, stamp, began, life)
    }
}
