//! How a key is parsed for a type, and how its value is spelled in a tag.
//!
//! A trigger must give the same text as [`Spelling::tag`] for every stored value that equals the key. Two
//! values may share a tag.

use std::borrow::Cow;

/// A tag keeps this many characters of a value, after trimming and folding.
pub(crate) const TAG_CHARS: usize = 200;

/// SQLite's functions that read a time from text, and the clock if that text is `now`.
pub(crate) const SQLITE_TIME_FUNCTIONS: [&str; 7] =
    ["date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"];

/// The class of a column's or a parameter's type. Each says what a trigger writes. For NULL it writes any
/// text, such as the empty one: no key names NULL, but whole-table dependents must hear of the row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// Of this many bits. Decimal digits.
    Integer(u32),
    /// The text, as its collation compares it. An enum's labels are exact text.
    Text(Collation),
    /// Lower case, with dashes.
    Uuid,
    /// `true` or `false`.
    Boolean,
    /// `2027-01-31`, whatever the session's date style. Keys of any other form are refused.
    Date,
    /// Lower-case hexadecimal digits. The key is sent as `\x` and those digits.
    Bytes,
    /// SQLite's NUMERIC affinity: whole numbers as integers, and text as its collation compares it.
    Numeric(Collation),
    /// The same with no affinity, where `007` stays text.
    Untyped(Collation),
    /// A float or an exact decimal. Never tagged.
    Number,
    /// A time or a timestamp, or an array or range of those or of dates. Never tagged, and keys such as
    /// `now` are refused.
    Time,
    /// Anything else, such as `citext` or a nondeterministic collation. Never tagged.
    #[default]
    Other,
}

/// Which texts compare as equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Collation {
    Exact,
    /// SQLite's NOCASE: ASCII letters in lower case.
    Folded,
    /// SQLite's RTRIM and PostgreSQL's `char(n)`: without trailing spaces.
    Trimmed,
}

/// Whether PostgreSQL would read the clock to turn this text into a time.
pub(crate) fn names_the_present(text: &str) -> bool {
    clock_words(text).next().is_some()
}

/// Where `text` has a word that PostgreSQL reads as the present.
pub(crate) fn clock_words(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut next = 0;
    text.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).filter_map(move |word| {
        let place = next..next + word.len();
        next = place.end + 1;
        let words = ["now", "today", "tomorrow", "yesterday"];
        words.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())).then_some(place)
    })
}

impl Spelling {
    pub(crate) fn can_tag(self) -> bool {
        !matches!(self, Self::Number | Self::Time | Self::Other)
    }

    /// Whether this value of a tag is the stored value itself, and so can be an event's key.
    pub(crate) fn is_exact(self, tag: &str) -> bool {
        let is_folded =
            matches!(self, Self::Text(by) | Self::Numeric(by) | Self::Untyped(by) if by != Collation::Exact);
        !is_folded && tag.chars().count() < TAG_CHARS
    }

    /// Normalises a key, so that `007` and `7` are one integer. The error says what kind of value is expected.
    pub(crate) fn parse(self, key: &str) -> Result<Cow<'_, str>, &'static str> {
        if key.contains('\0') {
            return Err("text without a NUL");
        }
        let trimmed = key.trim_ascii();
        Ok(match self {
            Self::Integer(bits) => {
                let fits = |number: &i64| matches!(number >> (bits - 1), 0 | -1);
                let number = trimmed.parse().ok().filter(fits).ok_or("an integer within the type's range")?;
                let plain = trimmed == key && (key == "0" || key.starts_with(|c| matches!(c, '1'..='9')));
                if plain { key.into() } else { number.to_string().into() }
            }
            Self::Uuid => {
                let digits = trimmed.trim_start_matches('{').trim_end_matches('}').replace('-', "");
                uuid::Uuid::try_parse(&digits).map_err(|_| "a UUID")?.to_string().into()
            }
            Self::Boolean => match trimmed.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "on" | "1" => "true".into(),
                "false" | "f" | "no" | "n" | "off" | "0" => "false".into(),
                _ => return Err("true or false"),
            },
            Self::Date if is_date(trimmed) => trimmed.into(),
            Self::Date => return Err("a date like 2027-01-31"),
            Self::Bytes => {
                let digits = trimmed.trim_start_matches("\\x").replace('-', "").to_ascii_lowercase();
                if !digits.len().is_multiple_of(2) || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    return Err("pairs of hexadecimal digits");
                }
                format!("\\x{digits}").into()
            }
            Self::Numeric(_) => trimmed.parse::<i64>().map_or(key.into(), |number| number.to_string().into()),
            Self::Number if trimmed.parse::<f64>().is_err() => return Err("a number"),
            Self::Time if names_the_present(key) => return Err("a fixed time"),
            Self::Text(_) | Self::Untyped(_) | Self::Number | Self::Time | Self::Other => key.into(),
        })
    }

    /// The value in a tag, for a [parsed](Self::parse) key. `None` means the whole table.
    pub(crate) fn tag(self, key: &str) -> Option<Cow<'_, str>> {
        let (text, collation) = match self {
            Self::Number | Self::Time | Self::Other => return None,
            Self::Integer(_) | Self::Uuid | Self::Boolean | Self::Date => return Some(key.into()),
            Self::Bytes => (key.trim_start_matches("\\x"), Collation::Exact),
            // SQLite reads `7.0` and `7e0` as numbers, by rules that are not worth copying.
            Self::Numeric(_) | Self::Untyped(_) if is_fraction(key) => return None,
            Self::Text(collation) | Self::Numeric(collation) | Self::Untyped(collation) => (key, collation),
        };
        let text = if collation == Collation::Trimmed { text.trim_end_matches(' ') } else { text };
        let text = cut_for_tag(text);
        Some(if collation == Collation::Folded { text.to_ascii_lowercase().into() } else { text.into() })
    }
}

/// The first [`TAG_CHARS`] characters.
pub(crate) fn cut_for_tag(text: &str) -> &str {
    &text[..text.char_indices().nth(TAG_CHARS).map_or(text.len(), |(at, _)| at)]
}

/// Whether the text is a number, but not a 64-bit integer.
pub(crate) fn is_fraction(text: &str) -> bool {
    text.parse::<i64>().is_err()
        && text.contains(|c: char| c.is_ascii_digit())
        && text.trim().parse::<f64>().is_ok()
}

/// Whether the text is a date in the one form that triggers write. PostgreSQL has no year 0.
fn is_date(text: &str) -> bool {
    text.parse::<jiff::civil::Date>().is_ok_and(|date| date.year() >= 1 && date.to_string() == text)
}
