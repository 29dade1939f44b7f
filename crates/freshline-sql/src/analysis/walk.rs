//! Walks a query's structure: its CTEs, its SELECTs and what stands in their FROM.

use std::collections::BTreeSet;

use freshline_core::{Error, Result};
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, LimitClause, ObjectName, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins,
};

use super::scope::{Scope, Source};
use super::{Analysis, Occurrence, purity, shape};
use crate::Dialect;
use crate::catalog::{Catalog, Kind};
use crate::spelling::Spelling;
use crate::statement::parse_view;
use crate::watch::obstacle;

/// How deeply views may be built on views.
const VIEW_NESTING: usize = 32;

pub(super) struct Walker<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) followed: bool,
    pub(super) found: Analysis<'a>,
    /// The parameters seen so far.
    pub(super) used: BTreeSet<usize>,
    /// The FROM of each enclosing SELECT, the innermost last.
    pub(super) scopes: Vec<Scope<'a>>,
    /// Every name that AS has given to a column.
    pub(super) aliases: BTreeSet<String>,
    /// How many expressions other than EXISTS enclose this query. At none, its rows can become the result's.
    pub(super) in_expressions: usize,
    ctes: Vec<String>,
    in_views: usize,
}

impl<'a> Walker<'a> {
    pub(super) fn new(catalog: &'a Catalog, followed: bool, parameters: usize) -> Self {
        let found = Analysis { inferred: vec![None; parameters], ..Analysis::default() };
        let (used, scopes, aliases, ctes) = Default::default();
        Self { catalog, followed, found, used, scopes, aliases, in_expressions: 0, ctes, in_views: 0 }
    }

