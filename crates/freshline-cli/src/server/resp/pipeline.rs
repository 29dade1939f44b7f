//! The read commands. They wait here until something else must run or the input ends, and then run together.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Poll, ready};

use freshline::{Error, Json, Parts, Read, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::decode::Words;
use super::encode::{Refusal, Replies};
use crate::server::catalog::Catalog;
use crate::server::reads::{Answer, Batch, Options};
use crate::server::wire::{Phase, Wire};

const READ_BYTES: usize = 16 * 1024;
/// Replies are sent once there are this many bytes, so that a long pipeline of large values stays small.
pub(super) const SEND_AT: usize = 256 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Get,
    Many,
    Exists,
    Detailed,
}

/// What a connection owes its client, in order: first `replies`, then the answers to the waiting reads.
pub(super) struct Pipeline<'a> {
    pub(super) wire: &'a mut Wire,
    pub(super) replies: Replies,
    pub(super) batch: Batch,
    /// Input that came while the client took no replies, and the most of it that is kept.
    pub(super) early: Vec<u8>,
    pub(super) early_limit: usize,
    /// Each waiting command, with the number of its keys.
    waiting: Vec<(Kind, usize)>,
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(wire: &'a mut Wire) -> Self {
        let (replies, batch, early, waiting) = Default::default();
        Self { wire, replies, batch, early, early_limit: 0, waiting }
    }

    /// Adds the client's next bytes to `input`, and gives their number. Zero is the end.
    pub(super) async fn receive(&mut self, input: &mut Vec<u8>) -> io::Result<usize> {
        if self.early.is_empty() {
            input.reserve(READ_BYTES);
            return self.wire.read_buf(input).await;
        }
        let early = std::mem::take(&mut self.early);
        input.extend_from_slice(&early);
        Ok(early.len())
    }

    /// Adds a command, given its arguments. On an error nothing is added.
    pub(super) fn add(&mut self, catalog: &Catalog, kind: Kind, mut words: Words) -> Result<(), Refusal> {
        let before = self.batch.len();
        let readable = |word| {
            let (cache, key) = locate(catalog, word)?;
            catalog.caches[cache].check_readable().map(|()| (cache, key))
        };
        match (kind, words.len()) {
            (Kind::Many | Kind::Exists, 1..) => {
                for (cache, key) in words.map(readable).collect::<Result<Vec<_>>>()? {
                    self.batch.push(cache, key, &Options::default());
                }
            }
            (Kind::Get, 1) | (Kind::Detailed, 1..) => {
                let (cache, key) = readable(words.next().unwrap_or_default())?;
                self.batch.push(cache, key, &options(words)?);
            }
            _ => {
                return Err(
                    "ERR wrong number of arguments: GET takes one key, and other reads at least one".into()
                );
            }
        }
        self.waiting.push((kind, self.batch.len() - before));
        Ok(())
    }

    /// Runs the waiting reads, and puts their answers in `replies`.
    pub(super) async fn answer(&mut self, catalog: &Catalog) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let results = self.batch.run(catalog).await;
        prefetch(&results);
        let (mut rest, mut waiting) = (results.as_slice(), std::mem::take(&mut self.waiting));
        for (kind, keys) in waiting.drain(..) {
            let results = rest.split_off(..keys).unwrap_or_default();
            // One key's error is the command's, since a nil in its place would say that the key is absent.
            let mut errors = results.iter().filter_map(|result| result.as_ref().err());
            match (kind, errors.find(|error| !matches!(error, Error::Miss(_)))) {
                (Kind::Detailed, _) => results.iter().for_each(|result| detail(&mut self.replies, result)),
                (_, Some(error)) => self.replies.refuse(&error.into()),
                (Kind::Exists, None) => self.replies.integer(results.iter().filter_map(value).count()),
                (Kind::Get, None) => self.replies.optional(results.first().and_then(value)),
                (Kind::Many, None) => {
                    self.replies.array(keys);
                    for result in results {
                        self.replies.optional(value(result));
                        self.send_if_long().await?;
                    }
                }
            }
            self.send_if_long().await?;
        }
        self.waiting = waiting;
        Ok(())
    }

    pub(super) async fn send_if_long(&mut self) -> io::Result<()> {
        if self.replies.bytes.len() >= SEND_AT {
            self.send().await?;
            self.wire.activity.begin(Phase::Working);
        }
        Ok(())
    }

    /// Some clients write a whole pipeline before they read. If the server did not take more input while its own
    /// write is blocked, each would wait for the other.
    pub(super) async fn send(&mut self) -> io::Result<()> {
        self.wire.activity.begin(Phase::Sending);
        let mut unsent = self.replies.bytes.as_slice();
        poll_fn(|cx| {
            // TLS takes bytes that the socket does not, so it is the flush that may block.
            while pin!(self.wire.write_all_buf(&mut unsent)).poll(cx)?.is_pending()
                || pin!(self.wire.flush()).poll(cx)?.is_pending()
            {
                let is_full = self.early.len() >= self.early_limit;
                if is_full || ready!(pin!(self.wire.read_buf(&mut self.early)).poll(cx))? == 0 {
                    return Poll::Pending;
                }
            }
            Poll::Ready(io::Result::Ok(()))
        })
        .await?;
        self.replies.bytes.clear();
        Ok(())
    }
}

