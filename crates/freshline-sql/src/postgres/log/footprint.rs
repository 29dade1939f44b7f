//! Which objects in the catalog can change a relation's fingerprint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshline_core::Result;
use serde::Deserialize;

use crate::postgres::catalog::QualifiedName;
use crate::postgres::connection::{Pool, string};

/// By tag name.
pub(crate) type Outlines = BTreeMap<String, Arc<Outline>>;

/// What `freshline.outlines` says about one followed relation. Numbers are OIDs.
#[derive(Deserialize)]
pub(crate) struct Outline {
    /// As in [`State::relations`](crate::query::state::State::relations). `None` while there is no such relation.
    pub(crate) fingerprint: Option<i64>,
    /// The relation, its descendants, its unique indexes and the composite types of its columns.
    pub(crate) classes: Vec<u32>,
    /// The names of its triggers' functions.
    pub(crate) functions: Vec<String>,
    /// The types in its columns that are not built in.
    pub(crate) types: Vec<u32>,
    /// The roles whose privileges decide whether it can be read.
    pub(crate) roles: Vec<u32>,
    /// The schemas in which a new relation could take its name.
    pub(crate) rival_schemas: Vec<u32>,
    #[serde(skip)]
    pub(crate) name: QualifiedName,
}

/// Reads the outlines of these relations, in one snapshot.
pub(crate) async fn survey(pool: &Arc<Pool>, tag_names: &BTreeSet<String>) -> Result<Outlines> {
    if tag_names.is_empty() {
        return Ok(Outlines::new());
    }
    let names = tag_names.iter().map(|name| QualifiedName::of(name)).collect::<Result<Vec<_>>>()?;
    let (schemas, tables): (Vec<_>, Vec<_>) =
        names.iter().map(|it| (it.schema.clone(), it.table.clone())).unzip();
    let wanted: Vec<_> = tag_names.iter().cloned().collect();
    let found: BTreeMap<String, Outline> = pool
        .json("SELECT freshline.outlines($1, $2::name[], $3::name[])", &[&wanted, &schemas, &tables])
        .await?;
    let named = found.into_iter().zip(names);
    Ok(named.map(|((tag_name, outline), name)| (tag_name, Arc::new(Outline { name, ..outline }))).collect())
}

/// An array of the distinct OIDs, as SQL.
pub(crate) fn oid_array<'a>(oids: impl IntoIterator<Item = &'a u32>) -> String {
    let oids: Vec<_> = BTreeSet::from_iter(oids).into_iter().map(u32::to_string).collect();
    format!("'{{{}}}'::oid[]", oids.join(","))
}

/// An array of the distinct names, as SQL.
pub(crate) fn name_array<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = BTreeSet::from_iter(names).into_iter().map(|name| string(name)).collect();
    format!("ARRAY[{}]::name[]", names.join(", "))
}
