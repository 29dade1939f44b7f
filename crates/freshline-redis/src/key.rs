//! The names of keys in Redis.

/// A part of a key in Redis, with no braces left to choose a cluster slot. UTF-8 never has the two bytes
/// that stand in for them, so different texts stay different.
pub(crate) fn unbraced(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().map(|byte| match byte {
        b'{' => 0xFE,
        b'}' => 0xFF,
        other => other,
    })
}

/// `freshline:KIND:{NAME}`. It is in the cluster slot of the key NAME, whatever its kind.
pub(crate) fn own_key(kind: &str, name: &str) -> Vec<u8> {
    let mut key = format!("freshline:{kind}:{{").into_bytes();
    key.extend(unbraced(name).chain(*b"}"));
    key
}
