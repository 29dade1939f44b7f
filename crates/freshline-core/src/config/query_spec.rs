//! What a source is told about a query cache.

use super::{RowFormat, Rows};

/// The part of a cache's configuration that the database has to know.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct QuerySpec {
    /// The cache's name.
    pub cache: String,
    /// The SELECT, with parameters `$1`, `$2`.
    pub sql: String,
    /// One row or a list.
    pub rows: Rows,
    /// Objects or arrays.
    pub row_format: RowFormat,
    /// The result column that holds the row's version.
    pub version_column: Option<String>,
    /// The result column that must be true. A list leaves out the rows where it is not.
    pub visible_column: Option<String>,
    /// A SELECT with the same parameters that gives the version alone.
    pub version_query: Option<String>,
    /// Freshness is `"ttl"`: no trigger is needed, and anything but row security may be read.
    pub ttl_only: bool,
    /// Another cache names this one as its guard, so a row must mean yes.
    pub is_guard: bool,
}
