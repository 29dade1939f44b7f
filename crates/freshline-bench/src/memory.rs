//! Freshline's memory tier beside other in-process caches. Each is used through its get-or-load call, with a
//! TTL and a size limit; quick_cache, which has no TTL and checks nothing, through its plain `get`.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use freshline::{Config, Freshline, Key};
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::fixture::{self, Database, Prepared};
use crate::measure::{Operation, Samples, contender, interleave, rate, under_writes};
use crate::table::{Table, Target};
use crate::workload::{KEYS, zipf};

const HOUR: Duration = Duration::from_secs(3600);

/// A key type, and the key with each number below [`KEYS`].
trait Numbered: Key {
    fn nth(number: usize) -> &'static Self;
}

impl Numbered for u64 {
    #[inline]
    fn nth(number: usize) -> &'static Self {
        static ALL: LazyLock<Vec<u64>> = LazyLock::new(|| (0..KEYS as u64).collect());
        &ALL[number]
    }
}

impl Numbered for String {
    #[inline]
    fn nth(number: usize) -> &'static Self {
        static ALL: LazyLock<Vec<String>> =
            LazyLock::new(|| (0..KEYS).map(|id| format!("user:{id}:profile")).collect());
        &ALL[number]
    }
}

/// What a loader gives at once, and what the caller reads of it.
trait Sample: freshline::Value + PartialEq {
    fn load() -> Self;
    fn read(&self) -> u64;
}

impl Sample for u64 {
    fn load() -> Self {
        1
    }

