//! Edits of stored policies as records of the state topic, and the policies that are in force on
//! this sidecar once they are laid over its files.

use std::sync::{Arc, OnceLock};

use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use tokio::sync::watch;

use super::{State, StateError, stored};
use crate::policy::{Policies, Revision, Stored};

/// False for an edit that came too late.
pub(super) fn apply(
    policies: &watch::Sender<Stored>,
    at_ms: i64,
    value: &[u8],
) -> serde_json::Result<bool> {
    let edit = Revision {
        at_ms,
        ..stored::decode(value)?
    };
    Ok(policies.send_if_modified(|policies| policies.apply(edit)))
}

impl State {
    pub fn policies(&self) -> Stored {
        self.fold.policies.borrow().clone()
    }

    /// False if another edit took the revision first.
    pub async fn edit_policy(&self, edit: &Revision) -> Result<bool, StateError> {
        self.settle(&stored::encode(Revision::KIND, edit)).await
    }
}

/// Keeps the policies in force up to date with the files and the state topic.
pub struct Rulebook {
    pub in_force: Arc<RwLock<Policies>>,
    pub has_store: bool,
    stored: OnceLock<watch::Receiver<Stored>>,
}

impl Rulebook {
    pub fn new(files: Policies, has_store: bool) -> Self {
        Self {
            in_force: Arc::new(RwLock::new(files)),
            has_store,
            stored: OnceLock::new(),
        }
    }

    /// Puts the stored policies in force at once. The future does so again after each edit.
    pub fn follow(self: &Arc<Self>, state: &State) -> impl Future<Output = ()> + use<> {
        let (rulebook, mut edits) = (self.clone(), state.fold.policies.subscribe());
        self.stored.get_or_init(|| edits.clone());
        self.update(None);
        async move {
            while edits.changed().await.is_ok() {
                rulebook.update(None);
            }
        }
    }

    /// Lays the stored policies, as far as they have been read, over new files or the same.
    pub fn update(&self, files: Option<Policies>) {
        // Updates take turns, and records are judged meanwhile.
        let old = self.in_force.upgradable_read();
        let stored = self.stored.get().map(|stored| stored.borrow().clone());
        let files = files.as_ref().unwrap_or(&old);
        let new = files.with_stored(&stored.unwrap_or_default(), self.has_store);
        for (policy, standing) in new.standings() {
            let known = old.standings().get(policy).map(|it| &it.mistakes);
            if let Some(mistake) = standing.mistakes.first()
                && known != Some(&standing.mistakes)
            {
                let revision_in_force = standing.in_force;
                tracing::error!(policy, revision_in_force, %mistake, "a stored policy cannot be used on this sidecar");
            }
        }
        *RwLockUpgradableReadGuard::upgrade(old) = new;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change() {
        let records = [
            r#"{"version":1,"revision":1,"name":"shop","text":"topics = [\"shop.*\"]","by":"ada"}"#,
            r#"{"version":1,"revision":2,"name":"shop","text":null,"by":"ada"}"#,
            r#"{"version":1,"revision":3,"name":"shop","text":"topics = [\"shop.*\"]","by":"ada","restores":1}"#,
        ];
        let policies = watch::Sender::default();
        for record in records {
            assert!(apply(&policies, 5, record.as_bytes()).unwrap());
            let policies = policies.borrow();
            let newest = policies.history("shop").next().unwrap();
            assert_eq!(newest.at_ms, 5);
            assert_eq!(
                stored::encode(Revision::KIND, newest).value,
                record.as_bytes()
            );
        }
    }
}
