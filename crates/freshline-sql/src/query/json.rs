//! Values as JSON.

use freshline_core::Version;
use freshline_core::backend::Param;
use serde_json::Value;

/// An event's key as a receiver in any language can read it: an integer beyond ±2^53 becomes a string.
pub(crate) fn safe(value: Value) -> Value {
    match value.as_number().and_then(|number| number.as_i128()) {
        Some(integer) if integer.unsigned_abs() > 1 << 53 => integer.to_string().into(),
        _ => value,
    }
}

/// The version in a result column. NULL is unknown.
pub(crate) fn version(value: &Value) -> Option<Version> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.as_str().into()),
        other => Some(other.as_i64().map_or_else(|| other.to_string().into(), Version::Number)),
    }
}

/// A statement's parameter as a JSON document. Binary values have no such form.
pub(crate) fn of_param(param: &Param) -> Option<Value> {
    Some(match param {
        Param::Null => Value::Null,
        Param::Boolean(truth) => (*truth).into(),
        Param::Integer(number) => (*number).into(),
        Param::Float(number) => (*number).into(),
        Param::Text(text) => text.as_str().into(),
        Param::List(items) => items.iter().map(of_param).collect::<Option<_>>()?,
        Param::Object(members) => {
            members.iter().map(|(name, value)| Some((name, of_param(value)?))).collect::<Option<_>>()?
        }
        Param::Bytes(_) | Param::Encoded(..) => return None,
    })
}

/// Serde gives a `Vec<u8>` as a list of numbers.
pub(crate) fn as_bytes(items: &[Param]) -> Option<Vec<u8>> {
    let byte = |item: &Param| if let Param::Integer(byte) = item { u8::try_from(*byte).ok() } else { None };
    items.iter().map(byte).collect()
}
