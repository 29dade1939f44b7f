//! What each database implements behind a [`Database`](crate::Database).

use async_trait::async_trait;
use freshline_core::Result;
use freshline_core::backend::{Invalidation, Log, Outbox, Source};

use crate::catalog::schema::Inspect;
use crate::catalog::watch::Needs;
use crate::database::{Installation, Sql};
use crate::query::statement::Statement;
use crate::query::tracker::Tracker;

/// What is particular to one database.
#[async_trait]
pub(crate) trait Backend: Inspect + Log + Source + Outbox {
    fn tracker(&self) -> &Tracker;

    /// The privilege that the connection lacks to run a statement, with the fix. It reads no row.
    async fn denial(&self, _: &Statement) -> Result<Option<String>> {
        Ok(None)
    }

    /// Changes the settings that reading needs, log or no log, and says which.
    async fn tune(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What is wrong until [`tune`](Self::tune) has run, with the fix.
    async fn untuned(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// What works now but needs an operator's attention, each with the fix.
    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Stores the [reconciled](Needs::reconcile) `needs` for its namespace,
    /// [merges](crate::catalog::watch::merge) the watches of all namespaces, and makes the triggers match.
    /// It writes nothing when nothing differs.
    async fn install(&self, needs: &Needs) -> Result<Installation>;

    /// The same as a script, which changes nothing until it is run.
    async fn install_sql(&self, needs: &Needs) -> Result<String>;

    /// Removes a namespace's watches and subscribers, and with the last namespace the log.
    async fn uninstall(&self, namespace: &str) -> Result<Installation>;

    /// See [`Database::append_sql`](crate::Database::append_sql).
    fn append_sql(&self, invalidations: &[Invalidation]) -> Sql;
}
