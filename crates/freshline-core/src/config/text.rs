//! Settings that are written as one string, such as `"15m"` or `"many"`.

use std::str::FromStr;

use serde::de::{Deserializer, Error};
use serde_untagged::UntaggedEnumVisitor;
use strum::VariantNames;

/// Reads a setting from a string. A bare number goes to the same parser, which says what is missing.
#[doc(hidden)]
pub fn from_text<'de, T: FromStr<Err = String>, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    let text = UntaggedEnumVisitor::new()
        .expecting("a string in quotes")
        .string(|text| Ok(text.trim().to_owned()))
        .i128(|number| Ok(number.to_string()))
        .f64(|number| Ok(number.to_string()))
        .deserialize(from)?;
    text.parse().map_err(D::Error::custom)
}

/// The message for a word that is none of `T`'s.
pub(super) fn unknown_word<T: VariantNames>(text: &str) -> String {
    format!("{text:?} is not known here: write one of {:?}", T::VARIANTS)
}

/// Gives a type that has `FromStr` and `Display` the matching serde forms.
#[doc(hidden)]
#[macro_export]
macro_rules! serde_as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::from_text(from)
            }
        }
    )*};
}
