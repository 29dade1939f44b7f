//! Writes a table's triggers.
//!
//! They run in the application's own SQLite, which may be old and may not trust the schema, so they call only
//! core functions. They log raw values: tags are spelled when the log is read, by the code that spells keys.
//! Every connection parses every trigger when it opens, so they are few and short.
//!
//! Updates and deletes are logged *before* the row changes. Afterwards would be too late: a foreign key's action
//! or another trigger can raise `FAIL`, which keeps the change and skips the remaining triggers. An insert has to
//! be logged afterwards, since its rowid is not known earlier.

use std::collections::BTreeSet;

use freshline_core::backend::Columns;

use super::entry::{Kind, digest};
use super::log_statement::{Expression, LogStatement, Row};
use super::object::{RENAME_BLOCKER, Trigger};
use super::value::LOGGED_CHARS;
use crate::catalog::{Column, Dialect, ROWID_NAMES, Relation, Spelling, Watch, literal, quote};

/// A table's keys and indexes, which decide what rows a REPLACE removes, and anything that can keep its triggers
/// from running.
#[derive(Default)]
pub(crate) struct Keys {
    /// An application's AFTER INSERT trigger that runs first, and could stop Freshline's.
    pub(crate) preceding_trigger: Option<String>,
    /// A name for the rowid, if the table has one.
    pub(crate) rowid: Option<String>,
    pub(crate) indexes: Vec<UniqueIndex>,
    /// The NOT NULL columns with a default, which REPLACE puts in place of a NULL.
    pub(crate) defaulted: BTreeSet<String>,
    pub(crate) generated: BTreeSet<String>,
    /// By column number.
    pub(crate) collations: Vec<String>,
}

pub(crate) struct UniqueIndex {
    /// `None` if a trigger cannot find the rows that conflict.
    pub(crate) columns: Option<Vec<IndexedColumn>>,
    pub(crate) predicate: Option<String>,
    /// Its CREATE INDEX in lower case, if it has one.
    pub(crate) sql: String,
}

pub(crate) struct IndexedColumn {
    pub(crate) name: String,
    /// The index holds what this core function, such as `lower`, makes of the column.
    pub(crate) function: Option<&'static str>,
    pub(crate) collation: String,
}

/// The triggers for a watch that was installed when the table had `width` columns.
pub(crate) fn triggers(relation: &Relation, keys: &Keys, watch: &Watch, width: usize) -> Vec<Trigger> {
    let columns = &relation.columns[..width.min(relation.columns.len())];
    let writer = Writer { relation, columns, keys, watch };
    // Each trigger's text has a hash of the watch. Any change to a watch therefore changes `schema_version`, which
    // is how nodes notice it.
    let mark = digest(&serde_json::to_string(watch).unwrap_or_default());
    let trigger = |suffix: &str, event: &str, when: Option<Expression>, body: Vec<LogStatement>| {
        let (name, table) = (format!("freshline_{}_{suffix}", relation.name), quote(&relation.name));
        let when = when.map_or(" ".into(), |test| format!("\nWHEN {}\n", test.complete()));
        let body: String = body.iter().map(|statement| format!("  {statement};\n")).collect();
        let sql = format!(
            "CREATE TRIGGER {} {event} ON {table}{when}BEGIN /* {mark:x} */\n{body}END",
            quote(&name)
        );
        Trigger { name, sql }
    };
    let mut update = vec![writer.update()];
    update.extend(writer.displaced(Write::Update).into_iter().map(|it| it.statement));
    let insert = writer.statement().set("new_row", writer.image(Row::New));
    let delete = writer.statement().set("old_row", writer.image(Row::Old));
    let mut all = vec![
        trigger("insert", "AFTER INSERT", None, vec![insert]),
        trigger("delete", "BEFORE DELETE", None, vec![delete]),
        trigger("update", &format!("BEFORE UPDATE{}", writer.update_of()), None, update),
    ];
    let displaced = writer.displaced(Write::Insert);
    if !displaced.is_empty() {
        // Few inserts meet another row, and looking costs far less than a statement that logs nothing.
        let tests = displaced.iter().map(|it| Expression::constant(it.is_needed.complete()));
        let when = Expression::join(tests, "OR", "0");
        let body = displaced.into_iter().map(|it| it.statement).collect();
        all.push(trigger("insert_over", "BEFORE INSERT", Some(when), body));
    }
    // Before the update, a generated column may have been computed from values that are not the final ones.
    if writer.logs_generated() {
        all.push(trigger("updated", "AFTER UPDATE", None, vec![writer.update()]));
    }
    all
}

