//! Edits of stored policies as records of the state topic, and the policies that are in force on
//! this sidecar once they are laid over its files.

use std::sync::{Arc, OnceLock};

use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use tokio::sync::watch;

use super::{State, StateError};
use crate::format::state::Kind;
use crate::policy::{Mistake, Policies, Revision, Stored};

impl State {
    pub fn policies(&self) -> Stored {
        self.fold.policies.borrow().clone()
    }

    /// False if another edit took the revision first.
    pub async fn edit_policy(&self, edit: &Revision) -> Result<bool, StateError> {
        self.append_with_timeout(&edit.encode()).await
    }
}

/// Keeps the policies in force up to date with the files and the state topic.
pub struct LivePolicies {
    pub in_force: Arc<RwLock<Policies>>,
    pub has_store: bool,
    stored: OnceLock<watch::Receiver<Stored>>,
    updates: watch::Sender<()>,
}

impl LivePolicies {
    pub fn new(files: Policies, has_store: bool) -> Self {
        Self {
            in_force: Arc::new(RwLock::new(files)),
            has_store,
            stored: OnceLock::new(),
            updates: watch::Sender::default(),
        }
    }

    /// Puts the stored policies in force, as far as they have been read.
    pub fn attach(&self, state: &State) {
        self.stored.get_or_init(|| state.fold.policies.subscribe());
        self.update(None);
    }

    /// Puts each edit in force as it is read, from `attach` on.
    pub async fn follow(&self) {
        let Some(mut edits) = self.stored.get().cloned() else {
            return;
        };
        while edits.changed().await.is_ok() {
            self.update(None);
        }
    }

    /// Tells of each update from now on.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.updates.subscribe()
    }

    /// What is wrong with a stored policy here, if anything. One that lacks only a store is passed
    /// over by the sidecars too, so it does not count.
    pub fn first_mistake(&self) -> Option<Mistake> {
        let stored = self.stored.get()?.borrow().clone();
        let policies = self.in_force.read().with_stored(&stored, true);
        policies
            .statuses()
            .values()
            .find_map(|it| it.mistakes.first().cloned())
    }

    /// Lays the stored policies, as far as they have been read, over new files or the same.
    pub fn update(&self, files: Option<Policies>) {
        // Updates take turns, and records are judged meanwhile.
        let old = self.in_force.upgradable_read();
        let stored = self.stored.get().map(|stored| stored.borrow().clone());
        let files = files.as_ref().unwrap_or(&old);
        let new = files.with_stored(&stored.unwrap_or_default(), self.has_store);
        for (policy, status) in new.statuses() {
            let known = old.statuses().get(policy).map(|it| &it.mistakes);
            if let Some(mistake) = status.mistakes.first()
                && known != Some(&status.mistakes)
            {
                let revision_in_force = status.in_force;
                tracing::error!(policy, revision_in_force, %mistake, "a stored policy cannot be used on this sidecar");
            }
        }
        *RwLockUpgradableReadGuard::upgrade(old) = new;
        self.updates.send_replace(());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::fold::Fold;
    use crate::wire::OwnedRecord;

    #[test]
    fn the_stored_format_does_not_change() {
        let records = [
            r#"{"version":1,"revision":1,"name":"shop","text":"topics = [\"shop.*\"]","by":"ada"}"#,
            r#"{"version":1,"revision":2,"name":"shop","text":null,"by":"ada"}"#,
            r#"{"version":1,"revision":3,"name":"shop","text":"topics = [\"shop.*\"]","by":"ada","restores":1}"#,
        ];
        let fold = Fold::default();
        for record in records {
            let stored = OwnedRecord {
                timestamp: 5,
                key: Some("policy/1".into()),
                value: Some(record.into()),
                ..OwnedRecord::default()
            };
            assert!(fold.apply(0, &stored).unwrap());
            let policies = fold.policies.borrow();
            let newest = policies.history("shop").next().unwrap();
            assert_eq!(newest.at_ms, 5);
            assert_eq!(newest.encode().value, record.as_bytes());
        }
    }
}
