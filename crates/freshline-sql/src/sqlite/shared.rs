//! What the log, the outbox and the source of one database share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::catalog::{Refresher, SqliteInspector};
use super::connection::File;
use crate::query::Tracker;

/// The file, and what is known of its schema.
pub(crate) struct Shared {
    pub(crate) file: Arc<File>,
    pub(crate) tracker: Arc<Tracker>,
    pub(crate) inspector: Arc<SqliteInspector>,
    pub(crate) refresher: Refresher,
    /// Counts prepared queries, since each may add to the relations that a poll reports.
    pub(crate) prepared: AtomicU64,
}
