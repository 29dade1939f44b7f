//! Keeps plans and coverage in step with the schema.
//!
//! A back end calls [`Tracker::refresh`] whenever a poll shows that a [followed](State::followed) relation or
//! the installation may have changed, and then reports [`State::relations`] and [`State::alarms`]. Those may
//! be newer than the poll's snapshot. That is safe: the node voids the dependents after the change was seen.
//!
//! Only the queries that a change can affect are planned again. One that cannot be planned at once, because
//! its table is locked or time has run out, goes on loading with its old plan, and nothing of that is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwapOption;
use freshline_core::backend::{Columns, QuerySpec, Resolved, Triggers};
use freshline_core::{Error, Result, Tag};
use getset::CopyGetters;
use tokio::sync::Mutex;

use super::analysis::ProvedBy;
use super::description::{Description, Descriptions};
use super::inspector::{Inspection, Inspector};
use super::plan::{Parsed, Plan};
use super::planned::{Due, PlannedQuery};
use super::premise::marker;
use super::state::State;
use crate::catalog::{Dialect, Schema};
use crate::settings::{Settings, TableWatch};

/// The plans of one connected database, and what is installed there.
#[derive(CopyGetters)]
pub(crate) struct Tracker {
    #[getset(get_copy = "pub(crate)")]
    dialect: Dialect,
    /// The best proof that this source offers.
    proved_by: ProvedBy,
    inspector: Arc<dyn Inspector>,
    /// The `[watch]` sections of this node's own configuration.
    sections: parking_lot::Mutex<BTreeMap<String, TableWatch>>,
    state: ArcSwapOption<State>,
    /// The lock is held while the schema is read and published, so that an older reading never replaces a newer
    /// one.
    queries: Mutex<Vec<Weak<PlannedQuery>>>,
    /// The tags of the caches whose [code](Plan::code) has changed, and of what has changed who may see a row. The
    /// back end invalidates them before it polls again.
    redefined: parking_lot::Mutex<Vec<Tag>>,
    additions: AtomicU64,
}

/// Why a statement has no plan.
pub(crate) struct Unplanned {
    pub(crate) error: Error,
    /// What the database said of it, unless that is what failed.
    pub(crate) description: Option<Box<Description>>,
}

impl From<Error> for Unplanned {
    fn from(error: Error) -> Self {
        Self { error, description: None }
    }
}

/// The outcome of [`Tracker::plan_all`].
pub(crate) struct Planning {
    pub(crate) schema: Arc<Schema>,
    /// One for each query, in order.
    pub(crate) queries: Vec<Result<PlannedQuery>>,
}

impl Tracker {
    pub(crate) fn new(dialect: Dialect, settings: &Settings, inspector: Arc<dyn Inspector>) -> Arc<Self> {
        let (sections, state, queries, redefined, additions) = Default::default();
        let proved_by = if settings.log { ProvedBy::Log } else { ProvedBy::Other };
        Arc::new(Self { dialect, proved_by, inspector, sections, state, queries, redefined, additions })
    }

    /// Whether triggers feed a change log.
    pub(crate) fn has_log(&self) -> bool {
        self.proved_by == ProvedBy::Log
    }

    /// Reads the whole schema afresh, and leaves the state as it is.
    pub(crate) async fn read_schema(&self) -> Result<Schema> {
        Ok(self.inspector.inspect(&[]).await?.schema)
    }

    /// What must be invalidated, since a function, an operator, a policy or a role has changed.
    pub(crate) fn redefined(&self) -> Vec<Tag> {
        self.redefined.lock().clone()
    }

    /// Takes note that the tags from [`redefined`](Self::redefined) were invalidated, unless more have come since.
    pub(crate) fn forget_redefined(&self, invalidated: &[Tag]) {
        let mut waiting = self.redefined.lock();
        if *waiting == invalidated {
            waiting.clear();
        }
    }

    /// The latest state, which is `None` before the first refresh or query.
    pub(crate) fn state(&self) -> Option<Arc<State>> {
        self.state.load_full()
    }

