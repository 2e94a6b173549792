//! What the fold holds for one topic, and the questions that are asked of it.

use std::sync::Arc;

use super::pending::Pending;
use crate::format::state::permits::Permit;
use crate::gate::history::BaselineHistory;
use crate::gate::tables::Kept;
use crate::policy::Side;
use crate::schema::{Definition, Fingerprint, Format, Schema};

/// One topic's baselines as they stood at one moment. It is cheap to take and holds no lock, so the
/// fold goes on however long a batch is judged against it.
#[derive(Clone, Default)]
pub struct TopicBaselines {
    pub(in crate::gate) schemas: Arc<TopicSchemas>,
    /// The schemas of all topics' waiting changes.
    pub(in crate::gate) waiting_bytes_in_all: usize,
}

impl TopicBaselines {
    pub fn histories(&self) -> &[BaselineHistory] {
        &self.schemas.histories
    }

    pub fn history(&self, side: Side, record_type: &str) -> Option<&BaselineHistory> {
        self.schemas.history(side, record_type)
    }

    /// What a pending change is compared with.
    pub fn schema_before(&self, change: &Pending) -> Option<Schema> {
        Some(Schema::new(Definition::clone(
            &self.schemas.before(change)?.definition,
        )))
    }

    /// Whether its keys are known to have a schema.
    pub fn has_key_schema(&self) -> bool {
        self.schemas.has_baseline(Side::Key, |_| true)
    }

    pub fn pending(&self) -> &[Pending] {
        &self.schemas.pending
    }

    /// The pending changes that nobody has rejected.
    pub fn waiting(&self) -> impl Iterator<Item = &Pending> {
        self.schemas.waiting()
    }

    /// Those that have been neither spent nor withdrawn, oldest first.
    pub fn permits(&self) -> &[Permit] {
        &self.schemas.permits
    }

    /// The changes that are approved after their backlog, oldest first.
    pub fn releasing(&self) -> impl Iterator<Item = &Pending> {
        self.pending().iter().filter(|it| it.released_by.is_some())
    }

    /// False once the fold has had a record for the topic between the two.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.schemas, &other.schemas)
    }
}

/// All that is known of one topic.
#[derive(Clone, Default)]
pub struct TopicSchemas {
    pub histories: Vec<BaselineHistory>,
    pub pending: Vec<Pending>,
    pub permits: Vec<Permit>,
}

impl TopicSchemas {
    pub fn history(&self, side: Side, record_type: &str) -> Option<&BaselineHistory> {
        self.histories
            .iter()
            .find(|it| it.side == side && it.record_type == record_type)
    }

    pub fn revision(&self, side: Side, record_type: &str) -> u64 {
        self.history(side, record_type)
            .map_or(0, |history| history.revision)
    }

    /// The key of a table that has none does not count.
    pub fn has_baseline(&self, side: Side, of: impl Fn(Format) -> bool) -> bool {
        (self.histories.iter())
            .any(|it| it.side == side && of(it.definition.format) && !it.definition.is_no_key())
    }

    pub fn pending(
        &self,
        side: Side,
        record_type: &str,
        fingerprint: Fingerprint,
    ) -> Option<&Pending> {
        (self.pending.iter()).find(|it| it.is_for(side, record_type, fingerprint))
    }

    /// The schema that a pending change comes after: its table's before it, or else the baseline
    /// as it was until the next change came.
    pub fn before(&self, change: &Pending) -> Option<Kept> {
        let history = self.history(change.side, &change.record_type)?;
        let of_table = change.source.as_ref().and_then(|source| {
            let table = source.origin();
            let rank = history.tables.rank(&table, &source.source());
            history
                .tables
                .schemas(&table)
                .get(rank.end().saturating_sub(1))
        });
        // Adapting a later change may have added that one's columns to the baseline.
        let until_next = || {
            let approvals = history.accepted().filter(|it| it.by_operator);
            let approved_at = approvals.map(|it| it.revision).max().unwrap_or(0);
            let mut later = (self.waiting_for(change.side, &change.record_type))
                .filter(|it| it.place_in_line > change.place_in_line);
            let next = later.find(|it| it.opened_at >= approved_at)?;
            next.opened_against.clone()
        };
        let before = of_table.map(|it| it.schema.clone()).or_else(until_next);
        Some(before.unwrap_or_else(|| history.kept()))
    }

    /// The pending changes that nobody has rejected.
    pub fn waiting(&self) -> impl Iterator<Item = &Pending> {
        self.pending.iter().filter(|pending| !pending.is_rejected)
    }

    pub fn waiting_for(&self, side: Side, record_type: &str) -> impl Iterator<Item = &Pending> {
        (self.waiting()).filter(move |it| it.side == side && it.record_type == record_type)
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

    pub(super) fn history_or_new(
        &mut self,
        side: Side,
        record_type: String,
        first: &Kept,
    ) -> &mut BaselineHistory {
        let is_it = |it: &BaselineHistory| it.side == side && it.record_type == record_type;
        let at = self.histories.iter().position(is_it).unwrap_or_else(|| {
            let new = BaselineHistory::new(side, record_type.clone(), first.clone());
            // A topic usually has two, and a vector would make room for four.
            self.histories.reserve_exact(1);
            self.histories.push(new);
            self.histories.len() - 1
        });
        &mut self.histories[at]
    }
}
