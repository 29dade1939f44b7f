//! Lends a bounded number of a server's connections for one purpose. None holds a transaction between calls.

use std::sync::Arc;
use std::time::Duration;

use freshline_core::backend::check_identity;
use freshline_core::{Error, Identity, Result};
use futures_util::{FutureExt, TryFutureExt};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_postgres::Row;

use super::argument::Argument;
use super::errors;
use super::identity::custom_settings;
use super::server::{Pinned, Purpose, Server};
use super::session::Session;
use super::socket::{Connection, Request, pipeline, read_json};

/// How long the server may take to notice that a socket has closed, by `client_connection_check_interval`.
const WIND_DOWN: Duration = Duration::from_millis(300);

/// What a transaction is for. None is SERIALIZABLE, since that could make the application's commits fail.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Transaction {
    /// It may write, even if the role's transactions are read-only by default.
    Write,
    /// It only reads, and all its statements see one snapshot.
    Snapshot,
    /// It runs users' queries behind a pooler or as an identity, and must end with ROLLBACK.
    Load,
}

pub(crate) struct Pool {
    server: Arc<Server>,
    purpose: Purpose,
    permits: Arc<Semaphore>,
}

impl Pool {
    pub(crate) fn new(server: &Arc<Server>, purpose: Purpose, size: usize) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS)));
        Arc::new(Self { server: server.clone(), purpose, permits })
    }

    /// Borrows a connection, which is used again only after [`Borrowed::end`] with a success.
    pub(crate) async fn take(self: &Arc<Self>) -> Result<Borrowed> {
        self.take_for(&Identity::default()).await
    }

    /// The same for transactions that take on `identity`, or others that have settings of the same names.
    pub(crate) async fn take_for(self: &Arc<Self>, identity: &Identity) -> Result<Borrowed> {
        check_identity(identity)?;
        let closed = |_| Error::Unavailable("the connections to PostgreSQL are closed".into());
        let permit = self.permits.clone().acquire_owned().await.map_err(closed)?;
        let most = self.permits.available_permits() + 1;
        let pinned = self.server.take(self.purpose, custom_settings(identity), most).await?;
        Ok(Borrowed { pool: self.clone(), held: Some((pinned, permit)) })
    }

    /// Lends a connection to `work`. It is used again only if that succeeds.
    pub(crate) async fn lend<T>(
        self: &Arc<Self>,
        work: impl AsyncFnOnce(&Borrowed) -> Result<T>,
    ) -> Result<T> {
        let connection = self.take().await?;
        let outcome = work(&connection).await;
        connection.end(outcome)
    }

    /// Runs `work` in a transaction that only reads, and sees one snapshot.
    pub(crate) async fn in_snapshot<T>(
        self: &Arc<Self>,
        work: impl AsyncFnOnce(&Borrowed) -> Result<T>,
    ) -> Result<T> {
        let reading = self.lend(async |connection| {
            connection.begin(Transaction::Snapshot).await?;
            let value = work(connection).await?;
            connection.run("COMMIT").await.map(|()| value)
        });
        reading.await
    }

    /// Runs one statement on Freshline's own tables, as its own transaction.
    pub(crate) async fn query(self: &Arc<Self>, sql: &str, arguments: &[Argument<'_>]) -> Result<Vec<Row>> {
        let connection = self.take().await?;
        let rows = connection.transact(sql, arguments).await;
        connection.end(rows)
    }

    /// The same for a statement whose rows do not matter.
    pub(crate) async fn execute(self: &Arc<Self>, sql: &str, arguments: &[Argument<'_>]) -> Result<()> {
        self.query(sql, arguments).await.map(drop)
    }

    /// Runs a statement that gives one JSON value, and reads that.
    pub(crate) async fn json<T: DeserializeOwned>(
        self: &Arc<Self>,
        sql: &str,
        arguments: &[Argument<'_>],
    ) -> Result<T> {
        read_json(&self.query(sql, arguments).await?)
    }
}

/// A connection in use. Dropped unfinished, its statement is cancelled and it is closed.
pub(crate) struct Borrowed {
    pool: Arc<Pool>,
    /// `None` only while this is being consumed.
    held: Option<(Pinned, OwnedSemaphorePermit)>,
}

impl Borrowed {
    pub(crate) fn session(&self) -> &Session {
        self.pool.server.session()
    }

    /// Opens a transaction under the node's role, search path and settings.
    pub(crate) async fn begin(&self, transaction: Transaction) -> Result<()> {
        self.beginning(transaction).await.map(drop).map_err(errors::own)
    }

    /// The same, for a pipeline.
    pub(crate) fn beginning(&self, transaction: Transaction) -> Request<'_> {
        let server = &self.pool.server;
        let mut sql = String::from(match transaction {
            Transaction::Write => "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;",
            Transaction::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;",
            // Not REPEATABLE READ: a snapshot from before the wait for a lock sees a rewritten table as empty.
            Transaction::Load if self.is_direct() => "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;",
            // A query may read any setting that another client has left, and the ROLLBACK restores them all.
            Transaction::Load => "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; RESET ALL;",
        });
        if !self.is_direct() {
            let primary_check = if transaction == Transaction::Load { server.primary_check() } else { "" };
            sql.extend([
                "SET LOCAL SESSION AUTHORIZATION DEFAULT;",
                primary_check,
                server.session().pin_transaction(),
            ]);
        }
        Box::pin(async move {
            let start_time = self.last_value(&sql).await?;
            if !self.is_direct() {
                // A pooler keeps its clients connected while the server is replaced.
                server.note_start_time(&start_time);
            }
            Ok(Vec::new())
        })
    }

    /// Statements that have no parameters, for a pipeline.
    pub(crate) fn command(&self, sql: &'static str) -> Request<'_> {
        self.client().batch_execute(sql).map_ok(|()| Vec::new()).boxed()
    }

    /// Runs one statement on Freshline's own tables as its own transaction, in one round trip.
    pub(crate) async fn transact(&self, sql: &str, arguments: &[Argument<'_>]) -> Result<Vec<Row>> {
        if self.is_direct() {
            return self.query(sql, arguments).await.map_err(errors::own);
        }
        let statement = self.query(sql, arguments).boxed();
        let requests = vec![self.beginning(Transaction::Write), statement, self.command("COMMIT")];
        let answers: Result<Vec<_>, _> = pipeline(requests).await.into_iter().collect();
        Ok(answers.map_err(errors::own)?.swap_remove(1))
    }

    /// Closes an idle connection whose session must not be used again. That also ends its transaction.
    pub(crate) fn close(mut self) {
        self.held = None;
    }

    /// Returns the connection to the pool if `result` is a success. Otherwise it is closed, since its session may
    /// be in a failed transaction, or belong to a demoted server. So is one that has run too many different texts.
    pub(crate) fn end<T, E>(mut self, result: Result<T, E>) -> Result<T, E> {
        if result.is_err() || self.has_run_too_many_texts() {
            self.close();
        } else if let Some((pinned, _permit)) = self.held.take() {
            self.pool.server.give_back(pinned);
        }
        result
    }
}

impl std::ops::Deref for Borrowed {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.held.as_ref().expect("held until consumed").0.connection
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let (Some((Pinned { connection, .. }, permit)), Ok(runtime)) =
            (self.held.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let Pool { server, purpose, .. } = &*self.pool;
        // Whatever stalled this socket has probably stalled its idle neighbours.
        server.close_idle(*purpose);
        if *purpose == Purpose::Polls {
            // The next poll also needs a control connection, to check the catalog for its new session.
            server.close_idle(Purpose::Control);
        }
        // PgBouncer 1.18 can crash on the driver's cancel request, so there the closed socket must do.
        let cancel = connection.is_direct().then(|| connection.client().cancel_token());
        // An abandoned load counts against `max_loads` until it has ended on the server.
        let (tls, permit) = (server.address().tls.clone(), (*purpose == Purpose::Loads).then_some(permit));
        runtime.spawn(async move {
            let ended = Instant::now() + WIND_DOWN;
            if let Some(cancel) = cancel {
                let _ = timeout_at(ended, cancel.cancel_query(tls)).await;
            }
            sleep_until(ended).await;
            drop(permit);
        });
    }
}
