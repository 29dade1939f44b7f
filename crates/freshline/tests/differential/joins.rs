//! Random joins, subqueries, views and limits, under writes that re-point keys and move rows between lists.
//!
//! Every table and view has the columns `id`, `f` (a reference to any table), `code`, `n` and `s`, so that any
//! can stand in any place. Values come from a few numbers, so that most joins match some rows and miss others.

use fastrand::Rng;

use crate::workload::Query;

const TABLES: [&str; 4] = ["a", "b", "c", "pairs"];
const VIEWS: [&str; 4] = ["joined", "grouped", "limited", "either"];
const RANDOM_QUERIES: usize = 60;

/// Shapes that are too rare among the random ones. Each would be stale if one rule were a little too eager.
const TRAPS: [&str; 42] = [
    "SELECT a.id, b.s FROM a LEFT JOIN b ON b.f = a.id AND b.f = $1",
    "SELECT a.id, b.s FROM a LEFT JOIN b ON b.f = a.id AND a.id = $1",
    "SELECT a.id, b.s FROM a RIGHT JOIN b ON b.f = a.id AND b.id = $1",
    "SELECT a.id, b.s FROM a FULL JOIN b ON b.f = a.id AND a.id = $1",
    "SELECT a.id, c.s FROM a LEFT JOIN b ON b.id = a.f LEFT JOIN c ON c.id = b.f WHERE a.id = $1 AND (b.n IS NULL OR c.n > 1)",
    "SELECT a.id FROM a LEFT JOIN b ON b.f = a.id LEFT JOIN c ON c.id = b.f WHERE a.id = $1 AND coalesce(b.n, 1) = 1 AND c.id IS NULL",
    "SELECT count(c.id) AS x FROM a LEFT JOIN b ON b.id = a.f AND a.n = 1 LEFT JOIN c ON c.id = a.f WHERE a.f = $1",
    "SELECT id FROM a WHERE id = $1 AND f NOT IN (SELECT f FROM b)",
    "SELECT id FROM a WHERE id = $1 AND (f IN (SELECT f FROM b)) IS NULL",
    "SELECT id FROM a WHERE id = $1 AND f IN (SELECT f FROM b ORDER BY n, id LIMIT 2)",
    "SELECT id FROM a WHERE id = $1 AND f IN (SELECT max(f) FROM b)",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.id = $1 AND b.f = a.id)",
    "SELECT id FROM a WHERE EXISTS (SELECT count(*) FROM b WHERE b.id = $1 AND b.f = a.id)",
    "SELECT s FROM limited WHERE f = $1",
    "SELECT n FROM grouped WHERE id = $1",
    "SELECT x FROM (SELECT id, rank() OVER (ORDER BY n) AS x FROM a) d WHERE id = $1",
    "WITH w AS (SELECT id, f, s FROM a) SELECT x.s, y.s AS t FROM w x JOIN w y ON y.f = x.id WHERE x.id = $1",
    "WITH RECURSIVE r AS (SELECT id, f FROM a UNION SELECT r.id, a.f FROM r JOIN a ON a.id = r.f) SELECT f FROM r WHERE id = $1",
    "SELECT a.id, b.s FROM a JOIN b ON b.id = a.f AND b.n > 1 WHERE a.n = $1 ORDER BY a.id LIMIT 1",
    "SELECT a.s, b.s AS t FROM a LEFT JOIN b ON b.id = a.f WHERE a.n <> $1 ORDER BY a.n, a.id LIMIT 2",
    "SELECT a.s FROM a LEFT JOIN b ON b.f = a.id WHERE a.n <> $1 ORDER BY a.id LIMIT 1 OFFSET 2",
    "SELECT a.s FROM a LEFT JOIN b ON b.id = a.f WHERE a.n <> $1 ORDER BY b.n, a.id LIMIT 1",
    "SELECT a.s, c.s AS t FROM a LEFT JOIN (b JOIN c ON c.id = b.f) ON b.id = a.f WHERE a.n <> $1 ORDER BY a.id LIMIT 2",
    "SELECT id, (SELECT count(*) FROM b WHERE b.f = a.id) AS x FROM a WHERE n <> $1 ORDER BY 2, 1 LIMIT 1",
    "SELECT s, (SELECT count(*) FROM b JOIN c ON c.id = b.f WHERE b.f = a.id) AS x FROM a WHERE n <> $1 ORDER BY id LIMIT 2",
    "SELECT DISTINCT s FROM a WHERE n > $1 - 2 ORDER BY s LIMIT 1",
    "SELECT s AS n FROM a WHERE f <> $1 ORDER BY n, id LIMIT 1",
    "SELECT a.id FROM a LEFT JOIN (b JOIN c ON c.id = b.f) ON b.f = a.id WHERE a.id = $1 AND b.id IS NULL",
    "SELECT id, s FROM b WHERE lower(code) = 'k' || CAST($1 AS INTEGER)",
    "SELECT a.s FROM c JOIN a ON c.code = a.code WHERE c.id = $1",
    "SELECT c.id FROM a JOIN c ON c.code = a.code WHERE a.id = $1",
    "SELECT id, s FROM b WHERE lower(code) = 'k' || CAST($1 AS INTEGER) AND n > 1",
    "SELECT s FROM pairs WHERE id = $1 AND f IN (SELECT f FROM a WHERE a.id = $1)",
    "SELECT a.s, count(b.id) AS x FROM a LEFT JOIN b ON b.f = a.id WHERE a.n <> $1 GROUP BY a.id, a.s ORDER BY a.n, a.id LIMIT 2",
    "SELECT a.s, count(b.id) AS x FROM a LEFT JOIN b ON b.f = a.id WHERE a.n <> $1 GROUP BY a.id ORDER BY count(*), a.id LIMIT 1",
    "SELECT a.s FROM a LEFT JOIN b ON b.f = a.id WHERE a.n <> $1 GROUP BY a.id HAVING count(*) > 1 ORDER BY a.id LIMIT 1",
    "SELECT a.s, max(c.s) AS x FROM a LEFT JOIN b ON b.f = a.id LEFT JOIN c ON c.id = b.n WHERE a.n <> $1 GROUP BY a.id ORDER BY a.id LIMIT 2",
    "SELECT p.s, count(*) AS x FROM pairs p WHERE p.n <> $1 GROUP BY p.id, p.s ORDER BY p.id, count(*) LIMIT 50",
    "SELECT a.s FROM a LEFT JOIN b ON b.id = a.f WHERE b.n = $1 AND b.id IS NOT NULL",
    "SELECT a.s FROM a LEFT JOIN b ON b.id = a.f AND b.id = $1 WHERE b.id IS NULL",
    "SELECT a.s FROM a LEFT JOIN b ON b.id = a.f AND b.id = $1 WHERE b.id IS NOT NULL OR a.n = 1",
    "SELECT a.s FROM a LEFT JOIN b ON b.id = a.f AND b.id = $1 WHERE a.f IS NOT NULL",
];

