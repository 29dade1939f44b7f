//! The stored subscribers, and how far each has come in the log.

use std::collections::BTreeMap;

use getset::CopyGetters;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::entry::{Place, digest};
use super::tables::Table;
use crate::catalog::{Schema, Subscriber, not_installed};
use crate::sqlite::connection::{File, Outcome, rows, sidecar};

/// A subscriber, as `install` stored it.
#[derive(CopyGetters)]
pub(crate) struct StoredSubscriber {
    pub(crate) subscriber: Subscriber,
    /// The key of its progress in the sidecar file. It is random, so that a later subscriber of the same name
    /// starts anew.
    #[getset(get_copy = "pub(crate)")]
    token: i64,
    start: String,
}

/// What a [`Cursor`](freshline_core::backend::Cursor) holds.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CursorData {
    #[serde(flatten)]
    pub(crate) place: Place,
    /// See [`shapes`].
    pub(crate) shapes: BTreeMap<String, u64>,
}

impl StoredSubscriber {
    /// The subscribers of one namespace or of all, by name.
    pub(crate) fn all(db: &Connection, namespace: Option<&str>) -> Outcome<Vec<Self>> {
        Self::in_table(db, &Table::Subscribers.name(), namespace)
    }

    /// The same from `table`, which may be that of an earlier format.
    pub(crate) fn in_table(db: &Connection, table: &str, namespace: Option<&str>) -> Outcome<Vec<Self>> {
        let sql = format!(
            "SELECT definition, token, start FROM {table} WHERE namespace = coalesce(?1, namespace) ORDER BY name"
        );
        let rows: Vec<(String, i64, String)> = rows(db, &sql, [namespace], |row| row.try_into())?;
        let read = |(text, token, start): (String, _, _)| {
            Ok(Self { subscriber: serde_json::from_str(&text)?, token, start })
        };
        rows.into_iter().map(read).collect()
    }

    pub(crate) fn named(db: &Connection, namespace: &str, name: &str) -> Outcome<Self> {
        let found =
            Self::all(db, Some(namespace))?.into_iter().find(|it| it.subscriber.subscription.name == name);
        Ok(found.ok_or_else(|| not_installed(name))?)
    }

    pub(crate) fn acknowledged(&self, file: &File) -> Outcome<CursorData> {
        Ok(serde_json::from_str(sidecar::progress(file, self.token)?.cursor.as_ref().unwrap_or(&self.start))?)
    }
}

/// For each of a subscriber's tables, a value that changes when rows may have changed with no log row.
pub(crate) fn shapes(subscriber: &Subscriber, schema: &Schema) -> BTreeMap<String, u64> {
    let shape = |table: &String| {
        let columns = schema.catalog.relations.get(table).into_iter().flat_map(|it| &it.columns);
        (table.clone(), digest(&columns.map(|it| (&it.name, &it.type_name)).collect::<Vec<_>>()))
    };
    subscriber.feeds.keys().map(shape).collect()
}
