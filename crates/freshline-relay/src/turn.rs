//! One relay's turn at one subscriber.
//!
//! Four loops run side by side, with the auditor's, so that a slow one holds up no other:
//!
//! ```text
//! outbox → read → window → send → delivered cursor → acknowledge → outbox
//!                                                    renew       → outbox
//! ```
//!
//! A turn keeps nothing that matters. When it ends, however that happens, the next one starts from the
//! acknowledged cursor, and at worst sends something again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use freshline_core::backend::{Cursor, Outbox};
use freshline_core::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::audit;
use crate::config::SubscriberConfig;
use crate::message::Message;
use crate::pace::Pace;
use crate::relay::Relay;
use crate::subscriber::Subscriber;
use crate::window::{Parcel, Window};

/// The changes in one fetch.
pub(crate) const FETCH: usize = 5000;
const DATABASE_TIMEOUT: Duration = Duration::from_secs(30);
/// The time that a stopping relay gives to its last acknowledgement and to handing over.
const PARTING: Duration = Duration::from_secs(3);
/// The messages that may wait for their repeat. Past it, new ones wait too.
const REPEAT_BYTES: usize = 32 << 20;

/// Puts a deadline on a call to the outbox.
pub(crate) async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Error::Unavailable("the database did not answer the relay in time".into()));
    timeout(DATABASE_TIMEOUT, call).await.unwrap_or_else(late)
}

/// Takes turns at `subscriber` until `stopped`.
pub(crate) async fn serve(relay: Relay, subscriber: Arc<Subscriber>, mut stopped: watch::Receiver<bool>) {
    let (id, name) = (fastrand::u64(1..1 << 63), subscriber.name());
    let mut stopped = async || drop(stopped.wait_for(|stopped| *stopped).await);
    // It outlives a turn, so that a hiccup of the database does not undo a Retry-After.
    let mut pace = subscriber.pace();
    loop {
        let turn = Turn::new(&relay, &subscriber, id);
        tokio::select! {
            () = turn.run(&mut pace) => tracing::info!(subscriber = name, "no longer serving"),
            () = stopped() => return drop(timeout(PARTING, turn.part()).await),
        }
    }
}

/// Messages that went out once, and the cursor that waits for their repeat.
struct Repeat {
    due: Instant,
    messages: Vec<Message>,
    bytes: usize,
    cursor: Cursor,
}

struct Turn<'a> {
    outbox: &'a Arc<dyn Outbox>,
    subscriber: &'a Subscriber,
    id: u64,
    hold: Duration,
    window: watch::Sender<Window>,
    /// The receiver has everything up to here.
    delivered: watch::Sender<Option<Cursor>>,
}

impl<'a> Turn<'a> {
    fn new(relay: &'a Relay, subscriber: &'a Subscriber, id: u64) -> Self {
        let window =
            watch::Sender::new(Window::new(subscriber.config.coalesce(), subscriber.config.purges()));
        Self {
            outbox: &relay.outbox,
            subscriber,
            id,
            hold: relay.hold,
            window,
            delivered: watch::Sender::new(None),
        }
    }

    /// Waits for the turn, and serves until it is lost.
    async fn run(&self, pace: &mut Pace) {
        let until = loop {
            match self.claim().await {
                Ok(Some(until)) if until > Instant::now() => break until,
                _ => sleep(self.hold / 5).await,
            }
        };
        tracing::info!(subscriber = self.subscriber.name(), "serving");
        tokio::select! {
            () = self.renew(until) => {}
            () = self.read() => {}
            () = self.send(pace) => {}
            () = self.acknowledge() => {}
            () = audit::regularly(self.outbox, self.subscriber) => {}
        }
    }

    /// Until when the turn is surely ours, unless another relay has it.
    async fn claim(&self) -> Result<Option<Instant>> {
        let (asked, name) = (Instant::now(), self.subscriber.name());
        let claimed = in_time(self.outbox.claim(name, self.id, self.hold)).await;
        let claimed =
            claimed.inspect_err(|error| tracing::warn!(subscriber = name, %error, "cannot claim"))?;
        Ok(claimed.then_some(asked + self.hold))
    }

    async fn renew(&self, mut until: Instant) {
        loop {
            let renewed = timeout_at(until, async {
                sleep(self.hold / 3).await;
                self.claim().await
            });
            match renewed.await {
                Ok(Ok(Some(later))) => until = later,
                Ok(Err(_)) => {}
                Ok(Ok(None)) | Err(_) => return,
            }
        }
    }

