//! Read-after-write across nodes that serve from memory.

use std::time::Duration;

use freshline::{Freshline, Json, Key, Tier, Token};
use freshline_testkit::{PATIENCE, PgBouncer, Postgres, Proxy, eventually, free_port};
use tokio::time::{Instant, timeout, timeout_at};

use crate::fixture::*;

const SELDOM: &str = "poll_interval = '15s'\nlease = '60s'";

/// Three nodes take turns to settle. The lease is too long to be waited out, so all must acknowledge.
///
/// With [`SELDOM`], polling alone would take over two minutes.
async fn settles_reach_every_node(server: &Postgres, url: &str, source: &str) {
    let mut nodes = Vec::new();
    for _ in 0..3 {
        nodes.push(start(url, &format!("{source}\n{BOUNDED}")).await);
    }
    let deadline = Instant::now() + PATIENCE;
    for (round, settler) in nodes.iter().cycle().take(9).enumerate() {
        for node in &nodes {
            leased(node).await;
        }
        retitle(server, 1, &round.to_string()).await;
        timeout_at(deadline, settler.settle()).await.expect("every node acknowledges").unwrap();
        for node in &nodes {
            assert_eq!(title(node, 1).await, round.to_string());
        }
    }
    assert!(nodes[0].fleet().members().await.unwrap().iter().all(|member| !member.expelled));
}

/// With the first epoch old enough that settles do not wait for it.
async fn with_a_long_lease() -> Postgres {
    let server = installed(NOTES, &format!("lease = '60s'\n{BOUNDED}")).await;
    server.execute("UPDATE freshline.epoch SET began = began - interval '1 h'").await;
    server
}

#[tokio::test]
async fn a_settle_reaches_every_node_by_signal() {
    let server = with_a_long_lease().await;
    settles_reach_every_node(&server, &server.url(), SELDOM).await;
}

#[tokio::test]
async fn a_settle_reaches_every_node_through_a_pooler_with_and_without_a_listen_url() {
    for listens in [true, false] {
        let server = with_a_long_lease().await;
        let pooler = PgBouncer::start(&server).await;
        let source =
            if listens { format!("{SELDOM}\nlisten_url = {:?}", server.url()) } else { String::new() };
        settles_reach_every_node(&server, &pooler.url(), &source).await;
    }
}

#[tokio::test]
async fn a_settle_reaches_every_node_by_polling_alone() {
    let server = with_a_long_lease().await;
    let deaf = format!("listen_url = 'postgres://app@127.0.0.1:{}/app'", free_port());
    settles_reach_every_node(&server, &server.url(), &deaf).await;
}

#[tokio::test]
async fn a_distant_node_hits_with_no_round_trip_and_a_settle_waits_for_it() {
    let (server, config) = (with_a_long_lease().await, format!("{SELDOM}\n{BOUNDED}"));
    let ocean = Proxy::start(server.port()).await;
    let (near, far) = (start(&server.url(), &config).await, start(&ocean.url(&server.url()), &config).await);
    leased(&far).await;
    assert_eq!(far.report().lease, Duration::from_secs(60));
    ocean.stall();
    assert_eq!(read(&far, "note", 1).await.unwrap().tier(), Tier::Memory);
    ocean.heal();
    ocean.delay(Duration::from_millis(100));
    retitle(&server, 1, "new").await;
    near.settle().await.unwrap();
    assert_eq!(title(&far, 1).await, "new");
}

#[tokio::test]
async fn a_token_makes_one_read_fresh_on_a_node_that_is_behind() {
    let server = with_a_long_lease().await;
    tokens_make_reads_fresh(&server, &server.url()).await;
}

#[tokio::test]
async fn a_token_works_through_a_pooler() {
    let server = with_a_long_lease().await;
    let pooler = PgBouncer::start(&server).await;
    tokens_make_reads_fresh(&server, &pooler.url()).await;
}

async fn tokens_make_reads_fresh(server: &Postgres, url: &str) {
    let config = format!("{SELDOM}\n{BOUNDED}");
    let (writer, reader) = (start(url, &config).await, start(url, &config).await);
    let after = async |node: &Freshline, token: Token| {
        let cache = node.query::<_, Json>("note").unwrap();
        json(&cache.read(&1.to_parts()).after(token).await.unwrap())["title"].clone()
    };
    leased(&reader).await;
    retitle(server, 1, "new").await;
    assert_eq!(after(&reader, writer.token().await.unwrap()).await, "new");

    let (_other_server, foreign) = notes(BOUNDED).await;
    retitle(server, 1, "newer").await;
    assert_eq!(after(&reader, foreign.token().await.unwrap()).await, "newer");
}

#[tokio::test]
async fn a_node_that_is_cut_off_is_waited_out_and_comes_back_under_a_new_id() {
    let config = format!("lease = '500ms'\n{BOUNDED}load_timeout = '300ms'");
    let (server, settler) = notes(&config).await;
    let proxy = Proxy::start(server.port()).await;
    let frozen = start(&proxy.url(&server.url()), &config).await;
    settler.settle().await.unwrap();
    leased(&frozen).await;
    let first_id = frozen.report().member;

    proxy.stall();
    for new in ["new", "newer"] {
        retitle(&server, 1, new).await;
        settler.settle().await.unwrap();
        assert!(read(&frozen, "note", 1).await.is_err());
    }
    proxy.heal();
    eventually("it has registered again", async || {
        frozen.report().holds_lease && frozen.report().member != first_id
    })
    .await;
    leased(&frozen).await;
    assert_eq!(title(&frozen, 1).await, "newer");
}

#[tokio::test]
async fn a_settle_after_a_failover_waits_for_a_node_whose_registration_was_lost() {
    let config = format!("lease = '4s'\n{BOUNDED}load_timeout = '300ms'");
    let mut primary = installed(NOTES, &config).await;
    let replica = primary.replica().await;
    let (near, far) = (Proxy::start(primary.port()).await, Proxy::start(primary.port()).await);
    let settler = start(&near.url(&primary.url()), &config).await;
    let unaware = start(&far.url(&primary.url()), &config).await;
    leased(&unaware).await;

    far.stall();
    primary.crash().await;
    replica.promote().await;
    near.retarget(replica.port());
    retitle(&replica, 1, "new").await;
    eventually("a settle works", async || settler.settle().await.is_ok()).await;
    assert!(read(&unaware, "note", 1).await.is_err());

    far.retarget(replica.port());
    far.heal();
    leased(&unaware).await;
    assert_eq!(title(&unaware, 1).await, "new");
}

#[tokio::test]
async fn a_node_that_shuts_down_holds_up_no_settle() {
    let server = with_a_long_lease().await;
    let (leaving, staying) = (start(&server.url(), BOUNDED).await, start(&server.url(), BOUNDED).await);
    leased(&leaving).await;
    leaving.shutdown().await;
    timeout(PATIENCE / 2, staying.settle()).await.expect("no lease is waited out").unwrap();
}
