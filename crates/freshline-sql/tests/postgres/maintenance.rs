//! Dumps, publications, test suites and the other things that happen to a database.

use std::process::Command;
use std::time::Duration;

use freshline_sql::{Requirements, Settings, connect};
use freshline_testkit::{Postgres, postgres_client, postgres_program};

use crate::fixture::*;

#[tokio::test]
async fn a_dump_without_freshlines_rows_works_as_it_is_restored() {
    let (server, _) = installed(NOTES, &with_subscriber()).await;
    server.execute("INSERT INTO notes (id) VALUES (123456789); DELETE FROM notes WHERE id > 3").await;
    let (dump, without_rows) = (format!("{}.sql", server.data()), "--exclude-table-data=freshline.*");
    let recipes =
        [&["--schema-only"][..], &[without_rows], &["-n", "public", "-n", "freshline", without_rows]];
    for (number, options) in recipes.into_iter().enumerate() {
        let url = server.create_database(&format!("copy{number}")).await;
        let mut dumping = Command::new(postgres_program("pg_dump"));
        let dumped = dumping.args(options).arg(server.url()).output().unwrap();
        let text = String::from_utf8(dumped.stdout).unwrap().replace("CREATE SCHEMA public;", "");
        assert!(dumped.status.success() && !text.contains("123456789"));
        std::fs::write(&dump, text).unwrap();
        let mut restoring = Command::new(postgres_program("psql"));
        let restored = restoring.args(["-v", "ON_ERROR_STOP=1", "-f", &dump, &url]).output().unwrap();
        assert!(restored.status.success(), "{}", String::from_utf8_lossy(&restored.stderr));

        let database = open(&url).await;
        assert!(database.check(&with_subscriber()).await.unwrap().is_ok());
        assert_eq!(database.install(&with_subscriber()).await.unwrap().changes, [""; 0]);
        let mut follower = Follower::new(&database).await;
        postgres_client(&url).await.batch_execute("INSERT INTO notes (id) VALUES (9)").await.unwrap();
        follower.expect(&["notes.id=9"]).await;
        database.uninstall("default").await.unwrap();
    }
}

#[tokio::test]
async fn nodes_and_relays_go_on_after_each_table_has_been_emptied() {
    let (server, database) = installed(NOTES, &with_subscriber()).await;
    let (mut follower, outbox) = (Follower::new(&database).await, database.outbox().unwrap());
    let all = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname IN ('public', 'freshline')";
    for row in server.client().await.query(all, &[]).await.unwrap() {
        server.execute(&format!("TRUNCATE {}", row.get::<_, &str>(0))).await;
        assert!(outbox.claim("search", 1, Duration::from_secs(60)).await.unwrap());
        assert_eq!(follower.poll().await.lease, Requirements::default().lease);
    }
    server.execute("INSERT INTO notes (id) VALUES (9)").await;
    follower.expect(&["notes.id=9"]).await;
    let batch = outbox.fetch(&with_subscriber().subscriptions[0], None, 10).await.unwrap();
    assert!(batch.deliveries.iter().map(|it| it.event.key.len()).eq([0, 1]));
}

#[tokio::test]
async fn a_publication_for_all_tables_gets_none_of_freshlines() {
    let publish = "CREATE PUBLICATION everything FOR ALL TABLES";
    let (before, (after, database)) = (Postgres::start().await, installed(NOTES, &with_subscriber()).await);
    after.superuser().await.batch_execute(publish).await.unwrap();
    assert!(database.warnings().await.unwrap().concat().contains("publication everything"));
    before.execute(NOTES).await;
    before.superuser().await.batch_execute(publish).await.unwrap();
    for server in [before, after] {
        let database = open(&server.url()).await;
        database.install(&with_subscriber()).await.unwrap();
        assert_eq!(count(&server, "pg_publication_tables WHERE schemaname = 'freshline'").await, 0);
        assert_eq!(database.warnings().await.unwrap(), [""; 0]);
        let mut follower = Follower::new(&database).await;
        server.execute("DELETE FROM notes WHERE id = 1").await;
        follower.expect(&["notes.id=1"]).await;
    }
}

