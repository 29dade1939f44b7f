use std::collections::BTreeSet;

use freshline_core::{Event, TagId};
use serde_json::{Value, json};

use super::config;
use crate::message::Message;
use crate::request::Requests;

fn messages(extra: Value, events: Vec<Event>) -> Vec<Message> {
    Requests::new(&config(extra)).unwrap().messages(events, BTreeSet::new()).unwrap()
}

fn whole_table() -> Event {
    Event { table: "notes".into(), ..Event::default() }
}

#[test]
fn a_bad_url_or_template_is_refused_by_name_and_never_quoted() {
    let row = "http://h/hunter2/{{key.id}}";
    for (extra, named) in [
        (json!({"url": "http://u:hunter2@h:99999/"}), "`url` is not a URL"),
        (json!({"url": "http:///hunter2"}), "host"),
        (json!({"url": "http://{{table}}.h/hunter2"}), "no placeholder"),
        (json!({"url": "http://h/{{hunter2}}"}), "unknown placeholder"),
        (json!({"url": "http://h/{{table/hunter2"}), "no `}}`"),
        (json!({"url": "http://h/hunter2/{id}"}), "two braces"),
        (json!({"url": "http://h/hunter2/{{version}}"}), "empty for a whole-table event"),
        (json!({"url": row}), "add whole_table"),
        (json!({"url": row, "whole_table": {"url": row}}), "in `whole_table`"),
        (json!({"url": row, "whole_table": {"url": "nats://h/s"}}), "in `whole_table`"),
        (json!({"url": "http://h/{{events}}"}), "only in `body`"),
        (json!({"url": "http://h/{{table}}", "body": "{{tags}}"}), "no other placeholder"),
        (json!({"url": "nats://u:hunter2@h"}), "subject"),
        (json!({"url": "nats://h/a.>"}), "wildcard"),
        (json!({"url": "nats://h/a", "secret": "hunter2"}), "for HTTP"),
        (json!({"method": "PUR GE"}), "`method`"),
        (json!({"method": "PURGE", "secret": "hunter2"}), "signs the body"),
        (json!({"headers": {"key: hunter2": ""}}), "`headers`"),
        (json!({"headers": {"key": "hunter2\r\nx: y"}}), "line break"),
        (json!({"headers": {"Content-Length": "1"}}), "set by the relay"),
        (json!({"body": "{\"hunter2\": {{table}}"}), "not JSON"),
        (json!({"accept": [503]}), "`accept`"),
        (json!({"verify_url": "http://[hunter2"}), "`verify_url`"),
    ] {
        let error = crate::check("cdn", &config(extra.clone())).expect_err(&extra.to_string()).to_string();
        assert!(error.starts_with("subscriber \"cdn\": ") && error.contains(named), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_row_that_cannot_be_named_is_widened_to_its_table() {
    let extra = json!({
        "url": "http://h/notes/{{key.slug}}", "method": "delete", "headers": {"token": "t", "row": "{{key.slug}}"},
        "whole_table": {"url": "http://h/reindex/{{table}}"},
    });
    let row = |slug: Value| Event::row("notes", "slug", slug);
    let [named] = &messages(extra.clone(), vec![row("a b".into())])[..] else { panic!() };
    assert_eq!((named.method.as_str(), named.target.as_str()), ("DELETE", "http://h/notes/a%20b"));
    assert!(named.body.is_empty());

    for event in [whole_table(), row("..".into()), row(Value::Null), row("é".repeat(9000).into())] {
        let [all] = &messages(extra.clone(), vec![event.clone(), event])[..] else { panic!() };
        assert_eq!((all.method.as_str(), all.target.as_str()), ("POST", "http://h/reindex/notes"));
        assert_eq!(all.headers.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["token", "content-type"]);
        assert_eq!(serde_json::from_slice::<Value>(&all.body).unwrap(), json!({"events": [whole_table()]}));
    }
}

#[test]
fn headers_do_not_follow_a_whole_table_request_to_another_host() {
    let extra = json!({"headers": {"token": "t"}, "whole_table": {"url": "http://other/all"}});
    let [all] = &messages(extra, vec![whole_table()])[..] else { panic!() };
    assert!(all.target == "http://other/all" && all.headers.iter().all(|(name, _)| name != "token"));
}

#[test]
fn large_batches_are_split_and_lose_nothing() {
    let rows = (0..300).map(|id| Event::row("notes", "slug", format!("{id:9000}")));
    let huge = Event::row("notes", "slug", "x".repeat(1 << 20));
    let messages = messages(json!({}), rows.clone().chain([huge]).collect());
    assert!(messages.iter().all(|message| message.body.len() <= 512 * 1024));
    let events = messages.iter().flat_map(|message| {
        let mut body: Value = serde_json::from_slice(&message.body).unwrap();
        serde_json::from_value::<Vec<Event>>(body["events"].take()).unwrap()
    });
    assert!(events.eq(rows.chain([whole_table()])));
}

#[test]
fn tags_are_a_list_in_json_and_stay_within_header_limits() {
    let tags: BTreeSet<TagId> =
        (0..1000).map(|id| TagId::table("notes").row("id", &id.to_string())).collect();
    let purge = |extra| Requests::new(&config(extra)).unwrap().messages(Vec::new(), tags.clone()).unwrap();

    let in_body = purge(json!({"body": r#"{"tags": {{tags}}}"#, "batch": 100}));
    let first: Vec<String> = tags.iter().take(100).map(TagId::to_string).collect();
    assert_eq!(serde_json::from_slice::<Value>(&in_body[0].body).unwrap(), json!({"tags": first}));
    assert_eq!(in_body.len(), 10);

    let in_header = purge(json!({"headers": {"xkey": "{{tags}}"}, "batch": 1000}));
    assert_eq!(
        in_header.iter().map(|message| message.headers[0].1.len()).collect::<Vec<_>>(),
        [250 * 17 - 1; 4]
    );
}
