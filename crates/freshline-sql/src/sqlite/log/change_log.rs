//! The change log, as a node follows it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use freshline_core::backend::{
    Change, Columns, Invalidation, Log, NodeId, Operations, Origin, Poll, Position, Record, Triggers,
};
use freshline_core::{Error, Result, Tag, limits};
use itertools::Itertools;
use rusqlite::{Connection, TransactionBehavior, params_from_iter};

use super::operations::SqliteOperations;
use super::prune::Pruner;
use crate::settings::Settings;
use crate::sqlite::connection::time::time;
use crate::sqlite::connection::{Outcome, not_installed, rows};
use crate::sqlite::shared::Shared;
use crate::sqlite::storage::{Entry, Head, Place, digest, entry};

/// A node that is this many rows behind starts afresh, which is quicker than reading them.
const FAR_BEHIND: i64 = 2_000_000;
/// The log rows that a poll reads one by one. Each gives a few changes.
const DETAILED_ROWS: i64 = limits::POLL_CHANGES as i64;

/// What a poll read, in one snapshot.
struct LogRead {
    head: Head,
    floor: Option<Place>,
    entries: Vec<Entry>,
    /// Whole-table changes for the tables that have too many rows to read.
    summaries: Vec<Change>,
}

pub(crate) struct SqliteLog {
    shared: Arc<Shared>,
    pruner: Pruner,
    operations: SqliteOperations,
}

impl SqliteLog {
    pub(crate) fn new(shared: Arc<Shared>, settings: &Settings) -> Self {
        let pruner = Pruner::new(shared.file.clone(), settings);
        Self { pruner, operations: SqliteOperations::new(shared.file.clone()), shared }
    }

    /// Puts back the tables that a migration has dropped. Says whether any were missing.
    async fn repair(&self) -> Result<bool> {
        let Some(backup) = self.shared.inspector.backup() else { return Ok(false) };
        let pruning = self.pruner.trigger().clone();
        let is_repaired = self.shared.file.run(move |db| backup.restore(db, &pruning)).await?;
        if is_repaired {
            tracing::warn!(
                "Freshline's tables were dropped, which fails every write to a watched table, and are back now: \
                 have your migration tool leave the tables named _cf_freshline_* alone"
            );
        }
        Ok(is_repaired)
    }
}

#[async_trait]
impl Log for SqliteLog {
    async fn poll(&self, from: Option<&Position>, _: Option<NodeId>) -> Result<Poll> {
        let prepared = self.shared.tracker.additions();
        let look = async || {
            let from = from.cloned();
            let found = self.shared.file.read(move |db| read(db, from.as_ref())).await?;
            // A floor may mean that the file was restored, and a restore can bring back a known `schema_version`
            // with another schema.
            let state = match found.floor {
                Some(_) => self.shared.refresh(&found.head).await?,
                None => self.shared.state_at(&found.head).await?,
            };
            if state.schema.lease.is_some() { Ok((found, state)) } else { Err(not_installed()) }
        };
        let (LogRead { head, floor, mut entries, summaries }, state) = match look().await {
            Err(Error::Config(_)) if self.repair().await? => look().await?,
            looked => looked?,
        };
        if !self.shared.inspector.may_fail_midway() {
            Entry::drop_undisturbed(&mut entries);
        }
        let (schema, is_long) = (state.schema.clone(), entries.len() > 1000);
        let decode = move || {
            let changes = entries.iter().flat_map(|entry| entry.changes(&schema));
            cut_down(changes.chain(summaries).collect())
        };
        let changes = if is_long { self.shared.file.run(|_| Ok(decode())).await? } else { decode() };
        Ok(Poll {
            position: head.position(head.last),
            floor: floor.map(|place| head.position(place)),
            changes,
            relations: state.relations.clone(),
            alarms: state.alarms.clone(),
            registered: false,
            sessions: 0,
            lease: Duration::from_millis(head.lease_ms.into()),
            cursor: digest(&head).wrapping_add(prepared),
        })
    }

    fn is_local(&self) -> bool {
        true
    }

    fn cursor(&self) -> Option<u64> {
        let head = self.shared.file.digest_now(|db| Ok(digest(&Head::read(db)?)))?;
        Some(head.wrapping_add(self.shared.tracker.additions()))
    }

    async fn position(&self) -> Result<Position> {
        self.shared.file.read(Head::read).await.map(|head| head.position(head.last))
    }

