//! Freshline's own tables in the application's file: which are there, and how they are made and kept.
//!
//! SQLite has no schemas to hide them in. Their names begin with `_cf_` because Drizzle Kit leaves such tables
//! alone. The only prefix that Alembic skips is `sqlite_`, which will not do: `.dump` omits those tables but not
//! the triggers that write to them, so every write to a restored backup would fail.

use std::collections::BTreeSet;
use std::time::Duration;

use freshline_core::backend::Columns;
use itertools::Itertools;
use rusqlite::{Connection, OptionalExtension};
use strum::{Display, EnumIter, IntoEnumIterator};

use super::entry::{FORMAT, Kind};
use super::object::Trigger;
use crate::catalog::quote;
use crate::sqlite::connection::{Outcome, check_format, rows};

/// SQLite's default limit for one table.
const MOST_COLUMNS: usize = 2000;
const PREFIX: &str = "_cf_freshline_";
/// The prefix in format 1, whose tables had the same columns.
const FORMAT_1_PREFIX: &str = "freshline_";

/// One of Freshline's tables. It is displayed as its name without the prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Table {
    Log,
    Meta,
    Namespaces,
    /// See [`log_statement`](super::log_statement).
    Placeholders,
    Records,
    Subscribers,
    Watches,
}

impl Table {
    const OF_FORMAT_1: [Self; 6] =
        [Self::Log, Self::Meta, Self::Namespaces, Self::Records, Self::Subscribers, Self::Watches];
    /// The tables that say what is installed.
    pub(crate) const DEFINITIONS: [Self; 4] =
        [Self::Meta, Self::Namespaces, Self::Subscribers, Self::Watches];

    pub(crate) fn name(self) -> String {
        format!("{PREFIX}{self}")
    }

    fn format_1_name(self) -> String {
        format!("{FORMAT_1_PREFIX}{self}")
    }

    /// The trigger that keeps rows when a test suite deletes from every table. Of the log it keeps only the newest,
    /// so that ids never start again and a node can tell that rows are gone.
    fn keep_trigger(self) -> Trigger {
        let (name, table) = (format!("freshline_keep_{self}"), self.name());
        let when = if self == Self::Log {
            format!("WHEN old.id = (SELECT max(id) FROM {table})\n")
        } else {
            String::new()
        };
        let sql =
            format!("CREATE TRIGGER {name} BEFORE DELETE ON {table}\n{when}BEGIN SELECT RAISE(IGNORE); END");
        Trigger { name, sql }
    }

    /// The statements that delete the rows of a [definition](Self::DEFINITIONS) which meet `condition`.
    pub(crate) fn deletion(self, condition: &str) -> String {
        let keep_trigger = self.keep_trigger();
        format!(
            "{}DELETE FROM {} WHERE {condition};\n{};\n",
            keep_trigger.removal(),
            self.name(),
            keep_trigger.sql
        )
    }
}

/// Which of Freshline's tables a file has.
pub(crate) struct Storage {
    present: BTreeSet<Table>,
    has_format_1: bool,
}

impl Storage {
    pub(crate) fn read(db: &Connection) -> Outcome<Self> {
        let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '*freshline_*'";
        let names: Vec<String> = rows(db, sql, [], |row| row.get(0))?;
        Ok(Self {
            present: Table::iter().filter(|table| names.contains(&table.name())).collect(),
            has_format_1: Table::OF_FORMAT_1.iter().all(|table| names.contains(&table.format_1_name())),
        })
    }

    pub(crate) fn has(&self, table: Table) -> bool {
        self.present.contains(&table)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.present.is_empty() && !self.has_format_1
    }

    /// The name under which a table can be read before `install` has upgraded it, if it is there at all.
    pub(crate) fn readable(&self, table: Table) -> Option<String> {
        if self.has(table) { Some(table.name()) } else { self.has_format_1.then(|| table.format_1_name()) }
    }

    pub(crate) fn owns(&self, name: &str) -> bool {
        let is_format_1 = || Table::OF_FORMAT_1.iter().any(|table| table.format_1_name() == name);
        name.starts_with(PREFIX) || (self.has_format_1 && is_format_1())
    }

