//! Runs statements that no configuration names.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use freshline_core::backend::{Answered, Dependency, Execution, Format, Param};
use freshline_core::{Error, Identity, Part, Parts, Result, ResultColumn};
use futures_util::{FutureExt, TryFutureExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};

use super::batch::{Batch, Gives, Identities, Output, RETRY_PAUSE, Step};
use super::prepared::{QueryRunner, as_json};
use super::{encoding, reply_keys};
use crate::catalog::{Spelling, quote};
use crate::postgres::catalog::PostgresInspector;
use crate::postgres::connection::{Borrowed, LocalSettings, Pool, Transaction, errors, pipeline};
use crate::query::{BatchSize, KeyFetching, Keys, Parameter, Plan, Shape};
use crate::statements::{Executor, PlannedRun, answered, not_cacheable, rows_of};

/// A statement with no plan may call a function that sets a custom setting, which its session would read as empty
/// ever after. Sessions that have run one are marked with this setting, so that no planned load is given them.
const UNPLANNED: &str = "unplanned.statement";

pub(super) struct PostgresExecutor {
    runner: QueryRunner,
    loads: Arc<Pool>,
    inspector: Arc<PostgresInspector>,
}

/// What the server says of a statement's parameters and columns.
struct Signature {
    parameters: Vec<Parameter>,
    /// It only serves to write the rows.
    plan: Plan,
    /// To look up a type that is not built in, the driver prepares statements that it never closes.
    has_custom_types: bool,
}

impl PostgresExecutor {
    pub(super) fn new(runner: QueryRunner, loads: Arc<Pool>, inspector: Arc<PostgresInspector>) -> Self {
        Self { runner, loads, inspector }
    }
}

#[async_trait]
impl Executor for PostgresExecutor {
    fn type_name(&self, oid: u32) -> Option<String> {
        let built_in = Type::from_oid(oid).map(|it| format!("pg_catalog.{}", quote(it.name())));
        built_in.or_else(|| self.inspector.type_name(oid))
    }

    async fn run(&self, execution: &Execution) -> Result<Bytes> {
        let marked = execution.identity.clone().with(UNPLANNED, "");
        let mut connection = self.loads.take_for(&marked).await?;
        if !connection.is_direct() && execution.split.text.to_ascii_lowercase().contains("advisory_lock") {
            let why = "the statement takes a lock that would stay in a pooled session: use a connection of your own";
            return connection.end(Err(Error::Input(why.into())));
        }
        let signature = match Signature::ask(&connection, execution).await {
            Ok(signature) => signature,
            Err(error) => return connection.end(Err(objection(&error))),
        };
        if signature.has_spoiled_session(&connection) {
            // A pooler discards a session whose client leaves in mid-transaction.
            connection.close();
            connection = self.loads.take_for(&marked).await?;
        }
        connection.client().clear_type_cache();
        let rows = signature.run(&connection, execution).await;
        connection.end(rows)
    }

    async fn load(&self, run: PlannedRun<'_>, already: Option<Bytes>) -> Result<Answered> {
        let (plan, identity) = (&*run.plan, &run.execution.identity);
        let key = parts(&run.params(run.execution)?, &plan.parameters)?;
        run.check_covered(&key)?;
        // Only a plan knows the fields of a record, and only its sessions have no setting left from other statements.
        let is_alike =
            plan.settings().is_empty() && !plan.shapes.iter().any(|it| matches!(it, Shape::Row(_)));
        match already.filter(|_| is_alike && !plan.learns()) {
            Some(bytes) => {
                Ok(Answered { bytes, dependencies: plan.dependencies(&key, identity, &Keys::default()) })
            }
            None => answered(&plan.result_columns, self.runner.load_as(run.planned, key, identity).await?),
        }
    }

    async fn dependencies(
        &self,
        run: PlannedRun<'_>,
        reply: &Bytes,
        formats: &[Format],
    ) -> Result<Vec<Dependency>> {
        let (plan, identity) = (&*run.plan, &run.execution.identity);
        let params = run.params(run.execution)?;
        let known: Vec<_> =
            params.iter().zip(&plan.parameters).map(|(it, of)| encoding::part(it, of)).collect();
        // A NULL has no tag, so whatever is compared with a value that cannot be read stays a whole table.
        let key: Parts = known.iter().map(|part| part.clone().unwrap_or(Part::NULL)).collect();
        run.check_covered(&key)?;
        let mut keys = reply_keys::returned(plan, reply, formats).ok_or_else(not_cacheable)?;
        if plan.learns() && plan.keys.selected().next().is_some() && known.iter().all(Option::is_some) {
            let asking = plan.identity_for_keys(identity);
            let selecting = async {
                let connection = self.loads.take_for(&asking).await.ok()?;
                let selected = reply_keys::select(&connection, plan, &key, &asking, &mut keys).await;
                connection.end(selected).err()
            };
            let may_pass = |error: &_| errors::is_transient(error) || errors::is_about_data(error);
            if !tokio::time::timeout(KeyFetching::MOST_PATIENCE, selecting)
                .await
                .is_ok_and(|error| error.as_ref().is_none_or(may_pass))
            {
                plan.key_fetching.pause();
            }
        }
        Ok(plan.dependencies(&key, identity, &keys))
    }
}

