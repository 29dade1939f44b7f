//! What is refused before any server is asked.

use std::collections::BTreeMap;
use std::time::Duration;

use freshline_core::{Result, Span, StatementsConfig};

use super::Config;

impl Config {
    /// Checks all that needs no server. Loading, starting and reloading call it.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) for the first fault.
    pub fn validate(&self) -> Result<()> {
        if let Some((path, fault)) = self.fault() {
            return Err(self.refuse(path, &fault));
        }
        self.policies()?;
        self.statements
            .iter()
            .try_for_each(|it| it.policy().map(drop).map_err(|error| self.at("statements", error)))?;
        self.subscribers.iter().try_for_each(|(name, subscriber)| {
            #[cfg(feature = "relay")]
            let checked = freshline_relay::check(name, subscriber);
            #[cfg(not(feature = "relay"))]
            let checked = subscriber.validate(name);
            checked.map_err(|error| self.at(&format!("subscribers.{name}"), error))
        })
    }

    /// Checks that each section has the server that it needs. A file alone may leave those to the builder.
    pub(crate) fn validate_servers(&self) -> Result<()> {
        let Self { source, shared, .. } = self;
        let alone = source.url.is_none();
        let faults = [
            (
                "shared.url",
                alone && shared.url.is_some() && source.namespace.is_none(),
                "needs a namespace when there is no database, or services would share entries: \
                 set source.namespace to this service's name",
            ),
            (
                "shared.required",
                shared.required && shared.url.is_none(),
                "is set, but shared.url is not: add it",
            ),
            ("source.replica_url", alone && source.replica_url.is_some(), "needs source.url: add it"),
            ("subscribers", alone && !self.subscribers.is_empty(), "need a database: add source.url"),
            ("statements", alone && self.statements.is_some(), "need a database: add source.url"),
            ("watch", alone && !self.watch.is_empty(), "needs a database: add source.url"),
        ];
        let first = faults.iter().find(|(_, found, _)| *found);
        first.map_or(Ok(()), |(path, _, fault)| Err(self.refuse(path, fault)))
    }

    /// The first fault outside the caches and subscribers, with the setting that has it.
    fn fault(&self) -> Option<(&'static str, String)> {
        let Self { source, shared, server, .. } = self;
        let (second, day) = (Duration::from_secs(1), Duration::from_secs(86_400));
        let spans = [
            ("source.poll_interval", source.poll_interval, second / 1000, second * 60),
            ("source.lease", source.lease, second / 10, second * 60),
            ("source.log_retention", source.log_retention, self.lease(), day * 30),
        ];
        for (path, given, least, most) in spans {
            if given.is_some_and(|span| !(least..=most).contains(&span.0)) {
                return Some((path, format!("must be from {} to {}", Span(least), Span(most))));
            }
        }
        let texts = [
            ("source.url", &source.url),
            ("source.replica_url", &source.replica_url),
            ("source.listen_url", &source.listen_url),
            ("shared.url", &shared.url),
            ("server.token", &server.token),
            ("server.admin_token", &server.admin_token),
        ];
        for (path, text) in texts {
            if text.as_ref().is_some_and(|text| text.expose_secret().trim().is_empty()) {
                return Some((path, "is empty: give it a value, or remove it".into()));
            }
        }
        let counts = [
            ("caches", self.caches.len()),
            ("subscribers", self.subscribers.len()),
            ("watch", self.watch.len()),
        ];
        if let Some((path, count)) = counts.into_iter().find(|(_, count)| *count > Self::MAX_CACHES) {
            return Some((
                path,
                format!("has {count} sections, and the most is {}: split the service", Self::MAX_CACHES),
            ));
        }
        let mut folded = BTreeMap::new();
        if let Some((one, other)) =
            self.caches.keys().find_map(|name| folded.insert(name.to_lowercase(), name).zip(Some(name)))
        {
            return Some(("caches", format!("{one:?} and {other:?} differ only in letter case: rename one")));
        }
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let faults = [
            (
                "source.namespace",
                !(1..=63).contains(&self.namespace().len()) || !self.namespace().chars().all(plain),
                "must be 1 to 63 letters, digits, '-', '_' or '.'",
            ),
            (
                "source.max_loads",
                source.max_loads.is_some_and(|most| !(1..=100_000).contains(&most)),
                "must be from 1 to 100000",
            ),
            (
                "source.log",
                source.log == Some(false) && !(self.subscribers.is_empty() && self.watch.is_empty()),
                "is false, but subscribers and watches need the log: remove it, or them",
            ),
            (
                "statements",
                self.statements.is_some() && source.log == Some(false),
                "need the change log: remove source.log = false",
            ),
            (
                "statements",
                self.statements.is_some() && folded.contains_key(StatementsConfig::CACHE),
                "are one cache of that name, and there is another: rename [caches.statements]",
            ),
            (
                "server.resp",
                server.resp == Some(server.http) && server.http.port() != 0,
                "is also the address for HTTP: use another port",
            ),
            (
                "server.postgres",
                server
                    .postgres
                    .is_some_and(|it| it.port() != 0 && (it == server.http || Some(it) == server.resp)),
                "is also the address of another listener: use another port",
            ),
        ];
        faults.into_iter().find(|(_, found, _)| *found).map(|(path, _, fault)| (path, fault.into()))
    }
}
