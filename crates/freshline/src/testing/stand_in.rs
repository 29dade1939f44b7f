//! The database of a test node: it answers what the test has set, and runs no SQL.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshline_core::backend::{
    Binding, Columns, Dependency, Loaded, Query, QuerySpec, Row, Source, is_visible,
};
use freshline_core::{Error, Parts, Result, Rows, Tag, Template, Version};
use parking_lot::Mutex;
use serde_json::Value;

/// What stands in for the clock and the database.
#[derive(Debug, Default)]
pub(super) struct World {
    pub(super) now: Duration,
    pub(super) down: bool,
    pub(super) rows: HashMap<(String, Parts), Value>,
    pub(super) loads: HashMap<String, usize>,
}

pub(super) fn row_tag(cache: &str, key: &Parts) -> Tag {
    Tag::own(&format!("test:{cache}"), key)
}

/// The database, and with a `spec` one query on it.
pub(super) struct StandIn {
    world: Arc<Mutex<World>>,
    spec: QuerySpec,
}

impl StandIn {
    pub(super) fn database(world: Arc<Mutex<World>>) -> Self {
        Self { world, spec: QuerySpec::default() }
    }

    fn shows(&self, row: &Value) -> Result<bool> {
        self.spec.visible_column.as_ref().map_or(Ok(true), |column| is_visible(row.get(column)))
    }

    fn answer(&self, stored: Option<&Value>) -> Result<Row> {
        if self.spec.rows == Rows::Many {
            let rows = stored
                .map_or(&[][..], |list| list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice));
            let shown =
                rows.iter().filter_map(|row| self.shows(row).map(|is| is.then(|| row.clone())).transpose());
            return Ok(Row::Found(shown.collect::<Result<Value>>()?.to_string().into(), None));
        }
        let Some(row) = stored else { return Ok(Row::Absent) };
        let version =
            self.spec.version_column.as_ref().and_then(|column| row[column].as_i64()).map(Version::from);
        Ok(if self.shows(row)? { Row::Found(row.to_string().into(), version) } else { Row::Hidden(version) })
    }
}

#[async_trait]
impl Source for StandIn {
    fn identity(&self) -> String {
        "test".into()
    }

    async fn prepare(&self, spec: &QuerySpec) -> Result<Arc<dyn Query>> {
        Ok(Arc::new(Self { world: self.world.clone(), spec: spec.clone() }))
    }
}

#[async_trait]
impl Query for StandIn {
    fn bind(&self, key: &Parts) -> Result<Binding> {
        let row = Dependency { tag: row_tag(&self.spec.cache, key).id(), columns: Columns::INVALIDATED };
        Ok(Binding {
            key: key.clone(),
            dependencies: [row].into_iter().collect(),
            versioned: false,
            covered: true,
        })
    }

    fn templates(&self) -> Vec<Template> {
        Vec::new()
    }

    async fn load(&self, keys: &[Parts]) -> Result<Vec<Result<Loaded>>> {
        let (mut world, cache) = (self.world.lock(), &self.spec.cache);
        if world.down {
            return Err(Error::Unavailable("the test has taken the database down".into()));
        }
        *world.loads.entry(cache.clone()).or_default() += keys.len();
        Ok(keys
            .iter()
            .map(|key| self.answer(world.rows.get(&(cache.clone(), key.clone()))).map(Loaded::from))
            .collect())
    }

    fn has_probe(&self) -> bool {
        false
    }

    async fn probe(&self, keys: &[Parts]) -> Result<Vec<Option<Version>>> {
        Ok(vec![None; keys.len()])
    }
}
