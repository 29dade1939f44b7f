//! What an [`Admin`] does in the database.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshline_core::backend::{Outbox, Query, SubscriberStatus};
use freshline_core::{Policy, Result};
use freshline_sql::{Computed, Database, Installation, Requirements, Settings, TableWatch};

use crate::example::example;
use crate::{Admin, Config, Secret};

pub(crate) async fn connect(config: &Config) -> Result<Option<Database>> {
    let Some(url) = &config.source.url else { return Ok(None) };
    let text = |url: &Option<Secret>| url.as_ref().map(|url| url.expose_secret().to_owned());
    let settings = Settings {
        replica_url: text(&config.source.replica_url),
        listen_url: text(&config.source.listen_url),
        namespace: config.namespace().to_owned(),
        log: config.source.log != Some(false),
        max_loads: max_loads(config),
        log_retention: config.log_retention(),
        ..Settings::new(url.expose_secret())
    };
    freshline_sql::connect(&settings).await.map(Some).map_err(|error| config.at("source.url", error))
}

/// Each load takes a connection, so the default is the database's and not the node's.
pub(crate) fn max_loads(config: &Config) -> usize {
    config.source.max_loads.unwrap_or_else(|| Settings::new("").max_loads)
}

impl Admin {
    /// The database, for looking at its tables.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) if the configuration has none.
    pub fn database(&self) -> Result<&Database> {
        self.database
            .as_ref()
            .ok_or_else(|| self.config.refuse("source.url", "is missing: this needs a database"))
    }

