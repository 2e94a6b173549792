//! What must hold of a history. Each message begins with fixed words, which name the promise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Report;
use super::connector::Connector;
use super::database::{Database, Op, Row, number_of};
use super::headgate::Listed;
use super::script::{Change, Command, Ddl, IDLE_TIME, Index, Mishap, Script, Setup, Step};
use crate::kafka::in_memory::Topic;
use crate::ops::replay::Left;

/// What a script excuses. It is read from the script alone, so that headgate has no say in it.
#[derive(Default)]
pub struct Expectations {
    /// Whether live events other than tombstones may pass held ones, unless the order is strict.
    pub may_overtake: bool,
    pub may_discard: bool,
    /// Whether a command may end with an error before the operator's last ones.
    pub may_fail: bool,
    /// Whether the last command is one that leaves nothing to do if it says that it is complete.
    pub ends_with_its_last_command: bool,
    pub sidecar_stalls: Duration,
    /// Whether a sidecar is killed, so that the connector may write a batch twice.
    may_repeat: bool,
    /// Whether a row's records can have different keys or partitions.
    moves_rows: bool,
    /// Whether the key gets other fields, or one of a type whose values are other values.
    changes_key_fields: bool,
    adds_partitions: bool,
    recreates: bool,
    cleans: bool,
    truncates: bool,
    fails_over: bool,
}

impl Expectations {
    pub fn of(script: &Script) -> Self {
        let mut it = Self {
            may_overtake: !script.setup.ends_with_release,
            ..Self::default()
        };
        let (mut key_changes, mut idle) = (Vec::new(), Duration::ZERO);
        for step in &script.steps {
            match *step {
                Step::Source(Change::Alter { shard, ddl }) => {
                    // The shards that it leaves alone go on while it is held.
                    it.may_overtake |= shard.is_some();
                    if !matches!(ddl, Ddl::DropColumn | Ddl::AddColumn) {
                        it.moves_rows = true;
                        // A repeated change can be a rollback.
                        it.may_overtake |= key_changes.contains(&ddl);
                        key_changes.push(ddl);
                    }
                    it.changes_key_fields |= matches!(ddl, Ddl::KeyToText | Ddl::AddColumnToKey);
                }
                Step::Source(Change::RollBack) => it.may_overtake = true,
                Step::Source(Change::Truncate { .. }) => it.truncates = true,
                Step::Source(Change::FailOver { clock_behind_ms }) => {
                    it.fails_over = true;
                    // Positions of two servers do not compare, so the gate then takes an old schema
                    // for history that is sent again.
                    it.may_overtake |= clock_behind_ms > 0;
                }
                Step::Source(Change::Garbage) => it.may_discard = true,
                Step::Start { command, is_rival } => {
                    it.may_discard |=
                        matches!(command, Command::Discard(_) | Command::DiscardKey(_));
                    it.may_fail |= is_rival;
                    it.ends_with_its_last_command =
                        matches!(command, Command::Release | Command::Replay);
                }
                Step::ToCommand { mishap, .. } => {
                    it.may_fail = true;
                    it.may_overtake |= mishap != Mishap::Kill;
                }
                Step::ToSidecar { mishap, .. } => {
                    it.may_overtake = true;
                    it.may_repeat |= mishap == Mishap::Kill && !script.setup.is_transactional;
                    if let Mishap::StallSeconds(seconds) = mishap {
                        it.sidecar_stalls += Duration::from_secs(seconds);
                    }
                }
                Step::AddPartition => (it.moves_rows, it.adds_partitions) = (true, true),
                Step::Recreate => (it.recreates, it.may_fail) = (true, true),
                Step::Clean { .. } => it.cleans = true,
                Step::Idle => idle += IDLE_TIME,
                _ => {}
            }
        }
        it.cleans |= idle >= Duration::from_hours(script.setup.tombstone_hours);
        // A release does not speak for garbage, nor for what a stalled sidecar writes after it.
        it.ends_with_its_last_command &= !it.may_discard && it.sidecar_stalls.is_zero();
        it
    }

    /// Whether a row's records can be on several partitions.
    fn spreads_rows(&self, setup: Setup) -> bool {
        self.adds_partitions || self.moves_rows && setup.partitions > 1
    }

    /// Whether something has happened for which letters may be left under this cause.
    fn excuses(&self, setup: Setup, cause: &str) -> bool {
        match cause {
            "recreated" => self.recreates,
            "expired" => self.cleans,
            "moved" => self.spreads_rows(setup),
            "key-changed" => self.changes_key_fields,
            "unordered" => self.truncates && self.fails_over,
            // With no schema, nothing shows that a delete has lost a column, so it passes.
            "overtaken" => {
                (self.may_overtake || !setup.has_schemas)
                    && setup.index == Index::None
                    && !setup.is_strict
            }
            _ => false,
        }
    }
}

