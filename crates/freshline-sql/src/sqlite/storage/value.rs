//! SQLite's values: as keys, as JSON, and as the triggers log them.

use freshline_core::{Error, Result, limits};
use rusqlite::types::{Value, ValueRef};
use serde_json::Value as Json;

use crate::catalog::{Collation, Spelling, is_fraction, split_unquoted};
use crate::query::{is_among, too_large, write_string};

/// A trigger logs this much of a text or a blob.
pub(crate) const LOGGED_CHARS: usize = 4096;

/// What `pragma_table_list` says about how a table was declared.
#[derive(Clone, Copy)]
pub(crate) struct TableOptions {
    pub(crate) is_strict: bool,
    pub(crate) without_rowid: bool,
}

/// What the integers of a column mean. SQLite has no type for booleans.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Integers {
    Numbers,
    Booleans,
}

impl Integers {
    pub(crate) fn of(type_name: &str) -> Self {
        if is_among("BOOLEAN BOOL", type_name) { Self::Booleans } else { Self::Numbers }
    }
}

/// The spelling for a declared type, by SQLite's rules of affinity.
pub(crate) fn spelling(type_name: &str, collation: &str, table: TableOptions) -> Spelling {
    let name = type_name.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let collation = match collation.to_ascii_uppercase().as_str() {
        "BINARY" => Some(Collation::Exact),
        "NOCASE" => Some(Collation::Folded),
        "RTRIM" => Some(Collation::Trimmed),
        _ => None,
    };
    match name.as_str() {
        _ if has(&["INT"]) => Spelling::Integer(64),
        _ if has(&["CHAR", "CLOB", "TEXT"]) => collation.map_or(Spelling::Other, Spelling::Text),
        _ if has(&["BLOB"]) => Spelling::Bytes,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Spelling::Number,
        _ if Integers::of(type_name) == Integers::Booleans => Spelling::Boolean,
        "" => collation.map_or(Spelling::Other, Spelling::Untyped),
        "ANY" if table.is_strict => collation.map_or(Spelling::Other, Spelling::Untyped),
        _ => collation.map_or(Spelling::Other, Spelling::Numeric),
    }
}

/// What to bind for a [parsed](Spelling::parse) key.
pub(crate) fn bind(spelling: Spelling, key: Option<&str>) -> Value {
    let Some(key) = key else { return Value::Null };
    let integer = key.parse::<i64>().ok().filter(|number| number.to_string() == key).map(Value::Integer);
    let real = || key.trim().parse::<f64>().ok();
    let typed = match spelling {
        Spelling::Text(_) | Spelling::Other => None,
        Spelling::Boolean => Some(Value::Integer((key == "true").into())),
        Spelling::Bytes => Some(Value::Blob(hex::decode(key.trim_start_matches("\\x")).unwrap_or_default())),
        Spelling::Number => integer.or_else(|| real().map(Value::Real)),
        // Only a number's usual spelling is a number, so that `1e5` and `007` can be texts.
        _ => integer.or_else(|| {
            let is_usual = |real: &f64| real.to_string() == key || format!("{real:?}") == key;
            real().filter(|real| is_fraction(key) && is_usual(real)).map(Value::Real)
        }),
    };
    typed.unwrap_or_else(|| Value::Text(key.into()))
}

/// The value of a stored value's tag. `None` means that too little of it was logged.
pub(crate) fn tag(spelling: Spelling, stored: &Value) -> Option<String> {
    use Spelling::{Boolean, Numeric, Text, Untyped};
    let key = match (stored, spelling) {
        (Value::Null, _) => String::new(),
        (Value::Integer(number), Boolean) => (*number != 0).to_string(),
        (Value::Integer(number), _) => number.to_string(),
        // Only a whole number can equal a key that has a tag.
        (Value::Real(real), _) => (*real as i64).to_string(),
        (Value::Text(_), Text(by) | Numeric(by) | Untyped(by))
            if by == Collation::Trimmed && is_cut(stored) =>
        {
            return None;
        }
        // Rails stores `'t'` and `'f'`, and a query that compares with those has the tags `true` and `false`.
        (Value::Text(text), Boolean) => Boolean.parse(text).unwrap_or_default().into_owned(),
        (Value::Text(text), _) => text.clone(),
        (Value::Blob(bytes), _) => format!("\\x{}", hex::encode(bytes)),
    };
    Some(spelling.tag(&key).unwrap_or_default().into_owned())
}

/// Whether a logged value may be only the start of the stored one.
pub(crate) fn is_cut(logged: &Value) -> bool {
    match logged {
        Value::Text(text) => text.len() >= LOGGED_CHARS && text.chars().count() >= LOGGED_CHARS,
        Value::Blob(bytes) => bytes.len() >= LOGGED_CHARS,
        _ => false,
    }
}

/// Bytes and infinities are written as PostgreSQL writes them.
pub(crate) fn json(value: ValueRef<'_>, integers: Integers) -> Json {
    match value {
        ValueRef::Null => Json::Null,
        ValueRef::Integer(number) if integers == Integers::Booleans => (number != 0).into(),
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(real) if real.is_finite() => real.into(),
        ValueRef::Real(real) => if real > 0.0 { "Infinity" } else { "-Infinity" }.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => format!("\\x{}", hex::encode(bytes)).into(),
    }
}

/// Appends what [`json`] gives.
pub(crate) fn write_json(value: ValueRef<'_>, integers: Integers, out: &mut Vec<u8>) -> Result<()> {
    match value {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) if bytes.len() > limits::VALUE_BYTES => {
            Err(too_large())
        }
        ValueRef::Text(text) if text.starts_with(b"\\x") => {
            write_string(&json(value, integers).to_string(), out);
            Ok(())
        }
        ValueRef::Text(text) => {
            serde_json::to_writer(out, &String::from_utf8_lossy(text)).map_err(Error::load)
        }
        _ => serde_json::to_writer(out, &json(value, integers)).map_err(Error::load),
    }
}

/// Reads a trigger's list of column names and values, which are SQL literals.
pub(crate) fn image(text: &str) -> Option<Vec<(String, Value)>> {
    let (mut words, mut pairs) = (split_unquoted(text, ',', '\'').filter(|_| !text.is_empty()), Vec::new());
    while let Some(word) = words.next() {
        let Value::Text(name) = literal(word)? else { return None };
        pairs.push((name, literal(words.next()?)?));
    }
    Some(pairs)
}

fn literal(word: &str) -> Option<Value> {
    Some(match word.strip_suffix('\'').map(|rest| rest.split_once('\'')) {
        Some(Some(("", inner))) => Value::Text(inner.replace("''", "'")),
        Some(Some(("X", digits))) => Value::Blob(hex::decode(digits).ok()?),
        None if word == "NULL" => Value::Null,
        None => word.parse().map(Value::Integer).or_else(|_| word.parse().map(Value::Real)).ok()?,
        Some(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_sqlite_quotes_reads_back(text in "[',Xé a\n]{0,6}", bytes: Vec<u8>, integer: i64, real in -1e9..1e9f64) {
            let db = rusqlite::Connection::open_in_memory().unwrap();
            for value in [Value::Null, text.clone().into(), bytes.into(), integer.into(), real.into()] {
                let sql = "SELECT quote(?1) || ',' || quote(?2) || ',' || quote(?1) || ',' || quote(?2)";
                let logged: String = db.query_row(sql, (&text, &value), |row| row.get(0)).unwrap();
                assert_eq!(image(&logged), Some(vec![(text.clone(), value); 2]));
                logged.char_indices().for_each(|(end, _)| drop(image(&logged[..end])));
            }
        }
    }
}
