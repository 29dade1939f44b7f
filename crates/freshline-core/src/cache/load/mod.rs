//! Gets the values that memory cannot give.
//!
//! [`launch`] runs a [`Job`]. The job goes to `share` if there is a shared tier, and to `source` for all that the
//! tier does not hold. `source` calls a `query` or a hand-written loader (`computed`), or hands out a token for a
//! `fill`. A value that this node did not load itself must pass `admit`.

mod admit;
mod computed;
mod fill;
mod job;
mod launch;
mod query;
mod share;
mod shared_entries;
mod source;

pub(crate) use fill::fill;
pub(super) use job::{Arrival, Job, Joining, Purpose};
pub(super) use launch::launch;
pub(super) use shared_entries::{Offer, SharedEntries};
