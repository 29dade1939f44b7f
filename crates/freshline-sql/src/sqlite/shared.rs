//! What the log, the outbox and the source of one database share.

use std::sync::Arc;

use derive_new::new;
use freshline_core::Result;
use parking_lot::Mutex;

use super::catalog::SqliteInspector;
use super::connection::File;
use super::storage::Head;
use crate::query::{State, Tracker};

/// The file, and what is known of its schema.
#[derive(new)]
pub(crate) struct Shared {
    pub(crate) file: Arc<File>,
    pub(crate) tracker: Arc<Tracker>,
    pub(crate) inspector: Arc<SqliteInspector>,
    /// The [`Head::schema`] that was read just before the last refresh.
    #[new(default)]
    refreshed: Mutex<Option<u64>>,
}

impl Shared {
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
