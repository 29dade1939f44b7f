//! Polls that run together, as they do when the log is distant and reads wait.

use freshline_core::Freshness::Strict;
use freshline_core::Outcome::HitCurrent;
use freshline_core::backend::POLLS_AT_ONCE;
use freshline_testkit::model::{Call, Condition, Faults, Server, Table};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::fleet::*;
use crate::source::{count, millis};

#[tokio::test(start_paused = true)]
async fn a_strict_read_of_a_distant_log_takes_one_round_trip_while_another_poll_runs() {
    let member = Member::warm(&unshared().await, Strict).await;
    member.link.set_faults(Faults { request_delay: 15..=15, reply_delay: 15..=15, ..Faults::default() });
    member.read().await;
    member.read().await;
    let early = member.spawn_read();
    sleep(millis(12)).await;
    let began = Instant::now();
    member.read().await;
    assert!(began.elapsed() < millis(35), "{:?}", began.elapsed());
    early.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_a_few_polls_run_at_once() {
    let member = Member::warm(&unshared().await, Strict).await;
    member.read().await;
    member.link.set(Server::Log, Condition::Stalled);
    let (before, mut reads) = (member.link.calls(Call::Poll), Vec::new());
    for _ in 0..20 {
        reads.push(member.spawn_read());
        sleep(millis(5)).await;
    }
    assert_eq!(member.link.calls(Call::Poll) - before, POLLS_AT_ONCE);
    member.link.set_all(Condition::Up);
    assert!(join_all(reads).await.into_iter().all(|read| read.unwrap() == 1));
}

#[tokio::test(start_paused = true)]
async fn a_change_causes_one_load_whether_both_polls_bring_it_or_the_later_one_reached_the_log_before_it() {
    for both_bring_it in [true, false] {
        let model = unshared().await;
        let member = Member::warm(&model, Strict).await;
        member.read().await;
        // With no version, nothing else would spare the entry.
        let change = || {
            model.database.delete(Table::Notes, 1);
            model.database.set(Table::Notes, 1, 2);
        };
        let mut first = if both_bring_it {
            change();
            member.link.hold_reply(Call::Poll)
        } else {
            member.link.hold_request(Call::Poll)
        };
        let early = member.spawn_read();
        first.reached().await;
        let mut second = member.link.hold_reply(Call::Poll);
        let late = member.spawn_read();
        second.reached().await;
        if !both_bring_it {
            change();
        }
        first.open();
        assert_eq!(early.await.unwrap(), 2);
        second.open();
        assert_eq!((late.await.unwrap(), member.read().await.1), (2, HitCurrent));
        assert_eq!(count(&member.node, "note", "loads"), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_ends_after_a_later_one_changes_nothing_whether_it_worked_or_not() {
    for fails in [false, true] {
        let model = unshared().await;
        let member = Member::warm(&model, Strict).await;
        member.read().await;
        let mut overtaken = member.link.hold_reply(Call::Poll);
        let early = member.spawn_read();
        overtaken.reached().await;
        model.database.set(Table::Notes, 1, 2);
        assert_eq!((member.value().await, early.await.unwrap()), (2, 2));
        let polls = member.node.report().counts["polls"];
        if fails {
            overtaken.fail()
        } else {
            overtaken.open()
        }
        sleep(millis(5)).await;
        assert_eq!((member.node.report().counts["polls"], member.read().await.1), (polls, HitCurrent));
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_refuses_a_second_poll_still_proves_entries_one_poll_at_a_time() {
    let member = Member::warm(&unshared().await, Strict).await;
    member.read().await;
    let before = member.link.calls(Call::Poll);
    member.link.hold_request(Call::Poll).open();
    member.link.hold_request(Call::Poll).fail();
    for _ in 0..2 {
        let mut first = member.link.hold_reply(Call::Poll);
        let early = member.spawn_read();
        first.reached().await;
        let late = member.spawn_read();
        sleep(millis(20)).await;
        assert!(!late.is_finished() && member.node.report().log_error.is_none());
        first.open();
        assert_eq!((early.await.unwrap(), late.await.unwrap()), (1, 1));
    }
    assert_eq!((member.link.calls(Call::Poll) - before, count(&member.node, "note", "loads")), (5, 1));
}
