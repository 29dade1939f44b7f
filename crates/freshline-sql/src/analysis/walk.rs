//! Walks a query's structure: its CTEs, its SELECTs and what stands in their FROM.

use std::collections::{BTreeMap, BTreeSet};

use freshline_core::Error;
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, LimitClause, ObjectName, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins,
};

use super::scope::{Scope, Source};
use super::{Term, guard};
use crate::Dialect;
use crate::catalog::{Catalog, Kind, Relation};
use crate::description::{ColumnSet, Parameter};
use crate::spelling::Spelling;

/// Our own reading of a query.
#[derive(Default)]
pub(super) struct Reading<'a> {
    pub(super) mentions: Vec<Mention<'a>>,
    /// By the index of a parameter, the type of what it is compared with.
    pub(super) inferred: BTreeMap<usize, Parameter>,
    /// What lets the query give a row although no row matched.
    pub(super) answers_anyone: Option<&'static str>,
    /// The first name that the catalog lacks.
    pub(super) unknown: Option<UnknownName>,
}

/// One place where a query names a table.
pub(super) struct Mention<'a> {
    pub(super) table: &'a str,
    pub(super) relation: &'a Relation,
    /// Every column that the query could mean.
    pub(super) columns: ColumnSet,
    /// The terms that all its rows must meet.
    pub(super) terms: Vec<Term<'a>>,
}

/// A table or column that does not seem to exist.
pub(super) struct UnknownName {
    pub(super) name: String,
    /// It suggests the nearest name.
    pub(super) error: Error,
}

/// The query has syntax that the walk does not know, so nothing that it found can be relied on.
pub(super) struct Unreadable;

pub(super) type Result<T> = std::result::Result<T, Unreadable>;

/// Reads a query. `aggregates` has the names of the aggregate functions that it calls.
pub(super) fn read<'a>(
    query: &Query,
    catalog: &'a Catalog,
    aggregates: &BTreeSet<String>,
) -> Result<Reading<'a>> {
    let (found, scopes, aliases, ctes) = Default::default();
    let aggregates = aggregates.clone();
    let mut walker = Walker { catalog, aggregates, found, scopes, aliases, in_expressions: 0, ctes };
    walker.query(query).map(|()| walker.found)
}

pub(super) struct Walker<'a> {
    pub(super) catalog: &'a Catalog,
    aggregates: BTreeSet<String>,
    pub(super) found: Reading<'a>,
    /// The FROM of each enclosing SELECT, the innermost last.
    pub(super) scopes: Vec<Scope<'a>>,
    /// Every name that AS has given to a column.
    pub(super) aliases: BTreeSet<String>,
    /// How many expressions other than EXISTS enclose this query. At none, its rows can become the result's.
    pub(super) in_expressions: usize,
    ctes: Vec<String>,
}

impl<'a> Walker<'a> {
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
                    let first = self.found.mentions.len();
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
                    self.whole_relation(&parts.cloned().collect::<Vec<_>>().into());
                }
                _ => return Err(Unreadable),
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
        self.answers_anyone(guard::answers_anyone(select, query, !self.ctes.is_empty(), &self.aggregates));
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
                return Err(Unreadable);
            };
            match on {
                JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                    for name in names {
                        self.merge_column(&self.parts(name).concat());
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
            TableFactor::Table { name, alias, args: None, .. } => (self.relation(name), alias),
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
            _ => return Err(Unreadable),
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
        self.answers_anyone(guard::has_parameter(arguments).then_some("a parameter in a function in FROM"));
        self.expressions(arguments)?;
        Ok(Source { name, ..Source::default() })
    }

    /// Notes a relation that is read outside any FROM.
    pub(super) fn whole_relation(&mut self, name: &ObjectName) {
        let first = self.found.mentions.len();
        self.relation(name);
        self.read_all_since(first);
    }

    fn relation(&mut self, name: &ObjectName) -> Source<'a> {
        let (catalog, parts) = (self.catalog, self.parts(name));
        if let [name] = &parts[..]
            && self.ctes.iter().any(|cte| catalog.dialect.same(cte, name))
        {
            return Source { name: name.clone(), ..Source::default() };
        }
        let name = parts.last().cloned().unwrap_or_default();
        let (table, relation) = match catalog.find(&parts) {
            Ok(found) => found,
            Err(error) => {
                self.found.unknown.get_or_insert(UnknownName { name: name.clone(), error });
                return Source { name, ..Source::default() };
            }
        };
        let mut source = Source { name, relation: Some(relation), ..Source::default() };
        if relation.kind != Kind::View {
            source.mention = Some(self.found.mentions.len());
            let (columns, terms) = Default::default();
            self.found.mentions.push(Mention { table, relation, columns, terms });
        }
        source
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
