//! The verdict on a schema that is being registered, before any event has come under it.
//!
//! As everywhere, nothing takes effect until its [`StateRecord`] has come back through the fold.

use std::sync::Arc;

use super::comparison::Place;
use super::status::{Action, Candidate, TopicRules};
use super::{Gate, Side, TopicBaselines, Violation, reason};
use crate::cdc::dialect;
use crate::format::state::StateRecord;
use crate::format::state::baselines::FirstEvent;
use crate::policy::{Evolution, Expected, Policy};
use crate::schema::protobuf::Outline;
use crate::schema::{Obstacle, Schema, Selector};
use crate::text::printable;

/// What a topic's policy makes of a schema by itself.
#[derive(Debug, PartialEq)]
pub enum Admission {
    /// Its events would pass. The state record, if any, makes it the baseline ahead of its first
    /// event; left unwritten, that event does so instead.
    Accepted { baseline: Option<StateRecord> },
    /// It is refused, but those of its events that fit the baseline would be adapted to it.
    Adapted,
    /// Its events would be refused. The state record, if any, opens the pending change ahead of
    /// them.
    Refused {
        violation: Arc<Violation>,
        change: Option<StateRecord>,
        /// Why they would not be adapted, if the policy asks for that.
        obstacles: Option<Vec<Obstacle>>,
    },
}

impl Gate {
    /// Judges a schema that a producer is about to use on one side of a topic.
    ///
    /// An earlier baseline is accepted, since only its events can tell whether they are history. A
    /// schema that cannot be read is refused as `malformed`, with no pending change.
    pub fn judge_schema(
        &self,
        topic: &str,
        policy: &Policy,
        baselines: &TopicBaselines,
        side: Side,
        schema: &Schema,
    ) -> Admission {
        self.topic(topic, policy, baselines).admit(side, schema)
    }

    /// The state record that holds a schema's records on one side of a topic until an approval,
    /// because the registry refused it with the words `said`. `None` if that is already recorded.
    ///
    /// Records are matched by the schema that the registry serves for their id. White space and
    /// key order in JSON aside, `schema` has to be that text, not the producer's.
    pub fn refused_by_registry(
        &self,
        topic: &str,
        policy: &Policy,
        baselines: &TopicBaselines,
        side: Side,
        schema: &Schema,
        said: &str,
    ) -> Option<StateRecord> {
        self.topic(topic, policy, baselines)
            .refused_by_registry(side, schema, said)
    }
}

impl TopicRules<'_> {
    fn admit(&self, side: Side, schema: &Schema) -> Admission {
        let refused = |violation, change| Admission::Refused {
            violation,
            change,
            obstacles: None,
        };
        if self.policy.format == Expected::Bytes {
            return Admission::Accepted { baseline: None };
        }
        let invalid = match schema.unreadable() {
            Some(fault) => Some(reason::fault(side, &fault)),
            None if side == Side::Key || self.policy.format.admits(schema.format()) => None,
            None => Some(reason::unexpected_format(self.policy, schema.format())),
        };
        match invalid {
            Some(violation) if self.policy.allows(violation.rule) => {
                return Admission::Accepted { baseline: None };
            }
            Some(violation) => return refused(Arc::new(violation), None),
            None => {}
        }
        let in_use = self.message_in_use(side, schema);
        let schema = in_use.as_deref().unwrap_or(schema);
        let record_type = &self.record_type(schema);
        let it = Candidate {
            side,
            record_type,
            schema,
        };
        let (settled, history) = (self.settled_action(it), self.history(it));
        // Only events can tell which of a file's messages the topic carries, whether these are
        // documents, and which table a schema is of.
        let is_left_to_events = || match history {
            None => schema.outline().is_some_and(Outline::offers_a_choice),
            Some(history) => {
                schema.model().is_ok_and(dialect::may_be_flattened_document)
                    || self.comparison(it, history).may_suit_a_table(self.name)
            }
        };
        let is_settled = settled.is_some();
        match settled.unwrap_or_else(|| self.action(it, &Place::default())) {
            Action::Pass => Admission::Accepted { baseline: None },
            Action::Accept(_) if history.is_none() && is_left_to_events() => {
                Admission::Accepted { baseline: None }
            }
            Action::Accept(accept) => Admission::Accepted {
                baseline: Some(self.accept(&[(it, accept)], FirstEvent::default())),
            },
            _ if !is_settled && is_left_to_events() => Admission::Accepted { baseline: None },
            Action::OpenChange(violation) => {
                let change = self.open_change(it, FirstEvent::default(), None);
                self.unless_adapted(it, violation, Some(change))
            }
            Action::Refuse(violation) => self.unless_adapted(it, violation, None),
        }
    }

    fn unless_adapted(
        &self,
        it: Candidate<'_>,
        violation: Arc<Violation>,
        change: Option<StateRecord>,
    ) -> Admission {
        let would_try = match self.change_of(&violation) {
            Some(open) => self.adapts(open),
            None => change.is_some() && self.policy.adapts(it.side),
        };
        let Some(history) = self.history(it).filter(|_| would_try) else {
            return Admission::Refused {
                violation,
                change,
                obstacles: None,
            };
        };
        let new = (it.schema.fingerprint(), it.schema.definition());
        match self.adaptation(&history.kept(), new, it.record_type, None) {
            Ok(_) => Admission::Adapted,
            Err(obstacles) => Admission::Refused {
                violation: reason::not_adaptable(&violation, &obstacles).into(),
                change,
                obstacles: Some(obstacles),
            },
        }
    }

    fn refused_by_registry(&self, side: Side, schema: &Schema, said: &str) -> Option<StateRecord> {
        let in_use = self.message_in_use(side, schema);
        let schema = in_use.as_deref().unwrap_or(schema);
        let it = Candidate {
            side,
            record_type: &self.record_type(schema),
            schema,
        };
        let is_held = self
            .schemas
            .refused_by_registry(side, schema.fingerprint())
            .is_some();
        let is_approved = self.history(it).is_some_and(|history| {
            history.baseline.by_operator && history.baseline.fingerprint == schema.fingerprint()
        });
        let said = Some(printable(said, 600));
        (!is_held && !is_approved).then(|| self.open_change(it, FirstEvent::default(), said))
    }

    /// The record that opens a pending change for a schema that is [`super::Lookup::Quarantined`].
    pub(super) fn hold(&self, side: Side, schema: &Schema, reason: &str) -> Option<StateRecord> {
        // The topic may have had the schema all along, through a subject of its own.
        let is_known = self.policy.evolution != Evolution::None
            && self.admit(side, schema) == (Admission::Accepted { baseline: None });
        (!is_known).then(|| self.refused_by_registry(side, schema, reason))?
    }

    /// A registration is of a whole Protobuf file. This is the message of it that the baseline is
    /// of, where that is not the first.
    fn message_in_use(&self, side: Side, file: &Schema) -> Option<Arc<Schema>> {
        let outline = file.outline()?;
        let baseline = self.schemas.history(side, "")?;
        let name = match &baseline.definition.message {
            Some(name) => name.clone(),
            None => baseline.schema().outline()?.first()?.to_owned(),
        };
        let name = outline.select(&Selector::Name(name))?;
        (Some(name) != outline.first()).then(|| self.gate.later_message(file, name))
    }
}
