//! What becomes of one batch: the pieces to write, in order, and then its dead letters.
//!
//! A plan is fixed before its first write and holds indexes and rewrites, never records. A retry brings the
//! same records again and resumes it, so each sequence number keeps its content.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::findings::{Findings, PlannedLetter};
use super::fit::TopicLimits;
use super::pieces::{self, Piece, good_in};
use super::result::{Ack, ProduceError};
use crate::format::reserved;
use crate::policy::{Rule, Violation};
use crate::wire::{Batch, Encoded, Records};

#[derive(Clone, Debug)]
pub struct Plan {
    pub findings: Findings,
    pieces: VecDeque<Piece>,
    /// `None` for a topic without a policy, whose batches are never changed.
    limits: Option<TopicLimits>,
    first_write: Option<Ack>,
    end_offset: Option<i64>,
    pub compressed: usize,
    pub chunked: usize,
    pub claim_checked: usize,
}

impl Plan {
    pub fn untouched() -> Self {
        let (findings, pieces) = (Findings::default(), [Piece::Whole].into());
        Self {
            findings,
            pieces,
            limits: None,
            first_write: None,
            end_offset: None,
            compressed: 0,
            chunked: 0,
            claim_checked: 0,
        }
    }

    /// Whether the batch can go as it is. Otherwise planning may compress and hash.
    pub fn is_clean(
        batch: &Batch,
        records: &Records,
        findings: &Findings,
        limits: TopicLimits,
    ) -> bool {
        findings.letters.is_empty()
            && findings.adapted.is_empty()
            && batch.len() <= limits.max_bytes
            && !reserved::is_in(records)
    }

    pub fn clean(findings: Findings, limits: TopicLimits) -> Self {
        Self {
            findings,
            limits: Some(limits),
            ..Self::untouched()
        }
    }

    pub fn cut(
        batch: &Batch,
        records: &Records,
        mut findings: Findings,
        limits: TopicLimits,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> Self {
        let pieces = pieces::cut(batch, records, 0, &mut findings, limits, new_id);
        Self {
            pieces,
            ..Self::clean(findings, limits)
        }
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.pieces.front(), Some(Piece::Whole))
    }

    /// The memory that building the next piece takes, or `None` when all are written.
    pub fn next_built_bytes(&self) -> Option<usize> {
        self.pieces.front().map(Piece::built_bytes)
    }

    pub fn build_next(&self, batch: &Batch, records: &Records) -> Option<Encoded> {
        self.pieces.front()?.build(batch, records, &self.findings)
    }

