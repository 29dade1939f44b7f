//! Writes values into the text of statements, and reads the durations that statements give.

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
