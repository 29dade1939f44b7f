//! Asks PostgreSQL what a statement reads and calls.
//!
//! The statement becomes the body of a temporary function, in a transaction that is rolled back. The server
//! stores that body as a parse tree with every name resolved, and can write it out again without ambiguity.
//!
//! The locks of one statement are given up before the next, and each is waited for only briefly. So a node
//! never holds one table for long while it waits for another, which could deadlock a migration.

mod objects;
mod purity;
mod resolve;
mod shapes;
mod tree;

use std::sync::Arc;

use freshline_core::{Error, Result, limits};
use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};

use self::objects::{Objects, Wanted};
use super::types::Types;
use crate::catalog::{Dialect, Field, clock_words, quote};
use crate::postgres::connection::{Connection, Pool, Transaction, errors};
use crate::query::{
    ColumnSet, Description, Descriptions, Parameter, Usage, analysis, bad_parameter, changing, not_a_select,
    refused,
};

/// How many of the clock's words in one statement are each tried by themselves.
const CLOCK_WORDS: usize = 64;

/// Describes each statement. One that is refused, or whose table is locked, has an error of its own.
pub(crate) async fn describe(pool: &Arc<Pool>, statements: &[String], types: &Types) -> Result<Descriptions> {
    let mut descriptions = Descriptions::new();
    if statements.is_empty() {
        return Ok(descriptions);
    }
    let connection = pool.take().await?;
    if connection.begin(Transaction::Write).await.is_err() {
        // A standby cannot make the function, but it can still name the relations.
        connection.run("ROLLBACK").await?;
        connection.begin(Transaction::Snapshot).await?;
    }
    connection.run("SET LOCAL lock_timeout = '50ms'; SET LOCAL jit = off; SAVEPOINT unlocked").await?;
    let mut describer =
        Describer { connection: &connection, types, objects: Objects::default(), has_looked_up_types: false };
    for sql in statements {
        if !descriptions.contains_key(sql) {
            describer.start_afresh().await?;
            descriptions.insert(sql.clone(), describer.describe(sql).await);
        }
    }
    if describer.has_looked_up_types && !connection.is_direct() {
        // The driver's statements must not stay in a pooled session. A pooler discards a session whose client
        // leaves in mid-transaction, so the connection is closed without a ROLLBACK.
        connection.close();
        return Ok(descriptions);
    }
    connection.client().clear_type_cache();
    let ended = connection.run("ROLLBACK").await;
    connection.end(ended).map(|()| descriptions)
}

/// A statement, as the server has stored it in a function.
struct StoredFunction {
    tree: String,
    /// The text, with every name qualified and quoted.
    body: String,
}

struct Describer<'a> {
    connection: &'a Connection,
    types: &'a Types,
    objects: Objects,
    /// To look up a type that is not built in, the driver prepares statements that it never closes.
    has_looked_up_types: bool,
}

