//! The reads that wait at a barrier. Each is woken once, by the first poll that is recent enough for it.

use std::task::Waker;

use tokio::sync::Notify;

use crate::runtime::Moment;
use crate::runtime::sync::Mutex;

/// Aligned, so that writing here does not take from other cores the lines that hits read.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Waiters {
    state: Mutex<State>,
    /// Tells the poller that a poll is wanted.
    wake: Notify,
}

#[derive(Default)]
struct State {
    waiting: Vec<(Moment, Waker)>,
    /// The latest instant for which a barrier is wanted.
    wanted: Moment,
    /// When the last poll was sent.
    sent: Moment,
    /// When the last poll that ended was sent, whether it worked or not.
    ended: Moment,
}

impl Waiters {
    pub(super) fn wake(&self) -> &Notify {
        &self.wake
    }

    /// When the last poll that has ended was sent.
    pub(super) fn last_ended(&self) -> Moment {
        self.state.lock().ended
    }

    /// Asks for a poll that is sent no earlier than `at`, which wakes `waker` as it ends. False if one has ended.
    pub(super) fn want(&self, at: Moment, waker: Option<&Waker>) -> bool {
        let mut state = self.state.lock();
        if state.ended >= at {
            return false;
        }
        state.waiting.extend(waker.map(|waker| (at, waker.clone())));
        let is_news = state.wanted <= state.sent;
        state.wanted = state.wanted.max(at);
        drop(state);
        if is_news {
            self.wake.notify_one();
        }
        true
    }

    /// Whether a read needs another poll, besides the `running` ones.
    pub(super) fn need_poll(&self, running: usize) -> bool {
        let state = self.state.lock();
        state.wanted > if running > 0 { state.sent } else { state.ended }
    }

    pub(super) fn count(&self) -> usize {
        self.state.lock().waiting.len()
    }

    pub(super) fn poll_sent(&self, sent: Moment) {
        self.state.lock().sent = sent;
    }

    /// Call once the watermark or the failure of the poll that was `sent` then is stored.
    pub(super) fn poll_ended(&self, sent: Moment) {
        let mut state = self.state.lock();
        state.ended = sent;
        let woken: Vec<_> = state.waiting.extract_if(.., |(at, _)| *at <= sent).collect();
        drop(state);
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
