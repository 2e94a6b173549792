//! The pipeline's counts as the API gets them: the dead letters that wait, and each topic's traffic.

use std::sync::Arc;

use super::Backend;
use crate::metrics::activity::Activity;
pub use crate::sidecar::Count;

impl Backend {
    /// The last count, and why the one after it failed.
    pub(super) async fn backlog(&self) -> (Arc<Count>, Option<String>) {
        self.sidecar.backlog.for_person(&self.services).await
    }

    /// Counts now, since the last count is known to be wrong.
    pub(super) async fn recount(&self) {
        // `backlog` tells of a failure.
        let _ = self.sidecar.backlog.recount(&self.services).await;
    }

    /// Each topic's, summed over the running sidecars.
    pub(super) async fn activities(&self) -> Vec<(String, Activity)> {
        self.sidecar.activities(&self.services.state).await
    }
}
