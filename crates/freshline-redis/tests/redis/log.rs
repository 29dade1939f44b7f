use std::sync::Arc;
use std::time::Duration;

use freshline_core::backend::Log;
use freshline_core::{Error, Tag, limits};
use freshline_testkit::log_suite::{Harness, append};
use freshline_testkit::{Redis, RedisCluster, RedisSentinel, eventually};

use crate::{HOUR, LEASE, log};

async fn open(url: &str, namespace: &str, lease: Duration, retention: Duration) -> Arc<dyn Log> {
    freshline_redis::connect(url, namespace, lease, retention, true).await.unwrap().log()
}

macro_rules! suite_on {
    ($module:ident, $server:ty) => {
        mod $module {
            use super::*;

            struct Deployment($server);

            impl Harness for Deployment {
                async fn start() -> Self {
                    Self(<$server>::start().await)
                }

                async fn open(&self) -> Arc<dyn Log> {
                    open(&self.0.url(), "}odd{", LEASE, HOUR).await
                }

                async fn prune_everything(&self) {
                    open(&self.0.url(), "}odd{", LEASE, Duration::ZERO).await.prune().await.unwrap();
                }
            }

            freshline_testkit::log_suite!(Deployment);
            freshline_testkit::registry_suite!(Deployment);
        }
    };
}

suite_on!(standalone, Redis);
suite_on!(sentinel, RedisSentinel);
suite_on!(cluster, RedisCluster);

#[tokio::test]
async fn namespaces_and_databases_have_logs_of_their_own() {
    let redis = Redis::start().await;
    append(&*log(&redis.url()).await, &[Tag::own("a", 1)]).await;
    for other in [open(&redis.url(), "other", LEASE, HOUR).await, log(&format!("{}/1", redis.url())).await] {
        assert_eq!(other.poll(None, None).await.unwrap().changes, []);
    }
}

#[tokio::test]
async fn the_first_nodes_lease_holds_for_all_and_outlasts_a_flush() {
    let redis = Redis::start().await;
    open(&redis.url(), "test", HOUR, HOUR).await.position().await.unwrap();
    let second = log(&redis.url()).await;
    assert_eq!(second.poll(None, None).await.unwrap().lease, HOUR);
    redis.execute(&["FLUSHALL"]).await;
    let membership = second.registry().unwrap().membership().await.unwrap();
    assert!(membership.lease == HOUR && membership.orphaned_lease > HOUR / 2);
}

#[tokio::test]
async fn an_orphaned_lease_lasts_one_lease_from_the_start_of_the_epoch() {
    let redis = Redis::start().await;
    let (lease, start) = (Duration::from_millis(300), std::time::Instant::now());
    let log = open(&redis.url(), "test", lease, HOUR).await;
    let over = async || log.registry().unwrap().membership().await.unwrap().orphaned_lease.is_zero();
    eventually("orphaned leases have lapsed", over).await;
    assert!(start.elapsed() >= lease - Duration::from_millis(1));
}

#[tokio::test]
async fn pruning_keeps_the_retention_and_leaves_nothing_behind() {
    let redis = Redis::start().await;
    let log = log(&redis.url()).await;
    for number in 0..100 {
        append(&*log, &[Tag::own("a", number)]).await;
    }
    log.prune().await.unwrap();
    assert_eq!(log.poll(None, None).await.unwrap().changes.len(), 100);
    open(&redis.url(), "test", LEASE, Duration::ZERO).await.prune().await.unwrap();
    assert!(redis.query::<u32>(&["HLEN", "freshline:log:{test}"]).await < 15);
}

#[tokio::test]
async fn a_burst_past_the_limit_drops_the_oldest_commits() {
    let redis = Redis::start().await;
    let log = log(&redis.url()).await;
    let start = log.position().await.unwrap();
    let half: Vec<_> = (0..=limits::POLL_CHANGES / 2).map(|number| Tag::own("a", number)).collect();
    append(&*log, &half).await;
    let middle = log.position().await.unwrap();
    append(&*log, &half).await;
    let poll = log.poll(Some(&start), None).await.unwrap();
    assert_eq!((poll.floor, poll.changes.len()), (Some(middle), half.len()));
}

#[tokio::test]
async fn a_full_redis_still_takes_invalidations() {
    let redis = Redis::start_with(&["maxmemory 1"]).await;
    let log = log(&redis.url()).await;
    append(&*log, &[Tag::own("a", 1)]).await;
    assert_eq!(log.poll(None, None).await.unwrap().changes.len(), 1);
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let redis = Redis::start().await;
    redis.execute(&["HSET", "freshline:log:{test}", "format", "2"]).await;
    redis.execute(&["LPUSH", "freshline:records:{test}", "[1,[2,{}]]"]).await;
    let log = log(&redis.url()).await;
    for error in [log.poll(None, None).await.unwrap_err(), log.operations().records(1).await.unwrap_err()] {
        assert!(matches!(&error, Error::Config(why) if why.contains("newer release")), "{error}");
    }
    assert_eq!(redis.query::<u32>(&["HLEN", "freshline:log:{test}"]).await, 1);
}
