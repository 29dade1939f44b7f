//! Spawns tasks that are cancelled with their node or cache, and that a shutdown can wait for.

use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

/// Background work that ends when its owner does.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    /// Tasks that can be stopped alone, and that stop with these.
    pub(crate) fn child(&self) -> Self {
        Self { tracker: self.tracker.clone(), stop: self.stop.child_token() }
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn_then(work, async {});
    }

    /// `last` runs after `work`, even when that was stopped.
    pub(crate) fn spawn_then(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
        last: impl Future<Output = ()> + Send + 'static,
    ) {
        let stop = self.stop.clone();
        super::sync::spawn(self.tracker.track_future(async move {
            stop.run_until_cancelled(work).await;
            last.await;
        }));
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(crate) fn stop_on_drop(&self) -> DropGuard {
        self.stop.clone().drop_guard()
    }

    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}
