//! Works out the steps that make the log, the triggers and the subscribers match what the namespaces need.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rusqlite::Connection;
use serde::Serialize;

use crate::catalog::{Subscriber, Watches, literal, watch};
use crate::install::{Existing, Installation, Needs, Reconciled};
use crate::sqlite::catalog::Inventory;
use crate::sqlite::connection::{Outcome, millis, rows};
use crate::sqlite::log::prune;
use crate::sqlite::storage::triggers::triggers;
use crate::sqlite::storage::{StoredSubscriber, Table, Trigger, rename_blocker, shapes, tables};

/// One change, with the line that tells the user of it.
struct Step {
    change: String,
    sql: String,
}

/// Which steps a plan includes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Differences,
    /// Also those that would change nothing in this file, for a script.
    Everything,
}

/// The steps that take one file from what it has to what is needed.
pub(crate) struct Plan {
    inventory: Inventory,
    extent: Extent,
    steps: Vec<Step>,
    unused: Vec<String>,
}

impl Plan {
    pub(crate) fn new(
        db: &Connection,
        namespace: &str,
        retention: Duration,
        needs: Option<&Needs>,
        extent: Extent,
    ) -> Outcome<Self> {
        let mut plan =
            Self { inventory: Inventory::read(db)?, extent, steps: Vec::new(), unused: Vec::new() };
        let storage = &plan.inventory.storage;
        let (mut namespaces, mut subscribers) = (BTreeMap::<String, Watches>::new(), Vec::new());
        if let Some(table) = storage.readable(Table::Namespaces) {
            for row in rows(db, &format!("SELECT name, watches FROM {table}"), [], |row| row.try_into())? {
                let (name, watches): (String, String) = row;
                namespaces.insert(name, serde_json::from_str(&watches)?);
            }
        }
        if let Some(table) = storage.readable(Table::Subscribers) {
            let stored = StoredSubscriber::in_table(db, &table, Some(namespace))?;
            subscribers.extend(stored.into_iter().map(|it| it.subscriber));
        }
        let (lease, upgrade) = (storage.lease(db)?, storage.upgrade());
        if needs.is_none() && !namespaces.is_empty() && !namespaces.contains_key(namespace) {
            return Ok(plan);
        }
        if let Some(sql) = upgrade {
            plan.add("upgraded the change log".into(), sql);
        }
        let (name, pruning) = (literal(namespace), prune::trigger(namespace, retention));
        let mut wanted = Vec::new();
        if let Some(needs) = needs {
            let existing = Existing { namespaces: &namespaces, subscribers: &subscribers, lease };
            let Reconciled { needs, unused } = needs.reconcile(&existing, &plan.inventory.schema.catalog)?;
            plan.log(lease, needs.lease);
            if plan.is_script() || !plan.inventory.has(&pruning) {
                plan.add(format!("set the log's retention to {retention:?}"), pruning.replacement());
            }
            let sql = format!(
                "INSERT INTO _cf_freshline_namespaces VALUES ({name}, {})\n\
                 ON CONFLICT (name) DO UPDATE SET watches = excluded.watches;\n",
                json(&needs.watches)?
            );
            if plan.is_script() || namespaces.get(namespace) != Some(&needs.watches) {
                plan.add(format!("stored what the namespace {namespace:?} watches"), sql);
            }
            namespaces.insert(namespace.to_owned(), needs.watches);
            (wanted, plan.unused) = (needs.subscribers, unused);
        } else if namespaces.remove(namespace).is_some() && !namespaces.is_empty() {
            plan.log(lease, lease.unwrap_or_default());
            let sql = Table::Namespaces.deletion(&format!("name = {name}")) + &pruning.removal();
            plan.add(format!("removed the namespace {namespace:?}"), sql);
        } else {
            // Removing the last namespace removes everything. So does removing any, once a migration tool has
            // dropped the table that lists them.
            let triggers: String = plan.inventory.triggers.values().map(Trigger::removal).collect();
            if !triggers.is_empty() {
                plan.add("removed the triggers".into(), triggers);
            }
            if !plan.inventory.storage.is_empty() {
                plan.add("removed the change log".into(), tables::removal());
            }
            return Ok(plan);
        }
        let watches = watch::merge(namespaces.values(), &plan.inventory.schema.catalog);
        plan.placeholders(&watches, tables::stored_placeholders(db)?);
        plan.triggers(&watches)?;
        plan.subscribers(namespace, &wanted, &subscribers)?;
        Ok(plan)
    }

    pub(crate) fn statements(&self) -> Vec<&str> {
        self.steps.iter().map(|step| step.sql.as_str()).collect()
    }

    pub(crate) fn outcome(self) -> Installation {
        Installation {
            changes: self.steps.into_iter().map(|step| step.change).collect(),
            unused: self.unused,
        }
    }

    fn add(&mut self, change: String, sql: String) {
        self.steps.push(Step { change, sql });
    }

    fn is_script(&self) -> bool {
        self.extent == Extent::Everything
    }

