//! Tables that a connector captures, but of which no event has been seen. Without them, a table
//! whose every event was lost would pass for equal.

use std::collections::HashSet;

use wildmatch::WildMatch;

use super::error::VerifyError;
use super::options::Verify;
use super::report::{Remark, Report};
use crate::cdc::TableName;
use crate::clock::now_ms;
use crate::database::Session;
use crate::ops::connectors::Transforms;

impl Verify {
    /// Tables with rows that a connector captures for a matching topic, which does not exist.
    pub async fn tables_without_topic(
        &self,
        patterns: &[WildMatch],
        (topics, seen): (&[String], &HashSet<String>),
    ) -> Result<Vec<Report>, VerifyError> {
        if self.connectors.is_empty() {
            return Ok(Vec::new());
        }
        let is_awaited =
            |topic: &String| patterns.iter().any(|it| it.matches(topic)) && !topics.contains(topic);
        let mut session = self.source.session().await?;
        let unseen = self.unseen(&mut session, is_awaited, seen).await?;
        let report = |(name, topic): (TableName, String)| {
            let mut report = Report::new(&topic, self.is_key_range(), now_ms());
            let why = "a connector captures it, but there is no such topic";
            report.not_compared.push(Remark::of_table(&name, why));
            report
        };
        let unseen = unseen.into_iter().filter(|it| !self.excludes_table(&it.0));
        Ok(unseen.map(report).collect())
    }

    /// Names the tables with rows that a router sends to the report's topic, and that it lacks.
    /// Returns whether there are any, excluded or not.
    pub(super) async fn note_routed(
        &self,
        session: &mut Session,
        report: &mut Report,
    ) -> Result<bool, VerifyError> {
        if !(self.connectors.iter()).any(|it| Transforms::of(it).routes()) {
            return Ok(false);
        }
        let remarks = report.not_compared.iter().chain(&report.excluded);
        let named = remarks.filter_map(|it| it.table.clone());
        let seen = named.chain(report.tables.iter().cloned()).collect();
        let unseen = (self.unseen(session, |it| *it == report.topic, &seen)).await?;
        for (name, _) in &unseen {
            let (list, why) = match self.excludes_table(name) {
                true => (&mut report.excluded, "by --exclude-table"),
                false => (
                    &mut report.not_compared,
                    "a connector routes it to this topic, but no event names it; give it as --table",
                ),
            };
            list.push(Remark::of_table(name, why));
        }
        Ok(!unseen.is_empty())
    }

    /// Each with its topic.
    async fn unseen(
        &self,
        session: &mut Session,
        is_wanted: impl Fn(&String) -> bool,
        seen: &HashSet<String>,
    ) -> Result<Vec<(TableName, String)>, VerifyError> {
        let engine = session.engine();
        let connectors = self.connectors.iter().filter(|it| {
            let is_other = |own: &String| it.topic_prefix() != Some(own);
            it.engine() == Some(engine) && !self.topic_prefix.as_ref().is_some_and(is_other)
        });
        let connectors = Vec::from_iter(connectors.map(|it| (it, Transforms::of(it))));
        let mut unseen = Vec::new();
        for name in session.tables().await? {
            let capturing = connectors.iter().filter(|it| it.0.captures(&name));
            let topic = capturing.map(|it| it.1.topic(&name)).find(&is_wanted);
            let Some(topic) = topic.filter(|_| !seen.contains(&name.to_string())) else {
                continue;
            };
            // PostgreSQL's events name either a partitioned table or its partitions.
            let relatives = session.partition_relatives(&name).await?;
            if relatives.iter().any(|it| seen.contains(&it.to_string())) {
                continue;
            }
            let query = format!("SELECT 1 FROM {} LIMIT 1", engine.quote_table(&name));
            if !(session.texts(&query).await).is_ok_and(|rows| rows.is_empty()) {
                unseen.push((name, topic));
            }
        }
        Ok(unseen)
    }
}
