//! The steps of a migration, and the SQL that runs them without harming the application's transactions.

use super::layout::jsonb;
use super::manifest::Edit;
use crate::postgres::string;
use crate::postgres::trigger::dollar_quoted;

/// One change. The database is in a sound state before it and after it.
#[derive(Default)]
pub(super) struct Step {
    /// What to tell the user.
    pub(super) change: String,
    /// The table, as SQL, whose trigger it writes. No write to it or a descendant may be open meanwhile.
    pub(super) table: Option<String>,
    /// The name of the triggers that it drops.
    pub(super) dropped: Option<String>,
    /// Statements of PL/pgSQL.
    pub(super) sql: String,
    pub(super) edits: Vec<Edit>,
}

/// Which databases some steps are meant for.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The one that was looked at, as long as its manifest has this hash.
    Seen { manifest_hash: Option<i64> },
    /// Any with the same application tables, whatever it has installed.
    Any,
}

/// One statement that runs all of `steps` or none, whether or not it is run in a transaction.
pub(super) fn statement(steps: &[Step], target: Target) -> String {
    let array = |names: Vec<&String>| {
        format!("ARRAY[{}]", Vec::from_iter(names.iter().map(|it| string(it))).join(", "))
    };
    let mut statements: Vec<_> =
        steps.iter().map(|step| step.sql.clone()).filter(|sql| !sql.is_empty()).collect();
    let takes_locks = !statements.is_empty();
    let edits: Vec<_> = steps.iter().flat_map(|step| &step.edits).collect();
    if !edits.is_empty() {
        statements.push(format!("PERFORM freshline.store({});", jsonb(&edits)));
    }
    let block = fill(include_str!("../sql/patiently.sql"), |hole| match (hole, target) {
        ("tables", _) => array(steps.iter().filter_map(|step| step.table.as_ref()).collect()),
        ("dropped", _) => array(steps.iter().filter_map(|step| step.dropped.as_ref()).collect()),
        ("statements", _) => statements.join("\n\n"),
        ("takes_locks", _) => takes_locks.to_string(),
        (_, Target::Seen { manifest_hash: Some(hash) }) => format!("manifest_hash IS DISTINCT FROM {hash}"),
        (_, Target::Seen { manifest_hash: None }) => "manifest_hash IS NOT NULL".into(),
        (_, Target::Any) => "false".into(),
    });
    format!("DO {};", dollar_quoted(&block, "freshline"))
}

/// Fills each `@hole@` of a template in one pass, so that what is filled in stays as it is.
pub(super) fn fill(template: &str, value: impl Fn(&str) -> String) -> String {
    let pieces = template.split('@').enumerate();
    pieces.map(|(index, piece)| if index % 2 == 0 { piece.to_owned() } else { value(piece) }).collect()
}
