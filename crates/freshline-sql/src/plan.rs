//! A query, checked against a catalog: what to run, how to read its keys and rows, and what it depends on.

use std::collections::{BTreeMap, BTreeSet};

use freshline_core::backend::{Bound, Columns, Dependency, QuerySpec};
use freshline_core::{Error, Part, Parts, Result, Rows, Tag, TagId, Template, Version};
use serde_json::Value;

use crate::analysis::{self, Analysis, Occurrence, Term};
use crate::catalog::{Catalog, Code};
use crate::description::{ColumnSet, Description, Descriptions, Parameter, TimesFromText};
use crate::name::{Dialect, quote, suggest};
use crate::schema::Schema;
use crate::shape::Shape;
use crate::spelling::{Spelling, names_the_present};
use crate::statement::Statement;
use crate::watch::{Watches, is_counter};
use crate::{Field, json};

/// A cache's statements, parsed. It outlives changes of the schema.
#[derive(Debug)]
pub(crate) struct Parsed {
    spec: QuerySpec,
    query: Statement,
    version_query: Option<Statement>,
}

impl Parsed {
    pub(crate) fn new(dialect: Dialect, spec: &QuerySpec) -> Result<Self> {
        let query = Statement::new(dialect, &spec.sql)?;
        let version_query = spec.version_query.as_ref().map(|sql| Statement::new(dialect, sql));
        let version_query = version_query.transpose().map_err(|error| error.at("version_query"))?;
        Ok(Self { spec: spec.clone(), query, version_query })
    }

    pub(crate) fn cache(&self) -> &str {
        &self.spec.cache
    }

