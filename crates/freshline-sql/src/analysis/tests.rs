use freshline_core::backend::{QuerySpec, Row};
use freshline_core::{Result, Rows};

use crate::Dialect::{self, Postgres, Sqlite};
use crate::Field;
use crate::catalog::{Catalog, Column, Kind, Purity, Relation};
use crate::plan::{Parsed, Plan};
use crate::schema::{Description, Schema};
use crate::spelling::{Collation, Spelling};
use crate::statement::Statement;

const BOTH: [Dialect; 2] = [Postgres, Sqlite];

fn catalog(dialect: Dialect) -> Catalog {
    let schema = if dialect == Postgres { "public" } else { "main" };
    let column = |(number, name): (u32, &str)| {
        let spelling = match name {
            "title" | "role" => Spelling::Text(Collation::Exact),
            "price" => Spelling::Number,
            _ => Spelling::Integer(64),
        };
        Column { name: name.into(), type_name: "T".into(), spelling, number, is_virtual: name == "doubled" }
    };
    let table = |name: &str, columns: &str| Relation {
        schema: schema.into(),
        name: name.into(),
        columns: (0..).zip(columns.split(' ')).map(column).collect(),
        unique: vec![vec!["id".into()]],
        ..Relation::default()
    };
    let mut catalog = Catalog::new(dialect, vec![schema.into()]);
    for relation in [
        table("notes", "id account_id title version views price doubled"),
        table("accounts", "id title"),
        table("members", "id account_id user_id role"),
        table("My Notes", "id Title"),
        Relation { schema: "crm".into(), ..table("leads", "id") },
        Relation { kind: Kind::View("SELECT id, title FROM notes".into()), ..table("titles", "id title") },
        Relation { kind: Kind::View("SELECT now() AS id".into()), ..table("clock", "id") },
        Relation { kind: Kind::View("SELECT id FROM secrets".into()), ..table("peek", "id") },
        Relation { kind: Kind::Uncovered("a foreign table"), ..table("remote", "id") },
        Relation { kind: Kind::Partitioned, children: vec!["remote".into()], ..table("mixed", "id") },
        Relation { row_security: true, ..table("secrets", "id") },
    ] {
        catalog.add(relation);
    }
    let changing = ["now", "random", "concat", "age"].map(|name| (name.into(), Purity::Changing));
    catalog.functions.extend(changing);
    catalog.functions.insert("mine".into(), Purity::User);
    catalog.functions.insert("json_each".into(), Purity::Immutable);
    catalog.aggregates.extend(["count", "max"].map(String::from));
    catalog.user_operators.insert("<->".into());
    catalog
}

/// Plans a query whose result has the columns `a` and `b`.
fn plan_with(dialect: Dialect, spec: &QuerySpec, log: bool) -> Result<Plan> {
    let parsed = Parsed::new(dialect, spec)?;
    let description =
        Description { parameters: Vec::new(), columns: ["a", "b"].map(|it| Field::new(it, "")).into() };
    let described = parsed.statements().map(|text| (text, Ok(description.clone()))).collect();
    let schema = Schema { catalog: catalog(dialect), lease: None, installed: Default::default() };
    Plan::new(&parsed, &schema, &described, log)
}

fn spec(sql: &str) -> QuerySpec {
    QuerySpec { sql: sql.into(), ..QuerySpec::default() }
}

fn plan(dialect: Dialect, sql: &str) -> Plan {
    plan_with(dialect, &spec(sql), true).unwrap_or_else(|error| panic!("{dialect}: {sql}: {error}"))
}

fn assert_depends(dialects: &[Dialect], cases: &[(&str, &str)]) {
    for (dialect, (sql, expected)) in dialects.iter().flat_map(|it| cases.iter().map(move |case| (it, case)))
    {
        let mut found: Vec<_> =
            plan(*dialect, sql).reads.iter().map(|it| it.template().to_string()).collect();
        found.sort();
        assert_eq!(found.join(" "), *expected, "{dialect}: {sql}");
    }
}

fn assert_refused(dialects: &[Dialect], cases: &[(&str, &str)]) {
    for (dialect, (sql, cause)) in dialects.iter().flat_map(|it| cases.iter().map(move |case| (it, case))) {
        let error = plan_with(*dialect, &spec(sql), true).expect_err(sql).to_string();
        assert!(error.contains(cause), "{dialect}: {sql:.80}: {error}");
    }
}

