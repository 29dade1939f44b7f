//! The parts that each database supplies to a [`Database`](crate::Database).

use std::sync::Arc;

use freshline_core::backend::{Invalidation, Log, Outbox, Source};

use crate::install::Installer;
use crate::query::Tracker;

/// One implementation for each job. They share the database's connections.
pub(crate) struct Backend {
    pub(crate) tracker: Arc<Tracker>,
    pub(crate) log: Arc<dyn Log>,
    pub(crate) source: Arc<dyn Source>,
    pub(crate) outbox: Arc<dyn Outbox>,
    pub(crate) installer: Box<dyn Installer>,
    /// See [`Database::append_sql`](crate::Database::append_sql).
    pub(crate) append_sql: fn(&[Invalidation]) -> Sql,
}

/// A statement whose parameters, `$1` and on, are all text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sql {
    /// The statement.
    pub text: String,
    /// The parameters' values, in order.
    pub parameters: Vec<String>,
}
