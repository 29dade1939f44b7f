//! Reads the catalog for the tracker, and remembers what the log needs to know from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use derive_new::new;
use freshline_core::Result;
use parking_lot::Mutex;
use rusqlite::Connection;

use super::describe::describe;
use super::inventory::Inventory;
use crate::catalog::Schema;
use crate::query::{Descriptions, Inquiry, Inspection, Inspector};
use crate::sqlite::connection::{File, Outcome};
use crate::sqlite::storage::Backup;

#[derive(new)]
pub(crate) struct SqliteInspector {
    file: Arc<File>,
    #[new(default)]
    may_fail_midway: AtomicBool,
    #[new(default)]
    backup: Mutex<Option<Arc<Backup>>>,
}

impl SqliteInspector {
    /// Whether any schema so far had a trigger that [may fail midway](Inventory::may_fail_midway).
    pub(crate) fn may_fail_midway(&self) -> bool {
        self.may_fail_midway.load(Ordering::Acquire)
    }

    /// The copy that was taken when the installation was last found whole.
    pub(crate) fn backup(&self) -> Option<Arc<Backup>> {
        self.backup.lock().clone()
    }
}

#[async_trait]
impl Inspector for SqliteInspector {
    async fn inspect(&self, statements: &[Inquiry]) -> Result<Inspection> {
        let statements = statements.to_vec();
        let look = self.file.run(move |db| {
            // After an error the connection is closed, which ends the transaction.
            db.execute_batch("BEGIN")?;
            let inventory = Inventory::read(db)?;
            let backup = inventory.schema.lease.map(|lease| Backup::take(db, lease)).transpose()?;
            let descriptions = describe_all(db, statements, &inventory.schema)?;
            db.execute_batch("COMMIT")?;
            Ok((inventory, backup, descriptions))
        });
        let (inventory, backup, descriptions) = look.await?;
        self.may_fail_midway.fetch_or(inventory.may_fail_midway, Ordering::AcqRel);
        if let Some(backup) = backup {
            *self.backup.lock() = Some(backup.into());
        }
        Ok(Inspection { schema: inventory.schema, descriptions })
    }

    async fn describe(&self, statements: &[Inquiry], schema: &Arc<Schema>) -> Result<Descriptions> {
        let (statements, schema) = (statements.to_vec(), schema.clone());
        self.file.run(move |db| describe_all(db, statements, &schema)).await
    }
}

fn describe_all(db: &mut Connection, statements: Vec<Inquiry>, schema: &Schema) -> Outcome<Descriptions> {
    statements.into_iter().map(|it| Ok((it.clone(), describe(db, &it.sql, &schema.catalog)?))).collect()
}
