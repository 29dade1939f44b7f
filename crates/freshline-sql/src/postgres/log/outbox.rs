//! The log as an outbox. `outbox.sql` says what a cursor is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use derive_new::new;
use freshline_core::backend::{
    Batch, Columns, Cursor, Delivery, KeyedTable, Outbox, Source, SubscriberStatus, Subscription,
};
use freshline_core::{Error, Event, EventKey, Result, Tag};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::change::{Logged, Values};
use super::epoch::Epochs;
use crate::catalog::{Dialect, Feed, Relation, Spelling, Subscriber, events, not_installed};
use crate::postgres::catalog::PostgresInspector;
use crate::postgres::connection::{Argument, Pool, storable};
use crate::postgres::storage::KEY_CHARS;
use crate::query::{State, Tracker, json};

/// While a trigger is off, its subscribers get a whole-table event this often.
const REMINDER: Duration = Duration::from_secs(30);

/// The part of a cursor that says whether changes may be missing.
#[derive(Serialize, Deserialize)]
struct CursorData {
    epoch: i64,
    losses: i64,
    fingerprints: BTreeMap<String, i64>,
    /// The number of the last [`REMINDER`] period.
    #[serde(default)]
    reminded: u64,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Fetched {
    /// `None` if there is no such subscriber.
    page: Option<Page>,
}

#[derive(Deserialize)]
struct Page {
    subscriber: Subscriber,
    before: CursorData,
    after: CursorData,
    /// How many rows of the log the page covers. `changes` has only those that are for this subscriber.
    size: u64,
    changes: Vec<Logged>,
    /// In microseconds since 1970.
    now: u64,
    more: bool,
}

impl Page {
    /// Whole-table events for the tables whose changes may be missing.
    fn gaps(&mut self, state: &State) -> Vec<Delivery> {
        let Self { before, after, .. } = self;
        after.reminded = self.now / REMINDER.as_micros() as u64;
        let is_off = |table: &str| {
            !table.starts_with('@') && state.schema.installed.get(table).is_none_or(|it| it.fault.is_some())
        };
        let missing = self.subscriber.feeds.keys().filter(|table| {
            (before.epoch, before.losses) != (after.epoch, after.losses)
                || before.fingerprints.get(*table) != after.fingerprints.get(*table)
                || (before.reminded != after.reminded && is_off(table))
        });
        let whole = |table: &String| Delivery {
            event: stamped(Event { table: table.clone(), ..Event::default() }, 0, self.now),
            tags: vec![Tag::table(table).id()],
        };
        missing.map(whole).collect()
    }
}

/// Gives an event its time, and an id that is the same whenever the change is fetched.
fn stamped(mut event: Event, xid: u64, micros: u64) -> Event {
    let content = serde_json::to_vec(&(&event.table, &event.key, event.version)).unwrap_or_default();
    event.id = Some(format!("{xid:x}-{micros:x}-{:016x}", xxh3_64(&content)));
    event.at = Some(humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(micros)).to_string());
    event
}

/// Adds the events of one row of the log.
fn add_events(logged: &Logged, feed: &Feed, relation: Option<&Relation>, deliveries: &mut Vec<Delivery>) {
    if !feed.wants(Columns::from_bits(logged.columns), relation) {
        return;
    }
    let keys =
        logged.old.iter().chain(&logged.new).map(|it| key(logged, it, feed, relation).unwrap_or_default());
    let mut tags = Vec::new();
    logged.tags(|tag, _| tags.push(tag.id()));
    for event in events(&logged.table, keys.collect(), logged.version) {
        deliveries.push(Delivery { event: stamped(event, logged.xid.0, logged.micros), tags: tags.clone() });
    }
}

/// An event's key, unless the row lacks a part of it, as an invalidation by another column does.
fn key(logged: &Logged, values: &Values, feed: &Feed, relation: Option<&Relation>) -> Option<EventKey> {
    if logged.table.starts_with('@') {
        return Some(EventKey::from_iter([("value".to_owned(), values.first()?.clone()?.into())]));
    }
    let is_tag = Columns::from_bits(logged.columns).meets(Columns::INVALIDATED);
    let part = |name: &String| {
        let spelled = Dialect::Postgres.spell(name);
        let index = logged.names.as_ref()?.iter().position(|logged| *logged == spelled)?;
        let value = match (values.get(index)?, relation?.column(name)?.spelling) {
            (None, _) => Value::Null,
            (Some(text), _) if text.chars().count() >= KEY_CHARS => return None,
            (Some(text), spelling) if is_tag && !spelling.is_exact(text) => return None,
            (Some(text), Spelling::Bytes) => format!("\\x{text}").into(),
            (Some(text), Spelling::Integer(_)) => json::safe(text.parse::<i64>().ok()?.into()),
            (Some(text), Spelling::Boolean) => (text == "true").into(),
            (Some(text), _) => text.as_str().into(),
        };
        Some((name.clone(), value))
    };
    feed.key.iter().map(part).collect()
}

