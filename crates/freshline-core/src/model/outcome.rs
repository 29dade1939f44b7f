//! What a read gives: the value, and how it came about. The names are the same in every interface.

use std::time::Duration;

use crate::words::words;
use crate::{TagId, Version};

words! {
    /// How a read was answered. Absence is a value, and has the first three.
    ///
    /// ```
    /// # use freshline_core::Outcome;
    /// assert_eq!(Outcome::HitCurrent.to_string(), "hit-current");
    /// ```
    #[non_exhaustive]
    Outcome {
        /// A stored entry was proved current.
        HitCurrent = "hit-current",
        /// Nothing was stored, so the value was loaded.
        MissBuilt = "miss-built",
        /// The stored entry could not be served, so the value was loaded again.
        StaleRebuilt = "stale-rebuilt",
        /// The record is hidden, or the guard said no. There is no value.
        NotVisible = "not-visible",
        /// An entry that had run out was served, under `stale_if_error` or `soft_timeout`.
        StaleServed = "stale-served",
        /// The load failed and `on_error` answered with nothing.
        Degraded = "degraded",
    }
}

words! {
    /// Where an answer came from.
    ///
    /// ```
    /// # use freshline_core::Tier;
    /// assert_eq!(Tier::Shared.to_string(), "shared");
    /// ```
    #[non_exhaustive]
    Tier {
        /// This node's memory.
        Memory = "memory",
        /// The tier that nodes share.
        Shared = "shared",
        /// The database, or the loader.
        Source = "source",
    }
}

words! {
    /// Why a read had its outcome.
    ///
    /// ```
    /// # use freshline_core::Reason;
    /// assert_eq!(Reason::ProvedByLog.to_string(), "proved-by-log");
    /// ```
    #[non_exhaustive]
    Reason {
        /// The change log shows that nothing touched the entry.
        ProvedByLog = "proved-by-log",
        /// Its load, or a probe that returned its version, is recent enough.
        ProvedByVersion = "proved-by-version",
        /// It is within its TTL, which is all that the cache promises.
        WithinTtl = "within-ttl",
        /// No tier had an entry.
        NotStored = "not-stored",
        /// Something that the entry depends on changed, or may have.
        Changed = "changed",
        /// Its TTL ran out.
        Expired = "expired",
        /// Neither the log nor a probe could prove it.
        Unproved = "unproved",
        /// A trigger is missing, so every read goes to the source.
        Uncovered = "uncovered",
        /// The read asked to skip the cache.
        Bypassed = "bypassed",
        /// `visible_column` or the loader hides the record.
        Hidden = "hidden",
        /// The guard does not admit the viewer.
        Guard = "guard",
        /// The load failed.
        LoadFailed = "load-failed",
        /// The load took longer than `soft_timeout`.
        LoadSlow = "load-slow",
    }
}

words! {
    /// What an event did to the entries on this node whose key it names.
    ///
    /// ```
    /// # use freshline_core::EventOutcome;
    /// assert_eq!(EventOutcome::KeptCurrent.to_string(), "kept-current");
    /// ```
    #[non_exhaustive]
    EventOutcome {
        /// There was no such entry.
        Miss = "miss",
        /// The entry already holds that version, or a later one.
        KeptCurrent = "kept-current",
        /// The entry was older, and is gone.
        EvictedStale = "evicted-stale",
    }
}

/// A read's value, with its outcome.
///
/// ```
/// # use freshline_core::{Outcome, Tier};
/// # freshline_testkit::example(async |_, names| {
/// let read = names.read(&7).await?;
/// assert_eq!((read.outcome(), read.tier()), (Outcome::MissBuilt, Tier::Source));
/// # Ok(()) });
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Read<V> {
    pub(crate) value: Option<V>,
    pub(crate) outcome: Outcome,
    pub(crate) tier: Tier,
    pub(crate) reason: Reason,
    pub(crate) age: Duration,
    pub(crate) version: Option<Version>,
    pub(crate) surrogate_keys: Vec<TagId>,
}

impl<V> Read<V> {
    pub(crate) fn empty(outcome: Outcome, tier: Tier, reason: Reason) -> Self {
        Self {
            value: None,
            outcome,
            tier,
            reason,
            age: Duration::ZERO,
            version: None,
            surrogate_keys: Vec::new(),
        }
    }

    /// The value, unless it is absent or not visible.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).await?.value().map(String::len), Some(3));
    /// # Ok(()) });
    /// ```
    pub fn value(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// The same, owned.
    ///
    /// ```
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).await?.into_value(), Some("Ada".to_string()));
    /// # Ok(()) });
    /// ```
    pub fn into_value(self) -> Option<V> {
        self.value
    }

    /// How the read was answered.
    ///
    /// ```
    /// # use freshline_core::Outcome;
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).await?.outcome(), Outcome::MissBuilt);
    /// assert_eq!(names.read(&7).await?.outcome(), Outcome::HitCurrent);
    /// # Ok(()) });
    /// ```
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Where the answer came from.
    ///
    /// ```
    /// # use freshline_core::Tier;
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).await?.tier(), Tier::Source);
    /// assert_eq!(names.read(&7).await?.tier(), Tier::Memory);
    /// # Ok(()) });
    /// ```
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Why it had that outcome.
    ///
    /// ```
    /// # use freshline_core::Reason;
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).await?.reason(), Reason::NotStored);
    /// assert_eq!(names.read(&7).await?.reason(), Reason::ProvedByLog);
    /// # Ok(()) });
    /// ```
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How long before the read's start the answer was last proved right.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).strict().await?.age(), Duration::ZERO);
    /// # Ok(()) });
    /// ```
    pub fn age(&self) -> Duration {
        self.age
    }

    /// The value's version, if its source gave one.
    ///
    /// ```
    /// # use freshline_core::Version;
    /// # freshline_testkit::example(async |_, names| {
    /// assert_eq!(names.read(&7).await?.version(), Some(&Version::Number(1)));
    /// # Ok(()) });
    /// ```
    pub fn version(&self) -> Option<&Version> {
        self.version.as_ref()
    }

    /// For a cache with `downstream`: the labels under which the relay purges this answer from a CDN.
    ///
    /// ```
    /// # use freshline_core::Key;
    /// # freshline_testkit::example(async |_, names| {
    /// let labels: Vec<String> = names.read(&7).await?.surrogate_keys().iter().map(ToString::to_string).collect();
    /// let header = ("Surrogate-Key", labels.join(" "));
    /// # Ok(()) });
    /// ```
    pub fn surrogate_keys(&self) -> &[TagId] {
        &self.surrogate_keys
    }
}
