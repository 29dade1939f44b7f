//! Converts between Rust's values and the texts that PostgreSQL reads and writes.

use std::time::Duration;

use crate::catalog::literal;

/// Quotes text as a string that every session reads alike.
pub(crate) fn string(text: &str) -> String {
    if text.contains('\\') { format!("E{}", literal(&text.replace('\\', "\\\\"))) } else { literal(text) }
}

/// PostgreSQL's text cannot hold a NUL.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Quotes code with a dollar tag that it does not contain.
pub(crate) fn dollar_quoted(code: &str, tag: &str) -> String {
    let mut tag = format!("${tag}");
    while code.contains(&format!("{tag}$")) {
        tag.push('_');
    }
    format!("{tag}${code}{tag}$")
}

/// Fills each `@hole@` of a template in one pass, so that what is filled in stays as it is.
pub(crate) fn fill(template: &str, value: impl Fn(&str) -> String) -> String {
    let pieces = template.split('@').enumerate();
    pieces.map(|(index, piece)| if index % 2 == 0 { piece.to_owned() } else { value(piece) }).collect()
}

/// A duration that the database gave in seconds, to its own precision.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::from_micros((seconds * 1e6).round() as u64)
}

/// Splits at each separator that has no backslash before it, as libpq does in `options` and in `.pgpass`.
pub(crate) fn split_escaped(text: &str, is_separator: fn(char) -> bool) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ if is_separator(character) => fields.push(std::mem::take(&mut field)),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
