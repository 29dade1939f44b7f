//! The change log. A position is a snapshot, and a poll returns the rows that its snapshot newly sees.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::backend::{
    Columns, Invalidation, Log, NodeId, Operations, Origin, Poll, Position, Record, Registry, Resolved,
    Triggers,
};
use freshline_core::{Result, Tag};
use futures_util::FutureExt;
use serde::Deserialize;
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::change::{Logged, Snapshot, Xid, to_append};
use super::monitor::{ATTEMPTS, Guard, Marks};
use crate::postgres::catalog::inventory::seconds;
use crate::postgres::connection::errors;
use crate::postgres::connection::pool::Borrowed;
use crate::postgres::connection::socket::{Argument, pipeline, read_json};
use crate::postgres::{Postgres, storable, unsteady};

/// How long pruning waits for a subscriber, and up to how many rows in the log.
const SUBSCRIBER_PATIENCE: Duration = Duration::from_secs(24 * 3600);
const SUBSCRIBER_ROWS: i64 = 20_000_000;
/// The rows that one transaction of pruning deletes, and how long one call goes on.
const PRUNE_ROWS: i32 = 20_000;
const PRUNE_TIME: Duration = Duration::from_secs(1);

/// The last answer without its changes. It only ever saves work: a poll with other arguments asks in full.
pub(crate) struct LastPoll {
    guard: Arc<Guard>,
    member: Option<NodeId>,
    poll: Poll,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Same,
    New(News, Marks),
}

#[derive(Deserialize)]
struct News {
    epoch: i64,
    snapshot: Snapshot,
    floor: Option<Snapshot>,
    lease: f64,
    registered: bool,
    changes: Vec<Logged>,
}

impl Postgres {
    /// `None` means that the epoch or the guard had to be renewed, so the poll must be repeated.
    async fn try_poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Option<Poll>> {
        let Some(asked) = self.guarding.current(self).await? else { return Ok(None) };
        self.invalidate_redefined().await?;
        let fits = |last: &&LastPoll| {
            Arc::ptr_eq(&last.guard, &asked) && last.member == member && Some(&last.poll.position) == from
        };
        let last = self.last_poll.lock().as_ref().filter(fits).map(|last| last.poll.clone());
        let since = from.and_then(Snapshot::text);
        let epoch = from.filter(|_| since.is_some()).map(|from| from.epoch.cast_signed());
        let (id, resumes) = (member.map(|id| id.0.cast_signed()), last.is_some());
        let arguments = [
            (&since as _, Type::TEXT),
            (&epoch as _, Type::INT8),
            (&id as _, Type::INT8),
            (&resumes as _, Type::BOOL),
        ];
        let connection = self.polls.take().await?;
        let statement = asked.statement(connection.direct);
        let rows = self.send_poll(&connection, &asked, &arguments).await;
        let (news, evidence) = match read_json(&connection.end(rows)?)? {
            Some(Answer::Same) => (None, None),
            Some(Answer::New(news, marks)) => (Some(news), Some(statement.evidence(marks))),
            None => return self.renew().await.map(|()| None),
        };
        let Some(guard) = self.guarding.confirm(self, asked.clone(), evidence).await? else {
            return Ok(None);
        };
        let Some(mut poll) = news.as_ref().map(News::poll).or(last) else { return Ok(None) };
        if !self.tracker.redefined.lock().is_empty() {
            return Ok(None);
        }
        (poll.relations, poll.alarms) = (guard.state.relations.clone(), guard.state.alarms.clone());
        let Some(news) = news else { return Ok(Some(poll)) };
        // A new guard has yet to be checked by a poll of its own.
        *self.last_poll.lock() = Some(LastPoll { guard: asked, member, poll: poll.clone() });
        poll.floor = news.floor.map(|floor| floor.in_epoch(news.epoch));
        news.changes.iter().for_each(|logged| logged.add_changes(&guard.state.schema, &mut poll.changes));
        Ok(Some(poll))
    }

