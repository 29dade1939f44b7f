//! Our own reading of a query: each mention of a table, what its rows must meet, and what its columns are for.

use std::collections::BTreeMap;
use std::ops::Range;

use derive_new::new;
use sqlparser::ast::Expr;
use sqlparser::tokenizer::Location;

use crate::catalog::{Column, Relation, Spelling};
use crate::query::access::KeyRows;
use crate::query::key_query::ShownColumn;

/// The query has syntax that is not understood, so nothing that was found in it can be relied on.
pub(super) struct Unreadable;

/// What a value is used for. Later uses include the earlier ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// A derived table gives it, and nothing takes it.
    #[default]
    Nothing,
    /// It only appears in the result, so it matters only in the rows that were returned.
    Shows,
    /// It can decide which rows are returned, or in what order.
    Decides,
}

/// One column of one mention.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) mention: usize,
    pub(super) column: &'a Column,
}

/// Where the value of a name comes from.
#[derive(Debug, Clone, Copy)]
pub(super) enum Origin<'a> {
    Column(Slot<'a>),
    /// A whole row of this mention.
    Row(usize),
    /// A result column of a derived table, a CTE or a view, by its index among the reading's outputs.
    Output(usize),
    /// An element of the list that this part of the key is.
    Element(usize),
    Unknown,
}

impl<'a> Origin<'a> {
    fn slot(self) -> Option<Slot<'a>> {
        if let Self::Column(slot) = self { Some(slot) } else { None }
    }
}

/// One result column of a SELECT or of a set operation.
#[derive(Debug, Default)]
pub(super) struct Output<'a> {
    /// If it is a plain copy, what it copies: one origin for each branch of a set operation.
    pub(super) copies: Vec<Origin<'a>>,
    /// Whether a condition on it holds for the copied columns too. A LIMIT, for one, stands in the way.
    pub(super) passes_conditions: bool,
    /// All that it is computed from.
    pub(super) reads: Vec<Origin<'a>>,
    pub(super) used_for: Use,
}

/// A value that a column is compared with.
#[derive(Debug, Clone)]
pub(super) enum Comparand<'a> {
    /// An expression that names no column.
    Constant(Box<Expr>),
    /// An element of the list that this part of the key is.
    Element(usize),
    /// One of the rows of a set-returning call that names no column.
    Rows(Box<Expr>),
    /// Another mention's column.
    Column {
        slot: Slot<'a>,
        /// Set if the outermost SELECT could also give this value.
        outermost: Option<OutermostColumn>,
    },
}

/// A column of an item in the outermost FROM.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct OutermostColumn {
    pub(super) item: usize,
    /// How the outermost SELECT names it.
    pub(super) sql: String,
}

/// `column = comparand`.
#[derive(Debug, Clone)]
pub(super) struct Equality<'a> {
    pub(super) column: &'a Column,
    pub(super) comparand: Comparand<'a>,
}

/// Equalities of which a row must meet at least one, or else it cannot affect the answer.
pub(super) type Clause<'a> = Vec<Equality<'a>>;

/// A clause that one mention's rows must meet.
#[derive(Debug)]
pub(super) struct Restriction<'a> {
    pub(super) mention: usize,
    pub(super) clause: Clause<'a>,
}

/// The part of the outermost SELECT in which something stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Place {
    /// Its WHERE or ORDER BY, or the first table of its FROM.
    #[default]
    Deciding,
    /// The result column with this index among the reading's outputs.
    Output(usize),
    /// The join with this index, with its right side and its ON.
    Join(usize),
}

/// One place where a query names a table. A view or a CTE that is used twice gives two of each.
#[derive(Debug, new)]
pub(super) struct Mention<'a> {
    pub(super) table: &'a str,
    pub(super) relation: &'a Relation,
    /// Where the statement's own text names it, if that does and not a view.
    pub(super) written_at: Option<Location>,
    pub(super) place: Place,
    /// By column name.
    #[new(default)]
    pub(super) uses: BTreeMap<&'a str, Use>,
    /// The use of the row as one value.
    #[new(default)]
    pub(super) row_use: Use,
    #[new(default)]
    pub(super) clauses: Vec<Clause<'a>>,
    /// Conditions on its own columns alone, under their bare names. A row that fails one cannot affect the answer.
    #[new(default)]
    pub(super) filters: Vec<Expr>,
    /// Which of the rows that this mention sees a key query would see.
    #[new(default)]
    pub(super) key_rows: KeyRows,
    /// The mentions inside its policies, by their indexes.
    #[new(default)]
    pub(super) in_policies: Range<usize>,
}

