//! What a seed picks before it starts. Each uses only a few caches and faults, so that they meet often.

use std::collections::BTreeMap;
use std::time::Duration;

use freshline_core::{CacheConfig, Freshness, Size};

use super::caches::Kind;
use super::faults::Fault;
use crate::model::Settings;

/// How far a node's clock may run fast or slow. A settle's margin is a tenth of the lease.
pub(super) const DRIFT: f64 = 0.03;

pub(super) fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub(super) fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

pub(super) fn millis(choices: &[u64]) -> Duration {
    Duration::from_millis(pick(choices))
}

fn some<T: Copy>(choices: &[T], most: usize) -> Vec<T> {
    (0..fastrand::usize(1..=most)).map(|_| pick(choices)).collect()
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) settings: Settings,
    pub(super) nodes: usize,
    pub(super) clients: usize,
    /// Ids and owners are from 1 to this.
    pub(super) keys: i64,
    pub(super) kinds: Vec<Kind>,
    pub(super) faults: Vec<Fault>,
    /// The longest pause between two steps of a client, in milliseconds.
    pub(super) pace: u64,
    /// One step in so many is a write.
    pub(super) writes: u32,
    /// The longest that a message takes on a healthy link, in milliseconds.
    pub(super) latency: u64,
    pub(super) policies: Policies,
}

impl Plan {
    pub(super) fn pick() -> Self {
        let settings =
            Settings { lease: millis(&[200, 400]), triggers: true, replica: one_in(4), shared: !one_in(4) };
        let mut faults = if one_in(8) { Vec::new() } else { some(&Fault::ALL, 5) };
        // A replica that keeps up gives right answers even to a node that does not check them.
        if settings.replica && !faults.is_empty() {
            faults.extend([Fault::ReplicaLag; 2]);
        }
        Self {
            settings,
            nodes: fastrand::usize(2..=3),
            clients: fastrand::usize(3..=6),
            keys: fastrand::i64(1..=3),
            kinds: some(&Kind::READ, 3),
            faults,
            pace: pick(&[2, 10, 10, 30, 30, 100]),
            writes: pick(&[3, 5, 10]),
            latency: pick(&[1, 2, 5, 10]),
            policies: Policies::pick(),
        }
    }
}

/// The configuration of every cache.
#[derive(Debug, Clone)]
pub(super) struct Policies(pub(super) BTreeMap<String, CacheConfig>);

impl Policies {
    fn pick() -> Self {
        Self(Kind::ALL.into_iter().map(|kind| (kind.name().to_owned(), config(kind))).collect())
    }

    pub(super) fn of(&self, kind: Kind) -> &CacheConfig {
        &self.0[kind.name()]
    }

    /// The same with new settings for one cache.
    pub(super) fn changing(&self, kind: Kind) -> Self {
        let mut changed = self.clone();
        changed.0.insert(kind.name().to_owned(), config(kind));
        changed
    }
}

fn config(kind: Kind) -> CacheConfig {
    let hides = kind == Kind::Note && fastrand::bool();
    let freshness = match fastrand::u8(..6) {
        0 if !hides && kind != Kind::Member => Freshness::Ttl,
        0..=2 => Freshness::Strict,
        _ => Freshness::Bounded(millis(&[30, 150, 5000, 5000])),
    };
    let ttl = millis(if freshness == Freshness::Ttl { &[100, 400, 2000] } else { &[300, 5000, 60_000] });
    CacheConfig {
        freshness: Some(freshness),
        ttl: Some(ttl.into()),
        negative_ttl: Some(ttl.into()),
        jitter: Some(pick(&[0.0, 0.1])),
        visible_column: hides.then(|| "visible".into()),
        shared: Some(!one_in(10)),
        refresh_ahead: one_in(4).then(|| (ttl * 3 / 4).into()),
        load_timeout: Some(millis(&[400, 1000]).into()),
        // Both are one shard, so no hash decides what is evicted or audited.
        max_memory: Some(Size(if one_in(8) { 1024 } else { 1 << 20 })),
        ..kind.config()
    }
}
