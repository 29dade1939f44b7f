//! The database file: its connections, and noticing that it was replaced.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use freshline_core::{Error, Result};
use getset::Getters;
use parking_lot::{Condvar, Mutex};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::errors::{Failure, Outcome};
use super::reading::in_snapshot;
use crate::source_url;

/// How long work off the async threads waits for another process's lock.
pub(crate) const BUSY: Duration = Duration::from_secs(5);
/// The longest wait for a connection that is in use, before another is opened.
const LONGEST_WAIT_FOR_IDLE: Duration = Duration::from_millis(100);
/// The most threads that can read the cursor at once.
const WATCHERS: usize = 16;

#[derive(Getters)]
pub(crate) struct File {
    /// Absolute, with links left in, so that a link that is pointed elsewhere is followed.
    #[getset(get = "pub(crate)")]
    path: PathBuf,
    /// The [`inode`] of the file that new connections open.
    current: AtomicU64,
    /// Its lock also orders the closing of an old file before the opening of its replacement.
    idle: Mutex<Vec<Handle>>,
    most_idle: usize,
    /// Signals that a connection has become idle.
    returned: Condvar,
    /// How long the last new connection took to read the schema.
    opening_time: Mutex<Duration>,
    /// Connections that never wait, for use on an async thread.
    watchers: [Mutex<Option<Handle>>; WATCHERS],
}

struct Handle {
    db: Connection,
    inode: u64,
    modified: Option<SystemTime>,
    /// The last `data_version` of this connection, and the [digest](File::digest_now) then.
    seen: Option<(i64, u64)>,
}

impl File {
    /// Takes any [spelling](source_url::sqlite_file) of a SQLite URL. Other drivers' options are ignored.
    pub(crate) fn find(url: &str, max_loads: usize) -> Result<Arc<Self>> {
        let written = source_url::sqlite_file(url, Path::new("")).ok_or_else(|| {
            Error::Config("the url must name a file that writers share: sqlite:notes.db".into())
        })?;
        let path = std::path::absolute(&written).unwrap_or(written);
        let found = fs::metadata(&path).map_err(|error| error.to_string());
        let metadata =
            found.and_then(|it| if it.is_file() { Ok(it) } else { Err("it is not a file".into()) });
        let metadata = metadata.map_err(|cause| {
            Error::Config(format!(
                "there is no SQLite database at {} ({cause}): correct the url, or create the database first",
                path.display()
            ))
        })?;
        let (current, most_idle) = (inode(&metadata).into(), max_loads.saturating_add(2));
        let (idle, returned, opening_time, watchers) = Default::default();
        Ok(Arc::new(Self { path, current, idle, most_idle, returned, opening_time, watchers }))
    }

    /// Equal in all processes that share this very file. A copy has another, even at the same path on another machine.
    pub(crate) fn identity(&self) -> String {
        // Only the processes of one running kernel can share a file in WAL mode. Machines that were made from one
        // image agree in all else, and containers on one machine differ in their host names.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let machine = boot.or_else(|| whoami::hostname().ok()).unwrap_or_default();
        // A new file may be given the inode of a deleted one.
        let created = fs::metadata(&self.path).and_then(|it| it.created()).ok();
        format!("sqlite:{}:{:x}:{created:?}", machine.trim(), self.current.load(Ordering::Acquire))
    }

