//! Writes one table's trigger.
//!
//! The function names its columns and catches its own errors, and the trigger has no WHEN clause. So nothing
//! in the catalog depends on a column: no migration is refused, and none can make a write fail.
//!
//! The function runs with its owner's privileges, while others may own the table or a column's type. So it applies
//! casts and operators only to values of built-in types, for which nobody else can define any.

use freshline_core::backend::Columns;
use freshline_core::limits::KEY_BYTES;
use xxhash_rust::xxh3::xxh3_64;

use super::layout;
use crate::catalog::{Catalog, Column, Dialect, Kind, Relation, Spelling, TAG_CHARS, Watch, quote};
use crate::postgres::connection::{dollar_quoted, string};

/// The number that all columns share which a watch does not list.
const UNLISTED: u32 = Columns::WIDTH - 1;
/// A subscriber's key is cut to this many characters, which is more than any cache's key can have.
pub(crate) const KEY_CHARS: usize = KEY_BYTES + 1;

/// A session's rows are counted once it has inserted, updated or deleted this many in about a second.
const BUSY_ROWS: u32 = 20_000;

/// Columns are numbered by the watch, since their own numbers change when a dump is restored.
pub(crate) fn column_number(watch: Option<&Watch>, column: &str) -> u32 {
    let listed = watch.and_then(|watch| watch.columns.iter().position(|name| name == column));
    listed.map_or(UNLISTED, |index| index as u32 % UNLISTED)
}

/// The name of both the function and the triggers for the table with this tag name.
pub(crate) fn name(table: &str) -> String {
    let plain = table.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(36);
    format!("freshline_{}_{:016x}", plain.collect::<String>().to_ascii_lowercase(), xxh3_64(table.as_bytes()))
}

/// The statement that removes a table's function and all its triggers.
pub(crate) fn removal(table: &str) -> String {
    format!("DROP FUNCTION IF EXISTS freshline.{}() CASCADE;", name(table))
}

/// A table's name as SQL.
pub(crate) fn target(relation: &Relation) -> String {
    format!("{}.{}", quote(&relation.schema), quote(&relation.name))
}

pub(crate) struct Trigger<'a> {
    pub(crate) table: &'a str,
    pub(crate) relation: &'a Relation,
    pub(crate) watch: &'a Watch,
}

