//! A node's side of the change log: what it has heard, how it asks for more, and how it settles a write.

mod follower;
mod history;
mod marks;
mod pace;
mod poller;
mod settle;
mod timeline;
mod waiters;

pub(crate) use follower::Follower;
pub(crate) use history::{History, Reached};
pub use pace::POLLS_AT_ONCE;
pub(crate) use poller::Heard;
pub(crate) use settle::Settler;
