//! The tables and functions of the schema `freshline`, and the statements that create, upgrade and drop them.

use std::sync::LazyLock;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::postgres::connection::{fill, string};

/// Raised when the tables change. `layout.sql` migrates the rows of each earlier format.
pub(crate) const FORMAT: i32 = 2;

const TEMPLATE: &str = include_str!("layout.sql");
const LASTING: &str = concat!(include_str!("lasting.sql"), "\n", include_str!("trigger_support.sql"));
/// These files hold only functions. When the text of any differs, all are dropped and created again.
const ROUTINES: &[&str] = &[
    include_str!("fingerprints.sql"),
    include_str!("marks.sql"),
    include_str!("premises.sql"),
    include_str!("log.sql"),
    include_str!("outbox.sql"),
    include_str!("manage.sql"),
];

/// Says which tables and functions a database has.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) format: i32,
    /// A hash of the functions' text.
    revision: String,
    /// The names of the [`ROUTINES`], so that a later release knows what to drop.
    routines: Vec<String>,
}

impl Layout {
    pub(crate) fn current() -> &'static Self {
        static CURRENT: LazyLock<Layout> = LazyLock::new(|| {
            let routines = routines();
            Layout {
                format: FORMAT,
                revision: revision(&format!("{TEMPLATE}{LASTING}{routines}")),
                routines: names(&routines, "CREATE FUNCTION freshline."),
            }
        });
        &CURRENT
    }
}

/// A hash of some SQL that does not depend on its line ends.
pub(crate) fn revision(sql: &str) -> String {
    format!("{:016x}", xxh3_64(sql.split_whitespace().join(" ").as_bytes()))
}

/// Creates the schema, or brings any earlier one up to date. It does nothing to one that is current.
pub(crate) fn creation() -> String {
    fill(TEMPLATE, |hole| match hole {
        "format" => FORMAT.to_string(),
        "format_1" => include_str!("format_1.sql").into(),
        "schema" => jsonb(Layout::current()),
        "tables" => include_str!("tables.sql").into(),
        "drop_routines" => drop_routines("manifest->'schema'->'routines'"),
        "lasting" => LASTING.into(),
        "routines" => routines(),
        _ => all_routines(),
    })
}

/// Drops all of a current schema.
pub(crate) fn removal() -> String {
    fill(include_str!("teardown.sql"), |_| drop_routines(&all_routines()))
}

/// A value as an SQL constant.
pub(crate) fn jsonb(value: &impl Serialize) -> String {
    format!("{}::jsonb", string(&serde_json::to_string(value).unwrap_or_default()))
}

fn routines() -> String {
    ROUTINES.join("\n")
}

fn all_routines() -> String {
    let lasting = names(LASTING, "CREATE OR REPLACE FUNCTION freshline.");
    jsonb(&[lasting, Layout::current().routines.clone()].concat())
}

fn drop_routines(names: &str) -> String {
    fill(include_str!("drop_routines.sql"), |_| names.into())
}

/// The name after each `opening` in `sql`.
fn names(sql: &str, opening: &str) -> Vec<String> {
    sql.split(opening).skip(1).filter_map(|rest| Some(rest.split_once('(')?.0.to_owned())).collect()
}
