//! Reads the catalog, and has the server describe statements.

use async_trait::async_trait;
use freshline_core::{Error, Result};
use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use super::catalog::{Look, System};
use super::pool::{Connection, Transaction};
use super::types::Types;
use super::values::Shape;
use super::{FORMAT, Postgres, errors};
use crate::Field;
use crate::schema::{Description, Descriptions, Inspect, Parameter, Schema};

/// Reads the catalog in the open transaction, and with `log` what is installed.
pub(super) async fn look(connection: &Connection, log: bool) -> Result<Look> {
    connection.run("SET LOCAL jit = off").await?;
    let system: System = connection.json(include_str!("sql/catalog.sql")).await?;
    if !(log && system.installed) {
        return Ok(Look::new(system, None));
    }
    match connection.json("SELECT format::text FROM freshline.meta").await? {
        Some(FORMAT) => {
            Ok(Look::new(system, Some(connection.json(include_str!("sql/installed.sql")).await?)))
        }
        Some(format) => Err(Error::Config(format!(
            "the schema `freshline` has format {format}, and this release knows only {FORMAT}: upgrade Freshline"
        ))),
        None => Err(super::unsteady()),
    }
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

    /// The transaction keeps one session behind a pooler, from preparing a statement to closing it.
    async fn describe(&self, statements: &[String], types: &Types) -> Result<Descriptions> {
        let (connection, mut descriptions) = (self.chores.take().await?, Descriptions::new());
        // To look up a type that is not built in, the driver prepares statements that it never closes.
        let mut littered = false;
        connection.begin(Transaction::Snapshot).await?;
        for sql in statements {
            let description = match connection.client.prepare(sql).await {
                Ok(statement) => {
                    let mut all = statement.columns().iter().map(|it| it.type_()).chain(statement.params());
                    littered |= all.any(|it| Type::from_oid(it.oid()).is_none());
                    Ok(self.description(&statement, types))
                }
                Err(error) if errors::is_passing(&error) => return Err(errors::unavailable(&error)),
                Err(error) => {
                    connection.run("ROLLBACK").await?;
                    connection.begin(Transaction::Snapshot).await?;
                    Err(errors::complaint(&error))
                }
            };
            descriptions.insert(sql.clone(), description);
        }
        if littered && !connection.direct {
            // A pooler discards a session whose client left in mid-transaction.
            connection.close();
            return Ok(descriptions);
        }
        connection.client.clear_type_cache();
        let committed = connection.run("COMMIT").await;
        connection.end(committed).map(|()| descriptions)
    }

    fn description(&self, statement: &Statement, types: &Types) -> Description {
        let parameter =
            |of: &Type| Parameter { type_name: types.name(of), spelling: types.spelling(of.oid()) };
        let mut shapes = self.shapes.lock();
        let columns = statement.columns().iter().map(|column| {
            let type_name = types.name(column.type_());
            shapes.insert(type_name.clone(), Shape::of(column.type_()));
            Field::new(column.name(), &type_name)
        });
        Description {
            parameters: statement.params().iter().map(parameter).collect(),
            columns: columns.collect(),
        }
    }
}

#[async_trait]
impl Inspect for Postgres {
    async fn inspect(&self, statements: &[String]) -> Result<(Schema, Descriptions)> {
        let Look { schema, types, .. } = self.look().await?;
        let described = if statements.is_empty() {
            Descriptions::new()
        } else {
            self.describe(statements, &types).await?
        };
        Ok((schema, described))
    }
}
