//! A job's call to the source: its turn, its deadline and its breaker.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::Value;
use super::flight::Landed;
use super::job::{Job, Results, Seat};
use super::stats::Count;
use crate::breaker::Passage;
use crate::deadline::within;
use crate::entry::{Content, Entry, Proof};
use crate::inputs::Inputs;
use crate::{Error, Key, Reason, Result, Tier};

impl<K: Key, V: Value> Job<K, V> {
    /// Makes one call for as many of the first seats as it can answer in time, and gives a result for each of
    /// those. If the call fails as a whole, every seat gets its error, so that a batch never waits out many.
    pub(super) async fn load(&self, all: &[&Seat<K, V>]) -> Results<V> {
        let seats = &all[..all.len().min(self.cache.batch_size.get())];
        let results = match (&self.setup.query, self.loader()) {
            (Some(query), _) => self.in_turn(seats, Box::pin(self.run_query(query.as_ref(), seats))).await,
            (None, Some(loader)) => self.in_turn(seats, pin!(self.run_loader(loader, seats))).await,
            (None, None) => return Box::pin(self.miss(all)).await,
        };
        results.unwrap_or_else(|error| all.iter().map(|_| Err(error.clone())).collect())
    }

    /// `call` is pinned where it is made, or each wrapper here would copy the whole future.
    async fn in_turn(
        &self,
        seats: &[&Seat<K, V>],
        call: impl Future<Output = Result<Results<V>>> + Unpin,
    ) -> Result<Results<V>> {
        let (cache, timeout) = (&self.cache, self.setup.policy.load_timeout);
        let clock = &cache.node.follower.clock;
        let shed = |_: &Error| cache.stats.add(Count::Shed, seats.len());
        if cache.breaker.pass(self.scope.ticket.began) == Passage::Open {
            let open = "its loads keep failing, so the circuit breaker refuses them for a second at a time";
            return Err(Error::Unavailable(open.into())).inspect_err(shed);
        }
        let _permit = match self.scope.depth {
            0 => {
                cache.node.gate.enter(self.scope.cache, &self.scope.lent, timeout).await.inspect_err(shed)?
            }
            _ => None,
        };
        let call = AssertUnwindSafe(call)
            .catch_unwind()
            .map(|result| result.map_err(|_| Error::load("the loader panicked"))?);
        let began = clock.now();
        let result = within(timeout, "the load", call).await;

        let now = clock.now();
        let took = now.since(began);
        match &result {
            Ok(_) => cache.batch_size.succeeded(seats.len(), took, timeout),
            // The database's own deadline may come a little sooner than this one.
            Err(_) if took > timeout / 2 => cache.batch_size.timed_out(seats.len()),
            Err(_) => {}
        }
        let failed = result.as_ref().map_or(seats.len(), |all| all.iter().filter(|one| one.is_err()).count());
        cache.stats.add(Count::Loads, seats.len());
        cache.stats.add(Count::LoadErrors, failed);
        cache.stats.add(Count::LoadMicros, took.as_micros() as usize);
        match &result {
            Ok(_) => cache.breaker.succeeded(),
            // One key that always fails must not shut out the others.
            Err(Error::Unavailable(_) | Error::Load(_)) if seats.iter().any(|seat| !seat.retries) => {
                cache.breaker.failed(now);
            }
            Err(_) => {}
        }
        result
    }

    pub(super) fn entry(
        &self,
        content: Content<V>,
        inputs: Inputs,
        ttl: Option<Duration>,
        storable: bool,
    ) -> Landed<V> {
        let ticket = &self.scope.ticket;
        let life = self.setup.life(matches!(content, Content::Found(_))).min(ttl.unwrap_or(Duration::MAX));
        let proof = Proof::new(inputs, ticket.began, ticket.began.plus(life), ticket.step());
        Landed {
            entry: Entry { content, proof },
            tier: Tier::Source,
            reason: (!storable).then_some(Reason::Uncovered),
            storable,
            row: None,
        }
    }
}

pub(super) fn one_each<T, All: Deref<Target = [T]>>(answers: All, keys: usize) -> Result<All> {
    match answers.len() {
        count if count == keys => Ok(answers),
        count => Err(Error::Config(format!(
            "{count} answers came for {keys} keys: give one for each key, in order"
        ))),
    }
}
