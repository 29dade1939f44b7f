//! Bodies: a request's, which is gathered within its limits, and a response's, which is sent with no copy.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::reply::Fault;
use crate::server::budget::Claim;
use crate::server::state::BATCH_ITEMS;

/// Gathers a request's body. `claim` counts it twice over, to cover the keys or the value that are made of it.
pub(super) async fn collect(mut body: Incoming, limit: usize, claim: &mut Claim) -> Result<Vec<u8>, Fault> {
    let too_large = || {
        Fault::too_large(format!("the body is over {limit} bytes: send less, or raise [server] max_request"))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut text = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            Fault::input(format!("the body did not arrive whole ({error}): send it again"))
        })?;
        let Some(chunk) = frame.data_ref() else { continue };
        if text.len() + chunk.len() > limit {
            return Err(too_large());
        }
        // Only what has come is counted, so that a client cannot hold memory by announcing a length.
        claim.grow(2 * chunk.len())?;
        text.extend_from_slice(chunk);
    }
    Ok(text)
}

/// A body without the byte-order mark that some editors and shells put first.
pub(super) fn unmarked(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

pub(super) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8], example: &str) -> Result<T, Fault> {
    serde_json::from_slice(unmarked(body))
        .map_err(|cause| Fault::input(format!("{:.300}: send JSON like {example}", cause.to_string())))
}

pub(super) fn check_count(count: usize, what: &str) -> Result<(), Fault> {
    if count > BATCH_ITEMS {
        return Err(Fault::too_large(format!("a request takes at most {BATCH_ITEMS} {what}: split it")));
    }
    Ok(())
}

/// A JSON list that is cut off one item past `MOST`, which is enough to refuse it. A list of tiny items would
/// otherwise take many times the memory of its text.
pub(super) struct Capped<T, const MOST: usize = BATCH_ITEMS>(pub(super) Vec<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for Capped<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(CappedVisitor(PhantomData))
    }
}

struct CappedVisitor<T, const MOST: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for CappedVisitor<T, MOST> {
    type Value = Capped<T, MOST>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while items.len() <= MOST {
            let Some(item) = list.next_element()? else { return Ok(Capped(items)) };
            items.push(item);
        }
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Capped(items))
    }
}

/// A response's body, as pieces that may share the bytes of stored values.
#[derive(Default)]
pub(super) struct Pieces {
    leading: VecDeque<Bytes>,
    /// Apart from the others, so that a body of one piece needs no list.
    last: Bytes,
    length: usize,
}

impl Pieces {
    pub(super) fn push(&mut self, piece: Bytes) {
        self.length += piece.len();
        let before = std::mem::replace(&mut self.last, piece);
        if !before.is_empty() {
            self.leading.push_back(before);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }
}

impl From<Bytes> for Pieces {
    fn from(whole: Bytes) -> Self {
        Self { leading: VecDeque::new(), length: whole.len(), last: whole }
    }
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = self.leading.pop_front().unwrap_or_else(|| std::mem::take(&mut self.last));
        self.length -= piece.len();
        Poll::Ready((!piece.is_empty()).then(|| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.length == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length as u64)
    }
}
