//! A whole application: a blog with joins, of whose requests 5% write, a millisecond away from its database.
//!
//! Each way of caching gets a database of its own and the same requests. Only Freshline's databases have triggers.

mod acknowledged;
mod blog;
mod rust;

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use self::blog::{Blog, Request};
use self::rust::Cache;
use crate::Options;
use crate::fixture::{self, Database, Store, statements_toml};
use crate::measure::{Samples, take_turns};
use crate::node::Script;
use crate::proxy::Proxy;
use crate::table::{Table, Target, short};

/// How many requests are under way at once. Each has a connection to the database.
const VISITORS: usize = 32;
const WRITE_SHARE: f64 = 0.05;
const STRICT: &str = "strict";
const BOUNDED: &str = "2s";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    Rust,
    Node,
}

/// A way of caching. Freshline's have a freshness.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    NoCache,
    /// Redis is on the application's machine.
    CacheAside,
    /// Redis is as far away as the database, as when several machines share it.
    DistantCacheAside,
    InProcess(&'static str),
    Proxy(&'static str),
}

impl Way {
    fn name(self) -> String {
        let promise = |freshness| if freshness == STRICT { STRICT } else { "bounded" };
        match self {
            Self::NoCache => "no cache".into(),
            Self::CacheAside => "Redis cache-aside, on the same machine".into(),
            Self::DistantCacheAside => "Redis cache-aside, beside the database".into(),
            Self::InProcess(freshness) => format!("Freshline in the process, {}", promise(freshness)),
            Self::Proxy(freshness) => format!("Freshline's proxy, {}", promise(freshness)),
        }
    }
}

/// What an application says of some requests.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Served {
    seconds: f64,
    page_millis: Vec<f64>,
    stale: usize,
}

enum Application {
    Rust(Arc<rust::Application>),
    Node(Box<Script>),
}

/// An application with its servers.
struct Site {
    application: Application,
    _proxy: Option<Proxy>,
    _redis: Option<Store>,
    database: Database,
}

impl Site {
    async fn start(options: &Options, language: Language, way: Way) -> Result<Self> {
        let delay_millis = options.delay.max(1);
        let database = Database::empty(delay_millis, true).await;
        database.create_blog().await;
        database.server.execute(include_str!("schema.sql")).await;
        let (mut proxy, mut toml, mut redis) = (None, None, None);
        match way {
            Way::Proxy(freshness) => proxy = Some(Proxy::start(&database.route, freshness).await?),
            Way::InProcess(freshness) => toml = Some(statements_toml(&database.route, freshness)),
            Way::CacheAside => redis = Some(Store::start(0).await),
            Way::DistantCacheAside => redis = Some(Store::start(delay_millis).await),
            Way::NoCache => {}
        }
        let url = proxy.as_ref().map_or(&database.route.url, |proxy| &proxy.url);
        let is_bounded = way == Way::InProcess(BOUNDED);
        let application = match language {
            Language::Rust => {
                let cache = match (&redis, &toml) {
                    (Some(redis), _) => Cache::Aside(fixture::redis_connection(&redis.route.url).await?),
                    (_, Some(toml)) if is_bounded => Cache::Bounded(fixture::node(toml).await?),
                    (_, Some(toml)) => Cache::Strict(fixture::node(toml).await?),
                    _ => Cache::None,
                };
                Application::Rust(rust::Application::start(url, cache).await?)
            }
            Language::Node => {
                let freshness = if let Way::InProcess(freshness) = way { Some(freshness) } else { None };
                let setup = json!({
                    "blog": Blog::new()?, "visitors": VISITORS, "database": url,
                    "redis": redis.as_ref().map(|redis| &redis.route.url), "freshness": freshness,
                });
                Application::Node(Script::start(options, "application", &setup).await?.into())
            }
        };
        Ok(Self { application, _proxy: proxy, _redis: redis, database })
    }

    async fn serve(&mut self, requests: &[Request]) -> Result<Served> {
        match &mut self.application {
            Application::Rust(application) => application.serve(&requests.into()).await,
            Application::Node(script) => script.ask(&requests).await,
        }
    }

