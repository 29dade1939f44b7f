//! Sorts the client's errors by whether retrying can help. Nothing else reads their messages.

use std::io;

use freshline_core::Error;
use redis::{ErrorKind, RedisError};

/// What Redis reports under its general code `ERR`, so that only the text tells which it is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    UnknownCommand,
    UnknownDatabase,
    TooManyClients,
    /// A permission that is missing inside a script.
    ScriptPermission,
}

impl Refusal {
    pub(crate) fn of(error: &RedisError) -> Option<Self> {
        let texts = [
            ("unknown command", Self::UnknownCommand),
            ("DB index", Self::UnknownDatabase),
            ("max number of clients", Self::TooManyClients),
            ("NOPERM", Self::ScriptPermission),
        ];
        let message = message(error);
        texts.into_iter().find(|(text, _)| message.contains(text)).map(|(_, refusal)| refusal)
    }
}

pub(crate) fn explain(error: RedisError) -> Error {
    let text = message(&error);
    let fix = match (tls_error(&error), Refusal::of(&error), error.kind()) {
        _ if error.code() == Some("NOAUTH") => {
            "it asks for a password: write :password@host, or for a Sentinel ?sentinel_password=".into()
        }
        (Some(rustls::Error::InvalidCertificate(_)), ..) => {
            format!("{text}: check the host name, and name a private authority with ?ca=FILE")
        }
        (Some(rustls::Error::AlertReceived(_)), ..) => {
            format!("{text}: if it asks for a client certificate, add ?cert=FILE&key=FILE")
        }
        (_, Some(Refusal::TooManyClients), _) => return Error::Unavailable(text),
        (.., ErrorKind::AuthenticationFailed) => {
            "it refused the user name or password: correct them in the URL".into()
        }
        (_, Some(_), _) | (.., ErrorKind::InvalidClientConfig) => text,
        // Freshline's own scripts refuse with the code `FRESHLINE`.
        _ if matches!(error.code(), Some("NOPERM" | "FRESHLINE")) => text,
        _ => return Error::Unavailable(text),
    };
    Error::Config(fix)
}

/// The error's text, without the arguments that Redis quotes when it does not know a command.
fn message(error: &RedisError) -> String {
    error.to_string().split(", with args").next().unwrap_or_default().to_owned()
}

fn tls_error(error: &RedisError) -> Option<&rustls::Error> {
    // The client keeps the cause in an `Arc`, and gives that as the source.
    let cause = std::error::Error::source(error)?
        .downcast_ref::<std::sync::Arc<dyn std::error::Error + Send + Sync>>()?;
    cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}
