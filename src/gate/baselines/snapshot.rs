//! The baselines as a snapshot holds them, and back. Whatever shares a schema's text before, shares
//! it after.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Baselines, Pending, TopicSchemas};
use crate::format::state::snapshot::{
    AcceptedSnapshot, BadSnapshot, BaselinesSnapshot, ChangeSnapshot, HistorySnapshot,
    SchemaOrFingerprint, TableSchemaSnapshot, TableSnapshot, TopicSnapshot,
};
use crate::gate::history::{Accepted, BaselineHistory};
use crate::gate::tables::{Kept, TableSchema, Tables};
use crate::schema::Definition;

impl Baselines {
    pub fn snapshot(&self) -> BaselinesSnapshot {
        let (mut saving, mut names) = (Saving::default(), Vec::from_iter(self.topics()));
        names.sort_unstable();
        let topics = names.into_iter();
        let topics = topics.map(|name| (name.to_owned(), saving.topic(self.schemas(name))));
        BaselinesSnapshot {
            topics: topics.collect(),
            schemas: saving.schemas,
            opened: self.opened,
            approved: self.approved.clone().into(),
        }
    }

    pub fn restore(snapshot: BaselinesSnapshot) -> Result<Self, BadSnapshot> {
        let restoring = Restoring(snapshot.schemas.into_iter().map(Kept::from).collect());
        let mut topics = HashMap::new();
        for (name, topic) in snapshot.topics {
            let topic = restoring.topic(&name, topic)?;
            topics.insert(name, Arc::new(topic));
        }
        Ok(Self {
            waiting_bytes: topics.values().map(|it| it.waiting_bytes()).sum(),
            topics,
            opened: snapshot.opened,
            approved: snapshot.approved.into(),
        })
    }
}

#[derive(Default)]
struct Saving {
    schemas: Vec<Definition>,
    places: HashMap<*const Definition, usize>,
}

impl Saving {
    fn place(&mut self, kept: &Kept) -> usize {
        let place = self.places.entry(Arc::as_ptr(&kept.definition));
        *place.or_insert_with(|| {
            self.schemas.push(Definition::clone(&kept.definition));
            self.schemas.len() - 1
        })
    }

    fn topic(&mut self, topic: &TopicSchemas) -> TopicSnapshot {
        TopicSnapshot {
            baselines: topic.histories.iter().map(|it| self.history(it)).collect(),
            changes: topic.pending.iter().map(|it| self.change(it)).collect(),
            permits: topic.permits.clone(),
        }
    }

    fn history(&mut self, history: &BaselineHistory) -> HistorySnapshot {
        let tables = history.tables.all().into_iter();
        let tables = tables.map(|(origin, revision, schemas)| TableSnapshot {
            origin: origin.clone(),
            revision,
            schemas: schemas.iter().map(|it| self.table_schema(it)).collect(),
        });
        HistorySnapshot {
            side: history.side,
            record_type: history.record_type.clone(),
            revision: history.revision,
            tables: tables.collect(),
            baseline: self.accepted(&history.baseline),
            others: history.others.iter().map(|it| self.accepted(it)).collect(),
        }
    }

    fn table_schema(&mut self, schema: &TableSchema) -> TableSchemaSnapshot {
        TableSchemaSnapshot {
            schema: self.place(&schema.schema),
            revision: schema.revision,
            source: schema.source(),
            is_from_snapshot: schema.is_from_snapshot,
        }
    }

    fn accepted(&mut self, accepted: &Accepted) -> AcceptedSnapshot {
        AcceptedSnapshot {
            schema: match accepted.kept() {
                Some(kept) => SchemaOrFingerprint::Schema(self.place(&kept)),
                None => SchemaOrFingerprint::Fingerprint(accepted.fingerprint),
            },
            revision: accepted.revision,
            by_operator: accepted.by_operator,
        }
    }

