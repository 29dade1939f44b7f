//! The functions, operators, relations and types that parse trees name by their OIDs.

use std::collections::{BTreeSet, HashMap};

use freshline_core::{Error, Result};
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::tree::{Node, Tree};
use crate::catalog::Dialect;
use crate::postgres::connection::Connection;
use crate::query::UniqueIndex;

/// What has been looked up so far. Statements that are described together share it.
#[derive(Default, Deserialize)]
pub(super) struct Objects {
    functions: HashMap<u32, Function>,
    operators: HashMap<u32, Operator>,
    relations: HashMap<u32, Relation>,
    types: HashMap<u32, DataType>,
}

#[derive(Deserialize)]
pub(super) struct Function {
    pub(super) name: String,
    /// The types of its arguments.
    pub(super) arguments: Vec<u32>,
    pub(super) volatility: Volatility,
    /// It is written in SQL and takes a fixed number of arguments, so its body can be followed.
    pub(super) is_plain_sql: bool,
    pub(super) is_aggregate: bool,
    /// It returns a set.
    pub(super) gives_rows: bool,
    /// The node's role may execute it.
    pub(super) is_permitted: bool,
    pub(super) origin: Origin,
    /// `from mood to text`, if it is the function of a cast that is not built in.
    pub(super) cast: Option<String>,
}

#[derive(Deserialize, PartialEq, Clone, Copy)]
pub(super) enum Volatility {
    #[serde(rename = "i")]
    Immutable,
    #[serde(rename = "s")]
    Stable,
    #[serde(rename = "v")]
    Volatile,
}

#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub(super) enum Origin {
    BuiltIn,
    /// Compiled, and part of an extension.
    Extension,
    /// Any other function may read any table, whatever it is declared to be.
    User,
}

#[derive(Deserialize)]
pub(super) struct Operator {
    pub(super) symbol: String,
    pub(super) function: u32,
    /// An extension's kind of index that can answer it, such as `hnsw`.
    pub(super) extension_index: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Relation {
    pub(super) schema: String,
    pub(super) name: String,
    pub(super) row_security: bool,
    pub(super) is_foreign: bool,
    /// See [`Usage::owner`](crate::query::Usage::owner).
    pub(super) owner: Option<String>,
    /// By number. System columns have negative ones.
    pub(super) columns: HashMap<i64, String>,
    /// A view's parse tree.
    pub(super) definition: Option<String>,
    /// A view's SELECT, as the server writes it.
    pub(super) outline: Option<String>,
    pub(super) unique_indexes: Vec<UniqueIndex>,
}

#[derive(Deserialize)]
pub(super) struct DataType {
    /// Its bare name, unless it is built in.
    pub(super) own_name: Option<String>,
    /// It has a collation under which different texts can be equal.
    pub(super) is_loose: bool,
    /// An array's element, or a domain's base.
    pub(super) element: Option<u32>,
    /// The type of a range's ends.
    subtype: Option<u32>,
    pub(super) fields: Vec<u32>,
    /// The functions that `to_json` calls for it.
    pub(super) json_casts: Vec<u32>,
    /// The parse trees of a domain's constraints.
    pub(super) checks: Vec<String>,
}

/// The OIDs to look up.
#[derive(Default)]
pub(super) struct Wanted {
    functions: BTreeSet<u32>,
    operators: BTreeSet<u32>,
    pub(super) relations: BTreeSet<u32>,
    pub(super) types: BTreeSet<u32>,
}

impl Wanted {
    pub(super) fn named_in(tree: &Tree<'_>) -> Self {
        let mut wanted = Self::default();
        for node in tree.nodes() {
            wanted.functions.extend(functions_of(node));
            wanted.operators.extend(operators_of(node));
            wanted.relations.extend(node.number("relid").filter(|id| *id != 0));
            wanted.types.extend(node.types().filter(|id| *id != 0));
        }
        wanted
    }
}

/// The functions that a node calls by name or as a cast.
pub(super) fn functions_of(node: Node<'_>) -> impl Iterator<Item = u32> {
    node.numbers(&["funcid", "aggfnoid", "winfnoid"]).filter(|id| *id != 0)
}

/// The operators that a node applies, those for sorting, grouping and comparing rows included.
pub(super) fn operators_of(node: Node<'_>) -> impl Iterator<Item = u32> {
    node.numbers(&["opno", "opnos", "eqop", "sortop", "cycle_mark_neop"]).filter(|id| *id != 0)
}

impl Relation {
    pub(super) fn tag_name(&self) -> String {
        Dialect::Postgres.tag_name(&self.schema, &self.name)
    }
}

impl Objects {
    /// Looks up those of `wanted` that are not known yet.
    pub(super) async fn fetch(&mut self, connection: &Connection, wanted: &Wanted) -> Result<()> {
        fn unknown<T>(ids: &BTreeSet<u32>, known: &HashMap<u32, T>) -> Vec<u32> {
            ids.iter().copied().filter(|id| !known.contains_key(id)).collect()
        }
        let lists = [
            unknown(&wanted.functions, &self.functions),
            unknown(&wanted.operators, &self.operators),
            unknown(&wanted.relations, &self.relations),
            unknown(&wanted.types, &self.types),
        ];
        if lists.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let arguments = lists.each_ref().map(|ids| ids as _);
        let found: Self = connection.look_up(include_str!("objects.sql"), &arguments).await?;
        self.functions.extend(found.functions);
        self.operators.extend(found.operators);
        self.relations.extend(found.relations);
        self.types.extend(found.types);
        Ok(())
    }

    pub(super) fn function(&self, id: u32) -> Result<&Function> {
        self.functions.get(&id).ok_or_else(dropped)
    }

    pub(super) fn operator(&self, id: u32) -> Result<&Operator> {
        self.operators.get(&id).ok_or_else(dropped)
    }

    pub(super) fn relation(&self, id: u32) -> Result<&Relation> {
        self.relations.get(&id).ok_or_else(dropped)
    }

    pub(super) fn data_type(&self, id: u32) -> Option<&DataType> {
        self.types.get(&id)
    }

    /// These types, and all that their values are made of.
    pub(super) fn with_parts(&self, types: impl IntoIterator<Item = u32>) -> BTreeSet<u32> {
        let (mut all, mut waiting) = (BTreeSet::new(), Vec::from_iter(types));
        while let Some(id) = waiting.pop() {
            if let (true, Some(found)) = (all.insert(id), self.types.get(&id)) {
                waiting.extend(found.element.iter().chain(&found.subtype).chain(&found.fields));
            }
        }
        all
    }

    /// Whether a value of one of these types is or holds a date or a time.
    pub(super) fn holds_time(&self, types: impl IntoIterator<Item = u32>) -> bool {
        let parts = self.with_parts(types);
        let times = [Type::DATE, Type::TIME, Type::TIMETZ, Type::TIMESTAMP, Type::TIMESTAMPTZ];
        times.iter().any(|time| parts.contains(&time.oid()))
    }
}

pub(super) fn dropped() -> Error {
    Error::Unavailable("something that the query names was dropped a moment ago".into())
}
