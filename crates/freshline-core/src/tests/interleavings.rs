//! A whole node on shuttle's threads: reads against the follower, the watermark and the lease, barriers,
//! single-flight and reloads.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use async_trait::async_trait;
use shuttle::future::block_on;
use shuttle::thread;
use tokio::sync::mpsc;

use crate::backend::{
    Change, Columns, Invalidation, Log, Member, Membership, MemoryLog, NodeId, Operations, Origin, Poll,
    Position, Registry,
};
use crate::freshness::{History, Inputs, Proof, Provenance};
use crate::runtime::Moment;
use crate::runtime::sync::twins::explore;
use crate::{Cache, CacheConfig, Clock, Error, Freshness, Node, NodeOptions, Result, Tag};

const SCHEDULES: usize = 200;
const LEASE: Duration = Duration::from_secs(2);
const MINUTE: Duration = Duration::from_secs(60);
const BOUNDED: Freshness = Freshness::Bounded(MINUTE);

/// One value that counts its writes, and a log of them with a registry for one node.
#[derive(Default)]
struct Server {
    log: MemoryLog,
    is_local: bool,
    value: AtomicU64,
    /// The last write that is in the log.
    committed: AtomicU64,
    /// The last write that every read must reflect.
    promised: AtomicU64,
    loads: AtomicU64,
    member: AtomicU64,
    expelled: AtomicBool,
    seconds: AtomicU64,
}

#[async_trait]
impl Log for Server {
    async fn poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Poll> {
        let poll = self.log.poll(from, member).await?;
        Ok(Poll { registered: member.is_some() && !self.expelled.load(SeqCst), lease: LEASE, ..poll })
    }

    fn is_local(&self) -> bool {
        self.is_local
    }

    fn cursor(&self) -> Option<u64> {
        self.log.cursor()
    }

    async fn position(&self) -> Result<Position> {
        self.log.position().await
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        self.log.append(invalidations, origin).await
    }

    async fn prune(&self) -> Result<()> {
        self.log.prune().await
    }

    fn registry(&self) -> Option<&dyn Registry> {
        if self.is_local { None } else { Some(self) }
    }

    fn operations(&self) -> &dyn Operations {
        &self.log
    }
}

/// The one node acknowledges to itself, so it needs no signals and no stored positions.
#[async_trait]
impl Registry for Server {
    async fn register(&self, member: NodeId) -> Result<()> {
        self.member.store(member.0, SeqCst);
        Ok(())
    }

    async fn remove(&self, _: &[NodeId]) -> Result<()> {
        self.member.store(0, SeqCst);
        Ok(())
    }

    async fn expel(&self, _: &[NodeId]) -> Result<()> {
        self.expelled.store(true, SeqCst);
        Ok(())
    }

    async fn acknowledge(&self, _: NodeId, _: &Position) -> Result<()> {
        Ok(())
    }

    async fn membership(&self) -> Result<Membership> {
        let member = Member { id: NodeId(self.member.load(SeqCst)), expelled: false, acknowledged: None };
        Ok(Membership {
            position: self.log.position().await?,
            members: vec![member],
            lease: LEASE,
            ..Membership::default()
        })
    }

    async fn signal(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn listen(&self, _: mpsc::Sender<String>) -> Result<()> {
        std::future::pending().await
    }
}

struct Scene {
    server: Arc<Server>,
    node: Node,
    cache: Cache<u8, u64>,
}

impl Scene {
    fn new(freshness: Freshness) -> Self {
        Self::on(Server::default(), freshness)
    }

    fn on(server: Server, freshness: Freshness) -> Self {
        let server = Arc::new(server);
        let (timed, loaded) = (server.clone(), server.clone());
        let config = CacheConfig {
            freshness: Some(freshness),
            ttl: Some(MINUTE.into()),
            max_memory: Some(crate::Size(1 << 20)),
            ..CacheConfig::default()
        };
        let options = NodeOptions {
            log: server.clone(),
            caches: [("value".into(), config)].into(),
            clock: Clock::from_fn(move || Duration::from_secs(timed.seconds.load(SeqCst))),
            audit_interval: None,
            ..NodeOptions::default()
        };
        let node = block_on(Node::start(options)).unwrap();
        let loader = move |_| {
            loaded.loads.fetch_add(1, SeqCst);
            std::future::ready(Ok::<_, Error>(loaded.value.load(SeqCst)))
        };
        let cache = node.cache("value").depends_on(["@value"]).loader(loader).build().unwrap();
        Self { server, node, cache }
    }

    fn commit(&self) -> u64 {
        let value = self.server.value.fetch_add(1, SeqCst) + 1;
        let tag = [Invalidation { tag: Tag::table("@value"), version: None }];
        block_on(self.server.append(&tag, &Origin::Application)).unwrap();
        self.server.committed.store(value, SeqCst);
        value
    }

