//! A hand-written loader's load: its answers, and all that it learned, as entries.

use std::pin::pin;

use super::Value;
use super::flight::Landed;
use super::job::{Job, Results, Seat};
use super::load::one_each;
use super::loader::{Answer, Load, Loader};
use super::scope::{Inherited, Notes};
use super::setup::Basis;
use crate::backend::Columns;
use crate::entry::Content;
use crate::{Error, Key, Result, Version};

impl<K: Key, V: Value> Job<K, V> {
    pub(super) async fn run_loader(
        &self,
        loader: &Loader<K, V>,
        seats: &[&Seat<K, V>],
    ) -> Result<Results<V>> {
        let follower = &self.cache.node.follower;
        let first = self.scope.open_notes(seats.iter().map(|seat| seat.named.parts.clone()));
        let load = |place: usize| Load {
            key: seats[place].key.clone(),
            previous: seats[place].previous.as_ref().and_then(|entry| entry.proof.inputs.version()),
            scope: self.scope.clone(),
            index: first + place,
        };
        let call = loader.call(seats.len(), load);
        let answers = one_each(
            self.cache.node.spawns.watch(&self.scope, pin!(self.scope.enter(pin!(call)))).await?,
            seats.len(),
        )?;
        let (notes, inherited) = self.scope.take_notes(first);
        if seats
            .iter()
            .zip(&notes)
            .any(|(seat, notes)| self.later_version(seat, notes.version.as_ref()).is_some())
        {
            // The row may have been made anew since the last poll, so ask again after one.
            follower.try_catch_up().await;
        }
        let learned = notes.iter().any(|notes| !notes.tags.is_empty());
        let entry = |((seat, notes), answer): ((&&Seat<K, V>, _), _)| {
            self.entry_of_answer(seat, answer, notes, &inherited)
        };
        let mut results: Results<V> = seats.iter().zip(notes).zip(answers).map(entry).collect();
        // A learned tag's coverage is only asked for now. A trigger that was missing during the load may be
        // back, with the log aware of that and the history not yet.
        if learned
            && follower.history.reached().is_some_and(|reached| !reached.covered)
            && !follower.try_catch_up().await
        {
            results.iter_mut().flatten().for_each(|landed| landed.storable = false);
        }
        Ok(results)
    }

    fn entry_of_answer(
        &self,
        seat: &Seat<K, V>,
        answer: Answer<V>,
        notes: Notes,
        inherited: &Inherited,
    ) -> Result<Landed<V>> {
        let (node, setup) = (&self.cache.node, &self.setup);
        let (mut version, mut private) = (notes.version, inherited.private);
        let (mut learned, mut built_from) = (inherited.dependencies.clone(), inherited.built_from.clone());
        let mut storable = seat.named.covered && inherited.unaccounted == 0;
        storable &= setup.learn(node, &notes.tags, &mut learned)?;
        let declares = setup.policy.config.depends_on.is_some()
            || !notes.tags.is_empty()
            || inherited.has_read
            || matches!(answer, Answer::NotModified);
        let content = match (answer, &seat.previous) {
            (Answer::Found(value), _) => Content::Found(value),
            (Answer::Absent, _) => Content::Absent,
            (Answer::Hidden, _) => Content::Hidden,
            (Answer::NotModified, Some(previous)) => {
                // The loader may have stopped before it said again what the value is made from.
                let before = &previous.proof.inputs;
                learned.extend(before.dependencies().skip(seat.named.inputs.dependencies().count()));
                built_from.extend(before.built_from());
                version = version.or_else(|| before.version());
                private |= before.is_private();
                previous.content.clone()
            }
            (Answer::NotModified, None) => {
                return Err(Error::Config("the loader said not modified, with no previous version".into()));
            }
        };
        if setup.basis == Basis::Log && node.watches_tables && !declares {
            return Err(Error::Config(
                "the load declared no dependency, so no change would reach it: \
                 set depends_on, which is [] if only invalidate changes the value, \
                 and read other caches through the loader's Load"
                    .into(),
            ));
        }
        storable &= self.is_not_from_the_past(seat, version.as_ref())?;
        let mut inputs = seat.named.inputs.at_version(version, seat.named.versioned);
        inputs.keep_private(private);
        inputs.set_built_from(built_from);
        setup.extend(node, &mut inputs, learned);
        let capped = inherited.expires.since(self.scope.ticket.began);
        Ok(self.entry(content, inputs, Some(capped.min(notes.ttl.unwrap_or(capped))), storable))
    }

    /// A version above `loaded` that the seat's row had reached before the load, with the columns of its change.
    fn later_version(&self, seat: &Seat<K, V>, loaded: Option<&Version>) -> Option<(i64, Columns)> {
        let loaded = loaded?.number().filter(|_| seat.named.versioned)?;
        let history = &self.cache.node.follower.history;
        let highest =
            history.highest_version(seat.named.inputs.dependencies().next()?, self.scope.ticket.step());
        highest.filter(|(seen, _)| *seen > loaded)
    }

    /// Catches a loader that read a replica or an old snapshot. Gives whether its value may be stored.
    fn is_not_from_the_past(&self, seat: &Seat<K, V>, version: Option<&Version>) -> Result<bool> {
        match self.later_version(seat, version) {
            // An event can come late, from before the row was deleted and made anew. A trigger's word cannot.
            Some((_, columns)) if columns.contains(Columns::INVALIDATED) => Ok(false),
            Some((seen, _)) => Err(Error::Unavailable(format!(
                "the loader gave a version below {seen}, which has committed: \
                 it must read the primary, outside any older transaction"
            ))),
            None => Ok(true),
        }
    }
}
