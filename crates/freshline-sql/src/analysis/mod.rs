//! Narrows what the database says that a query reads, from whole tables to rows.
//!
//! Each mention of a table is judged by itself. It narrows to a tag only if it stands in the FROM of a SELECT
//! whose own WHERE has the top-level term `column = $n`: then no row with another value can reach that
//! SELECT's result, whatever is done with it afterwards. Where our reading of the SQL fails, or disagrees with
//! the database, the table stays whole.

mod expression;
mod guard;
mod scope;
mod single_row;
mod syntax;
mod walk;

use std::collections::BTreeSet;

use freshline_core::{Error, Result};

pub(crate) use self::syntax::restate;
use self::walk::{Mention, Reading};
use crate::Dialect;
use crate::catalog::{Catalog, Column, Kind, Relation};
use crate::description::{ColumnSet, Description, Parameter, Usage};
use crate::spelling::{Collation, Spelling};
use crate::statement::Statement;
use crate::watch::obstacle;

const NO_TERM: &str = "the WHERE of its own SELECT has no top-level term `column = $n` for it";
const THROUGH_VIEW: &str = "it is read through a view";
const UNREAD: &str = "the query has syntax that Freshline cannot follow to single rows";

/// What one statement reads.
#[derive(Debug, Default)]
pub(crate) struct Analysis<'a> {
    pub(crate) occurrences: Vec<Occurrence<'a>>,
    /// By tag name.
    pub(crate) views: Vec<&'a str>,
    /// The database's types, or else those of what the parameters are compared with.
    pub(crate) parameters: Vec<Parameter>,
    /// If the query reads one row of one table, by a unique key: the table's column that each result column
    /// is, if any.
    pub(crate) plain_columns: Vec<Option<String>>,
    /// What lets the query give a row although no row matched.
    pub(crate) answers_anyone: Option<&'static str>,
    /// Why the log cannot prove the query's answers.
    pub(crate) obstacle: Option<Error>,
}

/// Some rows and columns of one table that a statement reads.
#[derive(Debug)]
pub(crate) struct Occurrence<'a> {
    pub(crate) table: &'a str,
    pub(crate) relation: &'a Relation,
    pub(crate) columns: ColumnSet,
    /// The term that names the fewest rows, or why it is the whole table.
    pub(crate) term: Result<Term<'a>, String>,
}

/// `column = $n`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Term<'a> {
    pub(crate) column: &'a Column,
    /// The index of the key's part.
    pub(crate) part: usize,
}

/// Holds a statement's description against the catalog, and narrows it.
pub(crate) fn analyse<'a>(
    statement: &Statement,
    description: &Description,
    catalog: &'a Catalog,
) -> Result<Analysis<'a>> {
    let query = description.outline.as_deref().and_then(|text| syntax::parse(catalog.dialect, text));
    let reading = query.as_ref().and_then(|query| walk::read(query, catalog, &description.aggregates).ok());
    let any = || Parameter { type_name: "any".into(), spelling: Spelling::Untyped(Collation::Exact) };
    let inferred = |index| reading.as_ref()?.inferred.get(&index).cloned();
    let parameters = description.parameters.iter().cloned().enumerate();
    let mut analysis = Analysis {
        parameters: parameters
            .map(|(index, it)| it.or_else(|| inferred(index)).unwrap_or_else(any))
            .collect(),
        answers_anyone: reading
            .as_ref()
            .map_or(Some("syntax that cannot be checked"), |it| it.answers_anyone),
        ..Analysis::default()
    };
    for (name, usage) in &description.relations {
        analysis.add(name, usage, reading.as_ref(), catalog)?;
    }
    // The database expands `*` to today's columns. Following all of them covers those that are added later.
    for Occurrence { relation, columns, .. } in
        analysis.occurrences.iter_mut().filter(|_| statement.text.contains('*'))
    {
        if columns.names().is_some_and(|names| names.len() == relation.columns.len()) {
            *columns = ColumnSet::All;
        }
    }
    analysis.obstacle = analysis.obstacle.or_else(|| description.obstacle.clone());
    if let (Some(query), Some(Reading { mentions, .. }), [only]) =
        (&query, &reading, &analysis.occurrences[..])
        && let [mention] = &mentions[..]
        && analysis.views.is_empty()
        && only.term.as_ref().err().is_none_or(|why| why != UNREAD)
    {
        analysis.plain_columns = single_row::plain_columns(query, mention, catalog.dialect);
    }
    Ok(analysis)
}

