//! What a poll finds, whatever order transactions take.

use freshline_core::Tag;
use freshline_core::backend::{Invalidation, Origin, Subscription};
use freshline_core::limits::POLL_CHANGES;
use freshline_sql::Requirements;
use freshline_testkit::postgres_client;

use crate::fixture::*;

#[tokio::test]
async fn commits_out_of_order_all_arrive_and_an_idle_transaction_holds_up_nothing() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    let (slow, idle) = (server.client().await, server.client().await);
    idle.batch_execute("BEGIN; SELECT pg_current_xact_id()").await.unwrap();
    slow.batch_execute("BEGIN; UPDATE notes SET title = 'x' WHERE id = 1").await.unwrap();
    server.execute("BEGIN; UPDATE notes SET title = 'no' WHERE id = 3; ROLLBACK").await;
    server.execute("UPDATE notes SET title = 'y' WHERE id = 2").await;
    follower.expect(&["notes.id=2"]).await;
    follower.expect(&[]).await;

    prune_everything(&server.url()).await;
    assert_eq!(count(&server, "freshline.log").await, 0, "an open transaction does not stop pruning");
    slow.batch_execute("COMMIT").await.unwrap();
    follower.expect(&["notes.id=1"]).await;
}

#[tokio::test]
async fn pruning_a_commit_that_was_running_at_the_last_poll_is_a_gap() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let slow = server.client().await;
    slow.batch_execute("BEGIN; UPDATE notes SET title = 'x' WHERE id = 1").await.unwrap();
    server.execute("UPDATE notes SET title = 'y' WHERE id = 2").await;
    let mut follower = Follower::new(&database).await;
    slow.batch_execute("COMMIT").await.unwrap();
    prune_everything(&server.url()).await;
    assert!(follower.poll().await.floor.is_some());
    follower.expect(&[]).await;
}

#[tokio::test]
async fn pruning_keeps_what_is_younger_than_the_retention() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    server.execute("DELETE FROM notes WHERE id = 1").await;
    follower.log.prune().await.unwrap();
    follower.log.prune().await.unwrap();
    follower.expect(&["notes.id=1"]).await;
}

#[tokio::test]
async fn savepoints_prepared_transactions_and_every_kind_of_write_are_logged() {
    let schema = format!(
        "CREATE TABLE accounts (id int PRIMARY KEY); INSERT INTO accounts VALUES (10), (20); {NOTES}
        ALTER TABLE notes ADD FOREIGN KEY (account_id) REFERENCES accounts ON DELETE CASCADE"
    );
    let (server, database) = installed(&schema, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    let deep = "SAVEPOINT s; UPDATE notes SET version = version + 1 WHERE id = 1;".repeat(200);
    for (sql, tags) in [
        (
            &*format!("BEGIN; {deep} SAVEPOINT t; DELETE FROM notes; ROLLBACK TO t; COMMIT"),
            &["notes.id=1"][..],
        ),
        ("BEGIN; UPDATE notes SET title = 'p' WHERE id = 2; PREPARE TRANSACTION 'p'", &[]),
        ("COMMIT PREPARED 'p'", &["notes.id=2"]),
        (
            "INSERT INTO notes (id) VALUES (1), (4) ON CONFLICT (id) DO UPDATE SET title = 'u'",
            &["notes.id=1", "notes.id=4"],
        ),
        ("MERGE INTO notes USING (SELECT 4 AS n) s ON id = n WHEN MATCHED THEN DELETE", &["notes.id=4"]),
        ("UPDATE notes SET id = 5 WHERE id = 2", &["notes.id=2", "notes.id=5"]),
        ("DELETE FROM accounts WHERE id = 20", &["notes.id=3"]),
    ] {
        server.execute(sql).await;
        follower.expect(tags).await;
    }
    server.superuser().await.batch_execute("COPY notes (id) FROM PROGRAM 'echo 9'").await.unwrap();
    follower.expect(&["notes.id=9"]).await;
}

#[tokio::test]
async fn a_bulk_write_is_logged_as_its_table_and_a_rollback_does_not_hide_later_rows() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    let client = server.client().await;
    let bulk = "INSERT INTO notes (id) SELECT generate_series(100, 30000)";
    client
        .batch_execute(&format!(
            "BEGIN; SAVEPOINT s; {bulk}; ROLLBACK TO s; DELETE FROM notes WHERE id = 1; COMMIT"
        ))
        .await
        .unwrap();
    follower.expect(&["notes.id=1"]).await;
    client.batch_execute(bulk).await.unwrap();
    let changes = &follower.poll().await.changes;
    assert!(changes.iter().any(|change| change.tag == Tag::table("notes")) && changes.len() < 2000);
    client.batch_execute("DELETE FROM notes WHERE id = 2").await.unwrap();
    follower.expect(&["notes.id=2"]).await;
}

