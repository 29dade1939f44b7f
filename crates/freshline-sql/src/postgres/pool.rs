//! Freshline's own connections. None ever holds a transaction between calls.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use freshline_core::{Error, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::errors;

/// How long the server may take to notice that a socket has closed: see `sql/settings.sql`.
const WIND_DOWN: Duration = Duration::from_millis(300);
const KEPT_STATEMENTS: usize = 512;

/// A parameter and its type.
pub(super) type Argument<'a> = (&'a (dyn ToSql + Sync), Type);

/// One session. Dropping it closes the socket.
pub(super) struct Connection {
    pub(super) client: Client,
    /// False behind a pooler, where the next transaction may run in another session.
    pub(super) direct: bool,
    /// Statements that fail in a session which must not answer loads.
    pub(super) vetting: &'static str,
    statements: Mutex<HashMap<Box<str>, Statement, foldhash::fast::RandomState>>,
    /// The task that drives the socket holds the receiver.
    alive: mpsc::Sender<()>,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Connects. Notifications go to `signals`.
    pub(super) async fn open(address: &Address, signals: Option<mpsc::Sender<String>>) -> Result<Self> {
        let opening = async {
            let (client, mut socket) = address.config.connect(address.tls.clone()).await?;
            let (alive, driving) = mpsc::channel(1);
            let _driver = AbortOnDropHandle::new(tokio::spawn(async move {
                let _driving = driving;
                while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                    if let (AsyncMessage::Notification(signal), Some(signals)) = (message, &signals) {
                        let _ = signals.try_send(signal.payload().to_owned());
                    }
                }
            }));
            let direct =
                !address.pooled && !client.query_typed(include_str!("sql/direct.sql"), &[]).await?.is_empty();
            if direct {
                client.batch_execute(&settings("SESSION")).await?;
            }
            let vetting = if address.primary { include_str!("sql/primary.sql") } else { "" };
            Ok(Self { client, direct, vetting, statements: Mutex::default(), alive, _driver })
        };
        match timeout(address.patience(), opening).await {
            Ok(opened) => opened.map_err(|error| errors::connecting(&error, address.setting)),
            Err(_) => Err(Error::Unavailable(format!(
                "cannot reach PostgreSQL at source.{}: no answer in {:?}",
                address.setting,
                address.patience()
            ))),
        }
    }

    /// Prepares `sql` once for each direct connection. Behind a pooler there is nothing to prepare.
    pub(super) async fn statement(
        &self,
        sql: &str,
        types: impl Iterator<Item = Type>,
    ) -> Result<Option<Statement>, tokio_postgres::Error> {
        if !self.direct {
            return Ok(None);
        }
        if let Some(known) = self.statements.lock().get(sql) {
            return Ok(Some(known.clone()));
        }
        let statement = self.client.prepare_typed(sql, &types.collect::<Vec<_>>()).await?;
        let mut statements = self.statements.lock();
        if statements.len() >= KEPT_STATEMENTS {
            statements.clear();
        }
        statements.insert(sql.into(), statement.clone());
        Ok(Some(statement))
    }

    /// Waits until the socket has closed.
    pub(super) async fn closed(&self) {
        self.alive.closed().await;
    }

    /// Runs statements that have no parameters.
    pub(super) async fn run(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(errors::own)
    }

    /// Runs a statement that is not worth preparing, and reads the JSON value that it gives.
    pub(super) async fn json<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        read_json(&self.client.query_typed(sql, &[]).await.map_err(errors::own)?)
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        arguments: &[Argument<'_>],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let types: Vec<Type> = arguments.iter().map(|(_, kind)| kind.clone()).collect();
        match self.statement(sql, types.into_iter()).await? {
            Some(statement) => {
                let values: Vec<_> = arguments.iter().map(|(value, _)| *value).collect();
                self.client.query(&statement, &values).await
            }
            None => self.client.query_typed(sql, arguments).await,
        }
    }
}

/// The statements that pin how values are spelled and end abandoned work, for the `SESSION` or `LOCAL` to a transaction.
pub(super) fn settings(scope: &str) -> String {
    include_str!("sql/settings.sql").replace("{scope}", scope)
}

