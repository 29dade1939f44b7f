//! One cache. A read that is no `hit` goes through `read`, which starts or joins a `flight`; a `job` then gets the
//! value by `share` or by `load`, and lands it in `memory`.

mod answers;
mod any;
mod audit;
mod batch_size;
mod builder;
mod degrade;
pub(crate) mod envelope;
mod fill;
mod flight;
mod guard;
mod handle;
mod hit;
mod job;
mod kept;
mod load;
mod loader;
mod memory;
mod probe;
mod read;
mod request;
mod rows;
mod scope;
mod setup;
mod share;
mod spawns;
mod stats;
mod ticket;
mod transport;
mod weigh;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::any::AnyCache;
pub(crate) use self::audit::AUDIT_SAMPLE;
use self::audit::Findings;
use self::batch_size::BatchSize;
pub use self::builder::CacheBuilder;
pub use self::handle::Cache;
pub use self::loader::{Answer, Load};
use self::loader::{Loader, Probe};
use self::memory::Memory;
pub use self::request::{Reading, Request};
use self::setup::{Demand, Setup, Standing};
pub(crate) use self::setup::{cache_tag, key_name};
pub(crate) use self::spawns::Spawns;
use self::stats::{Count, Stats};
use self::transport::{Equality, Transport};
use crate::batcher::Batcher;
use crate::breaker::Breaker;
use crate::node::{Context, Planned, Tasks};
use crate::sync::Mutex;
use crate::{CacheConfig, Error, Key, Policy, Result};

/// Loads of this many keys must fail in a row to open a cache's circuit breaker.
const FAILURES_TO_OPEN: u32 = 10;

/// What a cache can hold. A hit clones it, so put a large value in an `Arc`.
///
/// Serde is how a value is weighed, audited and shared between nodes. A struct or an enum that a loader computes
/// also needs `PartialEq` to be shared, which shows that serde gave it back unchanged.
///
/// ```
/// # const MINUTE: std::time::Duration = std::time::Duration::from_secs(60);
/// # freshline_testkit::example(async |node, _| {
/// #[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct Report {
///     lines: Vec<String>,
/// }
/// let reports = node.cache::<u64, std::sync::Arc<Report>>("report").ttl(MINUTE).build()?;
/// # Ok(()) });
/// ```
pub trait Value: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Value for T {}

/// What the application's code says about a cache whose values it computes.
pub(crate) struct Code<K, V> {
    pub(crate) config: CacheConfig,
    loader: Option<Loader<K, V>>,
    prober: Option<Arc<Probe<K>>>,
    equality: Option<Equality<V>>,
}

pub(crate) struct Inner<K: Key, V: Value> {
    node: Arc<Context>,
    setup: ArcSwap<Setup>,
    memory: Memory<K, V>,
    stats: Stats,
    /// The settings from code. A query cache has none.
    coded: Option<CacheConfig>,
    loader: Option<Loader<K, V>>,
    prober: Option<Arc<Probe<K>>>,
    probes: Arc<Batcher<K, probe::Probed>>,
    breaker: Breaker,
    probe_breaker: Breaker,
    tasks: Tasks,
    transport: Transport<V>,
    batch_size: BatchSize,
    /// Whether a call has ever brought its own loader.
    is_given_loaders: AtomicBool,
    findings: Mutex<Findings>,
}

impl<K: Key, V: Value> Inner<K, V> {
    pub(crate) fn new(
        node: &Arc<Context>,
        policy: Policy,
        query: Option<Planned>,
        code: Option<Code<K, V>>,
    ) -> Result<Arc<Self>> {
        let (transport, batch_size) = match &code {
            Some(code) => (Transport::for_computed(code.equality), BatchSize::for_a_loader()),
            None => (Transport::Row, BatchSize::for_a_query()),
        };
        if node.shared.is_some() && policy.is_shared() && !transport.is_possible() {
            let value = std::any::type_name::<V>();
            tracing::warn!(
                cache = policy.name,
                "its values are not shared between nodes: derive PartialEq for {value}"
            );
        }
        let (coded, loader, prober) =
            code.map_or((None, None, None), |code| (Some(code.config), code.loader, code.prober));
        let setup = Setup::new(node, policy, query, prober.is_some(), Self::type_name(coded.is_some()))?;
        if setup.wants_lease() {
            node.follower.want_lease();
        }
        let warm = Self::warm_keys(&setup)?;
        crate::ceiling::calibrate();
        let setup = Arc::new(setup);
        let cache = Arc::new(Self {
            node: node.clone(),
            memory: Memory::new(&setup),
            setup: ArcSwap::new(setup),
            stats: Stats::default(),
            coded,
            loader,
            prober,
            probes: Arc::default(),
            breaker: Breaker::new(FAILURES_TO_OPEN),
            probe_breaker: Breaker::new(FAILURES_TO_OPEN),
            tasks: node.tasks.child(),
            transport,
            batch_size,
            is_given_loaders: AtomicBool::new(false),
            findings: Mutex::default(),
        });
        cache.warm_in_background(warm);
        Ok(cache)
    }

    /// The types that are part of a cache's definition. A query reads a key as text, whatever its type, but two
    /// loaders may mean different things by `1` and `"1"`.
    fn type_name(is_computed: bool) -> &'static str {
        if is_computed { std::any::type_name::<(K, V)>() } else { std::any::type_name::<V>() }
    }

    fn warm_keys(setup: &Setup) -> Result<Vec<K>> {
        let unfit =
            || setup.policy.blame(Error::Config("warm holds a key that does not fit the key's type".into()));
        setup.policy.warm.iter().map(|parts| K::from_parts(parts).ok_or_else(unfit)).collect()
    }

    fn warm_in_background(self: &Arc<Self>, keys: Vec<K>) {
        if !keys.is_empty() && matches!(self.setup.load().standing, Standing::InForce) {
            self.tasks.spawn(self.clone().start_warm(keys));
        }
    }

    /// What a cache starts with and did not load itself is audited at once.
    async fn start_warm(self: Arc<Self>, keys: Vec<K>) {
        if let Err(error) = self.warm(&keys).await {
            tracing::warn!(%error, "warming failed");
        }
        if self.node.audits && self.stats.total(Count::SharedHits) > 0 {
            self.compare(AUDIT_SAMPLE).await;
        }
    }

    /// Stores the keys' values without giving them to anyone, so no guard is asked.
    async fn warm(self: &Arc<Self>, keys: &[K]) -> Result<()> {
        let reads = self.read_many(keys, Demand { unguarded: true, ..Demand::STRICT }).await;
        reads.into_iter().try_for_each(|read| read.map(drop))
    }
}
