//! Puts Freshline's tables back after a migration tool has dropped them.
//!
//! Such a tool leaves the triggers, so every write to a watched table fails until the log is there again. A node
//! therefore does not wait for someone to run `install`.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use rusqlite::types::Value;
use rusqlite::{Connection, TransactionBehavior, params_from_iter};
use strum::IntoEnumIterator;

use super::object::Trigger;
use super::tables::{self, Storage, Table};
use crate::sqlite::connection::{Outcome, in_snapshot, millis, rows};

/// A copy of the rows that say what is installed.
pub(crate) struct Backup {
    lease: Duration,
    placeholders: Option<String>,
    tables: BTreeMap<Table, Vec<Vec<Value>>>,
}

impl Backup {
    /// Every table must be there.
    pub(crate) fn take(db: &Connection, lease: Duration) -> Outcome<Self> {
        let copy = |table: Table| {
            let values =
                |row: &rusqlite::Row<'_>| (0..row.as_ref().column_count()).map(|it| row.get(it)).collect();
            Ok((table, rows(db, &format!("SELECT * FROM {}", table.name()), [], values)?))
        };
        let tables = Table::DEFINITIONS.into_iter().filter(|table| *table != Table::Meta).map(copy);
        Ok(Self {
            lease,
            placeholders: tables::stored_placeholders(db)?,
            tables: tables.collect::<Outcome<_>>()?,
        })
    }

    /// Creates the missing tables with their rows, in a new epoch. Says whether there was anything to do.
    pub(crate) fn restore(&self, db: &mut Connection, pruning: &Trigger) -> Outcome<bool> {
        if in_snapshot(db, damaged)?.is_none() {
            return Ok(false);
        }
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another node may have been quicker.
        let Some(storage) = damaged(&transaction)? else { return Ok(true) };
        transaction.execute_batch(&(tables::creation(millis(self.lease)) + &pruning.replacement()))?;
        if let Some(definition) = self.placeholders.as_ref().filter(|_| !storage.has(Table::Placeholders)) {
            transaction.execute_batch(&tables::placeholders_replacement(definition))?;
        }
        transaction.execute("UPDATE _cf_freshline_meta SET epoch = random()", [])?;
        for (table, rows) in self.tables.iter().filter(|(table, _)| !storage.has(**table)) {
            for row in rows {
                let sql =
                    format!("INSERT INTO {} VALUES ({})", table.name(), vec!["?"; row.len()].join(", "));
                transaction.prepare_cached(&sql)?.execute(params_from_iter(row))?;
            }
        }
        transaction.commit()?;
        Ok(true)
    }
}

/// What is left of the tables, if some are missing while triggers still write to the log. `uninstall` leaves no
/// such trigger.
fn damaged(db: &Connection) -> Outcome<Option<Storage>> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND instr(sql, 'INTO _cf_freshline_log')";
    let storage = Storage::read(db)?;
    Ok((!storage.is_whole(db)? && db.prepare_cached(sql)?.exists([])?).then_some(storage))
}

/// What `check` says about the migration tools in use that drop every table which they do not know.
pub(crate) fn warnings(db: &Connection) -> Outcome<Vec<String>> {
    let prisma = Table::iter().map(|table| format!("{:?}", table.name())).join(", ");
    let tools = [
        (
            "alembic_version",
            "Alembic's autogenerate",
            "pass include_name=lambda name, *_: \"freshline_\" not in (name or \"\") to context.configure"
                .to_owned(),
        ),
        (
            "_prisma_migrations",
            "Prisma",
            format!(
                "add experimental: {{ externalTables: true }}, tables: {{ external: [{prisma}] }} to prisma.config.ts"
            ),
        ),
    ];
    let mut warnings = Vec::new();
    for (table, tool, exclusion) in tools {
        if db.table_exists(None, table)? {
            warnings.push(format!(
                "{tool} drops Freshline's tables, and writes then fail until a node or `freshline install` puts \
                 them back: unless you have, {exclusion}"
            ));
        }
    }
    Ok(warnings)
}
