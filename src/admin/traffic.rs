//! Counts and rates of records, as the API gives them for a topic or for a sidecar.

use serde::Serialize;
use utoipa::ToSchema;

use crate::clock::Time;
use crate::metrics::activity::{Activity, STEP_MS};

/// Records since each running sidecar started.
#[derive(Default, Serialize, ToSchema)]
pub struct Counts {
    delivered: u64,
    /// Of those delivered, the ones that were rewritten.
    adapted: u64,
    dead_lettered: u64,
    /// Violations that were delivered all the same.
    observed: u64,
    /// Counted again with each retry.
    blocked: u64,
}

impl From<&Activity> for Counts {
    fn from(Activity { totals, .. }: &Activity) -> Self {
        Self {
            delivered: totals.delivered,
            adapted: totals.adapted,
            dead_lettered: totals.dead_lettered,
            observed: totals.observed,
            blocked: totals.blocked,
        }
    }
}

/// Records in each step of the last five minutes, oldest first. Empty if there was none.
#[derive(Default, Serialize, ToSchema)]
pub struct Rates {
    step_seconds: i64,
    delivered: Vec<u32>,
    /// Dead-lettered or blocked.
    refused: Vec<u32>,
}

impl Rates {
    pub fn of(activity: &Activity, now: Time) -> Self {
        let mut steps = activity.recent(now.0);
        if steps.iter().all(|step| *step == Default::default()) {
            steps.clear();
        }
        Self {
            step_seconds: STEP_MS / 1000,
            delivered: steps.iter().map(|step| step.delivered).collect(),
            refused: steps.iter().map(|step| step.refused).collect(),
        }
    }
}
