//! One Produce request: which of its batches has its turn, and which travel together.
//!
//! Batches are prepared in order, for as long as there is memory to hold them inflated together.
//! That group is then written in rounds, and its dead letters after that. Only then is memory
//! waited for, since two requests that wait while they hold some could deadlock.

use std::collections::HashMap;
use std::mem::take;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;

use super::actions::{Action, BatchIndex, Event, Pieces, RightsError, RoundId};
use super::admit::{read_batch, takes_its_turn};
use super::batch::{BatchMachine, BatchState, Poll};
use super::environment::{CloseReason, Environment, Timing};
use super::response::Response;
use crate::format::state::sequencers::ProducerEpoch;
use crate::protocol::result::{Ack, ProduceError};
use crate::wire::Batch;
use crate::wire::produce::TopicPartition;

/// What one round may carry, unless a single piece is larger. Brokers hang up on a request over
/// 100 MiB.
const ROUND_BYTES: usize = 16 << 20;

/// kafkajs, and sarama up to 1.47, give a retry new timestamps. Neither speaks a later version of
/// Produce than this, so no newer client's batch pays for a digest of its records.
const LAST_RESTAMPING_VERSION: i16 = 7;

/// What is known of a request besides its batches.
#[derive(Clone, Copy)]
pub struct RequestTraits {
    pub version: i16,
    pub acks: i16,
    /// Whether it could never fit in memory, so that only its batches' headers were kept.
    pub is_oversize: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Start,
    CheckingRights,
    Admitting,
    RestoringProducer,
    Preparing,
    StartingRound,
    BuildingPieces,
    SendingPieces,
    PlacingLetters,
    StartingDeadLetters,
    AwaitingDeadLetters,
    Responded,
}

/// The latest round. Its batches are the first `len` of those being written.
#[derive(Default)]
struct Round {
    id: RoundId,
    len: usize,
    acks: i16,
}

pub struct RequestMachine<M> {
    traits: RequestTraits,
    timing: Timing,
    /// The most that one round may build, unless a single piece takes more.
    max_built_bytes: usize,
    /// The request's batches, until they are admitted.
    entries: Vec<(TopicPartition, Bytes)>,
    /// What stands in the way of each topic that cannot be written.
    rights: HashMap<Arc<str>, RightsError>,
    /// Those that could be read, and the others with their places in the request.
    batches: Vec<BatchMachine<M>>,
    unread: Vec<(usize, TopicPartition, ProduceError)>,
    phase: Phase,
    /// How many of `batches` have had their turn to be prepared.
    prepared: usize,
    /// The group's batches that have pieces left, and those that have none.
    writing: Vec<usize>,
    written: Vec<usize>,
    /// How far the phase has come through `writing` or `written`.
    visited: usize,
    round: Round,
    built: Option<Pieces<M>>,
    response: Response,
}

impl<M> RequestMachine<M> {
    pub fn new(
        entries: Vec<(TopicPartition, Bytes)>,
        traits: RequestTraits,
        timing: Timing,
        max_built_bytes: usize,
    ) -> Self {
        Self {
            traits,
            timing,
            max_built_bytes,
            entries,
            rights: HashMap::new(),
            batches: Vec::new(),
            unread: Vec::new(),
            phase: Phase::Start,
            prepared: 0,
            writing: Vec::new(),
            written: Vec::new(),
            visited: 0,
            round: Round::default(),
            built: None,
            response: Response::default(),
        }
    }

