//! A job gets the values of one or more flights: from the shared tier if they pass, else from the source.
//!
//! It runs apart from the read that started it, so a caller that gives up strands nobody.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use futures_util::FutureExt;
use smallvec::SmallVec;
use tracing::Instrument;

use super::flight::{Flight, Landed};
use super::loader::Loader;
use super::read::Reader;
use super::scope::Scope;
use super::setup::{Basis, Named, Setup};
use super::ticket::Ticket;
use super::{Inner, Value};
use crate::entry::{Entry, Need};
use crate::node::Tasks;
use crate::{Error, Key, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Read,
    /// Nobody waits, and a shared entry will only do if it has long to live.
    Refresh,
    /// No tier is read or written.
    Bypass,
}

/// One key of a job.
pub(super) struct Seat<K, V> {
    pub(super) key: K,
    pub(super) named: Named,
    pub(super) flight: Arc<Flight<V>>,
    /// The entry that a loader may call not modified.
    pub(super) previous: Option<Box<Entry<V>>>,
    /// An older flight of this node still runs, and may hold the key's lock in the shared tier.
    pub(super) supersedes: bool,
    /// The key's last load failed.
    pub(super) retries: bool,
}

pub(super) type Seats<'a, K, V> = SmallVec<[&'a Seat<K, V>; 1]>;
pub(super) type Results<V> = Vec<Result<Landed<V>>>;

pub(super) struct Job<K: Key, V: Value> {
    pub(super) cache: Arc<Inner<K, V>>,
    pub(super) setup: Arc<Setup>,
    pub(super) scope: Arc<Scope>,
    /// The call's own, in place of the cache's.
    loader: Option<Loader<K, V>>,
    /// What the read that started it needs.
    pub(super) need: Need,
    pub(super) purpose: Purpose,
    pub(super) seats: SmallVec<[Seat<K, V>; 1]>,
}

impl<K: Key, V: Value> Job<K, V> {
    pub(super) fn new(cache: &Arc<Inner<K, V>>, reader: &Reader<K, V>, purpose: Purpose) -> Self {
        let node = &cache.node;
        let mut ticket = Ticket::take(node);
        let setup = cache.setup.load_full();
        if node.shared.is_some() && setup.basis == Basis::Log && purpose != Purpose::Bypass {
            ticket.make_provisional();
        }
        let parent = reader.parent.as_deref().filter(|_| purpose != Purpose::Refresh);
        Self {
            cache: cache.clone(),
            scope: Arc::new(Scope::new(ticket, &setup, node.id, parent)),
            loader: reader.loader.clone(),
            need: reader.need,
            seats: SmallVec::new(),
            setup,
            purpose,
        }
    }

    pub(super) fn loader(&self) -> Option<&Loader<K, V>> {
        self.loader.as_ref().or(self.cache.loader.as_ref())
    }

    pub(super) fn launch(self, tasks: &Tasks) {
        if self.seats.is_empty() {
            return;
        }
        // A load that never waits is done before a task could be made. Nested ones always get a task, so
        // that a long chain of loaders does not share one stack.
        let inline = self.purpose != Purpose::Refresh && self.scope.depth == 0;
        let span =
            tracing::debug_span!("freshline.load", cache = self.setup.policy.name, keys = self.seats.len());
        let mut run =
            Box::pin(
                async move { AssertUnwindSafe(pin!(self.run())).catch_unwind().instrument(span).await.ok() },
            );
        if !inline || run.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tasks.spawn(run.map(drop));
        }
    }

    async fn run(&self) {
        let seats: Seats<'_, K, V> = self.seats.iter().collect();
        match self.shared_tier() {
            Some(shared) => Box::pin(self.share(shared, seats)).await,
            None => {
                self.scope.ticket.confirm(None);
                let mut rest = &seats[..];
                while !rest.is_empty() {
                    let results = self.load(rest).await;
                    let (loaded, others) = rest.split_at(results.len());
                    self.land_all(loaded, results);
                    rest = others;
                }
            }
        }
    }

    pub(super) fn land_all(&self, seats: &[&Seat<K, V>], results: Results<V>) {
        seats.iter().zip(results).for_each(|(seat, result)| self.land(seat, result));
    }
}

impl<K: Key, V: Value> Drop for Job<K, V> {
    fn drop(&mut self) {
        self.scope.end();
        for seat in self.seats.iter().filter(|seat| !seat.flight.result.initialized()) {
            let cause = "the load was cut short: its node or runtime stopped, or a value's own code panicked";
            self.land(seat, Err(Error::Unavailable(cause.into())));
        }
    }
}
