//! The life of one client's connection.

use bytes::BytesMut;
use freshline::route::Route;
use freshline::statements::Statements;
use freshline::{Error, Freshline};
use tokio::net::TcpStream;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout_at};

use crate::relay::Relay;
use crate::session::{Following, Session};
use crate::sessions::{Cancellation, Registration, Sessions};
use crate::settings::{Exposure, Settings};
use crate::startup::{self, Failure, Greeting, Peer, Upstream};
use crate::stream;
use crate::wire::{Fatal, SqlState};

/// The proxy in front of one node's database.
pub struct Proxy {
    node: Freshline,
    statements: Statements,
    upstream: Upstream,
    sessions: Sessions,
}

/// Why a listener takes no further client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// It has `max_connections` already.
    Full,
    /// Its node is waiting for the database.
    Starting,
}

/// A client that PostgreSQL has accepted.
struct Admitted<'a> {
    server: Peer,
    registration: Registration<'a>,
    following: Following,
}

impl Proxy {
    /// A proxy for the server of the node's `source.url`.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] unless that is PostgreSQL.
    pub fn new(node: Freshline) -> Result<Self, Error> {
        let url = node.config().source.url.clone().unwrap_or_default();
        let upstream = Upstream::new(Route::new(url.expose_secret())?);
        Ok(Self { statements: node.statements(), node, upstream, sessions: Sessions::default() })
    }

    /// Serves one connection until it ends. With a `refusal`, it serves only a request to cancel.
    ///
    /// # Errors
    ///
    /// If the client has not logged in within `client_timeout`.
    pub async fn serve(
        &self,
        tcp: TcpStream,
        settings: &Settings,
        refusal: Option<Refusal>,
    ) -> Result<(), Elapsed> {
        // Boxed, so that an open session does not keep the memory that starting it took.
        let starting = Box::pin(start(tcp, settings, async |client, greeting| match (greeting, refusal) {
            (Greeting::Cancel { packet, key }, _) => {
                let cancellation = self.sessions.cancel(&key);
                self.upstream.cancel(&packet, cancellation.as_ref().map(Cancellation::endpoint)).await?;
                Ok(None)
            }
            (Greeting::Login(_), Some(refusal)) => Err(refusal.error().into()),
            (Greeting::Login(login), None) => self.admit(client, &login, settings).await.map(Some),
        }));
        let Some((client, Admitted { server, registration, following })) = starting.await? else {
            return Ok(());
        };
        let session = Session::new(&self.statements, following, settings.max_message);
        Relay::new(client, server, session, &self.node, &self.statements, registration).run().await;
        Ok(())
    }

    /// Tells a client that the node has not started yet.
    pub async fn turn_away(tcp: TcpStream, settings: &Settings) {
        start::<()>(tcp, settings, async |_, _| Err(Refusal::Starting.error().into())).await.ok();
    }

    /// Ends each session as soon as it is between transactions.
    pub fn drain(&self) {
        self.sessions.drain();
    }

    async fn admit(
        &self,
        client: &mut Peer,
        login: &startup::Login,
        settings: &Settings,
    ) -> Result<Admitted<'_>, Failure> {
        if settings.exposure == Exposure::Network && settings.tls.is_some() && client.certificate.is_none() {
            let message = "this proxy takes only TLS connections: add sslmode=require to the URL";
            return Err(Fatal::new(SqlState::InvalidAuthorization, message).into());
        }
        let opened = self.upstream.open(login).await?;
        let mut server = opened.server;
        let distrust = startup::distrust(settings.exposure, &opened.endpoint);
        startup::authenticate(client, &mut server, opened.first_message, distrust).await?;
        let is_ours = login.is_for(self.upstream.database());
        let following = if is_ours { Following::Exactly } else { Following::NotAtAll };
        Ok(Admitted { server, registration: self.sessions.register(opened.endpoint), following })
    }
}

/// Reads a client's greeting and gives it to `answer`, all within `client_timeout`. If that yields nothing, the
/// connection is closed, and the client is told of any error.
async fn start<T>(
    tcp: TcpStream,
    settings: &Settings,
    answer: impl AsyncFnOnce(&mut Peer, Greeting) -> Result<Option<T>, Failure>,
) -> Result<Option<(Peer, T)>, Elapsed> {
    let (deadline, tls) = (Instant::now() + settings.client_timeout, settings.tls.as_ref());
    let Ok(mut client) = timeout_at(deadline, startup::accept(tcp, tls)).await? else { return Ok(None) };
    let starting = async {
        let greeting = startup::greet(&mut client, tls).await?;
        answer(&mut client, greeting).await
    };
    let failure = match timeout_at(deadline, starting).await? {
        Ok(started) => return Ok(started.map(|started| (client, started))),
        Err(failure) => failure,
    };
    tracing::debug!(%failure, "a client of the proxy got no session");
    if let Failure::Fatal(fatal) = failure {
        let mut message = BytesMut::new();
        fatal.put(&mut message);
        timeout_at(deadline, stream::send(&mut client.stream, &message)).await.ok();
    }
    stream::close(client.stream).await;
    Ok(None)
}

impl Refusal {
    fn error(self) -> Fatal {
        match self {
            Self::Full => Fatal::new(
                SqlState::TooManyConnections,
                "too many clients already: use a smaller pool, or raise [server] max_connections",
            ),
            Self::Starting => {
                Fatal::new(SqlState::CannotConnectNow, "the proxy is waiting for its database: try again")
            }
        }
    }
}
