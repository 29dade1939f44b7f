//! Versions, which tell one state of a value's source from another.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Which state of its source a value shows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Version {
    /// A counter that each change raises.
    Number(i64),
    /// Anything that differs whenever the value does, such as an ETag. It is only ever compared for equality.
    Opaque(std::sync::Arc<str>),
}

impl Version {
    /// The counter, unless the version is opaque.
    pub fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Opaque(_) => None,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Opaque(text) => text.fmt(f),
        }
    }
}

impl From<i64> for Version {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        Self::Opaque(text.into())
    }
}

impl From<String> for Version {
    fn from(text: String) -> Self {
        Self::Opaque(text.into())
    }
}
