//! `POST /v1/batch`.

use bytes::Bytes;
use freshline::Error;
use hyper::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::body::{Capped, Pieces, check_count, parse};
use super::reply::{Fault, JSON, Response, reply};
use super::target::{key_of_json, part_of_json};
use crate::server::budget::{Claim, LARGE_VALUE};
use crate::server::reads::{Batch, Options, ReadReply};
use crate::server::state::Server;

/// A short request can name one large value thousands of times.
const ANSWER_BYTES: usize = 128 << 20;
/// The answer is kept in pieces of about this size, since one growing buffer would take twice the room.
const PIECE_BYTES: usize = 256 * 1024;
/// About what a read takes while it waits, beyond its text.
const READ_BYTES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    #[serde(borrow)]
    reads: Capped<Wanted<'a>>,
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
    let Request { reads: Capped(reads) } = parse(body, r#"{"reads": [{"cache": "profile", "key": [42]}]}"#)?;
    check_count(reads.len(), "reads")?;
    let (catalog, options) = (server.catalog.load_full(), super::read::options(headers)?);
    let mut waiting = server.budget.claim();
    waiting.grow(reads.len() * READ_BYTES)?;
    let mut batch = Batch::default();
    let mut add = |wanted: &Wanted| {
        let (cache, key) = (catalog.find(&wanted.cache)?, key_of_json(wanted.key)?);
        catalog.caches[cache].check_readable()?;
        match wanted.viewer.map(part_of_json).transpose()? {
            None => batch.push(cache, key, &options),
            Some(viewer) => {
                batch.push(cache, key, &Options { viewer: viewer.text().map(Into::into), ..options.clone() });
            }
        }
        Ok(())
    };
    let refusals: Vec<Option<Error>> = reads.iter().map(|wanted| add(wanted).err()).collect();
    drop(reads);

    let mut text = Text::new(server.budget.claim());
    let mut results = Vec::new().into_iter();
    for (index, refusal) in refusals.into_iter().enumerate() {
        if refusal.is_none() && results.len() == 0 {
            results = batch.run_slice(&catalog, &mut text.claim).await?.into_iter();
        }
        if index > 0 {
            text.open.push(b',');
        }
        let Some(result) = refusal.map(Err).or_else(|| results.next()) else { break };
        text.add(ReadReply::of(&result))?;
    }
    let mut response = reply(StatusCode::OK, JSON, "");
    *response.body_mut() = text.finish();
    Ok(response)
}

/// The answer so far. Large values are not copied into it.
struct Text {
    closed: Pieces,
    /// What follows the last large value.
    open: Vec<u8>,
    /// Counts the values as their slices bring them, and the rest as it is written.
    claim: Claim,
}

impl Text {
    fn new(claim: Claim) -> Self {
        Self { closed: Pieces::default(), open: br#"{"results":["#.to_vec(), claim }
    }

    fn add(&mut self, answer: Result<ReadReply, &Error>) -> Result<(), Fault> {
        let before = self.open.len();
        write_entry(&mut self.open, &answer).map_err(Error::load)?;
        self.claim.grow(self.open.len() - before)?;
        if let Ok(ReadReply { value: Some(value), .. }) = answer {
            // The value is JSON already, so it goes in before the closing brace, unparsed.
            self.open.pop();
            self.open.extend_from_slice(br#","value":"#);
            if value.bytes().len() < LARGE_VALUE {
                self.open.extend_from_slice(value.bytes());
            } else {
                self.close();
                self.closed.push(value.bytes().clone());
            }
            self.open.push(b'}');
        }
        if self.open.len() >= PIECE_BYTES {
            self.close();
        }
        if self.closed.len() + self.open.len() > ANSWER_BYTES {
            return Err(Fault::too_large(format!(
                "the answer is over {ANSWER_BYTES} bytes: split the batch"
            )));
        }
        Ok(())
    }

    fn close(&mut self) {
        self.closed.push(std::mem::take(&mut self.open).into_boxed_slice().into());
    }

    fn finish(mut self) -> Pieces {
        self.open.extend_from_slice(b"]}");
        self.closed.push(self.claim.attach_to(Bytes::from(self.open)));
        self.closed
    }
}

fn write_entry(text: &mut Vec<u8>, answer: &Result<ReadReply, &Error>) -> serde_json::Result<()> {
    let entry = match answer {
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
    serde_json::to_writer(text, &entry)
}
