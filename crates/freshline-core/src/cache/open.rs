//! A cache as its node sees it, whatever its key and value types.

use std::any::Any;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;

use super::setup::{Basis, Demand, Setup, Standing};
use super::{Inner, Value};
use crate::clock::Moment;
use crate::entry::{Content, Entry, Verdict};
use crate::node::{Configured, Subject};
use crate::report::{Audit, CacheReport, Explanation};
use crate::{CacheConfig, Error, EventOutcome, Key, Part, Parts, Policy, Result, Span, Tag, TagId};

const CHANGES_SHOWN: usize = 10;

/// What a new configuration means for one cache.
pub(crate) struct Reload {
    /// Its new policy, unless it is removed.
    pub(crate) policy: Option<Policy>,
    pub(crate) apply: Box<dyn FnOnce() + Send>,
}

pub(crate) trait AnyCache: Any + Send + Sync {
    fn policy(&self) -> Policy;
    fn is_named(&self, name: &str) -> bool;
    fn has_query(&self) -> bool;
    /// Whether its last handle has gone. Its loads may take a moment longer to end.
    fn is_closed(&self) -> bool;
    fn is_removed(&self) -> bool;
    /// Why it cannot be read, although the configuration has it.
    fn fault(&self) -> Option<Error>;
    fn plan_reload(self: Arc<Self>, configured: &Configured) -> Result<Reload>;
    fn admits(self: Arc<Self>, key: Parts, start: Moment, demand: Demand)
    -> BoxFuture<'static, Result<bool>>;
    /// The tag for this whole cache, if it is keyed by a column of the event's table that the event leaves out.
    fn missed_by(&self, tags: &[Tag]) -> Option<Tag>;
    /// What an applied event did to the entry whose key its tags spell.
    fn outcome_of(&self, tags: &[Tag]) -> EventOutcome;
    fn report(&self) -> CacheReport;
    fn explain(&self, subject: &Subject, now: Moment, watermark: Moment) -> Result<Explanation>;
    fn audit(self: Arc<Self>, sample: usize) -> BoxFuture<'static, Audit>;
    /// Frees the entries that nothing can serve after `now`.
    fn sweep(&self, now: Moment);
}

/// The value that `tags` give to the column that `template` names.
fn value_for<'a>(template: &Tag, tags: &'a [Tag]) -> Option<&'a str> {
    let (column, _) = template.column_and_value()?;
    let same_table = tags.iter().filter(|tag| tag.table_name() == template.table_name());
    same_table.filter_map(Tag::column_and_value).find(|(theirs, _)| *theirs == column).map(|(_, value)| value)
}

impl<K: Key, V: Value> AnyCache for Inner<K, V> {
    fn policy(&self) -> Policy {
        self.setup.load().policy.clone()
    }

    fn is_named(&self, name: &str) -> bool {
        self.setup.load().policy.name == name
    }

    fn has_query(&self) -> bool {
        self.coded.is_none()
    }

    fn is_closed(&self) -> bool {
        self.tasks.is_stopped() && !self.node.tasks.is_stopped()
    }

    fn is_removed(&self) -> bool {
        matches!(self.setup.load().standing, Standing::Removed)
    }

    fn fault(&self) -> Option<Error> {
        if let Standing::Refused(refusal) = &self.setup.load().standing {
            Some(refusal.clone())
        } else {
            None
        }
    }

    fn plan_reload(self: Arc<Self>, configured: &Configured) -> Result<Reload> {
        let old = self.setup.load_full();
        let (name, was_refused) = (&old.policy.name, self.fault().is_some());
        let setup = |policy, query| {
            Setup::new(&self.node, policy, query, self.prober.is_some(), Self::type_name(!self.has_query()))
        };
        let removed = || {
            let mut removed = setup(old.policy.clone(), None)?;
            removed.standing = Standing::Removed;
            Ok(removed)
        };
        let new = match (&self.coded, configured.find_query(name)) {
            (Some(coded), _) => match configured.with_code(name, coded.clone()) {
                Ok(policy) => setup(policy, None),
                // Only the configuration defined it, so it goes with its section, as a query cache does.
                Err(_) if *coded == CacheConfig::default() => removed(),
                Err(error) => Err(error),
            },
            (None, Some((policy, query))) => match setup(policy.clone(), Some(query.clone())) {
                // A fault that shows only now that there is a plan must not hold up the other caches.
                Err(error) if was_refused => setup(policy.clone(), Some(Err(error))),
                planned => planned,
            },
            (None, None) => removed(),
        }?;
        let (was, is) = (&old.policy, &new.policy);
        let keeps_entries = new.definition == old.definition
            && std::mem::discriminant(&new.standing) == std::mem::discriminant(&old.standing)
            && (is.ttl >= was.ttl && is.negative_ttl >= was.negative_ttl)
            && (is.config.hash_keys, is.is_shared()) == (was.config.hash_keys, was.is_shared())
            // Values that loaders built from this cache were shown to viewers by the old guard.
            && is.guard == was.guard;
        let policy = (!matches!(new.standing, Standing::Removed)).then(|| new.policy.clone());
        let warm = if was_refused { Self::warm_keys(&new).unwrap_or_default() } else { Vec::new() };
        let apply = move || {
            let (history, whole_cache) = (&self.node.follower.history, [new.tag.id()]);
            if new.wants_lease() {
                self.node.follower.want_lease();
            }
            // Void the entries before the swap, so that the new policy never serves an old one. Void them again
            // afterwards, because a load that started under the old policy may have finished in between.
            let void = || (!keeps_entries).then(|| history.void(whole_cache, false));
            void();
            let new = Arc::new(new);
            self.memory.adopt(&new);
            self.setup.store(new);
            if void().is_some() {
                self.memory.clear();
            }
            self.warm_in_background(warm);
        };
        Ok(Reload { policy, apply: Box::new(apply) })
    }

