//! `freshline status`.

use anyhow::Result;
use freshline::report::{CacheReport, NodeReport, Record, SubscriberStatus};
use freshline::{Admin, Outcome};
use serde_json::json;

use crate::Format;
use crate::output::{self, duration, list, or_dash, progress, say, table, time};
use crate::roll_call::RollCall;

const RECORDS_SHOWN: usize = 10;

pub(crate) async fn run(admin: &Admin, format: Format) -> Result<()> {
    let fleet = admin.fleet().await?;
    let call = progress("asking the nodes", RollCall::take(&fleet)).await?;
    let (nodes, silent) = (Vec::from_iter(call.nodes()), &call.silent);
    let (subscribers, records) = (admin.subscribers().await?, fleet.records(RECORDS_SHOWN).await?);
    let warnings = admin.warnings().await?;

    if format.json {
        output::json(
            &json!({"nodes": nodes, "silent": silent, "subscribers": subscribers, "invalidations": records,
                "warnings": warnings}),
        )?;
    } else {
        print_nodes(&nodes)?;
        for id in silent {
            say!(
                "Member {id} is registered and did not answer. A settle waits one lease for it, then expels it."
            )?;
        }
        print_subscribers(&subscribers)?;
        print_records(&records)?;
        warnings.iter().try_for_each(|warning| say!("warning: {warning}"))?;
    }
    let faults = nodes.iter().flat_map(|node| {
        node.log_error.iter().chain(&node.alarms).map(|fault| format!("node {}: {fault}", node.id))
    });
    super::conclude(super::failures(&call.replies).chain(faults))
}

fn print_nodes(nodes: &[&NodeReport]) -> Result<()> {
    if nodes.is_empty() {
        return say!("No node is running.");
    }
    say!("Nodes")?;
    let row = |node: &&NodeReport| {
        [
            node.id.clone(),
            node.namespace.clone(),
            node.process.to_string(),
            duration(node.uptime),
            duration(node.lag),
            or_dash(node.member.as_ref().map(|_| if node.holds_lease { "held" } else { "lapsed" })),
            or_dash(node.shared_up.map(|up| if up { "up" } else { "down" })),
            format!("{} running, {} queued", node.loads_running, node.loads_queued),
        ]
    };
    table(["node", "namespace", "pid", "up", "lag", "lease", "redis", "loads"], nodes.iter().map(row))?;
    let caches = nodes.iter().flat_map(|node| node.caches.iter().map(|cache| cache_row(&node.id, cache)));
    say!()?;
    say!("Caches")?;
    table(["cache", "node", "freshness", "entries", "memory", "reads", "hits", "errors"], caches)
}

fn cache_row(node: &str, cache: &CacheReport) -> [String; 8] {
    let reads = |outcome: &str| cache.reads.get(outcome).copied().unwrap_or_default();
    let (total, hits) = (cache.reads.values().sum::<u64>(), reads(Outcome::HitCurrent.as_str()));
    [
        cache.name.clone(),
        node.to_owned(),
        cache.freshness.to_string(),
        cache.entries.to_string(),
        indicatif::HumanBytes(cache.bytes).to_string(),
        total.to_string(),
        or_dash((total > 0).then(|| format!("{:.1}%", 100.0 * hits as f64 / total as f64))),
        format!("{}{}", reads("error"), if cache.breaker_open { " (breaker open)" } else { "" }),
    ]
}

fn print_subscribers(subscribers: &[SubscriberStatus]) -> Result<()> {
    if subscribers.is_empty() {
        return Ok(());
    }
    let row = |table: &String, each: &SubscriberStatus| {
        [
            table.clone(),
            each.name.clone(),
            if each.served { "running" } else { "none" }.into(),
            each.pending.to_string(),
            duration(each.lag),
            or_dash(each.delivered_at.map(time)),
            or_dash(each.last_error.as_ref()),
        ]
    };
    let mut rows: Vec<_> =
        subscribers.iter().flat_map(|each| each.tables.iter().map(|name| row(name, each))).collect();
    rows.sort();
    say!()?;
    say!("Subscribers, by table")?;
    table(["table", "subscriber", "relay", "pending", "lag", "last delivery", "last error"], rows)
}

fn print_records(records: &[Record]) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    say!()?;
    say!("Latest emergency invalidations")?;
    let row = |each: &Record| [time(each.at), each.actor.clone(), list(&each.tags), each.reason.clone()];
    table(["when", "who", "what", "why"], records.iter().map(row))
}
