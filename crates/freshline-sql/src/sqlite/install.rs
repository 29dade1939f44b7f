//! Makes the log, the triggers and the subscribers match what the namespaces need.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};
use serde::Serialize;

use super::catalog::{OWN_TABLES, Survey, rows};
use super::entry::Kind;
use super::file::in_snapshot;
use super::outbox::{Stored, shapes};
use super::triggers::{Trigger, triggers};
use super::{FORMAT, Outcome, millis, prune};
use crate::Installation;
use crate::name::literal;
use crate::watch::{self, Needs, Watches};

const WAL: &str = "PRAGMA journal_mode = WAL";

/// One change, and what to call it.
struct Step {
    said: String,
    sql: String,
}

pub(super) fn is_wal(db: &Connection) -> Outcome<bool> {
    // The mode is only known once the file has been read.
    db.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
    Ok(db.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))? == "wal")
}

pub(super) fn turn_on_wal(db: &Connection) -> Outcome<Vec<String>> {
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
pub(super) fn apply(
    db: &mut Connection,
    namespace: &str,
    retention: Duration,
    needs: Option<&Needs>,
) -> Outcome<Installation> {
    if in_snapshot(db, |db| steps(db, namespace, retention, needs, false))?.is_empty() {
        return Ok(Installation::default());
    }
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let steps = steps(&transaction, namespace, retention, needs, false)?;
    steps.iter().try_for_each(|step| transaction.execute_batch(&step.sql))?;
    transaction.commit()?;
    Ok(Installation { changes: steps.into_iter().map(|step| step.said).collect(), ..Installation::default() })
}

/// Every step, whether or not this file needs it, so that the script also serves another with its schema.
pub(super) fn script(db: &Connection, retention: Duration, needs: &Needs) -> Outcome<String> {
    let steps: Vec<_> =
        steps(db, &needs.namespace, retention, Some(needs), true)?.into_iter().map(|it| it.sql).collect();
    Ok(format!(
        "-- If your migration tool opens a transaction, run the next line before it, by itself.\n{WAL};\n\n\
         SAVEPOINT freshline;\n\n{}\nRELEASE freshline;\n",
        steps.join("\n")
    ))
}

fn steps(
    db: &Connection,
    namespace: &str,
    retention: Duration,
    needs: Option<&Needs>,
    all: bool,
) -> Outcome<Vec<Step>> {
    let mut plan = Steps { survey: Survey::read(db)?, all, steps: Vec::new() };
    let (mut namespaces, mut subscribers) = (BTreeMap::<String, Watches>::new(), Vec::new());
    if plan.survey.schema.lease.is_some() {
        for row in rows(db, "SELECT name, watches FROM freshline_namespaces", [], |row| row.try_into())? {
            let (name, watches): (String, String) = row;
            namespaces.insert(name, serde_json::from_str(&watches)?);
        }
        subscribers = Stored::all(db, Some(namespace))?;
    }
    let (before, name) = (namespaces.remove(namespace), literal(namespace));
    let pruning = prune::trigger(namespace, retention);
    match needs {
        Some(needs) => {
            plan.log(needs);
            let sql = format!("{}{};\n", pruning.removal(), pruning.sql);
            let said = format!("set the log's retention to {retention:?}");
            plan.add(!plan.survey.triggers.contains(&pruning), said, sql);
            let sql =
                format!("REPLACE INTO freshline_namespaces VALUES ({name}, {});\n", json(&needs.watches)?);
            let said = format!("stored what the namespace {namespace:?} watches");
            plan.add(before.as_ref() != Some(&needs.watches), said, sql);
            namespaces.insert(namespace.to_owned(), needs.watches.clone());
        }
        None if before.is_none() => return Ok(Vec::new()),
        None => {
            let sql = format!("DELETE FROM freshline_namespaces WHERE name = {name};\n{}", pruning.removal());
            plan.add(true, format!("removed the namespace {namespace:?}"), sql);
        }
    }
    plan.triggers(&watch::merge(namespaces.values(), &plan.survey.schema.catalog))?;
    plan.subscribers(namespace, needs, &subscribers)?;
    if namespaces.is_empty() {
        plan.add(
            true,
            "removed the change log".into(),
            OWN_TABLES.map(|it| format!("DROP TABLE {it};\n")).concat(),
        );
    }
    Ok(plan.steps)
}

struct Steps {
    survey: Survey,
    /// Include the steps that would change nothing here.
    all: bool,
    steps: Vec<Step>,
}

impl Steps {
    fn add(&mut self, differs: bool, said: String, sql: String) {
        self.steps.extend((differs || self.all).then_some(Step { said, sql }));
    }

    fn log(&mut self, needs: &Needs) {
        let (stored, lease) =
            (self.survey.schema.lease.map(millis), millis(needs.lease).min(u32::MAX.into()));
        let relations = &self.survey.schema.catalog.relations;
        let is_whole = stored.is_some() && OWN_TABLES.iter().all(|table| relations.contains_key(*table));
        let sql = format!(
            "{}INSERT OR IGNORE INTO freshline_meta VALUES (1, {FORMAT}, random(), {lease});\n\
             INSERT INTO freshline_log (kind, relation, mask) VALUES ({}, '', 0);\n",
            include_str!("schema.sql"),
            Kind::Start as u8
        );
        self.add(!is_whole, "created the change log".into(), sql);
        let sql = format!("UPDATE freshline_meta SET lease_ms = {lease};\n");
        self.add(stored.is_some_and(|it| it != lease), format!("set the lease to {:?}", needs.lease), sql);
    }

    fn triggers(&mut self, watches: &Watches) -> Outcome<()> {
        let Survey { schema, keys, triggers: found } = &self.survey;
        let (mut steps, mut wanted_names) = (Vec::new(), Vec::new());
        for (table, watch) in watches {
            let Some((relation, keys)) = schema.catalog.relations.get(table).zip(keys.get(table)) else {
                continue;
            };
            let (width, name, before) = (relation.columns.len(), literal(table), schema.installed.get(table));
            let wanted = triggers(relation, keys, watch, width);
            wanted_names.extend(wanted.iter().map(|trigger| trigger.name.clone()));
            let was_off = before.is_some_and(|before| before.fault.is_some());
            let differs =
                was_off || before.is_none() || !wanted.iter().all(|trigger| found.contains(trigger));
            let mut sql: String = wanted.iter().map(|it| format!("{}{};\n", it.removal(), it.sql)).collect();
            if was_off || self.all {
                // Subscribers may have missed changes.
                sql += &format!(
                    "INSERT INTO freshline_log (kind, relation, mask)\n\
                     SELECT {}, relation, {} FROM freshline_watches WHERE relation = {name};\n",
                    Kind::Row as u8,
                    freshline_core::backend::Columns::DATA.bits()
                );
            }
            sql += &format!("REPLACE INTO freshline_watches VALUES ({name}, {}, {width});\n", json(watch)?);
            let verb = if before.is_some() { "replaced" } else { "created" };
            steps.push((differs, format!("{verb} the triggers on {table}"), sql));
        }
        for table in schema.installed.keys().filter(|table| !watches.contains_key(*table)) {
            let sql = format!("DELETE FROM freshline_watches WHERE relation = {};\n", literal(table));
            steps.push((true, format!("stopped watching {table}"), sql));
        }
        // These go first, since a trigger's name does not depend on letter case.
        let is_spare =
            |it: &&Trigger| !wanted_names.contains(&it.name) && !it.name.starts_with(prune::TRIGGER);
        let spare: String = found.iter().filter(is_spare).map(Trigger::removal).collect();
        if !spare.is_empty() {
            self.add(true, "removed the triggers that nothing needs".into(), spare);
        }
        steps.into_iter().for_each(|(differs, said, sql)| self.add(differs, said, sql));
        Ok(())
    }

    fn subscribers(&mut self, namespace: &str, needs: Option<&Needs>, stored: &[Stored]) -> Outcome<()> {
        let (wanted, namespace) = (needs.map_or(&[][..], |needs| &needs.subscribers), literal(namespace));
        for subscriber in wanted {
            let name = &subscriber.subscription.name;
            let sql = format!(
                "INSERT INTO freshline_subscribers (namespace, name, definition, start)\n\
                 SELECT {namespace}, {}, {},\n  \
                 '{{\"id\":' || coalesce(max(id), 0) || ',\"nonce\":' || coalesce(nonce, 0) || ',\"shapes\":' || {} || '}}'\n\
                 FROM freshline_log WHERE true\n\
                 ON CONFLICT (namespace, name) DO UPDATE SET definition = excluded.definition;\n",
                literal(name),
                json(subscriber)?,
                json(&shapes(subscriber, &self.survey.schema))?,
            );
            let differs = !stored.iter().any(|stored| stored.subscriber == *subscriber);
            self.add(differs, format!("stored the subscriber {name:?}"), sql);
        }
        for name in stored.iter().map(|stored| &stored.subscriber.subscription.name) {
            if !wanted.iter().any(|subscriber| subscriber.subscription.name == *name) {
                let which = format!("namespace = {namespace} AND name = {}", literal(name));
                let sql = format!("DELETE FROM freshline_subscribers WHERE {which};\n");
                self.add(true, format!("removed the subscriber {name:?}"), sql);
            }
        }
        Ok(())
    }
}

fn json(value: &impl Serialize) -> Outcome<String> {
    Ok(literal(&serde_json::to_string(value)?))
}
