//! A query, checked against a catalog: what to run, how to read its keys and rows, and what it depends on.

use std::collections::BTreeSet;

use freshline_core::backend::{Binding, Columns, Dependency, QuerySpec, Runner};
use freshline_core::{
    Error, Identity, Part, Parts, Result, ResultColumn, RowFormat, Rows, TagId, Template, Version,
};
use getset::Getters;
use itertools::Itertools;
use serde_json::Value;

use super::access::{Access, SettingsRead};
use super::analysis::{self, ProvedBy};
use super::description::{Description, Descriptions, Inquiry, Parameter, TimesFromText, Usage};
use super::json;
use super::key_fetching::KeyFetching;
use super::key_query::{KeyQuery, Keys};
use super::lists::array_from_json;
use super::premise::{Premises, marker};
use super::reads::{Known, Read};
use super::shape::Shape;
use super::statement::Statement;
use crate::catalog::{Code, Dialect, Kind, Schema, Watches, is_counter, names_the_present, quote, suggest};

/// A cache's statements, parsed. It outlives changes of the schema.
#[derive(Debug, Getters)]
pub(crate) struct Parsed {
    #[getset(get = "pub(crate)")]
    spec: QuerySpec,
    query: Statement,
    version_query: Option<Statement>,
}

impl Parsed {
    pub(crate) fn new(dialect: Dialect, spec: &QuerySpec) -> Result<Self> {
        if dialect == Dialect::Sqlite && spec.identity.is_some() {
            return Err(Error::Config(
                "SQLite has no roles and no settings: remove them, and filter by a parameter in the query"
                    .into(),
            ));
        }
        let query = Statement::beside_settings(dialect, &spec.sql, &spec.key_settings.parts())?;
        let version_query = spec.version_query.as_ref().map(|sql| Statement::new(dialect, sql));
        let version_query = version_query.transpose().map_err(|error| error.at("version_query"))?;
        Ok(Self { spec: spec.clone(), query, version_query })
    }

    pub(crate) fn cache(&self) -> &str {
        &self.spec.cache
    }

    /// What the database must describe before this can be planned.
    pub(crate) fn statements(&self) -> impl Iterator<Item = Inquiry> {
        self.each().map(|statement| self.inquiry(statement))
    }

    fn inquiry(&self, statement: &Statement) -> Inquiry {
        Inquiry {
            sql: statement.text.clone(),
            identity: self.spec.identity.clone(),
            unused_parameters: statement.unused_parameters.clone(),
            follows_functions: self.must_follow_rows(),
        }
    }

    fn must_follow_rows(&self) -> bool {
        !self.spec.ttl_only && self.version_query.is_none()
    }

    /// What the database made of the query, which may be known even if it cannot be planned.
    pub(super) fn description<'d>(&self, described: &'d Descriptions) -> Option<&'d Description> {
        described.get(&self.inquiry(&self.query))?.as_ref().ok()
    }

    /// Whether no configuration names it.
    pub(crate) fn is_statement(&self) -> bool {
        self.spec.runner.is_some()
    }

    /// Whether it is one tenant's copy of a cache's query.
    pub(crate) fn is_tenant(&self) -> bool {
        self.spec.key_settings.tenant().is_some()
    }

    /// As whom a configured cache loads this key.
    pub(crate) fn identity_of(&self, key: &Parts) -> Result<Identity> {
        self.spec.key_settings.fill(&self.spec.identity.clone().unwrap_or_default(), key)
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = &Statement> {
        [&self.query].into_iter().chain(&self.version_query)
    }
}

