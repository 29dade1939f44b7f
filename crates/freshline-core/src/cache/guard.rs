//! How a cache reaches its guard, which is another cache with other key and value types.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::options::ReadOptions;
use crate::runtime::Moment;
use crate::{Parts, Policy, Result};

/// A cache in its role as another cache's guard.
pub(crate) trait GuardCache: Send + Sync {
    /// Whether it says yes for `key`, to a read that began at `start`.
    fn admits(&self, key: Parts, start: Moment, options: ReadOptions) -> BoxFuture<'_, Result<bool>>;
}

/// Finds guards among a node's caches.
pub(crate) trait GuardDirectory: Send + Sync {
    /// The cache that answers as the guard `name` of `guarded`.
    fn find(self: Arc<Self>, guarded: &Policy, name: &str) -> Result<Arc<dyn GuardCache>>;
}
