//! Redis URLs. No error here quotes the URL, since a mistyped password may be anywhere in it.

use std::fmt;
use std::sync::Arc;

use freshline_core::{Error, Result};
use freshline_tls::{Identity, Verify};
use percent_encoding::percent_decode_str;
use redis::cluster::ClusterClientBuilder;
use redis::io::tcp::TcpSettings;
use redis::{
    ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisResult, TlsCertificates,
};
use rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::TlsConnector;
use url::Url;

pub(crate) type Host = (String, u16);

/// Where a deployment is, and how to log in.
pub(crate) struct Address {
    pub(crate) topology: Topology,
    /// The server, the Sentinels, or some nodes of the cluster.
    pub(crate) hosts: Vec<Host>,
    pub(crate) login: RedisConnectionInfo,
    pub(crate) tls: Option<Tls>,
}

pub(crate) struct Tls {
    pub(crate) connector: TlsConnector,
    /// For the client of a cluster, which opens its own connections.
    files: TlsCertificates,
}

pub(crate) enum Topology {
    Standalone,
    Sentinel { service: String, login: RedisConnectionInfo },
    Cluster,
}

fn malformed(cause: impl fmt::Display) -> Error {
    Error::Config(format!("the Redis URL {cause}"))
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (secure, kind) = match scheme.split_once('+').unwrap_or((&scheme, "")) {
            ("redis" | "valkey", kind @ ("" | "sentinel" | "cluster")) => (false, kind),
            ("rediss" | "valkeys", kind @ ("" | "sentinel" | "cluster")) => (true, kind),
            _ => {
                return Err(malformed(
                    "must start with redis://, redis+sentinel:// or redis+cluster://, with rediss for TLS",
                ));
            }
        };
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or((":", rest));
        if credentials.contains(['/', '?', '#']) || rest.contains('#') {
            return Err(malformed(
                "has a /, ?, # or @ out of place: in a password write %2F, %3F, %23 and %40",
            ));
        }
        let Some((username, password)) = credentials.split_once(':') else {
            return Err(malformed("has no colon before its @: write :password@host or user:password@host"));
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.trim_end_matches('/');
        let mut options = Options::parse(query)?;

        let topology = match kind {
            "sentinel" => {
                let service;
                (service, path) = path.split_once('/').unwrap_or((path, ""));
                if service.is_empty() {
                    return Err(malformed("names no service: write redis+sentinel://host:26379/mymaster"));
                }
                let login = login(options.take("sentinel_username"), options.take("sentinel_password"));
                Topology::Sentinel { service: decode(service)?, login }
            }
            "cluster" => Topology::Cluster,
            _ if hosts.contains(',') => {
                return Err(malformed(
                    "has several hosts: start it with redis+sentinel:// or redis+cluster://",
                ));
            }
            _ => Topology::Standalone,
        };
        let database: u32 = match path {
            "" => 0,
            number => number.parse().map_err(|_| malformed("must end in a database number, such as /0"))?,
        };
        if database != 0 && matches!(topology, Topology::Cluster) {
            return Err(malformed("names a database, but a cluster has only database 0"));
        }
        let port = if kind == "sentinel" { 26379 } else { 6379 };
        let address = Self {
            topology,
            hosts: hosts.split(',').map(|text| host(text, port)).collect::<Result<_>>()?,
            login: login(Some(decode(username)?), Some(decode(password)?)).set_db(database.into()),
            tls: secure.then(|| options.tls()).transpose()?,
        };
        if !options.0.is_empty() {
            return Err(malformed(
                "has an unknown or repeated option: rediss takes ca, cert and key, \
                 and +sentinel takes sentinel_username and sentinel_password",
            ));
        }
        Ok(address)
    }

    /// A client for the cluster that has this node.
    pub(crate) fn cluster(&self, (host, port): Host) -> RedisResult<ClusterClientBuilder> {
        let target = match self.tls {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        let node = target.into_connection_info()?.set_redis_settings(self.login.clone());
        let builder =
            ClusterClientBuilder::new([node]).tcp_settings(TcpSettings::default().set_nodelay(true));
        let Some(tls) = &self.tls else { return Ok(builder) };
        // The client panics if the application links two providers and has chosen neither.
        if CryptoProvider::get_default().is_none() {
            #[allow(deprecated, reason = "ring is the provider that this workspace links")]
            let _ = ring::default_provider().install_default();
        }
        Ok(builder.certs(tls.files.clone()))
    }

    /// A channel's name. Channels are shared by all of a server's databases, so it has the number.
    pub(crate) fn channel(&self, kind: &str, namespace: &str) -> String {
        format!("freshline:{kind}:{}:{namespace}", self.login.db())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        write!(f, "Redis at {}", hosts.join(","))
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| malformed("has a % escape that is not UTF-8: write a % as %25"))?.into_owned())
}

fn host(text: &str, default_port: u16) -> Result<Host> {
    let url = Url::parse(&format!("redis://{}", text.trim()))
        .map_err(|cause| malformed(format_args!("has a bad host or port ({cause}): write host:6379")))?;
    let name = url.host_str().ok_or_else(|| malformed("has no host: write redis://host:6379"))?;
    Ok((name.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(default_port)))
}

