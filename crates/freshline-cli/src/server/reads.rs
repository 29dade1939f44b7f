//! Reads, as both protocols ask for them and report them.

use std::collections::HashMap;
use std::time::Duration;

use freshline::{Error, Json, Outcome, Parts, Read, Reason, Request, Result, Tier, Version};
use futures_util::future::join_all;

use super::catalog::Catalog;

/// What a read asks for beyond its cache's promise.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Options {
    pub(super) viewer: Option<String>,
    pub(super) token: Option<String>,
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
            request = request.after(token.as_str());
        }
        if self.strict {
            request = request.strict();
        }
        if self.bypass { request.bypass() } else { request }
    }
}

/// A read's result, with the two errors that are answers to a client: a miss to fill, and a refused viewer.
pub(super) struct Answer<'a> {
    pub(super) value: Option<&'a Json>,
    pub(super) fill_token: Option<String>,
    pub(super) outcome: Outcome,
    pub(super) reason: Reason,
    pub(super) tier: Tier,
    pub(super) age: Duration,
    pub(super) version: Option<&'a Version>,
}

impl<'a> Answer<'a> {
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

/// Reads that start together, so that they share a barrier and their loads are batched.
#[derive(Default)]
pub(super) struct Batch {
    groups: Vec<Group>,
    /// The group of each read.
    order: Vec<usize>,
    /// Finds every group but the first, which is most often the only one.
    others: HashMap<(usize, Options), usize>,
}

struct Group {
    cache: usize,
    options: Options,
    keys: Vec<Parts>,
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
            self.groups.push(Group { cache, options: options.clone(), keys: Vec::new() });
        }
        self.groups[group].keys.push(key);
        self.order.push(group);
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    /// Gives the results in the order of the pushes, and leaves the batch empty.
    pub(super) async fn run(&mut self, catalog: &Catalog) -> Vec<Result<Read<Json>>> {
        let cache = |group: &Group| &catalog.caches[group.cache].cache;
        let results = match self.groups.as_slice() {
            [only] => match only.keys.as_slice() {
                [key] => vec![only.options.apply(cache(only).read(key)).await],
                keys => only.options.apply(cache(only).read_many(keys)).await,
            },
            groups => {
                let reads =
                    groups.iter().map(|group| group.options.apply(cache(group).read_many(&group.keys)));
                let reads: Vec<_> = reads.map(IntoFuture::into_future).collect();
                let mut results: Vec<_> = join_all(reads).await.into_iter().map(Vec::into_iter).collect();
                self.order.iter().filter_map(|group| results[*group].next()).collect()
            }
        };
        self.groups.clear();
        self.order.clear();
        self.others.clear();
        results
    }
}
