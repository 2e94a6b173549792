//! A compiled Avro type.

/// One type. An index points into the matching list of the program.
#[derive(Copy, Clone, PartialEq)]
pub enum Op {
    /// Null, or any other type that takes no bytes.
    Empty,
    Boolean,
    Int,
    Long,
    Bytes,
    String,
    Fixed(u32),
    Enum(u32),
    Array(u32),
    Map(u32),
    Union(u32),
    Record(u32),
}
