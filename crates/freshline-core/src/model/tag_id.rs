//! The hashes under which nodes compare tags.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A tag's hash, equal on every node and in every release. Tags that share one only cost each other a miss.
///
/// The top 24 bits name the table, so an id leads to the ids that stand for its whole table.
/// It displays as 16 hexadecimal digits, which is also its form as a surrogate key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TagId(pub(crate) u64);

impl TagId {
    const ROW_BITS: u64 = (1 << 40) - 1;

    /// The id of a whole table.
    #[doc(hidden)]
    pub fn table(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()) & !Self::ROW_BITS)
    }

    /// The id of `column=value` in this id's table.
    #[doc(hidden)]
    #[must_use]
    pub fn row(self, column: &str, value: &str) -> Self {
        let table = self.any_row().0;
        let hash = xxh3_64_with_seed(value.as_bytes(), xxh3_64_with_seed(column.as_bytes(), table));
        Self(table | (hash & Self::ROW_BITS).max(2))
    }

    /// The id of this id's whole table. A change to any of its rows touches that, so it can stand in for them.
    #[must_use]
    #[inline]
    pub fn any_row(self) -> Self {
        Self(self.0 & !Self::ROW_BITS)
    }

    /// What a change to the whole table touches. Every dependent of the table watches it.
    #[must_use]
    #[inline]
    fn every_row(self) -> Self {
        Self(self.any_row().0 | 1)
    }

    /// The ids that a change with this tag touches.
    #[doc(hidden)]
    #[inline]
    pub fn touches(self) -> [Self; 2] {
        [if self == self.any_row() { self.every_row() } else { self }, self.any_row()]
    }

    /// The ids that a dependent of this tag watches. They are also the surrogate keys that a CDN purges it by.
    #[inline]
    pub fn watches(self) -> [Self; 2] {
        [self, self.every_row()]
    }

    /// This id's place in a table whose length is a power of two.
    #[inline]
    pub(crate) fn slot(self, length: usize) -> usize {
        (self.0 ^ (self.0 >> 40)) as usize & (length - 1)
    }
}

impl fmt::Display for TagId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
