//! Chooses, for each mention of a table, the tags that every row which can affect the answer carries.
//!
//! A *root* compares a column with the key or a literal. An *edge* compares it with a column of a mention that is
//! covered already, and its values are fetched with each load. Mentions are covered in order of how few rows they
//! are likely to have, so that edges lead away from the narrowest root.

use std::collections::{BTreeMap, BTreeSet};

use derive_new::new;
use sqlparser::ast::{BinaryOperator, Expr};

use super::ast::{cast_type, has_parameter, is_constant, is_printable, on_own_table, operands, unwrapped};
use super::key_source::{self, Constant};
use super::reading::{
    Clause, Comparand, Equality, Mention, Outermost, OutermostColumn, Place, Reading, Slot, Use,
};
use super::syntax;
use crate::catalog::{Collation, Column, Dialect, GROUP_COLUMNS, Installed, Spelling, Watch, quote};
use crate::query::access::KeyRows;
use crate::query::description::{Description, Parameter, UniqueIndex};
use crate::query::key_query::{KeyQuery, KeySet};
use crate::query::reads::{Match, Values};

/// Rough numbers of rows. Only their order matters.
const ROWS_PER_LIST: u64 = 10;
const ROWS_PER_LINK: u64 = 10;
const ROWS_PER_REFERENCE: u64 = 20;
const ROWS_RETURNED: u64 = 20;
const ROWS_PER_TEXT: u64 = 100;
const ROWS_PER_FILTER: u64 = 200;
const ROWS_PER_TENANT: u64 = 5_000;
const ROWS_PER_LITERAL: u64 = 10_000;
/// From here on, the rows are too many to be worth fetching keys from.
const TOO_MANY_ROWS: u64 = 1_000_000;

/// The sets of keys that one load fetches.
const KEY_SETS: usize = 48;

const NO_CONDITION: &str = "no condition picks out its rows: compare one of its columns with a parameter, or join \
    it to a table whose rows are picked out";

const BY_EXPRESSION: &str = "it is looked up by an expression, which no tag can name: a UNIQUE index on that \
    expression would narrow it to the row that is found";

/// What covers one mention.
#[derive(Debug, Clone)]
pub(super) struct Cover {
    /// Each row that matters meets one match of each clause. Several clauses have one column each, and give
    /// joint tags. The error says why it is the whole table.
    pub(super) clauses: Result<Vec<Vec<Match>>, String>,
    /// The key of the row that a unique index finds. If there is one, that row alone matters.
    pub(super) found: Option<Match>,
    /// The keys of the returned rows, in which alone the columns that only show matter.
    pub(super) returned: Option<Match>,
    /// About how many rows it has.
    rows: u64,
    /// The conditions that select those rows, as SQL, and the key sets that they use.
    conditions: Vec<String>,
    uses: Vec<usize>,
}

/// One cover for each mention, and what each load must fetch for them.
pub(super) struct Covering {
    pub(super) covers: Vec<Cover>,
    pub(super) keys: KeyQuery,
}

/// The clauses to cover a mention by, and about how many rows those select.
struct Choice<'r, 'a> {
    rows: u64,
    clauses: Vec<&'r Clause<'a>>,
}

/// The terms that find one row through a unique index, and the column that names that row.
struct UniqueLookup<'a> {
    key: &'a Column,
    terms: Vec<String>,
}

/// A set of keys that each load fetches.
struct FetchedKeys {
    set: usize,
    /// Where they come from, for people.
    from: String,
}

/// A clause all of whose values can be known.
struct Usable<'r, 'a> {
    clause: &'r Clause<'a>,
    /// About how many values it has, and how many rows those select.
    values: u64,
    rows: u64,
    is_root: bool,
}

impl<'a> Usable<'_, 'a> {
    fn only_column(&self) -> Option<&'a Column> {
        let column = self.clause.first()?.column;
        self.clause.iter().all(|it| it.column.name == column.name).then_some(column)
    }
}

/// Covers the mentions of one reading.
#[derive(new)]
pub(super) struct Planner<'r, 'a> {
    reading: &'r Reading<'a>,
    description: &'r Description,
    parameters: &'r [Parameter],
    dialect: Dialect,
    learning: Learning,
    /// Set if only the tags that triggers already write may be used.
    installed: Option<&'r BTreeMap<String, Installed>>,
    #[new(value = "vec![None; reading.mentions.len()]")]
    covers: Vec<Option<Cover>>,
    #[new(default)]
    keys: KeyQuery,
}

