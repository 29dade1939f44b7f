//! The keys that a load fetches beside its rows, so that its entry can depend on the rows behind a join.
//!
//! The keys need not come from the same snapshot as the rows. The load's ticket precedes both, so if none of the
//! tags has been touched since, the rows that gave the keys have not changed, and neither have the keys.

use std::fmt::Display;

use getset::Getters;
use serde_json::Value;
use sqlparser::tokenizer::Token;

use super::statement::{offset, tokens};
use crate::catalog::{Dialect, Spelling};

/// The rows that one set of keys may be taken from. With more, the tables behind it stay whole.
pub(crate) const KEY_ROWS: usize = 2000;

/// How the columns that are added to a query begin. Their names end in the number of their set.
const ADDED_COLUMN: &str = "freshline key ";

/// The sets of keys that one query needs. A set only uses earlier ones.
#[derive(Debug, Clone, Default, Getters)]
pub(crate) struct KeyQuery {
    #[getset(get = "pub(crate)")]
    sets: Vec<KeySet>,
    /// Where the result itself has the sets of the returned rows, if no column can be added to the query.
    #[getset(get = "pub(crate)")]
    in_result: Vec<ResultKey>,
}

/// A result column that holds one set of keys.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ResultKey {
    pub(crate) set: usize,
    /// Its index among the result's columns.
    pub(crate) column: usize,
    pub(crate) spelling: Spelling,
}

/// One set of keys.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum KeySet {
    /// This expression in the rows that the query returns. It is added to the query's columns.
    Returned(String),
    /// The one column of this SELECT, which reads the sets in `uses`.
    Selected { sql: String, uses: Vec<usize> },
}

/// A result column that is a plain copy of a table's.
#[derive(Clone, Copy)]
pub(crate) struct ShownColumn {
    pub(crate) index: usize,
    pub(crate) spelling: Spelling,
}

impl KeySet {
    /// The values of `column` in the rows of `table` that meet all conditions.
    pub(crate) fn selected(column: &str, table: &str, conditions: &[String], uses: Vec<usize>) -> Self {
        let filter = if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        };
        Self::Selected { sql: format!("SELECT {column} FROM {table}{filter} LIMIT {}", KEY_ROWS + 1), uses }
    }

    /// The value of an expression that names no column.
    pub(crate) fn computed(expression: &impl Display) -> Self {
        Self::Selected { sql: format!("SELECT {expression}"), uses: Vec::new() }
    }

    /// The rows of a set-returning call that names no column.
    pub(crate) fn rows_of(call: &impl Display) -> Self {
        Self::Selected { sql: format!("SELECT {call} LIMIT {}", KEY_ROWS + 1), uses: Vec::new() }
    }

    pub(crate) fn is_returned(&self) -> bool {
        matches!(self, Self::Returned(_))
    }
}

impl KeyQuery {
    /// The name under which a later set reads this one. Its column is called `key`.
    pub(crate) fn name(set: usize) -> String {
        format!("\"freshline keys {set}\"")
    }

    /// The set that a result column belongs to, if it is one that was added.
    pub(crate) fn set_of_column(name: &str) -> Option<usize> {
        name.strip_prefix(ADDED_COLUMN)?.parse().ok()
    }

    /// Adds a set unless it is there already, and gives its number.
    pub(crate) fn add(&mut self, set: KeySet) -> usize {
        self.sets.iter().position(|earlier| *earlier == set).unwrap_or_else(|| {
            self.sets.push(set);
            self.sets.len() - 1
        })
    }

    /// Notes the result column that holds each returned set. `find` is given the set's expression.
    pub(crate) fn locate_in_result(&mut self, find: impl Fn(&str) -> Option<ShownColumn>) {
        let locate = |(set, it): (usize, &KeySet)| {
            let KeySet::Returned(sql) = it else { return None };
            find(sql).map(|ShownColumn { index, spelling }| ResultKey { set, column: index, spelling })
        };
        self.in_result = self.sets.iter().enumerate().filter_map(locate).collect();
    }

    /// The numbers of the sets that need a SELECT of their own.
    pub(crate) fn selected(&self) -> impl Iterator<Item = usize> {
        (0..self.sets.len()).filter(|set| !self.sets[*set].is_returned())
    }

