//! Which reads reach the database.

use std::time::Duration;

use freshline_testkit::{PgBouncer, Redis, eventually, postgres_client};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio_postgres::AsyncMessage::Notification;
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;

use super::{AUTHOR, code, database, rename, runs, until_hit, until_waiting, value, warm};
use crate::rig::{BOUNDED, STRICT};

#[tokio::test]
async fn a_crowd_of_equal_reads_makes_one_load() {
    let postgres = database().await;
    let (proxy, _) = warm(&postgres.url(), STRICT, |config| config).await;
    let crowd = join_all((0..12).map(|_| postgres_client(&proxy.url))).await;
    for client in &crowd {
        until_hit(&proxy, client, AUTHOR).await;
    }
    postgres.execute(&rename("Grace")).await;
    let (locker, before) = (postgres.client().await, runs(&postgres, AUTHOR));
    locker.batch_execute("BEGIN; LOCK authors").await.unwrap();
    let unlocking = async {
        until_waiting(&postgres, AUTHOR).await;
        locker.batch_execute("COMMIT").await.unwrap();
    };
    let (names, ()) = tokio::join!(join_all(crowd.iter().map(|client| value(client, AUTHOR))), unlocking);
    assert_eq!(names, ["Grace"; 12]);
    assert_eq!(runs(&postgres, AUTHOR) - before, 1);
}

#[tokio::test]
async fn a_joins_key_query_is_prepared_and_follows_the_row_and_a_migration() {
    let postgres = database().await;
    let books = "CREATE TABLE books (id int PRIMARY KEY, author int, editor int);
                 INSERT INTO books VALUES (1, 1, 100)";
    postgres.execute(books).await;
    let (proxy, client) = warm(&postgres.url(), STRICT, |config| config).await;
    let join = "SELECT name FROM books JOIN authors ON authors.id = author WHERE books.id = 1";
    let follows = async |author: i32| {
        until_hit(&proxy, &client, join).await;
        let hits = proxy.hits().await;
        postgres.execute(&format!("{} WHERE id = 2000", rename(&format!("Not {author}")))).await;
        value(&client, join).await;
        assert_eq!(proxy.hits().await, hits + 1, "another author's name voided the entry");
        postgres.execute(&format!("{} WHERE id = {author}", rename(&author.to_string()))).await;
        assert_eq!(value(&client, join).await, author.to_string());
    };
    for author in 2..5 {
        postgres.execute(&format!("UPDATE books SET author = {author}")).await;
        follows(author).await;
    }
    let is_prepared_key_query = |line: &str| line.contains("execute s") && line.contains(": WITH ");
    assert!(postgres.log().lines().any(is_prepared_key_query), "each key query was planned anew");

    postgres.execute("ALTER TABLE books DROP author; ALTER TABLE books RENAME editor TO author").await;
    proxy.install().await;
    follows(100).await;
}

#[tokio::test]
async fn one_proxy_serves_from_redis_what_another_has_loaded_until_it_changes() {
    let (postgres, redis) = tokio::join!(database(), Redis::start());
    let share = |config: String| format!("{config}[shared]\nurl = '{}'\n", redis.url());
    let (one, loader) = warm(&postgres.url(), STRICT, share).await;
    let (_other, reader) = warm(&postgres.url(), STRICT, share).await;
    // An entry reaches Redis in the background, so the other proxy may ask too early.
    let (mut ids, mut sql) = (2.., String::new());
    eventually("an entry is shared", async || {
        sql = format!("SELECT name FROM authors WHERE id = {}", ids.next().unwrap());
        until_hit(&one, &loader, &sql).await;
        let before = runs(&postgres, &sql);
        assert_eq!(value(&reader, &sql).await, "Ada");
        runs(&postgres, &sql) == before
    })
    .await;
    postgres.execute(&rename("Grace")).await;
    for client in [&reader, &loader] {
        assert_eq!(value(client, &sql).await, "Grace");
    }
}

