//! Installs, upgrades and removes what Freshline keeps in the database file.

pub(crate) mod plan;
