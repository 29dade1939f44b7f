//! Plans, in the background, the queries that a poll could not wait for and those that the database refused.

use std::sync::Weak;
use std::time::Duration;

use freshline_core::Result;
use tokio::time::{Instant, sleep};

use crate::query::Tracker;

const LOCKED_PAUSE: Duration = Duration::from_millis(500);
/// A refusal may be cured by a change that no poll looks for, such as a GRANT on the database.
const REFUSED_PAUSE: Duration = Duration::from_secs(5);

/// Runs until the tracker has been dropped.
pub(crate) async fn keep_replanning(tracker: Weak<Tracker>) {
    let mut retried = Instant::now();
    loop {
        sleep(LOCKED_PAUSE).await;
        let Some(tracker) = tracker.upgrade() else { return };
        if let Err(error) = replan(&tracker, &mut retried).await {
            tracing::debug!(%error, "could not plan queries again");
        }
    }
}

async fn replan(tracker: &Tracker, retried: &mut Instant) -> Result<()> {
    while tracker.catch_up().await? {}
    if retried.elapsed() >= REFUSED_PAUSE && tracker.state().is_some_and(|state| state.has_refusals) {
        *retried = Instant::now();
        tracker.refresh().await?;
    }
    Ok(())
}
