//! Runs the SQL of query caches.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::backend::{Bound, Query, QuerySpec, Row, Source};
use freshline_core::{Error, Part, Parts, Result, Rows, Tag, Template, Version};
use serde_json::{Map, Value};
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::batch::{self, Step};
use super::pool::Pool;
use super::values::Shape;
use super::{Postgres, errors, string, unsteady};
use crate::plan::{Plan, Probe, probed_version};
use crate::schema::Parameter;
use crate::statement::Statement;
use crate::tracker::Planned;

/// With no poll to notice a migration, failing loads look at the schema again, at most this often.
const REPLAN_PAUSE: Duration = Duration::from_secs(1);

type DriverRows = Vec<tokio_postgres::Row>;

#[async_trait]
impl Source for Postgres {
    fn identity(&self) -> String {
        self.session.identity().to_owned()
    }

    fn spell(&self, tag: &Tag) -> Option<Tag> {
        self.tracker.state()?.spell(tag)
    }

    async fn prepare(&self, spec: &QuerySpec) -> Result<Arc<dyn Query>> {
        self.prepare_all(std::slice::from_ref(spec)).await?.swap_remove(0)
    }

    async fn prepare_all(&self, specs: &[QuerySpec]) -> Result<Vec<Result<Arc<dyn Query>>>> {
        Ok(self.tracker.prepare_all(specs, self).await?.into_iter().map(|it| self.query(it)).collect())
    }

    fn has_replica(&self) -> bool {
        self.replica.is_some() && self.settings.log
    }

    async fn record_stamp(&self, stamp: &[u8]) -> Result<()> {
        let sql =
            "INSERT INTO freshline.stamps VALUES ($1, $2) ON CONFLICT (namespace) DO UPDATE SET stamp = $2";
        self.chores
            .query(sql, &[(&self.settings.namespace, Type::TEXT), (&stamp, Type::BYTEA)])
            .await
            .map(drop)
    }
}

impl Postgres {
    /// See [`Backend::denial`](crate::backend::Backend::denial). Privileges are checked only when a statement runs.
    pub(super) async fn try_reading(&self, statement: &Statement) -> Result<Option<String>> {
        let sql = format!("SELECT FROM (\n{}\n) found LIMIT 0", statement.text);
        let steps = [Step { sql, parameters: statement.parameters }];
        let nulls = std::iter::repeat_n(Part::NULL, statement.parameters).collect();
        let connection = self.loads.take().await?;
        let ran = batch::run(&connection, None, &steps, &[nulls]).await;
        match connection.end(ran.and_then(|(_, mut answers)| answers.swap_remove(0))) {
            Err(error) if errors::is_passing(&error) => Err(errors::unavailable(&error)),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                Ok(Some(format!("{}: GRANT it to the role in source.url", errors::describe(&error))))
            }
            // Any other fault is the planning's to name, or comes from the NULLs.
            _ => Ok(None),
        }
    }

    fn query(&self, planned: Result<Arc<Planned>>) -> Result<Arc<dyn Query>> {
        Ok(Arc::new(Prepared { database: self.this.upgrade().ok_or_else(unsteady)?, planned: planned? }))
    }
}

struct Prepared {
    database: Arc<Postgres>,
    planned: Arc<Planned>,
}

/// A statement that gives each row of `sql` as JSON. The types, tables and revision in its text keep a migration
/// that gives a name a new meaning from finding the statement that was prepared before.
fn step(plan: &Plan, sql: &str, parameters: &[Parameter], rows: Rows) -> Step {
    let names = parameters.iter().map(|it| &it.type_name).chain(plan.reads.iter().map(|it| &it.table));
    let names = names.map(String::as_str).collect::<Vec<_>>().join(",").replace(char::is_control, " ");
    let limit = if rows == Rows::One { "LIMIT 2" } else { "" };
    let revision = plan.code.as_ref().map_or(0, |code| code.revision);
    let sql = format!(
        "SELECT pg_catalog.to_json(found.*)::pg_catalog.text FROM (\n{sql}\n) found {limit} -- {names} {revision}"
    );
    Step { sql, parameters: parameters.len() }
}

fn probe_step(plan: &Plan, probe: &Probe) -> Step {
    step(plan, &probe.sql, &probe.parameters, Rows::One)
}

fn objects(rows: &DriverRows, shape: &Shape) -> Result<Vec<Map<String, Value>>> {
    let object = |row: &tokio_postgres::Row| match shape.read(row.try_get(0).ok()?).ok()? {
        Value::Object(fields) => Some(fields),
        _ => None,
    };
    rows.iter().map(object).collect::<Option<_>>().ok_or_else(|| {
        Error::Config(
            "a row holds JSON that is nested too deeply or has too large a number: cast it to text".into(),
        )
    })
}

impl Prepared {
    /// The rows of `opening`, and of each step for each key.
    async fn run(
        &self,
        pool: &Arc<Pool>,
        opening: Option<&str>,
        steps: &[Step],
        keys: &[Parts],
    ) -> Result<(DriverRows, Vec<Result<Vec<DriverRows>>>)> {
        let connection = pool.take().await?;
        let ran = batch::run(&connection, opening, steps, keys).await;
        // An error in data belongs to its key. Any other is the statement's or the server's.
        let is_shared =
            |error: &tokio_postgres::Error| !matches!(errors::class(error), "21" | "22" | "23" | "P0");
        let ran = ran.and_then(|(opened, answers)| {
            let answers = answers.into_iter().map(|answer| match answer {
                Err(error) if is_shared(&error) => Err(error),
                own => Ok(own.map_err(|error| key_error(&error))),
            });
            Ok((opened, answers.collect::<Result<_, _>>()?))
        });
        match connection.end(ran) {
            Ok(answers) => Ok(answers),
            Err(error) if errors::is_passing(&error) => Err(errors::unavailable(&error)),
            Err(error) => {
                self.replan().await;
                Err(Error::Config(format!("the database refuses the query: {}", errors::describe(&error))))
            }
        }
    }

