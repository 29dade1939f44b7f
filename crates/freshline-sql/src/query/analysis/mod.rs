//! Narrows what the database says that a query reads, from whole tables to rows.
//!
//! The SQL is parsed (`syntax`), walked (`reader`) into the conditions that each mention of a table must meet
//! (`reading`), and each mention is then covered by tags (`cover`). Where any of that fails, or disagrees with
//! the database, the tables stay whole.

mod ast;
mod conditions;
mod cover;
mod ctes;
mod expansion;
mod grouping;
mod guard;
mod key_source;
mod narrowing;
mod parameter_types;
mod reader;
mod reading;
mod results;
mod scope;
mod syntax;
mod walk;

use std::collections::BTreeSet;

use freshline_core::backend::Runner;
use freshline_core::{Error, Result};

use self::cover::{Cover, Covering, Learning, Planner};
use self::reader::Findings;
use self::reading::{Comparand, Mention, Origin, Reading, Use};
use super::description::{ColumnSet, Description, Parameter, Usage};
use super::key_query::{KeyQuery, end_of_columns};
use super::reads::Read;
use super::statement::Statement;
use crate::catalog::{Catalog, Collation, Kind, Relation, Schema, Spelling, obstacle};

pub(crate) use self::syntax::{call_in_index, restate, unique_index};

const UNREAD: &str =
    "the query has syntax that Freshline cannot follow to single rows: write it with plain joins";
const VIEW: &str = "it is a view, whose definition is followed";

/// What one statement reads.
#[derive(Debug, Default)]
pub(crate) struct Analysis {
    /// The tables, and then the views.
    pub(crate) reads: Vec<Read>,
    /// What each load fetches for `reads`, beside the rows.
    pub(crate) keys: KeyQuery,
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

/// What proves the entries of a statement.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProvedBy {
    /// The log, so that it pays to fetch keys with each load.
    Log,
    /// A version or the TTL. Tags then only serve for invalidating by hand.
    Other,
}

/// Holds a statement's description against the catalog, and narrows it.
pub(crate) fn analyse(
    statement: &Statement,
    description: &Description,
    schema: &Schema,
    proved_by: ProvedBy,
    runner: Option<Runner>,
) -> Result<Analysis> {
    let (catalog, dialect) = (&schema.catalog, schema.catalog.dialect);
    let query = description.outline.as_deref().and_then(|text| syntax::parse(dialect, text));
    let findings = query.and_then(|query| reader::read(query, description, catalog).ok());
    let findings = findings.filter(|found| counts_agree(&found.reading, description));
    let any = || Parameter::new("any", Spelling::Untyped(Collation::Exact));
    let inferred = |index| findings.as_ref()?.inferred.get(index);
    let parameters = description.parameters.iter().cloned().enumerate();
    let mut analysis = Analysis {
        parameters: parameters
            .map(|(index, it)| it.or_else(|| inferred(index)).unwrap_or_else(any))
            .collect(),
        answers_anyone: findings
            .as_ref()
            .map_or(Some("syntax that cannot be checked"), |it| it.answers_anyone),
        ..Analysis::default()
    };
    let findings = findings.filter(|_| !description.has_loose_cast);
    let mut reading = findings.map(|found| reconcile(found, description)).unwrap_or_default();
    cover::carry_roots(&mut reading);
    let learning = match proved_by {
        ProvedBy::Other => Learning::Nothing,
        ProvedBy::Log if end_of_columns(dialect, &statement.text).is_some() => Learning::KeysAndReturnedRows,
        ProvedBy::Log => Learning::Keys,
    };
    let shown =
        (runner == Some(Runner::Client)).then(|| reading.keep_shown_columns(description.columns.len()));
    let installed = runner.map(|_| &schema.installed);
    let Covering { covers, keys } =
        Planner::new(&reading, description, &analysis.parameters, dialect, learning, installed).plan();
    analysis.keys = keys;
    analysis.keys.locate_in_result(|sql| shown.as_ref()?.get(sql).copied());
    for (mention, cover) in reading.mentions.iter().zip(covers) {
        analysis.add(read_of(mention, cover, statement));
    }
    let mut views = Vec::new();
    for (name, usage) in &description.relations {
        let relation = analysis.check_relation(name, usage, description, catalog)?;
        let is_mentioned = reading.mentions.iter().any(|mention| mention.table == name);
        let unmentioned = if is_mentioned {
            usage.through_views.clone().filter(|_| reading.has_unread_view)
        } else {
            Some(usage.columns())
        };
        match unmentioned {
            _ if relation.kind == Kind::View => views.push(Read::whole(name, relation, ColumnSet::All, VIEW)),
            Some(columns) => {
                analysis.add(Read::whole(name, relation, stored(columns, relation, statement), UNREAD))
            }
            None => {}
        }
    }
    if let ([only], [_], []) = (&reading.mentions[..], &analysis.reads[..], &views[..]) {
        analysis.plain_columns = plain_columns(&reading, only);
    }
    analysis.reads.append(&mut views);
    analysis.obstacle = analysis.obstacle.or_else(|| description.obstacle.clone());
    Ok(analysis)
}

