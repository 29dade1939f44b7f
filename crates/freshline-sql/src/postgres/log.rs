//! The change log. A position is a snapshot, and a poll returns the rows that its snapshot newly sees.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::backend::{
    Invalidation, Log, NodeId, Origin, Poll, Position, Record, Registry, Resolved,
};
use freshline_core::{Error, Result, Tag};
use serde::Deserialize;
use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::catalog::seconds;
use super::change::{Logged, Snapshot, to_append};
use super::guard::{ATTEMPTS, Guard};
use super::{Postgres, storable, unsteady};

/// How long pruning waits for a subscriber, and up to how many rows in the log.
const SUBSCRIBER_PATIENCE: Duration = Duration::from_secs(24 * 3600);
const SUBSCRIBER_ROWS: i64 = 20_000_000;
/// The rows that one transaction of pruning deletes, and how long one call goes on.
const PRUNE_ROWS: i32 = 20_000;
const PRUNE_TIME: Duration = Duration::from_secs(1);

/// What polls remember. It only ever saves work: a poll with other arguments asks in full.
#[derive(Default)]
pub(super) struct Following {
    guard: Option<Arc<Guard>>,
    /// The last answer under `guard` without its changes, and for whom it was.
    last: Option<(Option<NodeId>, Poll)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Same,
    New(News),
}

#[derive(Deserialize)]
struct News {
    epoch: i64,
    snapshot: Snapshot,
    floor: Option<Snapshot>,
    lease: f64,
    registered: bool,
    intact: bool,
    changes: Vec<Logged>,
}

impl Postgres {
    /// `None` means that the epoch or the guard had to be renewed, so the poll must be repeated.
    async fn try_poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Option<Poll>> {
        let known = self.following.lock().guard.clone();
        let guard = self.guard(known).await?;
        let last = {
            let mut following = self.following.lock();
            if !following.guard.as_ref().is_some_and(|kept| Arc::ptr_eq(kept, &guard)) {
                *following = Following { guard: Some(guard.clone()), last: None };
            }
            let fits = |(asked, last): &&(_, Poll)| *asked == member && Some(&last.position) == from;
            following.last.as_ref().filter(fits).map(|(_, last)| last.clone())
        };
        let since = from.and_then(Snapshot::text);
        let epoch = from.filter(|_| since.is_some()).map(|from| from.epoch.cast_signed());
        let (id, resumes) = (member.map(|id| id.0.cast_signed()), last.is_some());
        let arguments = [
            (&since as _, Type::TEXT),
            (&epoch as _, Type::INT8),
            (&id as _, Type::INT8),
            (&resumes as _, Type::BOOL),
        ];
        let answer = self.polls.json(&guard.poll, &arguments).await;
        if matches!(answer, Err(Error::Config(_))) {
            // A restore may have brought back a schema that lacks what this guard calls.
            *self.following.lock() = Following::default();
        }
        let news = match answer? {
            Some(Answer::Same) => return Ok(last),
            Some(Answer::New(news)) if news.intact => news,
            Some(Answer::New(_)) => {
                *self.following.lock() = Following::default();
                return Ok(None);
            }
            None => return self.renew().await.map(|()| None),
        };
        let mut poll = Poll {
            position: news.snapshot.in_epoch(news.epoch),
            relations: guard.state.relations.clone(),
            alarms: guard.state.alarms.clone(),
            registered: news.registered,
            lease: seconds(news.lease),
            ..Poll::default()
        };
        // A poll that ran beside this one may have brought another guard.
        let mut following = self.following.lock();
        if following.guard.as_ref().is_some_and(|kept| Arc::ptr_eq(kept, &guard)) {
            following.last = Some((member, poll.clone()));
        }
        drop(following);
        poll.floor = news.floor.map(|floor| floor.in_epoch(news.epoch));
        news.changes.iter().for_each(|logged| logged.add_changes(&mut poll.changes));
        Ok(Some(poll))
    }
}

#[async_trait]
impl Log for Postgres {
    fn watches_tables(&self) -> bool {
        true
    }

    async fn poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Poll> {
        for _ in 0..ATTEMPTS {
            if let Some(poll) = self.try_poll(from, member).await? {
                return Ok(poll);
            }
        }
        Err(unsteady())
    }

    async fn position(&self) -> Result<Position> {
        let sql = "SELECT json_build_array(token, pg_current_snapshot())::text FROM freshline.current_epoch";
        let (epoch, snapshot): (i64, Snapshot) = self.in_epoch(sql, &[]).await?;
        Ok(snapshot.in_epoch(epoch))
    }

    fn resolve(&self, tag: &Tag) -> Result<Resolved> {
        self.tracker.known()?.resolve(tag)
    }

    fn is_versioned_by(&self, tag: &Tag, column: &str) -> bool {
        self.tracker.state().is_some_and(|state| state.is_versioned_by(tag, column))
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        let tags = to_append(invalidations);
        let done = if let Origin::Operator { actor, reason } = origin {
            let (actor, reason) = (storable(actor), storable(reason));
            let texts: Vec<_> = invalidations.iter().map(|it| storable(&it.tag.to_string())).collect();
            let sql = "WITH kept AS (INSERT INTO freshline.freshline_records (actor, reason, tags) VALUES ($2, $3, $4)) \
                       SELECT freshline.append($1::json)";
            let arguments = [
                (&tags as _, Type::TEXT),
                (&actor as _, Type::TEXT),
                (&reason as _, Type::TEXT),
                (&texts as _, Type::TEXT_ARRAY),
            ];
            self.chores.query(sql, &arguments).await
        } else {
            let arguments = [(&tags as _, Type::TEXT), (&(*origin == Origin::Node) as _, Type::BOOL)];
            self.chores.query("SELECT freshline.append($1::json, $2)", &arguments).await
        };
        done.map(drop)
    }

    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.chores.json(include_str!("sql/records.sql"), &[(&limit, Type::INT8)]).await
    }

    async fn prune(&self) -> Result<()> {
        let sql = "SELECT freshline.prune($1 * interval '1 s', $2 * interval '1 s', $3, $4)::text";
        let (retention, patience) =
            (self.settings.log_retention.as_secs_f64(), SUBSCRIBER_PATIENCE.as_secs_f64());
        let arguments = [
            (&retention as _, Type::FLOAT8),
            (&patience as _, Type::FLOAT8),
            (&SUBSCRIBER_ROWS as _, Type::INT8),
            (&PRUNE_ROWS as _, Type::INT4),
        ];
        let began = Instant::now();
        while self.chores.json(sql, &arguments).await? && began.elapsed() < PRUNE_TIME {}
        Ok(())
    }

    fn registry(&self) -> Option<&dyn Registry> {
        Some(self)
    }

    async fn answer(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let sql = "INSERT INTO freshline.freshline_answers (question, node, answer) VALUES (hashtextextended($1, 0), $2, $3) \
                   ON CONFLICT (question, node) DO UPDATE SET answer = excluded.answer, at = excluded.at";
        let (question, node, text) = (storable(question), node.0.cast_signed(), storable(text));
        let arguments = [(&question as _, Type::TEXT), (&node as _, Type::INT8), (&text as _, Type::TEXT)];
        self.chores.query(sql, &arguments).await.map(drop)
    }

    async fn answers(&self, question: &str) -> Result<Vec<String>> {
        let sql = "SELECT to_json(ARRAY(SELECT answer FROM freshline.freshline_answers WHERE question = hashtextextended($1, 0)))::text";
        self.chores.json(sql, &[(&storable(question), Type::TEXT)]).await
    }
}
