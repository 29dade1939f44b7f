use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::backend::{Batch, Cursor, Delivery, KeyedTable, Outbox, SubscriberStatus, Subscription};
use freshline_core::{Error, Event, Result};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::Relay;
use crate::message::Message;
use crate::sink::{Failure, Sink};
use crate::subscriber::Subscriber;

#[derive(Default)]
pub(super) struct Place {
    pub(super) acknowledged: usize,
    pub(super) fetched: usize,
    pub(super) error: Option<String>,
    pub(super) claim: Option<(u64, Instant)>,
}

#[derive(Default)]
pub(super) struct State {
    log: Vec<Event>,
    places: HashMap<String, Place>,
    pub(super) down: bool,
    pub(super) looks_at_tables: usize,
}

impl State {
    pub(super) fn place(&mut self, subscriber: &str) -> &mut Place {
        self.places.entry(subscriber.into()).or_default()
    }
}

#[derive(Clone, Default)]
pub(super) struct Database(pub(super) Arc<Mutex<State>>);

impl Database {
    pub(super) fn commit(&self, id: usize, version: Option<i64>) {
        let mut state = self.0.lock();
        let event = Event { version, id: Some(state.log.len().to_string()), ..Event::row("notes", "id", id) };
        state.log.push(event);
    }

    pub(super) fn acknowledged(&self, subscriber: &str) -> usize {
        self.0.lock().place(subscriber).acknowledged
    }

    fn reach(&self) -> Result<MutexGuard<'_, State>> {
        Some(self.0.lock()).filter(|state| !state.down).ok_or(Error::Unavailable("down".into()))
    }

    /// Starts a relay for subscribers given as name, settings and receiver.
    pub(super) fn relay(&self, subscribers: &[(&str, Value, &Receiver)]) -> Running {
        let mut relay = Relay::new(Arc::new(self.clone()), []).unwrap();
        for (name, extra, receiver) in subscribers {
            let subscriber = Subscriber::new(name, super::config(extra.clone())).unwrap();
            relay
                .subscribers
                .push(Arc::new(Subscriber { sink: Box::new((*receiver).clone()), ..subscriber }));
        }
        let (stop, stopped) = oneshot::channel::<()>();
        Running { stop, task: tokio::spawn(async move { relay.run(async { drop(stopped.await) }).await }) }
    }
}

pub(super) struct Running {
    stop: oneshot::Sender<()>,
    pub(super) task: JoinHandle<Result<()>>,
}

impl Running {
    pub(super) async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }
}

#[async_trait]
impl Outbox for Database {
    async fn verify(&self, _: &Subscription) -> Result<()> {
        self.reach().map(drop)
    }

    async fn claim(&self, subscriber: &str, relay: u64, hold: Duration) -> Result<bool> {
        let mut state = self.reach()?;
        let claim = &mut state.place(subscriber).claim;
        let free = claim.is_none_or(|(owner, until)| owner == relay || until < Instant::now());
        if free {
            *claim = Some((relay, Instant::now() + hold));
        }
        Ok(free)
    }

    async fn release(&self, subscriber: &str, relay: u64) -> Result<()> {
        self.reach()?.place(subscriber).claim.take_if(|(owner, _)| *owner == relay);
        Ok(())
    }

    async fn fetch(&self, subscription: &Subscription, from: Option<&Cursor>, limit: usize) -> Result<Batch> {
        let mut state = self.reach()?;
        let start = from.map_or(state.place(&subscription.name).acknowledged, |from| from.0.parse().unwrap());
        let end = state.log.len().min(start + limit);
        state.place(&subscription.name).fetched = end;
        let delivery =
            |event: &Event| Delivery { event: event.clone(), tags: vec![event.tags().unwrap()[0].id()] };
        let deliveries = state.log[start..end].iter().map(delivery).collect();
        Ok(Batch { deliveries, cursor: Cursor(end.to_string()), more: end < state.log.len(), skipped: false })
    }

    async fn acknowledge(&self, subscriber: &str, relay: u64, cursor: &Cursor) -> Result<bool> {
        let mut state = self.reach()?;
        let place = state.place(subscriber);
        let ours = place.claim.is_some_and(|(owner, _)| owner == relay);
        if ours {
            (place.acknowledged, place.error) = (cursor.0.parse().unwrap(), None);
        }
        Ok(ours)
    }

    async fn report(&self, subscriber: &str, error: &str) -> Result<()> {
        self.reach()?.place(subscriber).error = Some(error.into());
        Ok(())
    }

    async fn subscribers(&self) -> Result<Vec<SubscriberStatus>> {
        unreachable!("the relay never lists subscribers")
    }

    async fn tables(self: Arc<Self>, _: &Subscription) -> Result<Vec<Box<dyn KeyedTable>>> {
        self.reach()?.looks_at_tables += 1;
        Ok(Vec::new())
    }
}

#[derive(Default)]
pub(super) struct Calls {
    /// The answers to the next calls, before any is acknowledged.
    pub(super) failures: VecDeque<Failure>,
    pub(super) refusing: bool,
    pub(super) attempts: Vec<Instant>,
    pub(super) acknowledged: Vec<(Instant, Message)>,
}

#[derive(Clone, Default)]
pub(super) struct Receiver(pub(super) Arc<Mutex<Calls>>);

impl Receiver {
    pub(super) fn refusing() -> Self {
        Self(Arc::new(Mutex::new(Calls { refusing: true, ..Calls::default() })))
    }

    /// The id and version of each event so far.
    pub(super) fn rows(&self) -> Vec<(u64, Option<i64>)> {
        let calls = self.0.lock();
        let bodies =
            calls.acknowledged.iter().map(|(_, message)| serde_json::from_slice(&message.body).unwrap());
        let events = bodies.flat_map(|body: Value| body["events"].as_array().unwrap().clone());
        events.map(|event| (event["key"]["id"].as_u64().unwrap(), event["version"].as_i64())).collect()
    }
}

#[async_trait]
impl Sink for Receiver {
    async fn send(&self, message: &Message) -> Result<(), Failure> {
        let mut calls = self.0.lock();
        calls.attempts.push(Instant::now());
        let refusal = calls.refusing.then(|| "refused".to_owned().into());
        calls.failures.pop_front().or(refusal).map_or(Ok(()), Err)?;
        calls.acknowledged.push((Instant::now(), message.clone()));
        Ok(())
    }
}
