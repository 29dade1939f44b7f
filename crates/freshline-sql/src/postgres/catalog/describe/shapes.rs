//! Works out where each result column holds exact decimals and bytes, however deeply they are nested.

use tokio_postgres::types::Type;

use super::objects::Objects;
use super::tree::Node;
use crate::query::Shape;

/// How many steps to follow a value of the type `record` toward the place where it was made.
const STEPS: usize = 200;

/// The shape that a type's definition gives. An anonymous record has none.
pub(super) fn of_type(id: u32, objects: &Objects) -> Shape {
    match objects.data_type(id) {
        _ if id == Type::NUMERIC.oid() => Shape::Decimal,
        _ if id == Type::BYTEA.oid() => Shape::Bytes,
        Some(found) if !found.json_casts.is_empty() => Shape::Plain,
        Some(found) if !found.fields.is_empty() => {
            Shape::Row(found.fields.iter().map(|field| of_type(*field, objects)).collect())
        }
        Some(found) => found.element.map_or(Shape::Plain, |element| of_type(element, objects)),
        None => Shape::Plain,
    }
}

/// The shape of each of a query's result columns.
pub(super) fn of_columns(query: Node<'_>, objects: &Objects) -> Vec<Shape> {
    outputs(query).into_iter().map(|column| of_value(column, objects, STEPS)).collect()
}

/// The types of an anonymous record's fields are only known where it is made, so this follows it there.
fn of_value(node: Node<'_>, objects: &Objects, steps: usize) -> Shape {
    let is_anonymous = |id: &u32| [Type::RECORD.oid(), Type::RECORD_ARRAY.oid()].contains(id);
    if let Some(id) = node.result_type().filter(|id| !is_anonymous(id)) {
        return of_type(id, objects);
    }
    let Some(steps) = steps.checked_sub(1) else { return Shape::Plain };
    let follow = |node| of_value(node, objects, steps);
    match node.kind() {
        "ROWEXPR" => Shape::Row(node.children(&["args"]).map(follow).collect()),
        "QUERY" => outputs(node).first().copied().map(follow).unwrap_or_default(),
        "TARGETENTRY" | "COLLATEEXPR" => {
            node.children(&["expr", "arg"]).next().map(follow).unwrap_or_default()
        }
        "SUBLINK" => node.children(&["subselect"]).next().map(follow).unwrap_or_default(),
        "VAR" => match (source_columns(node), node.number("varattno")) {
            (Some(columns), Some(0)) => Shape::Row(columns.into_iter().map(follow).collect()),
            (Some(columns), Some(number)) => {
                columns.get(number as usize - 1).copied().map(follow).unwrap_or_default()
            }
            _ => Shape::Plain,
        },
        // An aggregate, an array, a CASE and the like hand on the records that they are given.
        _ => {
            let given = node.children(&["args", "elements", "result", "defresult", "refexpr"]);
            given.map(follow).find(|shape| matches!(shape, Shape::Row(_))).unwrap_or_default()
        }
    }
}

fn outputs(query: Node<'_>) -> Vec<Node<'_>> {
    query.children(&["targetList"]).filter(|entry| entry.word("resjunk") == Some("false")).collect()
}

/// The expressions that give the columns of the item in FROM that a `VAR` reads.
fn source_columns(var: Node<'_>) -> Option<Vec<Node<'_>>> {
    let mut queries =
        std::iter::successors(var.parent(), |node| node.parent()).filter(|it| it.kind() == "QUERY");
    let query = queries.nth(var.number("varlevelsup")? as usize)?;
    let source = query.children(&["rtable"]).nth(var.number("varno")?.checked_sub(1)? as usize)?;
    if let Some(name) = source.word("ctename") {
        let owner = std::iter::once(query).chain(queries).nth(source.number("ctelevelsup")? as usize)?;
        let cte = owner.children(&["cteList"]).find(|cte| cte.word("ctename") == Some(name))?;
        return cte.children(&["ctequery"]).next().map(outputs);
    }
    let listed = || source.children(&["joinaliasvars", "groupexprs", "values_lists"]).collect();
    Some(source.children(&["subquery"]).next().map_or_else(listed, outputs))
}
