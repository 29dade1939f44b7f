//! Keeps the tracker's state at least as new as each poll, at a cost that follows what has changed.
//!
//! A poll brings two kinds of evidence. [Tripwires](super::tripwire) name the relations that may have been
//! altered, and [`Marks`] cover what they cannot see. On either, the guard surveys the suspects' fingerprints,
//! and has the tracker look again at those that differ. All that happens after the poll's snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshline_core::Result;
use freshline_core::limits::POLL_CHANGES;
use parking_lot::Mutex;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::footprint::{Outlines, name_array, oid_array, survey};
use super::tripwire::Tripwires;
use crate::postgres::connection::{Connection, Pool, unsteady};
use crate::query::{State, Tracker};

/// How often to start again when the schema changes while it is being read.
pub(crate) const ATTEMPTS: usize = 5;
/// When more relations than this have changed, one look at the whole catalog is cheaper.
const FEW: usize = 32;

/// What `freshline.marks` gave, and behind a pooler `freshline.object_digest`.
#[derive(Deserialize)]
pub(crate) struct Marks {
    installation: i64,
    code: i64,
    surroundings: i64,
    #[serde(default)]
    objects: i64,
}

/// The marks that one statement gave.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Evidence {
    installation: i64,
    code: i64,
    /// The other marks mean something only together with the statement, which says what they cover.
    rest: [i64; 3],
}

/// The poll's statement, which also asks for the marks.
pub(crate) struct PollStatement {
    pub(crate) sql: String,
    id: i64,
}

impl PollStatement {
    fn new(marks: &str) -> Self {
        let sql = include_str!("poll.sql").replace("{most}", &POLL_CHANGES.to_string());
        Self { sql: sql.replace("{marks}", marks), id: xxh3_64(marks.as_bytes()).cast_signed() }
    }

    pub(crate) fn evidence(&self, Marks { installation, code, surroundings, objects }: Marks) -> Evidence {
        Evidence { installation, code, rest: [self.id, surroundings, objects] }
    }
}

/// How to tell whether one [`State`] is still true.
pub(crate) struct Guard {
    pub(crate) state: Arc<State>,
    pub(crate) tripwires: Tripwires,
    direct: PollStatement,
    pooled: PollStatement,
    outlines: Outlines,
    /// What a poll had found before the state was last checked.
    accepted: Option<Evidence>,
}

impl Guard {
    fn new(state: Arc<State>, outlines: Outlines, accepted: Option<Evidence>) -> Self {
        let all = || outlines.values();
        let contested = all().filter(|outline| !outline.rival_schemas.is_empty());
        let marks = format!(
            "freshline.marks({}, {}, {}, {}, {})",
            name_array(&state.code.functions),
            oid_array(all().flat_map(|outline| &outline.roles)),
            oid_array(all().flat_map(|outline| &outline.types)),
            name_array(contested.map(|outline| &outline.name.table)),
            oid_array(all().flat_map(|outline| &outline.rival_schemas)),
        );
        let digest = format!(
            "freshline.object_digest({}, {}, {})",
            oid_array(all().flat_map(|outline| &outline.classes)),
            name_array(all().flat_map(|outline| &outline.functions)),
            name_array(all().map(|outline| &outline.name.schema)),
        );
        Self {
            tripwires: Tripwires::new(&outlines),
            direct: PollStatement::new(&marks),
            pooled: PollStatement::new(&format!("{marks} || {digest}")),
            accepted: accepted.map(|evidence| Evidence { code: state.code.revision, ..evidence }),
            state,
            outlines,
        }
    }

    /// A pooled session can hold no tripwire, so there the statement reads the catalog's rows instead.
    pub(crate) fn statement(&self, connection: &Connection) -> &PollStatement {
        if connection.is_direct() { &self.direct } else { &self.pooled }
    }
}

/// The current guard, and the doubts about it that have yet to be cleared.
pub(crate) struct Guarding {
    chores: Arc<Pool>,
    tracker: Arc<Tracker>,
    shared: Mutex<Shared>,
    /// Held while a new guard is being made.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default, Clone)]
struct Shared {
    guard: Option<Arc<Guard>>,
    /// The relations under wires that have tripped. A wire says so only once, and its poll may be dropped.
    suspects: BTreeSet<String>,
    /// How often `suspects` has been added to.
    trips: u64,
}

impl Shared {
    fn has(&self, guard: Option<&Arc<Guard>>) -> bool {
        self.guard.as_ref().map(Arc::as_ptr) == guard.map(Arc::as_ptr)
    }
}

impl Guarding {
    pub(crate) fn new(chores: &Arc<Pool>, tracker: &Arc<Tracker>) -> Self {
        let (shared, turn) = Default::default();
        Self { chores: chores.clone(), tracker: tracker.clone(), shared, turn }
    }

