use std::sync::{Arc, LazyLock};

use super::*;
use crate::wire::Codec;

fn batch(sequence: i32, values: &[&[u8]]) -> Batch {
    Batch::of_values(Codec::None, values.iter().copied()).stamped(ProducerSequence {
        producer_id: 1,
        epoch: 0,
        sequence,
    })
}

fn sequencer_at(sequence: i32) -> PartitionSequencer {
    let mut sequencer = PartitionSequencer::idempotent(ProducerSequence {
        producer_id: 1,
        epoch: 0,
        sequence,
    });
    sequencer.adopt(900);
    sequencer
}

fn admit(
    sequencer: &mut PartitionSequencer,
    batch: &Batch,
) -> Result<SequenceCheck, ResponseError> {
    static CONNECTION: LazyLock<ConnectionId> = LazyLock::new(ConnectionId::default);
    sequencer
        .admit(batch, batch.stamp().unwrap(), None, *CONNECTION)
        .map_err(|refusal| refusal.error())
}

fn settle(sequencer: &mut PartitionSequencer, batch: &Batch, base_offset: i64) {
    let Ok(SequenceCheck::New(id)) = admit(sequencer, batch) else {
        panic!("the batch is not new");
    };
    sequencer.settle(
        id,
        Ack {
            base_offset,
            ..Ack::NOTHING_WRITTEN
        },
    );
}

#[test]
fn a_retry_gets_its_first_answer_and_other_content_in_its_range_is_new() {
    let mut sequencer = sequencer_at(0);
    settle(&mut sequencer, &batch(0, &[b"a"]), 70);
    assert!(matches!(
        admit(&mut sequencer, &batch(0, &[b"a"])),
        Ok(SequenceCheck::Duplicate(Ack {
            base_offset: 70,
            ..
        }))
    ));
    settle(&mut sequencer, &batch(0, &[b"b", b"c"]), 71);
    settle(&mut sequencer, &batch(2, &[b"d"]), 73);
}

#[test]
fn a_batch_waits_while_the_one_before_it_is_retried_and_fails_once_that_is_given_up() {
    let mut sequencer = sequencer_at(0);
    for _ in 0..10 {
        admit(&mut sequencer, &batch(0, &[b"a"])).unwrap();
        assert_eq!(
            admit(&mut sequencer, &batch(1, &[b"b"])).err(),
            Some(ResponseError::NotEnoughReplicas)
        );
    }
    assert_eq!(
        admit(&mut sequencer, &batch(1, &[b"b"])).err(),
        Some(ResponseError::NotEnoughReplicas)
    );
    assert_eq!(
        admit(&mut sequencer, &batch(2, &[b"c"])).err(),
        Some(ResponseError::NotEnoughReplicas)
    );
    assert_eq!(
        admit(&mut sequencer, &batch(1, &[b"b"])).err(),
        Some(ResponseError::OutOfOrderSequenceNumber)
    );
}

