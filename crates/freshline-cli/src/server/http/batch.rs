//! `POST /v1/batch`.

use freshline::{Error, Part, Parts, limits};
use hyper::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::reply::{Fault, JSON, Response, reply};
use super::{check_count, parse};
use crate::server::reads::{Answer, Batch, Options};
use crate::server::state::Server;

/// A short request can name one large value thousands of times.
const ANSWER_BYTES: usize = 128 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    #[serde(borrow)]
    reads: Vec<Wanted<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted<'a> {
    cache: String,
    /// As written, so that no number is rounded on its way to being a key.
    #[serde(borrow, default)]
    key: Option<&'a RawValue>,
    #[serde(borrow, default)]
    viewer: Option<&'a RawValue>,
}

/// One result, but for its value.
#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a> {
    Answered {
        status: u16,
        outcome: freshline::Outcome,
        reason: freshline::Reason,
        tier: freshline::Tier,
        age: f64,
        version: Option<&'a freshline::Version>,
        #[serde(skip_serializing_if = "Option::is_none")]
        token: Option<&'a str>,
    },
    Failed {
        status: u16,
        error: &'static str,
        message: String,
    },
}

pub(super) async fn read(server: &Server, headers: &HeaderMap, body: &[u8]) -> Result<Response, Fault> {
    let Request { reads } = parse(body, r#"{"reads": [{"cache": "profile", "key": [42]}]}"#)?;
    check_count(reads.len(), "reads")?;
    let (catalog, options) = (server.catalog.load_full(), super::read::options(headers)?);
    let mut batch = Batch::default();
    let mut add = |wanted: &Wanted| {
        let (cache, key) = (catalog.find(&wanted.cache)?, key(wanted.key)?);
        catalog.caches[cache].check_readable()?;
        match wanted.viewer.map(part).transpose()? {
            None => batch.push(cache, key, &options),
            Some(viewer) => {
                batch.push(cache, key, &Options { viewer: viewer.text().map(Into::into), ..options.clone() });
            }
        }
        Ok(())
    };
    let refusals: Vec<Option<Error>> = reads.iter().map(|wanted| add(wanted).err()).collect();
    let mut results = batch.run(&catalog).await.into_iter();

    let mut text = br#"{"results":["#.to_vec();
    for (index, result) in
        refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| results.next())).enumerate()
    {
        if index > 0 {
            text.push(b',');
        }
        write(&mut text, Answer::of(&result)).map_err(Error::load)?;
        if text.len() > ANSWER_BYTES {
            return Err(Fault::too_large(format!(
                "the answer is over {ANSWER_BYTES} bytes: split the batch"
            )));
        }
    }
    text.extend_from_slice(b"]}");
    Ok(reply(StatusCode::OK, JSON, text))
}

fn write(text: &mut Vec<u8>, answer: Result<Answer, &Error>) -> serde_json::Result<()> {
    let entry = match &answer {
        Ok(answer) => Entry::Answered {
            status: if answer.value.is_some() { 200 } else { 404 },
            outcome: answer.outcome,
            reason: answer.reason,
            tier: answer.tier,
            age: answer.age.as_millis() as f64 / 1000.0,
            version: answer.version,
            token: answer.fill_token.as_deref(),
        },
        Err(error) => {
            let Fault { status, code, message } = Fault::of_read(error);
            Entry::Failed { status: status.as_u16(), error: code, message }
        }
    };
    serde_json::to_writer(&mut *text, &entry)?;
    if let Ok(Answer { value: Some(value), .. }) = answer {
        // The value is JSON already, so it goes in before the closing brace, unparsed.
        text.pop();
        text.extend_from_slice(br#","value":"#);
        text.extend_from_slice(value.bytes());
        text.push(b'}');
    }
    Ok(())
}

fn key(written: Option<&RawValue>) -> Result<Parts, Error> {
    match written {
        Some(list) if list.get().starts_with('[') => {
            let parts: Vec<&RawValue> = serde_json::from_str(list.get()).map_err(|_| not_a_part())?;
            // One too many is enough for the cache to refuse the key.
            parts.into_iter().take(limits::KEY_PARTS + 1).map(part).collect()
        }
        _ => written.into_iter().map(part).collect(),
    }
}

fn part(written: &RawValue) -> Result<Part, Error> {
    match written.get().as_bytes() {
        b"null" => Ok(Part::NULL),
        [b'[' | b'{', ..] => Err(not_a_part()),
        [b'"', ..] => serde_json::from_str(written.get()).map_err(|_| not_a_part()),
        _ => Ok(written.get().into()),
    }
}

fn not_a_part() -> Error {
    Error::Input(
        "a key's parts and a viewer are strings, numbers, booleans or null: write \"key\": [7, \"a\"]".into(),
    )
}
