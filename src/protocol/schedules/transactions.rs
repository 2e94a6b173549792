//! A transactional client: how it ends its transactions, and how its sidecar comes and goes.

use super::driver::Sidecar;
use super::{CLIENT_ID, Fate, PARTITIONS, Queue, World};
use crate::format::state::sequencers::ProducerEpoch;
use crate::protocol::EndCheck;

/// What a client does about the sequence numbers of a batch that has failed.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterAbort {
    /// The Java client, librdkafka and franz-go.
    TakesNewEpoch,
    /// kafkajs.
    Rewinds,
    /// aiokafka.
    Skips,
}

impl World {
    fn producer(&self) -> ProducerEpoch {
        ProducerEpoch {
            producer_id: CLIENT_ID,
            epoch: self.broker.fence,
        }
    }

    fn check_commit(&self) -> EndCheck {
        let producers = self.sidecar.producers.lock();
        producers.check_end(self.producer(), true)
    }

    pub(super) fn change_sidecars_at_times(&mut self) {
        match self.dice.u8(..12) {
            0 | 1 => {
                self.saw("planned restarts");
                self.saved.extend(self.sidecar.producers.lock().save());
                self.sidecar = Sidecar::new();
                self.queues.iter_mut().for_each(|it| it.lately.clear());
            }
            // A sidecar with half a batch in hand must be told how that ends.
            2 if self.can_describe && self.check_commit() == EndCheck::Forward => {
                self.saw("moves between running sidecars");
                self.aborts_allowed += 1;
                // Going back to a sidecar is safe only while no write is on its way.
                while self.other_sidecar.producers.lock().knows(self.producer())
                    && !self.delayed.is_empty()
                {
                    self.land_a_delayed_write();
                }
                std::mem::swap(&mut self.sidecar, &mut self.other_sidecar);
                self.note_forgetting();
            }
            _ => return,
        }
        self.reconnect();
    }

    /// Nobody knows of such a piece any more, so its sequence numbers are given to another.
    pub(super) fn abandon_unwritten_pieces(&mut self) {
        if !self.is_transactional() {
            return;
        }
        self.unrejected.retain(|write| {
            let state = self.broker.describe(write.partition);
            state.zip(write.upstream).is_some_and(|(it, upstream)| {
                let last = upstream.sequence + write.piece.count() - 1;
                (it.epoch, it.last_sequence) >= (upstream.epoch.into(), last)
            })
        });
        for write in &self.delayed {
            self.strays_possible[write.partition] = true;
        }
    }

    pub(super) fn abort_as_told(&mut self) {
        self.saw("aborts forced");
        self.aborts_allowed = (self.aborts_allowed.checked_sub(1)).expect("an abort has no cause");
        self.end_transaction(false);
        match self.after_abort {
            AfterAbort::TakesNewEpoch => self.take_new_epoch(),
            _ => self.saw("epochs kept after an abort"),
        }
    }

    pub(super) fn end_transaction(&mut self, is_commit: bool) {
        self.tell(|| format!("transaction {} ends", self.broker.transaction));
        let producer = self.producer();
        if is_commit {
            self.saw("commits");
            assert_eq!(self.check_commit(), EndCheck::Forward);
        } else {
            let mut producers = self.sidecar.producers.lock();
            if !producers.knows(producer) {
                producers.restore(producer, self.saved.remove(&producer));
            }
            drop(producers);
            self.abandon_unwritten_pieces();
            (0..PARTITIONS).for_each(|partition| self.drop_unacknowledged(partition));
            for event in &mut self.events {
                if event.transaction == self.broker.transaction {
                    event.fate = Fate::Aborted;
                }
            }
        }
        (self.sidecar.producers.lock()).transaction_ended(producer, is_commit);
        self.broker.transaction += 1;
    }

    pub(super) fn take_new_epoch(&mut self) {
        self.broker.fence += 1;
        self.sidecar.producers.lock().epoch_issued(self.producer());
        self.strays_possible = [false; PARTITIONS];
        self.queues = std::array::from_fn(|_| Queue {
            epoch: self.broker.fence,
            ..Queue::default()
        });
    }
}
