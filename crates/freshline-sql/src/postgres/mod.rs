//! PostgreSQL 15 and later, with no superuser.
//!
//! Everything that is installed lives in the schema `freshline`, and is defined in the folder `sql`. Each
//! call is one statement or one short transaction, and keeps nothing in its session that it could not do
//! without, so a pooler in transaction mode may stand in between.

mod catalog;
mod connection;
mod install;
mod log;
mod query;
mod storage;

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use freshline_core::backend::Invalidation;
use freshline_core::{Error, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::catalog::types;
use self::connection::address::Address;
use self::connection::pool::{Pool, Transaction};
use self::connection::server::{Purpose, Server};
use self::connection::session::Session;
use self::connection::socket::{Argument, Connection};
use self::log::{change, change_log, monitor};
use self::query::replanning;
use crate::backend::Backend;
use crate::catalog::name::Dialect;
use crate::catalog::watch::Needs;
use crate::database::{Installation, Sql};
use crate::query::statement::Statement;
use crate::query::tracker::Tracker;
use crate::settings::Settings;

/// Connections for everything but polls and loads.
const CHORE_CONNECTIONS: usize = 4;
/// After a restore, beginning an epoch may have to delete the whole log.
const RENEW_PATIENCE: Duration = Duration::from_secs(600);

struct Postgres {
    this: Weak<Self>,
    settings: Settings,
    session: Arc<Session>,
    /// Apart from the others, so that a strict read never queues behind them.
    polls: Arc<Pool>,
    chores: Arc<Pool>,
    loads: Arc<Pool>,
    replica: Option<Arc<Pool>>,
    listen: Option<Address>,
    tracker: Tracker,
    guarding: monitor::Guarding,
    last_poll: Mutex<Option<change_log::LastPoll>>,
    /// As the last look at the whole catalog found them.
    types: ArcSwap<types::Types>,
    replanned: Mutex<Option<tokio::time::Instant>>,
    /// Held while an epoch is being begun, so that callers who give up leave no connections waiting.
    renewing: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) async fn connect(settings: &Settings) -> Result<Arc<dyn Backend>> {
    let address = Address::parse(&settings.url, "url")?;
    let optional = |url: &Option<String>, name| url.as_ref().map(|url| Address::parse(url, name)).transpose();
    let replica = optional(&settings.replica_url, "replica_url")?;
    let listen = optional(&settings.listen_url, "listen_url")?;
    // The others may be down for now, but a wrong password should not wait to be noticed.
    for address in replica.iter().chain(&listen) {
        if let Err(error @ Error::Config(_)) = Connection::open(address, None).await {
            return Err(error);
        }
    }
    let server = Server::primary(address).await?;
    let replica = replica.map(|address| Server::new(address, server.session.clone()));
    let postgres = Arc::new_cyclic(|this| Postgres {
        this: this.clone(),
        settings: settings.clone(),
        session: server.session.clone(),
        polls: Pool::new(&server, Purpose::Polls, freshline_core::backend::POLLS_AT_ONCE),
        chores: Pool::new(&server, Purpose::Chores, CHORE_CONNECTIONS),
        loads: Pool::new(&server, Purpose::Loads, settings.max_loads),
        replica: replica.map(|replica| Pool::new(&replica, Purpose::Loads, settings.max_loads)),
        listen,
        tracker: Tracker::new(Dialect::Postgres, settings.log),
        guarding: monitor::Guarding::default(),
        last_poll: Mutex::default(),
        types: ArcSwap::default(),
        replanned: Mutex::default(),
        renewing: Arc::default(),
    });
    tokio::spawn(replanning::keep_replanning(Arc::downgrade(&postgres)));
    if !settings.log {
        // No poll will read the catalog, and invalidations are spelled by it.
        postgres.tracker.refresh(&*postgres).await?;
    }
    Ok(postgres)
}

impl Postgres {
    /// Runs a statement that gives nothing while there is no current epoch, and begins one if need be.
    async fn in_epoch<T: DeserializeOwned>(&self, sql: &str, arguments: &[Argument<'_>]) -> Result<T> {
        if let Some(answer) = self.chores.json(sql, arguments).await? {
            return Ok(answer);
        }
        self.renew().await?;
        self.chores.json::<Option<T>>(sql, arguments).await?.ok_or_else(unsteady)
    }

    /// It runs in a task, since a caller with a short deadline might otherwise undo it again and again.
    async fn renew(&self) -> Result<()> {
        let (chores, turn) = (self.chores.clone(), self.renewing.clone().lock_owned().await);
        let renewing = tokio::spawn(tokio::time::timeout(RENEW_PATIENCE, async move {
            let _turn = turn;
            let connection = chores.take().await?;
            let renewed = async {
                connection.begin(Transaction::Write).await?;
                connection.run(include_str!("log/renew.sql")).await
            };
            let renewed = renewed.await;
            connection.end(renewed)
        }));
        renewing.await.map_err(|_| unsteady())?.map_err(|_| unsteady())?
    }
}

fn unsteady() -> Error {
    Error::Unavailable("the database is being restored, restarted or migrated".into())
}

/// Quotes text as a string that every session reads alike.
fn string(text: &str) -> String {
    if text.contains('\\') {
        format!("E{}", crate::catalog::name::literal(&text.replace('\\', "\\\\")))
    } else {
        crate::catalog::name::literal(text)
    }
}

/// PostgreSQL's text cannot hold a NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

#[async_trait]
impl Backend for Postgres {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    async fn denial(&self, statement: &Statement) -> Result<Option<String>> {
        self.try_reading(statement).await
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        install::warnings::warnings(self).await
    }

    async fn install(&self, needs: &Needs) -> Result<Installation> {
        install::installer::install(self, needs).await
    }

    async fn install_sql(&self, needs: &Needs) -> Result<String> {
        install::installer::script(self, needs).await
    }

    async fn uninstall(&self, namespace: &str) -> Result<Installation> {
        install::installer::uninstall(self, namespace).await
    }

    fn append_sql(&self, invalidations: &[Invalidation]) -> Sql {
        let text = "SELECT freshline.append($1::text::json)".into();
        Sql { text, parameters: vec![change::to_append(invalidations)] }
    }
}
