//! Works out the types of parameters from what they are compared with, since SQLite gives them none.

use std::collections::BTreeMap;

use sqlparser::ast::{BinaryOperator, Expr, FunctionArgExpr, InTarget};

use super::ast::{self, function_name, parameter, unwrapped};
use super::conditions::Resolutions;
use super::reading::{Origin, Reading, Slot};
use crate::catalog::{Collation, SQLITE_TIME_FUNCTIONS, Spelling};
use crate::query::description::Parameter;

/// The types that were found, by the index of their parameter.
#[derive(Default)]
pub(super) struct ParameterTypes(BTreeMap<usize, Parameter>);

impl ParameterTypes {
    pub(super) fn get(&self, index: usize) -> Option<Parameter> {
        self.0.get(&index).cloned()
    }

    /// Gives the parameters that `expr` compares with a column the type of that column.
    pub(super) fn note<'a>(&mut self, expr: &Expr, reading: &Reading<'a>, resolutions: &Resolutions<'a>) {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let pairs: Vec<(&Expr, &Expr)> = match expr {
            Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }
            | Expr::IsDistinctFrom(left, right)
            | Expr::IsNotDistinctFrom(left, right) => match (unwrapped(left), unwrapped(right)) {
                (Expr::Tuple(left), Expr::Tuple(right)) => {
                    left.iter().zip(right).chain(right.iter().zip(left)).collect()
                }
                _ => vec![(left, right), (right, left)],
            },
            Expr::Between { expr, low, high, .. } => vec![(expr, low), (expr, high)],
            Expr::In { expr, target: InTarget::List(list), .. } => {
                list.iter().map(|item| (&**expr, item)).collect()
            }
            Expr::Like { pattern, .. } => {
                return self.set(pattern, "TEXT", Spelling::Text(Collation::Exact));
            }
            Expr::Function(call) if SQLITE_TIME_FUNCTIONS.contains(&&*function_name(call)) => {
                for argument in ast::arguments(call) {
                    if let FunctionArgExpr::Expr(value) = argument {
                        self.set(value, "a time", Spelling::Time);
                    }
                }
                return;
            }
            _ => return,
        };
        for (column, value) in pairs {
            // The branches of a set operation have a provenance only if their columns compare alike.
            let copied = resolutions.column(column).and_then(|it| reading.provenance(it.origin));
            if let Some([Origin::Column(Slot { column, .. }), ..]) = copied.as_deref() {
                self.set(value, &column.type_name, column.spelling);
            }
        }
    }

    /// Gives a parameter this type, unless it has one.
    pub(super) fn set(&mut self, expr: &Expr, type_name: &str, spelling: Spelling) {
        if let Some(part) = parameter(expr) {
            let type_name = if type_name.is_empty() { "any" } else { type_name };
            self.0.entry(part).or_insert(Parameter::new(type_name, spelling));
        }
    }
}
