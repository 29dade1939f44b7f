//! Holds a whole configuration against the database: for `check` to print, and for `install` to act on.

use std::collections::BTreeSet;

use freshline_core::backend::QuerySpec;
use freshline_core::{Error, Fault, Result, Section, StatementsConfig, Template};
use getset::Getters;
use serde::Serialize;

use super::needs::Needs;
use crate::catalog::{Dialect, Schema, Selected, Selection, Subscriber, Watches, watch};
use crate::query::{Plan, Planning, Read, Tracker, tenant_schemas};
use crate::settings::{Computed, Requirements};

/// What [`Database::check`](crate::Database::check) found.
#[derive(Debug, Clone, Default)]
pub struct Check {
    /// The query caches and then the computed ones, in the order given.
    pub caches: Vec<CacheReport>,
    /// The tables that `[statements]` names, by name.
    pub statements: Vec<StatementTable>,
    /// What must be fixed in the installation, the watches or the subscribers.
    pub problems: Vec<Fault>,
    /// The problems that installing would not cure, those of the caches too.
    pub mistakes: Vec<Fault>,
    /// What works, but may surprise.
    pub warnings: Vec<String>,
}

impl Check {
    /// Whether there is no problem, here or in any cache.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty() && self.caches.iter().all(|cache| cache.problems.is_empty())
    }
}

/// What the database says of one cache.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CacheReport {
    /// Its name.
    pub cache: String,
    /// What its entries depend on.
    pub dependencies: Vec<DependencyReport>,
    /// The type of each part of the key. Empty for a computed cache.
    pub parameters: Vec<String>,
    /// Where its version comes from and what that does, if it has one.
    pub version: Option<String>,
    /// Whether a probe proves its entries, and not the log.
    pub probed: bool,
    /// What must be fixed, each with the cause and the fix.
    pub problems: Vec<String>,
    /// What works, but may surprise.
    pub warnings: Vec<String>,
}

/// One table that `[statements]` names.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct StatementTable {
    /// As in tags.
    pub table: String,
    /// The columns by which its trigger names rows. An entry that finds rows by any other depends on the whole table.
    pub by: Vec<String>,
    /// Why statements that read it are not cached, if they are not.
    pub left_out: Option<String>,
}

/// One dependency of a cache.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DependencyReport {
    /// `notes.id=$1`, or `notes`.
    pub template: Template,
    /// The other columns of a joint tag. A change only counts if its row matches these too.
    pub together_with: Vec<Template>,
    /// Why it is a whole table, if it is.
    pub whole_table: Option<String>,
    /// The columns whose updates invalidate entries. `None` is all of them.
    pub columns: Option<Vec<String>>,
}

/// One service's requirements, planned against the database as it is now.
#[derive(Getters)]
pub(crate) struct Assessment {
    check: Check,
    needs: Needs,
    /// For each query cache, what was planned: its own query, or one for each tenant.
    #[getset(get = "pub(crate)")]
    planned: Vec<Vec<QuerySpec>>,
    /// What the caches that a CDN holds depend on.
    downstream: Vec<Template>,
    has_log: bool,
}

/// What to say of one cache, and what the triggers must log for it.
#[derive(Default)]
struct CacheNeeds {
    report: CacheReport,
    watches: Watches,
    /// What the tenants depend on that the report leaves out.
    further_templates: Vec<Template>,
}

impl CacheReport {
    fn templates(&self) -> impl Iterator<Item = Template> {
        self.dependencies.iter().map(|dependency| dependency.template.clone())
    }
}

impl CacheNeeds {
    /// The needs of all a cache's tenants, of which the first stands for all in the report. A cache that has no
    /// tenants counts as one.
    fn of_tenants(each: Vec<Self>) -> Self {
        let all = each.into_iter().reduce(|mut all, Self { report, watches, .. }| {
            all.further_templates.extend(report.templates());
            watches.into_iter().for_each(|(table, watch)| all.watches.entry(table).or_default().add(&watch));
            all
        });
        all.unwrap_or_else(|| {
            let warnings =
                vec!["no schema with a table fits its schemas yet, so the query was not checked".into()];
            Self { report: CacheReport { warnings, ..CacheReport::default() }, ..Self::default() }
        })
    }
}

/// For each query, itself or a copy for each of its tenants.
async fn for_each_tenant(queries: &[QuerySpec], tracker: &Tracker) -> Result<Vec<Vec<QuerySpec>>> {
    let has_tenants = queries.iter().any(|spec| spec.key_settings.tenants().is_some());
    let schema = if has_tenants { Some(tracker.read_schema().await?) } else { None };
    let copies = |spec: &QuerySpec| match spec.key_settings.tenants().zip(schema.as_ref()) {
        Some((tenants, schema)) if tracker.dialect() == Dialect::Postgres => {
            tenant_schemas(tenants, schema).iter().map(|name| spec.for_tenant(name)).collect()
        }
        _ => vec![spec.clone()],
    };
    Ok(queries.iter().map(copies).collect())
}

