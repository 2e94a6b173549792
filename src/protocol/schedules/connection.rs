//! Serves a connection's requests as the proxy does, several at once. The dice say whose turn it is:
//! the client's, one of the requests', or the dead-letter writer's.
//!
//! A request is asked for more only when the proxy would ask it, so one that misses a change shows
//! as a connection on which nothing can move.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::driver::{Fault, Killed, Memory, TIMEOUT};
use super::{Letter, World};
use crate::protocol::ProduceError;
use crate::protocol::produce::{
    Action, BatchAction, BatchEvent, BatchIndex, Event, Report, RequestMachine, RequestTraits,
    Timing,
};
use crate::protocol::result::{BatchResult, produce_response};
use crate::wire::Batch;
use crate::wire::produce::Terms;

/// A batch for each of these partitions.
pub type Request = Vec<(usize, Batch)>;

struct Served {
    machine: RequestMachine<Memory>,
    /// Its place among the connection's requests.
    number: usize,
    inflated: Memory,
    /// An action that is carried out at its next turn.
    under_way: Option<Action<Memory>>,
    /// These wait until the machine has nothing else to ask for.
    together: Vec<(BatchIndex, BatchAction)>,
    unqueued_letters: Vec<(BatchIndex, i64)>,
    is_writing_letters: bool,
    queued_letters: usize,
    written_letters: Vec<(BatchIndex, Result<(), ProduceError>)>,
    answers: VecDeque<Event<Memory>>,
    /// Whether it can do nothing more before its next answer.
    awaits_answer: bool,
    /// The count of changes at which it began to wait for the others.
    waits_since: Option<u64>,
    settled: usize,
}

struct QueuedLetters {
    request: usize,
    batch: BatchIndex,
    letters: Vec<Letter>,
    has_failed: Arc<AtomicBool>,
}

/// What became of the requests that the sidecar took on.
#[derive(Default)]
pub struct Outcome {
    pub responses: Vec<Vec<BatchResult>>,
    pub is_killed: bool,
}

#[derive(Default)]
struct Connection {
    served: VecDeque<Served>,
    writer: VecDeque<QueuedLetters>,
    /// Whether a wait for memory ends only once no other request holds any.
    is_memory_short: bool,
    /// Set once a response has been followed by a hang-up.
    takes_no_more: bool,
}

impl World {
    /// The client sends these without waiting for any answer.
    pub(super) fn serve(&mut self, requests: &[Request]) -> Outcome {
        let (mut outcome, arrived) = (Outcome::default(), self.now);
        let mut connection = Connection {
            is_memory_short: self.dice.u8(..4) == 0,
            ..Connection::default()
        };
        let mut unread = requests.iter().enumerate().peekable();
        loop {
            self.now += Duration::from_micros(1);
            let served = connection.served.len();
            let mut turns: Vec<_> = (0..served)
                .filter(|place| self.can_move(&connection, *place))
                .collect();
            turns.extend((!connection.writer.is_empty()).then_some(served));
            let may_read = !connection.takes_no_more && served < self.max_in_flight;
            turns.extend((may_read && unread.peek().is_some()).then_some(served + 1));
            // A broker that is far away answers only when the sidecar has done all that it can.
            let is_near = |it: &usize| match connection.served.get(*it) {
                Some(served) => !served.awaits_answer,
                None => *it > served,
            };
            if self.is_far && turns.iter().any(is_near) {
                turns.retain(is_near);
            }
            let moved = match self.dice.choice(turns) {
                None => {
                    assert_eq!(served, 0, "the requests wait for each other");
                    // What a request sends after the eviction of its producer is forgotten too.
                    if std::mem::take(&mut self.has_evicted) {
                        self.abandon_unwritten_pieces();
                    }
                    return outcome;
                }
                Some(place) if place < served => self.step(&mut connection, place, &mut outcome),
                Some(place) if place == served => self.write_letters(&mut connection),
                Some(_) => {
                    let (number, request) = unread.next().unwrap();
                    (connection.served).push_back(self.begin(number, request, arrived));
                    self.between_requests(request[0].0);
                    Ok(())
                }
            };
            if let Err(Killed) = moved {
                outcome.is_killed = true;
                return outcome;
            }
        }
    }

