//! Each topic's baselines and pending changes: the fold of the state topic.
//!
//! The fold depends only on the records and their order, so every sidecar that has read to the
//! same offset holds the same ledger. A claim that comes too late changes nothing.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, OnceLock};

use super::claim::{Baseline, Decision, LedgerError, Record, Refusal};
use crate::cdc::Stamp;
use crate::policy::Side;
use crate::schema::{
    ConnectCheck, Definition, Fingerprint, Format, Schema, SchemaId, Slim, printable,
};

/// Earlier schemas remembered for one baseline. One that is older still is judged as a change.
const MAX_EARLIER_SCHEMAS: usize = 1000;
/// Fewer of those learned from plain JSON, whose columns have to be kept and not just a hash.
const MAX_EARLIER_LEARNED: usize = 32;

#[derive(Default)]
pub struct Ledger {
    topics: HashMap<String, History>,
    /// Pending changes opened so far, which gives each its place in line.
    opened: u64,
    approved: HashSet<String>,
    /// The schemas of all topics' waiting changes.
    pub(super) waiting_bytes: usize,
}

/// All that is known of one topic.
#[derive(Clone, Default)]
pub struct History {
    pub lineages: Vec<Lineage>,
    pub pending: Vec<Pending>,
}

/// A baseline, and the schemas that were the baseline before it.
#[derive(Clone)]
pub struct Lineage {
    pub side: Side,
    /// Empty unless the topic carries several record types.
    pub record_type: String,
    pub revision: u64,
    pub baseline: Accepted,
    pub definition: Definition,
    /// Oldest first.
    earlier: VecDeque<Accepted>,
    earlier_learned: VecDeque<Definition>,
    /// Compiled from `definition` when a record first needs it.
    check: OnceLock<Option<Arc<ConnectCheck>>>,
    /// The first id under which a record had this baseline. No part of the fold.
    registered: OnceLock<(SchemaId, Slim)>,
}

#[derive(Copy, Clone)]
pub struct Accepted {
    pub fingerprint: Fingerprint,
    /// Of the first event under this schema.
    pub first: Stamp,
    pub by_operator: bool,
}

/// A refused schema that an operator can approve.
#[derive(Clone)]
pub struct Pending {
    pub id: String,
    pub topic: String,
    pub side: Side,
    pub record_type: String,
    pub definition: Definition,
    pub fingerprint: Fingerprint,
    /// When the state topic got it, in milliseconds since the epoch.
    pub first_seen_ms: i64,
    /// What the registry said, if it refused the schema.
    pub registry_refused: Option<String>,
    /// A rejected change no longer waits for anyone, but can still be approved.
    pub is_rejected: bool,
    source_ts_ms: Option<i64>,
    place_in_line: u64,
}

impl Ledger {
    /// Folds in one record of the state topic. Records must come in offset order.
    pub fn apply(
        &mut self,
        kind: &str,
        timestamp_ms: i64,
        value: &[u8],
    ) -> Result<(), LedgerError> {
        match kind {
            Baseline::KIND => {
                let claim = Baseline::decode(value)?;
                self.edit(&claim.topic.clone(), |ledger| ledger.move_baselines(claim))
            }
            Refusal::KIND => {
                let claim = Refusal::decode(value)?;
                self.edit(&claim.topic.clone(), |ledger| {
                    ledger.open_change(claim, timestamp_ms)
                })
            }
            Decision::KIND => {
                let decision = Decision::decode(value)?;
                self.edit(&decision.topic, |ledger| ledger.decide(&decision))
            }
            _ => return Err(LedgerError::UnknownKind(printable(kind, 64))),
        }
        Ok(())
    }

    /// Keeps `waiting_bytes` true across a change to one topic.
    fn edit(&mut self, topic: &str, change: impl FnOnce(&mut Self)) {
        self.waiting_bytes -= self.history(topic).waiting_bytes();
        change(self);
        self.waiting_bytes += self.history(topic).waiting_bytes();
    }

    pub(super) fn history(&self, topic: &str) -> &History {
        static UNSEEN: History = History {
            lineages: Vec::new(),
            pending: Vec::new(),
        };
        self.topics.get(topic).unwrap_or(&UNSEEN)
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.keys().map(String::as_str)
    }

