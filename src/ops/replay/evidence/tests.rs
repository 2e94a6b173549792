//! Letters against the decoded events of a topic with three partitions.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Objection::{KeyChanged, Moved, Outranked, Overtaken, Unordered};
use super::*;
use crate::cdc::Source;
use crate::format::replayed_copy::Rank;
use crate::gate::{self, KeyForm};
use crate::policy::Framing;
use crate::schema::{KeyIdentity, Schema};
use crate::wire::HeaderList;

/// An event that happened at `at` by its position and by both clocks, until one of them is changed.
#[derive(Clone)]
struct Change {
    key: Option<&'static str>,
    value: Option<Value>,
    timestamp: i64,
}

fn event(op: &str, table: &str, key: Option<&'static str>, at: i64) -> Change {
    let source = json!({"table": table, "server_id": 1, "file": "b.1", "pos": at, "ts_ms": at});
    Change {
        key,
        value: Some(json!({"op": op, "source": source})),
        timestamp: at,
    }
}

fn update(table: &str, key: &'static str, at: i64) -> Change {
    event("u", table, Some(key), at)
}

fn keyless(table: &str, at: i64) -> Change {
    event("c", table, None, at)
}

fn truncate(table: &str, at: i64) -> Change {
    event("t", table, None, at)
}

fn tombstone(key: Option<&'static str>, timestamp: i64) -> Change {
    Change {
        key,
        value: None,
        timestamp,
    }
}

/// Two spellings of one key, and a key with other fields.
const ONE: &str = r#"{"id":1}"#;
const ONE_AGAIN: &str = r#"{"id":1.0}"#;
const TWO: &str = r#"{"id":2}"#;
const WIDER: &str = r#"{"id":1,"shop":4}"#;

impl Change {
    fn with(mut self, name: &str, value: i64) -> Self {
        self.value.as_mut().unwrap()["source"][name] = value.into();
        self
    }

    fn after_failover(self) -> Self {
        self.with("server_id", 2).with("pos", 0)
    }

    fn flattened(mut self) -> Self {
        self.value = Some(json!({"id": 1}));
        self
    }

    fn at(&self, partition: i32, rank: Rank) -> Placed {
        let key = self.key.map(|text| {
            let (headers, bytes) = (HeaderList::default(), text.as_bytes());
            let record = gate::Event {
                key: Some(bytes),
                value: None,
                headers: headers.view(),
            };
            let identity = KeyIdentity::of(&Schema::any_json().decode(bytes).unwrap());
            Key {
                bytes: KeyBytes {
                    hash: key_hash(Some(bytes)),
                    form: KeyForm::of(&record, Framing::Confluent).unwrap(),
                },
                values: key_hash(Some(&identity.hash)),
                fields: Events::default().fields_of(identity),
            }
        });
        let event = Arc::new(Event {
            key,
            has_value: self.value.is_some(),
            source: self.value.as_ref().and_then(Source::of),
            timestamp: self.timestamp,
        });
        Placed {
            partition,
            rank,
            event,
        }
    }

    fn record(&self, partition: i32, offset: i64) -> Placed {
        self.at(partition, Rank::of_record(offset))
    }

    /// On partition 0, at position 10 and offset 100 of the dead-letter topic.
    fn meets(&self, records: &[Placed]) -> Option<Objection> {
        self.meets_copies_by(Writer::EarlierReplay, records)
    }

    fn meets_copies_by(&self, replay: Writer, records: &[Placed]) -> Option<Objection> {
        let (mut events, letter) = (Events::new(3), self.at(0, Rank::of_letter(10, 100)));
        events.expect(&letter.event);
        for record in records {
            let writer = (record.rank.letter()).map_or(Writer::Producer, |_| replay);
            events.note(record.clone(), writer);
        }
        events.objection(&letter, |_| true)
    }
}

