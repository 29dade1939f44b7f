//! Result rows as JSON. The server writes them with `to_json`, and exact decimals then become strings.

use std::collections::HashMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Result, Value};
use tokio_postgres::types::{Kind, Type};

/// What to do with a type's JSON. An array has the shape of its elements.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Shape {
    Plain,
    /// A number that becomes a string, since a float would round it.
    Decimal,
    /// `json` or `jsonb`, whose numbers are exact decimals too.
    Json,
    /// A row, with those of its fields that are not plain.
    Row(HashMap<String, Shape>),
}

impl Shape {
    pub(super) fn of(kind: &Type) -> Self {
        match kind.kind() {
            Kind::Array(inner) | Kind::Domain(inner) => Self::of(inner),
            Kind::Composite(fields) => Self::row(fields.iter().map(|it| (it.name(), Self::of(it.type_())))),
            _ if *kind == Type::NUMERIC => Self::Decimal,
            _ if *kind == Type::JSON || *kind == Type::JSONB => Self::Json,
            _ => Self::Plain,
        }
    }

    pub(super) fn row<'a>(fields: impl Iterator<Item = (&'a str, Self)>) -> Self {
        let special = fields.filter(|(_, shape)| *shape != Self::Plain);
        let special: HashMap<_, _> = special.map(|(name, shape)| (name.to_owned(), shape)).collect();
        if special.is_empty() { Self::Plain } else { Self::Row(special) }
    }

    pub(super) fn read(&self, json: &str) -> Result<Value> {
        Ok(match (self, json.as_bytes().first()) {
            (Self::Plain, _) => serde_json::from_str(json)?,
            (Self::Json, _) => serde_json::from_str(&quote_rounded(json))?,
            (_, Some(b'[')) => {
                let items: Vec<&RawValue> = serde_json::from_str(json)?;
                items.into_iter().map(|item| self.read(item.get())).collect::<Result<_>>()?
            }
            (Self::Row(shapes), Some(b'{')) => {
                let Fields(fields) = serde_json::from_str(json)?;
                let fields = fields.into_iter().map(|(name, raw)| {
                    let value = shapes.get(&name).unwrap_or(&Self::Plain).read(raw.get())?;
                    Ok((name, value))
                });
                fields.collect::<Result<Map<_, _>>>()?.into()
            }
            (Self::Decimal, Some(b'-' | b'0'..=b'9')) => json.into(),
            _ => serde_json::from_str(json)?,
        })
    }
}

/// Puts in quotes each number that would not be written back with the same digits.
fn quote_rounded(json: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(start) = rest.find(|next: char| matches!(next, '"' | '-' | '0'..='9')) {
        let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<&RawValue>();
        let Some(Ok(token)) = values.next() else { break };
        let (token, end) = (token.get(), start + values.byte_offset());
        let mark = if token.starts_with('"') || survives(token) { "" } else { "\"" };
        quoted.extend([&rest[..start], mark, token, mark]);
        rest = &rest[end..];
    }
    quoted + rest
}

fn survives(number: &str) -> bool {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    number.parse::<i64>().is_ok()
        || number.parse::<f64>().is_ok_and(|double| digits(&format!("{double:e}")) == digits(number))
}

/// An object's fields in order, not yet parsed.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_map(Fields(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn no_digit_inside_json_is_lost_and_no_text_is_changed(number in "-?[1-9][0-9]{0,24}(\\.[0-9]{1,24})?", text in r#"[1"\\ é-]{0,30}"#) {
            let read = Shape::Json.read(&format!("[{}, {number}]", Value::from(&*text))).unwrap();
            assert_eq!(read[0], text);
            let digits = |text: &str| text.split('e').next().unwrap().replace(['"', '.'], "").trim_end_matches('0').to_owned();
            assert_eq!(digits(&read[1].to_string()), digits(&number));
        }
    }
}
