//! What an operator asks of every node, and what each node stores in reply.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Tag;
use crate::cache::Subject;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Question {
    Status,
    Explain(String, Subject),
    Changes(Tag),
    Audit(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) node: String,
    /// `None` while the node is still working on it.
    pub(super) answer: Option<Result<Value, String>>,
}
