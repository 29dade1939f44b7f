//! An entry as bytes, for the shared tier: a format number, the value's shape, a header, then the value.
//!
//! The value is MessagePack with named fields, so their order does not matter. Decoding can succeed and still
//! give another value: a new optional field becomes `None`, and so does `Some(None)`. The shape catches that.

use std::time::Duration;

use bytes::BufMut;
use serde::{Deserialize, Serialize};

use super::weigh::shape;
use crate::freshness::Inputs;
use crate::model::{Content, Stamp};
use crate::{Value, limits};

const FORMAT: u8 = 2;
/// What MessagePack may add around a text of the largest size.
const FRAMING: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) definition: u64,
    pub(crate) stamp: Stamp,
    pub(crate) inputs: Inputs,
    /// Its whole life. With what is left of that, it gives the entry's age.
    pub(crate) life: Duration,
}

/// A decoded entry.
pub(crate) struct Envelope<V> {
    pub(crate) header: Header,
    pub(crate) content: Content<V>,
}

pub(crate) fn encode<V: Value>(header: &Header, content: &Content<V>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    bytes.push(FORMAT);
    bytes.extend(shape(&content.as_ref().value()).to_le_bytes());
    rmp_serde::encode::write(&mut bytes, header).ok()?;
    // Human-readable on both ends: `flatten` and untagged enums buffer their fields, and always read them so.
    let mut limited = (&mut bytes).limit(limits::SHARED_VALUE_BYTES + FRAMING).writer();
    content
        .serialize(&mut rmp_serde::Serializer::new(&mut limited).with_struct_map().with_human_readable())
        .ok()?;
    bytes.shrink_to_fit();
    Some(bytes)
}

pub(crate) fn decode<V: Value>(bytes: &[u8]) -> Option<Envelope<V>> {
    let body = bytes.strip_prefix(&[FORMAT]).filter(|body| body.len() < limits::VALUE_BYTES)?;
    let (written, body) = body.split_first_chunk()?;
    let mut reader = rmp_serde::Deserializer::from_read_ref(body);
    reader.set_max_depth(256);
    let header = Header::deserialize(&mut reader).ok()?;
    let content = Content::<V>::deserialize(&mut reader.with_human_readable()).ok()?;
    (shape(&content.as_ref().value()) == u64::from_le_bytes(*written)).then_some(Envelope { header, content })
}
