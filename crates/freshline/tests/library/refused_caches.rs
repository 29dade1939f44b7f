//! A cache that the database refuses costs only that cache, and comes back by itself.

use freshline::{Builder, Error, Freshline, Outcome, Tag};
use freshline_testkit::eventually;
use serde_json::Value;

use crate::{NOTE, Sqlite, installed, postgres, refused, title, with};

const LATER: &str = r#"
[caches.renamed]
query = "SELECT heading FROM pages WHERE id = $1"
ttl = "10m"
[caches.list]
query = "SELECT title FROM notes WHERE account_id = $1"
rows = "many"
ttl = "10m"
[caches.total]
depends_on = ["pages.id = $1"]
ttl = "10m"
"#;
const PAGES: &str =
    "CREATE TABLE pages (id BIGINT PRIMARY KEY, name TEXT); INSERT INTO pages VALUES (1, 'one')";

/// `node` has the caches of `LATER`, whose migration and installation are yet to come.
async fn is_mended_by_the_migration(node: Freshline, later: Builder, execute: impl AsyncFn(&str)) {
    let (renamed, list) =
        (node.query::<i64, Value>("renamed").unwrap(), node.query::<i64, Value>("list").unwrap());
    let total = node.cache::<i64, i64>("total").loader(|_| async { Ok::<_, Error>(1) }).build().unwrap();
    assert_eq!(title(&node, 1).await, "one");
    refused(renamed.get(&1).await, &["cache \"renamed\"", "heading"]);
    refused(list.get(&10).await, &["cache \"list\"", "freshline install"]);
    refused(total.get(&1).await, &["cache \"total\"", "freshline install"]);
    assert_eq!(node.report().alarms.len(), 3, "{:?}", node.report().alarms);
    assert!(!node.admin().check().await.unwrap().ok);

    execute("ALTER TABLE pages RENAME name TO heading").await;
    later.admin().await.unwrap().install().await.unwrap();
    eventually("the alarms have gone", async || node.report().alarms.is_empty()).await;
    assert_eq!(renamed.get(&1).await.unwrap().unwrap()["heading"], "one");
    assert_eq!(renamed.read(&1).await.unwrap().outcome(), Outcome::HitCurrent);
    assert!(list.get(&10).await.unwrap().is_some() && total.get(&1).await.unwrap().is_some());
    execute("UPDATE pages SET heading = 'new'").await;
    assert_eq!(renamed.get(&1).await.unwrap().unwrap()["heading"], "new");
}

#[tokio::test]
async fn a_node_starts_before_the_migration_that_its_caches_need() {
    let (server, pool) = postgres().await;
    server.execute(PAGES).await;
    installed(with(NOTE).postgres(pool.clone())).await.shutdown().await;
    let later = || with(&[NOTE, LATER].concat()).postgres(pool.clone());
    let node = later().start().await.unwrap();
    is_mended_by_the_migration(node, later(), async |sql| server.execute(sql).await).await;
}

#[tokio::test]
async fn a_node_reloads_before_the_migration_that_its_caches_need() {
    let (database, later) = (Sqlite::new().await, [NOTE, LATER].concat());
    database.execute(PAGES).await;
    let node = installed(database.builder(NOTE)).await;
    node.reload(database.config(&later)).await.unwrap();
    is_mended_by_the_migration(node, database.builder(&later), async |sql| database.execute(sql).await).await;
}

#[tokio::test]
async fn a_watch_that_is_not_installed_stops_only_the_loaders_that_rely_on_it() {
    let (database, later) = (Sqlite::new().await, format!("{NOTE}[watch.pages]"));
    database.execute(PAGES).await;
    installed(database.builder(NOTE)).await.shutdown().await;
    let node = database.builder(&later).start().await.unwrap();
    let pages =
        node.cache::<i64, i64>("page").ttl(std::time::Duration::from_secs(600)).loader(|load| async move {
            load.depends_on(Tag::row("pages", "id", load.key()));
            Ok::<_, Error>(1)
        });
    let pages = pages.build().unwrap();
    assert_eq!(title(&node, 1).await, "one");
    refused(pages.get(&1).await, &["freshline install"]);
    assert_eq!(node.report().alarms.len(), 1);
    node.admin().install().await.unwrap();
    eventually("it is stored", async || {
        pages.read(&1).await.is_ok_and(|read| read.outcome() == Outcome::HitCurrent)
    })
    .await;
}
