//! Values as JSON.

use freshline_core::Version;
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