#[test]
fn copies_of_a_later_batch_from_connections_that_were_left_are_no_retries() {
    let (mut sequencer, later) = (sequencer_at(0), batch(1, &[b"b"]));
    for _ in 0..10 {
        let check = sequencer.admit(&later, later.stamp().unwrap(), None, Default::default());
        assert_eq!(check.unwrap_err().error(), ResponseError::NotEnoughReplicas);
    }
    settle(&mut sequencer, &batch(0, &[b"a"]), 0);
    settle(&mut sequencer, &later, 1);
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower() {
    let mut sequencer = sequencer_at(8);
    let newer = |sequence| {
        batch(0, &[b"a"]).stamped(ProducerSequence {
            producer_id: 1,
            epoch: 1,
            sequence,
        })
    };
    assert_eq!(
        admit(&mut sequencer, &newer(8)).err(),
        Some(ResponseError::NotEnoughReplicas)
    );
    settle(&mut sequencer, &newer(0), 0);
    assert_eq!(
        admit(&mut sequencer, &batch(8, &[b"a"])).err(),
        Some(ResponseError::InvalidProducerEpoch)
    );
}

#[test]
fn sequences_wrap() {
    let mut sequencer = sequencer_at(i32::MAX);
    settle(&mut sequencer, &batch(i32::MAX, &[b"a", b"b"]), 0);
    settle(&mut sequencer, &batch(1, &[b"c"]), 2);
}

#[test]
fn a_batch_that_reaches_a_new_sequencer_late_is_written_and_the_sequencer_goes_on() {
    let mut sequencer = sequencer_at(6);
    settle(&mut sequencer, &batch(6, &[b"b"]), 0);
    settle(&mut sequencer, &batch(5, &[b"a"]), 1);
    settle(&mut sequencer, &batch(7, &[b"c"]), 2);
}

#[test]
fn a_retry_of_a_batch_that_an_earlier_one_has_landed_on_top_of_is_written_again() {
    let mut sequencer = sequencer_at(6);
    settle(&mut sequencer, &batch(6, &[b"b"]), 0);
    settle(&mut sequencer, &batch(5, &[b"a"]), 1);
    settle(&mut sequencer, &batch(6, &[b"b"]), 2);
    settle(&mut sequencer, &batch(7, &[b"c"]), 3);
}

#[test]
fn a_batch_older_than_the_window_is_not_written_again() {
    let mut sequencer = sequencer_at(0);
    (0..6).for_each(|sequence| settle(&mut sequencer, &batch(sequence, &[b"a"]), 0));
    assert_eq!(
        admit(&mut sequencer, &batch(0, &[b"a"])).err(),
        Some(ResponseError::OutOfOrderSequenceNumber)
    );
}

#[test]
fn a_rejection_does_not_clear_an_earlier_doubt() {
    let mut sequencer = sequencer_at(0);
    sequencer.upstream.sending(1);
    sequencer.upstream.sending(1);
    sequencer.upstream.failed(1, true);
    sequencer.give_up_pieces().unwrap();
    assert_eq!(
        sequencer.upstream_sequence(),
        Some(ProducerSequence {
            producer_id: 900,
            epoch: 1,
            sequence: 0
        })
    );
}

#[test]
fn a_sequencer_out_of_epochs_needs_another_id() {
    let mut sequencer = sequencer_at(0);
    (0..i16::MAX).for_each(|_| sequencer.start_over().unwrap());
    sequencer.adopt(900);
    assert_eq!(sequencer.upstream_sequence(), None);
    sequencer.adopt(901);
    assert_eq!(
        sequencer.upstream_sequence(),
        Some(ProducerSequence {
            producer_id: 901,
            epoch: 0,
            sequence: 0
        })
    );
}

fn transactional(upstream_next: Option<i32>) -> (PartitionSequencer, Arc<TransactionState>) {
    let (first, shared) = (batch(0, &[b"a"]).stamp().unwrap(), Arc::default());
    let sequencer = PartitionSequencer::transactional(first, upstream_next, Arc::clone(&shared));
    (sequencer, shared)
}

#[test]
fn a_transaction_that_gives_up_a_piece_in_doubt_must_abort() {
    let (mut sequencer, shared) = transactional(Some(0));
    admit(&mut sequencer, &batch(0, &[b"a"])).unwrap();
    sequencer.upstream.sending(1);
    assert_eq!(
        admit(&mut sequencer, &batch(0, &[b"b"])).err(),
        Some(ResponseError::UnknownProducerId)
    );
    assert!(shared.must_abort());
}

#[test]
fn a_retry_in_other_batches_is_not_committed_twice() {
    let (mut sequencer, shared) = transactional(Some(0));
    settle(&mut sequencer, &batch(0, &[b"a", b"b"]), 0);
    assert!(admit(&mut sequencer, &batch(0, &[b"a"])).is_err());
    assert!(shared.must_abort());
}

#[test]
fn the_same_batch_is_a_duplicate_until_its_transaction_is_aborted() {
    let ((mut sequencer, shared), sent) = (transactional(Some(0)), batch(0, &[b"a"]));
    settle(&mut sequencer, &sent, 0);
    sequencer.catch_up();
    assert!(matches!(
        admit(&mut sequencer, &sent),
        Ok(SequenceCheck::Duplicate(_))
    ));
    shared.aborted();
    sequencer.catch_up();
    settle(&mut sequencer, &sent, 2);
}

#[test]
fn the_brokers_count_is_taken_only_outside_an_open_transaction() {
    let next = |own, broker: Option<(i32, i32, bool)>| {
        let state =
            broker.map(
                |(epoch, last_sequence, has_open_transaction)| BrokerProducerState {
                    epoch,
                    last_sequence,
                    has_open_transaction,
                },
            );
        let description = ProducerDescription {
            state,
            marks_duplicates: true,
        };
        let mut sequencer = transactional(own).0;
        let described = sequencer.described(Some(description), ConnectionId::default());
        described.map_err(|it| it.error())?;
        Ok(sequencer.upstream_sequence().unwrap().sequence)
    };
    assert_eq!(next(None, None), Ok(0));
    assert_eq!(next(Some(7), None), Ok(7));
    assert_eq!(next(Some(7), Some((0, 6, true))), Ok(7));
    assert_eq!(next(None, Some((-1, 6, false))), Ok(0));
    assert_eq!(next(None, Some((0, i32::MAX, false))), Ok(0));
    for own in [None, Some(3)] {
        assert_eq!(next(own, Some((0, 6, false))), Ok(7));
        assert_eq!(
            next(own, Some((0, 6, true))),
            Err(ResponseError::UnknownProducerId)
        );
        assert_eq!(
            next(own, Some((1, -1, false))),
            Err(ResponseError::InvalidProducerEpoch)
        );
    }
}

#[test]
fn a_transactions_batch_is_not_written_after_a_later_one() {
    let mut sequencer = transactional(Some(0)).0;
    sequencer.client_next = 1;
    settle(&mut sequencer, &batch(1, &[b"b"]), 0);
    assert_eq!(
        admit(&mut sequencer, &batch(0, &[b"a"])).err(),
        Some(ResponseError::UnknownProducerId)
    );
}

fn describe(sequencer: &mut PartitionSequencer) {
    let description = ProducerDescription {
        state: None,
        marks_duplicates: true,
    };
    (sequencer.described(Some(description), ConnectionId::default())).unwrap();
}

const DUPLICATE: Ack = Ack {
    log_append_time_ms: 1000,
    ..Ack::NOTHING_WRITTEN
};

#[test]
fn a_late_write_is_noticed_at_any_number_once_the_count_was_taken_from_the_broker() {
    let (mut sequencer, shared) = transactional(None);
    describe(&mut sequencer);
    (sequencer.check_own_write(Ack::NOTHING_WRITTEN, false)).unwrap();
    sequencer.check_own_write(DUPLICATE, true).unwrap();
    assert!(sequencer.check_own_write(DUPLICATE, false).is_err());
    assert!(shared.must_abort());
    assert_eq!(sequencer.upstream_sequence(), None);
}

#[test]
fn a_topic_with_append_times_that_nobody_told_of_costs_few_aborts_or_none() {
    let aborts = |upstream_next| {
        let mut sequencer = transactional(upstream_next).0;
        let must_abort = |_: &u8| {
            describe(&mut sequencer);
            sequencer.check_own_write(DUPLICATE, false).is_err()
        };
        (0..10).filter(must_abort).count()
    };
    assert_eq!([Some(0), None].map(aborts), [0, 2]);
}
