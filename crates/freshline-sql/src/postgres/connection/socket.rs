//! One socket to PostgreSQL or to a pooler, and the ways to run statements on it.

use std::collections::{HashMap, HashSet};
use std::future::poll_fn;

use freshline_core::{Error, Result};
use futures_util::future::{BoxFuture, maybe_done};
use futures_util::{FutureExt, TryFutureExt, poll};
use getset::{CopyGetters, Getters};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row, SimpleQueryMessage, Statement};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use super::address::Address;
use super::argument::Argument;
use super::direct::is_direct;
use super::errors;

const CACHED_STATEMENTS: usize = 512;

/// A session remembers the row type of each query whose rows it has turned into JSON, and each one makes later queries
/// slower. Only the session's end frees them, so it runs no more than this many different texts.
const MOST_TEXTS: usize = 2000;

/// A statement that is sent when it is first polled.
pub(crate) type Request<'a, T = Vec<Row>> = BoxFuture<'a, Result<T, tokio_postgres::Error>>;

/// Why a connection could not be opened.
pub(crate) enum Refusal {
    /// The server, the database or the role has no connection to spare.
    Full(Error),
    Other(Error),
}

impl Refusal {
    pub(crate) fn into_error(self) -> Error {
        let (Self::Full(error) | Self::Other(error)) = self;
        error
    }
}

/// A tripwire that is prepared in one session. `log/tripwire.rs` says what those are for.
#[derive(Clone)]
pub(crate) struct SetWire {
    pub(crate) statement: Statement,
    /// What the statement gave when it was prepared. It gives another number once it has been planned again.
    pub(crate) plan: i64,
}

/// One session's tripwires, by their ids.
pub(crate) type SetWires = HashMap<u64, SetWire>;

/// An open connection. Dropping it closes the socket.
#[derive(Getters, CopyGetters)]
pub(crate) struct Connection {
    #[getset(get = "pub(crate)")]
    client: Client,
    /// Whether it is proved to have a session to itself. If not, the next transaction may run in another session,
    /// and nothing may outlast a transaction.
    #[getset(get_copy = "pub(crate)")]
    is_direct: bool,
    wires: Mutex<SetWires>,
    statements: Mutex<HashMap<Box<str>, Statement, foldhash::fast::RandomState>>,
    /// The hashes of the texts that count toward [`MOST_TEXTS`].
    texts: Mutex<HashSet<u64, foldhash::fast::RandomState>>,
    /// The task that drives the socket holds the receiver, so this channel closes when the socket does.
    alive: mpsc::Sender<()>,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Connects, and changes nothing in the session. Notifications go to `signals`.
    pub(crate) async fn open(address: &Address, signals: Option<mpsc::Sender<String>>) -> Result<Self> {
        Self::try_open(address, signals).await.map_err(Refusal::into_error)
    }

