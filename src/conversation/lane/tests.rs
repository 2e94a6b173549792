use std::collections::HashMap;

use super::*;
use crate::conversation::plan::tests::{FIT, noise, plan_of};
use crate::wire::{Codec, Encoded};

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
    lane.rejected();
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

/// A partition as a just-restarted broker keeps it: it remembers one batch of each producer, and
/// compares ranges alone.
#[derive(Default)]
struct Partition {
    last: HashMap<i64, (Stamp, i32)>,
    values: Vec<Vec<u8>>,
}

impl Partition {
    fn append(&mut self, piece: &Encoded) {
        let batch = piece.reread();
        let stamp = batch.stamp().unwrap();
        match self.last.insert(stamp.producer_id, (stamp, piece.count())) {
            Some(last) if last == (stamp, piece.count()) => return,
            Some((last, count)) if last.epoch == stamp.epoch => {
                assert_eq!(stamp.sequence, last.sequence + count)
            }
            _ => assert_eq!(stamp.sequence, 0),
        }
        self.values.extend(
            batch
                .inflated()
                .iter()
                .map(|record| record.value.unwrap().to_vec()),
        );
    }
}

/// One attempt at a batch, with pieces and acks lost at random. Returns whether it was acknowledged.
fn attempt(
    lane: &mut Lane,
    batch: &Batch,
    partition: &mut Partition,
    random: &mut fastrand::Rng,
) -> bool {
    let mut plan = match admit(lane, batch) {
        Ok(Admission::New) => plan_of(batch, FIT),
        Ok(Admission::Resume(plan)) => *plan,
        Ok(Admission::Repeat(_)) => return true,
        Err(error) => {
            assert_eq!(error, ResponseError::NotEnoughReplicas);
            return false;
        }
    };
    while let Some(mut piece) = plan.build_next(batch, &batch.inflated()) {
        piece.restamp(lane.stamp().unwrap());
        lane.sending();
        let fate = random.u8(..8);
        if fate > 0 {
            partition.append(&piece);
        }
        if fate < 2 {
            lane.suspend(plan);
            return false;
        }
        lane.confirmed(piece.count());
        plan.confirm(Ack::NOTHING_WRITTEN, batch, piece.count());
    }
    lane.settle(plan.ack());
    true
}

#[test]
fn lost_pieces_and_acks_neither_lose_nor_repeat_a_record_and_a_restart_loses_none() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut batches, mut good, mut sequence) = (Vec::new(), Vec::new(), 0);
        for _ in 0..8 {
            let values: Vec<_> = (0..random.usize(1..4))
                .map(|_| match random.u8(..4) {
                    0 => b"bad".to_vec(),
                    kind => noise(random.u64(..), if kind == 1 { 3500 } else { 8 }),
                })
                .collect();
            batches.push(batch(
                sequence,
                &values.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            ));
            sequence += values.len() as i32;
            good.extend(values.into_iter().filter(|value| value != b"bad"));
        }

        let restarts = seed % 2 == 1;
        let (mut lane, mut partition, mut acked, mut next_id) =
            (lane_at(0), Partition::default(), 0, 901..);
        while acked < batches.len() {
            if restarts && random.u8(..4) == 0 {
                lane = Lane::idempotent(batches[acked].stamp().unwrap());
                lane.adopt(next_id.next().unwrap());
            }
            for (index, batch) in batches.iter().enumerate().skip(acked).take(5) {
                // Like librdkafka, this client takes an ack as proof of every batch before it.
                if attempt(&mut lane, batch, &mut partition, &mut random) && random.u8(..4) > 0 {
                    acked = index + 1;
                }
            }
        }

        let log = partition.values.concat();
        if restarts {
            assert!(
                good.iter()
                    .all(|value| memchr::memmem::find(&log, value).is_some()),
                "seed {seed}"
            );
        } else {
            assert!(log == good.concat(), "seed {seed}");
        }
    }
}
