//! `GET /v1/caches/{cache}/{key}`: the path that must be fast.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Instant;

use bytes::Bytes;
use freshline::{Outcome, Part, Parts, TagId, Version, limits};
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};

use super::TOKEN;
use super::reply::{Fault, JSON, NO_STORE, Response};
use crate::server::catalog::{Catalog, Served};
use crate::server::reads::{Answer, Options};
use crate::server::state::Server;

const VIEWER: HeaderName = HeaderName::from_static("freshline-viewer");
const OUTCOME: HeaderName = HeaderName::from_static("freshline-outcome");
const REASON: HeaderName = HeaderName::from_static("freshline-reason");
const TIER: HeaderName = HeaderName::from_static("freshline-tier");
const AGE: HeaderName = HeaderName::from_static("freshline-age");
const VERSION: HeaderName = HeaderName::from_static("freshline-version");
const SURROGATE_KEY: HeaderName = HeaderName::from_static("surrogate-key");
const XKEY: HeaderName = HeaderName::from_static("xkey");

/// Both headers then fit, with the rest, in the 4 KiB that nginx allows a response's head.
const SURROGATE_KEYS: usize = 100;

/// The same for absent, hidden and refused, so that the body tells them apart no more than the status does.
const NO_VALUE: &str = r#"{"error":"not-found","message":"the key has no value, or none that this viewer may see: a guarded cache needs Freshline-Viewer"}"#;
const NOT_FILLED: &str = r#"{"error":"not-filled","message":"nothing current is stored: compute the value, and PUT it with this response's Freshline-Token"}"#;

pub(super) async fn read(server: &Server, rest: &str, mut headers: HeaderMap) -> Result<Response, Fault> {
    let catalog = server.catalog.load_full();
    let (served, key) = locate(&catalog, rest)?;
    served.check_readable().map_err(|error| Fault::of_read(&error))?;
    let timed = served.purgeable_age.map(|most| (Instant::now(), most));
    let result = options(&headers)?.apply(served.cache.read(&key)).await;
    let answer = Answer::of(&result).map_err(Fault::of_read)?;

    let etag = answer.value.map(|value| etag(value.digest()));
    let (status, body) = match (answer.value, &etag) {
        (_, Some(etag)) if has_copy(&headers, etag) => (StatusCode::NOT_MODIFIED, Bytes::new()),
        (Some(value), _) => (StatusCode::OK, value.bytes().clone()),
        _ if answer.fill_token.is_some() => (StatusCode::NOT_FOUND, NOT_FILLED.into()),
        _ => (StatusCode::NOT_FOUND, NO_VALUE.into()),
    };

    // The request's map has the room already, and hyper passes it on to the next request.
    headers.clear();
    let word = HeaderValue::from_static;
    let surrogate_keys = result.as_ref().map_or(&[][..], |read| read.surrogate_keys());
    let kept_promise = result.is_ok() && !matches!(answer.outcome, Outcome::StaleServed | Outcome::Degraded);
    let is_purgeable = timed.is_none_or(|(began, most)| answer.age + began.elapsed() <= most);
    let cache_control = match served.policy.downstream() {
        None if kept_promise => served.cache_control.clone(),
        // A read with no keys was made under a newer policy, which allows no downstream copy.
        Some(_) if kept_promise && is_purgeable && !surrogate_keys.is_empty() => {
            label(&mut headers, surrogate_keys);
            served.cache_control.clone()
        }
        _ => word(NO_STORE),
    };
    headers.insert(header::CACHE_CONTROL, cache_control);
    headers.insert(header::CONTENT_TYPE, word(JSON));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, word("nosniff"));
    headers.insert(OUTCOME, word(answer.outcome.as_str()));
    headers.insert(REASON, word(answer.reason.as_str()));
    headers.insert(TIER, word(answer.tier.as_str()));
    insert(&mut headers, AGE, answer.age_text());
    if let Some(etag) = etag {
        insert(&mut headers, header::ETAG, &etag[..]);
    }
    match answer.version {
        Some(Version::Number(number)) => insert(&mut headers, VERSION, *number),
        Some(Version::Opaque(text)) => {
            insert(&mut headers, VERSION, utf8_percent_encode(text, CONTROLS).to_string());
        }
        None => {}
    }
    if let Some(token) = answer.fill_token {
        insert(&mut headers, TOKEN, token);
    }
    let mut response = Response::new(Full::new(body));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

