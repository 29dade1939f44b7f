//! The NATS JetStream sink.

use std::error::Error;
use std::time::Duration;

use async_nats::ConnectOptions;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_trait::async_trait;
use freshline_core::Span;
use percent_encoding::percent_decode_str;
use tokio::sync::Mutex;
use url::Url;

use crate::address::parse_url;
use crate::message::Message;
use crate::sink::{Failure, Sink};

pub(crate) const NO_STREAM: &str =
    "no JetStream stream holds the subject: create one, as `nats stream add` does";

/// Connects with the URL's `user:password@` or `token@`, which the client does not read by itself.
pub(crate) async fn connect(server: &Url) -> Result<Context, String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let options = ConnectOptions::new().name("freshline").tls_client_config(crate::http::tls()?);
    // Otherwise giving a TLS configuration demands TLS. A tls:// URL still does.
    let options = options.tls_optional();
    let options = match (server.username(), server.password()) {
        ("", None) => options,
        (token, None) => options.token(decode(token)),
        (user, Some(password)) => options.user_and_password(decode(user), decode(password)),
    };
    let host = &server[url::Position::BeforeHost..url::Position::AfterPort];
    let client = options.connect(format!("{}://{host}", server.scheme())).await;
    client.map(jetstream::new).map_err(|error| format!("NATS cannot be reached: {error}"))
}

pub(crate) struct Nats {
    server: Url,
    timeout: Duration,
    /// Dropped on a failure, so that a retry neither waits on a dead socket nor queues behind its own copies.
    connection: Mutex<Option<Context>>,
}

impl Nats {
    pub(crate) fn new(server: &str, timeout: Duration) -> Result<Self, String> {
        Ok(Self { server: parse_url(server)?, timeout, connection: Mutex::new(None) })
    }

    async fn context(&self) -> Result<Context, String> {
        let mut connection = self.connection.lock().await;
        if let Some(context) = &*connection {
            return Ok(context.clone());
        }
        let mut context = connect(&self.server).await?;
        context.set_timeout(self.timeout);
        Ok(connection.insert(context).clone())
    }

    async fn publish(&self, message: &Message) -> Result<(), Failure> {
        let context = self.context().await?;
        // Only the second await, the stream's answer, means that the message is stored.
        let stored = async { context.publish(message.target.clone(), message.body.clone()).await?.await };
        stored.await.map(drop).map_err(|error| {
            let refusal = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
            let code = refusal.map(jetstream::Error::error_code);
            let cause = format!("JetStream did not store the message: {error}");
            match error.kind() {
                PublishErrorKind::StreamNotFound => NO_STREAM.to_owned().into(),
                PublishErrorKind::MaxPayloadExceeded => Failure::too_large(cause),
                _ if code == Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM) => Failure::too_large(cause),
                _ => cause.into(),
            }
        })
    }
}

#[async_trait]
impl Sink for Nats {
    async fn send(&self, message: &Message) -> Result<(), Failure> {
        let late =
            |_| Err(format!("JetStream did not answer within `timeout` ({})", Span(self.timeout)).into());
        let sent = tokio::time::timeout(self.timeout, self.publish(message)).await.unwrap_or_else(late);
        if sent.as_ref().is_err_and(|failure| !failure.is_too_large) {
            *self.connection.lock().await = None;
        }
        sent
    }
}
