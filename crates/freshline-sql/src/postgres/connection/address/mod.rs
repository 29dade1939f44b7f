//! Where and how to connect, from a connection string as libpq reads it.

mod parameters;
mod password_file;
pub(crate) mod route;
mod syntax;
mod tls;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use freshline_core::{Error, Result};
use itertools::Itertools;
use tokio::time::timeout;
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, SslMode, SslNegotiation, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::parameters::{Environment, Parameters};
use self::tls::Tls;
use super::errors;

const CONNECT_SECONDS: u64 = 5;
const KEEPALIVE_IDLE_SECONDS: u64 = 30;
const DEFAULT_PORT: u16 = 5432;
const REPLICA_SETTING: &str = "replica_url";
/// Where builds of libpq look for a socket when no host is given.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

type Opened =
    (Client, tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>);

#[derive(Clone)]
pub(crate) struct Address {
    /// The driver's settings, without the host and the port.
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
    /// The URL asks for no prepared statements, whatever the server looks like.
    pub(crate) pooled: bool,
    /// Whether this is the address of the primary, which must not lead to a standby.
    pub(crate) primary: bool,
    /// The setting that gave the URL. Errors name it, since the URL may hold a password.
    pub(crate) setting: &'static str,
    /// In the order in which they are tried. There is at least one.
    targets: Vec<Target>,
    /// See [`Tls::is_optional`].
    is_tls_optional: bool,
    /// See [`Tls::anonymous`].
    anonymous_tls: std::sync::Arc<rustls::ClientConfig>,
    password_file: Option<PathBuf>,
}

/// One server to try.
#[derive(Debug, Clone, PartialEq)]
struct Target {
    /// A name, an IP address, or the folder of a socket.
    host: String,
    /// Where `host` is, so that it need not be looked up.
    ip: Option<IpAddr>,
    port: u16,
    role: TargetSessionAttrs,
}

impl Address {
    pub(crate) fn parse(url: &str, setting: &'static str) -> Result<Self> {
        Self::read(url, setting, &|name| std::env::var(name).ok())
            .map_err(|cause| Error::Config(format!("source.{setting} {cause}")))
    }

    fn read(url: &str, setting: &'static str, environment: Environment<'_>) -> Result<Self, String> {
        let (parameters, primary) =
            (Parameters::gather(url.trim(), environment)?, setting != REPLICA_SETTING);
        let (mut config, tls) = (config(&parameters)?, Tls::new(&parameters)?);
        config.ssl_mode(tls.mode);
        Ok(Self {
            config,
            tls: tls.connector,
            pooled: parameters.is_pooled(),
            primary,
            setting,
            targets: with_roles(targets(&parameters)?, &parameters, setting),
            is_tls_optional: tls.is_optional,
            anonymous_tls: tls.anonymous.into(),
            password_file: parameters.file("passfile", ".pgpass").map(|path| PathBuf::from(&*path)),
        })
    }

    /// The limit on a whole connection attempt, over all hosts.
    pub(crate) fn connect_timeout(&self) -> Duration {
        self.host_timeout().saturating_mul(self.targets.len() as u32)
    }

    fn host_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(CONNECT_SECONDS))
    }

    /// Connects to the first host that will do. The caller limits the time by [`connect_timeout`](Self::connect_timeout).
    pub(crate) async fn connect(&self) -> Result<Opened, tokio_postgres::Error> {
        let mut targets: Vec<_> = self.targets.iter().collect();
        if self.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut targets);
            targets.sort_by_key(|target| target.role == TargetSessionAttrs::Any);
        }
        let (last, mut refusal) = (targets.len() - 1, None);
        for target in &targets[..last] {
            match timeout(self.host_timeout(), self.connect_to(target)).await {
                Ok(Ok(opened)) => return Ok(opened),
                Ok(Err(error)) if error.code().is_some() => refusal = Some(error),
                _ => {}
            }
        }
        // If the last host is only unreachable, an earlier host's refusal is the more useful error.
        let outcome = self.connect_to(targets[last]).await;
        outcome.map_err(|error| refusal.filter(|_| error.code().is_none()).unwrap_or(error))
    }

    async fn connect_to(&self, target: &Target) -> Result<Opened, tokio_postgres::Error> {
        let mut config = self.config_for(target);
        match config.connect(self.tls.clone()).await {
            Err(error)
                if self.is_tls_optional
                    && config.get_ssl_mode() != SslMode::Disable
                    && may_be_due_to_tls(&error) =>
            {
                config.ssl_mode(SslMode::Disable).connect(self.tls.clone()).await.map_err(|_| error)
            }
            outcome => outcome,
        }
    }

    fn config_for(&self, target: &Target) -> Config {
        let mut config = self.config.clone();
        config.host(&target.host).port(target.port).target_session_attrs(target.role);
        if let Some(ip) = target.ip {
            config.hostaddr(ip);
        } else if target.host.starts_with('/') {
            // A server offers no TLS on a socket, and libpq ignores sslmode there.
            config.ssl_mode(SslMode::Disable).ssl_negotiation(SslNegotiation::Postgres);
        }
        // The file is read for each connection, so that a password can be changed with no restart.
        let alias = if SOCKET_FOLDERS.contains(&&*target.host) { "localhost" } else { &target.host };
        if let (None, Some(path)) = (config.get_password(), &self.password_file)
            && let Some(password) = password_file::find(path, &config, &[&target.host, alias])
        {
            config.password(password);
        }
        config
    }
}

