//! The change log, as the relay reads it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use derive_new::new;
use freshline_core::backend::{
    Batch, Cursor, Delivery, KeyedTable, Outbox, Source, SubscriberStatus, Subscription,
};
use freshline_core::{Event, EventKey, Result, Tag};
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::catalog::{Dialect, Feed, Schema, Subscriber, events};
use crate::query::json;
use crate::sqlite::connection::time::time;
use crate::sqlite::connection::{File, Outcome, millis, now, sidecar};
use crate::sqlite::shared::Shared;
use crate::sqlite::storage::{
    CursorData, Entry, Head, Image, Integers, Kind, StoredSubscriber, digest, shapes, value,
};

/// While a table's trigger is missing, its subscribers get a whole-table event this often.
const REMINDER_MS: i64 = 60_000;

/// The log, as the relay of one namespace reads it.
#[derive(new)]
pub(crate) struct SqliteOutbox {
    shared: Arc<Shared>,
    source: Arc<dyn Source>,
    namespace: String,
}

impl SqliteOutbox {
    /// Runs one statement on the sidecar file, with the subscriber's token as `?1`. Says whether a row changed.
    async fn update(&self, name: &str, sql: &'static str, values: Vec<Value>) -> Result<bool> {
        let (file, namespace, name) = (self.shared.file.clone(), self.namespace.clone(), name.to_owned());
        let updating = self.shared.file.run(move |db| {
            let token = Value::Integer(StoredSubscriber::named(db, &namespace, &name)?.token());
            Ok(sidecar::open(&file)?.execute(sql, params_from_iter([token].into_iter().chain(values)))? > 0)
        });
        updating.await
    }
}

#[async_trait]
impl Outbox for SqliteOutbox {
    async fn verify(&self, subscription: &Subscription) -> Result<()> {
        let (state, namespace) = (self.shared.tracker.refresh().await?, self.namespace.clone());
        let stored = self.shared.file.read(move |db| StoredSubscriber::all(db, Some(&namespace))).await?;
        let stored: Vec<_> = stored.into_iter().map(|stored| stored.subscriber).collect();
        Subscriber::verify(subscription, &stored, &state.schema)
    }

    async fn claim(&self, subscriber: &str, relay: u64, hold: Duration) -> Result<bool> {
        let sql =
            "INSERT INTO progress (token, relay, held_until) VALUES (?1, ?2, ?3 + ?4) ON CONFLICT (token)
                   DO UPDATE SET relay = ?2, held_until = ?3 + ?4 WHERE relay = ?2 OR held_until <= ?3";
        self.update(subscriber, sql, [relay.cast_signed(), now(), millis(hold)].map(Value::from).into()).await
    }

    async fn release(&self, subscriber: &str, relay: u64) -> Result<()> {
        let sql = "UPDATE progress SET relay = NULL, held_until = 0 WHERE token = ?1 AND relay = ?2";
        self.update(subscriber, sql, vec![relay.cast_signed().into()]).await.map(drop)
    }

    async fn fetch(&self, subscription: &Subscription, from: Option<&Cursor>, limit: usize) -> Result<Batch> {
        let head = self.shared.file.read(Head::read).await?;
        let schema = self.shared.state_at(&head).await?.schema.clone();
        let (file, namespace, name) =
            (self.shared.file.clone(), self.namespace.clone(), subscription.name.clone());
        let (from, limit) = (from.cloned(), limit.clamp(1, 100_000) as i64);
        let may_fail_midway = self.shared.inspector.may_fail_midway();
        let fetching = self.shared.file.read(move |db| {
            let stored = StoredSubscriber::named(db, &namespace, &name)?;
            let from = match from {
                Some(Cursor(text)) => serde_json::from_str(&text)?,
                None => stored.acknowledged(&file)?,
            };
            fetch(db, &schema, &stored.subscriber, &Request { from, limit, may_fail_midway })
        });
        fetching.await
    }

    async fn acknowledge(&self, subscriber: &str, relay: u64, cursor: &Cursor) -> Result<bool> {
        let sql = "UPDATE progress SET cursor = ?3, delivered_at = ?4, last_error = NULL
                   WHERE token = ?1 AND relay = ?2";
        self.update(subscriber, sql, vec![relay.cast_signed().into(), cursor.0.clone().into(), now().into()])
            .await
    }

    async fn report(&self, subscriber: &str, error: &str) -> Result<()> {
        let sql = "INSERT INTO progress (token, last_error) VALUES (?1, ?2)
                   ON CONFLICT (token) DO UPDATE SET last_error = ?2";
        self.update(subscriber, sql, vec![error.to_owned().into()]).await.map(drop)
    }

    async fn tables(self: Arc<Self>, subscription: &Subscription) -> Result<Vec<Box<dyn KeyedTable>>> {
        crate::query::tables(&self.shared.tracker, &self.source, subscription).await
    }

    async fn subscribers(&self) -> Result<Vec<SubscriberStatus>> {
        let (file, namespace) = (self.shared.file.clone(), self.namespace.clone());
        let reading = self.shared.file.read(move |db| {
            let all = StoredSubscriber::all(db, Some(&namespace))?;
            all.into_iter().map(|stored| status(db, &file, stored)).collect()
        });
        reading.await
    }
}