#[tokio::test]
async fn a_role_called_freshline_keeps_its_own_tables() {
    let server = Postgres::start().await;
    let url = server.create_role("freshline").await;
    server
        .execute("GRANT CREATE ON SCHEMA public TO freshline; GRANT CREATE ON DATABASE app TO freshline")
        .await;
    let (open_before, names) =
        (postgres_client(&url).await, ["log", "meta", "members", "records", "answers"]);
    for name in names {
        open_before.batch_execute(&format!("CREATE TABLE {name} (mine int)")).await.unwrap();
    }
    let database = open(&url).await;
    database.install(&queries(&["SELECT mine FROM log WHERE mine = $1"])).await.unwrap();
    assert_eq!(database.warnings().await.unwrap(), [""; 0]);
    for name in names {
        open_before.batch_execute(&format!("INSERT INTO {name} (mine) VALUES (1)")).await.unwrap();
    }
    postgres_client(&url).await.batch_execute("CREATE TABLE later (); TABLE public.later").await.unwrap();
    open_before.batch_execute("CREATE TABLE invoices ()").await.unwrap();
    database.uninstall("default").await.unwrap();
    open_before.batch_execute("TABLE invoices").await.unwrap();
    assert_eq!(count(&server, "pg_proc WHERE pronamespace = 'freshline'::regnamespace").await, 0);
}

#[tokio::test]
async fn a_value_that_is_not_utf_8_counts_as_its_whole_table() {
    let server = Postgres::start().await;
    for encoding in ["WIN1252", "SQL_ASCII"] {
        let name = encoding.to_lowercase();
        let create =
            format!("CREATE DATABASE {name} OWNER app ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0");
        server.superuser().await.batch_execute(&create).await.unwrap();
        let url = server.url_for("app", &name);
        let (writer, database) = (postgres_client(&url).await, open(&url).await);
        writer.batch_execute("CREATE TABLE notes (slug text PRIMARY KEY)").await.unwrap();
        let setup = Requirements { queries: Vec::new(), ..with_subscriber() };
        database.install(&setup).await.unwrap();
        let mut follower = Follower::new(&database).await;
        writer.batch_execute(r"INSERT INTO notes VALUES (E'\x81'), ('plain')").await.unwrap();
        follower.expect(&["notes", "notes.slug=plain"]).await;
        let batch = database.outbox().unwrap().fetch(&setup.subscriptions[0], None, 10).await.unwrap();
        assert!(batch.deliveries.iter().map(|it| it.event.key.len()).eq([0, 1]));
    }
}

#[tokio::test]
async fn a_log_that_nothing_prunes_is_reported() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    server.execute("DELETE FROM notes").await;
    assert_eq!(database.warnings().await.unwrap(), [""; 0]);
    let hasty =
        connect(&Settings { log_retention: Duration::ZERO, ..Settings::new(server.url()) }).await.unwrap();
    assert!(hasty.check(&queries(&[NOTE])).await.unwrap().warnings.concat().contains("only pruned while"));
}

#[tokio::test]
async fn a_bulk_write_that_is_spread_over_partitions_is_logged_as_the_whole_table() {
    let partition =
        |n| format!("CREATE TABLE p{n} PARTITION OF events FOR VALUES WITH (MODULUS 8, REMAINDER {n});");
    let schema = format!(
        "CREATE TABLE events (id int) PARTITION BY HASH (id); {}",
        String::from_iter((0..8).map(partition))
    );
    let (server, _) = installed(&schema, &watching("events", &["id"])).await;
    server.execute("INSERT INTO events SELECT generate_series(1, 40000)").await;
    assert!(count(&server, "freshline.log").await < 22_000);
    assert_eq!(count(&server, "freshline.log WHERE names IS NULL").await, 1);
}