/// Up to a fixed number of connections, opened when needed.
pub(super) struct Pool {
    pub(super) address: Address,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    /// For users' queries: sessions are read-only, and an abandoned statement keeps its permit until it ends.
    loads: bool,
}

impl Pool {
    pub(super) fn for_loads(address: Address, size: usize) -> Arc<Self> {
        Self::new(address, size, true)
    }

    pub(super) fn for_log(address: Address, size: usize) -> Arc<Self> {
        Self::new(address, size, false)
    }

    fn new(address: Address, size: usize, loads: bool) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS)));
        Arc::new(Self { address, permits, idle: Mutex::default(), loads })
    }

    /// Borrows a connection, which is used again only after [`Borrowed::end`] with a success.
    pub(super) async fn take(self: &Arc<Self>) -> Result<Borrowed> {
        let closed = |_| Error::Unavailable("the connections to PostgreSQL are closed".into());
        let permit = self.permits.clone().acquire_owned().await.map_err(closed)?;
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| !idle.client.is_closed());
        let connection = match idle {
            Some(connection) => connection,
            None => {
                let connection = Connection::open(&self.address, None).await?;
                if self.loads && connection.direct {
                    let sql = format!("{} SET default_transaction_read_only = on", connection.vetting);
                    connection
                        .client
                        .batch_execute(&sql)
                        .await
                        .map_err(|error| errors::unavailable(&error))?;
                }
                connection
            }
        };
        Ok(Borrowed { pool: self.clone(), held: Some((connection, permit)) })
    }

    /// Runs one statement on Freshline's own tables, as its own transaction.
    pub(super) async fn query(self: &Arc<Self>, sql: &str, arguments: &[Argument<'_>]) -> Result<Vec<Row>> {
        let connection = self.take().await?;
        let rows = connection.query(sql, arguments).await.map_err(errors::own);
        connection.end(rows)
    }

    /// Runs a statement that gives one JSON value, and reads that.
    pub(super) async fn json<T: DeserializeOwned>(
        self: &Arc<Self>,
        sql: &str,
        arguments: &[Argument<'_>],
    ) -> Result<T> {
        read_json(&self.query(sql, arguments).await?)
    }
}

/// Reads the JSON text in the first column of the first row. NULL and no row are JSON's null.
pub(super) fn read_json<T: DeserializeOwned>(rows: &[Row]) -> Result<T> {
    let text = rows.first().map(|row| row.try_get::<_, Option<&str>>(0)).transpose().map_err(errors::own)?;
    serde_json::from_str(text.flatten().unwrap_or("null")).map_err(|error| {
        // The parser's own message may quote a value.
        Error::Config(format!(
            "the schema `freshline` gave an answer that this release cannot read as {} (at {}): \
             upgrade Freshline, or run DROP SCHEMA freshline CASCADE and install again",
            std::any::type_name::<T>(),
            error.column()
        ))
    })
}

/// A connection in use. Dropped unfinished, its statement is cancelled and it is closed.
pub(super) struct Borrowed {
    pool: Arc<Pool>,
    /// `None` only while this is being consumed.
    held: Option<(Connection, OwnedSemaphorePermit)>,
}

impl Borrowed {
    /// Every answer has been read, and no transaction is open.
    fn finish(mut self) {
        if let Some((connection, _permit)) = self.held.take() {
            self.pool.idle.lock().push(connection);
        }
    }

    /// Nothing is running, but the session must not be used again. That ends its transaction.
    pub(super) fn close(mut self) {
        self.held = None;
    }

    /// After an error the session may be in a failed transaction, or belong to a demoted server.
    pub(super) fn end<T, E>(self, result: Result<T, E>) -> Result<T, E> {
        if result.is_ok() {
            self.finish()
        } else {
            self.close()
        }
        result
    }
}

impl std::ops::Deref for Borrowed {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.held.as_ref().expect("held until consumed").0
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let (Some((connection, permit)), Ok(runtime)) =
            (self.held.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        // Whatever stalled this socket has probably stalled its idle neighbours.
        self.pool.idle.lock().clear();
        // PgBouncer 1.18 can crash on the driver's cancel request, so there the closed socket must do.
        let cancel = connection.direct.then(|| connection.client.cancel_token());
        let (tls, permit) = (self.pool.address.tls.clone(), self.pool.loads.then_some(permit));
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
