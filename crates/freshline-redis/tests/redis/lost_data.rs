//! However Redis loses a commit, the epoch changes.

use freshline_core::Tag;
use freshline_core::backend::{Log, NodeId, Position};
use freshline_testkit::log_suite::append;
use freshline_testkit::{Redis, RedisSentinel, eventually};

use crate::log;

async fn commit(log: &dyn Log) -> Position {
    append(log, &[Tag::own("a", 1)]).await;
    log.position().await.unwrap()
}

/// Asks as a node that has only just started, so that Redis alone must know.
async fn assert_new_epoch(url: &str, old: &Position) {
    let membership = log(url).await.registry().unwrap().membership().await.unwrap();
    assert_ne!(membership.position.epoch, old.epoch);
    assert!(membership.members.is_empty() && !membership.orphaned_lease.is_zero());
}

#[tokio::test]
async fn a_flush_voids_the_position_and_the_registration() {
    let redis = Redis::start().await;
    let log = log(&redis.url()).await;
    log.registry().unwrap().register(NodeId(1)).await.unwrap();
    let old = log.position().await.unwrap();
    redis.execute(&["FLUSHALL"]).await;
    assert_new_epoch(&redis.url(), &old).await;
    let poll = log.poll(Some(&old), Some(NodeId(1))).await.unwrap();
    assert!(poll.floor.is_some() && !poll.registered);
}

#[tokio::test]
async fn eviction_is_a_new_epoch() {
    let redis = Redis::start_with(&["maxmemory-policy allkeys-lru"]).await;
    let old = commit(&*log(&redis.url()).await).await;
    redis.execute(&["CONFIG", "SET", "maxmemory", "1"]).await;
    eventually("the log is evicted", async || redis.info("evicted_keys").await != "0").await;
    redis.execute(&["CONFIG", "SET", "maxmemory", "0"]).await;
    assert_new_epoch(&redis.url(), &old).await;
}

#[tokio::test]
async fn a_restart_from_an_old_dump_is_a_new_epoch() {
    let mut redis = Redis::start().await;
    let log = log(&redis.url()).await;
    log.registry().unwrap().register(NodeId(1)).await.unwrap();
    let dump = redis.save().await;
    let old = commit(&*log).await;
    redis.restore(&dump).await;
    assert_new_epoch(&redis.url(), &old).await;
}

#[tokio::test]
async fn an_old_dump_loaded_in_place_is_noticed_even_after_the_log_has_caught_up() {
    let redis = Redis::start().await;
    let witness = log(&redis.url()).await;
    commit(&*witness).await;
    let dump = redis.save().await;
    let old = commit(&*witness).await;
    redis.reload(&dump).await;
    let newcomer = log(&redis.url()).await;
    commit(&*newcomer).await;
    commit(&*newcomer).await;
    assert!(witness.poll(Some(&old), None).await.unwrap().floor.is_some());
    assert_new_epoch(&redis.url(), &old).await;
}

#[tokio::test]
async fn an_earlier_epoch_never_comes_back() {
    let redis = Redis::start().await;
    let log = log(&redis.url()).await;
    let first = commit(&*log).await;
    let dump = redis.save().await;
    redis.execute(&["FLUSHALL"]).await;
    let second = commit(&*log).await;
    redis.reload(&dump).await;
    assert!(![first.epoch, second.epoch].contains(&log.position().await.unwrap().epoch));
}

#[tokio::test]
async fn a_replica_refuses_and_failing_back_to_the_same_process_is_a_new_epoch() {
    let first = Redis::start().await;
    let second = first.replica().await;
    let log = log(&first.url()).await;
    let shared = commit(&*log).await;
    eventually("the replica has the log", async || second.query::<u32>(&["DBSIZE"]).await == 1).await;
    assert!(crate::log(&second.url()).await.poll(Some(&shared), None).await.is_err());

    second.promote().await;
    let lost = commit(&*log).await;
    first.follow(&second).await;
    assert!(log.position().await.is_err());
    first.execute(&["CONFIG", "SET", "replica-read-only", "no"]).await;
    assert!(log.position().await.is_err());
    first.promote().await;
    assert_new_epoch(&first.url(), &lost).await;
    assert_new_epoch(&second.url(), &lost).await;
}

#[tokio::test]
async fn nothing_is_appended_to_a_primary_that_sentinel_has_deposed() {
    let group = RedisSentinel::start().await;
    let log = log(&group.url()).await;
    let old = commit(&*log).await;
    group.sentinel.execute(&["SENTINEL", "FAILOVER", "main"]).await;
    group.promoted().await;
    let new = commit(&*log).await;
    assert_ne!(new.epoch, old.epoch);
    let poll = crate::log(&group.replica.url()).await.poll(None, None).await.unwrap();
    assert_eq!((poll.position, poll.changes.len()), (new, 1));
}

#[tokio::test]
async fn nodes_that_ask_different_sentinels_lose_no_commit_in_a_planned_failover() {
    let group = RedisSentinel::start().await;
    let (second, third) = tokio::join!(
        RedisSentinel::sentinel_for(&group.primary),
        RedisSentinel::sentinel_for(&group.primary)
    );
    for sentinel in [&group.sentinel, &second, &third] {
        let peers =
            async || sentinel.query::<Vec<redis::Value>>(&["SENTINEL", "SENTINELS", "main"]).await.len();
        eventually("the Sentinels have met", async || peers().await == 2).await;
    }
    let other_url = group.url().replace(&group.sentinel.port().to_string(), &second.port().to_string());
    let (reader, writer) = (log(&group.url()).await, log(&other_url).await);
    let first = commit(&*writer).await;

    // Sentinels tell each other of a failover by publishing, so the others now cannot learn of it.
    let servers = [&group.primary, &group.replica, &second, &third];
    for server in servers {
        server.execute(&["ACL", "SETUSER", "default", "-publish"]).await;
    }
    group.sentinel.execute(&["SENTINEL", "FAILOVER", "main"]).await;
    group.promoted().await;
    reader.position().await.unwrap();
    let acknowledged = commit(&*writer).await;
    assert_eq!(reader.position().await.unwrap(), acknowledged);

    for server in servers {
        server.execute(&["ACL", "SETUSER", "default", "+publish"]).await;
    }
    eventually("the log has moved", async || reader.position().await.is_ok_and(|at| at.epoch != first.epoch))
        .await;
    third.freeze();
    eventually("a majority is enough", async || writer.position().await.is_ok()).await;
    assert_eq!(commit(&*writer).await, reader.position().await.unwrap());
}
