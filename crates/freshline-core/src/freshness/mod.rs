//! When a value may be served. Nothing here waits or does I/O.
//!
//! A read fixes a [`Need`]. An entry carries a [`Proof`], which names the [`Inputs`] that it was made from.
//! [`Proof::judge`] compares the two against the [`History`] of changes.

mod history;
mod inputs;
mod marks;
mod mode;
mod need;
mod proof;
mod revisions;
mod ticket;

pub(crate) use history::{History, Reached, SeenVersion, Stamps};
pub(crate) use inputs::Inputs;
pub(crate) use mode::Mode;
pub(crate) use need::{Need, Start, Watermark};
pub(crate) use proof::{Approval, Entry, Proof, Provenance, Route, Verdict};
pub(crate) use revisions::{Revision, Revisions};
pub(crate) use ticket::{Progress, Ticket};
