//! Sorts the driver's errors by what the caller can do.
//!
//! A few causes have no SQLSTATE of their own. This is the only place that reads a message to tell them apart.

use std::error::Error as _;

use freshline_core::Error;
use tokio_postgres::error::SqlState;

/// The cause in one line. The server's detail is left out, and so is the datum that it quotes in a data
/// error, because either may be a user's value.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server), _) if class(error) == "22" => {
            server.message().split([':', '"']).next().unwrap_or_default().trim().to_owned()
        }
        (Some(server), _) => server.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// The first two characters of the SQLSTATE, or nothing if the server did not answer.
fn class(error: &tokio_postgres::Error) -> &str {
    error.code().and_then(|state| state.code().get(..2)).unwrap_or_default()
}

/// Whether the statement itself was fine, so that trying again later may work.
pub(crate) fn is_transient(error: &tokio_postgres::Error) -> bool {
    matches!(class(error), "" | "08" | "40" | "53" | "55" | "57" | "58")
}

/// Whether the values at hand are at fault, so that the same statement may work for another key.
pub(crate) fn is_about_data(error: &tokio_postgres::Error) -> bool {
    matches!(class(error), "21" | "22" | "23" | "P0")
}

/// Whether the TLS handshake failed.
pub(crate) fn is_tls(error: &tokio_postgres::Error) -> bool {
    let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    io.and_then(|io| io.get_ref()).is_some_and(|inner| inner.is::<rustls::Error>())
}

pub(crate) fn unavailable(error: &tokio_postgres::Error) -> Error {
    Error::Unavailable(format!("PostgreSQL did not answer: {}", describe(error)))
}

pub(crate) fn connecting(error: &tokio_postgres::Error, setting: &str) -> Error {
    let cause = describe(error);

    // PgBouncer reports every refusal as a protocol violation, and the driver's own have no code.
    let credentials = ["authentication failed", "password missing", "no such database", "no such user"];
    if matches!(class(error), "28" | "3D" | "42") || credentials.iter().any(|text| cause.contains(text)) {
        Error::Config(format!(
            "PostgreSQL refused the connection: {cause}: check the user, password and database in source.{setting}"
        ))
    } else if is_tls(error) || cause.contains("does not support TLS") {
        Error::Config(format!("{cause}: check sslmode and sslrootcert in source.{setting}"))
    } else {
        Error::Unavailable(format!("cannot reach PostgreSQL at source.{setting}: {cause}"))
    }
}

/// For a statement on Freshline's own tables.
pub(crate) fn own(error: tokio_postgres::Error) -> Error {
    let cause = describe(&error);
    match error.code() {
        Some(&SqlState::INVALID_SCHEMA_NAME | &SqlState::UNDEFINED_TABLE | &SqlState::UNDEFINED_FUNCTION) => {
            Error::Config(format!(
                "Freshline is not installed in this database ({cause}): run `freshline install`"
            ))
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Error::Config(format!(
            "{cause}: as the role that installed Freshline, run SELECT freshline.grant_to('ROLE') for this role, \
             or freshline.share_with('ROLE') if it is to install triggers on its own tables"
        )),
        // A standby cannot even plan a read of the unlogged tables.
        Some(&SqlState::READ_ONLY_SQL_TRANSACTION | &SqlState::FEATURE_NOT_SUPPORTED) => {
            Error::Unavailable(format!(
                "source.url must lead to the writable primary, and this server is a standby or read-only ({cause})"
            ))
        }
        _ => unavailable(&error),
    }
}

/// The server's objection to SQL that a user wrote, with its hint.
pub(crate) fn complaint(error: &tokio_postgres::Error) -> String {
    match error.as_db_error().map(|server| (server.message(), server.hint())) {
        Some((message, Some(hint))) => format!("{message}. {hint}"),
        Some((message, None)) => message.to_owned(),
        None => describe(error),
    }
}

pub(crate) fn database_in_flux() -> Error {
    Error::Unavailable("the database is being restored, restarted or migrated".into())
}

/// For a statement that failed for one key. No SQLSTATE says that a parameter could not be parsed, but the server
/// then names the parameter, such as `$1`, in the context of the error.
pub(crate) fn for_key(error: &tokio_postgres::Error) -> Error {
    let cause = describe(error);
    if error.as_db_error().and_then(|it| it.where_()).is_some_and(|context| context.contains(" $")) {
        Error::Input(format!("the database does not accept the key: {cause}"))
    } else {
        Error::load(format!("the query failed for this key: {cause}"))
    }
}
