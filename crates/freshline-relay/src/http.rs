//! The HTTP sink.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use freshline_core::{Span, SubscriberConfig};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Response, redirect};
use rustls::{ClientConfig, RootCertStore};

use crate::message::Message;
use crate::signature::{SIGNATURE_HEADER, sign};
use crate::sink::{Failure, Sink};

/// How much of an acknowledgement's body is read, so that its connection can be used again.
const DRAINED_BYTES: usize = 64 * 1024;

/// TLS with the system's roots. It names its provider, since the process-wide one is the application's.
pub(crate) fn tls() -> Result<ClientConfig, String> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the one provider of all our crates"
    )]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    Ok(builder.with_root_certificates(Arc::clone(&ROOTS)).with_no_client_auth())
}

pub(crate) struct Http {
    client: Client,
    secret: Option<String>,
    timeout: Duration,
    accept: Vec<u16>,
}

impl Http {
    pub(crate) fn new(config: &SubscriberConfig) -> Result<Self, String> {
        let client = Client::builder()
            .tls_backend_preconfigured(tls()?)
            .redirect(redirect::Policy::none())
            .timeout(config.timeout())
            .user_agent(concat!("freshline/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| format!("no HTTP client can be made: {error}"))?;
        Ok(Self {
            client,
            secret: config.secret.clone(),
            timeout: config.timeout(),
            accept: config.accept.clone(),
        })
    }

    /// Sends the request, and returns a response whose status is 2xx or in `accept`.
    pub(crate) async fn call(&self, message: &Message) -> Result<Response, Failure> {
        let mut request = self.client.request(message.method.clone(), &message.target);
        request = request.headers(message.headers.iter().cloned().collect()).body(message.body.clone());
        if let Some(secret) = &self.secret {
            request = request.header(SIGNATURE_HEADER, sign(secret, SystemTime::now(), &message.body));
        }
        if message.body.is_empty() && message.method == reqwest::Method::POST {
            // Some front ends answer 411 to a POST that states no length.
            request = request.header(reqwest::header::CONTENT_LENGTH, 0);
        }
        let response = request.send().await.map_err(|error| self.describe(error))?;
        let status = response.status();
        if status.is_success() || self.accept.contains(&status.as_u16()) {
            return Ok(response);
        }
        let hint = match status.as_u16() {
            300..400 => ", and redirects are not followed: give the final address",
            413 | 414 | 431 => ": lower `batch`",
            _ => "",
        };
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Err(Failure {
            cause: format!("the receiver answered {status}{hint}"),
            retry_after: retry_after.and_then(|text| delay(text, SystemTime::now())),
        })
    }

    /// Reads a body of at most `limit` bytes.
    pub(crate) async fn read(&self, mut response: Response, limit: usize) -> Result<Vec<u8>, String> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.describe(error))? {
            if body.len() + chunk.len() > limit {
                return Err(format!("the answer is longer than {limit} bytes"));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn describe(&self, error: reqwest::Error) -> String {
        if error.is_timeout() {
            return format!("the receiver did not answer within `timeout` ({})", Span(self.timeout));
        }
        let error = error.without_url();
        let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        format!("the receiver cannot be reached: {}", root.unwrap_or(&error))
    }
}

#[async_trait]
impl Sink for Http {
    async fn send(&self, message: &Message) -> Result<(), Failure> {
        let response = self.call(message).await?;
        // The status was the acknowledgement, whatever becomes of the body.
        let _ = tokio::time::timeout(Duration::from_millis(100), self.read(response, DRAINED_BYTES)).await;
        Ok(())
    }
}

/// Reads `Retry-After`, which is seconds or a date.
fn delay(text: &str, now: SystemTime) -> Option<Duration> {
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Fri, 01 Jan 2027 10:00:00 GMT").unwrap();
        assert_eq!(delay("7", now), Some(Duration::from_secs(7)));
        assert_eq!(delay("Fri, 01 Jan 2027 10:01:00 GMT", now), Some(Duration::from_secs(60)));
        for text in ["Fri, 01 Jan 2027 09:00:00 GMT", "-1", "soon", ""] {
            assert_eq!(delay(text, now), None);
        }
    }
}
