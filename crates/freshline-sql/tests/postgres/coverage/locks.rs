//! A locked table costs only the queries that read it.

use freshline_core::{Error, Key};
use freshline_testkit::eventually;

use crate::fixture::*;

const ACCOUNT: &str = "SELECT id FROM accounts WHERE id = $1";

fn schema() -> String {
    format!(
        "{NOTES} CREATE TABLE accounts (id int PRIMARY KEY);
         CREATE TABLE unwatched (id int); CREATE VIEW report AS SELECT * FROM unwatched"
    )
}

#[tokio::test]
async fn a_query_on_a_locked_table_stores_nothing_until_it_has_been_planned_again() {
    let (server, database) = installed(&schema(), &queries(&[NOTE, ACCOUNT])).await;
    let note = database.source().prepare(&spec(NOTE)).await.unwrap();
    let account = database.source().prepare(&spec(ACCOUNT)).await.unwrap();
    let mut follower = Follower::new(&database).await;
    let migration = server.client().await;
    migration.batch_execute("ALTER TABLE accounts ADD a int; ALTER TABLE notes ADD a int").await.unwrap();
    migration.batch_execute("BEGIN; LOCK accounts, unwatched").await.unwrap();

    assert!(follower.voids("accounts").await && follower.last.alarms.is_empty());
    assert!(!account.bind(&1.to_parts()).unwrap().covered);
    eventually("the other query is planned", async || note.bind(&1.to_parts()).unwrap().covered).await;
    server.execute("UPDATE notes SET title = 'new' WHERE id = 1").await;
    follower.expect(&["notes.id=1"]).await;

    migration.batch_execute("ROLLBACK").await.unwrap();
    eventually("it recovers with no poll", async || account.bind(&1.to_parts()).unwrap().covered).await;
}

#[tokio::test]
async fn a_node_starts_while_tables_are_locked() {
    let (server, _) = installed(&schema(), &queries(&[NOTE, ACCOUNT])).await;
    let migration = server.client().await;
    migration.batch_execute("BEGIN; LOCK accounts, unwatched").await.unwrap();
    let database = open(&server.url()).await;
    let planned = database.source().prepare_all(&[spec(ACCOUNT), spec(NOTE)]).await.unwrap();
    let [Err(Error::Unavailable(_)), Ok(note)] = &planned[..] else { panic!("only the locked one fails") };
    assert!(Follower::new(&database).await.last.alarms.is_empty());
    assert_eq!(value(&**note, 1).await["title"], "one");
}