/// What the loads of a query can do besides running it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Learning {
    /// Only roots that the key gives are used.
    Nothing,
    /// They may fetch keys.
    Keys,
    /// Columns can also be added to the outermost SELECT, to learn the keys of the returned rows.
    KeysAndReturnedRows,
}

impl<'r, 'a> Planner<'r, 'a> {
    pub(super) fn plan(mut self) -> Covering {
        loop {
            let waiting = (0..self.covers.len()).filter(|index| self.covers[*index].is_none());
            let Some(next) = waiting.min_by_key(|index| self.rank(*index)) else { break };
            self.covers[next] = Some(self.cover(next));
        }
        Covering { covers: self.covers.into_iter().flatten().collect(), keys: self.keys }
    }

    /// A mention that has only a filter comes late, since it would be whole and an edge may still reach it.
    fn rank(&self, index: usize) -> u64 {
        let best = self.choose(index).map_or(u64::MAX, |choice| choice.rows);
        match best {
            _ if self.unique_lookup(index).is_some() => best.min(2),
            TOO_MANY_ROWS.. if self.is_filtered_by_key(index) => TOO_MANY_ROWS - 1,
            rows => rows,
        }
    }

    fn is_filtered_by_key(&self, index: usize) -> bool {
        let mention = &self.reading.mentions[index];
        let is_root = |filter: &Expr| matches!(filter, Expr::BinaryOp { op: BinaryOperator::Eq, .. });
        // An equality on a column that has few values, such as a status, is no sign of few rows.
        let has_coarse_root =
            mention.equalities().any(|it| rows_per_value(it.column, mention) >= TOO_MANY_ROWS);
        mention.filters.iter().any(|filter| has_parameter(filter) && !(has_coarse_root && is_root(filter)))
    }

    fn cover(&mut self, index: usize) -> Cover {
        let mention = &self.reading.mentions[index];
        let conditions = mention.filters.iter().map(|filter| format!("({filter})")).collect();
        let clauses = Err(String::new());
        let mut cover =
            Cover { clauses, found: None, returned: None, rows: TOO_MANY_ROWS, conditions, uses: Vec::new() };
        cover.clauses = self.choose(index).map(|Choice { rows, clauses: chosen }| {
            cover.rows = rows;
            chosen.into_iter().map(|clause| self.adopt(index, clause, &mut cover)).collect()
        });
        if let Some(UniqueLookup { key, terms }) = self.unique_lookup(index).filter(|_| cover.rows > 1) {
            let set =
                self.keys.add(KeySet::selected(&quote(&key.name), &self.table(index), &terms, Vec::new()));
            let from = "the row that its unique index finds".into();
            cover.found = Some(self.matching(key, Values::Learned { set, from }));
            cover.rows = 1;
        }
        if self.is_filtered_by_key(index) {
            cover.rows = cover.rows.min(ROWS_PER_FILTER);
        }
        cover.returned = self.returned_key(index, &cover);
        cover
    }

