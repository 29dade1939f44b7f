//! Runs a planned query: its rows, the keys behind its joins, and its probe.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::backend::{Binding, Loaded, Query, ReplicaRows};
use freshline_core::{
    Error, Identity, Members, Part, Parts, Result, ResultColumn, Rows, Template, Version, limits,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::batch::{Batch, BatchOutput, Gives, Identities, Output, Step};
use super::reply_keys::selected_sets;
use crate::postgres::connection::{Pool, Pools, database_in_flux, errors, string};
use crate::query::{
    BatchSize, KEY_ROWS, Parameter, Parsed, Plan, PlannedQuery, Probe, Tracker, probed_version, refused,
};

/// With no poll to notice a migration, failing loads look at the schema again, at most this often.
const REPLAN_PAUSE: Duration = Duration::from_secs(1);

/// What all of a node's queries need in order to run. Clones share everything.
#[derive(Clone)]
pub(super) struct QueryRunner {
    pools: Arc<Pools>,
    tracker: Arc<Tracker>,
    namespace: String,
    /// When a failed load last had the schema read again.
    replanned: Arc<Mutex<Option<Instant>>>,
}

impl QueryRunner {
    pub(super) fn new(pools: &Arc<Pools>, tracker: &Arc<Tracker>, namespace: &str) -> Self {
        Self {
            pools: pools.clone(),
            tracker: tracker.clone(),
            namespace: namespace.into(),
            replanned: Arc::default(),
        }
    }

    /// A configured cache's query, whose identity follows from each key.
    pub(super) fn query(&self, planned: Arc<PlannedQuery>) -> Prepared {
        Prepared { runner: self.clone(), planned, identity: None }
    }

    /// Loads one key for a read that brings its own identity.
    pub(super) async fn load_as(
        &self,
        planned: &Arc<PlannedQuery>,
        key: Parts,
        identity: &Identity,
    ) -> Result<Loaded> {
        let prepared = Prepared { identity: Some(identity.clone()), ..self.query(planned.clone()) };
        prepared.load(&[key]).await?.swap_remove(0)
    }
}

/// One planned query.
#[derive(Clone)]
pub(super) struct Prepared {
    runner: QueryRunner,
    planned: Arc<PlannedQuery>,
    /// As whom every key is loaded, if that does not follow from the key.
    identity: Option<Identity>,
}

/// A statement that reads no row, and fails if the role may not run `sql`.
fn privilege_check(sql: &str, parameters: usize) -> Step<'static> {
    Step { sql: format!("SELECT FROM (\n{sql}\n) found LIMIT 0"), parameters, gives: Gives::Rows }
}

/// A statement that gives each row of `sql` as JSON, or NULL for one that is too large to be an answer.
///
/// The text ends with the plan's revision. After a migration has given a name a new meaning, the text therefore
/// differs, and the statement that was prepared before is not used.
pub(super) fn as_json<'a>(plan: &'a Plan, sql: &str, parameters: &[Parameter], rows: Rows) -> Step<'a> {
    // Either clause also keeps the server from computing `json` twice.
    let limit = if rows == Rows::One { "LIMIT 2" } else { "OFFSET 0" };
    let sql = format!(
        "SELECT CASE WHEN pg_catalog.octet_length(json) OPERATOR(pg_catalog.<=) {} THEN json END \
         FROM (SELECT pg_catalog.to_json(found.*)::pg_catalog.text FROM (\n{sql}\n) found {limit}) written (json) \
         -- {}",
        limits::VALUE_BYTES,
        plan.revision_with_code()
    );
    Step { sql, parameters: parameters.len(), gives: Gives::Json(plan) }
}

/// The query as JSON with its added columns, and then one row with the sets of keys that are selected.
fn with_keys(plan: &Plan) -> Step<'_> {
    let (sql, gives) = (&plan.sql_with_keys, Gives::JsonAndKeys(plan));
    if plan.keys.selected().next().is_none() {
        return Step { gives, ..as_json(plan, sql, &plan.parameters, plan.rows) };
    }
    let rows = as_json(plan, "TABLE returned", &plan.parameters, plan.rows);
    let definitions =
        plan.keys.definitions(|_, column| format!("SELECT {column} FROM returned LIMIT {}", KEY_ROWS + 1));
    let limit = if plan.rows == Rows::One { "LIMIT 2" } else { "" };
    // The query comes first, so that it gives the parameters their types.
    let sql = format!(
        "WITH returned AS (SELECT * FROM (\n{sql}\n) found {limit}), {}\n{}\n\
         UNION ALL {}",
        definitions.join(", "),
        rows.sql,
        selected_sets(&plan.keys)
    );
    Step { sql, gives, ..rows }
}

fn probe_step<'a>(plan: &'a Plan, probe: &Probe) -> Step<'a> {
    Step {
        gives: if probe.separate { Gives::Rows } else { Gives::Json(plan) },
        ..as_json(plan, &probe.sql, &probe.parameters, Rows::One)
    }
}

