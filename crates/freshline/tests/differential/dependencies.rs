//! The rows and columns that queries depend on.

use freshline::report::Contract;
use freshline::{CacheConfig, Rows};
use freshline_testkit::{Database, on_both_databases};

use crate::checked::{assert_depends, assert_each, cache, check, with_schema};

on_both_databases!(
    a_table_is_narrowed_only_where_every_row_that_matters_has_the_tag,
    only_the_columns_that_are_read_count,
    a_query_too_large_for_the_parser_depends_on_whole_tables,
    a_version_spares_only_one_row_of_one_table_selected_by_a_unique_column,
    a_guard_that_could_answer_for_a_stranger_needs_a_visible_column,
);

async fn a_table_is_narrowed_only_where_every_row_that_matters_has_the_tag(database: Database) {
    with_schema(&database).await;
    let both = [
        ("SELECT * FROM notes WHERE id = $1", "notes.id=$1"),
        ("SELECT * FROM notes n WHERE ($1 = (n.id))", "notes.id=$1"),
        ("SELECT * FROM notes WHERE account_id = $1 AND id = $2", "notes.id=$2"),
        ("SELECT * FROM notes WHERE account_id = $2 AND views > $1", "notes.account_id=$2"),
        (
            "SELECT id FROM notes WHERE account_id = $1 AND id < $2 ORDER BY id LIMIT $3",
            "notes.account_id=$1",
        ),
        ("SELECT count(*) FROM notes WHERE account_id = $1 AND (id = 1 OR id = 2)", "notes.id=1 notes.id=2"),
        (
            "SELECT 1 FROM notes n JOIN accounts a ON a.id = account_id WHERE n.id = $1",
            "accounts.id from notes.account_id notes.id=$1",
        ),
        ("WITH m AS (SELECT * FROM notes WHERE id = $1) SELECT * FROM m", "notes.id=$1"),
        (
            "SELECT (SELECT 1 FROM notes WHERE account_id = $1) FROM accounts WHERE id = $1",
            "accounts.id=$1 notes.account_id=$1",
        ),
        ("\u{feff}select * -- é; $9\r\nFROM Notes /* ; */ WHERE ID = $1 ; ; -- done", "notes.id=$1"),
        ("SELECT 'é$2;' FROM notes WHERE id = $1 -- done", "notes.id=$1"),
        ("SELECT * FROM \"My Notes\" WHERE \"id\" = $1", "\"My Notes\".id=$1"),
        ("SELECT * FROM notes WHERE id = $1 OR views > 9", "notes"),
        ("SELECT * FROM notes WHERE NOT id = $1", "notes"),
        ("SELECT * FROM notes WHERE NOT (id = $1 AND views > 9)", "notes"),
        ("SELECT * FROM notes WHERE id = $1 AND views IS DISTINCT FROM 1 OR views > 9", "notes"),
        ("SELECT * FROM notes WHERE id = $1 AND NOT views BETWEEN 1 AND 2 OR views > 9", "notes"),
        ("SELECT * FROM notes WHERE id = $1 AND title LIKE 'a' ESCAPE 'b' OR views > 9", "notes"),
        ("SELECT * FROM notes WHERE id = $1 IS NOT TRUE", "notes"),
        ("SELECT * FROM notes WHERE id + 1 = $1", "notes"),
        ("SELECT * FROM notes WHERE CAST(id AS text) = $1", "notes"),
        ("SELECT * FROM notes WHERE price = $1", "notes"),
        (
            "SELECT 1 FROM notes a JOIN notes b ON a.title = b.title WHERE a.id = $1",
            "notes.id=$1 notes.title from notes.title",
        ),
        ("SELECT 1 FROM accounts a LEFT JOIN notes n ON n.id = $1", "accounts notes.id=$1"),
        ("SELECT 1 FROM notes FULL JOIN (SELECT 1 AS id) x USING (id) WHERE id = $1", "notes"),
        (
            "SELECT 1 FROM notes JOIN accounts USING (title) WHERE notes.id = $1",
            "accounts.title from notes.title notes.id=$1",
        ),
        ("SELECT 1 FROM notes WHERE id = $1 AND views > (SELECT avg(views) FROM notes)", "notes notes.id=$1"),
        ("SELECT * FROM (SELECT id, rank() OVER (ORDER BY views) FROM notes) x WHERE id = $1", "notes"),
        ("SELECT * FROM (SELECT id FROM notes ORDER BY views LIMIT 3) notes WHERE notes.id = $1", "notes"),
        ("SELECT id FROM notes UNION SELECT id FROM notes WHERE id = $1", "notes notes.id=$1"),
        ("SELECT id FROM notes GROUP BY id HAVING id = $1", "notes"),
        ("SELECT 1 FROM notes n WHERE NOT EXISTS (SELECT 1 FROM accounts WHERE n.id = $1)", "accounts notes"),
        ("SELECT 1 FROM notes WHERE NOT EXISTS (SELECT 1 FROM accounts WHERE views = $1)", "accounts notes"),
        (
            "WITH RECURSIVE t AS (SELECT id FROM notes WHERE id = $1 UNION \
             SELECT n.id FROM notes n JOIN t ON n.account_id = t.id) SELECT * FROM t",
            "notes notes.id=$1",
        ),
        (
            "WITH RECURSIVE t AS (SELECT id FROM notes UNION \
             SELECT a.id FROM accounts a JOIN t ON a.id = t.id + 1) SELECT * FROM t WHERE id = $1",
            "accounts notes",
        ),
        ("SELECT * FROM titles WHERE id = $1", "notes.id=$1 titles"),
        ("SELECT count(*) FROM titles", "notes titles"),
        ("SELECT (SELECT max(title) FROM titles) FROM notes WHERE id = $1", "notes notes.id=$1 titles"),
    ];
    let postgres = [
        ("SELECT * FROM public.notes WHERE public.notes.id = $1", "notes.id=$1"),
        ("SELECT * FROM notes WHERE id = $1::INTEGER", "notes.id=$1"),
        ("SELECT * FROM CRM.leads WHERE id = $1", "crm.leads.id=$1"),
        ("SELECT * FROM \"My Notes\" WHERE \"Title\" = $1", "\"My Notes\".\"Title\"=$1"),
        ("SELECT 1 FROM items WHERE slug = $1", "items.slug=$1"),
        ("SELECT 1 FROM items WHERE code = $1::text", "items.code=$1"),
        ("SELECT 1 FROM items WHERE number = $1", "items.number=$1"),
        ("SELECT 1 FROM items WHERE fixed = $1", "items.fixed=$1"),
        ("SELECT 1 FROM items WHERE day = $1", "items.day=$1"),
        ("SELECT top, slug FROM items WHERE top = $1", "items.top=$1"),
        ("SELECT 1 FROM items WHERE slug::varchar(3) = $1", "items"),
        ("SELECT 1 FROM items WHERE fixed::text = $1", "items"),
        ("SELECT 1 FROM items WHERE email = $1", "items"),
        ("SELECT * FROM notes WHERE title = $1 COLLATE \"C\"", "notes"),
        ("SELECT * FROM notes n(account_id, id) WHERE id = $1", "notes.account_id=$1"),
        ("WITH notes AS (SELECT * FROM notes LIMIT 1) SELECT * FROM notes WHERE id = $1", "notes"),
        ("SELECT 1 FROM notes WHERE id = $1 AND views > '1'::int OR views > 9", "notes"),
        ("SELECT * FROM ONLY (notes)", "notes"),
        ("TABLE notes", "notes"),
    ];
    let sqlite = [
        ("SELECT * FROM main.[my notes] WHERE `TITLE` = $1", "\"My Notes\".Title=$1"),
        ("SELECT * FROM notes WHERE title = $1 COLLATE nocase", "notes"),
        ("SELECT * FROM computed WHERE doubled = $1", "computed"),
        ("SELECT 1 FROM notes WHERE id = $1 AND id IN ids", "accounts ids notes.id=$1"),
        ("SELECT 1 FROM notes WHERE id = $1 AND title GLOB 'a' OR views > 9", "notes"),
        ("SELECT 1 FROM notes WHERE id = $1 AND views IS 3 OR views > 9", "notes"),
        (
            "SELECT rowid, date(title), strftime('%Y', title, '+1 day') FROM notes WHERE id = $1",
            "notes.id=$1",
        ),
        ("SELECT value FROM notes, json_each(title) WHERE notes.id = $1", "notes.id=$1"),
    ];
    database.execute("CREATE VIEW ids AS SELECT id FROM accounts").await;
    let own = if matches!(database, Database::Postgres(_)) { &postgres[..] } else { &sqlite };
    assert_depends(&database, &[&both, own].concat()).await;
}

