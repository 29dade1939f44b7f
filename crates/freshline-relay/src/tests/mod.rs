//! The relay against an outbox and a receiver in memory, with paused time.

mod fakes;
mod properties;
mod requests;
mod turns;

use serde_json::{Value, json};

use crate::config::SubscriberConfig;

/// A subscriber to `notes`, with `extra` settings.
fn config(extra: Value) -> SubscriberConfig {
    let mut section = json!({"url": "http://127.0.0.1/changed", "tables": ["notes"]});
    section.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    serde_json::from_value(section).unwrap()
}
