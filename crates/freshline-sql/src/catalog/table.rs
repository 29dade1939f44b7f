//! Tables, as applications and `freshline init` see them.

use serde::Serialize;

use super::relation::{Catalog, Column, ForeignKey};
use super::watch;

/// A table. Column names are the catalog's: [`Database::identifier`](crate::Database::identifier) writes one for SQL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Table {
    /// As in tags: `notes`, `crm."My Notes"`. That is also its name in SQL, unless it is a reserved word.
    pub name: String,
    /// In order.
    pub columns: Vec<Field>,
    /// Empty if it has none.
    pub primary_key: Vec<String>,
    /// The columns of each unique index, the primary key included.
    pub unique: Vec<Vec<String>>,
    /// Its references to other tables.
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether the connection's role has its owner's rights, which installing a trigger takes.
    pub is_owned: bool,
}

/// A column of a table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Field {
    /// Unquoted.
    pub name: String,
    /// As the database calls it. Empty where SQLite has no declared type.
    pub type_name: String,
}

/// See [`Database::tables`](crate::Database::tables).
pub(crate) fn followable(catalog: &Catalog) -> Vec<Table> {
    let partitions = catalog.partitions();
    let tables = catalog.relations.iter().filter(|(name, relation)| {
        !relation.row_security
            && !relation.name.starts_with("freshline_")
            && relation.schema != "freshline"
            && !partitions.contains(name)
            && watch::obstacle(catalog, relation).is_none()
    });
    let field = |it: &Column| Field { name: it.name.clone(), type_name: it.type_name.clone() };
    let tables = tables.map(|(name, relation)| Table {
        name: name.clone(),
        columns: relation.columns.iter().map(field).collect(),
        primary_key: relation.primary_key.clone(),
        unique: relation.unique.clone(),
        foreign_keys: relation.foreign_keys.clone(),
        is_owned: !relation.owned_by_another,
    });
    tables.collect()
}
