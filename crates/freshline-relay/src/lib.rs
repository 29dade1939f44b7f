//! Delivers Freshline's change log to CDNs, search indexes and other services.
//!
//! A [`Relay`] reads the log as a transactional outbox. Each subscriber has its own position there, which
//! moves only after the receiver has acknowledged, so every committed change arrives at least once.
//!
//! Applications reach this crate through `freshline`, with its `relay` or `nats` feature. Without this crate's
//! `delivery` feature only the settings are built, so that every build reads the same configuration file.

#[cfg(feature = "delivery")]
mod address;
#[cfg(feature = "delivery")]
mod audit;
#[cfg(feature = "delivery")]
mod bulk;
#[cfg(feature = "nats")]
mod checkpoint;
mod config;
#[cfg(feature = "nats")]
mod consumer;
#[cfg(feature = "delivery")]
mod http;
#[cfg(feature = "delivery")]
mod message;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "delivery")]
mod pace;
#[cfg(feature = "delivery")]
mod relay;
#[cfg(feature = "delivery")]
mod request;
#[cfg(feature = "delivery")]
mod signature;
#[cfg(feature = "delivery")]
mod sink;
#[cfg(feature = "delivery")]
mod subscriber;
#[cfg(feature = "delivery")]
mod template;
#[cfg(all(test, feature = "delivery"))]
mod tests;
#[cfg(feature = "delivery")]
mod turn;
#[cfg(feature = "delivery")]
mod window;

#[cfg(feature = "delivery")]
pub use audit::{Drift, SubscriberAudit};
pub use config::{Rate, RequestConfig, SubscriberConfig};
#[cfg(feature = "nats")]
pub use consumer::{Consumer, Counts};
#[cfg(feature = "delivery")]
pub use relay::{Relay, check};
#[cfg(feature = "delivery")]
pub use signature::{SIGNATURE_HEADER, verify_signature};
