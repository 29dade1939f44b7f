//! The file beside the database that holds what changes often: the relay's progress and the nodes' answers.
//!
//! Losing it loses no change: a subscriber starts again where it was installed.

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use freshline_core::backend::NodeId;
use rusqlite::{Connection, OptionalExtension, params};

use super::errors::{Outcome, check_format};
use super::file::{BUSY, File};
use crate::sqlite::{millis, now};

/// The layout of this file's tables.
const FORMAT: i64 = 1;
const SUFFIX: &str = "-freshline";
const ANSWERS_KEPT: Duration = Duration::from_secs(600);

/// What the relay has stored for one subscriber.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) cursor: Option<String>,
    pub(crate) held_until: i64,
    pub(crate) delivered_at: Option<i64>,
    pub(crate) last_error: Option<String>,
}

pub(crate) fn open(file: &File) -> Outcome<Connection> {
    let path = file.sibling(SUFFIX)?;
    let is_new = !path.exists();
    let side = Connection::open(&path)?;
    if is_new {
        fs::set_permissions(&path, fs::metadata(&file.path)?.permissions())?;
    }
    side.busy_timeout(BUSY)?;
    let format = side.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    check_format(format, FORMAT)?;
    if format == 0 {
        let tables = include_str!("side.sql");
        side.execute_batch(&format!("BEGIN IMMEDIATE; {tables} PRAGMA user_version = {FORMAT}; COMMIT"))?;
    }
    Ok(side)
}

/// Opens the file only if something was ever stored there.
fn existing(file: &File) -> Outcome<Option<Connection>> {
    file.sibling(SUFFIX)?.exists().then(|| open(file)).transpose()
}

pub(crate) fn remove(file: &File) -> Outcome<()> {
    match fs::remove_file(file.sibling(SUFFIX)?) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) fn progress(file: &File, token: i64) -> Outcome<Progress> {
    let Some(side) = existing(file)? else { return Ok(Progress::default()) };
    let sql = "SELECT cursor, held_until, delivered_at, last_error FROM progress WHERE token = ?1";
    let stored = side.query_row(sql, [token], |row| {
        let (cursor, held_until, delivered_at, last_error) = row.try_into()?;
        Ok(Progress { cursor, held_until, delivered_at, last_error })
    });
    Ok(stored.optional()?.unwrap_or_default())
}

pub(crate) fn answer(file: &File, question: &str, node: NodeId, text: &str) -> Outcome<()> {
    let side = open(file)?;
    side.execute("DELETE FROM answers WHERE at < ?1", [now() - millis(ANSWERS_KEPT)])?;
    side.execute(
        "REPLACE INTO answers VALUES (?1, ?2, ?3, ?4)",
        params![question, node.0.cast_signed(), text, now()],
    )?;
    Ok(())
}

pub(crate) fn answers(file: &File, question: &str) -> Outcome<Vec<String>> {
    let Some(side) = existing(file)? else { return Ok(Vec::new()) };
    crate::sqlite::catalog::inventory::rows(
        &side,
        "SELECT text FROM answers WHERE question = ?1",
        [question],
        |row| row.get(0),
    )
}
