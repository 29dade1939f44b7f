//! Reads, as both protocols ask for them and report them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use freshline::{Error, Json, Outcome, Parts, Read, Reason, Request, Result, Tier, Version, limits};
use futures_util::future::join_all;

use super::budget::Claim;
use super::catalog::Catalog;

/// The bytes of values that one slice of a batch is expected to bring: at most, and when memory is short.
const SLICE_BYTES: usize = 16 << 20;
const SMALLEST_SLICE_BYTES: usize = 16 << 10;

/// What a read asks for beyond its cache's promise.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Options {
    pub(super) viewer: Option<String>,
    /// Shared, because a batch has options for each of its viewers.
    pub(super) token: Option<Arc<str>>,
    pub(super) strict: bool,
    pub(super) bypass: bool,
}

impl Options {
    pub(super) fn apply<'a, Keys: ?Sized>(
        &self,
        mut request: Request<'a, Parts, Json, Keys>,
    ) -> Request<'a, Parts, Json, Keys> {
        if let Some(viewer) = &self.viewer {
            request = request.viewer(viewer);
        }
        if let Some(token) = &self.token {
            request = request.after(&**token);
        }
        if self.strict {
            request = request.strict();
        }
        if self.bypass { request.bypass() } else { request }
    }
}

/// A read's result, with the two errors that are answers to a client: a miss to fill, and a refused viewer.
pub(super) struct ReadReply<'a> {
    pub(super) value: Option<&'a Json>,
    pub(super) fill_token: Option<String>,
    pub(super) outcome: Outcome,
    pub(super) reason: Reason,
    pub(super) tier: Tier,
    pub(super) age: Duration,
    pub(super) version: Option<&'a Version>,
}

impl<'a> ReadReply<'a> {
    pub(super) fn of(result: &'a Result<Read<Json>>) -> Result<Self, &'a Error> {
        let empty = |outcome, reason, tier, fill_token| Self {
            value: None,
            fill_token,
            outcome,
            reason,
            tier,
            age: Duration::ZERO,
            version: None,
        };
        match result {
            Ok(read) => Ok(Self {
                value: read.value(),
                age: read.age(),
                version: read.version(),
                ..empty(read.outcome(), read.reason(), read.tier(), None)
            }),
            Err(Error::Miss(token)) => {
                Ok(empty(Outcome::MissBuilt, Reason::NotStored, Tier::Source, Some(token.to_string())))
            }
            Err(Error::Refused(_)) => Ok(empty(Outcome::NotVisible, Reason::Guard, Tier::Memory, None)),
            Err(error) => Err(error),
        }
    }

    /// The age in seconds, to the millisecond.
    pub(super) fn age_text(&self) -> String {
        let (mut text, mut digits) = (String::with_capacity(12), itoa::Buffer::new());
        text.push_str(digits.format(self.age.as_secs()));
        text.push('.');
        text.push_str(&digits.format(1000 + self.age.subsec_millis())[1..]);
        text
    }
}

/// The text of a read's value, if it has one.
pub(super) fn value_of(result: &Result<Read<Json>>) -> Option<&Bytes> {
    Some(result.as_ref().ok()?.value()?.bytes())
}

/// How large a cache's values have lately been. A batch needs to know before it loads them.
pub(super) struct SizeEstimate(AtomicUsize);

impl Default for SizeEstimate {
    fn default() -> Self {
        Self(AtomicUsize::new(1 << 20))
    }
}

impl SizeEstimate {
    /// What a read takes even with no value.
    const LEAST: usize = 1024;

    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn learn(&self, results: &[Result<Read<Json>>]) {
        let sizes = results.iter().filter_map(value_of).map(Bytes::len);
        let mean = sizes.clone().sum::<usize>() / sizes.count().max(1);
        // It falls in steps, so that a few small values are not taken for the rule.
        let (old, new) = (self.get(), mean.max(self.get() / 16).max(Self::LEAST));
        // All threads read it, so it is written only when it is far off.
        if new > 2 * old || new <= old / 2 {
            self.0.store(new, Relaxed);
        }
    }
}

/// Reads that run together, so that they share a barrier and their loads are batched.
///
/// They run in slices, so that a batch of large values can be sent or refused before all of it is in memory.
#[derive(Default)]
pub(super) struct Batch {
    groups: Vec<Group>,
    /// The group of each read.
    order: Vec<usize>,
    /// The places in `order` of the current slice. The reads after it are still waiting.
    slice: Range<usize>,
    /// Finds every group but the first, which is most often the only one.
    others: HashMap<(usize, Options), usize>,
}

struct Group {
    cache: usize,
    options: Options,
    keys: Vec<Parts>,
    /// The keys that are in the current slice.
    slice: Range<usize>,
}

impl Group {
    async fn run(&self, catalog: &Catalog) -> Vec<Result<Read<Json>>> {
        let (served, keys) = (&catalog.caches[self.cache], &self.keys[self.slice.clone()]);
        if keys.is_empty() {
            return Vec::new();
        }
        let results = self.options.apply(served.cache.read_many(keys)).await;
        served.value_size.learn(&results);
        results
    }
}

impl Batch {
    pub(super) fn push(&mut self, cache: usize, key: Parts, options: &Options) {
        let fits =
            |group: &usize| self.groups[*group].cache == cache && self.groups[*group].options == *options;
        let group = match [self.order.last(), self.order.first()].into_iter().flatten().copied().find(fits) {
            Some(group) => group,
            None if self.groups.is_empty() => 0,
            None => *self.others.entry((cache, options.clone())).or_insert(self.groups.len()),
        };
        if group == self.groups.len() {
            self.groups.push(Group { cache, options: options.clone(), keys: Vec::new(), slice: 0..0 });
        }
        self.groups[group].keys.push(key);
        self.order.push(group);
    }

