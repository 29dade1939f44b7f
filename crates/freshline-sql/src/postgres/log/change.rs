//! Snapshots and log rows, as they travel to and from the database.

use std::time::{Duration, SystemTime};

use freshline_core::Tag;
use freshline_core::backend::{Change, Columns, Invalidation, Position};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use serde_with::{DisplayFromStr, serde_as};

use crate::backend::Sql;
use crate::catalog::{Dialect, Schema, cut_for_tag};

/// A transaction id, which JSON carries as text.
#[serde_as]
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Xid(#[serde_as(as = "DisplayFromStr")] pub(crate) u64);

/// A `pg_snapshot`, which is written `xmin:xmax:running,running`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Snapshot(Position);

impl TryFrom<String> for Snapshot {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut numbers = text.split([':', ',']).skip(1);
        let horizon = numbers.next().unwrap_or_default().parse()?;
        let pending = numbers.filter(|id| !id.is_empty()).map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self(Position { horizon, pending, ..Position::default() }))
    }
}

impl Snapshot {
    pub(crate) fn in_epoch(self, epoch: i64) -> Position {
        Position { epoch: epoch.cast_unsigned(), ..self.0 }
    }

    /// The position as the text of a `pg_snapshot`, or `None` if it is not a valid one.
    pub(crate) fn text(position: &Position) -> Option<String> {
        let Position { horizon, pending, .. } = position;
        let oldest = pending.first().unwrap_or(horizon);
        let is_valid = *oldest > 0 && pending.iter().chain([horizon]).is_sorted_by(|a, b| a < b);
        is_valid.then(|| format!("{oldest}:{horizon}:{}", pending.iter().join(",")))
    }
}

/// One value for each name. NULL is `None`.
pub(crate) type Values = Vec<Option<String>>;

/// One row of the log, or several that a poll has cut down to their table. It is read from an array.
#[derive(Deserialize)]
pub(crate) struct Logged {
    pub(crate) xid: Xid,
    last_xid: Option<Xid>,
    /// When it was logged, in microseconds since 1970.
    pub(crate) micros: u64,
    pub(crate) columns: u64,
    pub(crate) version: Option<i64>,
    pub(crate) table: String,
    pub(crate) names: Option<Vec<String>>,
    pub(crate) old: Option<Values>,
    pub(crate) new: Option<Values>,
}

impl Logged {
    /// The tags of the old row and the new, each with the version that it may carry.
    pub(crate) fn tags(&self, mut each: impl FnMut(Tag, Option<i64>)) {
        let Some(names) = &self.names else { return each(Tag::table(&self.table), self.version) };
        let is_own = self.table.starts_with('@');
        for (index, name) in names.iter().enumerate() {
            let [old, new] = [&self.old, &self.new].map(|values| values.as_ref()?.get(index));
            let moved = old.filter(|old| Some(*old) != new);
            for value in moved.into_iter().chain(new) {
                let text = value.as_deref().unwrap_or_default();
                let text = if is_own { text } else { cut_for_tag(text) };
                each(Tag::row(&self.table, name, text), self.version.filter(|_| moved.is_none()));
            }
        }
    }

    pub(crate) fn add_changes(&self, schema: &Schema, changes: &mut Vec<Change>) {
        let commits = self.xid.0..=self.last_xid.unwrap_or(self.xid).0;
        let at = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(self.micros));
        let columns = Columns::from_bits(self.columns);
        let mut add =
            |tag, version| changes.push(Change { tag, columns, version, commits: commits.clone(), at });
        self.tags(&mut add);
        let (Some(names), Some(installed)) = (&self.names, schema.installed.get(&self.table)) else { return };
        // An invalidation by hand names one column, so it gives no joint tag. An entry that depends on a joint tag
        // also depends on such invalidations of each of its columns.
        for values in self.old.iter().chain(&self.new).filter(|_| !columns.meets(Columns::INVALIDATED)) {
            let value = |name: &str| {
                let text =
                    values.get(names.iter().position(|it| it == name)?)?.as_deref().unwrap_or_default();
                Some(cut_for_tag(text).to_owned())
            };
            for tag in installed.watch.joint_tags(&self.table, Dialect::Postgres, value) {
                add(tag, None);
            }
        }
    }
}

/// The argument of `freshline.append`. PostgreSQL's text cannot hold a NUL, so a value with one invalidates its
/// whole table.
pub(crate) fn to_append(invalidations: &[Invalidation]) -> String {
    let each = invalidations.iter().map(|Invalidation { tag, version }| match tag.column_and_value() {
        Some((_, value)) if value.contains('\0') => json!({ "table": tag.table_name() }),
        Some((column, value)) => {
            json!({ "table": tag.table_name(), "column": column, "value": value, "version": version })
        }
        None => json!({ "table": tag.table_name(), "version": version }),
    });
    each.collect::<Value>().to_string()
}

/// See [`Database::append_sql`](crate::Database::append_sql).
pub(crate) fn append_sql(invalidations: &[Invalidation]) -> Sql {
    Sql { text: "SELECT freshline.append($1::text::json)".into(), parameters: vec![to_append(invalidations)] }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_snapshot_that_is_written_reads_back(horizon in 0..20u64, pending in prop::collection::vec(0..20u64, 0..3)) {
            let position = Position { horizon, pending: pending.into_iter().collect(), ..Position::default() };
            if let Some(text) = Snapshot::text(&position) {
                assert_eq!(Snapshot::try_from(text).unwrap().in_epoch(0), position);
            }
        }
    }
}