#[tokio::test]
async fn a_bounded_write_through_one_proxy_is_seen_through_another_at_once() {
    let postgres = database().await;
    let (_one, writer) = warm(&postgres.url(), BOUNDED, |config| config).await;
    let (other, reader) = warm(&postgres.url(), BOUNDED, |config| config).await;
    for round in 0..12 {
        until_hit(&other, &reader, AUTHOR).await;
        let name = format!("Name {round}");
        match round % 3 {
            0 => writer.batch_execute(&rename(&name)).await.unwrap(),
            1 => drop(writer.execute("UPDATE authors SET name = $1", &[&name]).await.unwrap()),
            _ => {
                for sql in ["BEGIN", &rename(&name), "COMMIT"] {
                    writer.batch_execute(sql).await.unwrap();
                }
            }
        }
        assert_eq!(value(&reader, AUTHOR).await, name);
    }
}

#[tokio::test]
async fn a_comment_asks_for_a_strict_read_a_bypass_or_a_stated_age() {
    let postgres = database().await;
    let (proxy, client) = warm(&postgres.url(), BOUNDED, |config| config).await;
    let (strict, outsider) = (format!("{AUTHOR} /* freshline: strict */"), postgres.client().await);
    for name in ["Grace", "Edsger", "Barbara", "Tony"] {
        // The first hit after a miss is strict anyway.
        for _ in 0..2 {
            until_hit(&proxy, &client, &strict).await;
        }
        outsider.batch_execute(&rename(name)).await.unwrap();
        assert_eq!(value(&client, &strict).await, name);
    }

    let (bypass, clock) =
        (format!("{AUTHOR} /* freshline: bypass */"), "SELECT now() FROM authors WHERE id = 1");
    for sql in [&bypass, clock] {
        for _ in 0..10 {
            value(&client, sql).await;
        }
        assert_eq!(runs(&postgres, sql), 10, "{sql}");
    }

    let aged = format!("{clock} /* freshline: max_age=1s */");
    let cached = until_hit(&proxy, &client, &aged).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_ne!(value(&client, &aged).await, cached);
}

#[tokio::test]
async fn a_reload_of_the_servers_settings_reaches_a_session_that_only_gets_hits() {
    let postgres = database().await;
    let (proxy, client) = warm(&postgres.url(), STRICT, |config| config).await;
    // The server reports no change of this setting to its clients.
    let bytes = "SELECT decode(name, 'escape') FROM authors WHERE id = 1";
    assert_eq!(until_hit(&proxy, &client, bytes).await, r"\x416461");
    let superuser = postgres.superuser().await;
    for sql in ["ALTER SYSTEM SET bytea_output = escape", "SELECT pg_reload_conf()"] {
        superuser.batch_execute(sql).await.unwrap();
    }
    // A new session starts after the postmaster has signalled all the others.
    eventually("the server has reloaded", async || value(&postgres.client().await, bytes).await == "Ada")
        .await;
    assert_eq!(value(&client, bytes).await, "Ada");
    assert_eq!(until_hit(&proxy, &client, bytes).await, "Ada");
}

#[tokio::test]
async fn a_hit_follows_a_setting_that_another_client_of_a_pooler_has_changed() {
    let postgres = database().await;
    let pooler = PgBouncer::with_one_session(&postgres, "").await;
    let (proxy, client) = warm(&pooler.url(), STRICT, |config| config).await;
    let bytes = "SELECT decode(name, 'escape') FROM authors WHERE id = 1";
    client.batch_execute("SET bytea_output = escape").await.unwrap();
    assert_eq!(until_hit(&proxy, &client, bytes).await, "Ada");
    postgres_client(&pooler.url()).await.batch_execute("RESET bytea_output").await.unwrap();
    assert_eq!(value(&client, bytes).await, r"\x416461");
}

