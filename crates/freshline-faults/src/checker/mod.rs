//! Judges every read against what had committed, and what had been settled, before it began.
//!
//! A row's states are ordered by era and then by version. A read is *behind* if a later state than the one
//! it gave had committed before it began. Whether that was allowed depends on the cache's promise.
//!
//! When the database loses commits, a new era begins. What survived counts as committed again, in the new
//! era, so it is no longer old, and what was lost now is. No read goes unjudged.
//!
//! Every time errs toward the cache: a read's is taken before it starts, and a commit's or a settle's after
//! it returns. So no read is blamed wrongly, however the processes are scheduled.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

use crate::wire::{Call, Covers, Reads, Seen, Time};
use crate::{Cache, Row};

/// How long reads wait to be judged, for the writers' reports to arrive.
const DELAY: Time = 1_000_000_000;
const EXAMPLES: usize = 5;

/// An era and a version.
type State = (i32, i32);

#[derive(Debug, Clone, Copy)]
struct Commit {
    state: State,
    finished: Time,
}

/// The writes to one row, or to all rows at once.
#[derive(Debug, Default)]
struct Writes {
    /// By state.
    commits: Vec<Commit>,
    /// By the time that they returned.
    calls: Vec<Call>,
}

impl Writes {
    fn commit(&mut self, commit: Commit) {
        self.commits.insert(self.commits.partition_point(|other| other.state <= commit.state), commit);
    }

    /// When the first commit of a later state had finished.
    fn overtaken(&self, state: State) -> Time {
        let later = self.commits.iter().rev().take_while(|commit| commit.state > state);
        later.map(|commit| commit.finished).min().unwrap_or(Time::MAX)
    }

    /// Whether a call covered a commit of a later state, and returned before a read began. The first such commit had
    /// finished at `committed`.
    fn called_between(&self, state: State, committed: Time, read: Time) -> bool {
        let returned = &self.calls[..self.calls.partition_point(|call| call.returned < read)];
        returned.iter().rev().take_while(|call| call.returned >= committed).any(|call| match call.covers {
            Covers::EarlierCommits => call.began >= committed,
            Covers::OwnCommit => self.commits.iter().any(|it| it.finished == call.began && it.state > state),
        })
    }
}

#[derive(Debug)]
struct Era {
    began: Time,
    survivors: HashMap<i32, State>,
}

/// What the checker has counted.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// Reads that answered, from memory, from Redis and from the database.
    pub tiers: [u64; 3],
    /// Those of them that were of a strict cache.
    pub strict: u64,
    /// Those that were of a joined cache, by tier.
    pub joined: [u64; 3],
    /// Reads that gave an error.
    pub failed: u64,
    /// Commits that were reported.
    pub commits: u64,
    /// Writes that returned to their writer.
    pub returned: u64,
    /// Reported commits that a crash, a failover or a restore undid.
    pub lost: u64,
    /// Reads older than the last commit, which a bounded cache is allowed until the write returns.
    pub behind: u64,
    /// Reads older than a write that had returned.
    pub behind_returned: u64,
    /// Reads of a bounded cache that missed a commit older than its bound.
    pub behind_bound: u64,
    /// Reads of a strict cache that were behind at all.
    pub behind_strict: u64,
    /// Reads that gave another key's row, or none.
    pub wrong: u64,
    /// The longest that any answer had been out of date.
    pub oldest: Duration,
    /// The first few reads that were wrong, or behind in one of those three ways.
    pub examples: Vec<String>,
}

impl Tally {
    /// The reads that answered, and were judged.
    pub fn reads(&self) -> u64 {
        self.tiers.iter().sum()
    }

    /// Breaches of what Freshline promises with or without a settle.
    pub fn broken_unsettled(&self) -> u64 {
        self.behind_bound + self.behind_strict + self.wrong
    }

    /// Breaches of all that Freshline promises.
    pub fn broken(&self) -> u64 {
        self.broken_unsettled() + self.behind_returned
    }
}

#[derive(Debug, Default)]
pub(crate) struct Checker {
    lease: Duration,
    rows: HashMap<i32, Writes>,
    all_rows: Writes,
    /// From era 1 on.
    eras: Vec<Era>,
    waiting: VecDeque<Reads>,
    pub(crate) tally: Tally,
}

