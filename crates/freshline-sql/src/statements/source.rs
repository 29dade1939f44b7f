//! Plans statements, in the same way on both databases.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use freshline_core::backend::{
    Answered, Dependency, Effects, Execution, Format, Loaded, Param, PlanRequest, PlanSummary, QuerySpec,
    Refusal, Row, Runner, Split, StatementPlan, StatementSource, pack_rows,
};
use freshline_core::{Error, Identity, Parts, Result, ResultColumn, Rows, StatementsConfig, limits};
use xxhash_rust::xxh3::xxh3_64;

use super::split::split;
use super::template::{Template, check_count, not_cacheable};
use crate::catalog::{Schema, Selection};
use crate::query::{Line, Plan, PlannedQuery, Read, Tracker, Unplanned};

/// The fix that a configured cache is offered for what the log cannot prove. A statement has no such setting.
const CACHES_FIX: &str = ", or set freshness = \"ttl\"";

/// The OID by which some drivers leave a parameter's type to the server, as others do by 0.
const UNKNOWN_TYPE: u32 = 705;

/// What a database does for statements.
#[async_trait]
pub(crate) trait Executor: Send + Sync + 'static {
    /// The type with this OID, as SQL.
    fn type_name(&self, _oid: u32) -> Option<String> {
        None
    }

    /// See [`StatementSource::run`].
    async fn run(&self, execution: &Execution) -> Result<Bytes>;

    /// See [`StatementPlan::load`].
    async fn load(&self, run: PlannedRun<'_>, already: Option<Bytes>) -> Result<Answered>;

    /// See [`StatementPlan::dependencies`].
    async fn dependencies(&self, _: PlannedRun<'_>, _reply: &Bytes, _: &[Format]) -> Result<Vec<Dependency>> {
        Err(not_cacheable())
    }
}

/// One run of a statement that has a plan.
pub(crate) struct PlannedRun<'a> {
    pub(crate) planned: &'a Arc<PlannedQuery>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) execution: &'a Execution,
    template: &'a Template,
}

impl PlannedRun<'_> {
    /// One value for each parameter of the plan. `execution` is this run's, perhaps with its values converted.
    pub(crate) fn params(&self, execution: &Execution) -> Result<Vec<Param>> {
        self.template.params(execution)
    }

    /// Refuses values with which the log cannot prove the answer, such as the time `'now'`.
    pub(crate) fn check_covered(&self, key: &Parts) -> Result<()> {
        self.plan.bind(key, &self.execution.identity)?.covered.then_some(()).ok_or_else(not_cacheable)
    }
}

/// The answer of a `select`.
pub(crate) fn rows_of(columns: &[ResultColumn], row: Row) -> Result<Bytes> {
    let Row::Found(rows, _) = row else { return Err(not_cacheable()) };
    Ok(pack_rows(columns, &rows))
}

/// The same, with what it depends on.
pub(crate) fn answered(columns: &[ResultColumn], Loaded { row, dependencies }: Loaded) -> Result<Answered> {
    Ok(Answered { bytes: rows_of(columns, row)?, dependencies })
}

pub(crate) struct SqlStatements {
    tracker: Arc<Tracker>,
    executor: Arc<dyn Executor>,
}

impl SqlStatements {
    pub(crate) fn new(tracker: Arc<Tracker>, executor: impl Executor) -> Self {
        Self { tracker, executor: Arc::new(executor) }
    }

    fn declared_types(&self, request: &PlanRequest) -> Result<Vec<Option<String>>, Refusal> {
        let unknown =
            || Refusal::lasting("a parameter has a type that is not known, or a list has several: cast it");
        let name = |oid: &u32| match *oid {
            0 | UNKNOWN_TYPE => Ok(None),
            oid => self.executor.type_name(oid).map(Some).ok_or_else(unknown),
        };
        request.types.iter().map(name).collect()
    }
}

#[async_trait]
impl StatementSource for SqlStatements {
    fn split(&self, sql: &str) -> Split {
        split(self.tracker.dialect(), sql)
    }

    fn naming(&self) -> u64 {
        self.tracker.state().map_or(0, |state| state.naming)
    }

    async fn run(&self, execution: &Execution) -> Result<Bytes> {
        check_count(&execution.split, &execution.params)?;
        self.executor.run(execution).await
    }

    async fn plan(&self, request: &PlanRequest) -> Result<Arc<dyn StatementPlan>, Refusal> {
        let template = Template::new(self.tracker.dialect(), request, &self.declared_types(request)?);
        if template.sources().len() > limits::KEY_PARTS {
            let most = limits::KEY_PARTS;
            return Err(Refusal::lasting(&format!(
                "it has more than {most} parameters: pass a list as one array"
            )));
        }
        let spec = QuerySpec {
            cache: StatementsConfig::CACHE.into(),
            sql: template.sql().to_owned(),
            rows: Rows::Many,
            identity: Some(request.identity.clone()).filter(|identity| *identity != Identity::default()),
            may_read_clock: request.may_read_clock,
            runner: Some(request.runner),
            ..QuerySpec::default()
        };
        let accept = |plan: &Plan, schema: &Schema| {
            let tables = plan.watches.keys().filter_map(|table| schema.catalog.relations.get(table));
            if !template.keeps_meaning(tables.flat_map(|table| &table.columns)) {
                let why = "it compares a real or char(n) value with an IN list that varies: write = ANY with one array";
                return Err(Error::Config(why.into()));
            }
            // Pools send `SELECT 1` to learn whether a connection is alive, which only the server can tell.
            if request.runner == Runner::Client && plan.watches.is_empty() {
                return Err(Error::Config("it reads no table, so it may be a pool's ping".into()));
            }
            check_tables(plan, schema, &request.config)
        };
        let planned = self.tracker.prepare_statement(&spec, accept).await.map_err(refusal)?;
        let plan = planned.last_plan();
        let summary = summarise(&plan, request);
        Ok(Arc::new(PlannedStatement { executor: self.executor.clone(), template, planned, plan, summary }))
    }
}