    /// Runs the poll's statement, and on a direct connection the tripwire behind it in the same round trip.
    async fn send_poll(
        &self,
        connection: &Borrowed,
        guard: &Guard,
        arguments: &[Argument<'_>],
    ) -> Result<Vec<Row>> {
        let sql = &guard.statement(connection.direct).sql;
        if !connection.direct {
            return connection.transact(sql, arguments).await;
        }
        // Prepared first, or the wire would be sent before it.
        connection
            .statement(sql, arguments.iter().map(|(_, kind)| kind.clone()))
            .await
            .map_err(errors::own)?;
        let requests = vec![connection.query(sql, arguments).boxed(), guard.tripwires.test(connection)];
        let mut answers = pipeline(requests).await;
        if !answers.pop().is_some_and(|quiet| quiet.is_ok_and(|rows| !rows.is_empty())) {
            // A wire cannot be set once a function that it mentions is gone. The survey then leaves that out.
            let tripped = guard.tripwires.reset(connection).await;
            self.guarding.suspect(tripped.unwrap_or_else(|_| guard.state.followed.clone()));
        }
        answers.swap_remove(0).map_err(errors::own)
    }

    /// Invalidates by the log, since what was loaded with new code must not come back from Redis once that
    /// code has been dropped again.
    async fn invalidate_redefined(&self) -> Result<()> {
        let redefined = self.tracker.redefined.lock().clone();
        if !redefined.is_empty() {
            let whole = |cache| Invalidation { tag: Tag::table(&format!("@cache:{cache}")), version: None };
            self.append(&redefined.iter().map(whole).collect::<Vec<_>>(), &Origin::Node).await?;
            let mut waiting = self.tracker.redefined.lock();
            if *waiting == redefined {
                waiting.clear();
            }
        }
        Ok(())
    }
}

impl News {
    /// The poll, without its floor, its changes and what the guard knows.
    fn poll(&self) -> Poll {
        let position = self.snapshot.clone().in_epoch(self.epoch);
        Poll { position, registered: self.registered, lease: seconds(self.lease), ..Poll::default() }
    }
}

#[async_trait]
impl Log for Postgres {
    async fn poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Poll> {
        for _ in 0..ATTEMPTS {
            if let Some(poll) = self.try_poll(from, member).await? {
                return Ok(poll);
            }
        }
        Err(unsteady())
    }

    async fn position(&self) -> Result<Position> {
        // A poll can see a migration's commit a moment before its tripwire trips. So the position includes a
        // commit of its own, which only a poll that runs after this call can have seen.
        let (epoch, snapshot, Xid(own)): (i64, Snapshot, Xid) =
            self.in_epoch(include_str!("position.sql"), &[]).await?;
        let mut position = snapshot.in_epoch(epoch);
        position.pending.extend(position.horizon..own);
        position.horizon = position.horizon.max(own + 1);
        Ok(position)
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

    fn triggers(&self) -> Option<&dyn Triggers> {
        Some(self)
    }

    fn operations(&self) -> &dyn Operations {
        self
    }
}

impl Triggers for Postgres {
    fn resolve(&self, tag: &Tag) -> Result<Resolved> {
        self.tracker.known()?.resolve(tag)
    }

    fn resolve_columns(&self, tag: &Tag, names: &[String]) -> Result<Columns> {
        self.tracker.known()?.resolve_columns(tag, names)
    }

    fn is_versioned_by(&self, tag: &Tag, column: &str) -> bool {
        self.tracker.state().is_some_and(|state| state.is_versioned_by(tag, column))
    }
}

#[async_trait]
impl Operations for Postgres {
    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.chores.json(include_str!("records.sql"), &[(&limit, Type::INT8)]).await
    }

    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let sql = "INSERT INTO freshline.freshline_answers (question, node, answer) VALUES (hashtextextended($1, 0), $2, $3) \
                   ON CONFLICT (question, node) DO UPDATE SET answer = excluded.answer, at = excluded.at";
        let (question, node, text) = (storable(question), node.0.cast_signed(), storable(text));
        let arguments = [(&question as _, Type::TEXT), (&node as _, Type::INT8), (&text as _, Type::TEXT)];
        self.chores.query(sql, &arguments).await.map(drop)
    }

    async fn replies(&self, question: &str) -> Result<Vec<String>> {
        let sql = "SELECT to_json(ARRAY(SELECT answer FROM freshline.freshline_answers WHERE question = hashtextextended($1, 0)))::text";
        self.chores.json(sql, &[(&storable(question), Type::TEXT)]).await
    }
}
