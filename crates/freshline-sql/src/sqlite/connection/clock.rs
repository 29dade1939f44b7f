//! Notices when one of SQLite's time functions reads the clock or the machine's time zone.
//!
//! These functions count as deterministic, yet `date(due)` gives today if a row holds the text `now`. So the
//! text of a query is checked in advance, and each call is checked again with the values that it is given.

use std::cell::{Cell, OnceCell};

use freshline_core::Error;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{ToSqlOutput, Value};
use rusqlite::{Connection, params_from_iter};
use sqlparser::tokenizer::Token;

use crate::catalog::{Dialect, SQLITE_TIME_FUNCTIONS};
use crate::query::{changing, is_among, tokens};

thread_local! {
    /// Set when a call on this thread has read the clock. A statement runs on one thread from start to end.
    static WAS_READ: Cell<bool> = const { Cell::new(false) };
    /// A connection whose time functions are still SQLite's own.
    static ORIGINALS: OnceCell<Connection> = const { OnceCell::new() };
}

/// Replaces the connection's time functions with ones that give the same results and notice the clock.
pub(crate) fn watch(db: &Connection) -> rusqlite::Result<()> {
    let flags =
        FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    SQLITE_TIME_FUNCTIONS.into_iter().try_for_each(|name| {
        let arguments = if name == "timediff" { 2 } else { -1 };
        db.create_scalar_function(name, arguments, flags, move |context| call(name, context))
    })
}

/// Whether a time function has read the clock on this thread since the last call of this.
pub(crate) fn was_read() -> bool {
    WAS_READ.take()
}

fn call(name: &str, context: &Context<'_>) -> rusqlite::Result<Value> {
    let arguments: Vec<_> = (0..context.len()).map(|index| context.get_raw(index)).collect();
    let texts = arguments.iter().map(|it| it.as_bytes().ok().and_then(|bytes| str::from_utf8(bytes).ok()));
    if misuse(name, &texts.collect::<Vec<_>>()).is_some() {
        WAS_READ.set(true);
    }
    ORIGINALS.with(|originals| {
        let db = match originals.get() {
            Some(db) => db,
            None => Connection::open_in_memory().map(|db| originals.get_or_init(|| db))?,
        };
        let sql = format!("SELECT {name}({})", vec!["?"; arguments.len()].join(", "));
        let values = params_from_iter(arguments.into_iter().map(ToSqlOutput::Borrowed));
        db.prepare_cached(&sql)?.query_row(values, |row| row.get(0))
    })
}

/// The refusal of a call in this SQL whose literal arguments make it read the clock.
pub(crate) fn read_by(sql: &str) -> Option<Error> {
    let tokens: Vec<_> = tokens(Dialect::Sqlite, sql)?.into_iter().map(|it| it.token).collect();
    (0..tokens.len()).find_map(|start| {
        let [Token::Word(word), Token::LParen, rest @ ..] = &tokens[start..] else { return None };
        let name = SQLITE_TIME_FUNCTIONS.into_iter().find(|name| word.value.eq_ignore_ascii_case(name))?;
        misuse(name, &literal_arguments(rest)).map(|what| changing(&what))
    })
}

/// For each argument up to the closing parenthesis, its text if it is a string literal.
fn literal_arguments(tokens: &[Token]) -> Vec<Option<&str>> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (index, token) in tokens.iter().enumerate() {
        match token {
            Token::LParen => depth += 1,
            Token::RParen if depth > 0 => depth -= 1,
            Token::Comma | Token::RParen if depth == 0 => {
                match &tokens[start..index] {
                    [] => {}
                    [Token::SingleQuotedString(text)] => arguments.push(Some(text.as_str())),
                    _ => arguments.push(None),
                }
                start = index + 1;
                if *token == Token::RParen {
                    break;
                }
            }
            _ => {}
        }
    }
    arguments
}

/// What makes a call read the clock or the time zone, given those of its arguments that are known to be text.
fn misuse(name: &str, arguments: &[Option<&str>]) -> Option<String> {
    let arguments = arguments.get(usize::from(name == "strftime")..)?;
    let (times, modifiers) = arguments.split_at(arguments.len().min(if name == "timediff" { 2 } else { 1 }));
    let has = |texts: &[Option<&str>], words| texts.iter().flatten().any(|text| is_among(words, text));
    if times.is_empty() || has(times, "now subsec subsecond") {
        Some(format!("{name}() of the present ('now')"))
    } else {
        has(modifiers, "localtime utc").then(|| format!("{name}() in the machine's time zone"))
    }
}
