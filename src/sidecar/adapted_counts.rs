//! Keeps this sidecar's counts of adapted and refused events in the state topic, where commands and
//! other sidecars find them.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::format::state::sidecar::SidecarId;
use crate::metrics::Metrics;
use crate::state::{State, StateError};

/// A change can be adapted for months, so the wait between two records grows from the first to the
/// second of these. It is a tenth of the time since the newest change was first counted.
const WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct OwnCounts<'a> {
    pub id: SidecarId,
    pub state: &'a State,
    pub metrics: &'a Metrics,
}

impl OwnCounts<'_> {
    /// Never ends. It does nothing on a sidecar that adapts nothing.
    pub async fn keep(&self) {
        let (mut changes, mut since) = (Vec::new(), Instant::now());
        loop {
            self.metrics.changes_counted.notified().await;
            while let Err(error) = self.write().await {
                tracing::debug!(%error, "cannot record how many events were adapted");
                sleep(WAITS[0]).await;
            }
            let counted = Vec::from_iter(self.metrics.of_changes.lock().changes.keys().cloned());
            if std::mem::replace(&mut changes, counted) != changes {
                since = Instant::now();
            }
            sleep((since.elapsed() / 10).clamp(WAITS[0], WAITS[1])).await;
        }
    }

    pub async fn stop(&self) {
        let has_counted = !self.metrics.of_changes.lock().changes.is_empty();
        if has_counted && !matches!(timeout(STOP_TIMEOUT, self.write()).await, Ok(Ok(()))) {
            tracing::info!("cannot record how many events were adapted");
        }
    }

    async fn write(&self) -> Result<(), StateError> {
        let counts = {
            let (baselines, mut own) = (self.state.baselines(), self.metrics.of_changes.lock());
            own.changes
                .retain(|id, _| baselines.approved_on(id).is_none());
            own.clone()
        };
        self.state.record_counts(self.id, &counts).await
    }
}
