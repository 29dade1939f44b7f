//! A deserializer for the JSON that a query gives, which knows how binary columns are written there.

use serde::Deserializer;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};
use serde_json::value::RawValue;

use crate::Members;

/// How deeply a value's own type is followed. Below that, `serde_json` decodes it, with its own limit.
const DEPTH: u8 = 16;

/// One JSON value of a row. It decodes as JSON does, except that a type which wants bytes gets the bytes of a
/// binary column and not its hexadecimal digits.
#[derive(Clone, Copy)]
pub(super) struct Column<'de> {
    text: &'de str,
    depth: u8,
}

impl<'de> Column<'de> {
    pub(super) fn new(text: &'de str) -> Self {
        Self { text, depth: DEPTH }
    }

    fn json(self) -> serde_json::Deserializer<serde_json::de::StrRead<'de>> {
        serde_json::Deserializer::from_str(self.text)
    }

    fn opens_with(self, bracket: char) -> bool {
        self.depth > 0 && self.text.starts_with(bracket)
    }

    fn part(self, raw: &'de RawValue) -> Self {
        Self { text: raw.get(), depth: self.depth - 1 }
    }

    /// See [`Row::Found`](crate::backend::Row::Found) for how bytes are told from text.
    fn bytes(self) -> Option<Vec<u8>> {
        hex::decode(self.text.strip_prefix(r#""\\x"#)?.strip_suffix('"')?).ok()
    }
}

/// Hands each of these methods to `serde_json`.
macro_rules! as_json {
    ($($method:ident($($name:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $kind,)* visitor: V) -> serde_json::Result<V::Value> {
            self.json().$method($($name,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Column<'de> {
    type Error = serde_json::Error;

    as_json! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_unit() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        match self.bytes() {
            Some(bytes) => visitor.visit_byte_buf(bytes),
            None => self.json().deserialize_bytes(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        if self.text == "null" { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        // `RawValue` asks for its text by a name that no Rust type can have.
        if name.starts_with('$') {
            self.json().deserialize_newtype_struct(name, visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        if let Some(bytes) = self.bytes() {
            return SeqDeserializer::new(bytes.into_iter()).deserialize_any(visitor);
        }
        if !self.opens_with('[') {
            return self.json().deserialize_seq(visitor);
        }
        let items: Vec<&RawValue> = serde_json::from_str(self.text)?;
        SeqDeserializer::new(items.into_iter().map(|item| self.part(item))).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> serde_json::Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        // Only `serde_json` reads a key such as "7" as a number, so it keeps every map that holds no bytes.
        if !self.text.contains(r#""\\x"#) {
            return self.json().deserialize_map(visitor);
        }
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        if !self.opens_with('{') {
            return self.json().deserialize_struct(name, fields, visitor);
        }
        let Members(members) = serde_json::from_str(self.text)?;
        let members = members.into_iter().map(|(name, raw)| (name, self.part(raw)));
        MapDeserializer::new(members).deserialize_any(visitor)
    }
}

impl<'de> IntoDeserializer<'de, serde_json::Error> for Column<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