/// The version in what a probe gave for one key.
fn version(probed: Output<'_>) -> Option<Version> {
    let rows = match probed {
        Output::Written(answer) => return answer.ok()?.version(),
        Output::Rows(rows) => rows,
    };
    // Its type is not known here, and two decimals that round to one float must not pass as equal.
    let value = |row: &tokio_postgres::Row| {
        let Members(columns) = serde_json::from_str(row.try_get(0).ok()?).ok()?;
        let text = columns.first()?.1.get();
        let exact = |value: &Value| value.is_null() || value.is_string() || value.is_i64();
        Some(serde_json::from_str(text).ok().filter(exact).unwrap_or_else(|| text.into()))
    };
    probed_version(&rows.iter().map(value).collect::<Option<Vec<_>>>()?)
}

/// One key's answer, from its query alone or from its query between two probes.
fn answer(key: &Parts, identity: &Identity, outputs: Vec<Output<'_>>) -> Result<Loaded> {
    let (mut written, mut versions) = (None, Vec::new());
    for output in outputs {
        match output {
            Output::Written(answer) => written = Some(answer?),
            probed => versions.push(version(probed)),
        }
    }
    // A version that is the same before and after the query is the version of its rows.
    let probed = if let [before, after, ..] = &versions[..] {
        before.clone().filter(|_| before == after)
    } else {
        None
    };
    Ok(written.ok_or_else(database_in_flux)?.finish(key, identity, probed))
}

/// What a batch gave, once the faults of the statement itself have been sorted out.
struct KeyResults<T> {
    opened: Vec<tokio_postgres::Row>,
    /// One for each key.
    answers: Vec<Result<T>>,
}

impl Prepared {
    /// Whether the schema no longer fits it.
    pub(super) fn is_refused(&self) -> bool {
        self.planned.is_refused()
    }

