use std::collections::HashSet;
use std::time::Duration;

use freshline_core::Tag;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::fakes::{Database, Receiver, Running};
use crate::sink::Failure;

async fn pass(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

fn start(extra: Value) -> (Database, Receiver, Running) {
    let (database, receiver) = (Database::default(), Receiver::default());
    let relay = database.relay(&[("a", extra, &receiver)]);
    (database, receiver, relay)
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_one_event_for_each_row_within_the_window() {
    let (database, receiver, _relay) = start(json!({"coalesce": "1s"}));
    for version in 1..=8 {
        database.commit(7, Some(version));
        database.commit(8, Some(version).filter(|version| *version != 4));
        pass(100).await;
    }
    assert_eq!((receiver.rows(), database.acknowledged("a")), (vec![], 0));
    pass(301).await;
    assert_eq!((receiver.rows(), database.acknowledged("a")), (vec![(7, Some(8)), (8, None)], 16));
}

#[tokio::test(start_paused = true)]
async fn writes_that_never_pause_do_not_keep_the_window_open() {
    let (database, receiver, _relay) = start(json!({"coalesce": "300ms"}));
    for version in 1..=100 {
        database.commit(7, Some(version));
        pass(20).await;
        let delivered = receiver.rows().last().map_or(0, |(_, version)| version.unwrap());
        assert!(version - delivered <= 400 / 20, "{delivered} of {version}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_limit_spaces_requests_and_what_waits_is_coalesced() {
    let (database, receiver, _relay) = start(json!({"coalesce": "0s", "rate_limit": "1/s"}));
    for version in 1..=50 {
        database.commit(7, Some(version));
        pass(100).await;
    }
    pass(1100).await;
    let attempts = receiver.0.lock().attempts.clone();
    assert!(attempts.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)));
    assert_eq!((attempts.len(), receiver.rows().pop()), (6, Some((7, Some(50)))));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_drains_without_waiting_out_the_window() {
    let (database, receiver, _relay) = start(json!({"coalesce": "10s"}));
    (0..32_000).for_each(|id| database.commit(id, None));
    pass(500).await;
    assert_eq!((receiver.rows().len(), database.acknowledged("a")), (32_000, 32_000));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_larger_than_a_fetch_is_still_one_event() {
    let (database, receiver, _relay) = start(json!({"coalesce": "0s"}));
    (0..12_000).for_each(|_| database.commit(3, None));
    pass(500).await;
    assert_eq!(receiver.rows(), [(3, None)]);
}

#[tokio::test(start_paused = true)]
async fn a_refusing_receiver_loses_nothing_holds_up_nobody_and_is_not_read_ahead_for() {
    let (database, dead, alive) = (Database::default(), Receiver::refusing(), Receiver::default());
    let _relay = database.relay(&[("dead", json!({}), &dead), ("alive", json!({}), &alive)]);
    (0..40_000).for_each(|id| database.commit(id, None));
    pass(120_000).await;
    assert_eq!((database.acknowledged("dead"), database.acknowledged("alive")), (0, 40_000));
    assert_eq!(database.0.lock().place("dead").error.as_deref(), Some("refused"));
    assert_eq!(database.0.lock().place("dead").fetched, 20_000);
    assert!(dead.0.lock().attempts.len() < 25);

    dead.0.lock().refusing = false;
    pass(31_000).await;
    assert_eq!((dead.rows().len(), database.acknowledged("dead")), (40_000, 40_000));
    assert_eq!(database.0.lock().place("dead").error, None);
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_even_across_a_lost_turn() {
    let (database, receiver, _relay) = start(json!({}));
    let retry_after = Some(Duration::from_secs(60));
    receiver.0.lock().failures.push_back(Failure { retry_after, .."busy".to_owned().into() });
    database.commit(7, None);
    for down in [false, true, false] {
        database.0.lock().down = down;
        pass(19_000).await;
    }
    assert_eq!(receiver.0.lock().attempts.len(), 1);
    pass(4000).await;
    assert_eq!((receiver.rows(), database.acknowledged("a")), (vec![(7, None)], 1));
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_of_the_database_repeats_nothing() {
    let (database, receiver, _relay) = start(json!({"coalesce": "500ms"}));
    database.commit(7, None);
    pass(200).await;
    database.0.lock().down = true;
    pass(1000).await;
    assert_eq!((receiver.rows().len(), database.acknowledged("a")), (1, 0));
    database.0.lock().down = false;
    pass(10_000).await;
    assert_eq!((receiver.rows().len(), database.acknowledged("a")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn one_relay_serves_and_another_takes_over_when_it_dies_or_stops() {
    let (database, first, relay) = start(json!({}));
    pass(10).await;
    let (second, third) = (Receiver::default(), Receiver::default());
    let standby = database.relay(&[("a", json!({}), &second)]);
    database.commit(1, None);
    pass(20_000).await;
    relay.task.abort();
    database.commit(2, None);
    pass(6500).await;

    let _last = database.relay(&[("a", json!({}), &third)]);
    standby.stop().await;
    database.commit(3, None);
    pass(1500).await;
    assert_eq!([first.rows(), second.rows(), third.rows()], [[(1, None)], [(2, None)], [(3, None)]]);
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_lost_its_turn_stops_retrying() {
    let (database, receiver, _relay) = start(json!({}));
    receiver.0.lock().refusing = true;
    database.commit(1, None);
    pass(1000).await;
    database.0.lock().place("a").claim = Some((0, Instant::now() + Duration::from_secs(3600)));
    pass(2000).await;
    let attempts = receiver.0.lock().attempts.len();
    pass(120_000).await;
    assert_eq!(receiver.0.lock().attempts.len(), attempts);
}

#[tokio::test(start_paused = true)]
async fn the_auditor_runs_at_the_start_and_then_on_its_schedule() {
    let (database, _receiver, _relay) =
        start(json!({"verify_url": "http://127.0.0.1/", "verify_interval": "5m"}));
    // The first look is the check at start.
    for (millis, looks) in [(4000, 1), (2000, 2), (298_000, 2), (2000, 3)] {
        pass(millis).await;
        assert_eq!(database.0.lock().looks_at_tables, looks);
    }
}

fn purge() -> Value {
    json!({"method": "PURGE", "headers": {"xkey": "{{tags}}"}})
}

#[tokio::test(start_paused = true)]
async fn a_purge_is_acknowledged_only_after_its_repeat() {
    let (database, receiver, _relay) = start(purge());
    let committed = Instant::now();
    database.commit(7, None);
    pass(4900).await;
    assert_eq!((receiver.0.lock().acknowledged.len(), database.acknowledged("a")), (1, 0));
    pass(500).await;
    let calls = receiver.0.lock();
    let [(_, first), (at, second)] = &calls.acknowledged[..] else { panic!("not two purges") };
    assert!(first == second && *at - committed >= Duration::from_secs(5));
    assert_eq!(database.acknowledged("a"), 1);
    let [row, table] = Tag::row("notes", "id", 7).id().touches();
    assert_eq!(second.headers[0].1, format!("{table} {row}"));
}

#[tokio::test(start_paused = true)]
async fn repeats_do_not_slow_a_drain() {
    let (database, receiver, _relay) = start(purge());
    (0..120_000).for_each(|id| database.commit(id, None));
    pass(500).await;
    let purged = |receiver: &Receiver| {
        let calls = receiver.0.lock();
        let headers = calls.acknowledged.iter().map(|(_, message)| message.headers[0].1.to_str().unwrap());
        assert!(headers.clone().all(|header| header.len() < 256 * 17));
        headers.flat_map(|header| header.split(' ')).collect::<HashSet<_>>().len()
    };
    assert_eq!(purged(&receiver), 120_001);
    receiver.0.lock().acknowledged.clear();
    pass(5000).await;
    assert_eq!((purged(&receiver), database.acknowledged("a")), (120_001, 120_000));
}
