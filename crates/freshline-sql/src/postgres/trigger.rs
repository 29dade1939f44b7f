//! Writes one table's trigger.
//!
//! The function names its columns and catches its own errors, and the trigger has no WHEN clause. So nothing
//! in the catalog depends on a column: no migration is refused, and none can make a write fail.

use freshline_core::backend::Columns;
use freshline_core::limits::KEY_BYTES;
use xxhash_rust::xxh3::xxh3_64;

use super::string;
use crate::catalog::{Catalog, Column, Kind, Relation};
use crate::spelling::{Spelling, TAG_CHARS};
use crate::watch::Watch;
use crate::{Dialect, quote};

/// The number that all columns share which a watch does not list.
const UNLISTED: u32 = Columns::WIDTH - 1;
/// A subscriber's key is cut to this many characters, which is more than any cache's key can have.
pub(super) const KEY_CHARS: usize = KEY_BYTES + 1;

/// A session's rows are counted once it has inserted, updated or deleted this many in about a second.
const BUSY_ROWS: u32 = 20_000;

pub(super) const FOOTER: &str = "-- column types ";
/// How the functions of release 0.1.0 begin.
pub(super) const DATED_HEADER: &str = "-- Every name is qualified,";

/// Columns are numbered by the watch, since their own numbers change when a dump is restored.
pub(super) fn column_number(watch: Option<&Watch>, column: &str) -> u32 {
    let listed = watch.and_then(|watch| watch.columns.iter().position(|name| name == column));
    listed.map_or(UNLISTED, |index| index as u32 % UNLISTED)
}

/// The name of both the function and the triggers for the table with this tag name.
pub(super) fn name(table: &str) -> String {
    let plain = table.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(36);
    format!("freshline_{}_{:016x}", plain.collect::<String>().to_ascii_lowercase(), xxh3_64(table.as_bytes()))
}

/// The statement that removes a table's function and all its triggers.
pub(super) fn removal(table: &str) -> String {
    format!("DROP FUNCTION IF EXISTS freshline.{}() CASCADE;", name(table))
}

/// Quotes code with a dollar tag that it does not contain.
pub(super) fn dollar_quoted(code: &str, tag: &str) -> String {
    let mut tag = format!("${tag}");
    while code.contains(&format!("{tag}$")) {
        tag.push('_');
    }
    format!("{tag}${code}{tag}$")
}

pub(super) struct Trigger<'a> {
    pub(super) table: &'a str,
    pub(super) relation: &'a Relation,
    pub(super) watch: &'a Watch,
}

impl Trigger<'_> {
    /// The statements that create or replace it. Writing a trigger waits for the table's open writers, so
    /// none that ran an older function commits after it.
    pub(super) fn creation(&self, catalog: &Catalog) -> String {
        let name = name(self.table);
        // Keys that no tag can spell are written as JSON writes them, which the session would sway.
        let pinned = if self.logged().all(Column::can_tag) {
            ""
        } else {
            "\nSET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 1"
        };
        let mut sql = format!(
            "CREATE OR REPLACE FUNCTION freshline.{name}() RETURNS trigger\n\
             LANGUAGE plpgsql SECURITY DEFINER{pinned} AS {};",
            dollar_quoted(&(self.body() + &self.footer()), "trigger")
        );
        // Partitions get their parent's triggers from the server, and inheritance children do not.
        let partitioned = self.relation.kind == Kind::Partitioned;
        for member in if partitioned { vec![self.relation] } else { catalog.family(self.relation) } {
            let target = format!("{}.{}", quote(&member.schema), quote(&member.name));
            sql += &format!(
                "\nCREATE OR REPLACE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {target}\n\
                 FOR EACH ROW EXECUTE FUNCTION freshline.{name}();\n\
                 ALTER TABLE {target} ENABLE ALWAYS TRIGGER {name};"
            );
        }
        sql
    }

    /// The last line of the source. A session that ran the function before a column's type changed keeps
    /// failing into whole-table rows until the function is replaced, so a new type must give a new source.
    pub(super) fn footer(&self) -> String {
        let listed = self.watch.columns.iter().filter_map(|name| self.relation.column(name));
        let types: Vec<_> = listed.map(|column| column.type_name.as_str()).collect();
        format!("{FOOTER}{:016x}\n", xxh3_64(types.join(",").as_bytes()))
    }

    /// The function's source, up to its footer.
    pub(super) fn body(&self) -> String {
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
                "\n      raised := CASE WHEN NEW.{version} OPERATOR(pg_catalog.>) OLD.{version} THEN NEW.{version} END;"
            );
        }
        // Subscribers need every row, however many there are.
        let bulk = |sql: &'static str| if watch.keys.is_empty() { sql.trim_end() } else { "" };
        let template = include_str!("sql/trigger.sql")
            .replace("{skip}", bulk(include_str!("sql/trigger_skip.sql")))
            .replace("{count}", bulk(include_str!("sql/trigger_count.sql")));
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
            written => format!(
                "\n      is_busy := pg_catalog.pg_stat_get_xact_tuples_{written}(TG_RELID) \
                 OPERATOR(pg_catalog.>) {BUSY_ROWS};"
            ),
        })
    }

    /// Whether a function that release 0.1.0 wrote compares every column, and spells tags as they are spelled now.
    pub(super) fn fits_dated(&self, source: &str) -> bool {
        let listed = self.watch.columns.iter().filter_map(|name| self.relation.column(name));
        let compared =
            listed.filter(|column| !column.is_virtual).map(|it| format!("ROW(OLD.{})", quote(&it.name)));
        let logged = format!("is_now := {};", self.array(|column| self.value("NEW", column)));
        compared.chain([logged]).all(|code| source.contains(&code))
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
            Spelling::Integer(_) | Spelling::Uuid | Spelling::Boolean => {
                return format!("{field}::pg_catalog.text");
            }
            Spelling::Text(_) => format!("{field}::pg_catalog.text"),
            Spelling::Bytes => format!("pg_catalog.encode({field}, 'hex')"),
            _ => format!("pg_catalog.to_json({field}) OPERATOR(pg_catalog.#>>) '{{}}'"),
        };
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
    if equality_is_exact {
        format!("OLD.{name} OPERATOR(pg_catalog.=) NEW.{name} OR OLD.{name} IS NULL AND NEW.{name} IS NULL")
    } else {
        // This is slower, but not every type has `=`, and some call 1.0 and 1.00 equal.
        format!("pg_catalog.record_image_eq(ROW(OLD.{name}), ROW(NEW.{name}))")
    }
}

/// Fills each `{hole}` in one pass, so that braces in users' names stay text.
fn fill(template: &str, value: impl Fn(&str) -> String) -> String {
    let piece = |piece: &str| {
        piece.split_once('}').map_or_else(|| piece.to_owned(), |(hole, rest)| value(hole) + rest)
    };
    template.split('{').map(piece).collect()
}