    /// Serves the requests, and times all but the first third. A site is idle while the others have their turns, and a
    /// node closes idle connections, so a short run would otherwise be mostly new sessions warming up.
    async fn time(&mut self, requests: &[Request]) -> Result<Run> {
        let (lead_in, timed) = requests.split_at(requests.len() / 3);
        let lead_in = self.serve(lead_in).await?;
        let before = self.database.processor_seconds()?;
        let served = self.serve(timed).await?;
        let pages = served.page_millis.len();
        Ok(Run {
            pages: lead_in.page_millis.len() + pages,
            rate: pages as f64 / served.seconds,
            database_micros: (self.database.processor_seconds()? - before) * 1e6 / pages as f64,
            slow_millis: Samples(served.page_millis).quantile(0.99),
            stale: lead_in.stale + served.stale,
        })
    }
}

/// The figures of one timed run.
struct Run {
    /// This and `stale` count the untimed pages too.
    pages: usize,
    rate: f64,
    slow_millis: f64,
    database_micros: f64,
    stale: usize,
}

fn samples(runs: &[Run], figure: fn(&Run) -> f64) -> Samples {
    Samples(runs.iter().map(figure).collect())
}

pub(crate) async fn run(options: &Options, language: Language, table: &mut Table) -> Result<()> {
    let mut ways = vec![Way::NoCache, Way::CacheAside, Way::DistantCacheAside];
    ways.extend([Way::InProcess(BOUNDED), Way::InProcess(STRICT)]);
    if language == Language::Rust {
        ways.extend([Way::Proxy(BOUNDED), Way::Proxy(STRICT)]);
    }
    let (blog, count) = (Blog::new()?, options.millis as usize * 10);
    let mut sites = Vec::new();
    for &way in &ways {
        let mut site = Site::start(options, language, way).await?;
        // The warm-up only reads, so that every database is still the same.
        let warm_up = if way == Way::NoCache { count / 4 } else { count * 4 };
        site.serve(&blog.requests(0, warm_up, 0.0)?).await?;
        sites.push(site);
    }
    let requests =
        (1..=options.long_repeats).map(|seed| blog.requests(seed.into(), count * 3 / 2, WRITE_SHARE));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let runs = take_turns(requests.len(), sites.len(), async |repeat, site| {
        sites[site].time(&requests[repeat]).await
    })
    .await?;
    report(language, &ways, &runs, table)
}

/// The first three ways are the peers of the others.
fn report(language: Language, ways: &[Way], runs: &[Vec<Run>], table: &mut Table) -> Result<()> {
    let blog = if language == Language::Rust { "A blog in Rust" } else { "A blog in Node.js" };
    let rate = |runs| samples(runs, |run| run.rate);
    let database_micros = |runs| samples(runs, |run| run.database_micros);
    let mut summary = format!(
        "| {blog} | Pages a second | 99th percentile | The database's time for a page | Stale pages |\n\
         |---|--:|--:|--:|--:|"
    );
    for (&way, ours) in ways.iter().zip(runs) {
        let path = format!("{blog}, {}", way.name());
        if let Way::InProcess(freshness) | Way::Proxy(freshness) = way {
            let faster = if way == Way::InProcess(BOUNDED) { Target::AtLeast(2.0) } else { Target::None };
            for (peer, theirs) in [("a local Redis", &runs[1]), ("a distant Redis", &runs[2])] {
                table.compare(&format!("{path}: pages"), &rate(ours), (peer, &rate(theirs)), "/s", faster);
            }
            let lighter = if freshness == STRICT { Target::AtMost(0.2) } else { Target::None };
            let no_cache = ("no cache", &database_micros(&runs[0]));
            table.compare(
                &format!("{path}: the database's time"),
                &database_micros(ours),
                no_cache,
                " µs",
                lighter,
            );
        }
        let (stale, pages) =
            ours.iter().fold((0, 0), |(stale, pages), run| (stale + run.stale, pages + run.pages));
        let may_be_stale = matches!(way, Way::CacheAside | Way::DistantCacheAside);
        ensure!(stale == 0 || may_be_stale, "{path}: {stale} pages were stale");
        let [rate, slow, database] =
            [rate(ours), samples(ours, |run| run.slow_millis), database_micros(ours)]
                .map(|all| short(all.median()));
        summary += &format!("\n| {} | {rate} | {slow} ms | {database} µs | {stale} of {pages} |", way.name());
    }
    table.summaries.push(summary);
    Ok(())
}