impl<'a> Mention<'a> {
    /// The equalities of all its clauses.
    pub(super) fn equalities(&self) -> impl Iterator<Item = &Equality<'a>> {
        self.clauses.iter().flatten()
    }

    /// Whether a key query on this mention's table finds every row that can matter to the mention `other`.
    pub(super) fn gives_keys_to(&self, other: usize) -> bool {
        match self.key_rows {
            KeyRows::All => true,
            // A hidden row gives no key, so nothing would notice the membership that comes to show it.
            KeyRows::Visible => !self.in_policies.contains(&other),
            KeyRows::Unrelated => false,
        }
    }
}

/// One join of the outermost FROM.
#[derive(Debug)]
pub(super) struct Join {
    /// The items of its right side.
    pub(super) items: Range<usize>,
    /// It is a LEFT JOIN, and no later join can make its left side NULL.
    pub(super) keeps_left_rows: bool,
    /// Its right side gives at most one row for each row of its left side.
    pub(super) is_to_one: bool,
}

/// The outermost SELECT, if each of its rows comes from one row of some of its items.
#[derive(Debug, Default)]
pub(super) struct Outermost<'a> {
    /// The columns of those items, which can be added to the result. Without GROUP BY, that is all items.
    pub(super) columns: Vec<(OutermostColumn, Origin<'a>)>,
    pub(super) joins: Vec<Join>,
    /// Each use of one of its items, with where that is.
    pub(super) references: Vec<(Place, usize)>,
    /// The number of rows that a join gives can decide what is returned, as with OFFSET or HAVING.
    pub(super) counts_rows: bool,
}

/// What was found in one query.
#[derive(Debug, Default)]
pub(super) struct Reading<'a> {
    pub(super) mentions: Vec<Mention<'a>>,
    pub(super) outputs: Vec<Output<'a>>,
    /// The result's columns, by their index among `outputs`.
    pub(super) result: Vec<usize>,
    pub(super) outermost: Option<Outermost<'a>>,
    /// Something other than equalities, such as a LIMIT or a range, keeps rows out of the result.
    pub(super) hides_rows: bool,
    /// A view's definition, a policy or a function's body could not be read, so its tables have no mentions.
    pub(super) has_unread_view: bool,
}

impl<'a> Reading<'a> {
    /// Notes a use of a value, and so of all that it is computed from.
    pub(super) fn mark(&mut self, origin: Origin<'a>, used_for: Use) {
        let mut waiting = vec![origin];
        while let Some(origin) = waiting.pop() {
            let known = match origin {
                Origin::Column(Slot { mention, column }) if !column.is_virtual => {
                    self.mentions[mention].uses.entry(&column.name).or_default()
                }
                // A column that is computed when read may depend on any other.
                Origin::Column(Slot { mention, .. }) | Origin::Row(mention) => {
                    &mut self.mentions[mention].row_use
                }
                Origin::Output(index) => {
                    let output = &mut self.outputs[index];
                    if used_for > output.used_for {
                        waiting.extend(&output.reads);
                    }
                    &mut output.used_for
                }
                Origin::Element(_) | Origin::Unknown => continue,
            };
            *known = used_for.max(*known);
        }
    }

    pub(super) fn mark_all(&mut self, origins: impl IntoIterator<Item = Origin<'a>>, used_for: Use) {
        origins.into_iter().for_each(|origin| self.mark(origin, used_for));
    }

    /// Adds a result column that is a plain copy, and gives its index.
    pub(super) fn add_copy(&mut self, origin: Origin<'a>) -> usize {
        self.mark(origin, Use::Nothing);
        self.outputs.push(Output { copies: vec![origin], reads: vec![origin], ..Output::default() });
        self.outputs.len() - 1
    }

