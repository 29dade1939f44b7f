//! One subscriber: its checked settings, and sending to it until it acknowledges.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use freshline_core::backend::{KeyedTable, Outbox, Subscription};
use freshline_core::{Error, Result};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use crate::address::parse_url;
use crate::config::{Rate, SubscriberConfig};
use crate::message::Message;
use crate::pace::Pace;
use crate::request::Requests;
use crate::sink::{self, Failure, Sink};

const REPORT_TIMEOUT: Duration = Duration::from_secs(3);
/// A larger message is halved after any failure. Some receivers refuse a large body with a status of 400 or 500,
/// or by closing the connection.
const SUSPECT_BYTES: usize = 32 * 1024;

/// A subscriber whose settings have been checked.
pub(crate) struct Subscriber {
    pub(crate) config: SubscriberConfig,
    pub(crate) subscription: Subscription,
    pub(crate) requests: Requests,
    pub(crate) sink: Box<dyn Sink>,
}

impl Subscriber {
    pub(crate) fn new(name: &str, config: SubscriberConfig) -> Result<Self> {
        config.validate(name)?;
        let refuse = |fault: String| Error::Config(format!("subscriber {name:?}: {fault}"));
        if let Some(url) = &config.verify_url {
            parse_url(url.trim()).map_err(|fault| refuse(format!("`verify_url` {fault}")))?;
        }
        let requests = Requests::new(&config).map_err(refuse)?;
        let has_own_tag = config.tables.iter().any(|table| table.starts_with('@'));
        if has_own_tag && requests.columns().any(|column| !column.eq_ignore_ascii_case("value")) {
            return Err(refuse("the key of an `@` tag has one column: write {{key.value}}".into()));
        }
        Ok(Self {
            requests,
            sink: sink::open(&config).map_err(refuse)?,
            subscription: config.subscription(name),
            config,
        })
    }

    /// Checks what depends on the table's key.
    pub(crate) fn fits(&self, table: &dyn KeyedTable) -> Result<()> {
        let (name, key) = (table.name(), table.key());
        let is_missing = |column: &&str| !key.iter().any(|it| it.eq_ignore_ascii_case(column));
        let fault = if let Some(column) = self.requests.columns().find(is_missing) {
            format!(
                "{{{{key.{column}}}}} is not in the key of {name}, which is {key:?}: correct it, or set `by`"
            )
        } else if key.is_empty() {
            format!("{name} has no primary key, so `verify_url` cannot name its rows: remove `verify_url`")
        } else {
            return Ok(());
        };
        Err(Error::Config(format!("subscriber {:?}: {fault}", self.name())))
    }

    pub(crate) fn name(&self) -> &str {
        &self.subscription.name
    }

    pub(crate) fn pace(&self) -> Pace {
        Pace::new(self.config.rate_limit.map_or(Duration::ZERO, Rate::spacing), Instant::now())
    }

    /// Sends until the receiver has acknowledged every message. It returns those whose successful attempt
    /// began before `settled`.
    pub(crate) async fn deliver(
        &self,
        outbox: &Arc<dyn Outbox>,
        messages: Vec<Message>,
        pace: &mut Pace,
        settled: Option<Instant>,
    ) -> Vec<Message> {
        let mut waiting = VecDeque::from(messages);
        let mut early = Vec::new();
        while !waiting.is_empty() {
            pace.wait().await;
            let began = Instant::now();
            pace.started(began);
            let wave: Vec<Message> = waiting.drain(..pace.width().min(waiting.len())).collect();
            let answers = join_all(wave.iter().map(|message| self.sink.send(message))).await;
            let mut failures = Vec::new();
            for (message, answer) in wave.into_iter().zip(answers) {
                match answer {
                    Ok(()) => early.extend(settled.is_some_and(|settled| began < settled).then_some(message)),
                    Err(failure) => match self.smaller(&message, &failure) {
                        Some(smaller) => {
                            waiting.extend(smaller);
                            // A receiver that asks for less is healthy, so the next attempt need not wait.
                            let is_fault = !failure.is_too_large || failure.retry_after.is_some();
                            failures.extend(is_fault.then_some(failure));
                        }
                        None => {
                            failures.push(failure);
                            waiting.push_back(message);
                        }
                    },
                }
            }
            match failures.into_iter().max_by_key(|failure| failure.retry_after) {
                None => pace.succeeded(),
                Some(failure) => {
                    pace.failed(Instant::now(), failure.retry_after);
                    self.report(outbox, &failure.cause).await;
                }
            }
        }
        early
    }

    /// What to send in place of a message that failed, if its size may have been the cause.
    fn smaller(&self, message: &Message, failure: &Failure) -> Option<Vec<Message>> {
        if failure.is_too_large {
            return self.requests.halves(message).or_else(|| Some(vec![self.requests.widened(message)?]));
        }
        (message.bytes() > SUSPECT_BYTES).then(|| self.requests.halves(message))?
    }

    pub(crate) async fn report(&self, outbox: &Arc<dyn Outbox>, cause: &str) {
        tracing::warn!(subscriber = self.name(), "{cause}");
        // If this fails the database is down, which the other loops log.
        let _ = timeout(REPORT_TIMEOUT, outbox.report(self.name(), cause)).await;
    }
}
