//! Matches names with the tables in reach.
//!
//! The two uses err in opposite directions. A name counts as a read of every column that it could mean, in
//! any enclosing SELECT. It counts as a term only if there is exactly one, in this SELECT.

use freshline_core::{Error, Result};
use sqlparser::ast::{Expr, Ident, ObjectName, Value};

use super::purity;
use super::walk::Walker;
use crate::catalog::{Column, Relation};
use crate::name::{Dialect, suggest};
use crate::schema::Parameter;
use crate::spelling::Spelling;
use crate::statement::parameter_index;

/// One SELECT's FROM.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub(super) sources: Vec<Source<'a>>,
    /// The columns that USING has merged: a bare name means neither side's.
    merged: Vec<String>,
}

/// One item of a FROM.
#[derive(Default)]
pub(super) struct Source<'a> {
    pub(super) name: String,
    /// A table or a view.
    pub(super) relation: Option<&'a Relation>,
    /// For a table, its place among the occurrences.
    pub(super) occurrence: Option<usize>,
    /// Its columns may go by other names here.
    pub(super) blurred: bool,
}

impl<'a> Source<'a> {
    fn column(&self, dialect: Dialect, name: &str) -> Option<&'a Column> {
        self.relation?.columns.iter().find(|column| dialect.same(&column.name, name))
    }
}

impl<'a> Walker<'a> {
    /// Notes `column = $n`, if that is what the two sides are.
    pub(super) fn term(&mut self, column: &Expr, value: &Expr) {
        let (Some(part), Some((source, column))) = (parameter(value), self.only_column(column)) else {
            return;
        };
        if let Some(index) = source.occurrence {
            self.found.occurrences[index].terms.push((column, part));
        }
        self.infer(value, &column.type_name, column.spelling);
    }

