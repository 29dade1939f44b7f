//! Who may be served what other nodes have loaded.

use freshline::{Freshline, Tier};
use freshline_testkit::{Postgres, Redis, eventually};

use crate::fixture::*;
use crate::setup::builder;

async fn with_redis(url: &str, config: &str, redis: &Redis) -> Freshline {
    builder(url, config).redis(redis.url()).start().await.unwrap()
}

/// Loads a note on one node, and waits until a new node finds it in Redis.
async fn share(node: &Freshline, url: &str, config: &str, redis: &Redis) {
    warm(node, "note", 1).await;
    eventually("a new node is served from Redis", async || {
        read(&with_redis(url, config, redis).await, "note", 1).await.unwrap().tier() == Tier::Shared
    })
    .await;
}

#[tokio::test]
async fn after_a_revoke_neither_memory_nor_redis_answers() {
    let (server, redis) = (installed(NOTES, STRICT).await, Redis::start().await);
    let (url, admin) = (server.create_role("web").await, server.superuser().await);
    let prepare = "SELECT freshline.grant_to('web'); CREATE ROLE readers; GRANT SELECT ON notes TO readers;
                   GRANT readers TO web";
    admin.batch_execute(prepare).await.unwrap();
    for (revoke, grant) in [
        ("REVOKE readers FROM web", "GRANT readers TO web"),
        (
            "REVOKE SELECT ON notes FROM readers",
            "GRANT SELECT (id, title, version, public) ON notes TO readers",
        ),
        ("REVOKE SELECT (title) ON notes FROM readers", "GRANT SELECT ON notes TO readers"),
        ("REVOKE USAGE ON SCHEMA public FROM PUBLIC", "GRANT USAGE ON SCHEMA public TO PUBLIC"),
    ] {
        let node = with_redis(&url, STRICT, &redis).await;
        share(&node, &url, STRICT, &redis).await;
        let cold = with_redis(&url, STRICT, &redis).await;
        admin.batch_execute(revoke).await.unwrap();
        assert!(read(&node, "note", 1).await.is_err(), "{revoke}");
        assert!(read(&cold, "note", 1).await.is_err(), "{revoke}");
        admin.batch_execute(grant).await.unwrap();
        warm(&node, "note", 1).await;
    }
}

#[tokio::test]
async fn a_physical_copy_shares_nothing_with_its_original_but_a_restarted_server_goes_on_sharing() {
    const CACHE: &str =
        "[caches.note]\nquery = 'SELECT title FROM notes WHERE id = $1'\nttl = '1h'\nfreshness = 'ttl'";
    let (mut original, redis) = (installed(NOTES, CACHE).await, Redis::start().await);
    let copy: Postgres = original.replica().await;
    copy.promote().await;
    retitle(&copy, 1, "scrubbed").await;
    for config in [CACHE.to_owned(), format!("log = false\n{CACHE}")] {
        let node = with_redis(&original.url(), &config, &redis).await;
        share(&node, &original.url(), &config, &redis).await;
        assert_eq!(title(&with_redis(&copy.url(), &config, &redis).await, 1).await, "scrubbed");

        original.restart().await;
        let mut unread = 100..;
        eventually("a node from before the restart shares with a new one", async || {
            let key = unread.next().unwrap();
            let new = with_redis(&original.url(), &config, &redis).await;
            read(&node, "note", key).await.is_ok()
                && read(&new, "note", key).await.is_ok_and(|read| read.tier() == Tier::Shared)
        })
        .await;
    }
}
