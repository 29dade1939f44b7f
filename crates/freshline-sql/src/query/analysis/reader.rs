//! Walks a query's syntax tree, through its views, policies and functions, and notes what it finds in a [`Reading`].
//!
//! Only the recursive descent is here. The rules that it applies on the way are in the modules that it imports.

use std::ops::Range;
use std::ptr;

use freshline_core::Error;
use sqlparser::ast::{
    AccessExpr, Distinct, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident,
    InTarget, JoinConstraint, LimitClause, ObjectName, OrderBy, OrderByKind, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, TableWithJoins, Visit, VisitMut,
};

use super::ast::{self, JoinRule, function_name, identifiers, list_part};
use super::conditions::{Resolutions, Subquery};
use super::ctes::Ctes;
use super::expansion::{self, Caller, UNKNOWN_ARGUMENT};
use super::narrowing::Narrowing;
use super::parameter_types::ParameterTypes;
use super::reading::{Join, Mention, Origin, Outermost, Output, Place, Reading, Slot, Unreadable, Use};
use super::scope::{self, Columns, Item, NamedColumn, Reference, Scope};
use super::walk::{self, Asked, OwnStep};
use super::{grouping, guard, results, syntax};
use crate::catalog::{Catalog, Dialect, Kind, Spelling};
use crate::query::access::KeyRows;
use crate::query::description::Description;

/// The SELECTs of one query, once its views and CTEs are expanded at each use.
const SELECTS: usize = 500;
/// How deeply those may be nested.
const NESTING: usize = 40;

type Result<T> = std::result::Result<T, Unreadable>;

/// What reading a query gave.
pub(super) struct Findings<'a> {
    pub(super) reading: Reading<'a>,
    pub(super) inferred: ParameterTypes,
    /// What lets the query give a row although no row matched.
    pub(super) answers_anyone: Option<&'static str>,
    pub(super) unknown: Option<UnknownName>,
}

/// The first name that does not seem to exist.
pub(super) struct UnknownName {
    pub(super) name: String,
    /// It suggests the nearest name that does.
    pub(super) error: Error,
}

/// Reads a query, of which the database has said `description`.
pub(super) fn read<'a>(
    mut query: Box<Query>,
    description: &Description,
    catalog: &'a Catalog,
) -> Result<Findings<'a>> {
    let (reading, inferred) = Default::default();
    let mut reader = Reader {
        catalog,
        description,
        dialect: catalog.dialect,
        found: Findings { reading, inferred, answers_anyone: None, unknown: None },
        resolutions: Resolutions::default(),
        scopes: Vec::new(),
        ctes: Ctes::default(),
        outermost: Outermost::default(),
        place: Place::Deciding,
        selects: 0,
        nesting: Nesting::default(),
        caller: Caller::of_statement(description),
    };
    reader.expand(&mut query);
    let rows = reader.query(&query)?;
    let reading = &mut reader.found.reading;
    reading.has_unread_view |= description.has_hidden_reads;
    reading.mark_all(rows.columns.origins(), Use::Shows);
    reading.result.extend(results::outputs(&rows.columns));
    if rows.is_plain && matches!(*query.body, SetExpr::Select(_)) {
        reading.outermost = Some(reader.outermost);
    }
    Ok(reader.found)
}

/// What a query or one branch of it gives.
#[derive(Default)]
struct Rows<'a> {
    columns: Columns<'a>,
    /// Each row comes from one row of its FROM, or of the tables whose keys it is grouped by.
    is_plain: bool,
    /// It gives at most one row.
    is_single: bool,
    /// See [`Subquery::needs_rows`].
    needs_rows: bool,
}

/// Whether a chain of joins is that of the outermost SELECT, whose joins are recorded in [`Outermost`].
#[derive(Clone, Copy, PartialEq)]
enum Chain {
    Outermost,
    Inner,
}

/// What encloses the part that is being read.
#[derive(Default)]
struct Nesting {
    queries: usize,
    /// The views, policies and functions.
    views: usize,
    /// The expressions other than EXISTS. At none, the rows of a query can become the result's.
    expressions: usize,
}

