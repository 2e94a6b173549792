//! Merges the next pieces of a request's batches into rounds, and hands out the broker's answers.

use std::collections::VecDeque;

use kafka_protocol::messages::ProduceResponse;

use super::actions::{Action, Pieces};
use super::batch::BatchMachine;
use super::environment::{CloseReason, Environment};
use super::order::RoundId;
use super::queue::SentPiece;
use super::response::Response;
use crate::protocol::result::{Ack, ProduceError};

/// What one round may carry, unless a single piece is larger. Brokers hang up on a request over
/// 100 MiB.
const ROUND_BYTES: usize = 16 << 20;

/// The broker's response, which is `None` for `acks=0`, or why none came.
pub(super) type Answer = Result<Option<ProduceResponse>, String>;

struct SentRound {
    id: RoundId,
    acks: i16,
    /// With the index of each one's batch.
    pieces: Vec<(usize, SentPiece)>,
    answer: Option<Answer>,
}

pub(super) struct Rounds {
    client_acks: i16,
    /// The most that one round may build, unless a single piece takes more.
    max_built_bytes: usize,
    /// The batches of the round that is being built.
    chosen: Vec<usize>,
    /// Oldest first.
    in_flight: VecDeque<SentRound>,
}

impl Rounds {
    pub fn new(client_acks: i16, max_built_bytes: usize) -> Self {
        Self {
            client_acks,
            max_built_bytes,
            chosen: Vec::new(),
            in_flight: VecDeque::new(),
        }
    }

    /// Chooses among `group` for a new round, and returns the memory that building it takes.
    pub fn choose<M>(
        &mut self,
        batches: &mut [BatchMachine<M>],
        group: &[usize],
        env: &mut impl Environment,
    ) -> Option<usize> {
        self.chosen.clear();
        if env.connection().is_serial && !self.in_flight.is_empty() {
            return None;
        }
        let (now, mut built_bytes, mut sent_bytes) = (env.now(), 0, 0);
        for &index in group {
            let batch = &mut batches[index];
            let Some(built) = batch.next_write(now).map(|it| it.built_bytes) else {
                continue;
            };
            let sent = if built == 0 { batch.batch.len() } else { built };
            let fits =
                built_bytes + built <= self.max_built_bytes && sent_bytes + sent <= ROUND_BYTES;
            if let Some(plan) = batch
                .plan
                .as_mut()
                .filter(|_| fits || self.chosen.is_empty())
            {
                plan.building(batch.in_flight);
                (built_bytes, sent_bytes) = (built_bytes + built, sent_bytes + sent);
                self.chosen.push(index);
            }
        }
        (!self.chosen.is_empty()).then_some(built_bytes)
    }

    pub fn build<M>(&self, batches: &[BatchMachine<M>], memory: M) -> Option<Pieces<M>> {
        let build = |index: &usize| {
            let batch = &batches[*index];
            Some((batch.target.clone(), batch.build_piece()?))
        };
        let batches = self.chosen.iter().map(build).collect::<Option<_>>()?;
        Some(Pieces { batches, memory })
    }

    /// `None` if none of the pieces is to be sent any more.
    pub fn send<M>(
        &mut self,
        batches: &mut [BatchMachine<M>],
        built: Result<Pieces<M>, ProduceError>,
        env: &mut impl Environment,
    ) -> Option<Action<M>> {
        let mut pieces = match built {
            Ok(pieces) => pieces,
            Err(error) => {
                for index in self.chosen.drain(..) {
                    batches[index].finish(Err(error.clone()), env);
                }
                return None;
            }
        };
        let (mut chosen, mut sent, mut acks) = (self.chosen.drain(..), vec![], self.client_acks);
        pieces.batches.retain_mut(|(_, piece)| {
            let mut send = |index: usize| Some((index, batches[index].send_piece(piece, env)?));
            let piece = chosen.next().and_then(&mut send);
            sent.extend(piece);
            piece.is_some()
        });
        // A changed batch needs each piece's offset, and must not lose one to a change of leader.
        if !sent.iter().all(|it| batches[it.0].is_untouched()) {
            acks = -1;
        }
        if sent.is_empty() {
            return None;
        }
        let round = env.connection().order.begin_round();
        self.in_flight.push_back(SentRound {
            id: round,
            acks,
            pieces: sent,
            answer: None,
        });
        Some(Action::SendPieces {
            round,
            acks,
            pieces,
        })
    }

    /// An answer to a round that is over changes nothing.
    pub fn note_answer(&mut self, round: RoundId, answer: Answer, env: &mut impl Environment) {
        if let Some(round) = self.in_flight.iter_mut().find(|it| it.id == round) {
            if answer.is_err() {
                env.connection().close(CloseReason::BrokerFailed);
            }
            round.answer = Some(answer);
        }
    }

    /// Ends each round that has its answer, once all that the connection sent before it have ended.
    pub fn end_answered<M>(
        &mut self,
        batches: &mut [BatchMachine<M>],
        response: &mut Response,
        env: &mut impl Environment,
    ) {
        while let Some(SentRound {
            acks,
            pieces,
            answer: Some(answer),
            ..
        }) = (self.in_flight)
            .pop_front_if(|it| it.answer.is_some() && env.connection().order.end_round(it.id))
        {
            let mut results = answer.map(|it| it.map(|answer| response.absorb(answer)));
            for (index, piece) in pieces {
                let batch = &mut batches[index];
                let result = match &mut results {
                    Ok(Some(results)) => results.remove(&batch.target).unwrap_or_else(|| {
                        let reason = "the broker did not answer for this partition";
                        Err(ProduceError::in_doubt(reason))
                    }),
                    Ok(None) => Ok(Ack::NOTHING_WRITTEN),
                    Err(reason) => Err(ProduceError::in_doubt(reason)),
                };
                batch.piece_answered((piece, acks), result, env);
            }
        }
    }
}