/// A query's plan for one state of the schema.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// See [`Statement::text`].
    pub(crate) sql: String,
    /// One for each part of the key.
    pub(crate) parameters: Vec<Parameter>,
    /// See [`Statement::unused_parameters`].
    pub(crate) unused_parameters: Vec<usize>,
    pub(crate) result_columns: Vec<ResultColumn>,
    /// See [`Description::shapes`].
    pub(crate) shapes: Vec<Shape>,
    pub(crate) rows: Rows,
    pub(crate) row_format: RowFormat,
    pub(crate) probe: Option<Probe>,
    /// As in `result_columns`.
    pub(crate) version_column: Option<String>,
    /// As in `result_columns`.
    pub(crate) visible_column: Option<String>,
    /// The tables, and then the views.
    pub(crate) reads: Vec<Read>,
    /// What a load fetches beside its rows, for the reads that the key alone does not narrow.
    pub(crate) keys: KeyQuery,
    /// The query with the columns that `keys` adds.
    pub(crate) sql_with_keys: String,
    pub(crate) key_fetching: KeyFetching,
    /// What triggers must log. Empty unless the log proves entries.
    pub(crate) watches: Watches,
    /// What is not logged although it must be, each with the cause and the fix.
    pub(crate) gaps: Vec<String>,
    /// See [`Binding::versioned`].
    pub(crate) versioned: bool,
    /// What it runs, if the log proves entries.
    pub(crate) code: Option<Code>,
    /// See [`Description::revision`]. It covers the `version_query` too.
    pub(crate) revision: u64,
    /// Whether an answer must follow from the rows alone, so that it may not read the clock.
    pub(crate) must_follow_rows: bool,
    times_from_text: TimesFromText,
    /// Set if it was planned for an identity.
    pub(crate) access: Option<Access>,
    settings: SettingsRead,
    pub(crate) premises: Premises,
    /// The [markers](super::premise) that its entries depend on. There are none unless the log proves entries.
    pub(crate) markers: Vec<String>,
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

