//! SQLite.
//!
//! Applications write to the file with no busy timeout, so any lock that Freshline takes can fail one of their
//! writes. Hence the file is in WAL mode, where reads take none; the relay's progress and the nodes' answers
//! live in a [file of their own](side); and a trigger [prunes](prune) the log where it can.

mod catalog;
mod connection;
mod install;
mod log;
mod query;
mod storage;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use freshline_core::backend::{Invalidation, Origin};
use freshline_core::{Error, Result};
use parking_lot::Mutex;

use self::catalog::{describe, inventory};
use self::connection::errors::Outcome;
use self::connection::file::File;
use self::connection::side;
use self::install::plan;
use self::log::prune;
use self::storage::{backup, entry, tables};
use crate::backend::Backend;
use crate::catalog::name::Dialect;
use crate::catalog::schema::{Inspect, Schema};
use crate::catalog::watch::Needs;
use crate::database::{Installation, Sql};
use crate::query::description::Descriptions;
use crate::query::state::State;
use crate::query::tracker::Tracker;
use crate::settings::Settings;

/// The layout of Freshline's tables in the application's file.
const FORMAT: i64 = 2;

struct Sqlite {
    file: Arc<File>,
    tracker: Tracker,
    namespace: String,
    retention: Duration,
    /// The [`Head::schema`](entry::Head::schema) that was read just before the tracker's last refresh.
    refreshed: Mutex<Option<u64>>,
    /// Counts prepared queries, since each may add to the relations that a poll reports.
    prepared: AtomicU64,
    pruned_at: Mutex<Option<Instant>>,
    /// Whether any schema so far had a trigger that [may fail midway](inventory::Survey::may_fail_midway).
    may_fail_midway: AtomicBool,
    /// Taken at the last look that found the installation whole.
    backup: Mutex<Option<Arc<backup::Backup>>>,
}

pub(crate) async fn connect(settings: &Settings) -> Result<Arc<dyn Backend>> {
    if settings.replica_url.is_some() || settings.listen_url.is_some() {
        return Err(Error::Config("replica_url and listen_url are for PostgreSQL: remove them".into()));
    }
    let sqlite = Sqlite {
        file: File::find(&settings.url, settings.max_loads)?,
        tracker: Tracker::new(Dialect::Sqlite, settings.log),
        namespace: settings.namespace.clone(),
        retention: settings.log_retention,
        refreshed: Mutex::default(),
        prepared: AtomicU64::default(),
        pruned_at: Mutex::default(),
        may_fail_midway: AtomicBool::default(),
        backup: Mutex::default(),
    };
    sqlite.tracker.refresh(&sqlite).await?;
    Ok(Arc::new(sqlite))
}

impl Sqlite {
    /// The tracker's state, at least as new as the snapshot in which `schema` was read.
    async fn state_for(&self, schema: u64, force: bool) -> Result<Arc<State>> {
        let is_current = !force && *self.refreshed.lock() == Some(schema);
        if let Some(state) = self.tracker.state().filter(|_| is_current) {
            return Ok(state);
        }
        *self.refreshed.lock() = None;
        let state = self.tracker.refresh(self).await?;
        *self.refreshed.lock() = Some(schema);
        Ok(state)
    }

    /// Puts back the tables that a migration has dropped. Says whether any were missing.
    async fn repair(&self) -> Result<bool> {
        let Some(backup) = self.backup.lock().clone() else { return Ok(false) };
        let pruning = prune::trigger(&self.namespace, self.retention);
        let is_repaired = self.file.run(move |db| backup.restore(db, &pruning)).await?;
        if is_repaired {
            tracing::warn!(
                "Freshline's tables were dropped, which fails every write to a watched table, and are back now: \
                 have your migration tool leave the tables named _cf_freshline_* alone"
            );
        }
        Ok(is_repaired)
    }
}

#[async_trait]
impl Inspect for Sqlite {
    async fn inspect(&self, statements: &[String]) -> Result<(Schema, Descriptions)> {
        let statements = statements.to_vec();
        let look = self.file.run(move |db| {
            // After an error the connection is closed, which ends the transaction.
            db.execute_batch("BEGIN")?;
            let survey = inventory::Survey::read(db)?;
            let backup = survey.schema.lease.map(|lease| backup::Backup::take(db, lease)).transpose()?;
            let describe =
                |sql: String| Ok((sql.clone(), describe::describe(db, &sql, &survey.schema.catalog)?));
            let described = statements.into_iter().map(describe).collect::<Outcome<_>>()?;
            db.execute_batch("COMMIT")?;
            Ok((survey, backup, described))
        });
        let (survey, backup, described) = look.await?;
        self.may_fail_midway.fetch_or(survey.may_fail_midway, Ordering::AcqRel);
        if let Some(backup) = backup {
            *self.backup.lock() = Some(backup.into());
        }
        Ok((survey.schema, described))
    }

    async fn describe(&self, statements: &[String], schema: &Arc<Schema>) -> Result<Descriptions> {
        let (statements, schema) = (statements.to_vec(), schema.clone());
        let describing = self.file.run(move |db| {
            let describe = |sql: String| Ok((sql.clone(), describe::describe(db, &sql, &schema.catalog)?));
            statements.into_iter().map(describe).collect::<Outcome<_>>()
        });
        describing.await
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    async fn tune(&self) -> Result<Vec<String>> {
        self.file.run(|db| plan::turn_on_wal(db)).await
    }

    async fn untuned(&self) -> Result<Option<String>> {
        let fault = "the file is not in WAL mode, so a read can make a write fail: run `freshline install`";
        Ok((!self.file.read(plan::is_wal).await?).then(|| fault.into()))
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        self.file.read(backup::warnings).await
    }

    async fn install(&self, needs: &Needs) -> Result<Installation> {
        let (needs, retention) = (needs.clone(), self.retention);
        self.file.run(move |db| plan::apply(db, &needs.namespace, retention, Some(&needs))).await
    }

    async fn install_sql(&self, needs: &Needs) -> Result<String> {
        let (needs, retention) = (needs.clone(), self.retention);
        self.file.read(move |db| plan::script(db, retention, &needs)).await
    }

    async fn uninstall(&self, namespace: &str) -> Result<Installation> {
        let (namespace, retention, file) = (namespace.to_owned(), self.retention, self.file.clone());
        let removal = self.file.run(move |db| {
            let done = plan::apply(db, &namespace, retention, None)?;
            if tables::Storage::read(db)?.is_empty() {
                side::remove(&file)?;
            }
            Ok(done)
        });
        removal.await
    }

    fn append_sql(&self, invalidations: &[Invalidation]) -> Sql {
        entry::append(invalidations, &Origin::Application)
    }
}

/// Times are stored as milliseconds since 1970.
fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX).min(i64::MAX / 4)
}

fn now() -> i64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn time(millis: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis.clamp(0, 1 << 47).cast_unsigned())
}

/// A hash that is equal on every node.
fn digest(value: &impl std::hash::Hash) -> u64 {
    use std::hash::Hasher;
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}