pub struct Ending<'a> {
    pub setup: Setup,
    pub expectations: &'a Expectations,
    pub database: &'a Database,
    pub connector: &'a Connector,
    /// The first event since the topic was last made.
    pub first_event: usize,
    pub topic: &'a Topic,
    /// What the last command has said that it left.
    pub left: &'a [Left],
    pub listed: &'a Listed,
}

/// A consumer that applies each event to a table of its own.
struct Sink<'a> {
    ending: &'a Ending<'a>,
    rows: Vec<Row>,
    /// The first event that would have broken the unique index.
    duplicate: Option<usize>,
}

impl<'a> Sink<'a> {
    fn fed(ending: &'a Ending<'a>, numbers: impl IntoIterator<Item = usize>) -> Self {
        let mut sink = Self {
            ending,
            rows: Vec::new(),
            duplicate: None,
        };
        let numbers = Vec::from_iter(numbers);
        for (at, number) in numbers.iter().enumerate() {
            // A table with no key cannot take an event twice, so of those that a kill of the
            // sidecar may repeat, only the last copy counts.
            let is_repeated = ending.setup.index == Index::None
                && ending.connector.in_doubt.contains(number)
                && numbers[at + 1..].contains(number);
            if !is_repeated {
                sink.apply(*number);
            }
        }
        sink.rows.sort();
        sink
    }

    fn apply(&mut self, number: usize) {
        let (ending, has_key) = (self.ending, self.ending.setup.index != Index::None);
        let op = ending.database.events[number].op;
        if let Op::Truncate(shard) = op {
            return self.rows.retain(|row| row.shard != shard);
        }
        let is_replaced = |row: &Row| match op {
            _ if has_key => op.row().map(Row::key) == Some(row.key()),
            Op::Update(before, _) | Op::Delete(before) => *row == before,
            _ => false,
        };
        if let Some(at) = self.rows.iter().position(is_replaced) {
            self.rows.remove(at);
        }
        if let Op::Snapshot(new) | Op::Insert(new) | Op::Update(_, new) = op {
            let clashes = |row: &Row| (row.shard, row.email) == (new.shard, new.email);
            if self.rows.iter().any(clashes) {
                self.duplicate.get_or_insert(number);
            }
            self.rows.push(new);
        }
    }
}

/// A frozen table's new schema gets through only by an approval.
pub fn before_any_approval(setup: Setup, database: &Database, topic: &Topic) -> Result<()> {
    let written = topic.committed(true).into_iter();
    let events = written.map(|it| &database.events[number_of(&it.record.content)]);
    let with_rows = events.filter(|it| matches!(it.op, Op::Insert(_) | Op::Update(..)));
    let mut columns = with_rows.map(|event| event.shape.column_changes());
    let first = columns.next();
    ensure!(
        !setup.is_frozen || columns.all(|it| Some(it) == first),
        "a frozen table has changed with no approval"
    );
    Ok(())
}

pub fn at_the_end(ending: &Ending<'_>, report: &mut Report) -> Result<()> {
    let (setup, expectations) = (ending.setup, ending.expectations);
    let written = ending.written(true)?;
    let present: BTreeSet<_> = written.iter().map(|(_, number)| *number).collect();
    let Listed { waiting, discarded } = ending.listed;
    let sent = ending.first_event..ending.database.events.len();
    let is_withheld = |number: &usize| waiting.contains(number) || discarded.contains(number);
    let owed = (sent.clone()).filter(|number| present.contains(number) || !is_withheld(number));
    let owed: Vec<_> = owed.collect();

    let mut table = ending.database.rows.clone();
    table.sort();
    assert_eq!(Sink::fed(ending, sent).rows, table, "the model is wrong");
    let expected = Sink::fed(ending, owed.iter().copied()).rows;
    let sink = Sink::fed(ending, written.iter().map(|(_, number)| *number));
    ensure!(
        sink.rows == expected,
        "the folded topic differs from the table: it has {:?}, and not {expected:?}. Events \
         {waiting:?} wait, and {discarded:?} are discarded",
        sink.rows
    );
    ending.check_compacted(&expected)?;
    ending.check_none_is_lost(&owed, &present)?;

    let causes: Vec<_> = ending.left.iter().map(|it| it.cause).collect();
    ensure!(
        waiting.is_empty() || !causes.is_empty(),
        "letters wait, and the command has not said so: {waiting:?}"
    );
    let is_excused = |cause: &&str| match *cause {
        "queued" => setup.is_strict && causes.len() > 1,
        cause => expectations.excuses(setup, cause),
    };
    ensure!(
        causes.iter().all(is_excused),
        "letters are left for no mishap: {causes:?}"
    );
    for cause in &causes {
        report.count(&format!("left at the end: {cause}"));
    }
    if expected == table {
        report.count("the folded topic equals the table");
    }

    let keeps_order = !expectations.may_repeat
        && !expectations.spreads_rows(setup)
        && (setup.is_strict || !expectations.may_overtake && causes.is_empty());
    if keeps_order && setup.index == Index::Unique && discarded.is_empty() {
        report.count("checked: the unique index");
        let duplicate = sink.duplicate;
        ensure!(
            duplicate.is_none(),
            "a sink breaks its unique index: at event {duplicate:?}"
        );
    }
    let mut events = ending.database.events.iter();
    let lets_some_pass = events.any(|it| matches!(it.op, Op::Tombstone(_) | Op::Truncate(_)));
    if setup.is_strict {
        report.count("checked: a prefix");
        // A truncate is followed by copies of what other partitions have had since.
        let may_repeat = !keeps_order || expectations.truncates && setup.partitions > 1;
        ending.check_prefixes(&written, &present, may_repeat)?;
    } else if keeps_order && !lets_some_pass {
        report.count("checked: a release in the order of sending");
        ending.check_prefixes(&written, &present, false)?;
    }
    Ok(())
}

