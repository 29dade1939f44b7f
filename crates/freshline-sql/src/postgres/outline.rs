//! Which objects in the catalog can change a relation's fingerprint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshline_core::Result;
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::pool::Pool;
use super::string;
use crate::Dialect;

/// By tag name.
pub(super) type Outlines = BTreeMap<String, Arc<Outline>>;

/// What `freshline.outlines` says about one followed relation. Numbers are OIDs.
#[derive(Deserialize)]
pub(super) struct Outline {
    /// As in [`State::relations`](crate::state::State::relations). `None` while there is no such relation.
    pub(super) fingerprint: Option<i64>,
    /// The relation, its descendants, its unique indexes and the composite types of its columns.
    pub(super) classes: Vec<u32>,
    /// The names of its triggers' functions.
    pub(super) functions: Vec<String>,
    /// The types in its columns that are not built in.
    pub(super) types: Vec<u32>,
    /// The roles whose privileges decide whether it can be read.
    pub(super) roles: Vec<u32>,
    /// The schemas in which a new relation could take its name.
    pub(super) rival_schemas: Vec<u32>,
    #[serde(skip)]
    pub(super) name: QualifiedName,
}

#[derive(Default)]
pub(super) struct QualifiedName {
    pub(super) schema: String,
    pub(super) table: String,
}

impl QualifiedName {
    pub(super) fn of(tag_name: &str) -> Result<Self> {
        let mut parts = Dialect::Postgres.split(tag_name)?;
        let table = parts.pop().unwrap_or_default();
        Ok(Self { table, schema: parts.pop().unwrap_or_else(|| "public".into()) })
    }
}

/// Reads the outlines of these relations, in one snapshot.
pub(super) async fn survey(pool: &Arc<Pool>, tag_names: &BTreeSet<String>) -> Result<Outlines> {
    if tag_names.is_empty() {
        return Ok(Outlines::new());
    }
    let names = tag_names.iter().map(|name| QualifiedName::of(name)).collect::<Result<Vec<_>>>()?;
    let (schemas, tables): (Vec<_>, Vec<_>) = names.iter().map(|name| (&name.schema, &name.table)).unzip();
    let wanted: Vec<_> = tag_names.iter().collect();
    let arguments = [
        (&wanted as _, Type::TEXT_ARRAY),
        (&schemas as _, Type::NAME_ARRAY),
        (&tables as _, Type::NAME_ARRAY),
    ];
    let found: BTreeMap<String, Outline> =
        pool.json("SELECT freshline.outlines($1, $2, $3)", &arguments).await?;
    let named = found.into_iter().zip(names);
    Ok(named.map(|((tag_name, outline), name)| (tag_name, Arc::new(Outline { name, ..outline }))).collect())
}

/// An array of the distinct OIDs, as SQL.
pub(super) fn oid_array<'a>(oids: impl IntoIterator<Item = &'a u32>) -> String {
    let oids: Vec<_> = BTreeSet::from_iter(oids).into_iter().map(u32::to_string).collect();
    format!("'{{{}}}'::oid[]", oids.join(","))
}

/// An array of the distinct names, as SQL.
pub(super) fn name_array<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = BTreeSet::from_iter(names).into_iter().map(|name| string(name)).collect();
    format!("ARRAY[{}]::name[]", names.join(", "))
}