    fn begin(&mut self, number: usize, request: &Request, arrived: Instant) -> Served {
        let terms = Terms {
            transactional_id: None,
            acks: -1,
            timeout_ms: TIMEOUT.as_millis() as i32,
        };
        let entries: Vec<_> = (request.iter())
            .map(|(partition, batch)| (self.target(*partition), batch.whole().to_bytes()))
            .collect();
        self.rules.blocks = self.faults_left > 0 && self.dice.u8(..32) == 0;
        let traits = RequestTraits {
            id: (self.connection.order).begin(entries.iter().map(|it| &it.0.topic)),
            client: 0,
            version: if self.restamps { 7 } else { 11 },
            acks: terms.acks,
            is_oversize: false,
        };
        let timing = Timing::new(&terms, arrived, self.now);
        Served {
            machine: RequestMachine::new(entries, traits, timing, self.dice.usize(500..4000)),
            number,
            inflated: Memory::default(),
            under_way: None,
            together: Vec::new(),
            unqueued_letters: Vec::new(),
            is_writing_letters: false,
            queued_letters: 0,
            written_letters: Vec::new(),
            answers: VecDeque::new(),
            awaits_answer: false,
            waits_since: None,
            settled: 0,
        }
    }

    fn can_move(&self, connection: &Connection, place: usize) -> bool {
        let served = &connection.served[place];
        let holds_memory = |it: &Served| Rc::strong_count(&it.inflated) > 1;
        if let Some(Action::Batch(_, BatchAction::Inflate { may_wait: true })) = served.under_way {
            assert!(
                !holds_memory(served),
                "it waits for memory while it holds some"
            );
            return !connection.is_memory_short || !connection.served.iter().any(holds_memory);
        }
        served.waits_since != Some(self.connection.order.changes())
            && (served.queued_letters == 0 || !served.unqueued_letters.is_empty())
    }