async fn only_the_columns_that_are_read_count(database: Database) {
    with_schema(&database).await;
    let both = [
        ("SELECT title FROM notes WHERE id = $1", "id title"),
        ("SELECT count(*) FROM notes", ""),
        ("SELECT id FROM notes ORDER BY views", "id views"),
        ("SELECT sum(id) FILTER (WHERE price > 1) OVER (ORDER BY views) FROM notes", "id price views"),
        ("SELECT a.* FROM notes n JOIN accounts a ON a.id = n.account_id", "account_id"),
        ("SELECT 1 FROM (notes n JOIN accounts a ON a.id = n.views)", "views"),
        ("SELECT 1 FROM notes JOIN accounts USING (title)", "title"),
        ("SELECT (SELECT 1 FROM accounts a WHERE a.id = views) FROM notes", "views"),
        ("SELECT title, (SELECT max(n.views) FROM notes n) FROM notes WHERE id = $1", "id title"),
        ("SELECT id FROM titles", "id"),
    ];
    let postgres = [
        ("SELECT 1 FROM notes NATURAL JOIN accounts", "id title"),
        ("SELECT to_json(n) FROM notes n", "all"),
        ("SELECT to_json(n.*) FROM notes n", "all"),
        ("SELECT n.to_json FROM notes n", "all"),
        ("SELECT to_json(j) FROM (notes JOIN accounts USING (id)) j", "all"),
        ("(SELECT id FROM notes) ORDER BY views", "id views"),
        ("SELECT 1 FROM notes n, LATERAL (SELECT n.views) x", ""),
        ("SELECT DISTINCT ON (views) id FROM notes", "id views"),
    ];
    let sqlite = [
        ("SELECT 1 FROM notes NATURAL JOIN accounts", "account_id id price title version views"),
        ("SELECT 1 FROM notes, json_each(title)", "title"),
        ("SELECT doubled FROM computed", "all"),
    ];
    let own = if matches!(database, Database::Postgres(_)) { &postgres[..] } else { &sqlite };
    let columns = |contract: &Contract| {
        let mut others = contract.dependencies.iter().filter(|it| it.template.to_string() != "accounts");
        others.next().unwrap().columns.as_ref().map_or("all".into(), |names| names.join(" "))
    };
    assert_each(&database, &[&both, own].concat(), columns).await;
}

