//! Installs, upgrades and removes what Freshline keeps in the database file.

mod installer;
mod plan;

pub(crate) use self::installer::SqliteInstaller;
