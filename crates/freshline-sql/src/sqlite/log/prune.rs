//! Pruning. A trigger does it inside the application's own writes, so that nobody else takes the lock.
//!
//! The trigger cannot see how far subscribers have come. While there are any, it removes only the rows that have
//! waited too long for them, and nodes and relays prune the rest. That takes the write lock, which can make an
//! application's write fail, so it is done rarely and briefly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshline_core::Result;
use getset::Getters;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};

use crate::settings::Settings;
use crate::sqlite::connection::{File, Outcome, millis, now};
use crate::sqlite::storage::{Head, Place, Storage, StoredSubscriber, Table, Trigger, digest};

/// How long past the retention, and for how many rows, pruning waits for a subscriber.
const SUBSCRIBER_WAIT: Duration = Duration::from_secs(24 * 3600);
const SUBSCRIBER_ROWS: i64 = 10_000_000;
/// The rows that one transaction deletes.
const CHUNK: i64 = 2_000;
/// Taking the lock is not worthwhile for fewer rows than the retention has seconds, until the oldest is this many
/// retentions old.
const FEW_ROWS_RETENTIONS: i64 = 24;
/// Until rows are two retentions old, pruning waits for writers to pause this long.
const LULL_MS: i64 = 2_000;

/// How the name of each namespace's [`trigger`] begins.
pub(crate) const TRIGGER: &str = "freshline_log_prune_";

/// The trigger that prunes for one namespace. With several namespaces, the shortest retention takes effect. A row
/// from over a day ahead was written with a wrong clock, and counts as old. The first row only marks a place, so
/// the trigger looks no further while the second is young.
pub(crate) fn trigger(namespace: &str, retention: Duration) -> Trigger {
    let name = format!("{TRIGGER}{:016x}", digest(&namespace));
    let sql = include_str!("prune.sql").trim_end().replace("{name}", &name);
    let limits = [
        ("{retention}", millis(retention)),
        ("{wait}", millis(SUBSCRIBER_WAIT)),
        ("{rows}", SUBSCRIBER_ROWS),
    ];
    Trigger { name, sql: limits.iter().fold(sql, |sql, (name, limit)| sql.replace(name, &limit.to_string())) }
}

/// Whether `namespace` is installed, and its [`trigger`] has been dropped since.
pub(crate) fn has_lost_trigger(db: &Connection, namespace: &str, retention: Duration) -> Outcome<bool> {
    let sql = "SELECT 1 FROM _cf_freshline_namespaces
               WHERE name = ?1 AND NOT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = ?2)";
    Ok(Storage::read(db)?.has(Table::Namespaces)
        && db.prepare_cached(sql)?.exists([namespace, &trigger(namespace, retention).name])?)
}

/// Prunes the rows that the trigger has to leave.
#[derive(Getters)]
pub(crate) struct Pruner {
    file: Arc<File>,
    #[getset(get = "pub(crate)")]
    trigger: Trigger,
    retention: Duration,
    pruned_at: Mutex<Option<Instant>>,
}

impl Pruner {
    pub(crate) fn new(file: Arc<File>, settings: &Settings) -> Self {
        let (trigger, retention) =
            (trigger(&settings.namespace, settings.log_retention), settings.log_retention);
        Self { file, trigger, retention, pruned_at: Mutex::default() }
    }

