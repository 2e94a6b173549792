//! The verdict on one event of a pending change, under a policy that adapts.

use std::sync::Arc;

use super::adaptations::NO_ROWS;
use super::baselines::Pending;
use super::comparison::Place;
use super::known::Known;
use super::rewrite::{Adapted, Rewrite};
use super::status::{Accept, Action, Candidate, TopicRules, first_event};
use super::tables::Kept;
use super::{Event, Registration, Side, Verdict, Violation, WrittenSchema, framing, reason};
use crate::cdc::{self, Content, Op, dialect};
use crate::schema::{Adaptation, Definition, Fault, Format, Obstacle, Rows, Schema, is_blank};

/// An event whose key passes, and whose value a pending change holds.
pub struct Held<'a, 'e> {
    pub topic: TopicRules<'a>,
    pub event: &'a Event<'a>,
    pub read: &'a dialect::Event<'e>,
    pub key: Option<&'a Known>,
    pub value: &'a Known,
    /// The part of the value that is rewritten, and in plain JSON where that has its rows. `None`
    /// for a source that keeps them otherwise.
    pub payload: Option<(&'a [u8], Option<Rows>)>,
    pub change: &'a Pending,
    pub violation: &'a Violation,
    pub place: Place,
    /// What has to be recorded of its key.
    pub accepted: Vec<(Candidate<'a>, Accept)>,
    pub registered: &'a dyn Fn(&Schema) -> Registration,
}

enum Failure {
    Obstacles(Vec<Obstacle>),
    Misfit(Box<Fault>),
}

impl From<Vec<Obstacle>> for Failure {
    fn from(obstacles: Vec<Obstacle>) -> Self {
        Self::Obstacles(obstacles)
    }
}

fn obstacle(what: impl Into<String>) -> Failure {
    vec![Obstacle::whole(what)].into()
}

impl Held<'_, '_> {
    pub fn verdict(&self) -> Verdict {
        let history = self.topic.history(self.value.candidate());
        let targets = history.map(|it| self.topic.targets(it, &self.place, self.change));
        let mut refusal = None;
        for old in targets.unwrap_or_default() {
            match self.adapt_to(&old) {
                Ok(verdict) => return verdict,
                Err(failure) => refusal = Some(self.refusal(&old, failure)),
            }
        }
        Verdict::Violation(refusal.unwrap_or_else(|| self.violation.clone()).into())
    }

    /// Whether the rewrite that an event got here is that of any event of its schema.
    pub fn holds_anywhere(&self, adapted: &Adapted) -> bool {
        let adaptation = &adapted.rewrite.adaptation;
        self.topic
            .history(self.value.candidate())
            .is_some_and(|it| {
                it.is_usual(adaptation.written().fingerprint())
                    && it.find(self.value.schema.fingerprint()).is_none()
                    && !(adaptation.nulls_a_default() && it.accepted().count() > 1)
            })
    }

    fn refusal(&self, old: &Kept, failure: Failure) -> Violation {
        match failure {
            Failure::Obstacles(obstacles) => reason::not_adaptable(self.violation, &obstacles),
            Failure::Misfit(fault) => {
                let changes = self.topic.gate.changes(old, &self.value.schema);
                let rows = (self.payload.and_then(|it| it.1)).or(cdc::rows_of(&self.value.schema));
                reason::misfit(self.topic.policy, self.violation, &changes, (&fault, rows))
            }
        }
    }

    fn adapt_to(&self, old: &Kept) -> Result<Verdict, Failure> {
        let (topic, source) = (&self.topic, &self.value.schema);
        let (payload, rows) = self.payload.ok_or_else(|| obstacle(NO_ROWS))?;
        if source.definition().is_opaque {
            return Err(obstacle(
                "a rule of its schema encrypts or encodes the payload",
            ));
        }
        let new = (source.fingerprint(), source.definition());
        let mut adaptation = topic.adaptation(old, new, &self.value.record_type, rows)?;
        // Nothing is registered or recorded for an event that does not fit.
        let mut adapted = self.try_on(&adaptation, None, payload)?;
        if let Some((source_id, naming)) = self.value.registry_id() {
            let written = adaptation.written();
            let (id, served) = match (self.registered)(written) {
                Registration::Done(id, served) => (id, served),
                Registration::Refused(why) => return Err(obstacle(&*why)),
                Registration::NotAsked => {
                    return Ok(Verdict::NeedsRegistration(WrittenSchema {
                        schema: written.clone(),
                        source: source.fingerprint(),
                        source_id,
                    }));
                }
            };
            if served.fingerprint().text != written.fingerprint().text {
                adaptation = self.as_served(&served, written)?;
            }
            if !self.names_its_message(adaptation.written(), naming) {
                return Err(obstacle("its message has moved in its Protobuf file"));
            }
            adapted = self.try_on(&adaptation, Some(id), payload)?;
        }
        let written = Candidate {
            side: Side::Value,
            record_type: &self.value.record_type,
            schema: adaptation.written(),
        };
        let is_usual = topic
            .history(written)
            .is_some_and(|it| it.is_usual(written.schema.fingerprint()));
        let mut accepted = self.accepted.clone();
        match (!is_usual).then(|| topic.action(written, &self.place)) {
            None | Some(Action::Pass) => {}
            Some(Action::Accept(accept)) => accepted.push((written, accept)),
            Some(Action::OpenChange(_) | Action::Refuse(_)) => {
                return Err(obstacle(
                    "its additions clash with another schema of the topic",
                ));
            }
        }
        Ok(match accepted.is_empty() {
            true => Verdict::Adapted(adapted),
            false => Verdict::NeedsStateRecord(topic.accept(&accepted, first_event(self.read))),
        })
    }

    /// Records are judged by the text that the registry serves, so that is what is accepted.
    fn as_served(&self, served: &Schema, written: &Schema) -> Result<Arc<Adaptation>, Failure> {
        let (gate, policy) = (self.topic.gate, self.topic.policy);
        let Definition { message, .. } = written.definition();
        let message = message
            .as_ref()
            .map(|name| gate.later_message(served, name));
        Ok(gate.adaptation_to(
            policy,
            message.as_deref().unwrap_or(served),
            &self.value.schema,
        )?)
    }

    /// The bytes that name a Protobuf message stay as they are.
    fn names_its_message(&self, written: &Schema, naming: &[u8]) -> bool {
        let Some(outline) = written.outline() else {
            return true;
        };
        let selector = framing::selector(self.topic.policy.framing, naming);
        let named = selector.and_then(|it| outline.select(&it));
        named == written.definition().message.as_deref().or(outline.first())
    }

    fn try_on(
        &self,
        adaptation: &Arc<Adaptation>,
        id: Option<u32>,
        payload: &[u8],
    ) -> Result<Adapted, Failure> {
        let framing = self.topic.policy.framing;
        let rewrite = Arc::new(Rewrite::new(
            &self.change.id,
            adaptation.clone(),
            id,
            framing,
        ));
        let adapted = Adapted::of(&rewrite, self.event, payload, false).or_else(|fault| match self
            .has_only_its_key(payload)
        {
            true => Adapted::of(&rewrite, self.event, payload, true),
            false => Err(fault),
        });
        adapted.map_err(Failure::Misfit)
    }

    /// By default PostgreSQL logs only the key of a row that is deleted. Debezium fills each other
    /// column with null or a zero, by the column's type and not by what the row held.
    fn has_only_its_key(&self, payload: &[u8]) -> bool {
        let check = || {
            let key = self.key?.schema.model().ok()?;
            let is_in_key = |name: &str| key.field(key.root, name).is_some();
            let (schema, model) = (&self.value.schema, self.value.schema.model().ok()?);
            let Content::Row(event) = Content::of(schema.decode(payload).ok()?, self.event.headers)
            else {
                return None;
            };
            let row = cdc::row(model).unwrap_or(model.root);
            let has_no_value = |(name, value): &(String, _)| {
                is_blank(value)
                    || is_in_key(name)
                    || event.is_flattened && name.starts_with("__")
                    || schema.format() != Format::PlainJson
                        && schema.default_of(row, name).as_ref() == Some(value)
            };
            let has_key = !key.node(key.root).fields().is_empty();
            Some(
                event.op == Op::Delete
                    && has_key
                    && event.before.as_ref()?.iter().all(has_no_value),
            )
        };
        self.place.connector.as_deref() == Some("postgresql") && check() == Some(true)
    }
}