    pub fn has_pointers(&self) -> bool {
        self.pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Pointer { .. }))
    }

    /// The bodies that must be in the store before the remaining pieces are written.
    pub fn bodies(&self, records: &Records) -> Vec<(Uuid, Bytes)> {
        let body = |piece: &Piece| match piece {
            Piece::Pointer { record, check, .. } => {
                Some((check.id, records.share(check.body(&records.get(*record)))))
            }
            _ => None,
        };
        self.pieces.iter().filter_map(body).collect()
    }

    /// Records that the broker has stored the next piece.
    pub fn confirm(&mut self, ack: Ack, batch: &Batch, piece_count: i32) {
        let Some(mut piece) = self.pieces.pop_front() else {
            return;
        };
        self.first_write.get_or_insert(ack);
        self.end_offset =
            (ack.base_offset >= 0).then(|| ack.base_offset.saturating_add(piece_count.into()));

        if self.end_offset.is_some() {
            let range = piece.range(batch.count());
            let letters = &mut self.findings.letters;
            let inside = letters.partition_point(|letter| letter.index < range.start);
            for letter in letters[..inside]
                .iter_mut()
                .rev()
                .take_while(|letter| letter.position.is_none())
            {
                letter.position = Some(ack.base_offset);
            }
            for (earlier, letter) in letters[inside..]
                .iter_mut()
                .take_while(|letter| letter.index < range.end)
                .enumerate()
            {
                letter.position = Some(
                    ack.base_offset
                        .saturating_add((letter.index - range.start - earlier) as i64),
                );
            }
        }

        match &mut piece {
            Piece::Chunks {
                cut,
                next,
                previous,
                ..
            } if *next + 1 < cut.count() => {
                (*next, *previous) = (*next + 1, self.end_offset.map(|end| end - 1));
                self.pieces.push_front(piece);
            }
            Piece::Chunks { .. } => self.chunked += 1,
            Piece::Compressed { .. } => self.compressed += 1,
            Piece::Pointer { .. } => self.claim_checked += 1,
            Piece::Whole | Piece::Records { .. } => {}
        }
    }

    /// Whether the broker refused the next piece for its size or content, which `revise` can mend.
    pub fn can_revise(&self, refusal: &ProduceError) -> bool {
        self.limits.is_some()
            && match refusal.error() {
                ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => true,
                ResponseError::InvalidRecord | ResponseError::InvalidTimestamp => {
                    refusal.refused_records().next().is_some()
                }
                _ => false,
            }
    }

    /// Plans the unwritten records again, after the broker refused a piece of `sent_bytes`.
    /// `topic` is what the topic now says that it takes.
    pub fn revise(
        &self,
        batch: &Batch,
        records: &Records,
        (refusal, sent_bytes): (&ProduceError, usize),
        topic: TopicLimits,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> Self {
        let mut plan = self.clone();
        let (Some(piece), Some(before)) = (self.pieces.front(), self.limits) else {
            return plan;
        };
        let mut limits = TopicLimits {
            max_bytes: topic.max_bytes.min(before.max_bytes),
            may_compress: topic.may_compress && before.may_compress,
            ..topic
        };
        let range = piece.range(batch.count());
        let letters = &mut plan.findings.letters;
        if matches!(
            refusal.error(),
            ResponseError::InvalidRecord | ResponseError::InvalidTimestamp
        ) {
            let sent: Vec<_> = good_in(range.clone(), letters).collect();
            let violation = Arc::new(broker_refused(refusal.error()));
            let refused = refusal
                .refused_records()
                .filter_map(|index| sent.get(index));
            letters.extend(refused.map(|index| PlannedLetter::new(*index, violation.clone())));
            letters.sort_by_key(|letter| letter.index);
            letters.dedup_by_key(|letter| letter.index);
        } else if sent_bytes <= limits.max_bytes {
            // Within the stated limit, so the broker recompressed it, or the limit is not the true
            // one.
            match piece {
                Piece::Whole => {}
                Piece::Compressed { .. } => limits.may_compress = false,
                Piece::Records { len, .. }
                | Piece::Chunks { len, .. }
                | Piece::Pointer { len, .. } => {
                    limits.max_bytes =
                        pieces::guess_limit(*len, records, range.start, &self.findings);
                }
            }
        }
        plan.pieces = pieces::cut(
            batch,
            records,
            range.start,
            &mut plan.findings,
            limits,
            new_id,
        );
        plan.limits = Some(limits);
        plan
    }

    pub fn has_written(&self) -> bool {
        self.first_write.is_some()
    }

    /// Whether a whole record may be in the topic or among the dead letters.
    pub fn may_have_stored_a_record(&self) -> bool {
        match self.pieces.front() {
            Some(Piece::Chunks { record, .. }) => {
                good_in(0..*record, &self.findings.letters).next().is_some()
            }
            Some(_) => self.has_written(),
            None => true,
        }
    }

    /// Whether these records, which it was made for, take several writes or an upload for their
    /// size.
    pub fn is_large(&self, records: &Records) -> bool {
        let exceeds = |limits: TopicLimits| records.len_bytes() > limits.fill_bytes();
        self.has_pointers() || (!self.is_whole() && self.limits.is_some_and(exceeds))
    }

    /// The offset after its last write, which is the position of any letter that has none.
    pub fn end_offset(&self) -> Option<i64> {
        self.end_offset
    }

    pub fn ack(&self) -> Ack {
        self.first_write.unwrap_or(Ack::NOTHING_WRITTEN)
    }

    /// Roughly the memory that it holds.
    pub fn memory_bytes(&self) -> usize {
        let violations = self
            .findings
            .letters
            .chunk_by(|a, b| Arc::ptr_eq(&a.violation, &b.violation));
        // The gate's cache usually shares these.
        let rewrites =
            (self.findings.adapted).chunk_by(|a, b| Arc::ptr_eq(&a.1.rewrite, &b.1.rewrite));
        violations
            .map(|run| size_of_val(run) + run[0].violation.reason.len())
            .sum::<usize>()
            + size_of_val(&*self.findings.adapted)
            + rewrites
                .map(|run| run[0].1.rewrite.weight_bytes())
                .max()
                .unwrap_or(0)
            + self.findings.observed.len()
            + self.pieces.len() * size_of::<Piece>()
    }
}

/// Worded here, since a broker's own message can quote the record.
fn broker_refused(error: ResponseError) -> Violation {
    let reason = match error {
        ResponseError::InvalidTimestamp => {
            "the broker refused the record's timestamp (INVALID_TIMESTAMP); check the producer's clock, and the \
             topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms"
        }
        _ => {
            "the broker refused the record (INVALID_RECORD), as it does a null key on a compacted topic; give the \
             record a key, or the topic cleanup.policy=delete"
        }
    };
    Violation {
        rule: Rule::BrokerRefused,
        path: String::new(),
        reason: reason.into(),
        change: None,
    }
}

#[cfg(test)]
pub mod tests {
    use kafka_protocol::messages::produce_response::{
        BatchIndexAndErrorMessage, PartitionProduceResponse,
    };

