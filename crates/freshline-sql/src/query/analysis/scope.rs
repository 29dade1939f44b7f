//! Matches names with the columns in reach.

use std::ops::Range;

use freshline_core::Error;
use sqlparser::ast::{Expr, Ident, TableAlias};

use super::ast::has_subquery;
use super::reading::{Comparand, Equality, Origin, OutermostColumn, Reading, Restriction, Unreadable};
use crate::catalog::{Dialect, is_rowid_name, quote, suggest};

/// The columns that a table, a derived table or a function gives.
#[derive(Debug, Clone, Default)]
pub(super) struct Columns<'a> {
    pub(super) named: Vec<NamedColumn<'a>>,
    /// There may be further columns, whose names are not known.
    pub(super) is_open: bool,
}

impl<'a> Columns<'a> {
    pub(super) fn origins(&self) -> impl Iterator<Item = Origin<'a>> {
        self.named.iter().map(|column| column.origin)
    }

    /// Gives the first columns the names that an alias lists.
    pub(super) fn rename(&mut self, alias: &TableAlias, dialect: Dialect) {
        for (index, new) in alias.columns.iter().enumerate() {
            let name = Some(dialect.fold(&new.name));
            match self.named.get_mut(index) {
                Some(column) => column.name = name,
                None => self.named.push(NamedColumn { name, origin: Origin::Unknown }),
            }
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct NamedColumn<'a> {
    /// `None` is a result column that the database names by itself.
    pub(super) name: Option<String>,
    pub(super) origin: Origin<'a>,
}

/// One item of a FROM.
#[derive(Debug, Default)]
pub(super) struct Item<'a> {
    pub(super) name: String,
    pub(super) columns: Columns<'a>,
    /// The mention, if it is a table.
    pub(super) mention: Option<usize>,
    /// The columns that USING has merged into another item's, so that a bare name does not mean them.
    pub(super) merged: Vec<String>,
    /// An outer join so far can give NULL in place of its row.
    pub(super) is_nullable: bool,
}

/// One SELECT's FROM.
#[derive(Debug, Default)]
pub(super) struct Scope<'a> {
    /// Tells it from every other SELECT of the query.
    pub(super) id: usize,
    pub(super) items: Vec<Item<'a>>,
    /// Its result columns, once they have been read. ORDER BY can name them, and on SQLite any later clause.
    pub(super) results: Vec<NamedColumn<'a>>,
    /// Its items are out of reach, because a derived table in its FROM that is not LATERAL is being read.
    pub(super) is_hidden: bool,
    /// An ON is being read that may also name later items and result columns, as SQLite allows.
    pub(super) is_partial: bool,
    /// It has GROUP BY or HAVING, or an aggregate of its rows.
    pub(super) is_aggregated: bool,
    /// A window function or a set-returning function is among its columns or its order.
    pub(super) has_window: bool,
    pub(super) has_set_function: bool,
    /// Its LEFT JOINs of one table, which its WHERE may turn into inner joins.
    pub(super) left_joins: Vec<LeftJoin<'a>>,
}

#[derive(Debug)]
pub(super) struct LeftJoin<'a> {
    /// The item on its right side.
    pub(super) item: usize,
    /// What its ON says of the left side, which holds only if the rows with no match are dropped.
    pub(super) if_inner: Vec<Restriction<'a>>,
}

/// What a name means.
#[derive(Debug, Clone)]
pub(super) struct Reference<'a> {
    pub(super) origin: Origin<'a>,
    /// The [id](Scope::id) of the SELECT whose FROM has it.
    pub(super) scope: usize,
    pub(super) item: usize,
    /// How that SELECT can name it.
    pub(super) sql: String,
}

/// Some items of one SELECT's FROM.
#[derive(Debug, Clone)]
pub(super) struct Items {
    pub(super) scope: usize,
    pub(super) range: Range<usize>,
}

