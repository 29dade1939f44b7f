//! A connected database: the crate's public face.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use freshline_core::Section;
use freshline_core::backend::{Invalidation, Log, Outbox, Source};
use freshline_core::{Error, Result};

use crate::backend::{Backend, Sql};
use crate::catalog::{Dialect, Table, table};
use crate::install::{Assessment, Check, Installation};
use crate::query::Parsed;
use crate::settings::{Requirements, Settings, TableWatch};

/// Connects to the database that `settings` names. Nothing needs to be installed yet.
pub async fn connect(settings: &Settings) -> Result<Database> {
    let backend: Result<Backend> = match crate::source_url::dialect(&settings.url) {
        #[cfg(feature = "postgres")]
        Some(Dialect::Postgres) => crate::postgres::connect(settings).await,
        #[cfg(not(feature = "postgres"))]
        Some(Dialect::Postgres) => Err(not_built("postgres")),
        #[cfg(feature = "sqlite")]
        Some(Dialect::Sqlite) => crate::sqlite::connect(settings).await,
        #[cfg(not(feature = "sqlite"))]
        Some(Dialect::Sqlite) => Err(not_built("sqlite")),
        None => Err(Error::Config("the source's url must start with postgres:// or sqlite:".into())),
    };
    Ok(Database { backend: backend?.into() })
}

#[cfg_attr(all(feature = "postgres", feature = "sqlite"), allow(dead_code))]
fn not_built(feature: &str) -> Error {
    Error::Config(format!("this build cannot reach that database: turn on the feature {feature:?}"))
}

/// A connected database. Clones share its connections.
#[derive(Clone)]
pub struct Database {
    backend: Arc<Backend>,
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("dialect", &self.dialect()).finish_non_exhaustive()
    }
}

impl Database {
    /// Which database this is.
    pub fn dialect(&self) -> Dialect {
        self.backend.tracker.dialect()
    }

    /// The change log, unless [`Settings::log`] is off. One node follows it.
    #[doc(hidden)]
    pub fn log(&self) -> Option<Arc<dyn Log>> {
        self.has_log().then(|| self.backend.log.clone())
    }

    /// What runs the SQL of query caches.
    #[doc(hidden)]
    pub fn source(&self) -> Arc<dyn Source> {
        self.backend.source.clone()
    }

    /// The log as the relay reads it, unless [`Settings::log`] is off.
    #[doc(hidden)]
    pub fn outbox(&self) -> Option<Arc<dyn Outbox>> {
        self.has_log().then(|| self.backend.outbox.clone())
    }

    /// Creates the log, triggers and subscribers that `requirements` need. It changes nothing when nothing differs.
    #[doc(hidden)]
    pub async fn install(&self, requirements: &Requirements) -> Result<Installation> {
        let needs = Assessment::new(requirements, &self.backend.tracker).await?.needs()?;
        let configured = self.backend.installer.configure().await?;
        let mut done = if self.has_log() {
            self.backend.installer.install(&needs).await?
        } else {
            Installation::default()
        };
        done.changes.splice(..0, configured);
        Ok(done)
    }

    /// What [`Database::install`] would do, as a migration.
    #[doc(hidden)]
    pub async fn install_sql(&self, requirements: &Requirements) -> Result<String> {
        let needs = Assessment::new(requirements, &self.backend.tracker).await?.needs()?;
        if self.has_log() {
            self.backend.installer.install_sql(&needs).await
        } else {
            Ok("-- With log = false there is nothing to install.\n".into())
        }
    }

    /// Removes a namespace's triggers and subscribers. The log goes with the last namespace.
    #[doc(hidden)]
    pub async fn uninstall(&self, namespace: &str) -> Result<Installation> {
        self.backend.installer.uninstall(namespace).await
    }

    /// Checks `requirements` against the database, and says what each cache depends on. It changes nothing.
    #[doc(hidden)]
    pub async fn check(&self, requirements: &Requirements) -> Result<Check> {
        let assessment = Assessment::new(requirements, &self.backend.tracker).await?;
        let (planned, mut check) = (assessment.planned().clone(), assessment.into_check());
        let faults = self.misconfiguration(requirements).await?.into_iter().chain(self.problems().await?);
        check.problems.extend(faults.map(|fault| Error::Config(fault).into()));
        check.warnings.extend(self.warnings().await?);
        for (specs, report) in planned.iter().zip(&mut check.caches) {
            for parsed in specs.iter().filter_map(|spec| Parsed::new(self.dialect(), spec).ok()) {
                report.problems.extend(self.backend.installer.missing_privileges(&parsed).await?);
            }
            report.problems.dedup();
        }
        if let Some(outbox) = self.outbox().filter(|_| check.problems.is_empty()) {
            for subscription in &requirements.subscriptions {
                match outbox.verify(subscription).await {
                    Err(error @ Error::Config(_)) => {
                        check.problems.push(Section::Subscriber(subscription.name.clone()).fault(error))
                    }
                    other => other?,
                }
            }
        }
        Ok(check)
    }

    /// Whether a node may start with `requirements`: the database is set up for reading.
    #[doc(hidden)]
    pub async fn verify(&self, requirements: &Requirements) -> Result<()> {
        self.misconfiguration(requirements).await?.map_or(Ok(()), |fault| Err(Error::Config(fault)))
    }

    /// What has been damaged since `install` in a way that no read would notice.
    #[doc(hidden)]
    pub async fn problems(&self) -> Result<Vec<String>> {
        self.backend.installer.problems().await
    }

    /// What works now but needs an operator's attention, such as a log that nothing prunes.
    #[doc(hidden)]
    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.backend.installer.warnings().await
    }

    /// Tells the database which `[watch]` sections this node's configuration has. Its loaders rely only on these,
    /// and their values are not stored while the triggers log less.
    #[doc(hidden)]
    pub async fn set_own_watches(&self, watches: BTreeMap<String, TableWatch>) {
        self.backend.tracker.set_own_watches(watches).await;
    }

    /// The application's tables that a cache can follow, by name. Partitions are left out.
    pub async fn tables(&self) -> Result<Vec<Table>> {
        Ok(table::followable(&self.backend.tracker.read_schema().await?.catalog))
    }

    /// The statement that appends [resolved](Log::resolve) tags, for the application to run in its own
    /// transaction. Subscribers are told of them.
    #[doc(hidden)]
    pub fn append_sql(&self, invalidations: &[Invalidation]) -> Sql {
        (self.backend.append_sql)(invalidations)
    }

    /// One identifier as it is written in this database's SQL: quoted only where it has to be.
    pub fn identifier(&self, name: &str) -> String {
        if crate::query::is_reserved(name) { crate::catalog::quote(name) } else { self.dialect().spell(name) }
    }

    fn has_log(&self) -> bool {
        self.backend.tracker.has_log()
    }

    async fn misconfiguration(&self, requirements: &Requirements) -> Result<Option<String>> {
        if self.has_log() || !requirements.queries.is_empty() {
            self.backend.installer.misconfiguration().await
        } else {
            Ok(None)
        }
    }
}