async fn a_query_too_large_for_the_parser_depends_on_whole_tables(database: Database) {
    with_schema(&database).await;
    let list = ", views".repeat(11_000);
    let long = format!(
        "SELECT 1 FROM notes WHERE id = $1 AND views {}",
        database.either("= ANY (ARRAY[0…])", "IN (0…)").replace('…', &list)
    );
    let deep = format!(
        "{}notes WHERE id = $1{}",
        "SELECT * FROM (".repeat(60) + "SELECT id FROM ",
        ") x".repeat(60)
    );
    let shallow = format!(
        "{}notes WHERE id = $1{}",
        "SELECT * FROM (".repeat(10) + "SELECT id FROM ",
        ") x".repeat(10)
    );
    assert_depends(&database, &[(&long, "notes"), (&deep, "notes"), (&shallow, "notes.id=$1")]).await;
}

async fn a_version_spares_only_one_row_of_one_table_selected_by_a_unique_column(database: Database) {
    with_schema(&database).await;
    let cases = [
        ("SELECT id, version FROM notes WHERE id = $1", Rows::One, true),
        ("SELECT * FROM notes WHERE id = $1", Rows::One, true),
        ("SELECT id, version FROM notes WHERE id = $1", Rows::Many, false),
        ("SELECT id, version + 1 AS version FROM notes WHERE id = $1", Rows::One, false),
        ("SELECT id, version FROM notes WHERE account_id = $1 LIMIT 1", Rows::One, false),
        ("SELECT a.id, version FROM notes n, accounts a WHERE n.id = $1", Rows::One, false),
        ("SELECT (SELECT max(id) FROM notes), version FROM notes WHERE id = $1", Rows::One, false),
        ("SELECT (SELECT max(id) FROM titles), version FROM notes WHERE id = $1", Rows::One, false),
    ];
    let versioned = |(sql, rows, _): (&str, Rows, bool)| CacheConfig {
        rows: Some(rows),
        version_column: Some("version".into()),
        ..cache(sql)
    };
    let logged = check(&database.url(), "", cases.map(versioned)).await;
    let probed = check(&database.url(), "log = false", cases.map(versioned)).await;
    for (((sql, _, spares), logged), probed) in cases.into_iter().zip(logged).zip(probed) {
        assert_eq!(logged.version.unwrap().contains("spares"), spares, "{sql}");
        assert_eq!(probed.problems.is_empty(), spares, "a probe for {sql}");
    }
}

