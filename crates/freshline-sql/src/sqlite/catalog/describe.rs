//! Asks SQLite what a statement reads and calls.
//!
//! The authorizer hears of each column and function while a statement is prepared. It hears nothing of the
//! columns that USING and NATURAL compare, so the compiled program says which tables are opened.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshline_core::{Error, Result, ResultColumn};
use itertools::Itertools;
use parking_lot::Mutex;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, OptionalExtension};

use crate::catalog::{Catalog, Dialect, Kind, ROWID_NAMES, Relation, quote};
use crate::query::{
    ColumnSet, Description, UniqueIndex, Usage, after_keyword, analysis, bad_parameter, changing, is_among,
    not_a_select, parameter_index, refused, unused_parameter,
};
use crate::sqlite::connection::{Outcome, clock, objection};

/// The table-valued functions that read nothing but their arguments.
const JSON_TABLES: &str = "json_each json_tree jsonb_each jsonb_tree";

/// What the authorizer heard while one statement was prepared.
#[derive(Default)]
struct Accesses {
    /// Whether the first thing that it was asked about was a SELECT.
    is_select: Option<bool>,
    /// The columns of each table, view and table-valued function. A view may be here with none.
    columns: BTreeMap<String, BTreeSet<String>>,
    /// The views and CTEs on whose behalf something was read.
    accessors: BTreeSet<String>,
    functions: BTreeSet<String>,
}

/// One instruction of a compiled statement.
#[derive(PartialEq)]
struct Instruction {
    opcode: String,
    operands: [i64; 4],
    detail: Option<String>,
}

/// Describes a statement. The inner error is SQLite's objection to it.
pub(crate) fn describe(db: &mut Connection, sql: &str, catalog: &Catalog) -> Outcome<Result<Description>> {
    match describe_select(db, sql, catalog) {
        Ok(described) => Ok(described),
        Err(rusqlite::Error::MultipleStatement | rusqlite::Error::Empty) => Ok(Err(not_a_select())),
        Err(error) => Ok(Err(refused(&objection(error)?))),
    }
}

fn describe_select(
    db: &mut Connection,
    sql: &str,
    catalog: &Catalog,
) -> rusqlite::Result<Result<Description>> {
    // The statement is prepared twice. The first time also connects virtual tables, and the authorizer would take
    // their own statements for part of this one.
    listen(db, sql)?;
    let accesses = listen(db, sql)?;
    if accesses.is_select != Some(true) {
        return Ok(Err(not_a_select()));
    }
    let statement = db.prepare(sql)?;
    if !statement.readonly() || statement.is_explain() != 0 {
        return Ok(Err(not_a_select()));
    }
    let names =
        (1..=statement.parameter_count()).map(|number| statement.parameter_name(number).unwrap_or("?"));
    let parameters = match count_parameters(names) {
        Ok(count) => vec![None; count],
        Err(error) => return Ok(Err(error)),
    };
    let columns = statement.columns().map(|it| ResultColumn::new(it.name(), 0));
    let mut description = Description { parameters, columns: columns.collect(), ..Description::default() };
    drop(statement);

    let compiled = program(db, sql)?;
    let views = views(&accesses, catalog);
    let mut texts = vec![sql.to_owned()];
    for view in &views {
        let definition = "SELECT sql FROM sqlite_schema WHERE type = 'view' AND name = ?1";
        texts.push(db.query_row(definition, [&view.name], |row| row.get(0))?);
    }
    for (table, columns) in reads(db, &accesses, &compiled, &texts, catalog)? {
        let unique_indexes =
            catalog.relations.get(&table).map(|it| unique_indexes(db, &it.name)).transpose()?;
        let usage = Usage {
            direct: Some(columns),
            unique_indexes: unique_indexes.unwrap_or_default(),
            ..Usage::default()
        };
        description.relations.insert(table, usage);
    }
    for (view, sql) in views.into_iter().zip(texts[1..].to_vec()) {
        let usage = description.relations.entry(Dialect::Sqlite.spell(&view.name)).or_default();
        usage.is_view = true;
        usage.definition = after_keyword(&sql, "AS").and_then(|select| outline(db, select));
        let all = format!("SELECT * FROM {}", quote(&view.name));
        let accesses = listen(db, &all)?;
        for (table, columns) in reads(db, &accesses, &program(db, &all)?, &texts, catalog)? {
            // A CTE that has a view's name is taken for that view, so the table may not be read at all.
            if let Some(usage) = description.relations.get_mut(&table) {
                usage.through_views.get_or_insert_default().add(&columns);
            }
        }
    }
    description.obstacle = virtual_table(&accesses, &compiled, catalog);
    note_functions(db, accesses.functions, &mut description)?;
    description.obstacle =
        description.obstacle.or_else(|| texts.iter().find_map(|text| clock::read_by(text)));
    description.outline = outline(db, sql);
    Ok(Ok(description))
}

