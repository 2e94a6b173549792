//! One Produce request: which of its batches has its turn.
//!
//! Batches are prepared in order, for as long as there is memory to hold them inflated together.
//! That group is then written in rounds, and its dead letters after that. Only then is memory
//! waited for, since two requests that wait while they hold some could deadlock.
//!
//! When every group has ended, the batches that have lost their places go through all of it again.

use std::collections::{HashMap, VecDeque};
use std::mem::take;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::actions::{Action, BatchIndex, Event, Pieces, RightsError};
use super::admit::{read_batch, takes_its_turn};
use super::batch::{BatchMachine, BatchState, Poll};
use super::environment::{CloseReason, Environment, Timing};
use super::order::RequestId;
use super::response::Response;
use super::rounds::Rounds;
use crate::format::state::sequencers::ProducerEpoch;
use crate::protocol::result::ProduceError;
use crate::wire::Batch;
use crate::wire::produce::TopicPartition;

/// kafkajs, and sarama up to 1.47, give a retry new timestamps. Neither speaks a later version of
/// Produce than this, so no newer client's batch pays for a digest of its records.
const LAST_RESTAMPING_VERSION: i16 = 7;
/// How many batches, each of another topic, may wait for something at once while they are prepared.
const PREPARED_AT_ONCE: usize = 64;

/// What is known of a request besides its batches.
#[derive(Clone, Copy)]
pub struct RequestTraits {
    pub id: RequestId,
    /// A hash of the client's id.
    pub client: u64,
    pub version: i16,
    pub acks: i16,
    /// Whether it could never fit in memory, so that only its batches' headers were kept.
    pub is_oversize: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Start,
    CheckingRights,
    Reading,
    RestoringProducer,
    Admitting,
    Preparing,
    Writing,
    BuildingPieces,
    PlacingLetters,
    AwaitingEarlierLetters,
    StartingDeadLetters,
    Settling,
    AwaitingEarlierResponses,
    Responded,
}

pub struct RequestMachine<M> {
    traits: RequestTraits,
    timing: Timing,
    /// The request's batches, until they are read.
    entries: Vec<(TopicPartition, Bytes)>,
    /// What stands in the way of each topic that cannot be written.
    rights: HashMap<Arc<str>, RightsError>,
    /// Those that could be read, and the others with their places in the request.
    batches: Vec<BatchMachine<M>>,
    unread: Vec<(usize, TopicPartition, ProduceError)>,
    phase: Phase,
    /// The batches that are admitted: before, during and after being prepared.
    admitted: VecDeque<usize>,
    preparing: Vec<usize>,
    group: Vec<usize>,
    /// How far the phase has come through `group`.
    visited: usize,
    rounds: Rounds,
    built: Option<Result<Pieces<M>, ProduceError>>,
    response: Response,
}

impl<M> RequestMachine<M> {
    /// `max_built_bytes` is the most that one round may build, unless a single piece takes more.
    pub fn new(
        entries: Vec<(TopicPartition, Bytes)>,
        traits: RequestTraits,
        timing: Timing,
        max_built_bytes: usize,
    ) -> Self {
        Self {
            traits,
            timing,
            entries,
            rights: HashMap::new(),
            batches: Vec::new(),
            unread: Vec::new(),
            phase: Phase::Start,
            admitted: VecDeque::new(),
            preparing: Vec::new(),
            group: Vec::new(),
            visited: 0,
            rounds: Rounds::new(traits.acks, max_built_bytes),
            built: None,
            response: Response::default(),
        }
    }

    /// `None` when nothing can be done until an action under way has ended, or until another
    /// request of the connection has moved on.
    pub fn next_action(&mut self, env: &mut impl Environment) -> Option<Action<M>> {
        loop {
            let polled = match self.phase {
                Phase::Start => self.issue(Action::CheckRights, Phase::CheckingRights),
                Phase::Reading => match self.unknown_producer(env) {
                    Some(it) => self.issue(Action::RestoreProducer(it), Phase::RestoringProducer),
                    None => self.read_batches(),
                },
                Phase::Admitting => self.admit(env),
                Phase::Preparing => self.prepare_group(env),
                Phase::Writing => self.start_round(env),
                Phase::BuildingPieces => self.send_pieces(env),
                Phase::PlacingLetters => self.place_letters(env),
                Phase::AwaitingEarlierLetters => self.await_earlier_letters(env),
                Phase::StartingDeadLetters => self.start_dead_letters(env),
                Phase::Settling => self.settle_group(env),
                Phase::AwaitingEarlierResponses
                    if env.connection().order.is_oldest(self.traits.id) =>
                {
                    let response = self.respond(env);
                    self.issue(Action::Respond(response), Phase::Responded)
                }
                Phase::CheckingRights
                | Phase::RestoringProducer
                | Phase::AwaitingEarlierResponses
                | Phase::Responded => Break(None),
            };
            if let Break(action) = polled {
                return action;
            }
        }
    }

