//! Finds the keys behind the joins of a statement that a client ran on its own connection.
//!
//! Some are columns of the reply. The others are selected on one of the node's connections, where an error cannot
//! abort the client's transaction.

use freshline_core::backend::{Format, Param};
use freshline_core::{Identity, Part, Parts};
use futures_util::FutureExt;
use serde_json::Value;
use tokio_postgres::types::{Kind, Type};

use super::batch::Text;
use super::encoding;
use crate::catalog::{Collation, Spelling};
use crate::postgres::connection::{Borrowed, LocalSettings, Transaction, pipeline};
use crate::query::{KeyQuery, Keys, Plan, ResultKey};

const DATA_ROW: u8 = b'D';
const PORTAL_SUSPENDED: u8 = b's';

/// The keys in the rows of `reply`. `None` means that it is not whole messages.
pub(super) fn returned(plan: &Plan, mut reply: &[u8], formats: &[Format]) -> Option<Keys> {
    let mut keys = Keys::expecting(&plan.keys);
    while let [kind, rest @ ..] = reply {
        let body;
        (body, reply) = rest.split_at_checked(u32::from_be_bytes(*rest.first_chunk()?) as usize)?;
        for ResultKey { set, column, spelling } in plan.keys.in_result().iter().copied() {
            match *kind {
                DATA_ROW => {
                    let format = if let [all] = formats { Some(all) } else { formats.get(column) };
                    keys.push(set, field(body.get(4..)?, column).and_then(|it| key(it, format, spelling)));
                }
                // The rows that were not sent have keys too, and the plan may take them all to be known.
                PORTAL_SUSPENDED => keys.forget(set),
                _ => {}
            }
        }
    }
    Some(keys)
}

/// One field of a DataRow. The inner `None` is NULL.
fn field(row: &[u8], index: usize) -> Option<Option<&[u8]>> {
    let mut rest = row.get(2..)?;
    let mut next = || {
        let (length, after) = rest.split_first_chunk()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let value;
        (value, rest) = after.split_at_checked(length.unwrap_or(0))?;
        Some(length.map(|_| value))
    };
    (0..index).try_for_each(|_| next().map(drop))?;
    next()
}

/// `None` means that the value cannot be told for certain, as a date in another style.
fn key(bytes: Option<&[u8]>, format: Option<&Format>, spelling: Spelling) -> Option<Value> {
    let Some(bytes) = bytes else { return Some(Value::Null) };
    let text = match format {
        Some(Format::Binary) => encoding::by_spelling(bytes, spelling)?,
        _ if spelling == Spelling::Bytes && !bytes.starts_with(b"\\x") => return None,
        _ => str::from_utf8(bytes).ok()?.to_owned(),
    };
    Some(spelling.parse(&text).ok()?.into())
}

/// Adds the sets that need a SELECT to `keys`, in one round trip.
pub(super) async fn select(
    connection: &Borrowed,
    plan: &Plan,
    key: &Parts,
    identity: &Identity,
    keys: &mut Keys,
) -> Result<(), tokio_postgres::Error> {
    // The plan's parameters come first, and then an array for each set that the reply gave.
    let declared = |oid| {
        Type::from_oid(oid).unwrap_or_else(|| Type::new(String::new(), oid, Kind::Simple, String::new()))
    };
    let mut arguments: Vec<_> =
        key.iter().cloned().zip(plan.parameters.iter().map(|it| declared(it.type_oid))).collect();
    let given = plan.keys.in_result();
    arguments.extend(
        given.iter().map(|it| (array(keys.get(it.set).unwrap_or_default()), array_type(it.spelling))),
    );
    let number = |set| key.len() + 1 + given.iter().take_while(|it| it.set != set).count();
    let definitions = plan.keys.definitions(|set, _| format!("SELECT pg_catalog.unnest(${})", number(set)));
    // The comment keeps a statement that was prepared for other objects or other types from being used.
    let types: Vec<_> = arguments.iter().map(|(_, of)| of.oid()).collect();
    let (sets, revision) = (selected_sets(&plan.keys), plan.revision_with_code());
    let sql = format!("WITH {} {sets} -- {revision} {types:?}", definitions.join(", "));

    let arguments: Vec<_> = arguments.iter().map(|(part, of)| (Text(part), of.clone())).collect();
    let arguments: Vec<_> = arguments.iter().map(|(text, of)| (text as _, of.clone())).collect();
    let requests = vec![
        connection.beginning(Transaction::Load),
        LocalSettings::of(identity, connection.session()).apply(connection),
        connection.query_in_turn(&sql, &arguments).boxed(),
        connection.command("ROLLBACK"),
    ];
    for row in pipeline(requests).await.into_iter().collect::<Result<Vec<_>, _>>()?.swap_remove(2) {
        keys.fill_from_json(&plan.keys, row.try_get(0)?);
    }
    Ok(())
}

/// The SELECT whose one value is a JSON array of the sets that are selected.
pub(super) fn selected_sets(keys: &KeyQuery) -> String {
    let sets: Vec<_> =
        keys.selected().map(|set| format!("ARRAY(SELECT key FROM {})", KeyQuery::name(set))).collect();
    format!("SELECT pg_catalog.json_build_array({})::pg_catalog.text", sets.join(", "))
}

fn array(keys: &[Value]) -> Part {
    let texts: Vec<_> = keys.iter().filter_map(Value::as_str).map(|text| Param::Text(text.into())).collect();
    encoding::array(&texts, Spelling::Other).map_or(Part::NULL, Part::new)
}

fn array_type(element: Spelling) -> Type {
    match element {
        Spelling::Integer(_) => Type::INT8_ARRAY,
        Spelling::Uuid => Type::UUID_ARRAY,
        Spelling::Boolean => Type::BOOL_ARRAY,
        Spelling::Date => Type::DATE_ARRAY,
        Spelling::Bytes => Type::BYTEA_ARRAY,
        Spelling::Text(Collation::Trimmed) => Type::BPCHAR_ARRAY,
        _ => Type::TEXT_ARRAY,
    }
}
