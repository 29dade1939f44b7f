//! A database's tables, from [`Admin::schema`].
//!
//! ```
//! fn has_key(table: &freshline::schema::Table) -> bool {
//!     !table.primary_key.is_empty()
//! }
//! ```

use freshline_core::Result;
use freshline_sql::Database;
pub use freshline_sql::{Dialect, Field, ForeignKey, Table};

use crate::Admin;
use crate::example::example;

/// What it takes to write queries for a database.
///
#[doc = example!(admin)]
/// let schema = admin.schema().await?;
/// for table in &schema.tables {
///     println!("{} has {} columns", table.name, table.columns.len());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Schema {
    /// Which database it is.
    pub dialect: Dialect,
    /// The application's tables that a cache can follow, by name.
    pub tables: Vec<Table>,
    database: Database,
}

impl Schema {
    /// One identifier as this database's SQL writes it: quoted only where it has to be.
    ///
    #[doc = example!(admin)]
    /// let schema = admin.schema().await?;
    /// assert_eq!([schema.identifier("title"), schema.identifier("order")], ["title", r#""order""#]);
    /// # Ok(()) }
    /// ```
    pub fn identifier(&self, name: &str) -> String {
        self.database.identifier(name)
    }
}

impl Admin {
    /// Reads the database's tables.
    ///
    #[doc = example!(admin)]
    /// assert_eq!(admin.schema().await?.tables[0].primary_key, ["id"]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database's, or [`Error::Config`](crate::Error::Config) if the configuration has none.
    pub async fn schema(&self) -> Result<Schema> {
        let database = self.database()?.clone();
        Ok(Schema { dialect: database.dialect(), tables: database.tables().await?, database })
    }
}