fn value(result: &Result<Read<Json>>) -> Option<&[u8]> {
    Some(result.as_ref().ok()?.value()?.bytes())
}

/// Reads a byte of each line of memory at the start of each value. The processor then waits for all the values at
/// once, and not for one after another as they are copied.
fn prefetch(results: &[Result<Read<Json>>]) {
    let lines = results.iter().filter_map(value).flat_map(|bytes| bytes.iter().step_by(64).take(16));
    std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
}

/// An array, and not a map, so that clients see the same in both versions of the protocol.
fn detail(replies: &mut Replies, result: &Result<Read<Json>>) {
    let answer = match Answer::of(result) {
        Ok(answer) => answer,
        Err(error) => return replies.refuse(&error.into()),
    };
    replies.array(7);
    replies.optional(answer.value.map(Json::bytes));
    replies.optional(answer.fill_token.as_ref());
    replies.text(answer.outcome.as_str());
    replies.text(answer.reason.as_str());
    replies.text(answer.tier.as_str());
    replies.text(answer.age_text());
    replies.optional(answer.version.map(ToString::to_string));
}

/// Reads `cache:part:part`. With no colon the key has no parts.
pub(super) fn locate(catalog: &Catalog, word: &[u8]) -> Result<(usize, Parts)> {
    let word = text(word)?;
    match word.bytes().position(|byte| byte == b':') {
        Some(colon) => Ok((catalog.find(&word[..colon])?, word[colon + 1..].parse()?)),
        None => Ok((catalog.find(word)?, Parts::default())),
    }
}

fn text(word: &[u8]) -> Result<&str> {
    std::str::from_utf8(word)
        .map_err(|_| Error::Input("a key or a viewer must be UTF-8: send it as text".into()))
}

fn options(mut words: Words) -> Result<Options, Refusal> {
    let usage = "ERR syntax error: write FRESHLINE.GET key [VIEWER viewer] [TOKEN token] [STRICT] [BYPASS]";
    let mut options = Options::default();
    while let Some(word) = words.next() {
        match word.to_ascii_uppercase().as_slice() {
            b"STRICT" => options.strict = true,
            b"BYPASS" => options.bypass = true,
            b"VIEWER" if options.viewer.is_none() => {
                options.viewer = Some(text(words.next().ok_or(usage)?)?.into())
            }
            b"TOKEN" if options.token.is_none() => {
                options.token = Some(String::from_utf8_lossy(words.next().ok_or(usage)?).into());
            }
            _ => return Err(usage.into()),
        }
    }
    Ok(options)
}