async fn a_guard_that_could_answer_for_a_stranger_needs_a_visible_column(database: Database) {
    const MEMBER: &str = "FROM members WHERE account_id = $1 AND user_id = $2";
    with_schema(&database).await;
    let array = database.either("json_array_elements(json_build_array", "json_each(json_array");
    for (sql, is_safe) in [
        (format!("SELECT role AS a {MEMBER}"), true),
        (format!("SELECT 1 AS a WHERE EXISTS (SELECT count(*) {MEMBER} GROUP BY id)"), true),
        (format!("SELECT count(*) AS a {MEMBER}"), false),
        (format!("SELECT 1 AS a WHERE EXISTS (SELECT count(*) {MEMBER})"), false),
        (format!("SELECT 1 AS a WHERE (SELECT count(*) {MEMBER}) > 0"), true),
        (format!("WITH m AS (SELECT role {MEMBER}) SELECT (SELECT role FROM m) AS a FROM accounts"), false),
        (format!("SELECT 1 AS a FROM {array}((SELECT role {MEMBER})))"), false),
        (format!("SELECT EXISTS (SELECT 1 {MEMBER}) AS a"), false),
        (format!("SELECT * FROM (SELECT max(role) AS a {MEMBER}) m"), false),
        (format!("SELECT role AS a {MEMBER} UNION SELECT 'guest'"), false),
        ("SELECT user_id = $2 AS a FROM members WHERE account_id = $1".into(), false),
        ("SELECT role AS a FROM accounts a LEFT JOIN members ON user_id = $2 WHERE a.id = $1".into(), false),
    ] {
        let guarded = |guard: &str| CacheConfig {
            guard: Some(format!("{guard}($1, $viewer)")),
            ..cache("SELECT title FROM accounts WHERE id = $1")
        };
        let visible = CacheConfig { visible_column: Some("a".into()), ..cache(&sql) };
        let found =
            check(&database.url(), "", [cache(&sql), visible, guarded("q0000"), guarded("q0001")]).await;
        assert_eq!(found[0].problems.is_empty(), is_safe, "{sql}: {:?}", found[0].problems);
        assert_eq!(found[1].problems, [""; 0], "{sql}");
    }
}
