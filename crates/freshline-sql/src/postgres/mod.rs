//! PostgreSQL 15 and later, with no superuser.
//!
//! Everything that is installed lives in the schema `freshline`, and is defined in the folder `storage`. Each
//! call is one statement or one short transaction, and keeps nothing in its session that it could not do
//! without, so a pooler in transaction mode may stand in between.

mod catalog;
mod connection;
mod install;
mod log;
mod query;
mod storage;

use std::sync::Arc;

use freshline_core::Result;

use self::catalog::PostgresInspector;
use self::connection::Pools;
pub(crate) use self::connection::route;
use self::install::PostgresInstaller;
use self::log::{Epochs, PostgresLog, PostgresOutbox, append_sql};
use self::query::{PostgresSource, keep_replanning};
use crate::backend::Backend;
use crate::catalog::Dialect;
use crate::query::Tracker;
use crate::settings::Settings;

pub(crate) async fn connect(settings: &Settings) -> Result<Backend> {
    let (pools, namespace) = (Arc::new(Pools::open(settings).await?), &settings.namespace);
    let inspector = PostgresInspector::new(&pools.control, settings);
    let tracker = Tracker::new(Dialect::Postgres, settings, inspector.clone());
    tokio::spawn(keep_replanning(Arc::downgrade(&tracker)));
    if !settings.log {
        // No poll will read the catalog, and invalidations are spelled by it.
        tracker.refresh().await?;
    }
    let epochs = Arc::new(Epochs::new(pools.control.clone()));
    let source = Arc::new(PostgresSource::new(pools.clone(), tracker.clone(), inspector.clone(), namespace));
    let (control, namespace) = (pools.control.clone(), namespace.clone());
    let outbox =
        PostgresOutbox::new(control, epochs.clone(), inspector, tracker.clone(), source.clone(), namespace);
    Ok(Backend {
        log: Arc::new(PostgresLog::new(&pools, &epochs, &tracker, settings)),
        outbox: Arc::new(outbox),
        installer: Box::new(PostgresInstaller::new(pools, settings.clone())),
        append_sql,
        source,
        tracker,
    })
}
