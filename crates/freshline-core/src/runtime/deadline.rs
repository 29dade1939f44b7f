//! Every call that leaves the process has a deadline.

use std::time::Duration;

use crate::{Error, Result};

/// The deadline of a call to the log or the registry.
pub(crate) const CALL: Duration = Duration::from_secs(3);

pub(crate) async fn within<T>(
    limit: Duration,
    doing: &str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    // A call that never waits needs no timer, which would cost a reading of the clock.
    let mut call = std::pin::pin!(call);
    if let Some(done) = futures_util::future::poll_immediate(&mut call).await {
        return done;
    }
    let late =
        |_| Error::Unavailable(format!("{doing} took longer than {}", humantime::format_duration(limit)));
    tokio::time::timeout(limit, call).await.map_err(late)?
}