    async fn confirms(&self, position: &Position) -> Result<bool> {
        let place = Place::of(position);
        self.shared.file.read(move |db| Head::read(db)?.has(db, place)).await
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        let sql = entry::append(invalidations, origin);
        let record = match origin.clone() {
            Origin::Operator { actor, reason } => {
                let tags = invalidations.iter().map(|invalidation| invalidation.tag.clone()).collect();
                Some(Record { at: SystemTime::now(), actor, reason, tags })
            }
            _ => None,
        };
        let appending = self.shared.file.run(move |db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            Head::read(&transaction)?;
            transaction.prepare_cached(&sql.text)?.execute(params_from_iter(&sql.parameters))?;
            if let Some(record) = record {
                let record = serde_json::to_string(&record)?;
                transaction.execute("INSERT INTO _cf_freshline_records (record) VALUES (?1)", [record])?;
            }
            Ok(transaction.commit()?)
        });
        appending.await
    }

    async fn prune(&self) -> Result<()> {
        self.pruner.prune_if_due().await
    }

    fn triggers(&self) -> Option<&dyn Triggers> {
        Some(&*self.shared.tracker)
    }

    fn operations(&self) -> &dyn Operations {
        &self.operations
    }
}

fn read(db: &Connection, from: Option<&Position>) -> Outcome<LogRead> {
    let head = Head::read(db)?;
    let afresh = LogRead { head, floor: Some(head.last), entries: Vec::new(), summaries: Vec::new() };
    let (start, floor) = match from.filter(|from| from.epoch == head.epoch).map(Place::of) {
        Some(place) if place == head.last => return Ok(LogRead { floor: None, ..afresh }),
        Some(place) if head.has(db, place)? => (place, None),
        _ => Place::oldest(db)?.map_or((head.last, Some(head.last)), |oldest| (oldest, Some(oldest))),
    };
    let count = head.last.id - start.id;
    if count > FAR_BEHIND {
        return Ok(afresh);
    }
    let Summaries { changes: summaries, rows: summarised } = summarise(db, start, count)?;
    let except = serde_json::to_string(&summaries.iter().map(|it| it.tag.table_name()).collect::<Vec<_>>())?;
    let entries = Entry::after(db, start.id, count, &except)?;
    if entries.len() as i64 + summarised != count {
        // Someone has deleted rows from the middle.
        return Ok(afresh);
    }
    Ok(LogRead { head, floor, entries, summaries })
}

/// Whole-table changes that stand in for some rows of the log.
#[derive(Default)]
struct Summaries {
    changes: Vec<Change>,
    rows: i64,
}

/// Summarises the busiest tables among the `count` rows after `start`, until the other rows are few enough to read.
fn summarise(db: &Connection, start: Place, count: i64) -> Outcome<Summaries> {
    if count <= DETAILED_ROWS {
        return Ok(Summaries::default());
    }
    let sql =
        "SELECT relation, count(*), min(id), max(id), max(mask), max(at) FROM _cf_freshline_log WHERE id > ?1
               GROUP BY relation ORDER BY relation LIKE '@%', count(*) DESC";
    let (mut summaries, mut covered) = (Vec::new(), 0);
    for row in rows(db, sql, [start.id], |row| row.try_into())? {
        let (table, rows, first, last, mask, at): (String, i64, i64, i64, i64, i64) = row;
        if count - covered <= DETAILED_ROWS {
            break;
        }
        covered += rows;
        summaries.push(Change {
            tag: Tag::table(&table),
            columns: Columns::DATA | Columns::from_bits(mask.cast_unsigned()),
            version: None,
            commits: first.cast_unsigned()..=last.cast_unsigned(),
            at: Some(time(at)),
        });
    }
    Ok(Summaries { changes: summaries, rows: covered })
}

/// Merges the changes of the busiest tables, own tags last, until there are few enough.
fn cut_down(changes: Vec<Change>) -> Vec<Change> {
    let mut count = changes.len();
    if count <= limits::POLL_CHANGES {
        return changes;
    }
    let tables = changes.into_iter().into_group_map_by(|change| change.tag.table_name().to_owned());
    let mut tables = tables.into_values().collect_vec();
    tables.sort_by_key(|changes| (changes[0].tag.is_own(), std::cmp::Reverse(changes.len())));
    for changes in &mut tables {
        if count > limits::POLL_CHANGES {
            count -= changes.len() - 1;
            let last = changes[changes.len() - 1].clone();
            *changes = vec![Change {
                tag: Tag::table(last.tag.table_name()),
                columns: changes.iter().fold(last.columns, |all, change| all | change.columns),
                version: None,
                commits: *changes[0].commits.start()..=*last.commits.end(),
                at: last.at,
            }];
        }
    }
    tables.concat()
}
