//! Walks expressions: the columns, parameters, functions and subqueries in them.

use std::collections::HashSet;
use std::ops::ControlFlow;

use freshline_core::{Error, Result};
use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget,
    Query, TableFactor, TypedString, Value, ValueWithSpan, Visit, Visitor,
};

use super::purity;
use super::scope::identifiers;
use super::walk::Walker;
use crate::Dialect;
use crate::spelling::{Collation, Spelling};
use crate::statement::{bad_parameter, parameter_index};

impl Walker<'_> {
    /// Walks every expression in `node`. The items of a FROM are left to the walk of the structure.
    pub(super) fn expressions(&mut self, node: &impl Visit) -> Result<()> {
        let mut visitor =
            Expressions { walker: self, skipping: 0, texts: HashSet::new(), tested: HashSet::new() };
        node.visit(&mut visitor).break_value().map_or(Ok(()), Err)
    }
}

struct Expressions<'w, 'a> {
    walker: &'w mut Walker<'a>,
    /// How many enclosing nodes have been walked already.
    skipping: usize,
    /// The operands that are known to be text, so that `'today'` there is only a word.
    texts: HashSet<*const Expr>,
    /// The subqueries of EXISTS, where any row is a yes.
    tested: HashSet<*const Query>,
}

impl Visitor for Expressions<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let flow = self.step(|this| {
            let depth = usize::from(!this.tested.contains(&std::ptr::from_ref(query)));
            this.walker.in_expressions += depth;
            this.walker.query(query).map(|()| this.walker.in_expressions -= depth)
        });
        self.skipping += 1;
        flow
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        self.skipping -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        self.skipping += usize::from(!matches!(factor, TableFactor::NestedJoin { .. }));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        self.skipping -= usize::from(!matches!(factor, TableFactor::NestedJoin { .. }));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.step(|this| this.expression(expr))
    }

    fn pre_visit_value(&mut self, value: &ValueWithSpan) -> ControlFlow<Error> {
        self.step(|this| {
            if let Value::Placeholder(name) = &value.value {
                this.walker.used.insert(parameter_index(name).ok_or_else(|| bad_parameter(name))?);
            }
            Ok(())
        })
    }
}

impl Expressions<'_, '_> {
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> ControlFlow<Error> {
        let result = if self.skipping == 0 { step(self) } else { Ok(()) };
        result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn expression(&mut self, expr: &Expr) -> Result<()> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        if self.walker.followed && !self.texts.contains(&std::ptr::from_ref(expr)) {
            purity::check(self.walker.catalog, expr)?;
        }
        self.walker.found.functions.extend(purity::callee(self.walker.catalog.dialect, expr));
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
                let mut parts = identifiers(expr).into_iter().flatten().rev().map(|it| self.walker.fold(it));
                let (name, table) = (parts.next().unwrap_or_default(), parts.next());
                self.walker.read_column(table.as_deref(), &name)?;
            }
            Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        self.walker.check_field(&self.walker.fold(field))?;
                    }
                }
            }
            Expr::Cast { data_type, .. } | Expr::TypedString(TypedString { data_type, .. }) => {
                self.walker.found.cast_to.insert(data_type.to_string());
            }
            Expr::Exists { subquery, negated: false } => drop(self.tested.insert(&**subquery)),
            Expr::Wildcard(_) => self.walker.read_from_list(),
            Expr::QualifiedWildcard(table, _) => self.walker.read_row(table),
            Expr::Function(function) => self.function(function),
            Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }
            | Expr::IsDistinctFrom(left, right)
            | Expr::IsNotDistinctFrom(left, right) => {
                self.compare(left, [&**right]);
                self.compare(right, [&**left]);
            }
            Expr::Between { expr, low, high, .. } => self.compare(expr, [&**low, &**high]),
            Expr::In { expr, target: InTarget::List(list), .. } => self.compare(expr, list),
            Expr::In { target: InTarget::Table { name, args: None }, .. } => {
                self.walker.whole_relation(name)?
            }
            Expr::In { target: InTarget::Table { name, args: Some(args) }, .. } => {
                self.walker.table_function(name, args)?;
            }
            Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } => {
                self.walker.infer(pattern, "TEXT", Spelling::Text(Collation::Exact));
                self.text(pattern);
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives `operands` the type of `column`, if it is one.
    fn compare<'e>(&mut self, column: &Expr, operands: impl IntoIterator<Item = &'e Expr>) {
        let Some((_, column)) = self.walker.only_column(column) else { return };
        for operand in operands {
            self.walker.infer(operand, &column.type_name, column.spelling);
            if matches!(column.spelling, Spelling::Text(_)) {
                self.text(operand);
            }
        }
    }

    fn text(&mut self, operand: &Expr) {
        // PostgreSQL writes a view's literals with a cast.
        let operand = if let Expr::Cast { expr, .. } = operand { expr } else { operand };
        if matches!(operand, Expr::Value(_)) {
            self.texts.insert(operand);
        }
    }

    fn function(&mut self, function: &Function) {
        let name = purity::name(function);
        for (index, argument) in arguments(function).enumerate() {
            match argument {
                FunctionArgExpr::QualifiedWildcard(table) => self.walker.read_row(table),
                FunctionArgExpr::Expr(value) if name.ends_with("_object") && index % 2 == 0 => {
                    self.text(value)
                }
                FunctionArgExpr::Expr(value)
                    if self.walker.catalog.dialect == Dialect::Sqlite && purity::is_sqlite_time(&name) =>
                {
                    self.walker.infer(value, "a time", Spelling::Time);
                }
                _ => {}
            }
        }
    }
}

pub(super) fn arguments(function: &Function) -> impl Iterator<Item = &FunctionArgExpr> {
    let list = if let FunctionArguments::List(list) = &function.args { &list.args[..] } else { &[] };
    list.iter().map(|argument| {
        let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) =
            argument;
        arg
    })
}
