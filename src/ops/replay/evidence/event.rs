//! What replay needs to know of a record or a letter in order to compare it with another.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::cdc::{Source, SourceTable};
use crate::format::replayed_copy::Rank;
use crate::gate::KeyForm;
use crate::schema::KeyIdentity;

/// Stands for a key. Two keys with one hash are replayed as one, which only writes more again.
pub type KeyHash = u64;

pub fn key_hash(key: Option<&[u8]>) -> KeyHash {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// A key that has not been decoded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyBytes {
    pub hash: KeyHash,
    pub form: KeyForm,
}

/// A key's fields and their kinds. Its own hash is blank.
pub type KeyFields = Arc<KeyIdentity>;

#[derive(Debug)]
pub struct Key {
    pub bytes: KeyBytes,
    /// Of its typed values.
    pub values: KeyHash,
    pub fields: KeyFields,
}

#[derive(Debug)]
pub struct Event {
    pub key: Option<Key>,
    pub has_value: bool,
    /// `None` for a tombstone, and for a value that is no envelope.
    pub source: Option<Source>,
    /// The record's, by its producer's clock.
    pub timestamp: i64,
}

/// Where one event stands to another, when no partition holds both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Their source positions prove it.
    Before,
    After,
    /// A clock says so, and neither the database's nor the producer's says otherwise.
    SeemsBefore,
    SeemsAfter,
    /// The clocks disagree, or only those of two servers tell the events apart.
    InDoubt,
    Tied,
}

impl Event {
    pub fn table(&self) -> Option<SourceTable> {
        self.source.map(|source| source.table)
    }

    pub fn is_truncate(&self) -> bool {
        self.key.is_none() && self.source.is_some_and(|source| source.is_truncate)
    }

    /// Debezium writes such a record after a delete in a table with no key. It changes no row.
    pub fn is_blank(&self) -> bool {
        self.key.is_none() && !self.has_value
    }

    pub fn order(&self, other: &Self) -> Order {
        use Ordering::{Equal, Greater, Less};
        let sources = self.source.as_ref().zip(other.source.as_ref());
        let are_of_two_logs = match sources.and_then(|(ours, theirs)| ours.order(theirs)) {
            Some(Less) => return Order::Before,
            Some(Greater) => return Order::After,
            Some(Equal) => false,
            None => sources.is_some_and(|(one, other)| one.has_position() && other.has_position()),
        };
        let database = sources.and_then(|(ours, theirs)| ours.order_by_clock(theirs));
        let producer = self.timestamp.cmp(&other.timestamp);
        match (database.unwrap_or(Equal), producer) {
            (_, Equal) if are_of_two_logs => Order::InDoubt,
            (Equal, Equal) => Order::Tied,
            (Less | Equal, Less | Equal) => Order::SeemsBefore,
            (Greater | Equal, Greater | Equal) => Order::SeemsAfter,
            _ => Order::InDoubt,
        }
    }
}

/// An event at its place in a topic's history.
#[derive(Clone, Debug)]
pub struct Placed {
    pub partition: i32,
    pub rank: Rank,
    pub event: Arc<Event>,
}

impl Placed {
    /// Whether both are on one partition and of one table, with keys of the same bytes.
    pub fn is_same_row_here(&self, other: &Self) -> bool {
        let row = |it: &Self| {
            let bytes = it.event.key.as_ref().map(|key| key.bytes);
            (it.partition, bytes, it.event.table())
        };
        row(self) == row(other)
    }
}
