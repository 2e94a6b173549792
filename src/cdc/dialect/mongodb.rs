//! Debezium's MongoDB connector. Its envelope holds a document as one string, and has had `before`
//! only since 2.0. `ExtractNewDocumentState` makes a schema of each document.

use super::event::Event;
use super::interface::{Columns, Dialect};
use super::outline::Outline;
use super::value::Value;
use crate::schema::{Leaf, Model};

pub struct Mongodb;

impl Dialect for Mongodb {
    fn name(&self) -> &'static str {
        "an envelope of Debezium's MongoDB connector"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        value.has_text("after") && value.has_op_and_source()
    }

    fn columns(&self, _: Outline<'_>) -> Columns {
        Columns::Hidden
    }

    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        value.of_source(if name == "table" { "collection" } else { name })
    }
}

/// Whether a record says that it is a flattened document, which no schema is a contract for.
pub fn is_flattened_document(event: &Event<'_>) -> bool {
    !event.is_envelope()
        && (event.connector().as_deref() == Some("mongodb")
            || event.value.member("__collection").is_some())
}

/// Whether a schema looks like one that was made of a document. A table's could look the same.
pub fn may_be_flattened_document(model: &Model) -> bool {
    let root = model.node(model.root);
    model.field(model.root, "_id").is_some()
        && root.short_name() != Some("Value")
        && root.fields().iter().all(|field| field.slot.nullable)
}
