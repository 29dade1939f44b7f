//! Reaching the server, and losing it.

mod sessions;

use std::time::Duration;

use freshline_core::backend::QuerySpec;
use freshline_core::{Error, Key};
use freshline_sql::{Settings, connect};
use freshline_testkit::{Certificates, Daemon, PgBouncer, Postgres, Proxy, eventually, free_port};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::fixture::*;

#[tokio::test]
async fn a_wrong_password_or_database_is_a_configuration_error_without_the_password() {
    let server = Postgres::start().await;
    let pooler = PgBouncer::start(&server).await;
    let wrong = |url: String| url.replace(Postgres::PASSWORD, "s3cret-typo");
    let replica = Settings { replica_url: Some(wrong(server.url())), ..Settings::new(server.url()) };
    let urls = [wrong(server.url()), wrong(pooler.url()), server.url_for("app", "nowhere")];
    for settings in urls.into_iter().map(Settings::new).chain([replica]) {
        let error = connect(&settings).await.unwrap_err();
        assert!(
            matches!(&error, Error::Config(text) if text.contains("password") && !text.contains("s3cret")),
            "{error}"
        );
    }
    let nobody = Settings::new(format!("postgres://app@127.0.0.1:{}/app", free_port()));
    assert!(matches!(connect(&nobody).await, Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn each_sslmode_checks_what_libpq_checks() {
    let mut server = Postgres::start().await;
    let try_with = async |server: &Postgres, host: &str, options: &str| {
        let url = format!("{}?hostaddr=127.0.0.1&{options}", server.url().replace("127.0.0.1", host));
        connect(&Settings::new(url)).await
    };
    assert!(matches!(try_with(&server, "localhost", "sslmode=require").await, Err(Error::Config(_))));
    let (files, folder) = (server.enable_tls().await, Daemon::default());
    let (ours, theirs) = (files.authority, Certificates::new(&folder).authority);
    for (host, options, works) in [
        ("localhost", "sslmode=require".to_owned(), true),
        ("localhost", format!("sslmode=require&sslrootcert={theirs}"), false),
        ("localhost", format!("sslmode=verify-full&sslrootcert=file%3A+{ours}"), true),
        ("localhost", "sslmode=verify-full".to_owned(), false),
        ("other.invalid", format!("sslmode=verify-ca&sslrootcert={ours}"), true),
        ("other.invalid", format!("sslmode=verify-full&sslrootcert={ours}"), false),
    ] {
        match try_with(&server, host, &options).await {
            Ok(_) => assert!(works, "{options}"),
            Err(error) => assert!(!works && matches!(error, Error::Config(_)), "{options}: {error}"),
        }
    }
    let _open = try_with(&server, "localhost", "application_name=preferring").await.unwrap();
    let encrypted =
        "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE ssl AND application_name = 'preferring'";
    assert_eq!(count(&server, encrypted).await, 1);
}

#[tokio::test]
async fn a_stalled_socket_is_replaced_once_its_call_is_dropped() {
    let (server, _) = installed(NOTES, &queries(&[NOTE])).await;
    let proxy = Proxy::start(server.port()).await;
    let database =
        connect(&Settings { max_loads: 1, ..Settings::new(proxy.url(&server.url())) }).await.unwrap();
    let query = database.source().prepare(&spec(NOTE)).await.unwrap();
    let mut follower = Follower::new(&database).await;
    value(&*query, 1).await;

    proxy.abandon();
    server.execute("UPDATE notes SET title = 'new' WHERE id = 1").await;
    let moment = Duration::from_millis(100);
    assert!(timeout(moment, follower.poll()).await.is_err());
    assert!(timeout(moment, load(&*query, 1)).await.is_err());
    follower.expect(&["notes.id=1"]).await;
    assert_eq!(value(&*query, 1).await["title"], "new");
}

#[tokio::test]
async fn an_abandoned_load_stops_before_the_next_one_starts() {
    let server = Postgres::start().await;
    let pooler = PgBouncer::start(&server).await;
    let sleeping = "pg_stat_activity WHERE wait_event = 'PgSleep'";
    for url in [server.url(), pooler.url()] {
        let source = connect(&Settings { max_loads: 1, ..Settings::new(url) }).await.unwrap().source();
        let slow = QuerySpec { ttl_only: true, ..spec("SELECT pg_sleep($1)::text") };
        let query = source.prepare(&slow).await.unwrap();
        let keys = vec![600.to_parts(); 3];
        tokio::select! {
            result = query.load(&keys) => panic!("{result:?}"),
            () = eventually("the load runs", async || count(&server, sleeping).await == 1) => {}
        }
        value(&*query, 0).await;
        eventually("the load has stopped", async || count(&server, sleeping).await == 0).await;
    }
}

#[tokio::test]
async fn listening_ends_with_its_connection_and_dropping_the_database_closes_the_rest() {
    let (server, database) = installed(NOTES, &queries(&[NOTE])).await;
    let proxy = Proxy::start(server.port()).await;
    let settings = Settings { listen_url: Some(proxy.url(&server.url())), ..Settings::new(server.url()) };
    let log = connect(&settings).await.unwrap().log().unwrap();
    let cutting = async {
        eventually("it listens", async || {
            count(&server, "pg_stat_activity WHERE query LIKE 'LISTEN%'").await == 1
        })
        .await;
        proxy.cut();
    };
    assert!(tokio::join!(log.registry().unwrap().listen(mpsc::channel(1).0), cutting).0.is_err());

    drop((log, database));
    let ours = "pg_stat_activity WHERE application_name = 'freshline'";
    eventually("every session has ended", async || count(&server, ours).await == 0).await;
}

#[tokio::test]
async fn of_several_hosts_the_one_that_takes_writes_is_used_before_and_after_a_failover() {
    let (mut primary, _) = installed(NOTES, &queries(&[NOTE])).await;
    let standby = primary.replica().await;
    standby.pause_replay().await;
    let hosts = format!("@127.0.0.1:{},127.0.0.1:{},", free_port(), standby.port());
    let database = open(&primary.url().replace('@', &hosts)).await;
    let query = database.source().prepare(&spec(NOTE)).await.unwrap();
    let mut follower = Follower::new(&database).await;
    primary.execute("UPDATE notes SET title = 'new' WHERE id = 1").await;
    follower.expect(&["notes.id=1"]).await;
    assert_eq!(value(&*query, 1).await["title"], "new");

    primary.crash().await;
    standby.resume_replay().await;
    standby.promote().await;
    standby.execute("UPDATE notes SET title = 'newer' WHERE id = 1").await;
    assert!(follower.poll().await.floor.is_some());
    eventually("a load works", async || load(&*query, 1).await.is_ok()).await;
    assert_eq!(value(&*query, 1).await["title"], "newer");
}

#[tokio::test]
async fn a_load_that_reaches_a_standby_by_the_primarys_url_fails() {
    let (primary, _) = installed(NOTES, &queries(&[NOTE])).await;
    let standby = primary.replica().await;
    let pooler = PgBouncer::start(&standby).await;
    for url in [standby.url(), pooler.url()] {
        let source = connect(&Settings { log: false, ..Settings::new(url) }).await.unwrap().source();
        let query = source.prepare(&QuerySpec { ttl_only: true, ..spec(NOTE) }).await.unwrap();
        let error = load(&*query, 1).await.unwrap_err();
        assert!(matches!(&error, Error::Unavailable(text) if text.contains("primary")), "{error}");
    }
}
