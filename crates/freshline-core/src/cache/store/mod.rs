//! The memory tier: entries, and the loads in flight for them.

mod entry;
mod flight;
mod memory;

pub(super) use entry::MemoryEntry;
pub(super) use flight::{Failure, Fetched, Flight};
pub(super) use memory::Memory;
