//! The decoded events of a topic that speak against its letters: truncates, and the latest record
//! of each row and of each table on each partition.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::Objection;
use super::event::{Event, KeyFields, KeyHash, Order, Placed};
use super::truncate::{Wiped, wipes};
use crate::cdc::SourceTable;
use crate::format::replayed_copy::Rank;
use crate::gate::KeyForm;
use crate::schema::KeyIdentity;

/// Some 100 MB.
const MAX_ROWS: usize = 300_000;

/// Who wrote a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Writer {
    Producer,
    EarlierReplay,
    /// This job, before it had the letters that it has now.
    EarlierTurn,
    ThisTurn,
}

/// The records among which only the latest is kept.
#[derive(PartialEq, Eq, Hash)]
struct Group {
    partition: i32,
    table: Option<SourceTable>,
    /// What tells the table of a tombstone.
    form: Option<KeyForm>,
    has_value: bool,
    writer: Writer,
}

#[derive(Default)]
pub struct Events {
    has_several_partitions: bool,
    /// Whether any letter was refused at a lower partition count than today's, or none says.
    pub may_have_gained_partitions: bool,
    truncates: BTreeMap<(i32, Rank), Placed>,
    /// By the typed key: the latest for each partition, spelling of the key and table.
    rows: HashMap<KeyHash, Vec<Placed>>,
    /// By the fields of their keys.
    tables: HashMap<Option<KeyFields>, HashMap<Group, Placed>>,
    /// The tables whose keys have been seen in each form.
    tables_of_form: HashMap<KeyForm, HashSet<SourceTable>>,
    fields: HashSet<KeyFields>,
    /// How many records of others have been noted.
    pub noted: u64,
}

impl Events {
    pub fn new(partitions: usize) -> Self {
        Self {
            has_several_partitions: partitions > 1,
            ..Self::default()
        }
    }

    /// The fields of a key, shared with all keys that have the same.
    pub fn fields_of(&mut self, mut key: KeyIdentity) -> KeyFields {
        key.hash = Default::default();
        self.fields.get(&key).cloned().unwrap_or_else(|| {
            let fields = Arc::new(key);
            self.fields.insert(fields.clone());
            fields
        })
    }

    pub fn truncates(&self) -> usize {
        self.truncates.len()
    }

    /// The share of the limit on rows that is used. From 1 on, only expected rows are noted.
    pub fn fullness(&self) -> f64 {
        self.rows.len() as f64 / MAX_ROWS as f64
    }

    /// Makes sure that the records of a letter's row are noted, however many rows there are.
    pub fn expect(&mut self, letter: &Event) {
        self.note_form(letter);
        if let Some(key) = letter.key.as_ref().filter(|_| self.has_several_partitions) {
            self.rows.entry(key.values).or_default();
        }
    }

    fn note_form(&mut self, event: &Event) {
        if let Some((key, table)) = event.key.as_ref().zip(event.table()) {
            let tables = self.tables_of_form.entry(key.bytes.form).or_default();
            tables.insert(table);
        }
    }

    /// Notes a committed record. Doing so twice does no harm.
    pub fn note(&mut self, record: Placed, writer: Writer) {
        let event = record.event.clone();
        if event.is_blank() {
            return;
        }
        self.noted += u64::from(writer != Writer::ThisTurn);
        if event.is_truncate() {
            self.truncates
                .insert((record.partition, record.rank), record);
            return;
        }
        self.note_form(&event);
        let key = event.key.as_ref();
        if let Some(key) = key.filter(|_| self.has_several_partitions)
            && (self.rows.len() < MAX_ROWS || self.rows.contains_key(&key.values))
        {
            let row = self.rows.entry(key.values).or_default();
            match row.iter_mut().find(|it| it.is_same_row_here(&record)) {
                Some(latest) => keep_latest(latest, &record),
                None => {
                    row.reserve_exact(1);
                    row.push(record.clone());
                }
            }
        }
        let group = Group {
            partition: record.partition,
            table: event.table(),
            form: key.map(|key| key.bytes.form),
            has_value: event.has_value,
            writer,
        };
        let groups = self.tables.entry(key.map(|key| key.fields.clone()));
        note_latest(groups.or_default(), group, record);
    }

    /// The next turn's letters were not ordered with those that this one has written.
    pub fn end_turn(&mut self) {
        for groups in self.tables.values_mut() {
            let own = groups.extract_if(|group, _| group.writer == Writer::ThisTurn);
            for (mut group, record) in Vec::from_iter(own) {
                group.writer = Writer::EarlierTurn;
                note_latest(groups, group, record);
            }
        }
    }

    fn wiped(&self, record: &Placed) -> Wiped {
        let answers = self.truncates.values().map(|it| wipes(it, record));
        answers.max().unwrap_or(Wiped::No)
    }

    /// Whether a partition may hold a record that a held truncate would remove wrongly.
    pub fn may_have_one_after(&self, truncate: &Placed, partition: i32) -> bool {
        let mut latest = self.tables.values().flat_map(HashMap::values);
        latest.any(|it| {
            it.partition == partition
                && it.event.has_value
                && self.may_share_table(&it.event, &truncate.event)
                && it.event.order(&truncate.event) != Order::Before
        })
    }

