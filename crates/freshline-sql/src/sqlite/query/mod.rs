//! Runs the SQL of query caches.

mod source;

pub(crate) use self::source::SqliteSource;
