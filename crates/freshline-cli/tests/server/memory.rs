//! Large batches, large bodies and slow clients share one budget, and give it back.

use freshline_testkit::{Database, eventually};
use serde_json::json;

use crate::rig::{Server, Site, Socket, framed};

const MIB: usize = 1 << 20;
const USED: &str = "freshline_in_flight_bytes";

/// A server with a budget of 32 MiB. A value of `text` is as long as its key says.
async fn serving() -> (Site, Server) {
    let text = "[caches.text]\nquery = 'SELECT repeat($$x$$, $1) AS t'\nttl = '1h'\nfreshness = 'ttl'";
    let memory = |name: &str, most: &str| format!("{}\nmax_memory = '{most}'\n", text.replace("text", name));
    let more = format!("max_in_flight = '32MiB'\n{}{}", memory("text", "1MiB"), memory("kept", "1GiB"));
    Site::serving_on(Database::postgres().await, &more).await
}

async fn is_given_back(server: &Server) {
    eventually("the budget is free", async || server.metric(USED).await == 0.0).await;
}

#[tokio::test]
async fn a_batch_beyond_the_budget_is_refused_before_it_is_all_loaded() {
    let (_site, server) = serving().await;
    let sizes = (0..2000).map(|more| MIB / 2 + more);
    let reads: Vec<_> = sizes.clone().map(|size| json!({"cache": "text", "key": [size]})).collect();
    server.post("/v1/batch", &[], json!({"reads": reads})).await.is(503, "max_in_flight");
    let keys: Vec<_> = sizes.map(|size| format!("text:{size}")).collect();
    let mut redis = server.redis().await;
    redis.refuses(&format!("MGET {}", keys.join(" ")), "UNAVAILABLE", "max_in_flight").await;
    assert_eq!(redis.ask("MGET text:1 text:2").await, json!([r#"{"t":"x"}"#, r#"{"t":"xx"}"#]));

    // A pipeline's replies leave as they are made, so it may be larger than the budget.
    redis.send(keys[..100].iter().map(|key| framed(&["GET", key])).collect::<String>()).await;
    for more in 0..100 {
        assert_eq!(redis.reply().await.as_str().unwrap().len(), MIB / 2 + more + 8);
    }
    drop(redis);
    is_given_back(&server).await;
    assert!(server.peak_memory() < 400 << 20, "{} bytes for values of 1,000 MiB", server.peak_memory());
}

#[tokio::test]
async fn a_batch_of_large_and_small_values_arrives_whole_and_in_order() {
    let (_site, server) = serving().await;
    let sizes: Vec<_> = (0..300).map(|id| id + if id % 3 == 0 { 70_000 } else { 0 }).collect();
    let cache = |size: &usize| if size.is_multiple_of(2) { "text" } else { "kept" };
    let expected: Vec<_> = sizes.iter().map(|size| json!({"t": "x".repeat(*size)})).collect();

    let reads: Vec<_> = sizes.iter().map(|size| json!({"cache": cache(size), "key": [size]})).collect();
    let answer = server.post("/v1/batch", &[], json!({"reads": reads})).await.json();
    assert!(answer["results"].as_array().unwrap().iter().map(|result| &result["value"]).eq(&expected));

    let keys: Vec<_> = sizes.iter().map(|size| format!("{}:{size}", cache(size))).collect();
    let mut redis = server.redis().await;
    redis.send(keys.chunks(30).map(|keys| format!("MGET {}\r\n", keys.join(" "))).collect::<String>()).await;
    for values in expected.chunks(30) {
        assert!(redis.reply().await == values.iter().map(ToString::to_string).collect::<serde_json::Value>());
    }
}

#[tokio::test]
async fn slow_clients_share_a_stored_value_and_are_refused_others_past_the_budget() {
    let (_site, server) = serving().await;
    let stall = async |protocol: usize, cache: &str, size: usize| {
        let (url, request) = match protocol % 2 {
            0 => (&server.url, format!("GET /v1/caches/{cache}/{size} HTTP/1.1\r\n\r\n")),
            _ => (&server.resp_url, format!("GET {cache}:{size}\r\n")),
        };
        let mut socket = Socket::to(url).await;
        socket.send(request).await;
        let first = socket.line().await;
        (first.starts_with("HTTP/1.1 200") || first.starts_with('$')).then_some(socket)
    };
    let mut slow = Vec::new();
    for protocol in 0..10 {
        slow.push(stall(protocol, "kept", 12 * MIB).await.expect("one value counts once"));
    }
    assert!((12.0..14.0).contains(&(server.metric(USED).await / MIB as f64)));
    slow.push(stall(0, "text", 12 * MIB).await.expect("there is room for a second"));
    for protocol in 0..2 {
        assert!(stall(protocol, "text", 12 * MIB + 1).await.is_none(), "there is none for a third");
    }
    server.read("name/1", &[]).await.is(200, "Ada");
    assert_eq!(server.metric("freshline_in_flight_refusals_total").await, 2.0);
    drop(slow);
    is_given_back(&server).await;
}

#[tokio::test]
async fn unfinished_bodies_commands_and_heads_are_counted_and_refused_past_the_budget() {
    let (_site, server) = Site::serving("max_request = '256KiB'\nmax_in_flight = '1MiB'").await;
    let text = "a".repeat(100_000);
    for (url, start) in [
        (&server.url, format!("POST /v1/batch HTTP/1.1\r\nContent-Length: 200000\r\n\r\n{text}")),
        (&server.url, format!("GET / HTTP/1.1\r\nLong: {text}")),
        (&server.resp_url, format!("*1\r\n$200000\r\n{text}")),
    ] {
        let refusals = async || server.metric("freshline_in_flight_refusals_total").await;
        let (before, mut sockets) = (refusals().await, Vec::new());
        for _ in 0..30 {
            let mut socket = Socket::to(url).await;
            tokio::io::AsyncWriteExt::write_all(&mut socket.0, start.as_bytes()).await.ok();
            sockets.push(socket);
        }
        eventually("some are refused", async || refusals().await > before).await;
        server.read("name/1", &[]).await.is(200, "Ada");
        drop(sockets);
        is_given_back(&server).await;
    }
}
