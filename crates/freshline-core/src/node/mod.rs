//! A node: one process's caches, and its place among the others that follow the same log.

mod caches;
mod chores;
mod configured;
mod fleet;
mod gate;
mod inspect;
mod reload;
mod revisions;
mod shared_link;
mod tasks;
mod write;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::DropGuard;

use self::caches::Caches;
pub(crate) use self::configured::{Configured, Planned};
pub use self::fleet::Fleet;
pub(crate) use self::fleet::Subject;
use self::gate::Gate;
pub(crate) use self::revisions::Revision;
pub(crate) use self::shared_link::SharedLink;
pub(crate) use self::tasks::Tasks;
use crate::backend::{Log, MemoryLog, NodeId, Position, SharedTier, Source};
use crate::batcher::Batcher;
use crate::breaker::Breaker;
use crate::cache::Spawns;
use crate::clock::Moment;
use crate::follow::{Follower, Settler};
use crate::sync::Mutex;
use crate::{CacheConfig, Clock, Error, Freshness, Policy, Result};

/// What a [`Node`] is made of. The default is one process with the memory log.
#[doc(hidden)]
#[derive(Clone)]
pub struct NodeOptions {
    /// The change log.
    pub log: Arc<dyn Log>,
    /// The database of query caches.
    pub source: Option<Arc<dyn Source>>,
    /// The tier that nodes share.
    pub shared: Option<Arc<dyn SharedTier>>,
    /// Keeps this service's shared entries apart from others'.
    pub namespace: String,
    /// The configured caches.
    pub caches: BTreeMap<String, CacheConfig>,
    /// False when there is a database whose writes the log does not see. `settle` and `token` are then errors.
    pub logs_writes: bool,
    /// True when nothing would announce a change to a table, so that no cache may rely on the log for one.
    pub refuses_tables: bool,
    /// The most loads that run at once. By default 32.
    pub max_loads: usize,
    /// How often the log is polled when no read asks. By default 100 ms, and at most a quarter of the lease.
    pub poll_interval: Duration,
    /// How often a few entries of each cache are compared with the source. By default each minute.
    pub audit_interval: Option<Duration>,
    /// Where time is read.
    pub clock: Clock,
}

impl Default for NodeOptions {
    fn default() -> Self {
        Self {
            log: Arc::new(MemoryLog::default()),
            source: None,
            shared: None,
            namespace: "default".into(),
            caches: BTreeMap::new(),
            logs_writes: true,
            refuses_tables: false,
            max_loads: 32,
            poll_interval: Duration::from_millis(100),
            audit_interval: Some(Duration::from_secs(60)),
            clock: Clock::default(),
        }
    }
}

/// All that a node's caches and tasks share. They hold this, and not the [`Node`], so that it can stop.
pub(crate) struct Context {
    pub(crate) id: NodeId,
    pub(crate) namespace: String,
    pub(crate) follower: Arc<Follower>,
    pub(crate) watches_tables: bool,
    pub(crate) audits: bool,
    pub(crate) spawns: Spawns,
    pub(crate) source: Option<Arc<dyn Source>>,
    pub(crate) shared: Option<SharedLink>,
    pub(crate) replica_breaker: Breaker,
    pub(crate) gate: Gate,
    pub(crate) tasks: Tasks,
    /// Held while a loader's wait for another load is checked for a cycle.
    pub(crate) waits: Mutex<()>,
    settler: Settler,
    rounds: Arc<Batcher<(), Position>>,
    logs_writes: bool,
    refuses_tables: bool,
    caches: Mutex<Caches>,
    reloading: tokio::sync::Mutex<()>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
    started: Moment,
}

/// One process's caches, following one change log. Clones are cheap.
///
/// It stops when the last clone, and the last of its caches, is dropped.
///
/// ```
/// # use freshline_core::Tag;
/// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
/// # freshline_testkit::example(async |node, _| {
/// let titles = node.cache::<u64, String>("title").ttl(MINUTE).build()?;
/// node.invalidate([Tag::row("notes", "id", 7)]).await?;
/// node.shutdown().await;
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Node {
    context: Arc<Context>,
    _stop: Arc<DropGuard>,
}

impl Node {
    /// Checks the caches, plans their queries, and reads the log for the first time.
    ///
    /// A database that does not answer is an error. A log with no database behind it may come up later:
    /// until then reads go to their loaders. A cache that the database refuses is an alarm, and no error.
    #[doc(hidden)]
    pub async fn start(options: NodeOptions) -> Result<Self> {
        let NodeOptions { log, clock, max_loads, poll_interval, .. } = options;
        if !(1..=100_000).contains(&max_loads)
            || poll_interval.is_zero()
            || options.audit_interval == Some(Duration::ZERO)
        {
            return Err(Error::Config(
                "max_loads must be from 1 to 100000, and each interval above zero".into(),
            ));
        }
        let (tasks, follower) = (Tasks::default(), Arc::new(Follower::new(log.clone(), clock.clone())));
        let context = Arc::new(Context {
            id: NodeId(fastrand::u64(..)),
            namespace: options.namespace,
            watches_tables: log.triggers().is_some(),
            audits: options.audit_interval.is_some(),
            refuses_tables: options.refuses_tables,
            spawns: Spawns::default(),
            source: options.source,
            shared: options.shared.map(|tier| SharedLink::new(tier, clock.clone(), tasks.clone())),
            replica_breaker: Breaker::new(3),
            gate: Gate::new(max_loads),
            waits: Mutex::default(),
            settler: Settler::new(follower.clone()),
            rounds: Arc::default(),
            logs_writes: options.logs_writes,
            caches: Mutex::default(),
            reloading: tokio::sync::Mutex::default(),
            counts: Mutex::default(),
            started: clock.now(),
            follower,
            tasks,
        });
        let node = Self { _stop: Arc::new(context.tasks.stop_on_drop()), context: context.clone() };

        let policies = Policy::all(&options.caches)?;
        if policies.values().any(|policy| policy.freshness != Freshness::Strict) {
            context.follower.want_lease();
        }
        let configured = Configured::plan(&context, policies, &Configured::default()).await?;
        context.caches.lock().adopt(&context, configured)?;
        context.start_chores(poll_interval.min(Duration::from_secs(3600)), options.audit_interval);
        let started = match context.follower.barrier(context.started).await {
            Err(Error::Unavailable(_)) if !context.watches_tables => Ok(()),
            first_poll => first_poll.map(drop),
        };
        if started.is_ok() && context.follower.lacks_lease() {
            // It registers before this poll. If that fails, bounded reads take barriers.
            context.follower.catch_up().await.ok();
        }
        if let Err(error) = started {
            node.shutdown().await;
            return Err(error);
        }
        context.log_faults();
        Ok(node)
    }

    /// Stops serving, ends the loads in flight, and leaves the registry, so that no settle waits for this node.
    ///
    /// Dropping the node does the same in the background, which an exiting process does not wait for.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, names| {
    /// node.shutdown().await;
    /// assert!(names.get(&7).await.is_err());
    /// # Ok(()) });
    /// ```
    pub async fn shutdown(&self) {
        self.context.tasks.stop().await;
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.context.id)
    }
}
