//! Reads the catalog, all of it or a part. That takes no lock on any of the application's tables.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::Result;
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::describe::describe;
use super::inventory::{Look, System};
use super::types::Types;
use crate::catalog::name::Dialect;
use crate::catalog::schema::{Inspect, Schema};
use crate::postgres::Postgres;
use crate::postgres::connection::pool::Transaction;
use crate::postgres::connection::socket::Connection;
use crate::postgres::log::footprint::QualifiedName;
use crate::postgres::storage::{manifest, trigger};
use crate::query::description::Descriptions;

/// How long a poll may spend on planning queries again. The rest is planned in the background.
const REPLAN_PATIENCE: Duration = Duration::from_millis(400);

/// The part of the catalog to look at.
struct Part {
    ids: Vec<u32>,
    /// The tag names of those relations, and of any that were asked for and are gone.
    tag_names: Vec<String>,
    /// As the last look at the whole catalog found them.
    types: Types,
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

/// Reads the catalog in the open transaction, and with `log` what is installed.
pub(crate) async fn look(connection: &Connection, log: bool) -> Result<Look> {
    look_at(connection, log, None).await
}

async fn look_at(connection: &Connection, log: bool, part: Option<Part>) -> Result<Look> {
    connection.run("SET LOCAL jit = off").await?;
    let (ids, tag_names) = part.as_ref().map(|part| (part.ids.clone(), part.tag_names.clone())).unzip();
    let ids = (&ids as _, Type::OID_ARRAY);
    let mut system: System =
        connection.json_with(include_str!("catalog.sql"), std::slice::from_ref(&ids)).await?;
    if let Some(part) = part {
        system.types = part.types;
    }
    if !(log && system.installed && manifest::is_current(connection).await?) {
        return Ok(Look::new(system, None));
    }
    let functions: Vec<_> = tag_names.iter().flatten().map(|table| trigger::name(table)).collect();
    let arguments = [ids, (&tag_names as _, Type::TEXT_ARRAY), (&functions as _, Type::NAME_ARRAY)];
    Ok(Look::new(system, Some(connection.json_with(include_str!("installed.sql"), &arguments).await?)))
}

/// Adds what only nodes need, and `install` does not.
async fn add_contexts(connection: &Connection, look: &mut Look, with_code: bool) -> Result<()> {
    if look.stored.is_none() {
        return Ok(());
    }
    let ids: Vec<u32> = look.ids.values().copied().collect();
    let arguments = [(&ids as _, Type::OID_ARRAY), (&with_code as _, Type::BOOL)];
    let Contexts { contexts, revisions } =
        connection.json_with(include_str!("contexts.sql"), &arguments).await?;
    let context = |(name, id): (&String, &u32)| Some((name.clone(), contexts.get(id)?.cast_unsigned()));
    let catalog = &mut look.schema.catalog;
    catalog.contexts = look.ids.iter().filter_map(context).collect();
    if let Some(Revisions { operators, names }) = revisions {
        (catalog.operator_revision, catalog.function_revisions) = (operators, names.into());
    }
    Ok(())
}

impl Postgres {
    /// Looks at the whole catalog, in one snapshot.
    pub(crate) async fn look(&self) -> Result<Look> {
        self.look_once(None).await
    }

    /// Looks in one snapshot, at everything or at the families of `only`.
    async fn look_once(&self, only: Option<&BTreeSet<String>>) -> Result<Look> {
        let connection = self.chores.take().await?;
        let looked = async {
            connection.begin(Transaction::Snapshot).await?;
            let part = match only {
                Some(roots) => Some(self.families(&connection, roots).await?),
                None => None,
            };
            let mut look = look_at(&connection, self.settings.log, part).await?;
            add_contexts(&connection, &mut look, only.is_none()).await?;
            connection.run("COMMIT").await.map(|()| look)
        };
        let looked = looked.await;
        connection.end(looked)
    }

    async fn families(&self, connection: &Connection, roots: &BTreeSet<String>) -> Result<Part> {
        let names = roots.iter().map(|name| QualifiedName::of(name)).collect::<Result<Vec<_>>>()?;
        let (schemas, tables): (Vec<_>, Vec<_>) = names.into_iter().map(|it| (it.schema, it.table)).unzip();
        let arguments = [(&schemas as _, Type::NAME_ARRAY), (&tables as _, Type::NAME_ARRAY)];
        let members: Vec<(u32, String, String)> =
            connection.json_with(include_str!("family.sql"), &arguments).await?;
        let tag_names = members.iter().map(|(_, schema, name)| Dialect::Postgres.tag_name(schema, name));
        Ok(Part {
            ids: members.iter().map(|(id, ..)| *id).collect(),
            tag_names: tag_names.chain(roots.iter().cloned()).collect(),
            types: Types::clone(&self.types.load()),
        })
    }
}

#[async_trait]
impl Inspect for Postgres {
    async fn inspect(&self, statements: &[String]) -> Result<(Schema, Descriptions)> {
        let Look { schema, types, .. } = self.look().await?;
        let types = Arc::new(types);
        self.types.store(types.clone());
        Ok((schema, describe(&self.chores, statements, &types).await?))
    }

    async fn describe(&self, statements: &[String], _: &Arc<Schema>) -> Result<Descriptions> {
        describe(&self.chores, statements, &self.types.load_full()).await
    }

    async fn inspect_again(&self, old: &Schema, names: &BTreeSet<String>) -> Result<Schema> {
        Ok(old.updated(names, self.look_once(Some(names)).await?.schema))
    }

    fn patience(&self) -> Duration {
        REPLAN_PATIENCE
    }
}
