use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse,
};

use super::*;
use crate::format::chunk::Label;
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
    let bad =
        (0..records.len()).filter(|index| records.get(*index).value.unwrap().starts_with(b"bad"));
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
    while let Some(piece) = plan.build(0, batch, &batch.inflated()) {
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
    assert!(plan.is_written());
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
        .build(0, &batch, &Records::default())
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
    while let Some(piece) = plan.build(0, &batch, &batch.inflated()) {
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
    let mut plan =
        plan_of(&batch, limits).revise(&batch, &batch.inflated(), refused, limits, &mut Uuid::nil);
    let log = write_all(&mut plan, &batch);
    assert_eq!((log.len(), values(&log)), (2, rows[..2].concat()));
}

#[test]
fn a_topic_without_a_policy_gets_the_brokers_own_answer() {
    assert!(!Plan::untouched().can_revise(&refusal(ResponseError::MessageTooLarge, &[])));
}

#[test]
fn chunks_that_land_too_far_apart_to_be_found_are_written_again_with_true_hints() {
    let batch = Batch::of_values(Codec::None, [&noise(1, 5000)[..]]);
    let hints_when_apart = |offsets: i64| {
        let (mut plan, mut end, mut hints) = (plan_of(&batch, LIMITS), 0, Vec::new());
        while !plan.is_written() {
            let mut in_flight = 0;
            while plan.next_write(in_flight).is_some_and(|it| !it.needs_acks) {
                plan.building(in_flight);
                let chunk = plan.build(in_flight, &batch, &batch.inflated()).unwrap();
                let records = chunk.reread().inflated();
                let label = Label::read(records.get(0).headers).unwrap().unwrap();
                hints.push(label.previous);
                in_flight += 1;
            }
            for _ in 0..in_flight {
                end += offsets;
                let ack = Ack {
                    base_offset: end,
                    ..Ack::NOTHING_WRITTEN
                };
                plan.confirm(ack, &batch, 1);
            }
        }
        hints
    };
    assert_eq!(hints_when_apart(1), [None, Some(1), Some(2), Some(3)]);
    let guessed = [None, Some(1000), Some(1001), Some(3000)];
    assert_eq!(hints_when_apart(1000), guessed);
    let first_try = [None, Some(500_000), Some(500_001)];
    let again = [None, Some(2_000_000), Some(2_500_000), Some(3_000_000)];
    assert_eq!(hints_when_apart(500_000), [&first_try[..], &again].concat());
}