/// Reads `cache/part/part`. With no slash the key has no parts, and after each slash comes one, maybe empty.
pub(super) fn locate<'a>(catalog: &'a Catalog, rest: &str) -> Result<(&'a Served, Parts), Fault> {
    let mut pieces = rest.splitn(limits::KEY_PARTS + 2, '/');
    let served = catalog.named(&decode(pieces.next().unwrap_or_default())?)?;
    let mut key = Parts::default();
    for piece in pieces {
        key.push(if piece == "%N" { Part::NULL } else { Part::from(&*decode(piece)?) });
    }
    Ok((served, key))
}

fn decode(piece: &str) -> Result<Cow<'_, str>, Fault> {
    if !piece.contains('%') {
        return Ok(piece.into());
    }
    let is_escape =
        |after: &str| after.get(..2).is_some_and(|pair| pair.bytes().all(|b| b.is_ascii_hexdigit()));
    let decoded =
        percent_decode_str(piece).decode_utf8().ok().filter(|_| piece.split('%').skip(1).all(is_escape));
    decoded.ok_or_else(|| Fault::input("the path is not percent-encoded UTF-8: write %25 for a percent sign"))
}

pub(super) fn options(headers: &HeaderMap) -> Result<Options, Fault> {
    let mut options = Options::default();
    for (name, value) in headers {
        if name == header::CACHE_CONTROL {
            for directive in list(value) {
                let is = |word: &str| directive.eq_ignore_ascii_case(word.as_bytes());
                options.strict |= is("no-cache") || is("max-age=0");
                options.bypass |= is("no-store");
            }
        } else if name == TOKEN {
            // A strict read honours any number of tokens.
            options.strict |= options.token.is_some();
            options.token = Some(String::from_utf8_lossy(value.as_bytes()).into_owned());
        } else if name == VIEWER {
            let viewer = std::str::from_utf8(value.as_bytes()).ok().filter(|_| options.viewer.is_none());
            let viewer = viewer.ok_or_else(|| Fault::input("send one Freshline-Viewer, in UTF-8"))?;
            options.viewer = Some(viewer.to_owned());
        }
    }
    Ok(options)
}

fn list(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

fn etag(digest: u128) -> [u8; 34] {
    let mut text = [b'"'; 34];
    for (pair, byte) in text[1..33].chunks_exact_mut(2).zip(digest.to_be_bytes()) {
        pair.copy_from_slice(&[byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
    }
    text
}

fn has_copy(headers: &HeaderMap, etag: &[u8]) -> bool {
    let mut offered = headers.get_all(header::IF_NONE_MATCH).iter().flat_map(list);
    offered.any(|offer| offer == b"*" || offer.strip_prefix(b"W/").unwrap_or(offer) == etag)
}

/// Adds what a CDN needs in order to keep a response.
fn label(headers: &mut HeaderMap, keys: &[TagId]) {
    let spell =
        |keys: &mut dyn Iterator<Item = &TagId>| keys.map(TagId::to_string).collect::<Vec<_>>().join(" ");
    let keys = if keys.len() <= SURROGATE_KEYS {
        spell(&mut keys.iter())
    } else {
        // Every purge of a row names its table too.
        spell(&mut keys.iter().map(|key| key.any_row()).collect::<BTreeSet<_>>().iter())
    };
    insert(headers, XKEY, &keys);
    insert(headers, SURROGATE_KEY, keys);
    // A stored copy must not answer a read that carries a newer token.
    headers.insert(header::VARY, HeaderValue::from_static("Freshline-Token"));
}

/// For values that are printable by construction.
fn insert(headers: &mut HeaderMap, name: HeaderName, value: impl TryInto<HeaderValue>) {
    if let Ok(value) = value.try_into() {
        headers.insert(name, value);
    }
}
