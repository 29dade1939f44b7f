use freshline_core::Outcome::HitCurrent;
use freshline_core::{Error, Freshness, Tier, Token};
use freshline_testkit::model::{Call, Condition, Faults, Server, Table};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::fleet::*;
use crate::source::millis;

#[tokio::test(start_paused = true)]
async fn after_a_settle_every_node_has_the_write_by_signals_or_by_polling_alone() {
    for (lost_signals, most) in [(0.0, millis(20)), (1.0, LEASE / 3)] {
        let model = unshared().await;
        let members = join_all([0; 3].map(|_| Member::warm(&model, BOUNDED))).await;
        members
            .iter()
            .for_each(|member| member.link.set_faults(Faults { lost_signals, ..Faults::default() }));
        for value in 2..6 {
            model.database.set(Table::Notes, 1, value);
            assert_eq!(members[1].value().await, value - 1, "without a settle, a bounded read may be old");
            assert!(members[0].settle().await < most);
            for member in &members {
                assert_eq!(member.value().await, value);
                assert_eq!(member.read().await, (value, HitCurrent, Tier::Memory));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_answers_a_settle_in_the_registry_unless_that_is_slow() {
    for (size, roll_delay, stored) in [(12, 1, false), (16, 1, true), (16, 5, false)] {
        let model = unshared().await;
        let members = join_all((0..size).map(|_| Member::warm(&model, BOUNDED))).await;
        members[0].link.set_faults(Faults { reply_delay: roll_delay..=roll_delay, ..Faults::default() });
        let calls = |call| members[1..].iter().map(|member| member.link.calls(call)).sum::<usize>();
        let before = calls(Call::Acknowledge);
        for value in 2..4 {
            model.database.set(Table::Notes, 1, value);
            assert!(members[0].settle().await < millis(30));
            assert!(join_all(members.iter().map(Member::value)).await.iter().all(|read| *read == value));
        }
        let answers = (calls(Call::Acknowledge) - before, calls(Call::Signal));
        assert_eq!(answers, if stored { (2 * (size - 1), 0) } else { (0, 2 * (size - 1)) }, "{size} nodes");
        assert_eq!(members[0].link.calls(Call::Append), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_after_a_poll_was_sent_does_not_outlive_a_write_which_that_poll_saw() {
    let model = unshared().await;
    let (writer, reader) =
        (Member::join(&model, Freshness::Strict).await, Member::join(&model, BOUNDED).await);
    let mut gate = reader.link.hold_request(Call::Poll);
    gate.reached().await;
    assert_eq!(reader.value().await, 1);
    model.database.set(Table::Notes, 1, 2);
    gate.open();
    sleep(millis(5)).await;
    let polls = reader.link.calls(Call::Poll);
    writer.settle().await;
    assert_eq!(reader.link.calls(Call::Poll), polls, "the held poll is the one that was acknowledged");
    assert_eq!(reader.value().await, 2);
}

#[tokio::test(start_paused = true)]
async fn settles_share_a_round_but_never_one_that_is_running() {
    let model = unshared().await;
    let (writer, reader) =
        (Member::join(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    let mut gate = writer.link.hold_reply(Call::Membership);
    let first = writer.spawn_settle();
    gate.reached().await;
    model.database.set(Table::Notes, 1, 2);
    let later: Vec<_> = (0..20).map(|_| writer.spawn_settle()).collect();
    sleep(millis(1)).await;
    gate.open();
    join_all(later.into_iter().chain([first])).await;
    assert_eq!((reader.value().await, writer.link.calls(Call::Membership)), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_holds_settles_for_two_leases_and_serves_nothing_old() {
    let model = unshared().await;
    let (writer, silent) = (Member::warm(&model, BOUNDED).await, Member::warm(&model, BOUNDED).await);
    let old_id = silent.node.report().member;
    silent.link.set(Server::Log, Condition::Stalled);
    let mut waits = Vec::new();
    for value in 2..5 {
        model.database.set(Table::Notes, 1, value);
        waits.push(writer.settle().await);
    }
    assert!(waits[..2].iter().all(|wait| (LEASE..LEASE + millis(500)).contains(wait)), "{waits:?}");
    assert!(waits[2] < millis(20) && model.database.members().len() == 1);
    assert_eq!(silent.value().await, 4);

    silent.link.set_all(Condition::Up);
    sleep(LEASE).await;
    let report = silent.node.report();
    assert!(report.holds_lease && report.member != old_id, "it registers again under a new id");
    model.database.set(Table::Notes, 1, 5);
    assert!(writer.settle().await < millis(20));
    assert_eq!(silent.value().await, 5);
}

#[tokio::test(start_paused = true)]
async fn an_expelled_node_that_does_not_know_it_yet_is_still_waited_for() {
    let model = unshared().await;
    let (writer, deaf) = (Member::join(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    // It polls, so it keeps its lease, and none of its acknowledgements arrives.
    deaf.link.set_faults(Faults { lost_signals: 1.0, ..Faults::default() });
    let _held = deaf.link.hold_request(Call::Acknowledge);
    let mut expelling = writer.link.hold_request(Call::Expel);
    model.database.set(Table::Notes, 2, 1);
    let first = writer.spawn_settle();
    expelling.reached().await;
    assert_eq!(deaf.notes.read(&1).strict().await.unwrap().outcome(), HitCurrent);
    let _unanswered = deaf.link.hold_request(Call::Poll);
    expelling.open();
    first.await.unwrap();
    assert!(model.database.members()[0].expelled && deaf.node.report().holds_lease);

    model.database.set(Table::Notes, 1, 2);
    writer.settle().await;
    assert_eq!(deaf.value().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_registration_that_a_failover_lost_is_waited_out() {
    let model = unshared().await;
    let before = model.database.dump();
    let (writer, cut_off) =
        (Member::join(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    let _unanswered = cut_off.link.hold_request(Call::Poll);
    model.database.restore(&before);
    assert!(model.database.members().is_empty());
    model.database.set(Table::Notes, 1, 2);
    assert!(writer.settle().await >= LEASE);
    assert_eq!(cut_off.value().await, 2);
}

#[tokio::test(start_paused = true)]
async fn strict_and_stopped_nodes_are_not_waited_for() {
    let model = unshared().await;
    let (writer, stopped) =
        (Member::warm(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    assert_eq!(model.database.members().len(), 1);
    stopped.node.shutdown().await;
    assert!(model.database.members().is_empty() && stopped.notes.get(&1).await.is_err());
    assert!(writer.settle().await < millis(20));
}

#[tokio::test(start_paused = true)]
async fn a_failed_settle_says_that_the_write_committed_and_how_long_to_wait() {
    let member = Member::join(&unshared().await, BOUNDED).await;
    member.link.set_all(Condition::Cut);
    let error = member.node.settle().await.unwrap_err();
    assert!(matches!(error, Error::Unsettled { wait, .. } if wait > LEASE));
    assert!(error.to_string().starts_with("the write has committed"));
}

#[tokio::test(start_paused = true)]
async fn a_token_costs_a_barrier_only_where_the_node_is_behind() {
    let model = unshared().await;
    let (writer, reader) =
        (Member::join(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    model.database.set(Table::Notes, 1, 2);
    let (token, polls) = (writer.node.token().await.unwrap().to_string(), reader.link.calls(Call::Poll));
    for _ in 0..3 {
        assert_eq!(reader.notes.read(&1).after(token.as_str()).await.unwrap().value().unwrap().value, 2);
    }
    assert_eq!(reader.link.calls(Call::Poll) - polls, 1);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_garbled_or_huge_token_costs_one_barrier_and_nothing_else() {
    let foreign = Member::join(&unshared().await, BOUNDED).await.node.token().await.unwrap();
    let reader = Member::warm(&unshared().await, BOUNDED).await;
    let cut = foreign.to_string()[..6].to_owned();
    for token in [foreign, Token::from(cut), "".into(), "né".into(), "A".repeat(10 << 20).into()] {
        let polls = reader.link.calls(Call::Poll);
        assert_eq!(reader.notes.read(&1).after(token).await.unwrap().outcome(), HitCurrent);
        assert_eq!(reader.link.calls(Call::Poll) - polls, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_covers_its_write_while_older_transactions_are_open() {
    let model = unshared().await;
    let _open = [2, 3].map(|id| model.database.begin().set(Table::Notes, id, 1));
    model.database.set(Table::Notes, 4, 1);
    let (writer, reader) =
        (Member::join(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    model.database.set(Table::Notes, 1, 2);
    let (token, polls) = (writer.node.token().await.unwrap(), reader.link.calls(Call::Poll));
    for _ in 0..2 {
        assert_eq!(reader.notes.read(&1).after(&token).await.unwrap().value().unwrap().value, 2);
    }
    assert_eq!(reader.link.calls(Call::Poll) - polls, 1);
}

#[tokio::test(start_paused = true)]
async fn of_two_tokens_the_later_counts_in_either_order_and_a_foreign_one_is_never_dropped() {
    let foreign = Member::join(&unshared().await, BOUNDED).await.node.token().await.unwrap();
    for later_first in [false, true] {
        let model = unshared().await;
        let reader = Member::warm(&model, BOUNDED).await;
        let earlier = reader.node.token().await.unwrap();
        let polls_for = async |one: &Token, other: &Token| {
            let (polls, read) = (reader.link.calls(Call::Poll), reader.notes.read(&1));
            if later_first { read.after(other).after(one) } else { read.after(one).after(other) }
                .await
                .unwrap();
            reader.link.calls(Call::Poll) - polls
        };
        model.database.set(Table::Notes, 2, 1);
        let later = reader.node.token().await.unwrap();
        assert_eq!([polls_for(&earlier, &later).await, polls_for(&earlier, &later).await], [1, 0]);
        assert_eq!(polls_for(&earlier, &foreign).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_a_failover_loses_during_a_settle_is_still_waited_for() {
    let model = unshared().await;
    let before = model.database.dump();
    let (writer, cut_off) =
        (Member::join(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    cut_off.link.set(Server::Log, Condition::Stalled);
    let fail_over = async {
        sleep(millis(20)).await;
        model.database.restore(&before);
    };
    assert!(tokio::join!(writer.settle(), fail_over).0 >= LEASE);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stops_during_a_settle_is_no_longer_waited_for() {
    let model = unshared().await;
    let (writer, leaving) =
        (Member::join(&model, Freshness::Strict).await, Member::warm(&model, BOUNDED).await);
    let _unanswered = (0..9).map(|_| leaving.link.hold_request(Call::Poll)).collect::<Vec<_>>();
    model.database.set(Table::Notes, 1, 2);
    let leave = async {
        sleep(millis(20)).await;
        leaving.node.shutdown().await;
    };
    assert!(tokio::join!(writer.settle(), leave).0 < LEASE / 4);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_register_still_obeys_its_own_invalidation_at_once() {
    let model = unshared().await;
    let member = Member::join(&model, Freshness::Strict).await;
    member.link.hold_request(Call::Register).fail();
    let cache =
        member.node.cache::<i64, i64>("own").ttl(LEASE * 30).freshness(Freshness::Ttl).build().unwrap();
    let read = async |value: i64| {
        cache.get_or_load(&1, move |_| async move { Ok::<_, Error>(value) }).await.unwrap()
    };
    sleep(millis(20)).await;
    assert_eq!((read(1).await, model.database.members().len()), (Some(1), 0));
    cache.invalidate(&1).await.unwrap();
    assert_eq!((read(2).await, member.link.calls(Call::Register)), (Some(2), 1));
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_polls_always_overlap_still_registers_again() {
    let model = unshared().await;
    let member = Member::warm(&model, BOUNDED).await;
    let old_id = member.node.report().member;
    let readers: Vec<_> = (0..6)
        .map(|reader| {
            let notes = member.notes.clone();
            tokio::spawn(async move {
                for turn in 0.. {
                    sleep(millis((reader + turn) % 3)).await;
                    notes.read(&1).strict().await.unwrap();
                }
            })
        })
        .collect();
    member.link.set_faults(Faults { request_delay: 5..=5, reply_delay: 5..=5, ..Faults::default() });
    sleep(millis(100)).await;
    model.database.crash();
    sleep(millis(200)).await;
    let report = member.node.report();
    assert!(report.holds_lease && report.member != old_id);
    readers.iter().for_each(|reader| reader.abort());
}
