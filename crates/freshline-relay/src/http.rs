//! The HTTP sink.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use freshline_core::Span;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, redirect};
use rustls::{ClientConfig, RootCertStore};

use crate::bulk;
use crate::config::SubscriberConfig;
use crate::message::Message;
use crate::signature::{SIGNATURE_HEADER, sign};
use crate::sink::{Failure, Sink};

/// The longest JSON answer that is searched for errors.
const ANSWER_BYTES: usize = 4 << 20;
/// How much of any other answer is read, and for how long, so that its connection can be used again.
const DRAINED_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_millis(100);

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
        Ok(Self { client, secret: config.secret.clone(), timeout: config.timeout() })
    }

    /// Sends the request, and returns a response whose status is 2xx or one that the message accepts.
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
        if status.is_success() || message.accept.contains(&status.as_u16()) {
            return Ok(response);
        }
        let hint = match status.as_u16() {
            300..400 => ", and redirects are not followed: give the final address",
            413 | 414 | 431 => ": raise its limit on the size of a request",
            _ => "",
        };
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Err(Failure {
            cause: format!("the receiver answered {status}{hint}"),
            retry_after: retry_after.and_then(|text| delay(text, SystemTime::now())),
            is_too_large: matches!(status.as_u16(), 413 | 414 | 431),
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
        let status = response.status();
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_json = kind.is_some_and(|kind| kind.to_lowercase().contains("json"));
        let body = if status.is_success() && is_json {
            self.read(response, ANSWER_BYTES).await?
        } else {
            let drained = tokio::time::timeout(DRAIN_TIME, self.read(response, DRAINED_BYTES)).await;
            drained.ok().and_then(Result::ok).unwrap_or_default()
        };
        let has_failed = match bulk::has_errors(&body) {
            Some(has_errors) => has_errors && status.is_success(),
            // This status says that only the body knows.
            None => status == StatusCode::MULTI_STATUS,
        };
        if has_failed {
            let cause = format!(
                "the receiver answered {status}, but its answer does not report success: see its log"
            );
            return Err(cause.into());
        }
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