    /// Creates the log, triggers and subscribers that the configuration needs. It only adds:
    /// what the configuration no longer needs is listed in [`Installation::unused`].
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config), with one line for each cache, watch or subscriber that the database refuses.
    pub async fn install(&self) -> Result<Installation> {
        self.check_tolerances().await?;
        self.locate_mistakes(self.database()?.install(&self.requirements()?).await).await
    }

    /// Installs, and removes what [`install`](Self::install) would list as unused. Call it when no other
    /// service, and no older release of this one, runs with this namespace.
    ///
    /// # Errors
    ///
    /// Those of `install`.
    pub async fn install_and_prune(&self) -> Result<Installation> {
        self.check_tolerances().await?;
        let requirements = Requirements { prune: true, ..self.requirements()? };
        self.locate_mistakes(self.database()?.install(&requirements).await).await
    }

    /// What [`install_and_prune`](Self::install_and_prune) would do, as a migration. It changes nothing.
    ///
    /// # Errors
    ///
    /// Those of `install`.
    pub async fn install_and_prune_sql(&self) -> Result<String> {
        self.check_tolerances().await?;
        let requirements = Requirements { prune: true, ..self.requirements()? };
        self.locate_mistakes(self.database()?.install_sql(&requirements).await).await
    }

    /// What [`install`](Self::install) would do, as a migration with its `GRANT`s. It changes nothing.
    ///
    /// # Errors
    ///
    /// Those of `install`.
    pub async fn install_sql(&self) -> Result<String> {
        self.check_tolerances().await?;
        self.locate_mistakes(self.database()?.install_sql(&self.requirements()?).await).await
    }

    /// Removes this namespace's triggers and subscribers. The log goes with the last namespace.
    ///
    /// # Errors
    ///
    /// The database's. Calling it again removes the rest.
    pub async fn uninstall(&self) -> Result<Installation> {
        self.database()?.uninstall(self.config.namespace()).await
    }

    /// How far each installed subscriber is. Without the database's log there are none.
    ///
    #[doc = example!(node)]
    /// sqlx::query("DELETE FROM notes").execute(&pool).await?;
    /// let search = &admin.subscribers().await?[0];
    /// assert_eq!((search.name.as_str(), search.pending), ("search", 1));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database's.
    pub async fn subscribers(&self) -> Result<Vec<SubscriberStatus>> {
        match self.outbox() {
            Some(outbox) => outbox.subscribers().await,
            None => Ok(Vec::new()),
        }
    }

    /// What has been damaged since [`install`](Self::install) in a way that no read would notice, such as the trigger
    /// that prunes SQLite's log. [`check`](Self::check) fails on these too.
    ///
    /// # Errors
    ///
    /// The database's.
    pub async fn problems(&self) -> Result<Vec<String>> {
        match &self.database {
            Some(database) => database.problems().await,
            None => Ok(Vec::new()),
        }
    }

    /// What works now but needs an operator's attention, such as a change log that nothing prunes.
    /// [`check`](Self::check) reports these too.
    ///
    /// # Errors
    ///
    /// The database's.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        match &self.database {
            Some(database) => database.warnings().await,
            None => Ok(Vec::new()),
        }
    }

    /// The relay for the configuration's subscribers. It delivers while its `run` is awaited.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) if there is no subscriber.
    #[cfg(feature = "relay")]
    pub fn relay(&self) -> Result<freshline_relay::Relay> {
        let log = self.database.as_ref().and_then(Database::log);
        let Some((outbox, log)) = self.outbox().zip(log).filter(|_| !self.config.subscribers.is_empty())
        else {
            let fault = "there is no subscriber: add a [subscribers.NAME] section";
            return Err(self.config.locate(crate::Error::Config(fault.into())));
        };
        let relay = freshline_relay::Relay::new(outbox, self.config.subscribers.clone());
        Ok(relay.map_err(|error| self.config.locate(error))?.pruning(log))
    }

    /// If the database refused to install, gives each mistake in the configuration its file and line.
    async fn locate_mistakes<T>(&self, installed: Result<T>) -> Result<T> {
        let Err(refusal @ crate::Error::Config(_)) = installed else { return installed };
        let mistakes = self
            .database()?
            .check(&self.requirements()?)
            .await
            .map(|check| check.mistakes)
            .unwrap_or_default();
        let lines: Vec<_> =
            mistakes.into_iter().map(|mistake| self.config.locate(mistake).to_string()).collect();
        Err(if lines.is_empty() {
            self.config.locate(refusal)
        } else {
            crate::Error::Config(lines.join("\n"))
        })
    }

    fn outbox(&self) -> Option<Arc<dyn Outbox>> {
        self.database.as_ref()?.outbox()
    }

    pub(crate) async fn adopt_watches(&self) {
        if let Some(database) = &self.database {
            database.set_own_watches(self.watches()).await;
        }
    }

    /// While these are held, the log knows the tables that queries read with no trigger.
    pub(crate) async fn prepare_queries(&self) -> Result<Vec<Result<Arc<dyn Query>>>> {
        let Some(database) = &self.database else { return Ok(Vec::new()) };
        let mut queries = self.requirements()?.queries;
        queries.retain(|query| query.ttl_only || query.version_query.is_some());
        if queries.is_empty() { Ok(Vec::new()) } else { database.source().prepare_all(&queries).await }
    }

    fn watches(&self) -> BTreeMap<String, TableWatch> {
        let watches = self.config.watch.iter().map(|(table, watch)| {
            (table.clone(), TableWatch { by: watch.by.clone(), columns: watch.columns.clone() })
        });
        watches.collect()
    }

    /// All that the database has to know of the configuration.
    pub(crate) fn requirements(&self) -> Result<Requirements> {
        let (config, policies) = (&self.config, self.config.policies()?);
        let computed = |policy: &Policy| Computed {
            cache: policy.name().to_owned(),
            depends_on: policy.config().depends_on.clone().unwrap_or_default(),
            version_column: policy.config().version_column.clone(),
        };
        let is_computed = |policy: &&Policy| policy.config().query.is_none();
        Ok(Requirements {
            prune: false,
            namespace: config.namespace().to_owned(),
            lease: config.lease(),
            queries: policies.values().filter_map(Policy::query_spec).collect(),
            computed: policies.values().filter(is_computed).map(computed).collect(),
            watches: self.watches(),
            statements: config.statements.clone(),
            downstream: policies
                .values()
                .filter(|it| it.downstream().is_some())
                .map(|it| it.name().to_owned())
                .collect(),
            subscriptions: config.subscribers.iter().map(|(name, each)| each.subscription(name)).collect(),
        })
    }
}
