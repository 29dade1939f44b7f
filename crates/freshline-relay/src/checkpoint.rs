//! Finds out whether a stream has lost messages that its consumer never handled.
//!
//! JetStream does not tell. When a limit or a purge removes messages, it moves each consumer past them as if they
//! had been acknowledged. So the consumer keeps its own checkpoint, and compares that with what the stream holds.

use std::collections::BTreeSet;

use async_nats::jetstream::{consumer, stream};
use serde::{Deserialize, Serialize};

/// The messages that are remembered between two checks. Forgetting one can only cause a false alarm.
const MOST_HANDLED: usize = 100_000;

/// How far a stream is known to have been consumed with no gap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// When the stream was created, in microseconds since 1970. Another of the same name starts its numbers anew.
    created: i64,
    sequence: u64,
    /// How many messages the stream had removed by then.
    removed: u64,
}

impl Checkpoint {
    /// The checkpoint that is stored with a durable consumer, as its description.
    pub(crate) fn stored(consumer: &consumer::Info) -> Option<Self> {
        serde_json::from_str(consumer.config.description.as_ref()?).ok()
    }

    pub(crate) fn description(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}

/// What one check found.
pub(crate) struct Finding {
    /// Messages may have been lost since the last checkpoint.
    pub(crate) has_gap: bool,
    /// The checkpoint to adopt, once any gap has been made good.
    pub(crate) next: Checkpoint,
    end: u64,
}

/// What this process knows of its consumer's progress.
#[derive(Default)]
pub(crate) struct Progress {
    checkpoint: Option<Checkpoint>,
    /// The messages after the checkpoint whose events this process has applied.
    handled: BTreeSet<u64>,
    /// The stream's last message at the previous check.
    end: u64,
}

impl Progress {
    pub(crate) fn note_handled(&mut self, sequence: u64) {
        if self.handled.len() < MOST_HANDLED {
            self.handled.insert(sequence);
        }
    }

    /// `stream` must have been read after `consumer`. If the stream had lost nothing even by then, the consumer's
    /// position was reached by acknowledgements alone.
    pub(crate) fn check(&self, consumer: &consumer::Info, stream: &stream::Info) -> Finding {
        let (state, created) = (&stream.state, (stream.created.unix_timestamp_nanos() / 1000) as i64);
        let removed = state.last_sequence.saturating_sub(state.messages);
        let dropped = state.first_sequence.saturating_sub(1);
        let is_same_stream = self.checkpoint.is_some_and(|it| it.created == created);
        let acknowledged = match consumer.num_ack_pending {
            // With nothing left to do, it has also passed the messages of other subjects.
            0 if consumer.num_pending == 0 && is_same_stream => {
                consumer.delivered.stream_sequence.max(self.end)
            }
            0 => consumer.delivered.stream_sequence,
            _ => consumer.ack_floor.stream_sequence,
        };
        // Another process with the same consumer may have stored a later checkpoint.
        let known = self.checkpoint.into_iter().chain(Checkpoint::stored(consumer));
        let last = known.filter(|it| it.created == created).max_by_key(|it| it.sequence);
        let whole_up_to = last.and_then(|last| {
            let reached = last.sequence
                + (last.sequence + 1..).take_while(|it| self.handled.contains(it)).count() as u64;
            // A limit for each subject removes messages from the middle, and the stream does not say which.
            let has_new_hole = removed > dropped && removed != last.removed && reached < state.last_sequence;
            // A stream that ends before the checkpoint was restored from a backup, and lost what came after that.
            let is_whole = dropped <= reached && last.sequence <= state.last_sequence && !has_new_hole;
            is_whole.then_some(reached)
        });
        let sequence = whole_up_to.unwrap_or(dropped).max(acknowledged).min(state.last_sequence);
        Finding {
            has_gap: whole_up_to.is_none(),
            next: Checkpoint { created, sequence, removed },
            end: state.last_sequence,
        }
    }

    pub(crate) fn adopt(&mut self, Finding { next, end, .. }: &Finding) {
        let is_same_stream =
            self.checkpoint.is_some_and(|it| it.created == next.created && it.sequence <= next.sequence);
        self.handled.retain(|sequence| is_same_stream && *sequence > next.sequence);
        (self.checkpoint, self.end) = (Some(*next), *end);
    }
}
