//! Walks expressions: the columns, parameters and subqueries in them.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, Query,
    TableFactor, Visit, Visitor,
};

use super::scope::identifiers;
use super::walk::{Result, Unreadable, Walker};
use crate::Dialect;
use crate::spelling::{Collation, SQLITE_TIME_FUNCTIONS, Spelling};

impl Walker<'_> {
    /// Walks every expression in `node`. The items of a FROM are left to the walk of the structure.
    pub(super) fn expressions(&mut self, node: &impl Visit) -> Result<()> {
        let mut visitor = Expressions { walker: self, skipping: 0, tested: HashSet::new() };
        node.visit(&mut visitor).break_value().map_or(Ok(()), Err)
    }
}

struct Expressions<'w, 'a> {
    walker: &'w mut Walker<'a>,
    /// How many enclosing nodes have been walked already.
    skipping: usize,
    /// The subqueries of EXISTS, where any row is a yes.
    tested: HashSet<*const Query>,
}

impl Visitor for Expressions<'_, '_> {
    type Break = Unreadable;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Unreadable> {
        let flow = self.step(|this| {
            let depth = usize::from(!this.tested.contains(&std::ptr::from_ref(query)));
            this.walker.in_expressions += depth;
            this.walker.query(query).map(|()| this.walker.in_expressions -= depth)
        });
        self.skipping += 1;
        flow
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Unreadable> {
        self.skipping -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Unreadable> {
        self.skipping += usize::from(!matches!(factor, TableFactor::NestedJoin { .. }));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Unreadable> {
        self.skipping -= usize::from(!matches!(factor, TableFactor::NestedJoin { .. }));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Unreadable> {
        self.step(|this| this.expression(expr))
    }
}

impl Expressions<'_, '_> {
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> ControlFlow<Unreadable> {
        let result = if self.skipping == 0 { step(self) } else { Ok(()) };
        result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn expression(&mut self, expr: &Expr) -> Result<()> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
                let mut parts = identifiers(expr).into_iter().flatten().rev().map(|it| self.walker.fold(it));
                let (name, table) = (parts.next().unwrap_or_default(), parts.next());
                self.walker.read_column(table.as_deref(), &name);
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
                self.walker.whole_relation(name);
            }
            Expr::In { target: InTarget::Table { name, args: Some(args) }, .. } => {
                self.walker.table_function(name, args)?;
            }
            Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } => {
                self.walker.infer(pattern, "TEXT", Spelling::Text(Collation::Exact));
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
        }
    }

    fn function(&mut self, function: &Function) {
        let takes_times = self.walker.catalog.dialect == Dialect::Sqlite
            && SQLITE_TIME_FUNCTIONS.contains(&&*function_name(function));
        for argument in arguments(function) {
            match argument {
                FunctionArgExpr::QualifiedWildcard(table) => self.walker.read_row(table),
                FunctionArgExpr::Expr(value) if takes_times => {
                    self.walker.infer(value, "a time", Spelling::Time)
                }
                _ => {}
            }
        }
    }
}

/// A function's bare name, in lower case.
pub(super) fn function_name(function: &Function) -> String {
    let last = function.name.0.last().and_then(|part| part.as_ident());
    last.map(|ident| ident.value.to_ascii_lowercase()).unwrap_or_default()
}

fn arguments(function: &Function) -> impl Iterator<Item = &FunctionArgExpr> {
    let list = if let FunctionArguments::List(list) = &function.args { &list.args[..] } else { &[] };
    list.iter().map(|argument| {
        let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) =
            argument;
        arg
    })
}
