//! What Freshline keeps in the database: the schema `freshline`, its manifest, and each table's trigger.

pub(crate) mod layout;
pub(crate) mod manifest;
pub(crate) mod trigger;

pub(crate) use self::layout::jsonb;
pub(crate) use self::manifest::{Edit, Manifest, SchemaStatus, Watched};
pub(crate) use self::trigger::{KEY_CHARS, Trigger};
