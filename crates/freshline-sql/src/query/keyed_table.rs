//! Reads keys and versions from a subscriber's tables, for the auditor.

use std::sync::Arc;

use async_trait::async_trait;
use freshline_core::backend::{KeyedTable, Loaded, QuerySpec, Row, Source, Subscription};
use freshline_core::{Error, Event, EventKey, Part, Parts, Result, RowFormat, Rows};
use itertools::Itertools;
use serde_json::Value;

use super::json;
use super::tracker::Tracker;
use crate::catalog::{Dialect, Spelling, Subscriber, Watches, quote};

/// Where no key can be picked at random, the sample comes from this many rows.
const SHUFFLED_ROWS: usize = 100_000;

/// See [`Outbox::tables`](freshline_core::backend::Outbox::tables).
pub(crate) async fn tables(
    tracker: &Tracker,
    source: &Arc<dyn Source>,
    subscription: &Subscription,
) -> Result<Vec<Box<dyn KeyedTable>>> {
    let schema = tracker.read_schema().await?;
    let feeds = Subscriber::new(subscription, &schema.catalog, &mut Watches::new())?.feeds;
    let tables = feeds.into_iter().filter_map(|(name, feed)| {
        let relation = schema.catalog.relations.get(&name)?;
        let version = schema.installed.get(&name).and_then(|installed| installed.watch.version.as_ref());
        let columns = feed.key.iter().chain(version).enumerate();
        Some(Box::new(Table {
            source: source.clone(),
            from: match schema.catalog.dialect {
                Dialect::Postgres => format!("{}.{}", quote(&relation.schema), quote(&relation.name)),
                Dialect::Sqlite => quote(&relation.name),
            },
            columns: columns.map(|(at, name)| format!("{} AS c{at}", quote(name))).join(", "),
            leading: feed.key.first().and_then(|column| relation.column(column)).map(|it| it.spelling),
            key: feed.key,
            name,
        }) as Box<dyn KeyedTable>)
    });
    Ok(tables.collect())
}

struct Table {
    source: Arc<dyn Source>,
    name: String,
    key: Vec<String>,
    /// The table, as SQL.
    from: String,
    /// The key's columns and then the version if there is one, as SQL.
    columns: String,
    /// The type of the key's first column.
    leading: Option<Spelling>,
}

impl Table {
    /// For each list of parameters, the rows as lists of values.
    async fn run(&self, sql: String, parameters: &[Parts]) -> Result<Vec<Vec<Vec<Value>>>> {
        let (cache, rows, row_format) = (format!("the audit of {}", self.name), Rows::Many, RowFormat::Array);
        let spec = QuerySpec { cache, sql, rows, row_format, ttl_only: true, ..QuerySpec::default() };
        let query = self.source.prepare(&spec).await?;
        let keys: Vec<Parts> =
            parameters.iter().map(|parts| Ok(query.bind(parts)?.key)).collect::<Result<_>>()?;
        let rows = |answer: Result<Loaded>| match answer?.row {
            Row::Found(text, _) => serde_json::from_slice(&text).map_err(Error::load),
            _ => Ok(Vec::new()),
        };
        query.load(&keys).await?.into_iter().map(rows).collect()
    }

    async fn rows(&self, sql: String, parameter: Option<&str>) -> Result<Vec<Vec<Value>>> {
        Ok(self.run(sql, &[parameter.into_iter().map(Part::from).collect()]).await?.concat())
    }

    fn event(&self, row: &[Value]) -> Event {
        let key = self.key.iter().cloned().zip(row.iter().cloned().map(json::safe)).collect();
        let version = row.get(self.key.len()).and_then(Value::as_i64);
        Event { table: self.name.clone(), key, version, ..Event::default() }
    }

    /// A random value of the key's first column, if its type has a range to pick from.
    async fn random_start(&self, first: &str) -> Result<Option<String>> {
        let from = &self.from;
        Ok(match self.leading {
            Some(Spelling::Uuid) => Some(uuid::Uuid::from_u128(fastrand::u128(..)).to_string()),
            Some(Spelling::Integer(_)) => {
                let ends = format!(
                    "SELECT (SELECT min({first}) FROM {from}) AS a, (SELECT max({first}) FROM {from}) AS b"
                );
                let ends = self.rows(ends, None).await?.concat();
                let end = |at: usize| ends.get(at)?.as_i64();
                end(0).zip(end(1)).map(|(least, most)| fastrand::i64(least..=most).to_string())
            }
            _ => None,
        })
    }
}

#[async_trait]
impl KeyedTable for Table {
    fn name(&self) -> &str {
        &self.name
    }

    fn key(&self) -> &[String] {
        &self.key
    }

    async fn sample(&self, limit: usize) -> Result<Vec<EventKey>> {
        let Some(first) = self.key.first().map(|column| quote(column)) else { return Ok(Vec::new()) };
        let select = format!("SELECT {} FROM {}", self.columns, self.from);
        let rows = if let Some(start) = self.random_start(&first).await? {
            let side = |test, order| {
                let sql = format!(
                    "{select} WHERE {first} {test} $1 ORDER BY {}.{first} {order} LIMIT {limit}",
                    self.from
                );
                self.rows(sql, Some(&start))
            };
            [side(">=", "ASC").await?, side("<", "DESC").await?].concat()
        } else {
            let sql = format!(
                "SELECT * FROM ({select} LIMIT {SHUFFLED_ROWS}) AS part ORDER BY random() LIMIT {limit}"
            );
            self.rows(sql, None).await?
        };
        // SQLite allows NULL in a primary key, and no lookup finds such a row.
        let keys = rows.iter().map(|row| self.event(row).key).filter(|key| !key.values().any(Value::is_null));
        Ok(keys.take(limit).collect())
    }

    async fn versions(&self, keys: &[EventKey]) -> Result<Vec<Option<Event>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let part = |key: &EventKey, column: &String| match key.get(column) {
            Some(Value::String(text)) => Ok(Part::from(text.as_str())),
            Some(plain @ (Value::Number(_) | Value::Bool(_))) => Ok(Part::from(plain.to_string().as_str())),
            _ => Err(Error::Input(format!("a key has no value for the column {column}"))),
        };
        let parts = keys.iter().map(|key| self.key.iter().map(|column| part(key, column)).collect());
        let terms =
            self.key.iter().zip(1..).map(|(column, at)| format!("{} = ${at}", quote(column))).join(" AND ");
        let sql = format!("SELECT {} FROM {} WHERE {terms}", self.columns, self.from);
        let found = self.run(sql, &parts.collect::<Result<Vec<Parts>>>()?).await?;
        Ok(found.iter().map(|rows| rows.first().map(|row| self.event(row))).collect())
    }
}
