//! Reads the catalog, and has the server describe statements.

use async_trait::async_trait;
use freshline_core::Result;

use super::catalog::{Look, System};
use super::describe::describe;
use super::pool::{Connection, Transaction};
use super::{Postgres, install};
use crate::description::Descriptions;
use crate::schema::{Inspect, Schema};

/// Reads the catalog in the open transaction, and with `log` what is installed.
pub(super) async fn look(connection: &Connection, log: bool) -> Result<Look> {
    connection.run("SET LOCAL jit = off").await?;
    let system: System = connection.json(include_str!("sql/catalog.sql")).await?;
    if !(log && system.installed && install::is_current(connection).await?) {
        return Ok(Look::new(system, None));
    }
    Ok(Look::new(system, Some(connection.json(include_str!("sql/installed.sql")).await?)))
}

impl Postgres {
    /// Looks in one snapshot.
    pub(super) async fn look(&self) -> Result<Look> {
        let connection = self.chores.take().await?;
        let looked = async {
            connection.begin(Transaction::Snapshot).await?;
            let look = look(&connection, self.settings.log).await?;
            connection.run("COMMIT").await.map(|()| look)
        };
        let looked = looked.await;
        connection.end(looked)
    }
}

#[async_trait]
impl Inspect for Postgres {
    async fn inspect(&self, statements: &[String]) -> Result<(Schema, Descriptions)> {
        let Look { schema, types, .. } = self.look().await?;
        let described = describe(&self.chores, statements, &types).await?;
        Ok((schema, described))
    }
}