impl Ending<'_> {
    /// Each committed record's partition and event, in the order of writing.
    fn written(&self, has_read_along: bool) -> Result<Vec<(i32, usize)>> {
        let committed = self.topic.committed(has_read_along).into_iter();
        let checked = committed.map(|committed| {
            let (partition, got) = (committed.record.partition, committed.record.content);
            let number = number_of(&got);
            let sent = &self.database.events[number].record;
            ensure!(
                (&got.key, &got.value, got.timestamp) == (&sent.key, &sent.value, sent.timestamp)
                    && partition == self.connector.partitions[number],
                "a record has changed: event {number}"
            );
            Ok((partition, number))
        });
        checked.collect()
    }

    /// A new consumer gets the same rows. One that has had two keys or partitions is left out,
    /// since compaction keeps its old records with or without headgate.
    fn check_compacted(&self, expected: &[Row]) -> Result<()> {
        if !self.setup.is_compacted {
            return Ok(());
        }
        let mut places = BTreeMap::<_, BTreeSet<_>>::new();
        for (event, partition) in self.database.events.iter().zip(&self.connector.partitions) {
            let of_row = places.entry(event.op.row().map(Row::key)).or_default();
            of_row.insert((&event.record.key, partition));
        }
        let in_one_place = |rows: &[Row]| {
            let rows = rows
                .iter()
                .filter(|row| places[&Some(row.key())].len() == 1);
            rows.copied().collect::<Vec<_>>()
        };
        let numbers = self.written(false)?.into_iter().map(|(_, number)| number);
        let got = in_one_place(&Sink::fed(self, numbers).rows);
        let expected = in_one_place(expected);
        ensure!(
            got == expected,
            "the compacted topic differs from the table: it has {got:?}, and not {expected:?}"
        );
        Ok(())
    }

    /// An event may stay unwritten only for a later one that makes it void.
    fn check_none_is_lost(&self, owed: &[usize], present: &BTreeSet<usize>) -> Result<()> {
        let events = &self.database.events;
        for number in owed.iter().filter(|number| !present.contains(number)) {
            let op = events[*number].op;
            let voids = |later: &usize| match events[*later].op {
                Op::Truncate(shard) => {
                    op == Op::Truncate(shard) || op.row().is_some_and(|row| row.shard == shard)
                }
                later => {
                    self.expectations.spreads_rows(self.setup)
                        && op.row().is_some()
                        && later.row().map(Row::key) == op.row().map(Row::key)
                }
            };
            ensure!(
                present.range(number..).any(voids),
                "an acknowledged event is lost: event {number}"
            );
        }
        Ok(())
    }

    /// A log only grows, so one that is a prefix at the end has always been one.
    fn check_prefixes(
        &self,
        written: &[(i32, usize)],
        present: &BTreeSet<usize>,
        may_repeat: bool,
    ) -> Result<()> {
        // A later event on another partition, such as a truncate, can make a letter void.
        let may_be_void = self.topic.partitions.len() > 1;
        let is_left_out = |number: &usize| {
            self.listed.discarded.contains(number)
                || may_be_void && !self.listed.waiting.contains(number)
        };
        for partition in 0..self.topic.partitions.len() as i32 {
            let mut seen = BTreeSet::new();
            let got = (written.iter().filter(|it| it.0 == partition).map(|it| it.1))
                .filter(|number| seen.insert(*number) || !may_repeat);
            let got: Vec<_> = got.collect();
            let sent = (self.first_event..self.database.events.len())
                .filter(|number| self.connector.partitions[*number] == partition)
                .filter(|it| present.contains(it) || !is_left_out(it))
                .filter(|it| self.setup.is_strict || self.database.events[*it].op != Op::Garbage);
            let sent: Vec<_> = sent.collect();
            ensure!(
                sent.starts_with(&got),
                "a partition is no prefix of what was sent: {partition} has {got:?} of {sent:?}"
            );
        }
        Ok(())
    }
}
