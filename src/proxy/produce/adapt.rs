//! Builds a batch's adapted records, in memory that is reserved beside that of its own.

use std::sync::Arc;

use tokio::time::timeout_at;

use super::{ProduceDriver, ProducedBatch};
use crate::budget::Reserved;
use crate::budget::heavy::compute;
use crate::policy::{Rule, Violation};
use crate::protocol::produce::BatchEvent;
use crate::protocol::{Findings, ProduceError};
use crate::wire::Codec;

impl ProduceDriver<'_> {
    pub(super) async fn adapt(
        &self,
        batch: &ProducedBatch,
    ) -> Result<BatchEvent<Reserved>, ProduceError> {
        let bytes = batch.adapted_bytes();
        // The batch holds bytes of this pool already, so only a short wait is free of deadlock.
        let reserving = self.proxy.services.budget.inflated.reserve(bytes);
        let Ok(held) = timeout_at(self.outage_deadline(), reserving).await else {
            return Err(self.give_up("no memory is free for its adapted records"));
        };
        Ok(BatchEvent::Adapted(compute(bytes, || batch.adapt())?, held))
    }

    /// Dead-letters the adapted records of a batch for which there could never be memory.
    pub(super) fn refuse_unless_adaptable(&self, batch: &ProducedBatch, findings: &mut Findings) {
        let records = &batch.records;
        let inflated = match batch.batch.codec() {
            Codec::None => 0,
            _ => records.len_bytes(),
        };
        let held = inflated + records.len() * super::prepare::RECORD_NOTE_BYTES;
        let room = self.proxy.services.budget.inflated.capacity_bytes();
        if findings.adapted.is_empty() || held + findings.adapted_bytes(records) <= room {
            return;
        }
        let reason = "there is no memory for its batch both as it came and adapted; raise \
                      --memory-budget, and replay it";
        findings.refuse_adapted(Arc::new(Violation {
            rule: Rule::Oversize,
            path: String::new(),
            reason: reason.into(),
            change: None,
        }));
    }
}