struct Reader<'d, 'a> {
    catalog: &'a Catalog,
    description: &'d Description,
    dialect: Dialect,
    found: Findings<'a>,
    resolutions: Resolutions<'a>,
    /// The FROM of each enclosing SELECT, the innermost last.
    scopes: Vec<Scope<'a>>,
    ctes: Ctes,
    outermost: Outermost<'a>,
    place: Place,
    /// How many SELECTs have been begun.
    selects: usize,
    nesting: Nesting,
    caller: Caller,
}

// Queries and SELECTs.
impl<'a> Reader<'_, 'a> {
    fn query(&mut self, query: &Query) -> Result<Rows<'a>> {
        if self.nesting.queries == NESTING {
            return Err(Unreadable);
        }
        self.nesting.queries += 1;
        let outer_ctes = self.ctes.len();
        if let Some(with) = &query.with {
            self.ctes.define(with, self.scopes.len(), self.dialect);
        }
        let mut rows = match &*query.body {
            SetExpr::Select(select) => self.select(select, query, query.order_by.as_ref())?,
            // ORDER BY can name the tables inside parentheses, which are out of reach by now.
            SetExpr::Query(_) if query.order_by.is_some() => return Err(Unreadable),
            body => self.set_operation(body, query)?,
        };
        let (limit, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|it| &it.value))
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            None => (None, None),
        };
        limit
            .into_iter()
            .chain(offset)
            .for_each(|count| self.found.inferred.set(count, "INTEGER", Spelling::Integer(64)));
        self.decide_by(&query.limit_clause)?;
        self.decide_by(&query.fetch)?;
        if query.limit_clause.is_some() || query.fetch.is_some() {
            self.found.reading.hides_rows = true;
            results::block_conditions(&rows.columns, &mut self.found.reading);
            rows.is_single |= limit.is_some_and(|limit| limit.to_string() == "1");
        }
        self.nesting.queries -= 1;
        self.outermost.counts_rows |= self.nesting.queries == 0 && offset.is_some();
        self.ctes.truncate(outer_ctes);
        Ok(rows)
    }

    /// Reads a body that is not one SELECT.
    fn set_operation(&mut self, body: &SetExpr, query: &Query) -> Result<Rows<'a>> {
        // Only a SELECT that is the whole query may be taken for the outermost one.
        self.selects += 1;
        let (mut waiting, mut branches) = (vec![body], Vec::new());
        while let Some(body) = waiting.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => waiting.extend([&**right, &**left]),
                SetExpr::Select(select) => branches.push(self.select(select, query, None)?.columns),
                SetExpr::Query(inner) => branches.push(self.query(inner)?.columns),
                SetExpr::Values(values) => {
                    self.answers_anyone(Some("VALUES"));
                    self.decide_by(values)?;
                    branches.push(Columns { named: Vec::new(), is_open: true });
                }
                _ => return Err(Unreadable),
            }
        }
        Ok(Rows { columns: results::combine(&branches, &mut self.found.reading), ..Rows::default() })
    }

    /// `order` is the ORDER BY of `query` if that is this SELECT's own, and not a set operation's.
    fn select(&mut self, select: &Select, query: &Query, order: Option<&OrderBy>) -> Result<Rows<'a>> {
        let (id, outer_place) = (self.open_scope(Vec::new())?, self.place);
        for from in &select.from {
            // To SQLite a comma is a join like any other, so a later join's left side is all that came before.
            let first = if self.dialect == Dialect::Sqlite { 0 } else { self.scope().items.len() };
            self.joins(from, first, if id == 0 { Chain::Outermost } else { Chain::Inner })?;
        }
        let mut columns = Columns::default();
        for item in &select.projection {
            self.place = if id == 0 { Place::Output(self.found.reading.outputs.len()) } else { outer_place };
            self.projection(item, &mut columns)?;
        }
        self.place = outer_place;
        self.scope_mut().results = columns.named.clone();
        if let Some(condition) = &select.selection {
            self.decide_by(condition)?;
            let range = 0..self.scope().items.len();
            self.narrowing().restrict(condition, range);
            self.narrowing().tighten_left_joins(condition);
        }
        let keyed = if id == 0 {
            grouping::keyed_items(select, self.scope(), &self.found.reading, self.dialect)
        } else {
            Vec::new()
        };
        let grouped_by = self.grouping(select, &columns, &keyed)?;
        self.decide_by(&select.named_window)?;
        let order = order.map(|order| &order.kind);
        let distinct_on = if let Some(Distinct::On(list)) = &select.distinct { &list[..] } else { &[] };
        match order {
            Some(OrderByKind::Expressions(list)) => {
                list.iter().try_for_each(|it| self.sort_by(&it.expr, &columns))?
            }
            Some(OrderByKind::All(_)) => return Err(Unreadable),
            None => {}
        }
        distinct_on.iter().try_for_each(|it| self.sort_by(it, &columns))?;
        self.answers_anyone(guard::answers_anyone(select, query, &self.ctes, &self.description.aggregates));
        let is_optional = id == 0 && guard::shows_only_optional_rows(select, self.scope(), self.dialect);
        self.answers_anyone(is_optional.then_some("only columns from an outer join or a subquery"));

        let scope = self.scopes.pop().unwrap_or_default();
        let is_distinct = matches!(select.distinct, Some(Distinct::Distinct | Distinct::On(_)));
        let is_merged = is_distinct || (scope.is_aggregated && keyed.is_empty());
        let is_plain = !(is_merged || scope.has_window || scope.has_set_function);
        let reading = &mut self.found.reading;
        if !is_plain {
            reading.mark_all(columns.origins(), Use::Decides);
        }
        if !scope.has_window && distinct_on.is_empty() {
            results::pass_conditions(&columns, scope.is_aggregated.then_some(&grouped_by[..]), reading);
        }
        if id == 0 {
            let items = (0..scope.items.len()).filter(|item| keyed.is_empty() || keyed.contains(item));
            let all = items.flat_map(|item| scope.row(item));
            self.outermost.counts_rows |= !keyed.is_empty()
                && !grouping::is_picked_by_keyed(select, order, &scope, &keyed, self.dialect);
            self.outermost.columns = all.filter_map(|it| Some((it.as_outermost()?, it.origin))).collect();
        }
        let is_total = scope.is_aggregated
            && matches!(&select.group_by, GroupByExpr::Expressions(by, _) if by.is_empty());
        let needs_rows = !scope.is_aggregated || !grouped_by.is_empty();
        Ok(Rows { columns, is_plain, is_single: is_total && !scope.has_set_function, needs_rows })
    }

    fn projection(&mut self, item: &SelectItem, columns: &mut Columns<'a>) -> Result<()> {
        let (expr, name) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, identifiers(expr).and_then(|parts| parts.last())),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::Wildcard(_) => return self.wildcard(None, columns),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _) => {
                return self.wildcard(self.parts(table).pop(), columns);
            }
            _ => return Err(Unreadable),
        };
        // The output is made first, since its index is the place of the subqueries in it.
        let index = self.found.reading.outputs.len();
        self.found.reading.outputs.push(Output::default());
        let reads = self.expressions(expr)?;
        let copies = Vec::from_iter(results::copied(expr, self.scope(), &self.resolutions, self.dialect));
        self.found.reading.outputs[index] = Output { copies, reads, ..Output::default() };
        let column =
            NamedColumn { name: name.map(|name| self.dialect.fold(name)), origin: Origin::Output(index) };
        columns.named.push(column);
        Ok(())
    }

    /// Expands `*`, or `table.*`.
    fn wildcard(&mut self, table: Option<String>, columns: &mut Columns<'a>) -> Result<()> {
        let (dialect, scope) = (self.dialect, self.scopes.last().ok_or(Unreadable)?);
        let is_meant = |item: &Item<'a>| table.as_ref().is_none_or(|table| dialect.same(&item.name, table));
        if !scope.items.iter().any(is_meant) {
            return Err(Unreadable);
        }
        for (index, item) in scope.items.iter().enumerate().filter(|(_, item)| is_meant(item)) {
            columns.is_open |= item.columns.is_open;
            let is_merged =
                |name: &String| table.is_none() && item.merged.iter().any(|it| dialect.same(it, name));
            for column in item.columns.named.iter().filter(|it| !it.name.as_ref().is_some_and(is_merged)) {
                let output = self.found.reading.add_copy(column.origin);
                self.outermost.references.extend((scope.id == 0).then_some((Place::Output(output), index)));
                columns.named.push(NamedColumn { name: column.name.clone(), origin: Origin::Output(output) });
            }
        }
        Ok(())
    }

    /// Reads GROUP BY and HAVING, and gives the plain columns by which every group is grouped.
    /// `keyed` are the items whose primary keys are among those.
    fn grouping(
        &mut self,
        select: &Select,
        columns: &Columns<'a>,
        keyed: &[usize],
    ) -> Result<Vec<Origin<'a>>> {
        let GroupByExpr::Expressions(list, modifiers) = &select.group_by else { return Err(Unreadable) };
        self.scope_mut().is_aggregated |= !list.is_empty() || select.having.is_some();
        self.found.reading.hides_rows |= select.having.is_some();
        self.decide_by(&select.having)?;
        for expr in list {
            match grouping::column(expr, self.scope(), self.dialect) {
                // Beside its table's key, a column splits no group.
                Some(it) if keyed.contains(&it.item) && !grouping::is_in_key(&it, &self.found.reading) => {
                    self.expressions(expr)?;
                }
                _ => self.sort_by(expr, columns)?,
            }
        }
        Ok(if modifiers.is_empty() { grouping::plain_columns(list, &self.resolutions) } else { Vec::new() })
    }

    /// Reads an item of ORDER BY, GROUP BY or DISTINCT ON, which may give a result column by its number.
    fn sort_by(&mut self, expr: &Expr, columns: &Columns<'a>) -> Result<()> {
        self.found.reading.mark_all(results::numbered(expr, columns), Use::Decides);
        self.decide_by(expr)
    }

    fn answers_anyone(&mut self, cause: Option<&'static str>) {
        // A view has no parameters, so its rows are like a table's.
        if self.nesting.expressions + self.nesting.views == 0 {
            self.found.answers_anyone = self.found.answers_anyone.or(cause);
        }
    }

    fn scope(&self) -> &Scope<'a> {
        self.scopes.last().expect("a SELECT is being read")
    }

    fn scope_mut(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a SELECT is being read")
    }

    fn narrowing(&mut self) -> Narrowing<'_, 'a> {
        let scope = self.scopes.last_mut().expect("a SELECT is being read");
        Narrowing::new(&mut self.found.reading, scope, &self.resolutions, self.dialect)
    }

    fn parts(&self, name: &ObjectName) -> Vec<String> {
        name.0.iter().filter_map(|part| part.as_ident()).map(|ident| self.dialect.fold(ident)).collect()
    }
}

