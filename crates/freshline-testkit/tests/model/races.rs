//! Races that are too narrow for the quick seeds to be sure of, each forced with gates.

use std::time::Duration;

use freshline_core::backend::{NodeId, Registry};
use freshline_core::{Answer, Cache, CacheConfig, Error, Freshness, Load, Node, Outcome, Tier};
use freshline_testkit::model::{Call, Condition, Faults, Link, Model, Row, Select, Server, Settings, Table};
use tokio::time::{Instant, sleep};

const LEASE: Duration = Duration::from_secs(2);
const MINUTE: Duration = Duration::from_secs(60);
const BOUNDED: Freshness = Freshness::Bounded(MINUTE);

async fn idle(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

/// A database in which note 1 has the value 100.
fn model(settings: Settings) -> Model {
    let model = Model::new(settings);
    model.database.set(Table::Notes, 1, 100);
    model
}

struct Peer {
    link: Link,
    node: Node,
    notes: Cache<i64, Row>,
}

impl Peer {
    async fn start(model: &Model, freshness: Freshness) -> Self {
        Self::on(model.link(), freshness).await
    }

    async fn on(link: Link, freshness: Freshness) -> Self {
        let node = link.start([("note", Select::Note.config(freshness))]).await.unwrap();
        Self { notes: node.query("note").unwrap(), link, node }
    }

    async fn value(&self) -> Option<i64> {
        self.notes.get(&1).await.unwrap().map(|row| row.value)
    }

    /// A cache of notes' values by a loader that gives their versions, and makes conditional requests.
    fn by_hand(&self, name: &str, config: CacheConfig) -> Cache<i64, i64> {
        let link = self.link.clone();
        let loader = move |load: Load<i64>| {
            let link = link.clone();
            async move {
                let row = link.read(|tables| tables.row(Table::Notes, *load.key())).await?.unwrap();
                load.version(row.version);
                let same = load.previous_version() == Some(&row.version.into());
                Ok::<_, Error>(if same { Answer::NotModified } else { row.value.into() })
            }
        };
        self.node
            .cache(name)
            .ttl(MINUTE)
            .depends_on(["notes.id = $1"])
            .config(config)
            .loader(loader)
            .build()
            .unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_hand_value_that_a_reload_overtakes_is_not_served_under_the_new_definition() {
    for (replica, call) in [(false, Call::Get), (true, Call::LoadReplica)] {
        let model = model(Settings { replica, shared: !replica, ..Settings::default() });
        model.database.update(Table::Notes, 1, |row| row.visible = false);
        let (first, second) = (Peer::start(&model, BOUNDED).await, Peer::start(&model, BOUNDED).await);
        idle(500).await;
        assert_eq!(first.value().await, Some(100));
        let mut gate = second.link.hold_reply(call);
        let reload = async {
            gate.reached().await;
            let hiding =
                CacheConfig { visible_column: Some("visible".into()), ..Select::Note.config(BOUNDED) };
            second.node.reload(&[("note".into(), hiding)].into()).await.unwrap();
            gate.open();
        };
        tokio::join!(second.value(), reload);
        assert_eq!(second.notes.read(&1).await.unwrap().outcome(), Outcome::NotVisible);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_reflects_each_of_its_tokens() {
    let model = model(Settings::default());
    let peer = Peer::start(&model, BOUNDED).await;
    let older = peer.node.settle().await.unwrap();
    peer.value().await;
    model.database.set(Table::Notes, 1, 200);
    let newer = peer.node.token().await.unwrap();
    assert_eq!(peer.notes.read(&1).after(newer).after(older).await.unwrap().value().unwrap().value, 200);
}

#[tokio::test(start_paused = true)]
async fn a_longer_ttl_inside_a_loader_does_not_stretch_the_outer_one() {
    let model = model(Settings::default());
    let peer = Peer::start(&model, Freshness::Ttl).await;
    peer.value().await;
    model.database.set(Table::Notes, 1, 200);
    idle(2000).await;
    let notes = peer.notes.clone();
    let outer = peer.node.cache::<i64, Row>("outer").freshness(Freshness::Ttl).ttl(Duration::from_secs(1));
    let row = outer.build().unwrap().get_or_load(&1, |_| async move { notes.get(&1).await }).await.unwrap();
    assert_eq!(row.unwrap().value, 200);
}

#[tokio::test(start_paused = true)]
async fn a_row_made_anew_at_the_same_version_is_not_called_not_modified() {
    let model = model(Settings::default());
    let cache = Peer::start(&model, BOUNDED).await.by_hand("values", CacheConfig::default());
    assert_eq!(cache.get(&1).await.unwrap(), Some(100));
    model.database.begin().delete(Table::Notes, 1).set(Table::Notes, 1, 200).commit();
    assert_eq!(cache.get(&1).await.unwrap(), Some(200));
}

#[tokio::test(start_paused = true)]
async fn a_version_from_before_a_restart_is_not_held_against_a_loader() {
    let model = model(Settings::default());
    let versioned = CacheConfig { version_column: Some("version".into()), ..CacheConfig::default() };
    let cache = Peer::start(&model, BOUNDED).await.by_hand("values", versioned);
    for (value, version) in [(200, 9), (200, 1), (300, 2)] {
        model.database.update(Table::Notes, 1, move |row| (row.value, row.version) = (value, version));
        idle(200).await;
        assert_eq!(cache.get(&1).await.unwrap(), Some(value));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_holds_up_one_settle_and_not_one_on_each_node() {
    let model = model(Settings::default());
    let (first, second) = (Peer::start(&model, BOUNDED).await, Peer::start(&model, BOUNDED).await);
    model.link().register(NodeId(7)).await.unwrap();
    first.node.settle().await.unwrap();
    sleep(LEASE + Duration::from_millis(300)).await;
    let began = Instant::now();
    second.node.settle().await.unwrap();
    assert!(began.elapsed() < LEASE / 10);
}

/// Whoever expelled the row will delete it, although the failover has made it look live again.
#[tokio::test(start_paused = true)]
async fn a_registration_from_before_a_failover_gives_no_lease_after_it() {
    let model = model(Settings::default());
    let link = model.link();
    let mut gate = link.hold_reply(Call::Register);
    let fail_over = async {
        gate.reached().await;
        model.database.crash();
        gate.open();
        model.database.members()[0].id
    };
    let (peer, old) = tokio::join!(Peer::on(link.clone(), BOUNDED), fail_over);
    idle(500).await;
    let report = peer.node.report();
    assert!(report.holds_lease && report.member != Some(old.to_string()));
}

#[tokio::test(start_paused = true)]
async fn a_node_holds_its_lease_and_hits_without_a_poll_once_it_has_started() {
    let peer = Peer::start(&model(Settings::default()), BOUNDED).await;
    peer.value().await;
    peer.link.set_all(Condition::Cut);
    assert_eq!(peer.notes.read(&1).await.unwrap().tier(), Tier::Memory);
}

/// Rounds that only signals can end would wait out the lease.
#[tokio::test(start_paused = true)]
async fn polling_alone_settles_well_within_the_lease() {
    let model = model(Settings::default());
    let peers = [Peer::start(&model, BOUNDED).await, Peer::start(&model, BOUNDED).await];
    peers.iter().for_each(|peer| peer.link.set_faults(Faults { lost_signals: 1.0, ..Faults::default() }));
    model.database.set(Table::Notes, 1, 200);
    let began = Instant::now();
    peers[0].node.settle().await.unwrap();
    assert!(began.elapsed() < LEASE / 4);
}

/// The node was expelled while it was silent, took a lease again, and then the expeller's delete arrived.
#[tokio::test(start_paused = true)]
async fn deleting_an_expelled_row_never_removes_the_node_that_came_back() {
    let model = model(Settings::default());
    let (writer, reader) = (Peer::start(&model, Freshness::Strict).await, Peer::start(&model, BOUNDED).await);
    reader.link.set(Server::Log, Condition::Cut);
    writer.node.settle().await.unwrap();
    let mut delete = writer.link.hold_request(Call::Deregister);
    reader.link.set(Server::Log, Condition::Up);
    delete.reached().await;
    assert_eq!(reader.value().await, Some(100));
    reader.link.set(Server::Log, Condition::Cut);
    delete.open();
    idle(10).await;
    model.database.set(Table::Notes, 1, 200);
    writer.node.settle().await.unwrap();
    assert_eq!(reader.value().await, Some(200));
}

/// The node renewed its lease just before another's expulsion of it arrived.
#[tokio::test(start_paused = true)]
async fn a_settle_waits_for_an_expelled_node_that_may_not_know_yet() {
    let model = model(Settings::default());
    let (writer, reader) = (Peer::start(&model, Freshness::Strict).await, Peer::start(&model, BOUNDED).await);
    assert_eq!(reader.value().await, Some(100));
    reader.link.set(Server::Log, Condition::Cut);
    model.link().expel(&[model.database.members()[0].id]).await.unwrap();
    model.database.set(Table::Notes, 1, 200);
    writer.node.settle().await.unwrap();
    assert_eq!(reader.value().await, Some(200));
}

/// Ids start again lower, so the old epoch's order is past the new one's.
#[tokio::test(start_paused = true)]
async fn an_acknowledgement_from_another_epoch_does_not_count() {
    let model = model(Settings::default());
    let (writer, reader) = (Peer::start(&model, Freshness::Strict).await, Peer::start(&model, BOUNDED).await);
    assert_eq!(reader.value().await, Some(100));
    reader.link.set(Server::Log, Condition::Cut);
    let (now, member) = (model.database.position(), model.database.members()[0].id);
    let foreign = freshline_core::backend::Position::after(now.epoch ^ 1, now.horizon + 1000);
    model.link().acknowledge(member, &foreign).await.unwrap();
    model.database.set(Table::Notes, 1, 200);
    writer.node.settle().await.unwrap();
    assert_eq!(reader.value().await, Some(200));
}

#[tokio::test(start_paused = true)]
async fn a_settle_outlasts_a_node_whose_registration_a_failover_lost() {
    let model = model(Settings::default());
    let (writer, before) = (Peer::start(&model, Freshness::Strict).await, model.database.dump());
    let reader = Peer::start(&model, BOUNDED).await;
    assert_eq!(reader.value().await, Some(100));
    reader.link.set(Server::Log, Condition::Cut);
    model.database.restore(&before);
    model.database.set(Table::Notes, 1, 200);
    writer.node.settle().await.unwrap();
    assert_eq!(reader.value().await, Some(200));
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_versions_that_the_node_has_not_heard_of_fails_no_load() {
    let model = model(Settings::default());
    let versioned = CacheConfig { version_column: Some("version".into()), ..CacheConfig::default() };
    let cache = Peer::start(&model, BOUNDED).await.by_hand("values", versioned);
    model.database.set(Table::Notes, 1, 200);
    idle(200).await;
    model.database.begin().delete(Table::Notes, 1).set(Table::Notes, 1, 300).commit();
    assert_eq!(cache.get(&1).await.unwrap(), Some(300));
}

#[tokio::test(start_paused = true)]
async fn a_settle_does_not_join_a_round_that_read_its_position_earlier() {
    let model = model(Settings::default());
    let (writer, reader) = (Peer::start(&model, Freshness::Strict).await, Peer::start(&model, BOUNDED).await);
    assert_eq!(reader.value().await, Some(100));
    idle(150).await;
    let mut gate = writer.link.hold_reply(Call::Membership);
    let second = async {
        gate.reached().await;
        // The reader can acknowledge the first round with no poll.
        model.database.set(Table::Notes, 1, 200);
        gate.open();
        writer.node.settle().await.unwrap();
        reader.value().await
    };
    assert_eq!(tokio::join!(writer.node.settle(), second).1, Some(200));
}

#[tokio::test(start_paused = true)]
async fn a_replica_load_during_which_a_trigger_goes_missing_is_not_stored() {
    let model = model(Settings { replica: true, ..Settings::default() });
    let peer = Peer::start(&model, BOUNDED).await;
    let mut gate = peer.link.hold_request(Call::LoadReplica);
    let drop_trigger = async {
        gate.reached().await;
        model.database.set_trigger(Table::Notes, false);
        idle(500).await;
        gate.open();
    };
    tokio::join!(peer.value(), drop_trigger);
    model.database.set(Table::Notes, 1, 200);
    peer.node.settle().await.unwrap();
    assert_eq!(peer.value().await, Some(200));
}
