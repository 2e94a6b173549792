//! What the doctor found, checked and could not check.

use bytesize::ByteSize;
use serde::Serialize;

use crate::text::printable;

const MAX_TEXT_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Events are lost or go unchecked, or the pipeline stands still or will at the first bad row.
    Serious,
    /// The pipeline works, and is one fault away from trouble.
    Warning,
    Advice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Kafka,
    Connector,
    Postgres,
    /// Also MariaDB.
    Mysql,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub part: Part,
    pub check: &'static str,
    /// The brokers, topics, connectors, slots or tables that have this problem.
    pub subjects: Vec<String>,
    pub problem: String,
    pub fix: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Remark {
    pub part: Part,
    pub what: String,
}

/// Its serialised form is the output of `--json`.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Gravest first.
    pub findings: Vec<Finding>,
    pub checked: Vec<Remark>,
    pub unchecked: Vec<Remark>,
}

/// Writes down what is found about one subject.
pub struct Notes<'a> {
    pub(super) report: &'a mut Report,
    part: Part,
    pub(super) subject: String,
}

impl Report {
    /// `subject` is empty for the part as a whole.
    pub fn on(&mut self, part: Part, subject: &str) -> Notes<'_> {
        Notes {
            report: self,
            part,
            subject: printable(subject, MAX_TEXT_BYTES),
        }
    }

    pub fn checked(&mut self, part: Part, what: impl AsRef<str>) {
        let what = printable(what.as_ref(), MAX_TEXT_BYTES);
        self.checked.push(Remark { part, what });
    }

    pub fn unchecked(&mut self, part: Part, what: impl AsRef<str>) {
        let what = printable(what.as_ref(), MAX_TEXT_BYTES);
        let remark = Remark { part, what };
        if !self.unchecked.contains(&remark) {
            self.unchecked.push(remark);
        }
    }

    pub fn count(&self, severity: Severity) -> usize {
        let findings = self.findings.iter();
        findings.filter(|it| it.severity == severity).count()
    }
}

impl Notes<'_> {
    /// Subjects with the very same problem share a finding, so a thousand topics make one.
    pub fn add(
        &mut self,
        severity: Severity,
        check: &'static str,
        problem: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) {
        let [problem, fix] =
            [problem.as_ref(), fix.as_ref()].map(|it| printable(it, MAX_TEXT_BYTES));
        let subject = Some(self.subject.clone()).filter(|it| !it.is_empty());
        let (findings, rank) = (&mut self.report.findings, (severity, self.part));
        let same = findings
            .iter_mut()
            .find(|it| (it.severity, it.part) == rank && it.problem == problem && it.fix == fix);
        if let Some(same) = same {
            let is_new = |it: &String| same.subjects.last() != Some(it);
            let subject = subject.filter(is_new);
            return same.subjects.extend(subject);
        }
        let finding = Finding {
            severity,
            part: self.part,
            check,
            subjects: Vec::from_iter(subject),
            problem,
            fix,
        };
        let place = findings.partition_point(|it| (it.severity, it.part) <= rank);
        findings.insert(place, finding);
    }

    pub(super) fn unchecked(&mut self, what: impl std::fmt::Display) {
        let what = format!("{}: {what}", self.subject);
        self.report.unchecked(self.part, what);
    }
}

pub fn size(bytes: i64) -> ByteSize {
    ByteSize(bytes.max(0) as u64)
}
