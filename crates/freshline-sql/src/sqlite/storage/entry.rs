//! The rows of `_cf_freshline_log`.
//!
//! Writers take turns, so ids commit in order and without holes. A restore can bring an id back with another
//! meaning, so a place in the log is an id together with that row's random nonce.

use std::collections::HashSet;

use freshline_core::Tag;
use freshline_core::backend::{Change, Columns, Invalidation, Origin, Position};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row};
use serde::{Deserialize, Serialize};

use super::value;
use crate::backend::Sql;
use crate::catalog::{Column, Dialect, Relation, Schema};
use crate::sqlite::connection::time::time;
use crate::sqlite::connection::{Outcome, check_format, not_installed, rows};

/// The layout of Freshline's tables in the application's file.
pub(crate) const FORMAT: i64 = 2;

/// What a log row is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
pub(crate) enum Kind {
    /// A row's old and new image. With neither, the whole table.
    Row,
    /// A row that an insert conflicts with. `REPLACE` removes it, but an upsert or an ignored insert does not.
    Displaced,
    /// An application's or an operator's tag, with its column as the old image and its value as the new.
    Invalidation,
    /// An invalidation that a node has passed on. Only subscribers that purge a CDN are told of it.
    Relayed,
    /// The log's first row.
    Start,
}

/// One log row, as a place to go on from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) id: i64,
    pub(crate) nonce: i64,
}

impl Place {
    pub(crate) fn of(position: &Position) -> Self {
        Self { id: position.horizon.wrapping_sub(1).cast_signed(), nonce: position.nonce.cast_signed() }
    }

    /// The oldest row that pruning has left. It only marks a place: changes are read from the row after it.
    pub(crate) fn oldest(db: &Connection) -> Outcome<Option<Self>> {
        Self::select(db, "SELECT id, nonce FROM _cf_freshline_log ORDER BY id LIMIT 1")
    }

    fn select(db: &Connection, sql: &str) -> Outcome<Option<Self>> {
        let place =
            db.prepare_cached(sql)?.query_row([], |row| Ok(Self { id: row.get(0)?, nonce: row.get(1)? }));
        Ok(place.optional()?)
    }
}

/// The state of the log and the schema. If it is unchanged, a poll has nothing to report.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) struct Head {
    pub(crate) epoch: u64,
    pub(crate) lease_ms: u32,
    /// It changes with `schema_version` and with the epoch.
    pub(crate) schema: u64,
    pub(crate) last: Place,
}

impl Head {
    pub(crate) fn read(db: &Connection) -> Outcome<Self> {
        // Without their row of placeholders, the triggers log nothing.
        let mut meta = db.prepare_cached("SELECT format, epoch, lease_ms FROM _cf_freshline_meta WHERE EXISTS (SELECT 1 FROM _cf_freshline_placeholders)")?;
        let meta: Option<(i64, i64, u32)> = meta.query_row([], |row| row.try_into()).optional()?;
        let (format, epoch, lease_ms) = meta.ok_or_else(not_installed)?;
        check_format(format, FORMAT)?;
        let version: i64 = db.prepare_cached("PRAGMA schema_version")?.query_row([], |row| row.get(0))?;
        let last = Place::select(db, "SELECT id, nonce FROM _cf_freshline_log ORDER BY id DESC LIMIT 1")?;
        let (epoch, schema) = (epoch.cast_unsigned(), digest(&(epoch, version)));
        Ok(Self { epoch, lease_ms, schema, last: last.ok_or_else(not_installed)? })
    }

    pub(crate) fn position(&self, place: Place) -> Position {
        Position {
            nonce: place.nonce.cast_unsigned(),
            ..Position::after(self.epoch, place.id.cast_unsigned())
        }
    }

    /// Whether the log still has this place.
    pub(crate) fn has(&self, db: &Connection, place: Place) -> Outcome<bool> {
        let sql = "SELECT 1 FROM _cf_freshline_log WHERE id = ?1 AND nonce = ?2";
        Ok(place == self.last || db.prepare_cached(sql)?.exists([place.id, place.nonce])?)
    }
}

