//! The produce machine under seeded schedules of faults, between a pretend client and broker.
//!
//! - At each write: an upstream sequence never carries two contents, unless every earlier attempt
//!   was definitely rejected, or was left outside the log by a kill or an abort. The client has not
//!   hung up, and a pointer's body is in the store.
//! - At each write of dead letters: the other records of their batch are durable.
//! - At each wait for memory: the request holds none.
//! - At each ack: every record of that batch, and of each one before it, is durable.
//! - At each commit: it is let through, since the client has all its acks.
//! - At each forced abort: some fault has happened that no earlier abort has paid for. A planned
//!   restart is none.
//! - At the end: the client has finished, and good records are in order and there once.
//!
//! `SCHEDULES=100000` runs more of them, and `SCHEDULE=7` only the one with that seed.

mod broker;
mod driver;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::time::Instant;

use kafka_protocol::ResponseError;

use self::broker::{Broker, Write};
use self::driver::{Killed, Sidecar, TopicRules};
use self::transactions::AfterAbort;
use super::fit::Overflow;
use super::plan::tests::noise;
use super::produce::ConnectionState;
use crate::format::state::sequencers::{ProducerEpoch, SavedProducer};
use crate::wire::{Batch, Codec, Draft, ProducerSequence};

const DEFAULT_SCHEDULES: u64 = 10_000;
/// A run stops once this many seeds have failed.
const MAX_FAILURES: usize = 10;
const CLIENT_ID: i64 = 1;
const PARTITIONS: usize = 2;
const IN_FLIGHT: usize = 5;
const LIMITS: [usize; 3] = [900, 1300, 4000];
/// Far more turns than the longest run of faults can cost.
const MAX_TURNS: usize = 500;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, 2000));

#[derive(Clone, Copy, PartialEq)]
enum EventKind {
    Good,
    Large,
    Bad,
    /// The broker refuses it for its content, at times.
    Unwelcome,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Open,
    Acknowledged,
    GivenUp,
    Aborted,
}

/// A record that the client has made. Its key is its place in `World::events`.
struct ClientEvent {
    kind: EventKind,
    value: &'static [u8],
    partition: usize,
    transaction: usize,
    fate: Fate,
    repeats_allowed: usize,
}

/// The client's side of one partition.
#[derive(Default)]
struct Queue {
    epoch: i16,
    next_sequence: i32,
    unacknowledged: Vec<(Batch, Range<usize>)>,
    /// What the sidecar has been sent lately, and could meet again on a connection since left.
    lately: Vec<Batch>,
}

type Seen = BTreeMap<&'static str, u64>;

struct World {
    dice: fastrand::Rng,
    seen: Seen,
    /// One wait in this many goes wrong, until no faults are left.
    odds: u8,
    faults_left: u8,
    /// Whether this schedule has restarts and evictions.
    may_forget: bool,
    is_transactional: bool,
    /// Whether the client gives each retry new timestamps.
    restamps: bool,
    after_abort: AfterAbort,
    can_describe: bool,
    /// The faults that have cost no abort yet.
    aborts_allowed: usize,
    /// Whether a write that its sidecar has given up may land on each partition.
    strays_possible: [bool; PARTITIONS],
    /// The state topic.
    saved: BTreeMap<ProducerEpoch, SavedProducer>,
    /// One that the client is not connected to.
    other_sidecar: Sidecar,
    batches_left: usize,
    events: Vec<ClientEvent>,
    queues: [Queue; PARTITIONS],
    now: Instant,
    connection: ConnectionState,
    client_has_hung_up: bool,
    sidecar: Sidecar,
    rules: TopicRules,
    broker: Broker,
    last_producer_id: i64,
    unrejected: Vec<Write>,
    delayed: Vec<Write>,
    letters: Vec<usize>,
    /// The ids of the claim checks in the store.
    bodies: BTreeSet<Vec<u8>>,
}