pub(crate) fn schema(is_postgres: bool) -> String {
    // The codes of `c` are equal to those of the others in ways that their tags are not.
    let loose = if is_postgres { "char(3)" } else { "TEXT COLLATE NOCASE" };
    let table = |name: &str, keys: &str, code: &str, constraint: &str| {
        let rows = (1..5).map(|id| format!("({id}, {}, 'k{id}', {}, 's{id}')", id % 3 + 1, id % 2 + 1));
        format!(
            "CREATE TABLE {name} ({keys}, code {code}, n int, s text{constraint}); INSERT INTO {name} VALUES {};",
            rows.collect::<Vec<_>>().join(", ")
        )
    };
    let tables = [
        table("a", "id INTEGER PRIMARY KEY, f bigint", "text", ""),
        table("b", "id bigint PRIMARY KEY, f smallint", "varchar(5)", ""),
        table("c", "id INTEGER PRIMARY KEY, f int", loose, ""),
        table("pairs", "id int NOT NULL, f int NOT NULL", "text", ", PRIMARY KEY (id, f)"),
    ];
    tables.concat()
        + "CREATE UNIQUE INDEX b_code ON b (lower(code)) WHERE n > 1;
           CREATE VIEW joined AS SELECT a.id, b.f, a.code, b.n, a.s FROM a LEFT JOIN b ON b.id = a.f;
           CREATE VIEW grouped AS SELECT max(id) AS id, f, min(code) AS code, count(*) AS n, max(s) AS s FROM b GROUP BY f;
           CREATE VIEW limited AS SELECT * FROM a ORDER BY n, id LIMIT 3;
           CREATE VIEW either AS SELECT * FROM a UNION SELECT * FROM pairs;
           ANALYZE;"
}

