//! The read commands. They wait here until something else must run or the input ends, and then run together.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Poll, ready};

use bytes::Buf;
use freshline::{Error, Json, Parts, Read, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::decode::Words;
use super::encode::{Refusal, Replies};
use crate::server::budget::{Claim, UNCOUNTED};
use crate::server::catalog::Catalog;
use crate::server::reads::{Batch, Options, ReadReply, value_of};
use crate::server::wire::{Phase, Wire};

pub(super) const READ_BYTES: usize = 16 * 1024;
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
    /// The bytes of the commands that are held outside this pipeline.
    pub(super) held_input: usize,
    /// Counts those, `early` and `replies`.
    buffers: Claim,
    /// Each waiting command, with the number of its keys.
    waiting: Vec<(Kind, usize)>,
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(wire: &'a mut Wire, buffers: Claim) -> Self {
        let (replies, batch, early, waiting) = Default::default();
        Self { wire, replies, batch, early, early_limit: 0, held_input: 0, buffers, waiting }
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
        // The results from `answered` on belong to commands that are still waiting, and `claim` counts them.
        let (mut results, mut answered, mut claim) = (Vec::new(), 0, self.buffers.budget().claim());
        let mut waiting = std::mem::take(&mut self.waiting);
        for (kind, keys) in waiting.drain(..) {
            if results.len() - answered < keys {
                results.drain(..answered);
                (answered, claim) = (0, claim.budget().claim());
                self.gather(catalog, keys, &mut results, &mut claim).await;
            }
            self.reply(kind, &results[answered..][..keys]).await?;
            answered += keys;
        }
        self.waiting = waiting;
        Ok(())
    }

    /// Runs reads until there are `keys` results or more. Without room for their values, all of them are errors.
    async fn gather(
        &mut self,
        catalog: &Catalog,
        keys: usize,
        results: &mut Vec<Result<Read<Json>>>,
        claim: &mut Claim,
    ) {
        let unanswered = results.len() + self.batch.len();
        let running = async {
            claim.keep(results.iter().filter_map(value_of))?;
            while results.len() < keys {
                let mut slice = self.batch.run_slice(catalog, claim).await?;
                prefetch(&slice);
                if results.is_empty() { *results = slice } else { results.append(&mut slice) }
            }
            Result::Ok(())
        };
        if let Err(full) = running.await {
            let lost = unanswered - self.batch.len();
            self.batch.skip(keys.saturating_sub(lost));
            *results = (0..lost.max(keys)).map(|_| Err(Error::clone(&full))).collect();
            *claim = claim.budget().claim();
        }
    }

    async fn reply(&mut self, kind: Kind, results: &[Result<Read<Json>>]) -> io::Result<()> {
        // One key's error is the command's, since a nil in its place would say that the key is absent.
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        match (kind, errors.find(|error| !matches!(error, Error::Miss(_)))) {
            (Kind::Detailed, _) => results.iter().for_each(|result| detail(&mut self.replies, result)),
            (_, Some(error)) => self.replies.refuse(&error.into()),
            (Kind::Exists, None) => self.replies.integer(results.iter().filter_map(value_of).count()),
            (Kind::Get, None) => self.replies.value(results.first().and_then(value_of)),
            (Kind::Many, None) => {
                self.replies.array(results.len());
                for result in results {
                    self.replies.value(value_of(result));
                    self.send_if_long().await?;
                }
            }
        }
        self.send_if_long().await
    }

    /// Counts the connection's buffers. It fails if they have grown and the budget has no room for that.
    pub(super) fn count_buffers(&mut self) -> Result<()> {
        let bytes = self.held_input + self.early.capacity() + self.replies.bytes.capacity();
        // Every connection has a buffer to read into.
        self.buffers.resize(bytes.saturating_sub(2 * READ_BYTES))
    }

    /// Whether there is so much room that buffers may be larger than they have to be.
    pub(super) fn has_spare_memory(&self) -> bool {
        self.buffers.budget().spare() >= 4 * SEND_AT
    }

    /// A large value is sent at once, while the claim of its read still counts it.
    pub(super) async fn send_if_long(&mut self) -> io::Result<()> {
        let length = self.replies.bytes.len();
        let is_long = length >= SEND_AT || (length >= UNCOUNTED && !self.has_spare_memory());
        if is_long || !self.replies.large.is_empty() {
            self.send().await?;
            self.wire.activity.begin(Phase::Working);
        }
        Ok(())
    }

    pub(super) async fn send(&mut self) -> io::Result<()> {
        // These bytes exist already, and sending them is the only way to be rid of them.
        self.count_buffers().ok();
        let Self { wire, replies, early, early_limit, buffers, .. } = self;
        let mut sending = Sending { wire, early, early_limit: *early_limit, buffers };
        let mut sent = 0;
        for (place, value) in replies.large.drain(..) {
            sending.write(Buf::chain(&replies.bytes[sent..place], value)).await?;
            sent = place;
        }
        sending.write(&replies.bytes[sent..]).await?;
        replies.bytes.clear();
        Ok(())
    }
}

/// The parts of a pipeline that sending needs.
struct Sending<'a> {
    wire: &'a mut Wire,
    early: &'a mut Vec<u8>,
    early_limit: usize,
    buffers: &'a mut Claim,
}

impl Sending<'_> {
    /// Some clients write a whole pipeline before they read. If the server did not take more input while its own
    /// write is blocked, each would wait for the other.
    async fn write(&mut self, mut unsent: impl Buf) -> io::Result<()> {
        self.wire.activity.begin(Phase::Sending);
        poll_fn(|cx| {
            // TLS takes bytes that the socket does not, so it is the flush that may block.
            while pin!(self.wire.write_all_buf(&mut unsent)).poll(cx)?.is_pending()
                || pin!(self.wire.flush()).poll(cx)?.is_pending()
            {
                if !self.make_room() || ready!(pin!(self.wire.read_buf(self.early)).poll(cx))? == 0 {
                    return Poll::Pending;
                }
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Says whether `early` can take more input.
    fn make_room(&mut self) -> bool {
        let length = self.early.len();
        if length == self.early.capacity() && length < self.early_limit {
            let more = length.max(1024).min(self.early_limit - length);
            if self.buffers.grow(more).is_ok() {
                self.early.reserve_exact(more);
            }
        }
        length < self.early.capacity()
    }
}

/// Reads a byte of each line of memory at the start of each value. The processor then waits for all the values at
/// once, and not for one after another as they are copied.
fn prefetch(results: &[Result<Read<Json>>]) {
    let lines = results.iter().filter_map(value_of).flat_map(|bytes| bytes.iter().step_by(64).take(16));
    std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
}

/// An array, and not a map, so that clients see the same in both versions of the protocol.
fn detail(replies: &mut Replies, result: &Result<Read<Json>>) {
    let answer = match ReadReply::of(result) {
        Ok(answer) => answer,
        Err(error) => return replies.refuse(&error.into()),
    };
    replies.array(7);
    replies.value(answer.value.map(Json::bytes));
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
