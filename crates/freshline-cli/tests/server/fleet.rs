//! Servers on PostgreSQL and Redis.

use freshline_testkit::{Database, Redis, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::rig::{RENAME, Site};

#[tokio::test]
async fn a_settle_or_a_token_from_one_server_covers_reads_on_another() {
    let site = Site::new(Database::postgres().await).await;
    // Left alone, a node hears of a write up to a second later.
    site.install(&site.config("").replace("[source]", "[source]\nlease = '4s'\npoll_interval = '1s'")).await;
    let (one, mut other) = tokio::join!(site.start(), site.start());
    let (mut to_one, mut to_other) = (one.redis().await, other.redis().await);
    let mut stale = 0;
    for round in 0..20 {
        eventually("it is a hit", async || {
            other.read("name/1", &[]).await.header("freshline-tier") == "memory"
        })
        .await;
        let name = format!("name {round}.");
        site.database.execute(&format!("UPDATE profiles SET name = '{name}' WHERE id = 1")).await;
        stale += usize::from(!other.read("name/1", &[]).await.body.contains(&name));
        let value = match round % 5 {
            0 => {
                assert!(one.post("/v1/settle", &[], "").await.is(200, "").json()["token"].is_string());
                other.read("name/1", &[]).await.body
            }
            1 => {
                let token = one.post("/v1/token", &[], "").await.json()["token"].take();
                other.read("name/1", &[("freshline-token", token.as_str().unwrap())]).await.body
            }
            2 => {
                to_one.ask("FRESHLINE.SETTLE").await;
                to_other.ask("GET name:1").await.to_string()
            }
            3 => {
                let token = to_one.ask("FRESHLINE.TOKEN").await;
                to_other.ask(&format!("FRESHLINE.GET name:1 TOKEN {token}")).await.to_string()
            }
            _ => other.read("name/1", &[("cache-control", "no-cache")]).await.body,
        };
        assert!(value.contains(&name), "round {round}: {value}");
    }
    assert!(stale > 0, "without a settle or a token, this test must be able to see a stale read");

    other.signal(Signal::TERM);
    assert!(other.ended().await.success());
    let config = freshline::Config::load(site.folder.path().join("freshline.toml")).unwrap();
    let fleet = freshline::Freshline::builder().config(config).admin().await.unwrap().fleet().await.unwrap();
    assert_eq!(fleet.members().await.unwrap().len(), 1, "a drained server leaves the registry");
}

#[tokio::test]
async fn the_reads_of_a_pipeline_or_a_batch_share_their_barrier() {
    let site = Site::new(Database::postgres().await).await;
    site.install(&site.config("").replace("[source]", "[source]\nlease = '60s'\npoll_interval = '15s'"))
        .await;
    let server = site.start().await;
    let reads: Vec<_> = (0..200).map(|id| json!({"cache": "profile", "key": id})).collect();
    let batch = async || server.post("/v1/batch", &[], json!({"reads": reads})).await.is(200, "Ada");
    batch().await;

    let before = server.metric("freshline_log_polls_total").await;
    batch().await;
    let mut redis = server.redis().await;
    redis.send((0..200).map(|id| format!("FRESHLINE.GET profile:{id}\r\n")).collect::<String>()).await;
    for _ in 0..200 {
        assert_eq!(redis.reply().await[4], "memory");
    }
    let polls = server.metric("freshline_log_polls_total").await - before;
    assert!((2.0..10.0).contains(&polls), "{polls}");
}

#[tokio::test]
async fn with_the_database_down_a_strict_read_fails_and_no_fallback_can_be_kept() {
    let lenient = |name, fallback| {
        let query = "query = 'SELECT name FROM profiles WHERE id = $1'";
        format!("[caches.{name}]\n{query}\nttl = '50ms'\nfreshness = 'ttl'\ndownstream = '1m'\n{fallback}\n")
    };
    let more = lenient("old", "stale_if_error = '1h'") + &lenient("empty", "on_error = 'empty'");
    let (mut site, server) = Site::serving_on(Database::postgres().await, &more).await;
    site.database.execute(RENAME).await;
    for key in ["profile/1", "old/1"] {
        server.read(key, &[]).await.is(200, "Lovelace");
    }
    let Database::Postgres(postgres) = &mut site.database else { unreachable!() };
    postgres.crash().await;

    let no_store = "private, no-store";
    server.read("profile/1", &[]).await.is(503, "unavailable").with("cache-control", no_store);
    server.redis().await.refuses("GET profile:1", "UNAVAILABLE", "profile").await;
    server.post("/v1/settle", &[], "").await.is(503, "the write has committed");
    eventually("it runs out", async || {
        server.read("old/1", &[]).await.header("freshline-outcome") == "stale-served"
    })
    .await;
    server.read("old/1", &[]).await.is(200, "Lovelace").with("cache-control", no_store);
    server.read("empty/1", &[]).await.is(404, "").outcome("degraded").with("cache-control", no_store);
    eventually("the metrics say so", async || server.metric("freshline_log_up").await == 0.0).await;
    eventually("the lag grows", async || server.metric("freshline_log_lag_seconds").await > 0.5).await;
    assert!(server.get("/v1/status", &[]).await.is(200, "").json()["node"]["log_error"].is_string());

    postgres.start_again().await;
    eventually("reads work again", async || server.read("profile/1", &[]).await.status == 200).await;
}

#[tokio::test]
async fn a_reload_that_met_an_outage_is_tried_again() {
    let (mut site, server) = Site::serving_on(Database::postgres().await, "").await;
    let Database::Postgres(postgres) = &mut site.database else { unreachable!() };
    postgres.crash().await;
    site.write(&site.config("token = 'admin-secret'"));
    eventually("the reload fails", async || server.metric("freshline_reload_failed").await == 1.0).await;
    let Database::Postgres(postgres) = &mut site.database else { unreachable!() };
    postgres.start_again().await;
    eventually("the token is in force", async || server.read("name/1", &[]).await.status == 401).await;
}

#[tokio::test]
async fn with_no_database_servers_share_fills_and_invalidations_through_redis() {
    let (redis, site) = (Redis::start().await, Site::new(Database::sqlite().await).await);
    site.write(&format!(
        "[source]\nnamespace = 'crm'\n[shared]\nurl = {:?}\n[server]\nhttp = '127.0.0.1:0'\nresp = '127.0.0.1:0'\n\
         [caches.open]\nttl = '10m'\n[caches.own]\nttl = '10m'\nshared = false",
        redis.url()
    ));
    let (one, other) = tokio::join!(site.start(), site.start());
    for key in ["open/1", "own/1"] {
        let miss = one.read(key, &[]).await;
        one.put(key, &[("freshline-token", miss.header("freshline-token"))], "7").await.is(204, "");
    }
    other.read("open/1", &[]).await.is(200, "7").outcome("hit-current").with("freshline-tier", "shared");
    other.read("own/1", &[]).await.is(404, "not-filled");
    assert_eq!(one.metric("freshline_shared_up").await, 1.0);
    assert_eq!(one.get("/v1/status", &[]).await.json()["errors"], json!([]));

    assert_eq!(other.redis().await.ask("DEL open:1 own:1").await, 2);
    assert_eq!(one.redis().await.ask("MGET open:1 own:1").await, json!([null, null]));
}
