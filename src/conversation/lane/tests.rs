use super::*;
use crate::wire::Codec;

fn batch(sequence: i32, values: &[&[u8]]) -> Batch {
    Batch::of_values(Codec::None, values.iter().copied()).stamped(Stamp {
        producer_id: 1,
        epoch: 0,
        sequence,
    })
}

fn lane_at(sequence: i32) -> Lane {
    let mut lane = Lane::idempotent(Stamp {
        producer_id: 1,
        epoch: 0,
        sequence,
    });
    lane.adopt(900);
    lane
}

fn admit(lane: &mut Lane, batch: &Batch) -> Result<Admission, ResponseError> {
    lane.admit(batch, batch.stamp().unwrap())
        .map_err(|refusal| refusal.error())
}

fn settle(lane: &mut Lane, batch: &Batch, base_offset: i64) {
    assert!(matches!(admit(lane, batch), Ok(Admission::New)));
    lane.settle(Ack {
        base_offset,
        ..Ack::NOTHING_WRITTEN
    });
}

#[test]
fn a_retry_gets_its_first_answer_and_other_content_in_its_range_is_new() {
    let mut lane = lane_at(0);
    settle(&mut lane, &batch(0, &[b"a"]), 70);
    assert!(matches!(
        admit(&mut lane, &batch(0, &[b"a"])),
        Ok(Admission::Repeat(Ack {
            base_offset: 70,
            ..
        }))
    ));
    settle(&mut lane, &batch(0, &[b"b", b"c"]), 71);
    settle(&mut lane, &batch(2, &[b"d"]), 73);
}

#[test]
fn a_batch_waits_while_the_one_before_it_is_retried_and_fails_once_that_is_given_up() {
    let mut lane = lane_at(0);
    for _ in 0..10 {
        admit(&mut lane, &batch(0, &[b"a"])).unwrap();
        assert_eq!(
            admit(&mut lane, &batch(1, &[b"b"])).err(),
            Some(ResponseError::NotEnoughReplicas)
        );
    }
    assert_eq!(
        admit(&mut lane, &batch(1, &[b"b"])).err(),
        Some(ResponseError::NotEnoughReplicas)
    );
    assert_eq!(
        admit(&mut lane, &batch(2, &[b"c"])).err(),
        Some(ResponseError::NotEnoughReplicas)
    );
    assert_eq!(
        admit(&mut lane, &batch(1, &[b"b"])).err(),
        Some(ResponseError::OutOfOrderSequenceNumber)
    );
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower() {
    let mut lane = lane_at(8);
    let newer = |sequence| {
        batch(0, &[b"a"]).stamped(Stamp {
            producer_id: 1,
            epoch: 1,
            sequence,
        })
    };
    assert_eq!(
        admit(&mut lane, &newer(8)).err(),
        Some(ResponseError::NotEnoughReplicas)
    );
    settle(&mut lane, &newer(0), 0);
    assert_eq!(
        admit(&mut lane, &batch(8, &[b"a"])).err(),
        Some(ResponseError::InvalidProducerEpoch)
    );
}

#[test]
fn sequences_wrap() {
    let mut lane = lane_at(i32::MAX);
    settle(&mut lane, &batch(i32::MAX, &[b"a", b"b"]), 0);
    settle(&mut lane, &batch(1, &[b"c"]), 2);
}

#[test]
fn a_batch_that_reaches_a_new_lane_late_is_written_and_the_lane_goes_on() {
    let mut lane = lane_at(6);
    settle(&mut lane, &batch(6, &[b"b"]), 0);
    settle(&mut lane, &batch(5, &[b"a"]), 1);
    settle(&mut lane, &batch(7, &[b"c"]), 2);
}

#[test]
fn a_batch_older_than_the_window_is_not_written_again() {
    let mut lane = lane_at(0);
    (0..6).for_each(|sequence| settle(&mut lane, &batch(sequence, &[b"a"]), 0));
    assert_eq!(
        admit(&mut lane, &batch(0, &[b"a"])).err(),
        Some(ResponseError::OutOfOrderSequenceNumber)
    );
}

#[test]
fn a_rejection_does_not_clear_an_earlier_doubt() {
    let mut lane = lane_at(0);
    lane.sending();
    lane.sending();
    lane.refused(&Refusal::new(ResponseError::MessageTooLarge, ""));
    lane.give_up_piece().unwrap();
    assert_eq!(
        lane.stamp(),
        Some(Stamp {
            producer_id: 900,
            epoch: 1,
            sequence: 0
        })
    );
}

#[test]
fn a_lane_out_of_epochs_needs_another_id() {
    let mut lane = lane_at(0);
    (0..i16::MAX).for_each(|_| lane.start_over().unwrap());
    lane.adopt(900);
    assert_eq!(lane.stamp(), None);
    lane.adopt(901);
    assert_eq!(
        lane.stamp(),
        Some(Stamp {
            producer_id: 901,
            epoch: 0,
            sequence: 0
        })
    );
}

#[test]
fn a_transaction_that_gives_up_a_piece_in_doubt_must_abort() {
    let trusted = Arc::new(AtomicBool::new(true));
    let mut lane = Lane::transactional(1, 0, trusted.clone());
    admit(&mut lane, &batch(0, &[b"a"])).unwrap();
    lane.sending();
    assert_eq!(
        admit(&mut lane, &batch(0, &[b"b"])).err(),
        Some(ResponseError::UnknownProducerId)
    );
    assert!(!trusted.load(Ordering::Relaxed));
}