    /// `None` when nothing can be done until an action under way has ended.
    pub fn next_action(&mut self, env: &mut impl Environment) -> Option<Action<M>> {
        loop {
            let polled = match self.phase {
                Phase::Start => self.issue(Action::CheckRights, Phase::CheckingRights),
                Phase::Admitting => match self.unknown_producer(env) {
                    Some(it) => self.issue(Action::RestoreProducer(it), Phase::RestoringProducer),
                    None => {
                        self.admit(env);
                        Continue(())
                    }
                },
                Phase::Preparing => self.prepare_group(env),
                Phase::StartingRound => self.start_round(env),
                Phase::BuildingPieces => self.send_pieces(env),
                Phase::PlacingLetters => self.place_letters(env),
                Phase::StartingDeadLetters => self.start_dead_letters(),
                Phase::AwaitingDeadLetters => self.await_dead_letters(env),
                Phase::CheckingRights
                | Phase::RestoringProducer
                | Phase::SendingPieces
                | Phase::Responded => Break(None),
            };
            if let Break(action) = polled {
                return action;
            }
        }
    }

    /// Takes in the end of an action. An event of a round that is over changes nothing.
    pub fn handle(&mut self, event: Event<M>, env: &mut impl Environment) {
        let is_now = |phase, round| (self.phase, self.round.id) == (phase, round);
        match event {
            Event::RightsChecked(errors) if self.phase == Phase::CheckingRights => {
                self.rights = errors;
                self.enter(Phase::Admitting);
            }
            Event::ProducerRestored(restored) if self.phase == Phase::RestoringProducer => {
                if let Err(error) = restored {
                    let refusal = RightsError::Unanswered(error);
                    let topics = self.entries.iter().map(|(target, _)| target.topic.clone());
                    self.rights.extend(topics.map(|it| (it, refusal.clone())));
                }
                self.admit(env);
            }
            Event::Batch(BatchIndex(index), event) => {
                if let Some(batch) = self.batches.get_mut(index) {
                    batch.handle(event, env);
                }
            }
            Event::PiecesBuilt(round, built) if is_now(Phase::BuildingPieces, round) => match built
            {
                Ok(pieces) => self.built = Some(pieces),
                Err(error) => self.fail_round(&error, env),
            },
            Event::PiecesSent(round, response) if is_now(Phase::SendingPieces, round) => {
                self.end_round(response, env)
            }
            Event::PiecesUnanswered(round, reason) if is_now(Phase::SendingPieces, round) => {
                env.connection().close(CloseReason::BrokerFailed);
                self.fail_round(&ProduceError::in_doubt(reason), env);
            }
            _ => {}
        }
    }

