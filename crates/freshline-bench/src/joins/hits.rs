//! A hit with 100 learned dependencies beside a hit with one, while other rows of the same table are written.

use std::sync::Arc;

use anyhow::{Result, ensure};
use freshline::{Cache, Freshline};
use freshline_testkit::Database;
use serde_json::Value;
use tokio::sync::Mutex;

use super::direct::Direct;
use crate::Options;
use crate::measure::{Operation, contender, interleave, rate, under_writes};
use crate::table::{Table, Target};

const PERSON: &str = "SELECT id, name FROM people WHERE id = $1";
const TEAM: &str =
    "SELECT p.id, p.name FROM members m JOIN people p ON p.id = m.person_id WHERE m.team_id = $1";
/// The teams in `teams.sql`, and so the entries of each cache.
const ENTRIES: usize = 1000;
/// So many people are in teams, and as many again are in none.
const MEMBERS: usize = 5000;

/// Reads every entry in turn, so that none is much more recently checked than another.
#[derive(Clone)]
struct ReadInTurn(Cache<i64, Arc<Value>>);

impl Operation for ReadInTurn {
    async fn run(&self, number: usize) -> Result<()> {
        ensure!(self.0.get(&((number % ENTRIES) as i64)).await?.is_some(), "a list is missing");
        Ok(())
    }
}

/// Writes the column that the entries read, in a row that none of them does.
#[derive(Clone)]
struct RenameOutsider(Arc<Mutex<Direct>>);

impl Operation for RenameOutsider {
    async fn run(&self, number: usize) -> Result<()> {
        let sql =
            format!("UPDATE people SET name = 'Name {number}' WHERE id = {}", MEMBERS + number % MEMBERS);
        self.0.lock().await.execute(&sql).await
    }
}

fn loads(node: &Freshline) -> u64 {
    node.report().caches.iter().map(|cache| cache.counts["loads"]).sum()
}

pub(super) async fn run(options: &Options, database: &Database, table: &mut Table) -> Result<()> {
    let direct = super::create(database, include_str!("teams.sql")).await?;
    let (name, writes) = (direct.name(), RenameOutsider(Arc::new(direct.into())));
    for (kind, freshness) in [("Bounded", "2s"), ("Strict", "strict")] {
        let caches =
            super::cache_toml("team", TEAM, freshness) + &super::cache_toml("person", PERSON, freshness);
        let node = super::start_node(database, &caches).await?;
        let (teams, people) = (ReadInTurn(node.query("team")?), ReadInTurn(node.query("person")?));
        for number in 0..ENTRIES {
            teams.run(number).await?;
            people.run(number).await?;
        }
        let loaded = loads(&node);
        let nanos = async |reads: &ReadInTurn| {
            anyhow::Ok(1e9 / under_writes(&writes, rate(options.run_time() / 2, 1, reads)).await?)
        };
        let [many, one] =
            interleave(options, [contender!(nanos(&teams).await), contender!(nanos(&people).await)]).await?;
        ensure!(loads(&node) == loaded, "{} of the timed reads were not hits", loads(&node) - loaded);
        let path = format!("{kind} hit with 100 learned dependencies, {name}");
        table.compare(&path, &many, ("a hit with one", &one), " ns", Target::AtMost(3.0));
        node.shutdown().await;
    }
    Ok(())
}
