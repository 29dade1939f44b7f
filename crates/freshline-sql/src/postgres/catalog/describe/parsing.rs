//! Has the server parse SQL as it would for some role and search path, and hand over the tree.

use freshline_core::{Error, Result};
use serde::Deserialize;

use crate::catalog::quote;
use crate::postgres::connection::{Connection, LocalSettings};

/// Makes the server write every name in full, and every constant in a form that all sessions read alike.
pub(super) const UNAMBIGUOUS: &str = "SET LOCAL search_path = ''; SET LOCAL quote_all_identifiers = on; \
    SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601; SET LOCAL extra_float_digits = 1";

/// A search path as one role resolves it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct SearchPath {
    /// Those that exist, and that the role may use.
    pub(super) schemas: Vec<String>,
    /// The roles that the node can take on, and for which `schemas` mean the same. PostgreSQL silently skips a schema
    /// that a role may not use, so any other role could find another table by the same name.
    pub(super) parsers: Vec<String>,
}

impl SearchPath {
    /// `candidates` are the roles to parse as, in the order in which to try them.
    pub(super) async fn resolve(
        connection: &Connection,
        written: &[String],
        role: &str,
        candidates: &[String],
    ) -> Result<Self> {
        let (written, candidates) = (Some(written), Some(candidates));
        let found: Option<Self> =
            connection.look_up(include_str!("path.sql"), &[&role, &written, &candidates]).await?;
        found.ok_or_else(|| {
            Error::Config(format!("there is no role {}: create it, or correct the name", quote(role)))
        })
    }

    /// The settings under which `parser` looks names up in this path.
    pub(super) fn settings_for(&self, parser: &str) -> LocalSettings {
        LocalSettings::default().with("role", parser).with_path(&self.schemas)
    }

    /// Why there are no `parsers`.
    pub(super) fn closed(&self) -> Error {
        Error::Config(format!(
            "the role in source.url may not use every schema of the search path ({}), so names could mean other \
             tables to it: GRANT USAGE on those schemas to it",
            self.schemas.join(", ")
        ))
    }
}

/// SQL, as the server has stored it in a function.
#[derive(Clone, Deserialize)]
pub(super) struct ParsedBody {
    pub(super) tree: String,
    /// The text, with every name qualified and quoted.
    body: String,
}

impl ParsedBody {
    /// Makes `sql` the body of a temporary function. It leaves the transaction with [`UNAMBIGUOUS`] settings.
    pub(super) async fn new(
        connection: &Connection,
        name: &str,
        parameters: &[String],
        sql: &str,
    ) -> Result<Self, tokio_postgres::Error> {
        let creation = format!(
            "CREATE FUNCTION pg_temp.{}({}) RETURNS void LANGUAGE sql BEGIN ATOMIC\n{sql}\n;END",
            quote(name),
            parameters.join(", ")
        );
        let client = connection.client();
        client.query_typed(&creation, &[]).await?;
        client.batch_execute(UNAMBIGUOUS).await?;
        let name = [(&name as _, tokio_postgres::types::Type::TEXT)];
        let row = client.query_typed_one(include_str!("body.sql"), &name).await?;
        Ok(Self { tree: row.try_get(0)?, body: row.try_get(1)? })
    }

    /// The body as a statement.
    pub(super) fn outline(&self) -> Option<String> {
        let body = self.body.trim();
        let atomic = || Some(body.strip_prefix("BEGIN ATOMIC")?.strip_suffix(";\nEND")?.to_owned());
        body.strip_prefix("RETURN ").map(|value| format!("SELECT {value}")).or_else(atomic)
    }
}