    fn step(
        &mut self,
        connection: &mut Connection,
        place: usize,
        outcome: &mut Outcome,
    ) -> Result<(), Killed> {
        let others_in_flight = connection.served.iter().any(|it| !it.answers.is_empty());
        let served = &mut connection.served[place];
        served.waits_since = None;
        if let Some(action) = served.under_way.take() {
            let event = self.carry_out(served, action)?;
            served.machine.handle(event, self);
            return Ok(());
        }
        if served.is_writing_letters {
            return self.go_on_with_letters(served, &mut connection.writer);
        }
        let comes_early = !self.is_far && self.dice.u8(..4) == 0;
        if (std::mem::take(&mut served.awaits_answer) || comes_early)
            && let Some(answer) = served.answers.pop_front()
        {
            served.machine.handle(answer, self);
            return Ok(());
        }
        match served.machine.next_action(self) {
            Some(Action::Batch(index, action @ BatchAction::Judge(_))) if self.dice.bool() => {
                if !served.together.is_empty() {
                    self.saw("batches judged together");
                }
                served.together.push((index, action));
            }
            Some(Action::SendPieces { round, pieces, .. }) => {
                match (served.answers.len(), others_in_flight) {
                    (0, false) => {}
                    (0, true) => self.saw("rounds behind another request's"),
                    _ => self.saw("rounds behind their own request's"),
                }
                served.answers.push_back(match self.send_pieces(pieces) {
                    Some(results) => {
                        Event::PiecesSent(round, Some(produce_response(results.into_iter())))
                    }
                    None if self.may_forget && self.dice.u8(..6) == 0 => return Err(Killed),
                    None => Event::PiecesUnanswered(round, String::new()),
                });
            }
            Some(Action::WriteDeadLetters {
                batch,
                last_position,
            }) => {
                self.check_data_is_durable(served.machine.batch(batch));
                served.unqueued_letters.push((batch, last_position));
            }
            Some(Action::Report(_, Report::Durable(_))) => served.settled += 1,
            Some(Action::Report(_, Report::Blocked(_))) => {
                self.saw("batches blocked");
                // Part of it may be written, which a planned restart cannot save.
                self.aborts_allowed += 1;
            }
            Some(Action::Report(_, Report::SequenceDisputed(_))) => {}
            Some(Action::Respond(response)) => {
                assert_eq!(place, 0, "a response overtakes another");
                assert_eq!(
                    Rc::strong_count(&served.inflated),
                    1,
                    "memory is still held"
                );
                let results: Vec<_> = response.results.into_iter().map(|it| it.1).collect();
                if results.iter().flatten().count() > served.settled {
                    self.saw("acks repeated");
                }
                outcome.responses.push(results);
                connection.served.pop_front();
                connection.takes_no_more |= self.connection.close_reason().is_some();
                self.connection.order.end_oldest();
            }
            Some(action) => served.under_way = Some(action),
            None if !served.answers.is_empty() => served.awaits_answer = true,
            None if !served.together.is_empty() => {
                for (index, action) in std::mem::take(&mut served.together) {
                    let event = self.carry_out(served, Action::Batch(index, action))?;
                    served.machine.handle(event, self);
                }
            }
            None if !served.unqueued_letters.is_empty() => served.is_writing_letters = true,
            None => served.waits_since = Some(self.connection.order.changes()),
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        served: &Served,
        action: Action<Memory>,
    ) -> Result<Event<Memory>, Killed> {
        let machine = &served.machine;
        Ok(match action {
            Action::CheckRights => {
                let error = self.check_rights()?;
                let topic = machine.topics().next().cloned();
                Event::RightsChecked(topic.zip(error).into_iter().collect())
            }
            Action::RestoreProducer(producer) => {
                Event::ProducerRestored(Fault::survive(self.restore(producer))?)
            }
            Action::Batch(index, action) => {
                let performed = self.perform(machine.batch(index), action, &served.inflated);
                Event::Batch(index, Fault::survive(performed)?)
            }
            Action::BuildPieces { .. } => {
                let reserved = Fault::survive(self.wait_before_write())?;
                Event::PiecesBuilt(reserved.and_then(|()| machine.build_pieces(Memory::default())))
            }
            _ => unreachable!("it is carried out at once"),
        })
    }

    /// Queues one batch's letters, in any order among its request's, or ends them all.
    fn go_on_with_letters(
        &mut self,
        served: &mut Served,
        writer: &mut VecDeque<QueuedLetters>,
    ) -> Result<(), Killed> {
        if !served.unqueued_letters.is_empty() {
            let chosen = self.dice.usize(..served.unqueued_letters.len());
            let (index, last_position) = served.unqueued_letters.swap_remove(chosen);
            if let Err(error) = Fault::survive(self.wait_seldom())? {
                served.written_letters.push((index, Err(error)));
                return Ok(());
            }
            if writer.iter().any(|it| it.request != served.number) {
                self.saw("letters behind another request's");
            }
            let batch = served.machine.batch(index);
            writer.push_back(QueuedLetters {
                request: served.number,
                batch: index,
                letters: Self::letters_of(batch, last_position),
                has_failed: batch.letters_failed(),
            });
            served.queued_letters += 1;
            batch.letters_queued(self);
            return Ok(());
        }
        for (index, mut result) in std::mem::take(&mut served.written_letters) {
            if result.is_ok() && self.rules.is_strict {
                result = Fault::survive(self.wait_seldom())?;
                let partition = served.machine.batch(index).target.partition as usize;
                self.is_held[partition] |= result.is_ok();
            }
            let event = result.map(|()| BatchEvent::DeadLettersDurable);
            served.machine.handle(Event::Batch(index, event), self);
        }
        served.is_writing_letters = false;
        Ok(())
    }

    fn write_letters(&mut self, connection: &mut Connection) -> Result<(), Killed> {
        let queued = connection.writer.pop_front().unwrap();
        let result = match queued.has_failed.load(Relaxed) {
            true => Err(ProduceError::in_doubt("earlier ones have failed")),
            false => Fault::survive(
                queued
                    .letters
                    .into_iter()
                    .try_for_each(|letter| self.wait().map(|()| self.letters.push(letter))),
            )?,
        };
        self.tell(|| format!("request {}'s letters: {result:?}", queued.request));
        queued.has_failed.fetch_or(result.is_err(), Relaxed);
        let mut all = connection.served.iter_mut();
        let served = all.find(|it| it.number == queued.request).unwrap();
        served.queued_letters -= 1;
        served.written_letters.push((queued.batch, result));
        Ok(())
    }
}
