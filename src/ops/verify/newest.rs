//! The newest event of each table near a topic's end, which tells what its key and columns are now.

use std::sync::Arc;

use super::order::VerifyError;
use super::records::{Event, Events, RecordKey};
use crate::cdc::{self, Content, Origin};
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
    pub is_flattened: bool,
    fields: Vec<String>,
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
            fields: row_event.row()?.iter().map(|it| it.0.clone()).collect(),
            schema: (event.schema.clone()).filter(|it| it.format() != Format::PlainJson),
        })
    }

    fn row(&self) -> Option<(&Schema, &Model, Slot)> {
        let schema = self.schema.as_deref()?;
        let model = schema.model().ok()?;
        Some((schema, model, cdc::row(model).unwrap_or(model.root)))
    }

    pub fn has_schema(&self) -> bool {
        self.schema.is_some()
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|it| it == field) || self.type_of(field).is_some()
    }

    pub fn type_of(&self, field: &str) -> Option<(&Model, Slot)> {
        let (_, model, row) = self.row()?;
        Some((model, model.field(row, field)?))
    }

    pub fn default_of(&self, field: &str) -> Option<Datum> {
        let (schema, _, row) = self.row()?;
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
                Some(known) if known.timestamp <= sample.timestamp => *known = sample,
                Some(_) => {}
                None => samples.push(sample),
            }
        }
        if !samples.is_empty() {
            break;
        }
        if has_control && !has_other && depth > DEPTHS[0] {
            return Ok(None);
        }
    }
    samples.sort_by_key(|it| std::cmp::Reverse(it.timestamp));
    Ok(Some(samples))
}
