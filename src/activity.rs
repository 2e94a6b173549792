//! What one topic's records have met with lately on this sidecar, for the console.
//!
//! Time is passed in, as milliseconds since the epoch.

/// The width of a bucket of recent counts.
pub const STEP_MS: i64 = 5000;
const STEPS: usize = 60;

/// Records by what became of them. An observed one also counts as delivered.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub delivered: u64,
    pub dead_lettered: u64,
    pub observed: u64,
    pub blocked: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub delivered: u32,
    pub refused: u32,
}

#[derive(Clone, Default)]
pub struct Activity {
    pub totals: Counts,
    /// When the latest run of deliveries with no refusal in between began.
    pub flowing_since_ms: Option<i64>,
    /// When the latest run of blocked batches with no delivery in between began.
    pub blocked_since_ms: Option<i64>,
    pub last_dead_letter_ms: Option<i64>,
    pub last_ms: i64,
    /// Oldest first, up to the step that holds `last_ms`.
    steps: Vec<Step>,
}

impl Activity {
    pub fn add(&mut self, now_ms: i64, counts: Counts) {
        self.advance(now_ms);
        let refused = counts.dead_lettered + counts.blocked;
        if let Some(step) = self.steps.last_mut() {
            step.delivered = step.delivered.saturating_add(counts.delivered as u32);
            step.refused = step.refused.saturating_add(refused as u32);
        }
        self.totals.delivered += counts.delivered;
        self.totals.dead_lettered += counts.dead_lettered;
        self.totals.observed += counts.observed;
        self.totals.blocked += counts.blocked;
        if counts.dead_lettered > 0 {
            self.last_dead_letter_ms = Some(now_ms);
        }
        if refused > 0 {
            self.flowing_since_ms = None;
        }
        if counts.blocked > 0 {
            self.blocked_since_ms.get_or_insert(now_ms);
        } else if counts.delivered > 0 {
            self.blocked_since_ms = None;
            self.flowing_since_ms.get_or_insert(now_ms);
        }
    }

    /// A clock that is set back leaves the counts in the latest step.
    fn advance(&mut self, now_ms: i64) {
        let passed = (now_ms / STEP_MS - self.last_ms / STEP_MS).clamp(0, STEPS as i64) as usize;
        self.steps.drain(..passed.min(self.steps.len()));
        self.steps.resize(STEPS, Step::default());
        self.last_ms = now_ms;
    }

    /// The last five minutes, oldest first. The last step is still filling.
    pub fn recent(&self, now_ms: i64) -> Vec<Step> {
        let mut later = self.clone();
        later.advance(now_ms);
        later.steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_MS: i64 = 1_000_000_000;

    fn counts(delivered: u64, dead_lettered: u64) -> Counts {
        Counts {
            delivered,
            dead_lettered,
            ..Counts::default()
        }
    }

    #[test]
    fn counts_slide_out_of_the_plot_and_stay_in_the_totals() {
        let mut activity = Activity::default();
        activity.add(START_MS, counts(3, 0));
        activity.add(START_MS + 2 * STEP_MS, counts(0, 2));
        let recent = activity.recent(START_MS + 3 * STEP_MS);
        let last = recent[STEPS - 4..]
            .iter()
            .map(|it| (it.delivered, it.refused));
        assert_eq!(Vec::from_iter(last), [(3, 0), (0, 0), (0, 2), (0, 0)]);
        assert_eq!(activity.recent(START_MS * 2), [Step::default(); STEPS]);
        assert_eq!(
            (activity.totals.delivered, activity.totals.dead_lettered),
            (3, 2)
        );
    }

    #[test]
    fn a_topic_flows_since_its_first_delivery_after_a_refusal() {
        let mut activity = Activity::default();
        for (at, counts) in [counts(1, 0), counts(0, 1), counts(1, 0), counts(1, 0)]
            .iter()
            .enumerate()
        {
            activity.add(START_MS + at as i64, *counts);
        }
        assert_eq!(activity.flowing_since_ms, Some(START_MS + 2));
    }
}
