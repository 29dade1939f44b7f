use std::time::Duration;

use freshline::relay::Consumer;
use freshline::{Cache, Config, Error, Freshline, Outcome, Tag, Tier};
use freshline_testkit::{Nats, Redis, eventually, free_port};
use serde_json::Value;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Executor, PgPool};

use crate::{NOTE, Sqlite, installed, postgres, refused, title, with};

fn names(node: &Freshline) -> Cache<u64, String> {
    node.cache("name").ttl(Duration::from_secs(600)).freshness(Duration::from_secs(2)).build().unwrap()
}

async fn name(cache: &Cache<u64, String>, source: &'static str) -> String {
    cache.get_or_load(&7, move |_| async move { Ok::<_, Error>(source.to_owned()) }).await.unwrap().unwrap()
}

async fn outcome(node: &Freshline, id: i64) -> Outcome {
    node.query::<i64, Value>("note").unwrap().read(&id).await.unwrap().outcome()
}

#[tokio::test]
async fn with_nothing_set_a_node_follows_its_own_log() {
    let node = Freshline::builder().start().await.unwrap();
    let cache = names(&node);
    assert_eq!([name(&cache, "Ada").await, name(&cache, "Grace").await], ["Ada", "Ada"]);
    cache.invalidate(&7).await.unwrap();
    assert_eq!(name(&cache, "Grace").await, "Grace");
    assert!(node.admin().check().await.unwrap().warnings[0].contains("only its own process"));
    refused(node.admin().fleet().await.map(drop), &["each has only its own", "add [shared]"]);
    refused(node.admin().install().await, &["source.url is missing"]);
}

#[tokio::test]
async fn with_redis_alone_a_namespace_shares_entries_and_invalidations() {
    let redis = Redis::start().await;
    refused(Freshline::builder().redis(redis.url()).start().await, &["set source.namespace"]);
    let start = async |namespace| {
        names(&Freshline::builder().redis(redis.url()).namespace(namespace).start().await.unwrap())
    };
    let (a, b, other) = (start("crm").await, start("crm").await, start("shop").await);

    assert_eq!(name(&a, "Ada").await, "Ada");
    assert_eq!([name(&b, "unused").await, name(&other, "Edsger").await], ["Ada", "Edsger"]);
    a.invalidate(&7).await.unwrap();
    assert_eq!([name(&b, "Grace").await, name(&other, "unused").await], ["Grace", "Edsger"]);
}

#[tokio::test]
async fn a_bad_redis_fails_at_start_and_an_absent_one_only_if_required() {
    let (redis, database) = (Redis::start().await, Sqlite::new().await);
    installed(database.builder(NOTE)).await;
    let start =
        |url: String, more: &str| database.builder(&format!("[shared]\nurl = {url:?}\n{more}{NOTE}")).start();
    for url in [format!("redis://:hunter2@127.0.0.1:{}", redis.port()), "http://:hunter2@127.0.0.1".into()] {
        assert!(!refused(start(url, "").await, &["freshline.toml:4: "]).contains("hunter2"));
    }
    let absent = format!("redis://127.0.0.1:{}", free_port());
    assert!(matches!(start(absent.clone(), "required = true").await, Err(Error::Unavailable(_))));
    assert_eq!(title(&start(absent, "").await.unwrap(), 1).await, "one");
}

#[tokio::test]
async fn with_a_database_and_redis_the_log_is_the_databases() {
    let (redis, database) = (Redis::start().await, Sqlite::new().await);
    let a = installed(database.builder(NOTE).redis(redis.url())).await;
    let b = database.builder(NOTE).redis(redis.url()).start().await.unwrap();
    assert_eq!(title(&a, 1).await, "one");
    assert_eq!(b.query::<i64, Value>("note").unwrap().read(&1).await.unwrap().tier(), Tier::Shared);
    database.execute("UPDATE notes SET title = 'new' WHERE id = 1").await;
    assert_eq!([title(&b, 1).await, title(&a, 1).await], ["new", "new"]);
}