    /// Keeps only those columns of the outermost SELECT that are among the result's `width`, for a query to which
    /// none can be added. It gives each by how the SELECT names it.
    pub(super) fn keep_shown_columns(&mut self, width: usize) -> BTreeMap<String, ShownColumn> {
        let locate = |(column, origin): &(OutermostColumn, Origin<'a>)| {
            let is_copy =
                |output: &usize| matches!(self.outputs[*output].copies[..], [it] if is_same(it, *origin));
            let index = self.result.iter().position(is_copy).filter(|_| self.result.len() == width)?;
            let spelling = self.only_column(*origin)?.column.spelling;
            Some((column.sql.clone(), ShownColumn { index, spelling }))
        };
        let shown: BTreeMap<_, _> =
            self.outermost.iter().flat_map(|it| &it.columns).filter_map(locate).collect();
        self.outermost
            .iter_mut()
            .for_each(|it| it.columns.retain(|(column, _)| shown.contains_key(&column.sql)));
        shown
    }

    /// The origins that a value is a copy of, through any derived tables. A computed value gives `None`.
    pub(super) fn provenance(&self, origin: Origin<'a>) -> Option<Vec<Origin<'a>>> {
        self.follow(origin, |_| true)
    }

    /// The columns that a condition on this value holds for.
    pub(super) fn targets(&self, origin: Origin<'a>) -> Vec<Slot<'a>> {
        let origins = self.follow(origin, |output| output.passes_conditions).unwrap_or_default();
        origins.into_iter().filter_map(Origin::slot).collect()
    }

    /// The one column that a value is a copy of.
    pub(super) fn only_column(&self, origin: Origin<'a>) -> Option<Slot<'a>> {
        if let [Origin::Column(slot)] = self.provenance(origin)?[..] { Some(slot) } else { None }
    }

    fn follow(&self, origin: Origin<'a>, may_enter: fn(&Output<'a>) -> bool) -> Option<Vec<Origin<'a>>> {
        let (mut waiting, mut found) = (vec![origin], Vec::new());
        while let Some(origin) = waiting.pop() {
            match origin {
                Origin::Output(index) => {
                    let output =
                        Some(&self.outputs[index]).filter(|it| may_enter(it) && !it.copies.is_empty())?;
                    waiting.extend(&output.copies);
                }
                Origin::Column(_) | Origin::Element(_) => found.push(origin),
                Origin::Row(_) | Origin::Unknown => return None,
            }
        }
        // A set operation converts its branches to one type, which could make unequal values equal.
        let spelling = |it: &Origin<'a>| Some(it.slot()?.column.spelling);
        let alike = |pair: &[Origin<'a>]| {
            spelling(&pair[0]).zip(spelling(&pair[1])).is_some_and(|(one, other)| compare_alike(one, other))
        };
        found.windows(2).all(alike).then_some(found)
    }

    /// Whether what stands in this place is only evaluated for the rows that are returned, and cannot decide
    /// which those are.
    pub(super) fn only_shows(&self, place: Place) -> bool {
        let Some(outermost) = &self.outermost else { return false };
        // A join can only be used by later ones, so those are judged first.
        let mut joins = vec![false; outermost.joins.len()];
        let judge = |place: Place, joins: &[bool]| match place {
            Place::Deciding => false,
            Place::Output(index) => self.outputs[index].used_for < Use::Decides,
            Place::Join(index) => joins[index],
        };
        for (index, join) in outermost.joins.iter().enumerate().rev() {
            let mut uses = outermost.references.iter().filter(|(_, item)| join.items.contains(item));
            joins[index] = join.keeps_left_rows
                && (join.is_to_one || !outermost.counts_rows)
                && uses.all(|(user, _)| *user == Place::Join(index) || judge(*user, &joins));
        }
        judge(place, &joins)
    }
}

/// Whether equal values of two columns always have equal tags.
pub(super) fn compare_alike(one: Spelling, other: Spelling) -> bool {
    matches!((one, other), (Spelling::Integer(_), Spelling::Integer(_))) || (one == other && one.can_tag())
}

pub(super) fn is_same(one: Origin<'_>, other: Origin<'_>) -> bool {
    match (one, other) {
        (Origin::Column(one), Origin::Column(other)) => {
            one.mention == other.mention && std::ptr::eq(one.column, other.column)
        }
        (Origin::Output(one), Origin::Output(other)) => one == other,
        _ => false,
    }
}
