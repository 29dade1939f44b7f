//! Delivery to JetStream, and from there to another service's node.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use async_nats::jetstream::{self, Context, stream};
use freshline::relay::Consumer;
use freshline::{CacheConfig, Error, Event, Freshline};
use freshline_testkit::{Daemon, Database, Nats, eventually, on_both_databases, program};
use parking_lot::Mutex;

use crate::{Service, summary};

on_both_databases!(
    a_change_is_acknowledged_only_once_a_stream_has_stored_it,
    a_change_evicts_another_services_entry,
);

async fn create_stream(nats: &Nats) -> Context {
    create_limited_stream(nats, stream::Config::default()).await
}

async fn create_limited_stream(nats: &Nats, limits: stream::Config) -> Context {
    let context = jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let config = stream::Config { name: "changes".into(), subjects: vec!["changes.>".into()], ..limits };
    context.create_stream(config).await.unwrap();
    context
}

async fn consumer(nats: &Nats) -> Consumer {
    Consumer::connect(&format!("{}/changes.>", nats.url()), "billing").await.unwrap()
}

/// Consumes until `count` events about tables have come.
async fn read(consumer: &Consumer, count: usize) -> Vec<Event> {
    let events = Mutex::new(Vec::new());
    let keep = |event: Event| {
        events.lock().extend((event.table != Event::EVERYTHING).then_some(event));
        std::future::ready(Ok(()))
    };
    consumer.run(keep, eventually("the events are consumed", async || events.lock().len() >= count)).await;
    events.into_inner()
}