    use super::*;
    use crate::protocol::fit::Overflow;
    use crate::wire::Codec;

    pub const LIMITS: TopicLimits = TopicLimits {
        max_bytes: 2000,
        max_built_bytes: usize::MAX,
        may_compress: true,
        overflow: Overflow::Chunks(usize::MAX),
    };

    pub fn noise(seed: u64, len: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..len).map(|_| random.u8(..)).collect()
    }

    /// Plans a batch in which every value that starts with `bad` violates.
    pub fn plan_of(batch: &Batch, limits: TopicLimits) -> Plan {
        let records = batch.inflated();
        let violation = Arc::new(Violation {
            rule: Rule::Malformed,
            path: String::new(),
            reason: String::new(),
            change: None,
        });
        let bad = (0..records.len())
            .filter(|index| records.get(*index).value.unwrap().starts_with(b"bad"));
        let findings = Findings {
            letters: bad
                .map(|index| PlannedLetter::new(index, violation.clone()))
                .collect(),
            ..Findings::default()
        };
        match Plan::is_clean(batch, &records, &findings, limits) {
            true => Plan::clean(findings, limits),
            false => Plan::cut(batch, &records, findings, limits, &mut Uuid::new_v4),
        }
    }

    /// Writes every piece to a log that ends at offset 100.
    fn write_all(plan: &mut Plan, batch: &Batch) -> Vec<Batch> {
        let (mut log, mut base_offset) = (Vec::new(), 100);
        while let Some(piece) = plan.build_next(batch, &batch.inflated()) {
            plan.confirm(
                Ack {
                    base_offset,
                    ..Ack::NOTHING_WRITTEN
                },
                batch,
                piece.count(),
            );
            base_offset += i64::from(piece.count());
            log.push(piece.reread());
        }
        assert_eq!(plan.next_built_bytes(), None);
        log
    }

    fn values(log: &[Batch]) -> Vec<u8> {
        log.iter()
            .flat_map(|batch| {
                batch
                    .inflated()
                    .iter()
                    .flat_map(|r| r.value.unwrap().to_vec())
                    .collect::<Vec<_>>()
            })
            .collect()
    }

    fn refusal(error: ResponseError, records: &[i32]) -> ProduceError {
        let errors = records
            .iter()
            .map(|index| BatchIndexAndErrorMessage::default().with_batch_index(*index));
        let response = PartitionProduceResponse::default()
            .with_error_code(error.code())
            .with_record_errors(errors.collect());
        Ack::from_broker(response).unwrap_err()
    }

    #[test]
    fn a_clean_batch_is_sent_from_the_clients_own_bytes() {
        let batch = Batch::of_values(Codec::Lz4, [&b"a"[..], b"b"]);
        let piece = plan_of(&batch, LIMITS)
            .build_next(&batch, &Records::default())
            .unwrap();
        assert_eq!(piece.payload.as_ptr(), batch.payload().as_ptr());
    }

    #[test]
    fn a_letters_position_is_the_offset_of_the_next_record() {
        let large = noise(1, 2500);
        let batch = Batch::of_values(
            Codec::None,
            [
                &b"bad"[..],
                b"a",
                b"bad",
                b"bad",
                b"b",
                b"bad",
                &large,
                b"bad",
            ],
        );
        let mut plan = plan_of(&batch, LIMITS);
        write_all(&mut plan, &batch);
        let positions: Vec<_> = plan
            .findings
            .letters
            .iter()
            .map(|letter| letter.position)
            .collect();
        assert_eq!(
            positions,
            [Some(100), Some(101), Some(101), Some(102), None]
        );
        assert_eq!(
            (plan.ack().base_offset, plan.end_offset()),
            (100, Some(104))
        );
    }

    #[test]
    fn a_large_batch_is_split_then_compressed_then_chunked() {
        let rows = [
            noise(1, 1500),
            noise(2, 1500),
            vec![b'x'; 50_000],
            noise(3, 4000),
        ];
        let batch = Batch::of_values(Codec::None, rows.iter().map(Vec::as_slice));
        let mut plan = plan_of(&batch, LIMITS);
        let log = write_all(&mut plan, &batch);
        let codecs: Vec<_> = log.iter().map(Batch::codec).collect();
        assert_eq!(
            codecs,
            [
                Codec::None,
                Codec::None,
                Codec::Gzip,
                Codec::None,
                Codec::None,
                Codec::None
            ]
        );
        assert!(log.iter().all(|piece| piece.len() <= LIMITS.max_bytes));
        assert_eq!(
            (values(&log), plan.compressed, plan.chunked),
            (rows.concat(), 1, 1)
        );
    }

    #[test]
    fn where_chunks_are_ruled_out_the_record_is_an_oversize_letter() {
        let batch = Batch::of_values(Codec::None, [&b"a"[..], &noise(1, 5000), b"b"]);
        let mut plan = plan_of(
            &batch,
            TopicLimits {
                overflow: Overflow::DeadLetter("the topic is compacted"),
                ..LIMITS
            },
        );
        assert_eq!(values(&write_all(&mut plan, &batch)), b"ab");
        let letter = &plan.findings.letters[0];
        assert_eq!(
            (letter.index, letter.violation.rule, letter.position),
            (1, Rule::Oversize, Some(101))
        );
    }

    #[test]
    fn a_record_that_the_broker_names_leaves_and_the_rest_goes_on() {
        let batch = Batch::of_values(Codec::None, [&b"bad"[..], b"a", b"b", b"c"]);
        let (plan, refusal) = (
            plan_of(&batch, LIMITS),
            refusal(ResponseError::InvalidRecord, &[1]),
        );
        assert!(plan.can_revise(&refusal));
        let mut plan = plan.revise(
            &batch,
            &batch.inflated(),
            (&refusal, 100),
            LIMITS,
            &mut Uuid::nil,
        );
        assert_eq!(values(&write_all(&mut plan, &batch)), b"ac");
        assert_eq!(plan.findings.letters[1].violation.rule, Rule::BrokerRefused);
    }

    #[test]
    fn under_strict_order_nothing_passes_a_record_that_is_too_large_or_that_the_broker_names() {
        let large = noise(1, 5000);
        let batch = Batch::of_values(Codec::None, [&b"a"[..], b"b", b"c", &large, b"d"]);
        let limits = TopicLimits {
            overflow: Overflow::DeadLetter("the topic is compacted"),
            ..LIMITS
        };
        let strict = Findings {
            is_strict: true,
            ..Findings::default()
        };
        let records = batch.inflated();
        let plan = Plan::cut(&batch, &records, strict, limits, &mut Uuid::nil);
        let refused = (&refusal(ResponseError::InvalidRecord, &[1]), 100);
        let revised = plan.revise(&batch, &records, refused, limits, &mut Uuid::nil);

        use Rule::{BrokerRefused, Oversize, Queued};
        for (mut plan, written, rules) in [
            (plan, &b"abc"[..], &[Oversize, Queued][..]),
            (revised, b"a", &[BrokerRefused, Queued, Oversize, Queued]),
        ] {
            assert_eq!(values(&write_all(&mut plan, &batch)), written);
            let letters = plan.findings.letters.iter();
            assert_eq!(Vec::from_iter(letters.map(|it| it.violation.rule)), rules);
        }
    }

    #[test]
    fn pieces_shrink_until_a_broker_that_misstates_its_limit_takes_them() {
        let rows = [noise(1, 1500), vec![b'x'; 5000]];
        let batch = Batch::of_values(Codec::Zstd, rows.iter().map(Vec::as_slice));
        let (mut plan, mut log) = (plan_of(&batch, LIMITS), Vec::new());
        while let Some(piece) = plan.build_next(&batch, &batch.inflated()) {
            // This broker stores batches uncompressed, and takes 1,000 bytes.
            if piece
                .reread()
                .inflated()
                .iter()
                .map(|record| record.body.len())
                .sum::<usize>()
                > 1000
            {
                let refusal = refusal(ResponseError::MessageTooLarge, &[]);
                plan = plan.revise(
                    &batch,
                    &batch.inflated(),
                    (&refusal, piece.len()),
                    LIMITS,
                    &mut Uuid::nil,
                );
            } else {
                plan.confirm(Ack::NOTHING_WRITTEN, &batch, piece.count());
                log.push(piece.reread());
            }
        }
        assert_eq!(values(&log), rows.concat());
    }

    #[test]
    fn a_guessed_limit_refuses_no_record_that_was_not_tried_alone() {
        let rows = [noise(1, 1200), noise(2, 300), b"bad".to_vec()];
        let batch = Batch::of_values(Codec::None, rows.iter().map(Vec::as_slice));
        let limits = TopicLimits {
            overflow: Overflow::DeadLetter("the topic is compacted"),
            ..LIMITS
        };
        let refused = (&refusal(ResponseError::MessageTooLarge, &[]), 1600);
        let mut plan = plan_of(&batch, limits).revise(
            &batch,
            &batch.inflated(),
            refused,
            limits,
            &mut Uuid::nil,
        );
        let log = write_all(&mut plan, &batch);
        assert_eq!((log.len(), values(&log)), (2, rows[..2].concat()));
    }

    #[test]
    fn a_topic_without_a_policy_gets_the_brokers_own_answer() {
        assert!(!Plan::untouched().can_revise(&refusal(ResponseError::MessageTooLarge, &[])));
    }
}
