//! Freshline, used as an application would use it.

use std::sync::Arc;

use anyhow::Result;
use freshline::{Freshline, Load, Tier};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::database::Database;
use crate::{Cache, Row};

const BATCH: usize = 500;
/// Together they stay within the queue of loads, so none is shed.
const BATCH_READERS: usize = 40;

pub(super) struct Library {
    pub(super) node: Freshline,
    shelves: freshline::Cache<i32, Arc<[Row]>>,
    /// By the discriminant of [`Cache`].
    items: Vec<Option<freshline::Cache<i32, Row>>>,
}

impl Library {
    pub(super) async fn start(config: &str, database: &Arc<Database>) -> Result<Self> {
        let node = Freshline::builder().config(serde_json::from_str(config)?).start().await?;
        let open = |cache: Cache| {
            let (name, database) = (cache.name(), database.clone());
            let computed = node.cache::<i32, Row>(&name);
            let computed = match cache {
                Cache::Shelf => return Ok(None),
                Cache::Item | Cache::StrictItem | Cache::Joined | Cache::StrictJoined => {
                    return node.query(&name).map(Some);
                }
                Cache::Slow | Cache::StrictSlow => computed.loader(move |load: Load<i32>| {
                    let database = database.clone();
                    async move { database.load(cache, *load.key()).await.map(|rows| rows.first().copied()) }
                }),
                Cache::Counted | Cache::CountedUnshared => {
                    computed.batch_loader(move |loads: Vec<Load<i32>>| {
                        let (database, keys) =
                            (database.clone(), loads.iter().map(|load| *load.key()).collect());
                        async move { database.load_counted(keys).await }
                    })
                }
            };
            computed.build().map(Some)
        };
        let items = Cache::WORKED.into_iter().chain(Cache::COUNTED).map(open).collect::<Result<_, _>>()?;
        Ok(Self { shelves: node.query(&Cache::Shelf.name())?, items, node })
    }

    pub(super) async fn read(&self, cache: Cache, id: i32) -> Result<(Option<Row>, Tier)> {
        let key = cache.key(id);
        if let Some(items) = &self.items[cache as usize] {
            let read = items.read(&key).await?;
            return Ok((read.value().copied(), read.tier()));
        }
        let read = self.shelves.read(&key).await?;
        Ok((read.value().and_then(|rows| super::pick(rows, id)), read.tier()))
    }

    pub(super) async fn read_all(&self, cache: Cache, below: i32) -> Result<Vec<(Option<Row>, Tier)>> {
        let Some(items) = &self.items[cache as usize] else { anyhow::bail!("{cache:?} is not keyed by row") };
        let read = |first: i32| async move {
            let keys: Vec<i32> = (first..below).take(BATCH).collect();
            let reads = items.read_many(&keys).await.into_iter();
            reads
                .map(|read| read.map(|read| (read.value().copied(), read.tier())))
                .collect::<Result<Vec<_>, _>>()
        };
        Ok(stream::iter((0..below).step_by(BATCH)).map(read).buffered(BATCH_READERS).try_concat().await?)
    }
}
