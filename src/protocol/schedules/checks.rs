//! What must be true of the topic and the dead letters at each ack, and at the end.

use super::{ClientKind, EventKind, Fate, World};

impl World {
    pub(super) fn copies(&self, number: usize) -> usize {
        let event = &self.events[number];
        let log = self.broker.partitions[event.partition].events.iter();
        (log.filter(|it| (it.number, it.transaction) == (number, event.transaction))).count()
    }

    fn is_letter(&self, number: usize) -> bool {
        self.letters.iter().any(|it| it.number == number)
    }

    pub(super) fn check_durable_up_to(&self, partition: usize, end: usize) {
        for (number, event) in self.events[..end].iter().enumerate() {
            if event.partition == partition && event.fate == Fate::Open {
                assert!(
                    self.copies(number) > 0 || self.is_letter(number),
                    "an ack covers event {number}, which is not durable"
                );
            }
        }
    }

    pub(super) fn check_the_end(&mut self) {
        self.check_topic();
        self.check_copies();
        if !self.has_changed_verdicts && !self.has_landed_late {
            self.saw("ends with the letters' order checked");
            self.check_letters();
        }
    }

    fn is_acknowledged(&self, number: usize) -> bool {
        self.events[number].fate == Fate::Acknowledged
    }

    fn check_topic(&self) {
        for partition in &self.broker.partitions {
            for stored in &partition.events {
                let (number, transaction) = (stored.number, stored.transaction);
                // Classic transactions cannot fence a late write. Only a write that follows it on
                // its partition can find it out.
                let is_followed = (partition.events.iter()).any(|it| {
                    [it.transaction, self.events[it.number].transaction] == [transaction; 2]
                });
                assert!(
                    transaction == self.events[number].transaction
                        || !self.has_committed(transaction)
                        || !is_followed,
                    "event {number} strayed into a committed transaction"
                );
            }
            let good = (partition.events.iter().map(|it| it.number))
                .filter(|it| self.is_acknowledged(*it) && self.events[*it].kind == EventKind::Good);
            let firsts = first_copies(good.clone());
            assert!(firsts.is_sorted(), "events are out of order: {firsts:?}");
            let lasts = first_copies(good.rev());
            assert!(
                self.has_landed_late || self.has_changed_verdicts || lasts.iter().rev().is_sorted(),
                "an old event is on top: {lasts:?}"
            );
        }
    }

    fn check_copies(&self) {
        for (number, event) in self.events.iter().enumerate() {
            let is_letter = self.is_letter(number);
            assert!(
                !is_letter || event.kind != EventKind::Good || self.rules.is_strict,
                "good event {number} is a dead letter"
            );
            if !self.is_acknowledged(number) {
                continue;
            }
            // A broker cannot tell the next sidecar of a dead letter, and a verdict may change.
            assert!(
                self.client != ClientKind::Transactional || self.copies(number) <= 1,
                "event {number} is committed twice"
            );
            let copies = self.copies(number) + usize::from(is_letter);
            assert!(
                (1..=1 + event.repeats_allowed).contains(&copies),
                "event {number} is stored {copies} times"
            );
        }
    }

    /// Replay goes by the order of the letters, and by their positions among the topic's records.
    fn check_letters(&self) {
        for (partition, log) in self.broker.partitions.iter().enumerate() {
            // Under strict order, a repeat of a record that has passed is queued like any other.
            let letters = self.letters.iter().filter(|it| {
                self.is_acknowledged(it.number)
                    && self.events[it.number].partition == partition
                    && self.copies(it.number) == 0
            });
            let firsts = first_copies(letters.clone().map(|it| it.number));
            assert!(firsts.is_sorted(), "letters are out of order: {firsts:?}");
            for number in firsts {
                let letter = letters.clone().rfind(|it| it.number == number).unwrap();
                let stored = log.events.iter().map(|it| it.number);
                for other in stored.filter(|it| self.is_acknowledged(*it) && !self.is_letter(*it)) {
                    let last = log.events.iter().rfind(|it| it.number == other).unwrap();
                    assert_eq!(
                        other > number,
                        last.offset >= letter.position,
                        "letter {number} has position {}, and event {other} offset {}",
                        letter.position,
                        last.offset
                    );
                    assert!(
                        other < number || !self.rules.is_strict,
                        "event {other} has passed letter {number} under strict order"
                    );
                }
            }
        }
    }

    fn has_committed(&self, transaction: usize) -> bool {
        (self.events.iter()).any(|it| it.transaction == transaction && it.fate != Fate::Aborted)
    }
}

fn first_copies(numbers: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut firsts = Vec::new();
    for number in numbers {
        if !firsts.contains(&number) {
            firsts.push(number);
        }
    }
    firsts
}
