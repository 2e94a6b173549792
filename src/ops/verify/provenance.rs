//! Why a row that the database lacks may still be live elsewhere. A repair then deletes nothing.

use std::collections::HashSet;

use super::error::VerifyError;
use super::layout::Layout;
use super::settle::Settle;
use crate::cdc::{Engine, LogEnd, Source};

/// What the first reading showed of where the topic's events come from.
pub struct Provenance {
    /// Of each table's newest event from the log.
    pub newest: Vec<Source>,
    /// Whether a router sends the topic a table that is not compared.
    pub has_unseen_tables: bool,
}

impl Provenance {
    /// The end of the database's log, or the reason why nothing may be deleted.
    pub async fn check(
        &self,
        settle: &mut Settle<'_>,
    ) -> Result<Result<Option<LogEnd>, &'static str>, VerifyError> {
        let position = settle.source.session.position().await?;
        let lacks_slot = settle.source.session.engine() == Engine::Postgres
            && settle.confirmed_lsns().await?.is_empty();
        let is_foreign = |end| (self.newest.iter()).any(|it| it.is_within(end) == Some(false));
        let connectors = settle.layout.tables.iter().filter_map(|it| it.connector);
        let mut stored = connectors.filter_map(|at| settle.options.connectors[at].stored_gtids());
        let lacks_transactions = stored.any(
            |read| !matches!(&position.log_end, Some(LogEnd::Gtids(own)) if own.contains(&read)),
        );
        Ok(Err(if position.is_standby {
            "the database is a standby or read-only, and may lack the newest rows"
        } else if lacks_slot {
            "the database has no replication slot of the connector's, so it may not be the source"
        } else if lacks_transactions {
            "the connector has read transactions that this database lacks, so it may not be the source"
        } else if position.log_end.as_ref().is_some_and(is_foreign) {
            "this database's log does not hold the topic's newest event, so it may not be the source"
        } else if has_several_connectors(settle) {
            "several connectors write the topic, and the rows may be another database's"
        } else if self.may_be_another_tables(settle) {
            "the events name no table, and may be another's; give --connect, or every --table"
        } else {
            return Ok(Ok(position.log_end));
        }))
    }

    fn may_be_another_tables(&self, settle: &Settle<'_>) -> bool {
        let Layout {
            origins, tables, ..
        } = settle.layout;
        let is_guessed =
            settle.options.tables.is_empty() && tables.iter().any(|it| it.connector.is_none());
        origins.keys().any(|it| it.table.is_none())
            && (is_guessed || self.has_unseen_tables || origins.values().any(Option::is_none))
    }
}

/// Unless the events name theirs, and `--topic-prefix` says which of them reads this database.
fn has_several_connectors(settle: &Settle<'_>) -> bool {
    let (options, origins) = (settle.options, settle.layout.origins.keys());
    let named: HashSet<_> = origins.filter_map(|it| it.connector.as_ref()).collect();
    let writers = options
        .connectors
        .iter()
        .filter(|it| it.writes(settle.topic));
    let writers: HashSet<_> = writers.map(|it| it.topic_prefix()).collect();
    match named.len() {
        0 => writers.len() > 1,
        count => count > 1 && options.topic_prefix.is_none(),
    }
}
