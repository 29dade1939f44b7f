//! Opens the pools that all of a node's jobs share.

use std::sync::Arc;

use freshline_core::{Error, Result};

use super::address::Address;
use super::pool::Pool;
use super::server::{Purpose, Server};
use super::session::Session;
use super::socket::Connection;
use crate::settings::Settings;

/// The most connections for everything but polls and loads.
const CONTROL_CONNECTIONS: usize = 4;

/// One pool for each [`Purpose`], and what is needed to reach the other servers.
pub(crate) struct Pools {
    pub(crate) polls: Arc<Pool>,
    pub(crate) control: Arc<Pool>,
    pub(crate) loads: Arc<Pool>,
    pub(crate) replica: Option<Arc<Pool>>,
    /// Where to open the connection that listens for signals.
    pub(crate) listen: Address,
    pub(crate) session: Arc<Session>,
}

impl Pools {
    pub(crate) async fn open(settings: &Settings) -> Result<Self> {
        let address = Address::parse(&settings.url, "url")?;
        let optional =
            |url: &Option<String>, name| url.as_ref().map(|url| Address::parse(url, name)).transpose();
        let replica = optional(&settings.replica_url, "replica_url")?;
        let listen = optional(&settings.listen_url, "listen_url")?;
        // These two may be down for now, but a wrong password should not wait to be noticed.
        for address in replica.iter().chain(&listen) {
            if let Err(error @ Error::Config(_)) = Connection::open(address, None).await {
                return Err(error);
            }
        }
        let server = Server::primary(address).await?;
        let replica = replica.map(|address| Server::new(address, server.session().clone()));
        Ok(Self {
            polls: Pool::new(&server, Purpose::Polls, freshline_core::backend::POLLS_AT_ONCE),
            control: Pool::new(&server, Purpose::Control, CONTROL_CONNECTIONS),
            loads: Pool::new(&server, Purpose::Loads, settings.max_loads),
            replica: replica.map(|replica| Pool::new(&replica, Purpose::Loads, settings.max_loads)),
            listen: listen.unwrap_or_else(|| server.address().clone()),
            session: server.session().clone(),
        })
    }
}
