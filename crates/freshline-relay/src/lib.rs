//! Delivers Freshline's change log to CDNs, search indexes and other services.
//!
//! A [`Relay`] reads the log as a transactional outbox. Each subscriber has its own position there, which
//! moves only after the receiver has acknowledged, so every committed change arrives at least once.
//!
//! Applications reach this crate through `freshline`, with its `relay` or `nats` feature.

mod address;
mod audit;
mod bulk;
#[cfg(feature = "nats")]
mod checkpoint;
#[cfg(feature = "nats")]
mod consumer;
mod http;
mod message;
#[cfg(feature = "nats")]
mod nats;
mod pace;
mod relay;
mod request;
mod signature;
mod sink;
mod subscriber;
mod template;
#[cfg(test)]
mod tests;
mod turn;
mod window;

pub use audit::{Drift, SubscriberAudit};
#[cfg(feature = "nats")]
pub use consumer::{Consumer, Counts};
pub use relay::{Relay, check};
pub use signature::{SIGNATURE_HEADER, verify_signature};
