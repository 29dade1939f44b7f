//! Settings: as users write them, and as a checked policy.

mod cache;
pub(crate) mod guard;
mod policy;
mod subscriber;
mod units;

pub use cache::{CacheConfig, Downstream, Freshness, OnError, Preset, RowFormat, Rows};
pub use policy::{Policy, Staleness};
pub use subscriber::{Rate, RequestConfig, SubscriberConfig};
pub use units::{Size, Span};