/// The database's refusal of a statement, in words that name the fix where our own reading can find one.
pub(crate) fn explain(refusal: &Error, statement: &Statement, catalog: &Catalog) -> Error {
    let Error::Config(cause) = refusal else { return refusal.clone() };
    let query = syntax::parse(catalog.dialect, &statement.text);
    let unknown = query.and_then(|query| walk::read(&query, catalog, &BTreeSet::new()).ok()?.unknown);
    // Our reading may be wrong, so it is only quoted if the database complains of the same name.
    let unknown = unknown.filter(|unknown| cause.contains(&unknown.name)).map(|unknown| unknown.error);
    unknown.or_else(|| statement.misnumbering.clone()).unwrap_or_else(|| refusal.clone())
}

impl<'a> Analysis<'a> {
    fn add(
        &mut self,
        name: &str,
        usage: &Usage,
        reading: Option<&Reading<'a>>,
        catalog: &'a Catalog,
    ) -> Result<()> {
        let Some((table, relation)) = catalog.relations.get_key_value(name) else {
            return Err(Error::Unavailable(format!("{name} was created or renamed a moment ago")));
        };
        if catalog.family(relation).iter().any(|member| member.row_security) {
            return Err(Error::Config(format!(
                "{table} is under row security, so its rows depend on who asks: load them in a hand-written \
                 cache, with the viewer in the key"
            )));
        }
        if relation.kind == Kind::View {
            self.views.push(table);
            return Ok(());
        }
        if let Some(cause) = obstacle(catalog, relation) {
            self.refuse(format!("{cause}: read other tables, or set freshness = \"ttl\""));
        }
        let mut found = Vec::new();
        if let Some(direct) = &usage.direct {
            let mentions = reading.iter().flat_map(|it| &it.mentions).filter(|it| it.table == table);
            let mentions: Vec<_> = mentions.collect();
            if mentions.is_empty() || usage.mentions.is_some_and(|count| count != mentions.len()) {
                let why = if usage.through_views.is_some() { THROUGH_VIEW } else { UNREAD };
                found.push((direct.clone(), Err(why.to_owned())));
            } else {
                // A column that the database reads and we saw in no mention could belong to any of them.
                let unseen = mentions.iter().fold(direct.clone(), |rest, it| rest.without(&it.columns));
                for mention in mentions {
                    let mut columns = mention.columns.intersection(direct);
                    columns.add(&unseen);
                    found.push((columns, self.best_term(mention, catalog.dialect)));
                }
            }
        }
        found.extend(usage.through_views.clone().map(|columns| (columns, Err(THROUGH_VIEW.to_owned()))));
        for (columns, term) in found {
            let columns = self.stored_columns(columns, relation);
            self.occurrences.push(Occurrence { table, relation, columns, term });
        }
        Ok(())
    }

    /// A column that is computed when read stands for all columns. A system column cannot be followed.
    fn stored_columns(&mut self, columns: ColumnSet, relation: &Relation) -> ColumnSet {
        let mut is_computed = false;
        for name in columns.names().into_iter().flatten() {
            match relation.column(name) {
                Some(column) => is_computed |= column.is_virtual,
                None => self.refuse(format!(
                    "{} can change without a trigger firing: use the table's primary key",
                    name.to_lowercase()
                )),
            }
        }
        if is_computed { ColumnSet::All } else { columns }
    }

    fn refuse(&mut self, cause: String) {
        self.obstacle.get_or_insert(Error::Config(cause));
    }

    /// The term that names the fewest rows, or why there is none.
    fn best_term(&self, mention: &Mention<'a>, dialect: Dialect) -> Result<Term<'a>, String> {
        // The key is parsed by its parameter's type, so that must compare as the column does.
        let fits = |term: &Term<'_>| match (self.parameters.get(term.part), term.column.spelling) {
            (Some(Parameter { spelling: Spelling::Integer(_), .. }), Spelling::Integer(_)) => true,
            (Some(Parameter { spelling: Spelling::Text(_), .. }), Spelling::Text(_))
                if dialect == Dialect::Sqlite =>
            {
                true
            }
            (parameter, column) => parameter.is_some_and(|it| it.spelling == column),
        };
        let rank = |column: &Column| {
            let in_key = |columns: &Vec<String>| columns.iter().rposition(|name| *name == column.name);
            let depth = mention.relation.unique.iter().filter_map(in_key).max();
            (mention.relation.is_unique(&column.name), column.spelling != Spelling::Boolean, depth)
        };
        let usable = mention.terms.iter().filter(|term| term.column.can_tag() && fits(term));
        usable.rev().max_by_key(|term| rank(term.column)).copied().ok_or_else(|| {
            match mention.terms.first() {
                None => NO_TERM.into(),
                Some(Term { column, .. }) if !column.can_tag() => unspellable(column),
                Some(Term { column, part }) => format!("${} has another type than {}", part + 1, column.name),
            }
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
