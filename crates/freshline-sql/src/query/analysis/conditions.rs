//! Finds which rows a condition rules out.
//!
//! Every rule here says that deleting some rows of one mention cannot change the answer, whatever the tables hold.
//! They rest on `=` never being true for NULL, so a row that an outer join fills with NULL fails them too.

use std::collections::HashMap;
use std::ptr;

use derive_new::new;
use sqlparser::ast::{Array, BinaryOperator, Expr, FunctionArgExpr, InTarget, Query, SetExpr, Value};

use super::ast::{
    arguments, cast_type, identifiers, is_constant, is_printable, keeps_value, only_value, operands,
    parameter, uncast, unwrapped,
};
use super::reading::{Comparand, Equality, Origin, Reading, Restriction, Slot, compare_alike};
use super::scope::{Items, Reference};
use super::syntax;
use crate::catalog::Dialect;
use crate::query::lists::array_elements;

/// What the names and subqueries of the SELECTs so far have turned out to mean, by their addresses.
#[derive(Default)]
pub(super) struct Resolutions<'a> {
    pub(super) names: HashMap<*const Expr, Reference<'a>>,
    pub(super) subqueries: HashMap<*const Query, Subquery<'a>>,
}

impl<'a> Resolutions<'a> {
    /// What `expr` means, if it is a name that can only be one column.
    pub(super) fn column(&self, expr: &Expr) -> Option<&Reference<'a>> {
        identifiers(expr).and(self.names.get(&ptr::from_ref(unwrapped(expr))))
    }
}

pub(super) struct Subquery<'a> {
    pub(super) columns: Vec<Origin<'a>>,
    /// It gives no row unless some rows pass its WHERE. An aggregate without GROUP BY always gives one.
    pub(super) needs_rows: bool,
}

/// Reads the conditions of one WHERE or ON.
#[derive(new)]
pub(super) struct Conditions<'r, 'a> {
    reading: &'r Reading<'a>,
    resolutions: &'r Resolutions<'a>,
    dialect: Dialect,
    /// The items whose rows the condition can rule out.
    items: &'r Items,
    /// What holds inside `x IN (SELECT …)`, even if that is only one side of an OR.
    #[new(default)]
    inside_subqueries: Vec<Restriction<'a>>,
}