    /// What the database must describe before this can be planned.
    pub(crate) fn statements(&self) -> impl Iterator<Item = String> {
        self.each().map(|statement| statement.text.clone())
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = &Statement> {
        [&self.query].into_iter().chain(&self.version_query)
    }
}

/// A query's plan for one state of the schema.
#[derive(Debug)]
pub(crate) struct Plan {
    /// See [`Statement::text`].
    pub(crate) sql: String,
    /// One for each part of the key.
    pub(crate) parameters: Vec<Parameter>,
    /// The result's columns, with distinct names.
    pub(crate) columns: Vec<Field>,
    /// How to write each of them as JSON, by its name.
    pub(crate) shapes: BTreeMap<String, Shape>,
    pub(crate) rows: Rows,
    pub(crate) probe: Option<Probe>,
    /// As in `columns`.
    pub(crate) version_column: Option<String>,
    /// As in `columns`.
    pub(crate) visible_column: Option<String>,
    /// The tables, and then the views.
    pub(crate) reads: Vec<Read>,
    /// What triggers must log. Empty unless the log proves entries.
    pub(crate) watches: Watches,
    /// What is not logged although it must be, each with the cause and the fix.
    pub(crate) gaps: Vec<String>,
    /// See [`Bound::versioned`].
    pub(crate) versioned: bool,
    /// What it runs, if the log proves entries.
    pub(crate) code: Option<Code>,
    /// See [`Description::revision`]. It covers the `version_query` too.
    pub(crate) revision: u64,
    /// Whether an answer must follow from the rows alone, so that it may not read the clock.
    pub(crate) must_follow_rows: bool,
    times_from_text: TimesFromText,
    /// What `check` should say of it.
    pub(crate) warnings: Vec<String>,
}

/// A statement whose one column is a key's version.
#[derive(Debug)]
pub(crate) struct Probe {
    /// It takes the key's first `parameters.len()` parts.
    pub(crate) sql: String,
    pub(crate) parameters: Vec<Parameter>,
    /// It is a `version_query`, which a load runs in the same snapshot as the query.
    pub(crate) separate: bool,
}

/// One thing that entries depend on.
#[derive(Debug)]
pub(crate) struct Read {
    /// The tag name.
    pub(crate) table: String,
    id: TagId,
    /// The rows, or why it is the whole relation.
    pub(crate) by: Result<By, String>,
    pub(crate) names: ColumnSet,
    columns: Columns,
}

/// The rows whose column equals a part of the key.
#[derive(Debug, PartialEq)]
pub(crate) struct By {
    /// As tags spell it.
    column: String,
    spelling: Spelling,
    part: usize,
}

impl Read {
    pub(crate) fn template(&self) -> Template {
        match &self.by {
            Ok(by) => Template::by_key(&self.table, &by.column, by.part),
            Err(_) => Tag::table(&self.table).into(),
        }
    }
}

impl Plan {
    pub(crate) fn new(parsed: &Parsed, schema: &Schema, described: &Descriptions, log: bool) -> Result<Self> {
        let (Parsed { spec, query, version_query }, catalog) = (parsed, &schema.catalog);
        let describe = |statement: &Statement| match described.get(&statement.text) {
            Some(Ok(description)) => Ok((analysis::analyse(statement, description, catalog)?, description)),
            Some(Err(refusal)) => Err(analysis::explain(refusal, statement, catalog)),
            None => Err(Error::Unavailable("the database did not describe the query".into())),
        };
        let (analysis, description) = describe(query)?;
        let must_follow_rows = !spec.ttl_only && version_query.is_none();
        if let Some(obstacle) = analysis.obstacle.as_ref().filter(|_| must_follow_rows) {
            return Err(obstacle.clone());
        }
        if let Some(unknown) = description.unresolved.as_ref().filter(|_| must_follow_rows && log) {
            return Err(unknown.clone());
        }
        let mut names = BTreeSet::new();
        if let Some(twice) = description.columns.iter().find(|column| !names.insert(&column.name)) {
            let name = &twice.name;
            return Err(Error::Config(format!("two result columns are called {name:?}: rename one with AS")));
        }
        let find = |setting, name: &Option<String>| {
            name.as_ref().map(|name| result_column(setting, name, description)).transpose()
        };
        let mut plan = Self {
            sql: query.text.clone(),
            parameters: analysis.parameters.clone(),
            columns: description.columns.clone(),
            shapes: description.shapes.clone(),
            rows: spec.rows,
            probe: None,
            version_column: find("version_column", &spec.version_column)?,
            visible_column: find("visible_column", &spec.visible_column)?,
            reads: Vec::new(),
            watches: Watches::new(),
            gaps: Vec::new(),
            versioned: false,
            code: None,
            revision: description.revision,
            must_follow_rows,
            times_from_text: if must_follow_rows { description.times_from_text } else { TimesFromText::None },
            warnings: Vec::new(),
        };
        if plan.times_from_text == TimesFromText::Column {
            plan.warnings.push(
                "it casts a column's text to a time, which reads the clock if a row holds 'now' or 'today', so \
                 every read goes to the database: convert with to_timestamp() or to_date() in place of the cast"
                    .into(),
            );
        }
        if spec.is_guard && plan.visible_column.is_none() {
            let many = (spec.rows == Rows::Many).then_some("rows = \"many\"");
            if let Some(cause) = many.or(analysis.answers_anyone) {
                return Err(Error::Config(format!(
                    "it is a guard, but with {cause} it can answer for someone who is not a member: \
                     select the member's own row, or name a visible_column"
                )));
            }
        }
        let position = |name| plan.columns.iter().position(|column| &column.name == name);
        let own_version = plan.version_column.as_ref().filter(|_| spec.rows == Rows::One).and_then(position);
        let own_version = own_version.and_then(|index| analysis.plain_columns.get(index)?.as_deref());
        if let Some(statement) = version_query {
            let (analysis, description) = describe(statement).map_err(|it| it.at("version_query"))?;
            if description.columns.len() != 1 || analysis.parameters.len() > plan.parameters.len() {
                return Err(Error::Config(
                    "version_query must select one column, and use no parameter that the query lacks".into(),
                ));
            }
            let parameters = analysis.parameters;
            plan.revision = plan.revision.wrapping_add(description.revision);
            plan.probe = Some(Probe { sql: statement.text.clone(), parameters, separate: true });
        } else if !log && !spec.ttl_only {
            let by_column = plan.probe_by_column(own_version.is_some())?;
            // If the database did not say what the query calls, a computed column may read the clock.
            let is_known =
                description.unresolved.is_none() || analysis.plain_columns.iter().all(Option::is_some);
            plan.probe = Some(if is_known { by_column } else { plan.probe_by_digest() });
        }
        let followed = log && !spec.ttl_only && plan.probe.is_none();
        plan.depend(&analysis, catalog, followed);
        if followed {
            plan.cover(&analysis, own_version, schema);
            plan.code = Some(catalog.code(description.functions.clone()));
        }
        Ok(plan)
    }

    fn probe_by_column(&self, is_own: bool) -> Result<Probe> {
        let Some(column) = self.version_column.as_ref().filter(|_| is_own) else {
            return Err(Error::Config(
                "with log = false nothing can prove its entries: give it a version_query, or a version_column \
                 if it reads one row of one table by a unique key, or set freshness = \"ttl\""
                    .into(),
            ));
        };
        let sql = format!("SELECT {} FROM ({}\n) AS probed", quote(column), self.sql);
        Ok(Probe { sql, parameters: self.parameters.clone(), separate: false })
    }

    /// A probe that gives a hash of the whole row, which is right whatever the query calls.
    fn probe_by_digest(&self) -> Probe {
        let sql =
            format!("SELECT pg_catalog.md5(ROW(probed.*)::pg_catalog.text) FROM ({}\n) AS probed", self.sql);
        Probe { sql, parameters: self.parameters.clone(), separate: true }
    }