    /// The same, for a caller that can make do when the server is full.
    pub(crate) async fn try_open(
        address: &Address,
        signals: Option<mpsc::Sender<String>>,
    ) -> Result<Self, Refusal> {
        let opening = async {
            let (client, mut socket) = address.connect().await?;
            let (alive, driving) = mpsc::channel(1);
            let _driver = AbortOnDropHandle::new(tokio::spawn(async move {
                let _driving = driving;
                while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                    if let (AsyncMessage::Notification(signal), Some(signals)) = (message, &signals) {
                        let _ = signals.try_send(signal.payload().to_owned());
                    }
                }
            }));
            let is_direct = !address.pooled && is_direct(&client).await?;
            let (wires, statements, texts) = Default::default();
            Ok(Self { client, is_direct, wires, statements, texts, alive, _driver })
        };
        let refusal = |error: tokio_postgres::Error| {
            let is_full = error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS);
            let error = errors::connecting(&error, address.setting);
            if is_full { Refusal::Full(error) } else { Refusal::Other(error) }
        };
        match timeout(address.connect_timeout(), opening).await {
            Ok(opened) => opened.map_err(refusal),
            Err(_) => Err(Refusal::Other(Error::Unavailable(format!(
                "cannot reach PostgreSQL at source.{}: no answer in {:?}",
                address.setting,
                address.connect_timeout()
            )))),
        }
    }

    pub(crate) fn wires(&self) -> MutexGuard<'_, SetWires> {
        self.wires.lock()
    }

    /// Counts a user's query toward [`MOST_TEXTS`].
    pub(crate) fn note_text(&self, sql: &str) {
        self.texts.lock().insert(xxh3_64(sql.as_bytes()));
    }

    pub(super) fn has_run_too_many_texts(&self) -> bool {
        self.texts.lock().len() >= MOST_TEXTS
    }

    /// Prepares `sql` once for each direct connection. Behind a pooler there is nothing to prepare.
    pub(crate) async fn statement(
        &self,
        sql: &str,
        arguments: &[Argument<'_>],
    ) -> Result<Option<Statement>, tokio_postgres::Error> {
        if !self.is_direct {
            return Ok(None);
        }
        if let Some(known) = self.statements.lock().get(sql) {
            return Ok(Some(known.clone()));
        }
        let types: Vec<_> = arguments.iter().map(|argument| argument.sql_type()).collect();
        self.prepare(sql, &types).await.map(Some)
    }

    async fn prepare(&self, sql: &str, types: &[Type]) -> Result<Statement, tokio_postgres::Error> {
        let statement = self.client.prepare_typed(sql, types).await?;
        let mut statements = self.statements.lock();
        if statements.len() >= CACHED_STATEMENTS {
            statements.clear();
        }
        statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    /// Runs `sql` in its turn in a pipeline, and so in that pipeline's transaction. A direct connection prepares it
    /// behind its first run, which costs no further round trip. The arguments' types must follow from the text.
    pub(crate) async fn query_in_turn(
        &self,
        sql: &str,
        arguments: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let (values, types): (Vec<_>, Vec<_>) = arguments.iter().cloned().unzip();
        let known = self.statements.lock().get(sql).cloned();
        if let Some(statement) = known {
            return self.client.query(&statement, &values).await;
        }
        let mut requests = vec![self.client.query_typed(sql, arguments).boxed()];
        requests.extend(self.is_direct().then(|| self.prepare(sql, &types).map_ok(|_| Vec::new()).boxed()));
        pipeline(requests).await.swap_remove(0)
    }

    /// Waits until the socket has closed.
    pub(crate) async fn closed(&self) {
        self.alive.closed().await;
    }

    /// Runs statements that have no parameters.
    pub(crate) async fn run(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(errors::own)
    }

    /// The same, and gives the first column of the last row, which is empty if there is none.
    pub(crate) async fn last_value(&self, sql: &str) -> Result<String, tokio_postgres::Error> {
        let value = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(String::from),
            _ => None,
        };
        Ok(self.client.simple_query(sql).await?.iter().rev().find_map(value).unwrap_or_default())
    }

    /// Runs a statement that is planned for its arguments and not prepared, and reads the JSON value that it gives.
    pub(crate) async fn json<T: DeserializeOwned>(&self, sql: &str, arguments: &[Argument<'_>]) -> Result<T> {
        read_json(&self.client.query_typed(sql, &with_types(arguments)).await.map_err(errors::own)?)
    }

    /// Runs a statement on the system's catalog that gives one JSON value.
    pub(crate) async fn look_up<T: DeserializeOwned>(
        &self,
        sql: &str,
        arguments: &[Argument<'_>],
    ) -> Result<T> {
        read_json(&self.query(sql, arguments).await.map_err(|error| errors::unavailable(&error))?)
    }

    pub(crate) async fn query(
        &self,
        sql: &str,
        arguments: &[Argument<'_>],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        match self.statement(sql, arguments).await? {
            Some(statement) => {
                let values: Vec<_> = arguments.iter().map(|argument| *argument as _).collect();
                self.client.query(&statement, &values).await
            }
            None => self.client.query_typed(sql, &with_types(arguments)).await,
        }
    }
}

fn with_types<'a>(arguments: &[Argument<'a>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    arguments.iter().map(|argument| (*argument as _, argument.sql_type())).collect()
}

/// Sends every request before it waits for any. The driver sends one when it is first polled, and the
/// combinators do not promise to poll in order.
pub(crate) async fn pipeline<T>(requests: Vec<Request<'_, T>>) -> Vec<Result<T, tokio_postgres::Error>> {
    let mut sent: Vec<_> = requests.into_iter().map(maybe_done).collect();
    for request in &mut sent {
        let _ = poll!(request);
    }
    let mut results = Vec::with_capacity(sent.len());
    for request in &mut sent {
        (&mut *request).await;
        results.extend(std::pin::Pin::new(request).take_output());
    }
    results
}

/// Reads the JSON text in the first column of the first row. NULL and no row are JSON's null.
pub(crate) fn read_json<T: DeserializeOwned>(rows: &[Row]) -> Result<T> {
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
