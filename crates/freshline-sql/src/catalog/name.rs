//! Identifiers: how they are quoted in SQL, compared, and spelled in tags.

use freshline_core::{Error, Result};
use serde::Serialize;
use sqlparser::ast::Ident;

/// Which database's SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// PostgreSQL 15 or later.
    #[strum(to_string = "PostgreSQL")]
    Postgres,
    /// SQLite.
    #[strum(to_string = "SQLite")]
    Sqlite,
}

/// The names by which a statement may read or set SQLite's rowid.
pub(crate) const ROWID_NAMES: [&str; 3] = ["_rowid_", "rowid", "oid"];

pub(crate) fn is_rowid_name(name: &str) -> bool {
    ROWID_NAMES.iter().any(|it| it.eq_ignore_ascii_case(name))
}

/// Quotes one identifier, as the catalog spells it, for either database.
pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// Quotes text as an SQL string. PostgreSQL must have `standard_conforming_strings` on.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Splits at each `separator` that does not stand between two `quote` characters.
pub(crate) fn split_unquoted(text: &str, separator: char, quote: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    text.split(move |character| {
        is_quoted ^= character == quote;
        character == separator && !is_quoted
    })
}

impl Dialect {
    /// The third-party parser's idea of this dialect.
    pub(crate) fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Self::Postgres => &sqlparser::dialect::PostgreSqlDialect {},
            Self::Sqlite => &sqlparser::dialect::SQLiteDialect {},
        }
    }

    /// One identifier as people type it, and as tags spell it. It is quoted only if it would otherwise mean
    /// something else.
    pub(crate) fn spell(self, identifier: &str) -> String {
        let letter =
            |c: char| c == '_' || c.is_ascii_lowercase() || (self == Self::Sqlite && c.is_ascii_uppercase());
        let bare =
            identifier.starts_with(letter) && identifier.chars().all(|c| letter(c) || c.is_ascii_digit());
        if bare { identifier.to_owned() } else { quote(identifier) }
    }

    /// A relation's name in tags. It does not depend on the search path, since services share triggers.
    pub(crate) fn tag_name(self, schema: &str, name: &str) -> String {
        match (self, schema) {
            (Self::Postgres, "public") | (Self::Sqlite, _) => self.spell(name),
            _ => format!("{}.{}", self.spell(schema), self.spell(name)),
        }
    }

    /// What the database looks up for an identifier in a statement.
    pub(crate) fn fold(self, ident: &Ident) -> String {
        let mut name = ident.value.clone();
        if self == Self::Postgres {
            if ident.quote_style.is_none() {
                name.make_ascii_lowercase();
            }
            name.truncate(name.floor_char_boundary(63));
        }
        name
    }

    /// Whether two [folded](Self::fold) names mean the same object.
    pub(crate) fn same(self, a: &str, b: &str) -> bool {
        match self {
            Self::Postgres => a == b,
            Self::Sqlite => a.eq_ignore_ascii_case(b),
        }
    }

    /// Splits a dotted name from a tag or the configuration, and [folds](Self::fold) each part.
    pub(crate) fn split(self, text: &str) -> Result<Vec<String>> {
        let part = |part: &str| match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inner) => Ok(self.fold(&Ident::with_quote('"', inner.replace("\"\"", "\"")))),
            None if part.is_empty() || part.contains('"') => {
                Err(Error::Config(format!("{text:?} is not a name: write it as in SQL")))
            }
            None => Ok(self.fold(&Ident::new(part))),
        };
        split_unquoted(text, '.', '"').map(str::trim).map(part).collect()
    }
}

/// `: did you mean …?` with the nearest of `known`, or else `: ` and `otherwise`.
pub(crate) fn suggest(typed: &str, known: impl IntoIterator<Item = String>, otherwise: &str) -> String {
    let plain = |name: &str| name.replace('"', "").to_lowercase();
    let typed = plain(typed);
    let score = |name: &str| {
        let name = plain(name);
        let last = name.rsplit('.').next().unwrap_or_default();
        strsim::jaro_winkler(&typed, &name).max(strsim::jaro_winkler(&typed, last) - 0.01)
    };
    let nearest = known.into_iter().map(|name| (score(&name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((score, name)) if score > 0.8 => format!(": did you mean {name}?"),
        _ => format!(": {otherwise}"),
    }
}

#[cfg(test)]
mod tests {
    use Dialect::{Postgres, Sqlite};

    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_tags_table_name_reads_back(schema in r#"[aB_.é "]{1,6}"#, name in r#"[aB_1.é "]{1,6}"#) {
            assert_eq!(Postgres.split(&Postgres.tag_name(&schema, &name)).unwrap(), [schema, name.clone()]);
            assert_eq!(Sqlite.split(&Sqlite.tag_name("main", &name)).unwrap(), [name]);
        }
    }
}
