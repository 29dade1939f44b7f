//! The setting `guard = "member($1, $viewer)"`, which names a cache that decides access.

use std::str::FromStr;

use crate::{Error, Part, Parts, Result, limits};

/// The cache that must say yes to a viewer, and how its key is made.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Guard {
    cache: String,
    /// A part of the guarded key, or `None` for the viewer.
    arguments: Vec<Option<usize>>,
}

impl Guard {
    pub(crate) fn cache(&self) -> &str {
        &self.cache
    }

    /// The key under which the guard is asked whether `viewer` may see `guarded`.
    pub(crate) fn key(&self, guarded: &Parts, viewer: &Part) -> Result<Parts> {
        let part = |argument: &Option<usize>| match *argument {
            None => Ok(viewer.clone()),
            Some(index) => guarded.get(index).cloned().ok_or_else(|| {
                Error::Input(format!(
                    "the guard uses ${}, and the key has {} parts",
                    index + 1,
                    guarded.len()
                ))
            }),
        };
        self.arguments.iter().map(part).collect()
    }
}

impl FromStr for Guard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse =
            |cause: &str| Error::Config(format!("guard {cause}: write it like \"member($1, $viewer)\""));
        let call = text.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (cache, arguments) = call.ok_or_else(|| refuse("is not a cache's name with arguments"))?;
        let argument = |word: &str| match word.trim().strip_prefix('$').map(|name| (name, name.parse())) {
            Some((name, _)) if name.eq_ignore_ascii_case("viewer") => Ok(None),
            Some((_, Ok(number @ 1..=limits::KEY_PARTS))) => Ok(Some(number - 1)),
            _ => Err(refuse("has an argument that is neither $viewer nor a part of the key")),
        };
        let arguments: Vec<_> =
            arguments.splitn(limits::KEY_PARTS, ',').map(argument).collect::<Result<_>>()?;
        if !arguments.contains(&None) {
            return Err(refuse("does not use $viewer, so it would let everyone in"));
        }
        Ok(Self { cache: cache.trim().to_owned(), arguments })
    }
}
