//! The locks, atomics and tasks that a node's threads meet at.
//!
//! This crate's unit tests get twins of them, at which shuttle may switch threads.

#[cfg(test)]
pub(crate) mod twins;

#[cfg(not(test))]
pub(crate) use {
    parking_lot::{Mutex, RwLock},
    std::sync::atomic::{AtomicBool, AtomicU64},
    tokio::spawn,
};

#[cfg(test)]
pub(crate) use self::twins::{AtomicBool, AtomicU64, Mutex, RwLock, spawn};
