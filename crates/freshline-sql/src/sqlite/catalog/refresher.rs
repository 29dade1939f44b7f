//! Has the tracker read the schema again when the log's head shows that it has changed.

use std::sync::Arc;

use freshline_core::Result;
use parking_lot::Mutex;

use crate::query::{State, Tracker};
use crate::sqlite::storage::Head;

pub(crate) struct Refresher {
    tracker: Arc<Tracker>,
    /// The [`Head::schema`] that was read just before the last refresh.
    refreshed: Mutex<Option<u64>>,
}

impl Refresher {
    pub(crate) fn new(tracker: Arc<Tracker>) -> Self {
        Self { tracker, refreshed: Mutex::default() }
    }

    /// The tracker's state, at least as new as the snapshot in which `head` was read.
    pub(crate) async fn state_at(&self, head: &Head) -> Result<Arc<State>> {
        let is_current = *self.refreshed.lock() == Some(head.schema);
        match self.tracker.state().filter(|_| is_current) {
            Some(state) => Ok(state),
            None => self.refresh(head).await,
        }
    }

    /// The same, but it reads the schema even if `head` shows no change.
    pub(crate) async fn refresh(&self, head: &Head) -> Result<Arc<State>> {
        *self.refreshed.lock() = None;
        let state = self.tracker.refresh().await?;
        *self.refreshed.lock() = Some(head.schema);
        Ok(state)
    }
}
