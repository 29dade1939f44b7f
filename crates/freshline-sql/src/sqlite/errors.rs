//! Sorts SQLite's errors by what the caller can do.

use freshline_core::{Error, Result};
use rusqlite::ErrorCode;

use super::FORMAT;

/// An [`Error`] that `?` can make from the errors of the driver and of JSON.
pub(super) struct Failure(pub(super) Error);

pub(super) type Outcome<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let text = error.to_string();
        Self(match error.sqlite_error_code() {
            _ if text.starts_with("no such table: freshline_") => {
                Error::Config("the change log is not installed: run `freshline install`".into())
            }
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

pub(super) fn check_format(format: i64) -> Result<()> {
    if format > FORMAT {
        return Err(Error::Config(format!(
            "Freshline's tables have format {format}, and this release reads up to {FORMAT}: upgrade it"
        )));
    }
    Ok(())
}

/// Whether the statement is at fault, and not the file or the machine.
pub(super) fn is_statements_fault(error: &rusqlite::Error) -> bool {
    use ErrorCode::{TooBig, TypeMismatch, Unknown};
    matches!(error.sqlite_error_code(), None | Some(Unknown | TooBig | TypeMismatch))
}