    /// The query with a further column for each set that comes from the returned rows.
    pub(crate) fn with_added_columns(&self, dialect: Dialect, sql: &str) -> String {
        let added = self.sets.iter().enumerate().filter_map(|(number, set)| match set {
            KeySet::Returned(column) => Some(format!(", {column} AS \"{ADDED_COLUMN}{number}\" ")),
            KeySet::Selected { .. } => None,
        });
        let (columns, rest) = sql.split_at(end_of_columns(dialect, sql).unwrap_or(sql.len()));
        format!("{columns}{}{rest}", added.collect::<String>())
    }

    /// A CTE for each set that is selected or that one of those reads. `returned` gives the SELECT for a set that
    /// comes from the returned rows, from its number and the name of its added column.
    pub(crate) fn definitions(&self, returned: impl Fn(usize, &str) -> String) -> Vec<String> {
        let is_used = |set: usize| {
            self.sets.iter().any(|it| matches!(it, KeySet::Selected { uses, .. } if uses.contains(&set)))
        };
        let definition = |(number, set): (usize, &KeySet)| {
            let select = match set {
                KeySet::Selected { sql, .. } => sql.clone(),
                KeySet::Returned(_) if is_used(number) => {
                    returned(number, &format!("\"{ADDED_COLUMN}{number}\""))
                }
                KeySet::Returned(_) => return None,
            };
            Some(format!("{} (key) AS ({select})", Self::name(number)))
        };
        self.sets.iter().enumerate().filter_map(definition).collect()
    }
}

/// Where the columns of the outermost SELECT end, which is at its FROM.
///
/// If this is wrong, the query with added columns fails or lacks them, and the load does without the keys.
pub(crate) fn end_of_columns(dialect: Dialect, sql: &str) -> Option<usize> {
    let (mut depth, mut previous) = (0, String::new());
    for token in tokens(dialect, sql)? {
        let word = match &token.token {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            Token::Period => ".".into(),
            other => {
                depth += i32::from(*other == Token::LParen) - i32::from(*other == Token::RParen);
                String::new()
            }
        };
        if depth == 0 && word == "from" && !matches!(&*previous, "distinct" | "as" | ".") {
            return Some(offset(sql, token.span.start));
        }
        previous = word;
    }
    None
}

/// The keys that one load fetched, by the number of their set.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    /// `None` is a set that is not known, because it is too large or was not fetched.
    sets: Vec<Option<Vec<Value>>>,
}

impl Keys {
    /// Keys for a load that is about to fetch all sets of `query`. The default is one that fetches none.
    pub(crate) fn expecting(query: &KeyQuery) -> Self {
        let is_filled_by_rows = |set: &KeySet| set.is_returned().then(Vec::new);
        Self { sets: query.sets.iter().map(is_filled_by_rows).collect() }
    }

    /// Adds the value that one returned row has for a set.
    pub(crate) fn push(&mut self, set: usize, key: Option<Value>) {
        if let Some(slot) = self.sets.get_mut(set) {
            match (slot.as_mut(), key) {
                (Some(keys), Some(key)) if keys.len() < KEY_ROWS => keys.push(key),
                _ => *slot = None,
            }
        }
    }

    /// Takes what the SELECT of a set gave. Sets must be given in order.
    pub(crate) fn fill(&mut self, query: &KeyQuery, set: usize, keys: Vec<Value>) {
        if let (Some(KeySet::Selected { uses, .. }), true) = (query.sets.get(set), set < self.sets.len()) {
            // A set that was cut short lacks keys, and so does every set that was selected by it.
            let is_whole = keys.len() <= KEY_ROWS && uses.iter().all(|used| self.get(*used).is_some());
            self.sets[set] = is_whole.then_some(keys);
        }
    }

    /// Takes a JSON array with what each SELECT gave.
    pub(crate) fn fill_from_json(&mut self, query: &KeyQuery, json: &str) {
        let sets: Vec<Vec<Value>> = serde_json::from_str(json).unwrap_or_default();
        query.selected().zip(sets).for_each(|(set, keys)| self.fill(query, set, keys));
    }

    pub(crate) fn forget(&mut self, set: usize) {
        self.push(set, None);
    }

    pub(crate) fn get(&self, set: usize) -> Option<&[Value]> {
        self.sets.get(set)?.as_deref()
    }
}
