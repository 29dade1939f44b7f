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
use super::monitor::{ATTEMPTS, Baseline, Marks, SchemaMonitor};
use super::operations::PostgresOperations;
use super::registry::PostgresRegistry;
use super::sessions::Sessions;
use crate::postgres::connection::{
    Argument, Borrowed, Pool, Pools, database_in_flux, errors, pipeline, read_json, seconds, storable,
};
use crate::query::Tracker;
use crate::settings::Settings;

/// How long pruning waits for a subscriber, and up to how many rows in the log.
const SUBSCRIBER_WAIT: Duration = Duration::from_secs(24 * 3600);
const SUBSCRIBER_ROWS: i64 = 20_000_000;
/// The rows that one transaction of pruning deletes, and how long one call goes on.
const PRUNE_ROWS: i32 = 20_000;
const PRUNE_TIME: Duration = Duration::from_secs(1);

/// The last poll that had news, without its changes. If the next poll has the same arguments and nothing has
/// committed, the server says only "same", and this is returned again.
struct LastPoll {
    baseline: Arc<Baseline>,
    member: Option<NodeId>,
    /// How often the server's configuration had been reloaded.
    reloads: u64,
    poll: Poll,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PollResult {
    Same,
    New(Box<News>, Marks),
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
    control: Arc<Pool>,
    epochs: Arc<Epochs>,
    tracker: Arc<Tracker>,
    monitor: SchemaMonitor,
    registry: PostgresRegistry,
    operations: PostgresOperations,
    retention: Duration,
    last_poll: Mutex<Option<LastPoll>>,
    sessions: Mutex<Sessions>,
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
            control: pools.control.clone(),
            epochs: epochs.clone(),
            tracker: tracker.clone(),
            monitor: SchemaMonitor::new(&pools.control, tracker),
            registry: PostgresRegistry::new(pools, epochs),
            operations: PostgresOperations::new(pools.control.clone()),
            retention: settings.log_retention,
            last_poll: Mutex::default(),
            sessions: Mutex::default(),
        }
    }

    /// `None` means that the epoch or the baseline had to be renewed, so the poll must be repeated.
    async fn try_poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Option<Poll>> {
        let Some(asked) = self.monitor.current().await? else { return Ok(None) };
        self.invalidate_redefined().await?;
        let fits = |last: &&LastPoll| {
            Arc::ptr_eq(&last.baseline, &asked) && last.member == member && Some(&last.poll.position) == from
        };
        let last = self.last_poll.lock().as_ref().filter(fits).map(|last| (last.poll.clone(), last.reloads));
        let since = from.and_then(Snapshot::text);
        let epoch = from.filter(|_| since.is_some()).map(|from| from.epoch.cast_signed());
        let (id, resumes) = (member.map(|id| id.0.cast_signed()), last.is_some());
        let arguments: [Argument<'_>; _] = [&since.as_deref(), &epoch, &id, &resumes];
        let connection = self.polls.take().await?;
        let statement = asked.statement(&connection);
        let rows = self.send_poll(&connection, &asked, &arguments).await;
        let Some((load_time, result)) = read_json(&connection.end(rows)?)? else {
            return self.epochs.renew().await.map(|()| None);
        };
        let reloads = self.sessions.lock().note_load_time(load_time);
        let last = last.filter(|(_, before)| *before == reloads).map(|(poll, _)| poll);
        let (news, evidence) = match result {
            PollResult::Same if last.is_some() => (None, None),
            PollResult::Same => {
                // The configuration has been reloaded, so the poll must run in full.
                *self.last_poll.lock() = None;
                return Ok(None);
            }
            PollResult::New(news, marks) => {
                if let Some(mark) = marks.roles_and_schemas {
                    self.sessions.lock().note_catalog(mark);
                }
                (Some(*news), Some(statement.evidence(marks, reloads)))
            }
        };
        let Some(baseline) = self.monitor.confirm(asked.clone(), evidence).await? else {
            return Ok(None);
        };
        let Some(mut poll) = news.as_ref().map(News::poll).or(last) else { return Ok(None) };
        if !self.tracker.redefined().is_empty() {
            return Ok(None);
        }
        (poll.relations, poll.alarms) = (baseline.state.relations.clone(), baseline.state.alarms.clone());
        poll.sessions = self.sessions.lock().generation();
        let Some(news) = news else { return Ok(Some(poll)) };
        // This stores `asked`, not `baseline`: a new baseline has another statement, which must run in full once.
        *self.last_poll.lock() = Some(LastPoll { baseline: asked, member, reloads, poll: poll.clone() });
        poll.floor = news.floor.map(|floor| floor.in_epoch(news.epoch));
        news.changes.iter().for_each(|logged| logged.add_changes(&baseline.state.schema, &mut poll.changes));
        Ok(Some(poll))
    }

    /// Runs the poll's statement, and on a direct connection the tripwire behind it in the same round trip.
    async fn send_poll(
        &self,
        connection: &Borrowed,
        baseline: &Baseline,
        arguments: &[Argument<'_>],
    ) -> Result<Vec<Row>> {
        let sql = &baseline.statement(connection).sql;
        if !connection.is_direct() {
            return connection.transact(sql, arguments).await;
        }
        // The poll is prepared before the pipeline starts. Otherwise preparing it would let the tripwire run first.
        connection.statement(sql, arguments).await.map_err(errors::own)?;
        let requests = vec![connection.query(sql, arguments).boxed(), baseline.tripwires.test(connection)];
        let mut answers = pipeline(requests).await;
        if !answers.pop().is_some_and(|quiet| quiet.is_ok_and(|rows| !rows.is_empty())) {
            // Setting a wire fails once a function that it mentions is dropped. All relations are suspected then,
            // and their new footprints leave that function out.
            let tripped = baseline.tripwires.reset(connection).await;
            self.monitor.suspect(tripped.unwrap_or_else(|_| baseline.state.followed.clone()));
        }
        answers.swap_remove(0).map_err(errors::own)
    }

    /// Invalidates what a change of a function, an operator, a policy or a role has affected. That goes through the
    /// log, so that values which were loaded just after the change cannot come back from Redis once it is undone.
    async fn invalidate_redefined(&self) -> Result<()> {
        let redefined = self.tracker.redefined();
        if !redefined.is_empty() {
            let whole = |tag: &Tag| Invalidation { tag: tag.clone(), version: None };
            self.append(&redefined.iter().map(whole).collect::<Vec<_>>(), &Origin::Node).await?;
            self.tracker.forget_redefined(&redefined);
        }
        Ok(())
    }
}

impl News {
    /// The poll, without its floor, its changes and what the baseline knows.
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
        Err(database_in_flux())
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
            self.control.execute(sql, &[&tags, &actor, &reason, &texts]).await
        } else {
            self.control
                .execute("SELECT freshline.append($1::json, $2)", &[&tags, &(*origin == Origin::Node)])
                .await
        }
    }

    async fn prune(&self) -> Result<()> {
        let sql = "SELECT freshline.prune($1 * interval '1 s', $2 * interval '1 s', $3, $4)::text";
        let (retention, wait) = (self.retention.as_secs_f64(), SUBSCRIBER_WAIT.as_secs_f64());
        let arguments: [Argument<'_>; _] = [&retention, &wait, &SUBSCRIBER_ROWS, &PRUNE_ROWS];
        let began = Instant::now();
        while self.control.json(sql, &arguments).await? && began.elapsed() < PRUNE_TIME {}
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
