//! Collects what a statement's parse tree names, through every view and domain that it reaches.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{Hash, Hasher};

use freshline_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3Default;

use super::objects::{Objects, Wanted, functions_of};
use super::tree::{Node, Tree};
use super::{purity, shapes};
use crate::postgres::connection::Connection;
use crate::query::{ColumnSet, Description, Usage, not_a_select, refused};

/// A set of columns in a tree holds each column's number plus this, since system columns' are negative.
const COLUMN_OFFSET: i64 = 7;

/// What [`resolve`] found that the description does not hold.
pub(super) struct Resolution {
    /// The statement's own text has a literal of a time type, which may have been written as `today`.
    pub(super) has_time_literal: bool,
}

/// A parse tree that is waiting to be read.
struct Pending {
    text: String,
    /// The view that it defines. `None` is the statement itself, or the constraint of a domain.
    view: Option<u32>,
}

/// Fills in all that `description` says about relations, functions and shapes, from the statement's tree.
pub(super) async fn resolve(
    connection: &Connection,
    objects: &mut Objects,
    statement: String,
    description: &mut Description,
) -> Result<Resolution> {
    let mut pending = VecDeque::from([Pending { text: statement, view: None }]);
    let (mut views, mut domains, mut revision) = (BTreeSet::new(), BTreeSet::new(), Xxh3Default::new());
    let mut has_time_literal = None;
    while let Some(Pending { text, view }) = pending.pop_front() {
        let unreadable = || Error::Config("PostgreSQL's parse tree cannot be read: upgrade Freshline".into());
        let tree = Tree::parse(&text).ok_or_else(unreadable)?;
        text.hash(&mut revision);
        tree.nodes().try_for_each(check_read_only)?;
        let wanted = Wanted::named_in(&tree);
        objects.fetch(connection, &wanted).await?;
        for id in wanted.relations.into_iter().filter(|id| views.insert(*id)) {
            let definition = objects.relation(id)?.definition.clone();
            pending.extend(definition.map(|text| Pending { text, view: Some(id) }));
        }
        let converted = tree.nodes().filter(|node| matches!(node.kind(), "COERCETODOMAIN" | "PARAM"));
        for id in objects.with_parts(converted.flat_map(Node::types)) {
            let checks = objects.data_type(id).filter(|_| domains.insert(id)).map(|it| it.checks.clone());
            description.has_loose_cast |= objects.data_type(id).is_some_and(|it| it.is_loose);
            pending.extend(checks.into_iter().flatten().map(|text| Pending { text, view: None }));
        }
        if has_time_literal.is_none() {
            let constants = tree.nodes().filter(|node| node.kind() == "CONST");
            has_time_literal = Some(objects.holds_time(constants.flat_map(Node::types)));
            description.shapes = shapes::of_columns(tree.root(), objects);
        }
        note_names(&tree, view, objects, description)?;
        match purity::judge(&tree, objects) {
            Ok(times) => description.times_from_text = description.times_from_text.max(times),
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(obstacle) => {
                let place = view.map(|id| objects.relation(id)).transpose()?.map(|view| view.tag_name());
                let obstacle = place.iter().fold(obstacle, |it, view| it.at(format_args!("view {view}")));
                description.obstacle.get_or_insert(obstacle);
            }
        }
    }
    description.revision = revision.finish();
    Ok(Resolution { has_time_literal: has_time_literal == Some(true) })
}

fn check_read_only(node: Node<'_>) -> Result<()> {
    match node.kind() {
        "ROWMARKCLAUSE" => Err(locks_rows()),
        "QUERY" if node.number("commandType") != Some(1) => Err(not_a_select()),
        _ => Ok(()),
    }
}

/// Adds the tree's relations, columns and functions to the description.
fn note_names(
    tree: &Tree<'_>,
    view: Option<u32>,
    objects: &Objects,
    description: &mut Description,
) -> Result<()> {
    for node in tree.nodes() {
        for id in functions_of(node) {
            let function = objects.function(id)?;
            if !function.is_permitted {
                let name = &function.name;
                return Err(refused(&format!(
                    "permission denied for function {name}: GRANT it to the role in source.url"
                )));
            }
            description.functions.insert(function.name.clone());
            description.set_functions.extend(function.gives_rows.then(|| function.name.clone()));
            description.aggregates.extend(function.is_aggregate.then(|| function.name.clone()));
        }
        // The fingerprint of a table covers the types of its columns.
        let types = node.types().filter(|_| node.kind() != "VAR");
        description.functions.extend(types.filter_map(|id| objects.data_type(id)?.own_name.clone()));
        // Up to PostgreSQL 15, a view's tree also names the view itself.
        let Some(id) = node.number("relid").filter(|id| *id != 0 && Some(*id) != view) else { continue };
        let relation = objects.relation(id)?;
        let usage = description.relations.entry(relation.tag_name()).or_insert_with(|| Usage {
            is_view: relation.definition.is_some(),
            definition: relation.outline.as_deref().map(|sql| sql.trim_end_matches(';').to_owned()),
            unique_indexes: relation.unique_indexes.clone(),
            ..Usage::default()
        });
        if view.is_none() && node.kind() == "RANGETBLENTRY" {
            *usage.mentions.get_or_insert(0) += 1;
        }
        // These are the columns whose privileges the server checks. Number 0 is the whole row.
        let columns = if view.is_none() { &mut usage.direct } else { &mut usage.through_views };
        let columns = columns.get_or_insert_default();
        for number in node.numbers(&["selectedCols"]) {
            match relation.columns.get(&(i64::from(number) - COLUMN_OFFSET)) {
                Some(name) => columns.insert(name),
                None => *columns = ColumnSet::All,
            }
        }
    }
    Ok(())
}

pub(super) fn locks_rows() -> Error {
    Error::Config("a cached read can hold no lock: remove FOR UPDATE or FOR SHARE".into())
}
