//! The steps of a migration, and the SQL that runs them without harming the application's transactions.

use crate::postgres::connection::{dollar_quoted, fill, string};
use crate::postgres::storage::{Edit, jsonb};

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

impl Step {
    /// A step that only changes the manifest.
    pub(super) fn editing(change: String, edits: Vec<Edit>) -> Self {
        Self { change, edits, ..Self::default() }
    }

    /// A step that only runs statements.
    pub(super) fn running(change: &str, sql: String) -> Self {
        Self { change: change.into(), sql, ..Self::default() }
    }
}

/// Which databases some steps are meant for.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The one that was looked at, as long as its manifest has this hash.
    Seen { manifest_hash: Option<i64> },
    /// Any with the same application tables, whatever it has installed.
    Any,
}

/// One statement that runs `steps` together. If it cannot get all their locks, it commits them one by one.
pub(super) fn statement(steps: &[Step], target: Target) -> String {
    let for_each_step = |name: fn(&Step) -> Option<&str>| {
        let names = steps.iter().map(|step| name(step).map_or("NULL".into(), string));
        format!("ARRAY[{}]", Vec::from_iter(names).join(", "))
    };
    let with_sql = steps.iter().zip(1..).filter(|(step, _)| !step.sql.is_empty());
    let mut statements: Vec<_> = with_sql
        .map(|(step, number)| format!("IF step IN (0, {number}) THEN\n{}\nEND IF;", step.sql))
        .collect();
    let takes_locks = !statements.is_empty();
    if steps.iter().any(|step| !step.edits.is_empty()) {
        // One call, since each rewrites the whole manifest while the locks are held.
        let edits = jsonb(&Vec::from_iter(steps.iter().map(|step| &step.edits)));
        statements.push(format!(
            "PERFORM freshline.store(jsonb_path_query_array(CASE step WHEN 0 THEN edits ELSE edits->(step - 1) END, '$[*][*]'))\n\
             FROM (SELECT {edits}) of_each_step (edits);"
        ));
    }
    let block = fill(include_str!("patiently.sql"), |hole| match (hole, target) {
        ("count", _) => steps.len().to_string(),
        ("tables", _) => for_each_step(|step| step.table.as_deref()),
        ("dropped", _) => for_each_step(|step| step.dropped.as_deref()),
        ("statements", _) => statements.join("\n\n"),
        ("takes_locks", _) => takes_locks.to_string(),
        (_, Target::Seen { manifest_hash: Some(hash) }) => format!("manifest_hash IS DISTINCT FROM {hash}"),
        (_, Target::Seen { manifest_hash: None }) => "manifest_hash IS NOT NULL".into(),
        (_, Target::Any) => "false".into(),
    });
    format!("DO {};", dollar_quoted(&block, "freshline"))
}
