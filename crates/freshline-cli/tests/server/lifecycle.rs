//! Starting, reloading and stopping.

use freshline_testkit::{Database, Proxy, eventually, free_port};
use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::rig::{Site, Socket, TOKENS, port};

#[tokio::test]
async fn a_server_waits_for_its_database_alive_and_not_ready_and_says_why() {
    let site = Site::new(Database::postgres().await).await;
    site.install(&site.config(TOKENS)).await;
    let direct = site.database.url();
    let proxy = Proxy::start(url::Url::parse(&direct).unwrap().port().unwrap()).await;
    proxy.refuse();
    let [http, resp] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let config = site.config(TOKENS).replace(&direct, &proxy.url(&direct));
    site.write(&config.replacen("127.0.0.1:0", &http, 1).replacen("127.0.0.1:0", &resp, 1));
    let waiting = async || {
        let mut server = site.spawn();
        eventually("it waits", async || server.log().contains("waiting for the database")).await;
        (server.url, server.resp_url) = (format!("http://{http}"), format!("redis://{resp}"));
        server
    };
    let mut stopped = waiting().await;
    stopped.signal(Signal::TERM);
    assert!(stopped.ended().await.success());

    let (mut server, reader) = (waiting().await, [("authorization", "Bearer reader-secret")]);
    server.get("/healthz", &[]).await.is(200, "ok");
    server.get("/readyz", &[]).await.is(503, "waiting for its database: try again");
    server.get("/readyz", &reader).await.is(503, "source.url");
    server.read("name/1", &reader).await.is(503, "starting");
    server.redis().await.refuses("PING", "UNAVAILABLE", "database").await;
    proxy.heal();
    server.listening().await;
    server.get("/readyz", &[]).await.is(200, "ok");
    server.read("name/1", &reader).await.is(200, "Ada");
}

#[tokio::test]
async fn a_changed_file_is_put_in_force_and_entries_stay() {
    let (site, server) = Site::serving(
        "[caches.old]\ndepends_on = []\nttl = '1m'\n[caches.turned]\ndepends_on = []\nttl = '1m'",
    )
    .await;
    server.read("name/1", &[]).await.outcome("miss-built");
    let miss = server.read("summary/10", &[]).await;
    server.put("summary/10", &[("freshline-token", miss.header("freshline-token"))], "7").await.is(204, "");
    let mut redis = server.redis().await;
    assert_eq!(redis.ask("EXISTS name:1").await, 1);

    site.write(&site.config(
        "token = 'new'\n[caches.turned]\nquery = 'SELECT name FROM profiles WHERE id = $1'\nttl = '1m'",
    ));
    let token = [("authorization", "Bearer new")];
    eventually("the new cache is served", async || server.read("turned/2", &token).await.status == 200).await;
    server.read("name/1", &[]).await.is(401, "token");
    redis.refuses("GET name:1", "NOAUTH", "token").await;
    server.read("name/1", &token).await.outcome("hit-current");
    server.read("summary/10", &token).await.is(200, "7");
    server.read("old", &token).await.is(400, "no cache is named");
}

#[tokio::test]
async fn an_invalid_reload_keeps_the_old_configuration_and_says_why() {
    let (site, server) = Site::serving("").await;
    server.read("name/1", &[]).await.is(200, "Ada");
    let good = site.config("");
    for (config, cause) in [
        (site.config("token = 'new'\n[caches.new]\nttl = 5"), "has no unit"),
        (site.config("token = 'two words'"), "no spaces"),
        (good.replace("resp = \"127.0.0.1:0\"", ""), "server.resp cannot change in a reload: restart"),
        (good.replace("[source]", "[source]\nmax_loads = 3"), "source cannot change in a reload: restart"),
    ] {
        site.write(&config);
        server.signal(Signal::HUP);
        eventually(cause, async || server.log().contains(cause)).await;
        eventually(cause, async || server.get("/v1/status", &[]).await.is(200, "").body.contains(cause))
            .await;
        assert_eq!(server.metric("freshline_reload_failed").await, 1.0);
        server.read("name/1", &[]).await.is(200, "Ada").outcome("hit-current");
    }

    site.write(&good);
    eventually("the reload succeeds", async || server.metric("freshline_reload_failed").await == 0.0).await;
}

#[tokio::test]
async fn a_cache_that_the_database_refuses_costs_only_itself_and_is_picked_up_with_no_signal() {
    let site = Site::new(Database::sqlite().await).await;
    site.install(&site.config("")).await;
    site.write(&site.config("[caches.late]\nquery = 'SELECT n FROM late'\nttl = '1m'\nfreshness = 'ttl'"));
    let server = site.start().await;
    server.read("name/1", &[]).await.is(200, "Ada");
    server.read("late", &[]).await.is(503, "late");
    assert_eq!(server.metric("freshline_coverage_alarms").await, 1.0);
    site.database.execute("CREATE TABLE late (n INTEGER); INSERT INTO late VALUES (5)").await;
    eventually("it is served", async || server.read("late", &[]).await.status == 200).await;
    eventually("the alarm ends", async || server.metric("freshline_coverage_alarms").await == 0.0).await;
}

#[tokio::test]
async fn readiness_fails_first_while_reads_go_on_and_a_second_signal_ends_the_wait() {
    let (_site, mut server) = Site::serving("drain_delay = '10m'").await;
    server.get("/readyz", &[]).await.is(200, "ok");
    server.signal(Signal::TERM);
    eventually("readiness fails", async || server.get("/readyz", &[]).await.status == 503).await;
    server.get("/healthz", &[]).await.is(200, "ok");
    server.read("name/1", &[]).await.is(200, "Ada").with("connection", "close");
    server.signal(Signal::TERM);
    assert!(server.ended().await.success());
}

#[tokio::test]
async fn requests_in_flight_are_answered_before_the_server_ends() {
    let (_site, mut server) = Site::serving("drain_delay = '0s'").await;
    let (mut idle, mut redis, mut http) =
        (server.redis().await, server.redis().await, Socket::to(&server.url).await);
    assert_eq!(idle.ask("PING").await, "+PONG");
    redis.send("PING\r\nGET name").await;
    assert_eq!(redis.reply().await, "+PONG");
    let body = r#"{"reads": [{"cache": "name", "key": 2}]}"#;
    http.send(format!(
        "POST /v1/batch HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    ))
    .await;
    assert_eq!(http.line().await, "HTTP/1.1 100 Continue");

    server.signal(Signal::TERM);
    assert_eq!(idle.rest().await, "");
    let address = ("127.0.0.1", port(&server.resp_url));
    assert!(TcpStream::connect(address).await.is_err());
    redis.send(":1\r\n").await;
    http.send(body).await;
    assert!(redis.rest().await.contains("Ada") && http.rest().await.contains("Grace"));
    assert!(server.ended().await.success());
}
