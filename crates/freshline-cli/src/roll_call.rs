//! Asks every node for its report, and finds the registered ones that give none.

use freshline::report::{NodeReport, Reply};
use freshline::{Fleet, Result};

pub(crate) struct RollCall {
    pub(crate) replies: Vec<Reply<NodeReport>>,
    /// The ids of the members that did not answer.
    pub(crate) silent: Vec<String>,
}

impl RollCall {
    pub(crate) async fn take(fleet: &Fleet) -> Result<Self> {
        // Registered both before and after the question, so that a node which starts or stops now is not silent.
        let (before, replies, after) =
            (fleet.members().await?, fleet.status().await?, fleet.members().await?);
        let stayed = after.iter().filter(|member| before.iter().any(|earlier| earlier.id == member.id));
        let mut call = Self { replies, silent: Vec::new() };
        let is_silent = |id: &String| call.nodes().all(|node| node.member.as_ref() != Some(id));
        call.silent = stayed.map(|member| member.id.to_string()).filter(is_silent).collect();
        Ok(call)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &NodeReport> {
        self.replies.iter().filter_map(|reply| reply.answer.as_ref().ok())
    }
}