/// Our restatement of a SELECT, if SQLite compiles it to the same program.
fn outline(db: &Connection, sql: &str) -> Option<String> {
    let (restated, compiled) = (analysis::restate(Dialect::Sqlite, sql)?, program(db, sql).ok()?);
    (program(db, &restated).ok()? == compiled).then_some(restated)
}

/// The unique indexes that CREATE INDEX made on a table. The others are on plain columns, which have tags.
fn unique_indexes(db: &Connection, table: &str) -> rusqlite::Result<Vec<UniqueIndex>> {
    let sql =
        "SELECT sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = ?1 AND sql LIKE 'CREATE UNIQUE %'";
    let mut statement = db.prepare_cached(sql)?;
    let written = statement.query_map([table], |row| row.get::<_, String>(0))?;
    written.filter_map_ok(|sql| analysis::unique_index(&sql)).collect()
}

/// Prepares a statement and throws it away.
fn listen(db: &mut Connection, sql: &str) -> rusqlite::Result<Accesses> {
    let accesses = Arc::new(Mutex::new(Accesses::default()));
    let shared = accesses.clone();
    db.authorizer(Some(move |context: AuthContext<'_>| shared.lock().hear(&context)))?;
    let prepared = db.prepare(sql).map(drop);
    db.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    prepared.map(|()| std::mem::take(&mut *accesses.lock()))
}

impl Accesses {
    fn hear(&mut self, context: &AuthContext<'_>) -> Authorization {
        self.is_select.get_or_insert(matches!(context.action, AuthAction::Select));
        self.accessors.extend(context.accessor.map(str::to_owned));
        match context.action {
            AuthAction::Read { table_name, column_name } => {
                let columns = self.columns.entry(table_name.to_owned()).or_default();
                columns.extend((!column_name.is_empty()).then(|| column_name.to_owned()));
            }
            AuthAction::Function { function_name } => {
                self.functions.insert(function_name.to_lowercase());
            }
            // Some pragmas take effect as soon as they are prepared.
            AuthAction::Pragma { pragma_value: Some(_), .. } => return Authorization::Ignore,
            _ => {}
        }
        Authorization::Allow
    }
}

/// The number of parts in a key, for parameters with these names.
fn count_parameters<'a>(names: impl Iterator<Item = &'a str>) -> Result<usize> {
    let used = names.map(|name| parameter_index(name).ok_or_else(|| bad_parameter(name)));
    let used = used.collect::<Result<BTreeSet<_>>>()?;
    let gap = (0..used.len()).find(|index| !used.contains(index));
    gap.map_or(Ok(used.len()), |index| Err(unused_parameter(index + 1)))
}

fn program(db: &Connection, sql: &str) -> rusqlite::Result<Vec<Instruction>> {
    let mut statement = db.prepare(&format!("EXPLAIN {sql}"))?;
    let instructions = statement.raw_query().mapped(|row| {
        let operands = [row.get(2)?, row.get(3)?, row.get(4)?, row.get(6)?];
        // A literal in the program need not be UTF-8.
        let detail = row.get_ref(5)?.as_bytes_or_null()?.map(|it| String::from_utf8_lossy(it).into_owned());
        Ok(Instruction { opcode: row.get(1)?, operands, detail })
    });
    instructions.collect()
}

fn find<'a>(catalog: &'a Catalog, name: &str) -> Option<(&'a str, &'a Relation)> {
    catalog.find(&[name.to_owned()]).ok()
}

fn views<'a>(accesses: &Accesses, catalog: &'a Catalog) -> Vec<&'a Relation> {
    let names: BTreeSet<_> = accesses.columns.keys().chain(&accesses.accessors).collect();
    let relations = names.into_iter().filter_map(|name| find(catalog, name)).map(|(_, relation)| relation);
    relations.filter(|relation| relation.kind == Kind::View).collect()
}