#[tokio::test]
async fn without_the_log_versions_prove_entries_and_redis_carries_invalidations() {
    let (redis, database) = (Redis::start().await, Sqlite::new().await);
    let start = || database.builder(&format!("log = false\n{NOTE}")).redis(redis.url()).start();
    let (a, b) = (start().await.unwrap(), start().await.unwrap());
    assert_eq!(title(&b, 1).await, "one");
    database.execute("UPDATE notes SET title = 'new', version = 2 WHERE id = 1").await;
    assert_eq!(title(&b, 1).await, "new");

    database.execute("UPDATE notes SET title = 'unversioned' WHERE id = 1").await;
    assert_eq!(title(&b, 1).await, "new");
    a.invalidate([Tag::row("notes", "id", 1)]).await.unwrap();
    assert_eq!(title(&b, 1).await, "unversioned");

    refused(a.settle().await, &["log = false"]);
    refused(a.token().await, &["log = false"]);
    let mut transaction = database.pool.begin().await.unwrap();
    let error = a.invalidate_in(&mut transaction, Tag::own("a", 1)).await.unwrap_err();
    assert!(error.to_string().contains("commit, then call invalidate"), "{error}");
}

#[tokio::test]
async fn what_the_database_refuses_names_the_caches_line() {
    let database = Sqlite::new().await;
    refused(database.builder(NOTE).start().await, &["freshline.toml: ", "freshline install"]);
    for (query, cause) in [
        ("SELECT title FROM notse WHERE id = $1", "notse"),
        ("SELECT titel FROM notes WHERE id = $1", "titel"),
        ("DELETE FROM notes WHERE id = $1", "SELECT"),
        ("SELEC 1", "SELEC"),
    ] {
        let admin = database
            .builder(&format!("{NOTE}[caches.bad]\nquery = {query:?}\nttl = '1m'"))
            .admin()
            .await
            .unwrap();
        let parts = ["freshline.toml:8: cache \"bad\"", cause];
        refused(admin.install().await, &parts);
    }
    let objects: i64 = sqlx::query_scalar("SELECT count(*) FROM sqlite_schema WHERE name LIKE 'freshline%'")
        .fetch_one(&database.pool)
        .await
        .unwrap();
    assert_eq!(objects, 0, "a failed install changes nothing");
    refused(
        database.builder("[watch.notse]").admin().await.unwrap().install().await,
        &["freshline.toml:3: ", "notse"],
    );
    refused(with(NOTE).start().await, &["line 2: ", "add a [source]"]);
}

#[tokio::test]
async fn a_reload_changes_policy_and_a_refused_one_changes_nothing() {
    let database = Sqlite::new().await;
    let node = installed(database.builder(NOTE).namespace("crm")).await;
    assert_eq!(outcome(&node, 1).await, Outcome::MissBuilt);

    node.reload(database.config(&NOTE.replace("10m", "20m"))).await.unwrap();
    assert_eq!(outcome(&node, 1).await, Outcome::HitCurrent);
    let mut no_ttl = database.config(NOTE);
    no_ttl.caches.values_mut().for_each(|cache| cache.ttl = None);
    refused(node.reload(no_ttl).await, &["freshline.toml:4: ", "ttl is missing"]);
    refused(
        node.reload(database.config(&format!("max_loads = 3\n{NOTE}"))).await,
        &["freshline.toml:1: ", "restart"],
    );
    assert_eq!(node.policies()["note"].ttl(), Duration::from_secs(1200));
    assert_eq!(node.config().caches["note"].ttl.unwrap().0, Duration::from_secs(1200));
    assert_eq!(node.config().source.namespace.as_deref(), Some("crm"));

    node.reload(database.config(&NOTE.replace("SELECT title", "SELECT upper(title) AS title")))
        .await
        .unwrap();
    assert_eq!(title(&node, 1).await, "ONE");
}