/// Refuses a plan that reads a table which `[statements]` leaves out, or whose changes are not logged.
fn check_tables(plan: &Plan, schema: &Schema, config: &StatementsConfig) -> Result<()> {
    let selection = Selection::new(config, &schema.catalog)?;
    if let Some(table) = plan.watches.keys().find(|table| !selection.includes(table)) {
        return Err(Error::Config(format!(
            "it reads {table}, which [statements] leaves out: add that to tables or take it out of except, and run \
             `freshline install`"
        )));
    }
    plan.gaps.first().map_or(Ok(()), |gap| Err(Error::Config(gap.clone())))
}

fn refusal(Unplanned { error, description }: Unplanned) -> Refusal {
    let description = match (&error, description) {
        (Error::Unavailable(_), _) => {
            return Refusal::passing("the database was busy or migrating when it was to be planned");
        }
        // The database's own complaint may quote a literal.
        (_, None) => {
            return Refusal::lasting(
                "the database refuses to plan it on the node's connection: if it runs for the application, give the \
                 role in source.url the same rights, and read no temporary table",
            );
        }
        (_, Some(description)) => description,
    };
    let (why, only_reads_clock) =
        (error.to_string(), description.clock.is_some() && description.obstacle.is_none());
    // Nothing follows the functions, views and policies of a statement that has no plan.
    let may_be_redefined = !description.routines.is_empty()
        || description.relations.values().any(|it| it.is_view || !it.policies.is_empty());
    let fix = if only_reads_clock { ", or add /* freshline: max_age=5s */" } else { "" };
    let why = why.strip_suffix(CACHES_FIX).map_or_else(|| why.clone(), |cause| format!("{cause}{fix}"));
    let is_harmless = description.has_no_effects && !may_be_redefined;
    Refusal { effects: if is_harmless { Effects::None } else { Effects::Unknown }, ..Refusal::lasting(&why) }
}

fn summarise(plan: &Plan, request: &PlanRequest) -> PlanSummary {
    let lines = plan.reads.iter().filter(|read| plan.watches.contains_key(&read.table)).flat_map(Read::lines);
    let lines: Vec<_> = lines.collect();
    let table = |line: &Line| line.templates[0].tag().table_name().to_owned();
    // A template may hold a literal, so only its column is named.
    let described = |line: &Line| {
        let columns: Vec<_> =
            line.templates.iter().filter_map(|it| Some(it.tag().column_and_value()?.0)).collect();
        match columns.is_empty() {
            true => format!("all of {}", table(line)),
            false => format!("{} by {}", table(line), columns.join(" and ")),
        }
    };
    let whole = |line: &Line| {
        Some(format!("any write to {} voids it, since {}", table(line), line.whole_table.as_ref()?))
    };
    let planned_for = (request.identity.role(), request.identity.settings(), &plan.sql, request.runner);
    PlanSummary {
        id: xxh3_64(format!("{planned_for:?}").as_bytes()),
        revision: plan.revision_with_code(),
        settings: plan.settings().iter().cloned().collect(),
        tables: plan.watches.keys().cloned().collect(),
        dependencies: Vec::from_iter(lines.iter().map(described).collect::<BTreeSet<_>>()),
        whole_table: lines.iter().find_map(whole),
    }
}

struct PlannedStatement {
    executor: Arc<dyn Executor>,
    template: Template,
    planned: Arc<PlannedQuery>,
    /// The only plan that `planned` ever has. A statement is not planned again, but abandoned.
    plan: Arc<Plan>,
    summary: PlanSummary,
}

impl PlannedStatement {
    fn run_of<'a>(&'a self, execution: &'a Execution) -> PlannedRun<'a> {
        PlannedRun { planned: &self.planned, plan: self.plan.clone(), execution, template: &self.template }
    }
}

#[async_trait]
impl StatementPlan for PlannedStatement {
    fn summary(&self) -> &PlanSummary {
        &self.summary
    }

    fn fits(&self, split: &Split) -> bool {
        self.template.fits(split)
    }

    fn is_outdated(&self) -> bool {
        self.planned.current_plan().is_none()
    }

    async fn load(&self, execution: &Execution, already: Option<Bytes>) -> Result<Answered> {
        self.executor.load(self.run_of(execution), already).await
    }

    async fn dependencies(
        &self,
        execution: &Execution,
        reply: &Bytes,
        formats: &[Format],
    ) -> Result<Vec<Dependency>> {
        self.executor.dependencies(self.run_of(execution), reply, formats).await
    }
}