impl Plan {
    /// `offered` is the best proof that the source has. The query's own settings may ask for another.
    pub(crate) fn new(
        parsed: &Parsed,
        schema: &Schema,
        described: &Descriptions,
        offered: ProvedBy,
    ) -> Result<Self> {
        let (Parsed { spec, query, version_query }, catalog) = (parsed, &schema.catalog);
        let must_follow_rows = parsed.must_follow_rows();
        let proved_by = if must_follow_rows { offered } else { ProvedBy::Other };
        let describe = |statement: &Statement| match described.get(&parsed.inquiry(statement)) {
            Some(Ok(description)) => {
                Ok((analysis::analyse(statement, description, schema, proved_by, spec.runner)?, description))
            }
            Some(Err(refusal)) => Err(analysis::explain(refusal, statement, catalog)),
            None => Err(Error::Unavailable("the database did not describe the query".into())),
        };
        let (analysis, description) = describe(query)?;
        let clock = description.clock.as_ref().filter(|_| !spec.may_read_clock);
        let approximation = description.approximation.as_ref().filter(|_| parsed.is_statement());
        if let Some(obstacle) =
            analysis.obstacle.as_ref().or(clock).or(approximation).filter(|_| must_follow_rows)
        {
            return Err(obstacle.clone());
        }
        check_access(spec, description)?;
        if let Some(unknown) = description.unresolved.as_ref().filter(|_| proved_by == ProvedBy::Log) {
            return Err(unknown.clone());
        }
        let twice = description.columns.iter().map(ResultColumn::name).duplicates().next();
        if let Some(name) = twice.filter(|_| spec.row_format == RowFormat::Object && !parsed.is_statement()) {
            return Err(Error::Config(format!(
                "two result columns are called {name:?}: rename one with AS, or set row_format = \"array\""
            )));
        }
        let find = |setting, name: &Option<String>| {
            name.as_ref().map(|name| result_column(setting, name, description)).transpose()
        };
        let mut plan = Self {
            sql: query.text.clone(),
            parameters: analysis.parameters.clone(),
            unused_parameters: query.unused_parameters.clone(),
            result_columns: description.columns.clone(),
            shapes: description.shapes.clone(),
            rows: spec.rows,
            row_format: spec.row_format,
            version_column: find("version_column", &spec.version_column)?,
            visible_column: find("visible_column", &spec.visible_column)?,
            reads: analysis.reads,
            sql_with_keys: analysis.keys.with_added_columns(catalog.dialect, &query.text),
            keys: analysis.keys,
            revision: description.revision,
            must_follow_rows,
            times_from_text: if must_follow_rows { description.times_from_text } else { TimesFromText::None },
            access: description.access.clone(),
            settings: description.settings.clone(),
            premises: description.premises.clone(),
            ..Self::default()
        };
        if spec.runner == Some(Runner::Client) {
            // A session that does not know them yet would use other values than the node's key queries do.
            plan.settings.names.extend(description.settings.pinned.iter().cloned());
            plan.settings.with_default.extend(description.settings.pinned.iter().cloned());
        }
        plan.warn_of_missing_settings(spec);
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
        let position = |name| plan.result_columns.iter().position(|column| column.name() == name);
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
        } else if offered != ProvedBy::Log && !spec.ttl_only {
            let by_column = plan.probe_by_column(own_version)?;
            // If the database did not say what the query calls, a computed column may read the clock.
            let is_known =
                description.unresolved.is_none() || analysis.plain_columns.iter().all(Option::is_some);
            plan.probe = Some(if is_known { by_column } else { plan.probe_by_digest() });
        }
        if proved_by == ProvedBy::Log {
            plan.cover(own_version, schema);
            plan.code = Some(catalog.code(description.functions.clone()));
            plan.markers.extend((!plan.premises.is_empty()).then(|| marker(&plan.premises)));
            // A function can be replaced while no node has this plan, and then nobody would invalidate the cache.
            // That includes the time between a statement's first answer and its plan.
            let is_planned_late = parsed.is_statement() && catalog.dialect == Dialect::Postgres;
            if is_planned_late || !description.routines.is_empty() || parsed.is_tenant() {
                plan.markers.push(marker(&plan.code));
            }
        }
        Ok(plan)
    }

    /// A plan that only serves to write the rows of a statement that is not cached.
    pub(crate) fn for_rows(result_columns: Vec<ResultColumn>, shapes: Vec<Shape>) -> Self {
        Self { result_columns, shapes, rows: Rows::Many, ..Self::default() }
    }

    fn warn_of_missing_settings(&mut self, spec: &QuerySpec) {
        let is_given = |name: &String| {
            spec.key_settings.part_of(name).is_some()
                || spec.identity.as_ref().is_some_and(|it| it.settings().contains_key(name))
        };
        let missing =
            self.settings.with_default.iter().filter(|name| self.must_follow_rows && !is_given(name));
        self.warnings.extend(missing.map(|name| {
            format!(
                "it reads {name}, which can differ between the node's connections, so every read goes to the \
                 database: give a custom setting its value in settings, and use current_user for session_user"
            )
        }));
    }

    /// The names of the settings that the query reads, through its views, policies and functions, in lower case.
    /// `session_user` counts as one.
    pub(crate) fn settings(&self) -> &BTreeSet<String> {
        &self.settings.names
    }

    /// A number that changes when a name in the query gets a new meaning, or a function that it calls is replaced.
    pub(crate) fn revision_with_code(&self) -> u64 {
        self.revision ^ self.code.as_ref().map_or(0, |code| code.revision.cast_unsigned())
    }

    /// As whom the [key queries](Self::keys) for a read by `identity` must run, if they run apart from its load.
    pub(crate) fn identity_for_keys(&self, identity: &Identity) -> Identity {
        self.access.as_ref().map(|access| access.for_keys(identity)).unwrap_or_default()
    }

    fn probe_by_column(&self, own_version: Option<&str>) -> Result<Probe> {
        let Some(column) = own_version.and(self.version_column.as_ref()) else {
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

    /// Works out what triggers must log, with the version where it can spare entries, and whether they do.
    fn cover(&mut self, own_version: Option<&str>, schema: &Schema) {
        let relation = |read: &Read| schema.catalog.relations.get(&read.table);
        for read in self.reads.iter().filter(|read| relation(read).is_some_and(|it| it.kind != Kind::View)) {
            read.watch(self.watches.entry(read.table.clone()).or_default());
        }
        if let (Some(version), [read]) = (own_version, &self.reads[..])
            && let (Some(watch), Some(relation)) = (self.watches.get_mut(&read.table), relation(read))
            && relation.column(version).is_some_and(is_counter)
            && read.only_column().is_some_and(|column| relation.is_unique(column))
        {
            watch.version = Some(version.to_owned());
            self.versioned =
                schema.installed.get(&read.table).is_some_and(|it| it.watch.version == watch.version);
        }
        self.gaps = self.watches.iter().filter_map(|(table, watch)| schema.gap(table, watch)).collect();
    }

    /// What entries depend on, for people and for matching events to keys.
    pub(crate) fn templates(&self) -> Vec<Template> {
        self.reads.iter().flat_map(Read::lines).flat_map(|line| line.templates).collect()
    }

    /// Whether a load should fetch [keys](Self::keys) beside its rows.
    pub(crate) fn learns(&self) -> bool {
        !self.keys.sets().is_empty() && !self.key_fetching.is_paused()
    }

    /// All that the entry of `key` depends on, given what its load fetched.
    pub(crate) fn dependencies(&self, key: &Parts, identity: &Identity, keys: &Keys) -> Vec<Dependency> {
        self.depend(self.reads.iter(), Known { key, identity, keys })
    }

    fn depend<'r>(&self, reads: impl Iterator<Item = &'r Read>, entry: Known<'_>) -> Vec<Dependency> {
        let mut dependencies = Vec::new();
        reads.for_each(|read| read.depend(entry, &mut dependencies));
        let on_marker = |name: &String| Dependency { tag: TagId::table(name), columns: Columns::DATA };
        dependencies.extend(self.markers.iter().map(on_marker));
        dependencies
    }

    pub(crate) fn bind(&self, key: &Parts, identity: &Identity) -> Result<Binding> {
        Ok(self.bind_spelled(self.spell(key)?, identity))
    }

    /// Checks a key's count and types, and gives it in its one spelling.
    pub(super) fn spell(&self, key: &Parts) -> Result<Parts> {
        if key.len() != self.parameters.len() {
            let (wanted, given) = (self.parameters.len(), key.len());
            let parts = if wanted == 1 { "part" } else { "parts" };
            return Err(Error::Input(format!(
                "the key must have {wanted} {parts}, and this one has {given}"
            )));
        }
        let parse = |(index, (part, parameter)): (usize, (&Part, &Parameter))| {
            let Some(text) = part.text() else { return Ok(Part::NULL) };
            let misfit = |wanted| {
                Error::Input(format!("the key's ${} ({}) must be {wanted}", index + 1, parameter.type_name))
            };
            let list = parameter.element.map(|element| array_from_json(text, element)).transpose();
            match list.map_err(|wanted| misfit(format!("a list of which each is {wanted}")))?.flatten() {
                Some(array) => Ok(Part::from(&*array)),
                None => Ok(Part::from(&*parameter.spelling.parse(text).map_err(|it| misfit(it.into()))?)),
            }
        };
        key.iter().zip(&self.parameters).enumerate().map(parse).collect()
    }

    pub(super) fn bind_spelled(&self, key: Parts, identity: &Identity) -> Binding {
        let known = self.reads.iter().filter(|read| !read.is_learned());
        let dependencies = self.depend(known, Known { key: &key, identity, keys: &Keys::default() });
        let reads_default =
            self.settings.with_default.iter().any(|name| !identity.settings().contains_key(name));
        let versioned =
            self.versioned && dependencies.first().is_some_and(|it: &Dependency| it.tag != it.tag.any_row());
        let may_read_clock = match self.times_from_text {
            TimesFromText::None => false,
            TimesFromText::Key => key.iter().filter_map(Part::text).any(names_the_present),
            TimesFromText::Column => true,
        };
        let covered = self.gaps.is_empty() && !may_read_clock && !reads_default;
        Binding { key, dependencies: dependencies.into(), versioned, covered }
    }
}

