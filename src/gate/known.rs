//! What a reader remembers of the last schema that it met, so that the next record under the same
//! one is not compared again.

use std::sync::Arc;

use super::Side;
use super::comparison::Place;
use super::rewrite::Rewrite;
use super::status::{Action, Candidate, TopicRules};
use crate::cdc::{self, Origin, dialect};
use crate::schema::{Schema, SchemaId};

/// How a schema's last event was adapted, and at which place. With no place, it holds at any.
pub type LastRewrite = (Option<Place>, Arc<Rewrite>);

/// A schema that a record had, and how it stands.
pub struct Known {
    pub provenance: Provenance,
    side: Side,
    pub record_type: String,
    pub schema: Arc<Schema>,
    pub is_control: bool,
    pub is_envelope: bool,
    /// `None` if it depends on the event's source.
    pub settled: Option<Action>,
    /// The last place that it was judged at.
    placed: Option<(Place, Action)>,
    pub rewrite: Option<LastRewrite>,
}

impl Known {
    pub fn new(
        topic: &TopicRules<'_>,
        side: Side,
        provenance: Provenance,
        record_type: String,
        schema: Arc<Schema>,
    ) -> Self {
        let mut known = Self {
            provenance,
            side,
            record_type,
            is_control: cdc::is_control(&schema),
            is_envelope: cdc::is_envelope(&schema),
            schema,
            settled: None,
            placed: None,
            rewrite: None,
        };
        // A schema that cannot be read refuses every payload before its action matters.
        known.settled = match known.schema.model() {
            Ok(_) => topic.settled_action(known.candidate()),
            Err(_) => Some(Action::Pass),
        };
        known
    }

    pub fn candidate(&self) -> Candidate<'_> {
        Candidate {
            side: self.side,
            record_type: &self.record_type,
            schema: &self.schema,
        }
    }

    /// With the bytes that name a Protobuf message.
    pub fn registry_id(&self) -> Option<(SchemaId, &[u8])> {
        match &self.provenance {
            Provenance::Registry(id, naming) => Some((*id, naming)),
            _ => None,
        }
    }

    /// What is to be done with an event of `table` under this schema.
    pub fn action(
        &mut self,
        topic: &TopicRules<'_>,
        table: &Origin,
        event: &dialect::Event<'_>,
    ) -> Action {
        if let Some(action) = &self.settled {
            return action.clone();
        }
        if topic.is_latest(self.candidate(), table) {
            return Action::Pass;
        }
        let place = topic.place(self.candidate(), table.clone(), event);
        let action = match self.placed.take() {
            Some((last, action)) if last == place => action,
            _ => topic.action(self.candidate(), &place),
        };
        self.placed = Some((place, action.clone()));
        action
    }
}

/// Where a schema came from, which is how the next record can be seen to have the same one.
#[derive(PartialEq)]
pub enum Provenance {
    /// With the bytes that name a Protobuf message.
    Registry(SchemaId, Vec<u8>),
    Embedded,
    LearnedBaseline,
    /// A pending change in plain JSON that any row with its columns is of.
    LearnedChange,
    NoKey,
    Other,
}
