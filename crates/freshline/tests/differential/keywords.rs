//! Every keyword as a column, an alias and a table: a strict read must equal the database's own answer.

use std::collections::BTreeSet;

use fastrand::Rng;
use freshline::Outcome;
use serde_json::Value;

use crate::databases::Direct;
use crate::workload::Query;
use crate::{as_table, seeds, start};

/// `@` is the keyword. It is a column of `wide`, and the name of a table with the columns `id` and `n`.
const SHAPES: [&str; 14] = [
    "SELECT id, @ FROM wide WHERE id = $1",
    "SELECT @, id FROM wide WHERE id = $1",
    "SELECT id FROM wide WHERE id >= $1 ORDER BY @ DESC, id LIMIT 1",
    "SELECT id FROM wide WHERE id = $1 AND @ > 50 OR id = 3",
    "SELECT id FROM wide WHERE @ > 50 AND id = $1",
    "SELECT (SELECT @ FROM wide WHERE id = 2) AS x FROM wide WHERE id = $1",
    "SELECT w.@ + 1 AS x FROM wide w WHERE w.id = $1",
    "SELECT a.id FROM wide a JOIN wide b USING (@) WHERE a.id = $1",
    "SELECT max(@) AS x, count(*) AS y FROM wide WHERE id > $1 GROUP BY @",
    "SELECT n @ FROM wide WHERE id = $1",
    "SELECT @.n FROM wide @ WHERE @.id = $1",
    "SELECT wide.n FROM wide, (SELECT 1) @ WHERE id = $1",
    "SELECT n FROM @ WHERE id = $1",
    "SELECT @.n FROM wide JOIN @ ON @.id = wide.id + 1 WHERE wide.id = $1",
];

/// Words that mean something to other databases, whose grammars a general parser also knows.
const FOREIGN: &str = "top qualify lateral prior connect minus pivot unpivot sample final prewhere settings format \
    struct map lambda div xor rlike ilike apply asof anti semi cluster distribute sort straight_join unnest \
    interval date time timestamp position extract overlay trim substring ceil floor convert try_cast safe_cast";

/// SQLite has no list of its keywords that SQL can read. These are the ones that PostgreSQL lacks.
const SQLITE: &str = "autoincrement fail glob ignore indexed plan pragma query raise regexp virtual";

/// Each seed takes this share of the shapes for a keyword, so that the test stays quick.
const SHAPES_PER_KEYWORD: usize = 2;

async fn keywords() -> Vec<String> {
    let listed = Direct::postgres().await.query("SELECT word FROM pg_get_keywords()").await;
    let words = [FOREIGN, SQLITE].into_iter().flat_map(str::split_ascii_whitespace).map(str::to_owned);
    Vec::from_iter(listed.into_iter().flatten().flatten().chain(words).collect::<BTreeSet<_>>())
}

/// Caches every shape that the database accepts for these keywords, and gives the hits and the reloads.
async fn compare(database: &mut Direct, words: &[String], random: &mut Rng) -> [usize; 2] {
    let each = |template: &str| words.iter().map(|word| template.replace('@', word)).collect::<String>();
    let schema = format!(
        "CREATE TABLE wide (id INTEGER PRIMARY KEY, n int DEFAULT 1{}); INSERT INTO wide (id) VALUES (1), (2), (3);{}",
        each(", \"@\" int DEFAULT 1"),
        each("CREATE TABLE \"@\" (id INTEGER PRIMARY KEY, n int); INSERT INTO \"@\" VALUES (1, 1), (2, 1);"),
    );
    let url = database.create(&schema).await;
    let mut queries = Vec::new();
    for word in words {
        let is_foreign = FOREIGN.split_ascii_whitespace().any(|it| it == word);
        let count = if is_foreign { SHAPES.len() } else { SHAPES_PER_KEYWORD };
        for shape in random.choose_multiple(SHAPES, count) {
            let sql = shape.replace('@', word);
            // A bare `user` or `current_date` is accepted, but it is the session's value and not the column.
            let is_value =
                word.starts_with("current_") || word.starts_with("localtime") || word.ends_with("user");
            let sql = if is_value || !database.accepts(&sql).await {
                shape.replace('@', &format!("\"{word}\""))
            } else {
                sql
            };
            queries.push((word, Query { sql, versioned: false }));
        }
    }
    let (words_of, queries): (Vec<_>, Vec<_>) = queries.into_iter().unzip();
    let node = start(&url, &queries).await;
    let [mut hits, mut reloads] = [0, 0];
    for word in words {
        let own = queries.iter().enumerate().filter(|(index, _)| words_of[*index] == word);
        let writes = [
            "SELECT 1".to_owned(),
            format!("UPDATE wide SET \"{word}\" = 60 WHERE id = 2"),
            format!("UPDATE wide SET \"{word}\" = 70 WHERE id = 1"),
            "UPDATE wide SET n = n + 1 WHERE id = 1".into(),
            format!("UPDATE \"{word}\" SET n = n + 1"),
            format!("DELETE FROM \"{word}\""),
        ];
        for write in writes {
            database.write(&write, true).await;
            for (index, Query { sql, .. }) in own.clone() {
                let cache = node.query::<i64, Value>(&format!("q{index}")).unwrap();
                let read = cache.read(&1).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
                let (mut cached, mut direct) =
                    (as_table(read.value()), database.query(&sql.replace("$1", "1")).await);
                cached.sort();
                direct.sort();
                assert_eq!(cached, direct, "`{sql}` after `{write}`, as {}", read.outcome());
                hits += usize::from(read.outcome() == Outcome::HitCurrent);
                reloads += usize::from(read.outcome() == Outcome::StaleRebuilt);
            }
        }
    }
    node.shutdown().await;
    [hits, reloads]
}

async fn reads_equal_the_database(mut database: Direct) {
    let words = keywords().await;
    // By default the first seed is enough, since it already uses every keyword.
    for seed in seeds().take(if std::env::var_os("FRESHLINE_SEEDS").is_some() { usize::MAX } else { 1 }) {
        let mut random = Rng::with_seed(seed);
        // Past 61 columns of one table, some would share a bit, which could hide a column that was overlooked.
        for words in words.chunks(55) {
            let [hits, reloads] = compare(&mut database, words, &mut random).await;
            assert!(
                hits > reloads && reloads > words.len(),
                "seed {seed}: {hits} hits and {reloads} reloads"
            );
        }
    }
}

#[tokio::test]
async fn keywords_as_names_on_sqlite() {
    reads_equal_the_database(Direct::sqlite()).await;
}

#[tokio::test]
async fn keywords_as_names_on_postgres() {
    reads_equal_the_database(Direct::postgres().await).await;
}
