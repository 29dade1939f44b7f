//! Lets each poll prove cheaply that no followed relation has changed, nor the code that queries run.
//!
//! A guard is made first, and the tracker looks at the catalog after that. So if a later poll finds the guard
//! intact, the catalog has stood still across the look, and the tracker's state is true of that poll.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshline_core::backend::{Invalidation, Log, Origin};
use freshline_core::limits::POLL_CHANGES;
use freshline_core::{Result, Tag};
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::{Postgres, string, unsteady};
use crate::Dialect;
use crate::catalog::Code;
use crate::state::State;

/// How often to start again when the schema changes while it is being read.
pub(super) const ATTEMPTS: usize = 5;

/// The catalog rows behind one [`State`].
pub(super) struct Guard {
    pub(super) state: Arc<State>,
    /// The poll, with `check` as its last arguments.
    pub(super) poll: String,
    check: Check,
}

#[derive(Clone)]
struct Check {
    /// The outline of the rows and their digest, as SQL.
    rows: String,
    /// False until `install` has added that function to an older schema.
    has_code_revision: bool,
}

impl Guard {
    fn new(state: Arc<State>, check: Check) -> Arc<Self> {
        // Any other revision of the code spoils the digest.
        let code = state.code.as_ref().map(|Code { functions, revision }| {
            let names: Vec<_> = functions.iter().map(|name| string(name)).collect();
            let names = format!("ARRAY[{}]::name[]", names.join(", "));
            // A function costs nothing in a poll that finds no commit, and is not planned again behind a pooler.
            if check.has_code_revision {
                format!(" # freshline.code_revision({names}) # {revision}")
            } else {
                format!(" # ({}) # {revision}", code_revision(&names))
            }
        });
        let poll = include_str!("sql/poll.sql")
            .replace("{most}", &POLL_CHANGES.to_string())
            .replace("{check}", &format!("{}{}", check.rows, code.unwrap_or_default()));
        Arc::new(Self { state, poll, check })
    }
}

/// The SELECT that gives [`Code::revision`] for an array of names.
pub(super) fn code_revision(functions: &str) -> String {
    include_str!("sql/code.sql").replace("{functions}", functions)
}

#[derive(Deserialize)]
struct Survey {
    outline: String,
    digest: i64,
    fingerprints: BTreeMap<String, i64>,
}

impl Survey {
    fn fits(&self, state: &State) -> bool {
        let found = self.fingerprints.iter().map(|(name, it)| (name, it.cast_unsigned()));
        found.eq(state.relations.iter().map(|(name, it)| (name, *it)))
    }
}

impl Postgres {
    /// The guard for the tracker's state, given the last one unless a poll found that broken.
    pub(super) async fn guard(&self, last: Option<Arc<Guard>>) -> Result<Arc<Guard>> {
        let guard = self.current_guard(last).await?;
        // By the log, since what was loaded with the new code must not come back from Redis once that is dropped.
        let redefined = self.tracker.redefined.lock().clone();
        if !redefined.is_empty() {
            let whole = |cache| Invalidation { tag: Tag::table(&format!("@cache:{cache}")), version: None };
            self.append(&redefined.iter().map(whole).collect::<Vec<_>>(), &Origin::Node).await?;
            let mut waiting = self.tracker.redefined.lock();
            if *waiting == redefined {
                waiting.clear();
            }
        }
        Ok(guard)
    }

    async fn current_guard(&self, last: Option<Arc<Guard>>) -> Result<Arc<Guard>> {
        if let (Some(last), Some(state)) = (last, self.tracker.state()) {
            if Arc::ptr_eq(&last.state, &state) {
                return Ok(last);
            }
            // A query was prepared. Unless the schema has changed too, there is no need to look again.
            if last.state.followed == state.followed && last.state.relations == state.relations {
                return Ok(Guard::new(state, last.check.clone()));
            }
            let (survey, check) = self.survey(&state.followed).await?;
            let still = format!("SELECT freshline.is_intact({})::text", last.check.rows);
            if survey.fits(&state) && self.chores.json(&still, &[]).await? {
                return Ok(Guard::new(state, check));
            }
        }
        let mut state = match self.tracker.state() {
            Some(state) => state,
            None => self.tracker.refresh(self).await?,
        };
        for _ in 0..ATTEMPTS {
            let (_, check) = self.survey(&state.followed).await?;
            let surveyed = std::mem::replace(&mut state, self.tracker.refresh(self).await?);
            if surveyed.followed == state.followed {
                return Ok(Guard::new(state, check));
            }
        }
        Err(unsteady())
    }

    async fn survey(&self, followed: &BTreeSet<String>) -> Result<(Survey, Check)> {
        let (mut schemas, mut tables) = (Vec::new(), Vec::new());
        for name in followed {
            let mut parts = Dialect::Postgres.split(name)?;
            tables.push(parts.pop());
            schemas.push(parts.pop().unwrap_or_else(|| "public".into()));
        }
        let names: Vec<_> = followed.iter().collect();
        let arguments = [
            (&names as _, Type::TEXT_ARRAY),
            (&schemas as _, Type::NAME_ARRAY),
            (&tables as _, Type::NAME_ARRAY),
        ];
        let (survey, has_code_revision): (Survey, _) =
            self.chores.json(include_str!("sql/survey.sql"), &arguments).await?;
        let rows = format!("{}, {}", string(&survey.outline), survey.digest);
        Ok((survey, Check { rows, has_code_revision }))
    }
}
