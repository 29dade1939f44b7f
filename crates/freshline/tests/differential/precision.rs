//! Entries survive the writes that cannot concern them, and no other.

use freshline::{Outcome, Parts};
use freshline_testkit::{Database, Postgres, on_both_databases};
use serde_json::{Value, json};

use crate::databases::installed;

on_both_databases!(
    everyday_queries_survive_unrelated_writes,
    rows_that_the_answer_does_not_show_still_count,
    past_the_limit_on_keys_a_table_is_whole_and_the_read_succeeds,
    a_key_query_that_fails_leaves_its_table_whole,
    a_slow_key_query_is_given_up,
    rows_as_arrays_may_have_two_columns_of_one_name,
    a_part_of_a_key_may_be_a_list,
    a_joint_tag_also_obeys_an_invalidation_of_one_column,
);

/// Each user `n` has written the article `n`, commented on it, and follows user `n + 1`.
const BLOG: &str = "
    CREATE TABLE users (id INTEGER PRIMARY KEY, email varchar(50), nick text, name text, seen int DEFAULT 0);
    CREATE UNIQUE INDEX users_email ON users (lower(email));
    CREATE TABLE articles (id INTEGER PRIMARY KEY, slug varchar(50) UNIQUE, author_id int, tenant_id int, title text);
    CREATE TABLE comments (id INTEGER PRIMARY KEY, article_id int, author_id int, body text);
    CREATE TABLE favorites (user_id int, article_id int, PRIMARY KEY (user_id, article_id));
    CREATE TABLE follows (follower_id int, followee_id int, PRIMARY KEY (follower_id, followee_id));
    CREATE VIEW bylines AS SELECT a.id, a.title, u.name FROM articles a JOIN users u ON u.id = a.author_id;
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9)
    INSERT INTO users (id, email, nick, name) SELECT i, 'U' || i, 'n' || i, 'name' FROM n;
    INSERT INTO articles SELECT id, 'a' || id, id, 1, 'title' FROM users;
    INSERT INTO comments SELECT id, id, id, 'body' FROM users;
    INSERT INTO favorites SELECT id, id FROM users;
    INSERT INTO follows SELECT id, id + 1 FROM users;";

/// A query, a key, writes that its entry must survive, and a write that must change its answer.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

const OTHER_USERS: &str =
    "UPDATE users SET name = name || 'x' WHERE id > 7; UPDATE users SET seen = seen + 1";
const OTHER_ROWS: &str = "UPDATE users SET name = name || 'x' WHERE id > 7; UPDATE users SET seen = seen + 1;
    UPDATE articles SET title = title || 'x' WHERE id > 7; DELETE FROM comments WHERE id = 9;
    INSERT INTO comments VALUES (9, 9, 9, 'new'); INSERT INTO users (id) VALUES (50); DELETE FROM users WHERE id = 50";
const RENAME: &str = "UPDATE users SET name = name || 'y' WHERE id = 2";
const RETITLE: &str = "UPDATE articles SET title = title || 'y' WHERE id = 2";

