//! What one namespace needs installed, and how that is combined with what it has installed before.

use std::collections::BTreeMap;
use std::time::Duration;

use freshline_core::{Error, Result, Tag};

use crate::catalog::{Catalog, Feed, Subscriber, Watches};

/// What one namespace needs installed, checked against the catalog.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Needs {
    pub(crate) namespace: String,
    pub(crate) lease: Duration,
    pub(crate) watches: Watches,
    pub(crate) subscribers: Vec<Subscriber>,
    /// See [`Requirements::prune`](crate::Requirements::prune).
    pub(crate) prune: bool,
}

/// What earlier installations stored.
pub(crate) struct Existing<'a> {
    /// The watches of every namespace.
    pub(crate) namespaces: &'a BTreeMap<String, Watches>,
    /// The subscribers of the namespace that is being installed.
    pub(crate) subscribers: &'a [Subscriber],
    pub(crate) lease: Option<Duration>,
}

/// The outcome of [`Needs::reconcile`].
pub(crate) struct Reconciled {
    /// What to store in place of all that the namespace holds.
    pub(crate) needs: Needs,
    /// One line for each thing that is only there because it was stored before.
    pub(crate) unused: Vec<String>,
}

impl Needs {
    /// Adds what the namespace holds already, unless that is to be removed. Two services may share a
    /// namespace by accident, and then neither may take away what the other relies on.
    pub(crate) fn reconcile(&self, existing: &Existing<'_>, catalog: &Catalog) -> Result<Reconciled> {
        let (mut needs, mut unused) = (self.clone(), Vec::new());
        if self.prune {
            return Ok(Reconciled { needs, unused });
        }
        for (table, stored) in existing.namespaces.get(&self.namespace).into_iter().flatten() {
            match self.watches.get(table) {
                None => unused.push(format!("the trigger of {table}")),
                Some(wanted) => {
                    unused.extend(stored.beyond(wanted).map(|more| format!("logging {more} of {table}")));
                }
            }
            needs.watches.entry(table.clone()).or_default().add(stored);
        }
        for stored in existing.subscribers {
            let name = &stored.subscription.name;
            let Some(wanted) = needs.subscribers.iter_mut().find(|it| it.subscription.name == *name) else {
                unused.push(format!("the subscriber {name:?}"));
                needs.subscribers.push(stored.clone());
                continue;
            };
            if wanted.subscription.purges() && stored.subscription.purges() {
                // An extra purge does no harm, so the subscriber keeps following the tables of caches that are
                // gone.
                for (table, feed) in &stored.feeds {
                    if !wanted.feeds.contains_key(table) {
                        unused.push(format!("the subscriber {name:?} following {table}"));
                        wanted.feeds.insert(table.clone(), feed.clone());
                        wanted.subscription.tables.push(table.clone());
                    }
                }
            } else if let Some(table) = first_lost_feed(stored, wanted, catalog) {
                return Err(Error::Config(format!(
                    "nothing was changed: the namespace {:?} already has a subscriber {name:?}, which gets \
                     events of {table} that this definition leaves out. If that is another service's, give this \
                     service its own source.namespace. To replace it, run `freshline install --prune`",
                    self.namespace
                )));
            }
        }
        // The database has one lease, and a longer one would let another service's reads be staler.
        let is_shared = !unused.is_empty() || existing.namespaces.keys().any(|name| *name != self.namespace);
        if let Some(shorter) =
            existing.lease.filter(|stored| is_shared && stored.as_millis() < self.lease.as_millis())
        {
            unused.push(format!("the lease of {shorter:?}, which is shorter than {:?}", self.lease));
            needs.lease = shorter;
        }
        Ok(Reconciled { needs, unused })
    }
}

/// The first table for which `stored` gets events that `wanted` would not get. Tables and columns that have been
/// dropped do not count.
fn first_lost_feed<'a>(stored: &'a Subscriber, wanted: &Subscriber, catalog: &Catalog) -> Option<&'a str> {
    let is_lost = |table: &str, old: &Feed| {
        let relation = catalog.relations.get(table);
        let exists = |column: &String| relation.is_some_and(|it| it.column(column).is_some());
        let gives_events = Tag::table(table).is_own() || (relation.is_some() && old.key.iter().all(exists));
        let is_kept = wanted.feeds.get(table).is_some_and(|new| {
            let mut followed = old.columns.iter().filter(|column| exists(column));
            let follows_as_much = new.columns.is_empty()
                || (!old.columns.is_empty() && followed.all(|column| new.columns.contains(column)));
            new.key == old.key && follows_as_much
        });
        gives_events && !is_kept
    };
    stored.feeds.iter().find(|(table, feed)| is_lost(table, feed)).map(|(table, _)| table.as_str())
}
