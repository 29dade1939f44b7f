//! Tags name what changed, and what an entry depends on.

use std::fmt;
use std::str::FromStr;

use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Error, Part, Result, limits};

/// A table, or the rows of a table that have one value in one column.
///
/// | Text | Names |
/// |---|---|
/// | `notes` | the whole table |
/// | `notes.account_id=3` | the rows with that value; all that follows the `=` is the value |
/// | `crm."My Notes".id=7` | the same, with a schema and quoting as in SQL |
/// | `@prices`, `@prices=eu` | the application's own tag, which only an invalidation changes |
/// | `@cache:profile`, `@cache:profile=42` | every entry of a cache, or one key |
///
/// ```
/// use freshline_core::Tag;
///
/// assert_eq!("notes.id=7".parse::<Tag>()?, Tag::row("notes", "id", 7));
/// # Ok::<(), freshline_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Tag {
    table: CompactString,
    row: Option<(CompactString, CompactString)>,
}

impl Tag {
    /// The whole of `table`, which is written as in SQL: `notes`, `crm."My Notes"`.
    pub fn table(table: &str) -> Self {
        Self { table: table.into(), row: None }
    }

    /// The rows of `table` whose `column` has `value`. Both names are written as in SQL.
    pub fn row(table: &str, column: &str, value: impl fmt::Display) -> Self {
        Self { table: table.into(), row: Some((column.into(), format_compact!("{value}"))) }
    }

    /// The application's own tag `@name=value`.
    pub fn own(name: &str, value: impl fmt::Display) -> Self {
        Self::row(&format_compact!("@{name}"), "", value)
    }

    /// The table, or for the application's own tag its name with the `@`.
    pub fn table_name(&self) -> &str {
        &self.table
    }

    /// The column and the value, unless this is a whole table. An own tag's column is empty.
    pub fn column_and_value(&self) -> Option<(&str, &str)> {
        self.row.as_ref().map(|(column, value)| (column.as_str(), value.as_str()))
    }

    /// Whether no table stands behind this tag, so that a log takes it as it is.
    pub fn is_own(&self) -> bool {
        self.table.starts_with('@')
    }

    /// The hash under which nodes compare this tag.
    pub fn id(&self) -> TagId {
        let table = TagId::table(&self.table);
        self.column_and_value().map_or(table, |(column, value)| table.row(column, value))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.column_and_value() {
            None => f.write_str(&self.table),
            Some(("", value)) => write!(f, "{}={value}", self.table),
            Some((column, value)) => write!(f, "{}.{column}={value}", self.table),
        }
    }
}

impl FromStr for Tag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |cause: &str| {
            let start: String = text.chars().take(80).collect();
            Error::Input(format!("tag {start:?} {cause}: write table, table.column=value or @name=value"))
        };
        if text.len() > limits::TAG_BYTES {
            return Err(refuse(&format!("is longer than {} bytes", limits::TAG_BYTES)));
        }
        let (mut quoted, mut dot, mut equals) = (false, None, None);
        for (at, byte) in text.bytes().enumerate() {
            match byte {
                b'"' => quoted = !quoted,
                b'.' if !quoted => dot = Some(at),
                b'=' if !quoted => {
                    equals = Some(at);
                    break;
                }
                _ => {}
            }
        }
        let name = text[..equals.unwrap_or(text.len())].trim();
        if quoted || name.trim_start_matches('@').is_empty() || text.contains('\0') {
            return Err(refuse("has no name, an open quote or a NUL"));
        }
        let Some(equals) = equals else { return Ok(Self::table(name)) };
        // `notes.id = 7` is how people type it; a value's own spaces count only after a bare `=`.
        let value = &text[equals + 1..];
        let value = if text[..equals].ends_with(' ') { value.trim() } else { value };
        if name.starts_with('@') {
            return Ok(Self::row(name, "", value));
        }
        match dot.map(|dot| (text[..dot].trim(), text[dot + 1..equals].trim())) {
            Some((table, column)) if !table.is_empty() && !column.is_empty() => {
                Ok(Self::row(table, column, value))
            }
            _ => Err(refuse("has a value but no table and column")),
        }
    }
}

impl TryFrom<String> for Tag {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Tag> for String {
    fn from(tag: Tag) -> Self {
        tag.to_string()
    }
}

/// A tag's hash, equal on every node and in every release. Tags that share one only cost each other a miss.
///
/// The top 24 bits name the table, so an id leads to the ids that stand for its whole table.
/// It displays as 16 hexadecimal digits, which is also its form as a surrogate key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TagId(pub(crate) u64);

impl TagId {
    const ROW_BITS: u64 = (1 << 40) - 1;

