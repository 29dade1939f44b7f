//! The change log. A position is a snapshot, and a poll returns the rows that its snapshot newly sees.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::backend::{
    Invalidation, Log, NodeId, Operations, Origin, Poll, Position, Registry, Triggers,
};
use freshline_core::{Result, Tag};
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;
use tokio_postgres::Row;

use super::change::{Logged, Snapshot, to_append};
use super::epoch::Epochs;
use super::monitor::{ATTEMPTS, Guard, Guarding, Marks};
use super::operations::PostgresOperations;
use super::registry::PostgresRegistry;
use crate::postgres::connection::{
    Argument, Borrowed, Pool, Pools, errors, pipeline, read_json, seconds, storable, unsteady,
};
use crate::query::Tracker;
use crate::settings::Settings;

/// How long pruning waits for a subscriber, and up to how many rows in the log.
const SUBSCRIBER_PATIENCE: Duration = Duration::from_secs(24 * 3600);
const SUBSCRIBER_ROWS: i64 = 20_000_000;
/// The rows that one transaction of pruning deletes, and how long one call goes on.
const PRUNE_ROWS: i32 = 20_000;
const PRUNE_TIME: Duration = Duration::from_secs(1);

/// The last answer without its changes. It only ever saves work: a poll with other arguments asks in full.
struct LastPoll {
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

/// The change log, as a node follows it.
pub(crate) struct PostgresLog {
    /// Polls have connections of their own, so that a strict read never queues behind other work.
    polls: Arc<Pool>,
    chores: Arc<Pool>,
    epochs: Arc<Epochs>,
    tracker: Arc<Tracker>,
    guarding: Guarding,
    registry: PostgresRegistry,
    operations: PostgresOperations,
    retention: Duration,
    last_poll: Mutex<Option<LastPoll>>,
}

impl PostgresLog {
    pub(crate) fn new(
        pools: &Pools,
        epochs: &Arc<Epochs>,
        tracker: &Arc<Tracker>,
        settings: &Settings,
    ) -> Self {
        Self {
            polls: pools.polls.clone(),
            chores: pools.chores.clone(),
            epochs: epochs.clone(),
            tracker: tracker.clone(),
            guarding: Guarding::new(&pools.chores, tracker),
            registry: PostgresRegistry::new(pools, epochs),
            operations: PostgresOperations::new(&pools.chores),
            retention: settings.log_retention,
            last_poll: Mutex::default(),
        }
    }

    /// `None` means that the epoch or the guard had to be renewed, so the poll must be repeated.
    async fn try_poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Option<Poll>> {
        let Some(asked) = self.guarding.current().await? else { return Ok(None) };
        self.invalidate_redefined().await?;
        let fits = |last: &&LastPoll| {
            Arc::ptr_eq(&last.guard, &asked) && last.member == member && Some(&last.poll.position) == from
        };
        let last = self.last_poll.lock().as_ref().filter(fits).map(|last| last.poll.clone());
        let since = from.and_then(Snapshot::text);
        let epoch = from.filter(|_| since.is_some()).map(|from| from.epoch.cast_signed());
        let (id, resumes) = (member.map(|id| id.0.cast_signed()), last.is_some());
        let arguments: [Argument<'_>; _] = [&since.as_deref(), &epoch, &id, &resumes];
        let connection = self.polls.take().await?;
        let statement = asked.statement(&connection);
        let rows = self.send_poll(&connection, &asked, &arguments).await;
        let (news, evidence) = match read_json(&connection.end(rows)?)? {
            Some(Answer::Same) => (None, None),
            Some(Answer::New(news, marks)) => (Some(news), Some(statement.evidence(marks))),
            None => return self.epochs.renew().await.map(|()| None),
        };
        let Some(guard) = self.guarding.confirm(asked.clone(), evidence).await? else {
            return Ok(None);
        };
        let Some(mut poll) = news.as_ref().map(News::poll).or(last) else { return Ok(None) };
        if !self.tracker.redefined().is_empty() {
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
        let sql = &guard.statement(connection).sql;
        if !connection.is_direct() {
            return connection.transact(sql, arguments).await;
        }
        // Prepared first, or the wire would be sent before it.
        connection.statement(sql, arguments).await.map_err(errors::own)?;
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
        let redefined = self.tracker.redefined();
        if !redefined.is_empty() {
            let whole = |cache| Invalidation { tag: Tag::table(&format!("@cache:{cache}")), version: None };
            self.append(&redefined.iter().map(whole).collect::<Vec<_>>(), &Origin::Node).await?;
            self.tracker.forget_redefined(&redefined);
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
impl Log for PostgresLog {
    async fn poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Poll> {
        for _ in 0..ATTEMPTS {
            if let Some(poll) = self.try_poll(from, member).await? {
                return Ok(poll);
            }
        }
        Err(unsteady())
    }

    async fn position(&self) -> Result<Position> {
        self.epochs.position().await
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        let tags = to_append(invalidations);
        if let Origin::Operator { actor, reason } = origin {
            let (actor, reason) = (storable(actor), storable(reason));
            let texts: Vec<_> = invalidations.iter().map(|it| storable(&it.tag.to_string())).collect();
            let sql = "WITH kept AS (INSERT INTO freshline.freshline_records (actor, reason, tags) VALUES ($2, $3, $4)) \
                       SELECT freshline.append($1::json)";
            self.chores.execute(sql, &[&tags, &actor, &reason, &texts]).await
        } else {
            self.chores
                .execute("SELECT freshline.append($1::json, $2)", &[&tags, &(*origin == Origin::Node)])
                .await
        }
    }

    async fn prune(&self) -> Result<()> {
        let sql = "SELECT freshline.prune($1 * interval '1 s', $2 * interval '1 s', $3, $4)::text";
        let (retention, patience) = (self.retention.as_secs_f64(), SUBSCRIBER_PATIENCE.as_secs_f64());
        let arguments: [Argument<'_>; _] = [&retention, &patience, &SUBSCRIBER_ROWS, &PRUNE_ROWS];
        let began = Instant::now();
        while self.chores.json(sql, &arguments).await? && began.elapsed() < PRUNE_TIME {}
        Ok(())
    }

    fn registry(&self) -> Option<&dyn Registry> {
        Some(&self.registry)
    }

    fn triggers(&self) -> Option<&dyn Triggers> {
        Some(&*self.tracker)
    }

    fn operations(&self) -> &dyn Operations {
        &self.operations
    }
}
