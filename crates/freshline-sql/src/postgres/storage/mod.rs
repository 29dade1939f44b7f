//! What Freshline keeps in the database: the schema `freshline`, its manifest, and each table's trigger.

pub(crate) mod layout;
pub(crate) mod manifest;
pub(crate) mod trigger;