pub(crate) fn queries(random: &mut Rng, is_postgres: bool) -> Vec<Query> {
    let mut generator = Generator { random, is_postgres, aliases: 0 };
    let generated = (0..RANDOM_QUERIES).map(|_| generator.query());
    let all = TRAPS.iter().map(|sql| (*sql).to_owned()).chain(generated);
    all.map(|sql| Query { sql, versioned: false }).collect()
}

pub(crate) fn write(random: &mut Rng, _: bool) -> String {
    let table = pick(random, &TABLES);
    let number =
        |random: &mut Rng| if random.u8(..8) == 0 { "NULL".into() } else { random.u8(1..6).to_string() };
    let code = |random: &mut Rng| {
        format!("'{}{}{}'", pick(random, &["k", "k", "K"]), random.u8(1..5), pick(random, &["", "", " "]))
    };
    let (id, other) = (random.u8(1..6), random.u8(1..6));
    match random.u8(..12) {
        0 | 1 => format!(
            "INSERT INTO {table} VALUES ({id}, {}, {}, {}, 's{other}')",
            number(random),
            code(random),
            random.u8(1..4)
        ),
        2 => format!("DELETE FROM {table} WHERE id = {id}"),
        3 => format!("UPDATE {table} SET id = {other} WHERE id = {id}"),
        4..=6 => format!("UPDATE {table} SET f = {} WHERE id = {id}", number(random)),
        7 => format!("UPDATE {table} SET code = {} WHERE id = {id}", code(random)),
        8 | 9 => format!("UPDATE {table} SET n = {} WHERE id = {id}", random.u8(1..4)),
        _ => format!("UPDATE {table} SET s = 's{}' WHERE id = {id}", random.u8(..)),
    }
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

struct Generator<'r> {
    random: &'r mut Rng,
    is_postgres: bool,
    aliases: usize,
}

