//! A node's background work.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;

use super::Context;
use crate::cache::AUDIT_SAMPLE;
use crate::deadline::{CALL, within};
use crate::follow::Heard;

const PRUNE_EVERY: Duration = Duration::from_secs(5);
const LONGEST_PRUNE: Duration = Duration::from_secs(120);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const RETRY_REFUSED_EVERY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const QUESTIONS_AT_ONCE: usize = 4;

impl Context {
    pub(super) fn start_chores(self: &Arc<Self>, poll_interval: Duration, audit_interval: Option<Duration>) {
        let (sender, heard) = mpsc::channel(64);
        let (node, last) = (self.clone(), self.clone());
        self.tasks.spawn_then(async move { node.follower.run(poll_interval, sender).await }, async move {
            last.follower.stop().await;
            // Query caches and the node hold each other.
            let open = last.open_caches();
            *last.caches.lock() = Default::default();
            open.iter().for_each(|cache| cache.sweep(crate::clock::Moment::END));
        });
        self.tasks.spawn(self.clone().hear(heard));
        self.every(PRUNE_EVERY, |node| async move {
            if let Err(error) = within(LONGEST_PRUNE, "pruning", node.follower.log.prune()).await {
                tracing::debug!(%error, "the log was not pruned");
            }
        });
        self.every(RETRY_REFUSED_EVERY, |node| async move {
            if let Err(error) = within(LONGEST_RETRY, "planning", node.retry_refused()).await {
                tracing::debug!(%error, "the refused queries were not planned");
            }
        });
        self.every(SWEEP_EVERY, |node| async move {
            for cache in node.open_caches() {
                cache.sweep(node.follower.clock.now());
                tokio::task::yield_now().await;
            }
        });
        if let Some(interval) = audit_interval {
            self.every(interval, |node| async move { drop(node.audit(AUDIT_SAMPLE).await) });
        }
        let node = self.clone();
        self.tasks.spawn(async move { node.settler.listen().await });
        if self.source.as_ref().is_some_and(|source| source.has_replica()) {
            self.tasks.spawn(self.clone().stamp_replica(poll_interval));
        }
    }

    fn every<F>(self: &Arc<Self>, pause: Duration, work: impl Fn(Arc<Self>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let node = self.clone();
        self.tasks.spawn(async move {
            loop {
                sleep(pause).await;
                work(node.clone()).await;
            }
        });
    }

    async fn hear(self: Arc<Self>, mut heard: mpsc::Receiver<Heard>) {
        let answering = Arc::new(Semaphore::new(QUESTIONS_AT_ONCE));
        while let Some(message) = heard.recv().await {
            match message {
                Heard::Settle => self.settler.store_position().await,
                Heard::Question(question) => {
                    if let Ok(permit) = answering.clone().try_acquire_owned() {
                        let node = self.clone();
                        self.tasks.spawn(async move {
                            node.answer(&question).await;
                            drop(permit);
                        });
                    }
                }
            }
        }
    }

    /// Records how far this node has come, whenever something changed. A replica that shows the record has
    /// replayed all that came before it.
    async fn stamp_replica(self: Arc<Self>, pause: Duration) {
        let (history, mut recorded) = (&self.follower.history, 0);
        let Some(source) = &self.source else { return };
        loop {
            let step = history.step();
            // A stamp with the fingerprint of a missing trigger would vouch for rows that change unheard.
            if let Some(reached) = history.reached().filter(|reached| reached.covered && step != recorded)
                && let Ok(stamp) = rmp_serde::to_vec(&reached.full_stamp())
                && within(CALL, "recording a stamp", source.record_stamp(&stamp)).await.is_ok()
            {
                recorded = step;
            }
            sleep(pause).await;
        }
    }
}
