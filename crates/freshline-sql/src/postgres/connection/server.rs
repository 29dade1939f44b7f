//! The connections that a node has open to one server, which its pools share.
//!
//! Connections are opened when needed and closed when idle. When PostgreSQL has none to spare, callers take
//! turns with those that are open.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use freshline_core::{Error, Result};
use getset::Getters;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::address::Address;
use super::errors;
use super::session::Session;
use super::socket::{Connection, Refusal};

/// How long a connection is kept idle, unless it is the last one for its purpose.
const IDLE: Duration = Duration::from_secs(10);
/// How often idle connections are looked over, and how long a full server is left alone.
const PAUSE: Duration = Duration::from_millis(500);

/// What a connection is used for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Its connections are never lent to the others, so that a strict read does not wait for a slow load.
    Polls,
    /// Everything else on Freshline's own tables, and reading the catalog.
    Control,
    /// Users' queries, which must not write.
    Loads,
}

/// A connection whose session, if it has one to itself, is pinned and set up for `purpose`.
pub(crate) struct Pinned {
    pub(crate) connection: Connection,
    purpose: Purpose,
    /// The [custom settings](super::identity::custom_settings) that its session has ever had.
    settings: BTreeSet<String>,
    /// The strong count of this, less one, is the number of open connections.
    _open: Arc<()>,
}

struct Idle {
    pinned: Pinned,
    since: Instant,
}

#[derive(Getters)]
pub(crate) struct Server {
    #[getset(get = "pub(crate)")]
    address: Address,
    #[getset(get = "pub(crate)")]
    session: Arc<Session>,
    /// The longest idle comes first.
    idle: Mutex<Vec<Idle>>,
    open: Arc<()>,
    /// When the server last said that it is full, and how.
    full: Mutex<Option<(Instant, Error)>>,
    /// Callers queue here while the server is full.
    queue: tokio::sync::Mutex<()>,
    returned: Notify,
}

impl Server {
    /// Connects to the primary, whose defaults become the node's [`Session`].
    pub(crate) async fn primary(address: Address) -> Result<Arc<Self>> {
        let connection = Connection::open(&address, None).await?;
        let session = Session::discover(&connection, &address).await?;
        let server = Self::new(address, session.into());
        server.give_back(server.pin(connection, Purpose::Control).await?);
        Ok(server)
    }

    pub(crate) fn new(address: Address, session: Arc<Session>) -> Arc<Self> {
        let (idle, open, full, queue, returned) = Default::default();
        let server = Arc::new(Self { address, session, idle, open, full, queue, returned });
        tokio::spawn(Self::keep_closing_idle(Arc::downgrade(&server)));
        server
    }

    /// A connection whose session has never had any custom setting but these. `most` is how many connections the
    /// purpose may have open besides those that others have borrowed.
    pub(crate) async fn take(
        &self,
        purpose: Purpose,
        settings: BTreeSet<String>,
        most: usize,
    ) -> Result<Pinned> {
        let pinned = self.find(purpose, &settings, most).await?;
        // Behind a pooler, any client may have set anything in the session that the next transaction gets.
        Ok(if pinned.connection.is_direct() { Pinned { settings, ..pinned } } else { pinned })
    }

    async fn find(&self, purpose: Purpose, settings: &BTreeSet<String>, most: usize) -> Result<Pinned> {
        let may_go_first = purpose == Purpose::Polls || self.queue.try_lock().is_ok();
        if may_go_first && let Some(pinned) = self.take_fitting(purpose, settings) {
            return Ok(pinned);
        }
        self.make_room(purpose, most);
        let refusal = match self.open_another(purpose).await {
            Err(Refusal::Full(refusal)) => refusal,
            opened => return opened.map_err(Refusal::into_error),
        };
        timeout(self.address.connect_timeout(), self.wait_for_turn(purpose, settings))
            .await
            .unwrap_or(Err(refusal))
    }

    async fn wait_for_turn(&self, purpose: Purpose, settings: &BTreeSet<String>) -> Result<Pinned> {
        let _turn = self.queue.lock().await;
        loop {
            let returned = self.returned.notified();
            let own = self.take_fitting(purpose, settings);
            // The polls' connection is only lent to others when it is the only one that is open.
            let is_only = Arc::strong_count(&self.open) <= 2;
            match own.or_else(|| self.take_idle(|idle| idle.purpose != Purpose::Polls || is_only)) {
                // Closing it makes room on the server for a new session.
                Some(unfit) if !unfit.settings.is_subset(settings) => drop(unfit),
                Some(pinned) if pinned.purpose == purpose => return Ok(pinned),
                Some(Pinned { connection, .. }) => return self.pin(connection, purpose).await,
                None => {}
            }
            match self.open_another(purpose).await {
                Err(Refusal::Full(_)) => timeout(PAUSE, returned).await.unwrap_or_default(),
                opened => return opened.map_err(Refusal::into_error),
            }
        }
    }

