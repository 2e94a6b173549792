use super::*;
use crate::format::state::sequencers::ProducerEpoch;

fn target(partition: i32) -> TopicPartition {
    TopicPartition {
        topic: "t".into(),
        partition,
    }
}

fn epoch(epoch: i16) -> ProducerEpoch {
    ProducerEpoch {
        producer_id: 1,
        epoch,
    }
}

fn first(producer_id: i64, epoch: i16) -> ProducerSequence {
    ProducerSequence {
        producer_id,
        epoch,
        sequence: 0,
    }
}

fn sequencer(
    producers: &mut Producers,
    producer_id: i64,
    epoch: i16,
    transactional: bool,
) -> Result<SequencerGuard, ResponseError> {
    producers
        .sequencer(first(producer_id, epoch), transactional, &target(0))
        .map_err(|refusal| refusal.error())
}

fn with_epoch_zero() -> Producers {
    let mut producers = Producers::new(1 << 20);
    producers.epoch_issued(epoch(0));
    producers
}

#[test]
fn any_epoch_may_commit_but_only_one_seen_issued_counts_from_zero() {
    let mut producers = Producers::new(1 << 20);
    assert_eq!(producers.check_end(epoch(3), true), EndCheck::Forward);
    let mut upstream =
        |epoch| sequencer(&mut producers, 1, epoch, true).map(|it| it.upstream_sequence());
    assert_eq!(upstream(3), Ok(None));
    producers.epoch_issued(epoch(4));
    let mut upstream =
        |epoch| sequencer(&mut producers, 1, epoch, true).map(|it| it.upstream_sequence());
    assert_eq!(upstream(3), Err(ResponseError::InvalidProducerEpoch));
    assert_eq!(upstream(5), Ok(None));
    assert_eq!(upstream(4), Ok(Some(first(1, 4))));
}

#[test]
fn a_transaction_with_a_piece_in_doubt_cannot_commit() {
    let mut producers = with_epoch_zero();
    sequencer(&mut producers, 1, 0, true)
        .unwrap()
        .upstream
        .sending(1);
    assert_eq!(producers.check_end(epoch(0), true), EndCheck::Refuse);
    assert_eq!(producers.check_end(epoch(0), false), EndCheck::Forward);
}

#[test]
fn a_commit_waits_for_a_batch_that_is_being_worked_on() {
    let mut producers = with_epoch_zero();
    let in_flight = sequencer(&mut producers, 1, 0, true).unwrap();
    assert_eq!(producers.check_end(epoch(0), true), EndCheck::Wait);
    drop(in_flight);
    assert_eq!(producers.check_end(epoch(0), true), EndCheck::Forward);
}

#[test]
fn after_an_abort_only_the_broker_can_tell_what_became_of_a_piece_in_doubt() {
    let mut producers = with_epoch_zero();
    sequencer(&mut producers, 1, 0, true)
        .unwrap()
        .upstream
        .sending(1);
    producers.transaction_ended(epoch(0), false);
    assert_eq!(producers.check_end(epoch(0), true), EndCheck::Forward);
    let next = sequencer(&mut producers, 1, 0, true).unwrap();
    assert_eq!(next.upstream_sequence(), None);
}

#[test]
fn a_batch_that_outlives_its_abort_writes_no_further_piece() {
    let mut producers = with_epoch_zero();
    let lingering = sequencer(&mut producers, 1, 0, true).unwrap();
    assert!(lingering.upstream_sequence().is_some());
    producers.transaction_ended(epoch(0), false);
    assert_eq!(lingering.upstream_sequence(), None);
}

#[test]
fn nothing_changes_after_saving_and_a_batch_still_in_hand_costs_an_abort() {
    let mut producers = with_epoch_zero();
    let _in_hand = sequencer(&mut producers, 1, 0, true).unwrap();
    let (producer, saved) = producers.save().remove(0);
    assert_eq!(producers.check_end(producer, false), EndCheck::Wait);
    let late = producers.sequencer(first(1, 0), true, &target(1));
    assert_eq!(
        late.err().map(|it| it.error()),
        Some(ResponseError::NotEnoughReplicas)
    );

    let mut next = Producers::new(1 << 20);
    next.restore(producer, Some(saved));
    assert_eq!(next.check_end(producer, true), EndCheck::Refuse);
    next.transaction_ended(producer, false);
    let mut upstream = |partition| {
        let sequencer = next.sequencer(first(1, 0), true, &target(partition));
        sequencer.unwrap().upstream_sequence()
    };
    assert_eq!((upstream(0), upstream(1)), (None, Some(first(1, 0))));
}

#[test]
fn a_producer_that_takes_epoch_after_epoch_takes_no_more_memory() {
    let mut producers = with_epoch_zero();
    (1..100).for_each(|it| producers.epoch_issued(epoch(it)));
    assert_eq!(producers.memory_bytes, ENTRY_BYTES);
    assert_eq!(producers.save().len(), 1);
}

#[test]
fn a_sequencer_serves_one_connection_at_a_time() {
    let mut producers = Producers::new(1 << 20);
    let _held = sequencer(&mut producers, 1, 0, false).unwrap();
    assert_eq!(
        sequencer(&mut producers, 1, 0, false).err(),
        Some(ResponseError::RequestTimedOut)
    );
}

#[test]
fn sequencers_share_an_upstream_id_until_their_producer_is_evicted() {
    let mut producers = Producers::new(4 * ENTRY_BYTES);
    let mut one = sequencer(&mut producers, 1, 0, false).unwrap();
    producers.assign_upstream_id(1, &target(0), &mut one, Some(900));
    let mut second = producers.sequencer(first(1, 0), false, &target(1)).unwrap();
    producers.assign_upstream_id(1, &target(1), &mut second, None);
    assert_eq!(second.upstream_sequence().unwrap().producer_id, 900);

    drop(sequencer(&mut producers, 2, 0, false).unwrap());
    let mut again = sequencer(&mut producers, 1, 0, false).unwrap();
    producers.assign_upstream_id(1, &target(0), &mut again, None);
    assert_eq!(again.upstream_sequence(), None);
}