async fn a_change_is_acknowledged_only_once_a_stream_has_stored_it(database: Database) {
    let mut nats = Nats::start().await;
    let service =
        Service::at(database, &format!("{}/changes.{{{{table}}}}", nats.url()), "timeout = '2s'").await;
    service.insert(1).await;
    let relay = service.admin.relay().unwrap();
    let outages = async {
        service.error("no JetStream stream").await;
        assert_eq!(service.status().await.pending, 1);
        create_stream(&nats).await;
        service.delivered().await;

        nats.stop().await;
        service.execute("UPDATE notes SET version = 2; UPDATE notes SET version = 3").await;
        service.error("cannot be reached").await;
        assert_eq!(service.status().await.pending, 2);
        nats.start_again().await;
        service.delivered().await;
    };
    relay.run(outages).await.unwrap();
    let mut events = summary(&read(&consumer(&nats).await, 2).await);
    events.dedup();
    assert_eq!(events, [r#"{"id":1}"#, r#"{"id":1} v3"#]);
}

async fn a_change_evicts_another_services_entry(database: Database) {
    let nats = Nats::start().await;
    create_stream(&nats).await;
    let service = Service::at(database, &format!("{}/changes.notes", nats.url()), "").await;
    let depends_on = Some(vec!["notes.id = $1".parse().unwrap()]);
    let mut config = freshline::Config::default();
    config.source.log = Some(false);
    let ttl = Some(Duration::from_secs(3600).into());
    config.caches.insert("copy".into(), CacheConfig { depends_on, ttl, ..CacheConfig::default() });
    let other = Freshline::builder().config(config).start().await.unwrap();
    let copies = other.cache::<i64, u32>("copy").build().unwrap();
    let get = async |id: i64, fresh: u32| {
        copies.get_or_load(&id, move |_| async move { std::io::Result::Ok(fresh) }).await.unwrap().unwrap()
    };
    let (_relay, consumer) = (service.relay(), consumer(&nats).await);
    other.consume(&consumer, eventually("the consumer has begun", async || consumer.counts().gaps > 0)).await;
    assert_eq!((get(1, 10).await, get(2, 10).await, get(1, 11).await), (10, 10, 10));

    service.insert(1).await;
    other
        .consume(&consumer, eventually("the event is applied", async || consumer.counts().applied > 0))
        .await;
    assert_eq!((get(1, 11).await, get(2, 11).await), (11, 10));
}

#[tokio::test]
async fn a_rows_text_stays_one_token_of_a_subject() {
    let nats = Nats::start().await;
    let context = create_stream(&nats).await;
    let settings = format!("by = ['slug']\nwhole_table = {{ url = '{}/changes.all' }}", nats.url());
    let url = format!("{}/changes.slug.{{{{key.slug}}}}", nats.url());
    let service = Service::at(Database::sqlite().await, &url, &settings).await;
    service.execute("INSERT INTO notes (id, slug) VALUES (1, 'a.* >\r\nb'), (2, '')").await;
    service.drain().await;
    let stream = context.get_stream("changes").await.unwrap();
    let subject = async |sequence| stream.get_raw_message(sequence).await.unwrap().subject.to_string();
    let mut subjects = [subject(1).await, subject(2).await];
    subjects.sort();
    assert_eq!(subjects, ["changes.all", "changes.slug.a%2E%2A%20%3E%0D%0Ab"]);
}

#[tokio::test]
async fn a_malformed_event_is_counted_and_skipped_and_a_failed_one_comes_again() {
    let nats = Nats::start().await;
    let context = create_stream(&nats).await;
    let deep = "[".repeat(100_000);
    let mixed = r#"{"events": [{"table": 5}, {"table": "notes", "key": {"id": 7}}, {"table": ""}]}"#;
    for payload in ["not json", &deep, r#"["notes"]"#, mixed] {
        context.publish("changes.notes", payload.to_owned().into()).await.unwrap().await.unwrap();
    }
    let (consumer, calls) = (consumer(&nats).await, AtomicU32::new(0));
    let apply = |event: Event| {
        let is_row = event.table != Event::EVERYTHING;
        assert!(!is_row || event == Event::row("notes", "id", 7));
        let is_first = is_row && calls.fetch_add(1, SeqCst) == 0;
        std::future::ready(if is_first { Err(Error::Unavailable("the log is down".into())) } else { Ok(()) })
    };
    let stream = context.get_stream("changes").await.unwrap();
    let finished = async || {
        let info = stream.consumer_info("billing").await.unwrap();
        info.num_pending == 0 && info.num_ack_pending == 0
    };
    consumer.run(apply, eventually("every message is acknowledged", finished)).await;
    let counts = consumer.counts();
    // The mixed message came twice.
    assert_eq!((counts.applied, counts.failed, counts.malformed), (1, 1, 3 + 2 * 2));
}

#[tokio::test]
async fn a_tls_url_is_never_served_in_plain_text() {
    let nats = Nats::start().await;
    create_stream(&nats).await;
    let refusal = Consumer::connect(&format!("tls://127.0.0.1:{}/changes.>", nats.port()), "billing").await;
    assert!(matches!(&refusal, Err(Error::Unavailable(cause)) if cause.contains("TLS")), "{refusal:?}");
}

#[tokio::test]
async fn the_urls_password_or_token_signs_in() {
    for (flags, right) in
        [(&["--user", "relay", "--pass", "p@ss"][..], "relay:p%40ss"), (&["--auth", "t0ken"], "t0ken")]
    {
        let mut daemon = Daemon::default();
        let (port, store) = (daemon.port().to_string(), daemon.path("store"));
        let arguments = [&["-a", "127.0.0.1", "-p", &port, "-js", "-sd", &store], flags].concat();
        daemon.start(&program("nats-server"), &arguments).await;
        let refusal = async |login: &str| {
            let url = format!("nats://{login}@127.0.0.1:{port}/changes");
            Consumer::connect(&url, "billing").await.unwrap_err().to_string()
        };
        assert!(refusal(right).await.contains("no JetStream stream"));
        let wrong = refusal("relay:hunter2").await;
        assert!(wrong.contains("authorization") && !wrong.contains("hunter2"), "{wrong}");
    }
}

#[tokio::test]
async fn a_consumer_needs_a_stream_and_outlives_a_restart() {
    let mut nats = Nats::start().await;
    let refusal = Consumer::connect(&format!("{}/changes.>", nats.url()), "billing").await;
    assert!(matches!(&refusal, Err(Error::Config(cause)) if cause.contains("stream")), "{refusal:?}");
    create_stream(&nats).await;
    let consumer = consumer(&nats).await;
    let publish = async |nats: &Nats, id: u32| {
        let event = serde_json::to_vec(&Event::row("notes", "id", id)).unwrap();
        create_stream(nats).await.publish("changes.notes", event.into()).await.unwrap().await.unwrap();
    };
    let seen = Mutex::new(Vec::new());
    let restart = async {
        for id in [1, 2] {
            publish(&nats, id).await;
            eventually("the event is consumed", async || {
                seen.lock().contains(&Event::row("notes", "id", id))
            })
            .await;
            nats.stop().await;
            nats.start_again().await;
        }
    };
    let keep = |event| {
        seen.lock().push(event);
        std::future::ready(Ok(()))
    };
    consumer.run(keep, restart).await;
}

#[tokio::test]
async fn a_batch_that_the_stream_finds_too_large_is_split() {
    let nats = Nats::start().await;
    create_limited_stream(&nats, stream::Config { max_message_size: 2000, ..Default::default() }).await;
    let service = Service::at(Database::sqlite().await, &format!("{}/changes.notes", nats.url()), "").await;
    service.insert(100).await;
    service.drain().await;
    let mut events = summary(&read(&consumer(&nats).await, 100).await);
    events.dedup();
    assert_eq!(events.len(), 100);
}

#[tokio::test]
async fn messages_that_the_stream_lost_void_every_entry_and_messages_that_were_handled_do_not() {
    let nats = Nats::start().await;
    let limits = || stream::Config { max_messages: 3, max_messages_per_subject: 2, ..Default::default() };
    let context = create_limited_stream(&nats, limits()).await;
    let publish = async |subjects: &[&str]| {
        for subject in subjects {
            let event = serde_json::to_vec(&Event::row("notes", "id", 1)).unwrap();
            context.publish(format!("changes.{subject}"), event.into()).await.unwrap().await.unwrap();
        }
    };
    let node = Freshline::builder().start().await.unwrap();
    let copies = node.cache::<i64, u32>("copy").ttl(Duration::from_secs(3600)).build().unwrap();
    let get = async |fresh: u32| {
        copies.get_or_load(&7, move |_| async move { std::io::Result::Ok(fresh) }).await.unwrap().unwrap()
    };
    // Each run has a new `Consumer`, as a restarted process would.
    let gaps_until_applied = async |count: u64| {
        let consumer = consumer(&nats).await;
        let stream = context.get_stream("changes").await.unwrap();
        let finished = async || {
            let info = stream.consumer_info("billing").await.unwrap();
            consumer.counts().applied >= count && info.num_ack_pending == 0
        };
        node.consume(&consumer, eventually("the events are applied", finished)).await;
        consumer.counts().gaps
    };

    publish(&["a"]).await;
    assert_eq!((gaps_until_applied(1).await, get(1).await), (1, 1), "a new consumer");
    publish(&["b"]).await;
    assert_eq!((gaps_until_applied(1).await, get(2).await), (0, 1), "nothing was lost");
    publish(&["a", "b", "c", "d"]).await;
    assert_eq!((gaps_until_applied(3).await, get(3).await), (1, 3), "the oldest were dropped");

    context.delete_stream("changes").await.unwrap();
    create_limited_stream(&nats, limits()).await;
    publish(&["a"]).await;
    assert_eq!((gaps_until_applied(1).await, get(4).await), (1, 4), "another stream");
    publish(&["b", "b", "b"]).await;
    assert_eq!((gaps_until_applied(2).await, get(5).await), (1, 5), "one in the middle was dropped");

    // The stream drops each of these soon after it is handled, which is no loss.
    let consumer = consumer(&nats).await;
    let keep_up = async {
        for count in 1..=15 {
            publish(&["b"]).await;
            eventually("the event is applied", async || consumer.counts().applied >= count).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    context.get_stream("changes").await.unwrap().purge().await.unwrap();
    node.consume(&consumer, keep_up).await;
    assert!(consumer.counts().gaps <= 1, "only the purge may count: {:?}", consumer.counts());
}
