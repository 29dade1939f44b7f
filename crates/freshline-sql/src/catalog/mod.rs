//! What a database holds, in terms that both databases share: relations, and what their triggers log.

pub(crate) mod name;
pub(crate) mod relation;
mod schema;
mod selection;
mod spelling;
mod subscriber;
pub(crate) mod table;
pub(crate) mod watch;

pub(crate) use self::name::{Dialect, ROWID_NAMES, is_rowid_name, literal, quote, split_unquoted, suggest};
pub(crate) use self::relation::{Catalog, Code, Column, ForeignKey, Kind, Relation};
pub(crate) use self::schema::{Installed, Schema};
pub(crate) use self::selection::{Selected, Selection};
pub(crate) use self::spelling::{
    Collation, SQLITE_TIME_FUNCTIONS, Spelling, TAG_CHARS, clock_words, cut_for_tag, is_fraction,
    names_the_present,
};
pub(crate) use self::subscriber::{Feed, Subscriber, events, not_installed};
pub(crate) use self::table::Table;
pub(crate) use self::watch::{GROUP_COLUMNS, Watch, Watches, is_counter, joint_tag, merge, obstacle};
