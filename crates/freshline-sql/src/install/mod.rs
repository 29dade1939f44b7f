//! Holds a configuration against the database, and decides what must be installed.

pub(crate) mod check;
pub(crate) mod installer;
mod needs;

pub(crate) use self::check::{Assessment, Check};
pub(crate) use self::installer::{Installation, Installer};
pub(crate) use self::needs::{Existing, Needs, Reconciled};
