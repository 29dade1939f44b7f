//! Runs one query for one key, and fetches the keys behind its joins in the same snapshot.

use std::time::Instant;

use freshline_core::backend::Loaded;
use freshline_core::{Error, Identity, Parts, Result, Version};
use rusqlite::{Connection, ErrorCode, Statement};
use serde_json::Value;

use crate::query::{
    BatchSize, KeyFetching, KeyQuery, Keys, Parameter, Plan, Probe, RowWriter, parameter_index,
    probed_version,
};
use crate::sqlite::connection::{clock, deadline, is_statements_fault};
use crate::sqlite::storage::{Integers, value};

/// Gives a statement's parameters their values.
pub(super) type Binder<'a> = &'a dyn Fn(&mut Statement<'_>) -> rusqlite::Result<()>;

/// What to run for one key.
pub(super) struct Load<'a> {
    pub(super) plan: &'a Plan,
    pub(super) key: &'a Parts,
    pub(super) sql: &'a str,
    /// The same with the columns that the plan adds.
    pub(super) with_keys: &'a str,
    pub(super) bind: Binder<'a>,
    /// For the plan's key query. Without it, the sets that need a SELECT stay unknown.
    pub(super) bind_keys: Option<Binder<'a>>,
}

impl Load<'_> {
    /// The inner error is a fault of this key alone.
    pub(super) fn run(&self, db: &Connection, size: &BatchSize) -> rusqlite::Result<Result<Loaded>> {
        let Self { plan, key, .. } = *self;
        let (began, learns) = (Instant::now(), plan.learns());
        let (mut statement, mut writer) = match learns.then(|| db.prepare_cached(self.with_keys)) {
            Some(Ok(statement)) => (statement, RowWriter::learning(plan, size)),
            _ => (db.prepare_cached(self.sql)?, RowWriter::new(plan, size)),
        };
        (self.bind)(&mut statement)?;
        let (mut found, mut columns) = (statement.raw_query(), Vec::new());
        // An earlier statement on this thread may have read the clock.
        clock::was_read();
        while let Some(row) = found.next()? {
            // The names are read after the first step, which prepares the statement again if the schema changed.
            if columns.is_empty() {
                columns.extend(row.as_ref().columns().map(|column| {
                    let is_flag = plan.visible_column.as_deref() == Some(column.name());
                    let declared = Integers::of(column.decl_type().unwrap_or_default());
                    (column.name().to_owned(), if is_flag { Integers::Booleans } else { declared })
                }));
            }
            let written = columns.iter().enumerate().try_for_each(|(index, (name, integers))| {
                let value = row.get_ref(index).map_err(Error::load)?;
                writer.field(name, |out| value::write_json(value, *integers, out))
            });
            if let Err(error) = written.and_then(|()| writer.end_row()) {
                return Ok(Err(error));
            }
        }
        if clock::was_read() && plan.must_follow_rows {
            return Ok(Err(Error::load(
                "a row or the key gives a time function 'now' or 'localtime', so the answer would change with the \
             clock: store fixed times, or set freshness = \"ttl\"",
            )));
        }
        // Fetching keys never fails a read. The sets that are left out keep their tables whole.
        let patience = KeyFetching::patience(began.elapsed());
        let select = |bind| select_keys(db, plan, bind, writer.keys());
        match deadline::within(patience, || self.bind_keys.filter(|_| learns).map_or(Ok(()), select)) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => {
                plan.key_fetching.pause()
            }
            Err(error) if !is_statements_fault(&error) => return Err(error),
            _ => {}
        }
        let separate = plan.probe.as_ref().filter(|probe| probe.separate);
        let probed = separate.map_or(Ok(None), |statement| probe(db, statement, key))?;
        Ok(Ok(writer.finish(key, &Identity::default(), probed)))
    }
}

/// Fetches the sets of keys that need a SELECT, given those from the returned rows.
fn select_keys(db: &Connection, plan: &Plan, bind: Binder<'_>, keys: &mut Keys) -> rusqlite::Result<()> {
    let each = plan.keys.selected().map(|set| format!("SELECT {set}, key FROM {}", KeyQuery::name(set)));
    let each: Vec<_> = each.collect();
    if each.is_empty() {
        return Ok(());
    }
    let definitions = plan.keys.definitions(|set, _| format!("SELECT value FROM json_each(:{set})"));
    let mut statement =
        db.prepare_cached(&format!("WITH {} {}", definitions.join(", "), each.join(" UNION ALL ")))?;
    bind(&mut statement)?;
    for set in 0..plan.keys.sets().len() {
        let Some(number) = statement.parameter_index(&format!(":{set}"))? else { continue };
        // Bytes, and text that is not UTF-8, do not come back from JSON as they were.
        let is_spoiled =
            |key: &Value| key.as_str().is_some_and(|it| it.starts_with("\\x") || it.contains('\u{fffd}'));
        if keys.get(set).is_some_and(|values| values.iter().any(is_spoiled)) {
            keys.forget(set);
        }
        statement.raw_bind_parameter(number, Value::from(keys.get(set).unwrap_or_default()).to_string())?;
    }
    let mut found = vec![Vec::new(); plan.keys.sets().len()];
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        found[row.get::<_, u16>(0)? as usize].push(value::json(row.get_ref(1)?, Integers::Numbers));
    }
    plan.keys.selected().for_each(|set| keys.fill(&plan.keys, set, std::mem::take(&mut found[set])));
    Ok(())
}

pub(super) fn probe(db: &Connection, probe: &Probe, key: &Parts) -> rusqlite::Result<Option<Version>> {
    let mut statement = db.prepare_cached(&probe.sql)?;
    bind(&mut statement, &probe.parameters, key)?;
    let values = statement.raw_query().mapped(|row| Ok(value::json(row.get_ref(0)?, Integers::Numbers)));
    Ok(probed_version(&values.take(2).collect::<rusqlite::Result<Vec<Value>>>()?))
}

/// To SQLite `$2` is a name, and it numbers names in the order in which they first appear.
pub(super) fn bind(
    statement: &mut Statement<'_>,
    parameters: &[Parameter],
    key: &Parts,
) -> rusqlite::Result<()> {
    for number in 1..=statement.parameter_count() {
        let Some(index) = statement.parameter_name(number).and_then(parameter_index) else { continue };
        let found = parameters.get(index).zip(key.get(index));
        let (parameter, part) = found.ok_or(rusqlite::Error::InvalidParameterCount(key.len(), number))?;
        statement.raw_bind_parameter(number, value::bind(parameter.spelling, part.text()))?;
    }
    Ok(())
}