#[tokio::test]
async fn an_open_transaction_stores_nothing_that_its_old_rights_gave() {
    let postgres = database().await;
    postgres.create_role("bob").await;
    postgres.execute("GRANT SELECT ON authors TO bob").await;
    let (proxy, _) = warm(&postgres.url(), STRICT, |config| config).await;
    let url = proxy.url.replace("//app:", "//bob:");
    let (open, other) = (postgres_client(&url).await, postgres_client(&url).await);
    // Planning would make the server look at its catalog again, and a prepared statement needs none.
    let (opens, others) = (open.prepare(AUTHOR).await.unwrap(), other.prepare(AUTHOR).await.unwrap());
    // This read is a miss, so its transaction keeps the table's lock.
    open.batch_execute("BEGIN").await.unwrap();
    open.query(&opens, &[]).await.unwrap();
    let hits = proxy.hits().await;
    eventually("the read is a hit", async || {
        open.query(&opens, &[]).await.is_ok() && proxy.hits().await > hits
    })
    .await;

    postgres.execute("REVOKE SELECT ON authors FROM bob").await;
    for _ in 0..10 {
        for _ in 0..5 {
            open.query(&opens, &[]).await.ok();
        }
        assert_eq!(code(other.query(&others, &[]).await), SqlState::INSUFFICIENT_PRIVILEGE);
    }
}

#[tokio::test]
async fn a_bounded_read_sees_the_write_that_another_connection_was_notified_of() {
    let postgres = database().await;
    let (proxy, reader) = warm(&postgres.url(), BOUNDED, |config| config).await;
    let (listener, mut connection) = tokio_postgres::connect(&proxy.url, NoTls).await.unwrap();
    let mut messages = stream::poll_fn(|context| connection.poll_message(context));
    // Settles use the second channel themselves.
    tokio::select! {
        listening = listener.batch_execute("LISTEN news; LISTEN freshline") => listening.unwrap(),
        message = messages.next() => panic!("{message:?}"),
    }
    let outsider = postgres.client().await;
    for name in ["Grace", "Edsger", "Barbara", "Tony"] {
        for _ in 0..2 {
            until_hit(&proxy, &reader, AUTHOR).await;
        }
        outsider.batch_execute(&format!("{}; NOTIFY news", rename(name))).await.unwrap();
        while !matches!(messages.next().await.unwrap().unwrap(), Notification(it) if it.channel() == "news") {
        }
        assert_eq!(value(&reader, AUTHOR).await, name);
    }
}

#[tokio::test]
async fn a_node_that_connects_through_a_bounded_proxy_is_not_expelled_for_it() {
    let postgres = database().await;
    let (front, writer) = warm(&postgres.url(), BOUNDED, |config| config).await;
    let (behind, reader) = warm(&front.url, BOUNDED, |config| config).await;
    writer.batch_execute(&rename("Grace")).await.unwrap();
    assert_eq!(until_hit(&behind, &reader, AUTHOR).await, "Grace");
    assert_eq!(front.log().matches("expelled").count(), 0);
}

#[tokio::test]
async fn a_session_on_another_server_neither_gets_entries_nor_gives_them() {
    let primary = database().await;
    let balancer = freshline_testkit::Proxy::start(primary.port()).await;
    let (proxy, client) = warm(&balancer.url(&primary.url()), STRICT, |config| config).await;
    let copy = primary.replica().await;
    copy.detach().await;
    balancer.redirect(copy.port());
    let stray = postgres_client(&proxy.url).await;
    balancer.redirect(primary.port());

    for (name, is_promoted) in [("Grace", false), ("Edsger", true)] {
        if is_promoted {
            copy.promote().await;
        }
        primary.execute(&rename(name)).await;
        for _ in 0..3 {
            assert_eq!(value(&stray, AUTHOR).await, "Ada");
        }
        assert_eq!(until_hit(&proxy, &client, AUTHOR).await, name);
        assert_eq!(value(&stray, AUTHOR).await, "Ada");
    }
}

#[tokio::test]
async fn hits_come_back_after_the_server_has_restarted() {
    let mut postgres = database().await;
    let (proxy, client) = warm(&postgres.url(), STRICT, |config| config).await;
    postgres.stop().await;
    eventually("the session has ended", async || client.is_closed()).await;
    let refused = tokio_postgres::connect(&proxy.url, NoTls).await;
    assert_eq!(code(refused), SqlState::CANNOT_CONNECT_NOW);
    postgres.start_again().await;
    postgres.execute(&rename("Grace")).await;
    assert_eq!(until_hit(&proxy, &postgres_client(&proxy.url).await, AUTHOR).await, "Grace");
}