    /// The error says why no clause can cover the mention.
    fn choose(&self, index: usize) -> Result<Choice<'r, 'a>, String> {
        let mention = &self.reading.mentions[index];
        let (mut usable, mut obstacle) = (Vec::new(), None);
        for clause in &mention.clauses {
            match self.weigh(index, clause) {
                Ok(weighed) => usable.push(weighed),
                Err(why) => obstacle = obstacle.or(why),
            }
        }
        // Among equals, a root needs no fetching, and a later column of a unique key is the more selective.
        let depth = |it: &Usable<'_, 'a>| {
            let place = |key: &Vec<String>| {
                key.iter().position(|name| Some(name) == it.only_column().map(|it| &it.name))
            };
            mention.relation.unique.iter().filter_map(place).max()
        };
        usable.sort_by_key(|it| (it.rows, !it.is_root, std::cmp::Reverse(depth(it))));
        let is_lookup = |filter: &Expr| {
            matches!(filter, Expr::BinaryOp { op, .. } if is_equality(op)) && has_parameter(filter)
        };
        let otherwise = if mention.filters.iter().any(is_lookup) { BY_EXPRESSION } else { NO_CONDITION };
        let best = usable.first().ok_or_else(|| obstacle.unwrap_or_else(|| otherwise.into()))?;
        if best.only_column().is_none_or(|column| mention.relation.is_unique(&column.name)) {
            return Ok(Choice { rows: best.rows, clauses: vec![best.clause] });
        }
        let mut names = BTreeSet::new();
        let is_new = |it: &&Usable<'r, 'a>| it.only_column().is_some_and(|column| names.insert(&column.name));
        let mut group: Vec<_> = usable.iter().filter(is_new).collect();
        let named =
            |it: &Usable<'_, 'a>, name: &String| it.only_column().is_some_and(|column| column.name == *name);
        let watch = self.installed_watch(mention);
        let has_joint_tag =
            |key: &[String]| watch.is_none_or(|it| it.groups.contains(&key.iter().cloned().collect()));
        let is_complete = |key: &&Vec<String>| {
            key.iter().all(|name| group.iter().any(|it| named(it, name)))
                && (key.len() == 1 || has_joint_tag(key))
        };
        if let Some(key) =
            mention.relation.unique.iter().find(is_complete).filter(|key| key.len() <= GROUP_COLUMNS)
        {
            group.retain(|it| key.iter().any(|name| named(it, name)));
            let rows = group.iter().fold(1_u64, |rows, it| rows.saturating_mul(it.values));
            return Ok(Choice {
                rows: rows.min(best.rows),
                clauses: group.iter().map(|it| it.clause).collect(),
            });
        }
        if let Some(watch) = watch {
            let place = |name: &String| group.iter().position(|it| named(it, name));
            let members = |joint: &BTreeSet<String>| joint.iter().map(place).collect::<Option<BTreeSet<_>>>();
            let joints = watch.groups.iter().filter_map(members).filter(|places| places.contains(&0));
            let places = joints.max_by_key(BTreeSet::len).unwrap_or_else(|| [0].into());
            let clauses = places.into_iter().map(|place| group[place].clause).collect();
            return Ok(Choice { rows: best.rows, clauses });
        }
        // A flag would only make the triggers log more, and many values would multiply the tags.
        let adds_much = |it: &&&Usable<'r, 'a>| {
            it.values <= ROWS_PER_TEXT && it.only_column().is_some_and(|it| it.spelling != Spelling::Boolean)
        };
        let others = group.iter().skip(1).filter(adds_much).take(GROUP_COLUMNS - 1);
        let clauses = [best].into_iter().chain(others.copied()).map(|it| it.clause).collect();
        Ok(Choice { rows: best.rows, clauses })
    }

    /// Sizes up a clause. The error is why it cannot be used, if that is worth telling.
    fn weigh(&self, index: usize, clause: &'r Clause<'a>) -> Result<Usable<'r, 'a>, Option<String>> {
        let (mention, has_room) =
            (&self.reading.mentions[index], self.keys.sets().len() + clause.len() < KEY_SETS);
        let mut usable = Usable { clause, values: 0, rows: 0, is_root: true };
        for Equality { column, comparand } in clause {
            if !column.can_tag() {
                return Err(Some(column.why_untagged()));
            }
            if !self.has_tag(mention, column) {
                return Err(Some(format!(
                    "its trigger does not name rows by {}: index that column or add it to `by` under [watch.{}], and \
                     run `freshline install`",
                    column.name, mention.table
                )));
            }
            let (values, is_known) = match comparand {
                Comparand::Constant(expr) => {
                    let constant = key_source::constant(expr, column, self.parameters, self.dialect)?;
                    (1, matches!(constant, Constant::Known(_)))
                }
                Comparand::Element(part) => {
                    key_source::elements(*part, column, self.parameters, self.dialect)
                        .map(|_| (ROWS_PER_LIST, true))?
                }
                Comparand::Rows(call) => key_source::computed(call).map(|_| (ROWS_PER_LIST, false))?,
                Comparand::Column { .. } if column.spelling == Spelling::Boolean => return Err(None),
                Comparand::Column { slot, outermost } => {
                    let rows = self.covers[slot.mention].as_ref().map_or(TOO_MANY_ROWS, |cover| cover.rows);
                    let is_returned = self.returned_column(mention, outermost.as_ref()).is_some();
                    let rows = if is_returned { rows.min(ROWS_RETURNED) } else { rows };
                    let table = self.reading.mentions[slot.mention].table;
                    if !is_returned && !self.reading.mentions[slot.mention].gives_keys_to(index) {
                        return Err(Some(format!(
                            "it is joined to {table}, of which the role cannot read every row that matters: compare \
                             one of its columns with a parameter or a setting"
                        )));
                    }
                    let why = || {
                        format!(
                            "it is joined to {table}, of which too many rows can matter: compare an id of either \
                             table with a parameter"
                        )
                    };
                    (Some(rows).filter(|rows| *rows < TOO_MANY_ROWS).ok_or_else(why)?, false)
                }
            };
            if !(is_known || self.learning != Learning::Nothing && has_room) {
                return Err(None);
            }
            let per_value = self.rows_per_comparand(index, column, comparand);
            let most = if per_value < TOO_MANY_ROWS { TOO_MANY_ROWS - 2 } else { u64::MAX - 1 };
            usable.values += values;
            usable.rows = usable.rows.saturating_add(values * per_value).min(most.max(usable.rows));
            usable.is_root &= is_known;
        }
        Ok(usable)
    }

