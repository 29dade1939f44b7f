//! All of a cache that a reload can replace: its policy, its query, and the names that follow from them.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use compact_str::{CompactString, format_compact};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::AnyCache;
use super::scope::Scope;
use crate::backend::{Binding, Columns, Dependency, Position, Query};
use crate::clock::Moment;
use crate::entry::Need;
use crate::inputs::Inputs;
use crate::node::{Context, Planned, Revision};
use crate::{Error, Freshness, Part, Parts, Policy, Reason, Result, Tag, TagId, Template, Token, limits};

/// A longer key is named by its digest, in tags and in the shared tier.
const LONGEST_NAME: usize = 200;

/// What proves a cache's entries once their load is too old to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    Log,
    Probe,
    Ttl,
}

impl Basis {
    /// Why an entry that passes the rule is served, for `explain`.
    pub(super) fn why_current(self) -> &'static str {
        match self {
            Self::Log => "No change that it depends on has come since it was loaded.",
            Self::Probe => {
                "Its version was checked within its freshness, so it is served. The source may have changed since."
            }
            Self::Ttl => {
                "It is within its TTL, so it is served even if the source has changed: a \"ttl\" cache ignores \
                 the database's changes."
            }
        }
    }

    #[inline]
    pub(super) fn reason(self) -> Reason {
        match self {
            Self::Log => Reason::ProvedByLog,
            Self::Probe => Reason::ProvedByVersion,
            Self::Ttl => Reason::WithinTtl,
        }
    }
}

/// What one read asks for beyond its cache's promise.
#[derive(Debug, Clone)]
pub(crate) struct Demand {
    /// The most staleness that it takes. Zero is strict.
    pub(super) bound: Duration,
    pub(super) after: Option<Box<Position>>,
    pub(super) bypass: bool,
    pub(super) viewer: Option<Part>,
    /// The value goes to nobody, so no guard is asked.
    pub(super) unguarded: bool,
    /// The loader that reads through its `Load`.
    pub(super) parent: Option<Arc<Scope>>,
}

impl Demand {
    pub(super) const NONE: Self = Self {
        bound: Duration::MAX,
        after: None,
        bypass: false,
        viewer: None,
        unguarded: false,
        parent: None,
    };
    pub(super) const STRICT: Self = Self {
        bound: Duration::ZERO,
        after: None,
        bypass: false,
        viewer: None,
        unguarded: false,
        parent: None,
    };

    pub(super) fn follow(&mut self, token: Token) {
        // No node reaches this position, so a garbled token, or two of different epochs, cost a barrier.
        let unreachable = Position { horizon: u64::MAX, ..Position::default() };
        let both = |after: Position| match self.after.take() {
            Some(before) if before.reaches(&after) => Some(*before),
            Some(before) if !after.reaches(&before) => None,
            _ => Some(after),
        };
        let after = token.0.map(|claim| claim.stamp.position).and_then(both);
        self.after = Some(Box::new(after.unwrap_or(unreachable)));
    }
}

/// A key that the cache accepts.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Named {
    /// In its one spelling.
    pub(super) parts: Parts,
    /// As it appears in tags, reports and the shared tier.
    pub(super) name: CompactString,
    /// What the cache declares for it.
    pub(super) inputs: Inputs,
    /// Its version will be that of the row that its first dependency names.
    pub(super) versioned: bool,
    pub(super) covered: bool,
}

/// Whether a cache can be read.
#[derive(Debug, Clone)]
pub(super) enum Standing {
    InForce,
    /// Its query has no plan. The node keeps asking the database for one.
    Refused(Error),
    /// A reload removed it, and the application still holds a handle.
    Removed,
}

pub(super) struct Setup {
    pub(super) policy: Policy,
    pub(super) query: Option<Arc<dyn Query>>,
    pub(super) basis: Basis,
    /// A hash of all that defines a value. Entries are shared only under equal definitions.
    pub(super) definition: u64,
    /// The table of this cache's own tags.
    pub(super) tag: Tag,
    pub(super) revision: Revision,
    pub(super) standing: Standing,
    pub(super) guard: OnceLock<Weak<dyn AnyCache>>,
    bound: Duration,
    pub(super) tag_id: TagId,
    shared_prefix: String,
}

