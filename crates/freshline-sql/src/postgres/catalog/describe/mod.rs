//! Asks PostgreSQL what a statement reads and calls.
//!
//! The statement becomes the body of a temporary function, in a transaction that is rolled back. The server
//! stores that body as a parse tree with every name resolved, and can write it out again without ambiguity.
//!
//! The locks of one statement are given up before the next, and each is waited for only briefly. So a node
//! never holds one table for long while it waits for another, which could deadlock a migration.

mod objects;
mod parsing;
mod policies;
mod purity;
mod resolve;
mod routine;
mod shapes;
mod tree;

use std::sync::Arc;

use freshline_core::backend::is_reserved_setting;
use freshline_core::{Error, Identity, Result, ResultColumn, limits};
use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};

use self::objects::{Objects, Wanted};
use self::parsing::{ParsedBody, SearchPath};
use super::premises::read_premises;
use super::types::Types;
use crate::catalog::{Dialect, clock_words, quote};
use crate::postgres::connection::{
    Borrowed, LocalSettings, Pool, Transaction, database_in_flux, errors, is_custom, parameter_type, schemas,
};
use crate::query::{
    Access, ColumnSet, Description, Descriptions, Inquiry, Parameter, Premise, Premises, SESSION_USER, Usage,
    analysis, bad_parameter, changing, not_a_select, refused,
};

/// How many of the clock's words in one statement are each tried by themselves.
const CLOCK_WORDS: usize = 64;
/// How often a statement is described, until its premises are the same before and after.
const ROUNDS: usize = 4;

/// Describes each statement. One that is refused, or whose table is locked, has an error of its own.
pub(crate) async fn describe(
    pool: &Arc<Pool>,
    statements: &[Inquiry],
    types: &Types,
) -> Result<Descriptions> {
    let mut descriptions = Descriptions::new();
    if statements.is_empty() {
        return Ok(descriptions);
    }
    let connection = pool.take().await?;
    if connection.begin(Transaction::Write).await.is_err() {
        // A standby cannot make the function, but it can still name the relations.
        connection.run("ROLLBACK").await?;
        connection.begin(Transaction::Snapshot).await?;
    }
    connection.run("SET LOCAL lock_timeout = '50ms'; SET LOCAL jit = off; SAVEPOINT unlocked").await?;
    let (objects, parser) = Default::default();
    let mut describer =
        Describer { connection: &connection, types, objects, parser, has_looked_up_types: false };
    for inquiry in statements {
        if !descriptions.contains_key(inquiry) {
            describer.undo().await?;
            descriptions.insert(inquiry.clone(), describer.describe(inquiry).await);
        }
    }
    if describer.has_looked_up_types && !connection.is_direct() {
        // The driver's statements must not stay in a pooled session. A pooler discards a session whose client
        // leaves in mid-transaction, so the connection is closed without a ROLLBACK.
        connection.close();
        return Ok(descriptions);
    }
    connection.client().clear_type_cache();
    let ended = connection.run("ROLLBACK").await;
    connection.end(ended).map(|()| descriptions)
}

/// An identity, with the node's own role and search path where it names none.
struct Standpoint<'a> {
    identity: &'a Identity,
    role: String,
    schemas: Vec<String>,
}

impl<'a> Standpoint<'a> {
    fn new(identity: &'a Identity, connection: &Borrowed) -> Self {
        let role = identity.role().unwrap_or(connection.session().role());
        let path = identity.settings().get("search_path").map(|path| schemas(path, role));
        Self {
            identity,
            role: role.to_owned(),
            schemas: path.unwrap_or_else(|| connection.session().schemas().to_vec()),
        }
    }

    fn premises(&self) -> impl Iterator<Item = Premise> {
        self.schemas.iter().cloned().map(Premise::Schema).chain([Premise::Role(self.role.clone())])
    }
}

/// Gives a description what its premises were found to be.
fn with_premises(mut description: Description, premises: Premises) -> Description {
    let has_default = |name: &&String| {
        *name == SESSION_USER || premises.get(&Premise::Default((*name).clone())) != Some(&0)
    };
    description.settings.with_default =
        description.settings.names.iter().filter(has_default).cloned().collect();
    Description { premises, ..description }
}

struct Describer<'a> {
    connection: &'a Borrowed,
    types: &'a Types,
    objects: Objects,
    /// As whom the statement at hand is parsed, if it has an identity.
    parser: Option<Identity>,
    /// To look up a type that is not built in, the driver prepares statements that it never closes.
    has_looked_up_types: bool,
}

