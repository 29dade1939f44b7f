//! Runs a few statements for each of many keys, all in one round trip.

use std::time::Duration;

use bytes::BytesMut;
use freshline_core::{BoxError, Part, Parts};
use futures_util::{FutureExt, TryFutureExt, TryStreamExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Error, Row, Statement};

use super::connection::{Request, pipeline};
use super::pool::{Borrowed, Transaction};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// A statement that takes the first `parameters` parts of a key.
pub(super) struct Step {
    pub(super) sql: String,
    pub(super) parameters: usize,
}

/// The rows of each step for one key.
pub(super) type Answer = Result<Vec<Vec<Row>>, Error>;

/// Gives an answer for each key, and before that the rows of `opening`, which no answer is older than.
///
/// It waits for a locked table until the caller gives up, but lets go of its own locks at each `lock_timeout`.
/// Otherwise it could deadlock with a migration that locks two of its tables in another order.
pub(super) async fn run(
    connection: &Borrowed,
    opening: Option<&str>,
    steps: &[Step],
    keys: &[Parts],
) -> Result<(Vec<Row>, Vec<Answer>), Error> {
    loop {
        match attempt(connection, opening, steps, keys).await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {}
            Ok((_, answers)) if any_failed(&answers, &SqlState::LOCK_NOT_AVAILABLE) => {}
            done => return done,
        }
        // A query that says NOWAIT would otherwise spin.
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn attempt(
    connection: &Borrowed,
    opening: Option<&str>,
    steps: &[Step],
    keys: &[Parts],
) -> Result<(Vec<Row>, Vec<Answer>), Error> {
    let mut statements = Vec::new();
    for step in steps {
        statements.push(connection.statement(&step.sql, std::iter::empty()).await?);
    }
    let batch = Batch { connection, opening, steps, statements, keys };
    let (opened, answers) = batch.send(false).await?;
    // In a transaction, one key's error fails all later keys. That is rare, so only then is each shielded.
    if any_failed(&answers, &SqlState::IN_FAILED_SQL_TRANSACTION)
        && !any_failed(&answers, &SqlState::LOCK_NOT_AVAILABLE)
    {
        return batch.send(true).await;
    }
    Ok((opened, answers))
}

fn any_failed(answers: &[Answer], state: &SqlState) -> bool {
    answers.iter().any(|answer| answer.as_ref().is_err_and(|error| error.code() == Some(state)))
}

struct Batch<'a> {
    connection: &'a Borrowed,
    opening: Option<&'a str>,
    steps: &'a [Step],
    /// One for each step, unless the connection goes through a pooler.
    statements: Vec<Option<Statement>>,
    keys: &'a [Parts],
}

impl Batch<'_> {
    async fn send(&self, shielded: bool) -> Result<(Vec<Row>, Vec<Answer>), Error> {
        let (connection, direct) = (self.connection, self.connection.direct);
        let mut requests = Vec::new();
        requests.extend((!direct).then(|| connection.beginning(Transaction::Load)));
        requests.extend((!direct && shielded).then(|| connection.command("SAVEPOINT key")));
        requests.extend(self.opening.map(|sql| connection.client.query_typed(sql, &[]).boxed()));
        let leading = requests.len();
        for key in self.keys {
            requests.extend(
                self.steps.iter().zip(&self.statements).map(|(step, it)| self.request(step, it, key)),
            );
            requests.extend(shielded.then(|| connection.command("ROLLBACK TO key")));
        }
        requests.extend((!direct).then(|| connection.command("ROLLBACK")));

        let mut results = pipeline(requests).await.into_iter();
        let mut next =
            |count| results.by_ref().take(count).collect::<Vec<_>>().into_iter().collect::<Answer>();
        let opened = next(leading)?.pop().unwrap_or_default();
        let answers = self.keys.iter().map(|_| next(self.steps.len() + usize::from(shielded))).collect();
        next(1)?;
        Ok((opened, answers))
    }

    fn request<'a>(
        &'a self,
        step: &'a Step,
        statement: &'a Option<Statement>,
        key: &'a Parts,
    ) -> Request<'a> {
        let (client, parts) = (&self.connection.client, &key[..step.parameters.min(key.len())]);
        let texts: Vec<_> = parts.iter().map(Text).collect();
        match statement {
            Some(statement) => client.query_raw(statement, texts).and_then(TryStreamExt::try_collect).boxed(),
            None => {
                let untyped: Vec<_> = texts.into_iter().map(|text| (text, Type::UNKNOWN)).collect();
                client.query_typed_raw(&step.sql, untyped).and_then(TryStreamExt::try_collect).boxed()
            }
        }
    }
}

/// A part of a key, which the server parses as whatever type its parameter has.
#[derive(Debug)]
struct Text<'a>(&'a Part);

impl ToSql for Text<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let Some(text) = self.0.text() else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
