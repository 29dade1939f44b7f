//! libpq's connection parameters, gathered from the connection string, the service file and the environment.
//! Other drivers' options are turned into libpq's.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use getset::CopyGetters;

use super::syntax::Written;
use crate::catalog::quote;

/// The keywords that have their libpq meaning, each with the environment variable that gives its default.
const KEYWORDS: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

/// Each asks for a protection that the driver cannot give. To ignore one would be less safe than the user meant.
const UNSUPPORTED: &[&str] = &["require_auth", "requirepeer", "sslcrl", "sslcrldir"];

/// Options that tune another driver or its pool, or that Freshline sets for itself. None chooses which data is read.
const IGNORED: &str = "
    client_encoding gssdelegation gsslib krbsrvname max_protocol_version min_protocol_version sslcertmode
    sslcompression sslpassword
    connection_limit max_connection_lifetime max_idle_connection_lifetime pool_timeout socket_timeout
    supa workaround uselibpqcompat
    advisory_locks checkout_timeout encoding idle_timeout min_messages pool reaping_frequency reconnect timeout
    async_fallback charset command_timeout conn_health_checks conn_max_age prepare_threshold
    default_query_exec_mode pool_health_check_period pool_max_conn_idle_time pool_max_conn_lifetime pool_max_conns
    pool_min_conns binary_parameters
    idle_in_transaction_session_timeout lock_timeout query_timeout statement_timeout timezone";

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The value of each of libpq's keywords that has one.
#[derive(CopyGetters)]
pub(crate) struct Parameters {
    values: BTreeMap<&'static str, String>,
    /// Server settings from other drivers' options, as they are written in `options`.
    settings: Vec<String>,
    /// Another driver was told not to prepare statements.
    #[getset(get_copy = "pub(super)")]
    is_pooled: bool,
    home: Option<PathBuf>,
}

impl Parameters {
    /// An error completes the sentence "source.url …".
    pub(super) fn gather(text: &str, environment: Environment<'_>) -> Result<Self, String> {
        let home = environment("HOME").map(PathBuf::from);
        let mut parameters = Self { values: BTreeMap::new(), settings: Vec::new(), is_pooled: false, home };
        let Written { pairs, may_leak } = Written::parse(text)?;
        for (keyword, value) in pairs {
            if !parameters.set(&keyword, &value) {
                let name = if may_leak { String::new() } else { format!(", {keyword}") };
                return Err(format!(
                    "has an unknown option{name}: remove it, and percent-encode / ? # % in a password"
                ));
            }
        }
        if let Some(service) =
            parameters.get("service").map(String::from).or_else(|| environment("PGSERVICE"))
        {
            parameters.add_service(&service, environment)?;
        }
        for (keyword, variable) in KEYWORDS.iter().filter(|(_, variable)| !variable.is_empty()) {
            if let Some(value) = environment(variable) {
                parameters.values.entry(keyword).or_insert(value);
            }
        }
        // To Prisma, `sslcert` is the certificate to trust. To libpq it means nothing without a key.
        if parameters.file("sslkey", ".postgresql/postgresql.key").is_none()
            && parameters.get("sslrootcert").is_none()
            && let Some(root) = parameters.values.remove("sslcert")
        {
            parameters.values.insert("sslrootcert", root);
        }
        // Prisma's `sslaccept=strict` checks the certificate and its name.
        if parameters.values.remove("sslaccept").is_some() && parameters.get("sslmode") != Some("disable") {
            parameters.values.insert("sslmode", "verify-full".into());
        }
        let needs_kerberos = (parameters.get("gssencmode") == Some("require")).then_some(&"gssencmode");
        match UNSUPPORTED.iter().find(|keyword| parameters.get(keyword).is_some()).or(needs_kerberos) {
            Some(keyword) => Err(format!(
                "asks for {keyword}, which Freshline cannot enforce: set it to nothing, and rely on sslmode=verify-full"
            )),
            None => Ok(parameters),
        }
    }

