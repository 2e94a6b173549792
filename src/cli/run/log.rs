//! A sidecar's log. Warnings and errors that keep coming are left out, and counted in one line now
//! and then.
//!
//! Two lines are alike if they come from one place in the code and differ only in numbers, such as
//! ports and times. A library's lines of one level are all alike, since librdkafka words one outage
//! in many ways.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use crate::cli::settings::LogFormat;
use crate::text::printable;

/// The target of the lines that count others, which are never left out themselves.
const COUNTS: &str = "headgate::left_out";
const ALIKE_SHOWN: u32 = 3;
/// Past this many different lines from one place, all its others are alike.
const MAX_KINDS_PER_PLACE: usize = 100;
/// The wait for a count grows eightfold from the first to the second, while lines keep coming.
const COUNT_WAITS: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(600)];
/// A kind that has been quiet for this long is shown again.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// Fields whose numbers are part of a name.
const NAMES: [&str; 5] = ["topic", "change", "policy", "subject", "destination"];

/// Writes the last counts when it is dropped.
pub struct Log(Arc<Mutex<Repeats>>);

pub fn start(format: LogFormat, level: Level) -> Log {
    // Libraries are held to warnings, since their details can quote what passes through them.
    let filter = Targets::new()
        .with_default(level.min(Level::WARN))
        .with_target("headgate", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    let repeats = Arc::<Mutex<Repeats>>::default();
    tracing_subscriber::registry()
        .with(lines)
        .with(Limiter(repeats.clone()))
        .with(filter)
        .init();
    let log = Log(repeats.clone());
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(1)).await;
            write_counts(&repeats, Instant::now());
        }
    });
    log
}

impl Drop for Log {
    fn drop(&mut self) {
        write_counts(&self.0, Instant::now() + COUNT_WAITS[1]);
    }
}

fn write_counts(repeats: &Mutex<Repeats>, now: Instant) {
    let counts = repeats.lock().take_counts(now);
    for (level, count, last) in counts {
        match level {
            Level::ERROR => tracing::error!(target: COUNTS, count, last, "left out repeated lines"),
            _ => tracing::warn!(target: COUNTS, count, last, "left out repeated lines"),
        }
    }
}

struct Limiter(Arc<Mutex<Repeats>>);

impl<S: Subscriber> tracing_subscriber::Layer<S> for Limiter {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let (place, level) = (event.metadata(), *event.metadata().level());
        if level > Level::WARN || place.target() == COUNTS {
            return true;
        }
        let (mut text, mut kind) = (String::new(), DefaultHasher::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let (name, value) = (field.name(), format!("{value:?}"));
            // Writing to a string cannot fail.
            let _ = match name {
                "message" => write!(text, "{value} "),
                _ if name.starts_with("log.") => Ok(()),
                _ => write!(text, "{name}={value} "),
            };
            if place.target().starts_with("headgate") {
                let is_name = NAMES.contains(&name);
                value
                    .chars()
                    .filter(|c| is_name || !c.is_ascii_digit())
                    .for_each(|c| c.hash(&mut kind));
            }
        });
        let line = Line {
            place: (place.name(), level),
            kind: kind.finish(),
            text,
        };
        self.0.lock().admit(line, Instant::now())
    }
}

/// Where in the code a line comes from.
type Place = (&'static str, Level);

struct Line {
    place: Place,
    kind: u64,
    text: String,
}

#[derive(Default)]
struct Repeats(HashMap<Place, HashMap<u64, Kind>>);

struct Kind {
    shown: u32,
    left_out: u64,
    last: String,
    last_at: Instant,
    /// When those that were left out are next counted, and the wait that leads there.
    count_at: Instant,
    wait: Duration,
}

impl Repeats {
    fn admit(&mut self, line: Line, now: Instant) -> bool {
        let kinds = self.0.entry(line.place).or_default();
        let has_room = kinds.len() < MAX_KINDS_PER_PLACE || kinds.contains_key(&line.kind);
        let kind = kinds
            .entry(if has_room { line.kind } else { 0 })
            .or_insert(Kind {
                shown: 0,
                left_out: 0,
                last: String::new(),
                last_at: now,
                count_at: now,
                wait: COUNT_WAITS[0],
            });
        kind.last_at = now;
        if kind.shown < ALIKE_SHOWN {
            kind.shown += 1;
            return true;
        }
        if kind.left_out == 0 {
            kind.count_at = now + kind.wait;
        }
        (kind.left_out, kind.last) = (kind.left_out + 1, line.text);
        false
    }

    /// For each kind whose count is due: its level, how many lines were left out, and the last.
    fn take_counts(&mut self, now: Instant) -> Vec<(Level, u64, String)> {
        let mut counts = Vec::new();
        for ((_, level), kinds) in &mut self.0 {
            kinds.retain(|_, kind| {
                let is_over = now - kind.last_at >= FORGET_AFTER;
                if kind.left_out > 0 && (is_over || kind.count_at <= now) {
                    let count = std::mem::take(&mut kind.left_out);
                    counts.push((*level, count, printable(kind.last.trim_end(), 1000)));
                    kind.wait = COUNT_WAITS[1].min(kind.wait * 8);
                }
                !is_over
            });
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(kind: u64) -> Line {
        Line {
            place: ("here", Level::WARN),
            kind,
            text: String::new(),
        }
    }

    #[test]
    fn a_long_outage_takes_few_lines_and_every_other_is_counted() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        let (mut shown, mut counts) = (0, Vec::new());
        for second in 0..700 {
            let now = start + Duration::from_secs(second);
            let lines = 0..if second < 600 { 40 } else { 0 };
            shown += lines.filter(|_| repeats.admit(line(1), now)).count() as u64;
            counts.extend(repeats.take_counts(now).into_iter().map(|it| it.1));
        }
        assert_eq!((shown, counts.len()), (3, 3));
        assert_eq!(shown + counts.iter().sum::<u64>(), 600 * 40);
        assert!(repeats.admit(line(1), start + Duration::from_secs(700)));
    }

    #[test]
    fn lines_that_differ_are_shown_up_to_a_bound() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        let shown = (1..10_000).filter(|kind| repeats.admit(line(*kind), now));
        assert_eq!(shown.count(), MAX_KINDS_PER_PLACE + ALIKE_SHOWN as usize);
    }
}
