//! Turns the rows of one key into its answer as they arrive, so that only the answer's text is ever in memory.

use std::sync::atomic::{AtomicUsize, Ordering};

use freshline_core::backend::{Loaded, Row, is_visible};
use freshline_core::{Error, Identity, Parts, Result, RowFormat, Rows, Version, limits};
use serde_json::Value;

use super::json;
use super::key_query::{KeyQuery, Keys};
use super::plan::Plan;

/// The bytes of the answers that all running calls of this process are writing.
static WRITING: AtomicUsize = AtomicUsize::new(0);
/// A call whose answers exceed `SMALL_CALL` bytes fails while all other calls together hold more than
/// `OTHER_CALLS`. Otherwise each of `max_loads` calls could take `BATCH_BYTES` of memory.
const SMALL_CALL: usize = 8 << 20;
const OTHER_CALLS: usize = 128 << 20;

/// The bytes of all answers that one call to the database has given so far.
#[derive(Default)]
pub(crate) struct BatchSize(AtomicUsize);

impl BatchSize {
    fn add(&self, bytes: usize) -> Result<()> {
        let own = self.0.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let all = WRITING.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if own > limits::BATCH_BYTES {
            return Err(Error::Input(format!(
                "the answers of one batch are larger than {} MiB: ask for fewer keys at once",
                limits::BATCH_BYTES >> 20
            )));
        }
        if own > SMALL_CALL && all.saturating_sub(own) > OTHER_CALLS {
            return Err(Error::Unavailable(
                "too many large answers are being loaded at once: try again".into(),
            ));
        }
        Ok(())
    }

    fn remove(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Ordering::Relaxed);
        WRITING.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for BatchSize {
    fn drop(&mut self) {
        WRITING.fetch_sub(*self.0.get_mut(), Ordering::Relaxed);
    }
}

/// The answer for one key so far. Call [`field`](Self::field) for each column, and then [`end_row`](Self::end_row).
pub(crate) struct RowWriter<'a> {
    plan: &'a Plan,
    batch: &'a BatchSize,
    /// How much of `text` has been added to `batch`.
    counted: usize,
    text: Vec<u8>,
    /// Where the current row begins in `text`. It equals the length of `text` between rows.
    row_start: usize,
    /// The rows that have ended, hidden ones included.
    rows: usize,
    is_visible: bool,
    version: Option<Version>,
    keys: Keys,
    /// The added columns that each row must have, and how many the current row has had.
    added_columns: usize,
    added_in_row: usize,
}

impl<'a> RowWriter<'a> {
    /// A writer for a load that fetches no keys.
    pub(crate) fn new(plan: &'a Plan, batch: &'a BatchSize) -> Self {
        let text = if plan.rows == Rows::Many { b"[".to_vec() } else { Vec::new() };
        let is_visible = plan.visible_column.is_none();
        Self {
            plan,
            batch,
            counted: 0,
            row_start: text.len(),
            text,
            rows: 0,
            is_visible,
            version: None,
            keys: Keys::default(),
            added_columns: 0,
            added_in_row: 0,
        }
    }

    /// A writer for a load that also fetches the plan's [keys](Plan::keys).
    pub(crate) fn learning(plan: &'a Plan, batch: &'a BatchSize) -> Self {
        let mut writer = Self::new(plan, batch);
        writer.keys = Keys::expecting(&plan.keys);
        writer.added_columns = plan.keys.sets().iter().filter(|set| set.is_returned()).count();
        writer
    }

    pub(crate) fn keys(&mut self) -> &mut Keys {
        &mut self.keys
    }

    /// Makes room for a row of about this length, so that the last bytes of a large one do not double the buffer.
    pub(crate) fn reserve(&mut self, length: usize) {
        self.text.reserve(length + length / 64 + 2);
    }