    /// One that has had just these settings is preferred, which leaves the others for those who need them.
    fn take_fitting(&self, purpose: Purpose, settings: &BTreeSet<String>) -> Option<Pinned> {
        let same = self.take_idle(|idle| idle.purpose == purpose && idle.settings == *settings);
        same.or_else(|| self.take_idle(|idle| idle.purpose == purpose && idle.settings.is_subset(settings)))
    }

    /// Closes the longest idle connection of a purpose, if it has `most` idle ones already.
    fn make_room(&self, purpose: Purpose, most: usize) {
        let mut idle = self.idle.lock();
        let is_own = |idle: &Idle| idle.pinned.purpose == purpose;
        if let Some(oldest) =
            idle.iter().position(is_own).filter(|_| idle.iter().filter(|it| is_own(it)).count() >= most)
        {
            idle.remove(oldest);
        }
    }

    fn take_idle(&self, suits: impl Fn(&Pinned) -> bool) -> Option<Pinned> {
        let mut idle = self.idle.lock();
        idle.retain(|idle| !idle.pinned.connection.client().is_closed());
        let newest = idle.iter().rposition(|idle| suits(&idle.pinned))?;
        Some(idle.remove(newest).pinned)
    }

    async fn open_another(&self, purpose: Purpose) -> Result<Pinned, Refusal> {
        if let Some((_, refusal)) = self.full.lock().as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
            return Err(Refusal::Full(refusal.clone()));
        }
        let opened = Connection::try_open(&self.address, None).await;
        if let Err(Refusal::Full(refusal)) = &opened {
            *self.full.lock() = Some((Instant::now(), refusal.clone()));
        }
        self.pin(opened?, purpose).await.map_err(Refusal::Other)
    }

    /// A connection that is not direct is left as it is, and each of its transactions is pinned instead.
    async fn pin(&self, connection: Connection, purpose: Purpose) -> Result<Pinned> {
        let _open = self.open.clone();
        let start_time = if connection.is_direct() {
            let is_load = purpose == Purpose::Loads;
            let sql = format!(
                "SET default_transaction_isolation = 'read committed';\n\
                 SET default_transaction_read_only = {is_load};\n{}{}",
                if is_load { self.primary_check() } else { "" },
                self.session.pin_session()
            );
            connection.last_value(&sql).await
        } else {
            connection.last_value(&format!("BEGIN; {} ROLLBACK", self.session.pin_transaction())).await
        };
        self.note_start_time(&start_time.map_err(|error| errors::unavailable(&error))?);
        Ok(Pinned { connection, purpose, settings: BTreeSet::new(), _open })
    }

    /// Records the server's start time, which every statement that pins a session returns.
    pub(crate) fn note_start_time(&self, start_time: &str) {
        if self.address.primary {
            self.session.note_start_time(start_time);
        }
    }

    /// Statements that fail if the address of the primary has led to a standby, which must not answer loads.
    pub(crate) fn primary_check(&self) -> &'static str {
        if self.address.primary { include_str!("primary.sql") } else { "" }
    }

    /// Takes back a connection on which every answer has been read and no transaction is open.
    pub(crate) fn give_back(&self, pinned: Pinned) {
        self.idle.lock().push(Idle { pinned, since: Instant::now() });
        self.returned.notify_waiters();
    }

    pub(crate) fn close_idle(&self, purpose: Purpose) {
        self.idle.lock().retain(|idle| idle.pinned.purpose != purpose);
    }

    async fn keep_closing_idle(this: Weak<Self>) {
        loop {
            sleep(PAUSE).await;
            let Some(server) = this.upgrade() else { return };
            // If the server was full a moment ago, the application may be waiting for a connection, so idle ones
            // are closed sooner.
            let was_full = server.full.lock().as_ref().is_some_and(|(at, _)| at.elapsed() < IDLE);
            let limit = if was_full { PAUSE } else { IDLE };
            let mut idle = server.idle.lock();
            for purpose in [Purpose::Polls, Purpose::Control, Purpose::Loads] {
                let newest = idle.iter().rfind(|it| it.pinned.purpose == purpose).map(|it| it.since);
                let is_surplus = |it: &Idle| it.pinned.purpose == purpose && Some(it.since) != newest;
                idle.retain(|it| !is_surplus(it) || it.since.elapsed() < limit);
            }
        }
    }
}
