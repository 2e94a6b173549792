//! Baselines for people.
//!
//! The serialised form is released: fields may be added, and nothing else may change.

use serde::Serialize;
use wildmatch::WildMatch;

use crate::gate::{Baselines, Side, TopicBaselines};
use crate::ops::columns::{self, Column};
use crate::ops::is_chosen;
use crate::schema::Format;

#[derive(Serialize)]
pub struct Listed {
    pub topic: String,
    pub side: Side,
    /// Empty unless the topic carries several record types.
    pub record_type: String,
    /// `None` for the key of a table that has none.
    pub format: Option<Format>,
    pub columns: Vec<Column>,
    /// The source tables that it has schemas of.
    pub tables: Vec<String>,
    /// How often it has moved, the first time included.
    pub revision: u64,
    /// The ids of its pending changes, rejected ones too.
    pub changes: Vec<String>,
}

impl Listed {
    pub fn is_of(&self, side: Side, record_type: &str) -> bool {
        self.side == side && self.record_type == record_type
    }
}

/// By topic, and in each the keys' first.
pub fn list(baselines: &Baselines, topics: &[WildMatch]) -> Vec<Listed> {
    let mut chosen = Vec::from_iter(baselines.topics().filter(|it| is_chosen(topics, it)));
    chosen.sort_unstable();
    let listed = chosen.into_iter().map(|it| of(it, &baselines.of(it)));
    listed.flatten().collect()
}

pub(super) fn of(topic: &str, baselines: &TopicBaselines) -> Vec<Listed> {
    let listed = baselines.histories().iter().map(|history| {
        let (side, definition) = (history.side, &history.definition);
        let pending = baselines.pending().iter();
        let pending = pending.filter(|it| it.side == side && it.record_type == history.record_type);
        Listed {
            topic: topic.to_owned(),
            side,
            record_type: history.record_type.clone(),
            format: (!definition.is_no_key()).then_some(definition.format),
            columns: columns::of(&history.schema()),
            tables: history.source_tables().map(ToString::to_string).collect(),
            revision: history.revision,
            changes: pending.map(|it| it.id.clone()).collect(),
        }
    });
    let mut listed = Vec::from_iter(listed);
    listed.iter_mut().for_each(|it| it.tables.sort_unstable());
    listed.sort_by_cached_key(|it| (it.side == Side::Value, it.record_type.clone()));
    listed
}