    /// The stored lease, unless a table or its contents are missing, as after a dump of the schema alone.
    pub(crate) fn lease(&self, db: &Connection) -> Outcome<Option<Duration>> {
        let Some(meta) = self.readable(Table::Meta) else { return Ok(None) };
        let row = db.query_row(&format!("SELECT format, lease_ms FROM {meta}"), [], |row| row.try_into());
        let Some((format, lease)): Option<(i64, u32)> = row.optional()? else { return Ok(None) };
        check_format(format, FORMAT)?;
        Ok(Some(Duration::from_millis(lease.into())))
    }

    /// Whether nodes can follow the log: every table is there, in today's format, and the log has a row.
    pub(crate) fn is_whole(&self, db: &Connection) -> Outcome<bool> {
        let sql = "SELECT 1 FROM _cf_freshline_meta, _cf_freshline_placeholders, _cf_freshline_log";
        Ok(self.present.len() == Table::iter().len() && db.prepare_cached(sql)?.exists([])?)
    }

    /// The statements that copy format 1's rows to today's tables and drop its own, if the file has them.
    pub(crate) fn upgrade(&self) -> Option<String> {
        let removal =
            Table::OF_FORMAT_1.map(|table| format!("DROP TABLE {};\n", table.format_1_name())).concat();
        // The rows are copied before the log has its filter, which would leave holes in it.
        self.has_format_1
            .then(|| format!("{}{}{removal}{}", tables(), include_str!("upgrade.sql"), trigger_creation()))
    }
}

/// The statements that create whatever is missing of the tables, and begin the log.
pub(crate) fn creation(lease_ms: i64) -> String {
    format!(
        "{}{}INSERT OR IGNORE INTO _cf_freshline_meta VALUES (1, {FORMAT}, random(), {lease_ms});\n\
         INSERT INTO _cf_freshline_log (kind, relation, mask) VALUES ({}, '', 0);\n",
        tables(),
        trigger_creation(),
        Kind::Start as u8
    )
}

/// The definition of a table of placeholders with these columns, or with as many as SQLite allows.
pub(crate) fn placeholders<'a>(columns: impl Iterator<Item = &'a str>) -> String {
    let names: BTreeSet<_> = columns.chain(["one"]).map(|name| quote(&name.to_ascii_lowercase())).collect();

    format!("CREATE TABLE {} ({})", Table::Placeholders.name(), names.iter().take(MOST_COLUMNS).join(", "))
}

/// The statements that put a table of [`placeholders`] in place of the present one.
pub(crate) fn placeholders_replacement(definition: &str) -> String {
    let (table, keep_trigger) =
        (Table::Placeholders.name(), Table::Placeholders.keep_trigger().replacement());
    format!(
        "DROP TABLE IF EXISTS {table};\n{definition};\nINSERT INTO {table} DEFAULT VALUES;\n{keep_trigger}"
    )
}

/// The definition of the present table of [`placeholders`].
pub(crate) fn stored_placeholders(db: &Connection) -> Outcome<Option<String>> {
    let sql = "SELECT sql FROM sqlite_schema WHERE name = ?1";
    Ok(db.query_row(sql, [Table::Placeholders.name()], |row| row.get(0)).optional()?)
}

pub(crate) fn removal() -> String {
    Table::iter().map(|table| format!("DROP TABLE IF EXISTS {};\n", table.name())).collect()
}

/// The triggers that [keep](Table::keep_trigger) the tables' rows, and the log's filter. That leaves out an update that
/// changed no logged column, and a search for a displaced row that found none.
pub(crate) fn own_triggers() -> impl Iterator<Item = Trigger> {
    let sql =
        include_str!("filter.sql").trim_end().replace("{displaced}", &(Kind::Displaced as u8).to_string());
    let filter = Trigger { name: "freshline_log_filter".into(), sql };
    Table::DEFINITIONS
        .into_iter()
        .chain([Table::Log, Table::Placeholders])
        .map(Table::keep_trigger)
        .chain([filter])
}

fn tables() -> String {
    include_str!("tables.sql").replace("{all_columns}", &Columns::DATA.bits().to_string())
}

fn trigger_creation() -> String {
    own_triggers().map(|trigger| trigger.replacement()).collect()
}