    pub fn baselines(&self, topic: &str) -> &[Lineage] {
        &self.history(topic).lineages
    }

    /// A ledger of this one topic, to try claims on. It knows no ids, so any registry will do.
    pub fn fork(&self, topic: &str) -> Self {
        let mut history = self.history(topic).clone();
        for lineage in &mut history.lineages {
            lineage.registered.take();
        }
        Self {
            topics: HashMap::from([(topic.to_owned(), history)]),
            waiting_bytes: self.waiting_bytes,
            ..Self::default()
        }
    }

    /// Every change that has not been approved, rejected ones too, in order of arrival.
    pub fn pending_changes(&self) -> Vec<&Pending> {
        let mut all: Vec<_> = self
            .topics
            .values()
            .flat_map(|history| &history.pending)
            .collect();
        all.sort_by_key(|pending| pending.place_in_line);
        all
    }

    pub fn was_approved(&self, change_id: &str) -> bool {
        self.approved.contains(change_id)
    }

    fn move_baselines(&mut self, claim: Baseline) {
        let history = self.topics.entry(claim.topic).or_default();
        if claim
            .moves
            .iter()
            .any(|m| history.revision(m.side, &m.record_type) != m.revision)
        {
            return;
        }
        let first = Stamp {
            source_ts_ms: claim.source_ts_ms,
            is_snapshot: claim.snapshot,
        };
        for moved in claim.moves {
            let fingerprint = moved.schema.fingerprint();
            // A policy has come to accept it. Only an operator can lift the registry's refusal.
            history.pending.retain(|pending| {
                !pending.is_for(moved.side, fingerprint) || pending.registry_refused.is_some()
            });
            let accepted = Accepted {
                fingerprint,
                first,
                by_operator: false,
            };
            history.accept(
                moved.side,
                moved.record_type,
                moved.schema,
                accepted,
                moved.refines,
            );
        }
    }

    fn open_change(&mut self, claim: Refusal, timestamp_ms: i64) {
        let history = self.topics.entry(claim.topic.clone()).or_default();
        let fingerprint = claim.schema.fingerprint();
        if let Some(open) = history
            .pending
            .iter_mut()
            .find(|p| p.is_for(claim.side, fingerprint))
        {
            open.registry_refused = open.registry_refused.take().or(claim.registry_refused);
            return;
        }
        // A sidecar that had not yet read the approval must not open the change again.
        let baseline = history
            .lineage(claim.side, &claim.record_type)
            .map(|l| l.baseline);
        if baseline.is_some_and(|baseline| {
            baseline.fingerprint == fingerprint
                && (baseline.by_operator || claim.registry_refused.is_none())
        }) {
            return;
        }
        self.opened += 1;
        history.pending.push(Pending {
            id: claim.id,
            topic: claim.topic,
            side: claim.side,
            record_type: claim.record_type,
            definition: claim.schema,
            fingerprint,
            first_seen_ms: timestamp_ms,
            registry_refused: claim.registry_refused,
            is_rejected: false,
            source_ts_ms: claim.source_ts_ms,
            place_in_line: self.opened,
        });
    }

    fn decide(&mut self, decision: &Decision) {
        let Some(history) = self.topics.get_mut(&decision.topic) else {
            return;
        };
        let Some(at) = history.pending.iter().position(|p| p.id == decision.id) else {
            return;
        };
        if !decision.approved {
            history.pending[at].is_rejected = true;
            return;
        }
        let change = history.pending.remove(at);
        self.approved.insert(change.id);
        let first = Stamp {
            source_ts_ms: change.source_ts_ms,
            is_snapshot: false,
        };
        let accepted = Accepted {
            fingerprint: change.fingerprint,
            first,
            by_operator: true,
        };
        history.accept(
            change.side,
            change.record_type,
            change.definition,
            accepted,
            false,
        );
    }
}

impl History {
    pub fn lineage(&self, side: Side, record_type: &str) -> Option<&Lineage> {
        self.lineages
            .iter()
            .find(|l| l.side == side && l.record_type == record_type)
    }

    pub fn revision(&self, side: Side, record_type: &str) -> u64 {
        self.lineage(side, record_type)
            .map_or(0, |lineage| lineage.revision)
    }

    pub fn pending(&self, side: Side, fingerprint: Fingerprint) -> Option<&Pending> {
        self.pending
            .iter()
            .find(|pending| pending.is_for(side, fingerprint))
    }

