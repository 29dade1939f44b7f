//! Reads a connection URL the way libpq and sqlx do.

use std::time::Duration;

use freshline_core::{Error, Result};
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Verify};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);

/// Where and how to connect.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// The URL asks for no prepared statements, whatever the server looks like.
    pub(super) pooled: bool,
    /// It must not lead to a standby.
    pub(super) primary: bool,
    /// The setting that gave the URL. Errors name it, since the URL may hold a password.
    pub(super) setting: &'static str,
}

impl Address {
    pub(super) fn parse(url: &str, setting: &'static str) -> Result<Self> {
        Self::read(url.trim(), setting).map_err(|cause| Error::Config(format!("source.{setting} {cause}")))
    }

    fn read(url: &str, setting: &'static str) -> Result<Self, String> {
        let rest = url
            .split_once("://")
            .filter(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql"))
            .ok_or("must look like postgres://user:password@host:5432/database")?
            .1;
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // The driver ends the credentials at the first `@`, and people leave those in a password unescaped.
        let place = match place.rsplit_once('@') {
            Some((credentials, host)) => format!("{}@{host}", credentials.replace('@', "%40")),
            None if query.contains('@') && !query.contains('=') => return Err(escape_hint(None)),
            None => place.to_owned(),
        };

        let (mut mode, mut files, mut pooled) = (None, tls::Files::default(), false);
        let (mut options, mut passed) = (Vec::new(), Vec::new());
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*key.to_ascii_lowercase() {
                "sslmode" | "ssl-mode" => mode = Some(value.to_ascii_lowercase()),
                "sslrootcert" | "ssl-root-cert" | "ssl-ca" => files.root = Some(value.into_owned()),
                "sslcert" | "ssl-cert" => files.certificate = Some(value.into_owned()),
                "sslkey" | "ssl-key" => files.key = Some(value.into_owned()),
                "statement-cache-capacity" => pooled |= value == "0",
                "pgbouncer" => pooled |= value.eq_ignore_ascii_case("true"),
                "options" => options.push(value.into_owned()),
                key => match key.strip_prefix("options[").and_then(|name| name.strip_suffix(']')) {
                    Some(name) => options.push(format!("-c {name}={}", value.replace(' ', "\\ "))),
                    None => passed.push(format!("{}={}", encode(key), encode(&value))),
                },
            }
        }
        // Before an `@`, what looks like an option may be the tail of an unescaped password.
        let cause = |error| (!query.contains('@')).then(|| super::errors::describe(&error));
        let mut config: Config = format!("postgres://{place}?{}", passed.join("&"))
            .parse()
            .map_err(|error| escape_hint(cause(error)))?;

        let system = files.root.as_deref() == Some("system");
        let (ssl, verify) = match mode.as_deref().unwrap_or(if system { "verify-full" } else { "prefer" }) {
            "disable" => (SslMode::Disable, Verify::Nothing),
            "allow" | "prefer" if files.root.is_some() => (SslMode::Prefer, Verify::Issuer),
            "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
            "require" if files.root.is_none() => (SslMode::Require, Verify::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Verify::Issuer),
            "verify-full" => (SslMode::Require, Verify::IssuerAndName),
            _ => {
                return Err(
                    "has an unknown sslmode: write disable, prefer, require, verify-ca or verify-full".into(),
                );
            }
        };
        config.ssl_mode(ssl);
        if !options.is_empty() {
            config.options(options.join(" "));
        }
        let primary = setting != "replica_url";
        fill_defaults(&mut config, primary);
        Ok(Self { config, tls: tls::connector(verify, &files)?, pooled, primary, setting })
    }

    /// The limit on a whole connection attempt, over all hosts.
    pub(super) fn patience(&self) -> Duration {
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        each.saturating_mul(self.config.get_hosts().len().max(1) as u32)
    }
}

fn fill_defaults(config: &mut Config, primary: bool) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host("localhost");
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("freshline");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(KEEPALIVE_IDLE);
    }
    if primary && config.get_hosts().len() > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
}

/// The driver decodes `%20`, but not `+`.
fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

fn escape_hint(cause: Option<String>) -> String {
    let cause = cause.as_deref().unwrap_or("it does not parse");
    format!("is not a valid URL ({cause}): check its options, and percent-encode / ? # % in a password")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_url_as_sqlx_prints_it_is_understood() {
        let url = "postgres://ann:p%40ss@db:6432/crm?sslmode=prefer&statement-cache-capacity=100\
                   &options[search_path]=crm&application_name=my+app";
        let Address { config, pooled, .. } = Address::parse(url, "url").unwrap();
        assert_eq!(config.get_password(), Some(&b"p@ss"[..]));
        assert_eq!(config.get_options(), Some("-c search_path=crm"));
        assert_eq!(config.get_application_name(), Some("my app"));
        assert_eq!((config.get_ports(), pooled), (&[6432][..], false));
    }

    #[test]
    fn an_unescaped_at_sign_stays_in_the_password() {
        let address = Address::parse("POSTGRESQL://ann:p@ss@db/crm\r\n", "url").unwrap();
        assert_eq!(address.config.get_password(), Some(&b"p@ss"[..]));
        assert_eq!(address.config.get_dbname(), Some("crm"));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in [
            "mysql://ann:secret@db/crm",
            "postgres://ann:secret@db:port/crm",
            "postgres://ann:secret@db/crm?sslmode=sure",
            "postgres://ann:secret@db/crm?colour=blue",
            "postgres://ann:se?secret@db/crm",
            "postgres://ann:12?secret=x@db/crm",
            "postgres://ann:secret@db/crm?sslmode=verify-full&sslrootcert=/no/such/file",
        ] {
            let Err(Error::Config(text)) = Address::parse(url, "url") else { panic!("accepted {url}") };
            assert!(text.starts_with("source.url") && !text.contains("secret"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn a_password_reads_back_if_escaped_and_is_in_no_error(noise in "[1:@/?#%&=,é+ ]{0,4}", more in "[@&=%,]{0,2}") {
            let password = format!("{noise}secret{more}");
            let escaped = Address::parse(&format!("postgres://ann:{}@db/crm", encode(&password)), "url");
            assert_eq!(escaped.unwrap().config.get_password(), Some(password.as_bytes()));
            let error = Address::parse(&format!("postgres://ann:{password}@db/crm"), "url").err();
            assert!(error.is_none_or(|error| !error.to_string().contains("secret")));
        }
    }
}
