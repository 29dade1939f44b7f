//! libpq's `.pgpass`.

use std::path::Path;

use crate::postgres::connection::text::split_escaped;

/// Who logs in where.
pub(super) struct Login<'a> {
    /// Each name under which the file may list the server.
    pub(super) hosts: &'a [&'a str],
    pub(super) port: u16,
    pub(super) database: &'a str,
    pub(super) user: &'a str,
}

/// The password on the first line that matches. A line is `host:port:database:user:password`, and `*` matches anything.
pub(super) fn find(path: &Path, login: &Login<'_>) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o077 != 0 {
        tracing::warn!("ignoring {}, which other users may read: run chmod 600 on it", path.display());
        return None;
    }
    let (text, port) = (std::fs::read_to_string(path).ok()?, login.port.to_string());
    let wanted = [login.hosts, &[&port], &[login.database], &[login.user]];
    let mut lines =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| split_escaped(line, |it| it == ':'));
    let is_match = |line: &Vec<String>| {
        line.len() > wanted.len()
            && line.iter().zip(wanted).all(|(field, any)| field == "*" || any.contains(&&**field))
    };
    lines.find(is_match).map(|mut line| line.swap_remove(wanted.len()))
}