/// The database's refusal of a statement, in words that name the fix where our own reading can find one.
pub(crate) fn explain(refusal: &Error, statement: &Statement, catalog: &Catalog) -> Error {
    let Error::Config(cause) = refusal else { return refusal.clone() };
    let query = syntax::parse(catalog.dialect, &statement.text);
    let unknown = query.and_then(|query| reader::read(query, &Description::default(), catalog).ok()?.unknown);
    // Our reading may be wrong, so it is only quoted if the database complains of the same name.
    let unknown = unknown.filter(|it| cause.contains(&it.name)).map(|it| it.error);
    unknown.or_else(|| statement.misnumbering.clone()).unwrap_or_else(|| refusal.clone())
}

impl Analysis {
    /// Adds a read, or its columns to one of the same rows.
    fn add(&mut self, read: Read) {
        if !self.reads.iter_mut().any(|earlier| earlier.absorb(&read)) {
            self.reads.push(read);
        }
    }

    /// Finds a relation that the statement reads, and notes what keeps the log from following it.
    fn check_relation<'a>(
        &mut self,
        name: &str,
        usage: &Usage,
        description: &Description,
        catalog: &'a Catalog,
    ) -> Result<&'a Relation> {
        let Some(relation) = catalog.relations.get(name) else {
            return Err(Error::Unavailable(format!("{name} was created or renamed a moment ago")));
        };
        check_row_security(name, relation, description, catalog)?;
        let columns = usage.columns();
        let system = columns.names().into_iter().flatten().find(|name| relation.column(name).is_none());
        let cause = match (obstacle(catalog, relation), system) {
            _ if relation.kind == Kind::View => None,
            (Some(cause), _) => Some(format!("{cause}: read other tables, or set freshness = \"ttl\"")),
            (_, Some(column)) => Some(format!(
                "{} can change without a trigger firing: use the table's primary key",
                column.to_lowercase()
            )),
            (None, None) => None,
        };
        self.obstacle = self.obstacle.take().or(cause.map(Error::Config));
        Ok(relation)
    }
}

/// Refuses a table under row security, unless the database has said which of its policies apply.
fn check_row_security(
    name: &str,
    relation: &Relation,
    description: &Description,
    catalog: &Catalog,
) -> Result<()> {
    if !catalog.family(relation).iter().any(|member| member.row_security) {
        return Ok(());
    }
    match (&description.access, &description.unresolved) {
        (Some(_), None) => Ok(()),
        (Some(_), Some(unresolved)) => {
            Err(unresolved.clone().at(format_args!("{name} is under row security")))
        }
        (None, _) => Err(Error::Config(format!(
            "{name} is under row security, so its rows depend on who asks: name the role, and the settings that its \
             policies read"
        ))),
    }
}