impl Checker {
    pub(crate) fn new(lease: Duration) -> Self {
        Self { lease, ..Self::default() }
    }

    pub(crate) fn committed(&mut self, row: Row, finished: Time) {
        self.tally.commits += 1;
        self.rows.entry(row.id).or_default().commit(Commit { state: (row.era, row.version), finished });
    }

    pub(crate) fn returned(&mut self, key: Option<i32>, call: Call) {
        self.tally.returned += 1;
        let calls = &mut key.map_or(&mut self.all_rows, |key| self.rows.entry(key).or_default()).calls;
        calls.insert(calls.partition_point(|other| other.returned <= call.returned), call);
    }

    pub(crate) fn next_era(&self) -> i32 {
        self.eras.len() as i32 + 1
    }

    /// From `began` on, every row is one of `survivors` or was written in the new era.
    pub(crate) fn begin_era(&mut self, survivors: &[Row], began: Time) {
        let era = self.next_era();
        for row in survivors {
            let ended = self.rows.get(&row.id).map_or(0, |writes| {
                let undone =
                    |commit: &&Commit| commit.state.0 == era - 1 && commit.state > (row.era, row.version);
                writes.commits.iter().filter(undone).count()
            });
            self.tally.lost += ended as u64;
        }
        let survivors = survivors.iter().map(|row| (row.id, (row.era, row.version))).collect();
        self.eras.push(Era { began, survivors });
        self.all_rows.commit(Commit { state: (era, 0), finished: began });
    }

    /// Takes in reads, and judges those that have waited long enough.
    pub(crate) fn read(&mut self, reads: Reads) {
        let due = reads.ended.saturating_sub(DELAY);
        self.waiting.push_back(reads);
        self.judge_until(due);
    }

    pub(crate) fn judge_until(&mut self, due: Time) {
        while let Some(reads) = self.waiting.pop_front_if(|reads| reads.ended < due) {
            self.tally.failed += u64::from(reads.failed);
            for seen in reads.seen.chunks_exact(Seen::BYTES) {
                self.judge(reads.cache, Seen::unpack(seen), reads.ended);
            }
        }
    }

    /// The latest state that `row` stood for before its read had `ended`. A later restore excuses nothing.
    fn state(&self, row: Row, ended: Time) -> State {
        let written = (row.era, row.version);
        let mut later = self.eras.iter().enumerate().skip(row.era as usize).rev();
        let kept = later.find(|(_, era)| era.began <= ended && era.survivors.get(&row.id) == Some(&written));
        kept.map_or(written, |(index, _)| (index as i32 + 1, row.version))
    }

    fn judge(&mut self, cache: Cache, seen: Seen, ended: Time) {
        let bound = cache.bound(self.lease);
        self.tally.tiers[usize::from(seen.tier)] += 1;
        self.tally.strict += u64::from(bound.is_zero());
        self.tally.joined[usize::from(seen.tier)] += u64::from(cache.is_joined());
        if seen.row.id != seen.key {
            self.tally.wrong += 1;
            return self.note(|| format!("{cache:?} gave the wrong row: {seen:?}"));
        }
        let state = self.state(seen.row, ended);
        let writes = || self.rows.get(&seen.key).into_iter().chain([&self.all_rows]);
        let overtaken = writes().map(|writes| writes.overtaken(state)).min().unwrap_or(Time::MAX);
        if overtaken >= seen.began {
            return;
        }
        let returned = writes().any(|writes| writes.called_between(state, overtaken, seen.began));
        let age = Duration::from_nanos(seen.began - overtaken);
        let tally = &mut self.tally;
        tally.behind += 1;
        tally.oldest = tally.oldest.max(age);
        tally.behind_returned += u64::from(returned);
        *(if bound.is_zero() { &mut tally.behind_strict } else { &mut tally.behind_bound }) +=
            u64::from(age > bound);
        if returned || age > bound {
            self.note(|| format!("{cache:?} was {age:?} behind (write returned: {returned}): {seen:?}"));
        }
    }

    fn note(&mut self, example: impl FnOnce() -> String) {
        if self.tally.examples.len() < EXAMPLES {
            self.tally.examples.push(example());
        }
    }
}

#[cfg(test)]
mod tests;