    /// About how many rows of a mention have one value of `comparand` in `column`.
    fn rows_per_comparand(&self, index: usize, column: &Column, comparand: &Comparand<'a>) -> u64 {
        let mention = &self.reading.mentions[index];
        let usual = rows_per_value(column, mention);
        let Comparand::Constant(value) = comparand else { return usual };
        let is_same_root = |it: &Equality<'a>| {
            it.column.name == column.name
                && matches!(&it.comparand, Comparand::Constant(other) if other == value)
        };
        let is_rooted = |other: &&Mention<'a>| other.equalities().any(is_same_root);
        let is_edge = |it: &&Equality<'a>| matches!(it.comparand, Comparand::Column { .. });
        let is_joined =
            |name: &String| mention.equalities().filter(is_edge).any(|it| it.column.name == *name);
        let is_link = |key: &Vec<String>| matches!(&key[..], [one, other] | [other, one] if *one == column.name && is_joined(other));
        if usual == 1 {
            usual
        } else if !has_parameter(&**value) {
            // A literal such as a status holds for much of the table. Fetching all those keys for one page of
            // them would cost far more than the query.
            let is_page = self.reading.hides_rows && matches!(column.spelling, Spelling::Text(_));
            usual.max(if is_page { TOO_MANY_ROWS } else { ROWS_PER_LITERAL })
        } else if self.reading.mentions.iter().filter(is_rooted).any(|other| other.table != mention.table) {
            // Several tables that are compared with one parameter by one name are divided by it, as by a tenant.
            usual.max(ROWS_PER_TENANT)
        } else if usual == ROWS_PER_REFERENCE && mention.relation.unique.iter().any(is_link) {
            // A table of pairs, such as who follows whom, leads to the other tables rather than filters them.
            ROWS_PER_LINK
        } else {
            usual
        }
    }

    /// Turns a clause into matches, and adds it to the conditions of the cover.
    fn adopt(&mut self, index: usize, clause: &Clause<'a>, cover: &mut Cover) -> Vec<Match> {
        let (mut matches, mut tests) = (Vec::new(), Vec::new());
        for Equality { column, comparand } in clause {
            // An enum only equals text once both are text.
            let is_text =
                self.dialect == Dialect::Postgres && column.spelling == Spelling::Text(Collation::Exact);
            let cast = |sql: &str, suffix: &str| {
                if is_text { format!("CAST({sql} AS pg_catalog.text{suffix})") } else { sql.to_owned() }
            };
            let name = cast(&quote(&column.name), "");
            let dialect = self.dialect;
            let mut among = |FetchedKeys { set, from }| {
                cover.uses.push(set);
                let keys = KeyQuery::name(set);
                let test = match dialect {
                    // An array lets the server use the column's index, whatever it guesses of the set's size.
                    Dialect::Postgres => {
                        format!("{name} = ANY (ARRAY(SELECT {} FROM {keys}))", cast("key", ""))
                    }
                    Dialect::Sqlite => format!("{name} IN (SELECT key FROM {keys})"),
                };
                (Values::Learned { set, from }, Some(test))
            };
            let (values, test) = match comparand {
                Comparand::Constant(expr) => {
                    let values = match key_source::constant(expr, column, self.parameters, self.dialect) {
                        Ok(Constant::Known(values)) => values,
                        _ => Values::Learned {
                            set: self.keys.add(KeySet::computed(expr)),
                            from: expr.to_string(),
                        },
                    };
                    let value = cast(&format!("({expr})"), "");
                    (values, is_printable(expr).then(|| format!("{name} = {value}")))
                }
                Comparand::Element(part) => {
                    let list = format!("${}", part + 1);
                    let test = match dialect {
                        Dialect::Postgres => format!("{name} = ANY ({})", cast(&list, "[]")),
                        Dialect::Sqlite => format!("{name} IN (SELECT +value FROM json_each({list}))"),
                    };
                    (Values::Elements(*part), Some(test))
                }
                Comparand::Rows(call) => {
                    among(FetchedKeys { set: self.keys.add(KeySet::rows_of(call)), from: call.to_string() })
                }
                Comparand::Column { slot, outermost } => among(self.edge(index, *slot, outermost.as_ref())),
            };
            matches.push(self.matching(column, values));
            tests.push(test);
        }
        // Leaving a condition out only makes a later edge fetch more keys than it needs.
        cover.conditions.extend(
            tests.into_iter().collect::<Option<Vec<_>>>().map(|tests| format!("({})", tests.join(" OR "))),
        );
        matches
    }

    /// The key set for the values of `source` that can meet the mention `index`.
    fn edge(&mut self, index: usize, source: Slot<'a>, outermost: Option<&OutermostColumn>) -> FetchedKeys {
        let Slot { mention, column } = source;
        let from = format!("{}.{}", self.reading.mentions[mention].table, self.dialect.spell(&column.name));
        if let Some(returned) = self.returned_column(&self.reading.mentions[index], outermost) {
            let set = self.keys.add(KeySet::Returned(returned.sql.clone()));
            return FetchedKeys { set, from: format!("{from} in the returned rows") };
        }
        let cover = self.covers[mention].as_ref();
        let (conditions, uses) = cover.map(|it| (&it.conditions[..], it.uses.clone())).unwrap_or_default();
        let set = KeySet::selected(&quote(&column.name), &self.table(mention), conditions, uses);
        FetchedKeys { set: self.keys.add(set), from }
    }

    /// The outermost column, if `mention` only matters for the rows that were returned, and those give its values.
    fn returned_column<'c>(
        &self,
        mention: &Mention<'a>,
        column: Option<&'c OutermostColumn>,
    ) -> Option<&'c OutermostColumn> {
        let Outermost { joins, columns, .. } =
            self.reading.outermost.as_ref().filter(|_| self.learning == Learning::KeysAndReturnedRows)?;
        let column = column.filter(|column| columns.iter().any(|(it, _)| it == *column));
        // Inside the mention's own join, a row can be dropped before it is returned.
        let is_inside = |column: &OutermostColumn| matches!(mention.place, Place::Join(own) if joins[own].items.contains(&column.item));
        column.filter(|column| !is_inside(column) && self.reading.only_shows(mention.place))
    }

    /// The returned rows' keys, if the mention has columns that only show and more rows than are returned.
    fn returned_key(&mut self, index: usize, cover: &Cover) -> Option<Match> {
        let (mention, outermost) = (&self.reading.mentions[index], self.reading.outermost.as_ref()?);
        let only_shows = mention.uses.values().chain([&mention.row_use]).any(|it| *it == Use::Shows);
        let returns_all =
            !self.reading.hides_rows && (cover.clauses.is_ok() || self.reading.mentions.len() == 1);
        let is_narrow = cover.found.is_none() && cover.rows <= 1
            || cover.uses.iter().any(|set| self.keys.sets()[*set].is_returned());
        let sees_returned = self.learning == Learning::KeysAndReturnedRows;
        if !sees_returned || !only_shows || mention.row_use == Use::Decides || returns_all || is_narrow {
            return None;
        }
        let key = row_key(mention).filter(|key| self.has_tag(mention, key))?;
        let is_key = |slot: Slot<'a>| slot.mention == index && slot.column.name == key.name;
        let mut columns = outermost.columns.iter();
        let (column, _) =
            columns.find(|(_, origin)| self.reading.only_column(*origin).is_some_and(is_key))?;
        let set = self.keys.add(KeySet::Returned(column.sql.clone()));
        Some(self.matching(key, Values::Learned { set, from: "the returned rows".into() }))
    }

    /// The mention's key and the terms that find its row, if they fix every column of a unique index that has no tags.
    fn unique_lookup(&self, index: usize) -> Option<UniqueLookup<'a>> {
        let mention = &self.reading.mentions[index];
        let learns = self.learning != Learning::Nothing && mention.key_rows != KeyRows::Unrelated;
        let key = row_key(mention)
            .filter(|key| learns && mention.relation.is_unique(&key.name) && self.has_tag(mention, key))?;
        let parse = |sql: &str| syntax::parse_expression(self.dialect, sql);
        let same = |one: &Expr, other: &Expr| {
            on_own_table(one, self.dialect).to_string() == unwrapped(other).to_string()
        };
        // On SQLite a CAST makes the other side compare as its type, so that `'7'` and `'07'` may both match.
        let is_constant = |value: &Expr| {
            is_constant(value) && (self.dialect == Dialect::Postgres || cast_type(value).is_none())
        };
        let fixing = |indexed: Expr| {
            mention.filters.iter().find(|filter| match filter {
                Expr::BinaryOp { left, op, right } if is_equality(op) => {
                    (same(&indexed, left) && is_constant(right))
                        || (same(&indexed, right) && is_constant(left))
                }
                _ => false,
            })
        };
        let terms_for = |unique: &UniqueIndex| {
            let mut terms = unique.keys.iter().map(|key| fixing(parse(key)?)).collect::<Option<Vec<_>>>()?;
            if let Some(predicate) = &unique.predicate {
                for term in operands(&parse(predicate)?, &BinaryOperator::And) {
                    terms.push(mention.filters.iter().find(|filter| same(term, filter))?);
                }
            }
            Some(terms.into_iter().map(|term| format!("({term})")).collect())
        };
        let indexes = &self.description.relations.get(mention.table)?.unique_indexes;
        Some(UniqueLookup { key, terms: indexes.iter().find_map(terms_for)? })
    }

    /// What the table's triggers log, if the plan must make do with that. A table with none is refused later.
    fn installed_watch(&self, mention: &Mention<'a>) -> Option<&'r Watch> {
        Some(&self.installed?.get(mention.table)?.watch)
    }

    fn has_tag(&self, mention: &Mention<'a>, column: &Column) -> bool {
        self.installed_watch(mention).is_none_or(|watch| watch.by.contains(&column.name))
    }

    fn matching(&self, column: &Column, values: Values) -> Match {
        Match::new(&column.name, column.spelling, values, self.dialect)
    }

    fn table(&self, index: usize) -> String {
        let relation = self.reading.mentions[index].relation;
        format!("{}.{}", quote(&relation.schema), quote(&relation.name))
    }
}

