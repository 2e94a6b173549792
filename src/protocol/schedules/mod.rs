//! The produce machine under seeded schedules of faults, between a pretend client and broker.
//!
//! - At each write: an upstream sequence never carries two contents, unless every earlier attempt
//!   was definitely rejected, or was left outside the log by a kill or an abort. The client has not
//!   hung up, and a pointer's body is in the store.
//! - At each write of dead letters: the other records of their batch are durable.
//! - At each wait: a request that waits for memory holds none, and no requests wait for each other.
//! - At each ack: every record of that batch, and of each one before it, is durable.
//! - At each commit: it is let through, since the client has all its acks.
//! - At each forced abort: some fault has happened that no earlier abort has paid for. A planned
//!   restart is none.
//! - At the end: the client has finished, and good records are in order and there once. Dead letters
//!   are in order too, each with its true position, and under strict order nothing has passed one.
//!
//! `SCHEDULES=100000` runs more of them, and `SCHEDULE=7` only the one with that seed, which
//! then tells its story.

mod broker;
mod checks;
mod connection;
mod driver;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::time::Instant;

use kafka_protocol::ResponseError;

use self::broker::{Broker, Write, in_words};
use self::driver::{Sidecar, TopicRules};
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

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, 4000));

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

struct Letter {
    number: usize,
    position: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum ClientKind {
    Plain,
    Idempotent,
    Transactional,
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
    tells_story: bool,
    /// One wait in this many goes wrong, until no faults are left.
    odds: u8,
    faults_left: u8,
    /// Whether this schedule has restarts and evictions.
    may_forget: bool,
    /// Whether the sidecar has forgotten a producer that may still have a request under way.
    has_evicted: bool,
    client: ClientKind,
    /// The most requests that the sidecar serves at once.
    max_in_flight: usize,
    has_two_topics: bool,
    is_far: bool,
    /// The share of events that are large is one in this many.
    large_odds: u8,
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
    link_is_broken: bool,
    /// Whether a piece has failed on each partition since a new one last landed there.
    has_failed_piece: [bool; PARTITIONS],
    is_held: [bool; PARTITIONS],
    has_changed_verdicts: bool,
    has_landed_late: bool,
    sidecar: Sidecar,
    rules: TopicRules,
    broker: Broker,
    last_producer_id: i64,
    unrejected: Vec<Write>,
    delayed: Vec<Write>,
    letters: Vec<Letter>,
    /// The ids of the claim checks in the store.
    bodies: BTreeSet<Vec<u8>>,
}

impl World {
    fn new(seed: u64, seen: Seen) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let can_describe = dice.u8(..4) > 0;
        Self {
            seen,
            tells_story: false,
            odds: dice.u8(3..14),
            faults_left: dice.u8(2..16),
            may_forget: dice.bool(),
            has_evicted: false,
            client: match dice.u8(..5) {
                0 => ClientKind::Plain,
                1 | 2 => ClientKind::Idempotent,
                _ => ClientKind::Transactional,
            },
            max_in_flight: [1, 2, IN_FLIGHT, IN_FLIGHT, IN_FLIGHT, IN_FLIGHT][dice.usize(..6)],
            has_two_topics: dice.bool(),
            is_far: dice.u8(..3) > 0,
            large_odds: [12, 60][dice.usize(..2)],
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
            batches_left: dice.usize(2..18),
            events: Vec::new(),
            queues: Default::default(),
            now: Instant::now(),
            connection: ConnectionState::default(),
            client_has_hung_up: false,
            link_is_broken: false,
            has_failed_piece: [false; PARTITIONS],
            is_held: [false; PARTITIONS],
            has_changed_verdicts: false,
            has_landed_late: false,
            sidecar: Sidecar::new(),
            rules: TopicRules {
                is_enforcing: true,
                is_strict: dice.u8(..8) == 0,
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

    fn is_transactional(&self) -> bool {
        self.client == ClientKind::Transactional
    }

    fn reconnect(&mut self) {
        self.tell(|| "the client connects".into());
        self.connection = match self.max_in_flight {
            1 => ConnectionState::serial(),
            _ => ConnectionState::default(),
        };
        (self.client_has_hung_up, self.link_is_broken) = (false, false);
    }

    fn run(&mut self) {
        self.reconnect();
        if self.is_transactional() {
            self.take_new_epoch();
        }
        for _ in 0..MAX_TURNS {
            if self.is_transactional() {
                self.change_sidecars_at_times();
            }
            let is_idle = self.queues.iter().all(|it| it.unacknowledged.is_empty());
            if is_idle && self.is_transactional() && (self.batches_left == 0 || self.dice.bool()) {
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
            // At times the other has batches waiting, which then share requests with these.
            let other = (partition + 1) % PARTITIONS;
            while self.batches_left > 0
                && self.queues[other].unacknowledged.len() < IN_FLIGHT
                && self.dice.u8(..4) == 0
            {
                self.make_batch(other);
            }
            self.send_window(partition);
        }
        panic!("the client never finished");
    }

    fn saw(&mut self, what: &'static str) {
        self.tell(|| format!("({what})"));
        *self.seen.entry(what).or_default() += 1;
    }

    fn tell(&self, line: impl FnOnce() -> String) {
        if self.tells_story {
            println!("{}", line());
        }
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
        let disturbance = self.dice.u8(..9);
        self.has_changed_verdicts |= disturbance < 5;
        match disturbance {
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
                self.has_evicted = true;
                // The next batch may be written before the retry of an earlier one, and again on top.
                (0..PARTITIONS).for_each(|partition| self.allow_repeats(partition));
                self.note_forgetting();
            }
            _ => self.land_a_delayed_write(),
        }
    }

    fn land_a_delayed_write(&mut self) {
        if !self.delayed.is_empty() {
            self.saw("writes landed late");
            self.aborts_allowed += 1;
            self.has_landed_late = true;
            let write = (self.delayed).swap_remove(self.dice.usize(..self.delayed.len()));
            let answer = self.broker.append(&write, &self.events);
            self.tell(|| format!("{write} comes late: {}", in_words(&answer)));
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
                _ if self.dice.u8(..self.large_odds) == 0 => (
                    EventKind::Large,
                    &NOISE[number..][..self.dice.usize(850..3600)],
                ),
                0..3 => (EventKind::Bad, &NOISE[number..][..4]),
                3 => (EventKind::Unwelcome, &NOISE[number..][..4]),
                4 => (EventKind::Large, &[b'x'; 1000]),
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
        let blank = Batch::blank(self.is_transactional());
        let drafts = keys.iter().map(|key| Draft {
            timestamp: 1000 + self.dice.i64(0..3),
            key: Some(key),
            value: Some(self.events[usize::from(key[0])].value),
            headers: Default::default(),
        });
        let encoded = blank.rebuild(Codec::None, drafts, usize::MAX);
        match self.client {
            ClientKind::Plain => encoded.unwrap().reread(),
            _ => encoded.unwrap().reread().stamped(stamp),
        }
    }

    /// The requests for every unacknowledged batch of a partition, oldest first, and for some of the
    /// other's. Each batch comes with its events.
    fn window(&mut self, partition: usize) -> Vec<Vec<(usize, Batch, Range<usize>)>> {
        let other = (partition + 1) % PARTITIONS;
        let mut others = self.queues[other].unacknowledged.clone().into_iter();
        let mut requests = Vec::new();
        for (batch, events) in self.queues[partition].unacknowledged.clone() {
            let mut request = vec![(partition, batch, events)];
            let place = self.dice.u8(..4);
            let beside = (place > 0).then(|| others.next()).flatten();
            let beside = beside.map(|(batch, events)| (other, batch, events));
            match place {
                1 => requests.extend(beside.map(|it| vec![it])),
                _ => request.extend(beside),
            }
            requests.push(request);
        }
        for (partition, batch, events) in requests.iter_mut().flatten() {
            match batch.stamp() {
                Some(stamp) if self.restamps => *batch = self.encode(events.clone(), stamp),
                Some(_) => {}
                None => {
                    (self.events[events.clone()].iter_mut()).for_each(|it| it.repeats_allowed += 1)
                }
            }
            self.queues[*partition].lately.push(batch.clone());
        }
        requests
    }

    /// Sends a window without waiting for answers.
    fn send_window(&mut self, partition: usize) {
        let window = self.window(partition);
        let request =
            |sent: &Vec<(usize, Batch, _)>| sent.iter().map(|it| (it.0, it.1.clone())).collect();
        let outcome = self.serve(&Vec::from_iter(window.iter().map(request)));
        // The client may have left without hearing any more, while the sidecar worked on.
        let (mut is_listening, mut must_abort) = (!self.client_has_hung_up, false);
        for (sent, results) in window.iter().zip(outcome.responses) {
            if is_listening && self.is_unlucky() {
                self.saw("answers to the client lost");
                is_listening = false;
            }
            for ((partition, _, events), result) in sent.iter().zip(results) {
                self.tell(|| {
                    format!(
                        "the client's {events:?} on {partition}: {}",
                        in_words(&result)
                    )
                });
                match result.map_err(|error| error.error()) {
                    Ok(_) => {
                        self.check_durable_up_to(*partition, events.end);
                        if is_listening {
                            self.acknowledge_up_to(*partition, events.end);
                        }
                    }
                    Err(ResponseError::UnknownProducerId) if self.is_transactional() => {
                        must_abort = true
                    }
                    Err(error) => assert!(error.is_retriable(), "the client was told {error}"),
                }
            }
        }
        if self.link_is_broken && self.dice.u8(..3) == 0 {
            self.broker.restart();
        }
        if outcome.is_killed {
            self.saw("restarts");
            self.sidecar = Sidecar::new();
            self.note_forgetting();
        }
        if outcome.is_killed || !is_listening || self.connection.close_reason().is_some() {
            self.reconnect();
        }
        if must_abort {
            self.abort_as_told();
        } else if self.is_unlucky() && self.dice.u8(..3) == 0 {
            self.give_up(partition);
        }
    }

    fn between_requests(&mut self, partition: usize) {
        if self.client_has_hung_up || self.is_far && self.dice.u8(..4) > 0 {
            return;
        }
        if self.is_unlucky() {
            self.disturb();
        }
        if self.is_unlucky() {
            self.repeat_a_stale_request(partition);
        }
    }

    /// One that comes from a connection that its client has left.
    fn repeat_a_stale_request(&mut self, partition: usize) {
        let lately = &self.queues[partition].lately;
        if let Some(batch) = self.dice.choice(lately).cloned() {
            self.saw("stale requests");
            let current = std::mem::take(&mut self.connection);
            self.client_has_hung_up = true;
            self.serve(&[vec![(partition, batch)]]);
            (self.connection, self.client_has_hung_up) = (current, false);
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
        if self.is_transactional() {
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
        let skips = self.is_transactional() && self.after_abort == AfterAbort::Skips;
        let queue = &mut self.queues[partition];
        queue.lately.clear();
        for (batch, events) in queue.unacknowledged.drain(..).rev() {
            if let Some(stamp) = batch.stamp().filter(|_| !skips) {
                queue.next_sequence = stamp.sequence;
            }
            for event in &mut self.events[events] {
                event.fate = Fate::GivenUp;
            }
        }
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
        world.tells_story = number("SCHEDULE").is_some();
        if catch_unwind(AssertUnwindSafe(|| world.run())).is_err() {
            println!("seed {seed} fails");
            failed.push(seed);
        }
        seen = world.seen;
        if failed.len() == MAX_FAILURES {
            break;
        }
    }
    println!("seeds {seeds:?}: {seen:#?}");
    assert!(failed.is_empty(), "repeat each with SCHEDULE: {failed:?}");
    if seeds.count() >= 1000 {
        assert_eq!(seen.len(), 32, "some case never came up");
    }
}
