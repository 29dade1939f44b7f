//! What the database itself says about a statement. Freshline's own reading of the SQL may only narrow this.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use derive_new::new;
use freshline_core::{Error, Identity, Result, ResultColumn, limits};

use super::access::{Access, KeyRows, Routine, RoutineName, SESSION_USER, SettingsRead};
use super::premise::Premises;
use super::shape::Shape;
use crate::catalog::Spelling;

/// A statement to describe, with all that decides what it means.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Inquiry {
    pub(crate) sql: String,
    /// See [`QuerySpec::identity`](freshline_core::backend::QuerySpec::identity).
    pub(crate) identity: Option<Identity>,
    /// The indexes of the key's parts that only give a setting. The SQL does not say their type, which is text.
    pub(crate) unused_parameters: Vec<usize>,
    /// Whether to look into functions. A query that only its TTL proves may call anything.
    pub(crate) follows_functions: bool,
}

/// For each statement, its description or the database's complaint.
///
/// [`Error::Unavailable`] means that the statement could not be described for now, because a table is locked.
pub(crate) type Descriptions = HashMap<Inquiry, Result<Description>>;

/// What a database makes of one SELECT, without running it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Description {
    /// One for each `$n`. SQLite's parameters have no type, so the analysis works one out.
    pub(crate) parameters: Vec<Option<Parameter>>,
    pub(crate) columns: Vec<ResultColumn>,
    /// How to write each result column as JSON. SQLite gives none, since each of its values has a type of its own.
    pub(crate) shapes: Vec<Shape>,
    /// Every table and view that is read, those under views included, by tag name.
    pub(crate) relations: BTreeMap<String, Usage>,
    /// The bare names of the functions that are called, and of the types in use that are not built in.
    pub(crate) functions: BTreeSet<String>,
    /// Those of `functions` that give a row even when there are no rows.
    pub(crate) aggregates: BTreeSet<String>,
    /// Those of `functions` that can give any number of rows.
    pub(crate) set_functions: BTreeSet<String>,
    /// Why the answer can change while no row does, so that the log cannot prove it.
    pub(crate) obstacle: Option<Error>,
    /// The same for the first function that reads the clock, on PostgreSQL. Some callers can bear that.
    pub(crate) clock: Option<Error>,
    /// The first operator that an extension's index may answer. Such an index may be approximate, and be tuned by
    /// settings that only the extension knows. That matters to statements, which any session may send.
    pub(crate) approximation: Option<Error>,
    /// Its parse tree shows that running it writes, locks and sets nothing.
    pub(crate) has_no_effects: bool,
    /// Set if it was described for an identity.
    pub(crate) access: Option<Access>,
    pub(crate) settings: SettingsRead,
    /// The SQL functions that it calls, at any depth.
    pub(crate) routines: BTreeMap<RoutineName, Routine>,
    /// It reads a table in a place that no outline shows, such as the constraint of a domain.
    pub(crate) has_hidden_reads: bool,
    /// Empty unless it has an identity or calls one of `routines`.
    pub(crate) premises: Premises,
    /// Why the database named only the relations, and not the columns and functions.
    pub(crate) unresolved: Option<Error>,
    pub(crate) times_from_text: TimesFromText,
    /// The statement with every name quoted and every AND term in parentheses, as the database wrote or
    /// confirmed it. Without it, nothing is narrowed.
    pub(crate) outline: Option<String>,
    /// It casts a value to a domain with a loose collation, which `=` then uses on any text that it meets.
    pub(crate) has_loose_cast: bool,
    /// Changes when a name in the statement comes to mean another object.
    pub(crate) revision: u64,
}

impl Description {
    /// Whether some part of it reads a value that a key query cannot be given.
    pub(crate) fn may_be_momentary(&self) -> bool {
        self.clock.is_some() || self.settings.names.contains(SESSION_USER)
    }
}

/// Where a statement gets text that it converts to a time. PostgreSQL reads the clock if such a text is `now`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TimesFromText {
    #[default]
    None,
    /// From the key, which can be checked for each read.
    Key,
    /// From a column, which cannot be checked.
    Column,
}

/// The type of one `$n`.
#[derive(Debug, Clone, PartialEq, new)]
pub(crate) struct Parameter {
    #[new(into)]
    pub(crate) type_name: String,
    /// It is 0 on SQLite.
    #[new(default)]
    pub(crate) type_oid: u32,
    pub(crate) spelling: Spelling,
    /// The spelling of its elements, if it is one of PostgreSQL's arrays.
    #[new(default)]
    pub(crate) element: Option<Spelling>,
}

/// How a statement reads one relation.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Usage {
    /// The columns that the statement's own text may read. `None` means that it does not mention the relation.
    pub(crate) direct: Option<ColumnSet>,
    /// How often that text mentions the relation, if the database says so.
    pub(crate) mentions: Option<usize>,
    /// The columns that its views, policies and functions read. `None` means that none mentions the relation.
    pub(crate) through_views: Option<ColumnSet>,
    pub(crate) is_view: bool,
    /// A view's SELECT, in the form of an [outline](Description::outline).
    pub(crate) definition: Option<String>,
    pub(crate) unique_indexes: Vec<UniqueIndex>,
    /// The role as which a view reads its tables, unless it has `security_invoker`.
    pub(crate) owner: Option<String>,
    /// For a table under row security, and each role that reads it: the condition that the policies put on its rows,
    /// in the form of an outline. `None` means that the role sees every row.
    pub(crate) policies: BTreeMap<String, Option<String>>,
    pub(crate) key_rows: KeyRows,
}

impl Usage {
    /// The columns that are read in any way.
    pub(crate) fn columns(&self) -> ColumnSet {
        let mut all = self.direct.clone().unwrap_or_default();
        self.through_views.iter().for_each(|columns| all.add(columns));
        all
    }
}

/// An index under which no two rows can be equal by `=`, at any moment.
#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
pub(crate) struct UniqueIndex {
    /// Its columns and expressions, as SQL.
    pub(crate) keys: Vec<String>,
    /// The condition of a partial index, as SQL.
    pub(crate) predicate: Option<String>,
}

/// Some or all of a relation's columns.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ColumnSet {
    All,
    Only(BTreeSet<String>),
}

impl Default for ColumnSet {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl ColumnSet {
    /// The names, unless it is every column.
    pub(crate) fn names(&self) -> Option<&BTreeSet<String>> {
        if let Self::Only(names) = self { Some(names) } else { None }
    }

    pub(crate) fn insert(&mut self, name: &str) {
        if let Self::Only(names) = self {
            names.insert(name.to_owned());
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        match other {
            Self::All => *self = Self::All,
            Self::Only(names) => names.iter().for_each(|name| self.insert(name)),
        }
    }
}

/// The refusal of something that reads the clock, the session or a random source.
pub(crate) fn changing(what: &str) -> Error {
    Error::Config(format!(
        "{what} can change while no row does: pass its value as a parameter, or set freshness = \"ttl\""
    ))
}

pub(crate) fn not_a_select() -> Error {
    Error::Config("the query must be one SELECT that writes nothing".into())
}

pub(crate) fn refused(cause: &str) -> Error {
    Error::Config(format!("the database refuses the query: {cause}"))
}

pub(crate) fn bad_parameter(name: &str) -> Error {
    Error::Config(format!("{name} is not a parameter: write $1, $2 and so on, up to ${}", limits::KEY_PARTS))
}

pub(crate) fn unused_parameter(number: usize) -> Error {
    Error::Config(format!("the query never uses ${number}: number its parameters from $1 on"))
}