/// Whether the handshake failed, or `pg_hba.conf` had no line for the connection.
fn may_be_due_to_tls(error: &tokio_postgres::Error) -> bool {
    errors::is_tls(error) || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

fn config(parameters: &Parameters) -> Result<Config, String> {
    // To libpq, zero and less mean "no limit" or "the system's default".
    let positive = |keyword| -> Result<Option<u32>, String> {
        let number = parameters.get(keyword).map(|text| value::<i32>(keyword, text)).transpose()?;
        Ok(number.filter(|number| *number > 0).map(i32::cast_unsigned))
    };
    let seconds = |keyword, default| {
        Ok::<_, String>(Duration::from_secs(positive(keyword)?.map_or(default, u64::from)))
    };
    let mut config = Config::new();
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    config
        .application_name(name.unwrap_or("freshline"))
        .connect_timeout(seconds("connect_timeout", CONNECT_SECONDS)?)
        .keepalives(parameters.get("keepalives") != Some("0"))
        .keepalives_idle(seconds("keepalives_idle", KEEPALIVE_IDLE_SECONDS)?);
    parameters.get("user").map(String::from).or_else(|| whoami::username().ok()).map(|it| config.user(it));
    parameters.get("password").map(|it| config.password(it));
    parameters.get("dbname").map(|it| config.dbname(it));
    parameters.options().map(|it| config.options(it));
    positive("keepalives_interval")?.map(|it| config.keepalives_interval(Duration::from_secs(it.into())));
    positive("keepalives_count")?.map(|it| config.keepalives_retries(it));
    positive("tcp_user_timeout")?.map(|it| config.tcp_user_timeout(Duration::from_millis(it.into())));
    config.channel_binding(match parameters.get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("prefer") | None => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some(_) => return Err("has an unknown channel_binding: write disable, prefer or require".into()),
    });
    if parameters.get("sslnegotiation") == Some("direct") {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    if parameters.get("load_balance_hosts") == Some("random") {
        config.load_balance_hosts(LoadBalanceHosts::Random);
    }
    Ok(config)
}

/// Pairs the lists in `host`, `hostaddr` and `port`.
fn targets(parameters: &Parameters) -> Result<Vec<Target>, String> {
    let list = |keyword| {
        Vec::from_iter(parameters.get(keyword).into_iter().flat_map(|it| it.split(',').map(str::trim)))
    };
    let (hosts, ips, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = hosts.len().max(ips.len()).max(1);
    if ![0, count].contains(&hosts.len())
        || ![0, count].contains(&ips.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(
            "must give as many of host, hostaddr and port as it has servers, or one port for all".into()
        );
    }
    let target = |index: usize| {
        let [host, ip, port] = [hosts.get(index), ips.get(index), ports.get(index).or(ports.first())]
            .map(|it| it.copied().filter(|it| !it.is_empty()));
        let port = port.map_or(Ok(DEFAULT_PORT), |port| value("port", port))?;
        let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
        let host = host.or(ip).or_else(|| SOCKET_FOLDERS.into_iter().find(has_socket)).unwrap_or("localhost");
        let ip = ip.map(|ip| value("hostaddr", ip)).transpose()?;
        Ok(Target { host: host.into(), ip, port, role: TargetSessionAttrs::Any })
    };
    (0..count).map(target).collect()
}

/// Says which kind of server each target must be. Only a replica's URL may choose.
fn with_roles(targets: Vec<Target>, parameters: &Parameters, setting: &str) -> Vec<Target> {
    use TargetSessionAttrs::{Any, ReadOnly, ReadWrite};
    let roles: &[_] = match parameters.get("target_session_attrs") {
        _ if targets.len() == 1 => &[Any],
        _ if setting != REPLICA_SETTING => &[ReadWrite],
        Some("read-only" | "standby") => &[ReadOnly],
        Some("prefer-standby") => &[ReadOnly, Any],
        _ => &[Any],
    };
    let pairs = roles.iter().cartesian_product(&targets);
    pairs.map(|(role, target)| Target { role: *role, ..target.clone() }).collect()
}

fn value<T: FromStr>(keyword: &str, text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| {
        format!("has an invalid {keyword}: correct it, and percent-encode / ? # % in a password")
    })
}

#[cfg(test)]
mod tests;