#[tokio::test]
async fn a_nodes_admin_invalidates_and_starts_another_without_disturbing_it() {
    let database = Sqlite::new().await;
    let first = installed(database.builder(NOTE)).await;
    let second = first.admin().start().await.unwrap();
    assert_eq!([title(&first, 1).await, title(&second, 1).await], ["one", "one"]);
    first.admin().invalidate(&[Tag::row("notes", "id", 1)], "ops", "a drill").await.unwrap();
    assert_eq!([outcome(&first, 1).await, outcome(&second, 1).await], [Outcome::StaleRebuilt; 2]);
    assert_eq!([outcome(&first, 1).await, outcome(&second, 1).await], [Outcome::HitCurrent; 2]);
}

#[tokio::test]
async fn events_from_nats_void_entries() {
    let nats = Nats::start().await;
    let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    jetstream.create_stream("users").await.unwrap();
    let consumer = Consumer::connect(&format!("{}/users", nats.url()), "crm").await.unwrap();
    let node = with("source.log = false\n[caches.name]\nttl = '10m'\ndepends_on = ['users.id = $1']")
        .start()
        .await
        .unwrap();
    let cache = names(&node);
    assert_eq!(name(&cache, "Ada").await, "Ada");

    let event = r#"{"events": [{"table": "users", "key": {"id": 7}}]}"#;
    jetstream.publish("users", event.into()).await.unwrap().await.unwrap();
    node.consume(&consumer, eventually("it is applied", async || consumer.counts().applied == 1)).await;
    assert_eq!(name(&cache, "Grace").await, "Grace");
}

#[tokio::test]
async fn a_wrong_password_names_the_line_and_not_the_password() {
    let (server, _) = postgres().await;
    let url = format!("postgres://app:hunter2@127.0.0.1:{}/app", server.port());
    let text = refused(with(&format!("[source]\nurl = {url:?}")).start().await, &["line 2: ", "password"]);
    assert!(!text.contains("hunter2"), "{text}");
}

