//! The metrics, and the alert rules and the Grafana dashboard that use them.

use std::fs::{self, File};
use std::path::PathBuf;

use freshline_testkit::{eventually, free_port, program};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::rig::{RENAME, Site, succeed};

const TINY: &str =
    "[caches.tiny]\nquery = 'SELECT name FROM profiles WHERE id = $1'\nttl = '1h'\nmax_memory = '1KiB'";

fn shipped(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../..", name].iter().collect()
}

fn names(text: &str) -> Vec<&str> {
    let words = text.split(|each: char| !each.is_ascii_alphanumeric() && each != '_');
    words.filter(|word| word.starts_with("freshline_") && *word != "freshline_").collect()
}

#[tokio::test]
async fn the_metrics_count_what_happened_and_have_all_that_is_asked_of_them() {
    let subscriber =
        format!("[subscribers.search]\nurl = 'http://127.0.0.1:{}'\ntables = ['profiles']", free_port());
    let (site, server) = Site::serving(&format!("{subscriber}\n{TINY}")).await;
    for key in ["profile/1", "profile/1", "profile/1", "profile/3", "profile/x"] {
        server.read(key, &[]).await;
    }
    site.database.execute(RENAME).await;
    server.read("profile/1", &[]).await;
    for (outcome, count) in
        [("miss-built", 1), ("hit-current", 2), ("stale-rebuilt", 1), ("not-visible", 1), ("error", 1)]
    {
        let series = format!("freshline_reads_total{{cache=\"profile\",outcome=\"{outcome}\"}}");
        assert_eq!(server.metric(&series).await, f64::from(count), "{outcome}");
    }
    assert_eq!(server.metric(r#"freshline_loads_total{cache="profile"}"#).await, 3.0);
    let pending = r#"freshline_subscriber_pending{subscriber="search"}"#;
    eventually("the subscriber is behind", async || server.metric(pending).await >= 1.0).await;
    assert!(server.metric(r#"freshline_subscriber_lag_seconds{subscriber="search"}"#).await > 0.0);
    for id in 0..50 {
        server.read(&format!("tiny/{id}"), &[]).await;
    }
    assert!(server.metric(r#"freshline_evictions_total{cache="tiny"}"#).await > 25.0);
    assert!(server.log().contains("outcome=stale-rebuilt reason=changed"), "the log uses the same names");

    let metrics = server.get("/metrics", &[]).await.body;
    let scraped = site.folder.path().join("metrics");
    fs::write(&scraped, &metrics).unwrap();
    succeed(Command::new(program("promtool")).args(["check", "metrics"]).stdin(File::open(scraped).unwrap()))
        .await;

    let served = names(&metrics);
    for file in ["monitoring/alerts.yml", "monitoring/grafana.json", "docs/monitoring.md"] {
        let text = fs::read_to_string(shipped(file)).unwrap();
        let used = names(&text);
        assert!(used.len() > 10, "{file}");
        assert_eq!(used.iter().find(|name| !served.contains(name)), None, "{file} uses an unknown metric");
        if file.starts_with("docs") {
            assert_eq!(served.iter().find(|name| !used.contains(name)), None, "{file} lacks a metric");
        }
    }

    // Each count of a report is in the table of metrics, which would otherwise show a constant zero.
    let node = server.get("/v1/status", &[]).await.json()["node"].take();
    for count in node["caches"][0]["counts"].as_object().unwrap().keys() {
        let stem = count.replace("micros", "seconds").replace('-', "_");
        assert!(served.iter().any(|name| name.starts_with(&format!("freshline_{stem}_"))), "{count}");
    }
}

#[tokio::test]
async fn promtool_accepts_the_rules_and_the_dashboards_queries_and_the_alerts_fire() {
    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("monitoring/grafana.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let as_rule = |(index, target): (usize, &Value)| {
        let query =
            target["expr"].as_str().unwrap().replace("$__rate_interval", "1m").replace("$__range", "1h");
        json!({"record": format!("query_{index}"), "expr": query})
    };
    let folder = tempfile::tempdir().unwrap();
    let queries = folder.path().join("queries.yml");
    let rules: Vec<_> = targets.enumerate().map(as_rule).collect();
    fs::write(&queries, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();

    let promtool = || Command::new(program("promtool"));
    succeed(promtool().args(["check", "rules"]).arg(shipped("monitoring/alerts.yml")).arg(queries)).await;
    succeed(promtool().args(["test", "rules"]).arg(shipped("monitoring/alerts.test.yml"))).await;

    let read = |name| fs::read_to_string(shipped(name)).unwrap();
    let (tests, page) = (read("monitoring/alerts.test.yml"), read("docs/monitoring.md"));
    for alert in
        read("monitoring/alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            tests.contains(&format!("\"{alert}\"")) && page.contains(alert),
            "{alert} is untested or unexplained"
        );
    }
}

#[tokio::test]
async fn a_server_with_no_log_of_a_database_or_redis_is_never_behind() {
    let site = Site::new(freshline_testkit::Database::sqlite().await).await;
    site.write(
        "[server]\nhttp = '127.0.0.1:0'\nresp = '127.0.0.1:0'\n[caches.own]\ndepends_on = []\nttl = '1m'",
    );
    let server = site.start().await;
    assert_eq!(server.metric("freshline_log_up").await, 1.0);
    assert!(
        server.metric("freshline_log_lag_seconds").await
            <= 2.0 * server.metric("freshline_lease_seconds").await
    );
}
