//! Single requests, step by step. The schedules cover faults and retries.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use uuid::Uuid;

use super::*;
use crate::policy::Policy;
use crate::protocol::plan::tests::{LIMITS, noise, plan_of};
use crate::protocol::result::{Ack, produce_response};
use crate::protocol::{ProduceError, Producers};
use crate::wire::produce::{Terms, TopicPartition};
use crate::wire::{Batch, Codec, ProducerSequence};

const ACK: Ack = Ack {
    base_offset: 100,
    ..Ack::NOTHING_WRITTEN
};

/// One client's connection to a sidecar.
struct Scene {
    now: Instant,
    has_hung_up: bool,
    producers: Arc<Mutex<Producers>>,
    connection: ConnectionState,
    rights: Option<RightsError>,
    version: i16,
    partition_step: i32,
}

impl Environment for Scene {
    fn now(&self) -> Instant {
        self.now
    }

    fn client_has_hung_up(&self) -> bool {
        self.has_hung_up
    }

    fn policy(&self, _topic: &str) -> Option<Arc<Policy>> {
        Some(Arc::default())
    }

    fn producers(&self) -> &Mutex<Producers> {
        &self.producers
    }

    fn connection(&mut self) -> &mut ConnectionState {
        &mut self.connection
    }
}

impl Scene {
    fn new() -> Self {
        Self {
            now: Instant::now(),
            has_hung_up: false,
            producers: Arc::new(Mutex::new(Producers::new(1 << 20))),
            connection: ConnectionState::default(),
            rights: None,
            version: 11,
            partition_step: 1,
        }
    }

    /// A request with one batch for each partition, from 0 on.
    fn request(&mut self, acks: i16, batches: &[Batch]) -> RequestMachine<()> {
        let terms = Terms {
            transactional_id: None,
            acks,
            timeout_ms: 30_000,
        };
        let entries = (0..).zip(batches).map(|(partition, batch): (i32, _)| {
            (
                TopicPartition {
                    topic: "orders".into(),
                    partition: partition * self.partition_step,
                },
                batch.whole().to_bytes(),
            )
        });
        let entries = entries.collect();
        let timing = Timing::new(&terms, self.now, self.now);
        let traits = RequestTraits {
            id: self.connection.order.begin([&"orders".into()].into_iter()),
            client: 0,
            version: self.version,
            acks,
            is_oversize: false,
        };
        RequestMachine::new(entries, traits, timing, usize::MAX)
    }

    /// Lets every step succeed, up to the next write or the response.
    fn next_write(&mut self, machine: &mut RequestMachine<()>) -> Option<Action<()>> {
        loop {
            let event = match machine.next_action(self)? {
                Action::CheckRights => {
                    let errors = self.rights.clone().map(|error| ("orders".into(), error));
                    Event::RightsChecked(HashMap::from_iter(errors))
                }
                Action::Batch(index, action) => {
                    Event::Batch(index, Ok(succeed(machine.batch(index), action)))
                }
                Action::BuildPieces { .. } => Event::PiecesBuilt(machine.build_pieces(())),
                Action::Report(..) => continue,
                other => return Some(other),
            };
            machine.handle(event, self);
        }
    }

    /// Expects a round. Returns its acks, its partitions, and the event that acknowledges it.
    fn round(&mut self, machine: &mut RequestMachine<()>) -> (i16, Vec<i32>, Event<()>) {
        let Some(Action::SendPieces {
            round,
            acks,
            pieces,
        }) = self.next_write(machine)
        else {
            panic!("no pieces are sent");
        };
        let partitions = pieces.batches.iter().map(|it| it.0.partition).collect();
        let response = produce_response(pieces.batches.into_iter().map(|it| (it.0, Ok(ACK))));
        (acks, partitions, Event::PiecesSent(round, Some(response)))
    }

    fn write_round(&mut self, machine: &mut RequestMachine<()>) -> (i16, Vec<i32>) {
        let (acks, partitions, event) = self.round(machine);
        machine.handle(event, self);
        (acks, partitions)
    }

    fn results(&mut self, machine: &mut RequestMachine<()>) -> Vec<Result<Ack, ResponseError>> {
        let Some(Action::Respond(response)) = self.next_write(machine) else {
            panic!("the client is not answered");
        };
        self.connection.order.end_oldest();
        let results = response.results.into_iter();
        results
            .map(|it| it.1.map_err(|error| error.error()))
            .collect()
    }
}

fn succeed(batch: &BatchMachine<()>, action: BatchAction) -> BatchEvent<()> {
    match action {
        BatchAction::DescribeProducer => BatchEvent::ProducerDescribed(None),
        BatchAction::Inflate { .. } => BatchEvent::Inflated(batch.batch.inflated(), ()),
        BatchAction::Judge(_) => BatchEvent::Judged(plan_of(&batch.batch, LIMITS).findings),
        BatchAction::Adapt => BatchEvent::Adapted(batch.adapt().unwrap(), ()),
        BatchAction::ReadLimits(_) => BatchEvent::LimitsRead(LIMITS),
        BatchAction::Plan { basis, limits, .. } => {
            BatchEvent::Planned(batch.make_plan(basis, limits, &mut Uuid::nil).unwrap())
        }
        BatchAction::CheckDeadLetterTopic => BatchEvent::DeadLetterTopicWritable,
        BatchAction::ConfirmRight => BatchEvent::RightConfirmed,
        BatchAction::StoreBodies => BatchEvent::BodiesStored,
        BatchAction::InitProducerId => BatchEvent::ProducerIdIssued(900),
        BatchAction::ListEndOffset => BatchEvent::EndOffsetListed(100),
    }
}