#[test]
fn a_truncate_outranks_only_letters_of_its_table_that_provably_came_before_it() {
    let letter = update("a", ONE, 50);
    for (partition, offset, truncate, expected) in [
        (0, 10, truncate("a", 60), Some(Outranked)),
        (0, 10, truncate("a", 60).after_failover(), Some(Outranked)),
        (0, 9, truncate("a", 40), None),
        (0, 10, truncate("b", 60), None),
        (1, 0, truncate("a", 60), Some(Outranked)),
        (1, 99, truncate("a", 40), None),
        (1, 0, truncate("b", 60), None),
        (1, 0, truncate("a", 60).after_failover(), Some(Unordered)),
        (
            1,
            0,
            truncate("a", 60).after_failover().with("ts_ms", 1),
            Some(Unordered),
        ),
    ] {
        let found = letter.meets(&[truncate.record(partition, offset)]);
        assert_eq!(found, expected, "{partition} {:?}", truncate.value);
    }
    let earlier = [truncate("a", 40).record(1, 0)];
    assert_eq!(letter.clone().after_failover().meets(&earlier), None);
    let later = [truncate("a", 60).record(0, 10)];
    assert_eq!(letter.flattened().meets(&later), Some(Unordered));
    assert_eq!(tombstone(Some(ONE), 50).meets(&later), None);
}

#[test]
fn a_letter_waits_if_another_partition_may_have_a_newer_record_of_its_row() {
    let letter = update("a", ONE, 50);
    for (record, expected) in [
        (update("a", ONE, 60), Some(Moved)),
        (update("a", ONE_AGAIN, 60), Some(Moved)),
        (
            update("a", ONE_AGAIN, 60).after_failover().with("ts_ms", 1),
            Some(Moved),
        ),
        (update("a", ONE_AGAIN, 60).flattened(), Some(Moved)),
        (tombstone(Some(ONE_AGAIN), 60), Some(Moved)),
        (update("b", ONE, 60), Some(Moved)),
        (update("b", ONE_AGAIN, 60), None),
        (update("a", ONE_AGAIN, 40), None),
        (update("a", TWO, 60), None),
    ] {
        assert_eq!(
            letter.meets(&[record.record(1, 0)]),
            expected,
            "{:?}",
            record.value
        );
    }
    // On its own partition, the newer record is written again.
    assert_eq!(
        letter.meets(&[update("a", ONE_AGAIN, 60).record(0, 10)]),
        None
    );
}

#[test]
fn a_letter_waits_if_an_earlier_turn_has_written_a_newer_one_with_another_kind_of_key() {
    let letter = update("a", ONE, 1).at(0, Rank::of_letter(0, 0));
    let mut events = Events::new(2);
    events.expect(&letter.event);
    let newer = update("a", WIDER, 2).at(1, Rank::of_letter(0, 1));
    events.note(newer, Writer::ThisTurn);
    events.end_turn();
    assert_eq!(events.objection(&letter, |_| true), Some(KeyChanged));
}

#[test]
fn the_clocks_of_two_servers_settle_nothing_alone() {
    // Sent in the same millisecond, from a server whose clock is behind.
    let later = |it: Change| it.after_failover().with("ts_ms", 1);
    let letter = update("a", ONE, 50);
    for (record, expected) in [
        (truncate("a", 50), Unordered),
        (update("a", ONE, 50), Moved),
        (update("a", WIDER, 50), KeyChanged),
    ] {
        assert_eq!(letter.meets(&[later(record).record(1, 0)]), Some(expected));
    }
    let own_copy = [later(update("a", WIDER, 50)).at(1, Rank::of_letter(0, 101))];
    let found = letter.meets_copies_by(Writer::ThisTurn, &own_copy);
    assert_eq!(found, Some(KeyChanged));

    let held = later(truncate("a", 50)).at(0, Rank::of_letter(10, 0));
    let (_, is_guess) = AfterTruncate::new(held).takes(&letter.record(1, 0));
    assert!(is_guess);
}

