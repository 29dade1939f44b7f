//! Polls the log, on a timer and whenever a read wants a barrier, and applies what it says.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::pace::{LONGEST_POLL, Pace};
use super::{Follower, Reached};
use crate::backend::{Change, NodeId, Poll, Relations};
use crate::clock::Moment;
use crate::deadline::{CALL, within};
use crate::{Error, Event, Result};

const REGISTER_RETRY: Duration = Duration::from_secs(1);
const LINGER: Duration = Duration::from_micros(30);

/// A message from another node that came by the log.
#[derive(Debug)]
pub(crate) enum Heard {
    /// A settle wants to see this node's position in the registry.
    Settle,
    /// An operator asks this.
    Question(String),
}

impl Heard {
    pub(crate) const SETTLE: &str = "@freshline:settle";
    pub(crate) const QUESTION: &str = "@freshline:ask";

    fn from(change: &Change) -> Option<Self> {
        match change.tag.table_name() {
            Self::SETTLE => Some(Self::Settle),
            Self::QUESTION => Some(Self::Question(change.tag.column_and_value()?.1.to_owned())),
            _ => None,
        }
    }
}

/// A poll that has ended.
struct Ended {
    sent: Moment,
    took: Duration,
    from: Option<Arc<Reached>>,
    /// It was sent while another ran.
    is_extra: bool,
    result: Result<Poll>,
}

struct Poller<'a> {
    follower: &'a Follower,
    heard: mpsc::Sender<Heard>,
    pace: Pace,
    /// When the last poll whose result was taken was sent.
    taken: Moment,
    /// A poll showed that the node's registration no longer stands.
    is_dropped: bool,
    register_after: Instant,
    /// As the last applied poll gave them.
    relations: Arc<Relations>,
}

