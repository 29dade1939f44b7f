//! A trigger or an index of Freshline's own, and the statements that replace or remove it.

use crate::catalog::quote;

/// How the name of the index that blocks a legacy rename ends.
pub(crate) const RENAME_BLOCKER: &str = "_no_legacy_rename";

/// A trigger or an index, with its SQL as SQLite stores it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Trigger {
    pub(crate) name: String,
    pub(crate) sql: String,
}

impl Trigger {
    pub(crate) fn removal(&self) -> String {
        let kind = if self.name.ends_with(RENAME_BLOCKER) { "INDEX" } else { "TRIGGER" };
        format!("DROP {kind} IF EXISTS {};\n", quote(&self.name))
    }

    /// The statements that put it in place of any other of its name.
    pub(crate) fn replacement(&self) -> String {
        format!("{}{};\n", self.removal(), self.sql)
    }
}