    /// Runs the steps for each key, and has `read` make something of what they gave.
    async fn run<T>(
        &self,
        pool: &Arc<Pool>,
        opening: Option<&Step<'_>>,
        steps: &[Step<'_>],
        keys: &[Parts],
        read: fn(&Parts, &Identity, Vec<Output<'_>>) -> Result<T>,
    ) -> Result<KeyResults<T>> {
        let (parsed, plan) = (self.planned.parsed(), self.planned.last_plan());
        let each = keys
            .iter()
            .map(|key| self.identity.clone().map_or_else(|| parsed.identity_of(key), Ok))
            .collect::<Result<Vec<_>>>()?;
        let identities = Identities { each: &each, unused_parameters: &plan.unused_parameters };
        let identities = plan.access.is_some().then_some(identities);
        let (first, mut is_prepared) = (each.first().cloned().unwrap_or_default(), identities.is_none());
        loop {
            let (connection, size) = (pool.take_for(&first).await?, BatchSize::default());
            let output =
                Batch { opening, steps, keys, identities, size: &size, is_prepared }.run(&connection).await;
            let loaded = output.and_then(|BatchOutput { opened, outputs }| {
                let answers =
                    keys.iter().zip(&each).zip(outputs).map(|((key, identity), outputs)| match outputs {
                        Err(error) if !errors::is_about_data(&error) => Err(error),
                        own => Ok(own
                            .map_err(|error| errors::for_key(&error))
                            .and_then(|outputs| read(key, identity, outputs))),
                    });
                Ok(KeyResults { opened, answers: answers.collect::<Result<_, _>>()? })
            });
            match connection.end(loaded) {
                Ok(loaded) => return Ok(loaded),
                Err(error) if errors::is_transient(&error) => return Err(errors::unavailable(&error)),
                // A prepared statement keeps its parameters' types, even if a migration has replaced them.
                Err(_) if is_prepared => is_prepared = false,
                Err(error) => return Err(refused(&errors::describe(&error))),
            }
        }
    }

    /// Reads the schema again after the database has refused a statement.
    async fn replan(&self) {
        {
            let mut last = self.runner.replanned.lock();
            if last.is_some_and(|last| last.elapsed() < REPLAN_PAUSE) {
                return;
            }
            *last = Some(Instant::now());
        }
        let is_this = |query: &PlannedQuery| std::ptr::eq(query, &*self.planned);
        if let Err(error) = self.runner.tracker.refresh_and_replan(is_this).await {
            tracing::debug!(%error, "could not look at the schema after a failed load");
        }
    }

    async fn load_from(
        &self,
        pool: &Arc<Pool>,
        opening: Option<&Step<'_>>,
        keys: &[Parts],
    ) -> Result<KeyResults<Loaded>> {
        let plan = self.planned.plan()?;
        if plan.learns() {
            let steps = [with_keys(&plan)];
            let (both, rows) =
                (self.run(pool, opening, &steps, keys, answer), self.load_rows(&plan, pool, opening, keys));
            match plan.key_fetching.race(keys.len(), both, rows).await {
                // Fetching the keys must never make a read fail. After an error, the load is therefore repeated
                // without them.
                Ok(found) if found.answers.iter().any(|it| matches!(it, Err(Error::Load(_)))) => {}
                Err(Error::Config(_)) => {
                    return self
                        .load_rows(&plan, pool, opening, keys)
                        .await
                        .inspect(|_| plan.key_fetching.pause());
                }
                done => return done,
            }
        }
        self.load_rows(&plan, pool, opening, keys).await
    }

    /// Loads the rows alone.
    async fn load_rows(
        &self,
        plan: &Plan,
        pool: &Arc<Pool>,
        opening: Option<&Step<'_>>,
        keys: &[Parts],
    ) -> Result<KeyResults<Loaded>> {
        let query = [as_json(plan, &plan.sql, &plan.parameters, plan.rows)];
        let probing =
            || plan.probe.as_ref().filter(|probe| probe.separate).map(|probe| probe_step(plan, probe));
        let steps: Vec<_> = probing().into_iter().chain(query).chain(probing()).collect();
        let loaded = self.run(pool, opening, &steps, keys, answer).await;
        if matches!(loaded, Err(Error::Config(_))) {
            self.replan().await;
        }
        loaded
    }
}

#[async_trait]
impl Query for Prepared {
    fn bind(&self, key: &Parts) -> Result<Binding> {
        self.planned.bind(key)
    }

    fn columns(&self) -> Vec<ResultColumn> {
        self.planned.last_plan().result_columns.clone()
    }

    fn templates(&self) -> Vec<Template> {
        self.planned.templates()
    }

    fn key_parts(&self) -> Option<usize> {
        Some(self.planned.last_plan().parameters.len())
    }

    async fn load(&self, keys: &[Parts]) -> Result<Vec<Result<Loaded>>> {
        Ok(self.load_from(&self.runner.pools.loads, None, keys).await?.answers)
    }

    async fn load_replica(&self, keys: &[Parts]) -> Result<Option<ReplicaRows>> {
        let Some(replica) = &self.runner.pools.replica else { return Ok(None) };
        let namespace = string(&self.runner.namespace);
        let sql = format!("SELECT stamp FROM freshline.freshline_stamps WHERE namespace = {namespace}");
        let opening = Step { sql, parameters: 0, gives: Gives::Rows };
        let KeyResults { opened, answers } = self.load_from(replica, Some(&opening), keys).await?;
        Ok(opened
            .first()
            .and_then(|row| row.try_get(0).ok())
            .map(|stamp| ReplicaRows { stamp, rows: answers }))
    }

    fn has_identity(&self) -> bool {
        self.planned.parsed().spec().identity.is_some()
    }

    fn has_probe(&self) -> bool {
        self.planned.has_probe()
    }

    async fn probe(&self, keys: &[Parts]) -> Result<Vec<Option<Version>>> {
        let plan = self.planned.plan()?;
        let Some(probe) = &plan.probe else { return Ok(vec![None; keys.len()]) };
        // A `version_query` need not read the query's tables, so it would not notice that a grant is gone.
        let opening = (probe.separate && plan.access.is_none())
            .then(|| privilege_check(&plan.sql, plan.parameters.len()));
        let read = |_: &Parts, _: &Identity, outputs: Vec<Output<'_>>| {
            Ok(outputs.into_iter().next().and_then(version))
        };
        let probed = self
            .run(&self.runner.pools.loads, opening.as_ref(), &[probe_step(&plan, probe)], keys, read)
            .await;
        if matches!(probed, Err(Error::Config(_))) {
            self.replan().await;
        }
        Ok(probed?.answers.into_iter().map(|version| version.ok().flatten()).collect())
    }
}

/// The privileges that the role lacks to run a cache's statements. PostgreSQL only checks those when a statement runs.
pub(crate) async fn missing_privileges(loads: &Arc<Pool>, parsed: &Parsed) -> Result<Vec<String>> {
    let (each, mut missing) = (Vec::from_iter(parsed.spec().identity.clone()), Vec::new());
    let identity = each.first().cloned().unwrap_or_default();
    let holder = identity.role().map_or("the role in source.url".into(), |role| {
        format!("the role {role}, and GRANT that role to the role in source.url")
    });
    for statement in parsed.each() {
        // Planning a policy fails if the setting that it reads has no value. So the first step has the server check
        // the tables of a subquery that it need not plan.
        let unplanned = format!(
            "SELECT FROM (SELECT FROM (\n{}\n) found OFFSET 0) unplanned WHERE false",
            statement.text
        );
        let steps = [&unplanned, &statement.text].map(|sql| privilege_check(sql, statement.parameters));
        let keys = [std::iter::repeat_n(Part::NULL, statement.parameters).collect()];
        let identities = Identities { each: &each, unused_parameters: &statement.unused_parameters };
        let (identities, size) = ((!each.is_empty()).then_some(identities), BatchSize::default());
        let batch =
            Batch { opening: None, steps: &steps, keys: &keys, identities, size: &size, is_prepared: false };
        let connection = loads.take_for(&identity).await?;
        let output = batch.run(&connection).await;
        match connection.end(output.and_then(|mut output| output.outputs.swap_remove(0))) {
            Err(error) if errors::is_transient(&error) => return Err(errors::unavailable(&error)),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                missing.push(format!("{}: GRANT it to {holder}", errors::describe(&error)));
            }
            // Any other fault is the planning's to name, or comes from the NULLs.
            _ => {}
        }
    }
    Ok(missing)
}