impl Trigger<'_> {
    /// The statements that create or replace it. Writing a trigger waits for the table's open writers, so
    /// none that ran an older function commits after it.
    pub(crate) fn creation(&self, catalog: &Catalog) -> String {
        let name = name(self.table);
        // A subscriber's key whose type has no tag is written with `to_json`. That depends on these settings, so
        // the function fixes them.
        let pinned = if self.logged().all(Column::can_tag) {
            ""
        } else {
            "\nSET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 1"
        };
        let mut sql = format!(
            "CREATE OR REPLACE FUNCTION freshline.{name}() RETURNS trigger\n\
             LANGUAGE plpgsql SECURITY DEFINER{pinned} AS {};",
            dollar_quoted(&self.body(), "trigger")
        );
        // Partitions get their parent's triggers from the server, and inheritance children do not.
        let partitioned = self.relation.kind == Kind::Partitioned;
        // Whoever adds a partition must be allowed to execute the function. That only lets a role add rows to the
        // log, as `freshline.append` does.
        let access =
            if partitioned { "GRANT EXECUTE ON FUNCTION {} TO" } else { "REVOKE ALL ON FUNCTION {} FROM" };
        sql += &format!("\n{} PUBLIC;", access.replace("{}", &format!("freshline.{name}()")));
        for member in if partitioned { vec![self.relation] } else { catalog.family(self.relation) } {
            let target = target(member);
            sql += &format!(
                "\nCREATE OR REPLACE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {target}\n\
                 FOR EACH ROW EXECUTE FUNCTION freshline.{name}();\n\
                 ALTER TABLE {target} ENABLE ALWAYS TRIGGER {name};"
            );
        }
        sql
    }

    /// A hash of the source and of the columns' types. After a column's type has changed, a session that ran the
    /// function before logs whole-table changes until the function is replaced, so `install` must notice new types
    /// too.
    pub(crate) fn revision(&self) -> String {
        let listed = self.watch.columns.iter().filter_map(|name| self.relation.column(name));
        let types: Vec<_> = listed.map(|column| column.type_name.as_str()).collect();
        layout::revision(&(self.body() + &types.join(",")))
    }

    /// The function's source.
    pub(crate) fn body(&self) -> String {
        let watch = self.watch;
        let bit = |column: &Column| Columns::one(column_number(Some(watch), &column.name));
        let listed = watch.columns.iter().filter_map(|name| self.relation.column(name));
        let if_changed = |column: &Column| {
            format!("CASE WHEN {} THEN 0::pg_catalog.int8 ELSE {} END", unchanged(column), bit(column).bits())
        };
        let mut bits: Vec<_> = listed.filter(|column| !column.is_virtual).map(if_changed).collect();
        if bits.is_empty() {
            bits.push("0".into());
        }
        let (mut update, mut and_same) = (String::new(), "");
        if watch.every_column {
            and_same = " AND pg_catalog.record_image_eq(OLD, NEW)";
            update += &format!(
                "\n      changed := changed OPERATOR(pg_catalog.|) {};",
                Columns::one(UNLISTED).bits()
            );
        }
        if let Some(version) = watch.version.as_deref().map(quote) {
            update += &format!(
                "\n      raised := CASE WHEN {} THEN\n        \
                 (CASE WHEN NEW.{version} OPERATOR(pg_catalog.>) OLD.{version} THEN NEW.{version} END)::pg_catalog.int8 END;",
                is_built_in(&format!("NEW.{version}"))
            );
        }
        // Subscribers need every row, however many there are.
        let bulk = |sql: &'static str| if watch.keys.is_empty() { sql.trim_end() } else { "" };
        let template = include_str!("trigger.sql")
            .replace("{skip}", bulk(include_str!("trigger_skip.sql")))
            .replace("{count}", bulk(include_str!("trigger_count.sql")));
        fill(&template, |hole| match hole {
            "data" => Columns::DATA.bits().to_string(),
            "setting" => string(&format!("freshline.{}", name(self.table))),
            "relation" => string(self.table),
            "names" => self.array(|column| string(&Dialect::Postgres.spell(&column.name))),
            "old" => self.array(|column| self.value("OLD", column)),
            "new" => self.array(|column| self.value("NEW", column)),
            "changed" => bits.join("\n        OPERATOR(pg_catalog.|) "),
            "and_same" => and_same.into(),
            "keys" => self.logged().map(bit).fold(Columns::NONE, |all, it| all | it).bits().to_string(),
            "update" => update.clone(),
            _ if !watch.keys.is_empty() => String::new(),
            written => {
                format!("\n      is_busy := {} OPERATOR(pg_catalog.>) {BUSY_ROWS};", self.rows(written))
            }
        })
    }

    /// How many rows the session has lately `written`: inserted, updated or deleted.
    fn rows(&self, written: &str) -> String {
        if self.relation.kind == Kind::Partitioned {
            // Each partition has statistics of its own, and the log's cover them all.
            "pg_catalog.pg_stat_get_xact_tuples_inserted('freshline.freshline_log'::pg_catalog.regclass)"
                .into()
        } else {
            format!("pg_catalog.pg_stat_get_xact_tuples_{written}(TG_RELID)")
        }
    }

    /// The columns whose values go into the log.
    fn logged(&self) -> impl Iterator<Item = &Column> {
        self.watch.by.union(&self.watch.keys).filter_map(|name| self.relation.column(name))
    }

    fn array(&self, each: impl Fn(&Column) -> String) -> String {
        let items: Vec<_> = self.logged().map(each).collect();
        if items.is_empty() { "NULL".into() } else { format!("ARRAY[{}]", items.join(", ")) }
    }

    /// A column's value as [`Spelling`] says, whatever the writer's settings.
    fn value(&self, row: &str, column: &Column) -> String {
        let field = format!("{row}.{}", quote(&column.name));
        let text = match column.spelling {
            Spelling::Integer(_) | Spelling::Uuid | Spelling::Boolean | Spelling::Text(_) => {
                format!("{field}::pg_catalog.text")
            }
            Spelling::Bytes => format!("pg_catalog.encode({field}, 'hex')"),
            _ => format!("pg_catalog.to_json({field}) OPERATOR(pg_catalog.#>>) '{{}}'"),
        };
        // `concat` calls only the type's output function, which no user can write.
        let text = format!(
            "CASE WHEN {} THEN {text} WHEN {field} IS DISTINCT FROM NULL THEN pg_catalog.concat({field}) END",
            is_built_in(&field)
        );
        if matches!(column.spelling, Spelling::Integer(_) | Spelling::Uuid | Spelling::Boolean) {
            return text;
        }
        let chars = if self.watch.keys.contains(&column.name) { KEY_CHARS } else { TAG_CHARS };
        format!("pg_catalog.left({text}, {chars})")
    }
}

/// Whether an update left the column's bytes alone.
fn unchanged(column: &Column) -> String {
    let name = quote(&column.name);
    let equality_is_exact = match column.spelling {
        Spelling::Integer(_) | Spelling::Uuid | Spelling::Boolean | Spelling::Date | Spelling::Bytes => true,
        // A domain over an enum has no `=`.
        Spelling::Text(_) => matches!(column.type_name.split('(').next(), Some("text" | "character varying")),
        _ => false,
    };
    // This is slower, but not every type has `=`, and some call 1.0 and 1.00 equal.
    let same_bytes = format!("pg_catalog.record_image_eq(ROW(OLD.{name}), ROW(NEW.{name}))");
    if !equality_is_exact {
        return same_bytes;
    }
    format!(
        "CASE WHEN {}\n          THEN OLD.{name} OPERATOR(pg_catalog.=) NEW.{name} OR OLD.{name} IS NULL AND NEW.{name} IS NULL\n          \
         ELSE {same_bytes} END",
        is_built_in(&format!("NEW.{name}"))
    )
}

/// Whether a field's type is built in, or is a domain over one that is. The argument is a constant NULL of that
/// type, so the planner works out the answer, and a write pays nothing for it.
fn is_built_in(field: &str) -> String {
    format!("freshline.is_built_in(CASE WHEN false THEN {field} END)")
}

/// Fills each `{hole}` in one pass, so that braces in users' names stay text.
fn fill(template: &str, value: impl Fn(&str) -> String) -> String {
    let piece = |piece: &str| {
        piece.split_once('}').map_or_else(|| piece.to_owned(), |(hole, rest)| value(hole) + rest)
    };
    template.split('{').map(piece).collect()
}