impl Items {
    pub(super) fn has(&self, reference: &Reference<'_>) -> bool {
        reference.scope == self.scope && self.range.contains(&reference.item)
    }
}

impl Reference<'_> {
    pub(super) fn as_outermost(&self) -> Option<OutermostColumn> {
        (self.scope == 0 && !self.sql.is_empty())
            .then(|| OutermostColumn { item: self.item, sql: self.sql.clone() })
    }
}

/// Everything that a name could mean.
#[derive(Default)]
pub(super) struct Meanings<'a> {
    pub(super) candidates: Vec<Reference<'a>>,
    /// The result columns of that name, which the database prefers in ORDER BY.
    pub(super) results: Vec<Origin<'a>>,
    /// The candidate, if the name can be nothing else in a WHERE or an ON.
    pub(super) certain: Option<Reference<'a>>,
    /// Nothing in reach has the name, or could have it.
    pub(super) is_unknown: bool,
}

impl<'a> Scope<'a> {
    /// The columns of this name in some items. A bare name does not mean a column that USING has merged away.
    pub(super) fn find(
        &self,
        dialect: Dialect,
        items: Range<usize>,
        table: Option<&str>,
        name: &str,
    ) -> Vec<Reference<'a>> {
        let is_meant = |item: &Item<'a>| match table {
            Some(table) => dialect.same(&item.name, table),
            None => !item.merged.iter().any(|merged| dialect.same(merged, name)),
        };
        let mut found = Vec::new();
        for index in items.filter(|index| is_meant(&self.items[*index])) {
            let columns = self.items[index].columns.named.iter();
            let columns = columns.filter(|it| it.name.as_ref().is_some_and(|it| dialect.same(it, name)));
            found.extend(columns.map(|column| self.reference(index, column)));
        }
        found
    }

    pub(super) fn reference(&self, item: usize, column: &NamedColumn<'a>) -> Reference<'a> {
        let table = &self.items[item].name;
        let is_unique = self.items.iter().filter(|it| it.name.eq_ignore_ascii_case(table)).count() == 1;
        let is_only = |name: &&String| {
            let names = self.items[item].columns.named.iter().filter_map(|it| it.name.as_ref());
            names.filter(|other| other.eq_ignore_ascii_case(name)).count() == 1
        };
        let name = column.name.as_ref().filter(|_| is_unique && !table.is_empty()).filter(is_only);
        let sql = name.map(|name| format!("{}.{}", quote(table), quote(name))).unwrap_or_default();
        Reference { origin: column.origin, scope: self.id, item, sql }
    }

    /// Whether the items are one table, which its join looks up by a unique column.
    pub(super) fn is_found_by_unique_column(&self, items: &Range<usize>, reading: &Reading<'a>) -> bool {
        let [Item { mention: Some(index), .. }] = self.items[items.clone()] else { return false };
        let mention = &reading.mentions[index];
        mention.clauses.iter().any(|clause| {
            // A column of the left side has one value for each of its rows. A subquery may have many.
            matches!(&clause[..], [Equality { column, comparand: Comparand::Column { outermost: Some(_), .. } }]
                if mention.relation.is_unique(&column.name))
        })
    }

    /// The columns that a NATURAL join compares.
    pub(super) fn common_names(
        &self,
        left: &Range<usize>,
        right: &Range<usize>,
        dialect: Dialect,
    ) -> Result<Vec<String>, Unreadable> {
        let mut all = self.items[left.start..right.end].iter().map(|item| &item.columns);
        if all.any(|it| it.is_open || it.named.iter().any(|column| column.name.is_none())) {
            return Err(Unreadable);
        }
        let names = self.items[right.clone()]
            .iter()
            .flat_map(|it| &it.columns.named)
            .filter_map(|it| it.name.clone());
        Ok(names.filter(|name| !self.find(dialect, left.clone(), None, name).is_empty()).collect())
    }

    /// The whole row of an item, and each of its columns.
    pub(super) fn row(&self, item: usize) -> Vec<Reference<'a>> {
        let row =
            NamedColumn { name: None, origin: self.items[item].mention.map_or(Origin::Unknown, Origin::Row) };
        let columns = self.items[item].columns.named.iter().chain([&row]);
        columns.map(|column| self.reference(item, column)).collect()
    }
}

