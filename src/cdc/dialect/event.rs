//! One event, read through its dialect. Nothing is read before it is asked for.

use super::flattened;
use super::interface::{Dialect, EventKind};
use super::value::{Leaves, Value};
use crate::cdc::{JsonParts, Origin, Source, SourceInfo};
use crate::schema::{Leaf, Rows};
use crate::wire::Headers;

/// Longer text in `source` is no name or position, and is not kept.
const MAX_TEXT_BYTES: usize = 1024;

pub struct Event<'a> {
    pub dialect: &'static dyn Dialect,
    pub(super) value: Value<'a>,
}

impl<'a> Event<'a> {
    pub fn of_json(
        dialect: &'static dyn Dialect,
        parts: JsonParts<'a>,
        headers: Headers<'a>,
    ) -> Self {
        let value = Value::new(parts, None, headers);
        Self { dialect, value }
    }

    /// For a payload that only its schema can read.
    pub fn of_leaves(
        dialect: &'static dyn Dialect,
        leaves: Leaves<'a>,
        headers: Headers<'a>,
    ) -> Self {
        let value = Value::new(JsonParts::default(), Some(leaves), headers);
        Self { dialect, value }
    }

    /// Takes from the key what `ByLogicalTableRouter` says of the table.
    pub fn read_key(&mut self, leaves: Leaves<'_>) {
        if !self.is_envelope()
            && let Some(Leaf::Text(table)) = leaves(&["__dbz__physicalTableIdentifier"])
        {
            self.value.physical_table = Some(table);
        }
    }

    pub fn kind(&self) -> EventKind {
        self.dialect.kind(&self.value)
    }

    pub fn plain_row(&self) -> Option<&'a [u8]> {
        self.dialect.plain_row(&self.value)
    }

    /// In plain JSON, the row that a delete has in `before`.
    pub fn deleted_plain_row(&self) -> Option<&'a [u8]> {
        let before = self
            .value
            .parts()
            .get("before")
            .filter(|it| it.starts_with(b"{"));
        before.filter(|_| self.dialect.plain_rows() == Some(Rows::InBeforeAndAfter))
    }

    /// Its text, if it is JSON.
    pub fn json(&self) -> &'a [u8] {
        self.value.parts().whole
    }

    /// Whether the dialect is one that keeps the row apart from the rest.
    pub fn is_envelope(&self) -> bool {
        self.dialect.name() != flattened::NAME
    }

    pub fn embedded(&self) -> Option<(&'a [u8], &'a [u8])> {
        self.dialect.embedded(self.value.parts())
    }

    pub fn origin(&self) -> Origin {
        Origin::read(|name| self.text(name))
    }

    /// The kind of database, as in `postgresql`.
    pub fn connector(&self) -> Option<String> {
        self.text("connector")
    }

    pub fn source(&self) -> Source {
        Source::read(self.kind() == EventKind::Truncate, |name| self.member(name))
    }

    pub fn source_info(&self) -> SourceInfo {
        SourceInfo::read(|name| self.member(name))
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        match self.member(name)? {
            Leaf::Text(text) => Some(text),
            Leaf::Integer(_) => None,
        }
    }

    fn member(&self, name: &str) -> Option<Leaf> {
        let is_kept = |it: &Leaf| !matches!(it, Leaf::Text(text) if text.len() > MAX_TEXT_BYTES);
        self.dialect.source(&self.value, name).filter(is_kept)
    }
}
