//! Messages that tell a topic's owner what needs a person.
//!
//! | Module | Job |
//! |---|---|
//! | `news` | What is new about a topic, given what has been told |
//! | `forms` | A message as a signed webhook, or in Slack's form |
//! | `destinations` | The file that names where messages can go, and posting one there |
//!
//! The sidecar's `messages` and `deliveries` run these.

mod destinations;
mod forms;
pub mod news;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;
use utoipa::ToSchema;

pub use self::destinations::{Destinations, Refusal, parse_destinations};
pub use self::forms::Message;
use crate::policy::Policies;

/// A sidecar's settings for messages.
pub struct Notify {
    pub destinations: watch::Receiver<Destinations>,
    pub console_url: String,
    /// How long after a decision its dead letters are counted.
    pub remind_after: Duration,
}

#[cfg(test)]
impl Default for Notify {
    fn default() -> Self {
        Self {
            destinations: watch::channel(Destinations::new()).1,
            console_url: String::new(),
            remind_after: Duration::ZERO,
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct UnknownDestination {
    pub policy: String,
    pub destination: String,
}

pub fn unknown_destinations(
    policies: &Policies,
    is_known: impl Fn(&String) -> bool,
) -> Vec<UnknownDestination> {
    let mut unknown = BTreeSet::new();
    for (_, policy) in policies.patterns() {
        let names = policy.notify.iter().filter(|name| !is_known(name));
        unknown.extend(names.map(|name| UnknownDestination {
            policy: policy.name.clone(),
            destination: name.clone(),
        }));
    }
    unknown.into_iter().collect()
}
