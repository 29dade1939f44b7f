//! Connections to the database file, and to the file beside it.

pub(crate) mod clock;
pub(crate) mod errors;
pub(crate) mod file;
pub(crate) mod side;