    /// The latest state, or an error if the schema has not been read yet.
    fn require_state(&self) -> Result<Arc<State>> {
        self.state().ok_or_else(|| Error::Unavailable("the database's catalog has not been read yet".into()))
    }

    /// See [`Database::set_own_watches`](crate::Database::set_own_watches).
    pub(crate) async fn set_own_watches(&self, sections: BTreeMap<String, TableWatch>) {
        let mut queries = self.queries.lock().await;
        let is_new = std::mem::replace(&mut *self.sections.lock(), sections.clone()) != sections;
        if let Some(state) = self.state().filter(|_| is_new) {
            self.publish(state.schema.clone(), &live_queries(&mut queries));
        }
    }

    /// Plans each query against one fresh reading of the schema, whether or not its triggers are installed.
    pub(crate) async fn plan_all(&self, specs: &[QuerySpec]) -> Result<Planning> {
        let parsed: Vec<_> = specs.iter().map(|spec| Parsed::new(self.dialect, spec)).collect();
        let statements: Vec<_> = parsed.iter().flatten().flat_map(Parsed::statements).collect();
        let Inspection { schema, descriptions } = self.inspector.inspect(&statements).await?;
        let plan = |parsed| {
            Plan::new(&parsed, &schema, &descriptions, self.proved_by)
                .map(|plan| PlannedQuery::new(parsed, plan))
        };
        let queries = parsed.into_iter().map(|parsed| parsed.and_then(plan)).collect();
        Ok(Planning { schema: schema.into(), queries })
    }

    /// Plans each query, and keeps its plan up to date for as long as the caller holds it.
    pub(crate) async fn prepare_all(&self, specs: &[QuerySpec]) -> Result<Vec<Result<Arc<PlannedQuery>>>> {
        let mut queries = self.queries.lock().await;
        let Planning { schema, queries: planned } = self.plan_all(specs).await?;
        self.replan_affected(&schema, &live_queries(&mut queries)).await?;
        let if_installed = |query: PlannedQuery| {
            let plan = query.last_plan();
            if plan.watches.iter().any(|(table, watch)| schema.never_installed(table, watch).is_some()) {
                return Err(Error::Config(plan.gaps.join("; ")));
            }
            Ok(Arc::new(query))
        };
        let planned: Vec<_> = planned.into_iter().map(|query| query.and_then(if_installed)).collect();
        self.add(planned.iter().flatten(), schema, &mut queries);
        Ok(planned)
    }

    /// Plans a statement or a tenant's query, if `accept` agrees. A statement's plan lasts until the schema changes
    /// under it.
    pub(crate) async fn prepare_statement(
        &self,
        spec: &QuerySpec,
        accept: impl Fn(&Plan, &Schema) -> Result<()>,
    ) -> Result<Arc<PlannedQuery>, Unplanned> {
        let parsed = Parsed::new(self.dialect, spec)?;
        let statements: Vec<_> = parsed.statements().collect();
        let plan = |schema: &Schema, described: &Descriptions| {
            let planned = Plan::new(&parsed, schema, described, self.proved_by);
            let description = || parsed.description(described).cloned().map(Box::new);
            let accepted = planned.and_then(|plan| accept(&plan, schema).map(|()| plan));
            accepted.map_err(|error| Unplanned { error, description: description() })
        };
        // Reading the whole catalog is slow, and polls may wait for the lock, so the last schema is tried first.
        if let Some(State { schema, .. }) =
            self.state().filter(|_| self.inspector.describes_by_itself()).as_deref()
        {
            match plan(schema, &self.inspector.describe(&statements, schema).await?) {
                // It reads a relation that is newer than the schema.
                Err(Unplanned { error: Error::Unavailable(_), description: Some(_) }) => {}
                Err(unplanned) => return Err(unplanned),
                Ok(plan) => {
                    let mut queries = self.queries.lock().await;
                    if Arc::ptr_eq(schema, &self.require_state()?.schema) {
                        let planned = Arc::new(PlannedQuery::new(parsed, plan));
                        self.add([&planned], schema.clone(), &mut queries);
                        return Ok(planned);
                    }
                }
            }
        }
        let mut queries = self.queries.lock().await;
        let Inspection { schema, descriptions } = self.inspector.inspect(&statements).await?;
        let (plan, schema) = (plan(&schema, &descriptions), Arc::new(schema));
        self.replan_affected(&schema, &live_queries(&mut queries)).await?;
        let planned = plan.map(|plan| Arc::new(PlannedQuery::new(parsed, plan)));
        self.add(planned.iter(), schema, &mut queries);
        planned
    }

