use freshline_core::Freshness::{self, Strict};
use freshline_core::Outcome::{HitCurrent, MissBuilt, StaleRebuilt};
use freshline_core::{Error, Load, Reason, Tag, Tier, limits};
use freshline_testkit::model::{Call, Condition, Faults, Select, Server, Table};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::fleet::*;
use crate::source::{MINUTE, count, millis};

#[tokio::test(start_paused = true)]
async fn strict_readers_and_batches_share_one_barrier_and_a_miss_needs_none() {
    let model = unshared().await;
    let member = Member::join(&model, Strict).await;
    let polls = || member.link.calls(Call::Poll);
    let (keys, before): (Vec<i64>, _) = ((1..=500).collect(), polls());
    member.notes.get_many(&keys).await.unwrap();
    // A query that has never run is given 16 keys, and each quick call makes the next one eight times as long.
    assert_eq!((polls() - before, member.link.calls(Call::Load)), (0, 3));
    member.notes.get_many(&keys).await.unwrap();
    assert_eq!(polls() - before, 1);
    join_all((0..100).map(|_| member.spawn_read())).await;
    assert_eq!((polls() - before, member.link.calls(Call::Load)), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_strict_read_does_not_share_a_poll_that_was_sent_before_it_began() {
    let model = unshared().await;
    let member = Member::warm(&model, Strict).await;
    let mut gate = member.link.hold_reply(Call::Poll);
    let early = member.spawn_read();
    gate.reached().await;
    model.database.set(Table::Notes, 1, 2);
    let late = member.spawn_read();
    sleep(millis(5)).await;
    gate.open();
    assert_eq!((early.await.unwrap(), late.await.unwrap()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_strict_read_leaves_a_load_that_a_commit_overtook_unheard() {
    let model = unshared().await;
    let member = Member::join(&model, Strict).await;
    let mut gate = member.link.hold_reply(Call::Load);
    let early = member.spawn_read();
    gate.reached().await;
    model.database.set(Table::Notes, 1, 2);
    assert_eq!(member.value().await, 2);
    gate.open();
    assert_eq!(early.await.unwrap(), 1);
    assert_eq!(member.read().await, (2, HitCurrent, Tier::Memory));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_an_entry_already_holds_or_does_not_read_keeps_it() {
    let model = unshared().await;
    let member = Member::join(&model, Strict).await;
    model.database.set(Table::Notes, 1, 2);
    assert_eq!(member.read().await, (2, MissBuilt, Tier::Source));
    model.database.update(Table::Notes, 1, |row| row.views += 1);
    assert_eq!(member.read().await, (2, HitCurrent, Tier::Memory));
}

#[tokio::test(start_paused = true)]
async fn with_the_database_down_nothing_is_answered_from_memory_past_the_promise() {
    let model = unshared().await;
    let (strict, bounded) = (Member::warm(&model, Strict).await, Member::warm(&model, BOUNDED).await);
    strict.link.set_all(Condition::Cut);
    bounded.link.set_all(Condition::Cut);
    let began = Instant::now();
    assert!(matches!(strict.notes.get(&1).await, Err(Error::Unavailable(_))));
    assert!(began.elapsed() < millis(20));
    assert_eq!(bounded.read().await.1, HitCurrent);
    sleep(LEASE).await;
    assert!(bounded.notes.get(&1).await.is_err(), "the lease limits a bound that is longer");
}

#[tokio::test(start_paused = true)]
async fn a_silent_log_delays_one_read_and_then_reads_go_to_the_source() {
    let model = unshared().await;
    let member = Member::warm(&model, Strict).await;
    member.link.set(Server::Log, Condition::Stalled);
    assert_eq!(member.read().await.1, StaleRebuilt);
    let began = Instant::now();
    assert_eq!(member.notes.read(&1).await.unwrap().reason(), Reason::Unproved);
    assert!(began.elapsed() < millis(20));
    member.link.set_all(Condition::Up);
    sleep(millis(100)).await;
    assert_eq!(member.read().await.1, HitCurrent);
}

#[tokio::test(start_paused = true)]
async fn a_short_bound_holds_between_polls_and_a_suspend_counts_against_it() {
    let model = unshared().await;
    let (short, long) = (Member::warm(&model, millis(50).into()).await, Member::warm(&model, BOUNDED).await);
    model.database.set(Table::Notes, 1, 2);
    sleep(millis(51)).await;
    assert_eq!((short.value().await, long.value().await), (2, 1));
    long.link.suspend(LEASE);
    assert_eq!(long.value().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_ttl_cache_ignores_the_databases_changes_and_obeys_invalidations() {
    let model = unshared().await;
    let (member, other) = (Member::warm(&model, Freshness::Ttl).await, Member::join(&model, Strict).await);
    model.database.set(Table::Notes, 1, 2);
    other.settle().await;
    assert_eq!(member.value().await, 1);
    other.node.invalidate([Tag::row("notes", "id", 1)]).await.unwrap();
    assert_eq!(member.value().await, 2);
}

#[tokio::test(start_paused = true)]
async fn while_a_trigger_is_missing_reads_go_to_the_source_with_an_alarm() {
    let model = unshared().await;
    let member = Member::warm(&model, Strict).await;
    model.database.set_trigger(Table::Notes, false);
    for value in 2..5 {
        model.database.set(Table::Notes, 1, value);
        assert_eq!(member.value().await, value);
    }
    assert_eq!(member.notes.read(&1).await.unwrap().reason(), Reason::Uncovered);
    assert!(!member.node.report().alarms.is_empty());
    model.database.set(Table::Notes, 1, 5);
    model.database.set_trigger(Table::Notes, true);
    sleep(LEASE).await;
    assert_eq!(member.value().await, 5);
    assert_eq!(member.read().await.1, HitCurrent);
}

#[tokio::test(start_paused = true)]
async fn on_a_trigger_log_a_loader_must_declare_something_that_the_log_proves() {
    let model = unshared().await;
    let member = Member::warm(&model, Freshness::Ttl).await;
    let builder = |name| member.node.cache::<i64, i64>(name).ttl(MINUTE);
    let constant = |_| async { Ok::<_, Error>(1) };
    let silent = builder("silent").loader(constant).build().unwrap();
    assert!(matches!(silent.get(&1).await, Err(Error::Config(why)) if why.contains("depends_on")));
    assert_eq!(
        builder("manual").depends_on([]).loader(constant).build().unwrap().get(&1).await.unwrap(),
        Some(1)
    );
    assert!(matches!(builder("typo").depends_on(["nots.id = $1"]).build(), Err(Error::Config(_))));

    let notes = member.notes.clone();
    let read_ttl_cache = move |_| async move { notes.get(&1).await.map(|_| 1) };
    let outer = builder("outer").depends_on([]).build().unwrap();
    assert!(matches!(outer.get_or_load(&1, read_ttl_cache).await, Err(Error::Config(_))));
}

#[tokio::test(start_paused = true)]
async fn a_bounded_inner_cache_is_read_as_of_the_outer_loads_start() {
    let model = unshared().await;
    let member = Member::warm(&model, BOUNDED).await;
    let (outer, notes) =
        (member.node.cache::<i64, i64>("outer").ttl(MINUTE).build().unwrap(), member.notes.clone());
    model.database.set(Table::Notes, 1, 2);
    let load = move |_| async move { notes.get(&1).await.map(|note| note.map(|note| note.value)) };
    assert_eq!(outer.get_or_load(&1, load).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_gives_a_version_from_before_a_known_commit_is_refused() {
    let model = unshared().await;
    let member = Member::join(&model, Strict).await;
    let settings = crate::source::config(serde_json::json!({"version_column": "version"}));
    let builder = member.node.cache::<i64, i64>("own").ttl(MINUTE).depends_on(["notes.id = $1"]);
    let cache = builder.config(settings).build().unwrap();
    let giving = |version: i64| {
        move |load: Load<i64>| async move {
            load.version(version);
            Ok::<_, Error>(version)
        }
    };
    model.database.set(Table::Notes, 1, 2);
    member.settle().await;
    sleep(LEASE).await;
    assert!(matches!(cache.get_or_load(&1, giving(1)).await, Err(Error::Unavailable(_))));
    assert_eq!(cache.get_or_load(&1, giving(2)).await.unwrap(), Some(2));
    assert_eq!(count(&member.node, "own", "loads"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_guard_is_asked_at_the_stricter_of_the_two_freshnesses() {
    for (guard, guarded, strict_read, admitted) in [
        (BOUNDED, BOUNDED, false, true),
        (BOUNDED, BOUNDED, true, false),
        (BOUNDED, Strict, false, false),
        (Strict, BOUNDED, false, false),
    ] {
        let model = unshared().await;
        model.database.put(Table::Members, freshline_testkit::model::Row::new(1, 5, 77));
        let mut list = Select::NotesOf.config(guarded);
        list.guard = Some("member($1, $viewer)".into());
        let node =
            model.link().start([("member", Select::Member.config(guard)), ("list", list)]).await.unwrap();
        let lists = node.query::<i64, freshline_core::Json>("list").unwrap();
        assert!(lists.read(&5).viewer(77).await.unwrap().value().is_some());
        model.database.delete(Table::Members, 1);
        let read = if strict_read { lists.read(&5).strict() } else { lists.read(&5) };
        assert_eq!(
            read.viewer(77).await.unwrap().value().is_some(),
            admitted,
            "{guard} {guarded} {strict_read}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_spans_the_return_of_a_learned_tags_trigger_is_not_served_later() {
    use freshline_core::backend::Log;

    let model = unshared().await;
    let member = Member::join(&model, BOUNDED).await;
    model.database.set_trigger(Table::Notes, false);
    member.settle().await;
    let link = member.link.clone();
    let loader = move |load: Load<i64>| {
        load.depends_on(Tag::row("notes", "id", 1));
        let link = link.clone();
        async move { link.read(|tables| tables.row(Table::Notes, 1).unwrap().value).await }
    };
    let cache =
        member.node.cache::<i64, i64>("own").ttl(MINUTE).freshness(BOUNDED).loader(loader).build().unwrap();
    let mut gate = member.link.hold_reply(Call::Load);
    let overtake = async {
        gate.reached().await;
        model.database.set(Table::Notes, 1, 2);
        member.settle().await;
        model.database.set_trigger(Table::Notes, true);
        // The log learns of the trigger from a poll that the node never applies.
        member.link.poll(None, None).await.unwrap();
        gate.open();
    };
    assert_eq!(tokio::join!(cache.get(&1), overtake).0.unwrap(), Some(1));
    assert_eq!(cache.get(&1).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_loaders_value_is_not_stored_while_a_declared_or_learned_tag_has_no_trigger() {
    for declared in [true, false] {
        let model = unshared().await;
        let member = Member::join(&model, Strict).await;
        let link = member.link.clone();
        let builder = member.node.cache::<i64, i64>("own").ttl(MINUTE);
        let cache = builder.depends_on(declared.then_some("notes.id = $1")).loader(move |load: Load<i64>| {
            load.depends_on(if declared { Tag::own("other", 1) } else { Tag::row("notes", "id", 1) });
            let link = link.clone();
            async move { link.read(|tables| tables.row(Table::Notes, 1).unwrap().value).await }
        });
        let cache = cache.build().unwrap();
        model.database.set_trigger(Table::Notes, false);
        sleep(LEASE).await;
        for value in 2..4 {
            model.database.set(Table::Notes, 1, value);
            assert_eq!(cache.get(&1).await.unwrap(), Some(value));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_with_too_many_dependencies_follows_their_whole_table() {
    for (rows, kept) in [(limits::DEPENDENCIES, true), (limits::DEPENDENCIES + 500, false)] {
        let model = unshared().await;
        let member = Member::join(&model, Strict).await;
        let cache =
            member.node.cache::<i64, i64>("own").ttl(MINUTE).loader(move |load: Load<i64>| async move {
                (0..rows).for_each(|id| load.depends_on(Tag::row("notes", "id", id)));
                Ok::<_, Error>(1)
            });
        let cache = cache.build().unwrap();
        cache.get(&1).await.unwrap();
        model.database.set(Table::Notes, -1, 1);
        assert_eq!(cache.read(&1).await.unwrap().outcome() == HitCurrent, kept);
    }
}

#[tokio::test(start_paused = true)]
async fn write_through_reaches_other_nodes_whatever_proves_the_cache() {
    for (freshness, tag) in
        [(BOUNDED, "notes.id = $1"), (BOUNDED, "@note = $1"), (Freshness::Ttl, "notes.id = $1")]
    {
        let model = unshared().await;
        let open = async || {
            let Member { link, node, .. } = Member::join(&model, Strict).await;
            let builder = node.cache::<i64, i64>("own").ttl(MINUTE).freshness(freshness).depends_on([tag]);
            let load = move |_| {
                let link = link.clone();
                async move { link.read(|tables| tables.row(Table::Notes, 1).unwrap().value).await }
            };
            let cache = builder.loader(load).build().unwrap();
            sleep(millis(50)).await;
            assert!(node.report().holds_lease, "a cache that code opens registers its node");
            cache.get(&1).await.unwrap();
            cache
        };
        let (writer, other) = (open().await, open().await);
        let write = async {
            model.database.set(Table::Notes, 1, 2);
            std::io::Result::Ok(())
        };
        writer.write_through(&1, write).await.unwrap();
        assert_eq!(
            (other.get(&1).await.unwrap(), writer.get(&1).await.unwrap()),
            (Some(2), Some(2)),
            "{tag}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_strict_readers_keeps_sharing_one_poll() {
    let member = Member::warm(&unshared().await, Strict).await;
    member.link.set_faults(Faults { request_delay: 0..=0, reply_delay: 0..=0, ..Faults::default() });
    member.read().await;
    let before = member.link.calls(Call::Poll);
    let read_often = |member: Member, steps_between: usize| async move {
        for _ in 0..20 {
            member.read().await;
            for _ in 0..steps_between {
                tokio::spawn(async {}).await.unwrap();
            }
        }
    };
    join_all((0..300).map(|reader| tokio::spawn(read_often(member.clone(), reader % 4)))).await;
    let polls = member.link.calls(Call::Poll) - before;
    assert!(polls <= 25, "{polls} polls");
}

#[tokio::test(start_paused = true)]
async fn with_no_trigger_a_read_takes_no_load_that_began_before_it() {
    let model = unshared().await;
    let member = Member::join(&model, BOUNDED).await;
    let mut gate = member.link.hold_reply(Call::Load);
    model.database.set_trigger(Table::Notes, false);
    member.settle().await;
    let early = member.spawn_read();
    gate.reached().await;
    model.database.set(Table::Notes, 1, 2);
    let late = member.spawn_read();
    sleep(millis(10)).await;
    gate.open();
    assert_eq!((early.await.unwrap(), late.await.unwrap()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_hits_age_runs_from_its_last_proof() {
    let member = Member::warm(&unshared().await, BOUNDED).await;
    assert_eq!(member.notes.read(&1).strict().await.unwrap().age(), millis(0));
    sleep(millis(100)).await;
    assert!((millis(100)..millis(110)).contains(&member.notes.read(&1).await.unwrap().age()));
}
