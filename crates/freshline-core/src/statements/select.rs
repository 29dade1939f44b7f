//! A statement that the node runs on its own connections.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::engine::{Ended, Engine, PlannedAnswer};
use super::key::{BorrowedKey, StatementKey};
use super::params::Params;
use super::reply::Reply;
use super::shape::{HeldPlan, Shape, ShapeKey, Standing};
use super::statement::Statement;
use super::texts::Texts;
use crate::backend::{Execution, Hint, Refusal, Runner};
use crate::cache::read::NoHit;
use crate::cache::{Parents, ReadOptions};
use crate::runtime::within;
use crate::{Error, Identity, Json, KeyRef, Outcome, Read, Reason, Result, ResultColumn, Tier, Value};

/// How long a loader waits for a plan. Without one, its value cannot be stored.
const LOADER_PATIENCE: Duration = Duration::from_secs(2);

/// The answer of a [`select`](crate::Node::select).
#[derive(Debug, Clone)]
pub struct Selected {
    reply: Reply,
    outcome: Outcome,
    tier: Tier,
    reason: Reason,
    age: Duration,
    why_not_cached: Option<Arc<str>>,
}

impl Selected {
    #[inline(always)]
    fn new(read: Read<Reply>) -> Result<Self> {
        let Read { value, outcome, tier, reason, age, .. } = read;
        let reply = value.ok_or_else(|| Error::Unavailable("the statement gave no answer".into()))?;
        Ok(Self { reply, outcome, tier, reason, age, why_not_cached: None })
    }

    fn from_database(rows: Bytes, reason: Reason, why_not_cached: Option<Arc<str>>) -> Self {
        let (outcome, tier) = (Outcome::MissBuilt, Tier::Source);
        Self { reply: Reply::new(rows), outcome, tier, reason, age: Duration::ZERO, why_not_cached }
    }

    /// The rows, as structs by column name, as tuples in order, or as plain values if there is one column.
    ///
    /// An entry keeps its rows as the first type that they were asked for in, so later hits decode nothing.
    #[inline]
    pub fn rows<T: Value>(&self) -> Result<Arc<[T]>> {
        self.reply.rows()
    }

    /// The first row, if there is one.
    pub fn first<T: Value>(&self) -> Result<Option<T>> {
        Ok(self.rows::<T>()?.first().cloned())
    }

    /// The rows as a JSON array of objects.
    pub fn json(&self) -> Json {
        Json::from_text(self.reply.json())
    }

    /// The entry's own bytes, which all its hits share. A binding to another language can keep what it has decoded
    /// under their address.
    pub fn bytes(&self) -> &Bytes {
        self.reply.bytes()
    }

    /// The name and the type of each column, even if there is no row.
    pub fn columns(&self) -> Vec<ResultColumn> {
        self.reply.columns()
    }

    /// How the read was answered.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Where the answer came from.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Why the read had its outcome.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How long before the read's start the answer was last proved right.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// With [`Reason::NotCached`], the cause and the fix. A statement's first answer does not wait to learn that.
    pub fn why_not_cached(&self) -> Option<&str> {
        self.why_not_cached.as_deref()
    }
}

/// One `select`, as its caller made it.
pub(crate) struct Selection<'a> {
    pub(crate) sql: &'a str,
    pub(crate) params: Params,
    pub(crate) identity: Option<&'a Identity>,
    pub(crate) options: ReadOptions,
}

impl Selection<'_> {
    /// The answer, if memory has it at once.
    #[inline]
    pub(crate) fn hit_now(&self, engine: &Engine, texts: &Texts) -> Option<Selected> {
        texts.with(self.sql, |known| {
            let (mut shape, naming) = (known.shape.borrow_mut(), self.identity.map_or(0, Identity::naming));
            if shape.as_ref().is_none_or(|shape| shape.key().naming != naming || shape.is_retired()) {
                let is_plain = known.statement.is_select() && known.statement.hint() == Hint::None;
                *shape =
                    is_plain.then(|| engine.planner().find(&self.shape_key(&known.statement, Hint::None)))?;
            }
            let (shape, key) = (shape.as_ref()?, self.key(&known.statement, Hint::None));
            let hit = match key.is_short() {
                true => engine.hit_now(shape, &key, &self.options),
                false => engine.hit_now(shape, &*key.to_key(), &self.options),
            };
            Selected::new(hit.ok()?).ok()
        })
    }

    #[inline]
    fn key(&self, statement: &Statement, hint: Hint) -> BorrowedKey<'_> {
        let age = if let Hint::MaxAge(age) = hint { age.as_nanos() } else { 0 };
        // The age changes the digest of the text, so that answers which may be older are other entries.
        let text = statement.digest().wrapping_add(age);
        BorrowedKey::new(text, self.identity.map_or(0, Identity::digest), self.params.bytes())
    }

    fn shape_key(&self, statement: &Statement, hint: Hint) -> ShapeKey {
        ShapeKey {
            text: statement.shape_digest(),
            naming: self.identity.map_or(0, Identity::naming),
            types: Vec::new(),
            runner: Runner::Node,
            may_read_clock: matches!(hint, Hint::MaxAge(_)),
        }
    }

    /// The whole read.
    pub(crate) async fn read(mut self, engine: Arc<Engine>, texts: &Texts) -> Result<Selected> {
        engine.cache().context().follower().check_running()?;
        let statement = texts.parse(self.sql);
        if !statement.is_select() {
            return Err(Error::Input(
                "select takes a single SELECT that writes and locks nothing, with one style of parameters: send anything \
                 else on a connection of your own"
                    .into(),
            ));
        }
        let identity = self.identity.cloned().unwrap_or_default();
        let parents = Parents::find(
            engine.cache().settings().id(),
            self.options.parent.clone(),
            engine.cache().context().spawns(),
        );
        parents.check_identity(&identity);
        let hint = match statement.hint() {
            // A value that the log is to prove must not be built from an answer that goes stale by itself.
            Hint::MaxAge(_) if parents.has_any() => Hint::None,
            hint => hint,
        };
        self.options.obey(hint);
        let shape = engine.planner().shape(&self.shape_key(&statement, hint), &statement);
        let key = self.key(&statement, hint).to_key().into_owned();
        let no_hit = match engine.hit(&shape, &key, &self.options).await {
            Ok(read) => return Selected::new(read),
            Err(no_hit) => no_hit,
        };
        let execution =
            Execution { split: statement.split().clone(), params: self.params.decode()?, identity };
        Miss { engine, shape, statement, execution }.answer(key, hint, no_hit, self.options, parents).await
    }
}