async fn assert_precise(database: &Database, cases: &[Case<'_>]) {
    let cache = |(index, (sql, ..)): (usize, &Case<'_>)| {
        format!("[caches.q{index}]\nquery = {sql:?}\nrows = 'many'\nttl = '1h'\n")
    };
    let caches: String = cases.iter().enumerate().map(cache).collect();
    let node = installed(&database.url(), &caches).await.start().await.unwrap();
    for (index, (sql, key, unrelated, related)) in cases.iter().enumerate() {
        let cache = node.query::<Parts, Value>(&format!("q{index}")).unwrap();
        let key: Parts = key.split(' ').filter(|part| !part.is_empty()).collect();
        let first = cache.get(&key).await.unwrap();
        database.execute(unrelated).await;
        assert_eq!(
            cache.read(&key).await.unwrap().outcome(),
            Outcome::HitCurrent,
            "`{sql}` after `{unrelated}`"
        );
        database.execute(related).await;
        assert_ne!(cache.get(&key).await.unwrap(), first, "`{sql}` after `{related}`");
    }
}

async fn everyday_queries_survive_unrelated_writes(database: Database) {
    database.execute(BLOG).await;
    let with_author = "SELECT a.title, u.name FROM articles a JOIN users u ON u.id = a.author_id";
    let (page, front) =
        (format!("{with_author} WHERE a.slug = $1"), format!("{with_author} ORDER BY a.id LIMIT 3"));
    let both = [
        ("SELECT name FROM users WHERE id = CAST($1 AS INTEGER)", "2", OTHER_ROWS, RENAME),
        ("SELECT name FROM users WHERE id IN ($1, $2, 3)", "1 2", OTHER_ROWS, RENAME),
        ("SELECT name FROM users WHERE nick = 'n2' OR id = $1", "1", OTHER_ROWS, RENAME),
        ("SELECT name FROM users WHERE (nick, id) = ($1, $2)", "n2 2", OTHER_ROWS, RENAME),
        ("SELECT name FROM users WHERE nick = lower($1)", "N2", OTHER_ROWS, RENAME),
        ("SELECT name FROM users WHERE lower(email) = lower($1)", "u2", OTHER_ROWS, RENAME),
        ("SELECT name FROM users WHERE upper(nick) = upper($1)", "n2", OTHER_USERS, RENAME),
        (&page, "a2", OTHER_ROWS, RENAME),
        (
            &front,
            "",
            "UPDATE articles SET title = 'x' WHERE id = 4; UPDATE users SET name = 'x' WHERE id = 4",
            RENAME,
        ),
        (
            "SELECT a.title, u.name FROM articles a LEFT JOIN users u ON u.id = a.author_id ORDER BY a.id LIMIT 3",
            "",
            OTHER_ROWS,
            RENAME,
        ),
        (
            "SELECT a.title, count(c.id) AS n FROM articles a LEFT JOIN comments c ON c.article_id = a.id GROUP BY a.id, a.title ORDER BY a.id LIMIT 3",
            "",
            OTHER_ROWS,
            RETITLE,
        ),
        (
            "SELECT a.title FROM articles a LEFT JOIN users u ON u.id = a.author_id WHERE u.nick = $1 AND u.id IS NOT NULL",
            "n2",
            "INSERT INTO articles VALUES (40, 'd', 3, 1, ''); DELETE FROM articles WHERE id = 40",
            RETITLE,
        ),
        (
            "SELECT a.title FROM articles a JOIN follows f ON f.followee_id = a.author_id WHERE a.tenant_id = $2 AND f.follower_id = $1",
            "1 1",
            "INSERT INTO articles VALUES (40, 'd', 3, 1, ''); DELETE FROM articles WHERE id = 40",
            RETITLE,
        ),
        (
            "SELECT a.title FROM articles a JOIN follows f ON f.followee_id = a.author_id WHERE a.tenant_id = 1 AND f.follower_id = $1",
            "1",
            "INSERT INTO articles VALUES (40, 'd', 3, 1, ''); DELETE FROM articles WHERE id = 40",
            RETITLE,
        ),
        (
            "SELECT a.title, count(*) AS n FROM articles a JOIN comments c ON c.article_id = a.id GROUP BY a.id ORDER BY count(*) DESC, a.id LIMIT 3",
            "",
            "UPDATE articles SET title = title || 'x' WHERE id > 7",
            RETITLE,
        ),
        ("SELECT * FROM bylines WHERE id = $1", "2", OTHER_ROWS, RENAME),
        (
            "SELECT u.name FROM articles a JOIN comments c ON c.article_id = a.id JOIN users u ON u.id = c.author_id WHERE a.slug = $1",
            "a2",
            OTHER_ROWS,
            RENAME,
        ),
        (
            "SELECT a.title FROM articles a JOIN follows f ON f.followee_id = a.author_id WHERE f.follower_id = $1 ORDER BY a.id DESC LIMIT 5",
            "1",
            OTHER_ROWS,
            RETITLE,
        ),
        (
            "SELECT title FROM articles WHERE author_id IN (SELECT followee_id FROM follows WHERE follower_id = $1)",
            "1",
            OTHER_ROWS,
            RETITLE,
        ),
        (
            "SELECT title FROM articles a WHERE EXISTS (SELECT 1 FROM follows WHERE follower_id = $1 AND followee_id = a.author_id)",
            "1",
            OTHER_ROWS,
            RETITLE,
        ),
        (
            "SELECT (SELECT count(*) FROM comments c WHERE c.article_id = a.id) AS n FROM articles a ORDER BY id LIMIT 3",
            "",
            OTHER_ROWS,
            "INSERT INTO comments VALUES (20, 2, 1, '')",
        ),
        (
            "SELECT c.n FROM articles a LEFT JOIN (SELECT article_id, count(*) AS n FROM comments GROUP BY article_id) c ON c.article_id = a.id WHERE a.slug = $1",
            "a2",
            OTHER_ROWS,
            "DELETE FROM comments WHERE id = 20",
        ),
        (
            "WITH mine AS (SELECT * FROM articles) SELECT title FROM mine WHERE author_id = $1",
            "2",
            OTHER_ROWS,
            RETITLE,
        ),
        (
            "SELECT t FROM (SELECT id, title AS t FROM articles UNION SELECT id, name FROM users) x WHERE id = $1",
            "2",
            OTHER_ROWS,
            RENAME,
        ),
        (
            "SELECT DISTINCT id FROM (SELECT * FROM bylines) b WHERE id > $1",
            "8",
            "UPDATE articles SET title = 'z' WHERE id = 9",
            "DELETE FROM articles WHERE id = 9",
        ),
        (
            "SELECT count(*) AS n FROM articles WHERE tenant_id = $1 AND author_id = $2",
            "1 2",
            "INSERT INTO articles VALUES (30, 'b', 3, 1, ''), (31, 'c', 2, 5, '')",
            "UPDATE articles SET tenant_id = 1 WHERE id = 31",
        ),
        (
            "SELECT 1 AS it FROM favorites WHERE article_id = $2 AND user_id = $1",
            "1 2",
            "INSERT INTO favorites VALUES (1, 3), (3, 2)",
            "INSERT INTO favorites VALUES (1, 2)",
        ),
    ];
    let postgres = [
        ("SELECT name FROM users WHERE id = ANY ($1)", "{1,2}", OTHER_ROWS, RENAME),
        ("SELECT name FROM users WHERE nick = ANY ('{n1,n2}')", "", OTHER_ROWS, RENAME),
        ("SELECT title FROM articles WHERE slug IN ('a1', 'a2', $1)", "a3", OTHER_ROWS, RETITLE),
        ("SELECT title FROM articles WHERE slug = $1::varchar(2)", "a2345", OTHER_ROWS, RETITLE),
        ("SELECT name FROM users WHERE id IN (SELECT unnest($1::int[]))", "[2]", OTHER_ROWS, RENAME),
        (
            "SELECT x.names FROM articles a LEFT JOIN LATERAL (SELECT json_agg(u.name) AS names FROM comments c JOIN users u ON u.id = c.author_id WHERE c.article_id = a.id) x ON true ORDER BY a.id LIMIT 2",
            "",
            OTHER_ROWS,
            RENAME,
        ),
    ];
    let own = if matches!(database, Database::Postgres(_)) { &postgres[..] } else { &[] };
    assert_precise(&database, &[&both, own].concat()).await;
}

#[tokio::test]
async fn enums_and_citext_keep_their_hits() {
    let server = Postgres::start().await;
    server.superuser().await.batch_execute("CREATE EXTENSION citext").await.unwrap();
    let database = Database::Postgres(server.into());
    database
        .execute(
            "CREATE TYPE \"Stage\" AS ENUM ('A', 'B'); CREATE DOMAIN short AS varchar(2);
             CREATE TABLE tasks (id serial PRIMARY KEY, stage \"Stage\", mail citext UNIQUE, code short, title text);
             INSERT INTO tasks (stage, mail, code, title) VALUES ('A', 'Ada', 'ab', '')",
        )
        .await;
    let (other, own) = (
        "INSERT INTO tasks (stage, mail) VALUES ('B', random()::text)",
        "UPDATE tasks SET title = title || 'x'",
    );
    let cases = [
        ("SELECT title FROM tasks WHERE stage = CAST($1::text AS \"Stage\")", "A", other, own),
        ("SELECT title FROM tasks WHERE mail = $1", "ADA", other, own),
        ("SELECT title FROM tasks WHERE code = $1::text::short", "abcd", other, own),
        (
            "SELECT title FROM tasks WHERE mail = $1",
            "kim",
            "UPDATE tasks SET title = 'y'",
            "INSERT INTO tasks (mail) VALUES ('KIM')",
        ),
    ];
    assert_precise(&database, &cases).await;
}

async fn rows_that_the_answer_does_not_show_still_count(database: Database) {
    database
        .execute(&format!("{BLOG} CREATE UNIQUE INDEX active_nick ON users (upper(nick)) WHERE seen > 0"))
        .await;
    let cases = [
        // The index does not keep a second row from matching, since the query does not imply its predicate.
        (
            "SELECT id FROM users WHERE upper(nick) = upper($1)",
            "n2",
            RETITLE,
            "UPDATE users SET nick = 'N2' WHERE id = 3",
        ),
        // The comment fails the WHERE, and yet its author decides whether the article is returned.
        (
            "SELECT a.id FROM articles a LEFT JOIN (comments c JOIN users u ON u.id = c.author_id) \
             ON c.article_id = a.id WHERE a.id = $1 AND c.id IS NULL",
            "2",
            "DELETE FROM users WHERE id = 9",
            "DELETE FROM users WHERE id = 2",
        ),
    ];
    assert_precise(&database, &cases).await;
}

async fn past_the_limit_on_keys_a_table_is_whole_and_the_read_succeeds(database: Database) {
    let many = "WITH RECURSIVE n (i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 2600)
        INSERT INTO comments SELECT i, 1, i, '' FROM n; INSERT INTO articles (id, author_id) VALUES (50, 2600)";
    database.execute(&format!("{BLOG} {many}")).await;
    // Only the last comment's author has an article, so a set of keys that was cut short would miss it.
    let sql = "SELECT count(a.title) AS n FROM comments c JOIN users u ON u.id = c.author_id \
               JOIN articles a ON a.author_id = u.id WHERE c.article_id = $1";
    let cases = [
        (
            sql,
            "1",
            "UPDATE users SET seen = 1; UPDATE articles SET title = 'x' WHERE false",
            "INSERT INTO users (id) VALUES (2600); UPDATE articles SET title = 'x' WHERE id = 50",
        ),
        (sql, "1", "UPDATE users SET seen = 2", "UPDATE articles SET title = NULL WHERE id = 50"),
        (
            "SELECT body FROM comments WHERE id > $1",
            "0",
            OTHER_USERS,
            "UPDATE comments SET body = 'x' WHERE id = 2600",
        ),
    ];
    assert_precise(&database, &cases).await;
}

async fn a_key_query_that_fails_leaves_its_table_whole(database: Database) {
    database.execute(BLOG).await;
    // The query stops at its first row, and the key query goes on to one that it cannot compute.
    let fails = database.either("1 / (c.id - 9) < 1", "json(CASE c.id WHEN 9 THEN '{' ELSE '1' END) = '1'");
    let sql = format!(
        "SELECT count(u.name) AS n FROM (SELECT author_id FROM comments c WHERE c.id > $1 AND {fails} LIMIT 1) c \
         JOIN users u ON u.id = c.author_id"
    );
    assert_precise(
        &database,
        &[(&sql, "1", "UPDATE users SET seen = 1", "UPDATE users SET name = NULL WHERE id = 2")],
    )
    .await;
}

async fn a_slow_key_query_is_given_up(database: Database) {
    let many = "WITH RECURSIVE n (i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
        INSERT INTO comments SELECT i, 1, 1, '' FROM n";
    database.execute(&format!("{BLOG} {many}")).await;
    // The query stops at its first row, and the key query would take minutes to try all others.
    let slow = database
        .either("length(md5(repeat('ab', 1000000 + c.id))) * 0", "length(hex(zeroblob(1000000 + c.id))) * 0");
    let sql = format!(
        "SELECT count(u.name) AS n FROM (SELECT author_id FROM comments c WHERE {slow} + c.id = $1 + 0 ORDER BY c.id LIMIT 1) c \
         JOIN users u ON u.id = c.author_id"
    );
    let related = "UPDATE users SET name = NULL WHERE id = 2";
    assert_precise(&database, &[(&sql, "2", "UPDATE users SET seen = 1", related)]).await;
}

#[tokio::test]
async fn a_role_that_may_only_read_a_view_gets_right_answers_from_whole_tables() {
    let server = Postgres::start().await;
    server.execute(BLOG).await;
    let caches = "[caches.page]\nquery = 'SELECT * FROM bylines WHERE id = $1'\nttl = '1h'";
    installed(&server.url(), caches).await;
    let url = server.create_role("reader").await;
    server.execute("GRANT SELECT ON bylines TO reader; SELECT freshline.grant_to('reader')").await;
    let node = crate::setup::builder(&url, caches).start().await.unwrap();
    let page = node.query::<i64, Value>("page").unwrap();
    for name in ["Ada", "Kim"] {
        server.execute(&format!("UPDATE users SET name = '{name}' WHERE id = 2")).await;
        // A load that began before the node had heard of the update is repeated once.
        for _ in 0..2 {
            assert_eq!(page.get(&2).await.unwrap().unwrap()["name"], name);
        }
        assert_eq!(page.read(&2).await.unwrap().outcome(), Outcome::HitCurrent);
    }
}

async fn rows_as_arrays_may_have_two_columns_of_one_name(database: Database) {
    database.execute(BLOG).await;
    let caches = "[caches.page]\nttl = '1h'\nrows = 'many'\nrow_format = 'array'
        query = 'SELECT a.id, u.id, u.nick FROM articles a JOIN users u ON u.id = a.author_id + 1 WHERE a.id <= $1 ORDER BY 1'";
    let node = installed(&database.url(), caches).await.start().await.unwrap();
    assert_eq!(
        node.query::<i64, Value>("page").unwrap().get(&2).await.unwrap(),
        Some(json!([[1, 2, "n2"], [2, 3, "n3"]]))
    );
    let typed = node.query::<i64, Vec<(i64, i64, String)>>("page").unwrap().get(&1).await.unwrap();
    assert_eq!(typed.unwrap(), [(1, 2, "n2".to_owned())]);
}

async fn a_part_of_a_key_may_be_a_list(database: Database) {
    database.execute(&format!(r#"{BLOG} UPDATE users SET nick = 'a, "b" \' WHERE id = 2"#)).await;
    let among = database.either("= ANY ($1)", "IN (SELECT value FROM json_each($1))");
    let cache = |column| {
        format!(
            "[caches.{column}]\nquery = 'SELECT name FROM users WHERE {column} {among}'\nrows = 'many'\nttl = '1h'\n"
        )
    };
    let node = installed(&database.url(), &(cache("id") + &cache("nick"))).await.start().await.unwrap();
    let (by_id, by_nick) = (
        node.query::<Vec<i64>, Vec<Value>>("id").unwrap(),
        node.query::<Vec<String>, Vec<Value>>("nick").unwrap(),
    );
    let nicks = vec![r#"a, "b" \"#.to_owned(), "NULL".to_owned()];
    for (write, outcome) in
        [("SELECT 1", Outcome::MissBuilt), (OTHER_ROWS, Outcome::HitCurrent), (RENAME, Outcome::StaleRebuilt)]
    {
        database.execute(write).await;
        for read in [by_id.read(&vec![2, 99]).await.unwrap(), by_nick.read(&nicks).await.unwrap()] {
            assert_eq!((read.outcome(), read.value().unwrap().len()), (outcome, 1), "after `{write}`");
        }
    }
    assert_eq!(by_id.get(&Vec::new()).await.unwrap(), Some(Vec::new()));
}

async fn a_joint_tag_also_obeys_an_invalidation_of_one_column(database: Database) {
    database.execute(BLOG).await;
    let caches = "[caches.likes]\nquery = 'SELECT 1 AS it FROM favorites WHERE user_id = $1 AND article_id = $2'\nttl = '1h'";
    let node = installed(&database.url(), caches).await.start().await.unwrap();
    let likes = node.query::<(i64, i64), Value>("likes").unwrap();
    for tag in ["favorites.user_id=1", "favorites.article_id=2", "favorites"] {
        likes.get(&(1, 2)).await.unwrap();
        node.invalidate([tag.parse().unwrap()]).await.unwrap();
        assert_eq!(likes.read(&(1, 2)).await.unwrap().outcome(), Outcome::StaleRebuilt, "{tag}");
    }
}
