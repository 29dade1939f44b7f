//! Reads the catalog and what is installed, and asks SQLite what a statement reads.

pub(crate) mod describe;
pub(crate) mod inventory;
