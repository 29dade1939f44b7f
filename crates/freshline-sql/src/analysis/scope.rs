//! Matches names with the tables in reach.
//!
//! The two uses err in opposite directions. A name counts as a read of every column that it could mean, in
//! any enclosing SELECT. It counts as a term only if there is exactly one, in this SELECT.

use freshline_core::Error;
use sqlparser::ast::{DataType, Expr, Ident, ObjectName, Value};

use super::Term;
use super::walk::{UnknownName, Walker};
use crate::catalog::{Column, Relation};
use crate::description::{ColumnSet, Parameter};
use crate::name::{Dialect, suggest};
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
    /// For a table, its place among the mentions.
    pub(super) mention: Option<usize>,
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
        let (column, cast) = match unwrapped(column) {
            Expr::Cast { expr, data_type, .. } if self.catalog.dialect == Dialect::Postgres => {
                (&**expr, Some(data_type))
            }
            column => (column, None),
        };
        let (Some(part), Some((source, column))) = (parameter(value), self.only_column(column)) else {
            return;
        };
        if let Some(index) = source.mention.filter(|_| cast.is_none_or(|cast| keeps_value(cast, column))) {
            self.found.mentions[index].terms.push(Term { column, part });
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
        if let Some(part) = parameter(expr) {
            let type_name = if type_name.is_empty() { "any" } else { type_name };
            self.found.inferred.entry(part).or_insert(Parameter { type_name: type_name.into(), spelling });
        }
    }

    /// Notes a read of `name`, or of `table.name`.
    pub(super) fn read_column(&mut self, table: Option<&str>, name: &str) {
        let dialect = self.catalog.dialect;
        let in_reach = || {
            let sources = self.scopes.iter().flat_map(|scope| &scope.sources);
            sources.filter(|source| table.is_none_or(|table| dialect.same(&source.name, table)))
        };
        let mut known = self.aliases.contains(name);
        for source in in_reach() {
            let column = source.column(dialect, name);
            // On PostgreSQL a table's name is its whole row, and `table.f` calls f with it.
            let is_row = dialect == Dialect::Postgres
                && if table.is_some() { column.is_none() } else { source.name == name };
            known |= column.is_some() || (is_row && table.is_none());
            let Some(index) = source.mention else { continue };
            let read = &mut self.found.mentions[index].columns;
            match column {
                _ if is_row => *read = ColumnSet::All,
                Some(column) => read.insert(&column.name),
                // The name may be another one for the rowid, which is the primary key.
                None => source
                    .relation
                    .iter()
                    .flat_map(|it| &it.primary_key)
                    .filter(|_| is_rowid(name))
                    .for_each(|key| read.insert(key)),
            }
        }
        if !known && self.found.unknown.is_none() {
            let columns = in_reach().filter_map(|source| source.relation).flat_map(|it| &it.columns);
            let hint = suggest(name, columns.map(|column| dialect.spell(&column.name)), "correct the name");
            let error = Error::Config(format!("there is no column {name}{hint}"));
            self.found.unknown = Some(UnknownName { name: name.to_owned(), error });
        }
    }

    /// Notes `table.*`.
    pub(super) fn read_row(&mut self, table: &ObjectName) {
        let (dialect, table) = (self.catalog.dialect, self.parts(table).pop().unwrap_or_default());
        let sources = self.scopes.iter().flat_map(|scope| &scope.sources);
        for index in sources.filter(|it| dialect.same(&it.name, &table)).filter_map(|it| it.mention) {
            self.found.mentions[index].columns = ColumnSet::All;
        }
    }

    /// Notes `*`.
    pub(super) fn read_from_list(&mut self) {
        for index in self.scopes.last().iter().flat_map(|it| &it.sources).filter_map(|it| it.mention) {
            self.found.mentions[index].columns = ColumnSet::All;
        }
    }

    /// Counts every column as read in the mentions from `first` on.
    pub(super) fn read_all_since(&mut self, first: usize) {
        self.found.mentions[first..].iter_mut().for_each(|mention| mention.columns = ColumnSet::All);
    }

    /// Notes `USING (name)`.
    pub(super) fn merge_column(&mut self, name: &str) {
        self.scopes.last_mut().into_iter().for_each(|scope| scope.merged.push(name.to_owned()));
        self.read_column(None, name);
    }

    /// Gives up on telling apart the columns of this FROM's items, from `first` on.
    pub(super) fn blur_from_list(&mut self, first: usize) {
        for source in self.scopes.last_mut().into_iter().flat_map(|scope| &mut scope.sources[first..]) {
            source.blurred = true;
            if let Some(index) = source.mention {
                self.found.mentions[index].columns = ColumnSet::All;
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

fn is_rowid(name: &str) -> bool {
    crate::statement::is_among("rowid oid _rowid_", name)
}

/// Whether a cast leaves every value of `column` as it is. PostgreSQL writes such a cast where it compares
/// a `varchar` as `text`, or a domain as its base type.
fn keeps_value(cast: &DataType, column: &Column) -> bool {
    use crate::spelling::Collation::{Exact, Trimmed};
    matches!(
        (cast.to_string().to_lowercase().trim_matches('"'), column.spelling),
        ("text", Spelling::Text(Exact))
            | ("bpchar", Spelling::Text(Trimmed))
            | ("smallint", Spelling::Integer(16))
            | ("integer", Spelling::Integer(16 | 32))
            | ("bigint", Spelling::Integer(_))
            | ("uuid", Spelling::Uuid)
            | ("boolean", Spelling::Boolean)
            | ("date", Spelling::Date)
            | ("bytea", Spelling::Bytes)
    )
}
