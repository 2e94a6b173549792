//! Forgetting a topic's baselines, or one source table's share of them.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Baselines, TopicBaselines};
use crate::cdc::Origin;
use crate::gate::history::BaselineHistory;

impl Baselines {
    /// A change that the registry refused stays, since only an approval can register its schema.
    pub(super) fn forget(&mut self, topic: &str, table: Option<&Origin>) {
        let Some(schemas) = self.topics.get_mut(topic).map(Arc::make_mut) else {
            return;
        };
        // A table is noted only once it needs to be, so a shared baseline may have tables unnamed.
        let is_dropped = |history: &mut BaselineHistory| {
            table.is_none_or(|table| {
                history.source_tables().eq([table])
                    && (table.has_own_topic(topic) || !history.record_type.is_empty())
            })
        };
        let dropped = schemas.histories.extract_if(.., is_dropped);
        let dropped = HashSet::<_>::from_iter(dropped.map(|it| (it.side, it.record_type)));
        if let Some(table) = table {
            (schemas.histories.iter_mut()).for_each(|it| it.forget_table(topic, table));
        }
        schemas.pending.retain_mut(|change| {
            let is_dropped = dropped.contains(&(change.side, change.record_type.clone()));
            if is_dropped {
                (change.opened_against, change.opened_at) = (None, 0);
            }
            let is_meant = is_dropped || table.is_none() || change.origin().as_ref() == table;
            !is_meant || change.registry_refused.is_some()
        });
        let left = HashSet::<_>::from_iter(schemas.pending.iter().map(|it| it.id.clone()));
        for change in &mut schemas.pending {
            change.earlier.retain(|id| left.contains(id));
        }
        if !dropped.is_empty() {
            // Revisions begin again, so a new change can get the id of an old one.
            self.approved
                .retain(|(_, approved_on)| approved_on != topic);
        }
        if schemas.histories.is_empty() {
            schemas.permits.clear();
            if schemas.pending.is_empty() {
                self.topics.remove(topic);
            }
        }
    }
}

impl TopicBaselines {
    /// The source tables that its baselines name, in the order of their names.
    pub fn tables(&self) -> Vec<&Origin> {
        let all = self.histories().iter().flat_map(|it| it.source_tables());
        let mut all = Vec::from_iter(all);
        all.sort_unstable();
        all.dedup();
        all
    }
}
