//! Refuses what can change its answer while no row changes.

use freshline_core::{Error, Result};
use sqlparser::ast::{BinaryOperator, Expr, Function, FunctionArgExpr};

use super::expression::arguments;
use crate::Dialect;
use crate::catalog::{Catalog, Purity};
use crate::spelling::names_the_present;

/// PostgreSQL's functions that are not immutable only because they read settings, which loads pin.
const PINNED: &str = "array_to_json array_to_string concat concat_ws convert_from convert_to date date_add \
    date_part date_subtract date_trunc extract format generate_series json_agg json_agg_strict \
    json_build_array json_build_object json_object_agg json_to_record json_to_recordset jsonb_agg \
    jsonb_agg_strict jsonb_build_array jsonb_build_object jsonb_object_agg jsonb_to_record jsonb_to_recordset \
    length make_timestamptz overlaps quote_literal quote_nullable row_to_json timezone to_char to_date to_json \
    to_jsonb to_number to_timestamp";

/// Words that look like columns, and read the clock or the session.
const CLOCKS: &str = "current_date current_time current_timestamp";
const POSTGRES_SESSION: &str = "localtime localtimestamp current_catalog current_role current_schema \
    current_user session_user system_user user";

/// Whether `name` is one of the words of `list`.
pub(super) fn is_among(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(name))
}

pub(super) fn is_sqlite_time(name: &str) -> bool {
    is_among("date time datetime julianday unixepoch strftime timediff", name)
}

/// A function's bare name, in lower case.
pub(super) fn name(function: &Function) -> String {
    let last = function.name.0.last().and_then(|part| part.as_ident());
    last.map(|ident| ident.value.to_ascii_lowercase()).unwrap_or_default()
}

pub(super) fn changing(what: &str) -> Error {
    Error::Config(format!(
        "{what} can change while no row does: pass its value as a parameter, or set freshness = \"ttl\""
    ))
}

/// The name that the database looks up, if this is a call. The parser has nodes of their own for a few.
pub(super) fn callee(dialect: Dialect, expr: &Expr) -> Option<String> {
    let name = match expr {
        Expr::Function(function) => return Some(dialect.fold(function.name.0.last()?.as_ident()?)),
        Expr::Ceil { .. } => "ceil",
        Expr::Floor { .. } => "floor",
        Expr::Convert { .. } => "convert",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        _ => return None,
    };
    Some(name.into())
}

/// Checks one node of an expression.
pub(super) fn check(catalog: &Catalog, expr: &Expr) -> Result<()> {
    callee(catalog.dialect, expr).map_or(Ok(()), |name| check_not_users(catalog, &name))?;
    let symbol = |operator: &BinaryOperator| match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        other => other.to_string(),
    };
    let symbols = match expr {
        Expr::Function(function) if name(function) == "nullif" => "=".into(),
        Expr::Function(function) => return check_call(catalog, function),
        Expr::Identifier(ident) if ident.quote_style.is_none() => return check_word(catalog, &ident.value),
        Expr::Value(value) => return check_text(catalog, value.value.clone().into_string()),
        Expr::TypedString(typed) => return check_text(catalog, typed.value.value.clone().into_string()),
        Expr::BinaryOp { op, .. }
        | Expr::AnyOp { compare_op: op, .. }
        | Expr::AllOp { compare_op: op, .. } => symbol(op),
        Expr::UnaryOp { op, .. } => op.to_string(),
        Expr::In { .. } | Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..) => "= <>".into(),
        Expr::Case { operand: Some(_), .. } => "=".into(),
        Expr::Between { .. } => "< <= > >=".into(),
        Expr::Like { .. } => "~~ !~~".into(),
        Expr::ILike { .. } => "~~* !~~*".into(),
        Expr::SimilarTo { .. } => "~ !~".into(),
        _ => return Ok(()),
    };
    check_operators(catalog, &symbols)
}

pub(super) fn check_operators(catalog: &Catalog, symbols: &str) -> Result<()> {
    match symbols.split(' ').find(|symbol| catalog.user_operators.contains(*symbol)) {
        Some(symbol) => Err(users(&format!("the operator {symbol}"))),
        None => Ok(()),
    }
}

pub(super) fn check_table_function(catalog: &Catalog, name: &str) -> Result<()> {
    match catalog.dialect {
        Dialect::Postgres if catalog.functions.contains_key(name) => check_name(catalog, name),
        // It may be syntax that hides a table, such as `ONLY (notes)`.
        Dialect::Postgres => Err(Error::Config(format!(
            "there is no function {name}: correct the name, or write that part with plain joins"
        ))),
        Dialect::Sqlite if is_among("json_each json_tree jsonb_each jsonb_tree", name) => Ok(()),
        Dialect::Sqlite => Err(Error::Config(format!(
            "{name} is a virtual table, which cannot carry a trigger: read other tables, or set \
             freshness = \"ttl\""
        ))),
    }
}

pub(super) fn check_not_users(catalog: &Catalog, name: &str) -> Result<()> {
    match catalog.functions.get(name) {
        Some(Purity::User) => Err(users(&format!("the function {name}"))),
        _ => Ok(()),
    }
}

fn check_call(catalog: &Catalog, function: &Function) -> Result<()> {
    let name = name(function);
    check_word(catalog, &name)?;
    if catalog.dialect == Dialect::Sqlite && is_sqlite_time(&name) {
        let text = |argument: &FunctionArgExpr| match argument {
            FunctionArgExpr::Expr(Expr::Value(value)) => {
                value.value.clone().into_string().unwrap_or_default()
            }
            _ => String::new(),
        };
        let texts: Vec<_> = arguments(function).skip(usize::from(name == "strftime")).map(text).collect();
        if texts.first().is_none_or(|first| is_among("subsec subsecond", first)) {
            return Err(changing(&format!("{name}() of the present")));
        }
        if texts.iter().any(|modifier| is_among("localtime utc", modifier)) {
            return Err(changing(&format!("{name}() in the machine's time zone")));
        }
    }
    // With one argument, `age` counts from today.
    if name == "age" && arguments(function).count() == 2 { Ok(()) } else { check_name(catalog, &name) }
}

/// A name that the catalog lacks is syntax, such as `coalesce`, or else the database refuses it.
fn check_name(catalog: &Catalog, name: &str) -> Result<()> {
    match catalog.functions.get(name) {
        Some(Purity::Changing) if !is_among(PINNED, name) => Err(changing(&format!("{name}()"))),
        _ => check_not_users(catalog, name),
    }
}

fn check_word(catalog: &Catalog, word: &str) -> Result<()> {
    let of_session = catalog.dialect == Dialect::Postgres && is_among(POSTGRES_SESSION, word);
    if of_session || is_among(CLOCKS, word) { Err(changing(&word.to_ascii_lowercase())) } else { Ok(()) }
}

/// Refuses a literal that is the present when it is read as a time.
fn check_text(catalog: &Catalog, text: Option<String>) -> Result<()> {
    let is_present = |text: &String| match catalog.dialect {
        Dialect::Sqlite => text.eq_ignore_ascii_case("now"),
        Dialect::Postgres => {
            let mut words = text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
            let is_of_time =
                |word| names_the_present(word) || is_among("allballs am pm utc gmt z infinity", word);
            names_the_present(text) && (text.contains([':', '/']) || words.all(is_of_time))
        }
    };
    text.filter(is_present).map_or(Ok(()), |text| Err(changing(&format!("the time '{text}'"))))
}

pub(super) fn users(what: &str) -> Error {
    Error::Config(format!(
        "{what} is not built in, so it may read anything: write out its SQL, or set freshness = \"ttl\""
    ))
}
