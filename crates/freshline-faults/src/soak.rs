//! The soak: a modest load on ever new keys, under a transaction that stays open, with one update of every row.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use freshline_testkit::Redis;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_postgres::Client;

use crate::caches::SHELF;
use crate::table::{number, row, table};
use crate::wire::now;
use crate::{Cache, Cluster, Order, Setup, Usage, Workload};

const MIB: u64 = 1 << 20;
/// Small, so that the churn keeps the caches full.
const MAX_MEMORY: u64 = 64 << 10;
/// What a node may hold beside its caches: its code, its connections, its history, and one poll's changes.
const OVERHEAD: u64 = 128 * MIB;
const SAMPLES: u32 = 90;
/// Parts of the run, as shares of its length. The large update begins when the first ends.
const BEFORE: Range<f64> = 0.2..0.3;
const LATE: Range<f64> = 0.7..0.85;
const END: Range<f64> = 0.85..1.0;
/// Rows that nobody reads are updated too, this many a second, so that the nodes' histories fill up.
const SWEPT: i32 = 500;

/// How long and how large a soak is.
#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// Its length. Histories take about ten minutes to fill, so a much shorter soak cannot level off.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=600))]
    pub minutes: u32,
    /// The rows of the table, all of which one statement updates.
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(i32).range(1..=100_000_000))]
    pub rows: i32,
}

/// One quantity over the run.
#[derive(Debug)]
struct Series {
    name: &'static str,
    /// What it is shown in.
    unit: u64,
    /// By how much it may grow, beyond a tenth, and still count as level. With none it is only reported.
    noise: Option<u64>,
    /// Each with the share of the run that had passed.
    samples: Vec<(f64, u64)>,
}

impl Series {
    fn median(&self, part: Range<f64>) -> Option<u64> {
        let mut all: Vec<u64> =
            self.samples.iter().filter(|(at, _)| part.contains(at)).map(|each| each.1).collect();
        all.sort_unstable();
        all.get(all.len() / 2).copied()
    }

    fn peak(&self) -> u64 {
        self.samples.iter().map(|(_, value)| *value).max().unwrap_or(0)
    }

    fn is_level(&self) -> Option<bool> {
        let (noise, parts) = (self.noise?, self.median(LATE).zip(self.median(END)));
        Some(parts.is_some_and(|(late, end)| end <= late + late / 10 + noise))
    }

    fn row(&self) -> Vec<String> {
        let show = |value: u64| match self.unit {
            1 => number(value),
            unit => format!("{:.1}", value as f64 / unit as f64),
        };
        let values = [self.median(BEFORE), Some(self.peak()), self.median(LATE), self.median(END)];
        let level = self.is_level().map_or("not judged", |level| if level { "yes" } else { "no" });
        row(
            self.name,
            values.map(|value| value.map_or("none".into(), show)).into_iter().chain([level.into()]),
        )
    }
}

/// In the order of [`sample`].
fn series() -> [Series; 8] {
    let all = [
        ("Node memory, MiB", MIB, Some(MIB)),
        ("Fullest cache, KiB", 1 << 10, Some(MAX_MEMORY / 4)),
        ("Node tasks", 1, Some(10)),
        ("Node connections", 1, Some(4)),
        ("Database sessions", 1, Some(8)),
        ("Redis memory, MiB", MIB, Some(MIB)),
        ("Log, live rows", 1, Some(10 * SWEPT as u64)),
        // The open transaction keeps vacuum from reclaiming any row, of this table or another.
        ("Log on disk, MiB", MIB, None),
    ];
    all.map(|(name, unit, noise)| Series { name, unit, noise, samples: Vec::new() })
}

async fn usages(cluster: &mut Cluster) -> Result<Vec<Usage>> {
    futures_util::future::try_join_all(cluster.nodes.iter_mut().map(|node| node.usage())).await
}

/// Of the nodes' figures, the highest.
async fn sample(cluster: &mut Cluster, redis: &Redis, client: &Client) -> Result<[u64; 8]> {
    let usages = usages(cluster).await?;
    let most = |figure: fn(&Usage) -> u64| usages.iter().map(figure).max().unwrap_or(0);
    let sql = "SELECT (SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'), count(*),
                 pg_total_relation_size('freshline.freshline_log') FROM freshline.freshline_log";
    let database = client.query_one(sql, &[]).await?;
    let [sessions, rows, bytes] = [0, 1, 2].map(|column| database.get::<_, i64>(column) as u64);
    let (resident, fullest) = (most(|usage| usage.resident), most(|usage| usage.fullest));
    let (tasks, connections) = (most(|usage| usage.tasks), most(|usage| usage.connections));
    Ok([
        resident,
        fullest,
        tasks,
        connections,
        sessions,
        redis.info("used_memory").await.parse()?,
        rows,
        bytes,
    ])
}

