//! Judges records one by one. A record that the fast path does not pass has both its sides read, and
//! goes on to `decision` unless their schemas alone settle it.

use super::decision::ReadRecord;
use super::fast_path::FastPath;
use super::known::Known;
use super::reader::{PayloadReader, Stop, Valid};
use super::rewrite::Adapted;
use super::status::{Action, TopicRules};
use super::{Event, Lookup, Registration, Side, Verdict, framing};
use crate::cdc::dialect::{self, EventKind};
use crate::cdc::{self, JsonParts, SourceTime};
use crate::policy::Expected;
use crate::schema::{Format, Schema, SchemaId};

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
