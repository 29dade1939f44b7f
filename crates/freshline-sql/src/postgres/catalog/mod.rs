//! Reads the catalog and what is installed, and asks the server what a statement reads.

pub(crate) mod describe;
pub(crate) mod inspector;
pub(crate) mod inventory;
pub(crate) mod types;
