//! The statements that differ only in their values: their plans, and what is known of their reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::admission::Credit;
use super::statement::Statement;
use super::tally::Tally;
use crate::backend::{Columns, Dependency, Lifting, PlanSummary, Refusal, Runner, StatementPlan};
use crate::cache::Context;
use crate::freshness::{Revision, Stamps};
use crate::runtime::Moment;
use crate::{StatementsConfig, Tag, TagId};

/// A shape is planned for its first text, then for the literals that turn out to vary, and then for all of them.
const MOST_PLANS: usize = 3;

/// A refusal stands for the first of these times. After that it stands until the schema changes, or for the second.
const SHORTEST_REFUSAL: Duration = Duration::from_millis(200);
const LONGEST_REFUSAL: Duration = Duration::from_secs(60);

/// All that must be equal for two reads to share a plan.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ShapeKey {
    pub(super) text: u128,
    /// See [`Identity::naming`](crate::Identity::naming).
    pub(super) naming: u128,
    pub(super) types: Vec<u32>,
    pub(super) runner: Runner,
    pub(super) may_read_clock: bool,
}

/// A plan that the node relies on. The log only follows a plan's views and functions while it is held, so entries
/// that were loaded with it are only served for that long.
pub(super) struct HeldPlan {
    plan: Arc<dyn StatementPlan>,
    context: Arc<Context>,
}

impl HeldPlan {
    pub(super) fn new(plan: Arc<dyn StatementPlan>, context: Arc<Context>) -> Self {
        let held = Self { plan, context };
        held.context.revisions().lock().hold_plan(held.revision());
        held
    }

    pub(super) fn plan(&self) -> &dyn StatementPlan {
        &*self.plan
    }

    /// An entry carries this into the shared tier, and a node that holds no such plan refuses it.
    pub(super) fn revision(&self) -> Revision {
        let PlanSummary { id, revision, .. } = *self.plan.summary();
        Revision::of_plan(id, revision)
    }

    /// An entry in memory depends on this, which is voided when the plan goes.
    pub(super) fn dependency(&self) -> Dependency {
        Dependency { tag: self.tag(), columns: Columns::INVALIDATED }
    }

    fn tag(&self) -> TagId {
        Tag::cache(StatementsConfig::CACHE).id().row("plan", &self.plan.summary().id.to_string())
    }
}

impl Drop for HeldPlan {
    fn drop(&mut self) {
        // The revision goes first. Otherwise an entry could be admitted from the shared tier after the voiding.
        self.context.revisions().lock().release_plan(self.revision());
        self.context.history().void([self.tag()], Stamps::Trust);
    }
}

/// Whether a text can be cached now.
#[derive(Clone)]
pub(super) enum Standing {
    Planned(Arc<HeldPlan>),
    /// This is set when the planning has ended.
    Planning(Arc<SetOnce<()>>),
    Refused(Refusal),
}

/// How often the texts of a shape have been read when planning is asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sighting {
    First,
    Repeated,
}

struct Refused {
    refusal: Refusal,
    /// The digest of the text that was refused. A text with other literals may fare better.
    text: u128,
    at: Moment,
    schema: u64,
}

#[derive(Default)]
struct Plans {
    held: Vec<Arc<HeldPlan>>,
    /// The settings that the latest plan reads.
    settings: Arc<[String]>,
    planning: Option<Arc<SetOnce<()>>>,
    /// The [`schema`] from before the last planning began. A change during it may already have outdated its refusal.
    schema: u64,
    refused: Option<Refused>,
    /// The first text that was read.
    first: Option<Statement>,
    /// How often a text has come that neither the plans nor the refusal were made for.
    misfits: usize,
}

pub(super) struct Shape {
    key: ShapeKey,
    shown: String,
    tally: Tally,
    credit: Mutex<Credit>,
    plans: Mutex<Plans>,
    is_retired: AtomicBool,
}

impl Shape {
    pub(super) fn new(key: ShapeKey, shown: String) -> Self {
        let (tally, credit, plans, is_retired) = Default::default();
        Self { key, shown, tally, credit, plans, is_retired }
    }

    #[inline]
    pub(super) fn key(&self) -> &ShapeKey {
        &self.key
    }

