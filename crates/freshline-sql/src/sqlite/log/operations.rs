//! Stores operators' records, and the nodes' replies to their questions.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use derive_new::new;
use freshline_core::Result;
use freshline_core::backend::{NodeId, Operations, Record};
use rusqlite::params;

use crate::sqlite::connection::{File, millis, now, rows, sidecar};

const REPLY_RETENTION: Duration = Duration::from_secs(600);

#[derive(new)]
pub(crate) struct SqliteOperations {
    file: Arc<File>,
}

#[async_trait]
impl Operations for SqliteOperations {
    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        let reading = self.file.read(move |db| {
            let sql = "SELECT record FROM _cf_freshline_records ORDER BY id DESC LIMIT ?1";
            let texts: Vec<String> = rows(db, sql, [i64::try_from(limit).unwrap_or(-1)], |row| row.get(0))?;
            texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
        });
        reading.await
    }

    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let (file, question, text) = (self.file.clone(), question.to_owned(), text.to_owned());
        let replying = self.file.run(move |_| {
            let sidecar = sidecar::open(&file)?;
            sidecar.execute("DELETE FROM answers WHERE at < ?1", [now() - millis(REPLY_RETENTION)])?;
            sidecar.execute(
                "REPLACE INTO answers VALUES (?1, ?2, ?3, ?4)",
                params![question, node.0.cast_signed(), text, now()],
            )?;
            Ok(())
        });
        replying.await
    }

    async fn replies(&self, question: &str) -> Result<Vec<String>> {
        let (file, question) = (self.file.clone(), question.to_owned());
        let reading = self.file.run(move |_| {
            let Some(sidecar) = sidecar::existing(&file)? else { return Ok(Vec::new()) };
            rows(&sidecar, "SELECT text FROM answers WHERE question = ?1", [question], |row| row.get(0))
        });
        reading.await
    }
}
