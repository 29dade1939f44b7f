//! Judges whether a parse tree gives the same answer for as long as no row changes.

use freshline_core::{Error, Result};
use tokio_postgres::types::Type;

use super::objects::{Function, Objects, Origin, Volatility, functions_of, operators_of};
use super::tree::{Node, Tree};
use crate::catalog::names_the_present;
use crate::query::{TimesFromText, changing, is_among};

/// What a `SQLVALUEFUNCTION` node reads, by its `op`.
const VALUE_FUNCTIONS: &str = "current_date current_time current_time current_timestamp current_timestamp \
    localtime localtime localtimestamp localtimestamp current_role current_user user session_user \
    current_catalog current_schema";

/// The stable functions of common extensions that read only a dictionary, or a threshold that loads pin.
const PINNED_EXTENSION_FUNCTIONS: &str = "unaccent similarity_op word_similarity_op \
    word_similarity_commutator_op strict_word_similarity_op strict_word_similarity_commutator_op";

/// The types whose text is looked up in the catalog, which has no triggers.
const CATALOG_NAMES: [Type; 10] = [
    Type::REGCLASS,
    Type::REGCOLLATION,
    Type::REGNAMESPACE,
    Type::REGOPER,
    Type::REGOPERATOR,
    Type::REGPROC,
    Type::REGPROCEDURE,
    Type::REGROLE,
    Type::REGTYPE,
    Type::ACLITEM,
];

/// Says where the tree turns text into a time, or gives the first reason why the log cannot prove its answer.
pub(super) fn judge(tree: &Tree<'_>, objects: &Objects) -> Result<TimesFromText> {
    let mut times = TimesFromText::None;
    for node in tree.nodes() {
        check_kind(node)?;
        for id in operators_of(node) {
            let operator = objects.operator(id)?;
            check_function(objects.function(operator.function)?, Some(&operator.symbol))?;
        }
        functions_of(node).try_for_each(|id| check_function(objects.function(id)?, None))?;
        times = times.max(times_from_text(node, objects)?);
    }
    for id in objects.with_parts(tree.nodes().flat_map(Node::types)) {
        if let Some(name) = CATALOG_NAMES.iter().find(|it| it.oid() == id) {
            return Err(changing(&format!("a value of the type {name}")));
        }
        let mut casts = objects.data_type(id).into_iter().flat_map(|it| &it.json_casts);
        casts.try_for_each(|id| check_function(objects.function(*id)?, None))?;
    }
    Ok(times)
}

/// Some nodes read the clock or the session with no function behind them, so only known kinds pass.
fn check_kind(node: Node<'_>) -> Result<()> {
    match node.kind() {
        "SQLVALUEFUNCTION" => {
            let word = node.number("op").and_then(|op| VALUE_FUNCTIONS.split(' ').nth(op as usize));
            Err(changing(word.unwrap_or("a value of the session")))
        }
        "TABLESAMPLECLAUSE" => Err(changing("TABLESAMPLE")),
        kind if include_str!("known_nodes.txt").split_ascii_whitespace().any(|it| it == kind) => Ok(()),
        kind => Err(Error::Config(format!(
            "Freshline does not know what PostgreSQL's {kind} reads: write that part another way, or set \
             freshness = \"ttl\""
        ))),
    }
}

fn check_function(function: &Function, operator: Option<&str>) -> Result<()> {
    let name = &function.name;
    match (function.origin, function.volatility) {
        (Origin::User, _) => {
            let what = match (operator, &function.cast) {
                (Some(symbol), _) => format!("the operator {symbol}"),
                (None, Some(cast)) => format!("the function {name}, which casts {cast},"),
                (None, None) => format!("the function {name}"),
            };
            Err(Error::Config(format!(
                "{what} is not built in, so it may read anything: write out its SQL, or set freshness = \"ttl\""
            )))
        }
        (_, Volatility::Immutable) => Ok(()),
        (Origin::BuiltIn, Volatility::Stable) if reads_only_pinned_settings(function) => Ok(()),
        (Origin::Extension, Volatility::Stable) if is_among(PINNED_EXTENSION_FUNCTIONS, name) => Ok(()),
        _ if name.contains("tsquery") || name.contains("tsvector") || name.starts_with("ts_") => {
            Err(Error::Config(format!(
                "{} uses the session's text search configuration: name one, as in to_tsvector('english', …)",
                operator.map_or_else(|| format!("{name}()"), |symbol| format!("{symbol} on plain text"))
            )))
        }
        _ => Err(changing(&operator.map_or_else(|| format!("{name}()"), |it| format!("the operator {it}")))),
    }
}

/// Whether a built-in function is stable only because it reads settings such as the time zone, which loads pin.
fn reads_only_pinned_settings(function: &Function) -> bool {
    match function.name.split('_').collect::<Vec<_>>()[..] {
        // With one argument, `age` counts from today.
        ["age"] => function.arguments.len() == 2,
        // A time of day has no date, so today's decides whether summer time applies.
        ["timezone"] => !function.arguments.contains(&Type::TIMETZ.oid()),
        ["date" | "timestamp" | "timestamptz", "eq" | "ne" | "lt" | "le" | "gt" | "ge" | "cmp", _] => true,
        _ => is_among(include_str!("pinned_functions.txt"), &function.name),
    }
}

/// Where this node gets text that it hands to the input function of a time type.
fn times_from_text(node: Node<'_>, objects: &Objects) -> Result<TimesFromText> {
    let makes_record = |call: Node<'_>| {
        functions_of(call).any(|id| objects.function(id).is_ok_and(|it| it.name.contains("_record")))
    };
    let (source, types): (_, Vec<u32>) = match node.kind() {
        // In the cast of an array, the element's cast is a child, and the array is beside it.
        "COERCEVIAIO" if node.children(&["arg"]).any(|it| it.kind() == "CASETESTEXPR") => {
            (node.parent().unwrap_or(node), node.types().collect())
        }
        "COERCEVIAIO" | "TABLEFUNC" | "PARAM" => (node, node.types().collect()),
        "JSONEXPR" => (node, node.children(&["returning"]).flat_map(Node::types).collect()),
        "FUNCEXPR" if makes_record(node) => (node, node.types().collect()),
        "RANGETBLFUNCTION" if node.children(&["funcexpr"]).any(makes_record) => {
            (node, node.types().collect())
        }
        _ => return Ok(TimesFromText::None),
    };
    if !objects.holds_time(types) {
        return Ok(TimesFromText::None);
    }
    let mut times = TimesFromText::None;
    for part in source.subtree() {
        match part.kind() {
            "VAR" => times = TimesFromText::Column,
            // A key of a plain time type is checked as it is parsed.
            "PARAM" if node.kind() != "PARAM" || !is_plain_time(part) => {
                times = times.max(TimesFromText::Key)
            }
            "CONST" if names_the_present(&text_of(part)) => {
                return Err(changing("a time such as 'now' or 'today'"));
            }
            _ => {}
        }
    }
    Ok(times)
}

fn is_plain_time(parameter: Node<'_>) -> bool {
    parameter.result_type().and_then(Type::from_oid).is_some()
}

/// The bytes of a constant of variable length, after the four that give its length.
fn text_of(constant: Node<'_>) -> String {
    // The field is a length, and then the bytes in brackets. Some platforms print them as signed.
    let bytes = constant.words(&["constvalue"]).skip(1).filter_map(|word| word.parse::<i16>().ok());
    bytes.skip(4).map(|byte| char::from(byte as u8)).collect()
}