    fn admits(
        self: Arc<Self>,
        key: Parts,
        start: Moment,
        demand: Demand,
    ) -> BoxFuture<'static, Result<bool>> {
        Box::pin(self.says_yes(key, start, demand))
    }

    fn missed_by(&self, tags: &[Tag]) -> Option<Tag> {
        let setup = self.setup.load();
        let missed = |template: &Tag| {
            template.column_and_value().is_some()
                && tags.iter().any(|tag| tag.table_name() == template.table_name())
                && value_for(template, tags).is_none()
        };
        setup.templates().iter().any(|template| missed(template.tag())).then(|| setup.tag.clone())
    }

    fn outcome_of(&self, tags: &[Tag]) -> EventOutcome {
        let setup = self.setup.load();
        let templates = setup.templates();
        let part = |index| {
            let mut giving = templates.iter().filter(|template| template.parameter() == Some(index));
            giving.find_map(|template| value_for(template.tag(), tags)).map(Part::from)
        };
        let by_own_tag =
            value_for(&Tag::row(setup.tag.table_name(), "", ""), tags).and_then(|text| text.parse().ok());
        let parts: Parts = by_own_tag.unwrap_or_else(|| (0..).map_while(part).collect());
        let Some(key) = K::from_parts(&parts).filter(|_| !parts.is_empty()) else {
            return EventOutcome::Miss;
        };
        let mut shard = self.memory.lock(&key);
        match shard.peek(&key).map(|entry| self.node.follower.history.spares(&entry.proof)) {
            None => EventOutcome::Miss,
            Some(true) => EventOutcome::KeptCurrent,
            Some(false) => {
                shard.remove(&key);
                EventOutcome::EvictedStale
            }
        }
    }

    fn report(&self) -> CacheReport {
        let (setup, (entries, bytes)) = (self.setup.load(), self.memory.usage());
        let templates = setup.templates();
        let tables: std::collections::BTreeSet<_> =
            templates.iter().map(|it| it.tag().table_name()).collect();
        CacheReport {
            name: setup.policy.name.clone(),
            freshness: setup.policy.freshness,
            ttl: Span(setup.policy.ttl),
            proof: format!("{:?}", setup.basis).to_lowercase(),
            dependencies: templates.iter().map(ToString::to_string).collect(),
            tables: tables.into_iter().map(Into::into).collect(),
            entries,
            bytes,
            max_bytes: setup.policy.max_memory,
            breaker_open: self.breaker.is_open(),
            reads: self.stats.reads(),
            counts: self.stats.counts(),
        }
    }

    fn explain(&self, subject: &Subject, now: Moment, watermark: Moment) -> Result<Explanation> {
        let (setup, follower) = (self.setup.load(), &self.node.follower);
        let templates = setup.templates();
        let (name, declared, dependencies) = match subject {
            Subject::Key(parts) => {
                let named =
                    setup.bind(&self.node, parts.clone()).map_err(|error| setup.policy.blame(error))?;
                let filled = templates.iter().map(|template| template.describe(&named.parts));
                (named.name.to_string(), Some(named.inputs), filled.collect::<Result<_>>()?)
            }
            Subject::Digest(digest) => {
                (digest.clone(), None, templates.iter().map(ToString::to_string).collect())
            }
        };
        let key: TagId = setup.tag.id().row("", &name);
        let stored = self.memory.find(|entry| (entry.proof.inputs.key == key).then(|| entry.entry()));
        let mut need = setup.need(&self.node, now, &Demand::NONE);
        need.watermark = if setup.basis == Basis::Log { watermark } else { Moment::NEVER };
        let (state, why) = match stored.as_ref().map(|entry| entry.proof.judge(&need, &follower.history)) {
            None => {
                ("not-stored", "Nothing is in memory, so the next read asks the shared tier or the source.")
            }
            Some(Verdict::Current(_)) => ("current", setup.basis.why_current()),
            Some(Verdict::Changed) => {
                ("changed", "Something that it depends on changed, so the next read reloads.")
            }
            Some(Verdict::Expired) => ("expired", "Its TTL has run out, so the next read reloads."),
            Some(Verdict::Unproved) => ("unproved", "The next read must first prove it, or else reload."),
        };
        let proof = stored.as_ref().map(|entry| &entry.proof);
        let inputs = proof.map(|proof| proof.inputs.clone()).or(declared);
        let wall = |at: Moment| SystemTime::now() + at.since(now) - now.since(at);
        let mut drift = self.findings.lock().drift.clone();
        drift.sort_by_key(|drift| drift.key != name);
        Ok(Explanation {
            state: state.into(),
            why: why.into(),
            holds: stored.as_ref().map(|entry| kind(entry).into()),
            version: proof.and_then(|proof| proof.inputs.version()),
            loaded: proof.map(|proof| proof.proved.get()).filter(|at| *at != Moment::NEVER).map(wall),
            expires: proof.map(|proof| wall(proof.expires)),
            changes: follower
                .timeline
                .find(CHANGES_SHOWN, |id| inputs.as_ref().is_some_and(|all| all.watch(id))),
            dependencies,
            drift,
        })
    }

    fn audit(self: Arc<Self>, sample: usize) -> BoxFuture<'static, Audit> {
        Box::pin(self.compare(sample))
    }

    fn sweep(&self, now: Moment) {
        let grace = self.setup.load().policy.grace.unwrap_or_default();
        self.memory.retain(|proof| proof.expires.plus(grace) > now);
    }
}

fn kind<V>(entry: &Entry<V>) -> &'static str {
    match entry.content {
        Content::Found(_) => "value",
        Content::Absent => "absent",
        Content::Hidden => "hidden",
    }
}
