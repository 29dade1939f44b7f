//! The Redis protocol, for applications that have a Redis client already.

mod commands;
mod decode;
mod encode;
mod handshake;
mod pipeline;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use tracing::Instrument;

use self::commands::Queue;
use self::decode::Decoder;
use self::encode::Refusal;
use self::pipeline::{Pipeline, READ_BYTES, SEND_AT};
use super::access::Role;
use super::state::Server;
use super::wire::{Phase, Wire};

/// The largest command of a client that has not authenticated.
const STRANGER_BYTES: usize = 4096;

/// Answers one connection's commands. `full` means that it is over the limit.
pub(super) async fn serve(server: &Server, wire: &mut Wire, full: bool) -> io::Result<()> {
    let mut session = Session {
        server,
        pipeline: Pipeline::new(wire, server.budget.claim()),
        secret: Vec::new(),
        role: Role::Anyone,
        name: None,
        queue: None,
        ended: false,
    };
    if full {
        let message =
            "ERR max number of clients reached: reuse connections, or raise [server] max_connections";
        session.pipeline.replies.refuse(&message.into());
        return session.pipeline.send().await;
    }
    session.run().await
}

struct Session<'a> {
    server: &'a Server,
    pipeline: Pipeline<'a>,
    /// What the client authenticated with. It is judged again for each batch, since a reload can revoke it.
    secret: Vec<u8>,
    role: Role,
    name: Option<Vec<u8>>,
    queue: Option<Queue>,
    ended: bool,
}

impl Session<'_> {
    async fn run(&mut self) -> io::Result<()> {
        let (mut input, mut decoder) = (Vec::new(), Decoder::default());
        // Pools open connections ahead of need, and may leave them silent.
        if self.server.settings.load().access.is_open() {
            self.pipeline.wire.activity.begin(Phase::Idle);
        }
        while !self.ended {
            if self.pipeline.receive(&mut input).await? == 0 {
                break;
            }
            if let Err(full) = self.count_input(&input) {
                self.pipeline.replies.refuse(&full.into());
                return self.pipeline.send().await;
            }
            let used = self
                .take(&mut input, &mut decoder)
                .instrument(tracing::debug_span!("freshline.resp"))
                .await?;
            if used == 0 && !self.ended {
                continue;
            }
            self.pipeline.send().await?;
            input.drain(..used);
            if !input.is_empty() || !self.pipeline.early.is_empty() {
                self.pipeline.wire.activity.begin(Phase::Receiving);
                continue;
            }
            // An idle connection does not keep the room that one large value needed.
            let kept = if self.pipeline.has_spare_memory() { SEND_AT } else { READ_BYTES };
            input.shrink_to(kept);
            self.pipeline.replies.bytes.shrink_to(2 * kept);
            self.pipeline.early = Vec::new();
            self.count_input(&input).ok();
            if self.role == Role::Anyone {
                self.pipeline.wire.activity.begin(Phase::New);
            }
            self.ended |= self.server.closing.load(Relaxed);
        }
        Ok(())
    }

    fn count_input(&mut self, input: &Vec<u8>) -> freshline::Result<()> {
        self.pipeline.held_input = input.capacity() + self.queue.as_ref().map_or(0, Queue::memory);
        self.pipeline.count_buffers()
    }

    /// Runs every whole command of `input`, and gives the bytes that they took up.
    async fn take(&mut self, input: &mut [u8], decoder: &mut Decoder) -> io::Result<usize> {
        let (settings, catalog) = (self.server.settings.load_full(), self.server.catalog.load_full());
        self.role = settings.access.role(&self.secret);
        let mut used = 0;
        while !self.ended {
            let limit = if self.role == Role::Anyone { STRANGER_BYTES } else { settings.max_request };
            self.pipeline.early_limit = limit;
            match decoder.decode(&mut input[used..], limit) {
                Ok(None) => break,
                Ok(Some(words)) => {
                    used += words.bytes.len();
                    self.pipeline.wire.activity.begin(Phase::Working);
                    if !self.wait_as_read(&catalog, words) {
                        Box::pin(self.accept(&catalog, words, limit)).await?;
                    }
                }
                Err(malformed) => {
                    self.pipeline.answer(&catalog).await?;
                    self.pipeline.replies.refuse(&Refusal(format!("ERR Protocol error: {malformed}")));
                    self.ended = true;
                }
            }
        }
        self.pipeline.answer(&catalog).await?;
        Ok(used)
    }
}