    /// Prunes if enough old rows have gathered, and at most once in half a retention.
    pub(crate) async fn prune_if_due(&self) -> Result<()> {
        if self.pruned_at.lock().is_some_and(|at| at.elapsed() < self.retention / 2) {
            return Ok(());
        }
        let (file, retention) = (self.file.clone(), millis(self.retention));
        let trigger = self.trigger.clone();
        let looking = self
            .file
            .read(move |db| if is_pruned_by(db, &trigger)? { Ok(None) } else { due(db, &file, retention) });
        let Some(Prunable { mut oldest, keep }) = looking.await? else { return Ok(()) };
        while oldest < keep.id {
            oldest = self.file.run(move |db| delete(db, oldest, keep)).await?;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        *self.pruned_at.lock() = Some(Instant::now());
        Ok(())
    }
}

/// Whether this trigger is installed, and no subscriber holds it back.
fn is_pruned_by(db: &Connection, trigger: &Trigger) -> Outcome<bool> {
    let sql =
        "SELECT 1 FROM sqlite_schema WHERE sql = ?1 AND NOT EXISTS (SELECT 1 FROM _cf_freshline_subscribers)";
    Ok(db.prepare_cached(sql)?.exists([&trigger.sql])?)
}

/// Deletes one chunk from `oldest` on, and gives the id to go on from.
fn delete(db: &Connection, oldest: i64, keep: Place) -> Outcome<i64> {
    let end = keep.id.min(oldest + CHUNK);
    // The condition fails if the file was restored meanwhile.
    let sql = "DELETE FROM _cf_freshline_log
               WHERE id < ?1 AND EXISTS (SELECT 1 FROM _cf_freshline_log WHERE id = ?2 AND nonce = ?3)";
    // Not waiting for the disk shortens the time for which the lock is held. A power cut can only bring the deleted
    // rows back.
    db.execute_batch("PRAGMA synchronous = NORMAL")?;
    let deleted = db.execute(sql, [end, keep.id, keep.nonce]);
    db.execute_batch("PRAGMA synchronous = FULL")?;
    Ok(deleted.map(|_| end)?)
}

/// The rows from the id `oldest` up to, but not including, `keep`.
struct Prunable {
    oldest: i64,
    keep: Place,
}

/// What to delete, if it is time to prune.
fn due(db: &Connection, file: &File, retention: i64) -> Outcome<Option<Prunable>> {
    let (head, now) = (Head::read(db)?, now());
    let Some(oldest) = Place::oldest(db)? else { return Ok(None) };
    // Gives the id before the first row that is younger than `age`, but at most `most`. A row from over a day ahead
    // was written with a wrong clock, and counts as old.
    let last_older_than = |age: i64, most: i64| -> Outcome<i64> {
        let sql =
            "SELECT id - 1 FROM _cf_freshline_log WHERE id <= ?1 AND at > ?2 AND at < ?3 ORDER BY id LIMIT 1";
        let found = db.query_row(sql, [most, now - age, now + millis(SUBSCRIBER_WAIT)], |row| row.get(0));
        Ok(found.optional()?.unwrap_or(most))
    };
    let next = head.last.id.min(oldest.id + 1);
    let has_older_than = |age: i64| last_older_than(age, next).map(|id| id > oldest.id);
    let sql = "SELECT 1 FROM _cf_freshline_log WHERE id = ?1 AND at > ?2";
    let is_busy = db.prepare_cached(sql)?.exists([head.last.id, now - LULL_MS])?;
    if !has_older_than(retention + if is_busy { retention } else { retention / 2 })? {
        return Ok(None);
    }
    let mut wanted = head.last.id;
    for subscriber in StoredSubscriber::all(db, None)? {
        wanted = wanted.min(subscriber.acknowledged(file)?.place.id);
    }
    let overdue = last_older_than(retention + millis(SUBSCRIBER_WAIT), head.last.id)?;
    let id = last_older_than(retention, wanted.max(overdue).max(head.last.id - SUBSCRIBER_ROWS))?;
    if id - oldest.id < retention / 1000 && !has_older_than(retention.saturating_mul(FEW_ROWS_RETENTIONS))? {
        return Ok(None);
    }
    let nonce = db.query_row("SELECT nonce FROM _cf_freshline_log WHERE id = ?1", [id], |row| row.get(0));
    Ok(nonce
        .optional()?
        .filter(|_| id > oldest.id)
        .map(|nonce| Prunable { oldest: oldest.id, keep: Place { id, nonce } }))
}
