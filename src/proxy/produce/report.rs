//! Metrics count what became of every record and batch. The log gets a sample from each connection.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{ProduceDriver, ProducedBatch};
use crate::format::state::adapted::EventCounts;
use crate::metrics::Outcome;
use crate::policy::{Mode, Rule};
use crate::protocol::produce::{Report, Response};
use crate::protocol::{Findings, PlannedLetter};
use crate::wire::produce::TopicPartition;

const WARN_EVERY: Duration = Duration::from_secs(10);

impl ProduceDriver<'_> {
    pub(super) fn report(&self, produced: &ProducedBatch, report: Report) {
        let (metrics, target) = (&self.proxy.metrics, &produced.target);
        let count = |outcome, records| metrics.count(&target.topic, outcome, records);
        let count_letters = |outcome: fn(Rule) -> Outcome, letters: &[PlannedLetter]| {
            for run in letters.chunk_by(|a, b| a.violation.rule == b.violation.rule) {
                count(outcome(run[0].violation.rule), run.len());
            }
        };
        match report {
            Report::Durable(plan) => {
                let letters = &plan.findings.letters;
                count_letters(Outcome::DeadLettered, letters);
                for run in plan.findings.observed.chunk_by(|a, b| a == b) {
                    count(Outcome::Observed(run[0]), run.len());
                }
                count(Outcome::Compressed, plan.compressed);
                count(Outcome::Chunked, plan.chunked);
                count(Outcome::ClaimChecked, plan.claim_checked);
                let changed = letters.len() + plan.compressed + plan.chunked + plan.claim_checked;
                count(Outcome::Forwarded, produced.batch.count() - changed);
                if produced
                    .policy
                    .as_ref()
                    .is_some_and(|it| it.mode == Mode::Adapt)
                {
                    self.count_changes(&target.topic, &plan.findings);
                }
                if let Some(letter) = letters.first() {
                    self.warn(
                        target,
                        "records went to the dead letters",
                        &letter.violation.reason,
                    );
                }
            }
            Report::Blocked(findings) => count_letters(Outcome::Blocked, &findings.letters),
            Report::SequenceDisputed(error) => {
                metrics.sequence_resets.inc();
                tracing::error!(
                    topic = &*target.topic,
                    partition = target.partition,
                    %error,
                    "the broker disputes headgate's sequence numbers, so it may have lost acknowledged records"
                );
            }
        }
    }

    fn count_changes(&self, topic: &str, findings: &Findings) {
        let mut changes = BTreeMap::<&str, EventCounts>::new();
        for adapted in findings.delivered_adapted() {
            changes.entry(&adapted.rewrite.change).or_default().adapted += 1;
        }
        for change in findings
            .letters
            .iter()
            .filter_map(|it| it.violation.change.as_deref())
        {
            changes.entry(change).or_default().refused += 1;
        }
        let metrics = &self.proxy.metrics;
        for (change, counts) in changes {
            metrics.count(topic, Outcome::Adapted, counts.adapted as usize);
            metrics.count_for_change(change, counts);
        }
    }

    pub(super) fn report_errors(&self, response: &Response) {
        for (_, error) in response.errors() {
            self.proxy.metrics.count_refusal(error.error().code());
        }
        if let Some((target, error)) = response.errors().next() {
            let reason = match error.reason().strip_prefix("headgate: ") {
                Some(own) => own.to_owned(),
                None => format!("the broker said {}", error.error()),
            };
            self.warn(target, "refused a batch", &reason);
        }
    }

    fn warn(&self, target: &TopicPartition, what: &str, reason: &str) {
        let warned = &mut self.state.lock().warned;
        if warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!(
                topic = &*target.topic,
                partition = target.partition,
                reason,
                "{what}"
            );
        }
    }
}