fn status(db: &Connection, file: &File, stored: StoredSubscriber) -> Outcome<SubscriberStatus> {
    let (progress, place) = (sidecar::progress(file, stored.token())?, stored.acknowledged(file)?.place);
    let is_lost = !Head::read(db)?.has(db, place)?;
    let sql = "SELECT count(*), min(at) FROM (SELECT at FROM _cf_freshline_log WHERE id > ?1
               AND (kind IN (?2, ?3) OR ?5 AND kind = ?6) AND (relation IN (SELECT key FROM json_each(?4))
                 OR ?5 AND relation GLOB '@*' AND relation NOT GLOB '@freshline:*') LIMIT 100000)";
    let tables = serde_json::to_string(&stored.subscriber.feeds)?;
    let parameters = (
        if is_lost { 0 } else { place.id },
        Kind::Row as u8,
        Kind::Invalidation as u8,
        tables,
        stored.subscriber.subscription.purges(),
        Kind::Relayed as u8,
    );
    let (pending, oldest): (u32, Option<i64>) = db.query_row(sql, parameters, |row| row.try_into())?;
    let Subscription { name, tables, .. } = stored.subscriber.subscription;
    Ok(SubscriberStatus {
        name,
        tables,
        pending: pending.max(is_lost.into()).into(),
        lag: oldest.and_then(|at| time(at).elapsed().ok()).unwrap_or_default(),
        served: progress.held_until > now(),
        delivered_at: progress.delivered_at.map(time),
        last_error: progress.last_error,
    })
}

/// Which log rows to deliver.
struct Request {
    from: CursorData,
    limit: i64,
    /// See [`Entry::drop_undisturbed`].
    may_fail_midway: bool,
}

fn fetch(db: &Connection, schema: &Schema, subscriber: &Subscriber, request: &Request) -> Outcome<Batch> {
    let &Request { ref from, limit, may_fail_midway } = request;
    let head = Head::read(db)?;
    let mut entries = Entry::after(db, from.place.id, limit, "[]")?;
    let last = entries.last().map_or(from.place, |entry| entry.place);
    let is_lost = !head.has(db, from.place)? || last.id - from.place.id != entries.len() as i64;
    let mut to =
        CursorData { place: if is_lost { head.last } else { last }, shapes: shapes(subscriber, schema) };
    let more = to.place != head.last;
    if is_lost {
        entries.clear();
    } else if !more && !may_fail_midway {
        Entry::drop_undisturbed(&mut entries);
    }
    let mut deliveries = Vec::new();
    let purges = subscriber.subscription.purges();
    for entry in entries.iter().filter(|entry| purges || entry.kind != Kind::Relayed) {
        if let Some(feed) = subscriber.feed(&entry.table) {
            deliver(entry, feed, schema, &mut deliveries);
        }
    }
    for (table, shape) in &mut to.shapes {
        let is_off = schema.is_off(table);
        if is_off {
            *shape = digest(&(*shape, now() / REMINDER_MS));
        }
        if is_lost || from.shapes.get(table).map_or(is_off, |known| known != shape) {
            let id = format!("{:016x}", digest(&(table, *shape, to.place)));
            let event =
                Event { table: table.clone(), at: Some(rfc3339(now())), id: Some(id), ..Event::default() };
            deliveries.push(Delivery { event, tags: vec![Tag::table(table).id()] });
        }
    }
    let skipped = deliveries.is_empty() && to != *from;
    Ok(Batch { deliveries, cursor: Cursor(serde_json::to_string(&to)?), more, skipped })
}

/// Adds the events of one row of the log.
fn deliver(entry: &Entry, feed: &Feed, schema: &Schema, deliveries: &mut Vec<Delivery>) {
    let relation = schema.catalog.relations.get(&entry.table);
    if !feed.wants(entry.columns(schema), relation) {
        return;
    }
    let keys = if entry.is_invalidation() {
        key_of_tag(&entry.tag(), feed, schema).map(|key| vec![key])
    } else {
        let images = relation.and_then(|relation| entry.images(relation));
        images.and_then(|images| images.iter().map(|image| key_of_row(image, feed)).collect())
    };
    let tags: Vec<_> = entry.tags(schema).iter().map(|it| it.tag.id()).collect();
    for (index, event) in events(&entry.table, keys.unwrap_or_default(), entry.version).enumerate() {
        let id = format!("{}-{:016x}-{index}", entry.place.id, entry.place.nonce);
        let event = Event { at: Some(rfc3339(entry.at)), id: Some(id), ..event };
        deliveries.push(Delivery { event, tags: tags.clone() });
    }
}

fn key_of_row(image: &Image<'_>, feed: &Feed) -> Option<EventKey> {
    let part = |name: &String| {
        let (column, logged) = image.iter().find(|(column, _)| column.name == *name)?;
        let plain = value::json(logged.into(), Integers::of(&column.type_name));
        (!value::is_cut(logged)).then(|| (name.clone(), json::safe(plain)))
    };
    feed.key.iter().map(part).collect()
}

/// A tag gives a key only if it names the feed's whole key, and holds the value as it is stored.
fn key_of_tag(tag: &Tag, feed: &Feed, schema: &Schema) -> Option<EventKey> {
    let (name, text) = tag.column_and_value()?;
    if tag.is_own() {
        return Some(EventKey::from_iter([("value".to_owned(), text.into())]));
    }
    let [key] = &feed.key[..] else { return None };
    let column = schema.catalog.relations.get(tag.table_name())?.column(key)?;
    let is_exact = Dialect::Sqlite.spell(key) == name && column.spelling.is_exact(text);
    key_of_row(&vec![(column, value::bind(column.spelling, Some(text)))], feed).filter(|_| is_exact)
}

fn rfc3339(millis: i64) -> String {
    humantime::format_rfc3339_millis(time(millis)).to_string()
}
