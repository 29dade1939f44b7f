//! Freshline's change logs, triggers and query analysis for PostgreSQL and SQLite.
//!
//! Applications depend on the `freshline` crate, which has this one's types in `schema` and `report`.
//!
//! Each database supplies a catalog and writes its own triggers. All that is decided from the catalog is
//! shared: what a query depends on, which triggers a configuration needs, and whether they are in place.

// With one database compiled in, the parts of the shared code that serve the other have no caller.
#![cfg_attr(not(all(feature = "postgres", feature = "sqlite")), allow(dead_code))]

mod analysis;
mod backend;
mod catalog;
mod check;
mod database;
mod description;
mod json;
mod key_query;
mod keyed;
mod lists;
mod name;
mod plan;
mod planned;
#[cfg(feature = "postgres")]
mod postgres;
mod reads;
mod rows;
mod schema;
mod settings;
mod shape;
mod source_url;
mod spelling;
#[cfg(feature = "sqlite")]
mod sqlite;
mod state;
mod statement;
mod subscriber;
mod table;
#[cfg(test)]
mod tests;
mod tracker;
mod watch;

pub use check::DependencyReport;
pub use database::{Database, Installation};
pub use name::Dialect;
pub use table::{Field, ForeignKey, Table};

// What the `freshline` crate is wired with.
#[doc(hidden)]
pub use crate::{
    check::{CacheReport, Check},
    database::{Sql, connect},
    name::quote,
    settings::{Computed, Settings, Setup, TableWatch},
    source_url::anchor_url,
};
