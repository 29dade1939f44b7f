//! What triggers must log: for one service, and merged over all that share the database.

use std::collections::{BTreeMap, BTreeSet};

use freshline_core::{Error, Fault, Result, Section, Tag};
use serde::{Deserialize, Serialize};

use super::name::{Dialect, quote};
use super::relation::{Catalog, Column, Kind, Relation};
use super::spelling::Spelling;
use crate::settings::{Computed, TableWatch};

/// The most columns that give one joint tag.
pub(crate) const GROUP_COLUMNS: usize = 3;

/// Watches by tag name.
pub(crate) type Watches = BTreeMap<String, Watch>;

/// What the triggers of one table log. Column names are the catalog's.
///
/// An insert, a delete, and an update that changes a [logged](Watch::logs) column each give one tag for each
/// `by` column, from the old row and from the new. With no `by` column they give the whole table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Watch {
    /// The columns that tags name. In a tag, one is spelled by [`Dialect::spell`](super::name::Dialect::spell).
    pub(crate) by: BTreeSet<String>,
    /// The columns whose updates are logged, with those of `by` and `keys`.
    pub(crate) columns: BTreeSet<String>,
    /// Every column is logged, whatever `columns` says.
    pub(crate) every_column: bool,
    /// The integer column whose rise an update reports.
    pub(crate) version: Option<String>,
    /// The columns whose old and new values subscribers' events need.
    pub(crate) keys: BTreeSet<String>,
    /// The sets of `by` columns that also give a [joint tag](joint_tag). Nodes make those from the logged values.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) groups: BTreeSet<BTreeSet<String>>,
}

/// The tag of the rows that have all of these values, given by column in the order of the columns' names.
///
/// Two sets of values may give one tag, which only costs a miss.
pub(crate) fn joint_tag<'a>(table: &str, values: impl Iterator<Item = (&'a str, &'a str)>) -> Tag {
    let (columns, values): (Vec<_>, Vec<_>) = values.unzip();
    Tag::row(table, &quote(&columns.join(",")), values.join(","))
}

impl Watch {
    /// Whether an update of this column is logged.
    pub(crate) fn logs(&self, column: &Column) -> bool {
        !column.is_virtual && (self.every_column || self.columns.contains(&column.name))
    }

    pub(crate) fn read(&mut self, column: &Column) {
        self.every_column |= column.is_virtual;
        self.columns.insert(column.name.clone());
    }

    /// Logs `column`, and gives a tag for each of its values if its type allows that.
    pub(crate) fn tag_by(&mut self, column: &Column) {
        self.read(column);
        if column.can_tag() {
            self.by.insert(column.name.clone());
        }
    }

    /// Adds what `other` logs. A table has one version column, so the first that was named stays. A cache that
    /// names another still works, but reloads after every change to its row.
    pub(crate) fn add(&mut self, other: &Self) {
        self.by.extend(other.by.iter().cloned());
        self.columns.extend(other.columns.iter().cloned());
        self.keys.extend(other.keys.iter().cloned());
        self.groups.extend(other.groups.iter().cloned());
        self.every_column |= other.every_column;
        self.version = self.version.take().or_else(|| other.version.clone());
    }

    /// Whether this logs all that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        other.beyond(self).is_none()
    }

    /// The joint tags of one row, given the tags of its columns by their names in tags. If one is missing, it
    /// gives the whole table.
    pub(crate) fn joint_tags(
        &self,
        table: &str,
        dialect: Dialect,
        value: impl Fn(&str) -> Option<String>,
    ) -> Vec<Tag> {
        let joint = |group: &BTreeSet<String>| {
            let names: Vec<_> = group.iter().map(|column| dialect.spell(column)).collect();
            let values = names.iter().map(|name| value(name)).collect::<Option<Vec<_>>>()?;
            Some(joint_tag(table, names.iter().zip(&values).map(|(name, value)| (&**name, &**value))))
        };
        self.groups.iter().map(|group| joint(group).unwrap_or_else(|| Tag::table(table))).collect()
    }

    /// What this watch logs and `other` does not, in words for an operator.
    pub(crate) fn beyond(&self, other: &Self) -> Option<String> {
        if self.every_column && !other.every_column {
            return Some("every column".into());
        }
        let compared = self.columns.difference(&other.columns).filter(|_| !other.every_column);
        let valued = self.by.difference(&other.by).chain(self.keys.difference(&other.keys));
        let grouped = self.groups.difference(&other.groups).flatten();
        let names: BTreeSet<&str> = compared.chain(valued).chain(grouped).map(String::as_str).collect();
        (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
    }
}

