//! Truncates. One has no key and lands on one partition, so on the others only source positions can
//! prove what came before it.

use std::collections::HashSet;

use super::SKEW_MS;
use super::event::{KeyHash, Order, Placed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wiped {
    No,
    Unknown,
    Yes,
}

/// Whether a truncate removed what an event did. Clocks can say no, and never yes.
pub fn wipes(truncate: &Placed, other: &Placed) -> Wiped {
    let table = other.event.table();
    // A tombstone names no table, and brings no row back.
    if !other.event.has_value || table.is_some() && table != truncate.event.table() {
        return Wiped::No;
    }
    let order = match other.partition == truncate.partition {
        true if other.rank < truncate.rank => Order::Before,
        true => Order::After,
        false => other.event.order(&truncate.event),
    };
    match order {
        Order::After | Order::SeemsAfter => Wiped::No,
        Order::Before if table.is_some() => Wiped::Yes,
        _ => Wiped::Unknown,
    }
}

/// Picks the records of one partition that must be written again after a held truncate: the later
/// ones of its table, and whatever follows those under the same keys.
pub struct AfterTruncate {
    truncate: Placed,
    keys: HashSet<KeyHash>,
}

impl AfterTruncate {
    pub fn new(truncate: Placed) -> Self {
        let keys = HashSet::new();
        Self { truncate, keys }
    }

    /// Whether a record is written again, and whether that is only a guess. Records must come in
    /// the order of their offsets.
    pub fn takes(&mut self, record: &Placed) -> (bool, bool) {
        let (truncate, event) = (&self.truncate, &record.event);
        let key = event.key.as_ref().map(|key| key.values);
        if !event.has_value
            || event
                .table()
                .is_some_and(|it| Some(it) != truncate.event.table())
        {
            return (key.is_some_and(|key| self.keys.contains(&key)), false);
        }
        // Most records that are this old are not even read.
        let is_old = event.timestamp < truncate.event.timestamp.saturating_sub(SKEW_MS);
        let (is_taken, is_guess) = match event.order(&truncate.event) {
            _ if record.partition == truncate.partition => (record.rank > truncate.rank, false),
            Order::Before => (false, false),
            Order::After | Order::SeemsAfter => (true, false),
            Order::SeemsBefore => (false, !is_old),
            Order::InDoubt | Order::Tied => (true, true),
        };
        self.keys.extend(key.filter(|_| is_taken));
        (is_taken, is_guess)
    }
}
