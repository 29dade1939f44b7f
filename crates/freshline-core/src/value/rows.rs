//! Decodes the JSON text of a query's rows into the type that a cache was opened with.

use std::any::{Any, type_name};

use bytes::Bytes;

use super::column::Column;
use super::fields;
use crate::{Error, Json, Result, Value};

/// Decodes one row or a list of rows. [`Json`] takes the text as it is.
pub(crate) fn decode_rows<V: Value>(text: Bytes) -> Result<V> {
    let as_json: fn(Bytes) -> Json = Json::from_text;
    if let Some(as_json) = (&as_json as &dyn Any).downcast_ref::<fn(Bytes) -> V>() {
        return Ok(as_json(text));
    }
    let text = str::from_utf8(&text).map_err(Error::load)?;
    let value = serde_path_to_error::deserialize(Column::new(text)).map_err(misfit::<V>)?;
    match fields::without_column::<V>(text) {
        None => Ok(value),
        Some(field) => Err(Error::Config(format!(
            "the query's row does not fit {}: it has no column `{field}`, so that field would always be None. \
             Select a column of that name, or mark the field #[serde(skip)]",
            type_name::<V>()
        ))),
    }
}

/// Says where a row does not fit its type, without quoting the row as serde's own message does.
fn misfit<V>(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let message = error.inner().to_string();
    let message = message.split(" at line ").next().unwrap_or_default();
    let cause = match message.rsplit_once(", expected ") {
        Some((_, expected)) => format!("`{}` should be {expected}", error.path()),
        None if message.starts_with("missing field") => message.to_owned(),
        None => format!("`{}` is refused by its type", error.path()),
    };
    Error::Config(format!("the query's row does not fit {}: {cause}", type_name::<V>()))
}
