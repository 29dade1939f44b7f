//! Who may do what.

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use freshline::{Secret, ServerConfig};
use subtle::ConstantTimeEq;

/// Each role may do all that the one before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// Health checks, and the page's own files.
    Anyone,
    /// Reads, fills, settles, tokens and metrics.
    Reader,
    /// Invalidation, and reports that show keys.
    Admin,
}

/// The tokens that callers must present.
#[derive(Clone)]
pub(super) struct Access {
    reader: Option<String>,
    admin: Option<String>,
}

impl Access {
    /// Refuses tokens that would leave one of `addresses` open to the network.
    pub(super) fn new(
        config: &ServerConfig,
        addresses: impl IntoIterator<Item = SocketAddr>,
    ) -> Result<Self> {
        let (reader, admin) = (check("token", &config.token)?, check("admin_token", &config.admin_token)?);
        let exposed = addresses.into_iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let (Some(address), None) = (exposed, &reader) {
            bail!(
                "[server] listens on {address}, which is not loopback, and has no token: \
                 add token = \"${{FRESHLINE_TOKEN}}\", or listen on 127.0.0.1"
            );
        }
        Ok(Self { reader, admin })
    }

    /// Whether a caller with no token can read.
    pub(super) fn is_open(&self) -> bool {
        self.reader.is_none()
    }

    /// The role of a caller who presents `secret`, which is empty for none.
    pub(super) fn role(&self, secret: &[u8]) -> Role {
        let is =
            |token: &Option<String>| token.as_ref().map(|token| bool::from(token.as_bytes().ct_eq(secret)));
        match (is(&self.reader), is(&self.admin)) {
            (_, Some(true)) | (Some(true) | None, None) => Role::Admin,
            (Some(true) | None, Some(false)) => Role::Reader,
            (Some(false), _) => Role::Anyone,
        }
    }
}

fn check(setting: &str, token: &Option<Secret>) -> Result<Option<String>> {
    let Some(token) = token.as_ref().map(|token| token.expose_secret().trim()) else { return Ok(None) };
    ensure!(
        (1..=1024).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "[server] {setting} must be 1 to 1024 ASCII characters with no spaces: `openssl rand -hex 32` makes one"
    );
    Ok(Some(token.to_owned()))
}
