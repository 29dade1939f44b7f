//! Installs, upgrades and removes what Freshline keeps in the database.

pub(crate) mod installer;
pub(crate) mod migration;
pub(crate) mod plan;
pub(crate) mod warnings;
