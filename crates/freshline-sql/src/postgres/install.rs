//! Works out and runs the migration that makes the database match a configuration.

use std::collections::BTreeMap;

use freshline_core::{Error, Result};
use serde::Serialize;

use super::catalog::Look;
use super::trigger::{self, Trigger, dollar_quoted};
use super::{Postgres, errors, guard, inspect, string};
use crate::Installation;
use crate::subscriber::Subscriber;
use crate::watch::{Held, Needs, Reconciled, Watches, merge};

const SCHEMA: [&str; 4] = [
    include_str!("sql/tables.sql"),
    include_str!("sql/fingerprints.sql"),
    include_str!("sql/log.sql"),
    include_str!("sql/outbox.sql"),
];

/// Statements of PL/pgSQL, and what they change.
#[derive(Default)]
pub(super) struct Migration {
    statements: Vec<String>,
    changes: Vec<String>,
    unused: Vec<String>,
}

impl Migration {
    fn step(&mut self, change: String, sql: String) {
        self.changes.push(change);
        self.statements.push(sql);
    }

    /// One statement, so that it is all or nothing whether or not it is run in a transaction.
    pub(super) fn script(&self) -> String {
        let block = format!("\nBEGIN\n\n{}\n\nEND\n", self.statements.join("\n\n"));
        format!(
            "-- Freshline's change log and triggers. Run this as the owner of the tables.\nDO {};\n",
            dollar_quoted(&block, "freshline")
        )
    }

    /// Makes the triggers match the watches of all `namespaces`. Those in `always` are written anyway.
    fn triggers(
        &mut self,
        look: &Look,
        namespaces: &BTreeMap<String, Watches>,
        always: &Watches,
    ) -> Result<()> {
        let catalog = &look.schema.catalog;
        let merged = merge(namespaces.values(), catalog);
        for table in look.schema.installed.keys().filter(|table| !merged.contains_key(*table)) {
            let forget = format!("DELETE FROM freshline.watches WHERE relation = {};", string(table));
            self.step(
                format!("removed the trigger of {table}"),
                format!("{}\n{forget}", trigger::removal(table)),
            );
        }
        for (table, watch) in &merged {
            let (Some(relation), installed) =
                (catalog.relations.get(table), look.schema.installed.get(table))
            else {
                continue;
            };
            let (trigger, strays) = (Trigger { table, relation, watch }, look.has_strays(table, relation));
            let is_right = installed.is_some_and(|it| it.watch == *watch && it.fault.is_none()) && !strays;
            if is_right && look.knows_types(&trigger) && !look.is_dated(table) && !always.contains_key(table)
            {
                continue;
            }
            self.statements.extend(strays.then(|| trigger::removal(table)));
            self.statements.push(trigger.creation(catalog));
            self.step(
                format!("{} the trigger of {table}", if installed.is_some() { "rewrote" } else { "created" }),
                format!(
                    "INSERT INTO freshline.watches VALUES ({}, {}, {}, {})\n\
                     ON CONFLICT (relation) DO UPDATE SET watch = excluded.watch;",
                    string(table),
                    string(&relation.schema),
                    string(&relation.name),
                    json(watch)?
                ),
            );
        }
        Ok(())
    }

    fn subscribers(
        &mut self,
        look: &Look,
        namespace: &str,
        wanted: &[Subscriber],
        always: bool,
    ) -> Result<()> {
        let stored = look.stored.as_ref().map(|it| it.subscribers_of(namespace)).unwrap_or_default();
        let namespace = string(namespace);
        for name in stored.iter().map(|it| &it.subscription.name) {
            if !wanted.iter().any(|it| it.subscription.name == *name) {
                let sql = format!(
                    "DELETE FROM freshline.subscribers WHERE (namespace, name) = ({namespace}, {});",
                    string(name)
                );
                self.step(format!("removed the subscriber {name}"), sql);
            }
        }
        for subscriber in wanted.iter().filter(|subscriber| always || !stored.contains(subscriber)) {
            let name = &subscriber.subscription.name;
            let sql = format!(
                "PERFORM freshline.renew();\nPERFORM freshline.subscribe({namespace}, {}, {});",
                string(name),
                json(subscriber)?
            );
            self.step(format!("stored the subscriber {name}"), sql);
        }
        Ok(())
    }
}

