//! Adds up the verdicts on keys: totals, checksums, differences, and what could not be compared.

use std::collections::BTreeMap;

use super::catch_up::CatchUp;
use super::compare::Comparison;
use super::key::Key;
use super::layout::{ComparedColumn, Layout};
use super::report::{Cause, Counts, Difference, Hop, Kind, Remark, Report, Total};
use super::row::{ABSENT, At, NULL, Row, UNAVAILABLE};
use super::suspect::Suspect;
use crate::text::counted;

const ASSUMED_MODES: &str = "no value matches under Debezium's default modes, and the events do not \
    tell which are used; give --connect or --connector-file";
const NO_VALUE: &str = "the topic holds only a TOAST placeholder, or a record that cannot be read; \
    --repair asks for the row again";
const SHARED_KEY: &str = "several rows have one key, and a topic keeps one row for a key";
const BEHIND: &str = "the connector had not caught up when --settle was over";
const BLOCKED: &str = "an open transaction on the topic hid its newest records throughout --settle";

/// A difference, with what it takes to explain and to mend it.
#[derive(Clone)]
pub struct Found {
    pub key: Key,
    pub hop: Hop,
    pub kind: Kind,
    pub table: u16,
    pub rows: u64,
    pub columns: Vec<String>,
    /// Of the key's last event.
    pub at: Option<At>,
    pub cause: Option<Cause>,
    pub is_in_replica: Option<bool>,
    /// Whether the table or the topic changed the row while it was watched.
    pub has_changed: bool,
}

impl Found {
    pub fn shown(&self, layout: &Layout) -> Difference {
        Difference {
            hop: self.hop,
            kind: self.kind,
            table: layout.table(self.table).table.name.to_string(),
            key: layout.show(&self.key),
            rows: self.rows,
            columns: self.columns.clone(),
            partition: self.at.map(|at| at.partition),
            offset: self.at.map(|at| at.place.offset),
            cause: self.cause.clone(),
            is_in_replica: self.is_in_replica,
            values: None,
        }
    }
}

impl Total {
    fn add(&mut self, copies: i64, checksum: u64) {
        self.rows += copies as u64;
        self.checksum = self.checksum.wrapping_add(checksum);
    }
}

impl Counts {
    fn add(&mut self, found: &Found) {
        match found.kind {
            Kind::Missing => self.missing += found.rows,
            Kind::Extra => self.extra += found.rows,
            Kind::Different => self.different += found.rows,
            Kind::Unavailable => {}
        }
    }
}

pub struct Tally<'a> {
    layout: &'a Layout,
    pub report: &'a mut Report,
    max_listed: usize,
    /// Rows, by table, column and reason.
    not_compared: BTreeMap<(u16, Option<String>, &'static str), u64>,
    /// The columns whose modes are assumed, until a value of theirs has matched.
    unproved: Vec<usize>,
    is_key_unproved: bool,
    /// Whether a difference rests on `--settle` alone.
    has_timed_out: bool,
    /// The timestamps of the last events of the rows that both have, and of the extra ones.
    oldest_kept: Option<i64>,
    newest_extra: Option<i64>,
}

impl<'a> Tally<'a> {
    pub fn new(
        layout: &'a Layout,
        report: &'a mut Report,
        max_listed: usize,
        has_both_sides: bool,
    ) -> Self {
        let columns = layout.tables.iter().flat_map(|it| &it.columns);
        let mut unproved = Vec::from_iter(
            columns
                .filter(|it| it.codec.is_assumed())
                .map(|it| it.number),
        );
        unproved.sort_unstable();
        unproved.dedup();
        let mut key_columns = layout.tables.iter().flat_map(|it| it.key_columns());
        Self {
            is_key_unproved: has_both_sides
                && (key_columns.any(|(.., codec)| codec.is_assumed())
                    || layout.key.is_empty() && !unproved.is_empty()),
            layout,
            report,
            max_listed,
            not_compared: BTreeMap::new(),
            unproved,
            has_timed_out: false,
            oldest_kept: None,
            newest_extra: None,
        }
    }

