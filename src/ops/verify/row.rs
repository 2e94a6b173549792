//! A row as one hash for each column, and the fold of a key's events into the row that they leave.

use super::key::Key;
use crate::schema::Datum;
use crate::wire::Place;

/// Stands for a value. Two values that differ share one by a chance of one in 2^64.
pub type ValueHash = u64;

/// The event, or the replica, has no such column.
pub const ABSENT: ValueHash = 0;
/// A TOAST placeholder, or any column of a record that cannot be read.
pub const UNAVAILABLE: ValueHash = 1;
/// The database gave a value that has no known form in an event.
pub const UNREADABLE: ValueHash = 2;
pub const NULL: ValueHash = 3;

pub fn hash_of(value: &Datum) -> ValueHash {
    match value {
        Datum::Null => NULL,
        Datum::Unavailable => UNAVAILABLE,
        _ => value.short_hash().max(NULL + 1),
    }
}

/// Where a record is, and when it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct At {
    pub partition: i32,
    pub place: Place,
    pub timestamp: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// 0 if there is no such row. A table can have several rows with one key, and a topic can have
    /// several only if it has no key.
    pub copies: i64,
    /// Which of the topic's tables it belongs to.
    pub table: u16,
    /// By the column's number in the topic.
    pub columns: Vec<ValueHash>,
    /// Of its last event.
    pub at: Option<At>,
}

impl Row {
    pub fn column(&self, number: usize) -> ValueHash {
        self.columns.get(number).copied().unwrap_or(ABSENT)
    }

    pub fn has_values_of(&self, other: &Self) -> bool {
        self.copies == other.copies && (self.copies == 0 || self.columns == other.columns)
    }

    /// What it adds to a checksum, which is the sum over all rows.
    pub fn checksum(&self, key: &Key) -> u64 {
        // The values are hashes already, so a multiplication mixes them enough.
        let chained = |sum: u64, it: &ValueHash| {
            (sum ^ it)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        let present = self.columns.iter().filter(|it| **it != ABSENT);
        (present.fold(key.hash as u64, chained)).wrapping_mul(self.copies as u64)
    }

    /// A TOAST placeholder means that the column is as it was.
    fn replace(&mut self, mut newer: Self) {
        for (new, old) in newer.columns.iter_mut().zip(&self.columns) {
            if *new == UNAVAILABLE && *old != ABSENT && self.copies > 0 {
                *new = *old;
            }
        }
        *self = newer;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The row takes the place of what its key had. With no copies, that deletes it.
    Replace,
    /// The record cannot be read. It takes the place of what its key had, and no earlier value is kept.
    Unreadable,
    /// Its copies are added, or taken away.
    Add,
}

/// What an event, or a row of a table, does to a key.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Key,
    pub effect: Effect,
    pub row: Row,
}

/// One key's entries so far. Each partition's come in their order.
#[derive(Clone, Debug, Default)]
pub struct Fold {
    latest: Row,
    /// What the key has in other partitions, once their number has changed.
    others: Vec<Row>,
}

impl Fold {
    pub fn apply(&mut self, effect: Effect, row: Row) {
        if effect == Effect::Add {
            let copies = self.latest.copies + row.copies;
            // The event that shows a row is one that adds it.
            if row.copies > 0 {
                self.latest = row;
            }
            self.latest.copies = copies;
            return;
        }
        let partition = |row: &Row| row.at.map(|at| at.partition);
        if self.latest.at.is_some() && partition(&self.latest) != partition(&row) {
            let known = (self.others.iter()).position(|it| partition(it) == partition(&row));
            let own = known.map_or_else(Row::default, |at| self.others.swap_remove(at));
            self.others.push(std::mem::replace(&mut self.latest, own));
        }
        match effect {
            Effect::Unreadable => self.latest = row,
            _ => self.latest.replace(row),
        }
    }

    /// Across partitions only the records' timestamps give an order.
    pub fn into_row(mut self) -> Row {
        if !self.others.is_empty() {
            self.others.push(std::mem::take(&mut self.latest));
            let order = |row: &Row| row.at.map(|at| (at.timestamp, at.partition));
            self.others.sort_by_key(order);
            (self.others.into_iter()).for_each(|row| self.latest.replace(row));
        }
        // The delete of a row whose insert has expired leaves nothing.
        self.latest.copies = self.latest.copies.max(0);
        self.latest
    }

    /// What `row` gives, without cloning it. `None` for the rare key whose row takes more work.
    pub fn simple_row(&self) -> Option<&Row> {
        (self.others.is_empty() && self.latest.copies >= 0).then_some(&self.latest)
    }

    pub fn row(&self) -> Row {
        self.clone().into_row()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event is a partition, a timestamp and its columns, of which a delete has none.
    fn folded(events: &[(i32, i64, &[ValueHash])]) -> Vec<ValueHash> {
        let mut fold = Fold::default();
        for (partition, timestamp, columns) in events {
            let at = At {
                partition: *partition,
                place: Place {
                    first_offset: 0,
                    offset: 0,
                },
                timestamp: *timestamp,
            };
            let row = Row {
                copies: (!columns.is_empty()).into(),
                table: 0,
                columns: columns.to_vec(),
                at: Some(at),
            };
            fold.apply(Effect::Replace, row);
        }
        fold.into_row().columns
    }

    #[test]
    fn a_toast_placeholder_keeps_the_earlier_value_but_not_across_a_delete() {
        let (first, update) = ((0, 1, &[10, 20][..]), (0, 3, &[11, UNAVAILABLE][..]));
        assert_eq!(folded(&[first, update]), [11, 20]);
        assert_eq!(folded(&[first, (0, 2, &[]), update]), [11, UNAVAILABLE]);
    }

    #[test]
    fn offsets_order_one_partition_and_timestamps_order_two() {
        assert_eq!(folded(&[(0, 9, &[10]), (0, 1, &[11])]), [11]);
        let (old, new) = ((2, 1, &[10, 20][..]), (0, 5, &[11, UNAVAILABLE][..]));
        assert_eq!(folded(&[new, old]), [11, 20]);
        assert_eq!(folded(&[old, new, (2, 2, &[12, 21])]), [11, 21]);
        assert!(folded(&[(0, 5, &[]), old]).is_empty());
    }
}
