//! The sections of a configuration, other than caches and subscribers.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use freshline_core::{Size, Span};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

/// Text that may hold a password. `Debug` does not show it.
///
/// `Secret::from` makes one from any text, and `expose_secret` gives the text back.
pub type Secret = redact::Secret<String>;

/// `[source]`: the database, and how nodes follow it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [source] section")]
pub struct SourceConfig {
    /// `postgres://…` or `sqlite:PATH`. Without it there is no database, and only loaders give values.
    #[serde(serialize_with = "redact::expose_secret")]
    pub url: Option<Secret>,
    /// The service's name. It keeps apart the keys and watches of services that share a Redis or a database.
    pub namespace: Option<String>,
    /// A streaming replica that loads go to while it is recent enough.
    #[serde(serialize_with = "redact::expose_secret")]
    pub replica_url: Option<Secret>,
    /// A direct address for `LISTEN`, when `url` goes through PgBouncer in transaction mode.
    #[serde(serialize_with = "redact::expose_secret")]
    pub listen_url: Option<Secret>,
    /// The time between two polls of the log when no reader waits for one.
    pub poll_interval: Option<Span>,
    /// How long a node that hears nothing may serve bounded reads, and so hold up a settle.
    pub lease: Option<Span>,
    /// How long the log keeps a change.
    pub log_retention: Option<Span>,
    /// The most loads that one node runs at a time.
    pub max_loads: Option<usize>,
    /// False installs no triggers: entries are then proved by versions or by their TTL.
    pub log: Option<bool>,
}

/// `[shared]`: the Redis that a fleet shares.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [shared] section")]
pub struct SharedConfig {
    /// The address of Redis. Without it there is no shared tier.
    #[serde(serialize_with = "redact::expose_secret")]
    pub url: Option<Secret>,
    /// Whether a Redis that cannot be reached stops the node from starting.
    pub required: bool,
}

/// `[server]`: where `freshline serve` listens. The library does not use it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [server] section")]
pub struct ServerConfig {
    /// The address for HTTP. By default `127.0.0.1:7480`.
    #[serde(deserialize_with = "address")]
    pub http: SocketAddr,
    /// The address for the Redis protocol, which is off without it.
    #[serde(deserialize_with = "optional_address")]
    pub resp: Option<SocketAddr>,
    /// The address for the PostgreSQL proxy, which is off without it.
    #[serde(deserialize_with = "optional_address")]
    pub postgres: Option<SocketAddr>,
    /// What readers must present.
    #[serde(serialize_with = "redact::expose_secret")]
    pub token: Option<Secret>,
    /// What administrators must present.
    #[serde(serialize_with = "redact::expose_secret")]
    pub admin_token: Option<Secret>,
    /// The certificate for every listener.
    pub tls: Option<TlsConfig>,
    /// The most open connections on each listener. By default 10,000.
    pub max_connections: Option<usize>,
    /// The largest body or command. By default 8 MiB.
    pub max_request: Option<Size>,
    /// The memory that all requests and answers in flight may hold together. By default 256 MiB.
    pub max_in_flight: Option<Size>,
    /// The longest that a client may take to send a request, or stall while taking an answer. By default 30 s.
    pub client_timeout: Option<Span>,
    /// How long the server keeps accepting after SIGTERM, while readiness fails. By default 1 s.
    pub drain_delay: Option<Span>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        let http = (Ipv4Addr::LOCALHOST, 7480).into();
        Self {
            http,
            resp: None,
            postgres: None,
            token: None,
            admin_token: None,
            tls: None,
            max_connections: None,
            max_request: None,
            max_in_flight: None,
            client_timeout: None,
            drain_delay: None,
        }
    }
}

/// `tls = { cert = "…", key = "…" }`: two PEM files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"{ cert = "cert.pem", key = "key.pem" }"#)]
pub struct TlsConfig {
    /// The certificate chain.
    pub cert: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

/// `[watch.TABLE]`: triggers for tags that a loader only learns while it runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [watch.TABLE] section")]
pub struct WatchConfig {
    /// The columns whose values become tags. Empty means the primary key.
    pub by: Vec<String>,
    /// An update that changes none of these writes no tag. Empty means every column.
    pub columns: Vec<String>,
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    optional_address(from)?.ok_or_else(|| D::Error::custom("write an address like \"127.0.0.1:7480\""))
}

fn optional_address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    let parse = |text: String| {
        text.trim().to_lowercase().replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
            D::Error::custom(format!(
                "{text:?} is not an address: write an IP address and a port, like \"127.0.0.1:7480\""
            ))
        })
    };
    Option::<String>::deserialize(from)?.map(parse).transpose()
}
