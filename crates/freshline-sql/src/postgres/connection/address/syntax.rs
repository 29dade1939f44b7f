//! Splits a connection string, in either of libpq's forms, into keywords and values.
//!
//! No error here quotes the string, since a mistyped password may be anywhere in it.

use percent_encoding::percent_decode_str;

use crate::catalog::Dialect;
use crate::source_url::{dialect, has_keywords};

const MALFORMED: &str = "is not a valid URL: check its options, and percent-encode / ? # % in a password";

/// What a connection string says.
#[derive(Default)]
pub(super) struct Written {
    /// Keywords and their values. A later one replaces an earlier one.
    pub(super) pairs: Vec<(String, String)>,
    /// What looks like a keyword may be the tail of an unescaped password, so no error may name it.
    pub(super) may_leak: bool,
}

impl Written {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            _ if has_keywords(text) => Self::from_keywords(text),
            Some((scheme, rest)) if dialect(text) == Some(Dialect::Postgres) => Self::from_url(scheme, rest),
            _ => Err("must look like postgres://user:password@host:5432/database".into()),
        }
    }

    fn from_url(scheme: &str, rest: &str) -> Result<Self, String> {
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        // The last `@` ends the credentials, since people leave those in a password unescaped.
        let (credentials, place) = place.rsplit_once('@').unwrap_or(("", place));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(host_and_port).unzip();
        let mut written = Self { may_leak: query.contains('@'), ..Self::default() };
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        for (keyword, value) in
            [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)]
        {
            if !value.is_empty() {
                written.pairs.push((keyword.into(), decode(value)?));
            }
        }
        // To libpq a `+` is itself. SQLAlchemy and sqlx write it for a space, and leave these marks.
        let is_form = scheme.contains('+') || query.contains("statement-cache-capacity=");
        let mut query_hosts = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (keyword, value) = pair.split_once('=').ok_or(MALFORMED)?;
            let keyword = decode(keyword)?;
            let has_spaces =
                is_form || (keyword == "options" && (value.starts_with("-c+") || value.contains("+-")));
            let value = if has_spaces { decode(&value.replace('+', " "))? } else { decode(value)? };
            if keyword == "host" && scheme.contains('+') {
                query_hosts.push(value);
            } else {
                written.pairs.push((keyword, value));
            }
        }
        // SQLAlchemy lists several hosts as `host=one:5432&host=two:5432`.
        if !query_hosts.is_empty() {
            let (hosts, ports): (Vec<_>, Vec<_>) = query_hosts.iter().map(|host| host_and_port(host)).unzip();
            written.pairs.push(("host".into(), hosts.join(",")));
            written
                .pairs
                .extend(ports.iter().any(|port| !port.is_empty()).then(|| ("port".into(), ports.join(","))));
        }
        Ok(written)
    }

    /// Reads `host=db password='it\'s'`.
    fn from_keywords(text: &str) -> Result<Self, String> {
        let malformed = "is not a list of keyword=value: put a value that has a space in single quotes";
        let (mut written, mut rest) = (Self::default(), text);
        while !rest.is_empty() {
            let (keyword, tail) = rest.split_once('=').filter(|_| has_keywords(rest)).ok_or(malformed)?;
            let (tail, mut value) = (tail.trim_start(), String::new());
            let is_quoted = tail.starts_with('\'');
            let mut characters = tail[usize::from(is_quoted)..].chars();
            loop {
                match characters.next() {
                    Some('\\') => value.extend(characters.next()),
                    Some('\'') if is_quoted => break,
                    None if is_quoted => return Err(malformed.into()),
                    Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                    _ => break,
                }
            }
            written.may_leak |= keyword.trim() == "password" && !is_quoted;
            written.pairs.push((keyword.trim().into(), value));
            rest = characters.as_str().trim_start();
        }
        Ok(written)
    }
}

/// Splits `db:5432` or `[::1]:5432`. Either part may be empty.
fn host_and_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None if text.starts_with('/') => (text, ""),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

fn decode(text: &str) -> Result<String, String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| MALFORMED)?.into_owned())
}