    fn change(&mut self, change: &Pending) -> ChangeSnapshot {
        let opened_against = change.opened_against.as_ref().map(|it| self.place(it));
        let change = change.clone();
        ChangeSnapshot {
            id: change.id,
            side: change.side,
            record_type: change.record_type,
            schema: change.definition,
            first_seen_ms: change.first_seen_ms,
            registry_refused: change.registry_refused,
            is_rejected: change.is_rejected,
            released_by: change.released_by,
            permit: change.permit,
            open_permits: change.open_permits,
            earlier: change.earlier,
            opened_against,
            opened_at: change.opened_at,
            source: change.source,
            is_placed: change.is_placed,
            is_from_snapshot: change.is_from_snapshot,
            place_in_line: change.place_in_line,
        }
    }
}

struct Restoring(Vec<Kept>);

fn each<T, U, All: FromIterator<U>>(
    saved: Vec<T>,
    restore: impl FnMut(T) -> Result<U, BadSnapshot>,
) -> Result<All, BadSnapshot> {
    saved.into_iter().map(restore).collect()
}

impl Restoring {
    fn kept(&self, place: usize) -> Result<Kept, BadSnapshot> {
        self.0.get(place).cloned().ok_or(BadSnapshot::NoSchema)
    }

    fn topic(&self, name: &str, topic: TopicSnapshot) -> Result<TopicSchemas, BadSnapshot> {
        Ok(TopicSchemas {
            histories: each(topic.baselines, |it| self.history(name, it))?,
            pending: each(topic.changes, |it| self.change(name, it))?,
            permits: topic.permits,
        })
    }

    fn history(&self, topic: &str, saved: HistorySnapshot) -> Result<BaselineHistory, BadSnapshot> {
        let baseline = self.accepted(saved.baseline)?;
        let schema = baseline.kept().ok_or(BadSnapshot::NoSchema)?;
        let mut history = BaselineHistory::new(saved.side, saved.record_type, schema);
        (history.revision, history.baseline) = (saved.revision, baseline);
        history.others = each(saved.others, |it| self.accepted(it))?;
        history.tables = self.tables(saved.tables)?;
        history.settle(topic);
        Ok(history)
    }

    fn tables(&self, saved: Vec<TableSnapshot>) -> Result<Tables, BadSnapshot> {
        let mut tables = Tables::default();
        for table in saved {
            let schemas: Vec<_> = each(table.schemas, |it| {
                let kept = self.kept(it.schema)?;
                Ok(TableSchema::new(
                    kept,
                    it.revision,
                    &it.source,
                    it.is_from_snapshot,
                ))
            })?;
            if schemas.is_empty() {
                return Err(BadSnapshot::Empty);
            }
            tables.set(table.origin, table.revision, schemas);
        }
        Ok(tables)
    }

    fn accepted(&self, saved: AcceptedSnapshot) -> Result<Accepted, BadSnapshot> {
        let (fingerprint, definition) = match saved.schema {
            SchemaOrFingerprint::Fingerprint(fingerprint) => (fingerprint, None),
            SchemaOrFingerprint::Schema(place) => {
                let kept = self.kept(place)?;
                (kept.fingerprint, Some(kept.definition))
            }
        };
        Ok(Accepted {
            fingerprint,
            revision: saved.revision,
            by_operator: saved.by_operator,
            definition,
        })
    }

    fn change(&self, topic: &str, saved: ChangeSnapshot) -> Result<Pending, BadSnapshot> {
        Ok(Pending {
            id: saved.id,
            topic: topic.to_owned(),
            side: saved.side,
            record_type: saved.record_type,
            fingerprint: saved.schema.fingerprint(),
            definition: saved.schema,
            first_seen_ms: saved.first_seen_ms,
            registry_refused: saved.registry_refused,
            is_rejected: saved.is_rejected,
            released_by: saved.released_by,
            permit: saved.permit,
            open_permits: saved.open_permits,
            earlier: saved.earlier,
            opened_against: saved.opened_against.map(|it| self.kept(it)).transpose()?,
            opened_at: saved.opened_at,
            source: saved.source,
            is_placed: saved.is_placed,
            is_from_snapshot: saved.is_from_snapshot,
            place_in_line: saved.place_in_line,
        })
    }
}
