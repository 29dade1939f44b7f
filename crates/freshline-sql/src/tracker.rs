//! Keeps plans and coverage in step with the schema.
//!
//! A back end calls [`Tracker::refresh`] whenever a poll shows that a [followed](State::followed) relation or
//! the installation may have changed, and then reports [`State::relations`] and [`State::alarms`]. Those may
//! be newer than the poll's snapshot. That is safe: the node voids the dependents after the change was seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use arc_swap::{ArcSwap, ArcSwapOption};
use freshline_core::backend::{Bound, QuerySpec, Relations};
use freshline_core::{Error, Parts, Result, Template};
use tokio::sync::Mutex;

use crate::description::Descriptions;
use crate::plan::{Parsed, Plan, Read};
use crate::schema::{Inspect, Schema};
use crate::state::State;
use crate::watch::{self, Watch};
use crate::{Dialect, TableWatch};

/// The plans of one connected database, and what is installed there.
pub(crate) struct Tracker {
    pub(crate) dialect: Dialect,
    log: bool,
    /// The `[watch]` sections of this node's own configuration.
    sections: ArcSwap<BTreeMap<String, TableWatch>>,
    state: ArcSwapOption<State>,
    /// Held across each look at the database, so that an older look never replaces a newer one.
    queries: Mutex<Vec<Weak<Planned>>>,
    /// The caches whose [code](Plan::code) has changed. The back end invalidates them before it polls again.
    pub(crate) redefined: parking_lot::Mutex<Vec<String>>,
}

/// One query, with its plan for the latest schema.
pub(crate) struct Planned {
    parsed: Parsed,
    /// The last plan that could be made, and why there is none for the schema now.
    current: ArcSwap<(Arc<Plan>, Option<Error>)>,
}

impl Planned {
    /// The plan to run. It is an error while the schema does not fit the query.
    pub(crate) fn plan(&self) -> Result<Arc<Plan>> {
        let (plan, error) = &**self.current.load();
        error.clone().map_or_else(|| Ok(plan.clone()), Err)
    }

    pub(crate) fn bind(&self, key: &Parts) -> Result<Bound> {
        let (plan, error) = &**self.current.load();
        error.clone().map_or_else(|| plan.bind(key), Err)
    }

    pub(crate) fn templates(&self) -> Vec<Template> {
        self.current.load().0.reads.iter().map(Read::template).collect()
    }

    pub(crate) fn has_probe(&self) -> bool {
        self.current.load().0.probe.is_some()
    }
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
        let is_new = *self.sections.swap(Arc::new(sections.clone())) != sections;
        if let Some(state) = self.state().filter(|_| is_new) {
            self.publish(Schema::clone(&state.schema), &living(&mut queries));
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
        let (mut schema, mut described) = database.inspect(&statements).await?;
        let mut live = living(&mut queries);
        if !live.is_empty() && self.state().is_some_and(|state| *state.schema != schema) {
            (schema, described) = self.replan(&live, statements, database).await?;
        }
        let plan = |parsed: Parsed| {
            let plan = Plan::new(&parsed, &schema, &described, self.log)?;
            if plan.watches.iter().any(|(table, watch)| schema.never_installed(table, watch).is_some()) {
                return Err(Error::Config(plan.gaps.join("; ")));
            }
            Ok(Arc::new(Planned { parsed, current: ArcSwap::from_pointee((plan.into(), None)) }))
        };
        let planned: Vec<_> = parsed.into_iter().map(|parsed| parsed.and_then(plan)).collect();
        queries.extend(planned.iter().flatten().map(Arc::downgrade));
        live.extend(planned.iter().flatten().cloned());
        self.publish(schema, &live);
        Ok(planned)
    }

    /// Looks at the database afresh, rechecks coverage, and replans every query.
    pub(crate) async fn refresh(&self, database: &dyn Inspect) -> Result<Arc<State>> {
        let mut queries = self.queries.lock().await;
        let live = living(&mut queries);
        let (schema, _) = self.replan(&live, Vec::new(), database).await?;
        Ok(self.publish(schema, &live))
    }

    async fn replan(
        &self,
        live: &[Arc<Planned>],
        mut statements: Vec<String>,
        database: &dyn Inspect,
    ) -> Result<(Schema, Descriptions)> {
        statements.extend(live.iter().flat_map(|query| query.parsed.statements()));
        let (schema, described) = database.inspect(&statements).await?;
        for query in live {
            let (last, refusal) = (**query.current.load()).clone();
            query.current.store(Arc::new(match Plan::new(&query.parsed, &schema, &described, self.log) {
                Ok(plan) => (plan.into(), None),
                Err(error) => (last.clone(), Some(error)),
            }));
            // While this node refused the query, a node that does not look at code may have loaded with it.
            let is_back = refusal.is_some() && query.current.load().1.is_none();
            if last
                .code
                .as_ref()
                .is_some_and(|code| is_back || *code != schema.catalog.code(code.functions.clone()))
            {
                self.redefined.lock().push(query.parsed.cache().to_owned());
            }
        }
        Ok((schema, described))
    }

    fn publish(&self, schema: Schema, live: &[Arc<Planned>]) -> Arc<State> {
        let mut followed: BTreeSet<_> = schema.installed.keys().cloned().collect();
        let faults = followed.iter().filter_map(|table| schema.gap(table, &Watch::default()));
        let mut alarms: BTreeSet<_> = faults.collect();
        let (sections, mistakes) = watch::sections(&self.sections.load(), &schema.catalog);
        followed.extend(sections.keys().cloned());
        alarms.extend(sections.iter().filter_map(|(table, watch)| schema.gap(table, watch)).chain(mistakes));
        let mut functions: Option<BTreeSet<_>> = None;
        for query in live {
            let (plan, error) = &**query.current.load();
            if let Some(code) = &plan.code {
                functions.get_or_insert_default().extend(code.functions.iter().cloned());
            }
            followed.extend(plan.reads.iter().map(|read| read.table.clone()));
            match error {
                Some(error) => alarms.extend([format!("cache {:?}: {error}", query.parsed.cache())]),
                None => alarms.extend(plan.gaps.iter().cloned()),
            }
        }
        let fingerprint =
            |name: &String| Some((name.clone(), schema.catalog.relations.get(name)?.fingerprint));
        let relations: Relations = followed.iter().filter_map(fingerprint).collect();
        let unchanged = self.state().map(|state| state.relations.clone()).filter(|old| **old == relations);
        let relations = unchanged.unwrap_or_else(|| relations.into());
        let (code, alarms) = (functions.map(|names| schema.catalog.code(names)), Vec::from_iter(alarms));
        let state = Arc::new(State { schema: schema.into(), followed, sections, relations, code, alarms });
        self.state.store(Some(state.clone()));
        state
    }
}

/// Forgets the queries that nobody holds, and returns the others.
fn living(queries: &mut Vec<Weak<Planned>>) -> Vec<Arc<Planned>> {
    queries.retain(|query| query.strong_count() > 0);
    queries.iter().filter_map(Weak::upgrade).collect()
}