    #[inline]
    fn read(&self) -> u64 {
        *self
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Profile {
    id: u64,
    name: String,
}

/// The value of hits. Each key has its own, so a hit also waits for the memory of a count and of a field.
type Shared = Arc<Profile>;

impl Sample for Shared {
    fn load() -> Self {
        Arc::new(Profile { id: 1, name: "Ada Lovelace".into() })
    }

    #[inline]
    fn read(&self) -> u64 {
        self.id + self.name.len() as u64
    }
}

async fn load<V: Sample>() -> Result<V, Infallible> {
    Ok(V::load())
}

/// A cache under test.
trait Peer<K>: Clone + Send + Sync + 'static {
    fn fetch(&self, key: &K) -> impl Future<Output = Result<u64>> + Send;
}

impl<K: Key, V: Sample> Peer<K> for freshline::Cache<K, V> {
    #[inline]
    async fn fetch(&self, key: &K) -> Result<u64> {
        Ok(self.get_or_load(key, |_| load::<V>()).await?.context("absent")?.read())
    }
}

impl<K: Key, V: Sample> Peer<K> for moka::future::Cache<K, V> {
    #[inline]
    async fn fetch(&self, key: &K) -> Result<u64> {
        Ok(self.get_with_by_ref(key, async { V::load() }).await.read())
    }
}

impl<K: Key, V: Sample> Peer<K> for Arc<quick_cache::sync::Cache<K, V>> {
    #[inline]
    async fn fetch(&self, key: &K) -> Result<u64> {
        let insert = || {
            let value = V::load();
            self.insert(key.clone(), value.clone());
            value
        };
        Ok(self.get(key).unwrap_or_else(insert).read())
    }
}

impl Peer<String> for amalgam::Cache<Shared> {
    async fn fetch(&self, key: &String) -> Result<u64> {
        Ok(self.get_or_set(key, |_| load::<Shared>()).await?.read())
    }
}

impl Peer<String> for hydracache::HydraCache {
    async fn fetch(&self, key: &String) -> Result<u64> {
        Ok(self.get_or_load(key, hydracache::CacheOptions::new(), load::<Shared>).await?.read())
    }
}

#[derive(Clone)]
struct Cachet(Arc<cachet::Cache<String, Shared>>);

impl Peer<String> for Cachet {
    async fn fetch(&self, key: &String) -> Result<u64> {
        Ok(self.0.get_or_insert(key, || async { Shared::load() }).await?.value().read())
    }
}

#[derive(Clone)]
struct Hits<P, K>(P, std::marker::PhantomData<K>);

impl<K: Numbered, P: Peer<K>> Hits<P, K> {
    async fn warm(peer: P) -> Result<Self> {
        for number in 0..KEYS {
            peer.fetch(K::nth(number)).await?;
        }
        Ok(Self(peer, std::marker::PhantomData))
    }
}

impl<K: Numbered, P: Peer<K>> Operation for Hits<P, K> {
    #[inline]
    async fn run(&self, number: usize) -> Result<()> {
        std::hint::black_box(self.0.fetch(K::nth(zipf(number))).await?);
        Ok(())
    }
}

/// Never the same key twice.
#[derive(Clone)]
struct Misses<P>(P);

impl<P: Peer<u64>> Operation for Misses<P> {
    async fn run(&self, number: usize) -> Result<()> {
        self.0.fetch(&(number as u64)).await.map(drop)
    }
}

fn moka<K: Key, V: Sample>(entries: usize) -> moka::future::Cache<K, V> {
    moka::future::Cache::builder().max_capacity(entries as u64).time_to_live(HOUR).build()
}

fn quick<K: Key, V: Sample>(entries: usize) -> Arc<quick_cache::sync::Cache<K, V>> {
    Arc::new(quick_cache::sync::Cache::new(entries))
}

/// A bounded cache whose entries each depend on one row.
fn ours<K: Key, V: Sample>(
    node: &Freshline,
    name: &str,
    dependency: &str,
    bytes: u64,
) -> Result<freshline::Cache<K, V>> {
    let builder = node.cache(name).max_memory(bytes).ttl(HOUR).freshness(Duration::from_secs(2));
    Ok(builder.depends_on([dependency]).build()?)
}

/// The same on the memory log, with room for `entries` integer keys.
async fn sized(entries: usize) -> Result<(Freshline, freshline::Cache<u64, u64>)> {
    let node = Freshline::builder().config(Config::parse("source.log = false")?).start().await?;
    let one = ours::<u64, u64>(&node, "one", "rows.id = $1", 1 << 20)?;
    one.fetch(&0).await?;
    let entry_bytes = node.report().caches[0].bytes;
    drop(one);
    let cache = ours(&node, "sized", "rows.id = $1", entry_bytes * entries as u64)?;
    Ok((node, cache))
}

pub(crate) async fn run(options: &Options, table: &mut Table) -> Result<()> {
    hits(options, table).await?;
    let time = options.run_time();
    let (freshline, moka) = (Misses(sized(KEYS).await?.1), Misses(moka::<u64, u64>(KEYS)));
    let [ours, theirs] = interleave(
        options,
        [contender!(rate(time, 1, &freshline).await), contender!(rate(time, 1, &moka).await)],
    )
    .await?;
    table.compare("Miss, load and evict", &ours, ("moka", &theirs), "/s", Target::AtLeast(3.0));

    let [ours, theirs] = ["freshline", "moka"].map(entry_size);
    table.state(
        "Memory per entry beyond key and value",
        &ours?,
        Some(("moka", &theirs?)),
        " B",
        Target::AtMost(120.0),
    );
    for path in &options.trace {
        hit_ratio(path, table).await.with_context(|| format!("trace {}", path.display()))?;
    }
    Ok(())
}

/// Freshline follows a real PostgreSQL, under its lease, while 500 writes a second move its history on.
/// They go to rows that are not read, so that every read is a hit for every contender.
async fn hits(options: &Options, table: &mut Table) -> Result<()> {
    let database = Database::start(options, false).await;
    database.server.execute("CREATE TABLE users (id bigint PRIMARY KEY, name text UNIQUE)").await;
    let node = fixture::node(&database.toml("[watch.users]\nby = ['id', 'name']")).await?;
    let write = Prepared::update(&database.route.url, 2, "items").await?;
    let (room, time) = (2 * KEYS, options.run_time());

    let by_integer = Hits::warm(ours::<u64, Shared>(&node, "integer", "users.id = $1", 64 << 20)?).await?;
    let by_string = Hits::warm(ours::<String, Shared>(&node, "string", "users.name = $1", 64 << 20)?).await?;
    let (moka_integer, moka_string) =
        (Hits::warm(moka::<u64, Shared>(room)).await?, Hits::warm(moka::<String, Shared>(room)).await?);
    let (quick_integer, quick_string) =
        (Hits::warm(quick::<u64, Shared>(room)).await?, Hits::warm(quick::<String, Shared>(room)).await?);
    let path = |keys, threads| {
        format!("Bounded hit, {keys} keys, {threads} thread{}", if threads > 1 { "s" } else { "" })
    };
    for threads in [1, 2] {
        let contenders = async {
            interleave(
                options,
                [
                    contender!(rate(time, threads, &by_integer).await),
                    contender!(rate(time, threads, &by_string).await),
                    contender!(rate(time, threads, &moka_integer).await),
                    contender!(rate(time, threads, &moka_string).await),
                    contender!(rate(time, threads, &quick_integer).await),
                    contender!(rate(time, threads, &quick_string).await),
                ],
            )
            .await
        };
        let [integer, string, moka_integer, moka_string, quick_integer, quick_string] =
            under_writes(&write, contenders).await?;
        let rows = [
            ("integer", &integer, ("moka", &moka_integer), 8.0),
            ("integer", &integer, ("quick_cache", &quick_integer), 0.5),
            ("string", &string, ("moka", &moka_string), 3.0),
            ("string", &string, ("quick_cache", &quick_string), 0.5),
        ];
        for (keys, ours, peer, target) in rows {
            table.compare(&path(keys, threads), ours, peer, "/s", Target::AtLeast(target));
        }
    }

    // These are only made now, because amalgam-cache keeps walking its entries in the background.
    let amalgam = amalgam::Cache::<Shared>::builder()
        .default_options(amalgam::EntryOptions::new(HOUR))
        .max_capacity(room as u64);
    let amalgam = Hits::warm(amalgam.try_build()?).await?;
    let hydra =
        Hits::warm(hydracache::HydraCache::local().max_capacity(64 << 20).default_ttl(HOUR).build()).await?;
    let cachet = cachet::Cache::builder(tick::Clock::new_tokio())
        .memory_with(|memory| memory.max_capacity(room as u64));
    let cachet = Hits::warm(Cachet(Arc::new(cachet.ttl(HOUR).build()))).await?;

    for threads in [1, 2] {
        let contenders = async {
            interleave(
                options,
                [
                    contender!(rate(time, threads, &by_string).await),
                    contender!(rate(time, threads, &amalgam).await),
                    contender!(rate(time, threads, &hydra).await),
                    contender!(rate(time, threads, &cachet).await),
                ],
            )
            .await
        };
        let [string, others @ ..] = under_writes(&write, contenders).await?;
        let others = ["amalgam-cache", "hydracache", "cachet"].into_iter().zip(&others);
        let fastest =
            others.max_by(|one, two| one.1.median().total_cmp(&two.1.median())).context("no peers")?;
        table.compare(&path("string", threads), &string, fastest, "/s", Target::AtLeast(4.0));
    }
    node.shutdown().await;
    Ok(())
}

/// Measured in a process of its own, whose heap holds nothing else.
fn entry_size(contender: &str) -> Result<Samples> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    let output = command.args(["--child", &format!("size {contender}")]).output()?;
    Ok(Samples(vec![String::from_utf8(output.stdout)?.trim().parse()?]))
}

