//! Recognises a SELECT that is grouped by a table's primary key, which is how ORMs write a list with counts.
//!
//! Each of its rows stands for one row of that table, so the table's other columns only show, as in a plain SELECT.

use sqlparser::ast::{Expr, GroupByExpr, OrderByKind, Select};

use super::ast::{function_name, identifiers, unwrapped};
use super::conditions::Resolutions;
use super::reading::{Origin, Reading};
use super::scope::{self, Reference, Scope};
use crate::catalog::{Dialect, Relation};
use crate::query::statement::is_among;

/// The column of the FROM that `expr` names, unless the name could also mean something else.
pub(super) fn column<'a>(expr: &Expr, scope: &Scope<'a>, dialect: Dialect) -> Option<Reference<'a>> {
    let meanings = scope::resolve(std::slice::from_ref(scope), dialect, identifiers(expr)?).ok()?;
    meanings.certain.filter(|_| meanings.results.is_empty())
}

pub(super) fn is_in_key(column: &Reference<'_>, reading: &Reading<'_>) -> bool {
    matches!(column.origin, Origin::Column(slot)
        if reading.mentions[slot.mention].relation.primary_key.contains(&slot.column.name))
}

/// The tables whose whole primary key is in a GROUP BY of plain columns.
pub(super) fn keyed_items<'a>(
    select: &Select,
    scope: &Scope<'a>,
    reading: &Reading<'a>,
    dialect: Dialect,
) -> Vec<usize> {
    let columns: Option<Vec<_>> = match &select.group_by {
        GroupByExpr::Expressions(list, modifiers) if modifiers.is_empty() => {
            list.iter().map(|expr| column(expr, scope, dialect)).collect()
        }
        _ => None,
    };
    let columns = columns.unwrap_or_default();
    let is_keyed = |item: &usize| {
        let Some(relation) = scope.items[*item].mention.map(|it| reading.mentions[it].relation) else {
            return false;
        };
        let is_grouped = |name: &String| {
            let mut own = columns.iter().filter(|column| column.item == *item);
            own.any(|column| matches!(column.origin, Origin::Column(slot) if slot.column.name == *name))
        };
        key_names_one_row(relation, dialect) && relation.primary_key.iter().all(is_grouped)
    };
    (0..scope.items.len()).filter(is_keyed).collect()
}

/// Whether only the columns of the `keyed` items decide which groups are returned, and no aggregate does.
pub(super) fn is_picked_by_keyed(
    select: &Select,
    order: Option<&OrderByKind>,
    scope: &Scope<'_>,
    keyed: &[usize],
    dialect: Dialect,
) -> bool {
    let is_keyed = |expr: &Expr| column(expr, scope, dialect).is_some_and(|it| keyed.contains(&it.item));
    select.having.is_none()
        && match order {
            Some(OrderByKind::Expressions(list)) => list.iter().all(|it| is_keyed(&it.expr)),
            Some(OrderByKind::All(_)) => false,
            None => true,
        }
}

/// The plain columns of a GROUP BY by which every group is grouped. Its names must have been resolved.
pub(super) fn plain_columns<'a>(list: &[Expr], resolutions: &Resolutions<'a>) -> Vec<Origin<'a>> {
    // With grouping sets, a row for all groups together is made from the rows of each.
    let has_sets = list.iter().any(|it| match unwrapped(it) {
        Expr::Function(call) => is_among("rollup cube", &function_name(call)),
        other => matches!(other, Expr::GroupingSets(_) | Expr::Cube(_) | Expr::Rollup(_) | Expr::Tuple(_)),
    });
    list.iter().filter(|_| !has_sets).filter_map(|it| resolutions.column(it)).map(|it| it.origin).collect()
}

fn key_names_one_row(relation: &Relation, dialect: Dialect) -> bool {
    // SQLite lets any other primary key be NULL in several rows.
    let is_rowid =
        |name: &String| relation.column(name).is_some_and(|it| it.type_name.eq_ignore_ascii_case("INTEGER"));
    let is_never_null =
        dialect == Dialect::Postgres || matches!(&relation.primary_key[..], [only] if is_rowid(only));
    is_never_null && relation.unique.contains(&relation.primary_key) && !relation.has_inheritance_children()
}
