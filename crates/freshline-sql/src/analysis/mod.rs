//! Works out what a query reads.
//!
//! Each occurrence of a table is judged by itself, after views are expanded. It narrows to a tag only if it
//! stands in the FROM of a SELECT whose own WHERE has the top-level term `column = $n`: then no row with
//! another value can reach that SELECT's result, whatever is done with it afterwards.

mod casts;
mod expression;
mod purity;
mod scope;
mod shape;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::BTreeSet;

use freshline_core::{Error, Result};

use crate::Dialect;
use crate::catalog::{Catalog, Column, Relation};
use crate::schema::{Description, Parameter};
use crate::spelling::{Collation, Spelling};
use crate::statement::Statement;

/// What one statement reads.
#[derive(Debug, Default)]
pub(crate) struct Analysis<'a> {
    pub(crate) occurrences: Vec<Occurrence<'a>>,
    /// By tag name.
    pub(crate) views: BTreeSet<&'a str>,
    /// The bare names under which the database looks for a function.
    pub(crate) functions: BTreeSet<String>,
    /// If the query reads one row of one table, by a unique key: the table's column that each result column
    /// is, if any.
    pub(crate) plain_columns: Vec<Option<String>>,
    /// What lets the query give a row although no row matched.
    pub(crate) answers_anyone: Option<&'static str>,
    /// The types that its casts name, as written.
    cast_to: BTreeSet<String>,
    /// For each parameter, the type of what it is compared with.
    inferred: Vec<Option<Parameter>>,
    /// A column that no table in reach has, with the nearest name. The database has the last word on it.
    unknown: Option<(String, String)>,
}

/// One mention of a table.
#[derive(Debug)]
pub(crate) struct Occurrence<'a> {
    pub(crate) table: &'a str,
    pub(crate) relation: &'a Relation,
    /// The columns read. `None` is all of them.
    pub(crate) columns: Option<BTreeSet<String>>,
    /// Each `column = $n` that all its rows must meet, with the index of the key's part.
    terms: Vec<(&'a Column, usize)>,
}

/// Analyses a statement. If its changes are to be `followed`, all that triggers cannot see is refused.
pub(crate) fn analyse<'a>(
    statement: &Statement,
    catalog: &'a Catalog,
    followed: bool,
) -> Result<Analysis<'a>> {
    let mut walker = walk::Walker::new(catalog, followed, statement.parameters);
    walker.query(&statement.query)?;
    let mut analysis = walker.found;
    if let Some(unused) = (0..statement.parameters).find(|index| !walker.used.contains(index)) {
        let unused = unused + 1;
        return Err(Error::Config(format!(
            "the query never uses ${unused}: number its parameters from $1 on"
        )));
    }
    if followed {
        casts::check(catalog, &analysis)?;
    }
    analysis.plain_columns = shape::plain_columns(&statement.query, &analysis, catalog.dialect);
    Ok(analysis)
}

impl Analysis<'_> {
    /// The parameters' types: the database's, or else those of what they are compared with.
    pub(crate) fn parameters(&self, description: &Description) -> Vec<Parameter> {
        let any = || Parameter { type_name: "any".into(), spelling: Spelling::Untyped(Collation::Exact) };
        let each = self.inferred.iter().enumerate();
        each.map(|(index, it)| description.parameters.get(index).or(it.as_ref()).cloned().unwrap_or_else(any))
            .collect()
    }

    /// The database's refusal of the statement, with the nearest name if it is about a column.
    pub(crate) fn explain(&self, cause: &str) -> Error {
        Error::Config(match &self.unknown {
            Some((name, hint)) if cause.contains(name.as_str()) => format!("there is no column {name}{hint}"),
            _ => format!("the database refuses the query: {cause}"),
        })
    }
}

impl<'a> Occurrence<'a> {
    /// The term that names the fewest rows, or why there is none.
    pub(crate) fn best_term(
        &self,
        parameters: &[Parameter],
        dialect: Dialect,
    ) -> Result<(&'a Column, usize), String> {
        // The key is parsed by its parameter's type, so that must compare as the column does.
        let fits = |column: &Column, part: usize| match (parameters[part].spelling, column.spelling) {
            (Spelling::Integer(_), Spelling::Integer(_)) => true,
            (Spelling::Text(_), Spelling::Text(_)) if dialect == Dialect::Sqlite => true,
            (parameter, column) => parameter == column,
        };
        let rank = |column: &Column| {
            let in_key = |columns: &Vec<String>| columns.iter().rposition(|name| *name == column.name);
            let depth = self.relation.unique.iter().filter_map(in_key).max();
            (self.relation.is_unique(&column.name), column.spelling != Spelling::Boolean, depth)
        };
        let usable = self.terms.iter().filter(|(column, part)| column.can_tag() && fits(column, *part));
        usable.rev().max_by_key(|(column, _)| rank(column)).copied().ok_or_else(|| match self.terms.first() {
            None => "the WHERE of its own SELECT has no top-level term `column = $n` for it".into(),
            Some((column, _)) if !column.can_tag() => unspellable(column),
            Some((column, part)) => format!("${} has another type than {}", part + 1, column.name),
        })
    }
}

/// Why no tag can name this column.
pub(crate) fn unspellable(column: &Column) -> String {
    if column.is_virtual {
        format!("{} is computed when read", column.name)
    } else {
        format!("equal values of {} ({}) can be spelled in several ways", column.name, column.type_name)
    }
}
