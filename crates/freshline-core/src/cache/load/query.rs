//! A query cache's load: rows from the replica or the primary, as entries.

mod decode;
mod fields;

use std::collections::HashSet;

pub(super) use self::decode::decode;
use super::Value;
use super::flight::Landed;
use super::job::{Job, Purpose, Results, Seat};
use super::load::one_each;
use super::setup::Basis;
use super::stats::Count;
use crate::backend::{Loaded, Query, Row, Stamp};
use crate::breaker::Passage;
use crate::clock::Moment;
use crate::deadline::{CALL, within};
use crate::entry::{Content, Proof};
use crate::{Key, Parts, Result};

fn keys<K, V>(seats: &[&Seat<K, V>]) -> Vec<Parts> {
    seats.iter().map(|seat| seat.named.parts.clone()).collect()
}

impl<K: Key, V: Value> Job<K, V> {
    pub(super) async fn run_query(&self, query: &dyn Query, seats: &[&Seat<K, V>]) -> Result<Results<V>> {
        let mut found = self.ask_replica(query, seats).await;
        found.resize_with(seats.len(), || None);
        let rest: Vec<_> =
            seats.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(seat, _)| *seat).collect();
        let rows = if rest.is_empty() { Vec::new() } else { query.load(&keys(&rest)).await? };
        let mut loaded =
            rest.iter().zip(one_each(rows, rest.len())?).map(|(seat, row)| self.entry_of_row(seat, row?));
        Ok(found.into_iter().filter_map(|found| found.map(Ok).or_else(|| loaded.next())).collect())
    }

    /// A replica's rows are second-hand: each is taken only if the stamp that came with it passes.
    async fn ask_replica(&self, query: &dyn Query, seats: &[&Seat<K, V>]) -> Vec<Option<Landed<V>>> {
        let (node, ticket) = (&self.cache.node, &self.scope.ticket);
        let usable = node.source.as_ref().is_some_and(|source| source.has_replica())
            && self.setup.basis == Basis::Log
            && self.purpose != Purpose::Bypass
            && !node.follower.is_failing();
        if !usable {
            return Vec::new();
        }
        let mut found = Vec::new();
        if node.replica_breaker.pass(ticket.began) != Passage::Open {
            let (keys, mut need) = (keys(seats), self.need);
            let limit = CALL.min(self.setup.policy.load_timeout / 2);
            let (answer, caught_up) = tokio::join!(
                within(limit, "the replica", query.load_replica(&keys)),
                node.follower.reach(&mut need)
            );
            match &answer {
                Ok(_) => node.replica_breaker.succeeded(),
                Err(_) => node.replica_breaker.failed(node.follower.clock.now()),
            }
            if let (Ok(Some((stamp, rows))), true) = (answer, caught_up)
                && let Ok(stamp) = rmp_serde::from_slice::<Stamp>(&stamp)
            {
                let admit = |(seat, row): (&&Seat<K, V>, Result<Loaded>)| {
                    let mut landed =
                        self.entry_of_row(seat, row.ok()?).ok().filter(|landed| landed.storable)?;
                    let Proof { inputs, expires, .. } = landed.entry.proof;
                    let step = self.cache.admit(&self.setup, &stamp, &inputs)?;
                    landed.entry.proof = Proof::new(inputs, Moment::NEVER, expires, step);
                    Some(landed)
                };
                found = seats.iter().zip(rows).map(admit).collect();
            }
        }
        let answered = found.iter().flatten().count();
        self.cache.stats.add(Count::ReplicaLoads, answered);
        self.cache.stats.add(Count::ReplicaFallbacks, seats.len() - answered);
        found
    }

    fn entry_of_row(&self, seat: &Seat<K, V>, Loaded { row, mut dependencies }: Loaded) -> Result<Landed<V>> {
        let text = match &row {
            Row::Found(text, _) if self.shared_tier().is_some() => Some(text.clone()),
            _ => None,
        };
        let (content, version) = match row {
            Row::Found(value, version) => (Content::Found(decode(value)?), version),
            Row::Absent => (Content::Absent, None),
            Row::Hidden(version) => (Content::Hidden, version),
        };
        let mut inputs = seat.named.inputs.at_version(version, seat.named.versioned);
        dependencies.iter_mut().for_each(|dependency| self.setup.narrow(&self.cache.node, dependency));
        // A second copy of the row's own dependency would not be spared by its version.
        let bound: HashSet<_> = inputs.dependencies().collect();
        dependencies.retain(|dependency| !bound.contains(dependency));
        self.setup.extend(&self.cache.node, &mut inputs, dependencies);
        Ok(Landed { row: text, ..self.entry(content, inputs, None, seat.named.covered) })
    }
}
