//! Measures a value by walking it as serde does: the memory that it takes, and its shape.

use std::fmt;

use serde::Serialize;
use serde::ser::{self, Serializer};
use xxhash_rust::xxh3::xxh3_64;

/// A pointer, a length and a capacity, and the allocator's own header.
const ALLOCATION: usize = 40;

/// The bytes that `value` takes beyond `size_of::<V>()`.
pub(crate) fn heap_bytes<V: Serialize>(value: &V) -> usize {
    Scale::of(value).bytes.saturating_sub(size_of::<V>())
}

/// A sum over the value's size, its field names and each `Some`, which no order of fields or of a map's
/// entries changes.
pub(super) fn shape<V: Serialize>(value: &V) -> u64 {
    let Scale { bytes, names } = Scale::of(value);
    names.wrapping_add(bytes as u64)
}

#[derive(Default)]
struct Scale {
    bytes: usize,
    names: u64,
}

impl Scale {
    fn of<V: Serialize>(value: &V) -> Self {
        let mut scale = Self::default();
        // A value that cannot be walked to its end counts as far as it went.
        value.serialize(&mut scale).ok();
        scale
    }

    #[inline]
    fn name(&mut self, name: Name) -> &mut Self {
        self.names = self.names.wrapping_add(xxh3_64(name.as_bytes()));
        self
    }

    fn add(&mut self, bytes: usize) -> Result<&mut Self, fmt::Error> {
        self.bytes += bytes;
        Ok(self)
    }
}

type Name = &'static str;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, _: $type) -> fmt::Result {
            self.add(size_of::<$type>()).map(drop)
        }
    )*};
}

macro_rules! containers {
    ($($method:ident($($type:ty),*) = $bytes:expr),*) => {$(
        fn $method(self, $(_: $type),*) -> Result<Self, fmt::Error> {
            self.add($bytes)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($type:ty),*)),*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $type,)* value: &T) -> fmt::Result {
            value.serialize(self)
        }
    )*};
}

impl Serializer for &mut Scale {
    type Ok = ();
    type Error = fmt::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars!(serialize_bool: bool, serialize_char: char, serialize_f32: f32, serialize_f64: f64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128,
        serialize_unit_struct: Name);
    containers!(serialize_seq(Option<usize>) = ALLOCATION, serialize_map(Option<usize>) = 2 * ALLOCATION,
        serialize_tuple(usize) = 0, serialize_struct(Name, usize) = 0, serialize_tuple_struct(Name, usize) = 0,
        serialize_tuple_variant(Name, u32, Name, usize) = 8, serialize_struct_variant(Name, u32, Name, usize) = 8);
    wrappers!(serialize_newtype_struct(Name), serialize_newtype_variant(Name, u32, Name));

    fn serialize_str(self, text: &str) -> fmt::Result {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> fmt::Result {
        self.add(ALLOCATION + bytes.len()).map(drop)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> fmt::Result {
        value.serialize(self.name("Some"))
    }

    fn serialize_none(self) -> fmt::Result {
        self.serialize_unit()
    }

    fn serialize_unit(self) -> fmt::Result {
        self.add(16).map(drop)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, _: Name) -> fmt::Result {
        self.add(8).map(drop)
    }

    /// So that a UUID or a time counts as its bytes, and is not first written out as text.
    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! members {
    ($($trait:ident { $($method:ident($($name:ident)?)),+ $(; $skip:ident)? })*) => {$(
        impl ser::$trait for &mut Scale {
            type Ok = ();
            type Error = fmt::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> fmt::Result {
                $(self.name($name);)?
                value.serialize(&mut **self)
            })+

            $(fn $skip(&mut self, name: Name) -> fmt::Result {
                self.name(name);
                Ok(())
            })?

            fn end(self) -> fmt::Result {
                Ok(())
            }
        }
    )*};
}

members! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(name); skip_field }
    SerializeStructVariant { serialize_field(name); skip_field }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_numbers_weigh_what_they_take_in_memory() {
        assert_eq!(heap_bytes(&7_u64), 0);
        assert_eq!(heap_bytes(&vec![0_u64; 1000]), 8016);
        assert_eq!(heap_bytes(&vec!["a".to_string(); 100]), 4116);
    }
}
