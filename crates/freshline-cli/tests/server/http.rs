//! Reads, fills, batches and invalidation over HTTP.

use std::time::Duration;

use freshline::TagId;
use freshline_testkit::{Database, eventually, on_both_databases};
use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::{PUBLIC, RENAME, Reply, Site};

on_both_databases!(
    each_read_names_its_outcome_and_follows_plain_sql,
    the_guard_is_asked_before_a_hit_and_before_a_304,
    a_key_is_decoded_part_by_part_and_a_bad_one_is_refused,
    a_fill_is_fenced_by_the_token_of_its_miss,
    a_fill_adds_the_tags_that_it_learned_and_only_named_columns_count,
    large_integers_and_decimals_stay_exact_and_a_second_row_is_an_error,
);

async fn each_read_names_its_outcome_and_follows_plain_sql(database: Database) {
    let (site, server) = Site::serving_on(database, "").await;
    let first = server.read("profile/1", &[]).await.is(200, "Ada").outcome("miss-built");
    let first = first.with("freshline-tier", "source").with("freshline-reason", "not-stored");
    let hit = server.read("profile/1", &[]).await.is(200, &first.body).outcome("hit-current");
    let hit = hit
        .with("freshline-tier", "memory")
        .with("freshline-version", "1")
        .with("etag", first.header("etag"));
    let hit = hit.with("cache-control", "private, no-cache").with("content-type", "application/json");
    assert!(hit.header("freshline-age").parse::<f64>().unwrap() >= 0.0);
    assert_eq!(hit.header("freshline-node"), server.get("/v1/status", &[]).await.json()["node"]["id"]);
    assert!(!hit.headers.contains_key("surrogate-key"));

    let copies = format!("\"other\", W/{}", hit.header("etag"));
    let copies = [("if-none-match", copies.as_str())];
    assert_eq!(server.read("profile/1", &copies).await.is(304, "").with("etag", hit.header("etag")).body, "");
    site.database.execute(RENAME).await;
    let new = server.read("profile/1", &copies).await.is(200, "Lovelace").outcome("stale-rebuilt");
    let new = new.with("freshline-reason", "changed").with("freshline-version", "2");

    site.database.execute("UPDATE profiles SET visibility = 'private', version = 3 WHERE id = 1").await;
    let hidden =
        server.read("profile/1", &[("if-none-match", new.header("etag"))]).await.is(404, "not-found");
    let hidden = hidden.outcome("not-visible");
    assert!(!hidden.headers.contains_key("etag") && !hidden.headers.contains_key("freshline-version"));
    let absent =
        server.read("profile/9", &[]).await.outcome("miss-built").with("cache-control", "private, no-cache");
    assert_eq!((absent.status, absent.body), (404, hidden.body));
}

