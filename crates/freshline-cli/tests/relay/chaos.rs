use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use axum::http::StatusCode;
use fastrand::Rng;
use freshline_testkit::{Database, Postgres, Receiver, on_both_databases};
use tokio::time::sleep;

use crate::Folder;

on_both_databases!(every_commit_arrives_and_no_rollback_whatever_is_killed);

const ROUNDS: usize = 4;
/// The rows that are updated. The others are only inserted.
const UPDATED: u64 = 20;

/// `FRESHLINE_SEED` tries other faults.
fn seed() -> u64 {
    std::env::var("FRESHLINE_SEED").map_or(5, |seed| seed.parse().unwrap())
}

async fn every_commit_arrives_and_no_rollback_whatever_is_killed(mut database: Database) {
    let (mut random, receiver) = (Rng::with_seed(seed()), Receiver::start().await);
    let answers = Mutex::new(random.fork());
    receiver.answer(move |_| {
        let fails = answers.lock().unwrap().f64() < 0.3;
        std::future::ready(if fails { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK })
    });
    let config = format!(
        "lease = '500ms'\nlog_retention = '1s'\n\
         [caches.note]\nquery = 'SELECT version FROM notes WHERE id = $1'\nttl = '1h'\nversion_column = 'version'\n\
         [subscribers.search]\nurl = '{}/?token=hunter2'\ntables = ['notes']\ncoalesce = '20ms'\nbatch = 20",
        receiver.url()
    );
    let folder = Folder::install(&database, &config).await;
    let mut relay = folder.spawn("relay");
    // Updates go to rows whose insert has been delivered, or "no version" would excuse a lost one.
    for id in 1..=UPDATED {
        database.execute(&format!("INSERT INTO notes (id) VALUES ({id})")).await;
    }
    folder.delivered().await;
    let mut next = UPDATED;

    for _ in 0..ROUNDS {
        for kills_database in [true, false] {
            // Each fault strikes while deliveries are going on.
            let (goal, last) = (receiver.attempts() + random.usize(3..12), next + 3000);
            while receiver.attempts() < goal {
                assert!(next < last, "deliveries have stopped:\n{}", folder.log());
                database.execute(&transaction(&mut random, &mut next)).await;
                sleep(Duration::from_millis(random.u64(..60))).await;
            }
            database.execute(&transaction(&mut random, &mut next)).await;
            sleep(Duration::from_millis(random.u64(..150))).await;
            match &mut database {
                Database::Postgres(server) if kills_database => crash(server, &mut next).await,
                // SQLite runs inside the relay, and so dies with it.
                _ if kills_database => {}
                _ => {
                    relay.kill().await.unwrap();
                    relay = folder.spawn("relay");
                }
            }
        }
    }

    let mut committed = BTreeMap::new();
    for id in 1..=next {
        let version =
            database.number(&format!("SELECT coalesce(max(version), 0) FROM notes WHERE id = {id}")).await;
        committed.extend((version > 0).then_some((id, version)));
    }
    assert!(
        committed.len() > UPDATED as usize && committed.len() < next as usize,
        "{} of {next}",
        committed.len()
    );
    folder.delivered().await;

    // The whole-table events of a crash excuse nothing: each row must have come by name.
    let events = receiver.events().into_iter().filter(|event| !event.key.is_empty());
    let events: Vec<_> = events.map(|event| (event.key["id"].as_u64().unwrap(), event.version)).collect();
    let named: BTreeSet<_> = events.iter().map(|(id, _)| id).collect();
    assert_eq!(named, committed.keys().collect(), "seed {}", seed());
    for (id, version) in &committed {
        let highest = events.iter().filter(|event| event.0 == *id).filter_map(|event| event.1).max();
        assert_eq!(highest.unwrap_or(1), *version, "row {id}, seed {}", seed());
    }
    assert!(receiver.attempts() > receiver.calls().len());
    let log = folder.log();
    assert!(log.contains("503") && !log.contains("hunter2") && !log.contains(Postgres::PASSWORD), "{log}");
}

/// Inserts a row and updates an earlier one, and then commits, rolls back or vanishes.
fn transaction(random: &mut Rng, next: &mut u64) -> String {
    *next += 1;
    let (end, step) = [("COMMIT", 1), ("COMMIT", 1), ("ROLLBACK", 1000), ("", 1000)][random.usize(..4)];
    let earlier = random.u64(1..=UPDATED);
    format!(
        "BEGIN; INSERT INTO notes (id) VALUES ({next});
         UPDATE notes SET version = version + {step} WHERE id = {earlier}; {end}"
    )
}

/// Crashes the server under a transaction that is open.
async fn crash(server: &mut Postgres, next: &mut u64) {
    *next += 1;
    let writer = server.client().await;
    writer.batch_execute(&format!("BEGIN; INSERT INTO notes (id) VALUES ({next})")).await.unwrap();
    server.crash().await;
    server.start_again().await;
}

#[tokio::test]
async fn sigterm_hands_the_subscriber_over() {
    let (database, receiver) = (Database::sqlite().await, Receiver::start().await);
    let config = format!("[subscribers.search]\nurl = '{}'\ntables = ['notes']", receiver.url());
    let folder = Folder::install(&database, &config).await;
    let mut relay = folder.spawn("relay");
    database.execute("INSERT INTO notes (id) VALUES (1)").await;
    receiver.take_when(|events| !events.is_empty()).await;

    crate::process::signal(&relay, rustix::process::Signal::TERM);
    assert!(relay.wait().await.unwrap().success());
    assert_eq!(folder.report("status").await["subscribers"][0]["served"], false);
}
