//! Opens one socket to one server. The client could do that, but it takes no self-signed certificate.

use std::sync::Arc;

use redis::aio::ConnectionLike;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisResult, Value};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::address::{Address, Host};

/// Many callers share it. Its socket closes with the last clone, even if the server still owes a reply.
#[derive(Clone)]
pub(crate) struct Connection {
    commands: MultiplexedConnection,
    _driver: Arc<AbortOnDropHandle<()>>,
}

impl Connection {
    pub(crate) async fn open(
        address: &Address,
        host: &Host,
        login: &RedisConnectionInfo,
    ) -> RedisResult<Self> {
        // Callers bring their own deadlines, and a timer for each command would slow every read.
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let config = config.set_pipeline_buffer_size(1024);
        let (commands, driver) =
            MultiplexedConnection::new_with_config(login, stream(address, host).await?, config).await?;
        Ok(Self { commands, _driver: AbortOnDropHandle::new(tokio::spawn(driver)).into() })
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        command.query_async(&mut self.commands.clone()).await
    }

    /// Gives one reply for each command, which may be an error.
    pub(crate) async fn exchange(&self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        self.commands.clone().req_packed_commands(commands, 0, commands.len()).await
    }
}

/// Opens a connection for messages.
pub(crate) async fn listener(address: &Address, host: &Host) -> RedisResult<PubSub> {
    PubSub::new(&address.login, stream(address, host).await?).await
}

async fn stream(
    address: &Address,
    (name, port): &Host,
) -> std::io::Result<Either<TcpStream, TlsStream<TcpStream>>> {
    let socket = TcpStream::connect((name.as_str(), *port)).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = &address.tls else { return Ok(Either::Left(socket)) };
    let name = ServerName::try_from(name.clone()).map_err(std::io::Error::other)?;
    Ok(Either::Right(tls.connector.connect(name, socket).await?))
}