#[tokio::test]
async fn a_pool_lends_its_search_path_however_it_was_set() {
    let (server, _) = postgres().await;
    server
        .execute(
            r#"CREATE SCHEMA "My crm"; CREATE TABLE "My crm".notes (LIKE notes INCLUDING ALL);
                    INSERT INTO "My crm".notes VALUES (1, 10, 'crm', 1)"#,
        )
        .await;
    let options: PgConnectOptions = server.url().parse().unwrap();
    let by_option = PgPool::connect_with(options.clone().options([("search_path", r#""My crm""#)]));
    let by_hook = PgPoolOptions::new()
        .after_connect(|connection, _| {
            Box::pin(async { connection.execute(r#"SET search_path = "My crm", public"#).await.map(drop) })
        })
        .connect_with(options);
    for pool in [by_option.await.unwrap(), by_hook.await.unwrap()] {
        let node =
            installed(with(&format!("source.url = 'sqlite:unused.db'\n{NOTE}")).postgres(pool.clone())).await;
        pool.close().await;
        assert_eq!(title(&node, 1).await, "crm");
    }
}

#[tokio::test]
async fn a_pool_lends_the_role_that_its_hook_sets() {
    let (server, pool) = postgres().await;
    server.create_role("reader").await;
    server
        .superuser()
        .await
        .batch_execute("GRANT reader TO app; GRANT SELECT ON notes TO reader")
        .await
        .unwrap();
    let pool = PgPoolOptions::new()
        .after_connect(|connection, _| {
            Box::pin(async { connection.execute("SET ROLE reader").await.map(drop) })
        })
        .connect_lazy_with(PgConnectOptions::clone(&pool.connect_options()));
    let who = "source.log = false\n[caches.note]\nttl = '1m'\nfreshness = 'ttl'\n\
               query = 'SELECT current_user::text AS title FROM notes WHERE id = $1'";
    assert_eq!(title(&with(who).postgres(pool).start().await.unwrap(), 1).await, "reader");
}

/// The tests' sqlx has no TLS, so the URL that it would print is given directly.
#[tokio::test]
async fn tls_settings_as_a_pool_gives_them_are_obeyed() {
    use sqlx::ConnectOptions;
    let (mut server, pool) = postgres().await;
    let certificates = server.enable_tls().await;
    let (_other, strangers) = Redis::start_tls().await;
    let start = |root: &str| {
        let options =
            PgConnectOptions::clone(&pool.connect_options()).ssl_mode("verify-full".parse().unwrap());
        Freshline::builder()
            .config(Config::default())
            .source(options.ssl_root_cert(root).to_url_lossy())
            .admin()
    };
    start(&certificates.authority).await.unwrap();
    let error = start(&strangers.authority).await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
}

#[tokio::test]
async fn write_through_reloads_a_value_that_is_made_from_a_table_and_more() {
    let database = Sqlite::new().await;
    let caches = "[caches]\n\
                  declared = { ttl = '10m', depends_on = ['notes.id = $1', '@billing = $1'] }\n\
                  learned = { ttl = '10m', depends_on = ['notes.id = $1'] }";
    let node = installed(database.builder(caches)).await;
    for name in ["declared", "learned"] {
        let billing = std::sync::Arc::new(parking_lot::Mutex::new(5));
        let source = billing.clone();
        let seats = node.cache::<i64, i64>(name).loader(move |load| {
            load.depends_on(Tag::own("billing", load.key()));
            std::future::ready(Ok::<_, Error>(*source.lock()))
        });
        let seats = seats.build().unwrap();
        seats.get(&1).await.unwrap();
        let buy = async {
            *billing.lock() = 50;
            Ok::<_, Error>(())
        };
        seats.write_through(&1, buy).await.unwrap();
        let read = seats.read(&1).await.unwrap();
        assert_eq!((read.value(), read.outcome()), (Some(&50), Outcome::HitCurrent), "{name}");
    }
}

#[tokio::test]
async fn with_no_database_a_table_is_a_dependency_only_if_the_application_says_that_it_announces_changes() {
    let learning = |load: freshline::Load<u64>| async move {
        load.depends_on(Tag::row("invoices", "id", 7));
        Ok::<_, Error>("Ada".to_string())
    };
    let declaring = |node: &Freshline| {
        node.cache::<u64, u64>("total").ttl(Duration::from_secs(60)).depends_on(["invoices.id = $1"]).build()
    };
    let (forgetful, fix) =
        (with("").start().await.unwrap(), ["invoices", "no database", "source.log = false"]);
    refused(declaring(&forgetful), &fix);
    refused(names(&forgetful).get_or_load(&7, learning).await, &fix);

    let configured = with("caches.total = { ttl = '1m', depends_on = ['invoices'] }").admin().await.unwrap();
    assert!(!configured.check().await.unwrap().ok);

    let announcing = with("source.log = false").start().await.unwrap();
    declaring(&announcing).unwrap();
    names(&announcing).get_or_load(&7, learning).await.unwrap();
}

#[tokio::test]
async fn a_batch_that_takes_longer_than_load_timeout_is_loaded_in_parts() {
    let (_server, pool) = postgres().await;
    let slow = "source.log = false\n[caches.slow]\nttl = '10m'\nfreshness = 'ttl'\nload_timeout = '3s'\n\
                query = 'SELECT $1::int AS id, pg_sleep(0.004)::text AS pause'";
    let cache = with(slow).postgres(pool).start().await.unwrap().query::<i32, Value>("slow").unwrap();
    let rows = cache.get_many(&Vec::from_iter(0..1000)).await.unwrap();
    assert!(rows.into_iter().zip(0..).all(|(row, id)| row.unwrap()["id"] == id));
}