    pub(super) fn shown(&self) -> &str {
        &self.shown
    }

    #[inline]
    pub(super) fn tally(&self) -> &Tally {
        &self.tally
    }

    /// See [`Credit::spend`].
    pub(super) fn may_store(&self, was_asked_before: impl FnOnce() -> bool) -> bool {
        self.credit.lock().spend(self.tally.hits(), was_asked_before)
    }

    pub(super) fn settings(&self) -> Arc<[String]> {
        self.plans.lock().settings.clone()
    }

    pub(super) fn summary(&self) -> Option<PlanSummary> {
        self.plans.lock().held.last().map(|held| held.plan.summary().clone())
    }

    pub(super) fn count_plans(&self) -> usize {
        self.plans.lock().held.len()
    }

    pub(super) fn is_being_planned(&self) -> bool {
        self.plans.lock().planning.is_some()
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Acquire)
    }

    /// Lets go of the plans for good, because the planner no longer keeps this shape.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Ordering::Release);
        let plans = std::mem::take(&mut *self.plans.lock());
        plans.planning.map(|planning| planning.set(()));
    }

    /// The standing of `statement`. If it has none, `start` may begin to plan it, or else says why not.
    pub(super) fn standing(
        &self,
        statement: &Statement,
        context: &Context,
        start: impl FnOnce(Sighting, Lifting) -> Result<Arc<SetOnce<()>>, Refusal>,
    ) -> Standing {
        let mut plans = self.plans.lock();
        plans.held.retain(|held| !held.plan.is_outdated());
        if let Some(held) = plans.held.iter().rfind(|held| held.plan.fits(statement.split())) {
            return Standing::Planned(held.clone());
        }
        if let Some(planning) = &plans.planning {
            return Standing::Planning(planning.clone());
        }
        plans.refused.take_if(|refused| refused.has_lapsed(context));
        let is_final = plans.misfits + 1 >= MOST_PLANS;
        match &plans.refused {
            Some(refused) if is_final || refused.text == statement.digest() => {
                return Standing::Refused(refused.refusal.clone());
            }
            _ if plans.held.len() >= MOST_PLANS => return Standing::Refused(too_many_literals()),
            _ => {}
        }
        let misfits = plans.misfits + usize::from(plans.refused.is_some() || !plans.held.is_empty());
        let sighting = if plans.first.is_none() { Sighting::First } else { Sighting::Repeated };
        let first = plans.first.get_or_insert_with(|| statement.clone()).split().clone();
        let lifting = if misfits + 1 >= MOST_PLANS { Lifting::Everything } else { Lifting::Differing(first) };
        let schema_before = schema(context);
        match start(sighting, lifting) {
            Ok(planning) => {
                (plans.planning, plans.misfits) = (Some(planning.clone()), misfits);
                plans.schema = schema_before;
                Standing::Planning(planning)
            }
            Err(refusal) => Standing::Refused(refusal),
        }
    }

    /// Takes the outcome of planning `statement`, and wakes those who wait for it.
    pub(super) fn planned(
        &self,
        statement: &Statement,
        outcome: Result<HeldPlan, Refusal>,
        context: &Context,
    ) {
        let mut plans = self.plans.lock();
        plans.refused = None;
        match outcome {
            Ok(_) if self.is_retired() => {}
            Ok(held) => {
                plans.settings = held.plan.summary().settings.clone().into();
                plans.held.push(held.into());
            }
            Err(refusal) => {
                let (text, at, schema) = (statement.digest(), context.now(), plans.schema);
                plans.refused = Some(Refused { refusal, text, at, schema });
            }
        }
        plans.planning.take().map(|planning| planning.set(()));
    }
}

impl Refused {
    fn has_lapsed(&self, context: &Context) -> bool {
        let age = context.now().since(self.at);
        age > LONGEST_REFUSAL
            || age > SHORTEST_REFUSAL && (self.refusal.is_passing || self.schema != schema(context))
    }
}

/// A number that changes with any relation that the node follows, and when `install` adds one.
fn schema(context: &Context) -> u64 {
    context.history().reached().map_or(0, |reached| reached.schema())
}

fn too_many_literals() -> Refusal {
    Refusal::lasting(
        "it has more literals that vary than one plan can take: pass lists as one array parameter",
    )
}