// FROM.
impl<'a> Reader<'_, 'a> {
    /// Reads a chain of joins whose left side begins at the item `first`.
    fn joins(&mut self, from: &TableWithJoins, first: usize, chain: Chain) -> Result<()> {
        let outer_place = self.place;
        self.factor(&from.relation, chain)?;
        for join in &from.joins {
            let JoinRule { keeps_left, keeps_right, constraint } = ast::join_rule(join).ok_or(Unreadable)?;
            self.place =
                if chain == Chain::Outermost { Place::Join(self.outermost.joins.len()) } else { outer_place };
            let middle = self.scope().items.len();
            let is_single = self.factor(&join.relation, Chain::Inner)?;
            let (left, right) = (first..middle, middle..self.scope().items.len());
            // The rows of a side that is kept stay in the result whether or not they match.
            let ruled = if keeps_left { middle } else { first }..if keeps_right { middle } else { right.end };
            match constraint {
                JoinConstraint::On(condition) => {
                    self.scope_mut().is_partial = self.dialect == Dialect::Sqlite;
                    self.decide_by(condition)?;
                    self.scope_mut().is_partial = false;
                    if keeps_left && !keeps_right && right.len() == 1 {
                        self.narrowing().note_left_join(condition, left);
                    }
                    self.narrowing().restrict(condition, ruled);
                }
                // The bare name of a compared column would mean a mix of both sides.
                JoinConstraint::Using(_) | JoinConstraint::Natural if keeps_right => return Err(Unreadable),
                JoinConstraint::Using(names) => {
                    let names = names.iter().map(|name| self.parts(name).concat()).collect();
                    self.using(names, [&left, &right], &ruled)?;
                }
                JoinConstraint::Natural => {
                    let names = self.scope().common_names(&left, &right, self.dialect)?;
                    self.using(names, [&left, &right], &ruled)?;
                }
                JoinConstraint::None => {}
                JoinConstraint::UsingAlias(..) => return Err(Unreadable),
            }
            let nullable =
                if keeps_right { first } else { middle }..if keeps_left { right.end } else { middle };
            self.scope_mut().items[nullable].iter_mut().for_each(|item| item.is_nullable = true);
            if chain == Chain::Outermost {
                let is_to_one =
                    is_single || self.scope().is_found_by_unique_column(&right, &self.found.reading);
                self.outermost.joins.iter_mut().for_each(|earlier| earlier.keeps_left_rows &= !keeps_right);
                self.outermost.joins.push(Join {
                    items: right,
                    keeps_left_rows: keeps_left && !keeps_right,
                    is_to_one,
                });
            }
        }
        self.place = outer_place;
        Ok(())
    }

    fn using(&mut self, names: Vec<String>, sides: [&Range<usize>; 2], ruled: &Range<usize>) -> Result<()> {
        for name in names {
            for column in self.narrowing().using(&name, sides, ruled.clone())? {
                self.note_reference(&column);
                self.found.reading.mark(column.origin, Use::Decides);
            }
        }
        Ok(())
    }

    /// Adds the items of one side of a join, and says whether that gives at most one row.
    fn factor(&mut self, factor: &TableFactor, chain: Chain) -> Result<bool> {
        let mut is_single = false;
        let (mut item, alias) = match factor {
            TableFactor::Table { name, alias, args: None, .. } => (self.relation(name)?, alias),
            TableFactor::Table { name, alias, args: Some(args), .. } => {
                (self.table_function(name, &args.args)?, alias)
            }
            TableFactor::Function { name, alias, args, .. } => (self.table_function(name, args)?, alias),
            TableFactor::UNNEST { alias, array_exprs, .. } => {
                let arguments: Vec<_> =
                    array_exprs.iter().map(|it| FunctionArg::Unnamed(it.clone().into())).collect();
                (self.table_function(&vec![Ident::new("unnest")].into(), &arguments)?, alias)
            }
            TableFactor::Derived { subquery, alias, lateral, .. } => {
                self.scope_mut().is_hidden = !lateral;
                let rows = self.query(subquery)?;
                self.scope_mut().is_hidden = false;
                is_single = rows.is_single;
                (Item { columns: rows.columns, ..Item::default() }, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                let first = self.scope().items.len();
                return self.joins(table_with_joins, first, chain).map(|()| false);
            }
            _ => return Err(Unreadable),
        };
        if let Some(alias) = alias {
            item.name = self.dialect.fold(&alias.name);
            item.columns.rename(alias, self.dialect);
        }
        self.scope_mut().items.push(item);
        Ok(is_single)
    }

    fn table_function(&mut self, name: &ObjectName, arguments: &Vec<FunctionArg>) -> Result<Item<'a>> {
        self.call(name, arguments)?;
        let name = self.parts(name).pop().unwrap_or_default();
        self.answers_anyone(ast::has_parameter(arguments).then_some("a parameter in a function in FROM"));
        self.decide_by(arguments)?;
        let element = list_part(&name.to_ascii_lowercase(), arguments.iter().map(ast::argument));
        let column = if self.dialect == Dialect::Sqlite { "value" } else { "unnest" };
        let named =
            element.map(|part| NamedColumn { name: Some(column.into()), origin: Origin::Element(part) });
        let columns = Columns { named: named.into_iter().collect(), is_open: true };
        Ok(Item { name, columns, ..Item::default() })
    }

    /// A table, a view or a CTE.
    fn relation(&mut self, name: &ObjectName) -> Result<Item<'a>> {
        let parts = self.parts(name);
        let mut item = Item { name: parts.last().cloned().unwrap_or_default(), ..Item::default() };
        if let Some(index) = self.ctes.find(&parts, self.dialect) {
            item.columns = self.cte(index)?;
            return Ok(item);
        }
        let (table, relation) = match self.catalog.find(&parts) {
            Ok(found) => found,
            Err(error) => {
                self.found.unknown.get_or_insert(UnknownName { name: item.name.clone(), error });
                item.columns.is_open = true;
                return Ok(item);
            }
        };
        let mut origins: Vec<_> = if relation.kind == Kind::View {
            self.view(table)?
        } else {
            let mentions = &mut self.found.reading.mentions;
            let mention = mentions.len();
            item.mention = Some(mention);
            let ident = name.0.first().and_then(|it| it.as_ident()).filter(|_| self.nesting.views == 0);
            mentions.push(Mention::new(table, relation, ident.map(|it| it.span.start), self.place));
            self.policies(mention)?;
            relation.columns.iter().map(|column| Origin::Column(Slot { mention, column })).collect()
        };
        if origins.len() != relation.columns.len() {
            self.found.reading.mark_all(origins.drain(..), Use::Decides);
            item.columns.is_open = true;
        }
        let named = relation.columns.iter().zip(origins);
        item.columns.named =
            named.map(|(it, origin)| NamedColumn { name: Some(it.name.clone()), origin }).collect();
        Ok(item)
    }

    fn cte(&mut self, index: usize) -> Result<Columns<'a>> {
        let Some(opened) = self.ctes.open(index) else {
            return Ok(Columns { named: Vec::new(), is_open: true });
        };
        let inner_scopes = self.scopes.split_off(opened.scopes);
        let mut columns = self.query(&opened.cte.query)?.columns;
        columns.rename(&opened.cte.alias, self.dialect);
        self.scopes.extend(inner_scopes);
        if self.ctes.close(opened) {
            // Each row feeds the next round, so every column decides and no condition may reach inside.
            for column in &mut columns.named {
                self.found.reading.mark(std::mem::replace(&mut column.origin, Origin::Unknown), Use::Decides);
            }
        }
        Ok(columns)
    }

    /// The origins of a view's columns, or none if its definition cannot be read.
    fn view(&mut self, name: &str) -> Result<Vec<Origin<'a>>> {
        let usage = self.description.relations.get(name);
        let outline = usage.and_then(|usage| usage.definition.as_deref());
        let Some(mut query) = outline.and_then(|text| syntax::parse(self.dialect, text)) else {
            self.found.reading.has_unread_view = true;
            return Ok(Vec::new());
        };
        let columns =
            self.apart(self.caller.in_view(usage.and_then(|usage| usage.owner.as_ref())), |reader| {
                reader.expand(&mut query);
                Ok(reader.query(&query)?.columns)
            })?;
        if columns.is_open {
            return Err(Unreadable);
        }
        Ok(columns.origins().collect())
    }
}

