use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use async_trait::async_trait;

use super::{Change, Columns, Invalidation, Log, NodeId, Operations, Origin, Poll, Position, Record};
use crate::sync::{AtomicU64, Mutex};
use crate::{Result, limits};

const KEPT_RECORDS: usize = 1000;
const KEPT_ANSWERS: usize = 100;

/// The change log of one process. It holds what the application invalidates.
#[derive(Debug)]
pub struct MemoryLog {
    epoch: u64,
    /// The last commit. Written under the lock, and read without it on every hit.
    last: AtomicU64,
    kept: Mutex<Kept>,
}

#[derive(Debug, Default)]
struct Kept {
    changes: VecDeque<Change>,
    /// The last commit of which anything was dropped.
    pruned: u64,
    /// The last commit when `prune` was last called: every node has had seconds to read it.
    prunable: u64,
    records: VecDeque<Record>,
    answers: VecDeque<(String, BTreeMap<NodeId, String>)>,
}

impl Kept {
    fn drop_through(&mut self, commit: u64) {
        self.changes.drain(..self.changes.partition_point(|change| *change.commits.end() <= commit));
        self.pruned = self.pruned.max(commit);
    }
}

impl Default for MemoryLog {
    fn default() -> Self {
        Self { epoch: fastrand::u64(..), last: AtomicU64::new(0), kept: Mutex::default() }
    }
}

#[async_trait]
impl Log for MemoryLog {
    async fn poll(&self, from: Option<&Position>, _: Option<NodeId>) -> Result<Poll> {
        let kept = self.kept.lock();
        let last = self.last.load(Ordering::Acquire);
        let (floor, position) = (Position::after(self.epoch, kept.pruned), Position::after(self.epoch, last));
        let from = from.filter(|from| from.reaches(&floor) && position.reaches(from));
        let horizon = from.unwrap_or(&floor).horizon;
        let start = kept.changes.partition_point(|change| *change.commits.end() < horizon);
        Ok(Poll {
            position,
            floor: from.is_none().then_some(floor),
            changes: kept.changes.range(start..).cloned().collect(),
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
        let mut kept = self.kept.lock();
        let commit = self.last.load(Ordering::Acquire) + 1;
        kept.changes.extend(invalidations.iter().map(|Invalidation { tag, version }| Change {
            tag: tag.clone(),
            columns: Columns::ALL,
            version: *version,
            commits: commit..=commit,
            at: Some(at),
        }));
        if let Some(excess) = kept.changes.len().checked_sub(limits::POLL_CHANGES + 1) {
            let through = *kept.changes[excess].commits.end();
            kept.drop_through(through);
        }
        if let Origin::Operator { actor, reason } = origin {
            let tags = invalidations.iter().map(|invalidation| invalidation.tag.clone()).collect();
            kept.records.push_front(Record { at, actor: actor.clone(), reason: reason.clone(), tags });
            kept.records.truncate(KEPT_RECORDS);
        }
        self.last.store(commit, Ordering::Release);
        Ok(())
    }

    async fn prune(&self) -> Result<()> {
        let mut kept = self.kept.lock();
        let through = std::mem::replace(&mut kept.prunable, self.last.load(Ordering::Acquire));
        kept.drop_through(through);
        Ok(())
    }

    fn operations(&self) -> &dyn Operations {
        self
    }
}

#[async_trait]
impl Operations for MemoryLog {
    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        Ok(self.kept.lock().records.iter().take(limit).cloned().collect())
    }

    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let answers = &mut self.kept.lock().answers;
        match answers.iter_mut().find(|(asked, _)| asked == question) {
            Some((_, by_node)) => drop(by_node.insert(node, text.to_owned())),
            None => answers.push_front((question.to_owned(), BTreeMap::from([(node, text.to_owned())]))),
        }
        answers.truncate(KEPT_ANSWERS);
        Ok(())
    }

    async fn replies(&self, question: &str) -> Result<Vec<String>> {
        let kept = self.kept.lock();
        let asked = kept.answers.iter().filter(|(asked, _)| asked == question);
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
