//! The fold of a topic's permits.

use super::{Pending, TopicSchemas};
use crate::format::state::baselines::ChangeOpened;
use crate::format::state::permits::{Permit, PermitUsed};

impl TopicSchemas {
    /// A permit that has expired stays while a change that came in time could still use it.
    pub(super) fn give(&mut self, permit: Permit, now_ms: i64) {
        let is_open = |id: &String| self.pending.iter().any(|it| it.open_permits.contains(id));
        self.permits
            .retain(|it| now_ms <= it.expires_ms || is_open(&it.id));
        self.permits.push(permit);
    }

    /// The `open_permits` and `earlier` of a change that comes now. Earlier changes are approved one
    /// at a time, so none may be of the key, which is approved only together with its event's value.
    pub(super) fn permits_for(
        &self,
        new: &ChangeOpened,
        now_ms: i64,
    ) -> (Vec<String>, Vec<String>) {
        let in_force = self.permits.iter().filter(|it| now_ms <= it.expires_ms);
        let permits = Vec::from_iter(in_force.map(|it| it.id.clone()));
        let earlier = self.waiting_for(new.side, &new.record_type);
        let earlier = Vec::from_iter(earlier.map(|it| it.id.clone()));
        let is_behind_a_key = !earlier.is_empty() && self.waiting().any(Pending::changes_key);
        match permits.is_empty() || is_behind_a_key {
            true => Default::default(),
            false => (permits, earlier),
        }
    }

    pub(super) fn use_permit(&mut self, used: &PermitUsed) {
        let may_use = |it: &Pending| {
            used.changes.contains(&it.id)
                && it.permit.is_none()
                && it.open_permits.contains(&used.id)
        };
        let open = self.pending.iter().filter(|it| may_use(it)).count();
        let permit = self.permits.iter().find(|it| it.id == used.id);
        if let Some(permit) = permit.filter(|_| open == used.changes.len()) {
            let covered = self.pending.iter_mut().filter(|it| may_use(it));
            covered.for_each(|it| it.permit = Some(permit.clone()));
            self.permits.retain(|it| used.stays || it.id != used.id);
        }
    }

    pub(super) fn withdraw(&mut self, id: &str) {
        self.permits.retain(|it| it.id != id);
        for change in &mut self.pending {
            change.permit.take_if(|it| it.id == id);
        }
    }
}