/// Refuses a tenant whose schema PostgreSQL would silently skip, and to keep a row that a policy has let through for
/// longer than a proof says that it still would.
fn check_access(spec: &QuerySpec, description: &Description) -> Result<()> {
    if let Some((tenant, Access { role, search_path, .. })) =
        spec.key_settings.tenant().zip(description.access.as_ref())
        && !search_path.iter().any(|schema| schema == tenant)
    {
        return Err(Error::Config(format!("the role {role} may not use that schema: GRANT USAGE on it")));
    }
    let is_filtered = |(_, usage): &(&String, &Usage)| usage.policies.values().any(Option::is_some);
    match description.relations.iter().find(is_filtered) {
        Some((table, _)) if spec.ttl_only || spec.may_serve_stale => Err(Error::Config(format!(
            "{table} is under row security, and freshness = \"ttl\", stale_if_error and soft_timeout would delay a \
             loss of access: remove that setting"
        ))),
        _ => Ok(()),
    }
}

/// The version in the values that a probe gave for one key. No row, or several, is unknown.
pub(crate) fn probed_version(values: &[Value]) -> Option<Version> {
    if let [value] = values { json::version(value) } else { None }
}

fn result_column(setting: &str, name: &str, description: &Description) -> Result<String> {
    let names = || description.columns.iter().map(|column| column.name().to_owned());
    let bare = name.trim_matches('"');
    if names().filter(|it| it == bare).count() > 1 {
        return Err(Error::Config(format!(
            "{setting} {name:?} is the name of two result columns: rename one with AS"
        )));
    }
    let found = names().find(|it| it == bare).or_else(|| names().find(|it| it.eq_ignore_ascii_case(bare)));
    found.ok_or_else(|| {
        let hint = suggest(name, names(), "add it to the SELECT");
        Error::Config(format!("{setting} {name:?} is not a column of the query's result{hint}"))
    })
}
