//! A node process: an application that reads and writes through one [`System`], and reports all that it sees.

mod baselines;
mod database;
mod library;
mod proxy;
mod workload;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use freshline::Tier;
use futures_util::future::try_join_all;
use tokio::sync::mpsc;

use self::baselines::{CacheAside, PubSub};
use self::database::{Database, Manner};
use self::library::Library;
use self::proxy::Proxied;
use crate::wire::{Call, Covers, Report, Start, frame, now, receive};
use crate::{Cache, Order, Reply, Row, System, Usage};

/// More than any `max_loads` in use, so that this pool is never what limits Freshline's loads.
const LOAD_CONNECTIONS: usize = 24;
const WRITE_CONNECTIONS: usize = 4;

enum Front {
    Library(Library),
    Proxy(Proxied),
    CacheAside(Box<CacheAside>),
    PubSub(Arc<PubSub>),
}

struct Node {
    system: System,
    front: Front,
    loads: Arc<Database>,
    writes: Database,
    reports: mpsc::Sender<Report>,
}

/// Obeys the orders on standard input, until it closes.
pub async fn serve() -> Result<()> {
    // A panic in any task must fail the run, and not merely thin its workload.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::exit(101);
    }));
    let mut orders = tokio::io::stdin();
    let Start { system, config, database, redis } = receive(&mut orders).await?.context("no start")?;
    let (reports, outgoing) = mpsc::channel(4096);
    std::thread::spawn(move || send(outgoing));

    let loads = Arc::new(Database::new(&database, LOAD_CONNECTIONS));
    let front = match system {
        System::Freshline | System::NoSettle => Front::Library(Library::start(&config, &loads).await?),
        System::Proxy => Front::Proxy(Proxied::start(&config, &database).await?),
        System::CacheAside => Front::CacheAside(CacheAside::new(&redis)?.into()),
        System::PubSub => Front::PubSub(PubSub::start(&redis)?),
    };
    let writes = Database::new(&database, WRITE_CONNECTIONS);
    let node = Arc::new(Node { system, front, loads, writes, reports });
    node.report(Report::Reply(Reply::Done)).await;
    while let Some(order) = receive(&mut orders).await? {
        let reply = node.obey(order).await.unwrap_or_else(|error| Reply::Failed(format!("{error:#}")));
        node.report(Report::Reply(reply)).await;
    }
    Ok(())
}

/// Writes reports to standard output, a few milliseconds' worth at a time.
fn send(mut reports: mpsc::Receiver<Report>) -> std::io::Result<()> {
    let (mut batch, mut bytes, mut output) = (Vec::new(), Vec::new(), std::io::stdout().lock());
    while reports.blocking_recv_many(&mut batch, usize::MAX) > 0 {
        bytes.clear();
        batch.drain(..).for_each(|report| bytes.append(&mut frame(&report)));
        output.write_all(&bytes)?;
        output.flush()?;
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn pick(rows: &[Row], id: i32) -> Option<Row> {
    rows.iter().find(|row| row.id == id).copied()
}

impl Node {
    async fn report(&self, report: Report) {
        self.reports.send(report).await.ok();
    }

    fn library(&self) -> Result<&Library> {
        let Front::Library(library) = &self.front else { bail!("{:?} is not Freshline", self.system) };
        Ok(library)
    }

    async fn obey(self: &Arc<Self>, order: Order) -> Result<Reply> {
        match order {
            Order::Work(workload) => workload.start(self),
            Order::Write(id) => return self.write(id, Manner::PLAIN).await,
            Order::Settle => {
                let began = now();
                self.library()?.node.settle().await?;
                self.report(Report::Returned(
                    None,
                    Call { began, returned: now(), covers: Covers::EarlierCommits },
                ))
                .await;
            }
            Order::Read(cache, id, readers) => {
                let read = |node: Arc<Self>| tokio::spawn(async move { node.read(cache, id).await });
                let reads = try_join_all(std::iter::repeat_n(self.clone(), readers).map(read)).await?;
                return Ok(Reply::Read(reads.into_iter().collect::<Result<_>>()?));
            }
            Order::ReadAll(cache, below) => {
                return self.library()?.read_all(cache, below).await.map(Reply::Read);
            }
            Order::Measure => return self.usage().map(Reply::Usage),
            Order::CountHits => {
                let Front::Proxy(proxy) = &self.front else { bail!("{:?} has no proxy", self.system) };
                return proxy.hits().map(Reply::Hits);
            }
            Order::Stop => {
                if let Front::Library(Library { node, .. }) | Front::Proxy(Proxied { node, .. }) = &self.front
                {
                    node.shutdown().await;
                }
            }
        }
        Ok(Reply::Done)
    }

    async fn read(&self, cache: Cache, id: i32) -> Result<(Option<Row>, Tier)> {
        match &self.front {
            Front::Library(library) => library.read(cache, id).await,
            Front::Proxy(proxy) => Ok((proxy.read(cache, id).await?, Tier::Source)),
            Front::CacheAside(front) => front.read(&self.loads, cache, id).await,
            Front::PubSub(front) => front.read(&self.loads, cache, id).await,
        }
    }

    async fn write(&self, id: i32, manner: Manner) -> Result<Reply> {
        let asked = now();
        let row = match &self.front {
            Front::Proxy(proxy) if !manner.outside => proxy.write(id, manner).await?,
            _ => self.writes.write(id, manner).await?,
        };
        let began = now();
        self.report(Report::Committed(row, began)).await;
        let settles = self.system == System::Freshline;
        match &self.front {
            Front::Library(library) if settles => drop(library.node.settle().await?),
            // Only the bound covers a write that went past the proxy.
            Front::Proxy(_) if manner.outside => return Ok(Reply::Done),
            Front::Library(_) | Front::Proxy(_) => {}
            Front::CacheAside(front) => front.invalidate(id).await?,
            Front::PubSub(front) => front.invalidate(id).await?,
        }
        let returned = now();
        let covers = if self.system == System::Proxy { Covers::OwnCommit } else { Covers::EarlierCommits };
        self.report(Report::Returned((!settles).then_some(id), Call { began, returned, covers })).await;
        Ok(Reply::Wrote(Duration::from_nanos(began - asked), Duration::from_nanos(returned - began)))
    }

    fn usage(&self) -> Result<Usage> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let bytes = |field: &str| -> Result<u64> {
            let line =
                status.lines().find_map(|line| line.strip_prefix(field)).context("no memory figure")?;
            Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
        };
        let files = std::fs::read_dir("/proc/self/fd")?.filter_map(|file| file.ok()?.path().read_link().ok());
        Ok(Usage {
            resident: bytes("VmRSS:")?,
            peak: bytes("VmHWM:")?,
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64,
            connections: files.filter(|file| file.to_string_lossy().starts_with("socket:")).count() as u64,
            fullest: self.library()?.node.report().caches.iter().map(|cache| cache.bytes).max().unwrap_or(0),
        })
    }
}