#[test]
fn another_tables_record_neither_hides_a_newer_one_nor_passes_for_one() {
    let (letter, other) = (
        update("a", ONE, 50),
        update("b", ONE_AGAIN, 70).record(1, 1),
    );
    let newer = update("a", ONE_AGAIN, 60).record(1, 0);
    assert_eq!(letter.meets(&[newer, other.clone()]), Some(Moved));
    let its_tombstone = tombstone(Some(ONE_AGAIN), 71).record(1, 2);
    assert_eq!(letter.meets(&[other, its_tombstone]), None);
}

#[test]
fn a_letter_waits_if_newer_records_of_its_table_have_another_kind_of_key() {
    let letter = update("a", ONE, 50);
    for (partition, offset, record, expected) in [
        (0, 10, update("a", WIDER, 60), Some(KeyChanged)),
        (1, 0, update("a", WIDER, 60), Some(KeyChanged)),
        (0, 10, update("a", r#"{"id":"1"}"#, 60), Some(KeyChanged)),
        (0, 10, keyless("a", 60), Some(KeyChanged)),
        (0, 10, tombstone(Some(WIDER), 60), Some(KeyChanged)),
        (0, 9, update("a", WIDER, 40), None),
        (1, 99, update("a", WIDER, 40), None),
        (0, 10, update("b", WIDER, 60), None),
    ] {
        let found = letter.meets(&[record.record(partition, offset)]);
        assert_eq!(found, expected, "{partition} {:?}", record.key);
    }
}

#[test]
fn a_letter_with_no_key_waits_once_a_record_of_its_table_has_overtaken_it() {
    let copy = Rank::of_letter;
    for (record, expected) in [
        (keyless("a", 60).record(0, 10), Some(Overtaken)),
        (keyless("a", 60).record(1, 0), Some(Overtaken)),
        (update("a", ONE, 60).record(0, 10), Some(Overtaken)),
        (keyless("a", 60).at(0, copy(10, 101)), Some(Overtaken)),
        (keyless("a", 60).at(1, copy(0, 101)), Some(Overtaken)),
        (keyless("a", 40).record(0, 9), None),
        (keyless("a", 40).record(1, 99), None),
        (keyless("b", 60).record(0, 10), None),
        (tombstone(None, 60).record(0, 10), None),
        (keyless("a", 40).at(0, copy(10, 99)), None),
        // It reached headgate first, so it would have been written first.
        (keyless("a", 60).at(1, copy(0, 99)), None),
    ] {
        assert_eq!(
            keyless("a", 50).meets(std::slice::from_ref(&record)),
            expected,
            "{record:?}"
        );
    }
}

#[test]
fn a_held_truncate_takes_the_later_records_of_its_table_and_says_when_it_guesses() {
    let now = 2 * SKEW_MS;
    let mut after = AfterTruncate::new(truncate("a", now).at(0, Rank::of_letter(10, 0)));
    for (record, expected) in [
        (update("a", TWO, now - 1), (false, false)),
        (update("a", TWO, now - 1).after_failover(), (false, true)),
        (update("a", TWO, 1).after_failover(), (false, false)),
        (update("b", ONE, now + 1), (false, false)),
        (keyless("b", now + 1), (false, false)),
        (update("a", ONE, now + 2), (true, false)),
        (tombstone(Some(ONE), now + 3), (true, false)),
        (update("b", ONE, now + 4), (true, false)),
        (tombstone(Some(TWO), now + 5), (false, false)),
        (keyless("a", now + 6).after_failover(), (true, false)),
        (
            keyless("a", now + 7).after_failover().with("ts_ms", 1),
            (true, true),
        ),
    ] {
        assert_eq!(
            after.takes(&record.record(1, 0)),
            expected,
            "{:?}",
            record.value
        );
    }
}

#[test]
fn a_record_is_not_written_again_on_top_of_a_newer_one_that_its_copy_would_not_bring_along() {
    for (record, newer, partitions, after_letter, after_truncate) in [
        (
            update("a", ONE, 1),
            update("a", ONE, 2).record(0, 1),
            3,
            None,
            None,
        ),
        (
            update("a", ONE, 1),
            update("a", ONE_AGAIN, 2).record(1, 0),
            3,
            Some(Moved),
            Some(Moved),
        ),
        (
            update("a", ONE, 1),
            update("a", WIDER, 2).record(1, 0),
            3,
            Some(KeyChanged),
            Some(KeyChanged),
        ),
        (
            update("a", ONE, 1),
            update("a", WIDER, 2).record(0, 1),
            1,
            Some(KeyChanged),
            None,
        ),
        (
            update("a", ONE, 1),
            truncate("a", 2).record(1, 0),
            3,
            Some(Outranked),
            Some(Outranked),
        ),
        (
            keyless("a", 1),
            keyless("a", 2).record(0, 1),
            3,
            Some(Overtaken),
            None,
        ),
    ] {
        let (mut events, record) = (Events::new(partitions), record.record(0, 0));
        events.note(record.clone(), Writer::Producer);
        events.note(newer, Writer::Producer);
        assert_eq!(events.objection_to_copy(&record, false), after_letter);
        assert_eq!(events.objection_to_copy(&record, true), after_truncate);
    }
}

#[test]
fn letters_are_cut_where_the_order_between_partitions_matters_however_they_were_stored() {
    let cut = |stored: &[(i32, Change)]| {
        let letters = (0..).zip(stored);
        let letters: Vec<_> = letters
            .map(|(at, (partition, it))| it.at(*partition, Rank::of_letter(0, at)))
            .collect();
        stretches(&letters, &Events::new(3))
    };
    let around_a_truncate = [
        (0, truncate("a", 2)),
        (1, update("a", ONE, 1)),
        (1, update("a", ONE, 3)),
    ];
    assert_eq!(cut(&around_a_truncate), [1, 0, 2]);
    let moving = [
        (1, update("a", ONE_AGAIN, 3)),
        (1, update("a", ONE_AGAIN, 4)),
        (0, update("a", ONE, 1)),
        (0, update("a", TWO, 2)),
    ];
    assert_eq!(cut(&moving), [1, 1, 0, 0]);
    assert_eq!(
        cut(&[(1, update("a", WIDER, 2)), (0, update("a", ONE, 1))]),
        [1, 0]
    );
    let there_and_back = [
        (0, update("a", ONE, 1)),
        (0, update("a", ONE, 3)),
        (1, update("a", WIDER, 2)),
    ];
    assert_eq!(cut(&there_and_back), [0, 2, 1]);
    // Sent in one millisecond, so only the delete has anything to be ordered by.
    let deleted_and_made_again = [
        (1, update("a", WIDER, 5).with("pos", 6)),
        (0, event("d", "a", Some(ONE), 5)),
        (0, tombstone(Some(ONE), 5)),
    ];
    assert_eq!(cut(&deleted_and_made_again), [1, 0, 0]);
    let of_no_table = [ONE, WIDER, ONE, WIDER].map(|key| (0, update("a", key, 1).flattened()));
    assert_eq!(cut(&of_no_table), [0, 1, 1, 1]);
    let two_tables = [
        (0, update("a", ONE, 1)),
        (1, update("b", ONE_AGAIN, 2)),
        (0, update("a", ONE, 3)),
    ];
    assert_eq!(cut(&two_tables), [0, 0, 0]);
}

#[test]
fn nothing_is_decoded_while_keys_have_one_form_and_one_partition_each() {
    let bytes = |key| {
        update("a", key, 0)
            .record(0, 0)
            .event
            .key
            .as_ref()
            .map(|it| it.bytes)
    };
    for (partition, key, will_do) in [
        (0, bytes(ONE), true),
        (1, bytes(TWO), true),
        (1, bytes(ONE), false),
        (0, bytes(ONE_AGAIN), false),
        (0, None, false),
    ] {
        let mut history = History::new(Uuid::nil(), 3);
        assert!(history.note_bytes(0, bytes(ONE), true));
        assert_eq!(history.note_bytes(partition, key, false), will_do);
    }
}
