//! What a comparison found. Its serialised form is released: fields may be added, and nothing else
//! may change.

use serde::Serialize;
use serde_json::Value;

use crate::format::state::verification::{Verification, VerifyOutcome};

#[derive(Debug, Serialize)]
pub struct Report {
    pub topic: String,
    pub outcome: VerifyOutcome,
    pub tables: Vec<String>,
    pub is_key_range: bool,
    pub started_ms: i64,
    pub finished_ms: i64,
    pub in_table: Total,
    pub in_topic: Total,
    /// Null unless a replica was compared.
    pub in_replica: Option<Total>,
    /// Between the table and the topic.
    #[serde(flatten)]
    pub counts: Counts,
    /// Between the topic and the replica.
    pub replica_counts: Option<Counts>,
    /// Rows that kept changing. They are in no count and no checksum.
    pub unsettled: u64,
    pub unsettled_keys: Vec<Value>,
    /// As many as were asked for.
    pub differences: Vec<Difference>,
    pub not_compared: Vec<Remark>,
    pub excluded: Vec<Remark>,
    pub notes: Vec<Remark>,
    pub repair: Option<Repaired>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Total {
    pub rows: u64,
    #[serde(serialize_with = "as_hex")]
    pub checksum: u64,
}

fn as_hex<S: serde::Serializer>(checksum: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format!("{checksum:016x}"))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
}

impl Counts {
    pub fn sum(self) -> u64 {
        self.missing + self.extra + self.different
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hop {
    TableToTopic,
    TopicToReplica,
}

/// What is wrong at the end of a hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Missing,
    Extra,
    Different,
    /// The topic does not tell the value, which is no proof of a difference.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    WaitingLetter {
        letter: String,
        rule: String,
        change: Option<String>,
    },
    DiscardedLetter {
        letter: String,
    },
    SkippedTruncate,
    ExpiredStart,
    DefaultForNull,
    ColumnAdded,
    KeyChanged,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub hop: Hop,
    pub kind: Kind,
    pub table: String,
    /// Null in a table that has no key.
    pub key: Value,
    /// How many such rows are missing or extra. Only a table with no key can have several.
    pub rows: u64,
    pub columns: Vec<String>,
    /// Of the key's last event.
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub cause: Option<Cause>,
    /// Whether the replica has it too, for a difference that arose before the topic.
    pub is_in_replica: Option<bool>,
    /// Only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Values>,
}

/// Each is null where there is no such row.
#[derive(Debug, Default, Serialize)]
pub struct Values {
    pub table: Value,
    pub topic: Value,
    pub replica: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remark {
    pub table: Option<String>,
    pub column: Option<String>,
    pub reason: String,
}

impl Remark {
    pub fn of_topic(reason: impl Into<String>) -> Self {
        Self {
            table: None,
            column: None,
            reason: reason.into(),
        }
    }

    pub fn of_table(table: &impl ToString, reason: impl Into<String>) -> Self {
        Self {
            table: Some(table.to_string()),
            ..Self::of_topic(reason)
        }
    }

    pub fn of_column(table: &impl ToString, column: &str, reason: impl Into<String>) -> Self {
        Self {
            column: Some(column.to_owned()),
            ..Self::of_table(table, reason)
        }
    }
}

/// What a repair did, or would do.
#[derive(Debug, Default, Serialize)]
pub struct Repaired {
    pub is_dry_run: bool,
    /// What the comparison before it had found.
    pub found: Counts,
    pub deleted: u64,
    /// Keys of which Debezium was asked for a snapshot.
    pub snapshotted: u64,
    /// Tables of which it was asked for all rows.
    pub whole_tables: Vec<String>,
    pub signals: Vec<Value>,
    /// What it did not mend, and why.
    pub left: Vec<Left>,
    pub warning: Option<&'static str>,
    /// Extra rows that had a newer event before their deletes were committed.
    #[serde(skip)]
    pub(super) overtaken: u64,
}

#[derive(Debug, Serialize)]
pub struct Left {
    pub keys: u64,
    pub reason: String,
}

impl Repaired {
    pub(super) fn leave(&mut self, keys: u64, reason: &str) {
        match self.left.iter_mut().find(|it| it.reason == reason) {
            Some(known) => known.keys += keys,
            None => self.left.push(Left {
                keys,
                reason: reason.to_owned(),
            }),
        }
    }
}

impl Report {
    pub(super) fn new(topic: &str, is_key_range: bool, now_ms: i64) -> Self {
        Self {
            topic: topic.to_owned(),
            outcome: VerifyOutcome::Incomplete,
            tables: Vec::new(),
            is_key_range,
            started_ms: now_ms,
            finished_ms: now_ms,
            in_table: Total::default(),
            in_topic: Total::default(),
            in_replica: None,
            counts: Counts::default(),
            replica_counts: None,
            unsettled: 0,
            unsettled_keys: Vec::new(),
            differences: Vec::new(),
            not_compared: Vec::new(),
            excluded: Vec::new(),
            notes: Vec::new(),
            repair: None,
        }
    }

    pub(super) fn conclude(&mut self, now_ms: i64) {
        self.finished_ms = now_ms;
        self.outcome = match self.counts.sum() + self.replica_counts.map_or(0, Counts::sum) {
            1.. => VerifyOutcome::Different,
            0 if self.not_compared.is_empty() => VerifyOutcome::Equal,
            0 => VerifyOutcome::Incomplete,
        };
    }

    pub(super) fn verification(&self) -> Verification {
        let excluded_columns = self.excluded.iter().filter(|it| it.column.is_some());
        Verification {
            topic: self.topic.clone(),
            tables: self.tables.clone(),
            outcome: self.outcome,
            started_ms: self.started_ms,
            finished_ms: self.finished_ms,
            table_rows: self.in_table.rows,
            topic_rows: self.in_topic.rows,
            missing: self.counts.missing,
            extra: self.counts.extra,
            different: self.counts.different,
            unsettled: self.unsettled,
            not_compared: self.not_compared.len() as u64,
            excluded_columns: excluded_columns.count() as u64,
            replica_differences: self.replica_counts.map(Counts::sum),
            is_key_range: self.is_key_range,
        }
    }
}
