//! Names and text inside SQL, in forms that nothing in them can break out of.

use super::table::{Engine, TableName};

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
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" _-+.,:/@".contains(&byte);
        match self {
            _ if text.bytes().all(is_plain) => format!("'{text}'"),
            Self::Postgres => format!(
                "convert_from(decode('{}', 'hex'), 'UTF8')",
                hex::encode(text)
            ),
            Self::Mysql => format!("_utf8mb4 X'{}'", hex::encode(text)),
        }
    }
}
