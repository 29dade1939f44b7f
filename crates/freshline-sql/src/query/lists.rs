//! Parts of a key that are lists. Users write them as JSON, and PostgreSQL wants its own form.

use serde_json::value::RawValue;

use crate::catalog::Spelling;

/// PostgreSQL's text for the array that `part` gives as JSON, with each element in its one spelling.
///
/// `Ok(None)` means that it is not a JSON list, and is left to the server. The error says what an element must be.
pub(crate) fn array_from_json(part: &str, element: Spelling) -> Result<Option<String>, &'static str> {
    let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(part) else { return Ok(None) };
    let written = items.into_iter().map(|item| -> Result<String, &str> {
        if item.get() == "null" {
            return Ok("NULL".to_owned());
        }
        let text = serde_json::from_str(item.get()).unwrap_or_else(|_| item.get().to_owned());
        let text = element.parse(&text)?;
        let is_bare =
            matches!(element, Spelling::Integer(_) | Spelling::Uuid | Spelling::Boolean | Spelling::Date);
        Ok(if is_bare {
            text.into_owned()
        } else {
            format!("\"{}\"", text.replace('\\', r"\\").replace('"', r#"\""#))
        })
    });
    Ok(Some(format!("{{{}}}", written.collect::<Result<Vec<_>, _>>()?.join(","))))
}

/// The elements of one of PostgreSQL's arrays that are not NULL, if it has one dimension and is plainly written.
pub(crate) fn array_elements(array: &str) -> Option<Vec<String>> {
    let mut rest = array.trim_ascii().strip_prefix('{')?.strip_suffix('}')?.trim_ascii();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut element, mut characters) = (String::new(), quoted.chars());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => element.push(characters.next()?),
                    other => element.push(other),
                }
            }
            elements.push(element);
            rest = characters.as_str().trim_ascii_start();
        } else {
            let bare;
            (bare, rest) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
            if bare.contains(['{', '}', '"', '\\', '\x0b']) {
                return None;
            }
            let bare = bare.trim_ascii();
            elements.extend((!bare.eq_ignore_ascii_case("null")).then(|| bare.to_owned()));
        }
        rest = if rest.is_empty() { rest } else { rest.strip_prefix(',')?.trim_ascii_start() };
    }
    Some(elements)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::catalog::Collation;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_list_of_texts_reads_back(texts in prop::collection::vec(prop::option::of(r#"[a,{}"\\ é]{0,4}|NULL"#), 0..4)) {
            let array = array_from_json(&serde_json::to_string(&texts).unwrap(), Spelling::Text(Collation::Exact));
            assert_eq!(array_elements(&array.unwrap().unwrap()).unwrap(), Vec::from_iter(texts.into_iter().flatten()));
        }
    }
}
