//! Asks a cache's guard about the viewer, before any answer.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::read::Reader;
use super::scope::InnerRead;
use super::setup::{Basis, Demand};
use super::{Inner, Value};
use crate::clock::Moment;
use crate::{Error, Json, Key, Parts, Result};

impl<K: Key, V: Value> Inner<K, V> {
    pub(super) async fn ask_guard(&self, key: &K, reader: &Reader<K, V>) -> Result<bool> {
        let Reader { setup, demand, need, parent, .. } = reader;
        let Some(guard) = &setup.policy.guard else { return Ok(true) };
        // The guard is asked about the key as the query will read it, not as it was spelled.
        let key = setup.bind(&self.node, key.to_parts())?.parts;
        let viewer =
            demand.viewer.as_ref().filter(|viewer| viewer.text().is_some_and(|text| !text.is_empty()));
        let viewer =
            viewer.ok_or_else(|| Error::Refused("it has a guard, so a read must name its viewer".into()))?;
        if let Some(parent) = parent {
            parent.check_viewer(viewer)?;
        }
        for loader in reader.possible_parents.iter().filter(|loader| loader.check_viewer(viewer).is_err()) {
            loader.allow_for(setup, InnerRead::Unaccountable, self.node.watches_tables);
        }
        let cache = match setup.guard.get().and_then(std::sync::Weak::upgrade) {
            Some(cache) => cache,
            None => self.node.guard(&setup.policy, &guard.cache)?,
        };
        setup.guard.get_or_init(|| Arc::downgrade(&cache));
        let demand = Demand { bound: demand.bound.min(setup.policy.bound()), viewer: None, ..demand.clone() };
        match cache.admits(guard.key(&key, viewer)?, need.start, demand).await {
            Err(Error::Input(cause)) => {
                Err(Error::Refused(format!("the guard cannot take this viewer: {cause}")))
            }
            Err(Error::Miss(_)) => Err(Error::Refused("the guard has no answer for this viewer".into())),
            answer => answer,
        }
    }

    /// This cache's answer as a guard: a row from its query, or `true` from its loader.
    pub(super) async fn says_yes(
        self: Arc<Self>,
        key: Parts,
        start: Moment,
        mut demand: Demand,
    ) -> Result<bool> {
        let key =
            K::from_parts(&key).ok_or_else(|| Error::Input("it does not fit the guard's key type".into()))?;
        // A guard that only code names does not know that it is one. No settle reaches it unless the log proves it.
        if self.setup.load().basis != Basis::Log {
            demand.bound = Duration::ZERO;
        }
        let reader = self.reader(start, demand, None);
        let Some(value) = self.read(&key, &reader).await?.value else { return Ok(false) };
        let (value, config) = (&value as &dyn Any, &reader.setup.policy.config);
        Ok(match value.downcast_ref::<Json>() {
            Some(rows) if config.query.is_some() => !is_empty_list(rows),
            _ => value.downcast_ref::<bool>() == Some(&true),
        })
    }
}

fn is_empty_list(rows: &Json) -> bool {
    rows.bytes().iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b"[]")
}
