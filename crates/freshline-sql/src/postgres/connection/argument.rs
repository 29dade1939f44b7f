//! The parameters of Freshline's own statements.
//!
//! Behind a pooler a statement is not prepared, so the server must be told each parameter's type.

use tokio_postgres::types::{ToSql, Type};

/// A value whose type in PostgreSQL follows from its type in Rust.
pub(crate) trait Typed: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

pub(crate) type Argument<'a> = &'a dyn Typed;

macro_rules! typed {
    ($($sql:ident: $($rust:ty),+;)+) => {$($(
        impl Typed for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        }
    )+)+};
}

typed! {
    BOOL: bool;
    BYTEA: &[u8];
    FLOAT8: f64;
    INT4: i32;
    INT8: i64, Option<i64>;
    INT8_ARRAY: Vec<i64>;
    OID_ARRAY: Vec<u32>, Option<&[u32]>;
    TEXT: &str, String, Option<&str>;
    TEXT_ARRAY: Vec<String>, Option<&[String]>;
}
