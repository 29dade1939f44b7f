//! A configuration for a database, for each of the test programs.

use freshline::{Builder, Config, Freshline};

/// `rest` may begin with further keys of `[source]`.
pub(crate) fn config(url: &str, rest: &str) -> Config {
    Config::parse(&format!("[source]\nurl = {url:?}\n{rest}")).unwrap()
}

pub(crate) fn builder(url: &str, rest: &str) -> Builder {
    Freshline::builder().config(config(url, rest))
}
