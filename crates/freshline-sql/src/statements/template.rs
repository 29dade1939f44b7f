//! The SQL that is planned for all texts of one shape, and where its parameters get their values.

use std::collections::HashMap;

use freshline_core::backend::{Execution, Hole, HoleForm, Item, Lifting, Param, PlanRequest, Split};
use freshline_core::{Error, Result, limits};
use getset::Getters;

use crate::catalog::{Collation, Column, Dialect, Spelling};

#[derive(Default, Getters)]
pub(super) struct Template {
    #[getset(get = "pub(super)")]
    sql: String,
    /// For each `$n`, the index of the hole that gives its value.
    #[getset(get = "pub(super)")]
    sources: Vec<usize>,
    /// The holes whose literals have stayed in `sql`, by index.
    fixed: Vec<(usize, Vec<Item>)>,
    typed_lists: Vec<TypedList>,
}

/// An IN list that has become an array of a type of its own.
struct TypedList {
    /// The last part of the name before it, without quotes.
    column: String,
    /// In lower case.
    types: String,
}

impl Template {
    /// `declared` has the name of the type that the client gave each hole, if it gave one.
    pub(super) fn new(dialect: Dialect, request: &PlanRequest, declared: &[Option<String>]) -> Self {
        let Split { text, holes, .. } = &*request.split;
        let mut template = Self::default();
        let (mut numbers, mut done) = (HashMap::new(), 0);
        let mut room =
            limits::KEY_PARTS.saturating_sub(holes.iter().filter(|hole| parameter(hole).is_some()).count());
        for (index, hole) in holes.iter().enumerate() {
            if parameter(hole).is_none() {
                let is_constant = matches!(&request.lifting, Lifting::Differing(other) if other.holes[index].items == hole.items);
                if is_constant || room == 0 {
                    template.fixed.push((index, hole.items.clone()));
                    continue;
                }
                room -= 1;
            }
            let mut next_number = || {
                template.sources.push(index);
                template.sources.len()
            };
            let number = match parameter(hole) {
                Some(parameter) => *numbers.entry(parameter).or_insert_with(next_number),
                None => next_number(),
            };
            let casts: Vec<_> =
                declared.get(index).into_iter().flatten().chain(&hole.cast).map(String::as_str).collect();
            if hole.form != HoleForm::Value && !casts.is_empty() {
                let name = text[..hole.place.start]
                    .trim_end()
                    .rsplit(|it: char| it.is_whitespace() || ".(".contains(it))
                    .next();
                let column = name.unwrap_or_default().replace('"', "");
                template.typed_lists.push(TypedList { column, types: casts.concat().to_ascii_lowercase() });
            }
            let written = in_place_of(dialect, hole, number, &casts);
            template.sql.extend([&text[done..hole.place.start], " ", &written, " "]);
            done = hole.place.end;
        }
        template.sql.push_str(&text[done..]);
        template
    }

    /// Whether each array compares as its list did, given the columns of the tables that are read.
    ///
    /// PostgreSQL converts a list and its column to one type, and an array stays as it is. That makes a difference
    /// where a conversion loses something, which is with `real` and `char(n)`.
    pub(super) fn keeps_meaning<'c>(&self, columns: impl Iterator<Item = &'c Column> + Clone) -> bool {
        let is_lossy = |column: &Column| match column.spelling {
            Spelling::Number => {
                !column.type_name.starts_with("numeric") && column.type_name != "double precision"
            }
            spelling => spelling == Spelling::Text(Collation::Trimmed),
        };
        self.typed_lists.iter().all(|TypedList { column, types }| {
            let is_named = |it: &&Column| it.name.eq_ignore_ascii_case(column);
            // A name that no table has belongs to a view or a subquery, and may stand for any column.
            let is_known = columns.clone().any(|it| is_named(&it));
            !["char", "real", "float4"].iter().any(|name| types.replace("varchar", "").contains(name))
                && !columns.clone().filter(|it| !is_known || is_named(it)).any(is_lossy)
        })
    }

    /// Whether a text of this shape has the literals that have stayed.
    pub(super) fn fits(&self, split: &Split) -> bool {
        self.fixed.iter().all(|(index, items)| split.holes[*index].items == *items)
    }

    /// The value of each `$n`, for a text that fits.
    pub(super) fn params(&self, Execution { split, params, .. }: &Execution) -> Result<Vec<Param>> {
        check_count(split, params)?;
        let value = |item: &Item| match item {
            Item::Parameter(index) => params[*index].clone(),
            Item::Literal(value) => value.clone(),
        };
        let of_hole = |hole: &Hole| match hole.form {
            HoleForm::Value => Ok(value(&hole.items[0])),
            // A list among the items would become a further dimension of the array.
            _ if hole.items.iter().any(|item| matches!(value(item), Param::List(_))) => Err(not_cacheable()),
            _ => Ok(Param::List(hole.items.iter().map(value).collect())),
        };
        self.sources.iter().map(|index| of_hole(&split.holes[*index])).collect()
    }
}

/// The error for an answer that must not be stored.
pub(crate) fn not_cacheable() -> Error {
    Error::Input("the statement cannot be cached with these values".into())
}

/// Refuses values that are more or fewer than the text has parameters.
pub(super) fn check_count(split: &Split, params: &[Param]) -> Result<()> {
    let count = |item: &Item| if let Item::Parameter(index) = item { index + 1 } else { 0 };
    match split.holes.iter().flat_map(|hole| &hole.items).map(count).max().unwrap_or(0) {
        wanted if wanted == params.len() => Ok(()),
        wanted => Err(Error::Input(format!(
            "the statement takes {wanted} parameters, and was given {}: pass a tuple with one value for each, such as \
             (7,) or (&ids,)",
            params.len()
        ))),
    }
}

/// The first parameter in the hole, unless it holds literals.
fn parameter(hole: &Hole) -> Option<usize> {
    if let Some(Item::Parameter(index)) = hole.items.first() { Some(*index) } else { None }
}

fn in_place_of(dialect: Dialect, hole: &Hole, number: usize, casts: &[&str]) -> String {
    let array = if hole.form == HoleForm::Value { "" } else { "[]" };
    let value = casts.iter().fold(format!("${number}"), |value, name| format!("({value}::{name}{array})"));
    match (hole.form, dialect) {
        (HoleForm::Value, _) => value,
        (HoleForm::In, Dialect::Postgres) => format!("= ANY ({value})"),
        (HoleForm::NotIn, Dialect::Postgres) => format!("<> ALL ({value})"),
        // The plus sign lets the column convert each value to its own type, as it does in a written list.
        (HoleForm::In, Dialect::Sqlite) => format!("IN (SELECT +value FROM json_each({value}))"),
        (HoleForm::NotIn, Dialect::Sqlite) => format!("NOT IN (SELECT +value FROM json_each({value}))"),
    }
}
