//! A relation's footprint: the objects in the catalog whose change can alter its fingerprint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshline_core::Result;
use serde::Deserialize;

use crate::postgres::catalog::QualifiedName;
use crate::postgres::connection::{Pool, string};

/// The footprint of each relation, by tag name.
pub(crate) type Footprints = BTreeMap<String, Arc<Footprint>>;

/// What `freshline.footprints` says about one followed relation. Numbers are OIDs.
#[derive(Deserialize)]
pub(crate) struct Footprint {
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

/// Reads the footprints of these relations, in one snapshot.
pub(crate) async fn read_footprints(pool: &Arc<Pool>, tag_names: &BTreeSet<String>) -> Result<Footprints> {
    if tag_names.is_empty() {
        return Ok(Footprints::new());
    }
    let names = tag_names.iter().map(|name| QualifiedName::of(name)).collect::<Result<Vec<_>>>()?;
    let (schemas, tables): (Vec<_>, Vec<_>) =
        names.iter().map(|it| (it.schema.clone(), it.table.clone())).unzip();
    let wanted: Vec<_> = tag_names.iter().cloned().collect();
    let found: BTreeMap<String, Footprint> = pool
        .json("SELECT freshline.footprints($1, $2::name[], $3::name[])", &[&wanted, &schemas, &tables])
        .await?;
    let named = found.into_iter().zip(names);
    Ok(named
        .map(|((tag_name, footprint), name)| (tag_name, Arc::new(Footprint { name, ..footprint })))
        .collect())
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
