//! Names and text inside SQL, in forms that nothing in them can break out of.

use super::table::{Engine, TableName};

/// Whether it stands for itself in a literal, whatever the server, the driver and the session are.
pub(super) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || " _-+.,:/@".contains(c)
}

impl Engine {
    pub fn quote(self, identifier: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", identifier.replace('"', "\"\"")),
            Self::Mysql => format!("`{}`", identifier.replace('`', "``")),
        }
    }

    pub fn quote_table(self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.table))
    }

    /// What is not plain is written in hex, since what a backslash means depends on the session,
    /// and JDBC reads `?` and `{` as its own.
    pub fn text_literal(self, text: &str) -> String {
        match self {
            _ if text.chars().all(is_plain) => format!("'{text}'"),
            Self::Postgres => format!(
                "convert_from(decode('{}', 'hex'), 'UTF8')",
                hex::encode(text)
            ),
            Self::Mysql => format!("_utf8mb4 X'{}'", hex::encode(text)),
        }
    }
}
