//! Finds failures in the body of a 2xx response. Bulk APIs answer 200 even when they have rejected items.

use serde_json::{Map, Value};

/// The fields in which bulk APIs list the outcome of each item.
const LISTS: [&str; 3] = ["items", "results", "responses"];

/// Whether the body reports an error, or `None` if it is neither JSON nor lines of JSON.
pub(crate) fn has_errors(body: &[u8]) -> Option<bool> {
    let documents = serde_json::Deserializer::from_slice(body).into_iter::<Value>();
    documents.map_while(Result::ok).map(|document| is_failure(&document)).max()
}

fn is_failure(outcome: &Value) -> bool {
    match outcome {
        Value::Array(items) => items.iter().any(is_failure),
        Value::Object(fields) => {
            let mut lists = LISTS.iter().filter_map(|name| fields.get(*name));
            admits_failure(fields) || lists.any(is_failure)
        }
        _ => false,
    }
}

fn admits_failure(fields: &Map<String, Value>) -> bool {
    fields.iter().any(|(name, value)| match name.to_lowercase().as_str() {
        "error" | "errors" | "failures" | "failed" => is_something(value),
        "success" | "ok" => *value == false,
        "status" => value.as_u64().is_some_and(|status| (400..600).contains(&status)),
        _ => false,
    })
}

/// False for each of the ways in which APIs write "none".
fn is_something(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(count) => count.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejected_item_is_found_in_each_common_form() {
        for body in [
            r#"{"took": 1, "errors": true, "items": [{"index": {"status": 429}}]}"#,
            r#"{"deleted": 3, "failures": [{"cause": {}}]}"#,
            r#"{"success": false, "errors": [{"code": 1134}]}"#,
            r#"{"data": null, "errors": [{"message": "busy"}]}"#,
            r#"{"ok": false}"#,
            r#"[{"id": "a", "ok": true}, {"id": "b", "error": "conflict"}]"#,
            r#"{"results": [{"status": 200}, {"status": 503}]}"#,
            "{\"success\": true}\n{\"success\": false}\n",
        ] {
            assert_eq!(has_errors(body.as_bytes()), Some(true), "{body}");
        }
    }

    #[test]
    fn an_empty_list_of_errors_or_an_echoed_event_is_no_failure() {
        for body in [
            r#"{"errors": false, "items": [{"delete": {"status": 404, "result": "not_found"}}]}"#,
            r#"{"success": true, "errors": [], "error": null, "failed": 0, "status": "ok"}"#,
            r#"{"events": [{"table": "jobs", "key": {"error": "x", "status": 500}}]}"#,
        ] {
            assert_eq!(has_errors(body.as_bytes()), Some(false), "{body}");
        }
        assert_eq!([has_errors(b""), has_errors(b"<ok/>")], [None, None]);
    }
}
