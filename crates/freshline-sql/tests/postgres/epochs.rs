//! Crashes, failovers and restores, after which transaction ids mean something else.

use std::time::Duration;

use freshline_core::Error;
use freshline_core::backend::NodeId;
use freshline_sql::Requirements;
use freshline_testkit::{PgBouncer, Postgres, Proxy, eventually};

use crate::fixture::*;

/// The next poll starts a new epoch, and the one after it follows writes again.
async fn starts_afresh(follower: &mut Follower, server: &Postgres) {
    let before = follower.last.position.clone();
    eventually("a poll works", async || follower.log.poll(Some(&before), None).await.is_ok()).await;
    let poll = follower.poll().await;
    assert!(poll.floor.is_some() && poll.position.epoch != before.epoch);
    assert_eq!((&poll.changes, &poll.alarms), (&vec![], &vec![]));
    server.execute("UPDATE notes SET title = random() WHERE id = 3").await;
    follower.expect(&["notes.id=3"]).await;
}

#[tokio::test]
async fn a_crash_or_a_restart_starts_an_epoch_even_behind_a_pooler() {
    let (mut server, _) = installed(NOTES, &queries(&[NOTE])).await;
    let pooler = PgBouncer::start(&server).await;
    let mut follower = Follower::new(&open(&pooler.url()).await).await;
    server.execute("BEGIN; DELETE FROM notes WHERE id = 1; PREPARE TRANSACTION 'p'").await;
    server.crash().await;
    server.start_again().await;
    starts_afresh(&mut follower, &server).await;
    server.execute("COMMIT PREPARED 'p'").await;
    follower.expect(&["notes.id=1"]).await;
    server.restart().await;
    starts_afresh(&mut follower, &server).await;
}

#[tokio::test]
async fn a_standby_is_refused_and_its_promotion_starts_an_epoch_in_which_settles_wait() {
    let lease = Duration::from_secs(500);
    let (primary, _) = installed(NOTES, &Requirements { lease, ..queries(&[NOTE]) }).await;
    let (replica, proxy) = (primary.replica().await, Proxy::start(primary.port()).await);
    let mut follower = Follower::new(&open(&proxy.url(&primary.url())).await).await;
    let log = follower.log.clone();
    let registry = log.registry().unwrap();
    registry.register(NodeId(7)).await.unwrap();

    proxy.retarget(replica.port());
    eventually("the standby is named", async || {
        let error = log.poll(Some(&follower.last.position), None).await.unwrap_err();
        matches!(error, Error::Unavailable(text) if text.contains("primary"))
    })
    .await;
    assert!(log.position().await.is_err() && registry.membership().await.is_err());

    replica.promote().await;
    starts_afresh(&mut follower, &replica).await;
    let membership = registry.membership().await.unwrap();
    assert!(
        membership.members.is_empty()
            && membership.orphaned_lease > lease / 2
            && membership.orphaned_lease <= lease
    );
    assert!(!log.poll(Some(&membership.position), Some(NodeId(7))).await.unwrap().registered);
}

#[tokio::test]
async fn a_dump_restored_into_a_new_cluster_needs_no_operator() {
    let schema = format!("{NOTES} ALTER TABLE notes DROP account_id");
    let (old, _) = installed(&schema, &queries(&[NOTE])).await;
    old.execute(&"BEGIN; UPDATE notes SET title = random(); COMMIT;".repeat(300)).await;
    let proxy = Proxy::start(old.port()).await;
    let mut follower = Follower::new(&open(&proxy.url(&old.url())).await).await;
    let new = old.restored_elsewhere().await;
    proxy.retarget(new.port());
    starts_afresh(&mut follower, &new).await;
    new.execute(&"BEGIN; SELECT pg_current_xact_id(); COMMIT;".repeat(400)).await;
    follower.expect(&[]).await;
}

#[tokio::test]
async fn a_restore_in_place_or_an_emptied_log_starts_an_epoch() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    server.restore(&server.dump().await).await;
    starts_afresh(&mut follower, &server).await;
    server.execute("DELETE FROM notes WHERE id = 1; TRUNCATE freshline.freshline_log").await;
    starts_afresh(&mut follower, &server).await;
}

#[tokio::test]
async fn a_shortened_lease_holds_settles_until_the_old_one_has_run_out() {
    let with = |millis| Requirements { lease: Duration::from_millis(millis), ..Requirements::default() };
    let (_server, database) = installed("", &with(1)).await;
    let log = database.log().unwrap();
    let registry = log.registry().unwrap();
    eventually("the first orphaned lease ends", async || {
        registry.membership().await.unwrap().orphaned_lease.is_zero()
    })
    .await;
    database.install(&with(500_000)).await.unwrap();
    database.install(&with(100)).await.unwrap();
    let membership = registry.membership().await.unwrap();
    assert!(
        membership.lease == Duration::from_millis(100)
            && membership.orphaned_lease > Duration::from_secs(250)
    );
}

#[tokio::test]
async fn polls_that_give_up_on_a_slow_new_epoch_leave_one_connection_waiting() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let (mut follower, slow) = (Follower::new(&database).await, server.client().await);
    server.execute("DELETE FROM freshline.epoch").await;
    slow.batch_execute("BEGIN; SELECT freshline.renew()").await.unwrap();
    let waiting = async || count(&server, "pg_locks WHERE locktype = 'advisory' AND NOT granted").await;
    let give_up = async || {
        let poll = tokio::time::timeout(std::time::Duration::from_millis(200), follower.log.poll(None, None));
        poll.await.is_err()
    };
    freshline_testkit::eventually("one waits", async || give_up().await && waiting().await > 0).await;
    for _ in 0..4 {
        assert!(give_up().await);
    }
    assert_eq!(waiting().await, 1);
    slow.batch_execute("COMMIT").await.unwrap();
    assert!(follower.poll().await.floor.is_some());
}
