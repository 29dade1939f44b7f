//! How times appear in reports, for `#[serde(with = "…")]`.

use std::time::SystemTime;

use serde_with::{As, DurationSecondsWithFrac, serde_conv};

/// A time as RFC 3339, to the microsecond.
pub(crate) type Time = As<Rfc3339>;
pub(crate) type OptionalTime = As<Option<Rfc3339>>;
/// A duration as a number of seconds.
pub(crate) type Seconds = As<DurationSecondsWithFrac<f64>>;

serde_conv!(
    pub(crate) Rfc3339,
    SystemTime,
    |time: &SystemTime| humantime::format_rfc3339_micros((*time).max(SystemTime::UNIX_EPOCH)).to_string(),
    |text: String| humantime::parse_rfc3339(&text)
);