impl Generator<'_> {
    fn query(&mut self) -> String {
        let (from, aliases) = self.from(2, &[]);
        let root = match self.random.u8(..8) {
            0 => format!("{}.n <> $1", self.any(&aliases)),
            _ => self.root(&aliases),
        };
        let more: String =
            (0..self.random.u8(..3)).map(|_| format!(" AND {}", self.term(&aliases, &[], 1))).collect();
        let columns: Vec<_> = (0..self.random.usize(1..4))
            .map(|index| format!("{} AS c{index}", self.value(&aliases)))
            .collect();
        let (count, columns) = (columns.len(), columns.join(", "));
        let rows = format!("FROM {from} WHERE {root}{more}");
        // An order must be total, or the database may break a tie either way.
        let by_keys =
            aliases.iter().map(|alias| format!("{alias}.id, {alias}.f")).collect::<Vec<_>>().join(", ");
        let by_columns = (1..=count).map(|number| number.to_string()).collect::<Vec<_>>().join(", ");
        let is_keyed = aliases.iter().all(|alias| alias.starts_with('t'));
        let order = if is_keyed { format!("{}.n, {by_keys}", aliases[0]) } else { by_columns };
        match self.random.u8(..10) {
            8.. => {
                let (first, counted) = (&aliases[0], self.any(&aliases));
                let by_count = pick(self.random, &["", "", "count(*), "]);
                let own = format!("{first}.id, {first}.f, {first}.n, {first}.s");
                let order = if is_keyed { format!("{first}.n, {first}.id, {first}.f") } else { own.clone() };
                format!(
                    "SELECT {first}.s, count({counted}.f) AS x, max({counted}.s) AS y {rows} \
                     GROUP BY {own} ORDER BY {by_count}{order} LIMIT 2"
                )
            }
            0 => format!("SELECT count(*) AS n, max({}.s) AS s {rows}", self.any(&aliases)),
            1 => format!("SELECT DISTINCT {columns} {rows}"),
            2..=4 => format!(
                "SELECT {columns} {rows} ORDER BY {order} LIMIT 2{}",
                pick(self.random, &["", " OFFSET 1"])
            ),
            _ => format!("SELECT {columns} {rows}"),
        }
    }

    /// A FROM and its aliases. Those of plain tables begin with `t`.
    fn from(&mut self, depth: u8, outer: &[String]) -> (String, Vec<String>) {
        let (mut from, first) = self.source(depth, outer, &[]);
        let mut aliases = vec![first];
        for _ in 0..self.random.u8(..=depth) {
            let kind = pick(
                self.random,
                &["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"],
            );
            let lateral =
                if self.is_postgres && matches!(kind, "JOIN" | "LEFT JOIN") { &aliases[..] } else { &[] };
            let (source, alias) = self.source(depth, outer, lateral);
            let mut on = self.equality(std::slice::from_ref(&alias), &aliases);
            aliases.push(alias);
            if self.random.u8(..3) == 0 {
                on = format!("{on} AND {}", self.term(&aliases, &[], 0));
            }
            from = format!("{from} {kind} {source} ON {on}");
        }
        (from, aliases)
    }

    fn source(&mut self, depth: u8, outer: &[String], lateral: &[String]) -> (String, String) {
        self.aliases += 1;
        let (number, table) = (self.aliases, pick(self.random, &TABLES));
        let (text, alias) = match self.random.u8(..10) {
            0 => (pick(self.random, &VIEWS).to_owned(), format!("v{number}")),
            1..=3 if depth > 0 => {
                let is_lateral = !lateral.is_empty() && self.random.bool();
                let select = self.derived(depth - 1, if is_lateral { lateral } else { outer });
                (format!("{}({select})", if is_lateral { "LATERAL " } else { "" }), format!("d{number}"))
            }
            _ => (table.to_owned(), format!("t{number}")),
        };
        (format!("{text} {alias}"), alias)
    }

    /// A SELECT with the columns that every table has.
    fn derived(&mut self, depth: u8, outer: &[String]) -> String {
        let (from, aliases) = self.from(depth, outer);
        let rows = match self.random.u8(..3) {
            _ if !outer.is_empty() && self.random.bool() => {
                format!("FROM {from} WHERE {}", self.equality(&aliases, outer))
            }
            0 => format!("FROM {from} WHERE {}", self.term(&aliases, outer, 0)),
            _ => format!("FROM {from}"),
        };
        let [id, f, code, n, s] =
            ["id", "f", "code", "n", "s"].map(|column| format!("{}.{column}", self.any(&aliases)));
        // Under a loose collation, the database may keep either of two equal codes.
        let plain = |code: &str| format!("{id}, {f}, {code} AS code, {n}, {s}");
        match self.random.u8(..10) {
            0 => format!("SELECT {} {rows} ORDER BY 4, 1, 2, 5 LIMIT 2", plain("CAST('k1' AS text)")),
            1 => format!("SELECT DISTINCT {} {rows}", plain("CAST('k2' AS text)")),
            2 => format!(
                "SELECT max({id}) AS id, {f}, CAST('k3' AS text) AS code, count(*) AS n, min({s}) AS s {rows} GROUP BY {f}"
            ),
            3 => format!("SELECT {id}, {f}, {code}, count(*) OVER (PARTITION BY {n}) AS n, {s} {rows}"),
            4 => {
                let (operation, table) = (
                    pick(self.random, &["UNION", "UNION ALL", "EXCEPT", "INTERSECT"]),
                    pick(self.random, &TABLES),
                );
                format!(
                    "SELECT {} {rows} {operation} SELECT f, id, 'k1', n, s FROM {table}",
                    plain("CAST('k1' AS text)")
                )
            }
            _ => format!("SELECT {} {rows}", plain(&code)),
        }
    }

    fn root(&mut self, aliases: &[String]) -> String {
        let alias = self.any(aliases);
        let [one, other] =
            [(); 2].map(|()| format!("{alias}.{}", pick(self.random, &["id", "id", "f", "f", "n"])));
        match self.random.u8(..10) {
            0 => format!("{one} IN ($1, 2)"),
            1 => format!("({one} = $1 OR {other} = 1)"),
            2 => format!("({one}, {other}) = ($1, 2)"),
            3 => format!("{alias}.code = 'k' || CAST($1 AS INTEGER)"),
            4 => format!("{one} = CAST($1 AS INTEGER) + 1"),
            5 => format!("({one} = $1 OR {} = 1)", self.key(aliases)),
            _ => format!("{one} = $1"),
        }
    }

    fn term(&mut self, aliases: &[String], outer: &[String], depth: u8) -> String {
        let (key, alias) = (self.key(aliases), self.any(aliases));
        let not = pick(self.random, &["", "", "NOT "]);
        match self.random.u8(..if depth > 0 { 11 } else { 6 }) {
            0 => format!("{key} IS {not}NULL"),
            1 => format!("{alias}.n > 1"),
            2 => format!("coalesce({alias}.n, 1) = 1"),
            3 => format!("{key} = {}", self.random.u8(1..4)),
            4 if !outer.is_empty() => self.equality(aliases, outer),
            4 | 5 => format!("({key} = 2 OR {alias}.n = 1)"),
            6 | 7 => format!("{not}EXISTS ({})", self.correlated("1", aliases)),
            8 => format!("({key} = 1 OR {key} IN (SELECT q.f FROM ({}) q))", self.derived(0, &[])),
            _ => format!(
                "{key} {not}IN (SELECT q.{} FROM ({}) q)",
                pick(self.random, &["id", "f"]),
                self.derived(1, &[])
            ),
        }
    }

    fn value(&mut self, aliases: &[String]) -> String {
        match self.random.u8(..6) {
            0 => format!("({})", self.correlated("count(*)", aliases)),
            _ => format!("{}.{}", self.any(aliases), pick(self.random, &["s", "s", "s", "n", "id", "f"])),
        }
    }

    fn correlated(&mut self, column: &str, outer: &[String]) -> String {
        let (from, aliases) = self.from(1, &[]);
        let more = if self.random.bool() {
            format!(" AND {}", self.term(&aliases, outer, 0))
        } else {
            String::new()
        };
        format!("SELECT {column} FROM {from} WHERE {}{more}", self.equality(&aliases, outer))
    }

    fn equality(&mut self, left: &[String], right: &[String]) -> String {
        match self.random.u8(..6) {
            0 => format!("{}.code = {}.code", self.any(left), self.any(right)),
            _ => format!("{} = {}", self.key(left), self.key(right)),
        }
    }

    fn key(&mut self, aliases: &[String]) -> String {
        format!("{}.{}", self.any(aliases), pick(self.random, &["id", "f"]))
    }

    fn any<'a>(&mut self, aliases: &'a [String]) -> &'a str {
        &aliases[self.random.usize(..aliases.len())]
    }
}
