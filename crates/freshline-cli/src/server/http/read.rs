//! `GET /v1/caches/{cache}` and `GET /v1/public/{cache}`: the path that must be fast.

use std::time::Instant;

use bytes::Bytes;
use freshline::{Outcome, Reason, TagId, Version};
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::TOKEN;
use super::reply::{Fault, JSON, NO_STORE, Response, reply};
use super::routes::Audience;
use super::target::{Target, viewer_of_header};
use crate::server::reads::{Options, ReadReply};
use crate::server::state::Server;

const VIEWER: HeaderName = HeaderName::from_static("freshline-viewer");
const OUTCOME: HeaderName = HeaderName::from_static("freshline-outcome");
const REASON: HeaderName = HeaderName::from_static("freshline-reason");
const TIER: HeaderName = HeaderName::from_static("freshline-tier");
const AGE: HeaderName = HeaderName::from_static("freshline-age");
const VERSION: HeaderName = HeaderName::from_static("freshline-version");
const SURROGATE_KEY: HeaderName = HeaderName::from_static("surrogate-key");
const XKEY: HeaderName = HeaderName::from_static("xkey");
const CACHE_TAG: HeaderName = HeaderName::from_static("cache-tag");

/// The same for absent, hidden and refused, so that the body tells them apart no more than the status does.
const NO_VALUE: &str = r#"{"error":"not-found","message":"the key has no value, or none that this viewer may see: a guarded cache needs a viewer"}"#;
const NOT_FILLED: &str = r#"{"error":"not-filled","message":"nothing current is stored: compute the value, and PUT it with this response's Freshline-Token"}"#;
const NOT_NOW: &str = "the value cannot be given now: try again";

pub(super) async fn read(
    server: &Server,
    audience: Audience,
    target: Target<'_>,
    mut headers: HeaderMap,
) -> Result<Response, Fault> {
    let (catalog, is_public) = (server.catalog.load_full(), audience == Audience::Public);
    let no_value = || Ok(reply(StatusCode::NOT_FOUND, JSON, NO_VALUE));
    // The public learns neither which other caches there are, nor what is wrong with the database.
    let served = match catalog.named(&target.cache) {
        Ok(served) if !is_public || served.publication.is_some() => served,
        Err(unknown) if !is_public => return Err(unknown.into()),
        _ => return no_value(),
    };
    let fault = |error| match Fault::of_read(error) {
        fault if is_public && fault.status.is_server_error() => Fault { message: NOT_NOW.into(), ..fault },
        fault => fault,
    };
    let readable = served.check_readable();
    readable.as_ref().map_err(fault)?;
    let mut options = options(&headers)?;
    if let Some(viewer) = target.viewer {
        if options.viewer.is_some() {
            return Err(Fault::input("name the viewer once: in the query string, or in Freshline-Viewer"));
        }
        options.viewer = viewer.text().map(Into::into);
    }
    if is_public {
        // A visitor may ask for a current answer, but cannot name a viewer or send each read to the database.
        options =
            Options { viewer: None, strict: options.strict || options.bypass, bypass: false, ..options };
    }
    let published = served.publication.as_ref().map(|publication| (publication, Instant::now()));
    let result = options.apply(served.cache.read(&target.key)).await;
    let answer = ReadReply::of(&result).map_err(fault)?;
    // A read has no keys if it found nothing to publish, or ran under a newer policy that allows no downstream copy.
    let surrogate_keys = result.as_ref().map_or(&[][..], |read| read.surrogate_keys());
    if is_public && surrogate_keys.is_empty() {
        return no_value();
    }

    let etag = answer.value.map(|value| etag(value.digest()));
    let (status, body) = match (answer.value, &etag) {
        (_, Some(etag)) if has_copy(&headers, etag) => (StatusCode::NOT_MODIFIED, Bytes::new()),
        (Some(value), _) => {
            let mut claim = server.budget.claim();
            claim.keep([value.bytes()])?;
            (StatusCode::OK, claim.attach_to(value.bytes().clone()))
        }
        _ if answer.fill_token.is_some() => (StatusCode::NOT_FOUND, NOT_FILLED.into()),
        _ => (StatusCode::NOT_FOUND, NO_VALUE.into()),
    };

    // The request's map has the room already, and hyper passes it on to the next request.
    headers.clear();
    let word = HeaderValue::from_static;
    let kept_promise = result.is_ok() && !matches!(answer.outcome, Outcome::StaleServed | Outcome::Degraded);
    // While a trigger is missing, no purge follows a change.
    let is_purgeable = !surrogate_keys.is_empty() && answer.reason != Reason::Uncovered;
    let cache_control = match published {
        None if kept_promise => served.cache_control.clone(),
        Some((terms, began)) if kept_promise && is_purgeable && terms.allows(answer.age, began.elapsed()) => {
            label(&mut headers, terms.keys(surrogate_keys));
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
    let mut response = Response::new(body.into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

pub(super) fn options(headers: &HeaderMap) -> Result<Options, Fault> {
    let mut options = Options::default();
    for (name, value) in headers {
        if name == header::CACHE_CONTROL {
            for directive in list(value) {
                let is = |word: &str| directive.eq_ignore_ascii_case(word.as_bytes());
                options.strict |= is("no-cache") || is("max-age=0") || is("max-age=\"0\"");
                options.bypass |= is("no-store");
            }
        } else if name == TOKEN {
            // A strict read honours any number of tokens.
            options.strict |= options.token.is_some();
            options.token = Some(String::from_utf8_lossy(value.as_bytes()).into());
        } else if name == VIEWER {
            if options.viewer.is_some() {
                return Err(Fault::input("send one Freshline-Viewer"));
            }
            options.viewer = Some(viewer_of_header(value.as_bytes())?);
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
fn label(headers: &mut HeaderMap, keys: impl IntoIterator<Item = TagId>) {
    let keys: Vec<_> = keys.into_iter().map(|key| key.to_string()).collect();
    let spaced = keys.join(" ");
    insert(headers, XKEY, &spaced);
    insert(headers, SURROGATE_KEY, spaced);
    insert(headers, CACHE_TAG, keys.join(","));
    // A stored copy must not answer a read that carries a newer token.
    headers.insert(header::VARY, HeaderValue::from_static("Freshline-Token"));
}

/// For values that are printable by construction.
fn insert(headers: &mut HeaderMap, name: HeaderName, value: impl TryInto<HeaderValue>) {
    if let Ok(value) = value.try_into() {
        headers.insert(name, value);
    }
}
