//! Reads, writes and prunes the change log, for nodes and for the relay.

pub(crate) mod change_log;
pub(crate) mod outbox;
pub(crate) mod prune;