/// Whether we found as many mentions of each table in the statement's own text as the database did.
fn counts_agree(reading: &Reading<'_>, description: &Description) -> bool {
    description.relations.iter().filter(|(_, usage)| !usage.is_view).all(|(name, usage)| {
        let ours = reading.mentions.iter().filter(|mention| mention.table == name);
        let places: BTreeSet<_> = ours.filter_map(|mention| mention.written_at).collect();
        usage.mentions.is_none_or(|count| count == places.len())
    })
}

/// Lets every column that the database reads and we did not see decide, in each mention of its table.
fn reconcile<'a>(
    Findings { mut reading, unknown, .. }: Findings<'a>,
    description: &Description,
) -> Reading<'a> {
    for (table, usage) in &description.relations {
        let (read, mentions) = (usage.columns(), reading.mentions.iter().filter(|it| it.table == table));
        let seen: BTreeSet<&str> = mentions.clone().flat_map(|it| it.uses.keys().copied()).collect();
        let saw_row = mentions.clone().any(|it| it.row_use > Use::Nothing);
        for mention in reading.mentions.iter_mut().filter(|it| it.table == table) {
            // A name that we could not place, such as SQLite's `rowid`, may stand for any column.
            let is_unseen = |name: &str| unknown.is_some() || !seen.contains(name);
            for column in mention.relation.columns.iter().filter(|column| is_unseen(&column.name)) {
                if read.names().map_or(!saw_row || unknown.is_some(), |names| names.contains(&column.name)) {
                    if !column.is_virtual {
                        mention.uses.insert(&column.name, Use::Decides);
                    } else if !saw_row {
                        mention.row_use = Use::Decides;
                    }
                }
            }
        }
    }
    reading.outermost = reading.outermost.filter(|_| unknown.is_none());
    reading
}

fn read_of(mention: &Mention<'_>, cover: Cover, statement: &Statement) -> Read {
    let used = |least: Use| {
        let names = mention.uses.iter().filter(|(_, it)| **it >= least).map(|(name, _)| (*name).to_owned());
        let named = stored(ColumnSet::Only(names.collect()), mention.relation, statement);
        if mention.row_use >= least { ColumnSet::All } else { named }
    };
    Read::new(mention.table, mention.relation, cover.clauses, used(Use::Shows))
        .found_by(cover.found, mention.relation)
        .showing(cover.returned, used(Use::Decides), mention.relation)
}

/// A column that is computed when read stands for all columns, and so does a `*` that names all of today's.
fn stored(columns: ColumnSet, relation: &Relation, statement: &Statement) -> ColumnSet {
    // The database expands `*` to today's columns. Following all of them covers those that are added later.
    let has_wildcard = statement.text.contains('*');
    let is_computed = |name: &String| relation.column(name).is_some_and(|column| column.is_virtual);
    let is_all = |names: &BTreeSet<String>| {
        names.iter().any(is_computed) || has_wildcard && names.len() == relation.columns.len()
    };
    if columns.names().is_some_and(is_all) { ColumnSet::All } else { columns }
}

/// See [`Analysis::plain_columns`]. `only` is the query's one mention of a table.
fn plain_columns(reading: &Reading<'_>, only: &Mention<'_>) -> Vec<Option<String>> {
    let is_fixed = |name: &String| {
        only.clauses.iter().any(|clause| {
            matches!(&clause[..], [it] if it.column.name == *name && matches!(&it.comparand, Comparand::Constant(value) if ast::parameter(ast::uncast(value)).is_some()))
        })
    };
    let relation = only.relation;
    let is_one_row =
        relation.unique.iter().any(|key| key.iter().all(is_fixed)) && !relation.has_inheritance_children();
    let is_alone = reading.outermost.as_ref().is_some_and(|it| {
        it.joins.is_empty() && it.columns.iter().all(|(_, origin)| matches!(origin, Origin::Column(_)))
    });
    let own = |index: &usize| match reading.outputs[*index].copies[..] {
        [Origin::Column(slot)] => Some(slot.column.name.clone()),
        _ => None,
    };
    reading.result.iter().filter(|_| is_one_row && is_alone).map(own).collect()
}
