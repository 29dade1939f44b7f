//! Runs statements that no configuration names.
//!
//! SQLite compares values by their own types, so it is always given the caller's own text and typed values. The plan
//! only says which columns to add, and what the answer depends on.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use derive_new::new;
use freshline_core::backend::{Answered, Execution, Item, Loaded, Param};
use freshline_core::{Error, Part, Parts, Result, ResultColumn};
use rusqlite::types::Value;
use rusqlite::{Connection, Statement};

use super::load::{Binder, Load};
use crate::catalog::Dialect;
use crate::query::{BatchSize, Plan, json};
use crate::sqlite::connection::{File, Outcome, objection};
use crate::statements::{Executor, PlannedRun, answered, not_cacheable, rows_of};

#[derive(new)]
pub(super) struct SqliteExecutor {
    file: Arc<File>,
}

#[async_trait]
impl Executor for SqliteExecutor {
    async fn run(&self, execution: &Execution) -> Result<Bytes> {
        let Execution { split, params, .. } = typed(execution)?;
        let running = self.file.read(move |db| {
            let (plan, key) = (Plan::for_rows(columns(db, &split.text)?, Vec::new()), Parts::default());
            let (sql, bind) = (&split.text, binder(&params));
            let load = Load { plan: &plan, key: &key, sql, with_keys: "", bind: &bind, bind_keys: None };
            Ok(rows_of(&plan.result_columns, finish(db, &load)?.row)?)
        });
        running.await
    }

    async fn load(&self, run: PlannedRun<'_>, _: Option<Bytes>) -> Result<Answered> {
        let execution = typed(run.execution)?;
        let lifted = run.params(&execution)?;
        let key: Parts = lifted.iter().map(part).collect();
        run.check_covered(&key)?;
        // A list reaches the key query as JSON, which cannot hold every value.
        let for_keys =
            lifted.iter().map(|it| if let Param::List(_) = it { as_json(it) } else { Some(it.clone()) });
        let (plan, for_keys) = (run.plan.clone(), for_keys.collect::<Option<Vec<_>>>());
        let loading = self.file.read(move |db| {
            let (sql, bind) = (&execution.split.text, binder(&execution.params));
            let (with_keys, bind_keys) =
                (plan.keys.with_added_columns(Dialect::Sqlite, sql), for_keys.as_deref().map(binder));
            let bind_keys = bind_keys.as_ref().map(|it| it as Binder<'_>);
            let load = Load { plan: &plan, key: &key, sql, with_keys: &with_keys, bind: &bind, bind_keys };
            let loaded = finish(db, &load)?;
            Ok(answered(&columns(db, sql)?, loaded)?)
        });
        loading.await
    }
}

/// The columns of the caller's own text, since SQLite names a computed one after how it is written.
fn columns(db: &Connection, sql: &str) -> Outcome<Vec<ResultColumn>> {
    let statement = blame(db.prepare_cached(sql))?;
    if !statement.readonly() {
        return Err(Error::Input("the statement writes: send it on a connection of your own".into()).into());
    }
    Ok(statement.columns().map(|it| ResultColumn::new(it.name(), 0)).collect())
}

fn finish(db: &Connection, load: &Load<'_>) -> Outcome<Loaded> {
    Ok(blame(load.run(db, &BatchSize::default()))??)
}

/// Tells the statement's own faults from those of the file.
fn blame<T>(outcome: rusqlite::Result<T>) -> Outcome<T> {
    outcome.or_else(|error| {
        let cause = objection(error)?;
        Err(Error::Input(format!("the database refuses the statement: {cause}")).into())
    })
}

/// The same run, with only such values as SQLite has.
fn typed(execution: &Execution) -> Result<Execution> {
    let Execution { split, params, identity } = execution;
    if *identity != Default::default() {
        return Err(Error::Input(
            "SQLite has no roles and no settings: filter by a parameter instead".into(),
        ));
    }
    // Serde gives bytes and a list of small numbers alike, so the place of the parameter decides.
    let is_json = |index| {
        split.holes.iter().filter(|hole| hole.items == [Item::Parameter(index)]).any(|hole| {
            let call =
                split.text[..hole.place.start].trim_end().strip_suffix('(').unwrap_or_default().trim_end();
            let name = call.rsplit(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or_default();
            name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("json"))
        })
    };
    let typed = |(index, param): (usize, &Param)| match param {
        Param::List(items)
            if let Some(bytes) = json::as_bytes(items)
                && !is_json(index) =>
        {
            Ok(Param::Bytes(bytes.into()))
        }
        Param::Boolean(truth) => Ok(Param::Integer((*truth).into())),
        Param::List(_) | Param::Object(_) => as_json(param).ok_or_else(|| {
            Error::Input(format!("parameter {} holds bytes, which JSON cannot: pass them alone", index + 1))
        }),
        Param::Encoded(..) => Err(not_cacheable()),
        _ => Ok(param.clone()),
    };
    Ok(Execution {
        params: params.iter().enumerate().map(typed).collect::<Result<_>>()?,
        ..execution.clone()
    })
}

fn as_json(param: &Param) -> Option<Param> {
    Some(Param::Text(json::of_param(param)?.to_string()))
}

/// The value as a tag is made from it. A NULL has no tag, so what is compared with one stays a whole table.
fn part(param: &Param) -> Part {
    match param {
        Param::Integer(number) => Part::new(number),
        // Such a text would be taken for the bytes that it spells.
        Param::Text(text) if !text.starts_with("\\x") => Part::new(text),
        Param::Bytes(bytes) => Part::new(format_args!("\\x{}", hex::encode(bytes))),
        Param::List(items) if items.iter().all(|item| *item == Param::Null || part(item) != Part::NULL) => {
            json::of_param(param).map_or(Part::NULL, Part::new)
        }
        _ => Part::NULL,
    }
}

/// Binds each `$n` to the value with that number, and any other parameter to the value in its place.
fn binder(params: &[Param]) -> impl Fn(&mut Statement<'_>) -> rusqlite::Result<()> {
    move |statement| {
        for number in 1..=statement.parameter_count() {
            let written =
                statement.parameter_name(number).and_then(|name| name.strip_prefix('$')?.parse().ok());
            let value = match params.get(written.unwrap_or(number).wrapping_sub(1)) {
                Some(Param::Integer(number)) => Value::Integer(*number),
                Some(Param::Float(number)) => Value::Real(*number),
                Some(Param::Text(text)) => Value::Text(text.clone()),
                Some(Param::Bytes(bytes)) => Value::Blob(bytes.to_vec()),
                _ => Value::Null,
            };
            statement.raw_bind_parameter(number, value)?;
        }
        Ok(())
    }
}
