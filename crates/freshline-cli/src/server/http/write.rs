//! The routes that change what is stored: a fill, and invalidation.

use freshline::{Event, Json, Tag, limits};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::TOKEN;
use super::body::{Capped, check_count, parse, unmarked};
use super::reply::{Fault, JSON, Response, ok, reply};
use super::target::Target;
use crate::server::state::Server;

const EVENTS_AT_ONCE: usize = 32;
/// The longest text of one event, which takes many times that while it is parsed.
const EVENT_BYTES: usize = 2 * limits::TAG_BYTES;
/// About what a tag, an event or a column of its key takes beyond its text.
const ITEM_BYTES: usize = 256;
const EXAMPLE: &str =
    r#"{"tags": ["notes.id=7"], "reason": "why"} or {"events": [{"table": "notes", "key": {"id": 7}}]}"#;

pub(super) async fn fill(
    server: &Server,
    target: Target<'_>,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Response, Fault> {
    let catalog = server.catalog.load_full();
    let served = catalog.named(&target.cache)?;
    let token = headers.get(TOKEN).and_then(|token| token.to_str().ok()).ok_or_else(|| {
        Fault::input(
            "a fill needs the Freshline-Token of its miss: GET the key, then compute the value, then PUT",
        )
    })?;
    let value = match headers.get("freshline-absent") {
        None => Some(Json::parse(unmarked(body))?),
        Some(flag) if flag.as_bytes().eq_ignore_ascii_case(b"true") && body.is_empty() => None,
        Some(_) => return Err(Fault::input("to store absence, send Freshline-Absent: true and no body")),
    };
    let mut tags: Vec<Tag> = Vec::new();
    for list in headers.get_all("freshline-depends-on") {
        // Clients send other characters in a header as Latin-1, which would name another row.
        let written = list.to_str().map_err(|_| {
            Fault::input(r"Freshline-Depends-On must be ASCII: write other characters as JSON's \u00e9")
        })?;
        tags.extend(parse::<Vec<Tag>>(written.as_bytes(), r#"Freshline-Depends-On: ["users.id=3"]"#)?);
    }
    served.cache.fill_with_tags(&target.key, value, token, &tags).await?;
    Ok(reply(StatusCode::NO_CONTENT, JSON, ""))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Invalidation<'a> {
    tags: Option<Capped<Tag>>,
    #[serde(borrow)]
    events: Option<Capped<&'a RawValue>>,
    actor: Option<String>,
    reason: Option<String>,
}

fn read_event(written: &RawValue) -> Result<Event, Fault> {
    if written.get().len() > EVENT_BYTES {
        return Err(Fault::too_large(format!(
            "an event is over {EVENT_BYTES} bytes: send the row's key, and not the row"
        )));
    }
    let mut event: Event = parse(written.get().as_bytes(), EXAMPLE)?;
    // Any of these stands for the whole table, so there is no need to keep a large one.
    event
        .key
        .values_mut()
        .filter(|value| value.is_array() || value.is_object())
        .for_each(|value| *value = Value::Null);
    event.tags()?;
    Ok(event)
}

pub(super) async fn invalidate(server: &Server, body: &[u8]) -> Result<Response, Fault> {
    let Invalidation { tags, events, actor, reason } = parse(body, EXAMPLE)?;
    if tags.is_none() && events.is_none() {
        return Err(Fault::input(format!("there is nothing to invalidate: send JSON like {EXAMPLE}")));
    }
    let (tags, written) = (tags.map_or_else(Vec::new, |it| it.0), events.map_or_else(Vec::new, |it| it.0));
    check_count(tags.len() + written.len(), "tags and events")?;
    let (node, mut claim, mut events) = (&server.node, server.budget.claim(), Vec::new());
    claim.grow(tags.len() * ITEM_BYTES)?;
    for event in written {
        let event = read_event(event)?;
        claim.grow((1 + event.key.len()) * ITEM_BYTES)?;
        events.push(event);
    }

    let count = tags.len();
    if actor.is_some() || reason.is_some() {
        node.invalidate_by(tags, actor.as_deref().unwrap_or("http"), &reason.unwrap_or_default()).await?;
    } else {
        node.invalidate(tags).await?;
    }
    let applied = stream::iter(events).map(|event| async move { node.apply(&event).await });
    let outcomes: Vec<_> = applied.buffered(EVENTS_AT_ONCE).try_collect().await?;
    Ok(ok(&json!({"tags": count, "outcomes": outcomes})))
}
