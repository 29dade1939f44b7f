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
pub(super) struct LogStatement {
    /// The log's columns, each with its value.
    values: Vec<(&'static str, Expression)>,
    condition: Option<Condition>,
}

enum Condition {
    /// The value for this column of the log passes this test.
    Value {
        column: &'static str,
        test: &'static str,
    },
    Holds(Expression),
}

impl LogStatement {
    /// `table` is the tag name.
    pub(super) fn new(table: &str) -> Self {
        Self { values: vec![("relation", Expression::constant(literal(table)))], condition: None }
    }

    pub(super) fn kind(self, kind: Kind) -> Self {
        if kind == Kind::Row { self } else { self.set("kind", Expression::constant(kind as u8)) }
    }

    pub(super) fn old_row(self, image: Expression) -> Self {
        self.set("old_row", image)
    }

    /// The same, but logs nothing if the image is NULL.
    pub(super) fn old_row_if_found(self, image: Expression) -> Self {
        Self {
            condition: Some(Condition::Value { column: "old_row", test: " NOTNULL" }),
            ..self.old_row(image)
        }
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

    /// The same, but logs nothing if the mask is 0.
    pub(super) fn mask_unless_empty(self, mask: Expression) -> Self {
        Self { condition: Some(Condition::Value { column: "mask", test: "" }), ..self.mask(mask) }
    }

    pub(super) fn only_if(self, condition: Expression) -> Self {
        Self { condition: Some(Condition::Holds(condition)), ..self }
    }

    fn set(mut self, column: &'static str, value: Expression) -> Self {
        self.values.push((column, value));
        self
    }

    /// One row for each of `old`, `new` and the table, with a 0 for each of its droppable columns.
    fn placeholders(&self) -> Vec<String> {
        let condition = self.condition.iter().filter_map(|condition| match condition {
            Condition::Holds(expression) => Some(expression),
            Condition::Value { .. } => None,
        });
        let mut rows = BTreeMap::<&String, BTreeSet<&String>>::new();
        for (row, columns) in
            self.values.iter().map(|(_, it)| it).chain(condition).flat_map(|it| &it.droppable)
        {
            rows.entry(row).or_default().extend(columns);
        }
        let placeholder = |(row, columns): (&String, BTreeSet<&String>)| {
            format!(
                "(SELECT {}) {row}",
                columns.iter().map(|it| format!("0 {it}")).collect::<Vec<_>>().join(", ")
            )
        };
        rows.into_iter().map(placeholder).collect()
    }
}

impl fmt::Display for LogStatement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.values.iter().map(|(column, _)| *column).collect();
        let value = |(column, value): &(&str, Expression)| match &self.condition {
            Some(Condition::Value { column: tested, .. }) if tested == column => {
                format!("{} freshline_value", value.nested())
            }
            _ => value.nested(),
        };
        let (values, placeholders) = (self.values.iter().map(value).collect::<Vec<_>>(), self.placeholders());
        write!(f, "INSERT INTO _cf_freshline_log ({})\n  ", columns.join(", "))?;
        if placeholders.is_empty() && self.condition.is_none() {
            return write!(f, "VALUES ({})", values.join(", "));
        }
        write!(f, "SELECT {}", values.join(", "))?;
        if !placeholders.is_empty() {
            // A partial index's predicate has bare names, which a natural join keeps from being ambiguous. Only
            // a subquery can hold a predicate, and other statements may have too many columns for such a join.
            let has_subquery = self.values.iter().any(|(_, value)| value.is_subquery);
            write!(f, "\n  FROM {}", placeholders.join(if has_subquery { " NATURAL JOIN " } else { ", " }))?;
        }
        match &self.condition {
            Some(Condition::Value { test, .. }) => write!(f, "\n  WHERE freshline_value{test}"),
            Some(Condition::Holds(condition)) => write!(f, "\n  WHERE {}", condition.nested()),
            None => Ok(()),
        }
    }
}
