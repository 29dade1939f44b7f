//! The latest changes with their times, for operators. Nothing is decided by them.

use std::collections::VecDeque;
use std::time::SystemTime;

use crate::TagId;
use crate::backend::Change;
use crate::freshness::Inputs;
use crate::report::ChangeReport;
use crate::runtime::sync::Mutex;

const LENGTH: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Timeline {
    /// Newest first.
    changes: Mutex<VecDeque<(TagId, ChangeReport)>>,
}

impl Timeline {
    pub(super) fn record<'a>(
        &self,
        changes: impl DoubleEndedIterator<Item = &'a Change>,
        published: SystemTime,
    ) {
        let applied = SystemTime::now();
        let latest: Vec<_> = changes.rev().take(LENGTH).collect();
        let mut timeline = self.changes.lock();
        for Change { tag, version, at, .. } in latest.into_iter().rev() {
            let (version, written) = (*version, *at);
            timeline.push_front((
                tag.id(),
                ChangeReport { tag: tag.clone(), version, written, published, applied, read: None },
            ));
        }
        timeline.truncate(LENGTH);
    }

    /// Notes that a read replaced an entry with these inputs, on the latest change that touched it.
    pub(crate) fn note_read(&self, inputs: &Inputs) {
        let tables: smallvec::SmallVec<[TagId; 4]> = inputs.all().map(|each| each.tag.any_row()).collect();
        let mut timeline = self.changes.lock();
        let latest = timeline.iter_mut().find(|(id, _)| tables.contains(&id.any_row()) && inputs.watch(*id));
        if let Some((_, change)) = latest {
            change.read.get_or_insert_with(SystemTime::now);
        }
    }

    /// The newest `limit` changes whose tag is `wanted`.
    pub(crate) fn find(&self, limit: usize, wanted: impl Fn(TagId) -> bool) -> Vec<ChangeReport> {
        let timeline = self.changes.lock();
        timeline.iter().filter(|(id, _)| wanted(*id)).take(limit).map(|(_, change)| change.clone()).collect()
    }
}
