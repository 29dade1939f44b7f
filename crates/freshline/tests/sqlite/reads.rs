use freshline::{Error, Outcome};
use rusqlite::Connection;

use crate::{App, LIST, NOTE, NOTES};

#[tokio::test]
async fn a_write_that_no_event_has_announced_is_in_the_next_read() {
    let app = App::start(NOTES, &[NOTE, &NOTE.replace("note = {", "bounded = { freshness = '1m',")]).await;
    for cache in ["note", "bounded"] {
        assert_eq!(app.read(cache, "1").await, "miss-built One 1");
        assert_eq!(app.read(cache, "1").await, "hit-current One 1");
    }
    app.run("UPDATE notes SET title = 'Uno', version = 2 WHERE id = 1");
    for cache in ["bounded", "note"] {
        assert_eq!(app.read(cache, "1").await, "stale-rebuilt Uno 2");
        assert_eq!(app.read(cache, "1").await, "hit-current Uno 2");
    }
}

#[tokio::test]
async fn other_rows_and_unread_columns_invalidate_nothing() {
    let counter = "views = { ttl = '1h', query = 'SELECT views FROM notes WHERE id = $1' }";
    let app = App::start(NOTES, &[NOTE, LIST, counter]).await;
    for cache in ["note", "list", "views"] {
        app.warm(cache, "1").await;
    }
    app.run(
        "UPDATE notes SET views = views + 1, title = title;
         INSERT INTO notes (id, account_id) VALUES (3, 2);
         INSERT INTO notes (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET views = views + 1",
    );
    assert_eq!(app.read("note", "1").await, "hit-current One 1");
    assert_eq!(app.read("list", "1").await, "hit-current One Two");
    assert_eq!(app.read("views", "1").await, "stale-rebuilt 2");
}

#[tokio::test]
async fn absence_is_cached_until_a_create() {
    let app = App::start(NOTES, &[NOTE, LIST]).await;
    for (cache, key) in [("note", "3"), ("list", "2")] {
        assert_eq!(app.read(cache, key).await, "miss-built");
        assert_eq!(app.read(cache, key).await, "hit-current");
    }
    app.run("INSERT INTO notes (id, account_id, title) VALUES (3, 2, 'Three')");
    assert_eq!(app.read("note", "3").await, "stale-rebuilt Three 1");
    assert_eq!(app.read("list", "2").await, "stale-rebuilt Three");
}

#[tokio::test]
async fn an_error_is_never_stored_as_absence() {
    let app =
        App::start(NOTES, &["j = { ttl = '1h', query = 'SELECT json(title) FROM notes WHERE id = $1' }"])
            .await;
    for _ in 0..2 {
        assert!(matches!(app.try_read("j", "1").await, Err(Error::Load(_))));
    }
    app.run("UPDATE notes SET title = '[]'");
    freshline_testkit::eventually("the row is served", async || app.try_read("j", "1").await.is_ok()).await;
    assert_eq!(app.values("j", "1").await, "[]");
}

#[tokio::test]
async fn one_write_invalidates_every_page_of_its_owners_list() {
    let page = "page = { ttl = '1h', rows = 'many', \
        query = 'SELECT title FROM notes WHERE account_id = $1 AND public ORDER BY id LIMIT 1 OFFSET $2' }";
    let app = App::start(NOTES, &[page]).await;
    for (write, first, second) in [
        ("UPDATE notes SET public = 0 WHERE id = 1", " Two", ""),
        ("UPDATE notes SET public = 1 WHERE id = 1", " One", " Two"),
        ("DELETE FROM notes", "", ""),
    ] {
        for key in ["1:0", "1:1", "2:0"] {
            app.warm("page", key).await;
        }
        app.run(write);
        assert_eq!(app.read("page", "1:0").await, format!("stale-rebuilt{first}"));
        assert_eq!(app.read("page", "1:1").await, format!("stale-rebuilt{second}"));
        assert_eq!(app.read("page", "2:0").await, "hit-current");
    }
}

#[tokio::test]
async fn only_what_commits_is_ever_served() {
    let app = App::start(NOTES, &[NOTE]).await;
    let writer = Connection::open(&app.file.path).unwrap();
    app.warm("note", "1").await;
    for end in [
        "ROLLBACK",
        "ROLLBACK TO inner; COMMIT",
        "UPDATE notes SET account_id = 99; COMMIT", // The deferred constraint refuses it.
    ] {
        writer.execute_batch("BEGIN; SAVEPOINT \"inner\"; UPDATE notes SET title = 'Draft'").unwrap();
        assert_eq!(app.read("note", "1").await, "hit-current One 1");
        if writer.execute_batch(&end.replace("inner", "\"inner\"")).is_err() {
            writer.execute_batch("ROLLBACK").unwrap();
        }
        assert_eq!(app.read("note", "1").await, "hit-current One 1");
    }
    writer.execute_batch("BEGIN; UPDATE notes SET title = 'Final'").unwrap();
    assert_eq!(app.read("note", "2").await, "miss-built Two 1");
    writer.execute_batch("COMMIT").unwrap();
    assert_eq!(app.read("note", "2").await, "stale-rebuilt Final 1");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn busy_readers_never_fail_a_writer_that_does_not_wait_and_never_lag_it() {
    let app = App::start_with(NOTES, "poll_interval = '1ms'", &[NOTE]).await;
    let notes = app.node.query::<i64, serde_json::Value>("note").unwrap();
    let reading = notes.clone();
    let reader = tokio::spawn(async move {
        loop {
            reading.get(&1).await.unwrap();
            reading.read(&1).bypass().await.unwrap();
        }
    });
    for version in 2..40 {
        app.run(&format!("UPDATE notes SET version = {version}"));
        assert_eq!(notes.get(&1).await.unwrap().unwrap()["version"], version);
    }
    reader.abort();
    assert!(reader.await.unwrap_err().is_cancelled());
}

#[tokio::test]
async fn a_hand_written_loader_follows_declared_and_learned_tags() {
    let board = "board = { ttl = '1h', depends_on = ['Accounts.ID = $1'] }\n[watch.notes]\nby = ['slug']";
    let app = App::start(NOTES, &[board]).await;
    let board = app.node.cache::<i64, bool>("board").loader(async |load: freshline::Load<i64>| {
        load.depends_on(freshline::Tag::row("notes", "slug", "one"));
        std::io::Result::Ok(true)
    });
    let board = board.build().unwrap();
    for (write, outcome) in [
        ("SELECT 1", Outcome::MissBuilt),
        ("UPDATE accounts SET name = 'x' WHERE id = 2; DELETE FROM notes WHERE id = 2", Outcome::HitCurrent),
        ("UPDATE accounts SET name = 'x' WHERE id = 1", Outcome::StaleRebuilt),
        ("UPDATE notes SET views = 1", Outcome::StaleRebuilt),
    ] {
        app.run(write);
        app.node.settle().await.unwrap();
        assert_eq!(board.read(&1).await.unwrap().outcome(), outcome, "{write}");
    }
}

/// The triggers that a query needs miss the other columns, which a loader may read.
#[tokio::test]
async fn a_loader_cannot_rely_on_columns_that_no_trigger_follows() {
    let narrow = "[watch.notes]\ncolumns = ['slug']";
    for (section, declared, is_served) in [
        ("", true, false),
        ("", false, false),
        (narrow, true, false),
        (narrow, false, true),
        ("[watch.notes]", true, true),
    ] {
        let app = App::start(NOTES, &[NOTE, section]).await;
        let cache = app.node.cache::<i64, bool>("slug").ttl(std::time::Duration::from_secs(60));
        let cache = cache.depends_on(declared.then_some("notes.id = $1")).loader(
            async |load: freshline::Load<i64>| {
                load.depends_on(freshline::Tag::row("notes", "id", 1));
                std::io::Result::Ok(true)
            },
        );
        match cache.build().unwrap().get(&1).await {
            Err(Error::Config(text)) => {
                assert!(!is_served && text.contains("only some of its columns"), "{text}")
            }
            other => assert!(is_served && other.is_ok(), "{section:?} {declared}: {other:?}"),
        }
    }
}

#[tokio::test]
async fn a_ttl_cache_obeys_another_nodes_invalidation_though_no_settle_waits_for_it() {
    let lax = "lax = { ttl = '1h', freshness = 'ttl', query = 'SELECT title FROM notes WHERE id = $1' }";
    let app = App::start(NOTES, &[NOTE, lax]).await;
    let other = app.file.admin("", &[NOTE, lax]).await.start().await.unwrap();
    let titles = app.node.query::<i64, serde_json::Value>("lax").unwrap();
    titles.get(&1).await.unwrap();
    // A column that no cache is keyed by stands for its whole table.
    for (title, tag, in_a_batch) in [("Uno", "notes.id=1", false), ("Eins", "notes.slug=one", true)] {
        app.run(&format!("UPDATE notes SET title = '{title}' WHERE id = 1"));
        assert_ne!(titles.get(&1).await.unwrap().unwrap()["title"], title);
        other.invalidate([tag.parse().unwrap()]).await.unwrap();
        let read = if in_a_batch { titles.read_many(&[1]).await.remove(0) } else { titles.read(&1).await };
        assert_eq!(read.unwrap().value().unwrap()["title"], title);
    }
}

#[tokio::test]
async fn with_no_log_an_invalidation_reaches_a_query_however_it_is_spelled() {
    let lax = "lax = { ttl = '1h', freshness = 'ttl', query = 'SELECT title FROM notes WHERE id = $1' }";
    let app = App::start_with(NOTES, "log = false", &[lax]).await;
    assert_eq!(app.read("lax", "1").await, "miss-built One");
    app.run("UPDATE notes SET title = 'Uno' WHERE id = 1");
    app.node.invalidate(["NOTES.Id=001".parse().unwrap()]).await.unwrap();
    assert_eq!(app.read("lax", "1").await, "stale-rebuilt Uno");
}
