//! Where a result column holds values that JSON has no type for.

/// What must be known of a column's type to write it as JSON. An array has the shape of its elements.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Shape {
    #[default]
    Plain,
    /// An exact decimal. It is written as a string, since a reader's float would round it.
    Decimal,
    /// Binary data, which is written as `\x` and hexadecimal digits.
    Bytes,
    /// A row, with the shape of each field in order.
    Row(Vec<Shape>),
}
