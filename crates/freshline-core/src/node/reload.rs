//! Puts a configuration in force, and goes on trying the caches in it that the database refused.

use std::collections::BTreeMap;

use super::{Configured, Context};
use crate::{Policy, Result};

impl Context {
    pub(super) async fn reload(&self, policies: BTreeMap<String, Policy>) -> Result<()> {
        let _alone = self.reloading.lock().await;
        let before = self.caches.lock().configured.clone();
        self.put_in_force(Configured::plan(self, policies, &before).await?).await
    }

    /// Asks the database again about the queries that it refused.
    pub(super) async fn retry_refused(&self) -> Result<()> {
        let _alone = self.reloading.lock().await;
        let before = self.caches.lock().configured.clone();
        if before.refusals().is_empty() {
            return Ok(());
        }
        let configured = Configured::plan(self, before.policies.clone(), &before).await?;
        if configured.refusals() == before.refusals() { Ok(()) } else { self.put_in_force(configured).await }
    }

    async fn put_in_force(&self, configured: Configured) -> Result<()> {
        if self.watches_tables {
            // So that the history knows the relations of new queries before their first load.
            self.follower.catch_up().await?;
        }
        self.caches.lock().adopt(self, configured)?;
        self.log_faults();
        Ok(())
    }

    /// Why each configured cache that cannot be read now cannot.
    pub(super) fn faults(&self) -> Vec<String> {
        let configured = self.caches.lock().configured.clone();
        let unwatched =
            configured.policies.values().filter_map(|policy| self.check_dependencies(policy).err());
        let unusable = self.open_caches().into_iter().filter_map(|cache| cache.fault());
        let mut faults = configured.refusals();
        faults.extend(unwatched.chain(unusable).map(|error| error.to_string()));
        faults.sort();
        faults.dedup();
        faults
    }

    pub(super) fn log_faults(&self) {
        for alarm in self.faults() {
            tracing::error!(alarm, "reads of this cache fail until that is mended");
        }
    }
}