/// The log, as the relay of one namespace reads it.
#[derive(new)]
pub(crate) struct PostgresOutbox {
    control: Arc<Pool>,
    epochs: Arc<Epochs>,
    inspector: Arc<PostgresInspector>,
    tracker: Arc<Tracker>,
    source: Arc<dyn Source>,
    namespace: String,
}

#[async_trait]
impl Outbox for PostgresOutbox {
    async fn verify(&self, subscription: &Subscription) -> Result<()> {
        let inventory = self.inspector.read(None).await?;
        let stored = inventory.stored.map(|it| it.subscribers_of(&self.namespace)).unwrap_or_default();
        Subscriber::verify(subscription, &stored, &inventory.schema)
    }

    async fn claim(&self, subscriber: &str, relay: u64, hold: Duration) -> Result<bool> {
        let arguments: [Argument<'_>; _] =
            [&self.namespace, &subscriber, &relay.cast_signed(), &hold.as_secs_f64()];
        let claim = || self.control.json::<Option<bool>>(include_str!("claim.sql"), &arguments);
        let mut claimed = claim().await?;
        if claimed.is_none() {
            // The subscriber has no row. If that is because the table was emptied, renewing puts it back.
            self.epochs.renew().await?;
            claimed = claim().await?;
        }
        claimed.ok_or_else(|| not_installed(subscriber))
    }

    async fn release(&self, subscriber: &str, relay: u64) -> Result<()> {
        let sql = "UPDATE freshline.freshline_subscribers SET relay = NULL, held_until = NULL \
                   WHERE namespace = $1 AND name = $2 AND relay = $3";
        self.control.execute(sql, &[&self.namespace, &subscriber, &relay.cast_signed()]).await
    }

    async fn fetch(&self, subscription: &Subscription, from: Option<&Cursor>, limit: usize) -> Result<Batch> {
        let (from, limit) =
            (from.map(|cursor| cursor.0.as_str()), i32::try_from(limit.max(1)).unwrap_or(i32::MAX));
        let arguments: [Argument<'_>; _] = [&self.namespace, &subscription.name, &from, &limit];
        let fetched: Fetched =
            self.epochs.json("SELECT freshline.fetch($1, $2, $3::jsonb, $4)", &arguments).await?;
        let mut page = fetched.page.ok_or_else(|| not_installed(&subscription.name))?;
        let fits = |state: &Arc<State>| {
            let known = |table| {
                state.schema.catalog.relations.get(table).map_or(0, |it| it.fingerprint.cast_signed())
            };
            page.after.fingerprints.iter().all(|(table, fingerprint)| known(table) == *fingerprint)
        };
        let state = match self.tracker.state().filter(fits) {
            Some(state) => state,
            None => self.tracker.refresh().await?,
        };
        let mut deliveries = page.gaps(&state);
        for logged in &page.changes {
            if let Some(feed) = page.subscriber.feed(&logged.table) {
                add_events(logged, feed, state.schema.catalog.relations.get(&logged.table), &mut deliveries);
            }
        }
        let cursor = Cursor(serde_json::to_string(&page.after).map_err(Error::load)?);
        Ok(Batch { skipped: deliveries.is_empty() && page.size > 0, deliveries, cursor, more: page.more })
    }

    async fn acknowledge(&self, subscriber: &str, relay: u64, cursor: &Cursor) -> Result<bool> {
        let arguments: [Argument<'_>; _] = [&self.namespace, &subscriber, &relay.cast_signed(), &cursor.0];
        Ok(!self.control.query(include_str!("acknowledge.sql"), &arguments).await?.is_empty())
    }

    async fn report(&self, subscriber: &str, error: &str) -> Result<()> {
        let sql =
            "UPDATE freshline.freshline_subscribers SET last_error = $3 WHERE namespace = $1 AND name = $2";
        self.control.execute(sql, &[&self.namespace, &subscriber, &storable(error)]).await
    }

    async fn tables(self: Arc<Self>, subscription: &Subscription) -> Result<Vec<Box<dyn KeyedTable>>> {
        crate::query::tables(&self.tracker, &self.source, subscription).await
    }

    async fn subscribers(&self) -> Result<Vec<SubscriberStatus>> {
        self.epochs.json(include_str!("subscribers.sql"), &[&self.namespace]).await
    }
}