    /// As in libpq, an empty value is no value.
    pub(crate) fn get(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The file that `keyword` names, or else `default` in the home folder, if that exists.
    pub(crate) fn file(&self, keyword: &str, default: &str) -> Option<Cow<'_, str>> {
        let at_home = || self.home.as_ref().map(|home| home.join(default)).filter(|path| path.exists());
        self.get(keyword).map(Cow::from).or_else(|| Some(at_home()?.to_string_lossy().into_owned().into()))
    }

    /// The server settings to start each session with.
    pub(super) fn options(&self) -> Option<String> {
        let all: Vec<_> =
            self.get("options").into_iter().chain(self.settings.iter().map(String::as_str)).collect();
        (!all.is_empty()).then(|| all.join(" "))
    }

    /// Takes one option in any driver's spelling. Says whether it is a known one.
    fn set(&mut self, written: &str, value: &str) -> bool {
        let (name, word) = (written.to_ascii_lowercase(), value.to_ascii_lowercase());
        let is_no = matches!(&*word, "0" | "false");
        match &*name {
            "ssl" | "requiressl" if matches!(&*word, "1" | "true") => self.put("sslmode", "require"),
            "ssl" | "requiressl" if is_no => self.put("sslmode", "prefer"),
            "ssl" | "ssl-mode" => self.put("sslmode", value),
            "ssl-root-cert" | "ssl-ca" => self.put("sslrootcert", value),
            "ssl-cert" => self.put("sslcert", value),
            "ssl-key" => self.put("sslkey", value),
            "database" => self.put("dbname", value),
            "sslaccept" if word == "strict" => self.put("sslaccept", value),
            "sslaccept" => return word == "accept_invalid_certs",
            "pgbouncer" => self.is_pooled |= !is_no,
            "statement-cache-capacity"
            | "statement_cache_size"
            | "prepared_statement_cache_size"
            | "prepared_statements" => self.is_pooled |= is_no,
            // Prisma writes this into every URL. It is the server's default too, and a pooler may refuse `options`.
            "schema" if value == "public" => {}
            "schema" => self.add_setting("search_path", &quote(value)),
            "search_path" | "schema_search_path" | "currentschema" => self.add_setting("search_path", value),
            name if let Some(setting) =
                name.strip_prefix("options[").and_then(|rest| rest.strip_suffix(']')) =>
            {
                self.add_setting(setting, value)
            }
            name if let Some((keyword, _)) = KEYWORDS.iter().find(|(keyword, _)| *keyword == name) => {
                self.put(keyword, value)
            }
            name => return IGNORED.split_whitespace().any(|ignored| ignored == name),
        }
        true
    }

    fn put(&mut self, keyword: &'static str, value: &str) {
        self.values.insert(keyword, value.into());
    }

    fn add_setting(&mut self, name: &str, value: &str) {
        self.settings.push(format!("-c {name}={}", value.replace('\\', r"\\").replace(' ', r"\ ")));
    }

    /// Adds what the connection string leaves out from a section of `pg_service.conf`.
    fn add_service(&mut self, service: &str, environment: Environment<'_>) -> Result<(), String> {
        let own = environment("PGSERVICEFILE")
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join(".pg_service.conf")));
        let system = environment("PGSYSCONFDIR").map(|folder| Path::new(&folder).join("pg_service.conf"));
        let heading = format!("[{service}]");
        for text in own.into_iter().chain(system).flat_map(std::fs::read_to_string) {
            let mut lines = text.lines().map(str::trim);
            if lines.any(|line| line == heading) {
                for (name, value) in
                    lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='))
                {
                    if let Some((keyword, _)) = KEYWORDS.iter().find(|(keyword, _)| *keyword == name.trim()) {
                        self.values.entry(keyword).or_insert_with(|| value.trim().into());
                    }
                }
                return Ok(());
            }
        }
        Err(format!("names the service {service:?}, which is not in ~/.pg_service.conf or PGSERVICEFILE"))
    }
}