impl Signature {
    /// Like a [`Batch`], this waits for a locked table until the caller gives up, and holds no lock for long.
    async fn ask(connection: &Borrowed, execution: &Execution) -> Result<Self, tokio_postgres::Error> {
        loop {
            match Self::ask_once(connection, &execution.split.text, &execution.identity).await {
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {}
                done => return done,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn ask_once(
        connection: &Borrowed,
        sql: &str,
        identity: &Identity,
    ) -> Result<Self, tokio_postgres::Error> {
        let mut requests = vec![
            connection.beginning(Transaction::Load).map_ok(|_| None).boxed(),
            LocalSettings::of(identity, connection.session()).apply(connection).map_ok(|_| None).boxed(),
            connection.client().prepare(sql).map_ok(|statement| Some(Self::of(&statement))).boxed(),
        ];
        // Behind a pooler the statement must be closed within its transaction, so the ROLLBACK cannot be sent with it.
        requests
            .extend(connection.is_direct().then(|| connection.command("ROLLBACK").map_ok(|_| None).boxed()));
        let answers = pipeline(requests).await.into_iter().collect::<Result<Vec<_>, _>>();
        let signature = answers.map(|all| all.into_iter().flatten().next().expect("the prepare gives one"));
        if !connection.is_direct() && !signature.as_ref().is_ok_and(|it| it.has_custom_types) {
            connection.command("ROLLBACK").await?;
        }
        signature
    }

    /// Whether asking for it has left something in a session that other clients will get.
    fn has_spoiled_session(&self, connection: &Borrowed) -> bool {
        self.has_custom_types && !connection.is_direct()
    }

    fn of(statement: &tokio_postgres::Statement) -> Self {
        let spelling = |of: &Type| if shape(of) == Shape::Bytes { Spelling::Bytes } else { Spelling::Other };
        let parameter = |of: &Type| {
            let element =
                if let Kind::Array(element) = base(of).kind() { Some(spelling(element)) } else { None };
            Parameter { type_name: of.name().into(), type_oid: of.oid(), spelling: spelling(of), element }
        };
        let columns = statement.columns();
        let mut types = columns.iter().map(|it| it.type_()).chain(statement.params());
        Self {
            parameters: statement.params().iter().map(parameter).collect(),
            has_custom_types: types.any(|it| Type::from_oid(it.oid()).is_none()),
            plan: Plan::for_rows(
                columns.iter().map(|it| ResultColumn::new(it.name(), it.type_().oid())).collect(),
                columns.iter().map(|it| shape(it.type_())).collect(),
            ),
        }
    }

    /// Runs the statement in a transaction that can write nothing, and is rolled back.
    async fn run(
        &self,
        connection: &Borrowed,
        Execution { split, params, identity }: &Execution,
    ) -> Result<Bytes> {
        let keys = [parts(params, &self.parameters)?];
        let mut steps = vec![as_json(&self.plan, &split.text, &self.parameters, self.plan.rows)];
        // An advisory lock outlasts a rollback. A pooled session may hold another client's, so it is left alone.
        if connection.is_direct() {
            let sql = "SELECT pg_catalog.pg_advisory_unlock_all()".into();
            steps.push(Step { sql, parameters: 0, gives: Gives::Rows });
        }
        let identities = Some(Identities { each: std::slice::from_ref(identity), unused_parameters: &[] });
        let size = BatchSize::default();
        let batch =
            Batch { opening: None, steps: &steps, keys: &keys, identities, size: &size, is_prepared: false };
        let outputs = batch.run(connection).await.and_then(|mut output| output.outputs.swap_remove(0));
        match outputs.map_err(|error| objection(&error))?.swap_remove(0) {
            Output::Written(writer) => {
                rows_of(&self.plan.result_columns, writer?.finish(&keys[0], identity, None).row)
            }
            Output::Rows(_) => Err(errors::database_in_flux()),
        }
    }
}

/// Each value as the text that PostgreSQL parses.
fn parts(params: &[Param], parameters: &[Parameter]) -> Result<Parts> {
    let part = |(index, (param, parameter)): (usize, (&Param, &Parameter))| {
        encoding::part(param, parameter).ok_or_else(|| {
            Error::Input(format!(
                "${} cannot be sent as {}: pass a value of that type",
                index + 1,
                parameter.type_name
            ))
        })
    };
    params.iter().zip(parameters).enumerate().map(part).collect()
}

fn base(of: &Type) -> &Type {
    if let Kind::Domain(inner) = of.kind() { base(inner) } else { of }
}

fn shape(of: &Type) -> Shape {
    match base(of).kind() {
        Kind::Array(element) => shape(element),
        Kind::Composite(fields) => Shape::Row(fields.iter().map(|field| shape(field.type_())).collect()),
        _ if *base(of) == Type::NUMERIC => Shape::Decimal,
        _ if *base(of) == Type::BYTEA => Shape::Bytes,
        _ => Shape::Plain,
    }
}

fn objection(error: &tokio_postgres::Error) -> Error {
    if errors::is_transient(error) {
        errors::unavailable(error)
    } else {
        Error::Input(format!("the database refuses the statement: {}", errors::describe(error)))
    }
}
