//! Asks the catalog which policies apply when a role selects from a table. The node need not be able to take on
//! that role.

use freshline_core::Result;
use serde::Deserialize;

use super::objects::dropped;
use crate::postgres::connection::Connection;

/// What one role sees of one table.
#[derive(Deserialize)]
pub(super) struct Visibility {
    /// It may name the table, and select some column.
    pub(super) is_readable: bool,
    /// `None` means that row security does not apply to it.
    policies: Option<Vec<Policy>>,
}

#[derive(Deserialize)]
pub(super) struct Policy {
    pub(super) name: String,
    is_permissive: bool,
    /// The parse tree of its USING expression.
    pub(super) tree: String,
    outline: String,
}

impl Visibility {
    pub(super) async fn read(connection: &Connection, table: u32, role: &str) -> Result<Self> {
        let found: Option<Self> =
            connection.look_up(include_str!("policies.sql"), &[&i64::from(table), &role]).await?;
        let mut visibility = found.ok_or_else(dropped)?;
        // Without a permissive policy no row is shown, and the restrictive ones are never evaluated.
        if !visibility.policies().iter().any(|it| it.is_permissive) {
            visibility.policies.iter_mut().for_each(Vec::clear);
        }
        Ok(visibility)
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.policies.is_some()
    }

    pub(super) fn policies(&self) -> &[Policy] {
        self.policies.as_deref().unwrap_or_default()
    }

    /// What a row must meet to be shown: any permissive policy, and every restrictive one.
    pub(super) fn condition(&self) -> Option<String> {
        let (any, every): (Vec<_>, Vec<_>) = self.policies.as_ref()?.iter().partition(|it| it.is_permissive);
        let terms =
            |policies: Vec<&Policy>| Vec::from_iter(policies.iter().map(|it| format!("({})", it.outline)));
        let any = if any.is_empty() { "false".into() } else { format!("({})", terms(any).join(" OR ")) };
        Some([vec![any], terms(every)].concat().join(" AND "))
    }
}
