//! What is stored beside the log for operators. No read depends on it.

use std::time::SystemTime;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::{Result, Tag};

/// The record of emergency invalidations, and the nodes' replies to operators' questions.
#[async_trait]
pub trait Operations: Send + Sync {
    /// The newest operators' invalidations, newest first. Pruning never removes them.
    async fn records(&self, limit: usize) -> Result<Vec<Record>>;

    /// Stores `node`'s reply to a question, replacing its earlier one. It may vanish after ten minutes.
    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()>;

    /// Every node's reply to `question` so far.
    async fn replies(&self, question: &str) -> Result<Vec<String>>;
}

/// An operator's invalidation, as it is kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// When, by the log's clock.
    #[serde(with = "crate::model::Time")]
    pub at: SystemTime,
    /// Who.
    pub actor: String,
    /// Why.
    pub reason: String,
    /// What.
    pub tags: Vec<Tag>,
}
