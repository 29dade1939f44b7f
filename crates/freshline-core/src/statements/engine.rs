//! The cache of all statements with its planner, and the steps that both kinds of read take through them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::admission::RecentKeys;
use super::key::StatementKey;
use super::planner::Planner;
use super::reply::Reply;
use super::report;
use super::shape::{HeldPlan, Shape, Standing};
use super::statement::Statement;
use crate::backend::{Answered, Effects, Hint, Refusal, StatementSource};
use crate::cache::read::{self, NoHit};
use crate::cache::{CacheState, Code, Context, LoadCall, Loader, OpenCache, ReadOptions};
use crate::report::{Explanation, StatementReport};
use crate::value::Codec;
use crate::{Error, Identity, KeyRef, Outcome, Read, Reason, Result, StatementsConfig, Token};

/// Every so many hits of one thread tell the planner that their shape is in use.
const HITS_PER_TOUCH: u64 = 16;

/// How a read that found no entry ended for its caller.
pub(super) enum Ended<T> {
    Read(Result<Read<Reply>>),
    /// Its own load has sent this, and may go on in the background.
    Sent {
        message: T,
        polled: CancellationToken,
    },
}

/// An answer to store, with the plan that found its dependencies.
pub(super) struct PlannedAnswer {
    pub(super) held: Arc<HeldPlan>,
    pub(super) answered: Answered,
}

pub(crate) struct Engine {
    config: Arc<StatementsConfig>,
    source: Arc<dyn StatementSource>,
    cache: Arc<CacheState<StatementKey, Reply>>,
    planner: Planner,
    recent: RecentKeys,
    /// The node lists the cache for as long as this is held.
    _open: Arc<OpenCache<StatementKey, Reply>>,
    _stop: DropGuard,
}

impl Engine {
    /// `open` opens the cache on the node.
    pub(crate) fn new(
        context: &Arc<Context>,
        source: Arc<dyn StatementSource>,
        config: StatementsConfig,
        open: impl FnOnce(Code<StatementKey, Reply>) -> Result<Arc<OpenCache<StatementKey, Reply>>>,
    ) -> Result<Self> {
        let _open = open(Code {
            config: config.cache(),
            loader: None,
            probe: None,
            codec: Codec::for_computed(Some(Reply::eq)).weighed_by(Some(Arc::new(Reply::weight))),
            holds_statements: true,
        })?;
        let (cache, config) = (_open.state().clone(), Arc::new(config));
        Ok(Self {
            planner: Planner::new(context.clone(), source.clone(), config.clone(), cache.tasks().clone()),
            recent: RecentKeys::default(),
            _stop: cache.tasks().stop_on_drop(),
            config,
            source,
            cache,
            _open,
        })
    }

    pub(crate) fn config(&self) -> &StatementsConfig {
        &self.config
    }

    /// Ends the loads in flight and voids the entries, so that another engine can take this one's place.
    pub(crate) fn close(&self) {
        drop(self.cache.tasks().stop_on_drop());
        self.planner.shapes().iter().for_each(|shape| shape.retire());
    }

    pub(crate) fn report(&self) -> Vec<StatementReport> {
        report::statements(&self.planner.shapes())
    }

    pub(crate) fn count_plans(&self) -> usize {
        self.planner.shapes().iter().map(|shape| shape.count_plans()).sum()
    }

    /// What has become of the reads that have the shape of `statement`.
    pub(crate) fn explain(&self, statement: &Statement) -> Explanation {
        report::explain(statement, &self.report())
    }

    pub(crate) fn source(&self) -> &dyn StatementSource {
        &*self.source
    }

    #[inline]
    pub(super) fn cache(&self) -> &Arc<CacheState<StatementKey, Reply>> {
        &self.cache
    }

    pub(super) fn planner(&self) -> &Planner {
        &self.planner
    }

    /// A hit that needs no waiting.
    #[inline]
    pub(super) fn hit_now(
        &self,
        shape: &Shape,
        key: &impl KeyRef<Key = StatementKey>,
        options: &ReadOptions,
    ) -> Result<Read<Reply>, NoHit> {
        let hit = read::hit(&self.cache, key, read::now(&self.cache), options);
        if hit.is_ok() {
            self.count_hit(shape);
        }
        hit
    }

    /// A hit, after a barrier if that is all that the entry lacks.
    pub(super) async fn hit(
        &self,
        shape: &Shape,
        key: &StatementKey,
        options: &ReadOptions,
    ) -> Result<Read<Reply>, NoHit> {
        let hit = match read::hit(&self.cache, key, read::now(&self.cache), options) {
            Err(NoHit::NeedsBarrier) => read::hit_after_barrier(&self.cache, key, options).await,
            other => other,
        };
        hit.inspect(|_| self.count_hit(shape))
    }

    #[inline]
    fn count_hit(&self, shape: &Shape) {
        if shape.tally().hit() % HITS_PER_TOUCH == 1 {
            self.planner.touch(shape);
        }
    }