    pub(crate) fn suspect(&self, relations: BTreeSet<String>) {
        let mut shared = self.shared.lock();
        shared.suspects.extend(relations);
        shared.trips += 1;
    }

    /// The guard to poll with. It may be out of date, which [`Guarding::confirm`] will find.
    pub(crate) async fn current(&self) -> Result<Option<Arc<Guard>>> {
        let known = self.shared.lock().guard.clone();
        if known.is_some() { Ok(known) } else { self.replace(None, None).await }
    }

    /// A guard whose state is at least as new as a poll that was sent with `asked`. `evidence` is `None` if
    /// nothing had committed since the last poll. No guard means that the poll must be repeated.
    pub(crate) async fn confirm(
        &self,
        asked: Arc<Guard>,
        evidence: Option<Evidence>,
    ) -> Result<Option<Arc<Guard>>> {
        let is_undoubted = {
            let shared = self.shared.lock();
            shared.has(Some(&asked)) && shared.suspects.is_empty()
        };
        if is_undoubted
            && (evidence.is_none() || evidence == asked.accepted)
            && self.tracker.state().is_some_and(|state| Arc::ptr_eq(&state, &asked.state))
        {
            return Ok(Some(asked));
        }
        let guard = self.replace(Some(&asked), evidence.or(asked.accepted)).await?;
        // The poll's marks say nothing of code that it did not ask about.
        Ok(guard.filter(|guard| guard.state.code.functions.is_subset(&asked.state.code.functions)))
    }

    /// Makes the next guard, unless `old` has been replaced already: its successor may be older than the poll.
    async fn replace(
        &self,
        old: Option<&Arc<Guard>>,
        evidence: Option<Evidence>,
    ) -> Result<Option<Arc<Guard>>> {
        let _turn = self.turn.lock().await;
        let before = self.shared.lock().clone();
        if !before.has(old) {
            return Ok(None);
        }
        let accepted = old.and_then(|old| old.accepted);
        let is_sound = |state: &Arc<State>| {
            old.zip(evidence).is_none_or(|(old, found)| {
                accepted.is_some_and(|accepted| accepted.installation == found.installation)
                    && state.schema.catalog.code(old.state.code.functions.clone()).revision == found.code
            })
        };
        let state = match self.tracker.state().filter(is_sound) {
            Some(state) => state,
            None => self.tracker.refresh().await?,
        };
        let suspects = if evidence == accepted { before.suspects } else { state.followed.clone() };
        let mut outlines = old.map(|old| old.outlines.clone()).unwrap_or_default();
        let state = self.reconcile(state, &mut outlines, suspects).await?;

        let guard = Arc::new(Guard::new(state, outlines, evidence));
        let mut shared = self.shared.lock();
        shared.guard = Some(guard.clone());
        if shared.trips == before.trips {
            shared.suspects.clear();
        }
        Ok(Some(guard))
    }

    /// Surveys the suspects and whatever else has no fitting outline, and looks again at those that have changed.
    async fn reconcile(
        &self,
        mut state: Arc<State>,
        outlines: &mut Outlines,
        mut suspects: BTreeSet<String>,
    ) -> Result<Arc<State>> {
        let fits = |state: &State, outlines: &Outlines, name: &String| {
            let surveyed = outlines.get(name).map(|outline| outline.fingerprint.map(i64::cast_unsigned));
            surveyed == Some(state.relations.get(name).copied())
        };
        // One look is enough for each relation. If it changes again meanwhile, the next poll will tell.
        let mut looked_at = BTreeSet::new();
        // A new plan may follow more relations, which takes another round.
        for _ in 0..ATTEMPTS {
            outlines.retain(|name, _| state.followed.contains(name));
            suspects.retain(|name| state.followed.contains(name));
            let unfit = state.followed.difference(&looked_at).filter(|name| !fits(&state, outlines, name));
            suspects.extend(unfit.cloned());
            let mut has_new_types = false;
            for (name, outline) in survey(&self.chores, &suspects).await? {
                let known = outlines.get(&name).map_or(&[][..], |old| &old.types);
                has_new_types |= outline.types != known;
                outlines.insert(name, outline);
            }
            suspects.retain(|name| !fits(&state, outlines, name));
            if suspects.is_empty() {
                return Ok(state);
            }
            state = if has_new_types || suspects.len() > FEW {
                self.tracker.refresh().await?
            } else {
                self.tracker.refresh_relations(&suspects).await?
            };
            looked_at.append(&mut suspects);
        }
        Err(unsteady())
    }
}