#[tokio::test]
async fn a_poll_past_the_limit_gives_whole_tables_and_keeps_own_tags() {
    let subscription = Subscription { name: "all".into(), tables: strings(&["notes"]), ..Default::default() };
    let setup = Requirements {
        subscriptions: vec![subscription],
        ..watching("notes", &["id", "account_id", "version", "views"])
    };
    let (server, database) = installed(NOTES, &setup).await;
    let mut follower = Follower::new(&database).await;
    let before = follower.last.position.clone();
    server
        .execute(&format!("INSERT INTO notes (id) SELECT generate_series(100, 100 + {POLL_CHANGES} / 4)"))
        .await;
    let own = [Invalidation { tag: Tag::own("prices", "eu"), version: None }];
    follower.log.append(&own, &Origin::Application).await.unwrap();
    follower.expect(&["notes", "@prices=eu"]).await;
    assert!(follower.last.changes.iter().all(|it| !before.sees(*it.commits.start(), *it.commits.end())));

    let flood = format!(
        "INSERT INTO freshline.freshline_log (columns, relation) SELECT 1, 'notes' FROM generate_series(1, 5 * {POLL_CHANGES})"
    );
    server.execute(&flood).await;
    let poll = follower.poll().await;
    assert_eq!((poll.floor.as_ref(), poll.changes.len()), (Some(&poll.position), 0));
}

#[tokio::test]
async fn a_plan_made_on_an_empty_log_never_scans_it() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    server.execute("VACUUM ANALYZE freshline.freshline_log").await;
    let client = server.client().await;
    let poll = "SELECT freshline.poll(pg_current_snapshot(), token, 0, 1000) FROM freshline.freshline_epoch;";
    client.batch_execute(&format!("BEGIN; {}", poll.repeat(10))).await.unwrap();
    let scans = "SELECT seq_scan, idx_scan FROM pg_stat_xact_user_tables WHERE relname = 'freshline_log'";
    let row = client.query_one(scans, &[]).await.unwrap();
    assert!(row.get::<_, i64>(0) == 0 && row.get::<_, i64>(1) > 0);
    drop(database);
}

#[tokio::test]
async fn the_application_appends_in_its_own_transaction_with_no_right_on_the_log() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    let client = postgres_client(&server.create_role("web").await).await;
    server.execute("GRANT USAGE ON SCHEMA freshline TO web").await;
    let tags = [Tag::own("prices", "it's"), Tag::own("keys", "a\0b"), Tag::row("notes", "id", 7)];
    let sql = database.append_sql(&tags.map(|tag| Invalidation { tag, version: None }));
    for (end, tags) in [("ROLLBACK", &[][..]), ("COMMIT", &["@prices=it's", "@keys", "notes.id=7"])] {
        client.batch_execute("BEGIN").await.unwrap();
        client.execute(&sql.text, &[&sql.parameters[0]]).await.unwrap();
        follower.expect(&[]).await;
        client.batch_execute(end).await.unwrap();
        follower.expect(tags).await;
    }
}