/// One log row.
pub(crate) struct Entry {
    pub(crate) place: Place,
    pub(crate) at: i64,
    pub(crate) kind: Kind,
    pub(crate) table: String,
    mask: Columns,
    pub(crate) version: Option<i64>,
    old: Option<String>,
    new: Option<String>,
}

/// A row's logged columns.
pub(crate) type Image<'a> = Vec<(&'a Column, Value)>;

impl Entry {
    /// Up to `limit` rows after `id`, apart from those of the tables in the JSON array `except`.
    pub(crate) fn after(db: &Connection, id: i64, limit: i64, except: &str) -> Outcome<Vec<Self>> {
        let sql =
            "SELECT id, nonce, at, kind, relation, mask, version, old_row, new_row FROM _cf_freshline_log
                   WHERE id > ?1 AND (?3 = '[]' OR relation NOT IN (SELECT value FROM json_each(?3)))
                   ORDER BY id LIMIT ?2";
        rows(db, sql, (id, limit, except), Self::read)
    }

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let text = |index| match row.get_ref(index)? {
            ValueRef::Text(bytes) => Ok(Some(String::from_utf8_lossy(bytes).into_owned())),
            _ => Ok::<_, rusqlite::Error>(None),
        };
        let kind = Kind::from_repr(row.get::<_, u8>(3)?.into()).unwrap_or(Kind::Row);
        Ok(Self {
            place: Place { id: row.get(0)?, nonce: row.get(1)? },
            at: row.get(2)?,
            kind,
            table: row.get(4)?,
            mask: Columns::from_bits(row.get::<_, i64>(5)?.cast_unsigned()),
            version: row.get(6)?,
            // A trigger that has no old row leaves the column's default, which is empty.
            old: text(7)?.filter(|text| !(text.is_empty() && matches!(kind, Kind::Row | Kind::Displaced))),
            new: text(8)?,
        })
    }

    /// Drops the rows that were in the way of an upsert or an ignored insert, and so were not removed.
    /// `entries` must end with a commit, and no trigger may have been able to raise `FAIL` between a removal and
    /// its insert.
    pub(crate) fn drop_undisturbed(entries: &mut Vec<Self>) {
        let mut inserted = HashSet::new();
        entries.reverse();
        entries.retain(|entry| {
            let is_insert = entry.kind == Kind::Row && entry.old.is_none() && entry.new.is_some();
            if is_insert && !inserted.contains(&entry.table) {
                inserted.insert(entry.table.clone());
            }
            entry.kind != Kind::Displaced || inserted.contains(&entry.table)
        });
        entries.reverse();
    }

    pub(crate) fn is_invalidation(&self) -> bool {
        matches!(self.kind, Kind::Invalidation | Kind::Relayed)
    }

    /// The tag of an invalidation.
    pub(crate) fn tag(&self) -> Tag {
        match (&self.old, &self.new) {
            (Some(column), Some(value)) => Tag::row(&self.table, column, value),
            _ => Tag::table(&self.table),
        }
    }

    /// What changed, without the bits that stand for columns which the table does not have yet.
    pub(crate) fn columns(&self, schema: &Schema) -> Columns {
        match schema.catalog.relations.get(&self.table) {
            Some(relation) if !self.mask.meets(Columns::EXISTENCE) => {
                let existing = relation.bits(relation.columns.iter().map(|column| &column.name));
                Columns::from_bits(self.mask.bits() & existing.bits())
            }
            _ => self.mask,
        }
    }

    /// The old and the new row, whichever there are. `None` means the whole table.
    pub(crate) fn images<'a>(&self, relation: &'a Relation) -> Option<Vec<Image<'a>>> {
        let read = |text: &String| {
            let column = |(name, value): (String, Value)| Some((relation.column(&name)?, value));
            value::image(text)?.into_iter().map(column).collect()
        };
        let images: Vec<_> = self.old.iter().chain(&self.new).map(read).collect::<Option<_>>()?;
        (!images.is_empty()).then_some(images)
    }

    /// Each tag that nodes see, with the version that it carries.
    pub(crate) fn tags(&self, schema: &Schema) -> Vec<Invalidation> {
        if self.is_invalidation() {
            return vec![Invalidation { tag: self.tag(), version: self.version }];
        }
        self.row_tags(schema)
            .unwrap_or_else(|| vec![Invalidation { tag: Tag::table(&self.table), version: None }])
    }

    /// A tag carries the version only if the old row and the new have the same value for it.
    fn row_tags(&self, schema: &Schema) -> Option<Vec<Invalidation>> {
        let mut tags: Vec<Invalidation> = Vec::new();
        let images = self.images(schema.catalog.relations.get(&self.table)?)?;
        for (index, (column, stored)) in images.iter().flatten().enumerate().filter(|(_, it)| it.0.can_tag())
        {
            let name = Dialect::Sqlite.spell(&column.name);
            let tag = Tag::row(&self.table, &name, value::tag(column.spelling, stored)?);
            let is_unchanged = index
                .checked_sub(images[0].len())
                .is_some_and(|old| images[0].get(old).is_some_and(|it| it.1 == *stored));
            match tags.iter_mut().find(|known| known.tag == tag) {
                Some(known) => known.version = self.version.filter(|_| is_unchanged),
                None => tags.push(Invalidation { tag, version: None }),
            }
        }
        (!tags.is_empty()).then_some(tags)
    }

    /// The joint tags of the old row and the new. `None` means that the table has no groups of columns, or that
    /// this entry already stands for the whole table.
    fn joint_tags(&self, schema: &Schema) -> Option<Vec<Tag>> {
        let watch = &schema.installed.get(&self.table).filter(|_| !self.is_invalidation())?.watch;
        let relation = schema.catalog.relations.get(&self.table).filter(|_| !watch.groups.is_empty())?;
        let of_row = |image: &Image<'_>| {
            watch.joint_tags(&self.table, Dialect::Sqlite, |name| {
                let (column, stored) =
                    image.iter().find(|(column, _)| Dialect::Sqlite.spell(&column.name) == name)?;
                value::tag(column.spelling, stored)
            })
        };
        Some(self.images(relation)?.iter().flat_map(of_row).collect())
    }

    pub(crate) fn changes(&self, schema: &Schema) -> Vec<Change> {
        let (columns, id, at) = (self.columns(schema), self.place.id.cast_unsigned(), Some(time(self.at)));
        let change = move |tag, version| Change { tag, columns, version, commits: id..=id, at };
        if columns == Columns::NONE {
            return Vec::new();
        }
        let plain = self.tags(schema).into_iter().map(|it| change(it.tag, it.version));
        plain.chain(self.joint_tags(schema).into_iter().flatten().map(|tag| change(tag, None))).collect()
    }
}

/// The statement that appends tags.
pub(crate) fn append(invalidations: &[Invalidation], origin: &Origin) -> Sql {
    let kind = if *origin == Origin::Node { Kind::Relayed } else { Kind::Invalidation };
    let row = |Invalidation { tag, version }: &Invalidation| {
        let (column, value) = tag.column_and_value().unzip();
        serde_json::json!([tag.table_name(), version.map(|version| version.to_string()), column, value])
    };
    let text = format!(
        "INSERT INTO _cf_freshline_log (kind, mask, relation, version, old_row, new_row) \
         SELECT {}, {}, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'), \
         json_extract(value, '$[3]') FROM json_each($1)",
        kind as u8,
        Columns::ALL.bits()
    );
    Sql { text, parameters: vec![serde_json::Value::from_iter(invalidations.iter().map(row)).to_string()] }
}

/// A hash that is equal on every node.
pub(crate) fn digest(value: &impl std::hash::Hash) -> u64 {
    use std::hash::Hasher;
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}