/// Says in an error which tenant it is about, if any.
fn in_tenant(spec: &QuerySpec, error: Error) -> Error {
    match spec.key_settings.tenant() {
        Some(schema) => error.at(format_args!("schema {schema}")),
        None => error,
    }
}

impl Assessment {
    pub(crate) async fn new(requirements: &Requirements, tracker: &Tracker) -> Result<Self> {
        let planned = for_each_tenant(&requirements.queries, tracker).await?;
        let Planning { schema, queries } = tracker.plan_all(&planned.concat()).await?;
        let Requirements { lease, prune, .. } = *requirements;
        let namespace = requirements.namespace.clone();
        let needs = Needs { namespace, lease, prune, watches: Watches::new(), subscribers: Vec::new() };
        let (check, downstream, has_log) = (Check::default(), Vec::new(), tracker.has_log());
        let mut assessment = Self { check, needs, planned: Vec::new(), downstream, has_log };
        let mut queries = queries.into_iter();
        for (spec, copies) in requirements.queries.iter().zip(&planned) {
            let each = copies.iter().zip(queries.by_ref()).map(|(copy, query)| {
                let needs = query.map(|query| report_query(&query.last_plan()));
                needs.map_err(|error| in_tenant(copy, error))
            });
            let needs = each.collect::<Result<_>>().map(CacheNeeds::of_tenants);
            assessment.add_cache(&spec.cache, needs, requirements, &schema);
        }
        assessment.planned = planned;
        for cache in &requirements.computed {
            let needs = assessment.report_computed(cache, &schema);
            assessment.add_cache(&cache.cache, needs, requirements, &schema);
        }
        assessment.add_rest(requirements, &schema);
        Ok(assessment)
    }

    pub(crate) fn into_check(self) -> Check {
        self.check
    }

    /// What to install. It is an error if the configuration has a mistake.
    pub(crate) fn needs(self) -> Result<Needs> {
        let mistakes: Vec<_> = self.check.mistakes.iter().map(Fault::to_string).collect();
        if mistakes.is_empty() { Ok(self.needs) } else { Err(Error::Config(mistakes.join("\n"))) }
    }

    fn add_cache(
        &mut self,
        cache: &str,
        planned: Result<CacheNeeds>,
        requirements: &Requirements,
        schema: &Schema,
    ) {
        let CacheNeeds { mut report, watches, further_templates } = planned.unwrap_or_else(|error| {
            let mistake = Error::Config(format!("cache {cache:?}: {error}"));
            self.check.mistakes.push(Section::Cache(cache.to_owned()).fault(mistake));
            let report = CacheReport { problems: vec![error.to_string()], ..CacheReport::default() };
            CacheNeeds { report, ..CacheNeeds::default() }
        });
        report.cache = cache.to_owned();
        if requirements.downstream.contains(&report.cache) {
            self.downstream.extend(report.templates().chain(further_templates));
        }
        report.problems.extend(self.need(&watches, schema));
        let relations = watches.keys().filter_map(|table| schema.catalog.relations.get(table));
        report.warnings.extend(relations.flat_map(|relation| relation.warnings.iter().cloned()));
        self.check.caches.push(report);
    }

    /// Takes in the `[watch]` sections, the subscribers and the lease.
    fn add_rest(&mut self, requirements: &Requirements, schema: &Schema) {
        let watch::Sections { mut watches, mut mistakes } =
            watch::sections(&requirements.watches, &schema.catalog);
        if let Some(config) = &requirements.statements {
            let found = self.add_statements(config, schema, &mut watches);
            mistakes.extend(found.unwrap_or_else(|error| vec![error.to_string()]).into_iter().map(fault));
        }
        for subscription in &requirements.subscriptions {
            match Subscriber::new(subscription, &schema.catalog, &mut watches) {
                Ok(mut subscriber) => {
                    subscriber.cover(&self.downstream, &self.needs.watches, &schema.catalog);
                    self.needs.subscribers.push(subscriber);
                }
                Err(error) => {
                    let name = &subscription.name;
                    let mistake = Error::Config(format!("subscriber {name:?}: {error}"));
                    mistakes.push(Section::Subscriber(name.clone()).fault(mistake));
                }
            }
        }
        if self.has_log {
            self.check.problems = self.need(&watches, schema).into_iter().map(fault).collect();
            match schema.lease {
                None => self
                    .check
                    .problems
                    .push(fault("the change log is not installed: run `freshline install`")),
                Some(stored) if stored != requirements.lease => self.check.warnings.push(format!(
                    "nodes use the stored lease of {stored:?}, not {:?}: `freshline install` shortens it, \
                     and `freshline install --prune` also lengthens it",
                    requirements.lease
                )),
                Some(_) => {}
            }
        } else if !requirements.watches.is_empty() || !requirements.subscriptions.is_empty() {
            mistakes.push(fault("watches and subscribers need the change log: remove them, or log = false"));
        }
        self.check.problems.extend(mistakes.iter().cloned());
        self.check.mistakes.extend(mistakes);
    }