pub(crate) async fn report_entry_size(contender: &str) -> Result<()> {
    const ENTRIES: usize = 1_000_000;
    async fn fill(peer: impl Peer<u64>) -> Result<f64> {
        let resident = || -> Result<f64> {
            let status = std::fs::read_to_string("/proc/self/status")?;
            let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
            Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
        };
        let before = resident()?;
        for key in 0..ENTRIES as u64 {
            peer.fetch(&key).await?;
        }
        Ok((resident()? - before) / ENTRIES as f64 - 2.0 * size_of::<u64>() as f64)
    }
    let room = ENTRIES * 11 / 10;
    println!(
        "{}",
        if contender == "moka" {
            fill(moka::<u64, u64>(room)).await?
        } else {
            fill(sized(room).await?.1).await?
        }
    );
    Ok(())
}

/// With room for 1% and for 10% of the trace's distinct keys.
async fn hit_ratio(path: &Path, table: &Table) -> Result<()> {
    let (text, mut numbers) = (std::fs::read_to_string(path)?, std::collections::HashMap::new());
    let number = |key| {
        let next = numbers.len() as u64;
        *numbers.entry(key).or_insert(next)
    };
    let keys: Vec<u64> = text.lines().map(number).collect();
    anyhow::ensure!(numbers.len() >= 1000, "it needs at least 1000 distinct keys, one on each line");
    for percent in [1, 10] {
        let room = numbers.len() * percent / 100;
        let ((node, freshline), moka, quick) =
            (sized(room).await?, moka::<u64, u64>(room), quick::<u64, u64>(room));
        let (mut moka_hits, mut quick_hits) = (0, 0);
        for key in &keys {
            freshline.fetch(key).await?;
            moka_hits += u64::from(!moka.entry_by_ref(key).or_insert(1).await.is_fresh());
            // Or moka would hold more than its limit until its housekeeping next runs.
            moka.run_pending_tasks().await;
            quick_hits += u64::from(quick.contains_key(key));
            quick.fetch(key).await?;
        }
        let share = |hits: u64| Samples(vec![(1000.0 * hits as f64 / keys.len() as f64).round() / 10.0]);
        let (name, best) = if moka_hits > quick_hits {
            ("moka", share(moka_hits))
        } else {
            ("quick_cache", share(quick_hits))
        };
        let trace = path.file_stem().unwrap_or_default().display();
        let ours = share(node.report().caches[0].reads["hit-current"]);
        let target = Target::AtLeast(((best.median() - 1.0) * 10.0).round() / 10.0);
        table.state(
            &format!("Hit ratio, {trace}, room for {percent}%"),
            &ours,
            Some((name, &best)),
            "%",
            target,
        );
    }
    Ok(())
}