#[test]
fn a_top_level_equality_gives_a_tag() {
    assert_depends(
        &BOTH,
        &[
            ("SELECT * FROM notes WHERE id = $1", "notes.id=$1"),
            ("SELECT * FROM notes n WHERE ($1 = (n.id))", "notes.id=$1"),
            ("SELECT * FROM notes WHERE account_id = $1 AND id = $2", "notes.id=$2"),
            (
                "SELECT id FROM notes WHERE account_id = $1 AND id < $2 ORDER BY id LIMIT $3",
                "notes.account_id=$1",
            ),
            (
                "SELECT count(*) FROM notes WHERE account_id = $1 AND (id = 1 OR id = 2)",
                "notes.account_id=$1",
            ),
            (
                "SELECT 1 FROM notes n JOIN accounts a ON a.id = account_id WHERE n.id = $1",
                "accounts notes.id=$1",
            ),
            ("WITH m AS (SELECT * FROM notes WHERE id = $1) SELECT * FROM m", "notes.id=$1"),
            (
                "SELECT (SELECT 1 FROM notes WHERE account_id = $1) FROM accounts WHERE id = $1",
                "accounts.id=$1 notes.account_id=$1",
            ),
        ],
    );
}

#[test]
fn every_other_shape_depends_on_the_whole_table() {
    assert_depends(
        &BOTH,
        &[
            ("SELECT * FROM notes WHERE id = $1 OR views > 9", "notes"),
            ("SELECT * FROM notes WHERE NOT id = $1", "notes"),
            ("SELECT * FROM notes WHERE NOT (id = $1 AND views > 9)", "notes"),
            ("SELECT * FROM notes WHERE id = $1 AND views IS DISTINCT FROM 1 OR views > 9", "notes"),
            ("SELECT * FROM notes WHERE id = $1 AND NOT views BETWEEN 1 AND 2 OR views > 9", "notes"),
            ("SELECT * FROM notes WHERE id = $1 AND title LIKE 'a' ESCAPE 'b' OR views > 9", "notes"),
            ("SELECT * FROM notes WHERE id = $1 IS NOT TRUE", "notes"),
            ("SELECT * FROM notes WHERE id + 1 = $1", "notes"),
            ("SELECT * FROM notes WHERE CAST(id AS text) = $1", "notes"),
            ("SELECT * FROM notes WHERE title = $1 COLLATE nocase", "notes"),
            ("SELECT * FROM notes WHERE price = $1", "notes"),
            ("SELECT * FROM notes WHERE doubled = $1", "notes"),
            ("SELECT 1 FROM notes a JOIN notes b ON a.title = b.title WHERE a.id = $1", "notes notes.id=$1"),
            ("SELECT 1 FROM accounts a LEFT JOIN notes n ON n.id = $1", "accounts notes"),
            ("SELECT 1 FROM notes FULL JOIN (SELECT 1 AS id) x USING (id) WHERE id = $1", "notes"),
            (
                "SELECT 1 FROM notes WHERE id = $1 AND views > (SELECT avg(views) FROM notes)",
                "notes notes.id=$1",
            ),
            ("SELECT * FROM (SELECT id, rank() OVER (ORDER BY views) FROM notes) x WHERE id = $1", "notes"),
            (
                "SELECT * FROM (SELECT id FROM notes ORDER BY views LIMIT 3) notes WHERE notes.id = $1",
                "notes",
            ),
            ("SELECT id FROM notes UNION SELECT id FROM notes WHERE id = $1", "notes notes.id=$1"),
            ("SELECT id FROM notes GROUP BY id HAVING id = $1", "notes"),
            (
                "SELECT 1 FROM notes n WHERE NOT EXISTS (SELECT 1 FROM accounts WHERE n.id = $1)",
                "accounts notes",
            ),
            (
                "SELECT 1 FROM notes WHERE NOT EXISTS (SELECT 1 FROM accounts WHERE views = $1)",
                "accounts notes",
            ),
            (
                "WITH RECURSIVE t AS (SELECT id FROM notes WHERE id = $1 UNION \
             SELECT n.id FROM notes n JOIN t ON n.account_id = t.id) SELECT * FROM t",
                "notes notes.id=$1",
            ),
            ("SELECT * FROM titles WHERE id = $1", "notes titles"),
        ],
    );
    assert_depends(
        &[Postgres],
        &[
            ("SELECT * FROM notes n(account_id, id) WHERE id = $1", "notes"),
            ("WITH notes AS (SELECT * FROM notes LIMIT 1) SELECT * FROM notes WHERE id = $1", "notes"),
            ("SELECT 1 FROM notes WHERE id = $1 AND views > '1'::int OR views > 9", "notes"),
            ("SELECT 1 FROM notes WHERE id = $1 AND title > interval '1 day' OR views > 9", "notes"),
        ],
    );
    assert_depends(
        &[Sqlite],
        &[
            ("SELECT 1 FROM notes WHERE id = $1 AND id IN accounts", "accounts notes.id=$1"),
            ("SELECT 1 FROM notes WHERE id = $1 AND title GLOB 'a' OR views > 9", "notes"),
            ("SELECT 1 FROM notes WHERE id = $1 AND views IS 3 OR views > 9", "notes"),
        ],
    );
}

