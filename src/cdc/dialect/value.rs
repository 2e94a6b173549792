//! A valid value's members and its record's headers, as a dialect reads them.

use std::cell::OnceCell;

use crate::cdc::JsonParts;
use crate::schema::{Leaf, json};
use crate::wire::Headers;

/// Reads the integer or the text under a path of field names.
pub type Leaves<'a> = &'a dyn Fn(&[&str]) -> Option<Leaf>;

/// A row has no more columns than this, and an envelope far fewer members.
const MAX_MEMBERS: usize = 8192;

type Members<'a> = Vec<(json::Text<'a>, &'a [u8])>;

pub struct Value<'a> {
    /// Empty for a payload that is not JSON.
    parts: JsonParts<'a>,
    binary: Option<Leaves<'a>>,
    pub headers: Headers<'a>,
    /// What a router has put in the key to tell tables apart.
    pub physical_table: Option<String>,
    top: OnceCell<Members<'a>>,
    source: OnceCell<Members<'a>>,
}

impl<'a> Value<'a> {
    pub fn new(parts: JsonParts<'a>, binary: Option<Leaves<'a>>, headers: Headers<'a>) -> Self {
        Self {
            parts,
            binary,
            headers,
            physical_table: None,
            top: OnceCell::new(),
            source: OnceCell::new(),
        }
    }

    pub fn parts(&self) -> &JsonParts<'a> {
        &self.parts
    }

    pub fn member(&self, name: &str) -> Option<Leaf> {
        match self.binary {
            Some(leaf) => leaf(&[name]),
            None => find(self.top.get_or_init(|| members(self.parts.whole)), name),
        }
    }

    /// A member of the member `source`.
    pub fn of_source(&self, name: &str) -> Option<Leaf> {
        let source = || members(self.parts.get("source").unwrap_or_default());
        match self.binary {
            Some(leaf) => leaf(&["source", name]),
            None => find(self.source.get_or_init(source), name),
        }
    }

    /// The text of a JSON string member that has no escapes.
    pub fn word(&self, name: &str) -> Option<&'a [u8]> {
        self.parts
            .get(name)?
            .strip_prefix(b"\"")?
            .strip_suffix(b"\"")
    }
}

fn members(object: &[u8]) -> Members<'_> {
    let mut members = Vec::with_capacity(24);
    json::Cursor::new(object).members(|name, cursor| {
        members.push((name, cursor.value()?));
        (members.len() < MAX_MEMBERS).then_some(())
    });
    members
}

fn find(members: &Members<'_>, name: &str) -> Option<Leaf> {
    let (_, value) = members.iter().rfind(|it| it.0.is(name))?;
    json::leaf(value, &[])
}
