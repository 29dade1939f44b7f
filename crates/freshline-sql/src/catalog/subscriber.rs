//! What each subscriber gets from the log, and what the triggers must log for that.

use std::collections::BTreeMap;

use freshline_core::backend::{Columns, Subscription};
use freshline_core::{Error, Event, EventKey, Result, Tag, Template};
use serde::{Deserialize, Serialize};

use super::relation::{Catalog, Column, Relation};
use super::schema::Schema;
use super::watch::{Watches, columns_or, watchable};

/// The feed of a subscriber that purges a CDN, for a table or an own tag that has no entry in `feeds`.
static BARE: Feed = Feed { key: Vec::new(), columns: Vec::new() };

/// A subscription with its names looked up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subscriber {
    /// As written, with the tables that [`Subscriber::cover`] has added.
    pub(crate) subscription: Subscription,
    /// By tag name. An own tag's name has an empty feed.
    pub(crate) feeds: BTreeMap<String, Feed>,
}

/// What one subscriber gets from one table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Feed {
    /// The columns of an event's key. A table with no primary key and no `by` gives whole-table events.
    pub(crate) key: Vec<String>,
    /// An update gives an event if it changes one of these, which include `key`. Empty means any.
    pub(crate) columns: Vec<String>,
}

impl Feed {
    /// Whether a change to these columns gives an event.
    pub(crate) fn wants(&self, changed: Columns, relation: Option<&Relation>) -> bool {
        let filter = relation.filter(|_| !self.columns.is_empty());
        changed.meets(filter.map_or(Columns::ALL, |it| it.bits(&self.columns) | Columns::EXISTENCE))
    }
}

/// The events of one log row, given the keys of its old and its new image: one, or two if the key has changed.
/// They have no id or time yet.
pub(crate) fn events(
    table: &str,
    mut keys: Vec<EventKey>,
    version: Option<i64>,
) -> impl Iterator<Item = Event> {
    keys.dedup();
    keys.resize(keys.len().max(1), EventKey::new());
    let version = version.filter(|_| keys.len() == 1 && !keys[0].is_empty());
    keys.into_iter().map(move |key| Event { table: table.to_owned(), key, version, ..Event::default() })
}

impl Subscriber {
    /// Looks up a subscription's names, and adds what it needs to `watches`.
    pub(crate) fn new(subscription: &Subscription, catalog: &Catalog, watches: &mut Watches) -> Result<Self> {
        if subscription.tables.is_empty() {
            return Err(Error::Config("it names no table: list some in `tables`".into()));
        }
        let mut feeds = BTreeMap::new();
        for written in &subscription.tables {
            if Tag::table(written).is_own() {
                feeds.insert(written.clone(), Feed::default());
                continue;
            }
            let (table, relation) = watchable(catalog, written)?;
            let key = columns_or(catalog, relation, &subscription.by, &relation.primary_key)?;
            if let Some(column) = key.iter().find(|column| column.is_virtual) {
                return Err(Error::Config(format!(
                    "{table}.{} is computed when read, so no trigger sees it: key by a stored column",
                    column.name
                )));
            }
            let mut filter = columns_or(catalog, relation, &subscription.columns, &[])?;
            if filter.iter().any(|column| column.is_virtual) {
                filter.clear();
            }
            let watch = watches.entry(table.to_owned()).or_default();
            watch.every_column |= filter.is_empty();
            if !filter.is_empty() {
                filter.extend(&key);
            }
            filter.iter().for_each(|column| watch.read(column));
            let names = |columns: &[&Column]| columns.iter().map(|column| column.name.clone()).collect();
            let feed = Feed { key: names(&key), columns: names(&filter) };
            watch.keys.extend(feed.key.iter().cloned());
            // A node that applies the event turns its key into tags.
            key.iter().for_each(|column| watch.tag_by(column));
            feeds.insert(table.to_owned(), feed);
        }
        Ok(Self { subscription: subscription.clone(), feeds })
    }

    /// Makes a subscriber that purges a CDN follow the tables in `templates`. A relation that is not `watched`,
    /// such as a view or the table of a `"ttl"` cache, gets no feed, because its trigger would seem to be missing.
    /// It is still listed, so that invalidating it by hand causes a purge.
    pub(crate) fn cover(&mut self, templates: &[Template], watched: &Watches, catalog: &Catalog) {
        if !self.subscription.purges() {
            return;
        }
        for tag in templates.iter().map(|template| template.tag()) {
            let name = tag.table_name();
            let table = catalog.find_written(name).map_or(name, |(table, _)| table);
            if tag.is_own() || watched.contains_key(table) {
                self.feeds.entry(table.to_owned()).or_default();
            }
            if !self.subscription.tables.iter().any(|listed| listed == table) {
                self.subscription.tables.push(table.to_owned());
            }
        }
    }

    /// What the subscriber gets of a log row about `table` that a trigger, an application or an operator wrote.
    /// A row that a node wrote is only for a subscriber that purges.
    pub(crate) fn feed(&self, table: &str) -> Option<&Feed> {
        let is_own = table.starts_with('@') && !table.starts_with("@freshline:");
        let is_covered = || is_own || self.subscription.tables.iter().any(|listed| listed == table);
        self.feeds.get(table).or_else(|| (self.subscription.purges() && is_covered()).then_some(&BARE))
    }

    /// Whether this stored subscriber is `configured`, apart from the tables that [`Subscriber::cover`] added.
    fn provides(&self, configured: &Self) -> bool {
        if !configured.subscription.purges() {
            return self == configured;
        }
        self.subscription.name == configured.subscription.name
            && configured.feeds.iter().all(|(table, feed)| self.feeds.get(table) == Some(feed))
    }

    /// Fails unless `subscription` is among the `stored` ones, and the triggers log what it needs.
    pub(crate) fn verify(subscription: &Subscription, stored: &[Self], schema: &Schema) -> Result<()> {
        let (name, mut watches) = (&subscription.name, Watches::new());
        let at = |error: Error| error.at(format_args!("subscriber {name:?}"));
        let configured = Self::new(subscription, &schema.catalog, &mut watches).map_err(at)?;
        if !stored.iter().any(|stored| stored.provides(&configured)) {
            return Err(not_installed(name));
        }
        let gap = watches.iter().find_map(|(table, watch)| schema.gap(table, watch));
        gap.map_or(Ok(()), |gap| Err(at(Error::Config(gap))))
    }
}

pub(crate) fn not_installed(name: &str) -> Error {
    Error::Config(format!("the subscriber {name:?} is not installed as configured: run `freshline install`"))
}
