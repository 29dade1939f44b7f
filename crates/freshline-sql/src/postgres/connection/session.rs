//! The role, search path and settings under which all of a node's statements run.
//!
//! They are read once, when the node starts. From then on a name means the same object on every connection,
//! even if the database's defaults are altered or a pooler hands out a session that others have changed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use freshline_core::{Error, Result};
use getset::Getters;
use itertools::Itertools;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::address::Address;
use super::errors;
use super::socket::Connection;
use super::text::{split_escaped, string};
use crate::catalog::{quote, split_unquoted};

const OLDEST_SERVER: u32 = 15;
const LONGEST_LOCK_WAIT_MILLIS: u64 = 500;

/// The settings that are the same for every database.
const FIXED: [(&str, &str); 10] = [
    ("client_encoding", "UTF8"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "iso_8601"),
    ("extra_float_digits", "1"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    ("transform_null_equals", "off"),
    ("quote_all_identifiers", "off"),
    // A node that freezes in mid-transaction must not keep its locks.
    ("idle_in_transaction_session_timeout", "15s"),
];

/// What `defaults.sql` gives.
#[derive(Deserialize)]
struct Defaults {
    version: u32,
    is_windows: bool,
    login: String,
    database: String,
    /// In milliseconds.
    deadlock_timeout: u64,
    settings: BTreeMap<String, String>,
    trigram_settings: BTreeMap<String, String>,
    usable_schemas: Vec<String>,
}

#[derive(Getters)]
pub(crate) struct Session {
    /// See [`Source::identity`](freshline_core::backend::Source::identity).
    #[getset(get = "pub(crate)")]
    identity: String,
    #[getset(get = "pub(crate)")]
    role: String,
    /// The search path, without temporary tables.
    #[getset(get = "pub(crate)")]
    schemas: Vec<String>,
    /// The statement that pins a session of our own. It gives the server's start time.
    #[getset(get = "pub(crate)")]
    pin_session: String,
    /// The same for the open transaction only.
    #[getset(get = "pub(crate)")]
    pin_transaction: String,
    /// A hash of the primary's start time, as last seen.
    incarnation: AtomicU64,
}

impl Session {
    /// Reads the defaults of the role that `connection` has logged in as.
    pub(crate) async fn discover(connection: &Connection, address: &Address) -> Result<Self> {
        let text = connection.last_value(include_str!("defaults.sql")).await.map_err(errors::own)?;
        let defaults: Defaults = serde_json::from_str(&text).map_err(Error::load)?;
        let Defaults { version, database, mut settings, .. } = defaults;
        if version < OLDEST_SERVER {
            return Err(Error::Config(format!(
                "this is PostgreSQL {version}: Freshline needs {OLDEST_SERVER} or later"
            )));
        }
        settings.extend(defaults.trigram_settings);
        // A pooler applies the URL's options with SET, so they are not among the session's defaults.
        for (name, value) in options(address.config.get_options().unwrap_or_default()) {
            if settings.contains_key(&name) || name.contains('.') {
                settings.insert(name, value);
            }
        }
        let role = settings.get("role").filter(|role| *role != "none").unwrap_or(&defaults.login).clone();
        settings
            .entry("search_path".into())
            .and_modify(|path| *path = search_path(path, &role, &defaults.usable_schemas));
        let schemas = settings.get("search_path").map(|path| schemas(path, &role)).unwrap_or_default();
        let identity = format!("{database} {} {:016x}", quote(&role), xxh3_64(values(&settings).as_bytes()));

        settings.extend(FIXED.map(|(name, value)| (name.into(), value.into())));
        // PostgreSQL aborts whoever finds itself in a cycle after waiting for `deadlock_timeout`. If our
        // statements always give up sooner than that, it is never the application's.
        let lock_timeout = (defaults.deadlock_timeout / 2).clamp(1, LONGEST_LOCK_WAIT_MILLIS);
        settings.insert("lock_timeout".into(), format!("{lock_timeout}ms"));
        if !defaults.is_windows {
            // A statement then stops when its client has gone.
            settings.insert("client_connection_check_interval".into(), "200ms".into());
        }
        let pin = |local: &str| {
            include_str!("pin.sql").replace("{local}", local).replace("{settings}", &values(&settings))
        };
        let (pin_session, pin_transaction) = (pin("false"), pin("true"));
        Ok(Self { identity, role, schemas, pin_session, pin_transaction, incarnation: AtomicU64::default() })
    }

    /// Tells the primary from its physical copies, which have its system identifier.
    pub(crate) fn incarnation(&self) -> u64 {
        self.incarnation.load(Ordering::Acquire)
    }

    pub(crate) fn note_start_time(&self, start_time: &str) {
        self.incarnation.store(xxh3_64(start_time.as_bytes()), Ordering::Release);
    }
}

/// The rows of a VALUES list.
fn values(settings: &BTreeMap<String, String>) -> String {
    settings.iter().map(|(name, value)| format!("({}, {})", string(name), string(value))).join(", ")
}

/// The settings in a start-up packet's `options`, such as `-c search_path=a,\ b --role=web`.
fn options(text: &str) -> BTreeMap<String, String> {
    let setting = |word: &String| {
        let assignment = word.strip_prefix("--").or_else(|| word.strip_prefix("-c")).unwrap_or(word);
        let (name, value) = assignment.split_once('=')?;
        Some((name.to_ascii_lowercase().replace('-', "_"), value.to_owned()))
    };
    split_escaped(text, |character| character.is_ascii_whitespace()).iter().filter_map(setting).collect()
}

/// The schemas of a search path, with `$user` spelled out, and without Freshline's own and temporary ones.
pub(crate) fn schemas(path: &str, role: &str) -> Vec<String> {
    let unquoted = |name: &str| match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(name) => name.replace("\"\"", "\""),
        None => name.to_ascii_lowercase(),
    };
    let schemas = split_unquoted(path, ',', '"').map(|name| unquoted(name.trim()));
    let schemas = schemas.map(|name| if name == "$user" { role.to_owned() } else { name });
    schemas
        .filter(|name| !matches!(name.as_str(), "" | "freshline") && !name.starts_with("pg_temp"))
        .collect()
}

