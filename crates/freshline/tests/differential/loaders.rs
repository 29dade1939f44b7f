//! A hand-written cache relies only on what its own configuration says, and the triggers really log.

use std::time::Duration;

use freshline::{Cache, Freshline, Load, Outcome, Reason, Tag};
use freshline_testkit::eventually;

use crate::databases::{Direct, admin, installed};
use crate::setup::config;

const SCHEMA: &str =
    "CREATE TABLE notes (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER); INSERT INTO notes VALUES (1, 0, 0)";
const NARROW: &str = "[watch.notes]\ncolumns = ['a']";
const WIDE: &str = "[watch.notes]\ncolumns = ['a', 'b']";

fn learning(node: &Freshline) -> Cache<i64, bool> {
    let cache = node.cache("learning").ttl(Duration::from_secs(3600)).loader(async |load: Load<i64>| {
        load.depends_on(Tag::row("notes", "id", 1));
        std::io::Result::Ok(true)
    });
    cache.build().unwrap()
}

async fn warm(cache: &Cache<i64, bool>) {
    eventually("it hits", async || cache.read(&1).await.unwrap().outcome() == Outcome::HitCurrent).await;
}

#[track_caller]
fn assert_asks_to_install<T: std::fmt::Debug>(result: freshline::Result<T>) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains("notes") && error.contains("run `freshline install`"), "{error}");
}

async fn a_section_must_be_installed(database: &mut Direct) {
    let url = database.create(SCHEMA).await;
    let node = installed(&url, NARROW).await.start().await.unwrap();
    for wider in [WIDE, "[watch.notes]", "[watch.notes]\ncolumns = ['a']\nby = ['a']"] {
        let early = admin(&url, wider).await.start().await.unwrap();
        assert!(early.report().alarms[0].contains("run `freshline install`"));
        let cache = learning(&early);
        for _ in 0..3 {
            assert!(!cache.read(&1).await.is_ok_and(|read| read.outcome() == Outcome::HitCurrent));
        }
    }
    let cache = learning(&node);
    warm(&cache).await;
    installed(&url, WIDE).await;
    node.reload(config(&url, WIDE)).await.unwrap();
    warm(&cache).await;

    // An older configuration is installed under the running node.
    admin(&url, NARROW).await.install_and_prune().await.unwrap();
    for _ in 0..3 {
        database.write("UPDATE notes SET b = b + 1", true).await;
        assert_ne!(cache.read(&1).await.unwrap().outcome(), Outcome::HitCurrent);
    }
    assert_eq!(cache.read(&1).await.unwrap().reason(), Reason::Uncovered);
    assert!(node.report().alarms[0].contains("column b: run `freshline install`"));
}

async fn another_services_section_is_not_relied_on(database: &mut Direct) {
    let url = database.create(SCHEMA).await;
    installed(&url, &format!("namespace = 'other'\n{NARROW}")).await;
    let node = installed(&url, "").await.start().await.unwrap();
    assert_asks_to_install(learning(&node).get(&1).await);
}

async fn another_columns_version_spares_nothing(database: &mut Direct) {
    let url = database.create(SCHEMA).await;
    let caches = "[caches]
        first = { ttl = '1h', version_column = 'a', query = 'SELECT a FROM notes WHERE id = $1' }
        second = { ttl = '1h', version_column = 'b', depends_on = ['notes.id = $1'] }";
    let node = installed(&url, caches).await.start().await.unwrap();
    let second = node.cache("second").loader(async |load: Load<i64>| {
        load.version(100);
        std::io::Result::Ok(true)
    });
    let second = second.build().unwrap();
    warm(&second).await;
    database.write("UPDATE notes SET a = 1, b = 101", true).await;
    assert_eq!(second.read(&1).await.unwrap().outcome(), Outcome::StaleRebuilt);
}

async fn all(mut database: Direct) {
    a_section_must_be_installed(&mut database).await;
    another_services_section_is_not_relied_on(&mut database).await;
    another_columns_version_spares_nothing(&mut database).await;
}

#[tokio::test]
async fn a_loader_relies_only_on_what_is_logged_on_sqlite() {
    all(Direct::sqlite()).await;
}

#[tokio::test]
async fn a_loader_relies_only_on_what_is_logged_on_postgres() {
    all(Direct::postgres().await).await;
}