// Policies and functions.
impl<'a> Reader<'_, 'a> {
    /// Reads a definition that is stored apart from the statement, and so has none of its names in reach.
    fn apart<T>(&mut self, caller: Caller, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        use std::mem::{replace, take};
        let outer = (take(&mut self.scopes), take(&mut self.ctes), replace(&mut self.caller, caller));
        self.nesting.views += 1;
        let found = read(self)?;
        self.nesting.views -= 1;
        (self.scopes, self.ctes, self.caller) = outer;
        Ok(found)
    }

    fn expand(&self, node: &mut impl VisitMut) {
        if self.dialect == Dialect::Postgres && self.description.unresolved.is_none() {
            expansion::expand(node, self.description, &self.caller);
        }
    }

    /// Begins a SELECT, or a definition that is read like one, with these items in reach. It gives the scope's id.
    fn open_scope(&mut self, items: Vec<Item<'a>>) -> Result<usize> {
        let id = self.selects;
        if id == SELECTS {
            return Err(Unreadable);
        }
        self.scopes.push(Scope { id, items, ..Scope::default() });
        self.selects += 1;
        Ok(id)
    }

    /// Reads the policies of a table that has just been mentioned, as if they were a WHERE on that table alone.
    fn policies(&mut self, index: usize) -> Result<()> {
        let Mention { table, relation, .. } = self.found.reading.mentions[index];
        let Some(usage) = self.description.relations.get(table) else { return Ok(()) };
        let is_as_identity = self.caller.is_as_statement && self.caller.reader == self.caller.current_user;
        self.found.reading.mentions[index].key_rows = match usage.key_rows {
            KeyRows::Visible if !is_as_identity => KeyRows::Unrelated,
            same => same,
        };
        let text = match self.caller.reader.as_ref().and_then(|role| usage.policies.get(role)) {
            Some(Some(text)) => text,
            None if !usage.policies.is_empty() => return Err(Unreadable),
            _ => return Ok(()),
        };
        let Some(mut condition) = syntax::parse_expression(self.dialect, text) else {
            self.found.reading.has_unread_view = true;
            return Ok(());
        };
        let named = relation.columns.iter().map(|column| NamedColumn {
            name: Some(column.name.clone()),
            origin: Origin::Column(Slot { mention: index, column }),
        });
        let columns = Columns { named: named.collect(), is_open: false };
        let table = Item { name: relation.name.clone(), columns, mention: Some(index), ..Item::default() };
        self.apart(self.caller.clone(), |reader| {
            reader.expand(&mut condition);
            reader.open_scope(vec![table])?;
            reader.decide_by(&condition)?;
            reader.narrowing().restrict(&condition, 0..1);
            Ok(())
        })?;
        self.found.reading.mentions[index].in_policies = index + 1..self.found.reading.mentions.len();
        Ok(())
    }

    /// Reads the body of a function that is called, if it is written in SQL. All that the body gives can decide.
    fn call(&mut self, name: &ObjectName, arguments: &[FunctionArg]) -> Result<()> {
        let Some((name, routine)) = expansion::routine(name, self.description) else { return Ok(()) };
        let Some(mut body) = expansion::body(name, routine, arguments, self.description) else {
            self.found.reading.has_unread_view = true;
            return Ok(());
        };
        let argument = NamedColumn { name: Some(UNKNOWN_ARGUMENT.into()), origin: Origin::Unknown };
        let columns = Columns { named: vec![argument], is_open: false };
        self.apart(self.caller.in_routine(routine), |reader| {
            reader.expand(&mut body);
            reader.open_scope(vec![Item { columns, ..Item::default() }])?;
            let columns = reader.query(&body)?.columns;
            reader.found.reading.mark_all(columns.origins(), Use::Decides);
            Ok(())
        })
    }
}

