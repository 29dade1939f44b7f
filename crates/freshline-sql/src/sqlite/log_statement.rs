//! The statement with which a trigger adds a row to the log, written so that it outlives any of its columns.
//!
//! SQLite refuses to drop a column that a trigger needs. But it looks a name up from the innermost query outward,
//! and finds a trigger's `old` and `new` in the innermost. So each expression stands in a subquery, inside a query
//! that has a placeholder for each of its columns:
//!
//! ```sql
//! SELECT (SELECT old.title) FROM (SELECT 0 title) old
//! ```
//!
//! This gives the old title while the table has that column, and 0 once it is dropped. Nodes see the dropped column
//! in the schema, and rely on the table's triggers no longer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::entry::Kind;
use crate::name::{literal, quote};

/// A row that a trigger can read.
#[derive(Clone, Copy)]
pub(super) enum Row<'a> {
    Old,
    New,
    /// A row of the table, under this alias.
    Stored(&'a str),
}

impl Row<'_> {
    fn name(self) -> String {
        match self {
            Self::Old => "old".into(),
            Self::New => "new".into(),
            Self::Stored(alias) => quote(alias),
        }
    }
}

/// An SQL expression, with the columns in it that a migration may drop.
#[derive(Default)]
pub(super) struct Expression {
    sql: String,
    /// The quoted names of those columns, by the name of their row.
    droppable: BTreeMap<String, BTreeSet<String>>,
    is_subquery: bool,
}

impl Expression {
    pub(super) fn constant(sql: impl ToString) -> Self {
        Self { sql: sql.to_string(), ..Self::default() }
    }

    /// A column that SQLite does not let anyone drop.
    pub(super) fn lasting(row: Row<'_>, column: &str) -> Self {
        Self::constant(format!("{}.{}", row.name(), quote(column)))
    }

    pub(super) fn droppable(row: Row<'_>, column: &str) -> Self {
        Self { droppable: [(row.name(), [quote(column)].into())].into(), ..Self::lasting(row, column) }
    }

    /// Another expression over the same columns.
    pub(super) fn map(self, write: impl FnOnce(&str) -> String) -> Self {
        Self { sql: write(&self.sql), is_subquery: false, ..self }
    }

    /// An expression over the columns of both.
    pub(super) fn with(mut self, other: Self, write: impl FnOnce(&str, &str) -> String) -> Self {
        for (row, columns) in other.droppable {
            self.droppable.entry(row).or_default().extend(columns);
        }
        self.map(|sql| write(sql, &other.sql))
    }

    /// Joins terms as a balanced tree, since SQLite limits an expression's depth.
    pub(super) fn join(terms: impl IntoIterator<Item = Self>, operator: &str, empty: &str) -> Self {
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
    pub(super) fn select(self, from: &str, condition: Self) -> Self {
        let subquery =
            self.with(condition, |it, condition| format!("(SELECT {it} FROM {from} WHERE {condition})"));
        Self { is_subquery: true, ..subquery }
    }

    /// The SQL, in a subquery if the placeholders would otherwise hide its columns.
    fn nested(&self) -> String {
        let is_hidden = !self.is_subquery && !self.droppable.is_empty();
        if is_hidden { format!("(SELECT {})", self.sql) } else { self.sql.clone() }
    }
}

/// An `INSERT` into the log. The log's defaults make it a change to all columns of the whole table.
///
/// It has no WHERE, since each `INSERT … SELECT` opens a temporary table for every row, and two of those in one write
/// are slow. A trigger of the log leaves out a row whose mask is 0 or whose old image is NULL.
pub(super) struct LogStatement {
    /// The log's columns, each with its value.
    values: Vec<(&'static str, Expression)>,
}

impl LogStatement {
    /// `table` is the tag name.
    pub(super) fn new(table: &str) -> Self {
        Self { values: vec![("relation", Expression::constant(literal(table)))] }
    }

    pub(super) fn kind(self, kind: Kind) -> Self {
        if kind == Kind::Row { self } else { self.set("kind", Expression::constant(kind as u8)) }
    }

    pub(super) fn old_row(self, image: Expression) -> Self {
        self.set("old_row", image)
    }

    pub(super) fn new_row(self, image: Expression) -> Self {
        self.set("new_row", image)
    }

    pub(super) fn version(self, version: Expression) -> Self {
        self.set("version", version)
    }

    pub(super) fn mask(self, mask: Expression) -> Self {
        self.set("mask", mask)
    }

    fn set(mut self, column: &'static str, value: Expression) -> Self {
        self.values.push((column, value));
        self
    }

    /// A FROM list with a row for each of `old`, `new` and the table, which has a 0 for each droppable column.
    fn placeholders(&self) -> String {
        let mut rows = BTreeMap::<&String, BTreeSet<&String>>::new();
        for (row, columns) in self.values.iter().flat_map(|(_, value)| &value.droppable) {
            rows.entry(row).or_default().extend(columns);
        }
        let placeholder = |(row, columns): (&String, BTreeSet<&String>)| {
            let zeros: Vec<_> = columns.iter().map(|column| format!("0 {column}")).collect();
            format!("(SELECT {}) {row}", zeros.join(", "))
        };
        // A partial index's predicate has bare names, which a natural join keeps from being ambiguous. Only a
        // subquery can hold a predicate, and other statements may have too many columns for such a join.
        let has_subquery = self.values.iter().any(|(_, value)| value.is_subquery);
        Vec::from_iter(rows.into_iter().map(placeholder)).join(if has_subquery {
            " NATURAL JOIN "
        } else {
            ", "
        })
    }
}

impl fmt::Display for LogStatement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.values.iter().map(|(column, _)| *column).collect();
        write!(f, "INSERT INTO _cf_freshline_log ({})\n  ", columns.join(", "))?;
        let from = self.placeholders();
        // Values that need placeholders share them, since each query adds to the time that an open takes.
        let is_shared = self.values.iter().filter(|(_, value)| !value.droppable.is_empty()).count() > 1;
        let value = |(_, value): &(&str, Expression)| {
            if is_shared || value.droppable.is_empty() {
                value.nested()
            } else {
                format!("(SELECT {} FROM {from})", value.nested())
            }
        };
        let values = Vec::from_iter(self.values.iter().map(value)).join(",\n    ");
        if is_shared { write!(f, "SELECT {values}\n  FROM {from}") } else { write!(f, "VALUES ({values})") }
    }
}
