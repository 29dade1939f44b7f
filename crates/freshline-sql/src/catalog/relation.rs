//! What a database says about its relations. Names here are the catalog's own, unquoted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use derive_new::new;
use freshline_core::backend::Columns;
use freshline_core::{Error, Result};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::name::{Dialect, suggest};
use super::spelling::Spelling;

/// The relations, functions and operators that a query may name.
#[derive(Debug, Clone, PartialEq, new)]
pub(crate) struct Catalog {
    pub(crate) dialect: Dialect,
    /// The schemas in which a bare name is looked up, in order, the implicit ones included.
    pub(crate) search_path: Vec<String>,
    /// By [tag name](Dialect::tag_name).
    #[new(default)]
    pub(crate) relations: BTreeMap<String, Relation>,
    /// By tag name, a number that changes with what plans rely on besides the relation's definition: its unique
    /// indexes, this role's right to read it, and whether its bare name means it.
    #[new(default)]
    pub(crate) contexts: BTreeMap<String, u64>,
    /// By bare name, a number that changes when a function or type of that name is created, altered or dropped.
    #[new(default)]
    pub(crate) function_revisions: Arc<BTreeMap<String, i64>>,
    /// The same for all operators, casts and collations that are not built in.
    #[new(default)]
    pub(crate) operator_revision: i64,
}

/// The functions, operators and casts that a query may run. A new overload of one can change the query's meaning,
/// so `revision` changes whenever any of them does.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Code {
    /// By bare name.
    pub(crate) functions: BTreeSet<String>,
    pub(crate) revision: i64,
}

/// A table, a view, or anything else that can stand in FROM.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Relation {
    pub(crate) schema: String,
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// In the order of `SELECT *`.
    pub(crate) columns: Vec<Column>,
    pub(crate) primary_key: Vec<String>,
    /// The columns of each valid, immediate unique index that has no predicate, no expression and the
    /// columns' own collations, the primary key included.
    pub(crate) unique: Vec<Vec<String>>,
    /// The plain columns of each index of any kind, in order.
    pub(crate) indexed: Vec<Vec<String>>,
    pub(crate) foreign_keys: Vec<ForeignKey>,
    /// The tag names of direct partitions and inheritance children. A watch covers all descendants.
    pub(crate) children: Vec<String>,
    pub(crate) row_security: bool,
    /// The connection's role cannot give it triggers.
    pub(crate) owned_by_another: bool,
    /// Equal on every node. It changes with the definition, the triggers, the watch, or a descendant's.
    pub(crate) fingerprint: u64,
    /// What `check` should say to anyone who depends on it.
    pub(crate) warnings: Vec<String>,
}

/// What a relation is.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Kind {
    #[default]
    Table,
    Partitioned,
    View,
    /// It cannot carry a trigger. The text says what it is: "a materialized view", "a system table".
    Uncovered(&'static str),
}

/// One column of a relation.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// As people know it: `bigint`, `VARCHAR(40)`.
    pub(crate) type_name: String,
    pub(crate) spelling: Spelling,
    /// Triggers report its changes as `Columns::one(number)`.
    pub(crate) number: u32,
    /// Computed when read. It is never tagged, and reading it counts as reading every column.
    pub(crate) is_virtual: bool,
    /// Its type is one of PostgreSQL's enums, so it has few values.
    pub(crate) is_enum: bool,
}

impl Column {
    /// Whether a trigger can name rows by this column.
    pub(crate) fn can_tag(&self) -> bool {
        !self.is_virtual && self.spelling.can_tag()
    }

    /// Why no tag can name this column.
    pub(crate) fn why_untagged(&self) -> String {
        if self.is_virtual {
            format!("{} is computed when read: make it a stored column", self.name)
        } else {
            format!(
                "equal values of {} ({}) can be spelled in several ways: give it a unique index, or select by another column",
                self.name, self.type_name
            )
        }
    }
}

impl Relation {
    /// The column with exactly this name.
    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The set of those columns in `names` that exist, as triggers report changes to them.
    pub(crate) fn bits<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Columns {
        let columns = names.into_iter().filter_map(|name| self.column(name));
        columns.fold(Columns::default(), |bits, column| bits | Columns::one(column.number))
    }

    /// Unlike partitions, such children are not bound by this table's keys.
    pub(crate) fn has_inheritance_children(&self) -> bool {
        !self.children.is_empty() && self.kind != Kind::Partitioned
    }

    /// Whether no two rows, children's included, share a value of `column`.
    pub(crate) fn is_unique(&self, column: &str) -> bool {
        !self.has_inheritance_children() && self.unique.iter().any(|columns| columns == &[column])
    }
}

