//! Subscribers' and consumers' URLs.

use url::Url;

use crate::template::{Place, Template};

/// Splits `nats://host/subject`. Any other scheme gives `None`.
pub(crate) fn split_nats(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let subject = rest.find('/').map_or(url.len(), |slash| url.len() - rest.len() + slash);
    let (server, subject) = url.split_at(subject);
    let is_nats = ["nats", "tls"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    is_nats.then(|| (server, subject.strip_prefix('/').unwrap_or(subject)))
}

/// The error never repeats the URL, which may hold a secret.
pub(crate) fn parse_url(url: &str) -> Result<Url, String> {
    let url = Url::parse(url).map_err(|cause| format!("is not a URL ({cause})"))?;
    if url.has_host() { Ok(url) } else { Err("has no host".into()) }
}

/// The template of a URL, or of the subject in a NATS URL.
pub(crate) fn target(url: &str) -> Result<Template, String> {
    let (scheme, rest) = url.split_once("://").ok_or("has no scheme, such as http://")?;
    if rest.split(['/', '?']).next().is_some_and(|host| host.is_empty() || host.contains('{')) {
        return Err("must name its host, with no placeholder in it".into());
    }
    if url.contains(['#', '\\']) || url.contains(char::is_whitespace) && !url.contains("{{") {
        return Err("has a `#`, a `\\` or a space: percent-encode it".into());
    }
    // `{id}` would be sent as it is, and a purge API would gladly acknowledge it.
    if url.replace("{{", "").contains('{') {
        return Err("has a single `{`: write a placeholder with two braces, or percent-encode it".into());
    }
    match split_nats(url) {
        Some((server, subject)) => parse_url(server).and_then(|_| Template::parse(subject, Place::Subject)),
        None if ["http", "https"].contains(&scheme.to_lowercase().as_str()) => {
            Template::parse(url, Place::Url)
        }
        None => Err("must start with http://, https://, nats:// or tls://".into()),
    }
}
