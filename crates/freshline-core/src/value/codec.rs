//! How a cache's values travel through the shared tier, so that another node gets the very same value or none.
//!
//! Serde does not promise that: `skip` drops a field, `untagged` may pick another variant, and a time format may
//! round. A skipped field is not even visible through serde, so only `PartialEq` can show that nothing was lost.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;

use super::compare::Equality;
use super::envelope::{self, Envelope, Header};
use super::rows::decode_rows;
use crate::model::Content;
use crate::{Json, Value};

/// The crates whose types serde is known to carry whole. What MessagePack then flattens, the envelope catches.
const FAITHFUL_CRATES: [&str; 6] = ["core", "alloc", "std", "serde_json", "uuid", "bytes"];

pub(crate) enum Codec<V> {
    /// A query's row travels as the database gave it, and each node decodes it as if it had loaded it.
    Row,
    /// The type is made only of strings, numbers, standard collections and the like.
    Plain,
    /// Each value is decoded again and compared before it is shared.
    Compared { equality: Equality<V>, has_warned: AtomicBool },
    /// Nothing can show that a value comes back equal.
    Impossible,
}

impl<V: Value> Codec<V> {
    pub(crate) fn for_computed(equality: Option<Equality<V>>) -> Self {
        match equality {
            _ if is_plain(std::any::type_name::<V>()) => Self::Plain,
            Some(equality) => Self::Compared { equality, has_warned: false.into() },
            None => Self::Impossible,
        }
    }

    pub(crate) fn can_share(&self) -> bool {
        !matches!(self, Self::Impossible)
    }

    pub(crate) fn equality(&self) -> Option<Equality<V>> {
        if let Self::Compared { equality, .. } = self { Some(*equality) } else { None }
    }

    /// The entry as bytes, unless it is too large or would not come back equal.
    pub(crate) fn pack(
        &self,
        cache: &str,
        header: &Header,
        content: &Content<V>,
        row: Option<Bytes>,
    ) -> Option<Bytes> {
        let bytes = match self {
            Self::Row => envelope::encode(header, &content.as_ref().try_map(|_| row)?),
            Self::Plain | Self::Compared { .. } => envelope::encode(header, content),
            Self::Impossible => None,
        }?;
        if let (Self::Compared { equality, has_warned }, Content::Found(value)) = (self, content) {
            let copy = envelope::decode::<V>(&bytes).and_then(|copy| copy.content.value());
            if !copy.is_some_and(|copy| equality(&copy, value)) {
                if !has_warned.swap(true, Ordering::Relaxed) {
                    tracing::warn!(
                        cache,
                        "serde does not give a value back equal, so each node loads it for itself"
                    );
                }
                return None;
            }
        }
        Some(bytes.into())
    }

    pub(crate) fn unpack(&self, bytes: &[u8]) -> Option<Envelope<V>> {
        let Self::Row = self else { return envelope::decode(bytes) };
        let Envelope { header, content } = envelope::decode::<Bytes>(bytes)?;
        Some(Envelope { header, content: content.try_map(|text| decode_rows(text).ok())? })
    }
}

/// Whether every type that is named in `type_name` is a primitive, or is known to be carried whole.
fn is_plain(type_name: &str) -> bool {
    let mut paths = type_name.split(|each: char| !each.is_alphanumeric() && !"_:".contains(each));
    paths.all(|path| {
        path == std::any::type_name::<Json>()
            || path.split_once("::").is_none_or(|(name, _)| FAITHFUL_CRATES.contains(&name))
    })
}