    /// Turns occurrences into reads, and into watches if the log is `followed`.
    fn depend(&mut self, analysis: &Analysis<'_>, catalog: &Catalog, followed: bool) {
        for occurrence in &analysis.occurrences {
            let Occurrence { table, relation, columns: names, term } = occurrence;
            if followed {
                let watch = self.watches.entry((*table).to_owned()).or_default();
                watch.every_column |= *names == ColumnSet::All;
                watch.columns.extend(names.names().into_iter().flatten().cloned());
                term.iter().for_each(|term| watch.tag_by(term.column));
            }
            let by = term.clone().map(|Term { column, part }| By {
                column: catalog.dialect.spell(&column.name),
                spelling: column.spelling,
                part,
            });
            let columns = names.names().map_or(Columns::DATA, |names| relation.bits(names));
            let same = |read: &&mut Read| read.table == *table && read.by.as_ref().ok() == by.as_ref().ok();
            match self.reads.iter_mut().find(same) {
                Some(read) => {
                    read.columns = read.columns | columns;
                    read.names.add(names);
                }
                None => {
                    let (id, names) = (TagId::table(table), names.clone());
                    self.reads.push(Read { table: (*table).to_owned(), id, by, names, columns });
                }
            }
        }
        self.reads.extend(analysis.views.iter().map(|&view| Read {
            table: view.to_owned(),
            id: TagId::table(view),
            by: Err("it is a view, whose definition is followed".into()),
            names: ColumnSet::All,
            columns: Columns::DATA,
        }));
    }

    /// Asks for the version where it can spare entries, and compares the watches with what is installed.
    fn cover(&mut self, analysis: &Analysis<'_>, own_version: Option<&str>, schema: &Schema) {
        if let (Some(version), [Occurrence { table, relation, .. }]) =
            (own_version, &analysis.occurrences[..])
            && let Some(watch) = self.watches.get_mut(*table)
            && relation.column(version).is_some_and(is_counter)
            && watch.by.iter().any(|column| relation.is_unique(column))
        {
            watch.version = Some(version.to_owned());
            self.versioned = schema.installed.get(*table).is_some_and(|it| it.watch.version == watch.version);
        }
        self.gaps = self.watches.iter().filter_map(|(table, watch)| schema.gap(table, watch)).collect();
    }

    pub(crate) fn bind(&self, key: &Parts) -> Result<Bound> {
        if key.len() != self.parameters.len() {
            let (wanted, given) = (self.parameters.len(), key.len());
            let parts = if wanted == 1 { "part" } else { "parts" };
            return Err(Error::Input(format!(
                "the key must have {wanted} {parts}, and this one has {given}"
            )));
        }
        let parse = |(index, (part, parameter)): (usize, (&Part, &Parameter))| {
            let Some(text) = part.text() else { return Ok(Part::NULL) };
            parameter.spelling.parse(text).map(|text| Part::from(&*text)).map_err(|wanted| {
                Error::Input(format!("the key's ${} ({}) must be {wanted}", index + 1, parameter.type_name))
            })
        };
        let key: Parts = key.iter().zip(&self.parameters).enumerate().map(parse).collect::<Result<_>>()?;
        let dependency = |read: &Read| {
            let row = |by: &By| Some(read.id.row(&by.column, &by.spelling.tag(key[by.part].text()?)?));
            Dependency { tag: read.by.as_ref().ok().and_then(row).unwrap_or(read.id), columns: read.columns }
        };
        let versioned = self.versioned && dependency(&self.reads[0]).tag != self.reads[0].id;
        let dependencies = self.reads.iter().map(dependency).collect();
        let may_read_clock = match self.times_from_text {
            TimesFromText::None => false,
            TimesFromText::Key => key.iter().filter_map(Part::text).any(names_the_present),
            TimesFromText::Column => true,
        };
        Ok(Bound { key, dependencies, versioned, covered: self.gaps.is_empty() && !may_read_clock })
    }
}

/// The version in the values that a probe gave for one key. No row, or several, is unknown.
pub(crate) fn probed_version(values: &[Value]) -> Option<Version> {
    if let [value] = values { json::version(value) } else { None }
}

fn result_column(setting: &str, name: &str, description: &Description) -> Result<String> {
    let names = || description.columns.iter().map(|column| column.name.clone());
    let bare = name.trim_matches('"');
    names().find(|it| it == bare).or_else(|| names().find(|it| it.eq_ignore_ascii_case(bare))).ok_or_else(
        || {
            let hint = suggest(name, names(), "add it to the SELECT");
            Error::Config(format!("{setting} {name:?} is not a column of the query's result{hint}"))
        },
    )
}