    /// How often queries have been added. Each time, a poll may have more relations to report.
    pub(crate) fn additions(&self) -> u64 {
        self.additions.load(Ordering::Acquire)
    }

    fn add<'q>(
        &self,
        new: impl IntoIterator<Item = &'q Arc<PlannedQuery>>,
        schema: Arc<Schema>,
        queries: &mut Vec<Weak<PlannedQuery>>,
    ) {
        queries.extend(new.into_iter().map(Arc::downgrade));
        self.publish(schema, &live_queries(queries));
        self.additions.fetch_add(1, Ordering::AcqRel);
    }

    /// Reads the whole schema afresh, rechecks coverage, and gives refused queries another try.
    pub(crate) async fn refresh(&self) -> Result<Arc<State>> {
        self.refresh_and_replan(PlannedQuery::is_refused).await
    }

    /// The same, and also plans again each query that `is_doubted`.
    pub(crate) async fn refresh_and_replan(
        &self,
        is_doubted: impl Fn(&PlannedQuery) -> bool,
    ) -> Result<Arc<State>> {
        let mut queries = self.queries.lock().await;
        let (schema, live) = (Arc::new(self.read_schema().await?), live_queries(&mut queries));
        live.iter().filter(|query| is_doubted(query)).for_each(|query| query.set_due(Due::Now));
        self.replan_affected(&schema, &live).await?;
        Ok(self.publish(schema, &live))
    }

    /// Reads only these relations and their descendants afresh.
    pub(crate) async fn refresh_relations(&self, names: &BTreeSet<String>) -> Result<Arc<State>> {
        let mut queries = self.queries.lock().await;
        let (old, live) = (self.require_state()?, live_queries(&mut queries));
        let schema = Arc::new(self.inspector.inspect_again(&old.schema, names).await?);
        self.replan_affected(&schema, &live).await?;
        // A query may have been refused only because it names a relation that a partial reading leaves out.
        if live.iter().any(|query| query.is_refused() && query.reads_any(names)) {
            drop(queries);
            return self.refresh().await;
        }
        Ok(self.publish(schema, &live))
    }

    /// Reads afresh what the plans [rest on](super::premise), and plans again those for which that has changed.
    pub(crate) async fn refresh_premises(&self) -> Result<Arc<State>> {
        let mut queries = self.queries.lock().await;
        let (state, live) = (self.require_state()?, live_queries(&mut queries));
        let found = self.inspector.read_premises(&state.premises).await?;
        let mut is_changed = false;
        for query in live.iter().filter(|query| query.due() == Due::No) {
            let plan = query.last_plan();
            if plan.premises.iter().any(|(premise, was)| found.get(premise) != Some(was)) {
                // Its other markers are shared with plans that rest on other premises.
                let own = Some(marker(&plan.premises))
                    .filter(|own| plan.markers.contains(own) && !query.is_refused());
                self.redefined.lock().extend(own.map(|name| Tag::table(&name)));
                query.set_due(Due::Now);
                is_changed = true;
            }
        }
        if !is_changed {
            return Ok(state);
        }
        // The state is published even after an error, so that the outdated markers are gone from it.
        let replanned = self.replan(&state.schema, &live).await;
        let state = self.publish(state.schema.clone(), &live);
        replanned.map(|()| state)
    }

    /// Plans the queries that a refresh had no time for, or whose tables were locked. True means that some are
    /// left.
    pub(crate) async fn catch_up(&self) -> Result<bool> {
        let mut queries = self.queries.lock().await;
        let live = live_queries(&mut queries);
        let is_due = |due| live.iter().any(|query| query.due() == due);
        if !is_due(Due::Now) {
            live.iter().filter(|query| query.due() == Due::Locked).for_each(|query| query.set_due(Due::Now));
        }
        if is_due(Due::Now) {
            let schema = self.require_state()?.schema.clone();
            // The state is published even after an error, since a query that did get a new plan may read more
            // relations.
            let replanned = self.replan(&schema, &live).await;
            self.publish(schema, &live);
            replanned?;
        }
        Ok(is_due(Due::Now))
    }

    /// Plans again the queries that the step from the current state to `new` can affect.
    async fn replan_affected(&self, new: &Arc<Schema>, live: &[Arc<PlannedQuery>]) -> Result<()> {
        let Some(state) = self.state() else { return Ok(()) };
        let old = &*state.schema;
        let differs = |name: &&String| !old.agrees_on(new, name);
        let changed: BTreeSet<_> = state.followed.iter().filter(differs).cloned().collect();
        let has_new_policies = |table: &&String| {
            let is_secured = new.catalog.relations.get(*table).is_some_and(|it| it.row_security);
            is_secured && old.catalog.contexts.get(*table) != new.catalog.contexts.get(*table)
        };
        self.redefined.lock().extend(changed.iter().filter(has_new_policies).map(|table| Tag::table(table)));
        for query in live {
            let code = &query.last_plan().code;
            let revision =
                |schema: &Schema| code.clone().map(|it| schema.catalog.code(it.functions).revision);
            let is_redefined = revision(old) != revision(new);
            // A statement's entries depend on a marker for its code instead.
            if is_redefined && !query.parsed().is_statement() {
                self.redefined.lock().push(Tag::table(&format!("@cache:{}", query.parsed().cache())));
            }
            if is_redefined || query.reads_any(&changed) {
                query.set_due(Due::Now);
            }
        }
        self.replan(new, live).await
    }

    async fn replan(&self, schema: &Arc<Schema>, live: &[Arc<PlannedQuery>]) -> Result<()> {
        let began = Instant::now();
        for query in live.iter().filter(|query| query.due() == Due::Now) {
            if began.elapsed() > self.inspector.planning_budget() {
                break;
            }
            let statements: Vec<_> = query.parsed().statements().collect();
            let described = self.inspector.describe(&statements, schema).await?;
            if described.values().any(|description| matches!(description, Err(Error::Unavailable(_)))) {
                // Each query that reads all of these tables would wait for the same lock.
                let is_blocked =
                    |other: &&Arc<PlannedQuery>| other.due() == Due::Now && other.reads_all_of(query);
                live.iter().filter(is_blocked).for_each(|other| other.set_due(Due::Locked));
            } else {
                query.replace(Plan::new(query.parsed(), schema, &described, self.proved_by));
            }
        }
        Ok(())
    }

    fn publish(&self, schema: Arc<Schema>, live: &[Arc<PlannedQuery>]) -> Arc<State> {
        let state = Arc::new(State::new(schema, &self.sections.lock(), live, self.state().as_deref()));
        self.state.store(Some(state.clone()));
        state
    }
}

impl Triggers for Tracker {
    fn watched_tables(&self) -> Vec<String> {
        self.state().map(|state| state.schema.installed.keys().cloned().collect()).unwrap_or_default()
    }

    fn resolve(&self, tag: &Tag) -> Result<Resolved> {
        self.require_state()?.resolve(tag)
    }

    fn resolve_columns(&self, tag: &Tag, names: &[String]) -> Result<Columns> {
        self.require_state()?.resolve_columns(tag, names)
    }

    fn is_versioned_by(&self, tag: &Tag, column: &str) -> bool {
        self.state().is_some_and(|state| state.is_versioned_by(tag, column))
    }
}

/// Forgets the queries that nobody holds, and returns the others.
fn live_queries(queries: &mut Vec<Weak<PlannedQuery>>) -> Vec<Arc<PlannedQuery>> {
    queries.retain(|query| query.strong_count() > 0);
    queries.iter().filter_map(Weak::upgrade).collect()
}
