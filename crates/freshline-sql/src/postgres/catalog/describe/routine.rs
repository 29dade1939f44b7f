//! Finds out what a function that is written in SQL will run.

use freshline_core::{Error, Result};
use serde::Deserialize;

use super::objects::{Function, dropped};
use super::parsing::{ParsedBody, SearchPath};
use crate::catalog::quote;
use crate::postgres::connection::{Connection, errors};
use crate::query::Routine;

/// What the catalog says of one function.
#[derive(Deserialize)]
pub(super) struct Definition {
    pub(super) schema: String,
    parameters: Vec<Parameter>,
    /// The parse trees of its parameters' defaults.
    pub(super) defaults: Option<String>,
    result_type: String,
    is_strict: bool,
    /// Its owner, if it is SECURITY DEFINER.
    pub(super) definer: Option<String>,
    /// Its SET clauses, each as `name=value`.
    settings: Vec<String>,
    /// A body in quotes, which the server parses anew at each call.
    pub(super) text: String,
    /// A body that the server parsed when the function was created.
    pub(super) stored: Option<ParsedBody>,
    is_callable: bool,
    may_cast_by_function: bool,
}

#[derive(Deserialize)]
struct Parameter {
    name: Option<String>,
    type_name: String,
}

impl Definition {
    /// `key_role` is the role that key queries run as.
    pub(super) async fn read(connection: &Connection, id: u32, key_role: &str) -> Result<Self> {
        let found = connection
            .look_up::<Option<Self>>(include_str!("routine.sql"), &[&i64::from(id), &key_role])
            .await?;
        found.ok_or_else(dropped)
    }

    /// The search path that it sets for itself, as written.
    pub(super) fn search_path(&self) -> Option<&str> {
        self.settings.iter().find_map(|setting| setting.strip_prefix("search_path="))
    }

    /// Says why its body does not tell all that it does.
    pub(super) fn check(&self) -> Result<()> {
        let mut names = self.settings.iter().filter_map(|setting| setting.split('=').next());
        if let Some(name) = names.find(|name| !matches!(*name, "search_path" | "row_security")) {
            Err(Error::Config(format!("it sets {name} while it runs: remove that SET clause")))
        } else if self.definer.is_some() && self.stored.is_none() && self.search_path().is_none() {
            Err(Error::Config(
                "it is SECURITY DEFINER, and its caller decides what its names mean: add SET search_path to it".into(),
            ))
        } else if self.may_cast_by_function {
            Err(Error::Config(
                "its result may go through a cast that is not built in: write out its SQL".into(),
            ))
        } else {
            Ok(())
        }
    }

    /// Parses a body in quotes as a call under `path` would. A refusal is [`Error::Config`].
    pub(super) async fn parse(
        &self,
        connection: &Connection,
        name: &str,
        path: &SearchPath,
    ) -> Result<ParsedBody> {
        let parameter = |it: &Parameter| {
            format!("{} {}", it.name.as_deref().map(quote).unwrap_or_default(), it.type_name)
        };
        let parameters: Vec<_> = self.parameters.iter().map(parameter).collect();
        let mut refusal = path.closed();
        for parser in &path.parsers {
            connection.run("SAVEPOINT routine").await?;
            let stored = async {
                path.settings_for(parser).apply(connection).await?;
                ParsedBody::new(connection, name, &parameters, &self.text).await
            };
            let stored = stored.await;
            connection.run("ROLLBACK TO routine; RELEASE routine").await?;
            refusal = match stored {
                Ok(stored) => return Ok(stored),
                Err(error) if errors::is_transient(&error) => return Err(errors::unavailable(&error)),
                Err(error) => Error::Config(format!(
                    "PostgreSQL cannot parse its body ahead of a call ({}): GRANT what is missing to the role in \
                     source.url, or write out its SQL",
                    errors::describe(&error)
                )),
            };
        }
        Err(refusal)
    }

    /// What the analysis needs to know of it.
    pub(super) fn routine(&self, function: &Function, stored: &ParsedBody) -> Routine {
        Routine {
            body: stored.outline(),
            parameters: self.parameters.iter().map(|it| it.name.clone()).collect(),
            result_type: self.result_type.clone(),
            gives_rows: function.gives_rows,
            is_strict: self.is_strict,
            definer: self.definer.clone(),
            sets_search_path: self.search_path().is_some(),
            is_open_to_keys: self.is_callable,
        }
    }
}