impl Setup {
    pub(super) fn new(
        node: &Context,
        policy: Policy,
        query: Option<Planned>,
        has_probe: bool,
        type_name: &str,
    ) -> Result<Self> {
        let (query, standing) = match query.transpose() {
            Ok(query) => (query, Standing::InForce),
            Err(refusal) => (None, Standing::Refused(refusal)),
        };
        let basis = match policy.freshness {
            Freshness::Ttl => Basis::Ttl,
            _ if has_probe || query.as_ref().is_some_and(|query| query.has_probe()) => Basis::Probe,
            _ => Basis::Log,
        };
        if basis == Basis::Probe && policy.decides_access() && policy.freshness != Freshness::Strict {
            return Err(policy.blame(Error::Config(
                "freshness must be \"strict\" for a guard or a visible_column that is proved by versions, \
                 since settle does not reach it"
                    .into(),
            )));
        }
        if basis == Basis::Log {
            let mut declared = policy.config.depends_on.iter().flatten();
            declared
                .try_for_each(|each| node.check_announced(each.tag()))
                .map_err(|error| policy.blame(error))?;
        }
        let defining = serde_json::json!([
            policy.defining(),
            type_name,
            basis as u8,
            node.source.as_ref().map(|source| source.identity()),
        ]);
        let definition = xxhash_rust::xxh3::xxh3_64(defining.to_string().as_bytes());
        let tag = cache_tag(&policy.name);
        let place: Parts = [node.namespace.as_str(), policy.name.as_str()].into_iter().collect();
        Ok(Self {
            shared_prefix: format!("freshline:{place}:{definition:016x}"),
            bound: policy.bound(),
            tag_id: tag.id(),
            revision: Revision::of(&policy),
            standing,
            guard: OnceLock::new(),
            policy,
            query,
            basis,
            definition,
            tag,
        })
    }

    /// Whether a settle should wait for this node because of this cache. Strict reads look at the log anyway.
    pub(super) fn wants_lease(&self) -> bool {
        self.basis != Basis::Log || self.policy.freshness != Freshness::Strict
    }

    /// Fixes what a read that began at `start` needs.
    #[inline]
    pub(super) fn need(&self, node: &Context, start: Moment, demand: &Demand) -> Need {
        let bound = self.bound.min(demand.bound);
        let (at, watermark) = match self.basis {
            Basis::Log => node.follower.needed(start, bound, demand.after.as_deref()),
            Basis::Probe | Basis::Ttl => (start.minus(bound).next(), Moment::NEVER),
        };
        Need { start, at, watermark, step: node.follower.history.step() }
    }

    pub(super) fn templates(&self) -> Vec<Template> {
        let declared = || self.policy.config.depends_on.clone().unwrap_or_default();
        self.query.as_ref().map_or_else(declared, |query| query.templates())
    }

    /// Checks a key, and works out what its entry depends on.
    pub(super) fn bind(&self, node: &Context, parts: Parts) -> Result<Named> {
        match &self.standing {
            Standing::InForce => {}
            Standing::Refused(refusal) => return Err(refusal.clone()),
            Standing::Removed => return Err(Error::Config("it was removed from the configuration".into())),
        }
        // A value stored now would hear of no change.
        if node.follower.has_stopped() {
            return Err(Error::stopped());
        }
        parts.check_limits()?;
        let Binding { key, mut dependencies, versioned, covered } = match &self.query {
            Some(query) => query.bind(&parts)?,
            None => self.bind_declared(node, parts)?,
        };
        dependencies.iter_mut().for_each(|dependency| self.narrow(node, dependency));
        let name = key_name(&key, self.policy.config.hash_keys == Some(true));
        let mut inputs = Inputs::new(self.tag_id.row("", &name), dependencies);
        inputs.keep_private(!self.policy.is_shared());
        Ok(Named { parts: key, name, inputs, versioned, covered: covered || self.basis != Basis::Log })
    }

