//! Lets a transaction take on a read's role and settings. They end with it, or with its savepoint.

use std::collections::BTreeSet;

use freshline_core::Identity;
use futures_util::FutureExt;
use tokio_postgres::types::Type;

use super::session::{Session, pinned_path, schemas};
use super::socket::{Connection, Request};

/// Settings for the rest of a transaction, in the order in which they are set.
#[derive(Default)]
pub(crate) struct LocalSettings {
    names: Vec<String>,
    values: Vec<String>,
}

impl LocalSettings {
    /// The role comes first, so that the identity can set only what its role may.
    pub(crate) fn of(identity: &Identity, session: &Session) -> Self {
        let mut all = identity.role().into_iter().fold(Self::default(), |all, role| all.with("role", role));
        for (name, value) in identity.settings() {
            all = match name.as_str() {
                "search_path" => all.with_path(&schemas(value, identity.role().unwrap_or(session.role()))),
                _ => all.with(name, value),
            };
        }
        all
    }

    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        self.names.push(name.to_owned());
        self.values.push(value.to_owned());
        self
    }

    pub(crate) fn with_path(self, schemas: &[String]) -> Self {
        self.with("search_path", &pinned_path(schemas))
    }

    /// The statement that sets them.
    pub(crate) fn apply(self, connection: &Connection) -> Request<'_> {
        let applying = async move {
            let arguments = [(&self.names as _, Type::TEXT_ARRAY), (&self.values as _, Type::TEXT_ARRAY)];
            connection.query_in_turn(include_str!("identity.sql"), &arguments).await
        };
        applying.boxed()
    }
}

/// The type to declare for a parameter. The server infers it, unless the parameter is among those that only give a
/// setting, which the statement does not mention.
pub(crate) fn parameter_type(index: usize, unused: &[usize]) -> Type {
    if unused.contains(&index) { Type::TEXT } else { Type::UNKNOWN }
}

/// Whether this is a setting that applications make up, such as `app.person`.
pub(crate) fn is_custom(setting: &str) -> bool {
    setting.contains('.')
}

/// The custom settings that an identity gives.
///
/// Once any transaction has set one, its session reads it as empty and no longer as NULL, even after a rollback. A
/// session is therefore only lent to an identity that gives each of the custom settings that it has ever had.
pub(super) fn custom_settings(identity: &Identity) -> BTreeSet<String> {
    identity.settings().keys().filter(|name| is_custom(name)).cloned().collect()
}
