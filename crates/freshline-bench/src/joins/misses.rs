//! The time of a miss, which also learns the entry's dependencies, beside the bare query.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use freshline::Tier;
use freshline_testkit::Database;
use tokio::sync::Mutex;

use super::blog::{self, Traffic};
use crate::Options;
use crate::measure::{Samples, contender, interleave, millis};
use crate::table::{Table, Target};

const DRAWS: usize = 30;
/// There are many queries, so each gets this fraction of the usual run.
const SHORTER: u32 = 15;

pub(super) async fn run(options: &Options, database: &Database, table: &mut Table) -> Result<()> {
    let direct = super::create(database, blog::SCHEMA).await?;
    let mut queries = blog::queries(blog::EVERYDAY, &direct)?;
    queries.extend(blog::queries(blog::LARGE, &direct)?);
    let (node, caches) = super::open(database, &queries).await?;
    let (name, direct) = (direct.name(), Mutex::new(direct));
    let (mut traffic, time) = (Traffic::new()?, options.run_time() / SHORTER);

    for (query, cache) in queries.iter().zip(&caches) {
        let keys: BTreeSet<_> = (0..DRAWS).map(|_| traffic.key(query)).collect();
        let missing = async |times: &mut Samples| {
            cache.invalidate_all().await?;
            for key in keys.iter().map(|key| super::parts(key)) {
                let miss = async {
                    ensure!(cache.read(&key).await?.tier() == Tier::Source, "{key} was not loaded");
                    Ok(())
                };
                times.0.push(millis(miss).await?);
            }
            Ok(())
        };
        let querying = async |times: &mut Samples| {
            let mut direct = direct.lock().await;
            for key in &keys {
                times.0.push(millis(direct.query(&query.sql, key)).await?);
            }
            Ok(())
        };
        let [ours, theirs] = interleave(
            options,
            [
                contender!(median_micros(time, &missing).await),
                contender!(median_micros(time, &querying).await),
            ],
        )
        .await?;

        let mut rows = Samples::default();
        for key in &keys {
            let answer = direct.lock().await.query(&query.sql, key).await?;
            rows.0.push(answer.as_array().map_or(0, Vec::len) as f64);
        }
        let path = format!("Miss, {name}: {} (rows: {})", query.name, rows.median());
        table.compare(&path, &ours, ("the bare query", &theirs), " µs", Target::AtMost(2.0));
    }
    node.shutdown().await;
    Ok(())
}

/// Repeats a round, which notes each of its reads in milliseconds, until `time` has passed.
async fn median_micros(time: Duration, round: &impl AsyncFn(&mut Samples) -> Result<()>) -> Result<f64> {
    let (began, mut times) = (Instant::now(), Samples::default());
    while times.0.is_empty() || began.elapsed() < time {
        round(&mut times).await?;
    }
    Ok(times.median() * 1e3)
}
