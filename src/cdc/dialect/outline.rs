//! The outermost members of a schema or of plain JSON, by which a dialect knows its own.

use crate::cdc::JsonParts;
use crate::schema::{Kind, Model};

#[derive(Clone, Copy)]
pub enum Outline<'a> {
    Schema(&'a Model),
    Json(&'a JsonParts<'a>),
}

impl<'a> Outline<'a> {
    /// The schema's full name. Plain JSON has none.
    pub fn name(self) -> &'a str {
        match self {
            Self::Schema(model) => model.node(model.root).traits().name.as_deref(),
            Self::Json(_) => None,
        }
        .unwrap_or_default()
    }

    pub fn has(self, name: &str) -> bool {
        self.is(name, |_| true, |_| true)
    }

    pub fn has_text(self, name: &str) -> bool {
        self.is(name, |it| matches!(it, Kind::String), |it| it == b'"')
    }

    pub fn has_object(self, name: &str) -> bool {
        self.is(name, |it| matches!(it, Kind::Record(_)), |it| it == b'{')
    }

    /// Whether it has an operation and a source, as all of Debezium's envelopes do.
    pub fn has_op_and_source(self) -> bool {
        self.is("op", |_| true, |it| it == b'"') && self.has_object("source")
    }

    #[inline]
    fn is(self, name: &str, kind: fn(&Kind) -> bool, first_byte: fn(u8) -> bool) -> bool {
        match self {
            Self::Schema(model) => {
                (model.field(model.root, name)).is_some_and(|slot| kind(&model.node(slot).kind))
            }
            Self::Json(parts) => (parts.get(name)).is_some_and(|text| first_byte(text[0])),
        }
    }
}