    fn log(&mut self, stored: Option<Duration>, wanted: Duration) {
        let lease = millis(wanted).min(u32::MAX.into());
        let is_whole =
            self.inventory.schema.lease.is_some() && tables::own_triggers().all(|it| self.inventory.has(&it));
        if self.is_script() || !is_whole {
            self.add("created the change log".into(), tables::creation(lease));
        }
        if self.is_script() || stored.is_some_and(|it| millis(it) != lease) {
            let sql = format!("UPDATE _cf_freshline_meta SET lease_ms = {lease};\n");
            self.add(format!("set the lease to {wanted:?}"), sql);
        }
    }

    fn placeholders(&mut self, watches: &Watches, stored: Option<String>) {
        let relations = watches.keys().filter_map(|table| self.inventory.schema.catalog.relations.get(table));
        let wanted =
            tables::placeholders(relations.flat_map(|it| &it.columns).map(|column| column.name.as_str()));
        if self.is_script() || stored.as_ref() != Some(&wanted) {
            let change = "stored the names of the watched tables' columns".into();
            self.add(change, tables::placeholders_replacement(&wanted));
        }
    }

    fn triggers(&mut self, watches: &Watches) -> Outcome<()> {
        let Inventory { schema, keys, triggers: found, .. } = &self.inventory;
        let mut steps = Vec::new();
        let mut wanted_names: BTreeSet<_> = tables::own_triggers().map(|trigger| trigger.name).collect();
        for (table, watch) in watches {
            let Some((relation, keys)) = schema.catalog.relations.get(table).zip(keys.get(table)) else {
                continue;
            };
            let (width, name, before) = (relation.columns.len(), literal(table), schema.installed.get(table));
            let mut wanted = triggers(relation, keys, watch, width);
            let was_off = before.is_some_and(|before| before.fault.is_some());
            let differs = was_off || before.is_none() || !wanted.iter().all(|it| self.inventory.has(it));
            wanted.extend(rename_blocker(relation, keys));
            wanted_names.extend(wanted.iter().map(|trigger| trigger.name.clone()));
            if !differs && !self.is_script() {
                continue;
            }
            let mut sql: String = wanted.iter().map(Trigger::replacement).collect();
            if was_off || self.is_script() {
                // Subscribers may have missed changes.
                sql += &format!(
                    "INSERT INTO _cf_freshline_log (relation)\n\
                     SELECT relation FROM _cf_freshline_watches WHERE relation = {name};\n"
                );
            }
            sql += &format!(
                "INSERT INTO _cf_freshline_watches VALUES ({name}, {}, {width})\n\
                 ON CONFLICT (relation) DO UPDATE SET watch = excluded.watch, width = excluded.width;\n",
                json(watch)?
            );
            let verb = if before.is_some() { "replaced" } else { "created" };
            steps.push(Step { change: format!("{verb} the triggers on {table}"), sql });
        }
        for table in schema.installed.keys().filter(|table| !watches.contains_key(*table)) {
            let sql = Table::Watches.deletion(&format!("relation = {}", literal(table)));
            steps.push(Step { change: format!("stopped watching {table}"), sql });
        }
        // Unneeded triggers are dropped first. SQLite ignores letter case in names, so dropping one later could
        // drop a new trigger instead.
        let is_unneeded =
            |it: &&Trigger| !wanted_names.contains(&it.name) && !it.name.starts_with(prune::TRIGGER);
        let unneeded: String = found.values().filter(is_unneeded).map(Trigger::removal).collect();
        if !unneeded.is_empty() {
            self.add("removed the triggers that nothing needs".into(), unneeded);
        }
        self.steps.extend(steps);
        Ok(())
    }

    fn subscribers(&mut self, namespace: &str, wanted: &[Subscriber], stored: &[Subscriber]) -> Outcome<()> {
        let namespace = literal(namespace);
        let is_script = self.is_script();
        for subscriber in wanted.iter().filter(|it| is_script || !stored.contains(it)) {
            let name = &subscriber.subscription.name;
            let sql = format!(
                "INSERT INTO _cf_freshline_subscribers (namespace, name, definition, start)\n\
                 SELECT {namespace}, {}, {},\n  \
                 '{{\"id\":' || coalesce(max(id), 0) || ',\"nonce\":' || coalesce(nonce, 0) || ',\"shapes\":' || {} || '}}'\n\
                 FROM _cf_freshline_log WHERE true\n\
                 ON CONFLICT (namespace, name) DO UPDATE SET definition = excluded.definition;\n",
                literal(name),
                json(subscriber)?,
                json(&shapes(subscriber, &self.inventory.schema))?,
            );
            self.add(format!("stored the subscriber {name:?}"), sql);
        }
        for name in stored.iter().map(|stored| &stored.subscription.name) {
            if !wanted.iter().any(|subscriber| subscriber.subscription.name == *name) {
                let which = format!("namespace = {namespace} AND name = {}", literal(name));
                let sql = Table::Subscribers.deletion(&which);
                self.add(format!("removed the subscriber {name:?}"), sql);
            }
        }
        Ok(())
    }
}

fn json(value: &impl Serialize) -> Outcome<String> {
    Ok(literal(&serde_json::to_string(value)?))
}