    async fn replan(&self) {
        let database = &*self.database;
        {
            let mut last = database.replanned.lock();
            if last.is_some_and(|last| last.elapsed() < REPLAN_PAUSE) {
                return;
            }
            *last = Some(Instant::now());
        }
        if let Err(error) = database.tracker.refresh(database).await {
            tracing::debug!(%error, "could not look at the schema after a failed load");
        }
    }

    async fn load_from(
        &self,
        pool: &Arc<Pool>,
        opening: Option<&str>,
        keys: &[Parts],
    ) -> Result<(DriverRows, Vec<Result<Row>>)> {
        let plan = self.planned.plan()?;
        let separate = plan.probe.as_ref().filter(|probe| probe.separate);
        // A version that is the same before and after the query is the version of its rows.
        let query = [step(&plan, &plan.sql, &plan.parameters, plan.rows)];
        let probing = || separate.map(|probe| probe_step(&plan, probe));
        let steps: Vec<_> = probing().into_iter().chain(query).chain(probing()).collect();
        let (opened, answers) = self.run(pool, opening, &steps, keys).await?;
        let shape = self.shape(&plan);
        let row = |answer: Vec<DriverRows>| match (separate, &answer[..]) {
            (Some(probe), [before, rows, after, ..]) => {
                let [before, after] = [before, after].map(|rows| self.version(&plan, probe, rows));
                plan.row(objects(rows, &shape)?, before.filter(|before| Some(before) == after.as_ref()))
            }
            _ => plan.row(objects(&answer[0], &shape)?, None),
        };
        Ok((opened, answers.into_iter().map(|answer| answer.and_then(row)).collect()))
    }

    fn shape(&self, plan: &Plan) -> Shape {
        let shapes = self.database.shapes.lock();
        Shape::row(
            plan.columns.iter().filter_map(|it| Some((it.name.as_str(), shapes.get(&it.type_name)?.clone()))),
        )
    }

    /// The version in what a probe gave for one key.
    fn version(&self, plan: &Plan, probe: &Probe, rows: &DriverRows) -> Option<Version> {
        if !probe.separate {
            let rows = objects(rows, &self.shape(plan)).ok()?;
            return probed_version(&rows.into_iter().flat_map(Map::into_values).collect::<Vec<_>>());
        }
        // Its type is not known here, and two decimals that round to one float must not pass as equal.
        let value = |row: &tokio_postgres::Row| {
            let fields: std::collections::HashMap<String, &serde_json::value::RawValue> =
                serde_json::from_str(row.try_get(0).ok()?).ok()?;
            let text = fields.into_values().next()?.get();
            let exact = |value: &Value| value.is_null() || value.is_string() || value.is_i64();
            Some(serde_json::from_str(text).ok().filter(exact).unwrap_or_else(|| text.into()))
        };
        probed_version(&rows.iter().map(value).collect::<Option<Vec<_>>>()?)
    }
}

/// The server names the parameter in the context of an error when it cannot parse one.
fn key_error(error: &tokio_postgres::Error) -> Error {
    let cause = errors::describe(error);
    if error.as_db_error().and_then(|it| it.where_()).is_some_and(|context| context.contains(" $")) {
        Error::Input(format!("the database does not accept the key: {cause}"))
    } else {
        Error::load(format!("the query failed for this key: {cause}"))
    }
}

#[async_trait]
impl Query for Prepared {
    fn bind(&self, key: &Parts) -> Result<Bound> {
        self.planned.bind(key)
    }

    fn templates(&self) -> Vec<Template> {
        self.planned.templates()
    }

    async fn load(&self, keys: &[Parts]) -> Result<Vec<Result<Row>>> {
        Ok(self.load_from(&self.database.loads, None, keys).await?.1)
    }

    async fn load_replica(&self, keys: &[Parts]) -> Result<Option<(Vec<u8>, Vec<Result<Row>>)>> {
        let Some(replica) = &self.database.replica else { return Ok(None) };
        let namespace = string(&self.database.settings.namespace);
        let opening = format!("SELECT stamp FROM freshline.stamps WHERE namespace = {namespace}");
        let (opened, rows) = self.load_from(replica, Some(&opening), keys).await?;
        Ok(opened.first().and_then(|row| row.try_get(0).ok()).map(|stamp| (stamp, rows)))
    }

    fn has_probe(&self) -> bool {
        self.planned.has_probe()
    }

    async fn probe(&self, keys: &[Parts]) -> Result<Vec<Option<Version>>> {
        let plan = self.planned.plan()?;
        let Some(probe) = &plan.probe else { return Ok(vec![None; keys.len()]) };
        let (_, answers) = self.run(&self.database.loads, None, &[probe_step(&plan, probe)], keys).await?;
        Ok(answers.into_iter().map(|answer| self.version(&plan, probe, answer.ok()?.first()?)).collect())
    }
}
