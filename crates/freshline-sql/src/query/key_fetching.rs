//! Remembers whether a plan's keys can be fetched at a fair cost, since doing so must never fail a read.
//!
//! A query with a LIMIT can stop at its first rows, while its key query has to find every candidate.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;

/// How long fetching keys may delay a load, beyond the time that the query itself takes.
const KEY_PATIENCE: Duration = Duration::from_millis(250);
/// The most that the keys of a slow query may take beyond that.
const FURTHER_PATIENCE: Duration = Duration::from_secs(1);
/// How long a finding about the keys holds before they are tried again.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct KeyFetching {
    /// When fetching keys last failed. Loads then do without, and their entries depend on whole tables.
    paused_at: Mutex<Option<Instant>>,
    /// When the query was last found to be slow by itself, so that a slow load says nothing of its keys.
    found_slow_at: Mutex<Option<Instant>>,
}

impl KeyFetching {
    /// How long fetching keys may take, when it is not known how long the query took.
    pub(crate) const MOST_PATIENCE: Duration = KEY_PATIENCE.saturating_add(FURTHER_PATIENCE);

    pub(crate) fn is_paused(&self) -> bool {
        is_recent(&self.paused_at)
    }

    /// Notes that the query runs and its keys could not be fetched, as when a role may only read a view.
    pub(crate) fn pause(&self) {
        *self.paused_at.lock() = Some(Instant::now());
    }

    /// How long fetching keys may take, when it follows a query that took `rows_took`.
    pub(crate) fn patience(rows_took: Duration) -> Duration {
        KEY_PATIENCE + further_patience(rows_took)
    }

    /// Runs a load that fetches keys in the same statement as its rows. If that is slow, `rows_alone` runs beside
    /// it, and answers in its place unless the keys turn out to add little.
    pub(crate) async fn race<T, E>(
        &self,
        batch_size: usize,
        with_keys: impl Future<Output = Result<T, E>>,
        rows_alone: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut with_keys = std::pin::pin!(with_keys);
        if let Ok(loaded) =
            timeout(KEY_PATIENCE + Duration::from_millis(5) * batch_size as u32, &mut with_keys).await
        {
            return loaded;
        }
        if is_recent(&self.found_slow_at) {
            return with_keys.await;
        }
        let began = Instant::now();
        let loaded = tokio::select! {
            loaded = &mut with_keys => loaded,
            Ok(rows) = rows_alone => match timeout(further_patience(began.elapsed()), with_keys).await {
                Ok(loaded) => loaded,
                Err(_) => {
                    self.pause();
                    return Ok(rows);
                }
            },
        };
        *self.found_slow_at.lock() = Some(Instant::now());
        loaded
    }
}

/// The keys of a slow query may take as long again as its rows did, within a limit.
fn further_patience(rows_took: Duration) -> Duration {
    rows_took.min(FURTHER_PATIENCE)
}

fn is_recent(finding: &Mutex<Option<Instant>>) -> bool {
    finding.lock().is_some_and(|at| at.elapsed() < MEMORY)
}