    fn skip(&mut self, table: u16, column: Option<&ComparedColumn>, why: &'static str) {
        let column = column.map(|it| it.name.clone());
        *self.not_compared.entry((table, column, why)).or_default() += 1;
    }

    /// Learns from a row that the table and the topic both have.
    pub fn note(&mut self, table: &Row, topic: &Row) {
        if table.copies > 0 && topic.copies > 0 {
            self.is_key_unproved = false;
            (self.unproved)
                .retain(|at| table.column(*at) <= NULL || table.column(*at) != topic.column(*at));
            let timestamp = topic.at.map(|at| at.timestamp);
            self.oldest_kept = self.oldest_kept.into_iter().chain(timestamp).min();
        }
    }

    /// A row that is the same everywhere, in every column that can be compared.
    pub fn equal(&mut self, key: &Key, table: &Row, topic: &Row) {
        self.note(table, topic);
        for (column, why) in Comparison::of(self.layout, table, topic).incomparable {
            self.skip(table.table, Some(column), why);
        }
        let (checksum, report) = (table.checksum(key), &mut *self.report);
        let totals = [&mut report.in_table, &mut report.in_topic].into_iter();
        (totals.chain(&mut report.in_replica)).for_each(|it| it.add(table.copies, checksum));
    }

    /// Gives the verdict on a suspect that has been watched.
    pub fn judge(&mut self, suspect: &Suspect, catch_up: CatchUp, out: &mut Vec<Found>) {
        let (layout, key) = (self.layout, &suspect.key);
        let (table, topic, mut comparison) = match &suspect.agreed {
            Some((table, topic)) if suspect.is_replica_cleared => {
                return self.equal(key, table, topic);
            }
            Some((table, topic)) => (table, topic, Comparison::of(layout, table, topic)),
            None => suspect.closest(layout),
        };
        let replica = suspect.replica.as_ref();
        let keeps_changing = suspect.topic.has_changed()
            && match comparison.kind() {
                Some(_) => suspect.table.has_changed() && catch_up != CatchUp::Passed,
                None => replica.is_some_and(|it| it.has_changed()),
            };
        if keeps_changing {
            self.report.unsettled += 1;
            if self.report.unsettled_keys.len() < self.max_listed {
                self.report.unsettled_keys.push(layout.show(key));
            }
            return;
        }
        let number = if table.copies > 0 { table } else { topic }.table;
        let why_not = match comparison.kind() {
            Some(_) if catch_up == CatchUp::Behind => Some(BEHIND),
            Some(_) if catch_up == CatchUp::Blocked => Some(BLOCKED),
            Some(_) if table.copies > 1 && !layout.key.is_empty() => Some(SHARED_KEY),
            Some(_) if self.is_key_unproved => Some(ASSUMED_MODES),
            _ => None,
        };
        if let Some(why) = why_not {
            return self.skip(number, None, why);
        }
        let doubted = |it: &mut &ComparedColumn| {
            let values = [table, topic].map(|row| row.column(it.number));
            self.unproved.contains(&it.number) && values.iter().all(|it| *it > NULL)
        };
        let doubted = Vec::from_iter(comparison.different.extract_if(.., doubted));
        let reasons = (doubted.into_iter().map(|it| (it, ASSUMED_MODES)))
            .chain(comparison.unavailable.iter().map(|it| (*it, NO_VALUE)))
            .chain(comparison.incomparable.iter().copied());
        reasons.for_each(|(column, why)| self.skip(number, Some(column), why));

        let is_different = comparison.kind().is_some_and(|it| it != Kind::Unavailable);
        self.has_timed_out |= is_different && catch_up == CatchUp::Unknown;
        self.report.in_table.add(table.copies, table.checksum(key));
        let counted = if is_different { topic } else { table };
        (self.report.in_topic).add(counted.copies, counted.checksum(key));
        let found = |hop, kind, comparison: &Comparison<'_>| Found {
            key: key.clone(),
            hop,
            kind,
            table: number,
            rows: comparison.surplus.unsigned_abs().max(1),
            columns: match kind {
                Kind::Unavailable => &comparison.unavailable,
                _ => &comparison.different,
            }
            .iter()
            .map(|it| it.name.clone())
            .collect(),
            at: suspect.topic.latest().at,
            cause: None,
            is_in_replica: None,
            has_changed: suspect.table.has_changed() || suspect.topic.has_changed(),
        };
        let copy = replica.map(|it| it.latest());
        let is_copy_wrong = copy.map(|copy| Comparison::of(layout, copy, table).kind().is_some());
        if let Some(kind) = comparison.kind() {
            let found = Found {
                cause: self.cause(kind, key, (table, topic), &comparison),
                is_in_replica: is_copy_wrong,
                ..found(Hop::TableToTopic, kind, &comparison)
            };
            if kind == Kind::Extra {
                self.newest_extra = self.newest_extra.max(found.at.map(|at| at.timestamp));
            }
            self.report.counts.add(&found);
            out.push(found);
        }
        let Some((copy, total)) = copy.zip(self.report.in_replica.as_mut()) else {
            return;
        };
        let counted = if is_copy_wrong == Some(true) {
            copy
        } else {
            table
        };
        total.add(counted.copies, counted.checksum(key));
        let comparison = Comparison::of(
            layout,
            copy,
            &with_known_values(suspect.topic.latest(), table),
        );
        let kind = comparison.kind().map(|kind| match kind {
            Kind::Missing => Kind::Extra,
            Kind::Extra => Kind::Missing,
            other => other,
        });
        if let Some(kind) = kind.filter(|_| !suspect.is_replica_cleared) {
            let found = found(Hop::TopicToReplica, kind, &comparison);
            self.report
                .replica_counts
                .get_or_insert_default()
                .add(&found);
            out.push(found);
        }
    }

    /// What the rows themselves tell.
    fn cause(
        &self,
        kind: Kind,
        key: &Key,
        (table, topic): (&Row, &Row),
        comparison: &Comparison<'_>,
    ) -> Option<Cause> {
        let own = &self.layout.table(table.table).table;
        let is_default = |it: &&ComparedColumn| {
            let has_default = || own.column(&it.name).is_some_and(|it| it.default.is_some());
            table.column(it.number) == NULL
                && (it.default).map_or_else(has_default, |value| topic.column(it.number) == value)
        };
        let is_added = |it: &&ComparedColumn| topic.column(it.number) == ABSENT;
        let mut different = comparison.different.iter();
        match kind {
            Kind::Extra if !self.layout.is_current(key) => Some(Cause::KeyChanged),
            Kind::Different if different.clone().all(is_default) => Some(Cause::DefaultForNull),
            Kind::Different if different.all(is_added) => Some(Cause::ColumnAdded),
            _ => None,
        }
    }

    /// Whether several rows are extra, and each is older than every row that is left.
    pub fn fits_a_truncate(&self) -> bool {
        self.report.counts.extra > 1
            && self
                .oldest_kept
                .is_none_or(|it| self.newest_extra < Some(it))
    }

    pub fn finish(self) {
        for ((table, column, why), rows) in self.not_compared {
            let reason = format!("in {}, {why}", counted(rows, "row"));
            self.report.not_compared.push(Remark {
                column,
                ..Remark::of_table(&self.layout.table(table).table.name, reason)
            });
        }
        if self.has_timed_out {
            self.report.notes.push(Remark::of_topic(
                "nothing showed within --settle that the connector had caught up, so one that is \
                 stopped or far behind would give the same differences",
            ));
        }
    }
}

/// The topic's row, with the table's value wherever the topic does not tell one.
fn with_known_values(topic: &Row, table: &Row) -> Row {
    let mut row = topic.clone();
    for (number, value) in row.columns.iter_mut().enumerate() {
        if *value == UNAVAILABLE {
            *value = table.column(number);
        }
    }
    row
}