    /// The reads that have not run yet.
    pub(super) fn len(&self) -> usize {
        self.order.len() - self.slice.end
    }

    /// Runs the next reads, and gives their results in the order of the pushes. `claim` then counts their values.
    /// If it has no room for even one, that is the error, and that read is gone.
    pub(super) async fn run_slice(
        &mut self,
        catalog: &Catalog,
        claim: &mut Claim,
    ) -> Result<Vec<Result<Read<Json>>>> {
        let mut most = limits::BATCH_KEYS;
        loop {
            let results = if let ([_], [only]) = (self.order.as_slice(), self.groups.as_slice()) {
                let read = only.options.apply(catalog.caches[only.cache].cache.read(&only.keys[0])).await;
                self.advance(1);
                vec![read]
            } else {
                let _expected = self.choose_slice(catalog, most, claim.budget().claim());
                self.run_groups(catalog).await
            };
            let kept = claim.keep(results.iter().filter_map(value_of));
            if kept.is_ok() || results.len() <= 1 {
                self.clear_if_finished();
                return kept.map(|()| results);
            }
            // The values were larger than expected, so these reads run again in smaller slices.
            most = results.len().div_ceil(4);
            self.slice.end = self.slice.start;
            self.groups.iter_mut().for_each(|group| group.slice.end = group.slice.start);
        }
    }

    async fn run_groups(&self, catalog: &Catalog) -> Vec<Result<Read<Json>>> {
        if let [only] = self.groups.as_slice() {
            return only.run(catalog).await;
        }
        let results = join_all(self.groups.iter().map(|group| group.run(catalog))).await;
        let mut results: Vec<_> = results.into_iter().map(Vec::into_iter).collect();
        self.order[self.slice.clone()].iter().filter_map(|group| results[*group].next()).collect()
    }

    /// Drops the next `count` reads.
    pub(super) fn skip(&mut self, count: usize) {
        self.advance(count);
        self.clear_if_finished();
    }

    /// Takes as many reads as there is likely to be room for, and at least one. `claim` comes back with that room,
    /// so that batches which start at the same time do not all count on it.
    fn choose_slice(&mut self, catalog: &Catalog, most: usize, mut claim: Claim) -> Claim {
        let room = claim.budget().spare().clamp(SMALLEST_SLICE_BYTES, SLICE_BYTES);
        let (mut count, mut bytes) = (0, 0);
        for group in self.order[self.slice.end..].iter().take(most) {
            let size = catalog.caches[self.groups[*group].cache].value_size.get();
            if bytes + size > room {
                break;
            }
            (count, bytes) = (count + 1, bytes + size);
        }
        let count = if claim.resize(bytes).is_ok() { count } else { 0 };
        self.advance(count.max(1).min(self.len()));
        claim
    }

    fn advance(&mut self, count: usize) {
        self.slice = self.slice.end..self.slice.end + count;
        self.groups.iter_mut().for_each(|group| group.slice.start = group.slice.end);
        self.order[self.slice.clone()].iter().for_each(|group| self.groups[*group].slice.end += 1);
    }

    fn clear_if_finished(&mut self) {
        if self.len() == 0 {
            self.groups.clear();
            self.order.clear();
            self.others.clear();
            self.slice = 0..0;
        }
    }
}
