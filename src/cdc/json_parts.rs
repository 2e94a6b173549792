//! The members of a JSON object that tell which converter wrote it, and in which dialect.

use crate::schema::{Fault, json};

/// The names that are looked for in every value, in the one pass that checks its grammar.
const NAMES: [&[u8]; 14] = [
    b"schema",
    b"payload",
    b"before",
    b"after",
    b"op",
    b"source",
    b"data",
    b"type",
    b"database",
    b"table",
    b"ts",
    b"isDdl",
    b"specversion",
    b"_id",
];

#[derive(Clone, Copy, Default)]
pub struct JsonParts<'a> {
    pub whole: &'a [u8],
    members: usize,
    found: [Option<&'a [u8]>; NAMES.len()],
    /// Whether a member's name starts with `__`, as those do that a transform adds.
    pub has_added_members: bool,
}

impl<'a> JsonParts<'a> {
    /// Takes any well-formed JSON.
    pub fn of(whole: &'a [u8]) -> Result<Self, Box<Fault>> {
        let mut parts = Self {
            whole,
            ..Self::default()
        };
        json::scan(whole, |name, value| {
            let name = name.bytes();
            parts.members += 1;
            parts.has_added_members |= name.starts_with(b"__");
            if let Some(at) = NAMES.iter().position(|it| **it == *name) {
                parts.found[at] = Some(value);
            }
        })?;
        Ok(parts)
    }

    /// A member's text. A name that is not one of `NAMES` takes another pass.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        match NAMES.iter().position(|it| *it == name.as_bytes()) {
            Some(at) => self.found[at],
            None => json::find(self.whole, &[name]),
        }
    }

    /// The schema and the payload, if these are all that there is.
    pub fn connect(&self) -> Option<(&'a [u8], &'a [u8])> {
        (self.get("schema").zip(self.get("payload"))).filter(|_| self.members == 2)
    }

    /// The object in a `payload` with no schema beside it, which is how TiCDC writes plain JSON.
    pub fn wrapped(&self) -> Option<&'a [u8]> {
        let is_alone = self.members == 1 || matches!(self.connect(), Some((b"null", _)));
        (self.get("payload")).filter(|payload| is_alone && payload.starts_with(b"{"))
    }
}
