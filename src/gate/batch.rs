//! Judges records one by one: reads both sides, asks where in its table's history the event stands
//! if that matters, and settles the two sides together.

use std::sync::Arc;

use super::adapting::Held;
use super::fast_path::FastPath;
use super::reader::{Known, PayloadReader, Stop, Valid};
use super::rewrite::Adapted;
use super::status::{Action, TopicRules, first_event};
use super::{Event, Lookup, Registration, Side, Verdict, framing};
use crate::cdc::dialect::{self, EventKind};
use crate::cdc::{self, JsonParts, SourceTime};
use crate::policy::Expected;
use crate::schema::{Format, Rows, Schema, SchemaId};

/// Judges the records of one topic against its baselines as they stand.
pub struct BatchJudge<'a> {
    topic: TopicRules<'a>,
    pub(super) fast_path: Option<FastPath<'a>>,
    key: PayloadReader<'a>,
    value: PayloadReader<'a>,
    registered: &'a dyn Fn(&Schema) -> Registration,
}

impl<'a> BatchJudge<'a> {
    pub(super) fn new(
        topic: TopicRules<'a>,
        schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Self {
        let [key, value] =
            [Side::Key, Side::Value].map(|side| PayloadReader::new(side, topic, schemas));
        Self {
            topic,
            fast_path: FastPath::of(topic),
            key,
            value,
            registered: &|_| Registration::NotAsked,
        }
    }

    /// Tells it of the schemas that adapted records are written under.
    pub fn knowing(self, registered: &'a dyn Fn(&Schema) -> Registration) -> Self {
        Self { registered, ..self }
    }

    /// When an event happened, as far as can be told with the schemas at hand.
    pub fn source_time(&self, event: &Event<'_>) -> SourceTime {
        let TopicRules { gate, policy, .. } = self.topic;
        let fast_path = self.fast_path.as_ref().and_then(|it| it.source_time(event));
        fast_path.unwrap_or_else(|| gate.source_time(event, policy.framing, self.value.schemas))
    }

    #[inline]
    pub fn judge(&mut self, event: &Event<'_>) -> Verdict {
        match self.fast_path.as_ref().is_some_and(|it| it.passes(event)) {
            true => Verdict::Pass,
            false => self.judge_in_full(event).unwrap_or_else(|verdict| verdict),
        }
    }

    /// The error is a verdict that is reached before both sides have been read.
    fn judge_in_full(&mut self, event: &Event<'_>) -> Result<Verdict, Verdict> {
        let (topic, policy) = (self.topic, self.topic.policy);
        if !topic.compares_schemas()
            && let Some(record) = topic.close_a_change()
        {
            return Ok(Verdict::NeedsStateRecord(record));
        }
        if policy.format == Expected::Bytes {
            return Ok(Verdict::Pass);
        }
        let unless_allowed = |side, stop| match stop {
            Stop::Invalid(violation) if policy.allows(violation.rule) => Ok(()),
            Stop::Invalid(violation) => Err(Verdict::Violation(
                framing::with_advice(*violation, policy.framing, side, event).into(),
            )),
            Stop::NeedsSchema(id) => Err(Verdict::NeedsSchema(id, side)),
            Stop::NeedsStateRecord(record) => Err(Verdict::NeedsStateRecord(*record)),
        };
        let read = self.value.value(event);
        let valid =
            read.or_else(|stop| unless_allowed(Side::Value, stop).map(|()| Valid::default()))?;
        let value = valid.payload.and(self.value.last.as_mut());
        let read = self.key.key(event, &valid, value.as_deref());
        let key_payload = read.or_else(|stop| unless_allowed(Side::Key, stop).map(|()| None))?;
        let mut key = key_payload.and(self.key.last.as_mut());
        if value.as_ref().is_some_and(|it| it.is_control) {
            key = key.filter(|it| matches!(it.settled, Some(Action::Refuse(_))));
        }
        let passes = |side: &Option<&mut Known>| {
            (side.as_ref()).is_none_or(|it| matches!(it.settled, Some(Action::Pass)))
        };
        if passes(&key) && passes(&value) {
            return Ok(Verdict::Pass);
        }
        let adaptable = valid.adaptable();
        if let Some(((None, rewrite), (payload, _))) = value
            .as_ref()
            .and_then(|it| it.rewrite.as_ref())
            .zip(adaptable)
            && passes(&key)
            && let Ok(adapted) = Adapted::of(rewrite, event, payload, false)
        {
            return Ok(Verdict::Adapted(adapted));
        }

        let schema = value.as_ref().map(|it| it.schema.clone());
        let leaves = |path: &[&str]| schema.as_ref()?.leaf(valid.payload?, path);
        let mut read = match (valid.plain, &schema, valid.payload) {
            (Some(plain), ..) => plain.event,
            (None, Some(schema), Some(payload)) if is_json(schema) => {
                let parts = JsonParts::of(payload).unwrap_or_default();
                dialect::Event::of_json(cdc::dialect_of(schema), parts, event.headers)
            }
            (None, Some(schema), _) => {
                dialect::Event::of_leaves(cdc::dialect_of(schema), &leaves, event.headers)
            }
            (None, None, _) => {
                dialect::Event::of_leaves(dialect::FLATTENED, &leaves, event.headers)
            }
        };
        if let Some((known, payload)) = key
            .as_ref()
            .zip(key_payload)
            .filter(|_| event.value.is_some())
        {
            read.read_key(&|path| known.schema.leaf(payload, path));
        }
        if event.key.is_none() && key.is_some() && !is_of_a_row(&read) {
            key = None;
        }
        let record = ReadRecord {
            topic,
            event,
            read: &read,
            adaptable,
            registered: self.registered,
        };
        Ok(record.decide(key, value))
    }
}

fn is_json(schema: &Schema) -> bool {
    matches!(schema.format(), Format::ConnectJson | Format::JsonSchema)
        && !schema.definition().is_opaque
}

/// Whether a null key shows that the event's table has none. A truncate never has one.
fn is_of_a_row(event: &dialect::Event<'_>) -> bool {
    matches!(event.kind(), EventKind::Change | EventKind::Snapshot)
        && event.origin().table.is_some()
}

/// A record whose key and value are both valid.
struct ReadRecord<'a> {
    topic: TopicRules<'a>,
    event: &'a Event<'a>,
    read: &'a dialect::Event<'a>,
    adaptable: Option<(&'a [u8], Option<Rows>)>,
    registered: &'a dyn Fn(&Schema) -> Registration,
}

impl ReadRecord<'_> {
    /// If either side is refused, neither is recorded.
    fn decide(&self, key: Option<&mut Known>, value: Option<&mut Known>) -> Verdict {
        let (topic, event) = (&self.topic, self.read);
        let is_document = dialect::is_flattened_document(event);
        if is_document && let Some(record) = topic.close_a_change() {
            return Verdict::NeedsStateRecord(record);
        }
        let table = event.origin();
        let mut sides = [key, value].map(|known| {
            let known = known.filter(|it| !is_document || it.settled.is_some())?;
            let action = known.action(topic, &table, event);
            Some((known, action))
        });
        let had_no_key = |key: &Known| {
            (topic.history(key.candidate())).is_some_and(|it| it.definition.is_no_key())
        };
        if let [
            Some((key, key_action @ Action::OpenChange(_))),
            Some((value, Action::Accept(_))),
        ] = &mut sides
            && had_no_key(key)
            && (topic.learned_baseline(Side::Value, &value.record_type))
                .is_some_and(|row| is_of_new_columns(&key.schema, &row))
        {
            *key_action = Action::BECOMES_LATEST;
        }

        let (mut refused, mut accepted) = ([None, None], Vec::new());
        for (refusal, (known, action)) in
            (refused.iter_mut().zip(&sides)).filter_map(|(it, side)| Some((it, side.as_ref()?)))
        {
            match action {
                Action::Pass => {}
                Action::Accept(accept) => accepted.push((known.candidate(), *accept)),
                Action::OpenChange(_) => {
                    let record = topic.open_change(known.candidate(), first_event(event), None);
                    return Verdict::NeedsStateRecord(record);
                }
                Action::Refuse(violation) => *refusal = Some(violation),
            }
        }
        let changes = refused.iter().flatten().map(|it| topic.change_of(it));
        if refused != [None, None]
            && changes.clone().all(|it| it.is_some())
            && let Some(step) = topic.by_permit(changes.flatten())
        {
            return step;
        }
        let [key, value] = sides.each_ref().map(|it| it.as_ref().map(|it| &*it.0));
        let adapting = refused[1].and_then(|it| topic.change_of(it).filter(|it| topic.adapts(it)));
        let (violation, change, known) = match (refused, adapting.zip(value)) {
            ([None, None], _) if accepted.is_empty() => return Verdict::Pass,
            ([None, None], _) => {
                return Verdict::NeedsStateRecord(topic.accept(&accepted, first_event(event)));
            }
            ([None, Some(violation)], Some((change, known))) => (violation, change, known),
            // Both changes wait, and the one that adds the key's column is the one to report.
            ([Some(_), Some(of_value)], None) if key.is_some_and(had_no_key) => {
                return Verdict::Violation(Arc::clone(of_value));
            }
            ([Some(violation), _] | [None, Some(violation)], _) => {
                return Verdict::Violation(Arc::clone(violation));
            }
        };

        let place = topic.place(known.candidate(), table, event);
        if let Some(((Some(last), rewrite), (payload, _))) =
            known.rewrite.as_ref().zip(self.adaptable)
            && (*last == place && accepted.is_empty())
            && let Ok(adapted) = Adapted::of(rewrite, self.event, payload, false)
        {
            return Verdict::Adapted(adapted);
        }
        let held = Held {
            topic: self.topic,
            event: self.event,
            read: event,
            key,
            value: known,
            payload: self.adaptable,
            change,
            violation,
            place,
            accepted,
            registered: self.registered,
        };
        let verdict = held.verdict();
        if let Verdict::Adapted(adapted) = &verdict {
            let is_placed = !held.holds_anywhere(adapted);
            let rewrite = (is_placed.then_some(held.place), adapted.rewrite.clone());
            sides[1]
                .iter_mut()
                .for_each(|it| it.0.rewrite = Some(rewrite.clone()));
        }
        verdict
    }
}

/// Whether a key in plain JSON comes with the columns that it is made of. No earlier row can have
/// had those, so it counts as their addition.
pub fn is_of_new_columns(key: &Schema, earlier_row: &Schema) -> bool {
    let columns = key.columns().zip(earlier_row.columns());
    columns.is_some_and(|(key, row)| !key.shares_a_name_with(row))
}
