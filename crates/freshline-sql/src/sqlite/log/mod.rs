//! Reads, writes and prunes the change log, for nodes and for the relay.

mod change_log;
mod operations;
mod outbox;
pub(crate) mod prune;

pub(crate) use self::change_log::SqliteLog;
pub(crate) use self::outbox::SqliteOutbox;
