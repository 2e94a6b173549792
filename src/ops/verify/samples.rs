//! The newest event of each table near a topic's end, which tells what its key and columns are now.

use std::sync::Arc;

use super::error::VerifyError;
use super::records::{Event, Events, RecordKey};
use crate::cdc::{self, Content, Fields, Op, Origin, Source};
use crate::kafka::Start;
use crate::schema::{Datum, Format, Model, Schema, Slot};
use crate::services::Services;

/// Offsets before each partition's end. The later ones are for a topic that ends in deletes.
const DEPTHS: [i64; 3] = [20, 2_000, i64::MAX];

#[derive(Clone)]
pub struct Sample {
    pub origin: Origin,
    pub timestamp: i64,
    /// `None` if the record has no key, and empty if its key has no fields.
    pub key: Option<Vec<(String, Datum)>>,
    pub record_key: RecordKey,
    pub is_flattened: bool,
    pub row: Fields,
    /// Of the newest event that came from the log, and not from a snapshot.
    pub streamed: Option<Source>,
    is_delete: bool,
    schema: Option<Arc<Schema>>,
}

impl Sample {
    /// `None` unless the event has a row.
    pub fn of(event: &Event) -> Option<Self> {
        let Content::Row(row_event) = &event.content else {
            return None;
        };
        Some(Self {
            origin: row_event.origin().to_owned(),
            timestamp: event.at.timestamp,
            key: match &event.key {
                RecordKey::Null => None,
                RecordKey::Typed(Datum::Struct(fields)) => Some(fields.clone()),
                _ => Some(Vec::new()),
            },
            is_flattened: row_event.is_flattened,
            record_key: event.key.clone(),
            row: row_event.row()?.clone(),
            streamed: (row_event.op != Op::Read).then(|| row_event.source()),
            is_delete: row_event.op == Op::Delete,
            schema: (event.schema.clone()).filter(|it| it.format() != Format::PlainJson),
        })
    }

    /// A repair's delete is new, but has the schema of its row's last event.
    fn rank(&self) -> (bool, i64) {
        (!self.is_delete, self.timestamp)
    }

    fn row_type(&self) -> Option<(&Schema, &Model, Slot)> {
        let schema = self.schema.as_deref()?;
        let model = schema.model().ok()?;
        Some((schema, model, cdc::row_or_root(model)))
    }

    pub fn has_schema(&self) -> bool {
        self.schema.is_some()
    }

    pub fn has(&self, field: &str) -> bool {
        self.row.iter().any(|it| it.0 == field) || self.type_of(field).is_some()
    }

    pub fn type_of(&self, field: &str) -> Option<(&Model, Slot)> {
        let (_, model, row) = self.row_type()?;
        Some((model, model.field(row, field)?))
    }

    pub fn default_of(&self, field: &str) -> Option<Datum> {
        let (schema, _, row) = self.row_type()?;
        schema.default_of(row, field)
    }
}

/// The newest comes first. `None` for a topic of Debezium's own, which holds no table.
pub async fn samples(services: &Services, topic: &str) -> Result<Option<Vec<Sample>>, VerifyError> {
    let mut samples: Vec<Sample> = Vec::new();
    for depth in DEPTHS {
        let mut events = Events::open(services, topic, Start::Last(depth), false).await?;
        let (mut has_control, mut has_other) = (false, false);
        while let Some(event) = events.next().await? {
            match event.content {
                Content::Control => has_control = true,
                _ => has_other = true,
            }
            let Some(sample) = Sample::of(&event) else {
                continue;
            };
            match samples.iter_mut().find(|it| it.origin == sample.origin) {
                Some(known) if known.rank() <= sample.rank() => {
                    let streamed = sample.streamed.or(known.streamed);
                    *known = Sample { streamed, ..sample };
                }
                Some(known) => known.streamed = known.streamed.or(sample.streamed),
                None => samples.push(sample),
            }
        }
        if samples.iter().any(|it| !it.is_delete) {
            break;
        }
        if has_control && !has_other && depth > DEPTHS[0] {
            return Ok(None);
        }
    }
    samples.sort_by_key(|it| std::cmp::Reverse(it.rank()));
    Ok(Some(samples))
}