/// Updates `rows`, some each second and round and round.
async fn sweep(client: &Client, rows: Range<i32>) -> Result<()> {
    let sql = "UPDATE items SET version = version + 1 WHERE id >= $1 AND id < $1 + $2";
    for first in rows.step_by(SWEPT as usize).cycle() {
        client.execute(sql, &[&first, &SWEPT]).await?;
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Runs the soak. Gives its report, and the reasons why it failed.
pub async fn soak(program: &Path, options: &Options) -> Result<(String, Vec<String>)> {
    let (length, rows) = (Duration::from_secs(u64::from(options.minutes) * 60), options.rows);
    let (tick, write_every) = (Duration::from_millis(500), Duration::from_millis(500));
    let workload = Workload { seed: 1, readers: 3, tick, burst: 32, write_every, shelves: 4, churn: 1.0 };
    let read = workload.rows(length * 2);
    ensure!(rows >= 2 * read, "a soak of this length needs --rows {} or more", 2 * read);
    let setup =
        Setup { rows, max_memory: MAX_MEMORY, proxied: false, ..Setup::new(program, Duration::from_secs(2)) };
    let redis = Redis::start().await;
    let mut cluster = Cluster::start(setup, &redis).await?;
    let (postgres, checker) = (&cluster.postgres, cluster.checker.clone());
    let (open, writer, sampler) = tokio::join!(postgres.client(), postgres.client(), postgres.client());
    open.batch_execute(&format!("BEGIN; INSERT INTO items VALUES ({rows}, {})", rows / SHELF)).await?;
    cluster.work(workload).await?;

    let (began, mut series, mut update) = (Instant::now(), series(), None);
    let writing = async {
        tokio::time::timeout(length.mul_f64(BEFORE.end), sweep(&writer, read..rows))
            .await
            .unwrap_or(Ok(()))?;
        let began = Instant::now();
        // One transaction raises every row, and the copies that the workload reads.
        let raise = format!(
            "UPDATE items SET era = 1, version = version + 1;
             UPDATE copies SET era = i.era, version = i.version FROM items i WHERE i.copy_id = copies.id AND i.id < {read}"
        );
        writer.batch_execute(&raise).await?;
        checker.lock().begin_era(&[], now());
        update = Some(began.elapsed());
        sweep(&writer, read..rows).await
    };
    let sampling = async {
        let mut ticks = interval(length / SAMPLES);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while began.elapsed() < length {
            ticks.tick().await;
            let (at, values) = (began.elapsed(), sample(&mut cluster, &redis, &sampler).await?);
            eprintln!("{} s: {values:?}", at.as_secs());
            series
                .iter_mut()
                .zip(values)
                .for_each(|(one, value)| one.samples.push((at.div_duration_f64(length), value)));
        }
        anyhow::Ok(())
    };
    tokio::select! { ended = writing => ended, ended = sampling => ended }?;
    let update = update.context("the large update did not end in time: raise --minutes, or lower --rows")?;

    let seen_before = count_holders(&mut cluster, rows).await?;
    open.batch_execute("COMMIT").await?;
    cluster.nodes[0].ask(Order::Settle).await?;
    let seen_after = count_holders(&mut cluster, rows).await?;
    let peak = usages(&mut cluster).await?.iter().map(|usage| usage.peak).max().unwrap_or(0);
    let limit = Cache::WORKED.len() as u64 * MAX_MEMORY + OVERHEAD;
    let tally = cluster.finish().await?;

    let growing = series.iter().filter(|one| one.is_level() == Some(false));
    let mut failures: Vec<_> = growing.map(|one| format!("{} did not level off", one.name)).collect();
    let checks = [
        (tally.broken() > 0, format!("broken promises, such as:\n  {}", tally.examples.join("\n  "))),
        (tally.tiers[0] * 2 <= tally.reads(), "most reads did not come from memory".into()),
        (series[1].peak() > MAX_MEMORY, "a cache outgrew its max_memory".into()),
        (peak > limit, "a node outgrew its memory limit".into()),
        ((seen_before, seen_after) != (0, 3), "the open transaction's row was seen early, or missed".into()),
    ];
    failures.extend(checks.into_iter().filter(|(failed, _)| *failed).map(|(_, why)| why));

    let minutes = |part: Range<f64>| {
        format!(
            "Minutes {:.1}-{:.1}",
            part.start * f64::from(options.minutes),
            part.end * f64::from(options.minutes)
        )
    };
    let heading = row("", [minutes(BEFORE), "Peak".into(), minutes(LATE), minutes(END), "Level".into()]);
    let totals = [
        row("", ["Total".into()]),
        row("Reads judged", [number(tally.reads())]),
        row("From memory", [number(tally.tiers[0])]),
        row("Reads that failed", [number(tally.failed)]),
        row("Broken promises", [number(tally.broken())]),
        row("Settled writes", [number(tally.returned)]),
        row(&format!("Update of {} rows", number(rows as u64)), [format!("{} s", update.as_secs())]),
        row("Most memory that a node ever held", [format!("{} of {} MiB", peak / MIB, limit / MIB)]),
        row("Nodes that saw the open transaction's row once settled", [format!("{seen_after} of 3")]),
    ];
    let levels: Vec<_> = [heading].into_iter().chain(series.iter().map(Series::row)).collect();
    Ok((format!("{}\n{}", table(&levels), table(&totals)), failures))
}

/// How many nodes find the row `id`.
async fn count_holders(cluster: &mut Cluster, id: i32) -> Result<usize> {
    let mut holders = 0;
    for node in &mut cluster.nodes {
        holders += usize::from(node.read(Order::Read(Cache::Item, id, 1)).await?[0].0.is_some());
    }
    Ok(holders)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_level(value: impl Fn(u64) -> u64) -> Option<bool> {
        let samples = (0..100).map(|step| (step as f64 / 100.0, value(step))).collect();
        Series { name: "", unit: 1, noise: Some(10), samples }.is_level()
    }

    #[test]
    fn steady_growth_is_not_level_but_a_plateau_with_a_spike_is() {
        assert_eq!(is_level(|step| 1000 + step * 100), Some(false));
        assert_eq!(is_level(|step| if step == 95 { 90_000 } else { step.min(50) * 100 }), Some(true));
    }
}
