//! The tables that `[statements]` names, and what their triggers must log.

use std::collections::BTreeMap;

use freshline_core::backend::fits_pattern;
use freshline_core::{Error, Result, StatementsConfig};
use itertools::Itertools;

use super::name::Dialect;
use super::relation::{Catalog, Column, Kind, Relation};
use super::spelling::Spelling;
use super::watch::{self, GROUP_COLUMNS, Watch, Watches};

/// A table's name in which `*` stands for any text.
struct Pattern {
    written: String,
    /// Without one, it means the schemas on the search path.
    schema: Option<String>,
    table: String,
}

impl Pattern {
    fn new(written: &str, dialect: Dialect) -> Result<Self> {
        let mut parts = dialect.split(written)?;
        let table = parts.pop().unwrap_or_default();
        // SQLite has one schema, and a configuration that is also used with PostgreSQL calls it `public`.
        let schema = parts.pop().filter(|_| dialect == Dialect::Postgres);
        Ok(Self { written: written.to_owned(), schema, table })
    }

    fn fits(&self, relation: &Relation, catalog: &Catalog) -> bool {
        let is_in_schema = match (&self.schema, catalog.dialect) {
            (_, Dialect::Sqlite) => {
                return fits_pattern(&self.table.to_ascii_lowercase(), &relation.name.to_ascii_lowercase());
            }
            (Some(schema), _) => fits_pattern(schema, &relation.schema),
            (None, _) => catalog.search_path.contains(&relation.schema),
        };
        is_in_schema && fits_pattern(&self.table, &relation.name)
    }
}

/// What `tables` and `except` say.
pub(crate) struct Selection<'a> {
    catalog: &'a Catalog,
    tables: Vec<Pattern>,
    except: Vec<Pattern>,
}

/// What a [`Selection`] comes to in the catalog.
#[derive(Default)]
pub(crate) struct Selected {
    /// The tables to watch, each with its usual tags.
    pub(crate) watches: Watches,
    /// Each table that a pattern names and that is not watched, with why.
    pub(crate) left_out: BTreeMap<String, String>,
    /// One line for each name with no `*` that means no table.
    pub(crate) mistakes: Vec<String>,
}

impl<'a> Selection<'a> {
    pub(crate) fn new(config: &StatementsConfig, catalog: &'a Catalog) -> Result<Self> {
        let read = |names: &[String]| -> Result<Vec<_>> {
            let patterns = names.iter().map(|name| Pattern::new(name, catalog.dialect));
            patterns.try_collect().map_err(|error| Error::Config(format!("statements: {error}")))
        };
        Ok(Self {
            catalog,
            tables: read(config.tables.as_deref().unwrap_or(&["*".into()]))?,
            except: read(&config.except)?,
        })
    }

    /// Whether statements may read the table with this tag name.
    pub(crate) fn includes(&self, table: &str) -> bool {
        let relation = self.catalog.relations.get(table);
        relation.is_some_and(|it| self.names(&self.tables, it) && !self.names(&self.except, it))
    }

    fn names(&self, patterns: &[Pattern], relation: &Relation) -> bool {
        patterns.iter().any(|pattern| pattern.fits(relation, self.catalog))
    }

    pub(crate) fn select(&self) -> Selected {
        let (catalog, mut selected) = (self.catalog, Selected::default());
        let partitions = catalog.partitions();
        for (name, relation) in &catalog.relations {
            let is_table =
                matches!(relation.kind, Kind::Table | Kind::Partitioned) && !partitions.contains(name);
            if !is_table || !self.names(&self.tables, relation) {
                continue;
            }
            let why = match watch::obstacle(catalog, relation) {
                _ if self.names(&self.except, relation) => "statements.except names it".into(),
                _ if relation.owned_by_another => {
                    "another role owns it, and only its owner can give it a trigger".into()
                }
                Some(obstacle) => obstacle,
                None => {
                    selected.watches.insert(name.clone(), usual_watch(relation));
                    continue;
                }
            };
            selected.left_out.insert(name.clone(), why);
        }
        // A misspelled exception would put a trigger on the very table that was to be spared.
        let plain = self.tables.iter().chain(&self.except).filter(|pattern| !pattern.written.contains('*'));
        let missing = plain.filter(|pattern| !catalog.relations.values().any(|it| pattern.fits(it, catalog)));
        let unknown = missing.filter_map(|pattern| catalog.find_written(&pattern.written).err());
        selected.mistakes = unknown.map(|error| format!("statements: {error}")).collect();
        selected
    }
}

/// Tags for the columns that statements are likely to find rows by: those of keys, references and indexes.
fn usual_watch(relation: &Relation) -> Watch {
    // Each column is also listed, so that an update voids only the entries that read what it changed.
    let mut watch = Watch { every_column: true, ..Watch::default() };
    relation.columns.iter().for_each(|column| watch.read(column));
    let references = relation.foreign_keys.iter().map(|key| &key.columns);
    for names in
        [&relation.primary_key].into_iter().chain(&relation.unique).chain(&relation.indexed).chain(references)
    {
        // A flag's tag would cover much of the table, and cost each write as much as any other.
        let is_telling = |column: &&Column| column.can_tag() && column.spelling != Spelling::Boolean;
        let columns: Vec<_> =
            names.iter().filter_map(|name| relation.column(name)).filter(is_telling).collect();
        columns.iter().for_each(|column| watch.tag_by(column));
        for length in 2..=columns.len().min(GROUP_COLUMNS) {
            watch.groups.insert(columns[..length].iter().map(|column| column.name.clone()).collect());
        }
    }
    watch
}
