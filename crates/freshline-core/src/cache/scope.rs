//! What one call of a loader knows and learns. Reads made inside a loader find it in their task.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::Notify;

use super::setup::{Basis, Setup};
use crate::backend::{Columns, Dependency, NodeId};
use crate::clock::Moment;
use crate::entry::Proof;
use crate::follow::Reached;
use crate::node::Revision;
use crate::sync::Mutex;
use crate::{Error, Part, Parts, Result, Tag, Version, limits};

tokio::task_local! {
    static CURRENT: Arc<Scope>;
}

/// Where the history stood before a load began.
#[derive(Debug, Clone)]
pub(super) struct Ticket {
    pub(super) began: Moment,
    pub(super) step: u64,
    /// Only taken where a stamp will be needed.
    pub(super) reached: Option<Arc<Reached>>,
}

/// What a loader said about one key.
#[derive(Debug, Default)]
pub(super) struct Notes {
    pub(super) version: Option<Version>,
    pub(super) ttl: Option<Duration>,
    pub(super) tags: Vec<Tag>,
}

/// What the loader's reads of other caches pass on to its values.
#[derive(Debug, Clone)]
pub(super) struct Inherited {
    pub(super) dependencies: Vec<Dependency>,
    pub(super) built_from: Vec<Revision>,
    pub(super) expires: Moment,
    pub(super) private: bool,
    /// Reads that failed, were given up, or gave something that cannot be stored. The loader may have gone on
    /// without them, and nothing says what its value then depends on.
    pub(super) unaccounted: usize,
}

#[derive(Debug)]
struct State {
    keys: SmallVec<[Parts; 1]>,
    /// One for each key.
    notes: SmallVec<[Notes; 1]>,
    inherited: Inherited,
    /// The loads that this one's reads wait for.
    waits_for: Vec<Arc<Scope>>,
}

#[derive(Debug)]
pub(super) struct Scope {
    pub(super) ticket: Ticket,
    pub(super) basis: Basis,
    pub(super) node: NodeId,
    /// How many loaders stand above this one.
    pub(super) depth: usize,
    /// Tells a queued load that one which holds a permit is waiting for it, and lends that permit.
    pub(super) lent: Notify,
    state: Mutex<State>,
}

impl Scope {
    pub(super) fn new(ticket: Ticket, basis: Basis, node: NodeId, parent: Option<&Self>) -> Self {
        let inherited = Inherited {
            dependencies: Vec::new(),
            built_from: Vec::new(),
            expires: Moment::END,
            private: false,
            unaccounted: 0,
        };
        Self {
            ticket,
            basis,
            node,
            depth: parent.map_or(0, |parent| parent.depth + 1),
            lent: Notify::new(),
            state: Mutex::new(State {
                keys: SmallVec::new(),
                notes: SmallVec::new(),
                inherited,
                waits_for: Vec::new(),
            }),
        }
    }

    /// Whether the calling code runs in a loader.
    #[inline]
    pub(super) fn is_current() -> bool {
        CURRENT.try_with(|_| ()).is_ok()
    }

