//! Puts an operator's question to every node that follows a log, embedded ones too.
//!
//! The question is a tag in the log. Each node leaves a note that it is working, and then its answer.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Context;
use crate::backend::{Invalidation, Log, Member, Origin, Record};
use crate::cache::key_name;
use crate::deadline::{CALL, within};
use crate::follow::Heard;
use crate::report::{Audit, ChangeReport, Explanation, NodeReport, Reply};
use crate::{Parts, Result, Tag};

const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_ANSWER: Duration = Duration::from_secs(300);
const CHANGES_SHOWN: usize = 20;

/// The entry that an operator asks about.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Subject {
    Key(Parts),
    Digest(String),
}

#[derive(Debug, Serialize, Deserialize)]
enum Question {
    Status,
    Explain(String, Subject),
    Changes(Tag),
    Audit(usize),
}

/// A node's note: with no reply, that it is working.
#[derive(Debug, Serialize, Deserialize)]
struct Note {
    node: String,
    answer: Option<Result<Value, String>>,
}

impl Context {
    pub(super) async fn answer(self: &Arc<Self>, text: &str) {
        let Ok((id, question)) = serde_json::from_str::<(String, Question)>(text) else { return };
        let leave = async |answer| {
            let note = serde_json::json!(Note { node: self.id.to_string(), answer }).to_string();
            within(CALL, "answering", self.follower.log.operations().reply(&id, self.id, &note)).await.ok();
        };
        let answer = match question {
            Question::Status => Ok(serde_json::json!(self.report())),
            Question::Explain(cache, subject) => {
                self.explain(&cache, &subject).await.map(|why| serde_json::json!(why))
            }
            Question::Changes(tag) => {
                self.changes(Some(&tag), CHANGES_SHOWN).map(|all| serde_json::json!(all))
            }
            Question::Audit(sample) => {
                leave(None).await;
                Ok(serde_json::json!(self.audit(sample).await))
            }
        };
        leave(Some(answer.map_err(|error| error.to_string()))).await;
    }
}

/// Every node that follows one log, as an operator sees them. Asking needs no node of one's own.
///
/// ```
/// # freshline_testkit::example(async |node, _| {
/// for reply in node.fleet().status().await? {
///     println!("{} is {:?} behind", reply.node, reply.answer?.lag);
/// }
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Fleet {
    log: Arc<dyn Log>,
    patience: Duration,
}

impl Fleet {
    /// The nodes that follow `log`, and poll it at least this often.
    #[doc(hidden)]
    pub fn new(log: Arc<dyn Log>, poll_interval: Duration) -> Self {
        Self { log, patience: LEAST_PATIENCE.max(poll_interval * 2) }
    }

    /// How long a node has to notice a question: by default twice the `poll_interval`, and at least 1 s.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # freshline_testkit::example(async |node, _| {
    /// let reports = node.fleet().patience(Duration::from_secs(5)).status().await?;
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Each node's report.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// assert_eq!(node.fleet().status().await?[0].node, node.id().to_string());
    /// # Ok(()) });
    /// ```
    pub async fn status(&self) -> Result<Vec<Reply<NodeReport>>> {
        self.ask(Question::Status).await
    }

    /// Why a key's entry is or is not current on each node. With `hash_keys`, only the key's digest is sent,
    /// so the key must be spelled as the database does.
    ///
    /// ```
    /// # use freshline_core::Key;
    /// # freshline_testkit::example(async |node, _| {
    /// for reply in node.fleet().explain("name", 7.to_parts(), false).await? {
    ///     assert_eq!(reply.answer?.state, "not-stored");
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn explain(&self, cache: &str, key: Parts, hash_keys: bool) -> Result<Vec<Reply<Explanation>>> {
        key.check_limits()?;
        let subject =
            if hash_keys { Subject::Digest(key_name(&key, true).into()) } else { Subject::Key(key) };
        self.ask(Question::Explain(cache.to_owned(), subject)).await
    }

    /// The latest changes to a row or a table that each node has applied, newest first.
    ///
    /// ```
    /// # use freshline_core::Tag;
    /// # freshline_testkit::example(async |node, _| {
    /// node.invalidate([Tag::row("notes", "id", 7)]).await?;
    /// for reply in node.fleet().changes(Tag::table("notes")).await? {
    ///     assert_eq!(reply.answer?.len(), 1);
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn changes(&self, tag: Tag) -> Result<Vec<Reply<Vec<ChangeReport>>>> {
        self.ask(Question::Changes(tag)).await
    }

    /// Has each node compare up to `sample` entries of each cache with the source, and evict what differs.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// for reply in node.fleet().audit(100).await? {
    ///     assert!(reply.answer?.iter().all(|audit| audit.drift.is_empty()));
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn audit(&self, sample: usize) -> Result<Vec<Reply<Vec<Audit>>>> {
        self.ask(Question::Audit(sample)).await
    }

    /// The registry's rows. One that no node's [report](NodeReport::member) names belongs to a silent node.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// let expelled = node.fleet().members().await?.iter().filter(|member| member.expelled).count();
    /// # Ok(()) });
    /// ```
    pub async fn members(&self) -> Result<Vec<Member>> {
        let Some(registry) = self.log.registry() else { return Ok(Vec::new()) };
        Ok(within(CALL, "reading the registry", registry.membership()).await?.members)
    }

    /// The newest emergency invalidations, newest first.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// for record in node.fleet().records(20).await? {
    ///     println!("{}: {}", record.actor, record.reason);
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        within(CALL, "reading the invalidation record", self.log.operations().records(limit)).await
    }

    async fn ask<T: DeserializeOwned>(&self, question: Question) -> Result<Vec<Reply<T>>> {
        let id = format!("{:016x}", fastrand::u64(..));
        let tag = Tag::row(Heard::QUESTION, "", serde_json::json!([id, question]));
        let registered = self.members().await?.iter().filter(|member| !member.expelled).count();
        within(CALL, "asking", self.log.append(&[Invalidation { tag, version: None }], &Origin::Node))
            .await?;
        let asked = Instant::now();
        sleep(self.patience).await;
        loop {
            let notes = within(CALL, "reading the answers", self.log.operations().replies(&id)).await?;
            let mut notes: Vec<Note> =
                notes.iter().filter_map(|note| serde_json::from_str(note).ok()).collect();
            let someone_is_late = notes.len() < registered && asked.elapsed() < self.patience * 3;
            let someone_works =
                notes.iter().any(|note| note.answer.is_none()) && asked.elapsed() < LONGEST_ANSWER;
            if !someone_is_late && !someone_works {
                notes.sort_by(|one, two| one.node.cmp(&two.node));
                return Ok(notes.into_iter().map(reply).collect());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

fn reply<T: DeserializeOwned>(Note { node, answer }: Note) -> Reply<T> {
    let answer = answer.unwrap_or_else(|| Err("it did not finish in time".into()));
    let unreadable = |cause| format!("its answer is from another release: {cause}");
    Reply { node, answer: answer.and_then(|value| serde_json::from_value(value).map_err(unreadable)) }
}
