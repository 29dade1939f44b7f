//! Installing, checking and removing.

use std::time::Duration;

use freshline_core::backend::{Invalidation, NodeId, Origin, Subscription};
use freshline_core::{Error, Tag};
use freshline_sql::Requirements;
use freshline_testkit::Postgres;

use crate::fixture::*;

#[tokio::test]
async fn installing_again_changes_nothing() {
    let (_server, database) = installed(NOTES, &with_subscriber()).await;
    let mut follower = Follower::new(&database).await;
    assert_eq!(database.install(&with_subscriber()).await.unwrap().changes, [""; 0]);
    assert!(!follower.voids("notes").await);
    assert!(database.check(&with_subscriber()).await.unwrap().is_ok());
}

#[tokio::test]
async fn services_keep_each_others_watches_and_the_last_one_removes_everything() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let mut follower = Follower::new(&database).await;
    database
        .install(&Requirements { namespace: "other".into(), ..watching("notes", &["account_id"]) })
        .await
        .unwrap();
    server.execute("DELETE FROM notes WHERE id = 1").await;
    follower.expect(&["notes.id=1", "notes.account_id=10"]).await;
    database.uninstall("default").await.unwrap();
    server.execute("DELETE FROM notes WHERE id = 2").await;
    follower.expect(&["notes.account_id=10"]).await;

    database.uninstall("other").await.unwrap();
    assert_eq!(
        count(&server, "pg_trigger").await + count(&server, "pg_namespace WHERE nspname = 'freshline'").await,
        0
    );
    let error = follower.log.poll(None, None).await.unwrap_err();
    assert!(matches!(&error, Error::Config(text) if text.contains("freshline install")), "{error}");
    assert_eq!(database.uninstall("other").await.unwrap().changes, [""; 0]);
}

#[tokio::test]
async fn a_second_service_in_one_namespace_takes_nothing_away_until_it_prunes() {
    let first = Requirements { lease: Duration::from_secs(1), ..with_subscriber() };
    let (server, database) =
        installed(&format!("{NOTES} CREATE TABLE bills (id int PRIMARY KEY)"), &first).await;
    let second = queries(&["SELECT id FROM bills WHERE id = $1"]);
    let unused =
        ["the trigger of notes", "the subscriber \"search\"", "the lease of 1s, which is shorter than 2s"];
    assert_eq!(database.install(&second).await.unwrap().unused, unused);
    server.execute(&database.install_sql(&second).await.unwrap()).await;
    let again = database.install(&first).await.unwrap();
    assert_eq!((again.changes, again.unused), (vec![], strings(&["the trigger of bills"])));

    assert_eq!(
        database.install(&Requirements { prune: true, ..second.clone() }).await.unwrap().unused,
        [""; 0]
    );
    assert_eq!(count(&server, "freshline.subscribers").await, 0);
    assert_eq!(count(&server, "pg_trigger WHERE tgrelid = 'notes'::regclass").await, 0);
    assert_eq!(database.check(&second).await.unwrap().warnings, [""; 0]);
}

#[tokio::test]
async fn a_subscriber_may_be_given_more_events_but_fewer_only_by_pruning() {
    let with = |tables: &[&str], by: &[&str], columns: &[&str]| {
        let (tables, by, columns) = (strings(tables), strings(by), strings(columns));
        Requirements {
            subscriptions: vec![Subscription { name: "search".into(), tables, by, columns }],
            ..Requirements::default()
        }
    };
    let (server, database) = installed(NOTES, &with(&["notes"], &[], &["title"])).await;
    database.install(&with(&["notes"], &[], &["title", "views"])).await.unwrap();
    for fewer in [
        with(&["@prices"], &[], &[]),
        with(&["notes"], &["account_id"], &[]),
        with(&["notes"], &[], &["title"]),
    ] {
        let error = database.install(&fewer).await.unwrap_err();
        assert!(matches!(&error, Error::Config(text) if text.contains("--prune")), "{error}");
    }
    server.execute("ALTER TABLE notes RENAME views TO reads").await;
    database.install(&with(&["notes"], &[], &["title", "reads"])).await.unwrap();
    database.install(&Requirements { prune: true, ..with(&["@prices"], &[], &[]) }).await.unwrap();
}

#[tokio::test]
async fn a_failed_installation_changes_nothing() {
    let server = Postgres::start().await;
    server.execute(NOTES).await;
    server
        .superuser()
        .await
        .batch_execute("CREATE TABLE theirs (id int); GRANT SELECT ON theirs TO app")
        .await
        .unwrap();
    let database = open(&server.url()).await;
    let error = database.install(&queries(&[NOTE, "SELECT id FROM theirs"])).await.unwrap_err();
    assert!(
        matches!(&error, Error::Config(text) if text.contains("theirs") && text.contains("--sql")),
        "{error}"
    );
    assert_eq!(
        count(&server, "pg_trigger").await + count(&server, "pg_namespace WHERE nspname = 'freshline'").await,
        0
    );
    database.install(&queries(&[NOTE])).await.unwrap();
}

