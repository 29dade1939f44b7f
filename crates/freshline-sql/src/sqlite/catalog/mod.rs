//! Reads the catalog and what is installed, and asks SQLite what a statement reads.

mod describe;
mod inspector;
mod inventory;
mod refresher;

pub(crate) use self::inspector::SqliteInspector;
pub(crate) use self::inventory::Inventory;
pub(crate) use self::refresher::Refresher;