    /// The standing of a read that found no entry, with the refusals that have nothing to do with its plan.
    pub(super) fn standing(
        &self,
        shape: &Arc<Shape>,
        statement: &Statement,
        identity: &Identity,
    ) -> Standing {
        if self.cache.context().follower().is_failing() {
            return Standing::Refused(Refusal::passing("the change log does not answer"));
        }
        self.planner.standing(shape, statement, identity)
    }

    /// The same for a read that could share another's load. Until there is a plan, nothing says that the statement
    /// takes no lock, so equal reads must not wait for each other. All but the first wait for the plan instead.
    pub(super) async fn standing_in_crowd(
        &self,
        shape: &Arc<Shape>,
        statement: &Statement,
        identity: &Identity,
    ) -> Standing {
        if shape.is_being_planned() {
            self.planner.wait(shape, statement, identity, self.planner.patience()).await.ok();
        }
        self.standing(shape, statement, identity)
    }

    /// Refuses to store one more answer of a shape whose entries go unused.
    pub(super) fn admit(&self, shape: &Shape, key: &StatementKey, standing: Standing) -> Standing {
        match standing {
            Standing::Planned(_) if !shape.may_store(|| self.recent.repeat(key)) => {
                Standing::Refused(Refusal { effects: Effects::None, ..Refusal::passing(report::GOES_UNUSED) })
            }
            other => other,
        }
    }

    /// Counts a read that goes to the database, and that no [`Engine::read`] counts.
    pub(super) fn count_uncached(&self, shape: &Shape, why: &Arc<str>) {
        shape.tally().uncached(why);
        self.cache.count_read(&self.cache.settings(), Outcome::MissBuilt, Reason::NotCached);
    }

    /// Reads `key` as any cache does. If that comes to a load, it is `load`, which either gives an answer to store,
    /// or sends its caller something. Others who wait for the load only ever get an answer that is stored.
    ///
    /// A policy or a membership that is given and taken back leaves no trace in the catalog:
    ///   1. a program grants a right
    ///   2. its read is answered, and the answer is stored
    ///   3. it revokes the right
    ///
    /// Only a poll between 1 and 3 can void that entry. So one runs beside the load, and a caller that has been sent
    /// something must not pass its answer on until `polled` is cancelled.
    pub(super) async fn read<T: Send + 'static, F>(
        &self,
        shape: &Arc<Shape>,
        key: &StatementKey,
        hint: Hint,
        no_hit: NoHit,
        options: ReadOptions,
        load: impl FnOnce(oneshot::Sender<T>) -> F + Send + 'static,
    ) -> Ended<T>
    where
        F: Future<Output = Option<PlannedAnswer>> + Send + 'static,
    {
        let ((sender, mut sent), loading) = (oneshot::channel(), shape.clone());
        let is_own = Arc::new(AtomicBool::new(false));
        let (has_loaded, context, has_identity) =
            (is_own.clone(), self.cache.context().clone(), key.has_identity());
        let polled = CancellationToken::new();
        let while_polling = polled.clone().drop_guard();
        let loader = Loader::once(move |call: LoadCall<StatementKey>| async move {
            has_loaded.store(true, Ordering::Relaxed);
            if no_hit != NoHit::NoEntry && call.scope.depth() == 0 {
                loading.tally().was_voided();
            }
            let polling = async {
                let _while_polling = while_polling;
                !has_identity || context.follower().catch_up().await.is_ok()
            };
            let (loaded, has_polled) = tokio::join!(load(sender), polling);
            let loaded = loaded.filter(|loaded| has_polled && !loaded.held.plan().is_outdated());
            // This error makes each read that waited run its own load.
            let PlannedAnswer { held, answered: Answered { bytes, mut dependencies } } =
                loaded.ok_or_else(|| Error::Miss(Token(None).into()))?;
            dependencies.push(held.dependency());
            call.scope.learn(dependencies, held.revision());
            if let Hint::MaxAge(age) = hint {
                call.scope.note(call.index, |notes| notes.ttl = Some(age));
            }
            Ok::<_, Error>(Reply::new(bytes))
        });
        let reading = read::after_no_hit(&self.cache, key, no_hit, options, Some(loader));
        let read = tokio::select! {
            biased;
            read = reading => read,
            Ok(message) = &mut sent => {
                let (outcome, reason) = match no_hit {
                    NoHit::NoEntry => (Outcome::MissBuilt, Reason::NotStored),
                    _ => (Outcome::StaleRebuilt, Reason::Changed),
                };
                self.cache.count_read(&self.cache.settings(), outcome, reason);
                return Ended::Sent { message, polled };
            }
        };
        if let Ok(message) = sent.try_recv() {
            return Ended::Sent { message, polled };
        }
        // An answer from the shared tier, or from another read's load, has spared the database as a hit does.
        if read.is_ok() && !is_own.load(Ordering::Relaxed) {
            self.count_hit(shape);
        }
        Ended::Read(read)
    }
}
