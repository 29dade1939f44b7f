//! A database's catalog together with what is installed there, and the gaps between that and what is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::relation::Catalog;
use super::watch::Watch;

/// The catalog and the installation.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schema {
    pub(crate) catalog: Catalog,
    /// The stored lease. `None` means that the log is not installed.
    pub(crate) lease: Option<Duration>,
    /// The merged watch of each table that `install` gave triggers, by tag name, even if it is gone.
    pub(crate) installed: BTreeMap<String, Installed>,
}

impl Schema {
    /// Whether both schemas say the same about `table`, so that the plans which read it stay valid.
    pub(crate) fn agrees_on(&self, other: &Self, table: &str) -> bool {
        self.catalog.relations.get(table) == other.catalog.relations.get(table)
            && self.catalog.contexts.get(table) == other.catalog.contexts.get(table)
            && self.installed.get(table) == other.installed.get(table)
    }

    /// A hash of all that decides which tags a change to `table` gives.
    ///
    /// Nodes make joint tags themselves, so the changes that a node applied before a group was installed lack them.
    pub(crate) fn fingerprint(&self, table: &str) -> Option<u64> {
        let groups = self.installed.get(table).map(|it| &it.watch.groups).filter(|it| !it.is_empty());
        let joint = groups.map_or(0, |groups| xxh3_64(format!("{groups:?}").as_bytes()));
        Some(self.catalog.fingerprint(table)? ^ joint)
    }

    /// This schema with the relations of `part`, and without those of `names` that `part` lacks.
    pub(crate) fn updated(&self, names: &BTreeSet<String>, part: Self) -> Self {
        let mut schema = self.clone();
        for name in names {
            schema.catalog.relations.remove(name);
            schema.catalog.contexts.remove(name);
            schema.installed.remove(name);
        }
        schema.catalog.relations.extend(part.catalog.relations);
        schema.catalog.contexts.extend(part.catalog.contexts);
        schema.installed.extend(part.installed);
        schema
    }

    /// Why `needed` is not all logged for `table`, with the fix.
    pub(crate) fn gap(&self, table: &str, needed: &Watch) -> Option<String> {
        let cause = match self.installed.get(table) {
            None => "it has no trigger".into(),
            Some(Installed { watch, fault }) => fault.clone().or_else(|| {
                let columns = &self.catalog.relations.get(table)?.columns;
                let unlogged = columns.iter().find(|column| needed.logs(column) && !watch.logs(column));
                let ungrouped = needed.groups.difference(&watch.groups).flatten().next();
                let column =
                    needed.by.difference(&watch.by).next().or(unlogged.map(|it| &it.name)).or(ungrouped)?;
                Some(format!("its trigger does not follow the column {column}"))
            })?,
        };
        Some(format!("changes to {table} are not logged, since {cause}: run `freshline install`"))
    }

    /// The [gap](Self::gap), unless it is due to a trigger that was installed and has since been lost. Any other
    /// gap stops a node from starting, while that one only raises an alarm.
    pub(crate) fn never_installed(&self, table: &str, needed: &Watch) -> Option<String> {
        self.gap(table, needed).filter(|_| !self.is_off(table))
    }

    /// Whether `table` was given triggers that no longer do their job.
    pub(crate) fn is_off(&self, table: &str) -> bool {
        self.installed.get(table).is_some_and(|installed| installed.fault.is_some())
    }
}

/// What `install` set up for one table.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Installed {
    pub(crate) watch: Watch,
    /// Why its triggers do not do that now, such as "its trigger freshline_notes is disabled".
    pub(crate) fault: Option<String>,
}
