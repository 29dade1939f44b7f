//! An application's own connection to either database, on the drivers that Freshline uses.

use std::collections::HashMap;

use anyhow::{Result, bail};
use freshline_testkit::{Database, postgres_client};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Map, Value};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, Statement};

pub(super) enum Direct {
    Postgres { client: Client, prepared: HashMap<String, Statement> },
    Sqlite(Connection),
}

impl Direct {
    pub(super) async fn connect(database: &Database) -> Result<Self> {
        let url = database.url();
        let Some(path) = url.strip_prefix("sqlite:") else {
            return Ok(Self::Postgres { client: postgres_client(&url).await, prepared: HashMap::new() });
        };
        let connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(100);
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")?;
        Ok(Self::Sqlite(connection))
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Postgres { .. } => "PostgreSQL",
            Self::Sqlite(_) => "SQLite",
        }
    }

    /// Fills in the two things that the databases write differently.
    pub(super) fn spell(&self, sql: &str) -> String {
        let (id, in_list) = match self {
            Self::Postgres { .. } => ("bigint PRIMARY KEY", "= ANY ($1)"),
            Self::Sqlite(_) => ("INTEGER PRIMARY KEY", "IN (SELECT value FROM json_each($1))"),
        };
        sql.replace("{id}", id).replace("{in list}", in_list)
    }

    pub(super) async fn execute(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Postgres { client, .. } => Ok(client.batch_execute(sql).await?),
            Self::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
        }
    }

    /// The rows as a JSON list of objects. The statement is prepared once.
    pub(super) async fn query(&mut self, sql: &str, key: &[String]) -> Result<Value> {
        match self {
            Self::Postgres { client, prepared } => {
                if !prepared.contains_key(sql) {
                    prepared.insert(sql.to_owned(), client.prepare(sql).await?);
                }
                query_postgres(client, &prepared[sql], key).await
            }
            Self::Sqlite(connection) => query_sqlite(connection, sql, key),
        }
    }
}

async fn query_postgres(client: &Client, statement: &Statement, key: &[String]) -> Result<Value> {
    let mut parameters: Vec<Box<dyn ToSql + Sync>> = Vec::new();
    for (part, kind) in key.iter().zip(statement.params()) {
        parameters.push(match *kind {
            Type::INT8 => Box::new(part.parse::<i64>()?),
            Type::INT8_ARRAY => Box::new(serde_json::from_str::<Vec<i64>>(part)?),
            _ => Box::new(part.as_str()),
        });
    }
    let parameters: Vec<_> = parameters.iter().map(Box::as_ref).collect();
    let object = |row: &Row| {
        let mut object = Map::new();
        for (index, column) in row.columns().iter().enumerate() {
            let value = match *column.type_() {
                Type::INT8 => row.try_get::<_, Option<i64>>(index)?.into(),
                _ => row.try_get::<_, Option<&str>>(index)?.into(),
            };
            object.insert(column.name().to_owned(), value);
        }
        Ok(Value::Object(object))
    };
    client.query(statement, &parameters).await?.iter().map(object).collect()
}

fn query_sqlite(connection: &Connection, sql: &str, key: &[String]) -> Result<Value> {
    let mut statement = connection.prepare_cached(sql)?;
    // SQLite numbers `$1` and `$2` in the order of their first use, which in these queries is their own.
    for (index, part) in (1..).zip(key) {
        match part.parse::<i64>() {
            Ok(number) => statement.raw_bind_parameter::<usize, _>(index, number)?,
            Err(_) => statement.raw_bind_parameter::<usize, _>(index, part)?,
        }
    }
    let names: Vec<String> = statement.column_names().map(str::to_owned).collect();
    let (mut rows, mut objects) = (statement.raw_query(), Vec::new());
    while let Some(row) = rows.next()? {
        let mut object = Map::new();
        for (index, name) in names.iter().enumerate() {
            let value = match row.get_ref(index)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Text(text) => std::str::from_utf8(text)?.into(),
                other => bail!("the column {name} holds {other:?}, which is neither text nor an integer"),
            };
            object.insert(name.clone(), value);
        }
        objects.push(Value::Object(object));
    }
    Ok(objects.into())
}
