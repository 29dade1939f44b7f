//! Reads events from JetStream and hands them to a node.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::jetstream::consumer::{self, PullConsumer, pull};
use async_nats::jetstream::context::GetStreamByNameErrorKind;
use async_nats::jetstream::{AckKind, Context, Message};
use freshline_core::{Error, Event, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::address::{parse_url, split_nats};
use crate::checkpoint::{Checkpoint, Progress};
use crate::nats::{NO_STREAM, connect};

/// The wait before a message that could not be applied comes again, and before subscribing again.
const RETRY: Duration = Duration::from_secs(1);
/// Applying an event writes to the log, so many run together and share their round trips.
const EVENTS_AT_ONCE: usize = 32;
const MESSAGES_AT_ONCE: usize = 8;
/// How often the stream is checked for a gap.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How often the checkpoint is stored, which all the servers of a cluster have to agree on.
const STORE_EVERY: Duration = Duration::from_secs(10);

/// A durable JetStream consumer of events, such as those that another service's relay publishes.
///
/// Processes that give the same name share the work, and go on from where that name left off.
///
/// ```no_run
/// # async fn example(node: freshline::Freshline, shutdown: impl Future<Output = ()>) -> freshline::Result<()> {
/// let consumer = freshline::relay::Consumer::connect("nats://127.0.0.1:4222/changes.>", "billing").await?;
/// node.consume(&consumer, shutdown).await;
/// # Ok(()) }
/// ```
pub struct Consumer {
    context: Context,
    subject: String,
    name: String,
    applied: AtomicU64,
    malformed: AtomicU64,
    failed: AtomicU64,
    gaps: AtomicU64,
    progress: Mutex<Progress>,
    /// When this process last stored the checkpoint.
    stored_at: Mutex<Option<Instant>>,
}

/// What a [`Consumer`] has done since it connected.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Events that were applied.
    pub applied: u64,
    /// Messages and events that could not be read, and were skipped.
    pub malformed: u64,
    /// Attempts to apply an event that failed. Its message comes again.
    pub failed: u64,
    /// Times that the stream may have lost messages, for each of which [`Event::EVERYTHING`] was applied.
    pub gaps: u64,
}

