//! The change log for services with no database. `epoch.lua` describes what is stored.

mod registry;

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use freshline_core::backend::{
    Change, Columns, Invalidation, Log, NodeId, Operations, Origin, Poll, Position, Record, Registry,
};
use freshline_core::{Error, Result, Tag, limits};
use parking_lot::Mutex;
use redis::{FromRedisValue, ToRedisArgs, cmd};
use serde::Deserialize;
use serde_json::json;

use crate::key::{own_key, unbraced};
use crate::link::{Link, Script};
use crate::millis;

/// The format of a record.
const FORMAT: u64 = 1;

static STEP: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[include_str!("epoch.lua"), include_str!("steps.lua")]));
static ANSWER: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("answer.lua")]));

pub(crate) struct RedisLog {
    link: Link,
    namespace: String,
    /// The log's key and the records' key.
    keys: [Vec<u8>; 2],
    channel: String,
    retention: Duration,
    /// The furthest that this node has seen the log. Each step carries it, and Redis begins a new epoch if
    /// it no longer holds that much. Its lease is the one to store if the log was lost.
    seen: Mutex<Head>,
}

/// The state of the log after a step.
#[derive(Debug, Clone, Copy, Default)]
struct Head {
    epoch: u64,
    generation: u64,
    last: u64,
    /// Tells commit `last` from another that got the same id after a restore.
    nonce: u64,
    pruned: u64,
    lease: Duration,
}

impl Head {
    fn position(&self) -> Position {
        Position::after(self.epoch, self.last)
    }
}

/// A tag by its parts, since not every tag that code can build parses back from its text.
type StoredTag = (String, Option<(String, String)>);

fn parts(tag: &Tag) -> (&str, Option<(&str, &str)>) {
    (tag.table_name(), tag.column_and_value())
}

fn tag((table, row): StoredTag) -> Tag {
    row.map_or_else(|| Tag::table(&table), |(column, value)| Tag::row(&table, &column, value))
}

