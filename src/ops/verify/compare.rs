//! Compares a row of a database with one of the topic.

use super::layout::{ComparedColumn, Layout};
use super::report::Kind;
use super::row::{ABSENT, NULL, Row, UNAVAILABLE, UNREADABLE};

#[derive(Default)]
pub struct Comparison<'l> {
    /// How many more such rows the topic has than the database.
    pub surplus: i64,
    pub different: Vec<&'l ComparedColumn>,
    /// The topic does not tell the value, though a new event would.
    pub unavailable: Vec<&'l ComparedColumn>,
    /// No event would make these comparable, for this reason.
    pub incomparable: Vec<(&'l ComparedColumn, &'static str)>,
}

impl<'l> Comparison<'l> {
    pub fn of(layout: &'l Layout, in_database: &Row, in_topic: &Row) -> Self {
        let mut found = Self {
            surplus: in_topic.copies - in_database.copies,
            ..Self::default()
        };
        if found.surplus != 0 || in_database.has_values_of(in_topic) {
            return found;
        }
        for column in &layout.table(in_database.table).columns {
            let values = (
                in_database.column(column.number),
                in_topic.column(column.number),
            );
            match (values, column.why_absent) {
                ((UNREADABLE, _), _) => {
                    let why = "the database holds values that events have no form for";
                    found.incomparable.push((column, why));
                }
                // What a replica lacks has been named already.
                ((ABSENT, _) | (NULL, ABSENT), _) => {}
                ((ours, theirs), _) if ours == theirs => {}
                ((_, ABSENT), Some(why)) => found.incomparable.push((column, why)),
                ((ours, ABSENT), None) if column.default == Some(ours) => {}
                ((_, UNAVAILABLE), _) => found.unavailable.push(column),
                _ => found.different.push(column),
            }
        }
        found
    }

    /// What is wrong with the topic.
    pub fn kind(&self) -> Option<Kind> {
        match self.surplus {
            ..0 => Some(Kind::Missing),
            1.. => Some(Kind::Extra),
            0 if !self.different.is_empty() => Some(Kind::Different),
            0 => (!self.unavailable.is_empty()).then_some(Kind::Unavailable),
        }
    }

    /// Orders comparisons from the closest to the furthest.
    pub fn distance(&self) -> (u64, usize, usize) {
        let surplus = self.surplus.unsigned_abs();
        (surplus, self.different.len(), self.unavailable.len())
    }
}

pub fn agree(layout: &Layout, in_database: &Row, in_topic: &Row) -> bool {
    Comparison::of(layout, in_database, in_topic)
        .kind()
        .is_none()
}