/// `=`, or an extension's operator of that name, as citext's is.
fn is_equality(operator: &BinaryOperator) -> bool {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(name) => name.last().is_some_and(|symbol| symbol == "="),
        other => *other == BinaryOperator::Eq,
    }
}

/// A column that tells the table's rows apart as well as any, and is never NULL on PostgreSQL.
fn row_key<'a>(mention: &Mention<'a>) -> Option<&'a Column> {
    let columns = mention.relation.primary_key.iter().filter_map(|name| mention.relation.column(name));
    let is_root = |column: &Column| {
        mention
            .equalities()
            .any(|it| it.column.name == column.name && !matches!(it.comparand, Comparand::Column { .. }))
    };
    // An inheritance child may let the key be NULL.
    let has_heirs = mention.relation.has_inheritance_children();
    columns
        .filter(|column| !has_heirs && column.can_tag() && column.spelling != Spelling::Boolean)
        .max_by_key(|column| !is_root(column))
}

fn rows_per_value(column: &Column, mention: &Mention<'_>) -> u64 {
    match column.spelling {
        _ if mention.relation.is_unique(&column.name) => 1,
        Spelling::Boolean => 10 * TOO_MANY_ROWS,
        _ if column.is_enum => TOO_MANY_ROWS,
        Spelling::Integer(_) | Spelling::Uuid => ROWS_PER_REFERENCE,
        _ => ROWS_PER_TEXT,
    }
}

/// Gives each column that must equal another mention's the roots of that column too, so that it needs no edge.
pub(super) fn carry_roots(reading: &mut Reading<'_>) {
    let is_root =
        |clause: &Clause<'_>| clause.iter().all(|it| !matches!(it.comparand, Comparand::Column { .. }));
    let is_root_of = |clause: &Clause<'_>, column: &Column| {
        is_root(clause) && clause.iter().all(|it| it.column.name == column.name)
    };
    // Each round carries a root one join further, and a column takes at most one.
    loop {
        let carried = reading.mentions.iter().enumerate().find_map(|(index, mention)| {
            mention.clauses.iter().find_map(|clause| {
                let [Equality { column, comparand: Comparand::Column { slot, .. } }] = &clause[..] else {
                    return None;
                };
                let root =
                    reading.mentions[slot.mention].clauses.iter().find(|it| is_root_of(it, slot.column))?;
                let copy = root.iter().map(|it| Equality { column, comparand: it.comparand.clone() });
                (!mention.clauses.iter().any(|it| is_root_of(it, column))).then(|| (index, copy.collect()))
            })
        });
        let Some((index, clause)) = carried else { return };
        reading.mentions[index].clauses.push(clause);
    }
}