    /// The topics that [`Action::CheckRights`] is about.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.entries.iter().map(|(target, _)| &target.topic)
    }

    /// The batch that an action names.
    pub fn batch(&self, BatchIndex(index): BatchIndex) -> &BatchMachine<M> {
        &self.batches[index]
    }

    /// The work of [`Action::BuildPieces`], which takes long for large records.
    pub fn build_pieces(&self, memory: M) -> Result<Pieces<M>, ProduceError> {
        let build = |index: &usize| {
            let batch = &self.batches[*index];
            Some((batch.target.clone(), batch.build_piece()?))
        };
        let batches: Option<_> = self
            .writing
            .iter()
            .take(self.round.len)
            .map(build)
            .collect();
        let batches = batches
            .ok_or_else(|| ProduceError::try_again("a piece of the batch could not be built"))?;
        Ok(Pieces { batches, memory })
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.visited) = (phase, 0);
    }

    fn issue(&mut self, action: Action<M>, phase: Phase) -> Poll<M> {
        self.enter(phase);
        Break(Some(action))
    }

    /// The request's transactional producer, if it is not known here. A request has one producer.
    fn unknown_producer(&self, env: &impl Environment) -> Option<ProducerEpoch> {
        let (_, bytes) = (self.entries.iter())
            .find(|(target, _)| self.rights.get(&target.topic).is_none_or(takes_its_turn))?;
        let batch = Batch::parse(bytes).ok()?;
        let client = batch.stamp().filter(|_| batch.is_transactional())?;
        let producer = ProducerEpoch {
            producer_id: client.producer_id,
            epoch: client.epoch,
        };
        (!env.producers().lock().knows(producer)).then_some(producer)
    }

    fn admit(&mut self, env: &mut impl Environment) {
        let (errors, traits) = (take(&mut self.rights), self.traits);
        self.batches.reserve_exact(self.entries.len());
        for (place, (target, bytes)) in take(&mut self.entries).into_iter().enumerate() {
            let rights = errors.get(&target.topic);
            match read_batch(&bytes, traits.acks, traits.is_oversize, rights) {
                Ok(batch) => {
                    let (index, policy) = (self.batches.len(), env.policy(&target.topic));
                    self.batches.push(BatchMachine::new(
                        BatchIndex(index),
                        target,
                        batch,
                        policy,
                        self.timing,
                    ));
                    self.batches[index].may_be_restamped =
                        traits.version <= LAST_RESTAMPING_VERSION;
                    self.batches[index].admit(rights, env);
                }
                Err(error) => self.unread.push((place, target, error)),
            }
        }
        if traits.is_oversize {
            self.refuse_oversize(env);
        }
        self.enter(Phase::Preparing);
    }

    /// Fails the largest batch for good. The rest may fit without it.
    fn refuse_oversize(&mut self, env: &mut impl Environment) {
        let admitted = self.batches.iter().filter(|it| !it.is_finished());
        let largest = admitted.max_by_key(|it| it.batch.len()).map(|it| it.index);
        for batch in self.batches.iter_mut().filter(|it| !it.is_finished()) {
            let error = match Some(batch.index) == largest {
                true => ResponseError::MessageTooLarge,
                false => ResponseError::NotEnoughReplicas,
            };
            let reason = "the request can never fit in memory; raise --memory-budget";
            batch.finish(Err(ProduceError::new(error, reason)), env);
        }
    }

    fn prepare_group(&mut self, env: &mut impl Environment) -> Poll<M> {
        while let Some(batch) = self.batches.get_mut(self.prepared) {
            let may_wait_for_memory = self.writing.is_empty();
            match batch.state {
                BatchState::Admitted => batch.prepare(may_wait_for_memory, env),
                BatchState::OutOfMemory if may_wait_for_memory => batch.inflate(true),
                BatchState::OutOfMemory => break,
                _ => {}
            }
            batch.poll(env)?;
            if !batch.is_finished() {
                self.writing.push(self.prepared);
            }
            self.prepared += 1;
        }
        if self.writing.is_empty() {
            let response = self.respond(env);
            return self.issue(Action::Respond(response), Phase::Responded);
        }
        self.enter(Phase::StartingRound);
        Continue(())
    }

    fn start_round(&mut self, env: &mut impl Environment) -> Poll<M> {
        // Those whose last piece was refused are planned again first.
        while let Some(&index) = self.writing.get(self.visited) {
            self.batches[index].poll(env)?;
            self.visited += 1;
        }
        let memory_bytes = self.choose_round();
        if self.round.len == 0 {
            self.enter(Phase::PlacingLetters);
            return Continue(());
        }
        let round = self.round.id;
        self.issue(
            Action::BuildPieces {
                round,
                memory_bytes,
            },
            Phase::BuildingPieces,
        )
    }

    /// Leaves the new round's batches at the front of `writing`, and returns what building takes.
    fn choose_round(&mut self) -> usize {
        let mut round = Round {
            id: RoundId(self.round.id.0 + 1),
            len: 0,
            acks: self.traits.acks,
        };
        let (mut built_bytes, mut sent_bytes, mut later) = (0, 0, Vec::new());
        self.writing.retain(|&index| {
            let batch = &self.batches[index];
            let (BatchState::ReadyToWrite, Some(built)) = (&batch.state, batch.next_built_bytes())
            else {
                self.written.push(index);
                return false;
            };
            let sent = if built == 0 { batch.batch.len() } else { built };
            let fits =
                built_bytes + built <= self.max_built_bytes && sent_bytes + sent <= ROUND_BYTES;
            if round.len > 0 && !fits {
                later.push(index);
                return false;
            }
            (built_bytes, sent_bytes) = (built_bytes + built, sent_bytes + sent);
            round.len += 1;
            // A changed batch needs each piece's offset, and must not lose one to a change of
            // leader.
            if !batch.is_untouched() {
                round.acks = -1;
            }
            true
        });
        self.writing.append(&mut later);
        self.round = round;
        built_bytes
    }

    fn send_pieces(&mut self, env: &mut impl Environment) -> Poll<M> {
        let Some(pieces) = self.built.take() else {
            return Break(None);
        };
        if let Err(error) = self.timing.may_proceed(env) {
            self.fail_round(&error, env);
            return Continue(());
        }
        for (&index, (_, piece)) in self.writing.iter().zip(&pieces.batches) {
            self.batches[index].send_piece(piece);
        }
        let (round, acks) = (self.round.id, self.round.acks);
        self.issue(
            Action::SendPieces {
                round,
                acks,
                pieces,
            },
            Phase::SendingPieces,
        )
    }

    fn end_round(&mut self, response: Option<ProduceResponse>, env: &mut impl Environment) {
        let mut results = response.map(|response| self.response.absorb(response));
        for &index in &self.writing[..self.round.len] {
            let batch = &mut self.batches[index];
            let result = match &mut results {
                Some(results) => results.remove(&batch.target).unwrap_or_else(|| {
                    Err(ProduceError::in_doubt(
                        "the broker did not answer for this partition",
                    ))
                }),
                None => Ok(Ack::NOTHING_WRITTEN),
            };
            batch.piece_answered(result, self.round.acks, env);
        }
        self.enter(Phase::StartingRound);
    }

    fn fail_round(&mut self, error: &ProduceError, env: &mut impl Environment) {
        for &index in &self.writing[..self.round.len] {
            self.batches[index].finish(Err(error.clone()), env);
        }
        self.enter(Phase::StartingRound);
    }

    fn place_letters(&mut self, env: &mut impl Environment) -> Poll<M> {
        while let Some(&index) = self.written.get(self.visited) {
            let batch = &mut self.batches[index];
            if matches!(batch.state, BatchState::DataDurable) {
                batch.place_letters(env);
            }
            batch.poll(env)?;
            self.visited += 1;
        }
        self.enter(Phase::StartingDeadLetters);
        Continue(())
    }

    /// The group's dead letters are all under way at once, so that their writer can merge them.
    fn start_dead_letters(&mut self) -> Poll<M> {
        while let Some(&index) = self.written.get(self.visited) {
            self.visited += 1;
            if let Some(action) = self.batches[index].write_dead_letters() {
                return Break(Some(action));
            }
        }
        self.enter(Phase::AwaitingDeadLetters);
        Continue(())
    }

    fn await_dead_letters(&mut self, env: &mut impl Environment) -> Poll<M> {
        while let Some(&index) = self.written.get(self.visited) {
            self.batches[index].poll(env)?;
            self.visited += 1;
        }
        self.written.clear();
        self.enter(Phase::Preparing);
        Continue(())
    }

    fn respond(&mut self, env: &mut impl Environment) -> Response {
        let mut response = take(&mut self.response);
        response.is_awaited = self.timing.client_awaits_response;
        let count = self.batches.len() + self.unread.len();
        response.results.reserve_exact(count);
        let (mut batches, mut unread) = (self.batches.drain(..), self.unread.drain(..).peekable());
        response.results.extend((0..count).filter_map(|place| {
            match unread.next_if(|it| it.0 == place) {
                Some((_, target, error)) => Some((target, Err(error))),
                None => batches.next().map(BatchMachine::into_result),
            }
        }));

        let refused_at = &mut env.connection().refused_at;
        refused_at.retain(|_, refused_at| self.timing.arrived < *refused_at);
        for (target, error) in response.errors() {
            let (now, connection) = (env.now(), env.connection());
            connection.was_refused = true;
            if error.error().is_retriable() {
                connection.refused_at.insert(target.clone(), now);
            }
            if !response.is_awaited {
                connection.close(CloseReason::RefusedWithoutResponse);
            }
        }
        response
    }
}
