//! Which cache, key and viewer a request names.
//!
//! The spelling that holds any text is JSON in the query string: `page?key=["..",null]&viewer="José"`. A path and a
//! header are shorter, but clients and proxies rewrite them, so each is refused where it may have been rewritten.

use std::borrow::Cow;

use freshline::{Error, Part, Parts, limits};
use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

use super::body::Capped;
use super::reply::Fault;

const USE_THE_QUERY: &str = r#"name the key as ?key=["a",7,null], in URL-encoded JSON"#;

/// What follows a route's own path in a URL.
pub(super) struct Target<'a> {
    pub(super) cache: Cow<'a, str>,
    pub(super) key: Parts,
    pub(super) viewer: Option<Part>,
}

impl<'a> Target<'a> {
    /// Reads `cache?key=…&viewer=…` or `cache/part/part`. With neither, the key has no parts.
    pub(super) fn parse(path: &'a str, query: Option<&str>) -> Result<Self, Fault> {
        let mut pieces = path.splitn(limits::KEY_PARTS + 2, '/');
        let cache = decode(pieces.next().unwrap_or_default())?;
        let key: Parts = pieces.map(part_of_path).collect::<Result<_, _>>()?;
        let (mut has_key, mut target) = (!key.is_empty(), Self { cache, key, viewer: None });
        for parameter in query.into_iter().flat_map(|query| query.split('&')) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            // Forms and most clients write a space as a plus sign, and all of them escape a real one.
            let spaced = value.replace('+', " ");
            let text = decode(&spaced)?;
            match (name, serde_json::from_str::<&RawValue>(&text)) {
                ("key", Ok(list)) if !has_key && list.get().starts_with('[') => {
                    (target.key, has_key) = (key_of_json(Some(list))?, true);
                }
                ("viewer", Ok(viewer)) if target.viewer.is_none() => {
                    target.viewer = Some(part_of_json(viewer)?)
                }
                _ => {
                    return Err(Fault::input(
                        r#"the query string takes key=["a",7,null] and viewer="kim" or viewer=42, each once and in URL-encoded JSON. A key is either there or in the path, and other options go in headers"#,
                    ));
                }
            }
        }
        Ok(target)
    }
}

fn part_of_path(piece: &str) -> Result<Part, Fault> {
    if piece == "%N" {
        return Ok(Part::NULL);
    }
    let text = decode(piece)?;
    // A client that finds `%N` in a URL may escape every percent sign there again, the other parts' too.
    let was_escaped_again = text == "%N";
    // A proxy that resolves dots could file the answer under the path of another key.
    let has_dots = text.contains('.') && text.split(['/', '\\']).any(|segment| matches!(segment, "." | ".."));
    if was_escaped_again || has_dots {
        return Err(Fault::input(format!(
            "clients and proxies rewrite `.`, `..` and `%N` in a path: {USE_THE_QUERY}"
        )));
    }
    Ok(Part::from(&*text))
}

fn decode(piece: &str) -> Result<Cow<'_, str>, Fault> {
    if !piece.contains('%') {
        return Ok(piece.into());
    }
    let is_escape =
        |after: &str| after.get(..2).is_some_and(|pair| pair.bytes().all(|b| b.is_ascii_hexdigit()));
    let decoded =
        percent_decode_str(piece).decode_utf8().ok().filter(|_| piece.split('%').skip(1).all(is_escape));
    decoded.ok_or_else(|| Fault::input("the URL is not percent-encoded UTF-8: write %25 for a percent sign"))
}

/// Reads `Freshline-Viewer`, which is percent-encoded. Clients trim a header's spaces and send it as Latin-1, so a
/// name that travels as it is may arrive as someone else's.
pub(super) fn viewer_of_header(value: &[u8]) -> Result<String, Fault> {
    let encoded = std::str::from_utf8(value).ok().filter(|_| value.iter().all(u8::is_ascii_graphic));
    encoded.and_then(|encoded| decode(encoded).ok()).map(Cow::into_owned).ok_or_else(|| {
        Fault::input(
            r#"Freshline-Viewer must be percent-encoded UTF-8, as in Jos%C3%A9: encode it, or name the viewer as ?viewer="kim", in URL-encoded JSON"#,
        )
    })
}

/// A list of parts, or one part alone. It is taken as written, so that no number is rounded.
pub(super) fn key_of_json(written: Option<&RawValue>) -> Result<Parts, Error> {
    match written {
        Some(list) if list.get().starts_with('[') => {
            let Capped::<&RawValue, { limits::KEY_PARTS }>(parts) =
                serde_json::from_str(list.get()).map_err(|_| not_a_part())?;
            parts.into_iter().map(part_of_json).collect()
        }
        _ => written.into_iter().map(part_of_json).collect(),
    }
}

pub(super) fn part_of_json(written: &RawValue) -> Result<Part, Error> {
    match written.get().as_bytes() {
        b"null" => Ok(Part::NULL),
        [b'[' | b'{', ..] => Err(not_a_part()),
        [b'"', ..] => serde_json::from_str(written.get()).map_err(|_| not_a_part()),
        _ => Ok(written.get().into()),
    }
}

fn not_a_part() -> Error {
    Error::Input(
        r#"a key's parts and a viewer are strings, numbers, booleans or null: write a key like [7, "a"]"#
            .into(),
    )
}
