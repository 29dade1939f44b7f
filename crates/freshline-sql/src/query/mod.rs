//! Works out what a cache's SQL depends on, and keeps that plan in step with the schema.

pub(crate) mod analysis;
pub(crate) mod description;
pub(crate) mod json;
pub(crate) mod key_query;
pub(crate) mod keyed_table;
pub(crate) mod lists;
pub(crate) mod plan;
pub(crate) mod planned;
pub(crate) mod reads;
pub(crate) mod rows;
pub(crate) mod shape;
pub(crate) mod state;
pub(crate) mod statement;
pub(crate) mod tracker;
