//! Stores operators' records, and the nodes' replies to their questions.

use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use freshline_core::Result;
use freshline_core::backend::{NodeId, Operations, Record};

use crate::postgres::connection::{Pool, storable};

#[derive(new)]
pub(crate) struct PostgresOperations {
    control: Arc<Pool>,
}

#[async_trait]
impl Operations for PostgresOperations {
    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.control.json(include_str!("records.sql"), &[&limit]).await
    }

    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let sql = "INSERT INTO freshline.freshline_answers (question, node, answer) VALUES (hashtextextended($1, 0), $2, $3) \
                   ON CONFLICT (question, node) DO UPDATE SET answer = excluded.answer, at = excluded.at";
        let (question, node, text) = (storable(question), node.0.cast_signed(), storable(text));

        self.control.execute(sql, &[&question, &node, &text]).await
    }

    async fn replies(&self, question: &str) -> Result<Vec<String>> {
        let sql = "SELECT to_json(ARRAY(SELECT answer FROM freshline.freshline_answers WHERE question = hashtextextended($1, 0)))::text";
        self.control.json(sql, &[&storable(question)]).await
    }
}
