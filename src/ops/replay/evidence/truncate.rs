//! Truncates. One has no key and lands on one partition, so on the others it ranks by the place in
//! the database's log that Debezium gives as `source`.

use std::cmp::Ordering;

use serde_json::Value;

use crate::format::replayed_copy::Rank;

/// Where an event stands in the database's log.
#[derive(Clone, Debug, PartialEq)]
pub struct SourcePosition {
    /// PostgreSQL's. A truncate locks its table, so this orders it with every change there.
    lsn: Option<i64>,
    /// MySQL's and MariaDB's file and place in it.
    binlog: Option<(String, i64)>,
    time_us: Option<i64>,
}

impl SourcePosition {
    /// `None` for anything but a Debezium envelope.
    pub fn of(event: &Value) -> Option<Self> {
        event.get("op")?;
        let source = event.get("source")?;
        // Protobuf's JSON form has 64-bit numbers as strings.
        let number = |name| {
            let value = source.get(name)?;
            value.as_i64().or_else(|| value.as_str()?.parse().ok())
        };
        let file = source.get("file").and_then(Value::as_str);
        Some(Self {
            lsn: number("lsn"),
            binlog: file.map(str::to_owned).zip(number("pos")),
            time_us: number("ts_us").or_else(|| number("ts_ms")?.checked_mul(1000)),
        })
    }

    pub fn of_truncate(event: &Value) -> Option<Self> {
        Self::of(event).filter(|_| event["op"] == "t")
    }

    /// False when the two cannot be told apart, since an event is better repeated than dropped.
    pub fn is_before(&self, other: &Self) -> bool {
        fn compare<T: Ord>(ours: &Option<T>, theirs: &Option<T>) -> Option<Ordering> {
            Some(ours.as_ref()?.cmp(theirs.as_ref()?))
        }
        let order = compare(&self.lsn, &other.lsn)
            .or_else(|| compare(&self.binlog, &other.binlog))
            .or_else(|| compare(&self.time_us, &other.time_us));
        order == Some(Ordering::Less)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Truncate {
    pub partition: i32,
    pub rank: Rank,
    pub source: SourcePosition,
    pub timestamp: i64,
}

impl Truncate {
    /// Whether it wipes out an event. `source` is needed only on another partition.
    pub fn outranks(&self, partition: i32, rank: Rank, source: Option<&SourcePosition>) -> bool {
        match partition == self.partition {
            true => rank < self.rank,
            false => source.is_some_and(|source| source.is_before(&self.source)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn source(source: Value) -> SourcePosition {
        SourcePosition::of(&json!({"op": "u", "source": source})).unwrap()
    }

    #[test]
    fn the_logs_own_position_counts_before_the_clock() {
        for (early, late) in [
            (
                json!({"lsn": 9, "ts_ms": 2}),
                json!({"lsn": 10, "ts_ms": 1}),
            ),
            (json!({"lsn": "9"}), json!({"lsn": "10"})),
            (
                json!({"lsn": null, "ts_ms": 1}),
                json!({"lsn": 1, "ts_us": 1001}),
            ),
            (
                json!({"file": "bin.000001", "pos": 900, "ts_ms": 2}),
                json!({"file": "bin.000002", "pos": 4, "ts_ms": 1}),
            ),
        ] {
            let (early, late) = (source(early), source(late));
            assert!(
                early.is_before(&late) && !late.is_before(&early),
                "{early:?}"
            );
        }
    }

    #[test]
    fn an_event_that_cannot_be_placed_is_not_outranked() {
        let truncate = Truncate {
            partition: 0,
            rank: Rank::of_record(5),
            source: source(json!({"lsn": 10})),
            timestamp: 0,
        };
        let early = Rank::of_letter(5, 0);
        assert!(truncate.outranks(0, early, None));
        assert!(truncate.outranks(1, early, Some(&source(json!({"lsn": 9})))));
        assert!(!truncate.outranks(1, early, Some(&source(json!({"ts_ms": 1})))));
        assert!(!truncate.outranks(1, early, None));
    }
}
