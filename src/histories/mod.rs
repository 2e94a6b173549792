//! The shipped sidecar and commands under seeded histories of a table, on an in-memory Kafka.
//!
//! At the end of each, the folded topic equals the table but for the letters that were discarded
//! or that the last command said it had left. `docs/internals/histories.md` lists the other checks.
//!
//! `HISTORIES=100000` runs more of them, and `HISTORY=7` tells the story of the one with that seed.
//!
//! | Module | Job |
//! |---|---|
//! | `script` | From a seed to a pipeline and its steps |
//! | `database`, `connector` | The source tables and their events; the producer that sends them |
//! | `headgate` | Sidecars and commands, as processes |
//! | `erases` | The erases that run beside all else |
//! | `world` | Takes the steps |
//! | `checks` | What must hold |

mod checks;
mod connector;
mod database;
mod erases;
mod headgate;
mod script;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::script::{Change, Command, Ddl, Index, Script, Server, Setup, Step};
use self::world::World;

const TOPIC: &str = "shop.t";
const DEFAULT_HISTORIES: u64 = 2000;
/// A run stops once this many seeds have failed.
const MAX_FAILURES: usize = 20;
/// More than any script lets pass.
const MAX_TIME: Duration = Duration::from_hours(1000);
const STACK_BYTES: usize = 16 << 20;

/// Each must come up in some history, or the checks prove less than they seem to.
const OUTCOMES: [&str; 26] = [
    "a killed command",
    "a killed erase",
    "a killed sidecar",
    "a pause that refused the connector",
    "a tombstone that compaction removed",
    "a write or a mishap during a command",
    "aborted",
    "an erase that moved waiting letters",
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

fn seeds(default_count: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().expect(name));
    match number("HISTORY") {
        Some(seed) => seed..seed + 1,
        None => 0..number("HISTORIES").unwrap_or(default_count),
    }
}

/// Shares the seeds among threads, one for each core, whose stacks fit a debug build's futures.
fn for_each(seeds: Range<u64>, work: impl Fn(u64) + Sync) {
    let seeds = Mutex::new(seeds);
    let take_turns = || std::iter::from_fn(|| seeds.lock().next()).for_each(&work);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, take_turns).unwrap();
        }
    });
}

#[test]
fn the_folded_topic_equals_the_table_or_the_command_says_that_it_does_not() {
    let seeds = seeds(DEFAULT_HISTORIES);
    let outcomes = Mutex::new(BTreeMap::<String, u64>::new());
    let failed = Mutex::new(BTreeMap::new());
    for_each(seeds.clone(), |seed| {
        if failed.lock().len() < MAX_FAILURES {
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
    for_each(seeds(20), |seed| {
        let script = Script::of(seed);
        let [first, second] = [(); 2].map(|()| Report::of(&script));
        let mut lines = first.story.iter().zip(&second.story);
        assert_eq!(lines.find(|(a, b)| a != b), None, "seed {seed}");
    });
}

#[test]
fn a_release_gives_up_on_a_transaction_that_stays_open_and_the_next_one_finishes() {
    let write = |id| {
        Step::Source(Change::Write {
            shard: 0,
            id,
            email: id,
        })
    };
    let (shard, ddl) = (None, Ddl::DropColumn);
    let (command, is_rival) = (Command::Release, false);
    for_each(0..2, |seed| {
        let setup = Setup {
            server: Server::Postgres,
            index: Index::Unique,
            shards: 1,
            has_schemas: true,
            partitions: 1,
            is_compacted: false,
            tombstone_hours: 24,
            is_transactional: true,
            is_strict: seed == 1,
            is_frozen: false,
            dead_letter_partitions: 1,
            replays_slowly: false,
            ends_with_release: true,
        };
        let steps = vec![
            write(0),
            Step::Source(Change::Alter { shard, ddl }),
            write(1),
            Step::Start { command, is_rival },
            Step::OutwaitCommands,
            write(2),
        ];
        let script = Script { seed, setup, steps };
        let report = Report::of(&script);
        report.print(&script);
        assert_eq!(report.failure, None);
        for outcome in [
            "not-released, and its change waits",
            "released",
            "the folded topic equals the table",
            "checked: the unique index",
        ] {
            assert!(report.outcomes.contains(outcome), "{outcome}");
        }
    });
}