fn batch(values: &[&str]) -> Batch {
    Batch::of_values(Codec::None, values.iter().map(|it| it.as_bytes()))
}

fn idempotent(epoch: i16, sequence: i32) -> Batch {
    batch(&["good"]).stamped(ProducerSequence {
        producer_id: 1,
        epoch,
        sequence,
    })
}

#[test]
fn clean_batches_travel_together_with_the_clients_own_acks() {
    let mut scene = Scene::new();
    let mut machine = scene.request(1, &[batch(&["a"]), batch(&["b"])]);
    assert_eq!(scene.write_round(&mut machine), (1, vec![0, 1]));
    assert_eq!(scene.results(&mut machine), [Ok(ACK), Ok(ACK)]);
}

#[test]
fn a_producer_is_acked_only_after_its_data_and_then_its_dead_letters_are_durable() {
    let mut scene = Scene::new();
    let mut machine = scene.request(1, &[batch(&["a", "bad"]), batch(&["bad", "b"])]);
    let (acks, _, data_durable) = scene.round(&mut machine);
    assert_eq!(acks, -1);
    assert!(scene.next_write(&mut machine).is_none());
    machine.handle(data_durable, &mut scene);

    let mut under_way = VecDeque::new();
    while let Some(action) = scene.next_write(&mut machine) {
        let Action::WriteDeadLetters {
            batch,
            last_position: 101,
        } = action
        else {
            panic!("something comes before the dead letters are durable");
        };
        under_way.push_front(batch);
    }
    assert_eq!(under_way.len(), 2);
    let results = [
        Err(ProduceError::in_doubt("")),
        Ok(BatchEvent::DeadLettersDurable),
    ];
    for (index, result) in under_way.into_iter().zip(results) {
        assert!(scene.next_write(&mut machine).is_none());
        machine.handle(Event::Batch(index, result), &mut scene);
    }
    assert_eq!(
        scene.results(&mut machine),
        [Ok(ACK), Err(ResponseError::RequestTimedOut)]
    );
}

#[test]
fn a_batch_is_sent_before_the_last_is_answered_once_the_broker_knows_its_producer() {
    let mut scene = Scene::new();
    let [mut first, mut second, mut third] =
        [0, 1, 2].map(|it| scene.request(-1, &[idempotent(0, it)]));
    let first_sent = scene.round(&mut first).2;
    assert!(scene.next_write(&mut second).is_none());
    first.handle(first_sent, &mut scene);
    let (second_sent, third_sent) = (scene.round(&mut second).2, scene.round(&mut third).2);

    third.handle(third_sent, &mut scene);
    assert!(scene.next_write(&mut third).is_none());
    second.handle(second_sent, &mut scene);
    for machine in [&mut first, &mut second, &mut third] {
        assert_eq!(scene.results(machine), [Ok(ACK)]);
    }
}

#[test]
fn a_plain_producer_gets_sequence_numbers_only_once_a_batch_would_wait() {
    let mut scene = Scene::new();
    let send = |scene: &mut Scene, machine: &mut _| {
        let Some(Action::SendPieces { round, pieces, .. }) = scene.next_write(machine) else {
            panic!("no pieces are sent");
        };
        let (target, piece) = pieces.batches.into_iter().next().unwrap();
        let response = produce_response([(target, Ok(ACK))].into_iter());
        let stamp = piece
            .reread()
            .stamp()
            .map(|it| (it.producer_id, it.sequence));
        (stamp, Event::PiecesSent(round, Some(response)))
    };
    let mut machines = ["a", "b", "c", "d"].map(|it| scene.request(-1, &[batch(&[it])]));
    let mut stamps = Vec::new();
    for place in 0..2 {
        let (stamp, sent) = send(&mut scene, &mut machines[place]);
        assert!(scene.next_write(&mut machines[place + 1]).is_none());
        machines[place].handle(sent, &mut scene);
        stamps.push(stamp);
    }
    stamps.extend(machines[2..].iter_mut().map(|it| send(&mut scene, it).0));
    assert_eq!(
        stamps,
        [None, Some((900, 0)), Some((900, 1)), Some((900, 2))]
    );
}

#[test]
fn a_request_with_two_batches_for_one_partition_has_the_second_refused() {
    let mut scene = Scene::new();
    scene.partition_step = 0;
    let mut machine = scene.request(-1, &[batch(&["a"]), batch(&["b"])]);
    assert_eq!(scene.write_round(&mut machine).1, [0]);
    let refusal = Err(ResponseError::InvalidRequest);
    assert_eq!(scene.results(&mut machine), [Ok(ACK), refusal]);
}

