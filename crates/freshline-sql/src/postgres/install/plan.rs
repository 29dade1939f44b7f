//! Works out the steps that make a database match a configuration.

use std::collections::BTreeMap;

use freshline_core::{Error, Result};
use serde_json::json;

use super::migration::{Step, Target};
use crate::catalog::{Subscriber, Watch, Watches, merge};
use crate::install::{Existing, Needs, Reconciled};
use crate::postgres::catalog::Inventory;
use crate::postgres::connection::string;
use crate::postgres::storage::{Edit, Manifest, SchemaStatus, Trigger, Watched, layout, trigger};

/// What a database has, before an installation changes it.
pub(super) struct CurrentState {
    pub(super) status: SchemaStatus,
    pub(super) manifest: Manifest,
    pub(super) inventory: Inventory,
}

/// The steps to take, in order.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) unused: Vec<String>,
}

impl CurrentState {
    pub(super) fn install(&self, wanted: &Needs, target: Target) -> Result<Plan> {
        let (manifest, namespace) = (&self.manifest, wanted.namespace.as_str());
        let is_script = matches!(target, Target::Any);
        let stored = manifest.subscribers_of(namespace);
        let existing =
            Existing { namespaces: &manifest.namespaces, subscribers: &stored, lease: manifest.lease() };
        let Reconciled { needs, unused } = wanted.reconcile(&existing, &self.inventory.schema.catalog)?;
        if !is_script {
            self.refuse_others_tables(&wanted.watches)?;
        }
        let mut steps = Vec::from_iter((is_script || !manifest.is_current()).then(|| self.schema_step()));
        if self.status.is_published && self.status.is_owner {
            let change =
                "made Freshline's tables unlogged, which keeps them out of the publication FOR ALL TABLES";
            let sql = "LOCK TABLE freshline.current_epoch IN ACCESS EXCLUSIVE MODE;\n\
                       PERFORM freshline.leave_publications();";
            steps.push(Step::running(change, sql.into()));
        }
        steps.extend(self.subscriber_removals(namespace, &needs.subscribers));
        let mut namespaces = manifest.namespaces.clone();
        if namespaces.insert(namespace.into(), needs.watches.clone()).as_ref() != Some(&needs.watches)
            || is_script
        {
            let path = ["namespaces", namespace];
            let clearing = needs.prune.then(|| Edit::remove(&path));
            let edits = clearing.into_iter().chain([Edit::add(&path, &needs.watches)]).collect();
            steps.push(Step::editing(format!("stored the watches of the namespace {namespace}"), edits));
        }
        let micros = u64::try_from(needs.lease.as_micros()).unwrap_or(u64::MAX);
        if is_script || manifest.lease().map(|lease| lease.as_micros()) != Some(micros.into()) {
            let edits = vec![Edit::add(&["settings"], json!({"lease_micros": micros}))];
            steps.push(Step::editing(format!("stored the lease of {:?}", needs.lease), edits));
        }
        steps.extend(self.triggers(namespace, &namespaces, is_script.then_some(&wanted.watches)));
        for subscriber in needs.subscribers.iter().filter(|it| is_script || !stored.contains(it)) {
            let name = &subscriber.subscription.name;
            let edits = vec![Edit::add(&["subscribers", namespace], json!({name: subscriber}))];
            steps.push(Step::editing(format!("stored the subscriber {name}"), edits));
        }
        steps.extend(is_script.then(|| self.grants_step()));
        Ok(Plan { steps, unused })
    }

    pub(super) fn uninstall(&self, namespace: &str) -> Plan {
        let mut namespaces = self.manifest.namespaces.clone();
        let was_installed = namespaces.remove(namespace).is_some();
        let is_last = namespaces.is_empty() && self.manifest.schema.is_some() && self.status.is_owner;
        if !was_installed && !is_last {
            return Plan::default();
        }
        let mut steps = Vec::from_iter((!self.manifest.is_current()).then(|| self.schema_step()));
        steps.extend(self.subscriber_removals(namespace, &[]));
        steps.extend(self.triggers(namespace, &namespaces, None));
        steps.push(if is_last {
            Step::running("removed the change log and the schema freshline", layout::removal())
        } else {
            let edits =
                vec![Edit::remove(&["namespaces", namespace]), Edit::remove(&["subscribers", namespace])];
            Step::editing(format!("removed the watches of the namespace {namespace}"), edits)
        });
        Plan { steps, unused: Vec::new() }
    }

    fn schema_step(&self) -> Step {
        let change = match self.manifest.schema {
            None => "created the change log in the schema freshline",
            Some(_) => "brought the schema freshline up to date",
        };
        Step::running(change, layout::creation())
    }