    fn get(&self) -> u64 {
        block_on(self.cache.get(&0)).unwrap().unwrap()
    }

    /// Makes the node poll.
    fn read_strictly(&self) {
        let committed = self.server.committed.load(SeqCst);
        assert!(
            block_on(self.cache.read(&0).strict().into_future()).unwrap().into_value() >= Some(committed)
        );
    }

    /// Makes three writes while two threads read. Every read must reflect each write for which `promise`
    /// has returned.
    fn race(self, promise: impl Fn(&Self, u64) + Sync) {
        let read = || {
            let promised = self.server.promised.load(SeqCst);
            assert!(self.get() >= promised, "a read missed write {promised}");
        };
        read();
        thread::scope(|scope| {
            scope.spawn(|| (0..8).for_each(|_| read()));
            scope.spawn(|| (0..3).for_each(|_| (self.read_strictly(), read()).1));
            for _ in 0..3 {
                let value = self.commit();
                promise(&self, value);
                self.server.promised.store(value, SeqCst);
                read();
            }
        });
        block_on(self.node.shutdown());
    }
}

#[test]
fn a_strict_read_reflects_each_commit_and_no_barrier_is_left_waiting() {
    explore(SCHEDULES, || Scene::new(Freshness::Strict).race(|_, _| {}));
}

#[test]
fn a_local_logs_cursor_never_vouches_for_a_change_that_is_not_applied() {
    explore(SCHEDULES, || {
        Scene::on(Server { is_local: true, ..Server::default() }, Freshness::Strict).race(|_, _| {})
    });
}

#[test]
fn a_bounded_read_reflects_each_settled_write() {
    explore(SCHEDULES, || Scene::new(BOUNDED).race(|scene, _| drop(block_on(scene.node.settle()).unwrap())));
}

#[test]
fn a_bounded_read_reflects_its_token() {
    explore(SCHEDULES, || {
        Scene::new(BOUNDED).race(|scene, value| {
            let token = block_on(scene.node.token()).unwrap();
            assert_eq!(
                block_on(scene.cache.read(&0).after(token).into_future()).unwrap().into_value(),
                Some(value)
            );
            block_on(scene.node.settle()).unwrap();
        });
    });
}

#[test]
fn waiting_out_the_lease_is_as_good_as_a_settle_whether_the_node_is_expelled_or_not() {
    explore(SCHEDULES, || {
        Scene::new(BOUNDED).race(|scene, value| {
            scene.server.expelled.store(value == 2, SeqCst);
            scene.server.seconds.fetch_add(LEASE.as_secs(), SeqCst);
        });
    });
}

#[test]
fn a_ttl_cache_obeys_each_invalidation() {
    explore(SCHEDULES, || {
        let scene = Scene::new(Freshness::Ttl);
        scene.race(|scene, _| block_on(scene.cache.invalidate(&0)).unwrap());
    });
}

#[test]
fn reads_of_a_quiet_key_make_one_load() {
    explore(SCHEDULES, || {
        let scene = Scene::new(BOUNDED);
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| scene.get()))));
        assert_eq!(scene.server.loads.load(SeqCst), 1);
        block_on(scene.node.shutdown());
    });
}

#[test]
fn no_value_outlives_a_reload_that_redefines_it() {
    explore(SCHEDULES, || {
        let scene = Scene::new(BOUNDED);
        thread::scope(|scope| {
            (0..2).for_each(|_| drop(scope.spawn(|| (scene.get(), scene.get()))));
            scene.server.value.store(1, SeqCst);
            let config = CacheConfig { schema_version: Some(1), ..scene.cache.policy().config().clone() };
            block_on(scene.node.reload(&[("value".into(), config)].into())).unwrap();
            assert_eq!(scene.get(), 1);
        });
        assert_eq!(scene.get(), 1);
        block_on(scene.node.shutdown());
    });
}

/// A check remembers the step that it got to, so one that saw half of a step would vouch for the entry for good.
#[test]
fn a_check_during_a_step_never_hides_that_step() {
    explore(SCHEDULES, || {
        let (history, tag) = (History::default(), Tag::own("value", 1));
        history.apply(&Poll::default());
        let proof = Proof::new(
            Inputs::new(tag.id(), []),
            Provenance::FirstHand,
            Moment::NEVER,
            Duration::MAX,
            history.step(),
        );
        let change = Change { tag, columns: Columns::ALL, version: None, commits: 1..=1, at: None };
        thread::scope(|scope| {
            scope.spawn(|| (0..3).all(|_| proof.is_untouched(&history)));
            history.apply(&Poll {
                position: Position::after(0, 1),
                changes: vec![change],
                ..Poll::default()
            });
        });
        assert!(!proof.is_untouched(&history));
    });
}
