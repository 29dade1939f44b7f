//! Installs, upgrades and removes what Freshline keeps in the database.

mod installer;
mod migration;
mod plan;
mod warnings;

pub(crate) use self::installer::PostgresInstaller;