/// Merges the stored watches of all namespaces, given in the order of their names. Tables and columns that
/// are gone are left out, so that one service's old configuration cannot break another's installation.
pub(crate) fn merge<'a>(all: impl IntoIterator<Item = &'a Watches>, catalog: &Catalog) -> Watches {
    let mut merged = Watches::new();
    for (table, watch) in all.into_iter().flatten() {
        let Some(relation) = catalog.relations.get(table) else { continue };
        if !matches!(relation.kind, Kind::Table | Kind::Partitioned) {
            continue;
        }
        let mut watch = watch.clone();
        watch.by.retain(|name| relation.column(name).is_some_and(Column::can_tag));
        watch.groups.retain(|group| group.is_subset(&watch.by));
        watch.columns.retain(|name| relation.column(name).is_some());
        watch.keys.retain(|name| relation.column(name).is_some_and(|column| !column.is_virtual));
        watch.version.take_if(|name| !relation.column(name).is_some_and(is_counter));
        merged.entry(table.clone()).or_default().add(&watch);
    }
    merged
}

/// Whether a trigger can report this column as a version.
pub(crate) fn is_counter(column: &Column) -> bool {
    matches!(column.spelling, Spelling::Integer(_)) && !column.is_virtual
}

/// Adds what a hand-written cache needs to `watches`.
pub(crate) fn add_computed(cache: &Computed, catalog: &Catalog, watches: &mut Watches) -> Result<()> {
    for (index, template) in cache.depends_on.iter().enumerate() {
        let tag = template.tag();
        if tag.is_own() {
            continue;
        }
        let (table, relation) = watchable(catalog, tag.table_name())?;
        let watch = watches.entry(table.to_owned()).or_default();
        watch.every_column |= template.columns().is_empty();
        columns_or(catalog, relation, template.columns(), &[])?.iter().for_each(|column| watch.read(column));
        let by = tag.column_and_value().map(|(name, _)| catalog.find_column(relation, name)).transpose()?;
        by.inspect(|column| watch.tag_by(column));
        let Some(version) = cache.version_column.as_ref().filter(|_| index == 0) else { continue };
        let version = catalog.find_column(relation, version)?;
        if !is_counter(version) || !by.is_some_and(|by| by.can_tag() && relation.is_unique(&by.name)) {
            return Err(Error::Config(format!(
                "version_column must be an integer column of the one row that the first dependency names: \
                 select that row of {table} by a unique column, or remove version_column"
            )));
        }
        watch.version.get_or_insert_with(|| version.name.clone());
    }
    Ok(())
}

/// What the `[watch.TABLE]` sections need.
pub(crate) struct Sections {
    pub(crate) watches: Watches,
    /// One line for each section that is left out of `watches`.
    pub(crate) mistakes: Vec<Fault>,
}

pub(crate) fn sections(written: &BTreeMap<String, TableWatch>, catalog: &Catalog) -> Sections {
    let (mut watches, mut mistakes) = (Watches::new(), Vec::new());
    for (name, section) in written {
        let mut add = || {
            let (table, relation) = watchable(catalog, name)?;
            let columns = columns_or(catalog, relation, &section.columns, &[])?;
            let by = columns_or(catalog, relation, &section.by, &relation.primary_key)?;
            let watch = watches.entry(table.to_owned()).or_default();
            watch.every_column |= columns.is_empty();
            columns.iter().for_each(|column| watch.read(column));
            by.iter().for_each(|column| watch.tag_by(column));
            Ok::<_, Error>(())
        };
        let mistake =
            |error| Section::Watch(name.clone()).fault(Error::Config(format!("[watch.{name}]: {error}")));
        mistakes.extend(add().err().map(mistake));
    }
    Sections { watches, mistakes }
}

/// The columns that a user wrote, or else those of `default`.
pub(crate) fn columns_or<'a>(
    catalog: &Catalog,
    relation: &'a Relation,
    written: &[String],
    default: &[String],
) -> Result<Vec<&'a Column>> {
    let names = if written.is_empty() { default } else { written };
    names.iter().map(|name| catalog.find_column(relation, name)).collect()
}

/// The table that a user named, if triggers can see all its changes.
pub(crate) fn watchable<'a>(catalog: &'a Catalog, written: &str) -> Result<(&'a str, &'a Relation)> {
    let (table, relation) = catalog.find_written(written)?;
    match obstacle(catalog, relation) {
        Some(cause) => Err(Error::Config(format!("{cause}: name the tables that it is made from"))),
        None => Ok((table, relation)),
    }
}

/// Why triggers cannot see all of this relation's changes.
pub(crate) fn obstacle(catalog: &Catalog, relation: &Relation) -> Option<String> {
    catalog.family(relation).into_iter().find_map(|member| {
        let what = match member.kind {
            Kind::Table | Kind::Partitioned => return None,
            Kind::View => "a view",
            Kind::Uncovered(what) => what,
        };
        let name = catalog.dialect.tag_name(&member.schema, &member.name);
        Some(format!("{name} is {what}, which cannot carry a trigger"))
    })
}
