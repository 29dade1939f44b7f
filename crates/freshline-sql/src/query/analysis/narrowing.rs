//! Applies the WHERE and the ONs of one SELECT to the tables that it mentions.

use std::ops::Range;

use derive_new::new;
use sqlparser::ast::{BinaryOperator, Expr, FunctionArgExpr, InTarget};

use super::ast::{self, has, identifiers, operands};
use super::conditions::{Conditions, Resolutions};
use super::reading::{Origin, Reading, Restriction, Unreadable, compare_alike};
use super::scope::{Items, LeftJoin, Reference, Scope};
use crate::catalog::Dialect;

/// Adds to each mention the clauses and filters that its rows must pass.
#[derive(new)]
pub(super) struct Narrowing<'r, 'a> {
    reading: &'r mut Reading<'a>,
    scope: &'r mut Scope<'a>,
    resolutions: &'r Resolutions<'a>,
    dialect: Dialect,
}

impl<'a> Narrowing<'_, 'a> {
    /// Notes what follows from a condition that the rows of some items of the current SELECT must pass.
    pub(super) fn restrict(&mut self, condition: &Expr, range: Range<usize>) {
        let items = Items { scope: self.scope.id, range };
        for term in operands(condition, &BinaryOperator::And) {
            let conditions = Conditions::new(self.reading, self.resolutions, self.dialect, &items);
            let restrictions = conditions.restrictions(term);
            self.reading.hides_rows |= restrictions.is_empty() && !ast::is_constant(term);
            self.apply(restrictions);
            if let Some(mention) = self.only_mention(term, &items) {
                self.reading.mentions[mention].filters.push(ast::on_own_table(term, self.dialect));
            }
        }
    }

    /// Notes what the ON of a LEFT JOIN would say of its left side, which is the items `left`.
    pub(super) fn note_left_join(&mut self, condition: &Expr, left: Range<usize>) {
        let (item, if_inner) = (left.end, self.restrictions(condition, left));
        self.scope.left_joins.push(LeftJoin { item, if_inner });
    }

    /// Treats a LEFT JOIN as an inner one if the WHERE drops each row that found no match. Prisma writes every
    /// filter on a related row like that.
    pub(super) fn tighten_left_joins(&mut self, condition: &Expr) {
        for LeftJoin { item, if_inner } in std::mem::take(&mut self.scope.left_joins) {
            let right = Items { scope: self.scope.id, range: item..item + 1 };
            let is_not_null = |term: &Expr| match term {
                Expr::IsNotNull(value) => {
                    self.resolutions.column(value).is_some_and(|column| right.has(column))
                }
                _ => false,
            };
            let is_compared = |it: &Restriction<'a>| Some(it.mention) == self.scope.items[item].mention;
            if operands(condition, &BinaryOperator::And).into_iter().any(is_not_null)
                || self.restrictions(condition, right.range.clone()).iter().any(is_compared)
            {
                self.apply(if_inner);
            }
        }
    }

    /// Notes that USING compares the column `name` of two sides, and gives both columns.
    pub(super) fn using(
        &mut self,
        name: &str,
        sides: [&Range<usize>; 2],
        ruled: Range<usize>,
    ) -> Result<[Reference<'a>; 2], Unreadable> {
        let [left, right] = sides.map(|side| self.scope.find(self.dialect, side.clone(), None, name));
        let ([left], [right]) = (&left[..], &right[..]) else { return Err(Unreadable) };
        let spellings =
            [left, right].map(|side| self.reading.only_column(side.origin).map(|it| it.column.spelling));
        // The bare name would mean one side converted to the other's type.
        if !matches!(spellings, [Some(one), Some(other)] if one == other || compare_alike(one, other)) {
            return Err(Unreadable);
        }
        let items = Items { scope: self.scope.id, range: ruled };
        self.apply(
            Conditions::new(self.reading, self.resolutions, self.dialect, &items).equal_columns(left, right),
        );
        self.scope.items[right.item].merged.push(name.to_owned());
        Ok([left.clone(), right.clone()])
    }

    /// What a condition says of some items of the current SELECT.
    fn restrictions(&self, condition: &Expr, range: Range<usize>) -> Vec<Restriction<'a>> {
        let items = Items { scope: self.scope.id, range };
        Conditions::new(self.reading, self.resolutions, self.dialect, &items).restrictions(condition)
    }

    fn apply(&mut self, restrictions: Vec<Restriction<'a>>) {
        for Restriction { mention, clause } in restrictions {
            self.reading.mentions[mention].clauses.push(clause);
        }
    }

    /// The mention whose columns are all that `term` uses, if the term is tested on that table's real rows.
    ///
    /// Above an outer join, a term such as `b.id IS NULL` passes because a row is missing, so the rows that fail
    /// it still matter.
    fn only_mention(&self, term: &Expr, items: &Items) -> Option<usize> {
        let found = std::cell::Cell::new(None);
        let is_foreign = |expr: &Expr| match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => match self.resolutions.column(expr) {
                Some(reference @ Reference { origin: Origin::Column(slot), .. }) if items.has(reference) => {
                    let is_renamed = !identifiers(expr)
                        .and_then(|it| it.last())
                        .is_some_and(|it| self.dialect.same(&self.dialect.fold(it), &slot.column.name));
                    is_renamed
                        || self.scope.items[reference.item].is_nullable
                        || found.replace(Some(slot.mention)).is_some_and(|other| other != slot.mention)
                }
                _ => true,
            },
            Expr::Function(call) => ast::arguments(call).any(|it| !matches!(it, FunctionArgExpr::Expr(_))),
            other => matches!(
                other,
                Expr::Wildcard(_)
                    | Expr::QualifiedWildcard(..)
                    | Expr::CompoundFieldAccess { .. }
                    | Expr::In { target: InTarget::Table { .. }, .. }
            ),
        };
        (!has(term, is_foreign) && ast::is_printable(term)).then(|| found.get())?
    }
}
