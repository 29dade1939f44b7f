//! A cache for each table's rows, and one for each list that a foreign key makes.

use std::collections::BTreeSet;

use freshline::Config;
use freshline::schema::{Database, Table};

use crate::output::{list, plain};

/// A column whose name has one of these in it is left out, since the server would hand it to any caller.
const SENSITIVE: [&str; 9] =
    ["password", "passwd", "secret", "token", "apikey", "privatekey", "hash", "salt", "sessionkey"];
const LIST_ROWS: usize = 100;

/// One `[caches.NAME]` section.
pub(super) struct Section {
    pub(super) name: String,
    pub(super) text: String,
}

pub(super) fn key(table: &Table) -> Option<&Vec<String>> {
    std::iter::once(&table.primary_key)
        .chain(&table.unique)
        .find(|key| !key.is_empty() && !key.iter().any(|name| is_sensitive(name)))
}

fn is_sensitive(column: &str) -> bool {
    let column = column.to_lowercase().replace(['_', ' ', '-'], "");
    SENSITIVE.iter().any(|word| column.contains(word))
}

/// Rows come first, so that lists are what a very large schema loses to the limit.
pub(super) fn propose(database: &Database, tables: &[&Table]) -> Vec<Section> {
    let rows = tables.iter().filter_map(|&table| Some((table, key(table)?, false)));
    let lists = tables.iter().flat_map(|&table| {
        let references: BTreeSet<_> = table.foreign_keys.iter().map(|key| &key.columns).collect();
        references.into_iter().filter(|by| key(table) != Some(by)).map(move |by| (table, by, true))
    });
    let mut chosen: Vec<_> = rows.chain(lists).take(Config::MAX_CACHES).collect();
    chosen.sort_by_key(|(table, ..)| &table.name);
    let mut taken = BTreeSet::new();
    let section = |(table, by, many): (&Table, &Vec<String>, bool)| {
        let wanted =
            slug(&if many { format!("{} by {}", table.name, by.join(" ")) } else { table.name.clone() });
        let mut name = wanted.clone();
        for number in 2.. {
            if taken.insert(name.clone()) {
                break;
            }
            name = format!("{wanted}-{number}");
        }
        Section { text: format!("[caches.{name}]\n{}", settings(database, table, by, many)), name }
    };
    chosen.into_iter().map(section).collect()
}

fn settings(database: &Database, table: &Table, by: &[String], many: bool) -> String {
    let names = |columns: &[String]| list(columns.iter().map(|column| database.identifier(column)));
    let (hidden, shown): (Vec<_>, Vec<_>) =
        table.columns.iter().map(|column| column.name.clone()).partition(|name| is_sensitive(name));
    let from =
        if table.name.contains(['"', '.']) { table.name.clone() } else { database.identifier(&table.name) };
    let terms: Vec<_> = by
        .iter()
        .zip(1..)
        .map(|(column, number)| format!("{} = ${number}", database.identifier(column)))
        .collect();
    let mut query = format!("SELECT {} FROM {from} WHERE {}", names(&shown), terms.join(" AND "));
    let mut lines = Vec::new();
    if many {
        query.extend(key(table).map(|key| format!(" ORDER BY {}", names(key))));
        query += &format!(" LIMIT {LIST_ROWS}");
        lines.push("rows = \"many\"".to_owned());
    } else if by.len() == 1 {
        let version = table.columns.iter().find(|column| {
            column.name.eq_ignore_ascii_case("version") && column.type_name.to_lowercase().contains("int")
        });
        lines.extend(version.map(|column| format!("version_column = {}", string(&column.name))));
    }
    lines.push("ttl = \"10m\"".into());
    if !hidden.is_empty() {
        lines.push(format!("# Left out, since they look secret: {}", plain(list(hidden))));
    }
    format!("query = {}\n{}\n", string(&query), lines.join("\n"))
}

/// `InvoiceLine` and `invoice_line` both give `invoice-line`.
fn slug(name: &str) -> String {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for c in name.chars() {
        if previous.is_lowercase() && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(c.to_ascii_lowercase());
        previous = c;
    }
    let words: Vec<_> =
        spaced.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "table".into() } else { words.join("-").chars().take(90).collect() }
}

/// A TOML string that is not read for variables.
pub(super) fn string(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}