#[test]
fn sql_is_taken_as_people_type_it() {
    assert_depends(
        &BOTH,
        &[
            ("\u{feff}select * -- é; $9\r\nFROM Notes /* ; */ WHERE ID = $1 ; ; -- done", "notes.id=$1"),
            ("SELECT * FROM \"My Notes\" WHERE \"id\" = $1", "\"My Notes\".id=$1"),
        ],
    );
    assert_depends(
        &[Postgres],
        &[
            ("SELECT * FROM public.notes WHERE public.notes.id = $1", "notes.id=$1"),
            ("SELECT * FROM CRM.leads WHERE id = $1", "crm.leads.id=$1"),
            ("SELECT * FROM \"My Notes\" WHERE \"Title\" = $1", "\"My Notes\".\"Title\"=$1"),
        ],
    );
    assert_depends(
        &[Sqlite],
        &[("SELECT * FROM main.[my notes] WHERE `TITLE` = $1", "\"My Notes\".Title=$1")],
    );
    let text = plan(Sqlite, "SELECT 'é$1', $2 -- $1\n FROM notes WHERE id = $1; -- end").sql;
    assert_eq!(text, "SELECT 'é$1', ?2 -- $1\n FROM notes WHERE id = ?1");
}

#[test]
fn only_the_columns_that_are_read_count() {
    for (dialects, sql, expected) in [
        (&BOTH[..], "SELECT title FROM notes WHERE id = $1", "id title"),
        (&BOTH, "SELECT count(*) FROM notes", ""),
        (&BOTH, "SELECT id FROM notes ORDER BY views", "id views"),
        (&BOTH, "SELECT sum(id) FILTER (WHERE price > 1) OVER (ORDER BY views) FROM notes", "id price views"),
        (&BOTH, "SELECT a.* FROM notes n JOIN accounts a ON a.id = n.account_id", "account_id"),
        (&BOTH, "SELECT 1 FROM (notes n JOIN accounts a ON a.id = n.views)", "views"),
        (&BOTH, "SELECT 1 FROM notes JOIN accounts USING (title)", "title"),
        (&BOTH, "SELECT (SELECT 1 FROM accounts a WHERE a.id = views) FROM notes", "views"),
        (&BOTH, "SELECT 1 FROM notes, json_each(title)", "title"),
        (&BOTH, "SELECT 1 FROM notes NATURAL JOIN accounts", "all"),
        (&BOTH, "SELECT doubled FROM notes", "all"),
        (&[Postgres], "SELECT to_json(n) FROM notes n", "all"),
        (&[Postgres], "SELECT to_json(n.*) FROM notes n", "all"),
        (&[Postgres], "SELECT n.to_json FROM notes n", "all"),
        (&[Postgres], "(SELECT id FROM notes) ORDER BY views", "all"),
        (&[Postgres], "SELECT 1 FROM notes n, LATERAL (SELECT n.views) x", "views"),
        (&[Postgres], "SELECT DISTINCT ON (views) id FROM notes", "id views"),
    ] {
        for dialect in dialects {
            let names = plan(*dialect, sql).reads.remove(0).names;
            let found = names.map_or("all".into(), |names| Vec::from_iter(names).join(" "));
            assert_eq!(found, expected, "{dialect}: {sql}");
        }
    }
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    assert_refused(
        &BOTH,
        &[
            ("", "empty"),
            ("SELEC 1", "does not parse"),
            ("DELETE FROM notes", "writes nothing"),
            ("WITH d AS (DELETE FROM notes RETURNING id) SELECT * FROM d", "writes nothing"),
            ("SELECT * INTO copy FROM notes", "writes nothing"),
            ("SELECT * FROM (SELECT * FROM notes FOR UPDATE) n", "FOR UPDATE"),
            ("SELECT 1; SELECT 2", "several statements"),
            ("SELECT * FROM note", "did you mean notes?"),
            ("SELECT * FROM notes WHERE id = $2", "never uses $1"),
            ("SELECT * FROM notes WHERE id = :id", "write $1"),
            ("SELECT * FROM notes ORDER BY RANDOM()", "random()"),
            ("SELECT mine(id) FROM notes", "function mine"),
            ("SELECT CURRENT_DATE", "current_date"),
            ("SELECT date('now')", "'now'"),
            ("SELECT * FROM clock", "view clock: now()"),
            ("SELECT * FROM remote", "remote is a foreign table"),
            ("SELECT * FROM mixed", "remote is a foreign table"),
            ("SELECT * FROM peek", "secrets is under row security"),
        ],
    );
    assert_refused(
        &[Postgres],
        &[
            ("SELECT * FROM \"my notes\"", "did you mean \"My Notes\"?"),
            ("SELECT id <-> 3 FROM notes", "operator <->"),
            ("SELECT n.mine FROM notes n", "function mine"),
            ("SELECT * FROM mine(3)", "function mine"),
            ("SELECT current_role", "current_role"),
            ("SELECT DATE 'today'", "'today'"),
            ("SELECT '[yesterday,today)'::daterange", "today)'"),
            ("SELECT 'today UTC'::timestamptz", "'today UTC'"),
            ("SELECT * FROM nowhere(3)", "no function nowhere"),
            ("SELECT age(price) FROM notes", "age()"),
            ("SELECT xmin FROM notes", "xmin"),
            ("SELECT * FROM notes TABLESAMPLE SYSTEM (1)", "TABLESAMPLE"),
        ],
    );
    assert_refused(
        &[Sqlite],
        &[
            ("SELECT * FROM notes WHERE id = ?", "write $1"),
            ("SELECT unixepoch()", "the present"),
            ("SELECT strftime('%s')", "the present"),
            ("SELECT date(title, 'localtime') FROM notes", "time zone"),
            ("SELECT rowid FROM notes", "rowid"),
            ("SELECT * FROM pragma_table_info('notes')", "virtual table"),
        ],
    );
    assert_depends(
        &[Postgres],
        &[("SELECT concat(id), age(price, price) FROM notes WHERE title = 'today'", "notes")],
    );
}

