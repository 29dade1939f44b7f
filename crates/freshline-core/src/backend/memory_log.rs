//! The change log of a node that has neither a database nor Redis.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use async_trait::async_trait;

use super::{Change, Columns, Invalidation, Log, NodeId, Operations, Origin, Poll, Position, Record};
use crate::runtime::sync::{AtomicU64, Mutex};
use crate::{Result, limits};

const MOST_RECORDS: usize = 1000;
const MOST_QUESTIONS: usize = 100;

/// The change log of one process. It holds what the application invalidates.
#[derive(Debug)]
pub struct MemoryLog {
    epoch: u64,
    /// The last commit. Written under the lock, and read without it on every hit.
    last: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    changes: VecDeque<Change>,
    /// The last commit of which anything was dropped.
    pruned: u64,
    /// The last commit when `prune` was last called: every node has had seconds to read it.
    prunable: u64,
    records: VecDeque<Record>,
    answers: VecDeque<(String, BTreeMap<NodeId, String>)>,
}

impl State {
    fn drop_through(&mut self, commit: u64) {
        self.changes.drain(..self.changes.partition_point(|change| *change.commits.end() <= commit));
        self.pruned = self.pruned.max(commit);
    }
}

impl Default for MemoryLog {
    fn default() -> Self {
        Self { epoch: fastrand::u64(..), last: AtomicU64::new(0), state: Mutex::default() }
    }
}

#[async_trait]
impl Log for MemoryLog {
    async fn poll(&self, from: Option<&Position>, _: Option<NodeId>) -> Result<Poll> {
        let state = self.state.lock();
        let last = self.last.load(Ordering::Acquire);
        let (floor, position) =
            (Position::after(self.epoch, state.pruned), Position::after(self.epoch, last));
        let from = from.filter(|from| from.reaches(&floor) && position.reaches(from));
        let horizon = from.unwrap_or(&floor).horizon;
        let start = state.changes.partition_point(|change| *change.commits.end() < horizon);
        Ok(Poll {
            position,
            floor: from.is_none().then_some(floor),
            changes: state.changes.range(start..).cloned().collect(),
            cursor: last,
            ..Poll::default()
        })
    }

    fn is_local(&self) -> bool {
        true
    }

    fn cursor(&self) -> Option<u64> {
        Some(self.last.load(Ordering::Acquire))
    }

    async fn position(&self) -> Result<Position> {
        Ok(Position::after(self.epoch, self.last.load(Ordering::Acquire)))
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        let at = SystemTime::now();
        let mut state = self.state.lock();
        let commit = self.last.load(Ordering::Acquire) + 1;
        state.changes.extend(invalidations.iter().map(|Invalidation { tag, version }| Change {
            tag: tag.clone(),
            columns: Columns::ALL,
            version: *version,
            commits: commit..=commit,
            at: Some(at),
        }));
        if let Some(excess) = state.changes.len().checked_sub(limits::POLL_CHANGES + 1) {
            let through = *state.changes[excess].commits.end();
            state.drop_through(through);
        }
        if let Origin::Operator { actor, reason } = origin {
            let tags = invalidations.iter().map(|invalidation| invalidation.tag.clone()).collect();
            state.records.push_front(Record { at, actor: actor.clone(), reason: reason.clone(), tags });
            state.records.truncate(MOST_RECORDS);
        }
        self.last.store(commit, Ordering::Release);
        Ok(())
    }

    async fn prune(&self) -> Result<()> {
        let mut state = self.state.lock();
        let through = std::mem::replace(&mut state.prunable, self.last.load(Ordering::Acquire));
        state.drop_through(through);
        Ok(())
    }

    fn operations(&self) -> &dyn Operations {
        self
    }
}

#[async_trait]
impl Operations for MemoryLog {
    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        Ok(self.state.lock().records.iter().take(limit).cloned().collect())
    }

    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let answers = &mut self.state.lock().answers;
        match answers.iter_mut().find(|(asked, _)| asked == question) {
            Some((_, by_node)) => drop(by_node.insert(node, text.to_owned())),
            None => answers.push_front((question.to_owned(), BTreeMap::from([(node, text.to_owned())]))),
        }
        answers.truncate(MOST_QUESTIONS);
        Ok(())
    }

    async fn replies(&self, question: &str) -> Result<Vec<String>> {
        let state = self.state.lock();
        let asked = state.answers.iter().filter(|(asked, _)| asked == question);
        Ok(asked.flat_map(|(_, by_node)| by_node.values().cloned()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tag;

    async fn append(log: &MemoryLog, tags: usize) -> Position {
        let tag = Invalidation { tag: Tag::table("notes"), version: None };
        log.append(&vec![tag; tags], &Origin::Application).await.unwrap();
        log.position().await.unwrap()
    }

    #[tokio::test]
    async fn a_follower_that_pruning_or_the_limit_left_behind_is_told_of_the_gap() {
        for by_pruning in [true, false] {
            let log = MemoryLog::default();
            let (behind, level) = (append(&log, 1).await, append(&log, 1).await);
            if by_pruning {
                log.prune().await.unwrap();
                assert_eq!(log.poll(Some(&behind), None).await.unwrap().floor, None);
                log.prune().await.unwrap();
            }
            let added = if by_pruning { 1 } else { limits::POLL_CHANGES };
            append(&log, added).await;
            assert_eq!(log.poll(Some(&behind), None).await.unwrap().floor, Some(level.clone()));
            let poll = log.poll(Some(&level), None).await.unwrap();
            assert_eq!((poll.floor, poll.changes.len(), Some(poll.cursor)), (None, added, log.cursor()));
        }
    }
}