    /// The one column of this SELECT's own FROM that `expr` is.
    pub(super) fn only_column(&self, expr: &Expr) -> Option<(&Source<'a>, &'a Column)> {
        let (dialect, scope) = (self.catalog.dialect, self.scopes.last()?);
        let parts: Vec<_> = identifiers(expr)?.iter().map(|ident| self.fold(ident)).collect();
        let (name, qualifier) = parts.split_last()?;
        let is_meant = |source: &&Source<'a>| match qualifier {
            [] => !scope.merged.iter().any(|merged| dialect.same(merged, name)),
            [table] => dialect.same(&source.name, table),
            [.., schema, table] => {
                dialect.same(&source.name, table)
                    && source.relation.is_some_and(|relation| dialect.same(&relation.schema, schema))
            }
        };
        let sources = scope.sources.iter().filter(is_meant);
        let mut found = sources.filter_map(|source| Some((source, source.column(dialect, name)?)));
        found.next().filter(|(source, _)| !source.blurred && found.next().is_none())
    }

    /// Gives a parameter this type, unless it has one.
    pub(super) fn infer(&mut self, expr: &Expr, type_name: &str, spelling: Spelling) {
        if let Some(slot) = parameter(expr).and_then(|part| self.found.inferred.get_mut(part)) {
            let type_name = if type_name.is_empty() { "any" } else { type_name };
            slot.get_or_insert_with(|| Parameter { type_name: type_name.into(), spelling });
        }
    }

    /// Notes a read of `name`, or of `table.name`.
    pub(super) fn read_column(&mut self, table: Option<&str>, name: &str) -> Result<()> {
        let dialect = self.catalog.dialect;
        let in_reach = || {
            let sources = self.scopes.iter().flat_map(|scope| &scope.sources);
            sources.filter(|source| table.is_none_or(|table| dialect.same(&source.name, table)))
        };
        let mut known = self.aliases.contains(name);
        for source in in_reach() {
            let mut column = source.column(dialect, name);
            if let (None, Some(relation), true) = (column, source.relation, is_system_column(dialect, name)) {
                column = rowid_alias(dialect, relation);
                if column.is_none() && self.followed && !known {
                    return Err(Error::Config(format!(
                        "{name} can change without a trigger firing: use the table's primary key"
                    )));
                }
            }
            // On PostgreSQL a table's name is its whole row, and `table.f` calls f with it.
            let is_row = dialect == Dialect::Postgres
                && if table.is_some() { column.is_none() } else { source.name == name };
            known |= column.is_some() || (is_row && table.is_none());
            let Some(index) = source.occurrence else { continue };
            let read = &mut self.found.occurrences[index].columns;
            match (column, &mut *read) {
                _ if is_row || column.is_some_and(|column| column.is_virtual) => *read = None,
                (Some(column), Some(names)) => drop(names.insert(column.name.clone())),
                _ => {}
            }
        }
        if !known && self.found.unknown.is_none() {
            let columns = in_reach().filter_map(|source| source.relation).flat_map(|it| &it.columns);
            let hint = suggest(name, columns.map(|column| dialect.spell(&column.name)), "correct the name");
            self.found.unknown = Some((name.to_owned(), hint));
        }
        if !known && table.is_some() { self.check_field(name) } else { Ok(()) }
    }

    /// Refuses PostgreSQL's `row.f` where it calls a function that cannot be followed.
    pub(super) fn check_field(&mut self, name: &str) -> Result<()> {
        let is_column = self.aliases.contains(name)
            || self.found.occurrences.iter().any(|occurrence| occurrence.relation.column(name).is_some());
        if self.followed && self.catalog.dialect == Dialect::Postgres && !is_column {
            purity::check_not_users(self.catalog, name)?;
            self.found.functions.insert(name.to_owned());
        }
        Ok(())
    }

    /// Notes `table.*`.
    pub(super) fn read_row(&mut self, table: &ObjectName) {
        let (dialect, table) = (self.catalog.dialect, self.parts(table).pop().unwrap_or_default());
        let sources = self.scopes.iter().flat_map(|scope| &scope.sources);
        for index in sources.filter(|it| dialect.same(&it.name, &table)).filter_map(|it| it.occurrence) {
            self.found.occurrences[index].columns = None;
        }
    }

    /// Notes `*`.
    pub(super) fn read_from_list(&mut self) {
        for index in self.scopes.last().iter().flat_map(|it| &it.sources).filter_map(|it| it.occurrence) {
            self.found.occurrences[index].columns = None;
        }
    }

    /// Counts every column as read in the occurrences from `first` on.
    pub(super) fn read_all_since(&mut self, first: usize) {
        self.found.occurrences[first..].iter_mut().for_each(|occurrence| occurrence.columns = None);
    }

    /// Notes `USING (name)`.
    pub(super) fn merge_column(&mut self, name: &str) -> Result<()> {
        self.scopes.last_mut().into_iter().for_each(|scope| scope.merged.push(name.to_owned()));
        self.read_column(None, name)
    }

    /// Gives up on telling apart the columns of this FROM's items, from `first` on.
    pub(super) fn blur_from_list(&mut self, first: usize) {
        for source in self.scopes.last_mut().into_iter().flat_map(|scope| &mut scope.sources[first..]) {
            source.blurred = true;
            if let Some(index) = source.occurrence {
                self.found.occurrences[index].columns = None;
            }
        }
    }
}

/// The parts of a column's name, if that is all that `expr` is.
pub(super) fn identifiers(expr: &Expr) -> Option<&[Ident]> {
    match unwrapped(expr) {
        Expr::Identifier(ident) => Some(std::slice::from_ref(ident)),
        Expr::CompoundIdentifier(idents) => Some(idents),
        _ => None,
    }
}

/// The index of the key's part, if `expr` is a bare `$n`.
pub(super) fn parameter(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = unwrapped(expr) else { return None };
    if let Value::Placeholder(name) = &value.value { parameter_index(name) } else { None }
}

fn unwrapped(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

fn is_system_column(dialect: Dialect, name: &str) -> bool {
    let names: &[&str] = match dialect {
        Dialect::Postgres => &["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"],
        Dialect::Sqlite => &["rowid", "oid", "_rowid_"],
    };
    names.iter().any(|known| dialect.same(known, name))
}

/// SQLite's INTEGER PRIMARY KEY, which is the rowid under another name.
fn rowid_alias(dialect: Dialect, relation: &Relation) -> Option<&Column> {
    let [key] = &relation.primary_key[..] else { return None };
    relation
        .column(key)
        .filter(|key| dialect == Dialect::Sqlite && key.type_name.eq_ignore_ascii_case("integer"))
}
