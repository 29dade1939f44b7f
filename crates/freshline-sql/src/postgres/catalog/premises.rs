//! Reads what the premises of plans are now.

use freshline_core::Result;

use crate::postgres::connection::Connection;
use crate::query::{Premise, Premises};

/// Reads all of them in one snapshot. A transaction must be open.
pub(super) async fn read_premises<'a>(
    connection: &Connection,
    premises: impl Iterator<Item = &'a Premise> + Clone,
) -> Result<Premises> {
    let (mut kinds, mut names, mut schemas) = (Vec::new(), Vec::new(), Vec::new());
    for premise in premises.clone() {
        let (kind, name, schema) = match premise {
            Premise::Role(name) => ("role", name, ""),
            Premise::Schema(name) => ("schema", name, ""),
            Premise::Rival { schema, name } => ("rival", name, schema.as_str()),
            Premise::Default(name) => ("default", name, ""),
        };
        kinds.push(kind.to_owned());
        names.push(name.clone());
        schemas.push(schema.to_owned());
    }
    if kinds.is_empty() {
        return Ok(Premises::new());
    }
    let found: Vec<i64> =
        connection.look_up(include_str!("premises.sql"), &[&kinds, &names, &schemas]).await?;
    Ok(premises.cloned().zip(found).collect())
}