/// A `select` that memory could not answer.
#[derive(Clone)]
struct Miss {
    engine: Arc<Engine>,
    shape: Arc<Shape>,
    statement: Statement,
    execution: Execution,
}

impl Miss {
    async fn answer(
        self,
        key: StatementKey,
        hint: Hint,
        no_hit: NoHit,
        options: ReadOptions,
        parents: Parents,
    ) -> Result<Selected> {
        let node = self.engine.cache().context().id();
        if options.bypass {
            parents.note_uncached(node)?;
            self.engine.count_uncached(&self.shape, &"its reads ask to bypass the cache".into());
            return Ok(Selected::from_database(self.run().await?, Reason::Bypassed, None));
        }
        let standing =
            match self.engine.standing_in_crowd(&self.shape, &self.statement, &self.execution.identity).await
            {
                Standing::Planning(_) if parents.has_any() => {
                    self.plan(LOADER_PATIENCE).await.map_or_else(Standing::Refused, Standing::Planned)
                }
                // A loader needs the dependencies, even if this entry will go unused.
                standing if parents.has_any() => standing,
                standing => self.engine.admit(&self.shape, &key, standing),
            };
        let held = match standing {
            Standing::Planned(held) => Some(held),
            Standing::Planning(_) => None,
            Standing::Refused(Refusal { why, .. }) => {
                parents.note_uncached(node)?;
                self.engine.count_uncached(&self.shape, &why);
                return Ok(Selected::from_database(self.run().await?, Reason::NotCached, Some(why)));
            }
        };
        let (miss, options) = (self.clone(), ReadOptions { waits_for_others: held.is_some(), ..options });
        let load = move |sender| miss.load(held, sender);
        match self.engine.read(&self.shape, &key, hint, no_hit, options, load).await {
            // The plan was outdated during the load, or there is none yet and an equal read is under way.
            Ended::Read(Err(Error::Miss(_))) => {
                parents.note_uncached(node)?;
                Ok(Selected::from_database(self.run().await?, Reason::NotStored, None))
            }
            Ended::Read(read) => Selected::new(read?),
            Ended::Sent { message: selected, polled } => {
                polled.cancelled().await;
                parents.note_uncached(node).and(selected)
            }
        }
    }

    async fn plan(&self, patience: Duration) -> Result<Arc<HeldPlan>, Refusal> {
        self.engine.planner().wait(&self.shape, &self.statement, &self.execution.identity, patience).await
    }

    /// Runs the caller's own text, with no plan.
    async fn run(&self) -> Result<Bytes> {
        let timeout = self.engine.cache().settings().policy().load_timeout();
        self.timed(within(timeout, "the statement", self.engine.source().run(&self.execution))).await
    }

    async fn timed<T>(&self, running: impl Future<Output = Result<T>>) -> Result<T> {
        let (context, began) = (self.engine.cache().context(), self.engine.cache().context().now());
        running.await.inspect(|_| self.shape.tally().ran_for(context.now().since(began)))
    }

    async fn load(
        self,
        held: Option<Arc<HeldPlan>>,
        caller: oneshot::Sender<Result<Selected>>,
    ) -> Option<PlannedAnswer> {
        let Some(held) = held else { return self.answer_then_plan(caller).await };
        let unstored = match self.timed(held.plan().load(&self.execution, None)).await {
            Ok(answered) if !held.plan().is_outdated() => {
                self.shape.tally().missed();
                return Some(PlannedAnswer { held, answered });
            }
            Err(error @ Error::Unavailable(_)) => Err(error),
            // The caller's own text gives the database's own answer or error.
            _ => {
                self.shape.tally().uncached(&UNUSUAL_VALUES.into());
                self.run()
                    .await
                    .map(|rows| Selected::from_database(rows, Reason::NotCached, Some(UNUSUAL_VALUES.into())))
            }
        };
        caller.send(unstored).ok();
        None
    }

    /// Gives the caller its answer at once, and then waits for the plan in order to store it.
    async fn answer_then_plan(self, caller: oneshot::Sender<Result<Selected>>) -> Option<PlannedAnswer> {
        let rows = self.run().await;
        caller.send(rows.clone().map(|rows| Selected::from_database(rows, Reason::NotStored, None))).ok();
        let held = self
            .plan(self.engine.planner().patience())
            .await
            .inspect_err(|refusal| self.shape.tally().uncached(&refusal.why))
            .ok()?;
        self.shape.tally().missed();
        let answered = held.plan().load(&self.execution, Some(rows.ok()?)).await.ok()?;
        Some(PlannedAnswer { held, answered })
    }
}

const UNUSUAL_VALUES: &str = "one of its values reads the clock or is not in its usual spelling, or the schema was \
    changing: write times in full, and dates like 2027-01-31";
