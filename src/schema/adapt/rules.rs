//! What adapting is told beside the two schemas, and why it can be impossible.

use std::collections::BTreeMap;

/// Where a schema has its table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    InBeforeAndAfter,
    AtTheTop,
}

/// What a record of a schema is, which decides how its fields are treated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    /// Outside the rows, and so no part of what consumers were promised.
    Envelope,
    /// The envelope's outermost record.
    Top,
    Row,
    /// Inside a column.
    Nested,
}

impl Level {
    pub fn of_root(rows: Rows) -> Self {
        match rows {
            Rows::InBeforeAndAfter => Self::Top,
            Rows::AtTheTop => Self::Row,
        }
    }

    pub fn of_field(self, name: &str) -> Self {
        match self {
            Self::Top if matches!(name, "before" | "after") => Self::Row,
            Self::Top | Self::Envelope => Self::Envelope,
            Self::Row | Self::Nested => Self::Nested,
        }
    }
}

/// What a policy says of columns that are gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ColumnRules {
    /// From a column's old name to its new one.
    pub renamed: BTreeMap<String, String>,
    /// The value of a required column that was dropped, as JSON in the form that people write.
    pub fill: BTreeMap<String, String>,
}

impl ColumnRules {
    /// The column's own name, and then each name that it was given in turn.
    pub fn names_of<'a>(&'a self, column: &'a str) -> impl Iterator<Item = &'a str> {
        let next = |name: &&str| self.renamed.get(*name).map(String::as_str);
        // Two columns can have swapped their names.
        std::iter::successors(Some(column), next).take(self.renamed.len() + 1)
    }

    /// The names under which a field of a record at `level` may be found.
    pub(super) fn sources_of<'a>(
        &'a self,
        field: &'a str,
        level: Level,
    ) -> impl Iterator<Item = &'a str> {
        let most = if level == Level::Row { usize::MAX } else { 1 };
        self.names_of(field).take(most)
    }
}

/// Why no event of a schema can be adapted.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// As in a [`Change`](crate::schema::Change), and empty for the schema as a whole.
    pub path: String,
    /// A whole clause, with the way out if there is one.
    pub what: String,
}

impl Obstacle {
    pub fn whole(what: impl Into<String>) -> Self {
        Self {
            path: String::new(),
            what: what.into(),
        }
    }
}
