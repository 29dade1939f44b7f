//! The rows and columns of one table that a query reads, and the tags that stand for them in one entry.

use freshline_core::backend::{Columns, Dependency};
use freshline_core::{Identity, Parts, Tag, TagId, Template};
use itertools::Itertools;
use serde_json::Value;

use super::description::ColumnSet;
use super::key_query::Keys;
use super::lists::array_elements;
use crate::catalog::{Dialect, Relation, Spelling, Watch, joint_tag};

/// The tags that one read may have in one entry. With more, it depends on the whole table.
const TAGS: usize = 1000;

/// Where the values of a column come from.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Values {
    /// The key's part with this index.
    Part(usize),
    /// The elements of the list that the key's part with this index is.
    Elements(usize),
    Literal(String),
    /// The setting of this name in the read's identity.
    Setting(String),
    /// A set of keys that each load fetches. `from` says where, for people.
    Learned {
        set: usize,
        from: String,
    },
}

/// All that is known of one entry.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    pub(crate) key: &'a Parts,
    pub(crate) identity: &'a Identity,
    /// What its load fetched.
    pub(crate) keys: &'a Keys,
}

/// The rows whose column has one of some values.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Match {
    /// As the catalog spells it.
    column: String,
    /// As tags spell it.
    spelled: String,
    spelling: Spelling,
    values: Values,
    dialect: Dialect,
}

/// One mention of a table, or several with the same rows.
#[derive(Debug)]
pub(crate) struct Read {
    /// The tag name.
    pub(crate) table: String,
    id: TagId,
    /// Each row that matters meets one match of each clause, or else this says why it is the whole table.
    /// Several clauses have one column each.
    clauses: Result<Vec<Vec<Match>>, String>,
    all: Watched,
    /// The key of the row that a unique index finds. If there is one, that row alone matters.
    found: Option<Match>,
    /// The returned rows, and the columns that matter in the other rows too.
    returned: Option<(Match, Watched)>,
}

/// Some columns, by name and as the log numbers them.
#[derive(Debug, Clone)]
struct Watched {
    names: ColumnSet,
    bits: Columns,
}

/// One line of what a read depends on, for people.
pub(crate) struct Line {
    /// The tag, and any that the same change must have too.
    pub(crate) templates: Vec<Template>,
    /// Why it is a whole table, if it is.
    pub(crate) whole_table: Option<String>,
    pub(crate) columns: ColumnSet,
}

impl Watched {
    fn new(names: ColumnSet, relation: &Relation) -> Self {
        Self { bits: names.names().map_or(Columns::DATA, |names| relation.bits(names)), names }
    }
}

impl Match {
    pub(crate) fn new(column: &str, spelling: Spelling, values: Values, dialect: Dialect) -> Self {
        Self { column: column.to_owned(), spelled: dialect.spell(column), spelling, values, dialect }
    }

    fn template(&self, table: &str) -> Template {
        match &self.values {
            Values::Part(part) => Template::by_key(table, &self.spelled, *part),
            Values::Literal(text) => Tag::row(table, &self.spelled, text).into(),
            Values::Elements(part) => {
                Template::learned(table, &self.spelled, &format!("the list ${}", part + 1))
            }
            Values::Setting(name) => Template::learned(table, &self.spelled, &format!("the setting {name}")),
            Values::Learned { from, .. } => Template::learned(table, &self.spelled, from),
        }
    }

    /// The values as tags spell them. `None` means that they are not known, or that one has no tag.
    fn tags(&self, Known { key, identity, keys }: Known<'_>) -> Option<Vec<String>> {
        let tag = |text: &str| {
            // Without the `\x`, neither database takes hexadecimal digits for the bytes that they spell.
            let text =
                Some(text).filter(|text| self.spelling != Spelling::Bytes || text.starts_with("\\x"))?;
            Some(self.spelling.tag(&self.spelling.parse(text).ok()?)?.into_owned())
        };
        let of_value = |value: &Value| match value {
            Value::String(text) => tag(text),
            Value::Number(number) => tag(&number.as_i64()?.to_string()),
            Value::Bool(truth) if self.spelling == Spelling::Boolean => tag(&truth.to_string()),
            _ => None,
        };
        let of_json =
            |values: &[Value]| values.iter().filter(|value| !value.is_null()).map(of_value).collect();
        match &self.values {
            Values::Part(part) => Some(vec![tag(key.get(*part)?.text()?)?]),
            Values::Literal(text) => Some(vec![tag(text)?]),
            Values::Setting(name) => Some(vec![tag(identity.settings().get(name)?)?]),
            Values::Learned { set, .. } => of_json(keys.get(*set)?),
            Values::Elements(part) => match (self.dialect, key.get(*part)?.text()?) {
                (Dialect::Postgres, list) => array_elements(list)?.iter().map(|text| tag(text)).collect(),
                (Dialect::Sqlite, list) => of_json(&serde_json::from_str::<Vec<Value>>(list).ok()?),
            },
        }
    }

