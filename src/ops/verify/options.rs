//! What is to be compared, and how.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use wildmatch::WildMatch;

use super::progress::Progress;
use crate::cdc::TableName;
use crate::database::Database;
use crate::ops::connectors::Connector;

pub struct Verify {
    pub source: Database,
    pub replica: Option<Database>,
    /// With `{schema}`, `{table}` and `{topic}` in it.
    pub replica_table: Option<String>,
    pub connectors: Vec<Connector>,
    /// Only the events of the connector that has this `topic.prefix` are the source's.
    pub topic_prefix: Option<String>,
    /// The topic's tables, beside those that its events name.
    pub tables: Vec<TableName>,
    pub excluded_tables: Vec<WildMatch>,
    pub excluded_columns: Vec<WildMatch>,
    /// The least and the greatest value of the key's first column, as a person typed them.
    pub range: [Option<String>; 2],
    /// Rows a second from each database.
    pub rate: Option<NonZeroU32>,
    pub settle: Duration,
    pub max_listed: usize,
    pub shows_values: bool,
    pub repair: Option<RepairOptions>,
    pub progress: Arc<Progress>,
}

pub struct RepairOptions {
    pub is_dry_run: bool,
    /// Outranks the connector's `signal.kafka.topic`.
    pub signal_topic: Option<String>,
}

impl Verify {
    pub fn is_key_range(&self) -> bool {
        self.range.iter().any(Option::is_some)
    }

    pub(super) fn excludes_table(&self, name: &TableName) -> bool {
        is_named(&self.excluded_tables, &[&name.table, &name.to_string()])
    }

    pub(super) fn excludes_column(&self, name: &TableName, column: &str) -> bool {
        let (short, full) = (
            format!("{}.{column}", name.table),
            format!("{name}.{column}"),
        );
        is_named(&self.excluded_columns, &[column, &short, &full])
    }
}

fn is_named(patterns: &[WildMatch], names: &[&str]) -> bool {
    (patterns.iter()).any(|pattern| names.iter().any(|name| pattern.matches(name)))
}
