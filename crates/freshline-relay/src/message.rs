//! What a sink sends, and how large that may be.

use bytes::Bytes;
use freshline_core::{Event, TagId};
use reqwest::Method;
use reqwest::header::{HeaderName, HeaderValue};

/// Common servers refuse a longer request line or header, and would do so on every retry.
const LINE_BYTES: usize = 8000;
/// NATS closes the connection on a control line of 4 KiB.
const SUBJECT_BYTES: usize = 2000;
/// Half of what nginx and NATS take by default.
const BODY_BYTES: usize = 512 * 1024;
/// What an event takes in memory beyond its text, most of it for the map of its key.
const EVENT_MEMORY: usize = 512;

/// One HTTP request, or one NATS message. It may hold secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    pub(crate) method: Method,
    /// The URL, or the subject.
    pub(crate) target: String,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) body: Bytes,
    /// The statuses that acknowledge it, besides 2xx.
    pub(crate) accept: Vec<u16>,
    pub(crate) about: About,
}

/// The changes that a message tells of. They are kept so that it can be split if its receiver finds it too large.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct About {
    pub(crate) events: Vec<Event>,
    pub(crate) tags: Vec<TagId>,
}

impl Message {
    pub(crate) fn bytes(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(_, value)| value.len()).sum();
        self.target.len() + headers + self.body.len()
    }

    /// About how much memory it takes, with the changes that it keeps.
    pub(crate) fn memory(&self) -> usize {
        size_of::<Self>() + 2 * self.bytes() + self.about.events.len() * EVENT_MEMORY
    }

    pub(crate) fn fits(&self) -> bool {
        self.target.len() <= if self.target.contains("://") { LINE_BYTES } else { SUBJECT_BYTES }
            && self.headers.iter().all(|(_, value)| value.len() <= LINE_BYTES)
            && self.body.len() <= BODY_BYTES
    }
}
