//! Runs the SQL of query caches.

use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use freshline_core::backend::{Binding, Loaded, Query, QuerySpec, Source, StatementSource};
use freshline_core::{Error, Parts, Result, ResultColumn, Tag, Template, Version};
use rusqlite::{Connection, Statement};

use super::load::{Load, bind, probe};
use super::statements::SqliteExecutor;
use crate::query::{BatchSize, Plan, PlannedQuery};
use crate::sqlite::connection::{File, Outcome, is_statements_fault};
use crate::sqlite::shared::Shared;
use crate::statements::SqlStatements;

#[derive(new)]
pub(crate) struct SqliteSource {
    shared: Arc<Shared>,
}

#[async_trait]
impl Source for SqliteSource {
    fn identity(&self) -> String {
        self.shared.file.identity()
    }

    fn spell(&self, tag: &Tag) -> Option<Tag> {
        self.shared.tracker.state()?.spell(tag)
    }

    fn statements(&self) -> Option<Arc<dyn StatementSource>> {
        let executor = SqliteExecutor::new(self.shared.file.clone());
        Some(Arc::new(SqlStatements::new(self.shared.tracker.clone(), executor)))
    }

    async fn prepare(&self, spec: &QuerySpec) -> Result<Arc<dyn Query>> {
        self.prepare_all(std::slice::from_ref(spec)).await?.swap_remove(0)
    }

    async fn prepare_all(&self, specs: &[QuerySpec]) -> Result<Vec<Result<Arc<dyn Query>>>> {
        let planned = self.shared.tracker.prepare_all(specs).await;
        let query =
            |planned| Arc::new(SqliteQuery { file: self.shared.file.clone(), planned }) as Arc<dyn Query>;
        Ok(planned?.into_iter().map(|planned| planned.map(query)).collect())
    }
}

struct SqliteQuery {
    file: Arc<File>,
    planned: Arc<PlannedQuery>,
}

impl SqliteQuery {
    /// Runs `work` for each key, in one snapshot. The inner error is a fault of that key alone.
    async fn each<T: Send + 'static>(
        &self,
        keys: &[Parts],
        work: fn(&Connection, &Plan, &Parts, &BatchSize) -> rusqlite::Result<Result<T>>,
    ) -> Result<Vec<Result<T>>> {
        let (plan, keys) = (self.planned.plan()?, keys.to_vec());
        let reading = self.file.read(move |db| {
            let size = BatchSize::default();
            let one = |key| match work(db, &plan, key, &size) {
                Err(error) if is_statements_fault(&error) => Ok(Err(Error::load(error))),
                other => Ok(other?),
            };
            keys.iter().map(one).collect::<Outcome<_>>()
        });
        reading.await
    }
}

#[async_trait]
impl Query for SqliteQuery {
    fn bind(&self, key: &Parts) -> Result<Binding> {
        self.planned.bind(key)
    }

    fn columns(&self) -> Vec<ResultColumn> {
        self.planned.last_plan().result_columns.clone()
    }

    fn templates(&self) -> Vec<Template> {
        self.planned.templates()
    }

    fn key_parts(&self) -> Option<usize> {
        Some(self.planned.last_plan().parameters.len())
    }

    async fn load(&self, keys: &[Parts]) -> Result<Vec<Result<Loaded>>> {
        self.each(keys, load).await
    }

    fn has_probe(&self) -> bool {
        self.planned.has_probe()
    }

    async fn probe(&self, keys: &[Parts]) -> Result<Vec<Option<Version>>> {
        let versions = self.each(keys, |db, plan, key, _| {
            plan.probe.as_ref().map_or(Ok(None), |statement| probe(db, statement, key)).map(Ok)
        });
        Ok(versions.await?.into_iter().map(|version| version.ok().flatten()).collect())
    }
}

fn load(db: &Connection, plan: &Plan, key: &Parts, size: &BatchSize) -> rusqlite::Result<Result<Loaded>> {
    let bind = |statement: &mut Statement<'_>| bind(statement, &plan.parameters, key);
    Load { plan, key, sql: &plan.sql, with_keys: &plan.sql_with_keys, bind: &bind, bind_keys: Some(&bind) }
        .run(db, size)
}
