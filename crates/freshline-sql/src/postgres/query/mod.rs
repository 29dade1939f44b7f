//! Runs the SQL of query caches.

pub(crate) mod batch;
pub(crate) mod replanning;
pub(crate) mod source;
pub(crate) mod values;
