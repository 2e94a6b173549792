//! What `check database` found. The serialised names are published.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::gate::{Assessment, Effect};
use crate::policy::{Rule, Side};

const NOT_ADAPTED: &str = "it is not adapted, because";

/// Sorted with the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Held,
    NotChecked,
    /// Its events flow as far as they fit the baseline.
    Adapted,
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
    /// The command that approves what the policy refuses before it comes. Null if it refuses nothing.
    pub expect: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ColumnChange {
    pub side: Side,
    /// The rule under which the policy refuses it; null if it passes.
    pub rule: Option<&'static str>,
    pub path: String,
    pub change: String,
    pub verdict: Effect,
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
            expect: None,
        }
    }

    pub fn add(&mut self, side: Side, assessment: Assessment) {
        let changes = assessment.changes.into_iter().map(|it| ColumnChange {
            side,
            rule: it.rule.map(Rule::name),
            change: it.change.to_string(),
            path: it.change.path,
            verdict: it.effect,
        });
        self.changes.extend(changes);
        for obstacle in assessment.obstacles {
            self.note(format!("{NOT_ADAPTED} {}", obstacle.what));
        }
    }

    /// Takes back what has been held against it, since a permit covers that.
    pub fn permit(&mut self, id: &str) {
        self.rule = None;
        self.changes
            .iter_mut()
            .for_each(|it| it.verdict = Effect::Flows);
        self.notes.retain(|it| !it.starts_with(NOT_ADAPTED));
        self.note(format!("permit {id} approves the change"));
    }

    /// `None` unless a change is refused.
    pub fn expect_command(&self) -> Option<String> {
        let refused = self.changes.iter().filter(|it| it.rule.is_some());
        let rules = BTreeSet::from_iter(refused.clone().filter_map(|it| it.rule));
        let columns = BTreeSet::from_iter(refused.map(|it| &*it.path).filter(|it| !it.is_empty()));
        let topic = self.topic.as_deref().filter(|_| !rules.is_empty())?;
        let flags = ([("--topic", topic)].into_iter())
            .chain(rules.into_iter().map(|it| ("--rule", it)))
            .chain(columns.into_iter().map(|it| ("--column", it)));
        // A value that starts with a hyphen would be taken for another flag.
        let words = flags.map(|(flag, value)| {
            let between = if value.starts_with('-') { '=' } else { ' ' };
            Some(format!(" {flag}{between}{}", shlex::try_quote(value).ok()?))
        });
        Some(format!(
            "headgate changes expect{}",
            words.collect::<Option<String>>()?
        ))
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
