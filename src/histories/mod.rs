//! The shipped sidecar and commands under seeded histories of a table, on an in-memory Kafka.
//!
//! At the end of each, the folded topic equals the table but for the letters that were discarded
//! or that the last command said it had left. `docs/internals/testing.md` lists the other checks.
//!
//! `HISTORIES=100000` runs more of them, and `HISTORY=7` tells the story of the one with that seed.
//!
//! | Module | Job |
//! |---|---|
//! | `script` | From a seed to a pipeline and its steps |
//! | `database`, `connector` | The source tables and their events; the producer that sends them |
//! | `headgate` | Sidecars and commands, as processes |
//! | `world` | Takes the steps |
//! | `checks` | What must hold |

mod checks;
mod connector;
mod database;
mod headgate;
mod script;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::script::Script;
use self::world::World;

const TOPIC: &str = "shop.t";
const DEFAULT_HISTORIES: u64 = 2000;
/// A run stops once this many seeds have failed.
const MAX_FAILURES: usize = 20;
/// More than any script lets pass.
const MAX_TIME: Duration = Duration::from_hours(1000);
const STACK_BYTES: usize = 16 << 20;

/// Each must come up in some history, or the checks prove less than they seem to.
const OUTCOMES: [&str; 24] = [
    "a killed command",
    "a killed sidecar",
    "a pause that refused the connector",
    "a tombstone that compaction removed",
    "a write or a mishap during a command",
    "aborted",
    "checked: a prefix",
    "checked: a release in the order of sending",
    "checked: the unique index",
    "discarded",
    "left at the end: expired",
    "left at the end: key-changed",
    "left at the end: moved",
    "left at the end: overtaken",
    "left at the end: queued",
    "left at the end: recreated",
    "left at the end: unordered",
    "one command was enough",
    "outranked",
    "released",
    "repeated",
    "replayed",
    "resolved elsewhere",
    "rewritten",
];

/// What came of one history.
#[derive(Default)]
struct Report {
    story: Vec<String>,
    outcomes: BTreeSet<String>,
    failure: Option<String>,
}

impl Report {
    fn of(script: &Script) -> Self {
        let mut report = Self::default();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        report.failure = runtime.block_on(async {
            crate::clock::simulate();
            fastrand::seed(script.seed);
            let mut world = World::new(script, &mut report);
            let run = AssertUnwindSafe(timeout(MAX_TIME, world.run())).catch_unwind();
            let failure = match run.await {
                Ok(Ok(outcome)) => outcome.err().map(|error| format!("{error:#}")),
                Ok(Err(_)) => Some("the history never ends".to_owned()),
                Err(_) => Some("the history panics".to_owned()),
            };
            if failure.is_some() {
                world.tell_topics();
            }
            failure
        });
        report
    }

    fn count(&mut self, outcome: &str) {
        self.outcomes.insert(outcome.to_owned());
    }

    fn broken_promise(&self) -> Option<&str> {
        self.failure.as_ref()?.split(':').next()
    }

    fn print(&self, script: &Script) {
        let (story, end) = (self.story.join("\n"), self.failure.as_deref());
        let Script { seed, setup, .. } = script;
        println!(
            "\nSeed {seed}: {setup:?}\n{story}\n=> {}",
            end.unwrap_or("passed")
        );
    }
}

/// Leaves out every step that the failure does not need.
fn shortened(mut script: Script, mut report: Report) -> (Script, Report) {
    loop {
        let steps = script.steps.len();
        for at in (0..steps).rev() {
            let mut shorter = script.clone();
            shorter.steps.remove(at);
            let tried = Report::of(&shorter);
            if tried.broken_promise() == report.broken_promise() {
                (script, report) = (shorter, tried);
            }
        }
        if script.steps.len() == steps {
            return (script, report);
        }
    }
}

fn seeds(default_count: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().expect(name));
    match number("HISTORY") {
        Some(seed) => seed..seed + 1,
        None => 0..number("HISTORIES").unwrap_or(default_count),
    }
}

/// Runs `work` on every core.
fn on_all_cores(work: impl Fn() + Sync) {
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, &work).unwrap();
        }
    });
}

#[test]
fn the_folded_topic_equals_the_table_or_the_command_says_that_it_does_not() {
    let seeds = seeds(DEFAULT_HISTORIES);
    let next = AtomicU64::new(seeds.start);
    let outcomes = Mutex::new(BTreeMap::<String, u64>::new());
    let failed = Mutex::new(BTreeMap::new());
    on_all_cores(|| {
        while failed.lock().len() < MAX_FAILURES
            && let seed = next.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
        {
            let script = Script::of(seed);
            let report = Report::of(&script);
            if seeds.end - seeds.start == 1 {
                report.print(&script);
            }
            for outcome in &report.outcomes {
                *outcomes.lock().entry(outcome.clone()).or_default() += 1;
            }
            if let Some(promise) = report.broken_promise().map(str::to_owned) {
                failed.lock().insert(seed, promise);
                let (script, report) = shortened(script, report);
                report.print(&script);
            }
        }
    });
    let (outcomes, failed) = (outcomes.into_inner(), failed.into_inner());
    println!("Of the histories {seeds:?}, so many had each of these: {outcomes:#?}");
    assert!(failed.is_empty(), "repeat each with HISTORY: {failed:#?}");
    if seeds.end - seeds.start >= DEFAULT_HISTORIES {
        let missing = Vec::from_iter(OUTCOMES.iter().filter(|it| !outcomes.contains_key(**it)));
        assert!(missing.is_empty(), "these never came up: {missing:?}");
        let equal = outcomes["the folded topic equals the table"];
        assert!(
            equal * 4 > seeds.end * 3,
            "too many histories end with letters left"
        );
    }
}

#[test]
fn a_seed_repeats_its_history() {
    let seeds = seeds(30);
    let next = AtomicU64::new(seeds.start);
    on_all_cores(|| {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
        {
            let script = Script::of(seed);
            let [first, second] = [(); 2].map(|()| Report::of(&script));
            let mut lines = first.story.iter().zip(&second.story);
            assert_eq!(lines.find(|(a, b)| a != b), None, "seed {seed}");
        }
    });
}
