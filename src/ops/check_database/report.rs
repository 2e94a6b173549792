//! What `check database` found. The serialised names are published.

use serde::Serialize;

use crate::policy::Side;

/// Sorted with the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Held,
    NotChecked,
    Flows,
    /// A table with no baseline, whose first event will start one.
    New,
    /// A baseline with no table, so the table was dropped or renamed.
    Gone,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// As the checked database names it. Null for a topic that no table was found for.
    pub table: Option<String>,
    /// Null for a new table.
    pub topic: Option<String>,
    pub verdict: Verdict,
    /// The rule that the table's dead letters would name.
    pub rule: Option<&'static str>,
    pub policy: Option<String>,
    /// The key's first, and of each side the gravest first.
    pub changes: Vec<ColumnChange>,
    /// Why it was not checked, and whatever else qualifies the verdict.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ColumnChange {
    pub side: Side,
    /// The rule under which the policy refuses it; null if it passes.
    pub rule: Option<&'static str>,
    pub path: String,
    pub change: String,
}

impl Finding {
    pub fn new(table: Option<String>, topic: Option<&str>, verdict: Verdict) -> Self {
        Self {
            table,
            topic: topic.map(str::to_owned),
            verdict,
            rule: None,
            policy: None,
            changes: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn fails(&self) -> bool {
        matches!(self.verdict, Verdict::Held | Verdict::NotChecked)
    }

    /// A table that is held stays so, whatever else is in doubt.
    pub fn doubt(&mut self, why: String) {
        self.verdict = self.verdict.min(Verdict::NotChecked);
        self.note(why);
    }

    /// Names only the first column that a setting would explain, since the remedy is the same.
    pub fn doubt_setting(&mut self, setting: &str, column: &str) {
        let rest = format!(
            "has changed its type, or {setting} explains its baseline; pass the connector's \
             settings with --connect or --connector-file"
        );
        if !self.notes.iter().any(|it| it.ends_with(&rest)) {
            self.doubt(format!("either `{column}` {rest}"));
        }
    }

    /// A column of the key is met twice, and noted once.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
