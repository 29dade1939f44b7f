//! SQLite.
//!
//! Applications write to the file with no busy timeout, so any lock that Freshline takes can fail one of their
//! writes. Hence the file is in WAL mode, where reads take none; the relay's progress and the nodes' replies
//! live in a [file of their own](connection::sidecar); and a trigger [prunes](log::prune) the log where it can.

mod catalog;
mod connection;
mod install;
mod log;
mod query;
mod shared;
mod storage;

use std::sync::Arc;

use freshline_core::backend::Origin;
use freshline_core::{Error, Result};

use self::catalog::SqliteInspector;
use self::connection::File;
use self::install::SqliteInstaller;
use self::log::{SqliteLog, SqliteOutbox};
use self::query::SqliteSource;
use self::shared::Shared;
use self::storage::entry;
use crate::backend::Backend;
use crate::catalog::Dialect;
use crate::query::Tracker;
use crate::settings::Settings;

pub(crate) async fn connect(settings: &Settings) -> Result<Backend> {
    if settings.replica_url.is_some() || settings.listen_url.is_some() {
        return Err(Error::Config("replica_url and listen_url are for PostgreSQL: remove them".into()));
    }
    let file = File::find(&settings.url, settings.max_loads)?;
    let inspector = Arc::new(SqliteInspector::new(file.clone()));
    let tracker = Tracker::new(Dialect::Sqlite, settings, inspector.clone());
    tracker.refresh().await?;
    let shared = Arc::new(Shared::new(file, tracker, inspector));
    let source = Arc::new(SqliteSource::new(shared.clone()));
    Ok(Backend {
        tracker: shared.tracker.clone(),
        log: Arc::new(SqliteLog::new(shared.clone(), settings)),
        outbox: Arc::new(SqliteOutbox::new(shared.clone(), source.clone(), settings.namespace.clone())),
        installer: Box::new(SqliteInstaller::new(shared.file.clone(), settings)),
        append_sql: |invalidations| entry::append(invalidations, &Origin::Application),
        source,
    })
}
