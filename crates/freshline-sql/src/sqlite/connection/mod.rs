//! Connections to the database file, and to the file beside it.

pub(crate) mod clock;
pub(crate) mod deadline;
mod errors;
mod file;
mod reading;
pub(crate) mod sidecar;
pub(crate) mod time;

pub(crate) use self::errors::{Outcome, check_format, is_statements_fault, not_installed, objection};
pub(crate) use self::file::File;
pub(crate) use self::reading::{in_snapshot, rows};
pub(crate) use self::time::{millis, now};