    /// The same for the key of some rows themselves. SQLite lets a key be NULL, which a trigger logs as empty.
    fn row_tags(&self, entry: Known<'_>) -> Option<Vec<String>> {
        let Values::Learned { set, .. } = self.values else { return None };
        let has_null = self.dialect == Dialect::Sqlite && entry.keys.get(set)?.contains(&Value::Null);
        Some(self.tags(entry)?.into_iter().chain(has_null.then(String::new)).collect())
    }
}

impl Read {
    pub(crate) fn new(
        table: &str,
        relation: &Relation,
        clauses: Result<Vec<Vec<Match>>, String>,
        mut columns: ColumnSet,
    ) -> Self {
        // A row that changes its tag must be noticed, even if the query reads that column nowhere else.
        clauses.iter().flatten().flatten().for_each(|it| columns.insert(&it.column));
        let all = Watched::new(columns, relation);
        Self { table: table.to_owned(), id: TagId::table(table), clauses, all, found: None, returned: None }
    }

    pub(crate) fn whole(table: &str, relation: &Relation, columns: ColumnSet, why: &str) -> Self {
        Self::new(table, relation, Err(why.to_owned()), columns)
    }

    /// Lets the read depend on the row that a unique index finds, when there is one.
    pub(crate) fn found_by(mut self, key: Option<Match>, relation: &Relation) -> Self {
        self.watch_key(key.as_ref(), relation);
        Self { found: key, ..self }
    }

    /// Lets all but the `deciding` columns matter only in the returned rows.
    pub(crate) fn showing(
        mut self,
        key: Option<Match>,
        mut deciding: ColumnSet,
        relation: &Relation,
    ) -> Self {
        self.watch_key(key.as_ref(), relation);
        self.clauses.iter().flatten().flatten().for_each(|it| deciding.insert(&it.column));
        Self { returned: key.map(|key| (key, Watched::new(deciding, relation))), ..self }
    }

    fn watch_key(&mut self, key: Option<&Match>, relation: &Relation) {
        let mut names = self.all.names.clone();
        key.into_iter().for_each(|key| names.insert(&key.column));
        self.all = Watched::new(names, relation);
    }

    /// Takes in the columns of `other`, if that is a read of the same rows.
    pub(crate) fn absorb(&mut self, other: &Self) -> bool {
        let is_simple = |read: &Self| read.found.is_none() && read.returned.is_none();
        let is_same = self.table == other.table && self.clauses.as_ref().ok() == other.clauses.as_ref().ok();
        let absorbs = is_same && is_simple(self) && is_simple(other);
        if absorbs {
            self.all.names.add(&other.all.names);
            self.all.bits = self.all.bits | other.all.bits;
        }
        absorbs
    }

    /// Whether its tags are only known once the load has run.
    pub(crate) fn is_learned(&self) -> bool {
        self.matches().any(|it| matches!(it.values, Values::Learned { .. }))
    }

    /// The column, if the read is of the rows in which that one column equals a part of the key.
    pub(crate) fn only_column(&self) -> Option<&str> {
        let only = self.matches().exactly_one().ok()?;
        matches!(only.values, Values::Part(_)).then_some(&only.column)
    }

    /// Adds what the triggers must log for this read.
    pub(crate) fn watch(&self, watch: &mut Watch) {
        watch.every_column |= self.all.names == ColumnSet::All;
        watch.columns.extend(self.all.names.names().into_iter().flatten().cloned());
        for Match { column, .. } in self.matches() {
            watch.columns.insert(column.clone());
            watch.by.insert(column.clone());
        }
        if let Ok(clauses @ [_, _, ..]) = self.clauses.as_deref() {
            watch.groups.insert(clauses.iter().flatten().map(|it| it.column.clone()).collect());
        }
    }