impl Poller<'_> {
    async fn run(mut self) {
        let follower = self.follower;
        let (mut running, mut timer) = (FuturesUnordered::new(), pin!(sleep_until(Instant::now())));
        loop {
            if running.is_empty() && std::mem::take(&mut self.is_dropped) {
                follower.deregister().await;
            }
            // The registry is only written while no poll runs, so polls stop overlapping until that is done.
            let may_send =
                running.is_empty() || !(follower.is_local || self.is_dropped || self.may_register());
            let wanted = may_send && follower.waiters.need_poll(!running.is_empty());
            let (due, mut now) = (self.pace.due(running.len(), wanted), Instant::now());
            if due.is_some_and(|due| due <= now) {
                if running.is_empty() && self.may_register() {
                    self.register().await;
                    now = Instant::now();
                }
                self.pace.sent(now);
                running.push(follower.send(self.pace.patience, now, !running.is_empty()));
                continue;
            }
            // Under barriers the timer is left alone until it fires: moving it costs more than a wake-up.
            if let Some(due) = due.filter(|due| timer.is_elapsed() || timer.deadline() > *due) {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                Some(ended) = running.next() => {
                    let crowd = follower.waiters.count();
                    self.take(ended);
                    self.linger(crowd).await;
                }
                () = follower.waiters.wake.notified() => {}
                () = &mut timer, if due.is_some() => {}
            }
        }
    }

    /// Lets a `crowd` of tasks that was just woken ask again, for as long as they keep coming. Sent at once, the
    /// next poll would serve the first few, and the others would wait for two.
    async fn linger(&self, crowd: usize) {
        // A turn of the scheduler costs a lone reader more than it can gain.
        if crowd <= 1 && !self.follower.waiters.need_poll(false) {
            return;
        }
        let (until, mut before) = (Instant::now() + LINGER, 0);
        loop {
            tokio::task::yield_now().await;
            let waiting = self.follower.waiters.count();
            if waiting >= crowd || waiting == before || Instant::now() >= until {
                return;
            }
            before = waiting;
        }
    }

    fn may_register(&self) -> bool {
        let follower = self.follower;
        follower.member().is_none()
            && follower.lacks_lease()
            // Only the polls on both sides of a registration show which epoch it was made in.
            && follower.watermark() != Moment::NEVER
            && Instant::now() >= self.register_after
    }

    async fn register(&mut self) {
        let Some(registry) = self.follower.log.registry() else { return };
        // A new id each time: whoever expelled the last one may still delete its row.
        let member = NodeId(fastrand::u64(..));
        // Kept even if the call fails, since the row may exist all the same. The next poll tells.
        self.follower.status.lock().member = Some(member);
        if let Err(error) = within(CALL, "registering", registry.register(member)).await {
            tracing::warn!(%error, "cannot register, so bounded reads take barriers");
            self.register_after = Instant::now() + REGISTER_RETRY;
        }
    }

    fn take(&mut self, Ended { sent, took, from, is_extra, result }: Ended) {
        let follower = self.follower;
        if sent < self.taken {
            return;
        }
        match result {
            Ok(mut poll) => {
                let is_overtaken =
                    from.as_ref().map(Arc::as_ptr) != follower.history.reached().as_ref().map(Arc::as_ptr);
                if is_overtaken && !follower.history.rebase(&mut poll) {
                    return;
                }
                poll.registered &=
                    from.as_ref().is_some_and(|from| from.position.epoch == poll.position.epoch);
                self.is_dropped |= !poll.registered && follower.member().is_some();
                // No entry depends on this tag. It has the effect of a gap in the log.
                if poll.changes.iter().any(|change| change.tag.table_name() == Event::EVERYTHING) {
                    poll.floor = Some(poll.position.clone());
                    poll.changes.clear();
                }
                self.apply(&poll, sent);
                self.pace.answered(took, poll.lease);
                self.note(&poll, from.is_some());
            }
            // It needed a connection of its own, which a healthy log may refuse.
            Err(_) if is_extra && !follower.is_failing() => {
                return self.pace.stop_overlapping(Instant::now());
            }
            Err(error) => {
                if !follower.failing.swap(true, Ordering::AcqRel) {
                    tracing::warn!(%error, "the change log does not answer, so reads go to the source");
                }
                follower.status.lock().failure = Some(error);
                self.pace.failed(took, Instant::now());
            }
        }
        self.taken = sent;
        follower.waiters.poll_ended(sent);
    }

    fn apply(&self, poll: &Poll, sent: Moment) {
        let follower = self.follower;
        let published = (!poll.changes.is_empty()).then(SystemTime::now);
        follower.history.apply(poll);
        if poll.registered {
            follower.leased.set(sent);
        }
        follower.leased_until.set(if poll.registered { sent.plus(poll.lease) } else { Moment::NEVER });
        follower.cursor.store(poll.cursor, Ordering::Release);
        follower.watermark.set(sent);

        // A full channel loses a message: a settle then waits out the lease, and an operator asks again.
        if poll.floor.is_some() {
            self.heard.try_send(Heard::Settle).ok();
        } else if let Some(published) = published {
            follower
                .timeline
                .record(poll.changes.iter().filter(|change| Heard::from(change).is_none()), published);
            let (settles, questions): (Vec<_>, _) =
                poll.changes.iter().filter_map(Heard::from).partition(|each| matches!(each, Heard::Settle));
            for message in settles.into_iter().take(1).chain(questions) {
                self.heard.try_send(message).ok();
            }
        }
    }

    /// Tells operators.
    fn note(&mut self, poll: &Poll, had_position: bool) {
        let mut status = self.follower.status.lock();
        if self.follower.failing.swap(false, Ordering::AcqRel) {
            tracing::info!("the change log answers again");
        }
        if poll.floor.is_some() && had_position {
            tracing::warn!("the change log restarted or has a gap, so every entry is void");
            status.resets += 1;
        }
        let before = std::mem::replace(&mut self.relations, poll.relations.clone());
        if !Arc::ptr_eq(&before, &poll.relations)
            && before.iter().any(|(name, fingerprint)| poll.relations.get(name) != Some(fingerprint))
        {
            status.schema_changes += 1;
        }
        if status.alarms != poll.alarms {
            poll.alarms.iter().for_each(|alarm| tracing::error!(alarm, "reads go to the source"));
            status.alarms.clone_from(&poll.alarms);
        }
        (status.lease, status.interval, status.failure) = (poll.lease, self.pace.interval, None);
        status.polls += 1;
        status.changes += poll.changes.len() as u64;
    }
}

impl Follower {
    /// Polls for ever. After dropping this future, call [`Follower::stop`].
    pub(crate) async fn run(&self, interval: Duration, heard: mpsc::Sender<Heard>) {
        let now = Instant::now();
        let pace = Pace::new(interval, if self.log.triggers().is_some() { LONGEST_POLL } else { CALL }, now);
        Poller {
            follower: self,
            heard,
            pace,
            taken: Moment::NEVER,
            is_dropped: false,
            register_after: now,
            relations: Arc::default(),
        }
        .run()
        .await;
    }

    fn send(&self, patience: Duration, now: Instant, is_extra: bool) -> impl Future<Output = Ended> {
        let (from, member, sent) = (self.history.reached(), self.member(), self.clock.now());
        self.waiters.poll_sent(sent);
        async move {
            let poll = self.log.poll(from.as_ref().map(|from| &from.position), member);
            let result = within(patience, "polling the change log", poll).await;
            Ended { sent, took: now.elapsed(), from, is_extra, result }
        }
    }

    /// Stops serving under the lease, and only then gives up the row.
    async fn deregister(&self) {
        self.leased_until.set(Moment::NEVER);
        let member = self.status.lock().member.take();
        if let Some((member, registry)) = member.zip(self.log.registry())
            && let Err(error) = within(CALL, "deregistering", registry.remove(&[member])).await
        {
            tracing::warn!(%error, "the next settle will wait for this node's lease");
        }
    }

    pub(crate) async fn stop(&self) {
        self.status.lock().failure = Some(Error::stopped());
        self.failing.store(true, Ordering::Release);
        self.stopped.store(true, Ordering::Release);
        self.waiters.poll_ended(Moment::END);
        self.deregister().await;
    }
}
