//! Runs the statements that need a current epoch, and begins one after a restore or a failover.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use freshline_core::Result;
use freshline_core::backend::Position;
use serde::de::DeserializeOwned;

use super::change::{Snapshot, Xid};
use crate::postgres::connection::{Argument, Pool, Transaction, database_in_flux};

/// After a restore, beginning an epoch may have to delete the whole log.
const RENEW_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(new)]
pub(crate) struct Epochs {
    control: Arc<Pool>,
    /// Held while an epoch is being begun, so that callers who give up leave no connections waiting.
    #[new(default)]
    renewing: Arc<tokio::sync::Mutex<()>>,
}

impl Epochs {
    /// Runs a statement that gives nothing while there is no current epoch, and begins one if need be.
    pub(crate) async fn json<T: DeserializeOwned>(&self, sql: &str, arguments: &[Argument<'_>]) -> Result<T> {
        if let Some(answer) = self.control.json(sql, arguments).await? {
            return Ok(answer);
        }
        self.renew().await?;
        self.control.json::<Option<T>>(sql, arguments).await?.ok_or_else(database_in_flux)
    }

    /// Begins an epoch if there is none. It runs in a task, since a caller with a short deadline might otherwise undo it again and again.
    pub(crate) async fn renew(&self) -> Result<()> {
        let (control, turn) = (self.control.clone(), self.renewing.clone().lock_owned().await);
        let renewing = tokio::spawn(tokio::time::timeout(RENEW_TIMEOUT, async move {
            let _turn = turn;
            let renewing = control.lend(async |connection| {
                connection.begin(Transaction::Write).await?;
                connection.run(include_str!("renew.sql")).await
            });
            renewing.await
        }));
        renewing.await.map_err(|_| database_in_flux())?.map_err(|_| database_in_flux())?
    }

    /// See [`Log::position`](freshline_core::backend::Log::position).
    pub(crate) async fn position(&self) -> Result<Position> {
        // A poll can see a migration's commit a moment before its tripwire trips. So the position includes a
        // commit of its own, which only a poll that runs after this call can have seen.
        let (epoch, snapshot, Xid(own)): (i64, Snapshot, Xid) =
            self.json(include_str!("position.sql"), &[]).await?;
        let mut position = snapshot.in_epoch(epoch);
        position.pending.extend(position.horizon..own);
        position.horizon = position.horizon.max(own + 1);
        Ok(position)
    }
}