/// An empty index that makes SQLite refuse a rename under `PRAGMA legacy_alter_table`. That would leave the old
/// name in the triggers that look for displaced rows, and then every insert would fail.
///
/// Logging does not need it, and some tools drop every index that they do not know, so it may be missing.
pub(crate) fn rename_blocker(relation: &Relation, keys: &Keys) -> Option<Trigger> {
    // An index on any other column would keep that column from being dropped.
    let key = relation.primary_key.first();
    let indexed = key.map_or("0".into(), |name| format!("{} COLLATE BINARY", quote(name)));
    let column = quote(key.or(keys.rowid.as_ref())?);
    let (name, table) = (format!("freshline_{}{RENAME_BLOCKER}", relation.name), quote(&relation.name));
    let sql =
        format!("CREATE INDEX {} ON {table} ({indexed})\nWHERE typeof({table}.{column})\n= ''", quote(&name));
    Some(Trigger { name, sql })
}

/// A write that can displace other rows.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    Insert,
    Update,
}

/// One way in which a write can remove other rows.
struct Displacement {
    statement: LogStatement,
    /// True whenever the statement would log anything.
    is_needed: Expression,
}

struct Writer<'a> {
    relation: &'a Relation,
    columns: &'a [Column],
    keys: &'a Keys,
    watch: &'a Watch,
}