impl<'r, 'a> Conditions<'r, 'a> {
    /// All that follows from a condition that rows must pass.
    pub(super) fn restrictions(mut self, condition: &Expr) -> Vec<Restriction<'a>> {
        let mut found = self.condition(condition);
        found.append(&mut self.inside_subqueries);
        found
    }

    /// The same for `left = right`, where USING compares two columns.
    pub(super) fn equal_columns(&self, left: &Reference<'a>, right: &Reference<'a>) -> Vec<Restriction<'a>> {
        let one_way = |target: &Reference<'a>, source: &Reference<'a>| {
            let slots = if self.items.has(target) { self.reading.targets(target.origin) } else { Vec::new() };
            restrict(slots, self.values_of(source.origin, Some(source)))
        };
        one_way(left, right).into_iter().chain(one_way(right, left)).collect()
    }

    fn condition(&mut self, condition: &Expr) -> Vec<Restriction<'a>> {
        match unwrapped(condition) {
            all @ Expr::BinaryOp { op: BinaryOperator::And, .. } => operands(all, &BinaryOperator::And)
                .into_iter()
                .flat_map(|term| self.condition(term))
                .collect(),
            any @ Expr::BinaryOp { op: BinaryOperator::Or, .. } => {
                let arms = operands(any, &BinaryOperator::Or).into_iter().map(|arm| self.condition(arm));
                either(arms.collect())
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => self.equality(left, right),
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
                either(list.iter().map(|item| self.equality(expr, item)).collect())
            }
            Expr::In { expr, target: InTarget::Subquery(query), negated: false, .. } => {
                self.among_rows(expr, query)
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => match unwrapped(right) {
                Expr::Subquery(query) => self.among_rows(left, query),
                array => restrict(self.targets(left), self.elements(array)),
            },
            // The subquery gives a row only if its WHERE holds, and that may compare one of our columns.
            Expr::Exists { subquery, negated: false } => match (&*subquery.body, self.subquery(subquery)) {
                (SetExpr::Select(select), Some(Subquery { needs_rows: true, .. })) => {
                    select.selection.as_ref().map(|it| self.condition(it)).unwrap_or_default()
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    fn equality(&self, left: &Expr, right: &Expr) -> Vec<Restriction<'a>> {
        let (left, right) = (fields(left), fields(right));
        let pairs = left.iter().zip(&right).filter(|_| left.len() == right.len());
        let both_ways = pairs.flat_map(|(left, right)| [(left, right), (right, left)]);
        both_ways.flat_map(|(column, value)| restrict(self.targets(column), self.values(value))).collect()
    }

    /// `left IN (query)`. Rows on either side that match none on the other cannot make it true.
    fn among_rows(&mut self, left: &Expr, query: &Query) -> Vec<Restriction<'a>> {
        if let Some(call @ Expr::Function(_)) =
            only_value(query).filter(|it| is_constant(it) && self.dialect == Dialect::Postgres)
        {
            return restrict(self.targets(left), Some(vec![Comparand::Rows(call.clone().into())]));
        }
        let columns = self.subquery(query).map(|it| it.columns.clone()).unwrap_or_default();
        let mut found = Vec::new();
        for (outer, inner) in
            fields(left).into_iter().zip(&columns).filter(|_| fields(left).len() == columns.len())
        {
            found.extend(restrict(self.targets(outer), self.values_of(*inner, None)));
            self.inside_subqueries.extend(restrict(self.reading.targets(*inner), self.values(outer)));
        }
        found
    }

    fn subquery(&self, query: &Query) -> Option<&'r Subquery<'a>> {
        self.resolutions.subqueries.get(&ptr::from_ref(query))
    }

    /// The column that `expr` is, if it has no cast or only one that changes no value.
    fn reference(&self, expr: &Expr) -> Option<&'r Reference<'a>> {
        let (reference, cast) = (self.resolutions.column(uncast(expr))?, cast_type(expr));
        let is_kept = |cast| {
            let keeps = |it: &Origin<'a>| matches!(it, Origin::Column(slot) if keeps_value(cast, slot.column.spelling));
            self.dialect == Dialect::Postgres
                && self.reading.provenance(reference.origin).is_some_and(|origins| origins.iter().all(keeps))
        };
        cast.is_none_or(is_kept).then_some(reference)
    }

    /// The columns that a condition on `expr` restricts.
    fn targets(&self, expr: &Expr) -> Vec<Slot<'a>> {
        let reference = self.reference(expr).filter(|it| self.items.has(it));
        reference.map(|it| self.reading.targets(it.origin)).unwrap_or_default()
    }

    /// All that `expr` can be, apart from NULL. `None` means that it can be anything.
    fn values(&self, expr: &Expr) -> Option<Vec<Comparand<'a>>> {
        match unwrapped(expr) {
            constant if is_constant(constant) => Some(vec![Comparand::Constant(constant.clone().into())]),
            Expr::Subquery(query) => match self.subquery(query)?.columns[..] {
                [only] => self.values_of(only, None),
                _ => None,
            },
            other => self.reference(other).and_then(|it| self.values_of(it.origin, Some(it))),
        }
    }

    fn values_of(&self, origin: Origin<'a>, named: Option<&Reference<'a>>) -> Option<Vec<Comparand<'a>>> {
        let origins = self.reading.provenance(origin)?;
        let outermost = named.and_then(Reference::as_outermost).filter(|_| origins.len() == 1);
        let comparand = |origin| match origin {
            Origin::Column(slot) => Some(Comparand::Column { slot, outermost: outermost.clone() }),
            Origin::Element(part) => Some(Comparand::Element(part)),
            _ => None,
        };
        origins.into_iter().map(comparand).collect()
    }

    /// The elements of one of PostgreSQL's arrays.
    fn elements(&self, array: &Expr) -> Option<Vec<Comparand<'a>>> {
        let (inner, cast) = (uncast(array), cast_type(array));
        let is_as_text = cast.is_none_or(|cast| cast.to_string() == r#""text"[]"#);
        match inner {
            Expr::Array(Array { elem, .. }) if is_as_text => {
                // Text stays as it is when it is cast to text. A value of another type might not.
                let is_text = |it: &Expr| {
                    cast_type(it).is_none_or(|it| it.to_string().eq_ignore_ascii_case("character varying"))
                };
                let each = elem.iter().map(|it| self.values(it).filter(|_| cast.is_none() || is_text(it)));
                Some(each.collect::<Option<Vec<_>>>()?.concat())
            }
            // The server writes a constant array in the form of the array's own type.
            Expr::Value(value) if parameter(inner).is_none() => {
                let literal = |text| Comparand::Constant(Expr::value(Value::SingleQuotedString(text)).into());
                let is_cut = cast.is_some_and(|cast| cast.to_string().contains('('));
                let elements = array_elements(&value.value.clone().into_string()?).filter(|_| !is_cut)?;
                Some(elements.into_iter().map(literal).collect())
            }
            Expr::Function(_) | Expr::Cast { .. } if is_constant(array) && is_printable(array) => {
                let rows = syntax::parse_expression(self.dialect, &format!("pg_catalog.unnest({array})"))?;
                Some(vec![Comparand::Rows(rows.into())])
            }
            _ => parameter(inner).filter(|_| is_as_text).map(|part| vec![Comparand::Element(part)]),
        }
    }
}