/// With `whole`, the migration also suits a database that has less installed than this one.
pub(super) fn install(look: &Look, needs: &Needs, whole: bool) -> Result<Migration> {
    let mut namespaces = look.stored.as_ref().map(|stored| stored.namespaces.clone()).unwrap_or_default();
    let subscribers = look.stored.as_ref().map(|it| it.subscribers_of(&needs.namespace)).unwrap_or_default();
    let held = Held { namespaces: &namespaces, subscribers: &subscribers, lease: look.schema.lease };
    let Reconciled { needs, unused } = needs.reconcile(&held, &look.schema.catalog)?;
    let mut migration = Migration { unused, ..Migration::default() };
    if whole || look.stored.is_none() {
        migration.step(
            "created the change log in the schema freshline".into(),
            format!(
                "IF to_regnamespace('freshline') IS NULL THEN\nCREATE SCHEMA freshline;\nEND IF;\n\n\
                 IF to_regclass('freshline.meta') IS NULL THEN\n\n{}\nPERFORM freshline.renew();\nEND IF;",
                SCHEMA.join("\n")
            ),
        );
    }
    let has_code_revision = look.stored.as_ref().map(|stored| stored.has_code_revision);
    if whole || has_code_revision != Some(true) {
        let function = include_str!("sql/code_revision.sql").trim_end();
        migration.statements.push(function.replace("{code}", &guard::code_revision("functions")));
    }
    if has_code_revision == Some(false) {
        migration.changes.push("brought the schema freshline up to date".into());
    }
    let before = namespaces.insert(needs.namespace.clone(), needs.watches.clone());
    if whole || before.as_ref() != Some(&needs.watches) {
        migration.step(
            format!("stored the watches of the namespace {}", needs.namespace),
            format!(
                "INSERT INTO freshline.namespaces VALUES ({}, {})\n\
                 ON CONFLICT (name) DO UPDATE SET watches = excluded.watches;",
                string(&needs.namespace),
                json(&needs.watches)?
            ),
        );
    }
    migration.triggers(look, &namespaces, if whole { &needs.watches } else { const { &Watches::new() } })?;
    migration.subscribers(look, &needs.namespace, &needs.subscribers, whole)?;
    if look.schema.lease.map(|lease| lease.as_micros()) != Some(needs.lease.as_micros()) {
        migration.changes.push(format!("stored the lease of {:?}", needs.lease));
    }
    if whole {
        let role = string(&look.role);
        migration.statements.push(format!(
            "-- The GRANTs for the role that Freshline connects as. Repeat this for any other.\n\
             PERFORM freshline.grant_to(rolname) FROM pg_roles WHERE rolname = {role} AND rolname <> current_user;"
        ));
    }
    let lease = format!("interval '{} microseconds'", needs.lease.as_micros());
    migration.statements.push(format!(
        "UPDATE freshline.meta SET lease = {lease},\n  \
         embargo = greatest(embargo, CASE WHEN lease > {lease} THEN clock_timestamp() + lease END);"
    ));
    Ok(migration)
}

pub(super) fn uninstall(look: &Look, namespace: &str) -> Result<Migration> {
    let mut migration = Migration::default();
    let Some(stored) = &look.stored else { return Ok(migration) };
    let mut namespaces = stored.namespaces.clone();
    if namespaces.remove(namespace).is_none() && !namespaces.is_empty() {
        return Ok(migration);
    }
    migration.subscribers(look, namespace, &[], false)?;
    migration.triggers(look, &namespaces, &Watches::new())?;
    if namespaces.is_empty() {
        migration.step(
            "removed the change log and the schema freshline".into(),
            "DROP SCHEMA freshline CASCADE;".into(),
        );
    } else {
        let name = string(namespace);
        migration.step(
            format!("removed the watches of the namespace {namespace}"),
            format!(
                "DELETE FROM freshline.namespaces WHERE name = {name};\n\
                 DELETE FROM freshline.stamps WHERE namespace = {name};\n\
                 UPDATE freshline.meta SET lease = lease;"
            ),
        );
    }
    Ok(migration)
}

impl Postgres {
    /// Looks, plans and migrates in one transaction. One installation runs at a time.
    pub(super) async fn migrate(
        &self,
        plan: impl FnOnce(&Look) -> Result<Migration>,
    ) -> Result<Installation> {
        let connection = self.chores.take().await?;
        let migrated = async {
            connection.begin(super::pool::Transaction::Write).await?;
            connection.run(include_str!("sql/migrate.sql")).await?;
            let migration = plan(&inspect::look(&connection, true).await?)?;
            if !migration.changes.is_empty() {
                connection
                    .client
                    .batch_execute(&migration.script())
                    .await
                    .map_err(|error| refusal(&error))?;
            }
            connection.run("COMMIT").await?;
            Ok(Installation { changes: migration.changes, unused: migration.unused })
        };
        let migrated = migrated.await;
        connection.end(migrated)
    }
}

fn refusal(error: &tokio_postgres::Error) -> Error {
    let cause = errors::complaint(error);
    if errors::is_passing(error) {
        Error::Unavailable(format!(
            "nothing was changed: {cause}. Try again when no long transaction holds the tables"
        ))
    } else {
        Error::Config(format!(
            "nothing was changed: {cause}. This takes the primary, and a role that owns the tables and may create a \
             schema: connect as that role, or have it run what `freshline install --sql` prints"
        ))
    }
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map(|text| string(&text)).map_err(Error::load)
}