impl Writer<'_> {
    fn statement(&self) -> LogStatement {
        LogStatement::new(&Dialect::Sqlite.spell(&self.relation.name))
    }

    /// One column of a row. Any but the primary key's may be dropped while the trigger stays.
    fn value(&self, row: Row<'_>, name: &str) -> Expression {
        let is_lasting = self.relation.primary_key.iter().chain(&self.keys.rowid).any(|key| key == name);
        if is_lasting { Expression::lasting(row, name) } else { Expression::droppable(row, name) }
    }

    fn logged(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| self.watch.logs(column))
    }

    fn logs_generated(&self) -> bool {
        self.logged().any(|column| self.keys.generated.contains(&column.name))
    }

    /// The text `'id',7,'slug','a'`, for the columns that tags and events need.
    fn image(&self, row: Row<'_>) -> Expression {
        let pair = |(index, name): (usize, &String)| {
            let label = literal(&format!("{}{},", if index == 0 { "" } else { "," }, literal(name)));
            let spelling = self.relation.column(name).map(|column| column.spelling);
            self.value(row, name).map(|value| match spelling {
                _ if self.keys.rowid.as_ref() == Some(name) => format!("{label} || {value}"),
                Some(Spelling::Integer(_)) => format!("{label} || quote({value})"),
                _ => format!(
                    "{label} || quote(CASE WHEN length({value}) > {LOGGED_CHARS} \
                     THEN substr({value}, 1, {LOGGED_CHARS}) ELSE {value} END)"
                ),
            })
        };
        Expression::join(self.watch.by.union(&self.watch.keys).enumerate().map(pair), "||", "''")
    }

    /// The `OF` clause, which keeps the trigger from running for updates that set no logged or indexed column.
    fn update_of(&self) -> String {
        let indexed = self.keys.indexes.iter().flat_map(|index| self.indexed(index));
        let mut names: BTreeSet<&str> = indexed.chain(self.logged().map(|it| it.name.as_str())).collect();
        // The columns of a UNIQUE constraint that has a generated one among them are not known.
        let has_unknown = self.keys.indexes.iter().any(|index| self.indexed(index).is_empty());
        if self.watch.every_column
            || has_unknown
            || names.iter().any(|name| self.keys.generated.contains(*name))
        {
            return String::new();
        }
        names.extend(self.keys.rowid.iter().flat_map(|name| ROWID_NAMES.into_iter().chain([name.as_str()])));
        format!(" OF {}", names.into_iter().map(quote).collect::<Vec<_>>().join(", "))
    }

    /// The statement that logs an updated row, with a bit for each column that changed.
    fn update(&self) -> LogStatement {
        // SQLite computes a generated column for a BEFORE trigger only from the columns that the trigger names.
        let is_all = self.logs_generated();
        let compared = self.columns.iter().filter(|it| self.watch.logs(it) || (is_all && !it.is_virtual));
        let bit = |column: &Column| {
            self.changed(&column.name).map(|test| format!("{test} * {}", Columns::one(column.number).bits()))
        };
        // A column that is added later counts as changed by every update.
        let later = (self.columns.len() as u32..Columns::WIDTH).filter(|_| self.watch.every_column);
        let later = later.map(Columns::one).reduce(|all, one| all | one);
        let bits = compared.map(bit).chain(later.map(|later| Expression::constant(later.bits())));
        let mask = Expression::join(bits, "|", "0");
        let mut statement =
            self.statement().set("old_row", self.image(Row::Old)).set("new_row", self.image(Row::New));
        if let Some(name) = &self.watch.version {
            let raised = self.value(Row::Old, name).with(self.value(Row::New, name), |old, new| {
                format!("CASE WHEN typeof({new}) = 'integer' AND {new} > {old} THEN {new} END")
            });
            statement = statement.set("version", raised);
        }
        statement.set("mask", mask)
    }

    /// The statements that log the rows that REPLACE would remove, since no delete trigger fires for them.
    fn displaced(&self, write: Write) -> Vec<Displacement> {
        let start = || match write {
            Write::Insert => self.statement().set("kind", Expression::constant(Kind::Displaced as u8)),
            Write::Update => self.statement(),
        };
        let rowid = self.keys.rowid.as_ref().map(|name| {
            let column = IndexedColumn { name: name.clone(), function: None, collation: "BINARY".into() };
            UniqueIndex { columns: Some(vec![column]), predicate: None, sql: String::new() }
        });
        // When one of `unknown` holds, the rows concerned cannot be named, and the whole table is logged.
        let (mut statements, mut unknown) = (Vec::new(), Vec::new());
        let mut defaulted = BTreeSet::new();
        if write == Write::Update {
            defaulted.extend(self.watch.by.union(&self.watch.keys));
        }
        for index in rowid.iter().chain(&self.keys.indexes) {
            let row = self.conflicting_row(index, write, |other| self.image(other));
            match row.zip(self.conflicting_row(index, write, |_| Expression::constant(1))) {
                Some((image, is_needed)) => {
                    statements.push(Displacement { statement: start().set("old_row", image), is_needed });
                }
                None if write == Write::Update => unknown.push(self.moved(index)),
                None => unknown.push(Expression::constant(1)),
            }
            defaulted.extend(index.columns.iter().flatten().map(|column| &column.name));
        }
        let defaulted = defaulted.into_iter().filter(|name| self.keys.defaulted.contains(*name));
        unknown.extend(defaulted.map(|name| self.value(Row::New, name).map(|new| format!("{new} IS NULL"))));
        if !unknown.is_empty() {
            let is_needed = Expression::join(unknown, "OR", "0");
            let mask = is_needed.clone().map(|test| format!("({test}) * {}", Columns::DATA.bits()));
            statements.push(Displacement { statement: start().set("mask", mask), is_needed });
        }
        statements
    }

    /// A subquery for something of the other row that has the new row's place in an index, if it can be written.
    fn conflicting_row(
        &self,
        index: &UniqueIndex,
        write: Write,
        selected: impl Fn(Row<'_>) -> Expression,
    ) -> Option<Expression> {
        let table = &self.relation.name;
        // A predicate may name its table, which must then keep its name. That must not hide `old` or `new`.
        let alias = if index.predicate.is_some() { table.as_str() } else { "other" };
        if ["old", "new"].iter().any(|row| alias.eq_ignore_ascii_case(row)) {
            return None;
        }
        let other = Row::Aliased(alias);
        let equal = |IndexedColumn { name, function, collation }: &IndexedColumn| {
            let is_declared = function.is_none() && self.collation(name).eq_ignore_ascii_case(collation);
            let collate = if is_declared { String::new() } else { format!(" COLLATE {}", quote(collation)) };
            let indexed = |row| match function {
                Some(function) => self.value(row, name).map(|value| format!("{function}({value})")),
                None => self.value(row, name),
            };
            indexed(other).with(indexed(Row::New), |a, b| format!("{a} = {b}{collate}"))
        };
        let mut terms: Vec<_> = index.columns.as_ref()?.iter().map(equal).collect();
        if let Some(predicate) = &index.predicate {
            let read =
                Expression::join(self.indexed(index).into_iter().map(|it| self.value(other, it)), "", "");
            terms.push(read.map(|_| format!("({predicate}\n)")));
        }
        if write == Write::Update {
            let identity =
                self.keys.rowid.as_ref().map_or(&self.relation.primary_key[..], std::slice::from_ref);
            let differences = identity.iter().map(|it| self.differs(other, Row::Old, it));
            terms.push(Expression::join(differences, "OR", "1"));
            // A row that a partial index leaves out may share its key with a row in the index. So it only displaces
            // that row if the update has moved it.
            terms.extend(index.predicate.is_some().then(|| self.moved(index)));
        }
        let from = format!("{} AS {}", quote(table), quote(alias));
        Some(selected(other).select(&from, Expression::join(terms, "AND", "1")))
    }

    /// The columns on which a row's place in an index may depend.
    fn indexed<'a>(&'a self, index: &'a UniqueIndex) -> BTreeSet<&'a str> {
        let is_plain = index.columns.is_some() && index.predicate.is_none();
        let is_named = |column: &&Column| {
            column.name.contains(['"', '`', '\'']) || index.sql.contains(&column.name.to_ascii_lowercase())
        };
        let named = self.relation.columns.iter().filter(|_| !is_plain).filter(is_named);
        let members = index.columns.iter().flatten().map(|column| &column.name);
        members.chain(named.map(|column| &column.name)).map(String::as_str).collect()
    }

    /// Whether an update may have changed the row's place in an index.
    fn moved(&self, index: &UniqueIndex) -> Expression {
        let names = self.indexed(index);
        if names.iter().any(|name| self.keys.generated.contains(*name)) {
            return Expression::constant(1);
        }
        Expression::join(names.into_iter().map(|name| self.changed(name)), "OR", "1")
    }

    /// Whether an update changed the column at all, even to a value that compares as equal.
    fn changed(&self, name: &str) -> Expression {
        let differs = self.differs(Row::Old, Row::New, name);
        match self.relation.column(name).map(|column| column.spelling) {
            Some(Spelling::Untyped(_) | Spelling::Bytes | Spelling::Other) => {
                differs.map(|test| format!("({test} OR typeof(old.{0}) <> typeof(new.{0}))", quote(name)))
            }
            _ => differs,
        }
    }

    fn differs(&self, first: Row<'_>, second: Row<'_>, name: &str) -> Expression {
        let collate =
            if self.collation(name).eq_ignore_ascii_case("BINARY") { "" } else { " COLLATE BINARY" };
        self.value(first, name).with(self.value(second, name), |a, b| format!("({a} IS NOT {b}{collate})"))
    }

    fn collation(&self, name: &str) -> &str {
        self.relation.column(name).map_or("BINARY", |column| &self.keys.collations[column.number as usize])
    }
}
