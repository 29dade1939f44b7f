//! Makes the log, the triggers and the subscribers match what the namespaces need.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};
use serde::Serialize;

use crate::catalog::name::literal;
use crate::catalog::subscriber::Subscriber;
use crate::catalog::watch::{self, Held, Needs, Reconciled, Watches};
use crate::database::Installation;
use crate::sqlite::catalog::inventory::{Survey, rows};
use crate::sqlite::connection::errors::Outcome;
use crate::sqlite::connection::file::in_snapshot;
use crate::sqlite::log::outbox::{Stored, shapes};
use crate::sqlite::log::prune;
use crate::sqlite::millis;
use crate::sqlite::storage::tables::{self, Table};
use crate::sqlite::storage::triggers::{Trigger, rename_guard, triggers};

const WAL: &str = "PRAGMA journal_mode = WAL";

/// One change, and what to call it.
struct Step {
    said: String,
    sql: String,
}

pub(crate) fn is_wal(db: &Connection) -> Outcome<bool> {
    // The mode is only known once the file has been read.
    db.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
    Ok(db.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))? == "wal")
}

pub(crate) fn turn_on_wal(db: &Connection) -> Outcome<Vec<String>> {
    if is_wal(db)? {
        return Ok(Vec::new());
    }
    let mode: String = db.query_row(WAL, [], |row| row.get(0))?;
    if mode != "wal" {
        let cause = "the file cannot be put in WAL mode: move it to a local disk";
        return Err(freshline_core::Error::Config(cause.into()).into());
    }
    Ok(vec!["turned on WAL mode, so that reads never block the application's writes".into()])
}

/// Installs `needs` for `namespace`, or with none removes it.
pub(crate) fn apply(
    db: &mut Connection,
    namespace: &str,
    retention: Duration,
    needs: Option<&Needs>,
) -> Outcome<Installation> {
    let plan = |db: &Connection| Plan::new(db, namespace, retention, needs, Extent::Differences);
    let glance = in_snapshot(db, plan)?;
    if glance.steps.is_empty() {
        return Ok(glance.outcome());
    }
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let plan = plan(&transaction)?;
    plan.steps.iter().try_for_each(|step| transaction.execute_batch(&step.sql))?;
    transaction.commit()?;
    Ok(plan.outcome())
}

/// Every step, whether or not this file needs it, so that the script also serves another with its schema.
pub(crate) fn script(db: &Connection, retention: Duration, needs: &Needs) -> Outcome<String> {
    let plan = Plan::new(db, &needs.namespace, retention, Some(needs), Extent::Everything)?;
    let steps: Vec<_> = plan.steps.into_iter().map(|step| step.sql).collect();
    Ok(format!(
        "-- If your migration tool opens a transaction, run the next line before it, by itself.\n{WAL};\n\n\
         SAVEPOINT freshline;\n\n{}\nRELEASE freshline;\n",
        steps.join("\n")
    ))
}

/// Which steps a plan includes.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Differences,
    /// Also those that would change nothing in this file.
    Everything,
}

/// The steps that take one file from what it has to what is needed.
struct Plan {
    survey: Survey,
    extent: Extent,
    steps: Vec<Step>,
    unused: Vec<String>,
}

impl Plan {
    fn new(
        db: &Connection,
        namespace: &str,
        retention: Duration,
        needs: Option<&Needs>,
        extent: Extent,
    ) -> Outcome<Self> {
        let mut plan = Self { survey: Survey::read(db)?, extent, steps: Vec::new(), unused: Vec::new() };
        let storage = &plan.survey.storage;
        let (mut namespaces, mut subscribers) = (BTreeMap::<String, Watches>::new(), Vec::new());
        if let Some(table) = storage.readable(Table::Namespaces) {
            for row in rows(db, &format!("SELECT name, watches FROM {table}"), [], |row| row.try_into())? {
                let (name, watches): (String, String) = row;
                namespaces.insert(name, serde_json::from_str(&watches)?);
            }
        }
        if let Some(table) = storage.readable(Table::Subscribers) {
            subscribers
                .extend(Stored::in_table(db, &table, Some(namespace))?.into_iter().map(|it| it.subscriber));
        }
        let (lease, upgrade) = (storage.lease(db)?, storage.upgrade());
        if needs.is_none() && !namespaces.is_empty() && !namespaces.contains_key(namespace) {
            return Ok(plan);
        }
        if let Some(sql) = upgrade {
            plan.add(true, "upgraded the change log".into(), sql);
        }
        let (name, pruning) = (literal(namespace), prune::trigger(namespace, retention));
        let mut wanted = Vec::new();
        if let Some(needs) = needs {
            let held = Held { namespaces: &namespaces, subscribers: &subscribers, lease };
            let Reconciled { needs, unused } = needs.reconcile(&held, &plan.survey.schema.catalog)?;
            plan.log(lease, needs.lease);
            let said = format!("set the log's retention to {retention:?}");
            plan.add(!plan.survey.has(&pruning), said, pruning.replacement());
            let sql = format!(
                "INSERT INTO _cf_freshline_namespaces VALUES ({name}, {})\n\
                 ON CONFLICT (name) DO UPDATE SET watches = excluded.watches;\n",
                json(&needs.watches)?
            );
            let said = format!("stored what the namespace {namespace:?} watches");
            plan.add(namespaces.get(namespace) != Some(&needs.watches), said, sql);
            namespaces.insert(namespace.to_owned(), needs.watches);
            (wanted, plan.unused) = (needs.subscribers, unused);
        } else if namespaces.remove(namespace).is_some() && !namespaces.is_empty() {
            plan.log(lease, lease.unwrap_or_default());
            let sql = Table::Namespaces.deletion(&format!("name = {name}")) + &pruning.removal();
            plan.add(true, format!("removed the namespace {namespace:?}"), sql);
        } else {
            // The last namespace takes everything along, and so does one whose rows are gone.
            let triggers: String = plan.survey.triggers.values().map(Trigger::removal).collect();
            let is_there = !plan.survey.storage.is_empty();
            plan.add(!triggers.is_empty(), "removed the triggers".into(), triggers);
            plan.add(is_there, "removed the change log".into(), tables::removal());
            return Ok(plan);
        }
        let watches = watch::merge(namespaces.values(), &plan.survey.schema.catalog);
        plan.placeholders(&watches, tables::stored_placeholders(db)?);
        plan.triggers(&watches)?;
        plan.subscribers(namespace, &wanted, &subscribers)?;
        Ok(plan)
    }

