//! The servers, the proxies and the node processes of one run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use freshline::{Config, Freshline, StatementsConfig, Tier};
use freshline_testkit::{Postgres, Proxy, Redis};
use parking_lot::Mutex;

use crate::caches::{SHELF, TTL};
use crate::checker::Checker;
use crate::wire::{Start, Time};
use crate::{Cache, Hits, Order, Process, System, Tally, Workload};

pub(crate) const NODES: usize = 3;

/// What a [`Cluster`] is made of.
#[derive(Debug, Clone)]
pub struct Setup {
    /// This crate's binary, which runs the nodes.
    pub program: PathBuf,
    /// What the nodes read through.
    pub system: System,
    /// The rows in the table.
    pub rows: i32,
    /// The lease. The caches' bounds and the faults' lengths are multiples of it.
    pub lease: Duration,
    /// Each node's `max_loads`.
    pub max_loads: usize,
    /// Each cache's `max_memory`.
    pub max_memory: u64,
    /// Whether there is a streaming replica, which query caches load from.
    pub replica: bool,
    /// Whether nodes reach the servers through their proxies.
    pub proxied: bool,
}

impl Setup {
    /// Freshline on a small table, behind proxies, with no replica.
    pub fn new(program: impl Into<PathBuf>, lease: Duration) -> Self {
        let (program, system) = (program.into(), System::Freshline);
        Self {
            program,
            system,
            rows: 64,
            lease,
            max_loads: 8,
            max_memory: 64 << 20,
            replica: false,
            proxied: true,
        }
    }

    fn config(&self, database: &str) -> Config {
        let mut config = Config::default();
        config.source.url = Some(freshline::Secret::from(database));
        config.source.lease = Some(self.lease.into());
        config.source.log_retention = Some((self.lease * 15).into());
        config.source.max_loads = Some(self.max_loads);
        if self.system == System::Proxy {
            config.statements = Some(StatementsConfig {
                tables: Some(vec!["public.*".into()]),
                freshness: Some(Cache::Joined.bound(self.lease).into()),
                ttl: Some(TTL.into()),
                shared: Some(true),
                ..StatementsConfig::default()
            });
            return config;
        }
        let caches = Cache::WORKED.into_iter().chain(Cache::COUNTED);
        config.caches =
            caches.map(|cache| (cache.name(), cache.config(self.lease, self.max_memory))).collect();
        config
    }
}

/// One node's ways to the servers.
#[derive(Debug)]
pub(crate) struct Links {
    pub(crate) primary: Proxy,
    pub(crate) replica: Proxy,
    pub(crate) redis: Proxy,
}

/// Three nodes and their database. Redis stands apart, since its faults run at the same time as theirs.
#[derive(Debug)]
pub struct Cluster {
    /// The node processes. They come first, so that they end before the servers do.
    pub nodes: Vec<Process>,
    pub(crate) links: Vec<Links>,
    pub(crate) replica: Option<Postgres>,
    /// The primary.
    pub postgres: Postgres,
    pub(crate) checker: Arc<Mutex<Checker>>,
    pub(crate) setup: Setup,
    starts: Vec<Start>,
    workload: Option<Workload>,
    /// What the proxies of the nodes that have ended had counted.
    hits: Hits,
}

impl Cluster {
    /// Starts PostgreSQL, fills the table, installs the triggers, and starts three idle nodes.
    pub async fn start(setup: Setup, redis: &Redis) -> Result<Self> {
        let postgres = Postgres::start_with(&["max_connections=300", "max_wal_size=1GB"]).await;
        let schema = include_str!("schema.sql").replace("{shelf}", &SHELF.to_string());
        postgres.execute(&schema.replace("{rows}", &setup.rows.to_string())).await;
        if matches!(setup.system, System::Freshline | System::Proxy | System::NoSettle) {
            Freshline::builder().config(setup.config(&postgres.url())).admin().await?.install().await?;
        }
        let replica = if setup.replica { Some(postgres.replica().await) } else { None };

        let (mut links, mut starts) = (Vec::new(), Vec::new());
        for _ in 0..NODES {
            let link = Links {
                primary: Proxy::start(postgres.port()).await,
                replica: Proxy::start(replica.as_ref().unwrap_or(&postgres).port()).await,
                redis: Proxy::start(redis.port()).await,
            };
            let way = |proxy: &Proxy, url: String| if setup.proxied { proxy.url(&url) } else { url };
            let (database, redis) = (way(&link.primary, postgres.url()), way(&link.redis, redis.url()));
            let mut config = setup.config(&database);
            config.shared.url = Some(freshline::Secret::from(redis.as_str()));
            config.source.replica_url =
                replica.as_ref().map(|replica| way(&link.replica, replica.url()).into());
            let config = serde_json::to_string(&config)?;
            starts.push(Start { system: setup.system, config, database, redis });
            links.push(link);
        }
        let checker = Arc::new(Mutex::new(Checker::new(setup.lease)));
        let mut cluster = Self {
            nodes: Vec::new(),
            links,
            replica,
            postgres,
            checker,
            setup,
            starts,
            workload: None,
            hits: Hits::default(),
        };
        for index in 0..NODES {
            let node = cluster.launch(index).await?;
            cluster.nodes.push(node);
        }
        Ok(cluster)
    }

    /// Starts another process on the links of node `index`, with the workload if there is one.
    pub async fn launch(&mut self, index: usize) -> Result<Process> {
        let mut node = Process::start(&self.setup.program, &self.starts[index], self.checker.clone()).await?;
        if let Some(workload) = &mut self.workload {
            node.ask(next_share(workload)).await?;
        }
        Ok(node)
    }

    /// Gives every node this workload, each with a seed of its own.
    pub async fn work(&mut self, workload: Workload) -> Result<()> {
        let workload = self.workload.insert(workload);
        for node in &mut self.nodes {
            node.ask(next_share(workload)).await?;
        }
        Ok(())
    }

    /// The proxy between node `index` and the primary.
    pub fn link(&self, index: usize) -> &Proxy {
        &self.links[index].primary
    }

    /// Stops the nodes, and judges their last reads.
    pub async fn finish(mut self) -> Result<Tally> {
        for index in 0..self.nodes.len() {
            self.collect_hits(index).await?;
            self.nodes[index].stop().await?;
        }
        let mut checker = self.checker.lock();
        checker.judge_until(Time::MAX);
        let mut tally = checker.tally.clone();
        // A read through a proxy was reported as the database's, since its client could not know better.
        for (tier, hits) in [(Tier::Memory, self.hits.memory), (Tier::Shared, self.hits.shared)] {
            let hits = hits.min(tally.tiers[Tier::Source as usize]);
            tally.tiers[Tier::Source as usize] -= hits;
            tally.tiers[tier as usize] += hits;
        }
        Ok(tally)
    }

    /// Keeps the count of a node's proxy, if it has one, before the node ends.
    pub(crate) async fn collect_hits(&mut self, index: usize) -> Result<()> {
        if self.setup.system == System::Proxy {
            let Hits { memory, shared } = self.nodes[index].hits().await?;
            self.hits.memory += memory;
            self.hits.shared += shared;
        }
        Ok(())
    }
}

fn next_share(workload: &mut Workload) -> Order {
    workload.seed = fastrand::Rng::with_seed(workload.seed).u64(..);
    Order::Work(*workload)
}
