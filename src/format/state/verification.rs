//! The result of comparing one topic with its tables. It holds counts, and no key or value of a row.
//!
//! A topic has one fixed key for each outcome of a whole run, and one for each outcome of a key
//! range. So compaction keeps at most six records of it, a failed run cannot replace the last equal
//! one, and a writer need not read before it writes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum VerifyOutcome {
    Equal,
    Different,
    /// No difference was found, but something could not be compared.
    Incomplete,
}

impl VerifyOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Equal => "equal",
            Self::Different => "different",
            Self::Incomplete => "incomplete",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    pub topic: String,
    pub tables: Vec<String>,
    pub outcome: VerifyOutcome,
    pub started_ms: i64,
    pub finished_ms: i64,
    pub table_rows: u64,
    pub topic_rows: u64,
    /// Rows that the tables have and the topic lacks.
    pub missing: u64,
    /// Rows that the topic has and the tables lack.
    pub extra: u64,
    pub different: u64,
    /// Rows that kept changing while they were compared.
    pub unsettled: u64,
    /// Tables, columns and ranges that could not be compared.
    pub not_compared: u64,
    pub excluded_columns: u64,
    /// `None` unless a replica was compared too.
    pub replica_differences: Option<u64>,
    pub is_key_range: bool,
}

impl Kind for Verification {
    const KIND: &'static str = "verification";
    const IS_OPTIONAL: bool = true;
}

impl Verification {
    pub fn key(&self) -> Vec<u8> {
        let scope = if self.is_key_range { "range" } else { "whole" };
        let (kind, topic, outcome) = (Self::KIND, &self.topic, self.outcome.name());
        format!("{kind}/{topic}/{scope}-{outcome}").into_bytes()
    }

    pub fn topic_in_key(key: &[u8]) -> Option<&str> {
        str::from_utf8(key).ok()?.split('/').nth(1)
    }

    /// Rows that differ in any way, at either hop.
    pub fn differences(&self) -> u64 {
        let replica = self.replica_differences.unwrap_or(0);
        let counts = [self.missing, self.extra, self.different, replica];
        counts.into_iter().fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::format::state::check_optional;

    const STORED: &str = r#"{"version":1,"optional":true,"topic":"t","tables":["public.orders"],"outcome":"different","started_ms":1000,"finished_ms":2000,"table_rows":10,"topic_rows":11,"missing":1,"extra":2,"different":3,"unsettled":4,"not_compared":5,"excluded_columns":6,"replica_differences":null,"is_key_range":false}"#;

    /// A whole run on the topic `t`.
    pub fn run(outcome: VerifyOutcome, finished_ms: i64) -> Verification {
        Verification {
            outcome,
            finished_ms,
            ..Verification::decode(STORED.as_bytes()).unwrap()
        }
    }

    #[test]
    fn the_stored_format_does_not_change() {
        let record = Verification::decode(STORED.as_bytes()).unwrap();
        assert_eq!(record.encode().value, STORED.as_bytes());
        assert_eq!(record.key(), b"verification/t/whole-different");
        assert!(check_optional(Verification::KIND, STORED.as_bytes()).is_ok());
    }
}