#[tokio::test]
async fn the_printed_migration_lets_a_role_that_owns_nothing_do_all_of_a_nodes_work() {
    let mut server = Postgres::start().await;
    let url = server.create_role("service").await;
    server.execute(&format!("{NOTES} GRANT SELECT ON notes TO service")).await;
    let (database, setup) = (open(&url).await, with_subscriber());
    let script = database.install_sql(&setup).await.unwrap();
    assert!(!database.check(&setup).await.unwrap().is_ok());
    server.execute(&script).await;
    server.execute(&script.replace('\n', "\r\n")).await;
    server.restart().await;

    let database = open(&url).await;
    assert!(database.check(&setup).await.unwrap().is_ok());
    let (mut follower, outbox) = (Follower::new(&database).await, database.outbox().unwrap());
    let operator = Origin::Operator { actor: "ann".into(), reason: "why".into() };
    follower
        .log
        .append(&[Invalidation { tag: Tag::table("notes"), version: None }], &operator)
        .await
        .unwrap();
    follower.expect(&["notes"]).await;
    follower.log.registry().unwrap().register(NodeId(1)).await.unwrap();
    follower.log.operations().reply("q", NodeId(1), "a").await.unwrap();
    database.source().record_stamp(b"stamp").await.unwrap();
    assert!(outbox.claim("search", 1, setup.lease).await.unwrap());
    let batch = outbox.fetch(&setup.subscriptions[0], None, 10).await.unwrap();
    assert!(outbox.acknowledge("search", 1, &batch.cursor).await.unwrap());
    prune_everything(&url).await;
    assert_eq!(count(&server, "freshline.log").await, 0);

    let stranger = open(&server.create_role("stranger").await).await;
    let error = stranger.log().unwrap().poll(None, None).await.unwrap_err();
    assert!(matches!(&error, Error::Config(text) if text.contains("grant_to")), "{error}");
}

#[tokio::test]
async fn a_newer_format_is_refused_even_by_a_running_node() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let follower = Follower::new(&database).await;
    server.execute(r#"SELECT freshline.store('[{"path": ["schema"], "fields": {"format": 3}}]')"#).await;
    let polled = follower.log.poll(Some(&follower.last.position), None).await.map(drop);
    for result in [polled, database.install(&Requirements::default()).await.map(drop)] {
        assert!(matches!(&result, Err(Error::Config(text)) if text.contains("upgrade")), "{result:?}");
    }
}

#[tokio::test]
async fn tables_are_listed_with_their_keys() {
    let schema = "CREATE TABLE accounts (id int PRIMARY KEY, slug text UNIQUE, late int UNIQUE DEFERRABLE);
        CREATE UNIQUE INDEX ON accounts (late) WHERE late > 0; CREATE VIEW seen AS SELECT 1;
        CREATE TABLE members (account_id int REFERENCES accounts, name varchar(9), PRIMARY KEY (name, account_id))";
    let (_server, database) = installed(schema, &Requirements::default()).await;
    let tables = database.tables().await.unwrap();
    let [accounts, members] = &tables[..] else { panic!("{tables:?}") };
    assert_eq!(accounts.unique, [["id"], ["slug"]]);
    assert_eq!(members.primary_key, ["name", "account_id"]);
    assert_eq!(
        (&*members.foreign_keys[0].table, &*members.columns[1].type_name),
        ("accounts", "character varying(9)")
    );
}

#[tokio::test]
async fn check_names_a_missing_grant_on_a_table_a_column_or_a_view() {
    let sql = [NOTE, "SELECT title FROM titles WHERE id = $1"];
    let (server, _) =
        installed(&format!("{NOTES} CREATE VIEW titles AS SELECT id, title FROM notes"), &queries(&sql))
            .await;
    let database = open(&server.create_role("service").await).await;
    for (grant, denied) in [
        ("SELECT freshline.grant_to('service')", [true, true]),
        ("GRANT SELECT (id, title) ON notes TO service", [true, true]),
        ("GRANT SELECT (version) ON notes TO service", [false, true]),
        ("GRANT SELECT ON titles TO service", [false, false]),
    ] {
        server.execute(grant).await;
        let check = database.check(&queries(&sql)).await.unwrap();
        let found = check.caches.iter().map(|cache| cache.problems.concat().contains("permission denied"));
        assert!(found.eq(denied) && check.is_ok() == (denied == [false; 2]), "{grant}: {check:?}");
    }
}