    pub(super) fn query(&mut self, query: &Query) -> Result<()> {
        let (outer_ctes, outer_scopes) = (self.ctes.len(), self.scopes.len());
        if let Some(with) = &query.with {
            // A plain CTE on PostgreSQL sees only earlier ones, so its own name there is still the table's.
            let all_at_once = with.recursive || self.catalog.dialect == Dialect::Sqlite;
            let names: Vec<_> = with.cte_tables.iter().map(|cte| self.fold(&cte.alias.name)).collect();
            if all_at_once {
                self.ctes.extend(names.iter().cloned());
            }
            for (cte, name) in with.cte_tables.iter().zip(names) {
                self.define_columns(&cte.alias);
                self.query(&cte.query)?;
                self.ctes.push(name);
            }
        }
        // ORDER BY may name columns of the body's tables, so their scopes are gathered for it.
        let (mut bodies, mut ordered) = (vec![&*query.body], Scope::default());
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::Select(select) => ordered.sources.extend(self.select(select, query)?.sources),
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**right, &**left]),
                SetExpr::Query(inner) => {
                    let first = self.found.occurrences.len();
                    self.query(inner)?;
                    if query.order_by.is_some() {
                        self.read_all_since(first);
                    }
                }
                SetExpr::Values(values) => {
                    self.answers_anyone(Some("VALUES"));
                    self.expressions(values)?;
                }
                SetExpr::Table(table) => {
                    let parts = table.schema_name.iter().chain(&table.table_name);
                    self.whole_relation(&parts.cloned().collect::<Vec<_>>().into())?;
                }
                _ => return Err(unsupported(body)),
            }
        }
        self.scopes.push(ordered);
        let counts = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                [limit.as_ref(), offset.as_ref().map(|offset| &offset.value)]
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => [Some(offset), Some(limit)],
            None => [None, None],
        };
        counts.into_iter().flatten().for_each(|count| self.infer(count, "INTEGER", Spelling::Integer(64)));
        self.expressions(&query.order_by)?;
        self.expressions(&query.limit_clause)?;
        self.expressions(&query.fetch)?;
        self.scopes.truncate(outer_scopes);
        self.ctes.truncate(outer_ctes);
        Ok(())
    }

    fn select(&mut self, select: &Select, query: &Query) -> Result<Scope<'a>> {
        self.scopes.push(Scope::default());
        for from in &select.from {
            self.joins(from)?;
        }
        let mut terms: Vec<_> = select.selection.iter().collect();
        while let Some(term) = terms.pop() {
            match term {
                Expr::Nested(inner) => terms.push(inner),
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => terms.extend([&**right, &**left]),
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    self.term(left, right);
                    self.term(right, left);
                }
                _ => {}
            }
        }
        for item in &select.projection {
            match item {
                SelectItem::Wildcard(_) => self.read_from_list(),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    self.read_row(name);
                }
                SelectItem::ExprWithAlias { alias, .. } => drop(self.aliases.insert(self.fold(alias))),
                _ => {}
            }
        }
        self.answers_anyone(shape::answers_anyone(select, query, !self.ctes.is_empty(), self.catalog));
        self.expressions(select)?;
        Ok(self.scopes.pop().unwrap_or_default())
    }

    fn joins(&mut self, from: &TableWithJoins) -> Result<()> {
        use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
        self.factor(&from.relation)?;
        for join in &from.joins {
            self.factor(&join.relation)?;
            let (Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
            | FullOuter(on) | CrossJoin(on)) = &join.join_operator
            else {
                return Err(unsupported(join));
            };
            if self.followed && !matches!(on, JoinConstraint::On(_) | JoinConstraint::None) {
                purity::check_operators(self.catalog, "=")?;
            }
            match on {
                JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                    for name in names {
                        self.merge_column(&self.parts(name).concat())?;
                    }
                }
                JoinConstraint::Natural => self.blur_from_list(0),
                JoinConstraint::On(_) | JoinConstraint::None => {}
            }
        }
        Ok(())
    }

    fn factor(&mut self, factor: &TableFactor) -> Result<()> {
        let first = self.scopes.last().map_or(0, |scope| scope.sources.len());
        let (mut source, alias) = match factor {
            TableFactor::Table { sample: Some(_), .. } if self.followed => {
                return Err(purity::changing("TABLESAMPLE"));
            }
            TableFactor::Table { name, alias, args: None, .. } => (self.relation(name)?, alias),
            TableFactor::Table { name, alias, args: Some(args), .. } => {
                (self.table_function(name, &args.args)?, alias)
            }
            TableFactor::Function { name, alias, args, .. } => (self.table_function(name, args)?, alias),
            TableFactor::UNNEST { alias, array_exprs, .. } => {
                (self.table_function(&vec![Ident::new("unnest")].into(), array_exprs)?, alias)
            }
            TableFactor::Derived { subquery, alias, .. } => {
                self.query(subquery)?;
                (Source::default(), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                self.joins(table_with_joins)?;
                (Source::default(), alias)
            }
            _ => return Err(unsupported(factor)),
        };
        if let Some(alias) = alias {
            source.name = self.fold(&alias.name);
            self.define_columns(alias);
        }
        if let Some(scope) = self.scopes.last_mut() {
            scope.sources.push(source);
        }
        // Under new column names, or a join's new name, a name no longer says which column is meant.
        let is_join = matches!(factor, TableFactor::NestedJoin { .. });
        if alias.as_ref().is_some_and(|alias| is_join || !alias.columns.is_empty()) {
            self.blur_from_list(first);
        }
        Ok(())
    }

    pub(super) fn table_function(
        &mut self,
        name: &ObjectName,
        arguments: &impl sqlparser::ast::Visit,
    ) -> Result<Source<'a>> {
        let name = self.parts(name).pop().unwrap_or_default();
        if self.followed {
            purity::check_table_function(self.catalog, &name)?;
        }
        self.found.functions.insert(name.clone());
        self.answers_anyone(shape::has_parameter(arguments).then_some("a parameter in a function in FROM"));
        self.expressions(arguments)?;
        Ok(Source { name, ..Source::default() })
    }

    /// Notes a relation that is read outside any FROM.
    pub(super) fn whole_relation(&mut self, name: &ObjectName) -> Result<()> {
        let first = self.found.occurrences.len();
        self.relation(name)?;
        self.read_all_since(first);
        Ok(())
    }

    fn relation(&mut self, name: &ObjectName) -> Result<Source<'a>> {
        let (catalog, parts) = (self.catalog, self.parts(name));
        if let [name] = &parts[..]
            && self.ctes.iter().any(|cte| catalog.dialect.same(cte, name))
        {
            return Ok(Source { name: name.clone(), ..Source::default() });
        }
        let (table, relation) = catalog.find(&parts)?;
        if catalog.family(relation).iter().any(|member| member.row_security) {
            return Err(Error::Config(format!(
                "{table} is under row security, so its rows depend on who asks: load them in a hand-written \
                 cache, with the viewer in the key"
            )));
        }
        let mut source =
            Source { name: relation.name.clone(), relation: Some(relation), ..Source::default() };
        if let Kind::View(definition) = &relation.kind {
            // A view has no parameters, so one expansion stands for all its mentions.
            if self.found.views.insert(table) {
                self.view(definition).map_err(|error| error.at(format_args!("view {table}")))?;
            } else {
                self.answers_anyone(Some("a view that is read twice"));
            }
            return Ok(source);
        }
        if let Some(cause) = obstacle(catalog, relation).filter(|_| self.followed) {
            return Err(Error::Config(format!("{cause}: read other tables, or set freshness = \"ttl\"")));
        }
        source.occurrence = Some(self.found.occurrences.len());
        let (columns, terms) = (Some(BTreeSet::new()), Vec::new());
        self.found.occurrences.push(Occurrence { table, relation, columns, terms });
        Ok(source)
    }

    fn view(&mut self, definition: &str) -> Result<()> {
        if self.in_views == VIEW_NESTING {
            return Err(Error::Config(format!("views are nested more than {VIEW_NESTING} deep")));
        }
        let query = parse_view(self.catalog.dialect, definition)?;
        let outer = (std::mem::take(&mut self.scopes), std::mem::take(&mut self.ctes));
        self.in_views += 1;
        self.query(&query)?;
        self.in_views -= 1;
        (self.scopes, self.ctes) = outer;
        Ok(())
    }

    fn answers_anyone(&mut self, cause: Option<&'static str>) {
        if self.in_expressions == 0 {
            self.found.answers_anyone = self.found.answers_anyone.or(cause);
        }
    }

    fn define_columns(&mut self, alias: &TableAlias) {
        let dialect = self.catalog.dialect;
        self.aliases.extend(alias.columns.iter().map(|column| dialect.fold(&column.name)));
    }

    pub(super) fn fold(&self, ident: &Ident) -> String {
        self.catalog.dialect.fold(ident)
    }

    pub(super) fn parts(&self, name: &ObjectName) -> Vec<String> {
        name.0.iter().filter_map(|part| part.as_ident()).map(|ident| self.fold(ident)).collect()
    }
}

fn unsupported(part: &impl ToString) -> Error {
    let start: String = part.to_string().trim().chars().take(60).collect();
    Error::Config(format!("Freshline cannot tell what `{start}` reads: write that part with plain joins"))
}
