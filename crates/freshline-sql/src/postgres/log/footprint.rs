//! A relation's footprint: the objects in the catalog whose change can alter its fingerprint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshline_core::Result;
use itertools::Itertools;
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
    let named = |((tag_name, footprint), name)| (tag_name, Arc::new(Footprint { name, ..footprint }));
    Ok(found.into_iter().zip(names).map(named).collect())
}

/// An array of the distinct OIDs, as SQL.
pub(crate) fn oid_array<'a>(oids: impl IntoIterator<Item = &'a u32>) -> String {
    format!("'{{{}}}'::oid[]", oids.into_iter().sorted().dedup().join(","))
}

/// An array of the distinct names, as SQL.
pub(crate) fn name_array<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    format!("ARRAY[{}]::name[]", names.into_iter().sorted().dedup().map(|name| string(name)).join(", "))
}
