//! Values from the shared tier and from a replica.

use freshline_core::Freshness::{self, Strict};
use freshline_core::Outcome::{HitCurrent, MissBuilt, StaleRebuilt};
use freshline_core::{Error, Tier};
use freshline_testkit::model::{Call, Condition, Model, Row, Select, Server, Settings, Table};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::fleet::*;
use crate::source::{MINUTE, count, millis};

async fn shared() -> Model {
    model(Settings::default()).await
}

#[tokio::test(start_paused = true)]
async fn a_new_node_starts_warm_and_a_restored_entry_never_passes_a_change() {
    let model = shared().await;
    sleep(millis(10)).await;
    let first = Member::warm(&model, Strict).await;
    assert_eq!(Member::join(&model, Strict).await.read().await, (1, HitCurrent, Tier::Shared));
    let (dump, behind) = (model.tier.dump(), Member::join(&model, Strict).await);
    model.database.set(Table::Notes, 1, 2);
    assert_eq!(behind.read().await, (2, StaleRebuilt, Tier::Source));
    for member in [first, Member::join(&model, Strict).await, Member::join(&model, BOUNDED).await] {
        model.tier.restore(&dump);
        assert_eq!(member.value().await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_overtakes_a_copy_from_the_tier_is_not_lost() {
    let model = shared().await;
    let (writer, reader) = (Member::warm(&model, BOUNDED).await, Member::join(&model, BOUNDED).await);
    let mut gate = reader.link.hold_reply(Call::Get);
    let copying = reader.spawn_read();
    gate.reached().await;
    model.database.set(Table::Notes, 1, 2);
    writer.settle().await;
    gate.open();
    copying.await.unwrap();
    assert_eq!(reader.value().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_loads_a_key_once_and_its_waiters_are_woken() {
    let model = shared().await;
    let members = join_all([0; 3].map(|_| Member::join(&model, Strict))).await;
    let mut gate = members[0].link.hold_reply(Call::Load);
    let mut reads = vec![members[0].spawn_read()];
    gate.reached().await;
    reads.extend(members.iter().flat_map(|member| (0..100).map(|_| member.spawn_read())));
    sleep(millis(3000)).await;
    gate.open();
    assert!(join_all(reads).await.into_iter().all(|read| read.unwrap() == 1));
    let calls = |call| members.iter().map(|member| member.link.calls(call)).sum::<usize>();
    assert_eq!((calls(Call::Load), calls(Call::Wait), calls(Call::Claim)), (1, 2, 5));
    sleep(millis(10)).await;
    assert!(model.tier.locks().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failed_load_frees_its_lock_and_a_dead_holder_is_waited_out() {
    for (dies, most) in [(false, millis(100)), (true, millis(10_100))] {
        let model = shared().await;
        let (holder, waiter) = (Member::join(&model, Strict).await, Member::join(&model, Strict).await);
        let (mut gate, notes) = (holder.link.hold_reply(Call::Load), holder.notes.clone());
        tokio::spawn(async move { notes.get(&1).await });
        gate.reached().await;
        let (waiting, began) = (waiter.spawn_read(), Instant::now());
        sleep(millis(20)).await;
        if dies {
            holder.link.set_all(Condition::Stalled);
        }
        gate.fail();
        assert_eq!(waiting.await.unwrap(), 1);
        assert!(began.elapsed() < most);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_of_an_old_version_never_replaces_a_newer_shared_entry() {
    let model = shared().await;
    let slow = Member::join(&model, Strict).await;
    let mut gate = slow.link.hold_request(Call::Finish);
    let old = slow.spawn_read();
    gate.reached().await;
    model.database.set(Table::Notes, 1, 2);
    model.tier.flush();
    assert_eq!(Member::join(&model, Strict).await.value().await, 2);
    gate.open();
    assert_eq!(old.await.unwrap(), 1);
    assert_eq!(Member::join(&model, Strict).await.read().await, (2, HitCurrent, Tier::Shared));
}

#[tokio::test(start_paused = true)]
async fn neither_a_copy_in_memory_nor_a_late_write_outlives_the_ttl() {
    let model = shared().await;
    let (loader, copier) =
        (Member::join(&model, Freshness::Ttl).await, Member::join(&model, Freshness::Ttl).await);
    let (late_write, began) = (loader.link.hold_request(Call::Finish), Instant::now());
    loader.read().await;
    model.database.set(Table::Notes, 1, 2);
    sleep(MINUTE / 2).await;
    late_write.open();
    sleep(MINUTE / 4).await;
    assert_eq!(copier.read().await, (1, HitCurrent, Tier::Shared));
    tokio::time::sleep_until(began + MINUTE + millis(10)).await;
    assert_eq!(copier.read().await, (2, StaleRebuilt, Tier::Source));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_caches_entry_is_not_taken_by_a_strict_cache_or_a_strict_read() {
    let model = shared().await;
    Member::warm(&model, Freshness::Ttl).await;
    model.database.set(Table::Notes, 1, 2);
    assert_eq!(Member::join(&model, Strict).await.value().await, 2);
    let other = Member::join(&model, Freshness::Ttl).await;
    assert_eq!(other.notes.read(&1).strict().await.unwrap().value().unwrap().value, 2);
}

#[tokio::test(start_paused = true)]
async fn with_no_log_a_shared_entry_is_probed_before_it_is_served() {
    let model = shared().await;
    model.database.set(Table::Items, 1, 1);
    let read = async || {
        let node = model.link().start([("item", Select::Item.config(BOUNDED))]).await.unwrap();
        let read = node.query::<i64, Row>("item").unwrap().read(&1).await.unwrap();
        (read.value().unwrap().value, read.tier())
    };
    assert_eq!([read().await, read().await], [(1, Tier::Source), (1, Tier::Shared)]);
    model.database.set(Table::Items, 1, 2);
    assert_eq!(read().await, (2, Tier::Source));
}

#[tokio::test(start_paused = true)]
async fn a_truncated_entry_or_another_keys_is_a_counted_miss() {
    let model = shared().await;
    model.database.set(Table::Notes, 2, 22);
    Member::join(&model, Strict).await.notes.warm(&[1, 2]).await.unwrap();
    let mut entries = model.tier.entries();
    entries.sort();
    let [(key, own, _), (_, other, _)] = &entries[..] else { panic!("{entries:?}") };
    for bytes in [own.slice(..own.len() - 1), other.clone(), "\x01another format".into()] {
        model.tier.overwrite(key, bytes);
        let member = Member::join(&model, Strict).await;
        assert_eq!(member.read().await, (1, MissBuilt, Tier::Source));
        assert!(count(&member.node, "note", "shared-unreadable") > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_value_stays_out_of_the_tier_even_inside_another() {
    let model = shared().await;
    let private = freshline_core::CacheConfig { shared: Some(false), ..Select::Note.config(Strict) };
    let node = model.link().start([("note", private)]).await.unwrap();
    let notes = node.query::<i64, Row>("note").unwrap();
    let page = node.cache::<i64, Row>("page").ttl(MINUTE).depends_on([]).build().unwrap();
    page.get_or_load(&1, move |_| async move { notes.get(&1).await }).await.unwrap();
    assert!(model.tier.entries().is_empty());
    page.get_or_load(&2, |_| async { Ok::<_, Error>(Row::new(2, 2, 2)) }).await.unwrap();
    assert_eq!(model.tier.entries().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_silent_tier_delays_a_few_reads_then_none_and_comes_back_by_itself() {
    let model = shared().await;
    let member = Member::join(&model, Strict).await;
    member.link.set(Server::Tier, Condition::Stalled);
    let mut delayed = 0;
    for key in 100..400 {
        let began = Instant::now();
        member.notes.get(&key).await.unwrap();
        delayed += usize::from(began.elapsed() > millis(20));
        sleep(millis(20)).await;
    }
    assert_eq!((delayed, member.node.report().shared_up), (3, Some(false)));
    member.link.set_all(Condition::Up);
    for key in 400..500 {
        member.notes.get(&key).await.unwrap();
        sleep(millis(20)).await;
    }
    assert!(!model.tier.entries().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_replica_serves_loads_until_it_is_behind_on_that_row() {
    let model = model(Settings { replica: true, shared: false, ..Settings::default() }).await;
    model.database.set(Table::Notes, 2, 22);
    let member = Member::join(&model, Strict).await;
    sleep(LEASE).await;
    assert_eq!((member.value().await, member.link.calls(Call::Load)), (1, 0));
    model.database.pause_replica();
    model.database.set(Table::Notes, 1, 2);
    let unheard = Member::join(&model, Strict).await;
    model.database.set(Table::Notes, 1, 3);
    assert_eq!((member.value().await, unheard.value().await), (3, 3));
    assert_eq!(member.notes.get(&2).await.unwrap().unwrap().value, 22);
    assert_eq!((count(&member.node, "note", "replica-loads"), member.link.calls(Call::Load)), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_loader_does_not_wait_long_for_another_nodes_lock() {
    for joins_a_waiting_read in [false, true] {
        let model = shared().await;
        let (holder, waiter) = (Member::join(&model, Strict).await, Member::join(&model, Strict).await);
        let mut gate = holder.link.hold_request(Call::Load);
        holder.spawn_read();
        gate.reached().await;
        if joins_a_waiting_read {
            waiter.spawn_read();
            sleep(millis(20)).await;
        }
        let (notes, began) = (waiter.notes.clone(), Instant::now());
        let page = waiter.node.cache::<i64, Row>("page").ttl(MINUTE).build().unwrap();
        let row = page.get_or_load(&1, move |_| async move { notes.get(&1).await }).await.unwrap();
        assert_eq!(row.unwrap().value, 1);
        assert!((millis(100)..millis(200)).contains(&began.elapsed()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_bypass_and_a_private_cache_never_ask_the_tier() {
    let model = shared().await;
    let member = Member::join(&model, Strict).await;
    member.notes.read(&1).bypass().await.unwrap();
    let private = freshline_core::CacheConfig { shared: Some(false), ..Default::default() };
    let page =
        member.node.cache::<i64, i64>("page").config(private).ttl(MINUTE).depends_on([]).build().unwrap();
    page.get_or_load(&1, |_| async { Ok::<_, Error>(1) }).await.unwrap();
    member.node.audit(10).await;
    assert_eq!(member.link.calls(Call::Get), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hidden_record_leaves_the_tier_even_if_its_load_was_overtaken() {
    let model = shared().await;
    let hiding =
        freshline_core::CacheConfig { visible_column: Some("visible".into()), ..Select::Note.config(Strict) };
    let link = model.link();
    let node = link.start([("note", hiding)]).await.unwrap();
    let notes = node.query::<i64, Row>("note").unwrap();
    notes.get(&1).await.unwrap();
    assert_eq!((model.tier.entries().len(), link.calls(Call::Remove)), (1, 0));
    model.database.update(Table::Notes, 1, |row| row.visible = false);
    let mut gate = link.hold_reply(Call::Load);
    let overtake = async {
        gate.reached().await;
        notes.invalidate(&1).await.unwrap();
        gate.open();
    };
    assert_eq!(tokio::join!(notes.get(&1), overtake).0.unwrap(), None);
    assert!(model.tier.entries().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refresh_takes_a_shared_entry_only_if_another_node_has_renewed_it() {
    let model = shared().await;
    let open = async || {
        let ahead = Some((MINUTE / 4).into());
        let config = freshline_core::CacheConfig { refresh_ahead: ahead, ..Select::Note.config(Strict) };
        let link = model.link();
        (link.start([("note", config)]).await.unwrap().query::<i64, Row>("note").unwrap(), link)
    };
    let nodes = [open().await, open().await];
    for pause in [millis(0), MINUTE - millis(10_000)] {
        sleep(pause).await;
        for (notes, _) in &nodes {
            notes.get(&1).await.unwrap();
            sleep(millis(100)).await;
        }
    }
    assert_eq!(nodes.map(|(_, link)| link.calls(Call::Load)), [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn long_keys_and_keys_with_a_nul_are_digests_in_the_tier() {
    let model = shared().await;
    let member = Member::join(&model, Strict).await;
    let pages = member.node.cache::<String, i64>("page").ttl(MINUTE).depends_on([]).build().unwrap();
    for key in ["k".repeat(200), "k".repeat(5000), "k\0".into()] {
        pages.get_or_load(&key, |_| async { Ok::<_, Error>(1) }).await.unwrap();
    }
    let digests = model.tier.entries().iter().filter(|(key, ..)| key.contains(":%S")).count();
    assert_eq!((model.tier.entries().len(), digests), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn what_a_node_starts_with_from_the_tier_is_audited_at_once() {
    let model = shared().await;
    let start = async |value: i64| {
        let options = model.link().options([]);
        let node = freshline_core::NodeOptions { audit_interval: Some(MINUTE), ..options };
        let node = freshline_core::Node::start(node).await.unwrap();
        let builder =
            node.cache::<i64, i64>("page").config(crate::source::config(serde_json::json!({"warm": [1]})));
        let pages = builder.ttl(MINUTE).depends_on([]).loader(move |_| async move { Ok::<_, Error>(value) });
        let pages = pages.build().unwrap();
        sleep(millis(2000)).await;
        (count(&node, "page", "audited"), pages.get(&1).await.unwrap())
    };
    assert_eq!([start(1).await, start(2).await], [(0, Some(1)), (2, Some(2))]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_refused_the_old_entry_takes_the_one_that_it_waited_for() {
    let model = shared().await;
    let (loader, waiter) = (Member::warm(&model, Strict).await, Member::join(&model, Strict).await);
    model.database.set(Table::Notes, 1, 2);
    let mut gate = loader.link.hold_reply(Call::Load);
    loader.spawn_read();
    gate.reached().await;
    let waiting = waiter.spawn_read();
    sleep(millis(50)).await;
    gate.open();
    assert_eq!((waiting.await.unwrap(), waiter.link.calls(Call::Load)), (2, 0));
    assert_eq!(count(&waiter.node, "note", "shared-stale"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_the_tier_keeps_past_its_life_is_refused() {
    let model = shared().await;
    let short = freshline_core::CacheConfig { ttl: Some((MINUTE / 6).into()), ..Select::Note.config(Strict) };
    let node = model.link().start([("note", short)]).await.unwrap();
    node.query::<i64, Row>("note").unwrap().get(&1).await.unwrap();
    sleep(millis(10)).await;
    let (key, short_lived, _) = model.tier.entries().remove(0);
    model.tier.flush();
    Member::warm(&model, Strict).await;
    sleep(millis(10)).await;
    model.tier.overwrite(&key, short_lived);
    assert_eq!(Member::join(&model, Strict).await.read().await.2, Tier::Source);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_three_nodes_read_before_they_have_heard_of_its_write_is_loaded_once() {
    for freshness in [Strict, BOUNDED] {
        let model = shared().await;
        let members = join_all([0; 3].map(|_| Member::join(&model, freshness))).await;
        model.database.set(Table::Notes, 1, 2);
        let mut gate = members[0].link.hold_reply(Call::Load);
        let mut reads = vec![members[0].spawn_read()];
        gate.reached().await;
        for _ in 0..10 {
            reads.extend(members.iter().map(Member::spawn_read));
            sleep(millis(100)).await;
        }
        gate.open();
        assert!(join_all(reads).await.into_iter().all(|read| read.unwrap() == 2));
        assert_eq!(members.iter().map(|member| member.link.calls(Call::Load)).sum::<usize>(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_between_the_start_of_a_job_and_its_load_still_voids_the_value() {
    let model = shared().await;
    model.database.update(Table::Notes, 1, |row| row.visible = false);
    let member = Member::join(&model, Strict).await;
    let (mut gate, reading) = (member.link.hold_reply(Call::Claim), member.spawn_read());
    gate.reached().await;
    let hiding =
        freshline_core::CacheConfig { visible_column: Some("visible".into()), ..Select::Note.config(Strict) };
    member.node.reload(&[("note".to_owned(), hiding)].into()).await.unwrap();
    gate.open();
    reading.await.unwrap();
    assert_eq!(member.notes.get(&1).await.unwrap(), None);
}