    /// The pending changes that nobody has rejected.
    pub fn waiting(&self) -> impl Iterator<Item = &Pending> {
        self.pending.iter().filter(|pending| !pending.is_rejected)
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting().map(|it| it.definition.text_bytes()).sum()
    }

    /// A registry refuses a Protobuf file as a whole, whichever message a record names.
    pub fn refused_by_registry(&self, side: Side, fingerprint: Fingerprint) -> Option<&Pending> {
        let mut refused = self
            .pending
            .iter()
            .filter(|pending| pending.registry_refused.is_some());
        refused.find(|pending| pending.side == side && pending.fingerprint.text == fingerprint.text)
    }

    fn accept(
        &mut self,
        side: Side,
        record_type: String,
        definition: Definition,
        accepted: Accepted,
        refines: bool,
    ) {
        let found = self
            .lineages
            .iter_mut()
            .find(|l| l.side == side && l.record_type == record_type);
        let Some(lineage) = found else {
            let (baseline, earlier) = (accepted, VecDeque::new());
            self.lineages.push(Lineage {
                side,
                record_type,
                revision: 1,
                baseline,
                definition,
                earlier,
                earlier_learned: VecDeque::new(),
                check: OnceLock::new(),
                registered: OnceLock::new(),
            });
            return;
        };
        lineage.revision += 1;
        lineage.check.take();
        lineage.registered.take();
        let replaced = std::mem::replace(&mut lineage.definition, definition);
        let baseline = &mut lineage.baseline;
        if refines || baseline.fingerprint == accepted.fingerprint {
            baseline.fingerprint = accepted.fingerprint;
            baseline.by_operator |= accepted.by_operator;
            if baseline.first.source_ts_ms.is_none() {
                baseline.first = accepted.first;
            }
            return;
        }
        lineage
            .earlier
            .push_back(std::mem::replace(baseline, accepted));
        if replaced.format == Format::PlainJson {
            lineage.earlier_learned.push_front(replaced);
            lineage.earlier_learned.truncate(MAX_EARLIER_LEARNED);
        }
        if lineage.earlier.len() > MAX_EARLIER_SCHEMAS {
            lineage.earlier.pop_front();
        }
    }
}

impl Lineage {
    /// The check for payloads, if the baseline is in Connect JSON.
    pub(super) fn connect_check(&self) -> Option<&ConnectCheck> {
        let Definition { format, text, .. } = &self.definition;
        let compile = || (*format == Format::ConnectJson).then(|| ConnectCheck::of(text))?;
        self.check
            .get_or_init(|| compile().map(Arc::new))
            .as_deref()
    }

    pub(super) fn registered(&self) -> Option<&(SchemaId, Slim)> {
        self.registered.get()
    }

    /// Remembers what the registry says of an id, if that is the baseline.
    pub(super) fn note(&self, id: SchemaId, schema: &Schema) {
        if schema.fingerprint() == self.baseline.fingerprint
            && let Some(check) = Slim::of(schema)
        {
            self.registered.get_or_init(|| (id, check));
        }
    }

    /// For an earlier baseline, the `source.ts_ms` up to which its events are history sent again.
    pub fn superseded_at(&self, fingerprint: Fingerprint) -> Option<i64> {
        let at = self
            .earlier
            .iter()
            .rposition(|earlier| earlier.fingerprint == fingerprint)?;
        let mut successors = self.earlier.range(at + 1..).chain([&self.baseline]);
        Some(
            successors
                .find_map(|successor| successor.first.source_ts_ms)
                .unwrap_or(i64::MAX),
        )
    }

    /// Earlier baselines that were learned from plain JSON, latest first.
    pub fn earlier_learned(&self) -> impl Iterator<Item = &Definition> {
        self.earlier_learned.iter()
    }

    /// Whether the baseline came from an approval or a registration, and no event has yet shown
    /// when it took over from the one before.
    pub fn is_undated(&self) -> bool {
        !self.earlier.is_empty() && self.baseline.first.source_ts_ms.is_none()
    }
}

impl Pending {
    fn is_for(&self, side: Side, fingerprint: Fingerprint) -> bool {
        self.side == side && self.fingerprint == fingerprint
    }
}
