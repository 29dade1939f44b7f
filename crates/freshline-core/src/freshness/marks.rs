//! Which tags changed when, in bounded memory.
//!
//! Two generations of exact marks are kept. When the newer is full, the older is folded into a table of
//! hashed floors, so forgetting a tag voids only the old entries that share its slot.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::TagId;
use crate::backend::{Columns, Position};

const GENERATION: usize = 100_000;
const FLOORS: usize = 1 << 18;
/// Each set of columns has its own mark, so that a busy counter does not hide when the name last changed.
const MARKS_PER_TAG: usize = 4;

/// The latest change to some columns under one tag.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mark {
    pub(super) columns: Columns,
    /// The highest version, if every merged change had one.
    pub(super) version: Option<i64>,
    /// The highest version that `step` itself brought. An earlier step's may be from before a restart.
    pub(super) latest: i64,
    /// The step of this node's history that brought it.
    pub(super) step: u64,
    /// The order of the poll that brought it.
    pub(super) order: u64,
    /// Spans every commit of that poll that wrote the tag.
    pub(super) commits: (u64, u64),
}

impl Mark {
    /// A mark that voids this node's entries, and that every stamp passes.
    pub(super) fn local(columns: Columns, step: u64) -> Self {
        Self { columns, version: None, latest: 0, step, order: 0, commits: (u64::MAX, 0) }
    }

    fn merge(&mut self, other: &Self) {
        self.columns = self.columns | other.columns;
        self.version = self.version.zip(other.version).map(|(one, two)| one.max(two));
        (self.step, self.latest) = (self.step, self.latest).max((other.step, other.latest));
        // Whoever sees a commit of a later poll also sees all that earlier polls did.
        if other.order > self.order {
            (self.order, self.commits) = (other.order, other.commits);
        } else if other.order == self.order {
            self.commits = (self.commits.0.min(other.commits.0), self.commits.1.max(other.commits.1));
        }
    }

    /// Whether an entry that is as old as `since` already reflects this change.
    fn is_before(&self, since: Since<'_>) -> bool {
        match since {
            Since::Step(step) => self.step <= step,
            Since::Position(at) => self.order <= at.order() || at.sees(self.commits.0, self.commits.1),
        }
    }
}

/// How old an entry is: by this node's own history, or by another node's stamp.
#[derive(Debug, Clone, Copy)]
pub(super) enum Since<'a> {
    Step(u64),
    Position(&'a Position),
}

type Generation = HashMap<TagId, SmallVec<[Mark; 1]>>;

#[derive(Debug, Default)]
pub(super) struct Marks {
    newer: Generation,
    older: Generation,
    /// The highest step and order that was forgotten in each slot. Empty until something is.
    floors: Vec<(u64, u64)>,
}

impl Marks {
    pub(super) fn add(&mut self, id: TagId, mut mark: Mark) {
        if self.newer.len() >= GENERATION {
            self.forget();
        }
        let marks = self.newer.entry(id).or_insert_with(|| self.older.remove(&id).unwrap_or_default());
        // An old mark with no version, such as the row's insert, is not merged into a new one that has a version. The
        // result would have none, and from then on every update would void entries that already hold its version.
        marks.retain(|old| {
            let covered =
                mark.columns.contains(old.columns) && (mark.version.is_none() || old.version.is_some());
            if covered {
                mark.merge(old);
            }
            !covered
        });
        marks.push(mark);
        if marks.len() > MARKS_PER_TAG {
            let oldest = marks.remove(0);
            marks[0].merge(&oldest);
        }
    }

    fn forget(&mut self) {
        self.floors.resize(FLOORS, (0, 0));
        for (id, marks) in self.older.drain() {
            let floor = &mut self.floors[id.slot(FLOORS)];
            for mark in marks {
                *floor = (floor.0.max(mark.step), floor.1.max(mark.order));
            }
        }
        std::mem::swap(&mut self.older, &mut self.newer);
    }

    pub(super) fn of(&self, id: TagId) -> &[Mark] {
        self.newer.get(&id).or_else(|| self.older.get(&id)).map_or(&[], |marks| marks)
    }

    /// Whether `columns` under `id` may have changed since, in a way that version `held` does not include.
    pub(super) fn changed(&self, id: TagId, columns: Columns, held: Option<i64>, since: Since<'_>) -> bool {
        let forgotten = self.floors.get(id.slot(FLOORS)).is_some_and(|&(step, order)| match since {
            Since::Step(since) => step > since,
            Since::Position(since) => order > since.order(),
        });
        forgotten
            || self.of(id).iter().any(|mark| {
                let is_included = mark.version.zip(held).is_some_and(|(raised, held)| held >= raised);
                mark.columns.meets(columns) && !mark.is_before(since) && !is_included
            })
    }
}