#[test]
fn an_overload_is_refused_however_its_use_is_written() {
    for (name, sql) in [
        ("ceil", "SELECT ceil(id) FROM notes"),
        ("floor", "SELECT floor(id) FROM notes"),
        ("substr", "SELECT substr(title, 2) FROM notes"),
        ("substring", "SELECT substring(title, 2) FROM notes"),
        ("=", "SELECT nullif(id, 2) FROM notes"),
        ("=", "SELECT 1 FROM notes a JOIN notes b USING (id)"),
        ("=", "SELECT 1 FROM notes a NATURAL JOIN notes b"),
        ("~", "SELECT title SIMILAR TO 'a' FROM notes"),
    ] {
        let (statement, mut catalog) = (Statement::parse(Postgres, sql).unwrap(), catalog(Postgres));
        super::analyse(&statement, &catalog, true).unwrap();
        catalog.functions.insert(name.into(), Purity::User);
        catalog.user_operators.insert(name.into());
        let error = super::analyse(&statement, &catalog, true).unwrap_err().to_string();
        assert!(error.contains(&format!("{name} is not built in")), "{sql}: {error}");
    }
}

#[test]
fn a_ttl_cache_may_read_anything_but_row_security() {
    let ttl = |sql| plan_with(Postgres, &QuerySpec { ttl_only: true, ..spec(sql) }, true);
    assert!(ttl("SELECT now(), mine(id) FROM remote").unwrap().watches.is_empty());
    assert!(ttl("SELECT * FROM peek").is_err());
}

#[test]
fn size_and_nesting_are_limited_and_usable_up_to_the_limit() {
    let chain = |terms| format!("SELECT 1{}", " + 1".repeat(terms));
    let unions = |terms| format!("SELECT 1{}", " UNION SELECT 1".repeat(terms));
    let nested =
        |depth| format!("{}notes{}", "SELECT * FROM (".repeat(depth) + "SELECT * FROM ", ") x".repeat(depth));
    assert_refused(
        &BOTH,
        &[
            (&chain(20_000), "words and operators"),
            (&nested(200), "levels of nesting"),
            (&format!("SELECT '{}'", "a".repeat(300_000)), "bytes"),
        ],
    );
    assert_depends(&BOTH, &[(&chain(9_990), ""), (&unions(4_990), ""), (&nested(40), "notes")]);
}

