//! Learns in constant time that none of the followed relations has been altered.
//!
//! Without a superuser there are no event triggers. But PostgreSQL must itself notice when an object changes,
//! to discard the plans that mention it. A tripwire is a prepared statement that mentions many objects, reads
//! none, and gives a number that is drawn when it is planned. While the number stays, none of them has changed.
//!
//! One wire covers everything and runs with each poll. When it trips, one wire for each group of relations
//! tells where to look. A wire also trips for no cause that matters here, such as an ANALYZE.
//!
//! Other sessions hear of a change just after its commit becomes visible, and before the committer's client
//! does. So a wire runs after its poll, and a relation's footprint is read after its wire was set:
//!   1. the wire is planned
//!   2. the footprint is read, in a new snapshot
//!
//! A change that was announced before 1 is visible at 2, and any other trips the wire again.

use std::collections::{BTreeSet, HashMap};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use itertools::Itertools;
use tokio_postgres::{Client, Error, Row};
use xxhash_rust::xxh3::xxh3_64;

use super::footprint::{Footprint, Footprints};
use crate::catalog::quote;
use crate::postgres::connection::{Connection, Request, SetWire, SetWires};

const GROUPS: u64 = 32;
/// A relation with more partitions and indexes than this has a group to itself.
const MOST_GROUPED_CLASSES: usize = 32;

/// The statement of one wire.
struct Wire {
    sql: String,
    /// A hash of `sql`.
    id: u64,
}

impl Wire {
    fn over<'a>(footprints: impl Iterator<Item = &'a Footprint> + Clone) -> Self {
        // Each OID must be a constant of its own: an array's text would not count as a mention.
        let classes = footprints.clone().flat_map(|footprint| &footprint.classes);
        let classes = classes.map(|class| format!(",'{class}'")).join("");
        let functions = footprints.flat_map(|footprint| &footprint.functions);
        let calls = functions.map(|function| format!(" OR freshline.{}() IS NULL", quote(function))).join("");
        let mentions = format!("ARRAY['0'{classes}]::oid[] IS NULL{calls}");
        let sql = include_str!("tripwire.sql").replace("{mentions}", &mentions);
        Self { id: xxh3_64(sql.as_bytes()), sql }
    }
}

struct Group {
    wire: Wire,
    tag_names: Vec<String>,
}

/// The wires for a set of footprints.
pub(crate) struct Tripwires {
    whole: Wire,
    groups: Vec<Group>,
}

impl Tripwires {
    pub(crate) fn new(footprints: &Footprints) -> Self {
        let mut members = HashMap::<u64, Vec<_>>::new();
        for (tag_name, footprint) in footprints {
            let hash = xxh3_64(tag_name.as_bytes());
            let group = if footprint.classes.len() > MOST_GROUPED_CLASSES { hash } else { hash % GROUPS };
            members.entry(group).or_default().push((tag_name, &**footprint));
        }
        let group = |members: Vec<(&String, &Footprint)>| Group {
            wire: Wire::over(members.iter().map(|(_, footprint)| *footprint)),
            tag_names: members.iter().map(|(tag_name, _)| (*tag_name).clone()).collect(),
        };
        let mut whole = Wire::over(footprints.values().map(|footprint| &**footprint));
        // The wire over everything gets another id than a group's wire with the same text, so that each has its own
        // plan.
        whole.id = !whole.id;
        Self { whole, groups: members.into_values().map(group).collect() }
    }

    /// A request that gives a row if the wire over everything is set in this session and has not tripped.
    pub(crate) fn test<'a>(&self, connection: &'a Connection) -> Request<'a> {
        let wire = connection.wires().get(&self.whole.id).cloned();
        let testing = async move {
            let Some(SetWire { statement, plan }) = wire else { return Ok(Vec::new()) };
            let mut rows = connection.client().query(&statement, &[]).await?;
            rows.retain(|row: &Row| row.try_get::<_, i64>(0).is_ok_and(|now| now == plan));
            Ok(rows)
        };
        testing.boxed()
    }

    /// Sets every wire in this session. Gives the relations whose own wire had tripped, or had not been set.
    pub(crate) async fn reset(&self, connection: &Connection) -> Result<BTreeSet<String>, Error> {
        // If this fails, no wire counts as set.
        let before = std::mem::take(&mut *connection.wires());
        // The wire over everything is set first. A change that comes after a group's wire was tested then trips it
        // again.
        let whole = set(connection.client(), &self.whole, &before).await?;
        let setting = self.groups.iter().map(|group| set(connection.client(), &group.wire, &before));
        let (mut after, mut suspects) = (HashMap::new(), BTreeSet::new());
        for (group, wire) in self.groups.iter().zip(try_join_all(setting).await?) {
            if before.get(&group.wire.id).is_none_or(|before| before.plan != wire.plan) {
                suspects.extend(group.tag_names.iter().cloned());
            }
            // Groups whose relations are all missing share one wire. Keeping its first plan is safe: at worst it
            // trips once more.
            after.entry(group.wire.id).or_insert(wire);
        }
        after.insert(self.whole.id, whole);
        *connection.wires() = after;
        Ok(suspects)
    }
}

async fn set(client: &Client, wire: &Wire, before: &SetWires) -> Result<SetWire, Error> {
    let statement = match before.get(&wire.id) {
        Some(known) => known.statement.clone(),
        None => client.prepare(&wire.sql).await?,
    };
    Ok(SetWire { plan: client.query_one(&statement, &[]).await?.try_get(0)?, statement })
}
