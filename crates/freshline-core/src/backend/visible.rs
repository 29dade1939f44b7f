//! The rule of `visible_column`, which every source applies to its rows.

use serde_json::Value;

use crate::{Error, Result};

/// Whether a row may be shown, given what its `visible_column` holds, if the row has that column.
pub fn is_visible(column: Option<&Value>) -> Result<bool> {
    match column {
        Some(Value::Bool(visible)) => Ok(*visible),
        Some(Value::Null) => Ok(false),
        Some(Value::Number(number)) => Ok(number.as_f64() != Some(0.0)),
        _ => Err(Error::Config("visible_column must be a boolean: compare it with something".into())),
    }
}
