//! Finds a field of a row's type that no column fills.
//!
//! Serde makes such a field `None` if it is an `Option`, so a misspelled `banned_at` would say that nobody is
//! banned. Serde does not tell when it does that, so this tries the type on a sample row.

use serde::de::value::SeqDeserializer;
use serde::de::{Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::value::RawValue;

use super::column::Column;
use crate::{Members, Value};

/// The name of an optional field of `V`'s rows that has no column. `text` is one row, or a list of them.
pub(super) fn without_column<V: Value>(text: &str) -> Option<String> {
    let (is_list, rest) = text.strip_prefix('[').map_or((false, text), |rest| (true, rest));
    let row = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>().next()?.ok()?.get();
    let decode = |row: &str| {
        V::deserialize(Column::new(&if is_list { format!("[{row}]") } else { row.to_owned() })).ok()
    };
    let mut declared = Declared::Nothing;
    V::deserialize(Inquiry(&mut declared)).ok();
    let candidates: Vec<String> = match declared {
        Declared::Nothing => return None,
        Declared::Fields(names) => names.iter().map(|name| (*name).to_owned()).collect(),
        // A struct with a flattened field does not list its fields, but it writes them.
        Declared::Map => {
            let written = serde_json::to_value(decode(row)?).ok()?;
            let fields = if is_list { written.get(0)? } else { &written }.as_object()?;
            fields.iter().filter(|(_, value)| value.is_null()).map(|(name, _)| name.clone()).collect()
        }
    };
    let Members(columns) = serde_json::from_str(row).ok()?;
    let mut missing = candidates.into_iter().filter(|name| !columns.iter().any(|(column, _)| column == name));
    // A field with a default of another type refuses a null, and an alias of a filled field is a duplicate.
    missing.find(|name| {
        let (name, comma) =
            (serde_json::Value::from(name.as_str()), if columns.is_empty() { "" } else { "," });
        decode(&format!("{{{name}:null{comma}{}", &row[1..])).is_some()
    })
}

/// What a type asks for when it decodes a row.
enum Declared {
    Nothing,
    Fields(&'static [&'static str]),
    Map,
}

/// Leads a type through its lists and wrappers to the row, notes what it asks for there, and fails.
struct Inquiry<'a>(&'a mut Declared);

impl<'de> Deserializer<'de> for Inquiry<'_> {
    type Error = serde::de::value::Error;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple tuple_struct enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Self::Error::custom("there is no row"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::once(self)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        *self.0 = Declared::Map;
        self.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = Declared::Fields(fields);
        self.deserialize_any(visitor)
    }
}

impl<'de> IntoDeserializer<'de> for Inquiry<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