    /// Takes in the end of an action.
    pub fn handle(&mut self, event: Event<M>, env: &mut impl Environment) {
        env.connection().order.note_change();
        match event {
            Event::RightsChecked(errors) if self.phase == Phase::CheckingRights => {
                self.rights = errors;
                self.phase = Phase::Reading;
            }
            Event::ProducerRestored(restored) if self.phase == Phase::RestoringProducer => {
                if let Err(error) = restored {
                    let refusal = RightsError::Unanswered(error);
                    let topics = self.entries.iter().map(|(target, _)| target.topic.clone());
                    self.rights.extend(topics.map(|it| (it, refusal.clone())));
                }
                let _ = self.read_batches();
            }
            Event::Batch(BatchIndex(index), event) => {
                if let Some(batch) = self.batches.get_mut(index) {
                    batch.handle(event, env);
                }
            }
            Event::PiecesBuilt(built) if self.phase == Phase::BuildingPieces => {
                self.built = Some(built)
            }
            Event::PiecesSent(round, response) => self.rounds.note_answer(round, Ok(response), env),
            Event::PiecesUnanswered(round, cause) => {
                self.rounds.note_answer(round, Err(cause), env)
            }
            _ => {}
        }
        // What is being built depends on which pieces are in flight.
        if self.phase == Phase::Writing {
            (self.rounds).end_answered(&mut self.batches, &mut self.response, env);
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

    /// The topics that will get dead letters once the pieces being written are durable.
    pub fn topics_with_letters(&self) -> impl Iterator<Item = &Arc<str>> {
        let group = self.group.iter().map(|index| &self.batches[*index]);
        let with_letters =
            group.filter(|it| it.findings().is_some_and(|it| !it.letters.is_empty()));
        with_letters.map(|it| &it.target.topic)
    }

    /// The work of [`Action::BuildPieces`], which takes long for large records.
    pub fn build_pieces(&self, memory: M) -> Result<Pieces<M>, ProduceError> {
        (self.rounds.build(&self.batches, memory))
            .ok_or_else(|| ProduceError::try_again("a piece of the batch could not be built"))
    }

    fn enter(&mut self, phase: Phase) -> Poll<M> {
        (self.phase, self.visited) = (phase, 0);
        Continue(())
    }

    fn issue(&mut self, action: Action<M>, phase: Phase) -> Poll<M> {
        self.enter(phase)?;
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

    fn read_batches(&mut self) -> Poll<M> {
        let traits = self.traits;
        self.batches.reserve_exact(self.entries.len());
        for (place, (target, bytes)) in take(&mut self.entries).into_iter().enumerate() {
            let rights = self.rights.get(&target.topic);
            match read_batch(&bytes, traits.acks, traits.is_oversize, rights) {
                Ok(batch) => {
                    let name = (traits.id, BatchIndex(self.batches.len()));
                    let mut batch = BatchMachine::new(name, target, batch, self.timing);
                    batch.may_be_restamped = traits.version <= LAST_RESTAMPING_VERSION;
                    batch.client = traits.client;
                    self.batches.push(batch);
                }
                Err(error) => self.unread.push((place, target, error)),
            }
        }
        self.enter(Phase::Admitting)
    }

    /// All batches are admitted at once, or none is.
    fn admit(&mut self, env: &mut impl Environment) -> Poll<M> {
        let rights = &self.rights;
        let may_go_ahead = env.connection().order.may_go_ahead(self.traits.id)
            && (self.batches.iter_mut().filter(|it| it.is_unadmitted()))
                .all(|it| it.may_join(!rights.contains_key(&it.target.topic), env));
        if !may_go_ahead {
            return Break(None);
        }
        for batch in self.batches.iter_mut().filter(|it| it.is_unadmitted()) {
            batch.admit(rights.get(&batch.target.topic), env);
            self.admitted.push_back(batch.index.0);
        }
        if self.traits.is_oversize {
            self.refuse_oversize(env);
        }
        self.enter(Phase::Preparing)
    }

    /// Fails the largest batch for good. The rest may fit without it.
    fn refuse_oversize(&mut self, env: &mut impl Environment) {
        let admitted = self.batches.iter().filter(|it| !it.has_left());
        let largest = admitted.max_by_key(|it| it.batch.len()).map(|it| it.index);
        for batch in self.batches.iter_mut().filter(|it| !it.has_left()) {
            let error = match Some(batch.index) == largest {
                true => ResponseError::MessageTooLarge,
                false => ResponseError::NotEnoughReplicas,
            };
            let reason = "the request can never fit in memory; raise --memory-budget";
            batch.finish(Err(ProduceError::new(error, reason)), env);
        }
    }

    /// A batch is begun while others wait only if it is of another topic.
    fn prepare_group(&mut self, env: &mut impl Environment) -> Poll<M> {
        let mut place = 0;
        loop {
            while let Some(&index) = self.preparing.get(place) {
                let holds_none = self.group.is_empty()
                    && (self.preparing.iter()).all(|it| *it == index || self.lacks_memory(*it));
                let batch = &mut self.batches[index];
                match batch.state {
                    BatchState::Admitted => batch.prepare(holds_none, env),
                    BatchState::OutOfMemory if holds_none => batch.inflate(true),
                    _ => {}
                }
                match (batch.poll(env), &batch.state) {
                    (action @ Break(Some(_)), _) | (action, BatchState::Inflating) => {
                        return action;
                    }
                    (Break(None), _) | (_, BatchState::OutOfMemory) => place += 1,
                    (Continue(()), _) => {
                        self.group.extend((!batch.has_left()).then_some(index));
                        self.preparing.remove(place);
                        place = 0;
                    }
                }
            }
            let may_begin = |next: &mut usize| {
                let topic = &self.batches[*next].target.topic;
                let is_in_the_way = |it: &usize| {
                    let batch = &self.batches[*it];
                    matches!(batch.state, BatchState::OutOfMemory) || batch.target.topic == *topic
                };
                self.preparing.len() < PREPARED_AT_ONCE && !self.preparing.iter().any(is_in_the_way)
            };
            match self.admitted.pop_front_if(may_begin) {
                Some(next) => self.preparing.push(next),
                None => break,
            }
        }
        if !self.preparing.iter().all(|it| self.lacks_memory(*it)) {
            return Break(None);
        }
        if self.preparing.is_empty() {
            let is_sound = |it: &BatchMachine<M>| {
                !it.has_failed() && !it.is_unadmitted() && !it.has_lost_place()
            };
            let may_be_followed = self.unread.is_empty() && self.batches.iter().all(is_sound);
            (env.connection().order).let_follow(self.traits.id, may_be_followed);
        }
        match self.group.is_empty() {
            false => self.enter(Phase::Writing),
            true if self.batches.iter().any(|it| it.is_unadmitted()) => {
                self.enter(Phase::Admitting)
            }
            true => self.enter(Phase::AwaitingEarlierResponses),
        }
    }

    fn lacks_memory(&self, index: usize) -> bool {
        matches!(self.batches[index].state, BatchState::OutOfMemory)
    }

    /// Polls each batch of the group that it has not come to yet, and stops at one that `stays`.
    fn visit(
        &mut self,
        env: &mut impl Environment,
        stays: impl Fn(&BatchMachine<M>) -> bool,
    ) -> Poll<M> {
        while let Some(&index) = self.group.get(self.visited) {
            let batch = &mut self.batches[index];
            if self.phase == Phase::PlacingLetters && matches!(batch.state, BatchState::DataDurable)
            {
                batch.place_letters(env);
            }
            batch.poll(env)?;
            if stays(batch) {
                return Break(None);
            }
            self.visited += 1;
        }
        Continue(())
    }

    fn start_round(&mut self, env: &mut impl Environment) -> Poll<M> {
        (self.rounds).end_answered(&mut self.batches, &mut self.response, env);
        // Those that had a piece refused are planned again first.
        let was_interrupted = self.visited > 0;
        self.visit(env, |_| false)?;
        self.visited = 0;
        // The queues of the batches before that one may have moved on meanwhile.
        if was_interrupted {
            return Continue(());
        }
        if let Some(memory_bytes) = self.rounds.choose(&mut self.batches, &self.group, env) {
            return self.issue(Action::BuildPieces { memory_bytes }, Phase::BuildingPieces);
        }
        let is_written = |index: &usize| {
            let batch = &self.batches[*index];
            batch.has_left() || matches!(batch.state, BatchState::DataDurable)
        };
        match self.group.iter().all(is_written) {
            true => self.enter(Phase::PlacingLetters),
            false => Break(None),
        }
    }

    fn send_pieces(&mut self, env: &mut impl Environment) -> Poll<M> {
        let Some(built) = self.built.take() else {
            return Break(None);
        };
        let built = self.timing.may_proceed(env).and(built);
        match self.rounds.send(&mut self.batches, built, env) {
            Some(action) => self.issue(action, Phase::Writing),
            None => self.enter(Phase::Writing),
        }
    }

    fn place_letters(&mut self, env: &mut impl Environment) -> Poll<M> {
        self.visit(env, |it| matches!(it.state, BatchState::DataDurable))?;
        self.enter(Phase::AwaitingEarlierLetters)
    }

    fn await_earlier_letters(&mut self, env: &mut impl Environment) -> Poll<M> {
        self.visit(env, BatchMachine::awaits_earlier_letters)?;
        self.enter(Phase::StartingDeadLetters)
    }

    /// The group's dead letters are all under way at once, so that their writer can merge them.
    fn start_dead_letters(&mut self, env: &mut impl Environment) -> Poll<M> {
        while let Some(&index) = self.group.get(self.visited) {
            self.visited += 1;
            self.batches[index].catch_up(env);
            if let Some(action) = self.batches[index].write_dead_letters() {
                return Break(Some(action));
            }
        }
        self.enter(Phase::Settling)
    }

    fn settle_group(&mut self, env: &mut impl Environment) -> Poll<M> {
        self.visit(env, |it| !it.has_left())?;
        self.group.clear();
        self.enter(Phase::Preparing)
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
