//! Parses a SELECT with a third-party parser, and writes it back in a form that the database can confirm.
//!
//! The parser knows many dialects, and misreads some SQL without an error: it takes the column `interval` for
//! the start of a literal, and gives some operators the wrong precedence. So a reading is only used if the
//! database wrote the text itself, or has confirmed that [`restate`] kept the meaning.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, Ident, ObjectName, Query, Value, VisitMut, VisitorMut};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::Dialect;
use crate::statement::is_among;

/// The words and operators of a query that is parsed. A chain of operators is as deep as it is long, so this
/// bounds the stack that its tree takes.
const OPERATORS: usize = 10_000;
/// The parser's limit on nesting. A level of subquery takes about two.
const NESTING: usize = 100;
/// The stack for that much nesting. The parser grows its own, but too late in a build that is not optimised.
const STACK: usize = 32 << 20;

/// The parser's reading of `sql`, unless it is too large or the parser fails.
pub(super) fn parse(dialect: Dialect, sql: &str) -> Option<Box<Query>> {
    let mut tokens = Tokenizer::new(dialect.grammar(), sql).tokenize().ok()?;
    let is_data = |token: &&Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.len() - tokens.iter().filter(is_data).count() > OPERATORS {
        return None;
    }
    for token in &mut tokens {
        if let Token::Word(word) = token
            && word.keyword != Keyword::NoKeyword
            && dialect == Dialect::Sqlite
            && !is_among(include_str!("sqlite_keywords.txt"), &word.value)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
    let mut parser = Parser::new(dialect.grammar()).with_recursion_limit(NESTING).with_tokens(tokens);
    let query = stacker::maybe_grow(STACK, STACK, || parser.parse_query());
    query.ok().filter(|_| parser.peek_token_ref().token == Token::EOF)
}

/// Writes the parser's reading of `sql` with each name in quotes and each AND term in parentheses.
///
/// If the parser took a keyword for a name, or grouped the terms wrongly, the result means something else.
pub(crate) fn restate(dialect: Dialect, sql: &str) -> Option<String> {
    let mut query = parse(dialect, sql)?;
    let ControlFlow::Continue(()) = query.visit(&mut Restater { dialect, function_names: Vec::new() });
    Some(query.to_string())
}

struct Restater {
    dialect: Dialect,
    /// The names of the enclosing calls as they were written. In quotes, `coalesce` would not be syntax.
    function_names: Vec<ObjectName>,
}

impl VisitorMut for Restater {
    type Break = Infallible;

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Infallible> {
        if ident.quote_style.is_none() {
            // SQLite reads a name in double quotes as a string if there is no such column.
            let quote = if self.dialect == Dialect::Sqlite { '`' } else { '"' };
            *ident = Ident::with_quote(quote, self.dialect.fold(ident));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Function(function) = expr {
            self.function_names.push(function.name.clone());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Function(function) => {
                self.function_names.pop().into_iter().for_each(|name| function.name = name);
            }
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                for term in [left, right] {
                    if !matches!(**term, Expr::Nested(_) | Expr::BinaryOp { op: BinaryOperator::And, .. }) {
                        let inner = std::mem::replace(term, Expr::value(Value::Null).into());
                        **term = Expr::Nested(inner);
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
