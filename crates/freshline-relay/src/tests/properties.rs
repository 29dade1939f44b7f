//! Random templates, rows and signatures.

use std::collections::BTreeSet;

use freshline_core::Event;
use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::config;
use crate::request::Requests;

const TEXT: &str = r#"([a./?#&%"\\{} é\r\n\x00]|%2[eE]|\{\{id\}\}){0,4}"#;
const TEMPLATE: &str =
    r#"([a./?=%"\\{}é]|%2e|\{\{(table|key|key\.slug| KEY\.slug |version|events|tags|x)\}\}){0,5}"#;

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_text_arrives_as_it_is_or_as_the_whole_table(slug in TEXT) {
        let requests = Requests::new(&config(json!({
            "url": "http://h/n/{{key.slug}}?s={{key.slug}}", "headers": {"row": "{{key.slug}}"},
            "body": r#"["\"{{key.slug}}", {{key.slug}}]"#, "whole_table": {"url": "http://h/all"},
        })));
        let events = vec![Event::row("notes", "slug", &*slug)];
        let [message] = &requests.unwrap().messages(events, BTreeSet::new()).unwrap()[..] else { panic!() };
        if matches!(&*slug, "" | "." | "..") {
            assert_eq!(message.target, "http://h/all");
        } else {
            let url = url::Url::parse(&message.target).unwrap();
            assert!(url.path_segments().unwrap().map(decode).eq(["n", &slug]));
            assert!(url.query_pairs().eq([("s".into(), (&slug).into())]));
            assert_eq!(decode(message.headers[0].1.to_str().unwrap()), slug);
            assert_eq!(serde_json::from_slice::<Value>(&message.body).unwrap(), json!([format!("\"{slug}"), slug]));
        }
    }

    #[test]
    fn a_template_is_refused_at_start_or_gives_a_sound_request_for_any_row(
        template in TEMPLATE, in_url: bool, slug in TEXT,
    ) {
        let mut extra = json!({"url": "http://h/hunter2", "whole_table": {"url": "http://h/all"}});
        match in_url {
            true => extra["url"] = format!("http://h/hunter2/{template}").into(),
            false => extra["body"] = format!("{{\"hunter2\": {template}}}").into(),
        }
        match Requests::new(&config(extra)) {
            Err(fault) => assert!(!fault.contains("hunter2"), "{fault}"),
            Ok(requests) => {
                let events = vec![Event::row("notes", "slug", slug)];
                let [message] = &requests.messages(events, BTreeSet::new()).unwrap()[..] else { panic!() };
                assert_eq!(url::Url::parse(&message.target).unwrap().host_str(), Some("h"));
                serde_json::from_slice::<Value>(&message.body).unwrap();
            }
        }
    }

    #[test]
    fn a_signature_that_was_made_up_is_refused(header in "(t=|,v1=|[0-9]{1,21}|[A=+/ é-]){0,8}") {
        assert!(crate::verify_signature("key", &header, b"{}").is_err());
    }
}
