//! Bad input and bad clients get an error, and disturb nobody else.

use std::time::Duration;

use freshline_testkit::{PATIENCE, eventually};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use crate::rig::{Site, Socket, TOKENS, framed};

#[tokio::test]
async fn garbage_nesting_and_huge_lengths_end_only_their_own_connection() {
    let (_site, server) = Site::serving("max_request = '256KiB'").await;
    let mut neighbour = server.redis().await;
    for (input, cause) in [
        ("*1\r\n".repeat(100_000), "array of bulk strings"),
        ("*2\r\n$3\r\nGET\r\n$4000000000\r\n".into(), "max_request"),
        ("*4000000000\r\n".into(), "at most 10000"),
        ("*1\r\n$-5\r\n".into(), "array of bulk strings"),
        ("\0\u{1}\u{2}".into(), "inline"),
        ("a".repeat(100_000), "64 KiB"),
    ] {
        let mut socket = server.redis().await;
        socket.send(format!("GET name:9\r\n{input}")).await;
        let answer = socket.rest().await;
        assert!(answer.starts_with("$-1\r\n-ERR Protocol error") && answer.contains(cause), "{answer}");
        assert_eq!(neighbour.ask("EXISTS name:1").await, 1);
    }
    let chunks = format!("10000\r\n{}\r\n", " ".repeat(0x10000)).repeat(5);
    for (input, status) in [
        ("\0garbage\r\n\r\n".to_owned(), 400),
        ("POST /v1/batch HTTP/1.1\r\nContent-Length: 4000000000\r\n\r\n".into(), 413),
        (format!("POST /v1/batch HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}"), 413),
        (format!("GET / HTTP/1.1\r\nLong: {}\r\n\r\n", "a".repeat(200_000)), 431),
    ] {
        let mut socket = Socket::to(&server.url).await;
        socket.send(input).await;
        let line = socket.line().await;
        assert!(line.starts_with(&format!("HTTP/1.1 {status}")), "{line}");
    }
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    server.post("/v1/batch", &[], &deep).await.is(400, "send JSON like");
    server
        .post("/v1/batch", &[], format!(r#"{{"reads":[{{"cache":"name","key":{deep}}}]}}"#))
        .await
        .is(200, "bad-input");
    server
        .post("/v1/invalidate", &[], format!(r#"{{"events":[{{"table":"a","key":{{"id":{deep}}}}}]}}"#))
        .await
        .is(413, "an event is over");
    server
        .post("/v1/batch", &[], json!({"reads": vec![json!({"cache": "count"}); 10_001]}))
        .await
        .is(413, "split it");
    for token in ["garbled", &"A".repeat(50_000)] {
        server.read("name/1", &[("freshline-token", token)]).await.is(200, "Ada").outcome("hit-current");
    }
    neighbour.send(format!("MULTI\r\n{}EXEC\r\n", framed(&["ECHO", &"a".repeat(100_000)]).repeat(3))).await;
    for start in ["+OK", "+QUEUED", "+QUEUED", "+QUEUED", "-EXECABORT"] {
        assert!(neighbour.line().await.starts_with(start));
    }
}

#[tokio::test]
async fn a_client_that_trickles_or_stops_reading_is_cut_off_and_an_idle_one_is_kept() {
    let (_site, server) = Site::serving(&format!("{TOKENS}client_timeout = '2s'")).await;
    let authenticated = async || {
        let mut redis = server.redis().await;
        assert_eq!(redis.ask("AUTH reader-secret").await, "+OK");
        redis
    };
    let mut idle = authenticated().await;
    let token = idle.ask("FRESHLINE.GET summary:10").await[1].take();
    idle.send(framed(&["FRESHLINE.FILL", "summary:10", token.as_str().unwrap(), &"1".repeat(200_000)])).await;
    assert_eq!(idle.reply().await, "+OK");

    let bearer = "Authorization: Bearer reader-secret";
    let (mut deaf_redis, mut deaf_http) = (authenticated().await, Socket::to(&server.url).await);
    deaf_redis.send("GET summary:10\r\n".repeat(300)).await;
    deaf_http.send(format!("GET /v1/caches/summary/10 HTTP/1.1\r\n{bearer}\r\n\r\n").repeat(300)).await;
    let _silent = (server.redis().await, Socket::to(&server.url).await);
    let trickle = async |mut socket: Socket, start: String| {
        socket.send(start).await;
        while socket.0.write_all(b"a").await.is_ok() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let trickles = async {
        tokio::join!(
            trickle(authenticated().await, "*1\r\n$100000\r\n".into()),
            trickle(Socket::to(&server.url).await, "GET / HTTP/1.1\r\nSlow: ".into()),
            trickle(
                Socket::to(&server.url).await,
                format!("POST /v1/batch HTTP/1.1\r\n{bearer}\r\nContent-Length: 100000\r\n\r\n")
            ),
        )
    };
    timeout(PATIENCE, trickles).await.expect("the trickles are cut off");
    for (protocol, count) in [("http", 4.0), ("resp", 3.0)] {
        let series = format!("freshline_connections_timed_out_total{{protocol=\"{protocol}\"}}");
        eventually(&series, async || server.metric(&series).await == count).await;
    }
    assert_eq!(idle.ask("PING").await, "+PONG");
    server.redis().await.refuses("*1\r\n$5000", "ERR", "authenticate first").await;
}

#[tokio::test]
async fn a_connection_over_the_limit_is_told_so_and_gets_in_once_there_is_room() {
    let (_site, server) = Site::serving("max_connections = 1").await;
    for (url, request, welcome, refusal) in [
        (&server.resp_url, "PING\r\n", "+PONG", "-ERR max number of clients"),
        (&server.url, "GET /healthz HTTP/1.1\r\n\r\n", "HTTP/1.1 200", "HTTP/1.1 503"),
    ] {
        let attempt = async || {
            let mut socket = Socket::to(url).await;
            socket.send(request).await;
            (socket.line().await, socket)
        };
        let (first, second) = (attempt().await, attempt().await);
        assert!(first.0.starts_with(welcome) && second.0.starts_with(refusal), "{} {}", first.0, second.0);
        assert!((second.0 + &second.1.rest().await).contains("max_connections"));
        drop(first);
        eventually("there is room", async || attempt().await.0.starts_with(welcome)).await;
    }
}