fn login(username: Option<String>, password: Option<String>) -> RedisConnectionInfo {
    let (username, password) = (username.unwrap_or_default(), password.unwrap_or_default());
    let login = RedisConnectionInfo::default();
    match (username.is_empty(), password.is_empty()) {
        (true, true) => login,
        (true, false) => login.set_password(password),
        (false, _) => login.set_username(username).set_password(password),
    }
}

/// The options that nothing has taken yet.
struct Options(Vec<(String, String)>);

impl Options {
    fn parse(query: &str) -> Result<Self> {
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((name.to_ascii_lowercase(), decode(value)?))
        });
        pairs.collect::<Result<_>>().map(Self)
    }

    fn take(&mut self, name: &str) -> Option<String> {
        let index = self.0.iter().position(|(given, _)| given == name)?;
        Some(self.0.remove(index).1)
    }

    fn file(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = |path| match std::fs::read_to_string(&path) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
            Err(cause) => Err(malformed(format_args!("has {name}={path}, which cannot be read: {cause}"))),
        };
        self.take(name).map(read).transpose()
    }

    fn tls(&mut self) -> Result<Tls> {
        let root_cert = self.file("ca")?;
        let client_tls = match (self.file("cert")?, self.file("key")?) {
            (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
            (None, None) => None,
            _ => return Err(malformed("has only one of cert and key: a client certificate needs both")),
        };
        let options = freshline_tls::Options {
            verify: Verify::IssuerAndNameUnlessTrusted,
            trusted: root_cert.as_deref(),
            identity: client_tls.as_ref().map(|it| Identity { chain: &it.client_cert, key: &it.client_key }),
            versions: rustls::DEFAULT_VERSIONS,
        };
        let config = options
            .client_config()
            .map_err(|cause| malformed(format_args!("has a ca, cert or key that will not do: {cause}")))?;
        Ok(Tls { connector: Arc::new(config).into(), files: TlsCertificates { client_tls, root_cert } })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        let plain = Address::parse(" REDIS://me:p%2Fa@s:s@[::1]/3/\r\n").unwrap();
        assert_eq!(plain.hosts, [("::1".to_owned(), 6379)]);
        let login = plain.login;
        assert_eq!((login.username(), login.password(), login.db()), (Some("me"), Some("p/a@s:s"), 3));

        let watched = Address::parse("rediss+sentinel://a, b:1/main/2?Sentinel_Password=x+y").unwrap();
        assert_eq!(watched.hosts, [("a".to_owned(), 26379), ("b".to_owned(), 1)]);
        assert!(watched.tls.is_some() && watched.login.password().is_none() && watched.login.db() == 2);
        let Topology::Sentinel { service, login } = watched.topology else { panic!("not Sentinel") };
        assert_eq!((&*service, login.password(), login.db()), ("main", Some("x+y"), 0));
    }

    #[test]
    fn a_malformed_url_is_refused_with_the_cause_and_without_the_password() {
        for (url, cause) in [
            ("", "must start with"),
            (":hunter2@host", "must start with"),
            ("http://:hunter2@host", "must start with"),
            ("redis://:hunter2@", "no host"),
            ("redis://user:hunter2", "bad host or port"),
            ("redis://:hunter2@host:99999", "bad host or port"),
            ("redis://hunter2@host", "no colon"),
            ("redis://:hunter2/x@host", "%2F"),
            ("redis://:hunter2%FF@host", "not UTF-8"),
            ("redis://host/hunter2", "database number"),
            ("redis://host?password=hunter2", "unknown or repeated option"),
            ("redis://host?ca=ca.pem", "rediss takes ca"),
            ("redis://:hunter2@a,b", "several hosts"),
            ("redis+sentinel://:hunter2@a", "no service"),
            ("redis+sentinel://a:1/main?sentinel_password=x@hunter2", "%40"),
            ("redis+cluster://:hunter2@a/1", "only database 0"),
            ("rediss://:hunter2@a?ca=missing.pem", "cannot be read"),
            ("rediss://:hunter2@a?ca=Cargo.toml", "no certificate"),
            ("rediss://:hunter2@a?key=Cargo.toml", "needs both"),
        ] {
            let Err(Error::Config(message)) = Address::parse(url) else { panic!("{url} was taken") };
            assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_password_reads_back_if_escaped_and_is_in_no_error(
            scheme in "rediss?(\\+sentinel|\\+cluster)?",
            password in r"[1:@/?#%&=,é\[ ]{0,4}hunter2[@&=%,/]{0,2}",
            tail in r"[a1:/?&=,%\[\]]{0,8}",
        ) {
            let escaped = percent_encoding::utf8_percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
            let address = Address::parse(&format!("{scheme}://me:{escaped}@host/0")).unwrap();
            assert_eq!(address.login.password(), Some(&*password));
            let said = match Address::parse(&format!("{scheme}://me:{password}@{tail}")) {
                Ok(address) => address.to_string(),
                Err(error) => error.to_string(),
            };
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
}