    /// The id of a whole table.
    pub fn table(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()) & !Self::ROW_BITS)
    }

    /// The id of `column=value` in this id's table.
    #[must_use]
    pub fn row(self, column: &str, value: &str) -> Self {
        let table = self.any_row().0;
        let hash = xxh3_64_with_seed(value.as_bytes(), xxh3_64_with_seed(column.as_bytes(), table));
        Self(table | (hash & Self::ROW_BITS).max(2))
    }

    /// What a change to any row of the table touches. Whole-table dependents watch it.
    #[must_use]
    #[inline]
    pub fn any_row(self) -> Self {
        Self(self.0 & !Self::ROW_BITS)
    }

    /// What a change to the whole table touches. Every dependent of the table watches it.
    #[must_use]
    #[inline]
    pub fn every_row(self) -> Self {
        Self(self.any_row().0 | 1)
    }

    /// The ids that a change with this tag touches.
    #[inline]
    pub fn touches(self) -> [Self; 2] {
        [if self == self.any_row() { self.every_row() } else { self }, self.any_row()]
    }

    /// The ids that a dependent of this tag watches. It is touched when they meet [`TagId::touches`].
    #[inline]
    pub fn watches(self) -> [Self; 2] {
        [self, self.every_row()]
    }

    /// This id's place in a table whose length is a power of two.
    #[inline]
    pub(crate) fn slot(self, length: usize) -> usize {
        (self.0 ^ (self.0 >> 40)) as usize & (length - 1)
    }
}

impl fmt::Display for TagId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A tag whose value may be a part of the key, as `depends_on` writes it: `orders.customer_id = $1`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    tag: Tag,
    parameter: Option<usize>,
}

impl Template {
    /// The rows of `table` whose `column` equals the key's part at `index`, counted from 0.
    pub fn by_key(table: &str, column: &str, index: usize) -> Self {
        Self { tag: Tag::row(table, column, format_args!("${}", index + 1)), parameter: Some(index) }
    }

    /// The tag as written. With a [parameter](Self::parameter), its value is the text `$n`.
    pub fn tag(&self) -> &Tag {
        &self.tag
    }

    /// Which part of the key gives the value, counted from 0.
    pub fn parameter(&self) -> Option<usize> {
        self.parameter
    }

    /// The tag for `key`. No tag names NULL, so a NULL part gives the whole table.
    pub fn fill(&self, key: &[Part]) -> Result<Tag> {
        let (Some(index), Some((column, _))) = (self.parameter, self.tag.column_and_value()) else {
            return Ok(self.tag.clone());
        };
        let part = key.get(index).ok_or_else(|| {
            Error::Input(format!(
                "`{self}` needs a key of {} parts, and this one has {}",
                index + 1,
                key.len()
            ))
        })?;
        Ok(Tag { table: self.tag.table.clone(), row: part.text().map(|value| (column.into(), value.into())) })
    }
}

impl From<Tag> for Template {
    fn from(tag: Tag) -> Self {
        Self { tag, parameter: None }
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tag.fmt(f)
    }
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let tag: Tag = text.parse()?;
        let Some((column, value)) = tag.column_and_value() else { return Ok(tag.into()) };
        let (table, value) = (tag.table_name(), value.trim());
        if let Some(quoted) = value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
            return Ok(Tag::row(table, column, quoted.replace("''", "'")).into());
        }
        // Anything else with a `$` in it would silently name a value that no row has.
        match value.strip_prefix('$').and_then(|number| number.parse().ok()) {
            Some(number @ 1..=limits::KEY_PARTS) => Ok(Self::by_key(table, column, number - 1)),
            _ if value.is_empty() || value.contains(['$', ' ', '?']) => Err(Error::Input(format!(
                "dependency {text:?} must end in one parameter or one value: write $1, 7 or 'some text', \
                 and list each column as a dependency of its own"
            ))),
            _ => Ok(Tag::row(table, column, value).into()),
        }
    }
}

impl TryFrom<String> for Template {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        match (template.parameter, template.tag.column_and_value()) {
            (None, Some((column, value))) => {
                let quoted = format!("'{}'", value.replace('\'', "''"));
                Tag::row(template.tag.table_name(), column, quoted).to_string()
            }
            _ => template.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_parse_as_people_type_them() {
        for (text, tag) in [
            ("notes", Tag::table("notes")),
            ("notes.id = 7", Tag::row("notes", "id", 7)),
            ("notes.slug= a.b=c ", Tag::row("notes", "slug", " a.b=c ")),
            (r#"crm."a.b=c"."I.d"=7"#, Tag::row(r#"crm."a.b=c""#, r#""I.d""#, 7)),
            ("@prices.v2=eu", Tag::own("prices.v2", "eu")),
        ] {
            assert_eq!(text.parse::<Tag>().unwrap(), tag);
            assert_eq!(tag.to_string().parse::<Tag>().unwrap(), tag);
        }
        for text in ["", "@", "=7", "notes=7", "notes.=7", "\"notes", "a\0"] {
            assert!(text.parse::<Tag>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_dependency_that_would_match_no_row_is_refused() {
        for text in ["t.a = $0", "t.a = $x", "t.a = $1 AND t.b = $2", "t.a = ?", "t.a ="] {
            assert!(text.parse::<Template>().is_err(), "{text}");
        }
        let literal: Template = "t.a = 'it''s $1'".parse().unwrap();
        assert_eq!(literal.fill(&[]).unwrap(), Tag::row("t", "a", "it's $1"));
        assert_eq!(String::from(literal.clone()).parse::<Template>().unwrap(), literal);
    }

    #[test]
    fn a_null_key_depends_on_the_whole_table() {
        let template: Template = "t.a=$1".parse().unwrap();
        assert_eq!(template.fill(&[Part::NULL]).unwrap(), Tag::table("t"));
    }
}
