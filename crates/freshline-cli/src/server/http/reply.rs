//! Responses other than a read's.

use bytes::Bytes;
use freshline::Error;
use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::body::Pieces;

pub(super) type Response = hyper::Response<Pieces>;

pub(super) const JSON: &str = "application/json";
pub(super) const NO_STORE: &str = "private, no-store";

/// A response that no cache may keep.
pub(super) fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Pieces::from(body.into()));
    *response.status_mut() = status;
    set(&mut response, header::CONTENT_TYPE, kind);
    set(&mut response, header::CACHE_CONTROL, NO_STORE);
    set(&mut response, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    response
}

pub(super) fn ok(body: &Value) -> Response {
    reply(StatusCode::OK, JSON, body.to_string())
}

pub(super) fn set(response: &mut Response, name: HeaderName, value: &'static str) {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
}

/// Why a request failed: a word for programs, and the cause and the fix for people.
pub(super) struct Fault {
    pub(super) status: StatusCode,
    pub(super) code: &'static str,
    pub(super) message: String,
}

impl Fault {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub(super) fn input(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-input", message)
    }

    pub(super) fn too_large(message: String) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message)
    }

    /// For a read, a fault in the configuration is not the caller's.
    pub(super) fn of_read(error: &Error) -> Self {
        let fault = Self::from(error.clone());
        match error {
            Error::Config(_) => Self { status: StatusCode::SERVICE_UNAVAILABLE, ..fault },
            _ => fault,
        }
    }

    pub(super) fn into_response(self) -> Response {
        let body = json!({"error": self.code, "message": self.message}).to_string();
        let mut response = reply(self.status, JSON, body);
        match self.status {
            StatusCode::UNAUTHORIZED => set(&mut response, header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => set(&mut response, header::RETRY_AFTER, "1"),
            _ => {}
        }
        response
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let (status, code) = match error {
            Error::Input(_) => (StatusCode::BAD_REQUEST, "bad-input"),
            Error::Config(_) => (StatusCode::BAD_REQUEST, "configuration"),
            Error::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Error::Unsettled { .. } => (StatusCode::SERVICE_UNAVAILABLE, "unsettled"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        Self::new(status, code, error.to_string())
    }
}
