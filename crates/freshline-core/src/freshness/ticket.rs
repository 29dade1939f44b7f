//! Where the node's history stood before a load began. Only later changes can void what the load gives.
//!
//! The ticket is taken before anything else is read, the plan and the source alike:
//!   1. the loader reads v1
//!   2. a writer commits v2, and the follower applies it
//!   3. the loader returns
//!
//! A ticket from 3 would vouch for v1.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::Stamp;
use crate::clock::Moment;
use crate::follow::Reached;
use crate::inputs::Inputs;
use crate::node::Context;

#[derive(Debug)]
pub(super) struct Ticket {
    pub(super) began: Moment,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    progress: Progress,
    /// The source has not been read yet, and the job means to take the ticket again before it is.
    is_provisional: bool,
}

/// How far the node has followed the log.
#[derive(Debug)]
pub(super) struct Progress {
    step: u64,
    /// Only taken where a stamp will be needed.
    reached: Option<Arc<Reached>>,
}

impl Progress {
    pub(super) fn of(node: &Context) -> Self {
        let history = &node.follower.history;
        Self { step: history.step(), reached: node.shared.as_ref().and_then(|_| history.reached()) }
    }
}

impl Ticket {
    pub(super) fn take(node: &Context) -> Self {
        let state = Mutex::new(State { progress: Progress::of(node), is_provisional: false });
        Self { state, began: node.follower.clock.now() }
    }

    pub(super) fn make_provisional(&mut self) {
        self.state.get_mut().is_provisional = true;
    }

    pub(super) fn is_provisional(&self) -> bool {
        self.state.lock().is_provisional
    }

    /// Ends a provisional ticket, at `later` if there is one.
    pub(super) fn confirm(&self, later: Option<Progress>) {
        let mut state = self.state.lock();
        if let (true, Some(later)) = (std::mem::take(&mut state.is_provisional), later) {
            state.progress = later;
        }
    }

    pub(super) fn step(&self) -> u64 {
        self.state.lock().progress.step
    }

    pub(super) fn stamp(&self, inputs: &Inputs) -> Option<Stamp> {
        self.state.lock().progress.reached.as_ref().map(|reached| reached.stamp(inputs))
    }
}
