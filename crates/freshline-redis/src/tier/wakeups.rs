//! Wakes those who wait for a fill lock, when its holder publishes the key.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use freshline_core::Result;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio_util::task::AbortOnDropHandle;

use crate::address::Address;
use crate::subscription::Subscription;

/// Keys share bells, so nothing is kept for a key. A neighbour's ring costs a waiter one more claim.
const BELLS: usize = 8192;

struct Bells {
    each: Vec<Notify>,
    hasher: RandomState,
}

impl Bells {
    fn of(&self, key: &[u8]) -> &Notify {
        &self.each[self.hasher.hash_one(key) as usize % BELLS]
    }
}

pub(super) struct Wakeups {
    bells: Arc<Bells>,
    listener: AbortOnDropHandle<()>,
}

impl Wakeups {
    pub(super) async fn open(address: Arc<Address>, channel: String) -> Result<Arc<Self>> {
        let subscription = Subscription::open(&address, &channel).await?;
        let each = (0..BELLS).map(|_| Notify::new()).collect();
        let bells = Arc::new(Bells { each, hasher: RandomState::new() });
        let rung = bells.clone();
        let listener = tokio::spawn(async move {
            let cause = subscription.deliver(|key| rung.of(key).notify_waiters()).await;
            tracing::debug!("waking all who wait for a fill lock: {cause}");
            rung.each.iter().for_each(Notify::notify_waiters);
        });
        Ok(Arc::new(Self { bells, listener: AbortOnDropHandle::new(listener) }))
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.listener.is_finished()
    }

    /// Completes at any ring from this call on, even one before it is first polled.
    pub(super) fn ring(&self, key: &[u8]) -> Notified<'_> {
        self.bells.of(key).notified()
    }
}
