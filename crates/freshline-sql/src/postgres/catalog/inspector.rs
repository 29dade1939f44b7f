//! Reads the catalog, all of it or a part. That takes no lock on any of the application's tables.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use freshline_core::Result;
use serde::Deserialize;

use super::describe::describe;
use super::inventory::{InstalledObjects, Inventory, SystemCatalog};
use super::premises::read_premises;
use super::qualified_name::QualifiedName;
use super::types::Types;
use crate::catalog::{Dialect, Schema};
use crate::postgres::connection::{Connection, Pool};
use crate::postgres::storage::{manifest, trigger};
use crate::query::{Descriptions, Inquiry, Inspection, Inspector, Premise, Premises};
use crate::settings::Settings;

/// How long a poll may spend on planning queries again. The rest is planned in the background.
const PLANNING_BUDGET: Duration = Duration::from_millis(400);

/// The part of the catalog to read.
struct Part {
    ids: Vec<u32>,
    /// The tag names of those relations, and of any that were asked for and are gone.
    tag_names: Vec<String>,
}

impl Part {
    async fn of_families(connection: &Connection, roots: &BTreeSet<String>) -> Result<Self> {
        let names = roots.iter().map(|name| QualifiedName::of(name)).collect::<Result<Vec<_>>>()?;
        let (schemas, tables): (Vec<_>, Vec<_>) = names.into_iter().map(|it| (it.schema, it.table)).unzip();
        let members: Vec<(u32, String, String)> =
            connection.json(include_str!("family.sql"), &[&schemas, &tables]).await?;
        let tag_names = members.iter().map(|(_, schema, name)| Dialect::Postgres.tag_name(schema, name));
        Ok(Self {
            ids: members.iter().map(|(id, ..)| *id).collect(),
            tag_names: tag_names.chain(roots.iter().cloned()).collect(),
        })
    }
}

/// What `contexts.sql` gives.
#[derive(Deserialize)]
struct Contexts {
    contexts: HashMap<u32, i64>,
    revisions: Option<Revisions>,
}

#[derive(Deserialize)]
struct Revisions {
    operators: i64,
    names: BTreeMap<String, i64>,
}

/// Reads PostgreSQL's catalog.
pub(crate) struct PostgresInspector {
    control: Arc<Pool>,
    has_log: bool,
    /// As the last reading of the whole catalog found them.
    types: ArcSwap<Types>,
}

impl PostgresInspector {
    pub(crate) fn new(control: &Arc<Pool>, settings: &Settings) -> Arc<Self> {
        Arc::new(Self { control: control.clone(), has_log: settings.log, types: ArcSwap::default() })
    }

    /// See [`Types::name_of`].
    pub(crate) fn type_name(&self, oid: u32) -> Option<String> {
        self.types.load().name_of(oid)
    }

    /// Reads in one snapshot the whole catalog, or `only` the relations with these tag names and their descendants.
    pub(crate) async fn read(&self, only: Option<&BTreeSet<String>>) -> Result<Inventory> {
        let reading = self.control.in_snapshot(async |connection| {
            let part = match only {
                Some(roots) => Some(Part::of_families(connection, roots).await?),
                None => None,
            };
            let mut system = read_system(connection, part.as_ref()).await?;
            if part.is_some() {
                system.types = Types::clone(&self.types.load());
            }
            let stored =
                if self.has_log { read_stored(connection, &system, part.as_ref()).await? } else { None };
            let mut inventory = Inventory::new(system, stored);
            add_contexts(connection, &mut inventory, part.as_ref()).await.map(|()| inventory)
        });
        reading.await
    }
}

#[async_trait]
impl Inspector for PostgresInspector {
    async fn inspect(&self, statements: &[Inquiry]) -> Result<Inspection> {
        let Inventory { schema, types, .. } = self.read(None).await?;
        let types = Arc::new(types);
        self.types.store(types.clone());
        Ok(Inspection { schema, descriptions: describe(&self.control, statements, &types).await? })
    }

    async fn describe(&self, statements: &[Inquiry], _: &Arc<Schema>) -> Result<Descriptions> {
        describe(&self.control, statements, &self.types.load_full()).await
    }

    async fn inspect_again(&self, old: &Schema, names: &BTreeSet<String>) -> Result<Schema> {
        Ok(old.updated(names, self.read(Some(names)).await?.schema))
    }

    async fn read_premises(&self, premises: &BTreeSet<Premise>) -> Result<Premises> {
        let reading = self.control.in_snapshot(async |connection| {
            connection.run("SET LOCAL jit = off").await?;
            read_premises(connection, premises.iter()).await
        });
        reading.await
    }

    fn describes_by_itself(&self) -> bool {
        true
    }

    fn planning_budget(&self) -> Duration {
        PLANNING_BUDGET
    }
}

/// Reads the whole catalog and what is installed, in the open transaction.
pub(crate) async fn read_inventory(connection: &Connection) -> Result<Inventory> {
    let system = read_system(connection, None).await?;
    read_stored(connection, &system, None).await.map(|stored| Inventory::new(system, stored))
}

async fn read_system(connection: &Connection, part: Option<&Part>) -> Result<SystemCatalog> {
    connection.run("SET LOCAL jit = off").await?;
    connection.json(include_str!("catalog.sql"), &[&part.map(|part| &part.ids[..])]).await
}

async fn read_stored(
    connection: &Connection,
    system: &SystemCatalog,
    part: Option<&Part>,
) -> Result<Option<InstalledObjects>> {
    if !(system.installed && manifest::is_current(connection).await?) {
        return Ok(None);
    }
    let (ids, tag_names) = part.map(|part| (&part.ids[..], &part.tag_names[..])).unzip();
    let functions: Vec<_> = tag_names.into_iter().flatten().map(|table| trigger::name(table)).collect();
    connection.json(include_str!("installed.sql"), &[&ids, &tag_names, &functions]).await.map(Some)
}

/// Adds what only nodes need, and `install` does not. The revisions of code are only read with the whole catalog.
async fn add_contexts(connection: &Connection, inventory: &mut Inventory, part: Option<&Part>) -> Result<()> {
    if inventory.stored.is_none() {
        return Ok(());
    }
    let ids: Vec<u32> = inventory.ids.values().copied().collect();

    let Contexts { contexts, revisions } =
        connection.json(include_str!("contexts.sql"), &[&ids, &part.is_none()]).await?;
    let context = |(name, id): (&String, &u32)| Some((name.clone(), contexts.get(id)?.cast_unsigned()));
    let catalog = &mut inventory.schema.catalog;
    catalog.contexts = inventory.ids.iter().filter_map(context).collect();
    if let Some(Revisions { operators, names }) = revisions {
        (catalog.operator_revision, catalog.function_revisions) = (operators, names.into());
    }
    Ok(())
}
