//! `init`, `install`, `uninstall` and `check`.

use freshline::{Config, Freshline, Json, Parts};
use freshline_testkit::Postgres;
use serde_json::json;

use crate::site::{NOTE, Ran, Site};

crate::on_both! {
    init_writes_a_file_that_works_as_it_is_and_holds_no_secret,
    install_changes_only_what_differs_and_uninstall_keeps_other_services,
    install_keeps_what_is_unused_until_it_is_told_to_prune,
    the_printed_migration_installs_the_same,
    check_prints_each_caches_contract,
    a_mistake_names_its_line_and_installs_nothing,
}

async fn init_writes_a_file_that_works_as_it_is_and_holds_no_secret(site: Site) {
    site.execute(
        r#"CREATE TABLE "order" ("group" INTEGER, "Line ${NO}" INTEGER, "it's ""x""" TEXT, PRIMARY KEY ("group", "Line ${NO}"));
           INSERT INTO "order" VALUES (1, 2, 'odd');
           CREATE TABLE "Notes!" (id INTEGER PRIMARY KEY);
           CREATE TABLE events (what TEXT);"#,
    )
    .await;
    std::fs::create_dir(site.path("etc")).unwrap();
    let run = async |arguments: &[&str]| {
        Ran::from(
            site.command(arguments).args(["--config", "etc/f.toml"]).env("PGPASSWORD", Postgres::PASSWORD),
        )
        .await
    };
    run(&["init", &site.url()]).await.succeeded(&["5 caches for 5 tables", "for events"]);
    let written = std::fs::read_to_string(site.path("etc/f.toml")).unwrap();
    assert!(!written.contains(&format!(":{}@", Postgres::PASSWORD)), "{written}");
    run(&["init", &site.url()]).await.failed(&["exists already"]);
    assert_eq!(std::fs::read_to_string(site.path("etc/f.toml")).unwrap(), written);
    run(&["install"]).await.succeeded(&[]);
    assert!(!run(&["check"]).await.succeeded(&["log: ok"]).out.contains("whole table"));

    let mut config = Config::load(site.path("etc/f.toml")).unwrap();
    assert!(config.source.namespace.as_ref().is_some_and(|name| name.starts_with("etc-")), "{written}");
    config.source.url = site.postgres.as_ref().map(|server| server.url().into()).or(config.source.url);
    let node = Freshline::builder().config(config).start().await.unwrap();
    for (cache, key, value) in [
        ("accounts", "10", r#"{"id":10,"name":"Ada"}"#),
        ("order", "1:2", r#"{"group":1,"Line ${NO}":2,"it's \"x\"":"odd"}"#),
        ("notes-by-account-id", "11", "[]"),
    ] {
        let found =
            node.query::<Parts, Json>(cache).unwrap().get(&key.parse::<Parts>().unwrap()).await.unwrap();
        assert_eq!(found.unwrap().bytes(), value);
    }
}

#[tokio::test]
async fn init_finds_a_password_among_the_options_and_leaves_out_another_roles_table() {
    let site = Site::postgres().await;
    let server = site.postgres.as_ref().unwrap();
    server.superuser().await.batch_execute("CREATE TABLE theirs (id INTEGER PRIMARY KEY)").await.unwrap();
    let address = format!("postgres://app@127.0.0.1:{}/app", server.port());
    site.run(&["init", &format!("{address}?password={}", Postgres::PASSWORD)])
        .await
        .succeeded(&["set PGPASSWORD", "trigger: theirs"]);
    let config = Config::load(site.path("freshline.toml")).unwrap();
    assert_eq!(config.source.url.unwrap().expose_secret(), &address);
    assert_eq!(config.caches.keys().collect::<Vec<_>>(), ["accounts", "notes", "notes-by-account-id"]);
}

#[tokio::test]
async fn init_that_cannot_connect_writes_nothing() {
    let site = Site::empty();
    site.run(&["init", "sqlite:typo.db"]).await.failed(&["no SQLite database at"]);
    site.run(&["init", "notes.db"]).await.failed(&["postgres:// or sqlite:"]);
    assert_eq!(std::fs::read_dir(site.path("")).unwrap().count(), 0);
}

async fn install_changes_only_what_differs_and_uninstall_keeps_other_services(site: Site) {
    let (ours, theirs) =
        (NOTE, "namespace = 'crm'\n[caches.name]\nquery = 'SELECT name FROM accounts'\nttl = '1m'");
    for service in [theirs, ours] {
        site.configure(service);
        site.run(&["check"]).await.failed(&["freshline install"]);
        site.run(&["install"]).await.succeeded(&["Installed, with"]);
        assert_eq!(
            site.run(&["install", "--json"]).await.succeeded(&[]).json(),
            json!({"changes": [], "unused": []})
        );
    }
    site.run(&["uninstall"]).await.succeeded(&["Uninstalled, with"]);
    site.run(&["check"]).await.failed(&["freshline.toml:4: cache \"note\"", "freshline install"]);
    site.configure(theirs);
    site.run(&["check"]).await.succeeded(&[]);
    assert!(site.run(&["uninstall", "--json"]).await.succeeded(&[]).json()["changes"][0].is_string());
    site.run(&["uninstall"]).await.succeeded(&["Nothing to remove"]);
    assert_eq!(site.triggers().await, 0);
}

async fn install_keeps_what_is_unused_until_it_is_told_to_prune(site: Site) {
    site.configure(NOTE);
    site.run(&["install"]).await.succeeded(&[]);
    site.configure("[caches.name]\nquery = 'SELECT name FROM accounts'\nttl = '1m'");
    site.run(&["install"]).await.succeeded(&["the trigger of notes", "--prune"]);
    let with_both = site.triggers().await;
    let script = site.run(&["install", "--prune", "--sql"]).await.succeeded(&["DROP"]).out;
    assert_eq!(site.triggers().await, with_both, "{script}");
    assert_eq!(site.run(&["install", "--prune", "--json"]).await.succeeded(&[]).json()["unused"], json!([]));
    assert!(site.triggers().await < with_both);
    site.run(&["check"]).await.succeeded(&[]);
}

#[tokio::test]
async fn status_warns_of_a_log_that_nothing_prunes() {
    let site = Site::postgres().await;
    site.configure(NOTE);
    site.run(&["install"]).await.succeeded(&[]);
    site.execute("DELETE FROM notes; UPDATE freshline.freshline_log SET at = at - interval '3 h'").await;
    site.run(&["status"]).await.succeeded(&["warning: the change log takes"]);
}

async fn the_printed_migration_installs_the_same(site: Site) {
    site.configure(NOTE);
    let migration = site.run(&["install", "--sql"]).await.succeeded(&["CREATE"]).out;
    assert_eq!((site.triggers().await, migration.contains("GRANT")), (0, site.postgres.is_some()));
    site.execute(&migration).await;
    site.run(&["check"]).await.succeeded(&[]);
    site.run(&["install"]).await.succeeded(&["Nothing to install"]);
}

async fn check_prints_each_caches_contract(site: Site) {
    site.configure(&format!(
        r#"{NOTE}
        [caches.byline]
        query = "SELECT title, name FROM notes JOIN accounts ON accounts.id = account_id WHERE notes.id = $1"
        ttl = "1h"
        freshness = "2s"
        downstream = {{ cdn = "30s", browser = "10s" }}
        [subscribers.search]
        url = "http://127.0.0.1:9/changed"
        tables = ["accounts"]
        coalesce = "1m"
        "#
    ));
    site.run(&["install"]).await.succeeded(&[]);
    site.run(&["check"]).await.succeeded(&[
        "source                SELECT title, version FROM notes WHERE id = $1",
        "key                   $1 ",
        "notes.id=$1",
        "accounts.id from notes.account_id",
        "version               column version",
        r#"{"table":"notes","key":{"id":"$1"},"version":null}"#,
        "under 10m old, and a poll of the log sent after the read began shows no change",
        "42s = 2s in memory and Redis",
        "1m 12s 100ms through subscriber search",
    ]);
    let report = site.run(&["check", "--json"]).await.succeeded(&[]).json();
    let [byline, note] = [0, 1].map(|index| &report["caches"][index]);
    assert_eq!(
        [&byline["staleness"]["total"], &byline["worst_case"], &note["worst_case"]],
        ["42s", "1m 12s 100ms", "0s"]
    );
}

async fn a_mistake_names_its_line_and_installs_nothing(site: Site) {
    site.configure(&format!(
        "{NOTE}[caches.a]\nquery = 'SELECT titel FROM notes'\nttl = '1m'\n\
         [subscribers.b]\nurl = 'http://127.0.0.1:9'\ntables = ['notse']"
    ));
    for command in ["install", "check"] {
        let parts = [
            "freshline.toml:8: cache \"a\"",
            "titel",
            "freshline.toml:11: subscriber \"b\"",
            "did you mean notes?",
        ];
        site.run(&[command]).await.failed(&parts);
    }
    assert_eq!(site.triggers().await, 0);
}

#[tokio::test]
async fn the_compose_files_configuration_fits_its_schema() {
    let deploy = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
    let (site, postgres) = (Site::empty(), freshline_testkit::Postgres::start().await);
    postgres.execute(&std::fs::read_to_string(format!("{deploy}/schema.sql")).unwrap()).await;
    for (name, shown) in [("install", "posts"), ("check", "authors, by id")] {
        let mut command = site.command(&[name, "--config", &format!("{deploy}/config/freshline.toml")]);
        command.env("DATABASE_URL", postgres.url()).env("FRESHLINE_TOKEN", "secret");
        crate::site::Ran::from(&mut command).await.succeeded(&[shown]);
    }
}
