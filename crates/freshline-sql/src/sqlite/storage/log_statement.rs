//! The statement with which a trigger adds a row to the log, written so that it outlives any of its columns.
//!
//! SQLite refuses to drop a column that a trigger needs. But it looks a name up from the innermost query outward,
//! and finds a trigger's `old` and `new` in the innermost. So each expression stands in a subquery, inside a query
//! on a table of placeholders, which has one row and a column of the same name for each that triggers read:
//!
//! ```sql
//! SELECT (SELECT old.title) FROM _cf_freshline_placeholders old
//! ```
//!
//! This gives the old title while the table has that column, and NULL once it is dropped. Nodes see the dropped
//! column in the schema, and rely on the table's triggers no longer.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;

use super::tables::Table;
use crate::catalog::{literal, quote};

/// A row that a trigger can read.
#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Old,
    New,
    /// A row of the table, under this alias.
    Aliased(&'a str),
}

impl Row<'_> {
    fn name(self) -> String {
        match self {
            Self::Old => "old".into(),
            Self::New => "new".into(),
            Self::Aliased(alias) => quote(alias),
        }
    }
}

/// An SQL expression, which may read columns that a migration can drop.
#[derive(Clone, Default)]
pub(crate) struct Expression {
    sql: String,
    /// The names of the rows that have such a column.
    droppable: BTreeSet<String>,
    /// It reads a column, and is no subquery yet.
    needs_subquery: bool,
}

impl Expression {
    pub(crate) fn constant(sql: impl ToString) -> Self {
        Self { sql: sql.to_string(), ..Self::default() }
    }

    /// A column that SQLite does not let anyone drop.
    pub(crate) fn lasting(row: Row<'_>, column: &str) -> Self {
        Self { needs_subquery: true, ..Self::constant(format!("{}.{}", row.name(), quote(column))) }
    }

    pub(crate) fn droppable(row: Row<'_>, column: &str) -> Self {
        Self { droppable: [row.name()].into(), ..Self::lasting(row, column) }
    }

    /// Another expression over the same columns.
    pub(crate) fn map(self, write: impl FnOnce(&str) -> String) -> Self {
        Self { sql: write(&self.sql), ..self }
    }

    /// An expression over the columns of both.
    pub(crate) fn with(mut self, other: Self, write: impl FnOnce(&str, &str) -> String) -> Self {
        self.droppable.extend(other.droppable);
        self.needs_subquery |= other.needs_subquery;
        self.map(|sql| write(sql, &other.sql))
    }

    /// Joins terms as a balanced tree, since SQLite limits an expression's depth.
    pub(crate) fn join(terms: impl IntoIterator<Item = Self>, operator: &str, empty: &str) -> Self {
        let mut terms: Vec<_> = terms.into_iter().collect();
        if terms.len() > 16 {
            let right = terms.split_off(terms.len() / 2);
            terms = vec![Self::join(terms, operator, empty), Self::join(right, operator, empty)];
        }
        let has_several = terms.len() > 1;
        let joined = terms.into_iter().reduce(|all, one| all.with(one, |a, b| format!("{a} {operator} {b}")));
        let joined = joined.unwrap_or_else(|| Self::constant(empty));
        if has_several { joined.map(|sql| format!("({sql})")) } else { joined }
    }

    /// This expression for the row of `from` that meets `condition`, or NULL.
    pub(crate) fn select(self, from: &str, condition: Self) -> Self {
        let subquery =
            self.with(condition, |it, condition| format!("(SELECT {it} FROM {from} WHERE {condition})"));
        Self { needs_subquery: false, ..subquery }
    }

    /// The SQL with the placeholders that it needs, which can stand anywhere in a trigger. With a query for each row,
    /// a bare name in a partial index's predicate is never ambiguous.
    pub(crate) fn complete(&self) -> String {
        let table = Table::Placeholders.name();
        let innermost = if self.droppable.is_empty() { self.sql.clone() } else { self.nested() };
        self.droppable.iter().fold(innermost, |sql, row| format!("(SELECT {sql} FROM {table} {row})"))
    }

    /// The SQL for a query on placeholders. Outside a subquery, they would hide the real columns.
    fn nested(&self) -> String {
        if self.needs_subquery { format!("(SELECT {})", self.sql) } else { self.sql.clone() }
    }
}

/// An `INSERT` into the log. The log's defaults make it a change to all columns of the whole table.
///
/// It has no WHERE, since each `INSERT … SELECT` opens a temporary table for every row, and two of those in one write
/// are slow. A trigger of the log leaves out a row whose mask is 0 or whose old image is NULL.
pub(crate) struct LogStatement {
    /// The log's columns, each with its value.
    values: Vec<(&'static str, Expression)>,
}

impl LogStatement {
    /// `table` is the tag name.
    pub(crate) fn new(table: &str) -> Self {
        Self { values: vec![("relation", Expression::constant(literal(table)))] }
    }

    /// Gives one of the log's columns a value other than its default.
    pub(crate) fn set(mut self, column: &'static str, value: Expression) -> Self {
        self.values.push((column, value));
        self
    }
}

impl fmt::Display for LogStatement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.values.iter().map(|(column, _)| column).join(", ");
        write!(f, "INSERT INTO {} ({columns})\n  ", Table::Log.name())?;
        let (values, table) = (self.values.iter().map(|(_, value)| value), Table::Placeholders.name());
        // Several values share their placeholders, since each query adds to the time that an open takes.
        if values.clone().filter(|value| !value.droppable.is_empty()).count() > 1 {
            let rows: BTreeSet<_> = values.clone().flat_map(|value| &value.droppable).collect();
            let from = rows.iter().map(|row| format!("{table} {row}")).join(", ");
            let values = values.map(Expression::nested).join(",\n    ");
            return write!(f, "SELECT {values}\n  FROM {from}");
        }
        write!(f, "VALUES ({})", values.map(Expression::complete).join(", "))
    }
}