async fn the_guard_is_asked_before_a_hit_and_before_a_304(database: Database) {
    let (site, server) = Site::serving_on(database, "").await;
    let member = ("freshline-viewer", "1");
    let draft = server
        .read("draft/10/1", &[member])
        .await
        .is(200, "secret")
        .with("cache-control", "private, no-store");
    let copy = ("if-none-match", draft.header("etag"));
    server.read("draft/10/1", &[member, copy]).await.is(304, "").outcome("hit-current");
    server.read("accounts/1", &[]).await.is(200, r#"[{"account_id":10},{"account_id":20}]"#);
    let absent = server.read("draft/10/9", &[member]).await.is(404, "").body;
    server.read("draft/10/1", &[("freshline-viewer", "2"), member]).await.is(400, "one Freshline-Viewer");

    site.database.execute("DELETE FROM members WHERE account_id = 10").await;
    for viewer in [
        member,
        ("freshline-viewer", "2"),
        ("freshline-viewer", "99999999999999999999"),
        ("freshline-viewer", ""),
        ("a", "b"),
    ] {
        let refused = server.read("draft/10/1", &[viewer, copy]).await.outcome("not-visible");
        let refused = refused.with("cache-control", "private, no-store");
        assert_eq!((refused.status, &refused.body, refused.headers.get("etag")), (404, &absent, None));
    }
    server.read("accounts/1", &[]).await.is(200, r#"[{"account_id":20}]"#);
    server.read("accounts/2", &[]).await.is(200, "[]");
}

async fn a_key_is_decoded_part_by_part_and_a_bad_one_is_refused(database: Database) {
    let (_site, server) = Site::serving_on(database, "").await;
    for (key, n) in
        [("label/", 1), ("label/a%2Fb%20c%25%C3%A9%3F", 2), ("label/a:b", 3), ("count", 3), ("%63ount", 3)]
    {
        assert_eq!(server.read(key, &[]).await.is(200, "").json(), json!({"n": n}), "{key}");
    }
    server.read("label/%N", &[]).await.is(404, "not-found");
    let (long, many) = (format!("profile/{}", "1".repeat(20_000)), format!("profile{}", "/1".repeat(100)));
    for (key, cause) in [
        ("nothing/1", "no cache is named"),
        ("profile", "profile"),
        ("profile/1/2", "profile"),
        ("profile/abc", "profile"),
        ("profile/1%20OR%201=1", "profile"),
        ("profile/%zz", "%25"),
        ("profile/%ff", "UTF-8"),
        ("profile/1?strict=true", "headers"),
        ("profile/1?key=[1]", "either there or in the path"),
        ("profile?key=[1]&key=[2]", "each once"),
        ("profile?key=1", "JSON"),
        ("profile?key=[[1]]", "strings, numbers"),
        ("label?key=[%22%ff%22]", "UTF-8"),
        ("label/%25N", "?key="),
        ("label/a%2F..%2Fb", "?key="),
        (&long, "at most"),
        (&many, "at most"),
    ] {
        let refused = server.read(key, &[]).await.is(400, cause).with("cache-control", "private, no-store");
        assert_eq!(refused.json()["error"], "bad-input");
    }
    assert_eq!(server.metric(r#"freshline_loads_total{cache="profile"}"#).await, 0.0);
    assert_eq!(server.metric(r#"freshline_entries{cache="profile"}"#).await, 0.0);
}

async fn a_fill_is_fenced_by_the_token_of_its_miss(database: Database) {
    let (site, server) = Site::serving_on(database, "").await;
    let miss = async |key| {
        let miss =
            server.read(key, &[]).await.is(404, "not-filled").with("cache-control", "private, no-store");
        miss.header("freshline-token").to_owned()
    };
    let early = miss("summary/10").await;
    site.database.execute("UPDATE notes SET body = 'new plans'").await;
    server.put("summary/10", &[("freshline-token", &early)], "1").await.is(409, "read again");

    let token = miss("summary/10").await;
    let fenced = [("freshline-token", token.as_str())];
    server.put("summary/10", &[], "1").await.is(400, "Freshline-Token");
    server.put("summary/10", &fenced, "{").await.is(400, "must be JSON");
    server.put("summary/10", &fenced, "").await.is(400, "must be JSON");
    server.put("summary/20", &fenced, "1").await.is(409, "this key");
    server.put("profile/1", &fenced, "1").await.is(400, "takes no fill");
    server.put("summary/10", &fenced, "\u{feff}{\"n\": 1.10}").await.is(204, "");
    assert_eq!(server.read("summary/10", &[]).await.outcome("hit-current").body, "{\"n\": 1.10}");

    site.database.execute("DELETE FROM notes").await;
    let token = miss("summary/10").await;
    server
        .put("summary/10", &[("freshline-token", &token), ("freshline-absent", "true")], "")
        .await
        .is(204, "");
    server.read("summary/10", &[]).await.is(404, "not-found").outcome("hit-current");
}

async fn a_fill_adds_the_tags_that_it_learned_and_only_named_columns_count(database: Database) {
    let more = "[caches.byline]\nttl = '1m'\ndepends_on = ['notes.id = $1 (body)']\n[watch.profiles]";
    let (site, server) = Site::serving_on(database, more).await;
    let miss = async || {
        server.read("byline/1", &[]).await.is(404, "not-filled").header("freshline-token").to_owned()
    };
    let fill = async |token: &str, tags: &str| {
        server.put("byline/1", &[("freshline-token", token), ("freshline-depends-on", tags)], "1").await
    };
    let (author, rename) = (r#"["profiles.id=1"]"#, "UPDATE profiles SET name = name || 'x' WHERE id = 1");
    let early = miss().await;
    site.database.execute(rename).await;
    fill(&early, author).await.is(409, "read again");
    fill(&miss().await, "profiles.id=1").await.is(400, "Freshline-Depends-On");
    fill(&miss().await, r#"["profiles.id=é"]"#).await.is(400, "ASCII");

    for related in [rename, "UPDATE notes SET body = body || 'x'"] {
        fill(&miss().await, author).await.is(204, "");
        site.database.execute("UPDATE profiles SET name = name || 'x' WHERE id = 2; UPDATE notes SET account_id = account_id + 1").await;
        server.read("byline/1", &[]).await.outcome("hit-current");
        site.database.execute(related).await;
    }
    miss().await;
}

async fn large_integers_and_decimals_stay_exact_and_a_second_row_is_an_error(database: Database) {
    let price = database.either("CAST(1.10 AS numeric)", "'1.10'");
    let more = format!(
        "[caches.numbers]\nttl = '1m'\n\
         query = \"SELECT 9007199254740992 AS fits, -9007199254740993 AS large, {price} AS price FROM notes\"\n\
         [caches.several]\nquery = 'SELECT name FROM profiles'\nttl = '1m'"
    );
    let (_site, server) = Site::serving_on(database, &more).await;
    server
        .read("numbers", &[])
        .await
        .is(200, r#"{"fits":9007199254740992,"large":"-9007199254740993","price":"1.10"}"#);
    server.read("several", &[]).await.is(503, "many");
}

#[tokio::test]
async fn a_warmed_key_hits_at_its_first_read_and_its_age_runs_from_its_proof() {
    let warmed = "[caches.hot]\nquery = 'SELECT name FROM profiles WHERE id = $1'\nttl = '1h'\nfreshness = 'ttl'\nwarm = [1]";
    let (_site, server) = Site::serving(warmed).await;
    eventually("it is stored", async || server.metric(r#"freshline_entries{cache="hot"}"#).await == 1.0)
        .await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    let age = |reply: Reply| reply.header("freshline-age").parse::<f64>().unwrap();
    assert!(age(server.read("hot/1", &[]).await.outcome("hit-current")) >= 0.05);
    assert_eq!(age(server.read("hot/1", &[("cache-control", "max-age=0")]).await), 0.0);
}

#[tokio::test]
async fn a_guard_with_no_query_fails_reads_with_the_fix_and_nothing_else() {
    let (_site, server) = Site::serving(
        "[caches.may]\ndepends_on = []\nttl = '1m'\n\
         [caches.kept]\nquery = 'SELECT body FROM notes WHERE id = $1'\nguard = 'may($1, $viewer)'\nttl = '1m'",
    )
    .await;
    let (fix, viewer) = ("has no query: give the guard one", [("freshline-viewer", "1")]);
    assert!(server.log().contains(fix));
    server.read("kept/1", &viewer).await.is(503, fix);
    server.post("/v1/batch", &viewer, json!({"reads": [{"cache": "kept", "key": 1}]})).await.is(200, fix);
    let mut redis = server.redis().await;
    redis.refuses("FRESHLINE.GET kept:1 VIEWER 1", "ERR", fix).await;
    assert_eq!(redis.ask("UNLINK kept:1").await, 1);
}

#[tokio::test]
async fn one_read_can_be_strict_or_bypass_the_cache() {
    let (site, server) = Site::serving("").await;
    server.read("lazy/1", &[]).await.is(200, "Ada");
    site.database.execute(RENAME).await;
    let bypass = server.read("lazy/1", &[("cache-control", "No-Store")]).await.is(200, "Lovelace");
    bypass.with("freshline-reason", "bypassed").with("freshline-tier", "source");
    server.read("lazy/1", &[]).await.is(200, "Ada").outcome("hit-current");
    server.read("lazy/1", &[("cache-control", "no-transform, no-cache")]).await.is(200, "Lovelace");
    server.read("lazy/1", &[]).await.is(200, "Lovelace").outcome("hit-current");
}

#[tokio::test]
async fn a_batch_answers_each_read_in_order() {
    let (_site, server) = Site::serving("").await;
    let reads = json!({"reads": [
        {"cache": "name", "key": [2]},
        {"cache": "draft", "key": [10, "1"]},
        {"cache": "nothing"},
        {"cache": "draft", "key": [10, 1], "viewer": 2},
        {"cache": "name", "key": 1},
        {"cache": "count"},
        {"cache": "name", "key": [[1]]},
        {"cache": "summary", "key": [10]},
        {"cache": "name", "key": ["x"]},
    ]});
    let answer = server.post("/v1/batch", &[("freshline-viewer", "1")], reads).await.is(200, "");
    let results = answer.with("cache-control", "private, no-store").json()["results"].take();
    let seen: Value =
        results.as_array().unwrap().iter().map(|one| json!([one["status"], one["value"]])).collect();
    let expected = json!([
        [200, {"name": "Grace"}], [200, {"body": "secret plans"}], [400, null], [404, null],
        [200, {"name": "Ada"}], [200, {"n": 3}], [400, null], [404, null], [400, null],
    ]);
    assert_eq!(seen, expected);
    assert_eq!(
        (&results[0]["outcome"], &results[3]["outcome"]),
        (&json!("miss-built"), &json!("not-visible"))
    );
    server
        .put("summary/10", &[("freshline-token", results[7]["token"].as_str().unwrap())], "1")
        .await
        .is(204, "");
    server.post("/v1/batch", &[], json!({"reads": []})).await.is(200, r#"{"results":[]}"#);
    server.post("/v1/batch", &[], json!({"raeds": []})).await.is(400, "send JSON like");
}

#[tokio::test]
async fn tags_and_events_invalidate_and_a_reason_goes_on_the_record() {
    let (site, server) = Site::serving("").await;
    let invalidate = async |body| server.post("/v1/invalidate", &[], body).await;
    server.read("lazy/1", &[]).await.is(200, "Ada");
    site.database.execute(RENAME).await;
    invalidate(json!({"tags": ["profiles.id=1"], "actor": "kim", "reason": "a wrong name"}))
        .await
        .is(200, "");
    server.read("lazy/1", &[]).await.is(200, "Lovelace");
    let record = &server.get("/v1/status", &[]).await.json()["invalidations"][0];
    assert_eq!(
        json!([record["actor"], record["reason"], record["tags"]]),
        json!(["kim", "a wrong name", ["profiles.id=1"]])
    );

    server.read("profile/1", &[]).await.with("freshline-version", "2");
    for (id, version, outcome) in [(1, 2, "kept-current"), (1, 3, "evicted-stale"), (7, 1, "miss")] {
        let events = json!({"events": [{"table": "profiles", "key": {"id": id}, "version": version}]});
        if outcome == "kept-current" {
            // The other cache of this row has no version to be spared by.
            invalidate(events.clone()).await.is(200, "evicted-stale");
        }
        invalidate(events).await.is(200, outcome);
    }
    for outcome in ["kept-current", "evicted-stale", "miss"] {
        assert!(server.metric(&format!("freshline_events_total{{outcome=\"{outcome}\"}}")).await >= 1.0);
    }
    invalidate(json!({})).await.is(400, "nothing to invalidate");
    invalidate(json!({"tags": ["nowhere.id=1"]})).await.is(400, "nowhere");
    invalidate(json!({"tags": ["profiles"], "actor": "kim"})).await.is(400, "reason");
}

#[tokio::test]
async fn only_a_cache_that_chose_it_may_be_kept_downstream() {
    let wide: Vec<_> = (0..120).map(|id| format!("notes.account_id = {id}")).collect();
    let more = format!(
        "[caches.public]\nquery = 'SELECT name FROM profiles WHERE id = $1'\nttl = '1m'\ndownstream = '30s'\n\
         [caches.wide]\ndepends_on = {wide:?}\nttl = '1m'\ndownstream = '30s'"
    );
    let (_site, server) = Site::serving(&more).await;
    let public = "public, max-age=30, must-revalidate";
    for id in ["1", "9"] {
        let read = server.read(&format!("public/{id}"), &[]).await.with("cache-control", public);
        assert_eq!(read.header("xkey"), read.header("surrogate-key"));
        assert_eq!(read.header("cache-tag"), read.header("xkey").replace(' ', ","));
        let row = TagId::table("profiles").row("id", id).to_string();
        assert!(read.with("vary", "Freshline-Token").header("xkey").split(' ').any(|key| key == row));
    }
    server.read("public/x", &[]).await.is(400, "").with("cache-control", "private, no-store");

    let miss = server.read("wide", &[]).await.is(404, "").with("cache-control", "private, no-store");
    server.put("wide", &[("freshline-token", miss.header("freshline-token"))], "1").await.is(204, "");
    let wide = server.read("wide", &[]).await.with("cache-control", public);
    let keys: Vec<_> = wide.header("xkey").split(' ').collect();
    assert!(keys.len() < 8 && keys.contains(&TagId::table("notes").to_string().as_str()), "{keys:?}");
}

#[tokio::test]
async fn each_described_operation_is_served_and_no_other() {
    let (_site, server) = Site::serving(PUBLIC).await;
    let description = server.get("/openapi.json", &[]).await.json();
    for (path, item) in description["paths"].as_object().unwrap() {
        let path = path.replace("public/{cache}", "public/public/1").replace("{cache}", "profile/1");
        for method in [Method::GET, Method::PUT, Method::POST, Method::DELETE] {
            let operation = &item[method.as_str().to_lowercase()];
            let reply = Reply::to(server.request(method.clone(), &path, &[])).await;
            match &operation["requestBody"] {
                _ if operation.is_null() => {
                    assert!(!reply.is(405, "use ").header("allow").contains(method.as_str()))
                }
                Value::Null => {
                    let promised = operation["responses"]["200"]["headers"].as_object().into_iter().flatten();
                    for (name, _) in promised
                        .filter(|(name, _)| !name.to_lowercase().ends_with("key") && *name != "Cache-Tag")
                    {
                        reply.header(name);
                    }
                    reply.is(200, "");
                }
                _ => drop(reply.is(400, "bad-input")),
            }
        }
    }
    server.get("/v2/caches", &[]).await.is(404, "/openapi.json");
    let head = Reply::to(server.request(Method::HEAD, "/v1/caches/name/1", &[])).await.is(200, "");
    assert_eq!(head.with("content-length", "14").body, "");
}

#[tokio::test]
async fn a_viewer_is_named_in_the_query_and_a_header_that_clients_may_have_changed_is_refused() {
    let (_site, server) = Site::serving("").await;
    server.read("draft?key=[10,1]&viewer=1", &[]).await.is(200, "secret");
    for stranger in ["2", "null", "%22%22", "%22x%22"] {
        server.read(&format!("draft/10/1?viewer={stranger}"), &[]).await.is(404, "not-found");
    }
    server.read("draft/10/1?viewer=kim", &[]).await.is(400, "JSON");
    server.read("draft/10/1?viewer=1", &[("freshline-viewer", "2")]).await.is(400, "once");
    for not_encoded in ["José", "100%", "%E9", "1, 2"] {
        server.read("draft/10/1", &[("freshline-viewer", not_encoded)]).await.is(400, "percent-encoded");
    }
    server.read("draft/10/1", &[("freshline-viewer", "%31")]).await.is(200, "secret");
    server.read("draft/10/1", &[("freshline-viewer", "Jos%C3%A9")]).await.is(404, "not-found");
}
