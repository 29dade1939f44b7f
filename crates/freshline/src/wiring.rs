//! Chooses the back ends that a configuration asks for.

use std::sync::Arc;

use freshline_core::backend::{Log, SharedTier};
use freshline_core::{CacheConfig, Json, Node, NodeOptions, Parts, Result};

use crate::builder::Overrides;
use crate::{Admin, Config};

/// Redis, as the shared tier and as a change log.
type Redis = (Arc<dyn SharedTier>, Arc<dyn Log>);

impl Admin {
    pub(crate) async fn connect(config: Config, overrides: Overrides) -> Result<Self> {
        let config = overrides.apply(config)?;
        #[cfg(not(feature = "sql"))]
        if let Some(url) = &config.source.url {
            let is_sqlite = url.expose_secret().trim().to_lowercase().starts_with("sqlite");
            return Err(not_built(&config, "source.url", if is_sqlite { "sqlite" } else { "postgres" }));
        }
        Ok(Self {
            #[cfg(feature = "sql")]
            database: crate::database::connect(&config).await?,
            #[cfg(feature = "sql")]
            followed: Arc::default(),
            config: Arc::new(config),
            overrides: Arc::new(overrides),
        })
    }

    /// Refuses a configuration that the database, as it is installed, cannot serve.
    pub(crate) async fn verify(&self) -> Result<()> {
        #[cfg(feature = "sql")]
        if let Some(database) = &self.database {
            self.check_tolerances().await?;
            database.verify(&self.requirements()?).await.map_err(|error| self.config.locate(error))?;
        }
        Ok(())
    }

    /// A connection's log keeps the schema that one node has seen, so a second node connects anew.
    pub(crate) async fn for_a_node(&self) -> Result<Self> {
        #[cfg(feature = "sql")]
        if self.followed.swap(true, std::sync::atomic::Ordering::Relaxed) {
            let database = crate::database::connect(&self.config).await?;
            return Ok(Self { database, followed: Arc::new(true.into()), ..self.clone() });
        }
        Ok(self.clone())
    }

    /// Whether there is no database, and the application has not said that it announces changes to tables itself.
    pub(crate) fn forgets_tables(&self) -> bool {
        self.config.source.url.is_none() && self.config.source.log != Some(false)
    }

    /// The log is the database's, or else Redis's, or else the process's own.
    pub(crate) fn wire(&self, redis: Option<Redis>) -> NodeOptions {
        let (source, usual) = (&self.config.source, NodeOptions::default());
        let (shared, redis_log) = redis.unzip();
        let options = NodeOptions {
            log: redis_log.unwrap_or(usual.log),
            shared,
            namespace: self.config.namespace().to_owned(),
            caches: self.config.caches.clone(),
            statements: self.config.statements.clone(),
            logs_writes: source.log != Some(false),
            refuses_tables: self.forgets_tables(),
            max_loads: source.max_loads.unwrap_or(usual.max_loads),
            poll_interval: source.poll_interval.map_or(usual.poll_interval, |span| span.0),
            ..usual
        };
        #[cfg(feature = "sql")]
        if let Some(database) = &self.database {
            let (log, max_loads) =
                (database.log().unwrap_or(options.log), crate::database::max_loads(&self.config));
            return NodeOptions { log, source: Some(database.source()), max_loads, ..options };
        }
        options
    }

    #[cfg(feature = "redis")]
    pub(crate) async fn redis(&self) -> Result<Option<Redis>> {
        let config = &self.config;
        let Some(url) = &config.shared.url else { return Ok(None) };
        let (lease, retention) = (config.lease(), config.log_retention());
        let redis = freshline_redis::connect(
            url.expose_secret(),
            config.namespace(),
            lease,
            retention,
            config.shared.required,
        );
        let redis = redis.await.map_err(|error| config.at("shared.url", error))?;
        Ok(Some((redis.tier(), redis.log())))
    }

    #[cfg(not(feature = "redis"))]
    pub(crate) async fn redis(&self) -> Result<Option<Redis>> {
        self.config
            .shared
            .url
            .as_ref()
            .map_or(Ok(None), |_| Err(not_built(&self.config, "shared.url", "redis")))
    }
}

/// Opens a configured cache of either kind, as a server does.
pub(crate) fn open(
    node: &Node,
    name: &str,
    cache: &CacheConfig,
) -> Result<freshline_core::Cache<Parts, Json>> {
    if cache.query.is_some() { node.query(name) } else { node.cache(name).build() }
}

#[cfg(not(all(feature = "sql", feature = "redis")))]
fn not_built(config: &Config, path: &str, feature: &str) -> freshline_core::Error {
    config.refuse(
        path,
        &format!("needs a driver that this build lacks: turn on freshline's feature {feature:?}"),
    )
}
