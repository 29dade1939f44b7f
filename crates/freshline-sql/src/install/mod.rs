//! Holds a configuration against the database, and decides what must be installed.

pub(crate) mod check;