    /// Adds the usual watch of each table that `[statements]` names, unless a `[watch]` section has given it another.
    /// It returns the section's mistakes.
    fn add_statements(
        &mut self,
        config: &StatementsConfig,
        schema: &Schema,
        watches: &mut Watches,
    ) -> Result<Vec<String>> {
        let Selected { watches: usual, left_out, mistakes } =
            Selection::new(config, &schema.catalog)?.select();
        let watched = usual.into_iter().map(|(table, usual)| {
            let by = watches.entry(table.clone()).or_insert(usual).by.iter().cloned().collect();
            StatementTable { table, by, left_out: None }
        });
        let others = left_out.into_iter().map(|(table, why)| StatementTable {
            table,
            by: Vec::new(),
            left_out: Some(why),
        });
        self.check.statements = watched.chain(others).collect();
        self.check.statements.sort_by(|one, other| one.table.cmp(&other.table));
        Ok(mistakes)
    }

    fn report_computed(&self, cache: &Computed, schema: &Schema) -> Result<CacheNeeds> {
        let (catalog, mut watches, mut seen) = (&schema.catalog, Watches::new(), BTreeSet::new());
        if self.has_log {
            watch::add_computed(cache, catalog, &mut watches)?;
        }
        let mut report = CacheReport::default();
        for template in cache.depends_on.iter().filter(|template| seen.insert(template.to_string())) {
            let tag = template.tag();
            let whole_table = match tag.column_and_value() {
                _ if tag.is_own() || !self.has_log => None,
                None => Some("depends_on names no column".into()),
                Some((name, value)) => {
                    let (_, relation) = catalog.find_written(tag.table_name())?;
                    let column = catalog.find_column(relation, name)?;
                    if let (None, Err(wanted)) = (template.parameter(), column.spelling.parse(value)) {
                        return Err(Error::Config(format!("the value in `{template}` must be {wanted}")));
                    }
                    (!column.can_tag()).then(|| column.why_untagged())
                }
            };
            report.dependencies.push(DependencyReport {
                template: template.clone(),
                together_with: Vec::new(),
                whole_table,
                columns: Some(template.columns().to_vec()).filter(|columns| !columns.is_empty()),
            });
        }
        report.version =
            cache.version_column.as_ref().map(|column| format!("column {column}, from the loader"));
        Ok(CacheNeeds { report, watches, ..CacheNeeds::default() })
    }

    /// Adds watches to the needs, and says which of them are not installed.
    fn need(&mut self, watches: &Watches, schema: &Schema) -> Vec<String> {
        for (table, watch) in watches {
            self.needs.watches.entry(table.clone()).or_default().add(watch);
        }
        watches.iter().filter_map(|(table, watch)| schema.gap(table, watch)).collect()
    }
}

/// A fault that belongs to no one section.
fn fault(text: impl Into<String>) -> Fault {
    Error::Config(text.into()).into()
}

fn report_query(plan: &Plan) -> CacheNeeds {
    let dependencies = plan.reads.iter().flat_map(Read::lines).map(|mut line| DependencyReport {
        template: line.templates.remove(0),
        together_with: line.templates,
        whole_table: line.whole_table,
        columns: line.columns.names().map(|names| names.iter().cloned().collect()),
    });
    let is_versioned = plan.watches.values().any(|watch| watch.version.is_some());
    let version = match (&plan.probe, &plan.version_column) {
        (Some(probe), _) if probe.separate => Some("version_query, which is probed".into()),
        (Some(_), Some(column)) => Some(format!("column {column}, which is probed")),
        (_, Some(column)) if is_versioned => {
            Some(format!("column {column}, which spares entries that hold it"))
        }
        (_, Some(column)) => Some(format!("column {column}, which is only reported")),
        (_, None) => None,
    };
    let mut warnings = plan.warnings.clone();
    if plan.version_column.is_some() && !is_versioned && !plan.watches.is_empty() {
        warnings.push(
            "version_column spares no entry here: that takes one row of one table, selected by a unique \
             column, with the table's own integer version"
                .into(),
        );
    }
    let report = CacheReport {
        dependencies: dependencies.collect(),
        parameters: plan.parameters.iter().map(|parameter| parameter.type_name.clone()).collect(),
        version,
        probed: plan.probe.is_some(),
        warnings,
        ..CacheReport::default()
    };
    CacheNeeds { report, watches: plan.watches.clone(), ..CacheNeeds::default() }
}
