//! Reads and writes the change log, for nodes and for the relay.

pub(crate) mod change;
pub(crate) mod change_log;
pub(crate) mod footprint;
pub(crate) mod monitor;
pub(crate) mod outbox;
pub(crate) mod registry;
pub(crate) mod tripwire;