impl Describer<'_> {
    /// Gives up all locks, and undoes what the last statement did, even if that failed.
    async fn start_afresh(&self) -> Result<()> {
        self.connection.run("ROLLBACK TO unlocked").await
    }

    async fn describe(&mut self, sql: &str) -> Result<Description> {
        // The server parses the text alone first, which proves that it is one whole statement.
        let statement = self.prepare(sql).await.map_err(|error| objection(&error))?;
        if statement.params().len() > limits::KEY_PARTS {
            return Err(bad_parameter(&format!("${}", statement.params().len())));
        }
        // Only a SELECT that writes nothing can stand in parentheses.
        self.prepare(&format!("SELECT FROM (\n{sql}\n) found"))
            .await
            .map_err(|error| if errors::is_transient(&error) { objection(&error) } else { not_a_select() })?;
        let parameter = |of: &Type| {
            Some(Parameter {
                type_name: self.types.name(of),
                spelling: self.types.spelling(of.oid()),
                element: if let Kind::Array(element) = of.kind() {
                    Some(self.types.spelling(element.oid()))
                } else {
                    None
                },
            })
        };
        let columns =
            statement.columns().iter().map(|it| Field::new(it.name(), &self.types.name(it.type_())));
        let mut description = Description {
            parameters: statement.params().iter().map(parameter).collect(),
            columns: columns.collect(),
            ..Description::default()
        };
        match self.store_as_function(sql, &statement).await {
            Ok(StoredFunction { tree, body }) => {
                let body = body.trim().strip_prefix("BEGIN ATOMIC").and_then(|it| it.strip_suffix(";\nEND"));
                description.outline = body.map(str::to_owned);
                let found =
                    resolve::resolve(self.connection, &mut self.objects, tree, &mut description).await?;
                if found.has_time_literal && description.obstacle.is_none() {
                    description.obstacle = self.clock_literal(sql).await?;
                }
            }
            Err(error) if errors::is_transient(&error) => return Err(objection(&error)),
            Err(error) => {
                description.unresolved = Some(unresolved(&error));
                self.describe_by_locks(sql, &mut description).await?;
            }
        }
        Ok(description)
    }

    async fn prepare(&mut self, sql: &str) -> Result<Statement, tokio_postgres::Error> {
        let statement = self.connection.client().prepare(sql).await?;
        let mut types = statement.columns().iter().map(|it| it.type_()).chain(statement.params());
        self.has_looked_up_types |= types.any(|it| Type::from_oid(it.oid()).is_none());
        Ok(statement)
    }

    async fn store_as_function(
        &self,
        sql: &str,
        statement: &Statement,
    ) -> Result<StoredFunction, tokio_postgres::Error> {
        let types =
            statement.params().iter().map(|it| format!("{}.{}", quote(it.schema()), quote(it.name())));
        let creation = format!(
            "CREATE FUNCTION pg_temp.freshline_query({}) RETURNS void LANGUAGE sql BEGIN ATOMIC\n{sql}\n;END",
            types.collect::<Vec<_>>().join(", ")
        );
        let client = self.connection.client();
        client.query_typed(&creation, &[]).await?;
        client.batch_execute("SET LOCAL search_path = ''; SET LOCAL quote_all_identifiers = on").await?;
        let row = client.query_typed_one(include_str!("body.sql"), &[]).await?;
        Ok(StoredFunction { tree: row.try_get(0)?, body: row.try_get(1)? })
    }

    /// Finds a literal such as `'today'`, which the tree holds as the date that it stood for.
    ///
    /// Each such word is replaced with nonsense in turn. If the server then complains of an invalid time, the word
    /// was being read as a time.
    async fn clock_literal(&mut self, sql: &str) -> Result<Option<Error>> {
        for (index, place) in clock_words(sql).enumerate() {
            let mut spoiled = sql.to_owned();
            spoiled.replace_range(place.clone(), "no_time");
            self.start_afresh().await?;
            let is_time = match self.prepare(&spoiled).await {
                Err(error) if errors::is_transient(&error) => return Err(objection(&error)),
                Err(error) => error.code() == Some(&SqlState::INVALID_DATETIME_FORMAT),
                Ok(_) => false,
            };
            if is_time || index == CLOCK_WORDS {
                return Ok(Some(changing(&format!("the time '{}'", &sql[place]))));
            }
        }
        Ok(None)
    }

    /// Describes a statement for a role that may only SELECT. That names the relations, and nothing in them.
    async fn describe_by_locks(&mut self, sql: &str, description: &mut Description) -> Result<()> {
        self.start_afresh().await?;
        let statement = self.prepare(sql).await.map_err(|error| objection(&error))?;
        self.connection.run("SET LOCAL search_path = ''").await?;
        let (relations, locks_rows_too): (_, bool) =
            self.connection.json(include_str!("locked.sql"), &[]).await?;
        if locks_rows_too {
            return Err(resolve::locks_rows());
        }
        let mut wanted = Wanted::default();
        wanted.relations = relations;
        wanted.types = statement.columns().iter().map(|it| it.type_().oid()).collect();
        self.objects.fetch(self.connection, &wanted).await?;
        let relations = wanted.relations.iter().map(|id| self.objects.relation(*id));
        let relations = relations.collect::<Result<Vec<_>>>()?;
        let has_views = relations.iter().any(|relation| relation.definition.is_some());
        let usage = Usage {
            direct: Some(ColumnSet::All),
            through_views: has_views.then_some(ColumnSet::All),
            ..Usage::default()
        };
        description.relations = relations.iter().map(|it| (it.tag_name(), usage.clone())).collect();
        let shape = |of: &Type| shapes::of_type(of.oid(), &self.objects);
        description.shapes = statement.columns().iter().map(|it| shape(it.type_())).collect();
        let ids = statement.params().iter().map(Type::oid).chain(wanted.types).chain(wanted.relations);
        description.revision = ids.fold(0, |hash, id| hash.rotate_left(13) ^ u64::from(id));
        if let Some(restated) = analysis::restate(Dialect::Postgres, sql) {
            self.start_afresh().await?;
            let types = |it: &Statement| it.columns().iter().map(|it| it.type_().oid()).collect::<Vec<_>>();
            let agrees = |it: Statement| it.params() == statement.params() && types(&it) == types(&statement);
            description.outline = self.prepare(&restated).await.is_ok_and(agrees).then_some(restated);
        }
        Ok(())
    }
}

/// The server's reason for not preparing a statement.
fn objection(error: &tokio_postgres::Error) -> Error {
    if errors::is_transient(error) { errors::unavailable(error) } else { refused(&errors::complaint(error)) }
}

/// Why the temporary function could not be made, with the fix.
fn unresolved(error: &tokio_postgres::Error) -> Error {
    Error::Config(format!(
        "Freshline asks PostgreSQL what the query reads by making a temporary function, and that was refused \
         ({}): run GRANT TEMPORARY ON DATABASE … TO the role in source.url, or set freshness = \"ttl\"",
        errors::describe(error)
    ))
}
