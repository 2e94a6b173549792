//! One baseline: the schema that a topic accepted last, those before it, and its tables' own.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use super::tables::{Kept, TableSchema, Tables};
use crate::cdc::dialect::Dialect;
use crate::cdc::{self, Origin, SourceInfo};
use crate::policy::Side;
use crate::schema::{
    BaselineValidator, ConnectCheck, Definition, Fingerprint, Format, RowCheck, Schema, SchemaId,
};

/// Other accepted schemas remembered for one baseline. One that is older is judged as a change.
const MAX_OTHER_SCHEMAS: usize = 1000;
/// How many of the latest keep their text, and how many more do if an operator approved them. So
/// does the oldest, which the shard that lags most is nearest to.
const MAX_TEXTS: usize = 4;
/// A row in plain JSON is known again only by its columns, so more of those are kept.
const MAX_LEARNED_TEXTS: usize = 32;

#[derive(Clone)]
pub struct BaselineHistory {
    pub side: Side,
    /// Empty unless the topic carries several record types.
    pub record_type: String,
    pub revision: u64,
    pub definition: Arc<Definition>,
    pub(super) baseline: Accepted,
    /// Earlier baselines, and what was accepted for one table or from its past. Oldest first.
    pub(super) others: VecDeque<Accepted>,
    pub(super) tables: Tables,
    /// Whether an event under the baseline passes with no look at its source.
    pub(super) is_settled: bool,
    compiled: Compiled,
}

/// What is made of the baseline when a record first needs it. No part of the fold.
#[derive(Clone, Default)]
struct Compiled {
    connect_check: OnceLock<Option<Arc<ConnectCheck>>>,
    row_check: OnceLock<Option<Arc<RowCheck>>>,
    registered: OnceLock<RegisteredAs>,
    dialect: OnceLock<(&'static dyn Dialect, bool)>,
}

/// How the first record under the baseline named it in the registry.
#[derive(Clone)]
pub(super) struct RegisteredAs {
    pub id: SchemaId,
    /// The bytes that name a Protobuf message.
    pub naming: Option<Box<[u8]>>,
    pub check: BaselineValidator,
}

#[derive(Clone)]
pub(super) struct Accepted {
    pub fingerprint: Fingerprint,
    /// The baseline's revision then.
    pub revision: u64,
    pub by_operator: bool,
    pub definition: Option<Arc<Definition>>,
}

impl Accepted {
    pub fn kept(&self) -> Option<Kept> {
        Some(Kept {
            fingerprint: self.fingerprint,
            definition: self.definition.clone()?,
        })
    }
}

/// How a schema comes to be accepted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Acceptance {
    Baseline,
    /// It is the baseline, of which more has been learned.
    Refinement,
    /// For one table, or in its past, so the baseline stays.
    Aside,
    Approval {
        is_baseline: bool,
    },
}

/// The event that a schema came with, and how many of its table's schemas are later.
pub(super) struct PlacedEvent<'a> {
    pub source: &'a SourceInfo,
    pub is_snapshot: bool,
    pub later: usize,
}

impl BaselineHistory {
    /// Whether events under a schema pass wherever they stand in their table's history.
    pub(super) fn is_usual(&self, schema: Fingerprint) -> bool {
        self.is_settled && self.baseline.fingerprint == schema
    }

    /// It counts as no baseline until `accept` has been called with the same schema.
    pub(super) fn new(side: Side, record_type: String, schema: Kept) -> Self {
        let definition = schema.definition;
        Self {
            side,
            record_type,
            revision: 0,
            baseline: Accepted {
                fingerprint: schema.fingerprint,
                revision: 1,
                by_operator: false,
                definition: Some(definition.clone()),
            },
            definition,
            others: VecDeque::new(),
            tables: Tables::default(),
            is_settled: true,
            compiled: Compiled::default(),
        }
    }

    pub fn schema(&self) -> Schema {
        Schema::new(Definition::clone(&self.definition))
    }

    /// The source tables that it has schemas of.
    pub fn source_tables(&self) -> impl Iterator<Item = &Origin> {
        self.tables.named()
    }

    pub(super) fn kept(&self) -> Kept {
        Kept {
            fingerprint: self.baseline.fingerprint,
            definition: self.definition.clone(),
        }
    }

    /// The baseline first, and then the others from the latest back.
    pub(super) fn accepted(&self) -> impl Iterator<Item = &Accepted> {
        [&self.baseline].into_iter().chain(self.others.iter().rev())
    }

    pub(super) fn find(&self, fingerprint: Fingerprint) -> Option<&Accepted> {
        self.accepted().find(|it| it.fingerprint == fingerprint)
    }