/// Looks a name up, from the innermost SELECT outward.
pub(super) fn resolve<'a>(
    scopes: &[Scope<'a>],
    dialect: Dialect,
    parts: &[Ident],
) -> Result<Meanings<'a>, Unreadable> {
    let mut parts = parts.iter().rev().map(|part| dialect.fold(part));
    let (name, table) = (parts.next().unwrap_or_default(), parts.next());
    let mut meanings = Meanings::default();
    for scope in scopes.iter().rev().filter(|scope| !scope.is_hidden) {
        let is_first_meaning = meanings.candidates.is_empty() && meanings.results.is_empty();
        let has_name = |it: &&NamedColumn<'a>| {
            table.is_none() && it.name.as_ref().is_some_and(|it| dialect.same(it, &name))
        };
        meanings.results.extend(scope.results.iter().filter(has_name).map(|it| it.origin));
        let found = scope.find(dialect, 0..scope.items.len(), table.as_deref(), &name);
        if let [first, others @ ..] = &found[..] {
            meanings.certain = (is_first_meaning && others.is_empty()).then(|| first.clone());
            meanings.candidates.extend(found);
            return Ok(meanings);
        }
        // SQLite prefers an inner table's rowid to an outer table's column of that name.
        if dialect == Dialect::Sqlite && scopes.len() > 1 && is_rowid_name(&name) {
            return Err(Unreadable);
        }
        for (index, item) in scope.items.iter().enumerate() {
            // The name may be the item's whole row, or one of its columns whose names we do not know.
            let has_unknown = item.columns.is_open || item.columns.named.iter().any(|it| it.name.is_none());
            let may_be_meant = match &table {
                Some(table) => has_unknown && dialect.same(&item.name, table),
                None => has_unknown || dialect.same(&item.name, &name),
            };
            meanings.candidates.extend(scope.row(index).into_iter().filter(|_| may_be_meant));
        }
        if scope.is_partial && (table.is_none() || meanings.candidates.is_empty()) {
            return Err(Unreadable);
        }
    }
    meanings.is_unknown = meanings.candidates.is_empty() && meanings.results.is_empty();
    Ok(meanings)
}

/// The row of the innermost item that is called `table`, and each of its columns.
pub(super) fn whole_row<'a>(
    scopes: &[Scope<'a>],
    dialect: Dialect,
    table: &str,
) -> Option<Vec<Reference<'a>>> {
    scopes.iter().rev().filter(|scope| !scope.is_hidden).find_map(|scope| {
        Some(scope.row(scope.items.iter().position(|item| dialect.same(&item.name, table))?))
    })
}

/// The error for a name that nothing in reach has.
pub(super) fn no_such_column(scopes: &[Scope<'_>], dialect: Dialect, name: &str) -> Error {
    let columns = scopes.iter().flat_map(|it| &it.items).flat_map(|it| &it.columns.named);
    let known = columns.filter_map(|it| Some(dialect.spell(it.name.as_ref()?)));
    Error::Config(format!("there is no column {name}{}", suggest(name, known, "correct the name")))
}

/// An aggregate belongs to the innermost SELECT whose columns it uses, which may be an outer one. `used` has the ids
/// of those SELECTs.
pub(super) fn note_aggregate(scopes: &mut [Scope<'_>], call: &Expr, used: &[usize]) {
    let own = scopes.last().map(|it| it.id);
    let is_own = !has_subquery(call) && (used.is_empty() || own.is_some_and(|own| used.contains(&own)));
    for scope in scopes.iter_mut().filter(|scope| !is_own || Some(scope.id) == own) {
        scope.is_aggregated = true;
    }
}
