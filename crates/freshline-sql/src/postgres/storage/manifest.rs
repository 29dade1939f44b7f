//! The record of what is installed, which the function `freshline.manifest()` holds.

use std::collections::BTreeMap;
use std::time::Duration;

use freshline_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::layout::{FORMAT, Layout};
use crate::catalog::{Subscriber, Watch, Watches};
use crate::postgres::connection::Connection;

/// What installations have stored.
#[derive(Default, Deserialize)]
pub(crate) struct Manifest {
    /// `None` where nothing is installed.
    pub(crate) schema: Option<Layout>,
    settings: Option<Settings>,
    /// What each service asked for.
    pub(crate) namespaces: BTreeMap<String, Watches>,
    /// What each table's trigger was made from, by tag name.
    pub(crate) watches: BTreeMap<String, Watched>,
    /// By namespace, and then by name.
    subscribers: BTreeMap<String, BTreeMap<String, Subscriber>>,
}

#[derive(Deserialize)]
struct Settings {
    lease_micros: u64,
}

/// One table with a trigger.
#[derive(Serialize, Deserialize)]
pub(crate) struct Watched {
    pub(crate) schema: String,
    pub(crate) table: String,
    pub(crate) watch: Watch,
    /// See [`Trigger::revision`](super::trigger::Trigger::revision).
    pub(crate) revision: String,
}

impl Manifest {
    pub(crate) fn lease(&self) -> Option<Duration> {
        let micros = self.settings.as_ref().map(|settings| settings.lease_micros);
        micros.filter(|micros| *micros > 0).map(Duration::from_micros)
    }

    pub(crate) fn subscribers_of(&self, namespace: &str) -> Vec<Subscriber> {
        self.subscribers.get(namespace).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Whether the tables and functions are those that this release installs.
    pub(crate) fn is_current(&self) -> bool {
        self.schema.as_ref() == Some(Layout::current())
    }
}

/// How the schema `freshline` stands, from `status.sql`.
#[derive(Deserialize)]
pub(crate) struct SchemaStatus {
    /// Changes with the manifest. Format 1 has none.
    pub(crate) manifest_hash: Option<i64>,
    has_tables: bool,
    /// Whether this role owns the schema, or there is none yet.
    pub(crate) is_owner: bool,
    /// Whether a publication `FOR ALL TABLES` takes in the log, or would if there were one.
    pub(crate) is_published: bool,
}

impl SchemaStatus {
    pub(crate) async fn read(connection: &Connection) -> Result<Self> {
        connection.json(include_str!("status.sql"), &[]).await
    }

    pub(crate) async fn manifest(&self, connection: &Connection) -> Result<Manifest> {
        if self.manifest_hash.is_some() {
            // A later format may be unreadable, so its number is checked first.
            installed_layout(connection).await?;
            connection.json("SELECT freshline.manifest()::text", &[]).await
        } else if self.has_tables {
            connection.json(concat!("SELECT (\n", include_str!("format_1.sql"), ")::text"), &[]).await
        } else {
            Ok(Manifest::default())
        }
    }
}

/// Whether the schema `freshline` is as this release installs it. An earlier one counts as not installed until
/// `install` has brought it up to date, and a later one is an error.
pub(crate) async fn is_current(connection: &Connection) -> Result<bool> {
    let has_manifest = SchemaStatus::read(connection).await?.manifest_hash.is_some();
    Ok(has_manifest && installed_layout(connection).await? == *Layout::current())
}

async fn installed_layout(connection: &Connection) -> Result<Layout> {
    let layout: Layout = connection.json("SELECT freshline.manifest()->>'schema'", &[]).await?;
    if layout.format > FORMAT {
        return Err(Error::Config(format!(
            "the schema `freshline` has format {}, and this release knows only {FORMAT}: upgrade Freshline",
            layout.format
        )));
    }
    Ok(layout)
}

/// One change to the manifest, as `freshline.store` takes it.
#[derive(Clone, Serialize)]
pub(crate) struct Edit {
    path: Vec<String>,
    fields: Option<Value>,
}

impl Edit {
    /// Adds `fields` to the object at `path`, and keeps its other fields.
    pub(crate) fn add(path: &[&str], fields: impl Serialize) -> Self {
        Self { fields: Some(json!(fields)), ..Self::remove(path) }
    }

    pub(crate) fn remove(path: &[&str]) -> Self {
        Self { path: path.iter().map(|key| (*key).to_owned()).collect(), fields: None }
    }
}