    /// Adds a column to the current row. `write` appends its value as JSON.
    pub(crate) fn field(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        if let Some(set) = KeyQuery::set_of_column(name).filter(|_| self.added_columns > 0) {
            let mut key = Vec::new();
            self.keys.push(set, write(&mut key).ok().and_then(|()| serde_json::from_slice(&key).ok()));
            self.added_in_row += 1;
            return Ok(());
        }
        self.text.push(if self.text.len() == self.row_start { self.brackets()[0] } else { b',' });
        if self.plan.row_format == RowFormat::Object {
            serde_json::to_writer(&mut self.text, name).map_err(Error::load)?;
            self.text.push(b':');
        }
        let start = self.text.len();
        write(&mut self.text)?;
        if self.text.len() > limits::VALUE_BYTES {
            return Err(too_large());
        }
        let value = || serde_json::from_slice::<Value>(&self.text[start..]).ok();
        if self.plan.version_column.as_deref() == Some(name) {
            self.version = value().as_ref().and_then(json::version);
        }
        if self.plan.visible_column.as_deref() == Some(name) {
            self.is_visible = is_visible(value().as_ref())?;
        }
        Ok(())
    }

    pub(crate) fn end_row(&mut self) -> Result<()> {
        self.rows += 1;
        if std::mem::take(&mut self.added_in_row) != self.added_columns {
            self.keys = Keys::default();
        }
        if self.plan.rows == Rows::One && self.rows > 1 {
            return Err(Error::Config(
                "the query gave more than one row: select by a unique key, or set rows = \"many\"".into(),
            ));
        }
        if !self.is_visible {
            self.text.truncate(self.row_start);
        } else {
            let [opening, closing] = self.brackets();
            self.text
                .extend((self.text.len() == self.row_start).then_some(opening).into_iter().chain([closing]));
            self.text.extend((self.plan.rows == Rows::Many).then_some(b','));
        }
        self.row_start = self.text.len();
        let added = self.row_start - std::mem::replace(&mut self.counted, self.row_start);
        self.batch.add(added)
    }

    /// The answer. `probed` is what a [separate](super::plan::Probe::separate) probe gave.
    pub(crate) fn finish(mut self, key: &Parts, identity: &Identity, probed: Option<Version>) -> Loaded {
        let dependencies = self.plan.dependencies(key, identity, &self.keys);
        Loaded { dependencies, row: self.row(probed) }
    }

    /// The version in the rows, for a probe.
    pub(crate) fn version(&self) -> Option<Version> {
        self.version.clone()
    }

    fn brackets(&self) -> [u8; 2] {
        if self.plan.row_format == RowFormat::Object { *b"{}" } else { *b"[]" }
    }

    fn row(&mut self, probed: Option<Version>) -> Row {
        let is_probed = self.plan.probe.as_ref().is_some_and(|probe| probe.separate);
        let version = if is_probed || self.plan.rows == Rows::Many { probed } else { self.version.take() };
        match self.plan.rows {
            Rows::One if self.rows == 0 => return Row::Absent,
            Rows::One if !self.is_visible => return Row::Hidden(version),
            Rows::One => {}
            Rows::Many => {
                self.text.pop_if(|last| *last == b',');
                self.text.push(b']');
            }
        }
        self.counted = 0;
        Row::Found(std::mem::take(&mut self.text).into_boxed_slice().into(), version)
    }
}

/// Takes the bytes of an abandoned answer out of the batch's size, since the batch may be tried again.
impl Drop for RowWriter<'_> {
    fn drop(&mut self) {
        self.batch.remove(self.counted);
    }
}

/// Appends a text as a JSON string.
///
/// Bytes are written as a string that begins with `\\x`. A text that begins that way gets the other escape
/// for its backslash, which means the same to any reader, so that decoding into a Rust type can tell them apart.
pub(crate) fn write_string(json: &str, out: &mut Vec<u8>) {
    match json.strip_prefix(r#""\\x"#) {
        Some(rest) => out.extend_from_slice([r#""\u005cx"#, rest].concat().as_bytes()),
        None => out.extend_from_slice(json.as_bytes()),
    }
}

pub(crate) fn too_large() -> Error {
    Error::Config(format!(
        "the answer is larger than {} MiB: select fewer rows or columns, or read it in pages",
        limits::VALUE_BYTES >> 20
    ))
}