    /// Only moving the baseline and approving count as revisions, in every release.
    pub(super) fn accept(
        &mut self,
        topic: &str,
        schema: Kept,
        how: Acceptance,
        first: Option<PlacedEvent<'_>>,
    ) {
        let fingerprint = schema.fingerprint;
        let known = self.find(fingerprint);
        let (known_at, shared) = (known.map(|it| it.revision), known.and_then(Accepted::kept));
        let schema = shared.unwrap_or(schema);
        self.revision += u64::from(how != Acceptance::Aside);
        let mut accepted = Accepted {
            fingerprint,
            revision: self.revision,
            by_operator: matches!(how, Acceptance::Approval { .. }),
            definition: Some(schema.definition.clone()),
        };
        let is_baseline = fingerprint == self.baseline.fingerprint;
        match how {
            Acceptance::Aside if let Some(revision) = known_at => accepted.revision = revision,
            Acceptance::Aside | Acceptance::Approval { is_baseline: false } => {
                self.remember(accepted.clone());
            }
            Acceptance::Refinement | Acceptance::Baseline
                if is_baseline || how == Acceptance::Refinement =>
            {
                self.tables.replace(self.baseline.fingerprint, &schema);
                accepted.revision = self.baseline.revision;
                accepted.by_operator = self.baseline.by_operator;
                self.set_baseline(accepted.clone(), &schema);
            }
            _ => {
                let replaced = self.set_baseline(accepted.clone(), &schema);
                if !is_baseline {
                    self.remember(replaced);
                }
            }
        }
        if let Some(first) = first {
            let new = TableSchema::new(schema, accepted.revision, first.source, first.is_snapshot);
            self.tables.insert(first.source.origin(), new, first.later);
        }
        self.settle(topic);
    }

    pub(super) fn forget_table(&mut self, topic: &str, table: &Origin) {
        self.tables.remove(table);
        self.settle(topic);
    }

    pub(super) fn settle(&mut self, topic: &str) {
        self.is_settled =
            self.others.is_empty() || self.tables.is_only_one_at(topic, self.baseline.fingerprint);
    }

    fn set_baseline(&mut self, accepted: Accepted, schema: &Kept) -> Accepted {
        (self.definition, self.compiled) = (schema.definition.clone(), Compiled::default());
        std::mem::replace(&mut self.baseline, accepted)
    }

    fn remember(&mut self, accepted: Accepted) {
        self.others.push_back(accepted);
        if self.others.len() > MAX_OTHER_SCHEMAS {
            self.others.pop_front();
        }
        let mut approvals = 0;
        for (age, other) in self.others.iter_mut().skip(1).rev().enumerate() {
            approvals += usize::from(other.by_operator);
            let is_recent_approval = other.by_operator && approvals <= MAX_TEXTS;
            other.definition.take_if(|it| {
                let texts_kept = match it.format {
                    Format::PlainJson => MAX_LEARNED_TEXTS,
                    _ => MAX_TEXTS,
                };
                age >= texts_kept && !is_recent_approval
            });
        }
    }

    /// The check for payloads, if the baseline is in Connect JSON.
    pub(super) fn connect_check(&self) -> Option<&ConnectCheck> {
        let Definition { format, text, .. } = &*self.definition;
        let compile = || (*format == Format::ConnectJson).then(|| ConnectCheck::of(text))?;
        let check = self
            .compiled
            .connect_check
            .get_or_init(|| compile().map(Arc::new));
        check.as_deref()
    }

    /// The check for rows, if the baseline was learned from plain JSON. A key with a `payload` may
    /// be read as a wrapper, so it gets none.
    pub(super) fn row_check(&self) -> Option<&RowCheck> {
        let unwanted = (self.side == Side::Key).then_some("payload");
        let compile = || RowCheck::of(&self.definition, unwanted).map(Arc::new);
        self.compiled.row_check.get_or_init(compile).as_deref()
    }

    /// The baseline's dialect, and whether it is an envelope.
    pub(super) fn dialect(&self) -> (&'static dyn Dialect, bool) {
        *self.compiled.dialect.get_or_init(|| {
            let schema = self.schema();
            (cdc::dialect_of(&schema), cdc::is_envelope(&schema))
        })
    }

    pub(super) fn registered(&self) -> Option<&RegisteredAs> {
        self.compiled.registered.get()
    }

    pub(super) fn forget_ids(&mut self) {
        self.compiled.registered.take();
    }

    /// Remembers what the registry says of an id, if that is the baseline.
    pub(super) fn note(&self, id: SchemaId, naming: &[u8], schema: &Schema) {
        if schema.fingerprint() == self.baseline.fingerprint
            && let Some(check) = BaselineValidator::of(schema)
        {
            self.compiled.registered.get_or_init(|| RegisteredAs {
                id,
                naming: (schema.format() == Format::Protobuf).then(|| naming.into()),
                check,
            });
        }
    }
}