/// The search path of these schemas, with temporary tables last. They come first otherwise, and a pooled session may
/// hold another client's.
pub(super) fn pinned_path(schemas: &[String]) -> String {
    schemas.iter().map(|name| quote(name)).chain(["pg_temp".into()]).join(", ")
}

/// The node's own search path.
fn search_path(path: &str, role: &str, usable: &[String]) -> String {
    let mut kept = schemas(path, role);
    // If `pg_temp` were the first usable schema, asking for the path would try to create it.
    if !kept.iter().any(|name| usable.contains(name)) {
        kept.insert(0, "pg_catalog".into());
    }
    pinned_path(&kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_path_names_the_role_and_ends_with_temporary_tables() {
        let search_path = |path, role| search_path(path, role, &["public".into(), "crm".into()]);
        assert_eq!(search_path(r#""$user", public"#, "Ann"), r#""Ann", "public", pg_temp"#);
        assert_eq!(search_path(r#""$user", public"#, "freshline"), r#""public", pg_temp"#);
        assert_eq!(search_path(r#"pg_temp,CRM ,"a,""B""#, "ann"), r#""crm", "a,""B", pg_temp"#);
        assert_eq!(search_path(r#""""#, "ann"), r#""pg_catalog", pg_temp"#);
    }

    #[test]
    fn options_are_read_in_each_spelling() {
        let read = options(r"-c search_path=a,\ b -cRole=web --row-security=off");
        let expected = [("search_path", "a, b"), ("role", "web"), ("row_security", "off")];
        assert_eq!(read, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
    }
}
