//! What a sink sends, and how large that may be.

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{HeaderName, HeaderValue};

/// Common servers refuse a longer request line or header, and would do so on every retry.
const LINE_BYTES: usize = 8000;
/// NATS closes the connection on a control line of 4 KiB.
const SUBJECT_BYTES: usize = 2000;
/// Half of what nginx and NATS take by default.
const BODY_BYTES: usize = 512 * 1024;

/// One HTTP request, or one NATS message. It may hold secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    pub(crate) method: Method,
    /// The URL, or the subject.
    pub(crate) target: String,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) body: Bytes,
}

impl Message {
    pub(crate) fn bytes(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(_, value)| value.len()).sum();
        size_of::<Self>() + self.target.len() + headers + self.body.len()
    }

    pub(crate) fn fits(&self) -> bool {
        self.target.len() <= if self.target.contains("://") { LINE_BYTES } else { SUBJECT_BYTES }
            && self.headers.iter().all(|(_, value)| value.len() <= LINE_BYTES)
            && self.body.len() <= BODY_BYTES
    }
}