    fn grants_step(&self) -> Step {
        let sql = format!(
            "-- The GRANTs for the role that Freshline connects as. Repeat this for any other.\n\
             IF pg_has_role((SELECT nspowner FROM pg_namespace WHERE nspname = 'freshline'), 'USAGE') THEN\n  \
             PERFORM freshline.grant_to(rolname) FROM pg_roles WHERE rolname = {} AND rolname <> current_user;\n\
             END IF;",
            string(&self.inventory.role)
        );
        Step { sql, ..Step::default() }
    }

    fn subscriber_removals(&self, namespace: &str, kept: &[Subscriber]) -> Vec<Step> {
        let names = self.manifest.subscribers_of(namespace).into_iter().map(|it| it.subscription.name);
        let removal = |name: String| {
            let edits = vec![Edit::remove(&["subscribers", namespace, &name])];
            Step::editing(format!("removed the subscriber {name}"), edits)
        };
        names.filter(|name| !kept.iter().any(|it| it.subscription.name == *name)).map(removal).collect()
    }

    /// Fails before anything has changed if a trigger is needed that this role cannot write.
    fn refuse_others_tables(&self, wanted: &Watches) -> Result<()> {
        let is_logged = |table: &str, watch: &Watch| {
            let stored = self.manifest.watches.get(table);
            stored.is_some_and(|it| it.watch.includes(watch)) && !self.inventory.schema.is_off(table)
        };
        match wanted.iter().find(|(table, watch)| self.is_anothers(table) && !is_logged(table, watch)) {
            None => Ok(()),
            Some((table, _)) => Err(Error::Config(format!(
                "nothing was changed: only the owner of {table} can write its trigger. Connect as that role, or have \
                 it run what `freshline install --sql` prints"
            ))),
        }
    }

    fn is_anothers(&self, table: &str) -> bool {
        self.inventory.schema.catalog.relations.get(table).is_some_and(|relation| relation.owned_by_another)
    }

    /// Makes the triggers match the watches of all `namespaces`, but leaves those of another owner to that
    /// owner's installation. A script writes the triggers of `scripted` whether or not they are right here.
    fn triggers(
        &self,
        namespace: &str,
        namespaces: &BTreeMap<String, Watches>,
        scripted: Option<&Watches>,
    ) -> Vec<Step> {
        let (inventory, catalog) = (&self.inventory, &self.inventory.schema.catalog);
        let merged = merge(namespaces.values(), catalog);
        // A role that owns none of its tables prints the script for the role that does.
        let is_for_another =
            scripted.is_some_and(|watches| watches.keys().all(|table| self.is_anothers(table)));
        let may_write = |table: &str| is_for_another || !self.is_anothers(table);
        let was_ours =
            |table: &str| self.manifest.namespaces.get(namespace).is_some_and(|it| it.contains_key(table));
        let may_remove =
            |table: &str| may_write(table) && (is_for_another || self.status.is_owner || was_ours(table));
        let removal = |table: &String| Step {
            change: format!("removed the trigger of {table}"),
            dropped: Some(trigger::name(table)),
            sql: trigger::removal(table),
            edits: vec![Edit::remove(&["watches", table])],
            table: None,
        };
        let unneeded =
            self.manifest.watches.keys().filter(|table| !merged.contains_key(*table) && may_remove(table));
        let mut steps: Vec<_> = unneeded.map(removal).collect();
        for (table, watch) in &merged {
            let Some(relation) = catalog.relations.get(table) else { continue };
            let (trigger, has_strays) =
                (Trigger { table, relation, watch }, inventory.has_strays(table, relation));
            let installed = inventory.schema.installed.get(table);
            let is_logged = installed.is_some_and(|it| it.watch == *watch && it.fault.is_none());
            let is_right = is_logged && inventory.knows_types(&trigger) && !has_strays;
            if (is_right || !may_write(table)) && !scripted.is_some_and(|it| it.contains_key(table)) {
                continue;
            }
            let watched = Watched {
                schema: relation.schema.clone(),
                table: relation.name.clone(),
                watch: watch.clone(),
                revision: trigger.revision(),
            };
            let verb = if self.manifest.watches.contains_key(table) { "rewrote" } else { "created" };
            let clearing = if has_strays { trigger::removal(table) + "\n" } else { String::new() };
            steps.push(Step {
                change: format!("{verb} the trigger of {table}"),
                table: Some(trigger::target(relation)),
                dropped: has_strays.then(|| trigger::name(table)),
                sql: clearing + &trigger.creation(catalog),
                edits: vec![Edit::add(&["watches"], json!({table: watched}))],
            });
        }
        steps
    }
}