    fn outcome(self) -> Installation {
        Installation { changes: self.steps.into_iter().map(|step| step.said).collect(), unused: self.unused }
    }

    fn add(&mut self, differs: bool, said: String, sql: String) {
        self.steps.extend((differs || self.extent == Extent::Everything).then_some(Step { said, sql }));
    }

    fn log(&mut self, stored: Option<Duration>, wanted: Duration) {
        let lease = millis(wanted).min(u32::MAX.into());
        let is_whole =
            self.survey.schema.lease.is_some() && tables::own_triggers().all(|it| self.survey.has(&it));
        self.add(!is_whole, "created the change log".into(), tables::creation(lease));
        let sql = format!("UPDATE _cf_freshline_meta SET lease_ms = {lease};\n");
        self.add(stored.is_some_and(|it| millis(it) != lease), format!("set the lease to {wanted:?}"), sql);
    }

    fn placeholders(&mut self, watches: &Watches, stored: Option<String>) {
        let relations = watches.keys().filter_map(|table| self.survey.schema.catalog.relations.get(table));
        let wanted =
            tables::placeholders(relations.flat_map(|it| &it.columns).map(|column| column.name.as_str()));
        let said = "stored the names of the watched tables' columns".into();
        self.add(stored.as_ref() != Some(&wanted), said, tables::placeholders_replacement(&wanted));
    }

    fn triggers(&mut self, watches: &Watches) -> Outcome<()> {
        let Survey { schema, keys, triggers: found, .. } = &self.survey;
        let mut steps = Vec::new();
        let mut wanted_names: BTreeSet<_> = tables::own_triggers().map(|trigger| trigger.name).collect();
        for (table, watch) in watches {
            let Some((relation, keys)) = schema.catalog.relations.get(table).zip(keys.get(table)) else {
                continue;
            };
            let (width, name, before) = (relation.columns.len(), literal(table), schema.installed.get(table));
            let mut wanted = triggers(relation, keys, watch, width);
            let was_off = before.is_some_and(|before| before.fault.is_some());
            let differs = was_off || before.is_none() || !wanted.iter().all(|it| self.survey.has(it));
            wanted.extend(rename_guard(relation, keys));
            wanted_names.extend(wanted.iter().map(|trigger| trigger.name.clone()));
            let mut sql: String = wanted.iter().map(Trigger::replacement).collect();
            if was_off || self.extent == Extent::Everything {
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
            steps.push((differs, format!("{verb} the triggers on {table}"), sql));
        }
        for table in schema.installed.keys().filter(|table| !watches.contains_key(*table)) {
            let sql = Table::Watches.deletion(&format!("relation = {}", literal(table)));
            steps.push((true, format!("stopped watching {table}"), sql));
        }
        // These go first, since a trigger's name does not depend on letter case.
        let is_spare =
            |it: &&Trigger| !wanted_names.contains(&it.name) && !it.name.starts_with(prune::TRIGGER);
        let spare: String = found.values().filter(is_spare).map(Trigger::removal).collect();
        if !spare.is_empty() {
            self.add(true, "removed the triggers that nothing needs".into(), spare);
        }
        steps.into_iter().for_each(|(differs, said, sql)| self.add(differs, said, sql));
        Ok(())
    }

    fn subscribers(&mut self, namespace: &str, wanted: &[Subscriber], stored: &[Subscriber]) -> Outcome<()> {
        let namespace = literal(namespace);
        for subscriber in wanted {
            let name = &subscriber.subscription.name;
            let sql = format!(
                "INSERT INTO _cf_freshline_subscribers (namespace, name, definition, start)\n\
                 SELECT {namespace}, {}, {},\n  \
                 '{{\"id\":' || coalesce(max(id), 0) || ',\"nonce\":' || coalesce(nonce, 0) || ',\"shapes\":' || {} || '}}'\n\
                 FROM _cf_freshline_log WHERE true\n\
                 ON CONFLICT (namespace, name) DO UPDATE SET definition = excluded.definition;\n",
                literal(name),
                json(subscriber)?,
                json(&shapes(subscriber, &self.survey.schema))?,
            );
            self.add(!stored.contains(subscriber), format!("stored the subscriber {name:?}"), sql);
        }
        for name in stored.iter().map(|stored| &stored.subscription.name) {
            if !wanted.iter().any(|subscriber| subscriber.subscription.name == *name) {
                let which = format!("namespace = {namespace} AND name = {}", literal(name));
                let sql = Table::Subscribers.deletion(&which);
                self.add(true, format!("removed the subscriber {name:?}"), sql);
            }
        }
        Ok(())
    }
}

fn json(value: &impl Serialize) -> Outcome<String> {
    Ok(literal(&serde_json::to_string(value)?))
}
