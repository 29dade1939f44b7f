//! Parses a SELECT with a third-party parser, and writes it back in a form that the database can confirm.
//!
//! The parser knows many dialects, and misreads some SQL without an error: it takes the column `interval` for
//! the start of a literal, and gives some operators the wrong precedence. So a reading is only used if the
//! database wrote the text itself, or has confirmed that [`restate`] kept the meaning.

use sqlparser::ast::{
    BinaryOperator, CreateIndex, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    ObjectName, Query, Statement, Value,
};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::walk::{self, Edit};
use crate::catalog::Dialect;
use crate::query::description::UniqueIndex;
use crate::query::statement::is_among;

/// The words and operators of a query that is parsed. A chain of operators is as deep as it is long, so this
/// bounds the stack that its tree takes.
const OPERATORS: usize = 10_000;
/// The parser's limit on nesting. A level of subquery takes about two.
const NESTING: usize = 100;
/// The stack for that much nesting. The parser grows its own, but too late in a build that is not optimised.
const STACK: usize = 32 << 20;

/// The parser's reading of a query, unless it is too large or the parser fails.
pub(super) fn parse(dialect: Dialect, sql: &str) -> Option<Box<Query>> {
    parse_with(dialect, sql, Parser::parse_query)
}

/// The same for an expression.
pub(super) fn parse_expression(dialect: Dialect, sql: &str) -> Option<Expr> {
    parse_with(dialect, sql, Parser::parse_expr)
}

fn parse_index(sql: &str) -> Option<CreateIndex> {
    let parsed = parse_with(Dialect::Sqlite, sql, Parser::parse_statement)?;
    if let Statement::CreateIndex(index) = parsed { Some(index) } else { None }
}

/// The keys and the predicate in SQLite's CREATE UNIQUE INDEX.
pub(crate) fn unique_index(sql: &str) -> Option<UniqueIndex> {
    let index = parse_index(sql)?;
    let keys = index.columns.iter().map(|key| key.column.expr.to_string()).collect();
    // The parser may group the terms of a predicate wrongly, so one with an OR is not relied on.
    let predicate = index.predicate.map(|it| it.to_string());
    let has_or = predicate.as_ref().is_some_and(|it| it.to_ascii_uppercase().contains(" OR "));
    (!has_or).then_some(UniqueIndex { keys, predicate })
}

/// A member of a SQLite index that is written like `lower(email)`.
pub(crate) struct IndexedCall {
    pub(crate) function: &'static str,
    pub(crate) column: String,
}

/// The member at `place`, if it is such a call. Only functions are
/// known that a trigger may call anywhere, and whose result depends on neither affinity nor collation.
pub(crate) fn call_in_index(sql: &str, place: usize) -> Option<IndexedCall> {
    let index = parse_index(sql)?;
    let mut member = &index.columns.get(place)?.column.expr;
    while let Expr::Nested(inner) | Expr::Collate { expr: inner, .. } = member {
        member = inner;
    }
    let (name, argument) = match member {
        Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
            ("trim".into(), &**expr)
        }
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => match &list.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] => (name.to_string(), argument),
            _ => return None,
        },
        _ => return None,
    };
    let function = ["lower", "upper", "trim"].into_iter().find(|known| name.eq_ignore_ascii_case(known))?;
    let Expr::Identifier(column) = argument else { return None };
    Some(IndexedCall { function, column: column.value.clone() })
}

fn parse_with<T>(
    dialect: Dialect,
    sql: &str,
    rule: fn(&mut Parser<'static>) -> Result<T, ParserError>,
) -> Option<T> {
    let mut tokens = Tokenizer::new(dialect.grammar(), sql).tokenize_with_location().ok()?;
    let is_data = |it: &&TokenWithSpan| {
        matches!(
            it.token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.len() - tokens.iter().filter(is_data).count() > OPERATORS {
        return None;
    }
    for TokenWithSpan { token, .. } in &mut tokens {
        if let Token::Word(word) = token
            && word.keyword != Keyword::NoKeyword
            && dialect == Dialect::Sqlite
            && !is_among(include_str!("sqlite_keywords.txt"), &word.value)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
    let mut parser =
        Parser::new(dialect.grammar()).with_recursion_limit(NESTING).with_tokens_with_locations(tokens);
    let parsed = stacker::maybe_grow(STACK, STACK, || rule(&mut parser));
    parsed.ok().filter(|_| parser.peek_token_ref().token == Token::EOF)
}

/// Writes the parser's reading of `sql` with each name in quotes and each AND term in parentheses.
///
/// If the parser took a keyword for a name, or grouped the terms wrongly, the result means something else.
pub(crate) fn restate(dialect: Dialect, sql: &str) -> Option<String> {
    let mut query = parse(dialect, sql)?;
    // The names of the enclosing calls as they were written. In quotes, `coalesce` would not be syntax.
    let mut function_names = Vec::<ObjectName>::new();
    walk::rewrite(&mut query, |edit| match edit {
        Edit::Name(ident) if ident.quote_style.is_none() => {
            // SQLite reads a name in double quotes as a string if there is no such column.
            let quote = if dialect == Dialect::Sqlite { '`' } else { '"' };
            *ident = Ident::with_quote(quote, dialect.fold(ident));
        }
        Edit::EnterExpr(Expr::Function(function)) => function_names.push(function.name.clone()),
        Edit::LeaveExpr(Expr::Function(function)) => {
            function_names.pop().into_iter().for_each(|name| function.name = name);
        }
        Edit::LeaveExpr(Expr::BinaryOp { left, op: BinaryOperator::And, right }) => {
            for term in [left, right] {
                if !matches!(**term, Expr::Nested(_) | Expr::BinaryOp { op: BinaryOperator::And, .. }) {
                    let inner = std::mem::replace(term, Expr::value(Value::Null).into());
                    **term = Expr::Nested(inner);
                }
            }
        }
        _ => {}
    });
    Some(query.to_string())
}
