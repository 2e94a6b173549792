//! What has lately become of one topic's records on this sidecar, for the console and the gauges.
//!
//! Time is passed in, as milliseconds since the epoch.

use crate::format::state::sidecar::TopicTraffic;

/// The width of a bucket of recent counts.
pub const STEP_MS: i64 = 5000;
const STEPS: usize = 60;
/// A topic with no record for this long is idle. A blocked producer tries again much sooner.
const IDLE_AFTER_MS: i64 = 60_000;
/// A sample reads an event again, so the wait between two of a topic grows with the number of
/// topics.
const SAMPLE_WAIT_MS_PER_TOPIC: i64 = 10;
/// The last event of a quiet table says nothing about the pipeline now.
const LAG_HOLDS_FOR_MS: i64 = 120_000;

/// Records by what became of them. One that is adapted or observed also counts as delivered.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub delivered: u64,
    pub adapted: u64,
    pub dead_lettered: u64,
    pub observed: u64,
    pub blocked: u64,
}

impl Counts {
    fn add(&mut self, more: Self) {
        self.delivered = self.delivered.saturating_add(more.delivered);
        self.adapted = self.adapted.saturating_add(more.adapted);
        self.dead_lettered = self.dead_lettered.saturating_add(more.dead_lettered);
        self.observed = self.observed.saturating_add(more.observed);
        self.blocked = self.blocked.saturating_add(more.blocked);
    }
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
    sampled_ms: i64,
    /// The `source.ts_ms` of a sampled event that is on its way to Kafka.
    pub sample_source_ms: Option<i64>,
    lag: Option<Lag>,
}

#[derive(Clone, Copy)]
struct Lag {
    measured_ms: i64,
    length_ms: i64,
}