// Expressions.
impl<'a> Reader<'_, 'a> {
    /// Reads expressions whose values decide which rows are returned.
    fn decide_by(&mut self, node: &impl Visit) -> Result<()> {
        let reads = self.expressions(node)?;
        self.found.reading.mark_all(reads, Use::Decides);
        Ok(())
    }

    /// Reads every expression in `node`, and gives what they are computed from.
    fn expressions(&mut self, node: &impl Visit) -> Result<Vec<Origin<'a>>> {
        // For each enclosing aggregate, `aggregates` has the SELECTs whose columns its arguments have used.
        let (mut reads, mut aggregates) = (Vec::new(), Vec::<Vec<usize>>::new());
        let Description { aggregates: names, .. } = self.description;
        walk::own_expressions(node, |step| {
            match step {
                OwnStep::Enter(Expr::In { target: InTarget::Table { name, args: None }, .. }) => {
                    reads.extend(self.relation(name)?.columns.origins());
                }
                OwnStep::Enter(expr) => {
                    aggregates.extend(guard::is_aggregate(expr, names).then(Vec::new));
                    for reference in self.references(expr)? {
                        aggregates.iter_mut().for_each(|used| used.push(reference.scope));
                        reads.push(reference.origin);
                    }
                }
                OwnStep::Leave(expr) => {
                    self.found.inferred.note(expr, &self.found.reading, &self.resolutions);
                    if guard::is_aggregate(expr, names) {
                        scope::note_aggregate(&mut self.scopes, expr, &aggregates.pop().unwrap_or_default());
                    }
                }
                OwnStep::Subquery(query, asked) => self.subquery(query, asked)?,
            }
            Ok(())
        })?;
        self.found.reading.mark_all(reads.iter().copied(), Use::Nothing);
        Ok(reads)
    }

    /// The columns that an expression names by itself, apart from those in its operands.
    fn references(&mut self, expr: &Expr) -> Result<Vec<Reference<'a>>> {
        let mut rows = Vec::new();
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => return self.name(expr),
            Expr::QualifiedWildcard(table, _) => return self.whole_row(table),
            // The parser gives `t.list[1]` as two bare names, which an inner table could have as columns.
            Expr::CompoundFieldAccess { root, access_chain } => {
                if let (Expr::Identifier(table), Some(AccessExpr::Dot(_))) = (&**root, access_chain.first()) {
                    return self.whole_row(&vec![table.clone()].into());
                }
            }
            Expr::Wildcard(_) => return Err(Unreadable),
            Expr::Function(call) => {
                if let FunctionArguments::List(arguments) = &call.args {
                    self.call(&call.name, &arguments.args)?;
                }
                if let Some(scope) = self.scopes.last_mut() {
                    scope.has_window |= call.over.is_some();
                    scope.has_set_function |= self.description.set_functions.contains(&function_name(call));
                }
                for argument in ast::arguments(call) {
                    if let FunctionArgExpr::QualifiedWildcard(table) = argument {
                        rows.extend(self.whole_row(table)?);
                    }
                }
            }
            _ => {}
        }
        Ok(rows)
    }

    fn note_reference(&mut self, reference: &Reference<'a>) {
        self.outermost.references.extend((reference.scope == 0).then_some((self.place, reference.item)));
    }

    /// Resolves a column's name, and gives all that it may mean.
    fn name(&mut self, expr: &Expr) -> Result<Vec<Reference<'a>>> {
        let parts = identifiers(expr).unwrap_or_default();
        let meanings = scope::resolve(&self.scopes, self.dialect, parts)?;
        self.found.reading.mark_all(meanings.results, Use::Decides);
        meanings.candidates.iter().for_each(|it| self.note_reference(it));
        self.resolutions.names.remove(&ptr::from_ref(expr));
        self.resolutions.names.extend(meanings.certain.map(|only| (ptr::from_ref(expr), only)));
        if meanings.is_unknown && self.found.unknown.is_none() {
            let name = parts.last().map(|it| self.dialect.fold(it)).unwrap_or_default();
            let error = scope::no_such_column(&self.scopes, self.dialect, &name);
            self.found.unknown = Some(UnknownName { name, error });
        }
        Ok(meanings.candidates)
    }

    /// Resolves `table.*` in an expression.
    fn whole_row(&mut self, table: &ObjectName) -> Result<Vec<Reference<'a>>> {
        let table = self.parts(table).pop().unwrap_or_default();
        let row = scope::whole_row(&self.scopes, self.dialect, &table).ok_or(Unreadable)?;
        row.iter().for_each(|it| self.note_reference(it));
        Ok(row)
    }

    fn subquery(&mut self, query: &Query, asked: Asked) -> Result<()> {
        let is_tested = asked == Asked::Existence;
        let depth = usize::from(!is_tested);
        self.nesting.expressions += depth;
        let rows = self.query(query)?;
        self.nesting.expressions -= depth;
        let columns: Vec<_> = rows.columns.origins().collect();
        columns.iter().filter(|_| !is_tested).for_each(|it| self.found.reading.mark(*it, Use::Decides));
        let columns = if rows.columns.is_open { Vec::new() } else { columns };
        self.resolutions.subqueries.insert(query, Subquery { columns, needs_rows: rows.needs_rows });
        Ok(())
    }
}