    /// Runs `work` off the async threads.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let mut handle = file.take()?;
            let outcome = work(&mut handle.db);
            let mut idle = file.idle.lock();
            let is_current = handle.inode == file.current.load(Ordering::Acquire);
            if is_current && handle.db.is_autocommit() && idle.len() < file.most_idle {
                idle.push(handle);
                file.returned.notify_one();
            }
            outcome
        });
        let outcome = task.await.map_err(|_| Error::Unavailable("SQLite's worker stopped".into()))?;
        outcome.map_err(|Failure(error)| error)
    }

    /// Runs `work` in one snapshot. Dropping the future interrupts it.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        // The future holds the only strong reference.
        let wanted = Arc::new(());
        let is_wanted = Arc::downgrade(&wanted);
        let reading = self.run(move |db| {
            db.progress_handler(
                10_000,
                Some(move || is_wanted.strong_count() == 0 || super::deadline::has_passed()),
            )?;
            let outcome = in_snapshot(db, work);
            db.progress_handler(0, None::<fn() -> bool>)?;
            outcome
        });
        reading.await
    }

    /// What `digest` gives for the latest commit, without waiting for any lock. It only runs after a commit, so every
    /// caller must pass the same function.
    pub(crate) fn digest_now(&self, digest: fn(&Connection) -> Outcome<u64>) -> Option<u64> {
        let metadata = fs::metadata(&self.path).ok()?;
        let mut watcher = self.watchers.iter().find_map(Mutex::try_lock)?;
        if inode(&metadata) != self.current.load(Ordering::Acquire) {
            return None;
        }
        if watcher.is_none() {
            *watcher = self.open(&metadata, Duration::ZERO).ok();
        }
        let handle = watcher.as_mut()?;
        handle.notice(&metadata).ok()?;
        let mut pragma = handle.db.prepare_cached("PRAGMA data_version").ok()?;
        let version = pragma.query_row([], |row| row.get(0)).ok()?;
        if handle.seen.is_none_or(|(seen, _)| seen != version) {
            handle.seen = Some((version, in_snapshot(&handle.db, digest).ok()?));
        }
        handle.seen.map(|(_, digest)| digest)
    }

    fn take(&self) -> Outcome<Handle> {
        let mut idle = self.idle.lock();
        // Each connection parses the whole schema and keeps it in memory. With a large schema and quick queries, it
        // is cheaper to wait for one that is in use.
        let longest_wait = *self.opening_time.lock();
        self.returned.wait_while_for(&mut idle, |idle| idle.is_empty(), longest_wait);
        let metadata = fs::metadata(&self.path)?;
        if inode(&metadata) != self.current.load(Ordering::Acquire) {
            let mut watchers: Vec<_> = self.watchers.iter().map(Mutex::lock).collect();
            idle.extend(watchers.iter_mut().filter_map(|watcher| watcher.take()));
            // These connections keep the old file's WAL in place, and SQLite would read it as the new file's. So it
            // is emptied first.
            if let Some(old) = idle.first().filter(|_| self.wal_is_older_than(&metadata)) {
                old.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            }
            idle.clear();
            self.current.store(inode(&metadata), Ordering::Release);
        }
        let is_new = idle.is_empty();
        let mut handle = idle.pop().map_or_else(|| self.open(&metadata, BUSY), Ok)?;
        drop(idle);
        if is_new {
            let started = Instant::now();
            handle.db.execute_batch("SELECT 1 FROM sqlite_schema LIMIT 0")?;
            *self.opening_time.lock() = started.elapsed().min(LONGEST_WAIT_FOR_IDLE);
        }
        handle.notice(&metadata)?;
        Ok(handle)
    }

    fn open(&self, metadata: &Metadata, busy: Duration) -> Outcome<Handle> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(&self.path, flags)?;
        db.busy_timeout(busy)?;
        db.set_prepared_statement_cache_capacity(256);
        // Otherwise a misspelled "column" is silently a string.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        super::clock::watch(&db)?;
        Ok(Handle { db, inode: inode(metadata), modified: metadata.modified().ok(), seen: None })
    }

    /// The path of a file beside the database, as SQLite names its WAL.
    pub(crate) fn sibling(&self, suffix: &str) -> std::io::Result<PathBuf> {
        let mut path = fs::canonicalize(&self.path)?.into_os_string();
        path.push(suffix);
        Ok(path.into())
    }

    /// Whether the file was renamed into place after the last write to the WAL and to itself.
    #[cfg(unix)]
    fn wal_is_older_than(&self, file: &Metadata) -> bool {
        use std::os::unix::fs::MetadataExt;
        let is_older = |it: &Metadata| (it.mtime(), it.mtime_nsec()) < (file.ctime(), file.ctime_nsec());
        is_older(file) && self.sibling("-wal").and_then(fs::metadata).is_ok_and(|wal| is_older(&wal))
    }

    #[cfg(not(unix))]
    fn wal_is_older_than(&self, _: &Metadata) -> bool {
        false
    }
}

impl Handle {
    /// Forgets cached pages if the file was written, since SQLite cannot see that it was copied over.
    fn notice(&mut self, metadata: &Metadata) -> Outcome<()> {
        let modified = metadata.modified().ok();
        if modified != self.modified {
            self.db.execute_batch("PRAGMA shrink_memory")?;
            (self.modified, self.seen) = (modified, None);
        }
        Ok(())
    }
}

#[cfg(unix)]
fn inode(metadata: &Metadata) -> u64 {
    use std::os::unix::fs::MetadataExt;
    metadata.ino() ^ metadata.dev().rotate_left(40)
}

/// Windows does not let an open database be replaced.
#[cfg(not(unix))]
fn inode(_: &Metadata) -> u64 {
    0
}
