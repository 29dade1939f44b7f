//! Times each path of Freshline beside its peers, in one run, on servers that it starts on loopback.

mod application;
mod chart;
mod client;
mod command;
mod fixture;
mod growth;
mod joins;
mod link;
mod measure;
mod memory;
mod node;
mod proxy;
mod reads;
mod relay;
mod scope;
mod select;
mod server;
mod settle;
mod shared;
mod table;
mod workload;
mod writes;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::application::Language;
use crate::table::Table;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    /// A blog in Rust at a millisecond from its database: with no cache, Redis cache-aside, the library and the proxy.
    /// Each run times ten requests for each of `--millis`.
    Application,
    /// The same blog in Node.js: with no cache, Redis cache-aside and the package.
    NodeApplication,
    /// Hits in Node.js, beside cache-manager and bentocache.
    NodeHits,
    /// Hits, misses, memory per entry and hit ratios, beside other in-process caches.
    Memory,
    /// Reads in front of PostgreSQL and SQLite, beside direct queries and Redis cache-aside.
    Reads,
    /// The hits that everyday joins keep, beside an ideal cache. It times nothing, so a debug build will do.
    JoinHits,
    /// What a join's learned dependencies add to the time of a miss and of a hit.
    JoinTimes,
    /// Hits of `node.select` beside moka, and the first answer to a new statement beside the bare query.
    Select,
    /// A page of dependent strict hits in one request scope, beside the direct queries, a millisecond from the database.
    Scope,
    /// Settles, and how they and barriers grow with the fleet.
    Settle,
    /// What the triggers cost a writer.
    Writes,
    /// A read that Redis serves, beside a bare GET.
    Shared,
    /// The relay's drain, beside the writers that made its backlog.
    Relay,
    /// The HTTP and Redis-protocol servers, and an idle node.
    Server,
    /// The PostgreSQL proxy under pgbench, beside PostgreSQL, PgBouncer and pgpool-II. Each run lasts whole seconds.
    Proxy,
    /// The proxy's memory for idle clients, and while a large result streams through.
    ProxyMemory,
    /// A blog on SQLAlchemy through the proxy: its hits beside an ideal cache's, and the database's processor time.
    /// It serves ten requests for each of `--millis`.
    ProxyBlog,
    /// Each feature through each interface, at a usual size and at ten times that.
    Growth,
}

#[derive(Debug, Parser)]
#[command(about)]
struct Options {
    /// What to measure. By default, everything.
    groups: Vec<Group>,
    /// How often each contender runs, in turn with the others.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// The same for `application`, `node-application` and `proxy`, whose runs are longer.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    long_repeats: u8,
    /// How long each timed run lasts, in milliseconds.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    millis: u64,
    /// Adds this round trip, in milliseconds, to every link to PostgreSQL and Redis.
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=100))]
    delay: u64,
    /// A file with one key on each line, whose hit ratio is measured. May be repeated.
    #[arg(long)]
    trace: Vec<PathBuf>,
    /// A folder whose `schema.sql` and `seed.sql` make the blog of `proxy-blog`, in place of its own tables and rows.
    #[arg(long)]
    orm_data: Option<PathBuf>,
    /// A copy of `packages/node` in which `npm run build` and `npm run pretest` have run. By default this checkout's is built.
    #[arg(long)]
    node_package: Option<PathBuf>,
    /// Draws the ratios as an SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Adds a column with the figure that each path is meant to reach.
    #[arg(long)]
    targets: bool,
    /// Runs in a debug build, to try a benchmark out. Its times then mean nothing.
    #[arg(long)]
    allow_debug: bool,
    /// Runs as one of the benchmark's own child processes.
    #[arg(long, hide = true)]
    child: Option<String>,
}

impl Options {
    fn run_time(&self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    match options.child.as_deref().map(|role| role.split_once(' ').unwrap_or((role, ""))) {
        Some(("constant", port)) => return server::serve_constant(port.parse()?).await,
        Some((_, contender)) => return memory::report_entry_size(contender).await,
        None => {}
    }
    let timed = options.groups != [Group::JoinHits] && !options.allow_debug;
    anyhow::ensure!(!(timed && cfg!(debug_assertions)), "a debug build times nothing useful: add --release");
    let groups = if options.groups.is_empty() { Group::value_variants() } else { &options.groups };
    let mut table = Table::start(options.targets);
    for group in groups {
        match group {
            Group::Application => application::run(&options, Language::Rust, &mut table).await,
            Group::NodeApplication => application::run(&options, Language::Node, &mut table).await,
            Group::NodeHits => node::hits::run(&options, &mut table).await,
            Group::Memory => memory::run(&options, &mut table).await,
            Group::Reads => reads::run(&options, &mut table).await,
            Group::JoinHits => joins::run_shares(&table).await,
            Group::JoinTimes => joins::run_times(&options, &mut table).await,
            Group::Select => select::run(&options, &mut table).await,
            Group::Scope => scope::run(&options, &mut table).await,
            Group::Settle => settle::run(&options, &mut table).await,
            Group::Writes => writes::run(&options, &mut table).await,
            Group::Shared => shared::run(&options, &mut table).await,
            Group::Relay => relay::run(&options, &mut table).await,
            Group::Server => server::run(&options, &mut table).await,
            Group::Proxy => proxy::throughput::run(&options, &mut table).await,
            Group::ProxyMemory => proxy::memory::run(&options, &table).await,
            Group::ProxyBlog => proxy::blog::run(&options, &mut table).await,
            Group::Growth => growth::run(&options, &mut table).await,
        }?;
    }
    table.summaries.iter().for_each(|summary| println!("\n{summary}"));
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&table.bars))?;
    }
    Ok(())
}
