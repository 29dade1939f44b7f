//! Copies the JSON that the server's `to_json` wrote, with the numbers that a reader would round as strings.

use freshline_core::{Error, Members, Result};
use serde_json::value::RawValue;
use tokio_postgres::Row;

use crate::query::{Plan, RowWriter, Shape, too_large, write_string};

/// Adds one row, given as a JSON object, to a key's answer. NULL stands for a row that was too large to send,
/// and an array holds the sets of keys that were selected.
pub(crate) fn write_row(row: &Row, plan: &Plan, writer: &mut RowWriter<'_>) -> Result<()> {
    let json = row.try_get::<_, Option<&str>>(0).map_err(Error::load)?.ok_or_else(too_large)?;
    if json.starts_with('[') {
        writer.keys().fill_from_json(&plan.keys, json);
        return Ok(());
    }
    let Members(fields) = serde_json::from_str(json).map_err(unreadable)?;
    writer.reserve(json.len());
    for (index, (name, value)) in fields.into_iter().enumerate() {
        // A migration that the plan has not seen yet may have moved the columns of a `*`.
        let is_named = |at: &usize| plan.result_columns.get(*at).is_some_and(|column| column.name() == name);
        let place = std::iter::once(index).chain(0..plan.result_columns.len()).find(is_named);
        let shape = place.and_then(|at| plan.shapes.get(at)).unwrap_or(&Shape::Plain);
        writer.field(&name, |out| write(value.get(), shape, out).map_err(unreadable))?;
    }
    writer.end_row()
}

/// The parser's own message may quote a value.
fn unreadable(_: serde_json::Error) -> Error {
    Error::load("PostgreSQL sent a row that is not JSON")
}

fn write(json: &str, shape: &Shape, out: &mut Vec<u8>) -> serde_json::Result<()> {
    match (shape, json.as_bytes().first()) {
        (Shape::Plain, _) => write_plain(json, out),
        (Shape::Decimal, Some(b'-' | b'0'..=b'9')) => write_quoted(json, out),
        (_, Some(b'[')) => {
            out.push(b'[');
            for (index, item) in serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(item.get(), shape, out)?;
            }
            out.push(b']');
        }
        (Shape::Row(shapes), Some(b'{')) => {
            out.push(b'{');
            for (index, (name, value)) in serde_json::from_str::<Members<'_>>(json)?.0.into_iter().enumerate()
            {
                out.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut *out, &name)?;
                out.push(b':');
                write(value.get(), shapes.get(index).unwrap_or(&Shape::Plain), out)?;
            }
            out.push(b'}');
        }
        (Shape::Bytes, _) => out.extend_from_slice(json.as_bytes()),
        _ => write_plain(json, out),
    }
    Ok(())
}

/// Leaves out white space, and puts in quotes each number that a double or a 64-bit integer cannot hold.
fn write_plain(json: &str, out: &mut Vec<u8>) {
    for token in freshline_core::json_tokens(json) {
        match token.as_bytes()[0] {
            b'"' => write_string(token, out),
            b'-' | b'0'..=b'9' if !survives(token) => write_quoted(token, out),
            first if first.is_ascii_whitespace() => {}
            _ => out.extend_from_slice(token.as_bytes()),
        }
    }
}

fn write_quoted(number: &str, out: &mut Vec<u8>) {
    ["\"", number, "\""].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

/// Whether a reader that parses the number would write it back with the same digits.
fn survives(number: &str) -> bool {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    number.parse::<i64>().is_ok()
        || number.parse::<f64>().is_ok_and(|double| digits(&format!("{double:e}")) == digits(number))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_digit_inside_json_is_lost_and_no_text_is_changed(number in "-?[1-9][0-9]{0,24}(\\.[0-9]{1,24})?", text in r#"[1"\\x é-]{0,30}"#) {
            let mut written = Vec::new();
            write_plain(&format!("[{}, {number}]", Value::from(&*text)), &mut written);
            let read: Value = serde_json::from_slice(&written).unwrap();
            assert_eq!(read[0], text);
            let digits = |text: &str| text.split('e').next().unwrap().replace(['"', '.'], "").trim_end_matches('0').to_owned();
            assert_eq!(digits(&read[1].to_string()), digits(&number));
        }
    }
}