#[test]
fn an_answer_to_an_earlier_round_does_not_pass_for_the_next() {
    let mut scene = Scene::new();
    let row = "x".repeat(1500);
    let mut machine = scene.request(-1, &[batch(&[&row, &row])]);
    let (_, _, Event::PiecesSent(round, response)) = scene.round(&mut machine) else {
        unreachable!()
    };
    machine.handle(Event::PiecesSent(round, response.clone()), &mut scene);
    scene.round(&mut machine);
    machine.handle(Event::PiecesSent(round, response), &mut scene);
    assert!(scene.next_write(&mut machine).is_none());
}

#[test]
fn no_further_piece_is_sent_once_the_client_has_hung_up() {
    let mut scene = Scene::new();
    let row = "x".repeat(1500);
    let mut machine = scene.request(-1, &[batch(&[&row, &row])]);
    scene.write_round(&mut machine);
    scene.has_hung_up = true;
    assert_eq!(
        scene.results(&mut machine),
        [Err(ResponseError::RequestTimedOut)]
    );
    assert_eq!(
        scene.connection.close_reason(),
        Some(CloseReason::ClientHungUp)
    );
}

#[test]
fn a_plain_producers_retry_goes_on_where_its_time_ran_out_and_a_repeat_starts_afresh() {
    let mut scene = Scene::new();
    let large = Batch::of_values(Codec::None, [&noise(1, 6000)[..]]);
    let mut chunks_in = |rounds: usize| {
        let mut machine = scene.request(-1, std::slice::from_ref(&large));
        let mut written = 0;
        loop {
            match scene.next_write(&mut machine) {
                Some(Action::SendPieces { round, pieces, .. }) => {
                    let acks = pieces.batches.into_iter().map(|it| (it.0, Ok(ACK)));
                    machine.handle(
                        Event::PiecesSent(round, Some(produce_response(acks))),
                        &mut scene,
                    );
                    written += 1;
                    if written == rounds {
                        scene.now += Duration::from_secs(30);
                    }
                }
                Some(Action::Respond(response)) => {
                    scene.connection.order.end_oldest();
                    break (written, response.errors().count() == 0);
                }
                _ => panic!("the batch has no dead letter"),
            }
        }
    };
    let attempts = [2, 2, 2, 9].map(&mut chunks_in);
    assert_eq!(attempts, [(2, false), (2, false), (1, true), (5, true)]);
}

#[test]
fn a_batch_that_cannot_be_read_keeps_its_place_in_the_response() {
    let mut scene = Scene::new();
    let mut damaged = batch(&["b"]).whole();
    damaged.payload = vec![0; damaged.payload.len()].into();
    let damaged = Batch::parse(&damaged.to_bytes()).unwrap();
    let mut machine = scene.request(-1, &[batch(&["a"]), damaged, batch(&["c"])]);
    assert_eq!(scene.write_round(&mut machine).1, [0, 2]);
    assert_eq!(
        scene.results(&mut machine),
        [Ok(ACK), Err(ResponseError::CorruptMessage), Ok(ACK)]
    );
}

#[test]
fn a_client_that_no_broker_has_answered_cannot_fence_another_producer() {
    let mut owner = Scene::new();
    let mut machine = owner.request(-1, &[idempotent(0, 0)]);
    owner.write_round(&mut machine);
    assert_eq!(owner.results(&mut machine), [Ok(ACK)]);

    let mut other = Scene {
        producers: owner.producers.clone(),
        rights: Some(RightsError::Unanswered(ProduceError::try_again(""))),
        ..Scene::new()
    };
    let mut machine = other.request(-1, &[idempotent(1, 0)]);
    assert_eq!(
        other.results(&mut machine),
        [Err(ResponseError::NotEnoughReplicas)]
    );

    let mut machine = owner.request(-1, &[idempotent(0, 1)]);
    owner.write_round(&mut machine);
    assert_eq!(owner.results(&mut machine), [Ok(ACK)]);
    assert_eq!(
        other.connection.close_reason(),
        Some(CloseReason::BatchNotAdmitted)
    );
}

#[test]
fn a_client_that_goes_back_and_is_refused_before_its_turn_must_start_there_again() {
    let mut scene = Scene::new();
    scene.version = 7;
    let first = idempotent(0, 0);
    let mut machine = scene.request(-1, std::slice::from_ref(&first));
    scene.write_round(&mut machine);
    assert_eq!(scene.results(&mut machine), [Ok(ACK)]);

    // Only its records could tell the last batch from a retry, and they are never read.
    scene.rights = Some(RightsError::Refused(ProduceError::try_again("")));
    let other = batch(&["other"]).stamped(first.stamp().unwrap());
    for (batch, closes) in [
        (idempotent(0, 1), None),
        (other, Some(CloseReason::BatchNotAdmitted)),
    ] {
        let mut machine = scene.request(-1, &[batch]);
        let refusal = Err(ResponseError::NotEnoughReplicas);
        assert_eq!(scene.results(&mut machine), [refusal]);
        assert_eq!(scene.connection.close_reason(), closes);
    }
}
