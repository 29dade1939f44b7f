//! Where changes cannot be listed, a subscriber gets a whole-table event and never silence.

use std::time::Duration;

use freshline::Event;
use freshline_sql::Settings;
use freshline_testkit::{Database, eventually, on_both_databases};

use crate::{Service, summary};

on_both_databases!(
    pruning_waits_for_a_subscriber_and_past_its_limit_gives_a_whole_table_event,
    a_relay_with_no_node_prunes_what_it_has_delivered,
    a_restore_gives_a_whole_table_event,
    a_write_while_the_trigger_was_off_gives_a_whole_table_event,
);

fn has_whole_table(events: &[Event]) -> bool {
    events.iter().any(|event| event.table == "notes" && event.key.is_empty() && event.version.is_none())
}

fn has_row(id: u64) -> impl Fn(&[Event]) -> bool {
    move |events| events.iter().any(|event| event.key.get("id") == Some(&id.into()))
}

fn log(service: &Service) -> &'static str {
    service.database.either("freshline.freshline_log", "_cf_freshline_log")
}

/// SQLite always keeps its newest rows.
async fn is_pruned(service: &Service) -> bool {
    service.database.number(&format!("SELECT count(*) FROM {}", log(service))).await <= 2
}

async fn pruning_waits_for_a_subscriber_and_past_its_limit_gives_a_whole_table_event(database: Database) {
    let service = Service::new(database, "").await;
    service.insert(20).await;
    service.drain().await;
    service.execute("UPDATE notes SET version = 2 WHERE id <= 5").await;
    // Pruning passes the delivered rows, and stops at those that wait.
    let settings =
        Settings { log_retention: Duration::from_secs(1), ..Settings::new(service.database.url()) };
    let pruner = freshline_sql::connect(&settings).await.unwrap().log().unwrap();
    let count = format!("SELECT count(*) FROM {}", log(&service));
    eventually("the delivered rows are pruned", async || {
        pruner.prune().await.unwrap();
        service.database.number(&count).await < 20
    })
    .await;
    assert_eq!(
        summary(&service.drain().await),
        (1..=5).map(|id| format!(r#"{{"id":{id}}} v2"#)).collect::<Vec<_>>()
    );

    service.execute("UPDATE notes SET version = 3").await;
    let two_days = service.database.either("interval '2 days'", "2 * 86400000");
    service.execute(&format!("UPDATE {} SET at = at - {two_days}", log(&service))).await;
    eventually("the dead subscriber's rows are pruned", async || {
        pruner.prune().await.unwrap();
        is_pruned(&service).await
    })
    .await;
    assert!(service.status().await.pending > 0, "the loss must show as lag");
    assert!(has_whole_table(&service.drain().await));
}

async fn a_relay_with_no_node_prunes_what_it_has_delivered(database: Database) {
    let service = Service::new(database, "").await;
    let _relay = service.relay();
    service.insert(20).await;
    eventually("the log is pruned", async || is_pruned(&service).await).await;
    service.execute("INSERT INTO notes (id) VALUES (21)").await;
    let events = service.delivered().await;
    assert!(events.len() == 21 && !has_whole_table(&events), "{events:?}");
}

async fn a_restore_gives_a_whole_table_event(database: Database) {
    let service = Service::new(database, "").await;
    let _relay = service.relay();
    service.insert(3).await;
    service.delivered().await;
    let backup = service.database.back_up().await;
    service.execute("INSERT INTO notes (id) VALUES (4)").await;
    assert_eq!(summary(&service.delivered().await), [r#"{"id":4}"#]);

    service.database.restore(&backup).await;
    service.receiver.take_when(has_whole_table).await;
    service.execute("INSERT INTO notes (id) VALUES (5)").await;
    service.receiver.take_when(has_row(5)).await;
}

async fn a_write_while_the_trigger_was_off_gives_a_whole_table_event(database: Database) {
    let service = Service::new(database, "").await;
    let unseen = service.database.either(
        "ALTER TABLE notes DISABLE TRIGGER USER; INSERT INTO notes (id) VALUES (1)",
        "CREATE TABLE kept AS SELECT * FROM notes; DROP TABLE notes; SCHEMA; INSERT INTO notes (id) VALUES (1)",
    );
    service.execute(&unseen.replace("SCHEMA", crate::SCHEMA)).await;
    service.admin.install().await.unwrap();
    let _relay = service.relay();
    service.receiver.take_when(has_whole_table).await;
}

#[tokio::test]
async fn truncate_gives_a_whole_table_event() {
    let service = Service::new(Database::postgres().await, "").await;
    service.insert(3).await;
    service.drain().await;
    service.execute("TRUNCATE notes").await;
    assert!(has_whole_table(&service.drain().await));
}

#[tokio::test]
async fn emptying_an_sqlite_table_names_every_row() {
    let service = Service::new(Database::sqlite().await, "").await;
    service.insert(2).await;
    service.drain().await;
    service.execute("DELETE FROM notes").await;
    assert_eq!(summary(&service.drain().await), [r#"{"id":1}"#, r#"{"id":2}"#]);
}

#[tokio::test]
async fn a_restore_into_another_cluster_gives_a_whole_table_event() {
    let service = Service::new(Database::postgres().await, "").await;
    service.insert(1).await;
    let Database::Postgres(old) = &service.database else { unreachable!() };
    let new = Database::Postgres(Box::new(old.restored_elsewhere().await));
    let admin = crate::admin(&new, &format!("url = '{}'\ntables = ['notes']", service.receiver.url())).await;
    let _relay = crate::run(admin.relay().unwrap());
    service.receiver.take_when(has_whole_table).await;
    new.execute("INSERT INTO notes (id) VALUES (2)").await;
    service.receiver.take_when(has_row(2)).await;
}
