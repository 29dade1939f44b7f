//! Keeps plans and coverage in step with the schema.
//!
//! A back end calls [`Tracker::refresh`] whenever a poll shows that a [followed](State::followed) relation or
//! the installation may have changed, and then reports [`State::relations`] and [`State::alarms`]. Those may
//! be newer than the poll's snapshot. That is safe: the node voids the dependents after the change was seen.
//!
//! Only the queries that a change can affect are planned again. One that cannot be planned at once, because
//! its table is locked or time has run out, goes on loading with its old plan, and nothing of that is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwapOption;
use freshline_core::backend::QuerySpec;
use freshline_core::{Error, Result};
use tokio::sync::Mutex;

use super::plan::{Parsed, Plan};
use super::planned::{Due, Planned};
use super::state::State;
use crate::catalog::name::Dialect;
use crate::catalog::schema::{Inspect, Schema};
use crate::settings::TableWatch;

/// The plans of one connected database, and what is installed there.
pub(crate) struct Tracker {
    pub(crate) dialect: Dialect,
    log: bool,
    /// The `[watch]` sections of this node's own configuration.
    sections: parking_lot::Mutex<BTreeMap<String, TableWatch>>,
    state: ArcSwapOption<State>,
    /// Held across each look at the database, so that an older look never replaces a newer one.
    queries: Mutex<Vec<Weak<Planned>>>,
    /// The caches whose [code](Plan::code) has changed. The back end invalidates them before it polls again.
    pub(crate) redefined: parking_lot::Mutex<Vec<String>>,
}

impl Tracker {
    pub(crate) fn new(dialect: Dialect, log: bool) -> Self {
        let (sections, state, queries, redefined) = Default::default();
        Self { dialect, log, sections, state, queries, redefined }
    }

    /// `None` before the first refresh or query.
    pub(crate) fn state(&self) -> Option<Arc<State>> {
        self.state.load_full()
    }

    /// The state, for a caller that cannot wait for the first.
    pub(crate) fn known(&self) -> Result<Arc<State>> {
        self.state().ok_or_else(|| Error::Unavailable("the database's catalog has not been read yet".into()))
    }

    /// See [`Database::adopt`](crate::Database::adopt).
    pub(crate) async fn adopt(&self, sections: BTreeMap<String, TableWatch>) {
        let mut queries = self.queries.lock().await;
        let is_new = std::mem::replace(&mut *self.sections.lock(), sections.clone()) != sections;
        if let Some(state) = self.state().filter(|_| is_new) {
            self.publish(state.schema.clone(), &living(&mut queries));
        }
    }

    /// Plans each query with one look at the database, and follows what it reads while the result is kept.
    pub(crate) async fn prepare_all(
        &self,
        specs: &[QuerySpec],
        database: &dyn Inspect,
    ) -> Result<Vec<Result<Arc<Planned>>>> {
        let parsed: Vec<_> = specs.iter().map(|spec| Parsed::new(self.dialect, spec)).collect();
        let mut queries = self.queries.lock().await;
        let statements: Vec<_> = parsed.iter().flatten().flat_map(Parsed::statements).collect();
        let (schema, described) = database.inspect(&statements).await?;
        let mut live = living(&mut queries);
        let schema = Arc::new(schema);
        self.take_in(&schema, &live, database).await?;
        let plan = |parsed: Parsed| {
            let plan = Plan::new(&parsed, &schema, &described, self.log)?;
            if plan.watches.iter().any(|(table, watch)| schema.never_installed(table, watch).is_some()) {
                return Err(Error::Config(plan.gaps.join("; ")));
            }
            Ok(Arc::new(Planned::new(parsed, plan)))
        };
        let planned: Vec<_> = parsed.into_iter().map(|parsed| parsed.and_then(plan)).collect();
        queries.extend(planned.iter().flatten().map(Arc::downgrade));
        live.extend(planned.iter().flatten().cloned());
        self.publish(schema, &live);
        Ok(planned)
    }

    /// Looks at the whole database afresh, rechecks coverage, and gives refused queries another try.
    pub(crate) async fn refresh(&self, database: &dyn Inspect) -> Result<Arc<State>> {
        self.refresh_and_replan(database, Planned::is_refused).await
    }

