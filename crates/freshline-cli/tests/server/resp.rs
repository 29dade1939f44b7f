//! The Redis protocol, byte by byte.

use serde_json::{Value, json};

use crate::rig::{RENAME, Site, framed};

const ADA: &str = r#"{"name":"Ada"}"#;
const GRACE: &str = r#"{"name":"Grace"}"#;

#[tokio::test]
async fn reads_give_the_same_json_as_http_in_both_versions() {
    let (site, server) = Site::serving("").await;
    for (version, nil) in [(2, "$-1"), (3, "_")] {
        let mut redis = server.redis().await;
        assert_eq!(redis.ask(&format!("HELLO {version} SETNAME app")).await[5], version);
        assert_eq!(redis.ask("client getname").await, "app");
        redis.send("GET name:9\n").await;
        assert_eq!(redis.line().await, nil);
        assert_eq!(redis.ask("get profile:1").await, server.read("profile/1", &[]).await.body);
        assert_eq!(
            redis.ask("MGET name:2 profile:3 count name:1").await,
            json!([GRACE, null, r#"{"n":3}"#, ADA])
        );
        assert_eq!(redis.ask("EXISTS name:1 name:9 profile:3 summary:10 name:1").await, 2);
        assert_eq!(
            redis.ask("MGET label: label:a%3Ab 'label:a/b c%25é?'").await,
            json!([r#"{"n":1}"#, r#"{"n":3}"#, r#"{"n":2}"#])
        );
    }
    let mut redis = server.redis().await;
    redis.ask("GET lazy:1").await;
    site.database.execute(RENAME).await;
    let read = redis.ask("FRESHLINE.GET profile:1").await;
    assert_eq!(
        json!([read[1], read[2], read[3], read[4], read[6]]),
        json!([null, "stale-rebuilt", "changed", "source", "2"])
    );
    assert_eq!(redis.ask("FRESHLINE.GET lazy:1 bypass").await[0], r#"{"name":"Lovelace"}"#);
    assert_eq!(redis.ask("FRESHLINE.GET lazy:1").await[0], ADA);
    assert_eq!(redis.ask("FRESHLINE.GET lazy:1 STRICT").await[0], r#"{"name":"Lovelace"}"#);
}

#[tokio::test]
async fn what_cannot_keep_the_promise_is_refused_and_names_the_command_to_use() {
    let (_site, server) = Site::serving("").await;
    let mut redis = server.redis().await;
    assert_eq!(redis.ask("FRESHLINE.GET draft:10:1 VIEWER 1").await[0], r#"{"body":"secret plans"}"#);
    for command in ["FRESHLINE.GET draft:10:1 VIEWER 2", "FRESHLINE.GET draft:10:1"] {
        let read = redis.ask(command).await;
        assert_eq!(json!([read[0], read[1], read[2]]), json!([null, null, "not-visible"]));
    }
    for (command, fix) in [
        ("GET draft:10:1", "FRESHLINE.GET key VIEWER"),
        ("MGET name:1 draft:10:1", "FRESHLINE.GET key VIEWER"),
        ("EXISTS draft:10:1", "FRESHLINE.GET key VIEWER"),
        ("SET summary:10 1 EX 5", "FRESHLINE.FILL"),
        ("CLIENT TRACKING ON", "turn client-side caching off"),
        ("GET nothing:1", "no cache is named"),
        ("MGET name:1 nothing:1", "no cache is named"),
        ("GET name:x", "name"),
        ("GET label:5%", "%25"),
        (&format!("GET label:{}", "a".repeat(20_000)), "at most"),
        (r#"GET "label:\xff""#, "UTF-8"),
        ("GET name:1 name:2", "one key"),
        ("FRESHLINE.GET name:1 VIEWER", "syntax"),
        (r#""FLUSH\r\n+OK""#, "unknown command"),
        ("SELECT 1", "SELECT 0"),
    ] {
        redis.refuses(command, "ERR", fix).await;
    }
    redis.refuses("HELLO 4", "NOPROTO", "2 or 3").await;
    assert_eq!(redis.ask("QUIT").await, "+OK");
    assert_eq!(redis.rest().await, "");
}

#[tokio::test]
async fn reads_in_a_pipeline_never_pass_a_write_on_either_side() {
    let (site, server) = Site::serving("").await;
    let mut redis = server.redis().await;
    for wrapped in [false, true] {
        site.database.execute("UPDATE profiles SET name = 'Ada' WHERE id = 1").await;
        redis.ask("FRESHLINE.GET lazy:1 STRICT").await;
        site.database.execute(RENAME).await;
        let token = redis.ask("FRESHLINE.GET summary:10").await[1].take();
        let fill = ["FRESHLINE.FILL", "summary:10", token.as_str().unwrap(), "[\r\n1]"];
        let steps: [(&[&str], Value); 10] = [
            (&["GET", "summary:10"], Value::Null),
            (&fill, json!("+OK")),
            (&["MGET", "summary:10", "name:2"], json!(["[\r\n1]", GRACE])),
            (&["GET", "lazy:1"], json!(ADA)),
            (&["PING"], json!("+PONG")),
            (&["EXISTS", "summary:10"], json!(1)),
            (&["DEL", "lazy:1", "summary:10"], json!(2)),
            (&["GET", "lazy:1"], json!(r#"{"name":"Lovelace"}"#)),
            (&["GET", "summary:10"], Value::Null),
            (&["GET", "name:2"], json!(GRACE)),
        ];
        let commands: String = steps.iter().map(|(words, _)| framed(words)).collect();
        let expected = Vec::from_iter(steps.into_iter().map(|(_, reply)| reply));
        let expected = match wrapped {
            false => expected,
            true => [vec![json!("+OK")], vec![json!("+QUEUED"); 10], vec![expected.into()]].concat(),
        };
        redis.send(if wrapped { format!("MULTI\r\n{commands}EXEC\r\n") } else { commands }).await;
        for reply in expected {
            assert_eq!(redis.reply().await, reply);
        }
        redis.refuses(&format!("FRESHLINE.FILL summary:10 {} 2", fill[2]), "CONFLICT", "read again").await;
    }
    let token = redis.ask("FRESHLINE.GET summary:10").await[1].take();
    assert_eq!(
        redis.ask(&format!("FRESHLINE.FILL summary:10 {} absent", token.as_str().unwrap())).await,
        "+OK"
    );
    let absent = redis.ask("FRESHLINE.GET summary:10").await;
    assert_eq!(json!([absent[0], absent[1], absent[2]]), json!([null, null, "hit-current"]));
}

#[tokio::test]
async fn a_long_pipeline_of_large_values_comes_back_whole_and_in_order() {
    let (_site, server) = Site::serving("").await;
    let mut redis = server.redis().await;
    let (token, large) =
        (redis.ask("FRESHLINE.GET summary:10").await[1].take(), format!("{:?}", "x".repeat(300_000)));
    redis.send(framed(&["FRESHLINE.FILL", "summary:10", token.as_str().unwrap(), &large])).await;
    assert_eq!(redis.reply().await, "+OK");
    redis.send("GET name:1\r\nMGET summary:10 name:2 summary:10\r\nGET name:x\r\n".repeat(30)).await;
    for _ in 0..30 {
        assert_eq!(redis.reply().await, ADA);
        assert!(redis.reply().await == json!([large, GRACE, large]));
        assert!(redis.line().await.starts_with("-ERR"));
    }
}

#[tokio::test]
async fn a_client_may_write_more_than_the_sockets_hold_before_it_reads() {
    let (_site, server) = Site::serving("max_request = '64MiB'").await;
    let (mut redis, filler) = (server.redis().await, "x".repeat(100_000));
    let texts = || (0..300).map(|number| format!("{number}{filler}"));
    redis.send(texts().map(|text| framed(&["ECHO", &text])).collect::<String>()).await;
    for text in texts() {
        assert!(redis.reply().await == text);
    }
}
