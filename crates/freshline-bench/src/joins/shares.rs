//! The hits that everyday joins keep under 5% writes, beside an ideal cache. Nothing here is timed.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use freshline::Outcome;
use freshline_testkit::Database;
use serde_json::Value;

use super::blog::{self, Traffic};
use crate::table::{Table, Target};

const READS_OF_EACH_QUERY: usize = 1000;
const READS_FOR_EACH_WRITE: usize = 19;

#[derive(Default)]
struct Counts {
    reads: usize,
    hits: usize,
    ideal_hits: usize,
}

impl Counts {
    fn add(&mut self, outcome: Outcome, unchanged: bool) {
        self.reads += 1;
        self.hits += usize::from(outcome == Outcome::HitCurrent);
        self.ideal_hits += usize::from(unchanged);
    }

    fn print(&self, table: &Table, path: &str, least_share: f64) {
        let percent = |hits: usize| 100.0 * hits as f64 / self.reads as f64;
        table.share(
            path,
            percent(self.hits),
            ("an ideal cache", percent(self.ideal_hits)),
            Target::AtLeast(least_share),
        );
    }
}

/// What an ideal cache holds for a key.
struct LastRead {
    answer: Value,
    writes_before: usize,
}

#[derive(Default)]
struct QueryRecord {
    counts: Counts,
    last_reads: HashMap<Vec<String>, LastRead>,
    /// How often each kind of write was the only one between a read and a needless reload.
    needless_after: BTreeMap<&'static str, usize>,
}

pub(super) async fn run(database: &Database, table: &Table) -> Result<()> {
    let mut direct = super::create(database, blog::SCHEMA).await?;
    let queries = blog::queries(blog::EVERYDAY, &direct)?;
    let (node, caches) = super::open(database, &queries).await?;
    let mut records: Vec<_> = queries.iter().map(|_| QueryRecord::default()).collect();
    let (mut traffic, mut overall, mut writes) = (Traffic::new()?, Counts::default(), Vec::new());

    for number in 0..READS_OF_EACH_QUERY * queries.len() {
        if number % READS_FOR_EACH_WRITE == 0 {
            let write = traffic.write();
            direct.execute(&write.sql).await?;
            writes.push(write.name);
        }
        let index = number % queries.len();
        let (query, record) = (&queries[index], &mut records[index]);
        let key = traffic.key(query);
        let read = caches[index].read(&super::parts(&key)).await?;
        let answer = direct.query(&query.sql, &key).await?;
        ensure!(
            read.value().is_some_and(|value| **value == answer),
            "\"{}\" gave {read:?} for {key:?}, but {} gives {answer}",
            query.name,
            direct.name()
        );

        let unchanged = record.last_reads.get(&key).filter(|last| last.answer == answer);
        record.counts.add(read.outcome(), unchanged.is_some());
        overall.add(read.outcome(), unchanged.is_some());
        if let Some(last) = unchanged
            && read.outcome() != Outcome::HitCurrent
            && let [only] = writes[last.writes_before..]
        {
            *record.needless_after.entry(only).or_default() += 1;
        }
        record.last_reads.insert(key, LastRead { answer, writes_before: writes.len() });
    }

    for (query, record) in queries.iter().zip(&records) {
        record.counts.print(table, &format!("Hits, {}: {}", direct.name(), query.name), 80.0);
    }
    overall.print(table, &format!("Hits, {}: all queries", direct.name()), 95.0);
    for (query, record) in
        queries.iter().zip(&records).filter(|(_, record)| !record.needless_after.is_empty())
    {
        eprintln!("{} was reloaded needlessly after {:?}", query.name, record.needless_after);
    }
    node.shutdown().await;
    Ok(())
}
