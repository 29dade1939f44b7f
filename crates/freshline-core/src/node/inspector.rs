//! What one node says about itself.

use futures_util::{StreamExt, stream};

use super::{Context, Fleet, Node, Subject};
use crate::clock::Moment;
use crate::report::{Audit, CacheReport, ChangeReport, Explanation, NodeReport};
use crate::{EventOutcome, Parts, Result, Tag};

/// An audit of one cache spends most of its time waiting.
const AUDITS_AT_ONCE: usize = 4;

impl Context {
    pub(super) fn count(&self, name: &'static str, by: u64) {
        *self.counts.lock().entry(name).or_default() += by;
    }

    pub(super) fn report(&self) -> NodeReport {
        let (follower, now) = (&self.follower, self.follower.clock.now());
        let (status, (loads_running, loads_queued)) = (follower.status(), self.gate.usage());
        let names = ["settles", "settle-errors", "settle-micros"].into_iter();
        let counted = self.counts.lock().clone();
        let counts = (names.chain(EventOutcome::ALL.iter().map(|outcome| outcome.as_str())))
            .map(|name| (name, counted.get(name).copied().unwrap_or_default()))
            .chain([("polls", status.polls), ("changes", status.changes), ("log-resets", status.resets)])
            .chain([("schema-changes", status.schema_changes)]);
        NodeReport {
            id: self.id.to_string(),
            member: status.member.map(|member| member.to_string()),
            namespace: self.namespace.clone(),
            process: std::process::id(),
            uptime: now.since(self.started),
            lag: now.since(follower.watermark().max(self.started)),
            holds_lease: follower.holds_lease(),
            lease: status.lease,
            log_error: status.failure.map(|error| error.to_string()),
            alarms: [status.alarms, self.faults()].concat(),
            shared_up: self.shared.as_ref().map(|shared| shared.is_writable()),
            loads_running,
            loads_queued,
            counts: counts.map(|(name, count)| (name.to_owned(), count)).collect(),
            caches: merge(self.open_caches().iter().map(|cache| cache.report()).collect()),
        }
    }

    pub(super) async fn explain(&self, name: &str, subject: &Subject) -> Result<Explanation> {
        let now = self.follower.clock.now();
        let watermark = self.follower.barrier(now.next()).await.unwrap_or(Moment::NEVER);
        let open = self.open_caches().into_iter().filter(|cache| cache.is_named(name));
        let found: Vec<_> =
            open.map(|cache| cache.explain(subject, now, watermark)).collect::<Result<_>>()?;
        let not_open = || Explanation {
            state: "not-open".into(),
            why: "This node has not opened a cache of that name.".into(),
            ..Explanation::default()
        };
        Ok(found.into_iter().max_by_key(|found| found.holds.is_some()).unwrap_or_else(not_open))
    }

    pub(super) fn changes(&self, tag: Option<&Tag>, limit: usize) -> Result<Vec<ChangeReport>> {
        let watched =
            tag.map(|tag| self.depend(tag)).transpose()?.map(|(dependency, _)| dependency.tag.watches());
        let touches =
            |id: crate::TagId| watched.is_none_or(|ids| id.touches().iter().any(|id| ids.contains(id)));
        Ok(self.follower.timeline.find(limit, touches))
    }

    pub(super) async fn audit(&self, sample: usize) -> Vec<Audit> {
        let audits: Vec<_> = self.open_caches().into_iter().map(|cache| cache.audit(sample)).collect();
        stream::iter(audits).buffered(AUDITS_AT_ONCE).collect().await
    }
}

/// One name can be open with several types. Operators see it as one cache.
fn merge(mut reports: Vec<CacheReport>) -> Vec<CacheReport> {
    reports.sort_by(|one, two| one.name.cmp(&two.name));
    reports.dedup_by(|other, kept| {
        let same = other.name == kept.name;
        if same {
            kept.entries += other.entries;
            kept.bytes += other.bytes;
            kept.max_bytes += other.max_bytes;
            kept.breaker_open |= other.breaker_open;
            kept.reads.values_mut().zip(other.reads.values()).for_each(|(sum, more)| *sum += more);
            kept.counts.values_mut().zip(other.counts.values()).for_each(|(sum, more)| *sum += more);
        }
        same
    });
    reports
}

impl Node {
    /// The id that this node has for its whole life.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// assert_eq!(node.id().to_string(), node.report().id);
    /// # Ok(()) });
    /// ```
    pub fn id(&self) -> impl std::fmt::Display + use<> {
        self.context.id
    }

    /// This node's state and counters.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, names| {
    /// names.get(&7).await?;
    /// assert_eq!(node.report().caches[0].entries, 1);
    /// # Ok(()) });
    /// ```
    pub fn report(&self) -> NodeReport {
        self.context.report()
    }

    /// Why a key's entry is or is not current on this node.
    ///
    /// ```
    /// # use freshline_core::Key;
    /// # freshline_testkit::example(async |node, names| {
    /// names.get(&7).await?;
    /// assert_eq!(node.explain("name", 7.to_parts()).await?.state, "current");
    /// # Ok(()) });
    /// ```
    pub async fn explain(&self, cache: &str, key: Parts) -> Result<Explanation> {
        self.context.explain(cache, &Subject::Key(key)).await
    }

    /// The latest changes that this node has applied, newest first: all of them, or those that touch `tag`.
    ///
    /// ```
    /// # use freshline_core::Tag;
    /// # freshline_testkit::example(async |node, _| {
    /// node.invalidate([Tag::row("notes", "id", 7)]).await?;
    /// assert_eq!(node.changes(Some(&Tag::table("notes")), 10)?.len(), 1);
    /// # Ok(()) });
    /// ```
    pub fn changes(&self, tag: Option<&Tag>, limit: usize) -> Result<Vec<ChangeReport>> {
        self.context.changes(tag, limit)
    }

    /// Compares up to `sample` entries of each cache, in memory and in the shared tier, with the source.
    /// It evicts those that differ, and never changes the source.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, names| {
    /// names.get(&7).await?;
    /// assert!(node.audit(100).await.iter().all(|audit| audit.drift.is_empty()));
    /// # Ok(()) });
    /// ```
    pub async fn audit(&self, sample: usize) -> Vec<Audit> {
        self.context.audit(sample).await
    }

    /// Every node that follows this node's log.
    ///
    /// ```
    /// # freshline_testkit::example(async |node, _| {
    /// assert_eq!(node.fleet().status().await?.len(), 1);
    /// # Ok(()) });
    /// ```
    pub fn fleet(&self) -> Fleet {
        Fleet::new(self.context.follower.log.clone(), self.context.follower.status().interval)
    }
}
