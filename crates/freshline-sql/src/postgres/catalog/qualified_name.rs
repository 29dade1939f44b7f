//! A relation's schema and name, as the catalog's functions take them.

use freshline_core::Result;

use crate::catalog::Dialect;

#[derive(Default)]
pub(crate) struct QualifiedName {
    pub(crate) schema: String,
    pub(crate) table: String,
}

impl QualifiedName {
    pub(crate) fn of(tag_name: &str) -> Result<Self> {
        let mut parts = Dialect::Postgres.split(tag_name)?;
        let table = parts.pop().unwrap_or_default();
        Ok(Self { table, schema: parts.pop().unwrap_or_else(|| "public".into()) })
    }
}
