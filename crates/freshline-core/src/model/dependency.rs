//! What an entry depends on: a tag, and the columns that were read there.

use std::ops::BitOr;

use serde::{Deserialize, Serialize};

use crate::TagId;

/// A set of a table's columns, with two bits for changes that are to no column in particular.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Columns(u64);

impl Columns {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// How many columns have a bit of their own. Later ones share.
    pub const WIDTH: u32 = 61;
    /// Set when a row comes or goes, so that it touches a query that reads no column, such as `count(*)`.
    pub const EXISTENCE: Self = Self(1 << Self::WIDTH);
    /// Every column, and [`Columns::EXISTENCE`].
    pub const DATA: Self = Self((2 << Self::WIDTH) - 1);
    /// Set by invalidations and never by a trigger. It is all that a `"ttl"` cache watches.
    pub const INVALIDATED: Self = Self(2 << Self::WIDTH);
    /// [`Columns::DATA`] and [`Columns::INVALIDATED`]. It fits a signed 64-bit integer.
    pub const ALL: Self = Self(Self::DATA.0 | Self::INVALIDATED.0);

    /// The column with this number. A log may number columns as it likes, while a fingerprint lasts.
    pub fn one(number: u32) -> Self {
        Self(1 << (number % Self::WIDTH))
    }

    /// The set that [`Columns::bits`] gave.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits & Self::ALL.0)
    }

    /// The set as a number, for storing.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Whether the two sets have a member in common.
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether every member of `other` is in this set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Columns {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Something that an entry was made from. A change touches it when both tag and columns meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dependency {
    /// A row's tag, or a whole table.
    pub tag: TagId,
    /// The columns read. The node adds [`Columns::EXISTENCE`] and [`Columns::INVALIDATED`].
    pub columns: Columns,
}