impl Describer<'_> {
    /// Gives up all locks, and undoes what the last statement did, even if that failed.
    async fn undo(&self) -> Result<()> {
        self.connection.run("ROLLBACK TO unlocked").await
    }

    /// The same, and sets up for parsing the statement at hand.
    async fn start_afresh(&self) -> Result<()> {
        self.undo().await?;
        let Some(parser) = &self.parser else { return Ok(()) };
        let settings = LocalSettings::of(parser, self.connection.session());
        settings.apply(self.connection).await.map(drop).map_err(|error| objection(&error))
    }

    /// Describes a statement, and reads its premises. Those must be known not to have changed meanwhile, or else a
    /// plan for the old roles could be taken for one that fits the new ones.
    async fn describe(&mut self, inquiry: &Inquiry) -> Result<Description> {
        let standpoint = inquiry.identity.as_ref().map(|identity| Standpoint::new(identity, self.connection));
        let expected: Vec<_> = standpoint.iter().flat_map(Standpoint::premises).collect();
        let mut before = read_premises(self.connection, expected.iter()).await?;
        for _ in 0..ROUNDS {
            let mut description = match &standpoint {
                Some(standpoint) => self.describe_as(inquiry, standpoint).await?,
                None => {
                    self.parser = None;
                    self.describe_once(inquiry, None, Description::default()).await?
                }
            };
            description.premises.extend(expected.iter().map(|premise| (premise.clone(), 0)));
            if description.premises.is_empty() {
                return Ok(description);
            }
            self.undo().await?;
            let after = read_premises(self.connection, description.premises.keys()).await?;
            let has_held = |(premise, found): (&Premise, &i64)| match premise {
                // If the rival had existed when the statement was parsed, the statement would be reading that.
                Premise::Rival { .. } if *found == 0 => true,
                Premise::Default(_) => true,
                _ => before.get(premise) == Some(found),
            };
            if after.iter().all(has_held) {
                return Ok(with_premises(description, after));
            }
            // What was looked up may be outdated too.
            (before, self.objects) = (after, Objects::default());
        }
        Err(database_in_flux())
    }

    /// Parses the statement as the first role that is able to, among those to which its names mean the same.
    async fn describe_as(&mut self, inquiry: &Inquiry, standpoint: &Standpoint<'_>) -> Result<Description> {
        let Standpoint { identity, role, schemas } = standpoint;
        let mut candidates = vec![self.connection.session().role().to_owned(), role.clone()];
        candidates.dedup();
        let path = SearchPath::resolve(self.connection, schemas, role, &candidates).await?;
        let access = Access {
            role: role.clone(),
            search_path: path.schemas.clone(),
            can_assume: path.parsers.contains(role),
        };
        let written = path.schemas.iter().map(|schema| quote(schema)).collect::<Vec<_>>().join(",");
        // Only built-in settings can decide how a statement is parsed.
        let settings =
            identity.settings().iter().filter(|(name, _)| !is_custom(name) && !is_reserved_setting(name));
        let mut outcome = Err(path.closed());
        for parser in &path.parsers {
            let parser =
                settings.clone().fold(Identity::of_role(parser), |all, (name, value)| all.with(name, value));
            self.parser = Some(parser.with("search_path", &written));
            self.start_afresh().await?;
            let begun = Description { access: Some(access.clone()), ..Description::default() };
            outcome = self.describe_once(inquiry, Some(&path), begun).await;
            if !matches!(outcome, Err(Error::Config(_)) | Ok(Description { unresolved: Some(_), .. })) {
                break;
            }
        }
        outcome
    }

    async fn describe_once(
        &mut self,
        inquiry: &Inquiry,
        path: Option<&SearchPath>,
        begun: Description,
    ) -> Result<Description> {
        let sql = &inquiry.sql;
        // The server parses the text alone first, which proves that it is one whole statement.
        let statement = self.prepare(sql, inquiry).await.map_err(|error| objection(&error))?;
        if statement.params().len() > limits::KEY_PARTS {
            return Err(bad_parameter(&format!("${}", statement.params().len())));
        }
        // Only a SELECT that writes nothing can stand in parentheses.
        self.prepare(&format!("SELECT FROM (\n{sql}\n) found"), inquiry)
            .await
            .map_err(|error| if errors::is_transient(&error) { objection(&error) } else { not_a_select() })?;
        let parameter = |of: &Type| {
            let element = if let Kind::Array(element) = of.kind() { Some(element.oid()) } else { None };
            Some(Parameter {
                type_name: self.types.name(of),
                type_oid: of.oid(),
                spelling: self.types.spelling(of.oid()),
                element: element.map(|oid| self.types.spelling(oid)),
            })
        };
        let columns = statement.columns().iter().map(|it| ResultColumn::new(it.name(), it.type_().oid()));
        let mut description = Description {
            parameters: statement.params().iter().map(parameter).collect(),
            columns: columns.collect(),
            ..begun
        };
        match self.store_as_function(sql, &statement).await {
            Ok(stored) => {
                description.outline = stored.outline();
                let objects = &mut self.objects;
                let found =
                    resolve::resolve(self.connection, objects, inquiry, path, stored.tree, &mut description)
                        .await?;
                if found.has_time_literal && description.obstacle.is_none() {
                    description.obstacle = self.clock_literal(inquiry).await?;
                }
            }
            Err(error) if errors::is_transient(&error) => return Err(objection(&error)),
            Err(error) => {
                description.unresolved = Some(unresolved(&error));
                self.describe_by_locks(inquiry, &mut description).await?;
            }
        }
        Ok(description)
    }

    /// Prepares `sql`, which has the parameters of the inquiry's statement.
    async fn prepare(&mut self, sql: &str, inquiry: &Inquiry) -> Result<Statement, tokio_postgres::Error> {
        let unused = &inquiry.unused_parameters;
        let declared =
            (0..unused.last().map_or(0, |last| last + 1)).map(|index| parameter_type(index, unused));
        let statement = self.connection.client().prepare_typed(sql, &Vec::from_iter(declared)).await?;
        let mut types = statement.columns().iter().map(|it| it.type_()).chain(statement.params());
        self.has_looked_up_types |= types.any(|it| Type::from_oid(it.oid()).is_none());
        Ok(statement)
    }

    /// Leaves the transaction with the node's own role, which reads the catalog from here on.
    async fn store_as_function(
        &self,
        sql: &str,
        statement: &Statement,
    ) -> Result<ParsedBody, tokio_postgres::Error> {
        let types =
            statement.params().iter().map(|it| format!("{}.{}", quote(it.schema()), quote(it.name())));
        let stored = ParsedBody::new(self.connection, "freshline_query", &Vec::from_iter(types), sql).await?;
        if self.parser.is_some() {
            let own_role = LocalSettings::default().with("role", self.connection.session().role());
            own_role.apply(self.connection).await?;
        }
        Ok(stored)
    }

    /// Finds a literal such as `'today'`, which the tree holds as the date that it stood for.
    ///
    /// Each such word is replaced with nonsense in turn. If the server then complains of an invalid time, the word
    /// was being read as a time.
    async fn clock_literal(&mut self, inquiry: &Inquiry) -> Result<Option<Error>> {
        let sql = &inquiry.sql;
        for (index, place) in clock_words(sql).enumerate() {
            let mut spoiled = sql.to_owned();
            spoiled.replace_range(place.clone(), "no_time");
            self.start_afresh().await?;
            let is_time = match self.prepare(&spoiled, inquiry).await {
                Err(error) if errors::is_transient(&error) => return Err(objection(&error)),
                Err(error) => error.code() == Some(&SqlState::INVALID_DATETIME_FORMAT),
                Ok(_) => false,
            };
            if is_time || index == CLOCK_WORDS {
                return Ok(Some(changing(&format!("the time '{}'", &sql[place]))));
            }
        }
        Ok(None)
    }

    /// Describes a statement for a role that may only SELECT. That names the relations, and nothing in them.
    async fn describe_by_locks(&mut self, inquiry: &Inquiry, description: &mut Description) -> Result<()> {
        let sql = &inquiry.sql;
        self.start_afresh().await?;
        let statement = self.prepare(sql, inquiry).await.map_err(|error| objection(&error))?;
        self.connection.run("SET LOCAL search_path = ''").await?;
        let (relations, locks_rows_too): (_, bool) =
            self.connection.json(include_str!("locked.sql"), &[]).await?;
        if locks_rows_too {
            return Err(resolve::locks_rows());
        }
        let mut wanted = Wanted::default();
        wanted.relations = relations;
        wanted.types = column_types(&statement).into_iter().collect();
        self.objects.fetch(self.connection, &wanted).await?;
        let relations = wanted.relations.iter().map(|id| self.objects.relation(*id));
        let relations = relations.collect::<Result<Vec<_>>>()?;
        let has_views = relations.iter().any(|relation| relation.definition.is_some());
        let usage = Usage {
            direct: Some(ColumnSet::All),
            through_views: has_views.then_some(ColumnSet::All),
            ..Usage::default()
        };
        description.relations = relations.iter().map(|it| (it.tag_name(), usage.clone())).collect();
        let shape = |of: &Type| shapes::of_type(of.oid(), &self.objects);
        description.shapes = statement.columns().iter().map(|it| shape(it.type_())).collect();
        let ids = statement.params().iter().map(Type::oid).chain(wanted.types).chain(wanted.relations);
        description.revision = ids.fold(0, |hash, id| hash.rotate_left(13) ^ u64::from(id));
        if let Some(restated) = analysis::restate(Dialect::Postgres, sql) {
            self.start_afresh().await?;
            let agrees = |it: Statement| {
                it.params() == statement.params() && column_types(&it) == column_types(&statement)
            };
            description.outline =
                self.prepare(&restated, inquiry).await.is_ok_and(agrees).then_some(restated);
        }
        Ok(())
    }
}

fn column_types(statement: &Statement) -> Vec<u32> {
    statement.columns().iter().map(|it| it.type_().oid()).collect()
}

/// The server's reason for not preparing a statement.
fn objection(error: &tokio_postgres::Error) -> Error {
    if errors::is_transient(error) { errors::unavailable(error) } else { refused(&errors::complaint(error)) }
}

/// Why the temporary function could not be made, with the fix.
fn unresolved(error: &tokio_postgres::Error) -> Error {
    Error::Config(format!(
        "Freshline asks PostgreSQL what the query reads by making a temporary function, and that was refused \
         ({}): run GRANT TEMPORARY ON DATABASE … TO the role in source.url, or set freshness = \"ttl\"",
        errors::describe(error)
    ))
}