impl World {
    fn new(seed: u64, seen: Seen) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let can_describe = dice.u8(..4) > 0;
        Self {
            seen,
            odds: dice.u8(3..10),
            faults_left: dice.u8(2..16),
            may_forget: dice.bool(),
            is_transactional: dice.bool(),
            restamps: dice.u8(..3) == 0,
            after_abort: match dice.u8(..3) {
                0 if can_describe => AfterAbort::Rewinds,
                1 if can_describe => AfterAbort::Skips,
                _ => AfterAbort::TakesNewEpoch,
            },
            can_describe,
            aborts_allowed: 0,
            strays_possible: [false; PARTITIONS],
            saved: BTreeMap::new(),
            other_sidecar: Sidecar::new(),
            batches_left: dice.usize(2..10),
            events: Vec::new(),
            queues: Default::default(),
            now: Instant::now(),
            connection: ConnectionState::default(),
            client_has_hung_up: false,
            sidecar: Sidecar::new(),
            rules: TopicRules {
                is_enforcing: true,
                blocks: false,
                may_compress: dice.u8(..16) == 0,
                overflow: Overflow::Chunks(usize::MAX),
            },
            broker: Broker {
                max_bytes: LIMITS[dice.usize(..LIMITS.len())],
                refuses_content: dice.bool(),
                ..Broker::default()
            },
            last_producer_id: CLIENT_ID,
            unrejected: Vec::new(),
            delayed: Vec::new(),
            letters: Vec::new(),
            bodies: BTreeSet::new(),
            dice,
        }
    }

    fn run(&mut self) {
        if self.is_transactional {
            self.take_new_epoch();
        }
        for _ in 0..MAX_TURNS {
            if self.is_transactional {
                self.change_sidecars_at_times();
            }
            let is_idle = self.queues.iter().all(|it| it.unacknowledged.is_empty());
            if is_idle && self.is_transactional && (self.batches_left == 0 || self.dice.bool()) {
                let is_commit = self.dice.u8(..5) > 0;
                self.end_transaction(is_commit);
            }
            if is_idle && self.batches_left == 0 {
                while !self.delayed.is_empty() {
                    self.land_a_delayed_write();
                }
                return self.check_the_end();
            }
            // Most go to one partition, so that its sequencer sees a long run of them.
            let partition = usize::from(self.dice.u8(..4) == 0);
            let room = IN_FLIGHT - self.queues[partition].unacknowledged.len();
            for _ in 0..self.dice.usize(..=room.min(self.batches_left)) {
                self.make_batch(partition);
            }
            // At times the other has a batch waiting, which then shares a request with one of
            // these.
            let other = (partition + 1) % PARTITIONS;
            if self.batches_left > 0
                && self.queues[other].unacknowledged.is_empty()
                && self.dice.u8(..6) == 0
            {
                self.make_batch(other);
            }
            self.send_window(partition);
        }
        panic!("the client never finished");
    }

    fn saw(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn is_unlucky(&mut self) -> bool {
        let is_unlucky = self.faults_left > 0 && self.dice.u8(..self.odds) == 0;
        self.faults_left -= u8::from(is_unlucky);
        self.aborts_allowed += usize::from(is_unlucky);
        is_unlucky
    }

    fn new_producer_ids(&mut self, count: i64) -> i64 {
        self.last_producer_id += count;
        self.last_producer_id - count + 1
    }

    /// Something that happens at any moment, even in the middle of a request.
    fn disturb(&mut self) {
        match self.dice.u8(..9) {
            0 | 1 => {
                self.saw("policy changes");
                self.rules.is_enforcing ^= true;
                self.rules.overflow = match self.dice.u8(..5) {
                    0 => Overflow::ClaimCheck,
                    1 => Overflow::DeadLetter(""),
                    _ => Overflow::Chunks(self.dice.usize(800..2000)),
                };
            }
            2 | 3 => self.broker.max_bytes = LIMITS[self.dice.usize(..LIMITS.len())],
            4 => self.broker.refuses_content ^= true,
            5 => self.broker.restart(),
            6 if self.may_forget => {
                self.saw("evictions");
                let first_id = self.new_producer_ids(100);
                self.sidecar.crowd(first_id);
                self.note_forgetting();
            }
            _ => self.land_a_delayed_write(),
        }
    }

    fn land_a_delayed_write(&mut self) {
        if !self.delayed.is_empty() {
            self.saw("writes landed late");
            self.aborts_allowed += 1;
            let write = (self.delayed).swap_remove(self.dice.usize(..self.delayed.len()));
            drop(self.broker.append(&write, &self.events));
        }
    }

    fn note_forgetting(&mut self) {
        self.abandon_unwritten_pieces();
        for partition in 0..PARTITIONS {
            self.allow_repeats(partition);
            self.queues[partition].lately.clear();
        }
    }

    /// Only what the client has not been told is durable may ever be written once more.
    fn allow_repeats(&mut self, partition: usize) {
        for (_, events) in &self.queues[partition].unacknowledged {
            for event in &mut self.events[events.clone()] {
                event.repeats_allowed += 1;
            }
        }
    }

    fn make_batch(&mut self, partition: usize) {
        self.batches_left -= 1;
        let numbers = self.events.len()..self.events.len() + self.dice.usize(1..4);
        for number in numbers.clone() {
            let (kind, value): (_, &[u8]) = match self.dice.u8(..16) {
                0..3 => (EventKind::Bad, &NOISE[number..][..4]),
                3 => (EventKind::Unwelcome, &NOISE[number..][..4]),
                4 => (EventKind::Large, &[b'x'; 1000]),
                5 => (
                    EventKind::Large,
                    &NOISE[number..][..self.dice.usize(850..1400)],
                ),
                6..9 => (EventKind::Good, &NOISE[number..][..500]),
                _ => (EventKind::Good, &NOISE[number..][..4]),
            };
            self.events.push(ClientEvent {
                kind,
                value,
                partition,
                transaction: self.broker.transaction,
                fate: Fate::Open,
                repeats_allowed: 0,
            });
        }
        self.broker.partitions[partition].added_to = Some(self.broker.transaction);
        let queue = &mut self.queues[partition];
        let stamp = ProducerSequence {
            producer_id: CLIENT_ID,
            epoch: queue.epoch,
            sequence: queue.next_sequence,
        };
        queue.next_sequence = ProducerSequence::advance(queue.next_sequence, numbers.len() as i32);
        let batch = self.encode(numbers.clone(), stamp);
        self.queues[partition].unacknowledged.push((batch, numbers));
    }

    fn encode(&mut self, numbers: Range<usize>, stamp: ProducerSequence) -> Batch {
        let keys: Vec<_> = numbers.map(|number| [number as u8]).collect();
        let drafts = keys.iter().map(|key| Draft {
            timestamp: 1000 + self.dice.i64(0..3),
            key: Some(key),
            value: Some(self.events[usize::from(key[0])].value),
            headers: Default::default(),
        });
        let encoded = Batch::blank(self.is_transactional).rebuild(Codec::None, drafts, usize::MAX);
        encoded.unwrap().reread().stamped(stamp)
    }

    /// Sends every unacknowledged batch of a partition, oldest first, without waiting for answers.
    fn send_window(&mut self, partition: usize) {
        // The client may have left without hearing any more, while the sidecar works on.
        let mut is_listening = true;
        let mut must_abort = false;
        for next in self.queues[partition].unacknowledged.clone() {
            if self.is_unlucky() {
                self.disturb();
            }
            if self.is_unlucky() {
                self.repeat_a_stale_request(partition);
            }
            let mut sent = vec![(partition, next)];
            let other = (partition + 1) % PARTITIONS;
            if let Some(oldest) = self.queues[other].unacknowledged.first()
                && self.dice.u8(..4) > 0
            {
                sent.push((other, oldest.clone()));
            }
            if self.restamps {
                for (_, (batch, numbers)) in &mut sent {
                    *batch = self.encode(numbers.clone(), batch.stamp().unwrap());
                }
            }
            let batches: Vec<_> = sent
                .iter()
                .map(|(partition, (batch, _))| (*partition, batch))
                .collect();
            for (partition, batch) in &batches {
                self.queues[*partition].lately.push((*batch).clone());
            }
            let Ok(results) = self.serve(&batches) else {
                self.saw("restarts");
                self.sidecar = Sidecar::new();
                self.note_forgetting();
                is_listening = false;
                break;
            };
            if is_listening && self.is_unlucky() {
                self.saw("answers to the client lost");
                is_listening = false;
            }
            is_listening &= !self.client_has_hung_up;
            for ((partition, (_, events)), result) in sent.iter().zip(results) {
                match result.map_err(|error| error.error()) {
                    Ok(_) => {
                        self.check_durable_up_to(*partition, events.end);
                        if is_listening {
                            self.acknowledge_up_to(*partition, events.end);
                        }
                    }
                    Err(ResponseError::UnknownProducerId) if self.is_transactional => {
                        must_abort = true
                    }
                    Err(error) => assert!(error.is_retriable(), "the client was told {error}"),
                }
            }
            let is_closed = self.connection.close_reason().is_some();
            is_listening &= !is_closed;
            if is_closed || must_abort {
                break;
            }
        }
        if !is_listening {
            (self.connection, self.client_has_hung_up) = Default::default();
        }
        if must_abort {
            self.abort_as_told();
        } else if self.is_unlucky() && self.dice.u8(..3) == 0 {
            self.give_up(partition);
        }
    }

    /// One that comes from a connection that its client has left.
    fn repeat_a_stale_request(&mut self, partition: usize) {
        let lately = &self.queues[partition].lately;
        if let Some(batch) = self.dice.choice(lately).cloned() {
            self.saw("stale requests");
            let current = (self.connection.clone(), self.client_has_hung_up);
            (self.connection, self.client_has_hung_up) = (ConnectionState::default(), true);
            let _: Result<_, Killed> = self.serve(&[(partition, &batch)]);
            (self.connection, self.client_has_hung_up) = current;
        }
    }

    /// Like librdkafka, this client takes an ack as proof of every batch before it.
    fn acknowledge_up_to(&mut self, partition: usize, end: usize) {
        let unacknowledged = &mut self.queues[partition].unacknowledged;
        for (_, events) in unacknowledged.extract_if(.., |(_, events)| events.end <= end) {
            for event in &mut self.events[events] {
                event.fate = Fate::Acknowledged;
            }
        }
    }

    /// As when a delivery timeout passes.
    fn give_up(&mut self, partition: usize) {
        self.saw("deliveries given up");
        if self.is_transactional {
            self.end_transaction(false);
        } else {
            self.drop_unacknowledged(partition);
            // franz-go goes on in its epoch, and the other clients take a new one.
            if self.dice.bool() {
                let queue = &mut self.queues[partition];
                (queue.epoch, queue.next_sequence) = (queue.epoch + 1, 0);
            }
        }
    }

    /// Later batches take the same sequence numbers, unless the client skips them.
    fn drop_unacknowledged(&mut self, partition: usize) {
        let skips = self.is_transactional && self.after_abort == AfterAbort::Skips;
        let queue = &mut self.queues[partition];
        queue.lately.clear();
        for (batch, events) in queue.unacknowledged.drain(..).rev() {
            if !skips {
                queue.next_sequence = batch.stamp().unwrap().sequence;
            }
            for event in &mut self.events[events] {
                event.fate = Fate::GivenUp;
            }
        }
    }

    fn copies(&self, number: usize) -> usize {
        let event = &self.events[number];
        let log = &self.broker.partitions[event.partition].events;
        (log.iter().filter(|it| **it == (number, event.transaction))).count()
    }

    fn check_durable_up_to(&self, partition: usize, end: usize) {
        for (number, event) in self.events[..end].iter().enumerate() {
            if event.partition == partition && event.fate == Fate::Open {
                assert!(
                    self.copies(number) > 0 || self.letters.contains(&number),
                    "an ack covers event {number}, which is not durable"
                );
            }
        }
    }

    fn check_the_end(&self) {
        for partition in &self.broker.partitions {
            let mut firsts = Vec::new();
            for &(number, transaction) in &partition.events {
                let event = &self.events[number];
                // Classic transactions cannot fence a late write. Only a write that follows it on
                // its partition can find it out.
                let mut log = partition.events.iter();
                let is_followed =
                    log.any(|(it, at)| [*at, self.events[*it].transaction] == [transaction; 2]);
                assert!(
                    transaction == event.transaction
                        || !self.has_committed(transaction)
                        || !is_followed,
                    "event {number} strayed into a committed transaction"
                );
                let is_ordered = event.fate == Fate::Acknowledged && event.kind == EventKind::Good;
                if is_ordered && !firsts.contains(&number) {
                    firsts.push(number);
                }
            }
            assert!(firsts.is_sorted(), "events are out of order: {firsts:?}");
        }
        for (number, event) in self.events.iter().enumerate() {
            let is_letter = self.letters.contains(&number);
            assert!(
                !is_letter || event.kind != EventKind::Good,
                "good event {number} is a dead letter"
            );
            // A broker cannot tell the next sidecar of a dead letter, and a verdict may change.
            assert!(
                !self.is_transactional
                    || event.fate != Fate::Acknowledged
                    || self.copies(number) <= 1,
                "event {number} is committed twice"
            );
            let copies = self.copies(number) + usize::from(is_letter);
            assert!(
                event.fate != Fate::Acknowledged
                    || (1..=1 + event.repeats_allowed).contains(&copies),
                "event {number} is stored {copies} times"
            );
        }
    }

    fn has_committed(&self, transaction: usize) -> bool {
        (self.events.iter()).any(|it| it.transaction == transaction && it.fate != Fate::Aborted)
    }
}

#[test]
fn no_schedule_reuses_a_sequence_or_acknowledges_what_is_not_durable() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().expect(name));
    let seeds = match number("SCHEDULE") {
        Some(seed) => seed..seed + 1,
        None => 0..number("SCHEDULES").unwrap_or(DEFAULT_SCHEDULES),
    };
    let (mut seen, mut failed) = (Seen::new(), Vec::new());
    for seed in seeds.clone() {
        let mut world = World::new(seed, seen);
        let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
        failed.extend(outcome.is_err().then_some(seed));
        seen = world.seen;
        if failed.len() == MAX_FAILURES {
            break;
        }
    }
    println!("seeds {seeds:?}: {seen:#?}");
    assert!(failed.is_empty(), "repeat each with SCHEDULE: {failed:?}");
    if seeds.count() >= 1000 {
        assert_eq!(seen.len(), 24, "some case never came up");
    }
}