    /// The same, and also plans again each query that `is_doubted`.
    pub(crate) async fn refresh_and_replan(
        &self,
        database: &dyn Inspect,
        is_doubted: impl Fn(&Planned) -> bool,
    ) -> Result<Arc<State>> {
        let mut queries = self.queries.lock().await;
        let (schema, live) = (Arc::new(database.inspect(&[]).await?.0), living(&mut queries));
        live.iter().filter(|query| is_doubted(query)).for_each(|query| query.set_due(Due::Now));
        self.take_in(&schema, &live, database).await?;
        Ok(self.publish(schema, &live))
    }

    /// Looks afresh at only these relations and their descendants.
    #[cfg(feature = "postgres")]
    pub(crate) async fn refresh_relations(
        &self,
        database: &dyn Inspect,
        names: &BTreeSet<String>,
    ) -> Result<Arc<State>> {
        let mut queries = self.queries.lock().await;
        let (old, live) = (self.known()?, living(&mut queries));
        let schema = Arc::new(database.inspect_again(&old.schema, names).await?);
        self.take_in(&schema, &live, database).await?;
        // A query may have been refused only for naming a relation that is newer than the last whole look.
        if live.iter().any(|query| query.is_refused() && query.reads_any(names)) {
            drop(queries);
            return self.refresh(database).await;
        }
        Ok(self.publish(schema, &live))
    }

    /// Goes on with the queries that a refresh had to leave. True means that it ran out of time again.
    #[cfg(feature = "postgres")]
    pub(crate) async fn catch_up(&self, database: &dyn Inspect) -> Result<bool> {
        let mut queries = self.queries.lock().await;
        let live = living(&mut queries);
        let is_due = |due| live.iter().any(|query| query.due() == due);
        if !is_due(Due::Now) {
            live.iter().filter(|query| query.due() == Due::Locked).for_each(|query| query.set_due(Due::Now));
        }
        if is_due(Due::Now) {
            let schema = self.known()?.schema.clone();
            // Whatever happens, a query that has a new plan must have its relations followed.
            let replanned = self.replan(&schema, &live, database).await;
            self.publish(schema, &live);
            replanned?;
        }
        Ok(is_due(Due::Now))
    }

    /// Plans again the queries that the step from the current state to `new` can affect.
    async fn take_in(&self, new: &Arc<Schema>, live: &[Arc<Planned>], database: &dyn Inspect) -> Result<()> {
        let Some(state) = self.state() else { return Ok(()) };
        let old = &*state.schema;
        let differs = |name: &&String| !old.agrees_on(new, name);
        let changed: BTreeSet<_> = state.followed.iter().filter(differs).cloned().collect();
        for query in live {
            let revision =
                |schema: &Schema| query.code().map(|it| schema.catalog.code(it.functions).revision);
            let is_redefined = revision(old) != revision(new);
            if is_redefined {
                self.redefined.lock().push(query.parsed().cache().to_owned());
            }
            if is_redefined || query.reads_any(&changed) {
                query.set_due(Due::Now);
            }
        }
        self.replan(new, live, database).await
    }

    async fn replan(
        &self,
        schema: &Arc<Schema>,
        live: &[Arc<Planned>],
        database: &dyn Inspect,
    ) -> Result<()> {
        let began = Instant::now();
        for query in live.iter().filter(|query| query.due() == Due::Now) {
            if began.elapsed() > database.patience() {
                break;
            }
            let statements: Vec<_> = query.parsed().statements().collect();
            let described = database.describe(&statements, schema).await?;
            if described.values().any(|description| matches!(description, Err(Error::Unavailable(_)))) {
                // Each query that reads all of these tables would wait for the same lock.
                let is_blocked = |other: &&Arc<Planned>| other.due() == Due::Now && other.reads_all_of(query);
                live.iter().filter(is_blocked).for_each(|other| other.set_due(Due::Locked));
            } else {
                query.replace(Plan::new(query.parsed(), schema, &described, self.log));
            }
        }
        Ok(())
    }

    fn publish(&self, schema: Arc<Schema>, live: &[Arc<Planned>]) -> Arc<State> {
        let state = Arc::new(State::new(schema, &self.sections.lock(), live, self.state().as_deref()));
        self.state.store(Some(state.clone()));
        state
    }
}

/// Forgets the queries that nobody holds, and returns the others.
fn living(queries: &mut Vec<Weak<Planned>>) -> Vec<Arc<Planned>> {
    queries.retain(|query| query.strong_count() > 0);
    queries.iter().filter_map(Weak::upgrade).collect()
}
