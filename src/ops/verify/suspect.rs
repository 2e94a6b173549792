//! A key that differed at first, with all that has been seen of it since.
//!
//! The topic is cleared once it has shown a row that was read from the table. The replica is
//! cleared once it has held a row that the topic or the table did.

use super::compare::{Comparison, agree};
use super::key::Key;
use super::layout::Layout;
use super::row::{At, Effect, Fold, Row};
use crate::cdc::Source;

/// Rows that are kept of each place.
pub const HISTORY: usize = 6;

/// The first row that one place had, and its latest ones.
pub struct History(Vec<Row>);

impl History {
    pub fn latest(&self) -> &Row {
        &self.0[self.0.len() - 1]
    }

    pub fn has_changed(&self) -> bool {
        self.0.len() > 1
    }

    fn push(&mut self, row: Row) {
        if self.latest().has_values_of(&row) {
            self.0.pop();
        } else if self.0.len() == HISTORY {
            self.0.remove(1);
        }
        self.0.push(row);
    }
}

pub struct Suspect {
    pub key: Key,
    pub table: History,
    pub topic: History,
    pub replica: Option<History>,
    fold: Fold,
    /// Of its last event, if that came after the first reading.
    pub last_event: Option<(At, Source)>,
    /// The rows of the table and of the topic that agreed.
    pub agreed: Option<(Row, Row)>,
    pub is_replica_cleared: bool,
}

impl Suspect {
    pub fn new(
        layout: &Layout,
        key: Key,
        (table, fold, replica): (Row, Fold, Option<Row>),
    ) -> Self {
        let mut suspect = Self {
            key,
            table: History(vec![table]),
            topic: History(vec![fold.row()]),
            is_replica_cleared: replica.is_none(),
            replica: replica.map(|row| History(vec![row])),
            fold,
            last_event: None,
            agreed: None,
        };
        suspect.review(layout);
        suspect
    }

    pub fn is_cleared(&self) -> bool {
        self.agreed.is_some() && self.is_replica_cleared
    }

    pub fn on_event(&mut self, layout: &Layout, effect: Effect, row: Row) {
        self.fold.apply(effect, row);
        self.topic.push(self.fold.row());
        self.review(layout);
    }

    pub fn on_truncate(&mut self, layout: &Layout) {
        self.fold = Fold::default();
        self.topic.push(Row::default());
        self.review(layout);
    }

    pub fn on_read(&mut self, layout: &Layout, table: Row, replica: Option<Row>) {
        self.table.push(table);
        if let Some((history, row)) = self.replica.as_mut().zip(replica) {
            history.push(row);
        }
        self.review(layout);
    }

    fn review(&mut self, layout: &Layout) {
        if self.agreed.is_none() {
            let (table, topic, found) = self.closest(layout);
            self.agreed = (found.kind().is_none()).then(|| (table.clone(), topic.clone()));
        }
        if let Some(replica) = self.replica.as_ref().filter(|_| !self.is_replica_cleared) {
            let is_copied = |copy| {
                (self.topic.0.iter().chain(&self.table.0)).any(|row| agree(layout, copy, row))
            };
            self.is_replica_cleared = replica.0.iter().any(is_copied);
        }
    }

    /// Of all the rows seen, the pair that differs least, so that changes on their way are not
    /// named with what is really wrong.
    pub fn closest<'l>(&self, layout: &'l Layout) -> (&Row, &Row, Comparison<'l>) {
        let compare = |table, topic| (table, topic, Comparison::of(layout, table, topic));
        let mut closest = compare(self.table.latest(), self.topic.latest());
        for table in self.table.0.iter().rev() {
            for topic in self.topic.0.iter().rev() {
                let pair = compare(table, topic);
                if pair.2.distance() < closest.2.distance() {
                    closest = pair;
                }
            }
        }
        closest
    }
}