    /// That loader.
    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    pub(super) fn enter<F: Future>(self: &Arc<Self>, loader: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), loader)
    }

    /// Makes room for notes on `keys`, and gives the index of the first.
    #[inline]
    pub(super) fn open_notes(&self, keys: impl Iterator<Item = Parts>) -> usize {
        let mut state = self.state.lock();
        let first = state.notes.len();
        for key in keys {
            state.keys.push(key);
            state.notes.push(Notes::default());
        }
        first
    }

    pub(super) fn note(&self, index: usize, write: impl FnOnce(&mut Notes)) {
        write(&mut self.state.lock().notes[index]);
    }

    /// The notes from index `first` on, and what every value inherits.
    #[inline]
    pub(super) fn take_notes(&self, first: usize) -> (SmallVec<[Notes; 1]>, Inherited) {
        let mut state = self.state.lock();
        (state.notes[first..].iter_mut().map(std::mem::take).collect(), state.inherited.clone())
    }

    /// Checks that this loader may read a cache. The read is unaccounted for until [`Scope::inherit`].
    pub(super) fn begin_read(&self, node: NodeId, inner: Basis, watches_tables: bool) -> Result<()> {
        self.state.lock().inherited.unaccounted += 1;
        let by_log = self.basis == Basis::Log;
        let fault = if node != self.node {
            "a loader read a cache of another node, whose changes it cannot follow: use one node for both"
        } else if by_log && (inner == Basis::Probe || inner == Basis::Ttl && watches_tables) {
            "a loader whose values the change log proves read this cache, which the log does not prove: \
             give both the same kind of freshness, or read the source in the loader"
        } else if self.depth >= limits::NESTING {
            return Err(Error::Config(format!("loaders read caches more than {} deep", limits::NESTING)));
        } else {
            return Ok(());
        };
        Err(Error::Config(fault.into()))
    }

    /// One viewer's answer must not go into an entry that another viewer can read.
    pub(super) fn check_viewer(&self, viewer: &Part) -> Result<()> {
        if self.state.lock().keys.iter().all(|key| key.contains(viewer)) {
            return Ok(());
        }
        Err(Error::Config(
            "a loader read this guarded cache for a viewer who is not in its own key: add the viewer to that key".into(),
        ))
    }

    pub(super) fn inherit(&self, cache: &Setup, inner: &Proof, storable: bool) {
        let inherited = &mut self.state.lock().inherited;
        inherited.built_from.extend(inner.inputs.built_from().iter().chain([&cache.revision]));
        inherited.dependencies.extend(inner.inputs.all());
        inherited.expires = inherited.expires.min(inner.expires);
        inherited.private |= inner.inputs.is_private();
        inherited.unaccounted -= usize::from(storable);
    }

    /// Accounts for a read of `cache` that its guard refused. The guard's own read has passed on what the refusal
    /// depends on, but for the choice of that guard, which a reload can change.
    pub(super) fn end_refused_read(&self, cache: &Setup) {
        let inherited = &mut self.state.lock().inherited;
        inherited.built_from.push(cache.revision);
        inherited
            .dependencies
            .push(Dependency { tag: cache.tag.id().row("", ""), columns: Columns::INVALIDATED });
        inherited.unaccounted -= 1;
    }

    /// Records that this load waits for `other`, unless `other` already waits for it. `graph` is the node's
    /// one lock for this, so that two loads cannot each close half of a cycle.
    pub(super) fn wait_for(self: &Arc<Self>, other: &Arc<Self>, graph: &Mutex<()>) -> Result<Wait> {
        let _graph = graph.lock();
        let (mut pending, mut seen) = (vec![other.clone()], foldhash::HashSet::default());
        while let Some(scope) = pending.pop() {
            if Arc::ptr_eq(&scope, self) {
                return Err(Error::Config(
                    "loaders read each other in a cycle: let one of them read the source instead".into(),
                ));
            }
            if seen.insert(Arc::as_ptr(&scope)) {
                pending.extend(scope.state.lock().waits_for.iter().cloned());
            }
        }
        self.state.lock().waits_for.push(other.clone());
        other.lent.notify_one();
        Ok(Wait { waiter: self.clone(), awaited: other.clone() })
    }
}

/// One edge of the graph of waiting loads, for as long as it lives.
pub(super) struct Wait {
    waiter: Arc<Scope>,
    awaited: Arc<Scope>,
}

impl Drop for Wait {
    fn drop(&mut self) {
        let waits_for = &mut self.waiter.state.lock().waits_for;
        if let Some(index) = waits_for.iter().position(|scope| Arc::ptr_eq(scope, &self.awaited)) {
            waits_for.swap_remove(index);
        }
    }
}
