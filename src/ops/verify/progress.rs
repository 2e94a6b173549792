//! How far the comparison of a topic has come, for the progress bar.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub enum Stage {
    Reading,
    Comparing,
    Settling,
    Repairing,
}

/// Of the topic that is being compared.
#[derive(Default)]
pub struct Progress {
    stage: AtomicU8,
    /// Rows and records. The total is partly an estimate.
    pub total: AtomicU64,
    pub done: AtomicU64,
}

impl Progress {
    pub fn stage(&self) -> Stage {
        use Stage::*;
        [Reading, Comparing, Settling, Repairing][usize::from(self.stage.load(Ordering::Relaxed))]
    }

    pub(super) fn enter(&self, stage: Stage) {
        self.stage.store(stage as u8, Ordering::Relaxed);
    }

    pub(super) fn restart(&self, stage: Stage, total: u64) {
        self.enter(stage);
        self.total.store(total, Ordering::Relaxed);
        self.done.store(0, Ordering::Relaxed);
    }

    pub(super) fn expect(&self, more: u64) {
        self.total.fetch_add(more, Ordering::Relaxed);
    }

    pub(super) fn reach(&self, done: u64) {
        self.done.store(done, Ordering::Relaxed);
    }

    pub(super) fn advance(&self) {
        self.done.fetch_add(1, Ordering::Relaxed);
    }
}
