//! Sorts SQLite's errors by what the caller can do.

use freshline_core::{Error, Result};
use rusqlite::ErrorCode;

/// An [`Error`] that `?` can make from the errors of the driver and of JSON.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct Failure(#[from] pub(crate) Error);

pub(crate) type Outcome<T> = std::result::Result<T, Failure>;

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let text = error.to_string();
        Self(match error.sqlite_error_code() {
            // SQLite has no code for a missing table, so this one case is told by its message.
            _ if text.starts_with("no such table: _cf_freshline_") => not_installed(),
            Some(ErrorCode::NotADatabase) => {
                Error::Config("the file is not a SQLite database: check the url".into())
            }
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                Error::Config(format!("SQLite: {text}: let this user write the file and its folder"))
            }
            _ => Error::Unavailable(format!("SQLite: {text}")),
        })
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self(Error::Config(format!("a row of Freshline's own tables cannot be read ({error}): restore it")))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self(Error::Unavailable(format!("the SQLite file cannot be reached: {error}")))
    }
}

pub(crate) fn check_format(format: i64, newest: i64) -> Result<()> {
    if format > newest {
        return Err(Error::Config(format!(
            "Freshline's tables have format {format}, and this release reads up to {newest}: upgrade it"
        )));
    }
    Ok(())
}

/// Whether the statement is at fault, and not the file or the machine.
pub(crate) fn is_statements_fault(error: &rusqlite::Error) -> bool {
    use ErrorCode::{TooBig, TypeMismatch, Unknown};
    matches!(error.sqlite_error_code(), None | Some(Unknown | TooBig | TypeMismatch))
}

/// SQLite's objection to a statement. Any other error stays one.
pub(crate) fn objection(error: rusqlite::Error) -> Outcome<String> {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => Ok(msg),
        error if is_statements_fault(&error) => Ok(error.to_string()),
        error => Err(error.into()),
    }
}

pub(crate) fn not_installed() -> Error {
    Error::Config(
        "the change log is not installed, or is of an earlier release: run `freshline install`".into(),
    )
}
