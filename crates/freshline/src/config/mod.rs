//! The configuration: what it holds, and how it is read.

mod environment;
mod file;
mod sections;
mod setting;
mod validate;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use freshline_core::{CacheConfig, Error, Fault, Policy, Result, StatementsConfig};
use freshline_relay::SubscriberConfig;
use serde::{Deserialize, Serialize};

pub use self::sections::{Secret, ServerConfig, SharedConfig, SourceConfig, TlsConfig, WatchConfig};

/// All of `freshline.toml`. It is plain serde, so it can also sit inside an application's own settings.
///
/// ```
/// let config = freshline::Config::parse(r#"
///     [source]
///     url = "sqlite:notes.db"
///
///     [caches.note]
///     query = "SELECT id, title FROM notes WHERE id = $1"
///     ttl = "5m"
/// "#)?;
/// assert!(config.caches.contains_key("note"));
/// # Ok::<(), freshline::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The database.
    pub source: SourceConfig,
    /// Redis.
    pub shared: SharedConfig,
    /// The listeners of `freshline serve`.
    pub server: ServerConfig,
    /// The caches, by name.
    pub caches: BTreeMap<String, CacheConfig>,
    /// How SELECTs that no cache names are cached. Without it, they are not.
    pub statements: Option<StatementsConfig>,
    /// Whom the relay tells of changes, by name.
    pub subscribers: BTreeMap<String, SubscriberConfig>,
    /// Further triggers, by table.
    pub watch: BTreeMap<String, WatchConfig>,
    #[serde(skip)]
    places: file::Places,
}

impl Config {
    /// The size of the largest file that is read.
    pub const MAX_BYTES: usize = 4 << 20;
    /// The most caches in one configuration, and also the most subscribers and the most watches.
    pub const MAX_CACHES: usize = 2000;

    /// Reads and checks a TOML file. Relative paths in it start from the file's folder.
    ///
    /// # Errors
    ///
    /// [`Error::Config`], with the file and line, the cause and the fix. Errors that are only found later,
    /// by the database, name the file and line too.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refuse = |fault: String| Error::Config(fault).at(path.display());
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        let absolute = read.and_then(|_| std::path::absolute(path)).map_err(|cause| {
            refuse(format!(
                "cannot be read ({cause}): check the path, or write a file with `freshline init URL`"
            ))
        })?;
        check_size(bytes.len()).map_err(|error| error.at(path.display()))?;
        // UTF-16 with no byte-order mark is valid UTF-8 that is full of NULs.
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text
            .ok_or_else(|| refuse("is not UTF-8: save it as UTF-8, not as UTF-16 or a code page".into()))?;
        let mut config = file::parse(&text, Some(path.to_owned()))?;
        config.resolve_paths(absolute.parent().unwrap_or(&absolute));
        config.validate().map(|()| config)
    }

    /// Reads and checks TOML text. `${VAR}` in a string is replaced from the environment.
    ///
    /// # Errors
    ///
    /// [`Error::Config`], with the line, the cause and the fix.
    pub fn parse(text: &str) -> Result<Self> {
        check_size(text.len())?;
        let config = file::parse(text, None)?;
        config.validate().map(|()| config)
    }

    /// Each cache's checked settings, with the defaults filled in.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] for the first cache with a fault.
    pub fn policies(&self) -> Result<BTreeMap<String, Policy>> {
        Policy::all(&self.caches).map_err(|error| self.locate(error))
    }

    /// Puts the file, and the line of the cache, subscriber or watch that is at fault, in front of an
    /// [`Error::Config`]. Other errors stay as they are.
    pub fn locate(&self, fault: impl Into<Fault>) -> Error {
        let fault = fault.into();
        if matches!(fault.error, Error::Config(_)) { self.places.locate(fault) } else { fault.error }
    }

    pub(crate) fn namespace(&self) -> &str {
        self.source.namespace.as_deref().unwrap_or("default")
    }

    pub(crate) fn lease(&self) -> Duration {
        self.source.lease.map_or(Duration::from_secs(2), |span| span.0)
    }

    #[cfg(any(feature = "sql", feature = "redis"))]
    pub(crate) fn log_retention(&self) -> Duration {
        self.source.log_retention.map_or(Duration::from_secs(3600), |span| span.0)
    }

    /// Puts the line of the setting `path`, such as `source.url`, in front of the error.
    pub(crate) fn at(&self, path: &str, error: Error) -> Error {
        self.places.at(path, error)
    }

    pub(crate) fn refuse(&self, path: &str, fault: &str) -> Error {
        self.at(path, Error::Config(format!("{path} {fault}")))
    }

    /// Makes the relative paths of an SQLite database and of `server.tls` start from `folder`, as
    /// [`load`](Self::load) does. Otherwise they start from the current folder.
    ///
    /// ```
    /// let mut config = freshline::Config::parse("source.url = 'sqlite:notes.db'")?;
    /// config.resolve_paths("/srv/app".as_ref());
    /// assert_eq!(config.source.url, Some(freshline::Secret::from("sqlite:/srv/app/notes.db")));
    /// # Ok::<(), freshline::Error>(())
    /// ```
    pub fn resolve_paths(&mut self, folder: &Path) {
        if let Some(tls) = &mut self.server.tls {
            (tls.cert, tls.key) = (folder.join(&tls.cert), folder.join(&tls.key));
        }
        #[cfg(feature = "sql")]
        if let Some(url) =
            self.source.url.as_ref().and_then(|url| freshline_sql::anchor_url(url.expose_secret(), folder))
        {
            self.source.url = Some(url.into());
        }
    }
}

fn check_size(bytes: usize) -> Result<()> {
    let fault = || {
        format!("a configuration may have at most {} MiB: check that this is one", Config::MAX_BYTES >> 20)
    };
    if bytes > Config::MAX_BYTES { Err(Error::Config(fault())) } else { Ok(()) }
}