/// The fields of a row value. Anything else is a row of one.
fn fields(expr: &Expr) -> Vec<&Expr> {
    match unwrapped(expr) {
        Expr::Tuple(fields) => fields.iter().collect(),
        Expr::Function(row) if row.name.to_string() == "ROW" => {
            let fields = arguments(row)
                .map(|it| if let FunctionArgExpr::Expr(field) = it { Some(field) } else { None });
            fields.collect::<Option<_>>().unwrap_or_else(|| vec![expr])
        }
        _ => vec![expr],
    }
}

/// Says of each column that it must equal one of `values`.
fn restrict<'a>(columns: Vec<Slot<'a>>, values: Option<Vec<Comparand<'a>>>) -> Vec<Restriction<'a>> {
    let Some(values) = values else { return Vec::new() };
    let restriction = |Slot { mention, column }: Slot<'a>| {
        let fits = |value: &Comparand<'a>| match value {
            Comparand::Column { slot, .. } => {
                slot.mention != mention && compare_alike(slot.column.spelling, column.spelling)
            }
            _ => true,
        };
        let clause = values.iter().map(|value| Equality { column, comparand: value.clone() }).collect();
        values.iter().all(fits).then_some(Restriction { mention, clause })
    };
    columns.into_iter().filter_map(restriction).collect()
}

/// What holds if at least one of several arms does: only what each of them says of the same mention.
fn either(arms: Vec<Vec<Restriction<'_>>>) -> Vec<Restriction<'_>> {
    let Some((first, others)) = arms.split_first() else { return Vec::new() };
    let widen = |own: &Restriction<'_>| {
        let name = |it: &Restriction<'_>| it.clause.first().map(|equality| equality.column.name.clone());
        // A clause on the same column keeps the result narrow, as for `(a, b) IN ((1, 2), (3, 4))`.
        let pick = |arm: &'_ Vec<Restriction<'_>>| {
            let mut same_mention = arm.iter().enumerate().filter(|(_, it)| it.mention == own.mention);
            let same_column = same_mention.clone().find(|(_, it)| name(it) == name(own));
            same_column.or_else(|| same_mention.next()).map(|(index, _)| index)
        };
        others.iter().map(pick).collect::<Option<Vec<_>>>()
    };
    let widened = first.iter().filter_map(|own| {
        let picked = others.iter().zip(widen(own)?).flat_map(|(arm, index)| &arm[index].clause);
        Some(Restriction { mention: own.mention, clause: own.clause.iter().chain(picked).cloned().collect() })
    });
    widened.collect()
}
