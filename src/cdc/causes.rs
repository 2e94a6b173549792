//! The usual causes of a change that nobody made to the table, and what to do about each.

use super::dialect::may_be_flattened_document;
use super::names::shadow_name;
use super::origin::Origin;
use crate::schema::{Change, ChangeKind, Schema};

/// What is known of where a refused schema came from.
pub struct Circumstances<'a> {
    /// The kind of database, as in `postgresql`.
    pub connector: Option<&'a str>,
    pub origin: &'a Origin,
    /// Whether the schema that it is compared with was first seen in a snapshot.
    pub follows_snapshot: bool,
}

impl Circumstances<'_> {
    /// A sentence with no full stop, if something other than a migration may explain `change`.
    pub fn likely_cause(&self, schema: &Schema, change: &Change) -> Option<&'static str> {
        let model = schema.model().ok()?;
        let is_removal = change.kind == ChangeKind::FieldRemoved;
        let is_boolean_and_number = ["from boolean to int", "8 to boolean", "16 to boolean"]
            .iter()
            .any(|words| change.what.contains(words));
        let table = self.origin.table.as_deref().unwrap_or_default();
        let is_shadow = shadow_name(table).is_some_and(|(_, it)| ["gho", "new"].contains(&it));
        Some(match self.connector {
            // The outbox router gives an expanded payload this name.
            _ if model.node(model.root).short_name() == Some("payload") => {
                "The outbox router infers a schema for each event; give such a topic a policy with \
                 evolution = \"none\""
            }
            None if may_be_flattened_document(model) => {
                "If these are MongoDB documents, each has a schema of its own; give such a topic a \
                 policy with evolution = \"none\""
            }
            Some("mysql" | "mariadb") if is_shadow => {
                "This looks like the shadow table of gh-ost or pt-online-schema-change, which each \
                 migration makes anew; leave such tables out with table.exclude.list"
            }
            Some("mysql" | "mariadb") if is_boolean_and_number => {
                "A BOOL column is a boolean in the binlog's DDL and a TINYINT(1) in a snapshot; \
                 Debezium's TinyIntOneToBooleanConverter makes it a boolean in both"
            }
            Some("postgresql") if is_removal && self.follows_snapshot => {
                "A generated column looks like this too, since only snapshots carry it; that needs \
                 one approval"
            }
            Some("maxwell") if is_removal => {
                "A null looks like this too under Maxwell's output_nulls=false; give such a topic a \
                 policy with evolution = \"none\""
            }
            _ => return None,
        })
    }
}
