//! What an application does inside its own sqlx transaction.

use freshline_core::backend::Invalidation;
use freshline_core::{Error, Result, Tag};
use sqlx::{AssertSqlSafe, Database, Encode, Executor, IntoArguments, SqlSafeStr, SqlStr, Transaction, Type};

use crate::Freshline;
use crate::example::example;

/// Why a write through sqlx failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The row no longer has the version that was read, or is gone. Read it again and redo the edit.
    #[error("someone else changed or deleted the row first: read it again and redo the edit")]
    Conflict,
    /// The database refused the statement, as sqlx reports it.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    /// Nothing was sent to the database.
    #[error(transparent)]
    Freshline(#[from] Error),
}

impl Freshline {
    /// Writes `tag` to the change log inside `transaction`. What depends on it is void if and when that
    /// commits, and a crash just after the commit loses nothing. Then [settle](crate::Node::settle), as after
    /// any write.
    ///
    #[doc = example!(node)]
    /// let mut transaction = pool.begin().await?;
    /// node.invalidate_in(&mut transaction, freshline::Tag::own("prices", "eu")).await?;
    /// transaction.commit().await?;
    /// node.settle().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the node follows no database's log, or nothing watches the tag's table.
    pub async fn invalidate_in<DB: Database>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        tag: Tag,
    ) -> Result<(), WriteError>
    where
        for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
        DB::Arguments: IntoArguments<DB>,
        String: for<'q> Encode<'q, DB> + Type<DB>,
    {
        let admin = self.admin();
        let database = admin.database()?;
        if database.log().is_none() {
            let fault = "is false, so no transaction can write to the log: commit, then call invalidate";
            return Err(admin.config.refuse("source.log", fault).into());
        }
        let sql = database.append_sql(&[Invalidation { tag: self.resolve(&tag)?, version: None }]);
        let query = sql
            .parameters
            .into_iter()
            .fold(sqlx::query(AssertSqlSafe(sql.text)), |query, text| query.bind(text));
        query.execute(&mut **transaction).await?;
        Ok(())
    }

    /// The SELECT of a query cache, for reading one's own uncommitted write.
    ///
    /// A cache only ever holds what has committed, and loads on its own connections. Inside a transaction, run
    /// its query there. Neither `guard` nor `visible_column` is then applied.
    ///
    #[doc = example!(node)]
    /// let mut transaction = pool.begin().await?;
    /// sqlx::query("UPDATE notes SET title = 'Plans' WHERE id = 7").execute(&mut *transaction).await?;
    /// let (_id, title): (i64, String) =
    ///     sqlx::query_as(node.sql("note")?).bind(7_i64).fetch_one(&mut *transaction).await?;
    /// assert_eq!(title, "Plans");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the configuration has no such query cache.
    pub fn sql(&self, cache: &str) -> Result<SqlStr> {
        let query = self.config().caches.get(cache).and_then(|cache| cache.query.clone());
        let unknown =
            || Error::Config(format!("no query cache is named {cache:?}: add it to the configuration"));
        Ok(AssertSqlSafe(query.ok_or_else(unknown)?).into_sql_str())
    }
}
