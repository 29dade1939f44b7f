//! The freshness rule, history, loads and memory tier of Freshline, with no driver.
//!
//! Applications depend on the `freshline` crate, which connects this one to its back ends.

pub mod backend;
mod batcher;
mod breaker;
mod cache;
mod ceiling;
mod clock;
mod config;
mod deadline;
mod entry;
mod error;
mod event;
mod follow;
mod inputs;
mod json;
mod key;
pub mod limits;
mod node;
mod outcome;
pub mod report;
mod sync;
mod tag;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod token;
mod version;
mod words;

pub use cache::{Answer, Cache, CacheBuilder, Load, Reading, Request, Value};
pub use clock::Clock;
pub use config::{CacheConfig, Downstream, Freshness, OnError, Preset, RowFormat, Rows, Size, Span};
pub use config::{Policy, Staleness};
pub use error::{BoxError, Error, Result};
pub use event::Event;
pub use json::{Json, Members, json_tokens};
pub use key::{Key, Part, Parts};
pub use node::{Fleet, Node, NodeOptions};
pub use outcome::{EventOutcome, Outcome, Read, Reason, Tier};
pub use tag::{Tag, TagId};
pub use template::Template;
pub use token::Token;
pub use version::Version;

#[doc(hidden)]
pub use words::from_text;