/// The columns that a statement reads of each table, by tag name. `texts` has its SQL and that of its views.
fn reads(
    db: &Connection,
    accesses: &Accesses,
    compiled: &[Instruction],
    texts: &[String],
    catalog: &Catalog,
) -> rusqlite::Result<BTreeMap<String, ColumnSet>> {
    let mut named = accesses.columns.clone();
    let mut owner = db.prepare_cached("SELECT tbl_name FROM sqlite_schema WHERE rootpage = ?1")?;
    for opening in compiled.iter().filter(|it| matches!(&*it.opcode, "OpenRead" | "ReopenIdx")) {
        let table = owner.query_row([opening.operands[1]], |row| row.get(0)).optional()?;
        named.entry(table.unwrap_or_else(|| "sqlite_schema".into())).or_default();
    }
    let text = texts.join(" ").to_ascii_lowercase();
    let words: BTreeSet<_> = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    let mut found = BTreeMap::<String, ColumnSet>::new();
    for (name, mut columns) in named {
        // SQLite asks for the rowid of each table in a join in parentheses, whether or not the query uses it.
        if !ROWID_NAMES.iter().any(|word| words.contains(word)) {
            columns.remove("ROWID");
        }
        let Some((table, relation)) = find(catalog, &name).filter(|(_, it)| it.kind != Kind::View) else {
            continue;
        };
        let read = found.entry(table.to_owned()).or_default();
        read.add(&if words.contains("natural") { ColumnSet::All } else { ColumnSet::Only(columns) });
        // USING can only compare a column that is named in the text. An unusual name may be escaped there.
        for column in relation.columns.iter().filter(|_| words.contains("using")) {
            let is_word = column.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_word || words.contains(&*column.name.to_ascii_lowercase()) {
                read.insert(&column.name);
            }
        }
    }
    Ok(found)
}

/// The refusal of a virtual table that is in no catalog, such as `pragma_table_info`.
fn virtual_table(accesses: &Accesses, compiled: &[Instruction], catalog: &Catalog) -> Option<Error> {
    let unlisted = accesses.columns.keys().filter(|name| find(catalog, name).is_none());
    let (json, others): (Vec<_>, Vec<_>) = unlisted.partition(|name| is_among(JSON_TABLES, name));
    // Each virtual table that the program opens is named there by its address.
    let opened: BTreeSet<_> =
        compiled.iter().filter(|it| it.opcode == "VOpen").map(|it| &it.detail).collect();
    let listed = accesses.columns.keys().filter_map(|name| find(catalog, name));
    let is_listed = listed.into_iter().any(|(_, relation)| matches!(relation.kind, Kind::Uncovered(_)));
    // The authorizer also names CTEs and subqueries, so an unlisted name alone proves nothing.
    let is_system = |name: &&&String| name.to_ascii_lowercase().starts_with("sqlite_");
    let name = match others.iter().find(is_system) {
        Some(name) => format!("{name} is a system table"),
        None if is_listed || opened.len() <= json.len() => return None,
        None => {
            others.first().map_or("it reads a virtual table".into(), |it| format!("{it} is a virtual table"))
        }
    };
    Some(Error::Config(format!(
        "{name}, which cannot carry a trigger: read other tables, or set freshness = \"ttl\""
    )))
}

fn note_functions(
    db: &Connection,
    called: BTreeSet<String>,
    description: &mut Description,
) -> rusqlite::Result<()> {
    // 0x800 is SQLITE_DETERMINISTIC, which aggregates and window functions do not carry.
    let sql = "SELECT max(type <> 's'), min(type <> 's' OR flags & 0x800 <> 0) FROM pragma_function_list
               WHERE name = ?1 GROUP BY name";
    for name in &called {
        let kind = db.prepare_cached(sql)?.query_row([name], |row| row.try_into()).optional()?;
        let (is_aggregate, is_deterministic) = kind.unwrap_or((false, false));
        description.aggregates.extend(is_aggregate.then(|| name.clone()));
        if !is_deterministic {
            description.obstacle.get_or_insert_with(|| changing(&format!("{name}()")));
        }
    }
    description.functions = called;
    Ok(())
}
