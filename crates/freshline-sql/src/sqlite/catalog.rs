//! Reads the catalog, and compares the triggers in it with those that should be there.

use std::collections::BTreeMap;
use std::time::Duration;

use freshline_core::backend::Columns;
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::triggers::{Keys, PIN, Trigger, UniqueIndex, triggers};
use super::{Outcome, check_format, digest, value};
use crate::catalog::{Catalog, Column, Kind, Relation};
use crate::schema::{Installed, Schema};
use crate::statement::after_keyword;
use crate::watch::Watch;
use crate::{Dialect, ForeignKey};

pub(super) const OWN_TABLES: [&str; 6] = [
    "freshline_log",
    "freshline_meta",
    "freshline_namespaces",
    "freshline_records",
    "freshline_subscribers",
    "freshline_watches",
];

/// The schema, with what only the writing of triggers needs.
pub(super) struct Survey {
    pub(super) schema: Schema,
    /// For each ordinary table, by tag name.
    pub(super) keys: BTreeMap<String, Keys>,
    /// Freshline's triggers as they are.
    pub(super) triggers: Vec<Trigger>,
}

impl Survey {
    pub(super) fn read(db: &Connection) -> Outcome<Self> {
        // Stepping this first also makes the connection reload a schema that has changed.
        let sql = "SELECT name, tbl_name, sql FROM sqlite_schema
                   WHERE type IN ('trigger', 'index') AND sql IS NOT NULL ORDER BY rowid";
        let all =
            rows(db, sql, [], |row| row.try_into().map(|(name, table, sql)| Stored { name, table, sql }))?;
        let own = all.iter().filter(|stored| stored.is_own());
        let version: i64 = db.query_row("PRAGMA schema_version", [], |row| row.get(0))?;
        let catalog = Catalog::new(Dialect::Sqlite, vec!["main".into()]);
        let mut survey = Self {
            schema: Schema { catalog, lease: lease(db)?, installed: BTreeMap::new() },
            keys: BTreeMap::new(),
            triggers: own.map(|it| Trigger { name: it.name.clone(), sql: it.sql.clone() }).collect(),
        };
        let sql = "SELECT l.name, l.type, l.wr, l.strict, coalesce(s.sql, '') FROM pragma_table_list l
                   LEFT JOIN sqlite_schema s ON s.name = l.name AND s.type <> 'trigger' WHERE l.schema = 'main'";
        for row in rows(db, sql, [], |row| row.try_into())? {
            let (name, kind, without_rowid, strict, sql): (String, String, bool, bool, String) = row;
            // Any DDL may have dropped a trigger for a while, so it changes every fingerprint.
            let fingerprint = digest(&(version, &sql));
            let kind = match kind.as_str() {
                _ if name.starts_with("sqlite_") || OWN_TABLES.contains(&&*name) => {
                    Kind::Uncovered("a system table")
                }
                "table" => Kind::Table,
                "view" => Kind::View,
                _ => Kind::Uncovered("a virtual table or a part of one"),
            };
            let mut relation =
                Relation { schema: "main".into(), name, kind, fingerprint, ..Relation::default() };
            let mut keys = read_columns(db, &mut relation, strict)?;
            if relation.kind == Kind::Table {
                read_keys(db, &mut relation, &mut keys, without_rowid)?;
                keys.overtaker = overtaker(&all, &relation.name).map(str::to_owned);
                survey.keys.insert(Dialect::Sqlite.spell(&relation.name), keys);
            }
            survey.schema.catalog.add(relation);
        }
        if survey.schema.lease.is_some() {
            survey.read_watches(db)?;
        }
        Ok(survey)
    }

    fn read_watches(&mut self, db: &Connection) -> Outcome<()> {
        for row in rows(db, "SELECT relation, watch, width FROM freshline_watches", [], |row| row.try_into())?
        {
            let (table, watch, width): (String, String, u32) = row;
            let watch = serde_json::from_str(&watch)?;
            let fault = self.fault(&table, &watch, width as usize);
            self.schema.installed.insert(table, Installed { watch, fault });
        }
        Ok(())
    }

    fn fault(&self, table: &str, watch: &Watch, width: usize) -> Option<String> {
        let Some((relation, keys)) = self.schema.catalog.relations.get(table).zip(self.keys.get(table))
        else {
            return Some("the table is gone".into());
        };
        if relation.columns.len() > width.max(Columns::WIDTH as usize) {
            return Some("it has new columns".into());
        }
        if let Some(name) = &keys.overtaker {
            return Some(format!("the newer trigger {name} runs before Freshline's, and could stop them"));
        }
        triggers(relation, keys, watch, width).into_iter().find_map(|wanted| {
            match self.triggers.iter().find(|trigger| trigger.name == wanted.name) {
                None => Some(format!("its {} {} is missing", wanted.kind(), wanted.name)),
                Some(found) if *found != wanted => {
                    Some(format!("{} does not fit its columns and unique indexes", wanted.name))
                }
                Some(_) => None,
            }
        })
    }
}

/// The stored lease, unless the log is not installed.
pub(super) fn lease(db: &Connection) -> Outcome<Option<Duration>> {
    if !db.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'freshline_meta'")?.exists([])? {
        return Ok(None);
    }
    let meta = db.query_row("SELECT format, lease_ms FROM freshline_meta", [], |row| row.try_into());
    let Some((format, lease)): Option<(i64, u32)> = meta.optional()? else { return Ok(None) };
    check_format(format)?;
    Ok(Some(Duration::from_millis(lease.into())))
}

pub(super) fn rows<T>(
    db: &Connection,
    sql: &str,
    parameters: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Outcome<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
}