impl Consumer {
    /// Connects to `url`, which is `nats://host/subject` and may have wildcards, and creates the consumer
    /// `name` on the stream that holds the subject.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] for a bad URL or name, or a missing stream; [`Error::Unavailable`] without NATS.
    pub async fn connect(url: &str, name: &str) -> Result<Self> {
        let is_subject =
            |text: &str| !text.contains(char::is_whitespace) && !text.split('.').any(str::is_empty);
        let (server, subject) = split_nats(url.trim())
            .filter(|(_, subject)| is_subject(subject))
            .ok_or_else(|| Error::Config("a consumer's URL must be like nats://host/subject".into()))?;
        let server = parse_url(server).map_err(|fault| Error::Config(format!("a consumer's URL {fault}")))?;
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(Error::Config("a consumer's name must be letters, digits, `-` or `_`".into()));
        }
        let consumer = Self {
            context: connect(&server).await.map_err(Error::Unavailable)?,
            subject: subject.into(),
            name: name.into(),
            applied: AtomicU64::new(0),
            malformed: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            gaps: AtomicU64::new(0),
            progress: Mutex::default(),
            stored_at: Mutex::default(),
        };
        consumer.durable().await?;
        Ok(consumer)
    }

    /// Calls `apply` for each event until `shutdown` completes.
    ///
    /// A message is acknowledged once all its events are applied. An event that cannot be read, or for which
    /// `apply` returns [`Error::Input`], is counted and skipped. After any other error the message comes again.
    ///
    /// If the stream has lost messages that were not handled, `apply` gets an event whose table is
    /// [`Event::EVERYTHING`]. A new consumer begins with one too, since it cannot know what came before it.
    pub async fn run<T, F>(&self, apply: impl Fn(Event) -> F, shutdown: impl Future<Output = ()>)
    where
        F: Future<Output = Result<T>>,
    {
        let work = async {
            loop {
                let Err(error) = self.consume(&apply).await;
                tracing::warn!(consumer = self.name, %error, "subscribing again");
                tokio::time::sleep(RETRY).await;
            }
        };
        tokio::select! { () = shutdown => {}, () = work => {} }
    }

    /// The counts so far.
    pub fn counts(&self) -> Counts {
        let [applied, malformed, failed, gaps] =
            [&self.applied, &self.malformed, &self.failed, &self.gaps].map(|n| n.load(Relaxed));
        Counts { applied, malformed, failed, gaps }
    }

    async fn durable(&self) -> Result<PullConsumer> {
        let stream =
            self.context.stream_by_subject(&self.subject).await.map_err(|error| match error.kind() {
                GetStreamByNameErrorKind::NotFound => Error::Config(NO_STREAM.into()),
                _ => unavailable(error),
            })?;
        let config = pull::Config {
            durable_name: Some(self.name.clone()),
            filter_subject: self.subject.clone(),
            ..pull::Config::default()
        };
        let stream = self.context.get_stream(stream).await.map_err(unavailable)?;
        let durable = stream.get_or_create_consumer(&self.name, config).await.map_err(unavailable)?;
        if durable.cached_info().config.filter_subject != self.subject {
            return Err(Error::Config(format!(
                "consumer {:?} reads another subject: rename this one",
                self.name
            )));
        }
        Ok(durable)
    }

    /// Runs until the subscription breaks.
    async fn consume<T, F: Future<Output = Result<T>>>(
        &self,
        apply: &impl Fn(Event) -> F,
    ) -> Result<Infallible> {
        let durable = self.durable().await?;
        self.check_for_gap(&durable, apply).await?;
        let pull = durable.stream().max_messages_per_batch(MESSAGES_AT_ONCE * 4);
        let messages = pull.heartbeat(Duration::from_secs(5)).messages().await.map_err(unavailable)?;
        let handled =
            messages.map(|message| async { self.handle(message.map_err(unavailable)?, apply).await });
        let handling = async {
            handled.buffer_unordered(MESSAGES_AT_ONCE).try_collect::<()>().await?;
            Err(unavailable("the stream ended"))
        };
        let checking = async {
            loop {
                tokio::time::sleep(CHECK_EVERY).await;
                self.check_for_gap(&durable, apply).await?;
            }
        };
        tokio::select! { ended = handling => ended, ended = checking => ended }
    }

    /// Applies [`Event::EVERYTHING`] if messages were lost, and only then moves the checkpoint past them.
    async fn check_for_gap<T, F: Future<Output = Result<T>>>(
        &self,
        durable: &PullConsumer,
        apply: &impl Fn(Event) -> F,
    ) -> Result<()> {
        let info = durable.get_info().await.map_err(unavailable)?;
        let stream = self.context.get_stream(&info.stream_name).await.map_err(unavailable)?;
        let finding = self.progress.lock().check(&info, stream.cached_info());
        if finding.has_gap {
            tracing::warn!(
                consumer = self.name,
                "the consumer is new or its stream lost messages, so every entry is void"
            );
            apply(Event { table: Event::EVERYTHING.into(), ..Event::default() }).await?;
            self.gaps.fetch_add(1, Relaxed);
        }
        self.progress.lock().adopt(&finding);
        let is_due = self.stored_at.lock().is_none_or(|at| at.elapsed() >= STORE_EVERY);
        if (finding.has_gap || is_due) && Checkpoint::stored(&info) != Some(finding.next) {
            let config = consumer::Config { description: finding.next.description(), ..info.config };
            stream.create_consumer(config).await.map_err(unavailable)?;
            *self.stored_at.lock() = Some(Instant::now());
        }
        Ok(())
    }

    async fn handle<T, F: Future<Output = Result<T>>>(
        &self,
        message: Message,
        apply: &impl Fn(Event) -> F,
    ) -> Result<()> {
        let attempts = stream::iter(events(&message.payload)).map(|event| async {
            let event = event.ok_or_else(|| Error::Input("it is not in the event format".into()))?;
            apply(event).await.map(drop)
        });
        let mut attempts = pin!(attempts.buffer_unordered(EVENTS_AT_ONCE));
        let mut answer = AckKind::Ack;
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(()) => self.applied.fetch_add(1, Relaxed),
                Err(Error::Input(cause)) => {
                    tracing::warn!(consumer = self.name, ?cause, "skipped a malformed event");
                    self.malformed.fetch_add(1, Relaxed)
                }
                Err(error) => {
                    tracing::warn!(consumer = self.name, %error, "an event was not applied, and will come again");
                    answer = AckKind::Nak(Some(RETRY));
                    self.failed.fetch_add(1, Relaxed)
                }
            };
        }
        if let (AckKind::Ack, Ok(info)) = (answer, message.info()) {
            self.progress.lock().note_handled(info.stream_sequence);
        }
        message.ack_with(answer).await.map_err(unavailable)
    }
}

impl std::fmt::Debug for Consumer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Consumer").field("name", &self.name).finish_non_exhaustive()
    }
}

fn unavailable(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("JetStream: {error}"))
}

/// Reads `{"events": […]}` or one bare event. Each that is malformed is `None`, and spoils no other.
fn events(payload: &[u8]) -> Vec<Option<Event>> {
    let read =
        |value: &Value| Event::deserialize(value).ok().filter(|it| value.is_object() && it.tags().is_ok());
    let message: Value = serde_json::from_slice(payload).unwrap_or_default();
    match message["events"].as_array() {
        Some(events) => events.iter().map(read).collect(),
        None => vec![read(&message)],
    }
}
