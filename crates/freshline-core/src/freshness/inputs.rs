//! What an entry was made from. The usual entry, one row with its version, needs no allocation for it.

use serde::{Deserialize, Serialize};

use super::revisions::Revision;
use crate::model::{Columns, Dependency};
use crate::{TagId, Version};

const NO_DEPENDENCY: Dependency = Dependency { tag: TagId(0), columns: Columns::NONE };
const NO_VERSION: i64 = i64::MIN;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inputs {
    key: TagId,
    first: Dependency,
    /// The entry's version, if it is that of the row that `first` names. A change that only raised the row to this
    /// version does not touch the entry.
    row_version: i64,
    rest: Option<Box<Rest>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Rest {
    dependencies: Vec<Dependency>,
    /// Any other version.
    version: Option<Version>,
    /// The caches that its loader read, and those that theirs did.
    built_from: Vec<Revision>,
    #[serde(skip)]
    private: bool,
}

impl Inputs {
    pub(crate) fn new(key: TagId, dependencies: impl IntoIterator<Item = Dependency>) -> Self {
        let mut inputs = Self { key, first: NO_DEPENDENCY, row_version: NO_VERSION, rest: None };
        inputs.extend(dependencies);
        inputs
    }

    pub(crate) fn extend(&mut self, dependencies: impl IntoIterator<Item = Dependency>) {
        for dependency in dependencies {
            match self.first {
                NO_DEPENDENCY => self.first = dependency,
                _ => self.rest.get_or_insert_default().dependencies.push(dependency),
            }
        }
    }

    /// The tag that invalidates this key.
    pub(crate) fn key(&self) -> TagId {
        self.key
    }

    /// Gives the entry a version that is not its row's own.
    pub(crate) fn set_version(&mut self, version: Version) {
        self.rest.get_or_insert_default().version = Some(version);
    }

    /// Gives the entry the version of the row that its first dependency names.
    pub(crate) fn set_row_version(&mut self, version: Version) {
        match version {
            Version::Number(number) if number != NO_VERSION => self.row_version = number,
            other => self.set_version(other),
        }
    }

    /// Says that some of the entry came from a cache with `shared = false`, so it stays out of the shared tier.
    pub(crate) fn keep_private(&mut self) {
        self.rest.get_or_insert_default().private = true;
    }

    pub(crate) fn set_built_from(&mut self, mut revisions: Vec<Revision>) {
        revisions.sort_unstable();
        revisions.dedup();
        if !revisions.is_empty() {
            revisions.shrink_to_fit();
            self.rest.get_or_insert_default().built_from = revisions;
        }
    }

    pub(crate) fn built_from(&self) -> &[Revision] {
        self.rest.as_ref().map_or(&[], |rest| &rest.built_from)
    }

    pub(crate) fn is_private(&self) -> bool {
        self.rest.as_ref().is_some_and(|rest| rest.private)
    }

    #[inline]
    pub(crate) fn version(&self) -> Option<Version> {
        self.row_version().map(Version::Number).or_else(|| self.rest.as_ref()?.version.clone())
    }

    #[inline]
    fn row_version(&self) -> Option<i64> {
        Some(self.row_version).filter(|version| *version != NO_VERSION)
    }

    #[inline]
    fn others(&self) -> &[Dependency] {
        self.rest.as_ref().map_or(&[], |rest| &rest.dependencies)
    }

    /// All but the key's own tag, in the order in which they were added.
    pub(crate) fn dependencies(&self) -> impl Iterator<Item = Dependency> {
        Some(self.first)
            .filter(|first| *first != NO_DEPENDENCY)
            .into_iter()
            .chain(self.others().iter().copied())
    }

    fn own(&self) -> Dependency {
        Dependency { tag: self.key, columns: Columns::INVALIDATED }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Dependency> {
        std::iter::once(self.own()).chain(self.dependencies())
    }

    /// Whether `test` holds for an id that the entry watches, given the columns that it reads there and the
    /// version that it holds.
    #[inline]
    pub(crate) fn any(&self, test: impl Fn(TagId, Columns, Option<i64>) -> bool) -> bool {
        let watched =
            |Dependency { tag, columns }, held| tag.watches().iter().any(|id| test(*id, columns, held));
        let held = self.row_version().or_else(|| self.rest.as_ref()?.version.as_ref()?.number());
        watched(self.own(), held)
            || self.first != NO_DEPENDENCY && watched(self.first, self.row_version())
            || self.others().iter().any(|other| watched(*other, None))
    }

    /// Whether a change with this tag could touch the entry, whatever its columns and version.
    pub(crate) fn watch(&self, changed: TagId) -> bool {
        let touched = changed.touches();
        self.any(|id, _, _| touched.contains(&id))
    }

    /// The bytes that this takes outside itself.
    pub(crate) fn heap_bytes(&self) -> usize {
        self.rest
            .as_ref()
            .map_or(0, |_| size_of::<Rest>() + size_of_val(self.others()) + size_of_val(self.built_from()))
    }
}
