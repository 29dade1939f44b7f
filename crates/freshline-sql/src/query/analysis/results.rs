//! What the result columns of a SELECT are copies of, and whether a condition from outside reaches through them.

use std::ptr;

use sqlparser::ast::{Expr, UnaryOperator};

use super::ast::{arguments, function_name, has, identifiers, list_part, unwrapped};
use super::conditions::Resolutions;
use super::reading::{Origin, Output, Reading, Use, is_same};
use super::scope::{Columns, Scope};
use crate::catalog::Dialect;

/// What a result column of this SELECT is a plain copy of. Its names must have been resolved.
pub(super) fn copied<'a>(
    expr: &Expr,
    scope: &Scope<'a>,
    resolutions: &Resolutions<'a>,
    dialect: Dialect,
) -> Option<Origin<'a>> {
    let plain = match unwrapped(expr) {
        Expr::Function(call) => return list_part(&function_name(call), arguments(call)).map(Origin::Element),
        // On SQLite, `+value` lets an element of a list compare as it would in a written list.
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } if dialect == Dialect::Sqlite => &**expr,
        _ => expr,
    };
    let reference = resolutions.column(plain)?;
    let is_unchanged = ptr::eq(plain, expr) || matches!(reference.origin, Origin::Element(_));
    // A condition on a subquery's result says nothing of an outer row that it copies.
    (is_unchanged && reference.scope == scope.id).then_some(reference.origin)
}

/// The columns of a set operation. Those of its branches all decide, since it compares rows.
pub(super) fn combine<'a>(branches: &[Columns<'a>], reading: &mut Reading<'a>) -> Columns<'a> {
    reading.mark_all(branches.iter().flat_map(Columns::origins), Use::Decides);
    let mut columns = branches.first().cloned().unwrap_or_default();
    let are_aligned = branches.iter().all(|it| !it.is_open && it.named.len() == columns.named.len());
    for (index, column) in columns.named.iter_mut().enumerate() {
        let copies = branches.iter().filter(|_| are_aligned).map(|it| it.named[index].origin).collect();
        column.origin = Origin::Output(reading.outputs.len());
        reading.outputs.push(Output { copies, passes_conditions: true, ..Output::default() });
    }
    columns
}

/// The result columns that an item of ORDER BY, GROUP BY or DISTINCT ON may give by their number.
pub(super) fn numbered<'a>(expr: &Expr, columns: &Columns<'a>) -> Vec<Origin<'a>> {
    let is_number = !has(expr, |it| identifiers(it).is_some() || matches!(it, Expr::Function(_)));
    let number = unwrapped(expr).to_string().parse::<usize>().ok().filter(|_| !columns.is_open);
    let meant = columns.origins().zip(1..).filter(|(_, at)| is_number && number.is_none_or(|it| it == *at));
    meant.map(|(origin, _)| origin).collect()
}

/// Lets conditions reach through these columns. If the SELECT aggregates, that is only true of those in `grouped_by`.
pub(super) fn pass_conditions<'a>(
    columns: &Columns<'a>,
    grouped_by: Option<&[Origin<'a>]>,
    reading: &mut Reading<'a>,
) {
    let passes = |copy: &Origin<'a>| grouped_by.is_none_or(|all| all.iter().any(|it| is_same(*it, *copy)));
    for index in outputs(columns) {
        let output = &mut reading.outputs[index];
        output.passes_conditions = output.copies.iter().all(passes);
    }
}

pub(super) fn block_conditions(columns: &Columns<'_>, reading: &mut Reading<'_>) {
    outputs(columns).for_each(|index| reading.outputs[index].passes_conditions = false);
}

/// The indexes of these columns among the reading's outputs.
pub(super) fn outputs(columns: &Columns<'_>) -> impl Iterator<Item = usize> {
    columns.origins().filter_map(|origin| if let Origin::Output(index) = origin { Some(index) } else { None })
}