    /// `shares_dead_letters` tells whether another partition's letters are stored in one sequence
    /// with this letter's.
    pub fn objection(
        &self,
        letter: &Placed,
        shares_dead_letters: impl Fn(i32) -> bool,
    ) -> Option<Objection> {
        match self.wiped(letter) {
            Wiped::Yes => return Some(Objection::Outranked),
            Wiped::Unknown => return Some(Objection::Unordered),
            Wiped::No if letter.event.is_blank() || letter.event.is_truncate() => return None,
            Wiped::No => {}
        }
        if self.has_moved(letter) {
            return Some(Objection::Moved);
        }
        // Keys with other fields, or none, do not tell which of the newer records are of this row.
        let key = letter.event.key.as_ref();
        let tells_rows_apart = |fields: &Option<KeyFields>| {
            (key.zip(fields.as_ref())).is_some_and(|(key, it)| key.fields.is_comparable_with(it))
        };
        let others = (self.tables.iter()).filter(|(fields, _)| !tells_rows_apart(fields));
        let mut others = others.flat_map(|(_, groups)| groups);
        let is_overtaken = others.any(|(group, record)| {
            self.may_share_table(&letter.event, &record.event)
                && overtakes(record, group.writer, letter, &shares_dead_letters)
        });
        is_overtaken.then_some(match key {
            Some(_) => Objection::KeyChanged,
            None => Objection::Overtaken,
        })
    }

    /// What speaks against writing a record again, after a letter or after a held truncate.
    pub fn objection_to_copy(&self, record: &Placed, is_after_truncate: bool) -> Option<Objection> {
        // After a truncate, all later records of the table are written again, in each partition's order.
        self.objection(record, |_| true)
            .filter(|objection| match objection {
                Objection::Overtaken => !is_after_truncate,
                Objection::KeyChanged => !is_after_truncate || self.has_several_partitions,
                _ => true,
            })
    }

    /// Whether another partition may have a newer record of a letter's row.
    fn has_moved(&self, letter: &Placed) -> bool {
        let row = (letter.event.key.as_ref()).and_then(|key| self.rows.get(&key.values));
        row.into_iter().flatten().any(|record| {
            let order = || record.event.order(&letter.event);
            self.is_same_row_elsewhere(letter, record)
                && !matches!(order(), Order::Before | Order::SeemsBefore)
        })
    }

    /// For two events whose keys have equal values. Equal bytes are one row to a consumer that
    /// folds by them, whatever their tables.
    pub fn is_same_row_elsewhere(&self, one: &Placed, other: &Placed) -> bool {
        let bytes = |it: &Placed| it.event.key.as_ref().map(|key| key.bytes.hash);
        one.partition != other.partition
            && match bytes(one) == bytes(other) {
                true => !self.may_spread_keys(),
                false => self.may_share_table(&one.event, &other.event),
            }
    }

    /// Whether equal keys can lie on two partitions only because their producer chose so, and are
    /// no table's rows. They then had no order between them without headgate either.
    fn may_spread_keys(&self) -> bool {
        !self.may_have_gained_partitions && self.tables_of_form.is_empty()
    }

    fn may_share_table(&self, one: &Event, other: &Event) -> bool {
        // A tombstone belongs to one of the tables that write their keys as it does.
        let of_tombstone = |event: &Event| {
            let key = event.key.as_ref().filter(|_| !event.has_value)?;
            self.tables_of_form.get(&key.bytes.form)
        };
        match (one.table(), other.table()) {
            (Some(ours), Some(theirs)) => ours == theirs,
            (Some(table), None) => of_tombstone(other).is_none_or(|all| all.contains(&table)),
            (None, Some(table)) => of_tombstone(one).is_none_or(|all| all.contains(&table)),
            (None, None) => (of_tombstone(one).zip(of_tombstone(other)))
                .is_none_or(|(ours, theirs)| !ours.is_disjoint(theirs)),
        }
    }
}

fn note_latest(groups: &mut HashMap<Group, Placed>, group: Group, record: Placed) {
    (groups.entry(group))
        .and_modify(|latest| keep_latest(latest, &record))
        .or_insert(record);
}

fn keep_latest(latest: &mut Placed, record: &Placed) {
    if record.rank > latest.rank {
        latest.clone_from(record);
    }
}

/// Whether a record is in the topic ahead of a letter that it would have followed.
fn overtakes(
    record: &Placed,
    writer: Writer,
    letter: &Placed,
    shares_dead_letters: impl Fn(i32) -> bool,
) -> bool {
    if record.partition == letter.partition {
        return record.rank > letter.rank;
    }
    let order = record.event.order(&letter.event);
    let has_key = record.event.key.is_some() || letter.event.key.is_some();
    // Kafka keeps no order between partitions, so a letter that came first may also go first.
    let may_have_come_later = match writer {
        Writer::Producer => true,
        Writer::EarlierReplay if shares_dead_letters(record.partition) => {
            record.rank.letter() > letter.rank.letter()
        }
        Writer::EarlierReplay | Writer::EarlierTurn => has_key,
        // A turn writes in the order of the source, where it can tell that order.
        Writer::ThisTurn => has_key && order == Order::InDoubt,
    };
    may_have_come_later && matches!(order, Order::After | Order::SeemsAfter | Order::InDoubt)
}
