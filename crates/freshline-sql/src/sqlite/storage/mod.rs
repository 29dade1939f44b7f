//! What Freshline keeps in the database file: its tables, their rows, and each watched table's triggers.

pub(crate) mod backup;
pub(crate) mod entry;
pub(crate) mod log_statement;
pub(crate) mod tables;
pub(crate) mod triggers;
pub(crate) mod value;
