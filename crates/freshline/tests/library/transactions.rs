//! The sqlx helpers, on each database.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use freshline::{Error, Outcome, Tag, Update, WriteError};
use serde_json::Value;

use crate::{NOTE, Sqlite, installed, title, with};

/// The pool's type differs between the databases, so the suite is a macro.
macro_rules! on_database {
    ($name:ident, $start:expr) => {
        mod $name {
            use super::*;

            #[tokio::test]
            async fn a_tag_written_in_a_transaction_counts_only_if_it_commits() {
                let (_database, pool, node) = $start.await;
                let loads = Arc::new(AtomicU64::new(0));
                let load = move |_| std::future::ready(Ok::<_, Error>(loads.fetch_add(1, Ordering::Relaxed)));
                let prices = node.cache::<String, u64>("price").ttl(std::time::Duration::from_secs(600));
                let prices = prices.depends_on(["@prices = $1"]).loader(load).build().unwrap();
                let region = "e'u\"; --".to_owned();
                assert_eq!(prices.get(&region).await.unwrap(), Some(0));

                for (commits, after) in [(false, 0), (true, 1)] {
                    let mut transaction = pool.begin().await.unwrap();
                    node.invalidate_in(&mut transaction, Tag::own("prices", &region)).await.unwrap();
                    assert_eq!(prices.get(&region).await.unwrap(), Some(0));
                    if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
                    assert_eq!(prices.get(&region).await.unwrap(), Some(after));
                }
            }

            #[tokio::test]
            async fn a_rows_tag_is_spelled_as_the_triggers_spell_it() {
                let (_database, pool, node) = $start.await;
                let notes = node.query::<i64, Value>("note").unwrap();
                notes.get_many(&[1, 2]).await.unwrap();
                let mut transaction = pool.begin().await.unwrap();
                node.invalidate_in(&mut transaction, Tag::row("NOTES", "id", "001")).await.unwrap();
                let unwatched = node.invalidate_in(&mut transaction, Tag::table("notse")).await;
                assert!(matches!(unwatched, Err(WriteError::Freshline(Error::Config(_)))), "{unwatched:?}");
                transaction.commit().await.unwrap();
                assert_eq!(notes.read(&1).await.unwrap().outcome(), Outcome::StaleRebuilt);
                assert_eq!(notes.read(&2).await.unwrap().outcome(), Outcome::HitCurrent);
            }

            #[tokio::test]
            async fn a_transaction_reads_its_own_write_and_nobody_else_does_until_it_commits() {
                let (_database, pool, node) = $start.await;
                assert_eq!(title(&node, 1).await, "one");
                for (commits, after) in [(false, "one"), (true, "new")] {
                    let mut transaction = pool.begin().await.unwrap();
                    let update = Update::row("notes", "id", 1_i64).set("title", "new");
                    update.if_version("version", 1, &mut *transaction).await.unwrap();
                    let own = sqlx::query_as(node.sql("note").unwrap()).bind(1_i64);
                    let own: (String, i64) = own.fetch_one(&mut *transaction).await.unwrap();
                    assert_eq!(own, ("new".into(), 2));
                    assert_eq!(title(&node, 1).await, "one");
                    if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
                    assert_eq!(title(&node, 1).await, after);
                }
            }

            #[tokio::test]
            async fn of_concurrent_editors_one_wins_and_the_others_are_told() {
                let (_database, pool, node) = $start.await;
                let mut editors = tokio::task::JoinSet::new();
                for editor in 0..6 {
                    let (pool, text) = (pool.clone(), format!("it's {editor}"));
                    editors.spawn(async move {
                        let update =
                            Update::row("notes", "id", 1_i64).and("account_id", 10_i64).set("title", &text);
                        (update.if_version("version", 1, &pool).await, text)
                    });
                }
                let mut edits = editors.join_all().await;
                edits.retain(|(result, _)| !matches!(result, Err(WriteError::Conflict)));
                let [(Ok(2), winner)] = &edits[..] else { panic!("{edits:?}") };
                assert_eq!(title(&node, 1).await, **winner);
                assert_eq!(title(&node, 2).await, "two");
            }

            #[tokio::test]
            async fn the_databases_own_refusals_are_no_conflict() {
                let (_database, pool, _node) = $start.await;
                let taken = Update::row("notes", "id", 1_i64)
                    .set("title", "two")
                    .if_version("version", 1, &pool)
                    .await;
                let Err(WriteError::Database(sqlx::Error::Database(cause))) = taken else {
                    panic!("{taken:?}")
                };
                assert!(cause.is_unique_violation());
                for column in ["idd", "id\" = 1 OR \"id"] {
                    let misspelled =
                        Update::row("notes", column, 1_i64).if_version("version", 1, &pool).await;
                    assert!(matches!(misspelled, Err(WriteError::Database(_))), "{misspelled:?}");
                }
                let gone = Update::row("notes", "id", 9_i64).if_version("version", 1, &pool).await;
                assert!(matches!(gone, Err(WriteError::Conflict)));
            }
        }
    };
}

#[tokio::test]
async fn an_update_in_a_named_schema_leaves_the_search_paths_table_alone() {
    let (server, pool) = crate::postgres().await;
    server.execute(r#"CREATE SCHEMA "Old"; CREATE TABLE "Old".notes AS TABLE notes"#).await;
    let edit = || Update::row("notes", "id", 1_i64).set("title", "new");
    for update in [edit().in_schema("Old"), edit()] {
        assert_eq!(update.if_version("version", 1, &pool).await.unwrap(), 2);
    }
}

on_database!(postgres, async {
    let (server, pool) = crate::postgres().await;
    (server, pool.clone(), installed(with(NOTE).postgres(pool)).await)
});

on_database!(sqlite, async {
    let database = Sqlite::new().await;
    let (pool, node) = (database.pool.clone(), installed(database.builder(NOTE)).await);
    (database, pool, node)
});
