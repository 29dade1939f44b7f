//! Works out what a cache's SQL depends on, and keeps that plan in step with the schema.

mod access;
pub(crate) mod analysis;
mod description;
mod inspector;
pub(crate) mod json;
mod key_fetching;
mod key_query;
mod keyed_table;
mod lists;
mod plan;
mod planned;
mod premise;
mod reads;
mod rows;
mod shape;
mod state;
mod statement;
mod tracker;

pub(crate) use self::access::{Access, KeyRows, Routine, RoutineName, SESSION_USER, tenant_schemas};
pub(crate) use self::description::{
    ColumnSet, Description, Descriptions, Inquiry, Parameter, TimesFromText, UniqueIndex, Usage,
    bad_parameter, changing, not_a_select, refused, unused_parameter,
};
pub(crate) use self::inspector::{Inspection, Inspector};
pub(crate) use self::key_fetching::KeyFetching;
pub(crate) use self::key_query::{KEY_ROWS, KeyQuery, Keys, ResultKey};
pub(crate) use self::keyed_table::tables;
pub(crate) use self::plan::{Parsed, Plan, Probe, probed_version};
pub(crate) use self::planned::PlannedQuery;
pub(crate) use self::premise::{Premise, Premises};
pub(crate) use self::reads::{Line, Read};
pub(crate) use self::rows::{BatchSize, RowWriter, too_large, write_string};
pub(crate) use self::shape::Shape;
pub(crate) use self::state::State;
pub(crate) use self::statement::{after_keyword, is_among, is_reserved, parameter_index, tokens};
pub(crate) use self::tracker::{Planning, Tracker, Unplanned};