fn read_columns(db: &Connection, relation: &mut Relation, strict: bool) -> Outcome<Keys> {
    let sql = "SELECT cid, name, type, hidden, pk, \"notnull\" AND dflt_value IS NOT NULL
               FROM pragma_table_xinfo(?1) ORDER BY cid";
    let found = match rows(db, sql, [&relation.name], |row| row.try_into()) {
        // A broken view, or a virtual table whose module only the application has.
        Err(_) if relation.kind != Kind::Table => Vec::new(),
        other => other?,
    };
    let (mut keys, mut primary_key) = (Keys::default(), BTreeMap::new());
    for row in found {
        let (number, name, type_name, hidden, place, is_defaulted): (u32, String, String, u8, u32, bool) =
            row;
        let collation = match relation.kind {
            Kind::Table => db.column_metadata(None, relation.name.as_str(), name.as_str())?.1,
            _ => None,
        };
        let collation = collation.map_or("BINARY".into(), |name| name.to_string_lossy().into_owned());
        let spelling = value::spelling(&type_name, &collation, strict);
        primary_key.extend((place > 0).then(|| (place, name.clone())));
        keys.defaulted.extend(is_defaulted.then(|| name.clone()));
        keys.generated.extend((hidden >= 2).then(|| name.clone()));
        keys.collations.push(collation);
        relation.columns.push(Column { name, type_name, spelling, number, is_virtual: hidden == 2 });
    }
    relation.primary_key = primary_key.into_values().collect();
    Ok(keys)
}

fn read_keys(db: &Connection, relation: &mut Relation, keys: &mut Keys, without_rowid: bool) -> Outcome<()> {
    let sql = "SELECT l.name, l.partial, l.origin = 'pk', coalesce(s.sql, '') FROM pragma_index_list(?1) l
               LEFT JOIN sqlite_schema s ON s.name = l.name AND s.type = 'index' WHERE l.\"unique\" ORDER BY 1";
    let mut key_is_indexed = false;
    for row in rows(db, sql, [&relation.name], |row| row.try_into())? {
        let (name, is_partial, is_primary, sql): (String, bool, bool, String) = row;
        let members = "SELECT name, coll FROM pragma_index_xinfo(?1) WHERE key ORDER BY seqno";
        let members: Vec<(Option<String>, String)> = rows(db, members, [&name], |row| row.try_into())?;
        let stored = |(column, collation): &(Option<String>, String)| {
            Some((column.clone().filter(|column| !keys.generated.contains(column))?, collation.clone()))
        };
        let predicate = is_partial.then(|| after_keyword(&sql, "WHERE")).flatten().map(str::to_owned);
        let columns = members.iter().map(stored).collect::<Option<Vec<_>>>();
        let columns = columns.filter(|_| is_partial == predicate.is_some());
        let as_declared = |(column, collation): &(Option<String>, String)| {
            let column = relation.column(column.as_ref()?)?;
            keys.collations[column.number as usize]
                .eq_ignore_ascii_case(collation)
                .then(|| column.name.clone())
        };
        let unique = members.iter().map(as_declared).collect::<Option<Vec<_>>>();
        relation.unique.extend(unique.filter(|_| !is_partial));
        if columns.is_none() {
            relation.warnings.push(format!(
                "the unique index {name} is on an expression, so each insert, and each update of its columns, \
                 invalidates the whole table: index a plain column, with COLLATE NOCASE if that is the aim"
            ));
        }
        key_is_indexed |= is_primary;
        keys.indexes.push(UniqueIndex { columns, predicate, sql: sql.to_ascii_lowercase() });
    }
    let is_free = |name: &&str| !relation.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
    if !key_is_indexed && !relation.primary_key.is_empty() {
        relation.unique.insert(0, relation.primary_key.clone());
        keys.rowid = relation.primary_key.first().cloned();
    } else if !without_rowid {
        keys.rowid = ["_rowid_", "rowid", "oid"].into_iter().find(is_free).map(str::to_owned);
    }
    let sql = "SELECT f.id, coalesce(t.name, f.\"table\"), f.\"from\" FROM pragma_foreign_key_list(?1) f
               LEFT JOIN sqlite_schema t ON t.type = 'table' AND t.name = f.\"table\" COLLATE NOCASE
               ORDER BY f.id, f.seq";
    let references: Vec<(i64, String, String)> = rows(db, sql, [&relation.name], |row| row.try_into())?;
    relation.foreign_keys.extend(references.chunk_by(|a, b| a.0 == b.0).map(|key| ForeignKey {
        columns: key.iter().map(|(.., column)| column.clone()).collect(),
        table: Dialect::Sqlite.spell(&key[0].1),
    }));
    Ok(())
}

/// An application's AFTER trigger that is newer than one of Freshline's on its table, and so runs before it.
/// If that raises IGNORE or FAIL, the row has changed and nothing is logged. `all` is oldest first.
fn overtaker<'a>(all: &'a [Stored], table: &str) -> Option<&'a str> {
    let on_table = all.iter().filter(|stored| stored.table.eq_ignore_ascii_case(table));
    let mut later = on_table.skip_while(|stored| !(stored.is_own() && stored.is_after()));
    later.find(|stored| !stored.is_own() && stored.is_after()).map(|stored| stored.name.as_str())
}

/// A trigger or an index, as `sqlite_schema` has it.
struct Stored {
    name: String,
    table: String,
    sql: String,
}

impl Stored {
    fn is_own(&self) -> bool {
        self.name.starts_with("freshline_")
            && (self.sql.contains("freshline_log") || self.name.ends_with(PIN))
    }

    fn is_after(&self) -> bool {
        self.sql.starts_with("CREATE TRIGGER") && after_keyword(&self.sql, "AFTER").is_some()
    }
}