    /// Adds what an entry depends on.
    pub(crate) fn depend(&self, entry: Known<'_>, dependencies: &mut impl Extend<Dependency>) {
        let mut add = |tags: Vec<TagId>, columns| {
            dependencies.extend(tags.into_iter().map(|tag| Dependency { tag, columns }))
        };
        let ids = |of: &Match| {
            let tags = of.row_tags(entry)?.into_iter().map(|value| self.id.row(&of.spelled, &value));
            Some(tags.sorted().dedup().collect_vec()).filter(|ids| ids.len() <= TAGS)
        };
        if let Some(row) = self.found.as_ref().and_then(ids).filter(|rows| rows.len() == 1) {
            return add(row, self.all.bits);
        }
        let mut columns = self.all.bits;
        if let Some((rows, deciding)) =
            self.returned.as_ref().and_then(|(key, deciding)| Some((ids(key)?, deciding)))
        {
            add(rows, self.all.bits);
            columns = deciding.bits;
        }
        // For each clause whose values are known, its columns and values.
        let clauses = self.clauses.as_deref().unwrap_or_default();
        let known: Vec<_> = clauses.iter().filter_map(|clause| tags_of(clause, entry)).collect();
        let plain = |tags: &[ColumnValue<'_>]| {
            tags.iter().map(|it| self.id.row(it.spelled, &it.value)).collect::<Vec<_>>()
        };
        let combinations = known.iter().fold(1_usize, |count, tags| count.saturating_mul(tags.len()));
        match &known[..] {
            [] => add(vec![self.id], columns),
            // No row can match. A tag that no row has still hears of changes to the whole table.
            _ if combinations == 0 => add(vec![self.id.row("", "")], columns),
            [_, _, ..] if known.len() == clauses.len() && combinations <= TAGS => {
                add(self.joint_tags(&known), columns);
                // An invalidation by hand names one column, and so has no joint tag.
                known.iter().for_each(|tags| add(plain(tags), Columns::INVALIDATED));
            }
            [best, ..] => add(plain(best), columns),
        }
    }

    /// A tag for each way to take one value from each clause.
    fn joint_tags(&self, clauses: &[Vec<ColumnValue<'_>>]) -> Vec<TagId> {
        let joint = |mut row: Vec<&ColumnValue<'_>>| {
            row.sort_by_key(|it| it.column);
            joint_tag(&self.table, row.iter().map(|it| (it.spelled, &*it.value))).id()
        };
        clauses.iter().multi_cartesian_product().map(joint).collect()
    }

    /// What it depends on, for people.
    pub(crate) fn lines(&self) -> Vec<Line> {
        let line = |matches: &[&Match], columns: &Watched| Line {
            templates: matches.iter().map(|it| it.template(&self.table)).collect(),
            whole_table: None,
            columns: columns.names.clone(),
        };
        let deciding = self.returned.as_ref().map_or(&self.all, |(_, deciding)| deciding);
        let mut lines: Vec<_> = self.found.iter().map(|key| line(&[key], &self.all)).collect();
        match &self.clauses {
            Ok(clauses) if clauses.len() > 1 => {
                lines.push(line(&Vec::from_iter(clauses.iter().flatten()), deciding))
            }
            Ok(clauses) => lines.extend(clauses.iter().flatten().map(|it| line(&[it], deciding))),
            Err(why) => lines.push(Line {
                templates: vec![Tag::table(&self.table).into()],
                whole_table: Some(
                    if self.found.is_some() { "only while the key finds no row" } else { why }.to_owned(),
                ),
                columns: deciding.names.clone(),
            }),
        }
        lines.extend(self.returned.iter().map(|(key, _)| line(&[key], &self.all)));
        lines
    }

    fn matches(&self) -> impl Iterator<Item = &Match> {
        let keys = self.found.iter().chain(self.returned.iter().map(|(key, _)| key));
        self.clauses.iter().flatten().flatten().chain(keys)
    }
}

/// One value of one column.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ColumnValue<'m> {
    column: &'m str,
    spelled: &'m str,
    value: String,
}

/// The distinct tags of a clause, unless one is not known or they are too many.
fn tags_of<'m>(clause: &'m [Match], entry: Known<'_>) -> Option<Vec<ColumnValue<'m>>> {
    let mut all = Vec::new();
    for it in clause {
        let values = it.tags(entry)?.into_iter();
        all.extend(values.map(|value| ColumnValue { column: &it.column, spelled: &it.spelled, value }));
    }
    all.sort_unstable();
    all.dedup();
    (all.len() <= TAGS).then_some(all)
}
