//! What goes over HTTP, and what happens when the other side misbehaves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Redirect;
use freshline::relay::{SIGNATURE_HEADER, verify_signature};
use freshline_testkit::{Database, Receiver, eventually, free_port, on_both_databases};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Service, run, summary};

on_both_databases!(
    a_receiver_that_refuses_hangs_or_redirects_is_reported_and_loses_nothing,
    a_rows_text_stays_text_in_a_templated_request,
    one_relay_serves_at_a_time_and_the_other_takes_over,
    the_rate_limit_spaces_requests,
);

async fn a_receiver_that_refuses_hangs_or_redirects_is_reported_and_loses_nothing(database: Database) {
    let (healthy, elsewhere) = (Receiver::start().await, Receiver::start().await);
    let other =
        format!("timeout = '500ms'\n[subscribers.other]\nurl = '{}'\ntables = ['notes']", healthy.url());
    let service = Service::new(database, &other).await;
    service.receiver.answer(async |_| StatusCode::INTERNAL_SERVER_ERROR);
    let _relay = service.relay();
    service.insert(2).await;
    service.error("500").await;
    service.receiver.answer(|_| std::future::pending::<()>());
    service.error("did not answer").await;
    let target = elsewhere.url();
    service.receiver.answer(move |_| std::future::ready(Redirect::temporary(&target)));
    service.error("redirects are not followed").await;

    healthy.take_when(|events| events.len() == 2).await;
    let status = service.status().await;
    assert!(status.pending == 2 && status.lag >= Duration::from_millis(500) && status.served, "{status:?}");
    assert_eq!(elsewhere.attempts(), 0);

    service.receiver.answer(async |_| ());
    let mut events = summary(&service.delivered().await);
    events.dedup();
    assert_eq!(events, [r#"{"id":1}"#, r#"{"id":2}"#]);
    assert_eq!(service.status().await.last_error, None);
}

async fn a_rows_text_stays_text_in_a_templated_request(database: Database) {
    let settings = r#"
        by = ['slug']
        method = 'put'
        headers = { Slug = '{{key.slug}}' }
        body = '{"path": "/{{key.slug}}", "table": {{table}}}'
        whole_table = { url = 'RECEIVER/all' }"#;
    let service = Service::at(database, "RECEIVER/notes/{{key.slug}}", settings).await;
    let slug = "../a?b#c\r\nX-Extra: \"é\"";
    service.execute(&format!("INSERT INTO notes (id, slug) VALUES (1, '{slug}'), (2, '..')")).await;
    let _relay = service.relay();
    eventually("both rows are told", async || service.receiver.calls().len() == 2).await;

    let mut calls = service.receiver.calls();
    calls.sort_by_key(|call| call.uri.to_string());
    let encoded = "..%2Fa%3Fb%23c%0D%0AX-Extra%3A%20%22%C3%A9%22";
    assert_eq!((calls[0].uri.path(), summary(&calls[0].events())), ("/all", vec!["{}".into()]));
    assert_eq!((calls[1].method.as_str(), calls[1].uri.to_string()), ("PUT", format!("/notes/{encoded}")));
    assert!(calls[1].headers["slug"] == encoded && !calls[1].headers.contains_key("x-extra"));
    let body: Value = serde_json::from_slice(&calls[1].body).unwrap();
    assert_eq!(body, json!({"path": format!("/{slug}"), "table": "notes"}));
}

async fn one_relay_serves_at_a_time_and_the_other_takes_over(database: Database) {
    let service = Service::new(database, "").await;
    let first = service.relay();
    eventually("the first relay serves", async || service.status().await.served).await;
    let standby = Receiver::start().await;
    let admin =
        crate::admin(&service.database, &format!("url = '{}'\ntables = ['notes']", standby.url())).await;
    let _second = run(admin.relay().unwrap().take_over_after(Duration::from_millis(500)));
    for id in 1..=3 {
        service.execute(&format!("INSERT INTO notes (id) VALUES ({id})")).await;
        assert_eq!(service.delivered().await.len(), 1);
    }
    assert_eq!(standby.attempts(), 0);

    // The first relay dies with a change that it has sent, and that nobody has acknowledged.
    service.receiver.answer(|_| std::future::pending::<()>());
    service.execute("INSERT INTO notes (id) VALUES (4)").await;
    eventually("the change is in flight", async || service.receiver.attempts() == 4).await;
    drop(first);
    assert_eq!(summary(&standby.take_when(|events| !events.is_empty()).await), [r#"{"id":4}"#]);
}

async fn the_rate_limit_spaces_requests(database: Database) {
    let service = Service::new(database, "rate_limit = '10/s'\nbatch = 2").await;
    service.insert(12).await;
    let began = Instant::now();
    assert_eq!((service.drain().await.len(), service.receiver.attempts()), (12, 6));
    assert!(began.elapsed() >= Duration::from_millis(200 + 5 * 100));
}

#[tokio::test]
async fn a_retry_waits_for_retry_after_and_is_signed() {
    let service = Service::new(Database::sqlite().await, "secret = 'shared'").await;
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    service.receiver.answer(move |call| {
        let signature = call.headers[SIGNATURE_HEADER].to_str().unwrap();
        seen.lock().push((Instant::now(), verify_signature("shared", signature, &call.body).is_ok()));
        let status = if seen.lock().len() == 1 { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        std::future::ready((status, [("retry-after", "1")]))
    });
    service.insert(1).await;
    assert_eq!(service.drain().await.len(), 1);
    let [(refused, true), (accepted, true)] = times.lock()[..] else { panic!("not two signed requests") };
    assert!(accepted - refused >= Duration::from_secs(1));
}

#[tokio::test]
async fn an_accepted_status_acknowledges_even_with_an_endless_body() {
    let service = Service::new(Database::sqlite().await, "accept = [404]\ntimeout = '10m'").await;
    service.receiver.answer(async |_| {
        let endless = futures_util::stream::repeat_with(|| std::io::Result::Ok(vec![0; 4096]));
        (StatusCode::NOT_FOUND, Body::from_stream(endless))
    });
    service.insert(1).await;
    service.drain().await;
    assert_eq!(service.receiver.attempts(), 1);
}

#[tokio::test]
async fn a_stored_error_holds_no_secret() {
    for scheme in ["http", "https", "nats"] {
        let url = format!("{scheme}://user:hunter2@127.0.0.1:{}/hunter2", free_port());
        let service = Service::at(Database::sqlite().await, &url, "").await;
        let _relay = service.relay();
        service.insert(1).await;
        service.error("cannot be reached").await;
        assert!(!format!("{:?} {:?}", service.status().await, service.admin.relay()).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_batch_that_the_receiver_finds_too_large_is_split_whatever_its_status() {
    for (limit, refusal) in
        [(2000, StatusCode::PAYLOAD_TOO_LARGE), (100_000, StatusCode::INTERNAL_SERVER_ERROR)]
    {
        let service = Service::new(Database::sqlite().await, "").await;
        service.receiver.answer(move |call| {
            std::future::ready(if call.body.len() > limit { refusal } else { StatusCode::OK })
        });
        service.insert(1000).await;
        let mut events = summary(&service.drain().await);
        events.dedup();
        assert_eq!(events.len(), 1000);
    }
}

#[tokio::test]
async fn a_row_that_is_too_large_alone_is_widened_to_its_table() {
    let service = Service::new(Database::sqlite().await, "by = ['slug']").await;
    service.receiver.answer(async |call| match call.body.len() {
        ..200 => StatusCode::OK,
        _ => StatusCode::PAYLOAD_TOO_LARGE,
    });
    service
        .execute(&format!("INSERT INTO notes (id, slug) VALUES (1, 'a'), (2, '{}')", "b".repeat(150)))
        .await;
    assert_eq!(summary(&service.drain().await), [r#"{"slug":"a"}"#, "{}"]);
}

#[tokio::test]
async fn a_success_status_with_rejected_items_is_no_acknowledgement() {
    let service = Service::new(Database::sqlite().await, "").await;
    let answer = |body: &'static str| {
        service.receiver.answer(move |_| async move { ([("content-type", "application/json")], body) })
    };
    answer(r#"{"errors": true, "items": [{"delete": {"status": 429}}]}"#);
    let _relay = service.relay();
    service.insert(1).await;
    service.error("does not report success").await;
    assert_eq!(service.status().await.pending, 1);
    answer(r#"{"errors": false, "items": [{"delete": {"status": 404}}]}"#);
    service.delivered().await;
}

#[tokio::test]
async fn what_acknowledges_a_row_does_not_acknowledge_its_whole_table() {
    for (url, whole_table) in
        [("RECEIVER/{{key.id}}", "whole_table = { url = 'RECEIVER/all' }"), ("RECEIVER/{{key}}", "")]
    {
        let settings = format!("method = 'DELETE'\naccept = [404]\n{whole_table}");
        let service = Service::at(Database::sqlite().await, url, &settings).await;
        service.receiver.answer(async |_| StatusCode::NOT_FOUND);
        let _relay = service.relay();
        service.insert(1).await;
        service.delivered().await;
        service.admin.invalidate(&["notes".parse().unwrap()], "kim", "a restore").await.unwrap();
        service.error("404").await;
        assert_eq!(service.status().await.pending, 1);
    }
}