impl Catalog {
    /// The code that a query may run if it calls these functions, as it is now.
    pub(crate) fn code(&self, functions: BTreeSet<String>) -> Code {
        let revisions = functions.iter().filter_map(|name| self.function_revisions.get(name));
        Code { revision: self.operator_revision + revisions.sum::<i64>(), functions }
    }

    /// A hash of all that can hide another object of the same name: the code, and the relations that share a name.
    pub(crate) fn naming(&self) -> u64 {
        let mut names: Vec<_> = self.relations.values().map(|it| (&it.name, &it.schema)).collect();
        names.sort_unstable();
        let shared: Vec<_> = names.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1).collect();
        // Each relation also has a row type and an array of that, which change with every migration.
        let is_row_type = |name: &str| names.binary_search_by(|it| it.0.as_str().cmp(name)).is_ok();
        let is_code = |(name, _): &(&String, &i64)| {
            !is_row_type(name) && !name.strip_prefix('_').is_some_and(is_row_type)
        };
        let code: Vec<_> = self.function_revisions.iter().filter(is_code).collect();
        xxh3_64(format!("{:?}", (shared, code, self.operator_revision)).as_bytes())
    }

    /// What nodes report for a relation. It is equal on all nodes that use the same role and search path.
    pub(crate) fn fingerprint(&self, table: &str) -> Option<u64> {
        Some(self.relations.get(table)?.fingerprint ^ self.contexts.get(table).unwrap_or(&0))
    }

    /// Adds a relation under its tag name.
    pub(crate) fn add(&mut self, relation: Relation) {
        self.relations.insert(self.dialect.tag_name(&relation.schema, &relation.name), relation);
    }

    /// The tag name and the relation that a name means. `parts` is the name, [split](Dialect::split) at its dots.
    pub(crate) fn find(&self, parts: &[String]) -> Result<(&str, &Relation)> {
        let dialect = self.dialect;
        let (schemas, name) = match parts {
            [.., schema, name] => (std::slice::from_ref(schema), name.as_str()),
            _ => (&self.search_path[..], parts.first().map_or("", String::as_str)),
        };
        let in_schema = |schema: &String| {
            let is_it = |(_, relation): &(&String, &Relation)| {
                dialect.same(&relation.schema, schema) && dialect.same(&relation.name, name)
            };
            let exact = self.relations.get_key_value(&dialect.tag_name(schema, name)).filter(is_it);
            exact.or_else(|| (dialect == Dialect::Sqlite).then(|| self.relations.iter().find(is_it))?)
        };
        let found = schemas.iter().find_map(in_schema).map(|(name, relation)| (name.as_str(), relation));
        found.ok_or_else(|| {
            let typed = parts.iter().map(|part| dialect.spell(part)).collect::<Vec<_>>().join(".");
            let hint = suggest(&typed, self.relations.keys().cloned(), "create it, or correct the name");
            Error::Config(format!("there is no table or view {typed}{hint}"))
        })
    }

    /// The same for a name as a user wrote it in a tag or the configuration.
    pub(crate) fn find_written(&self, text: &str) -> Result<(&str, &Relation)> {
        self.find(&self.dialect.split(text)?)
    }

    /// A column as a user wrote it. An event spells it as the catalog does, so that is taken too.
    pub(crate) fn find_column<'a>(&self, relation: &'a Relation, text: &str) -> Result<&'a Column> {
        let dialect = self.dialect;
        let folded = || {
            let [name] = <[String; 1]>::try_from(dialect.split(text).ok()?).ok()?;
            relation.columns.iter().find(|column| dialect.same(&column.name, &name))
        };
        relation.column(text).or_else(folded).ok_or_else(|| {
            let known = relation.columns.iter().map(|column| dialect.spell(&column.name));
            let table = dialect.tag_name(&relation.schema, &relation.name);
            Error::Config(format!("{table} has no column {text}{}", suggest(text, known, "correct the name")))
        })
    }

    /// The tag names of all partitions.
    pub(crate) fn partitions(&self) -> BTreeSet<&String> {
        let parents = self.relations.values().filter(|relation| relation.kind == Kind::Partitioned);
        parents.flat_map(|parent| &parent.children).collect()
    }

    /// `relation` and all its partitions and children.
    pub(crate) fn family<'a>(&'a self, relation: &'a Relation) -> Vec<&'a Relation> {
        let (mut family, mut seen, mut next) = (vec![relation], BTreeSet::new(), 0);
        while let Some(member) = family.get(next).copied() {
            let children = member.children.iter().filter(|child| seen.insert(*child));
            family.extend(children.filter_map(|child| self.relations.get(child)));
            next += 1;
        }
        family
    }
}

/// A reference from one table to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ForeignKey {
    /// The referring columns.
    pub columns: Vec<String>,
    /// The [name](crate::Table::name) of the table referred to.
    pub table: String,
}