#[test]
fn a_version_spares_only_one_row_of_one_table_selected_by_a_unique_column() {
    for (sql, rows, spares) in [
        ("SELECT id, version FROM notes WHERE id = $1", Rows::One, true),
        ("SELECT id, version FROM notes WHERE id = $1", Rows::Many, false),
        ("SELECT id, version + 1 FROM notes WHERE id = $1", Rows::One, false),
        ("SELECT id, version FROM notes WHERE account_id = $1 LIMIT 1", Rows::One, false),
        ("SELECT a.id, version FROM notes n, accounts a WHERE n.id = $1", Rows::One, false),
        ("SELECT (SELECT max(id) FROM notes), version FROM notes WHERE id = $1", Rows::One, false),
    ] {
        let spec = QuerySpec { rows, version_column: Some("b".into()), ..spec(sql) };
        let version = plan_with(Postgres, &spec, true).unwrap().watches["notes"].version.clone();
        assert_eq!(version.as_deref(), spares.then_some("version"), "{sql}");
        assert_eq!(plan_with(Postgres, &spec, false).is_ok(), spares, "a probe for {sql}");
    }
}

#[test]
fn a_guard_that_could_answer_for_a_stranger_needs_a_visible_column() {
    const MEMBER: &str = "FROM members WHERE account_id = $1 AND user_id = $2";
    for (sql, is_safe) in [
        (format!("SELECT role {MEMBER}"), true),
        (format!("SELECT 1 WHERE EXISTS (SELECT count(*) {MEMBER} GROUP BY id)"), true),
        (format!("SELECT count(*) {MEMBER}"), false),
        (format!("SELECT 1 WHERE EXISTS (SELECT count(*) {MEMBER})"), false),
        (format!("SELECT 1 WHERE (SELECT count(*) {MEMBER}) > 0"), true),
        (format!("SELECT 1 {MEMBER} ORDER BY count(*)"), false),
        (format!("WITH m AS (SELECT role {MEMBER}) SELECT (SELECT role FROM m) FROM accounts"), false),
        (format!("SELECT 1 FROM json_each(json_array((SELECT role {MEMBER})))"), false),
        (format!("SELECT EXISTS (SELECT 1 {MEMBER})"), false),
        (format!("SELECT * FROM (SELECT max(role) {MEMBER}) m"), false),
        (format!("SELECT role {MEMBER} UNION SELECT 'guest'"), false),
        ("SELECT user_id = $2 FROM members WHERE account_id = $1".into(), false),
        ("SELECT role FROM accounts a LEFT JOIN members ON user_id = $2 WHERE a.id = $1".into(), false),
    ] {
        let guard = QuerySpec { is_guard: true, ..spec(&sql) };
        assert_eq!(plan_with(Sqlite, &guard, true).is_ok(), is_safe, "{sql}");
        assert!(plan_with(Sqlite, &QuerySpec { rows: Rows::Many, ..guard.clone() }, true).is_err());
        assert!(plan_with(Sqlite, &QuerySpec { visible_column: Some("a".into()), ..guard }, true).is_ok());
    }
}

#[test]
fn a_guard_whose_list_has_no_visible_row_says_no() {
    let guard = QuerySpec {
        is_guard: true,
        rows: Rows::Many,
        visible_column: Some("a".into()),
        ..spec("SELECT role = 'owner', id FROM members WHERE user_id = $1")
    };
    let plan = plan_with(Postgres, &guard, true).unwrap();
    for (flags, admits) in [(&[][..], false), (&[false], false), (&[false, true], true)] {
        let rows = flags.iter().map(|&flag| [("a".to_owned(), flag.into())].into_iter().collect());
        assert_eq!(matches!(plan.row(rows.collect(), None), Ok(Row::Found(..))), admits, "{flags:?}");
    }
}

#[test]
fn a_table_in_parentheses_after_only_is_never_overlooked() {
    if let Ok(plan) = plan_with(Postgres, &spec("SELECT * FROM ONLY (notes)"), true) {
        assert_eq!(plan.reads[0].table, "notes");
    }
}
