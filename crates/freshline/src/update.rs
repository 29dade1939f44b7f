//! The conditional update: of two editors who read one version of a row, one wins and the other is told.

use std::fmt;

use freshline_sql::quote;
use sqlx::{Arguments, AssertSqlSafe, Database, Encode, Executor, IntoArguments, Type};

use crate::WriteError;
use crate::example::example;

/// An `UPDATE` of one row that only applies while the row still has the version that the editor read.
///
/// Names are given as the database stores them, and are quoted here. Values are bound as parameters.
///
#[doc = example!(node)]
/// use freshline::{Update, WriteError};
///
/// match Update::row("notes", "id", 7).set("title", "Plans").if_version("version", 3, &pool).await {
///     Ok(version) => assert_eq!(version, 4),
///     Err(WriteError::Conflict) => println!("someone else saved first: read the note again"),
///     Err(other) => return Err(other.into()),
/// }
/// # Ok(()) }
/// ```
#[must_use = "nothing is written until `if_version` is awaited"]
pub struct Update<DB: Database> {
    table: String,
    assignments: Vec<String>,
    conditions: Vec<String>,
    /// The first value that could not be encoded takes their place.
    arguments: Result<DB::Arguments, sqlx::Error>,
}

impl<DB: Database> Update<DB> {
    /// The row of `table` whose unique `column` has `value`.
    pub fn row<'q>(table: &str, column: &str, value: impl Encode<'q, DB> + Type<DB>) -> Self {
        let (assignments, conditions, arguments) = (Vec::new(), Vec::new(), Ok(Default::default()));
        Self { table: quote(table), assignments, conditions, arguments }.and(column, value)
    }

    /// Looks for the table in `schema`, and not along the search path.
    pub fn in_schema(self, schema: &str) -> Self {
        Self { table: format!("{}.{}", quote(schema), self.table), ..self }
    }

    /// Adds a further column of the row's key.
    pub fn and<'q>(mut self, column: &str, value: impl Encode<'q, DB> + Type<DB>) -> Self {
        // Qualified, because SQLite reads a misspelled bare name in double quotes as a string.
        let condition = format!("edited.{} = ${}", quote(column), self.bind(value));
        self.conditions.push(condition);
        self
    }

    /// Gives `column` a new value.
    pub fn set<'q>(mut self, column: &str, value: impl Encode<'q, DB> + Type<DB>) -> Self {
        let assignment = format!("{} = ${}", quote(column), self.bind(value));
        self.assignments.push(assignment);
        self
    }

    /// Writes the row and raises its version by one, if `column` still holds `expected`. Returns the new version.
    ///
    /// `executor` is a pool, a connection, or `&mut *transaction`.
    ///
    #[doc = example!(node)]
    /// let edit = |title| freshline::Update::row("notes", "id", 7).set("title", title);
    /// assert_eq!(edit("Mine").if_version("version", 3, &pool).await?, 4);
    /// let late = edit("Theirs").if_version("version", 3, &pool).await;
    /// assert!(matches!(late, Err(freshline::WriteError::Conflict)));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`WriteError::Conflict`] when the row has another version or is gone. Nothing was written then.
    pub async fn if_version<'c>(
        mut self,
        column: &str,
        expected: i64,
        executor: impl Executor<'c, Database = DB>,
    ) -> Result<i64, WriteError>
    where
        DB::Arguments: IntoArguments<DB>,
        i64: for<'q> Encode<'q, DB> + Type<DB>,
    {
        let exhausted = || crate::Error::Input("the version cannot be raised any further".into());
        let next = expected.checked_add(1).ok_or_else(exhausted)?;
        self = self.and(column, expected).set(column, next);
        let sql = format!(
            "UPDATE {} AS edited SET {} WHERE {} RETURNING 1",
            self.table,
            self.assignments.join(", "),
            self.conditions.join(" AND ")
        );
        // All rows are fetched, so that SQLite has finished the statement, and committed it, on return.
        let written = sqlx::query_with(AssertSqlSafe(sql), self.arguments?).fetch_all(executor).await?;
        if written.is_empty() { Err(WriteError::Conflict) } else { Ok(next) }
    }

    /// Returns the parameter's number.
    fn bind<'q>(&mut self, value: impl Encode<'q, DB> + Type<DB>) -> usize {
        if let Ok(Err(cause)) = self.arguments.as_mut().map(|arguments| arguments.add(value)) {
            self.arguments = Err(sqlx::Error::Encode(cause));
        }
        self.assignments.len() + self.conditions.len() + 1
    }
}

impl<DB: Database> fmt::Debug for Update<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Update").field("table", &self.table).finish_non_exhaustive()
    }
}
