//! Where messages go.

use std::time::Duration;

use async_trait::async_trait;

use crate::address::split_nats;
use crate::config::SubscriberConfig;
use crate::http::Http;
use crate::message::Message;

#[async_trait]
pub(crate) trait Sink: Send + Sync {
    /// Returns once the receiver has acknowledged, and within the subscriber's `timeout`.
    async fn send(&self, message: &Message) -> Result<(), Failure>;
}

/// Why a message was not acknowledged.
#[derive(Debug)]
pub(crate) struct Failure {
    /// It is logged and stored, so it holds no URL, header or body.
    pub(crate) cause: String,
    pub(crate) retry_after: Option<Duration>,
    /// The receiver said that the message is too large, so sending it again as it is cannot help.
    pub(crate) is_too_large: bool,
}

impl Failure {
    #[cfg(feature = "nats")]
    pub(crate) fn too_large(cause: String) -> Self {
        Self { is_too_large: true, ..cause.into() }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, retry_after: None, is_too_large: false }
    }
}

/// Makes the sink for a subscriber. Nothing is connected until the first message.
pub(crate) fn open(config: &SubscriberConfig) -> Result<Box<dyn Sink>, String> {
    let Some((server, _)) = split_nats(config.url.trim()) else { return Ok(Box::new(Http::new(config)?)) };
    let own = config.whole_table.iter().any(|own| own.method.is_some() || !own.headers.is_empty());
    if own || config.method.is_some() || !config.headers.is_empty() || config.secret.is_some() {
        return Err(
            "`method`, `headers` and `secret` are for HTTP: remove them from a NATS subscriber".into()
        );
    }
    nats(server, config.timeout())
}

#[cfg(feature = "nats")]
fn nats(server: &str, timeout: Duration) -> Result<Box<dyn Sink>, String> {
    Ok(Box::new(crate::nats::Nats::new(server, timeout)?))
}

#[cfg(not(feature = "nats"))]
fn nats(_: &str, _: Duration) -> Result<Box<dyn Sink>, String> {
    Err("this build cannot reach NATS: turn on the `nats` feature".into())
}