impl Activity {
    pub fn add(&mut self, now_ms: i64, counts: Counts) {
        self.advance(now_ms);
        let refused = counts.dead_lettered + counts.blocked;
        if let Some(step) = self.steps.last_mut() {
            step.delivered = step.delivered.saturating_add(counts.delivered as u32);
            step.refused = step.refused.saturating_add(refused as u32);
        }
        self.totals.add(counts);
        if counts.dead_lettered > 0 {
            self.last_dead_letter_ms = Some(now_ms);
        }
        if counts.delivered + counts.dead_lettered > 0
            && let Some(source_ms) = self.sample_source_ms.take()
        {
            self.lag = Some(Lag {
                measured_ms: now_ms,
                length_ms: now_ms.saturating_sub(source_ms),
            });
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

    /// Whether it is time to read an event's `source.ts_ms`. Says yes once a second at most.
    pub fn take_turn_to_sample(&mut self, now_ms: i64, topics: usize) -> bool {
        let wait_ms = (topics as i64 * SAMPLE_WAIT_MS_PER_TOPIC).clamp(1000, LAG_HOLDS_FOR_MS / 2);
        let is_due = !(0..wait_ms).contains(&(now_ms - self.sampled_ms));
        if is_due {
            self.sampled_ms = now_ms;
        }
        is_due
    }

    /// From the database's commit of the last sampled event to Kafka's acknowledgement.
    pub fn lag_ms(&self, now_ms: i64) -> Option<i64> {
        let lag = self.lag?;
        (now_ms - lag.measured_ms < LAG_HOLDS_FOR_MS).then_some(lag.length_ms)
    }

    pub fn is_active(&self, now_ms: i64) -> bool {
        now_ms - self.last_ms < IDLE_AFTER_MS
    }

    /// Since when a producer has been blocked, unless it has given up.
    pub fn still_blocked_since_ms(&self, now_ms: i64) -> Option<i64> {
        self.blocked_since_ms.filter(|_| self.is_active(now_ms))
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

    /// Adds the activity of another sidecar, or of another topic.
    pub fn merge(&mut self, other: &Self) {
        let last_ms = self.last_ms.max(other.last_ms);
        // A run on a sidecar that the producer has left is over.
        let since = |read: fn(&Self) -> Option<i64>| {
            let active = [&*self, other].into_iter();
            active
                .filter(|it| it.is_active(last_ms))
                .filter_map(read)
                .min()
        };
        (self.flowing_since_ms, self.blocked_since_ms) = (
            since(|it| it.flowing_since_ms),
            since(|it| it.blocked_since_ms),
        );
        self.last_dead_letter_ms = self.last_dead_letter_ms.max(other.last_dead_letter_ms);
        self.totals.add(other.totals);
        self.advance(last_ms);
        for (step, more) in self.steps.iter_mut().zip(other.recent(last_ms)) {
            step.delivered = step.delivered.saturating_add(more.delivered);
            step.refused = step.refused.saturating_add(more.refused);
        }
    }

    /// For the other sidecars. It stays the same while no record comes, until its steps are too old
    /// to be shown.
    pub fn report(&self, now_ms: i64) -> TopicTraffic {
        let it = self.totals;
        let is_shown = now_ms - self.last_ms < STEPS as i64 * STEP_MS;
        let steps = self.steps.iter().map(|it| [it.delivered, it.refused]);
        TopicTraffic {
            totals: [
                it.delivered,
                it.adapted,
                it.dead_lettered,
                it.observed,
                it.blocked,
            ],
            last_ms: self.last_ms,
            flowing_since_ms: self.flowing_since_ms,
            blocked_since_ms: self.blocked_since_ms,
            last_dead_letter_ms: self.last_dead_letter_ms,
            steps: steps.skip_while(|it| !is_shown || *it == [0, 0]).collect(),
        }
    }
}

impl From<&TopicTraffic> for Activity {
    fn from(report: &TopicTraffic) -> Self {
        let [delivered, adapted, dead_lettered, observed, blocked] = report.totals;
        let mut steps = vec![Step::default(); STEPS];
        for (step, &[delivered, refused]) in steps.iter_mut().rev().zip(report.steps.iter().rev()) {
            *step = Step { delivered, refused };
        }
        Self {
            totals: Counts {
                delivered,
                adapted,
                dead_lettered,
                observed,
                blocked,
            },
            flowing_since_ms: report.flowing_since_ms,
            blocked_since_ms: report.blocked_since_ms,
            last_dead_letter_ms: report.last_dead_letter_ms,
            last_ms: report.last_ms.max(0),
            steps,
            ..Self::default()
        }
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
    fn another_sidecars_report_is_added_step_by_step() {
        let (mut own, mut other) = (Activity::default(), Activity::default());
        own.add(START_MS + STEP_MS, counts(3, 0));
        other.add(START_MS, counts(1, 0));
        other.add(START_MS + STEP_MS, counts(4, 0));
        other.add(START_MS + 2 * STEP_MS, counts(0, 2));
        own.merge(&Activity::from(&other.report(START_MS + 9 * STEP_MS)));
        let recent = own.recent(START_MS + 2 * STEP_MS);
        let last = recent[STEPS - 4..]
            .iter()
            .map(|it| (it.delivered, it.refused));
        assert_eq!(Vec::from_iter(last), [(0, 0), (1, 0), (7, 0), (0, 2)]);
        assert_eq!((own.totals.delivered, own.totals.dead_lettered), (8, 2));
    }

    #[test]
    fn lag_runs_to_the_acknowledgement_and_is_forgotten_on_a_quiet_topic() {
        let mut activity = Activity::default();
        let turns = [0, 999, 1000, -5000].map(|at| activity.take_turn_to_sample(START_MS + at, 1));
        assert_eq!(turns, [true, false, true, true]);
        activity.sample_source_ms = Some(START_MS - 700);
        assert_eq!(activity.lag_ms(START_MS), None);
        activity.add(START_MS + 50, counts(1, 0));
        activity.add(START_MS + 90, counts(1, 0));
        assert_eq!(activity.lag_ms(START_MS + 60_000), Some(750));
        assert_eq!(activity.lag_ms(START_MS + 50 + LAG_HOLDS_FOR_MS), None);
    }

    #[test]
    fn among_many_topics_each_is_sampled_less_often_but_before_its_lag_is_forgotten() {
        let mut activity = Activity::default();
        let times = [0, 59_999, 60_000];
        let turns = times.map(|at| activity.take_turn_to_sample(START_MS + at, 20_000));
        assert_eq!(turns, [true, false, true]);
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
