//! Recognises a query that reads one row of one table by a unique key, since only such a query has a version.

use sqlparser::ast::{Expr, Query, SelectItem, SetExpr, TableFactor, TableWithJoins};

use super::scope::identifiers;
use super::walk::Mention;
use crate::Dialect;
use crate::catalog::Kind;

/// See [`Analysis::plain_columns`](super::Analysis::plain_columns). `only` is the query's one mention of a table.
pub(super) fn plain_columns(query: &Query, only: &Mention<'_>, dialect: Dialect) -> Vec<Option<String>> {
    let SetExpr::Select(select) = &*query.body else { return Vec::new() };
    let [TableWithJoins { relation: TableFactor::Table { args: None, .. }, joins }] = &select.from[..] else {
        return Vec::new();
    };
    let relation = only.relation;
    let is_fixed = |name: &String| only.terms.iter().any(|term| term.column.name == *name);
    let is_one_row = relation.unique.iter().any(|key| key.iter().all(is_fixed))
        && (relation.children.is_empty() || relation.kind == Kind::Partitioned);
    // An item such as `(address).*` stands for several columns, and shifts the rest.
    let expands = |item: &SelectItem| item.to_string().ends_with(").*");
    if !is_one_row || !joins.is_empty() || query.with.is_some() || select.projection.iter().any(expands) {
        return Vec::new();
    }
    let own = |expr: &Expr| {
        let name = dialect.fold(identifiers(expr)?.last()?);
        relation.columns.iter().map(|column| &column.name).find(|it| dialect.same(it, &name)).cloned()
    };
    let columns = select.projection.iter().flat_map(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => vec![own(expr)],
        _ => relation.columns.iter().map(|column| Some(column.name.clone())).collect(),
    });
    columns.collect()
}