    async fn read(&self) {
        let mut window = self.window.subscribe();
        let mut pace = Pace::new(Duration::ZERO, Instant::now());
        let (mut from, mut reported) = (None, false);
        loop {
            drop(window.wait_for(|window| !window.is_full()).await);
            let began = Instant::now();
            match in_time(self.outbox.fetch(&self.subscriber.subscription, from.as_ref(), FETCH)).await {
                Ok(mut batch) => {
                    pace.succeeded();
                    // An acknowledgement is what clears a stored error.
                    batch.skipped |= std::mem::take(&mut reported);
                    let more = batch.more;
                    from = Some(batch.cursor.clone());
                    self.window.send_modify(|window| window.add(batch, Instant::now()));
                    if more {
                        tokio::task::yield_now().await;
                    } else {
                        sleep_until(began + SubscriberConfig::POLL).await;
                    }
                }
                Err(error) => {
                    reported = true;
                    self.window.send_modify(Window::interrupt);
                    pace.failed(Instant::now(), None);
                    self.subscriber.report(self.outbox, &format!("the log cannot be read: {error}")).await;
                    sleep_until(pace.next().min(Instant::now() + self.hold)).await;
                }
            }
        }
    }

    async fn send(&self, pace: &mut Pace) {
        let mut repeats: VecDeque<Repeat> = VecDeque::new();
        let mut bytes = 0;
        loop {
            // The window goes on coalescing while the rate limit holds us back.
            pace.wait().await;
            if let Some(repeat) = repeats.pop_front_if(|repeat| repeat.due <= Instant::now()) {
                bytes -= repeat.bytes;
                self.subscriber.deliver(self.outbox, repeat.messages, pace, None).await;
                self.delivered.send_replace(Some(repeat.cursor));
                continue;
            }
            let Parcel { events, tags, cursor, fetched } = tokio::select! {
                parcel = self.parcel(), if bytes < REPEAT_BYTES => parcel,
                () = at(repeats.front().map(|repeat| repeat.due)) => continue,
            };
            let messages = match self.subscriber.requests.messages(events, tags) {
                Ok(messages) => messages,
                Err(cause) => {
                    self.subscriber.report(self.outbox, &cause).await;
                    return sleep(self.hold).await;
                }
            };
            let due = self.subscriber.config.repeat_after().map(|delay| fetched + delay);
            let messages = self.subscriber.deliver(self.outbox, messages, pace, due).await;
            if messages.is_empty() && repeats.is_empty() {
                self.delivered.send_replace(Some(cursor));
            } else {
                let size = messages.iter().map(Message::memory).sum::<usize>() + cursor.0.len();
                bytes += size;
                repeats.push_back(Repeat { due: due.unwrap_or(fetched), messages, bytes: size, cursor });
            }
        }
    }

    /// Waits until the window is due, and takes it.
    async fn parcel(&self) -> Parcel {
        let mut window = self.window.subscribe();
        loop {
            let mut parcel = None;
            self.window.send_if_modified(|window| {
                parcel = window.take(Instant::now());
                parcel.is_some()
            });
            if let Some(parcel) = parcel {
                return parcel;
            }
            let due = window.borrow_and_update().due();
            tokio::select! { _ = window.changed() => {}, () = at(due) => {} }
        }
    }

    async fn acknowledge(&self) {
        let mut delivered = self.delivered.subscribe();
        // The sender may have got there before this loop first ran.
        delivered.mark_changed();
        while delivered.changed().await.is_ok() {
            match self.store().await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    tracing::warn!(subscriber = self.subscriber.name(), %error, "cannot store the position");
                    sleep(self.hold / 5).await;
                    delivered.mark_changed();
                }
            }
        }
    }

    /// Stores the delivered cursor, if it is new. False means that the turn is lost.
    async fn store(&self) -> Result<bool> {
        let Some(cursor) = self.delivered.borrow().clone() else { return Ok(true) };
        let ours = in_time(self.outbox.acknowledge(self.subscriber.name(), self.id, &cursor)).await?;
        self.delivered.send_if_modified(|latest| {
            latest.take_if(|latest| *latest == cursor);
            false
        });
        Ok(ours)
    }

    async fn part(&self) -> Result<()> {
        self.store().await?;
        self.outbox.release(self.subscriber.name(), self.id).await
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => std::future::pending().await,
    }
}
