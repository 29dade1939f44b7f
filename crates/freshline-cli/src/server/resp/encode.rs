//! Writes replies, in RESP2 or RESP3.

use bytes::Bytes;
use freshline::Error;

use crate::server::budget::LARGE_VALUE;

/// Replies that have not been sent yet.
#[derive(Default)]
pub(super) struct Replies {
    pub(super) bytes: Vec<u8>,
    /// Values that are too large to copy, each with the place in `bytes` where it belongs.
    pub(super) large: Vec<(usize, Bytes)>,
    pub(super) resp3: bool,
}

impl Replies {
    fn line(&mut self, kind: u8, text: &str) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(text.as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn count(&mut self, kind: u8, count: usize) {
        self.line(kind, itoa::Buffer::new().format(count));
    }

    pub(super) fn status(&mut self, word: &'static str) {
        self.line(b'+', word);
    }

    /// A line break in a client's own text would end the error early, and the rest would pass for a reply.
    pub(super) fn refuse(&mut self, Refusal(text): &Refusal) {
        self.line(b'-', &text.replace(char::is_control, " "));
    }

    pub(super) fn integer(&mut self, number: usize) {
        self.count(b':', number);
    }

    pub(super) fn text(&mut self, text: impl AsRef<[u8]>) {
        self.count(b'$', text.as_ref().len());
        self.bytes.extend_from_slice(text.as_ref());
        self.bytes.extend_from_slice(b"\r\n");
    }

    pub(super) fn optional(&mut self, text: Option<impl AsRef<[u8]>>) {
        match text {
            Some(text) => self.text(text),
            None if self.resp3 => self.line(b'_', ""),
            None => self.line(b'$', "-1"),
        }
    }

    /// A cache's value, or nil.
    pub(super) fn value(&mut self, value: Option<&Bytes>) {
        let Some(large) = value.filter(|value| value.len() >= LARGE_VALUE) else {
            return self.optional(value);
        };
        self.count(b'$', large.len());
        self.large.push((self.bytes.len(), large.clone()));
        self.bytes.extend_from_slice(b"\r\n");
    }

    pub(super) fn array(&mut self, items: usize) {
        self.count(b'*', items);
    }

    pub(super) fn map(&mut self, pairs: usize) {
        if self.resp3 { self.count(b'%', pairs) } else { self.array(pairs * 2) }
    }
}

/// An error reply: a word in capitals for programs, then the cause and the fix.
pub(super) struct Refusal(pub(super) String);

impl From<&str> for Refusal {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        Self(match error {
            Error::Refused(_) => format!("ERR {error}: use FRESHLINE.GET key VIEWER viewer"),
            Error::Input(_) | Error::Config(_) => format!("ERR {error}"),
            Error::Conflict(_) => format!("CONFLICT {error}"),
            Error::Unsettled { .. } => format!("UNSETTLED {error}"),
            _ => format!("UNAVAILABLE {error}"),
        })
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        (&error).into()
    }
}
