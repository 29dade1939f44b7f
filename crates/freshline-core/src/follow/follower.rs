//! What a node has heard of the log, as its reads ask: the watermark, the lease, and barriers.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use super::History;
use super::timeline::Timeline;
use super::waiters::Waiters;
use crate::backend::{Log, NodeId, Position};
use crate::clock::{Clock, Moment, SharedMoment};
use crate::entry::Need;
use crate::sync::{AtomicBool, AtomicU64, Mutex};
use crate::{Error, Result};

pub(crate) struct Follower {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) clock: Clock,
    pub(crate) history: History,
    pub(crate) timeline: Timeline,
    pub(super) is_local: bool,
    /// When the last applied poll was sent. Stored after the history has taken its changes.
    pub(super) watermark: SharedMoment,
    /// The same, while polls show this node registered. Only this one may serve bounded reads.
    pub(super) leased: SharedMoment,
    /// When the lease of `leased` runs out. Read first and written last, so a torn pair errs toward a barrier.
    pub(super) leased_until: SharedMoment,
    /// A local log's cursor at the last applied poll.
    pub(super) cursor: AtomicU64,
    pub(super) waiters: Waiters,
    pub(super) failing: AtomicBool,
    pub(super) stopped: AtomicBool,
    wants_lease: AtomicBool,
    pub(super) status: Mutex<Status>,
}

/// What operators and settles want to know of the follower.
#[derive(Debug, Clone, Default)]
pub(crate) struct Status {
    pub(crate) member: Option<NodeId>,
    pub(crate) lease: Duration,
    /// How often it polls when no read asks.
    pub(crate) interval: Duration,
    pub(crate) failure: Option<Error>,
    pub(crate) alarms: Vec<String>,
    pub(crate) polls: u64,
    pub(crate) changes: u64,
    pub(crate) resets: u64,
    /// The polls in which a relation that the node knew had changed or gone.
    pub(crate) schema_changes: u64,
}

impl Follower {
    pub(crate) fn new(log: Arc<dyn Log>, clock: Clock) -> Self {
        Self {
            is_local: log.is_local(),
            log,
            clock,
            history: History::default(),
            timeline: Timeline::default(),
            watermark: SharedMoment::default(),
            leased: SharedMoment::default(),
            leased_until: SharedMoment::default(),
            cursor: AtomicU64::new(u64::MAX),
            stopped: AtomicBool::new(false),
            waiters: Waiters::default(),
            failing: AtomicBool::new(false),
            wants_lease: AtomicBool::new(false),
            status: Mutex::default(),
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub(crate) fn member(&self) -> Option<NodeId> {
        self.status.lock().member
    }

    #[inline]
    pub(crate) fn watermark(&self) -> Moment {
        self.watermark.get()
    }

    /// Whether the last poll failed. Reads then load at once, and do not each wait to learn the same.
    #[inline]
    pub(crate) fn is_failing(&self) -> bool {
        self.failing.load(Ordering::Acquire)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    /// Whether a lease is wanted, not held, and worth asking for now.
    pub(crate) fn lacks_lease(&self) -> bool {
        self.wants_lease.load(Ordering::Acquire) && !self.holds_lease() && !self.is_failing()
    }

    pub(crate) fn holds_lease(&self) -> bool {
        self.clock.now() < self.leased_until.get()
    }

    /// The watermark of a batch that began at `start`. Each look at a local log may cost microseconds, so the
    /// batch takes one for all of its keys.
    pub(crate) async fn look_once(&self, start: Moment) -> Moment {
        let mut need = Need { start, at: start.next(), step: 0, watermark: Moment::NEVER };
        if self.is_local {
            need.watermark = self.needed(start, Duration::ZERO, None).1;
            self.reach(&mut need).await;
        }
        need.watermark
    }

    /// The instant that a read must be proved as of, and the watermark that it starts with.
    #[inline]
    pub(crate) fn needed(
        &self,
        start: Moment,
        bound: Duration,
        after: Option<&Position>,
    ) -> (Moment, Moment) {
        if self.is_local {
            return (start.next(), if self.is_quiet() { start.next() } else { Moment::NEVER });
        }
        // The watermark is needed, and not `start - bound`: a recent load would outlive a settled write.
        let (until, leased) = (self.leased_until.get(), self.leased.get());
        if start < until && leased > start.minus(bound) && after.is_none_or(|at| self.history.reaches(at)) {
            return (leased, leased);
        }
        (start.next(), Moment::NEVER)
    }

    /// Whether a local log has not moved since the last applied poll.
    #[inline]
    fn is_quiet(&self) -> bool {
        self.log.cursor() == Some(self.cursor.load(Ordering::Acquire))
    }

    /// Whether other processes write to the log, and yet no settle of theirs waits for this node.
    #[inline]
    pub(crate) fn is_unawaited(&self) -> bool {
        self.is_local && self.log.triggers().is_some()
    }

    /// Whether such a process may have finished an invalidation that is not applied here.
    #[inline]
    pub(crate) fn may_have_missed(&self) -> bool {
        self.is_unawaited() && !self.is_quiet()
    }

    /// Waits for a poll that was sent no earlier than `at`, sharing it with all who wait.
    pub(crate) async fn barrier(&self, at: Moment) -> Result<Moment> {
        poll_fn(|context| {
            let is_over = self.watermark() >= at || !self.waiters.want(at, Some(context.waker()));
            if is_over { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        let failure =
            || self.status().failure.unwrap_or_else(|| Error::Unavailable("the change log failed".into()));
        Some(self.watermark()).filter(|watermark| *watermark >= at).ok_or_else(failure)
    }

    /// Has the poll of a [barrier](Self::barrier) sent, without waiting for it.
    pub(crate) fn start_barrier(&self, at: Moment) {
        if self.watermark() < at {
            self.waiters.want(at, None);
        }
    }

    /// Waits until everything that has committed by now is applied.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.barrier(self.clock.now().next()).await.map(drop)
    }

    /// The same, for a caller that can do without. Gives whether it worked, and at once if the log is failing.
    pub(crate) async fn try_catch_up(&self) -> bool {
        !self.is_failing() && self.catch_up().await.is_ok()
    }

    /// Raises a read's watermark to what it needs, by a barrier if that takes one. Gives whether it is there.
    pub(crate) async fn reach(&self, need: &mut Need) -> bool {
        if need.watermark < need.at && !self.is_failing() {
            need.watermark = self.barrier(need.at).await.unwrap_or(need.watermark);
        }
        need.watermark >= need.at
    }

    /// Makes the node register. Until a poll shows that it has, bounded reads take barriers.
    pub(crate) fn want_lease(&self) {
        if self.log.registry().is_some() && !self.wants_lease.swap(true, Ordering::AcqRel) {
            self.waiters.want(self.clock.now().next(), None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::MemoryLog;

    /// The history's step refuses the same entries, so no read shows this by itself.
    #[test]
    fn under_a_lease_a_bounded_read_needs_the_watermark_and_not_its_start_less_the_bound() {
        let follower = Follower::new(Arc::new(MemoryLog::default()), Clock::default());
        let follower = Follower { is_local: false, ..follower };
        let (watermark, second) = (follower.clock.now(), Duration::from_secs(1));
        follower.leased.set(watermark);
        follower.leased_until.set(watermark.plus(2 * second));
        assert_eq!(follower.needed(watermark.plus(second), 30 * second, None), (watermark, watermark));
    }
}