    fn bind_declared(&self, node: &Context, key: Parts) -> Result<Binding> {
        let mut bound = Binding { key, dependencies: SmallVec::new(), versioned: false, covered: true };
        for template in self.policy.config.depends_on.iter().flatten() {
            let tag = template.fill(&bound.key)?;
            let (dependency, covered) = match template.columns() {
                _ if self.basis != Basis::Log => node.depend(&tag)?,
                [] => node.rely_on(&tag, true)?,
                names => {
                    let (dependency, covered) = node.depend(&tag)?;
                    let columns = node
                        .follower
                        .log
                        .triggers()
                        .map_or(Ok(Columns::ALL), |it| it.resolve_columns(&tag, names))?;
                    (Dependency { columns, ..dependency }, covered)
                }
            };
            bound.dependencies.push(dependency);
            bound.covered &= covered;
        }
        let names_a_row = bound.dependencies.first().is_some_and(|first| first.tag != first.tag.any_row());
        let config = &self.policy.config;
        let first = config.depends_on.iter().flatten().next().zip(config.version_column.as_ref());
        bound.versioned = names_a_row
            && first.is_some_and(|(first, column)| {
                first.tag().is_own()
                    || node
                        .follower
                        .log
                        .triggers()
                        .is_none_or(|triggers| triggers.is_versioned_by(first.tag(), column))
            });
        Ok(bound)
    }

    /// Adds to `learned` the tags that a loader or a client gave with its value, and says whether triggers cover
    /// them all.
    pub(super) fn learn(&self, node: &Context, tags: &[Tag], learned: &mut Vec<Dependency>) -> Result<bool> {
        let mut are_covered = true;
        for tag in tags {
            if self.basis != Basis::Log {
                learned.push(node.depend(tag)?.0);
                continue;
            }
            node.check_announced(tag)?;
            let (dependency, covered) = node.rely_on(tag, false)?;
            learned.push(dependency);
            are_covered &= covered;
        }
        Ok(are_covered)
    }

    /// Sets which kinds of change touch a dependency. A cache that the log does not prove hears only
    /// invalidations.
    pub(super) fn narrow(&self, node: &Context, dependency: &mut Dependency) {
        let by_trigger =
            self.basis == Basis::Log && node.watches_tables && dependency.columns != Columns::INVALIDATED;
        dependency.columns = match by_trigger {
            true => dependency.columns | Columns::EXISTENCE | Columns::INVALIDATED,
            false => Columns::INVALIDATED,
        };
    }

    /// Adds dependencies that were learned during a load. Too many give way to their whole tables.
    pub(super) fn extend(&self, node: &Context, inputs: &mut Inputs, mut learned: Vec<Dependency>) {
        let too_many = learned.len() > limits::DEPENDENCIES;
        for dependency in &mut learned {
            self.narrow(node, dependency);
            dependency.tag = if too_many { dependency.tag.any_row() } else { dependency.tag };
        }
        learned.sort_unstable_by_key(|dependency| (dependency.tag, dependency.columns.bits()));
        learned.dedup();
        inputs.extend(learned);
    }

    pub(super) fn key_tag(&self, named: &Named) -> Tag {
        Tag::row(self.tag.table_name(), "", &named.name)
    }

    /// The entry's key in the shared tier, now.
    pub(super) fn shared_key(&self, node: &Context, named: &Named) -> String {
        let mut key = self.shared_prefix.clone();
        // A stamp from the database's own log tells it from a restored copy. Any other entry needs its key to.
        let is_stamped = self.basis == Basis::Log && node.watches_tables;
        match node.source.as_ref().filter(|_| !is_stamped).map_or(0, |source| source.incarnation()) {
            0 => {}
            incarnation => key.push_str(&format_compact!("-{incarnation:x}")),
        }
        // A key with no parts must differ from a key with one empty part.
        key.extend([if named.parts.is_empty() { "" } else { ":" }, &named.name]);
        key
    }

    /// The life of a new entry. Jitter only ever shortens it.
    pub(super) fn life(&self, found: bool) -> Duration {
        let longest = if found { self.policy.ttl } else { self.policy.negative_ttl };
        Duration::from_nanos(
            (longest.as_nanos() as u64 as f64 * (1.0 - self.policy.jitter * fastrand::f64())) as u64,
        )
    }
}

/// The table of a cache's own tags.
pub(crate) fn cache_tag(name: &str) -> Tag {
    Tag::table(&format_compact!("@cache:{name}"))
}

/// A key as text, or its digest. A digest starts with `%S`, which no key's own text does.
pub(crate) fn key_name(key: &Parts, hashed: bool) -> CompactString {
    let mut name = CompactString::default();
    key.spell(|piece| name.push_str(piece));
    if hashed || name.len() > LONGEST_NAME || name.contains('\0') {
        let digest = Sha256::digest(name.as_bytes());
        name = std::iter::once("%S".into())
            .chain(digest.iter().map(|byte| format_compact!("{byte:02x}")))
            .collect();
    }
    name
}
