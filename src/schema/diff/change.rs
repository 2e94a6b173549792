//! One difference between two schemas.

use crate::schema::fault::is_under;

/// Sorted with the gravest first.
#[derive(Copy, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum ChangeKind {
    FormatChanged,
    FieldRemoved,
    TypeChanged,
    MeaningChanged,
    TypeNarrowed,
    TypeWidened,
    RequiredFieldAdded,
    MadeRequired,
    MadeOptional,
    EnumValueRemoved,
    OptionalFieldAdded,
    EnumValueAdded,
    CapacityRaised,
    FieldsReordered,
    DefaultChanged,
}

impl ChangeKind {
    pub const ALL: [Self; 15] = [
        Self::FormatChanged,
        Self::FieldRemoved,
        Self::TypeChanged,
        Self::MeaningChanged,
        Self::TypeNarrowed,
        Self::TypeWidened,
        Self::RequiredFieldAdded,
        Self::MadeRequired,
        Self::MadeOptional,
        Self::EnumValueRemoved,
        Self::OptionalFieldAdded,
        Self::EnumValueAdded,
        Self::CapacityRaised,
        Self::FieldsReordered,
        Self::DefaultChanged,
    ];

    /// Debezium asks PostgreSQL's catalog of the moment whether a column is required. So it can call
    /// a column optional in the last events before that column is dropped or renamed.
    pub fn can_precede(self, later: Self) -> bool {
        (self, later) == (Self::MadeOptional, Self::FieldRemoved)
    }
}

#[derive(Clone, PartialEq, Debug)]
pub struct Change {
    pub kind: ChangeKind,
    /// Empty for the value as a whole.
    pub path: String,
    /// Continues a sentence that starts with the path: "was removed".
    pub what: String,
    /// By the format's own rules, a reader with the new schema may fail on old data. Under JSON
    /// Schema, only [`super::obstacles`] does the work that it takes to tell.
    pub breaks_reader: bool,
}

impl Change {
    /// Whether it is a change to that column, or to something inside it.
    pub fn is_in(&self, column: &str) -> bool {
        is_under(&self.path, column)
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.path.as_str() {
            "" => write!(f, "the schema {}", self.what),
            path => write!(f, "`{path}` {}", self.what),
        }
    }
}
