//! Installs, upgrades and removes what Freshline keeps in a database.
//!
//! A migration is a list of steps, each of which leaves the database sound. `install` commits them one by one, so
//! it never holds up the writers of two tables at once. A script may run in a transaction, so it tries them together.

use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use freshline_core::{Error, Result};
use tokio_postgres::error::SqlState;

use super::migration::{Step, Target, statement};
use super::plan::{CurrentState, Plan};
use super::warnings::warnings;
use crate::install::{Installation, Installer, Needs};
use crate::postgres::catalog::read_inventory;
use crate::postgres::connection::{Pool, Pools, Transaction, database_in_flux, errors};
use crate::postgres::query::missing_privileges;
use crate::postgres::storage::SchemaStatus;
use crate::query::Parsed;
use crate::settings::Settings;

/// How often to plan again because another installation came in between.
const ATTEMPTS: usize = 1000;

#[derive(new)]
pub(crate) struct PostgresInstaller {
    pools: Arc<Pools>,
    settings: Settings,
}

#[async_trait]
impl Installer for PostgresInstaller {
    async fn install(&self, needs: &Needs) -> Result<Installation> {
        migrate(&self.pools.control, |current, target| current.install(needs, target)).await
    }

    async fn install_sql(&self, needs: &Needs) -> Result<String> {
        let plan = read_current(&self.pools.control).await?.install(needs, Target::Any)?;
        let heading = "-- Freshline's change log and triggers. Run this as the owner of the tables.";
        Ok(format!("{heading}\n{}\n", statement(&plan.steps, Target::Any)))
    }

    async fn uninstall(&self, namespace: &str) -> Result<Installation> {
        migrate(&self.pools.control, |current, _| Ok(current.uninstall(namespace))).await
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        warnings(&self.pools.control, &self.settings).await
    }

    async fn missing_privileges(&self, query: &Parsed) -> Result<Vec<String>> {
        missing_privileges(&self.pools.loads, query).await
    }
}

/// Takes the steps of `plan` one by one, and plans again whenever another installation has come in between.
async fn migrate(
    pool: &Arc<Pool>,
    plan: impl Fn(&CurrentState, Target) -> Result<Plan>,
) -> Result<Installation> {
    let mut changes = Vec::new();
    'planning: for _ in 0..ATTEMPTS {
        let current = read_current(pool).await?;
        let mut target = Target::Seen { manifest_hash: current.status.manifest_hash };
        let Plan { steps, unused } = plan(&current, target)?;
        for step in steps {
            match take(pool, &step, target, changes.len()).await? {
                StepOutcome::Done(next) => target = next,
                StepOutcome::Overtaken => continue 'planning,
            }
            changes.push(step.change);
            // The first step has brought the schema up to date, and only now can the triggers be examined.
            if !current.manifest.is_current() {
                continue 'planning;
            }
        }
        return Ok(Installation { changes, unused });
    }
    Err(database_in_flux())
}

async fn read_current(pool: &Arc<Pool>) -> Result<CurrentState> {
    let reading = pool.in_snapshot(async |connection| {
        let status = SchemaStatus::read(connection).await?;
        let manifest = status.manifest(connection).await?;
        Ok(CurrentState { status, manifest, inventory: read_inventory(connection).await? })
    });
    reading.await
}

enum StepOutcome {
    /// With the target of the next step.
    Done(Target),
    /// Another installation has changed the manifest since the step was planned.
    Overtaken,
}

/// Takes one step in a transaction of its own, after `done` others.
async fn take(pool: &Arc<Pool>, step: &Step, target: Target, done: usize) -> Result<StepOutcome> {
    let taking = pool.lend(async |connection| {
        connection.begin(Transaction::Write).await?;
        // The statement keeps its own deadline.
        connection.run("SET LOCAL statement_timeout = 0").await?;
        match connection.client().batch_execute(&statement(std::slice::from_ref(step), target)).await {
            Ok(()) => {
                let manifest_hash = SchemaStatus::read(connection).await?.manifest_hash;
                connection.run("COMMIT").await.map(|()| StepOutcome::Done(Target::Seen { manifest_hash }))
            }
            Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => {
                connection.run("ROLLBACK").await.map(|()| StepOutcome::Overtaken)
            }
            Err(error) => Err(refusal(&error, done)),
        }
    });
    taking.await
}

fn refusal(error: &tokio_postgres::Error, done: usize) -> Error {
    let cause = errors::complaint(error);
    let outcome = if done == 0 { "nothing was changed" } else { "it stopped part of the way, which is safe" };
    if errors::is_transient(error) {
        Error::Unavailable(format!("{outcome}: {cause}. Try again when no long transaction holds the tables"))
    } else {
        Error::Config(format!(
            "{outcome}: {cause}. This takes the primary, and a role that owns the tables and may create a schema: \
             connect as that role, or have it run what `freshline install --sql` prints. If another role installed \
             Freshline first, that role must upgrade it, and run SELECT freshline.share_with('ROLE') for this one"
        ))
    }
}