fn time(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

fn hex(number: u64) -> String {
    format!("{number:016x}")
}

impl RedisLog {
    pub(crate) fn new(link: Link, namespace: &str, lease: Duration, retention: Duration) -> Self {
        Self {
            namespace: namespace.to_owned(),
            keys: [own_key("log", namespace), own_key("records", namespace)],
            channel: link.address.channel("signals", namespace),
            retention,
            seen: Mutex::new(Head { lease, ..Head::default() }),
            link,
        }
    }

    /// Runs one of the steps in `steps.lua`.
    async fn step<T: FromRedisValue>(&self, name: &str, arguments: impl ToRedisArgs) -> Result<(Head, T)> {
        let seen = *self.seen.lock();
        let mut call = STEP.call(&[&self.keys[0], &self.keys[1]]);
        call.arg(name).arg(hex(fastrand::u64(..))).arg(millis(seen.lease).max(1));
        call.arg((hex(seen.epoch), seen.generation, seen.last, hex(seen.nonce))).arg(arguments);
        let (epoch, generation, last, nonce, pruned, lease, result): (String, _, _, String, _, _, _) =
            self.link.query_primary(call, &STEP).await?;
        let (epoch, nonce, lease) =
            (self.number(&epoch)?, self.number(&nonce)?, Duration::from_millis(lease));
        let head = Head { epoch, generation, last, nonce, pruned, lease };
        let mut seen = self.seen.lock();
        if seen.generation == 0 && millis(seen.lease) != millis(lease) {
            tracing::warn!("using the lease of {lease:?} that is stored in Redis, not {:?}", seen.lease);
        }
        if (generation, last) >= (seen.generation, seen.last) {
            *seen = head;
        }
        Ok((head, result))
    }

    /// Runs a step that has no result.
    async fn perform(&self, name: &str, arguments: impl ToRedisArgs) -> Result<Head> {
        Ok(self.step::<()>(name, arguments).await?.0)
    }

    fn number(&self, hex: &str) -> Result<u64> {
        u64::from_str_radix(hex, 16).map_err(|_| self.link.garbled())
    }

    fn decode<'a, T: Deserialize<'a>>(&self, json: &'a str) -> Result<T> {
        serde_json::from_str(json).map_err(|_| self.link.garbled())
    }

    fn answers_key(&self, question: &str) -> Vec<u8> {
        let mut key = own_key("answers", &self.namespace);
        key.extend(unbraced(question));
        key
    }
}

#[async_trait]
impl Log for RedisLog {
    async fn poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Poll> {
        let (epoch, after) =
            from.map_or((String::new(), 0), |at| (hex(at.epoch), at.horizon.saturating_sub(1)));
        let member = member.map(|member| member.to_string()).unwrap_or_default();
        let (head, (continues, registered, commits)): (_, (bool, _, Vec<String>)) =
            self.step("poll", (epoch, after, member)).await?;
        let mut changes = Vec::with_capacity(commits.len());
        for (id, commit) in (if continues { after } else { head.pruned } + 1..).zip(&commits) {
            let (at, tags): (_, Vec<(StoredTag, _)>) = self.decode(commit)?;
            changes.extend(tags.into_iter().map(|(stored, version)| Change {
                tag: tag(stored),
                columns: Columns::ALL,
                version,
                commits: id..=id,
                at: Some(time(at)),
            }));
        }
        let floor = (!continues).then(|| Position::after(head.epoch, head.pruned));
        Ok(Poll {
            position: head.position(),
            floor,
            changes,
            registered,
            lease: head.lease,
            ..Poll::default()
        })
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.perform("position", None::<u8>).await?.position())
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        let changes: Vec<_> = invalidations.iter().map(|each| (parts(&each.tag), each.version)).collect();
        let record = match origin {
            Origin::Operator { actor, reason } => {
                let tags: Vec<_> = changes.iter().map(|(tag, _)| tag).collect();
                Some(json!((FORMAT, actor, reason, tags)).to_string())
            }
            Origin::Application | Origin::Node => None,
        };
        let arguments = (json!(changes).to_string(), changes.len().max(1), limits::POLL_CHANGES, record);
        self.perform("append", arguments).await.map(drop)
    }

    async fn prune(&self) -> Result<()> {
        self.perform("prune", millis(self.retention)).await.map(drop)
    }

    fn registry(&self) -> Option<&dyn Registry> {
        Some(self)
    }

    fn operations(&self) -> &dyn Operations {
        self
    }
}

#[async_trait]
impl Operations for RedisLog {
    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        let Some(last) = limit.checked_sub(1) else { return Ok(Vec::new()) };
        let mut read = cmd("LRANGE");
        read.arg(&self.keys[1]).arg(0).arg(last.min(u32::MAX as usize));
        let records: Vec<String> = self.link.query(read, None).await?;
        let record = |json: &String| {
            let (_, fields): (u64, Vec<serde_json::Value>) = self.decode(json)?;
            if fields.first().and_then(serde_json::Value::as_u64) > Some(FORMAT) {
                return Err(Error::Config("a newer release wrote the invalidation record: upgrade".into()));
            }
            let (at, (_, actor, reason, tags)): (_, (u64, _, _, Vec<StoredTag>)) = self.decode(json)?;
            Ok(Record { at: time(at), actor, reason, tags: tags.into_iter().map(tag).collect() })
        };
        records.iter().map(record).collect()
    }

    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let mut call = ANSWER.call(&[&self.answers_key(question)]);
        call.arg(node.0).arg(text);
        self.link.query(call, Some(&ANSWER)).await
    }

    async fn replies(&self, question: &str) -> Result<Vec<String>> {
        let mut read = cmd("HVALS");
        read.arg(self.answers_key(question));
        self.link.query(read, None).await
    }
}
