//! Runs the SQL of query caches.

pub(crate) mod source;
