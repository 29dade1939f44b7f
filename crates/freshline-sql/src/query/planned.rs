//! One query, with its plan for the latest schema.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use freshline_core::backend::Binding;
use freshline_core::{Error, Parts, Result, Template};
use getset::Getters;

use super::plan::{Parsed, Plan};

/// Whether a query has to be planned again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Due {
    No,
    Now,
    /// Planning was tried, but one of its tables was locked.
    Locked,
    /// It is a statement, which gets a plan of its own again if it is read again. Its entries may live on, so what
    /// it reads stays followed.
    Abandoned,
}

/// A query and its current plan. Only the [tracker](super::tracker::Tracker) replaces the plan, under its lock.
#[derive(Getters)]
pub(crate) struct PlannedQuery {
    #[getset(get = "pub(crate)")]
    parsed: Parsed,
    current: ArcSwap<Current>,
}

#[derive(Clone)]
struct Current {
    /// The last plan that could be made.
    plan: Arc<Plan>,
    /// Why the latest attempt to plan it failed, if it did.
    refusal: Option<Error>,
    due: Due,
}

impl PlannedQuery {
    pub(crate) fn new(parsed: Parsed, plan: Plan) -> Self {
        let current = Current { plan: plan.into(), refusal: None, due: Due::No };
        Self { parsed, current: ArcSwap::from_pointee(current) }
    }

    /// The plan to run. It is an error while the schema does not fit the query.
    pub(crate) fn plan(&self) -> Result<Arc<Plan>> {
        let Current { plan, refusal, .. } = &**self.current.load();
        refusal.clone().map_or_else(|| Ok(plan.clone()), Err)
    }

    /// The last plan that could be made, even if the query is refused now.
    pub(crate) fn last_plan(&self) -> Arc<Plan> {
        self.current.load().plan.clone()
    }

    /// The plan, if it is for the latest schema.
    pub(crate) fn current_plan(&self) -> Option<Arc<Plan>> {
        let Current { plan, refusal, due } = &**self.current.load();
        (refusal.is_none() && *due == Due::No).then(|| plan.clone())
    }

    /// Binds a key of a configured cache, whose identity follows from the key.
    pub(crate) fn bind(&self, key: &Parts) -> Result<Binding> {
        let Current { plan, refusal, due } = &**self.current.load();
        let key = refusal.clone().map_or_else(|| plan.spell(key), Err)?;
        let identity = self.parsed.identity_of(&key)?;
        let mut binding = plan.bind_spelled(key, &identity);
        // A plan for an older schema may miss a dependency, so nothing that it loads may be stored.
        binding.covered &= *due == Due::No;
        Ok(binding)
    }

    pub(crate) fn templates(&self) -> Vec<Template> {
        self.current.load().plan.templates()
    }

    pub(crate) fn has_probe(&self) -> bool {
        self.current.load().plan.probe.is_some()
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.current.load().refusal.is_some()
    }

    pub(crate) fn reads_any(&self, relations: &BTreeSet<String>) -> bool {
        self.current.load().plan.reads.iter().any(|read| relations.contains(&read.table))
    }

    pub(crate) fn reads_all_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.last_plan(), other.last_plan());
        theirs.reads.iter().all(|wanted| ours.reads.iter().any(|read| read.table == wanted.table))
    }

    pub(crate) fn due(&self) -> Due {
        self.current.load().due
    }

    pub(crate) fn set_due(&self, due: Due) {
        let due = if self.parsed.is_statement() { Due::Abandoned } else { due };
        self.current.store(Arc::new(Current { due, ..Current::clone(&self.current.load()) }));
    }

    /// Takes the outcome of planning it again.
    pub(crate) fn replace(&self, planned: Result<Plan>) {
        let (plan, refusal) = match planned {
            Ok(plan) => (plan.into(), None),
            Err(refusal) => (self.last_plan(), Some(refusal)),
        };
        self.current.store(Arc::new(Current { plan, refusal, due: Due::No }));
    }
}
