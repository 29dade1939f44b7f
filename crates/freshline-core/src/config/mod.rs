//! Settings: as users write them, and as a checked policy.

mod cache;
pub(crate) mod guard;
mod policy;
mod units;

pub use cache::{CacheConfig, Downstream, Freshness, OnError, Preset, RowFormat, Rows};
pub use policy::{Policy, Staleness};
pub use units::{Size, Span};
