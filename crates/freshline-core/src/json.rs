use bytes::Bytes;
use serde::de::{Deserializer, Error as _, IgnoredAny};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// Past this, a reader that keeps numbers as doubles would round an integer.
const EXACT: u64 = 1 << 53;

/// A value kept as JSON text, ready to send. Clones share the text.
///
/// ```
/// # use freshline_core::Json;
/// let json = Json::from_value(serde_json::json!({"ids": [9007199254740993_i64], "stock": 3}));
/// assert_eq!(json.bytes(), r#"{"ids":["9007199254740993"],"stock":3}"#);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Json {
    bytes: Bytes,
    digest: [u8; 16],
}

impl Json {
    /// Takes text that must be JSON, and keeps it byte for byte.
    ///
    /// ```
    /// # use freshline_core::Json;
    /// assert!(Json::parse(br#"{"id": 7}"#).is_ok() && Json::parse(b"{id: 7}").is_err());
    /// ```
    pub fn parse(text: &[u8]) -> Result<Self> {
        let refuse = |cause: &dyn std::fmt::Display| Error::Input(format!("the value must be JSON: {cause}"));
        let text = std::str::from_utf8(text).map_err(|cause| refuse(&cause))?;
        serde_json::from_str::<IgnoredAny>(text).map_err(|cause| refuse(&cause))?;
        Ok(Self::new(text.into()))
    }

    /// Writes a value out. Integers beyond ±2^53 become strings.
    ///
    /// ```
    /// # use freshline_core::Json;
    /// assert_eq!(Json::from_value(serde_json::json!([1, 2])).bytes(), "[1,2]");
    /// ```
    pub fn from_value(mut value: Value) -> Self {
        quote_large_integers(&mut value);
        Self::new(value.to_string().into_bytes())
    }

    fn new(text: Vec<u8>) -> Self {
        let mut digest = [0; 16];
        digest.copy_from_slice(&Sha256::digest(&text)[..16]);
        Self { bytes: text.into_boxed_slice().into(), digest }
    }

    /// The text.
    ///
    /// ```
    /// # use freshline_core::Json;
    /// assert_eq!(Json::parse(b"[1, 2]")?.bytes(), "[1, 2]");
    /// # Ok::<(), freshline_core::BoxError>(())
    /// ```
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// A hash of the text, for an ETag. Versions cannot serve as one, because they restart.
    ///
    /// ```
    /// # use freshline_core::Json;
    /// let etag = format!("\"{:032x}\"", Json::parse(b"[1, 2]")?.digest());
    /// # Ok::<(), freshline_core::BoxError>(())
    /// ```
    pub fn digest(&self) -> u128 {
        u128::from_be_bytes(self.digest)
    }
}

fn is_large(number: &serde_json::Number) -> bool {
    number.as_i64().map(i64::unsigned_abs).or(number.as_u64()).is_some_and(|size| size > EXACT)
}

fn quote_large_integers(value: &mut Value) {
    match value {
        Value::Number(number) if is_large(number) => *value = Value::String(number.to_string()),
        Value::Array(items) => items.iter_mut().for_each(quote_large_integers),
        Value::Object(fields) => fields.values_mut().for_each(quote_large_integers),
        _ => {}
    }
}

/// As a string that holds the text.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(std::str::from_utf8(&self.bytes).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(String::deserialize(from)?.as_bytes()).map_err(D::Error::custom)
    }
}
