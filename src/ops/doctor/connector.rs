//! Judges a source connector's settings, and the states of its tasks.

use super::Severity::{Advice, Serious, Warning};
use super::review::Review;
use super::route::{self, Addresses};
use super::{Part, Report, events, size};
use crate::cdc::{Engine, HEARTBEAT_PREFIX, Properties};
use crate::ops::connectors::Connector;

/// The largest row that headgate promises to carry.
const LARGEST_ROW_BYTES: i64 = 128 << 20;
const DEFAULT_REQUEST_BYTES: i64 = 1 << 20;
const DEFAULT_BUFFER_BYTES: i64 = 32 << 20;

/// How long a converter should go on asking a registry port that is closed.
const RESTART_MS: i64 = 5 * 60 * 1000;
const RELEASES_THAT_RETRY: &str = "7.4.10, 7.5.9, 7.6.6, 7.7.4, 7.8.3 or 7.9.2";

/// Debezium's settings whose every value but `fail` skips events.
const FAILURE_MODES: [&str; 3] = [
    "event.processing.failure.handling.mode",
    "event.deserialization.failure.handling.mode",
    "inconsistent.schema.handling.mode",
];

/// What is known of the place where connectors run.
#[derive(Default)]
pub struct Surroundings {
    pub worker: Option<Properties>,
    pub heap_bytes: Option<i64>,
    pub addresses: Addresses,
}

impl Review<'_> {
    /// What becomes of the database's log while the connector's offset stands still.
    fn fate_of_log(&self) -> &'static str {
        match self.connector.engine() {
            Some(Engine::Mysql) => "the binlog that it would resume from can expire",
            _ => "the database's log is not released",
        }
    }

    fn sizes(&mut self) {
        let request = self.number("producer.override.max.request.size", DEFAULT_REQUEST_BYTES);
        if let Some(request) = request.filter(|it| *it < LARGEST_ROW_BYTES) {
            self.notes.add(
                if request <= DEFAULT_REQUEST_BYTES { Serious } else { Warning },
                "max-request-size",
                format!("max.request.size is {}. A larger event fails the task before headgate can chunk it.", size(request)),
                "Set producer.override.max.request.size=140000000.",
            );
        }
        let buffer = self.number("producer.override.buffer.memory", DEFAULT_BUFFER_BYTES);
        if let Some((buffer, request)) = buffer
            .zip(request)
            .filter(|(buffer, request)| buffer < request)
        {
            self.notes.add(
                Serious,
                "buffer-memory",
                format!("buffer.memory is {}, under max.request.size of {}. An event between the two fails the task.", size(buffer), size(request)),
                format!("Set producer.override.buffer.memory={}.", request.saturating_mul(2)),
            );
        }
        if self
            .word("producer.override.compression.type", "none")
            .is_some_and(|it| it == "none")
        {
            self.notes.add(
                Advice,
                "compression",
                "The producer does not compress, and change events repeat most of their bytes.",
                "Set producer.override.compression.type=zstd, or lz4 to spend less CPU.",
            );
        }
    }

    fn delivery(&mut self) {
        if self
            .word("producer.override.acks", "all")
            .is_some_and(|it| it != "all" && it != "-1")
        {
            self.notes.add(
                Serious,
                "acks",
                "acks is not `all`, so the connector moves past events that a broker's failure can still lose.",
                "Set producer.override.acks=all.",
            );
        }
        if !self.is_exactly_once()
            && self
                .word("producer.override.enable.idempotence", "false")
                .is_some_and(|it| it != "true")
        {
            self.notes.add(
                Warning,
                "idempotence",
                "Idempotence is off, as Connect has it by default, so a retry can repeat events.",
                "Set producer.override.enable.idempotence=true.",
            );
        }
        if let Some(ms) = self
            .number("errors.retry.timeout", 0)
            .filter(|it| *it != -1)
        {
            self.notes.add(
                Warning,
                "retry-timeout",
                format!("errors.retry.timeout is {ms} ms. A registry that is down or busy for longer fails the task."),
                "Set errors.retry.timeout=-1. That takes a converter from 7.0.16, 7.1.14, 7.2.12, 7.3.10, 7.4.7, 7.5.6, 7.6.3, 7.7.1 or 7.8.0 on.",
            );
        }
        if self
            .word("errors.tolerance", "none")
            .is_some_and(|it| it == "all")
        {
            self.notes.add(
                Serious,
                "errors-tolerance",
                "errors.tolerance is `all`, so Connect drops each event that it cannot convert or send.",
                "Set errors.tolerance=none. headgate keeps bad events as dead letters instead.",
            );
        }
    }

    /// Connect retries no refused connection, whatever `errors.retry.timeout` says. Only the
    /// converter's own client does.
    fn converter_retries(&mut self, converter: &str) -> Option<()> {
        let place = self.place_of(converter)?;
        place
            .get(converter)
            .filter(|class| class.starts_with("io.confluent."))?;
        let urls = format!("{converter}.schema.registry.url");
        let urls = self.known(&urls, place.get(&urls)?)?;
        // The client goes on to the next address by itself.
        if urls.matches("://").count() > 1 {
            return None;
        }
        let mut number = |name: &str, default: i64| {
            let key = format!("{converter}.{name}");
            match place.get(&key) {
                Some(text) => self.known(&key, text)?.parse().ok(),
                None => Some(default),
            }
        };
        let retries = number("max.retries", 3)?;
        let first_ms = number("retries.wait.ms", 1000)?;
        let waits_ms = mean_wait_ms(retries, first_ms, number("retries.max.wait.ms", 20_000)?);
        // The client adds one to it, in 32 bits, and then makes no call at all.
        let (severity, problem) = if retries >= i32::MAX.into() {
            let problem = format!(
                "{converter}.max.retries is too large for the converter, so every call to the registry fails."
            );
            (Serious, problem)
        } else if waits_ms < RESTART_MS {
            let seconds = waits_ms / 1000;
            let problem = format!(
                "{converter} gives up on a closed registry port after about {seconds} s, so a new schema during a restart of headgate fails the task."
            );
            (Warning, problem)
        } else {
            return None;
        };
        self.notes.add(
            severity,
            "converter-retries",
            problem,
            format!("Set {converter}.max.retries=100, with the default waits. That takes a converter from {RELEASES_THAT_RETRY} on; give an older one two sidecars in {converter}.schema.registry.url."),
        );
        Some(())
    }

    fn failure_modes(&mut self) {
        for key in FAILURE_MODES {
            if self.word(key, "fail").is_some_and(|it| it != "fail") {
                let problem = format!(
                    "{key} is not `fail`, so Debezium drops each event that it cannot read."
                );
                self.notes
                    .add(Serious, "failure-mode", problem, format!("Set {key}=fail."));
            }
        }
    }

    fn heartbeats(&mut self) {
        if self
            .number("heartbeat.interval.ms", 0)
            .is_some_and(|it| it <= 0)
        {
            self.notes.add(
                Warning,
                "heartbeat",
                format!(
                    "There are no heartbeats, so while the captured tables are quiet {}.",
                    self.fate_of_log()
                ),
                "Set heartbeat.interval.ms=10000.",
            );
        } else if self
            .lookup("topic.heartbeat.prefix")
            .is_some_and(|it| !it.starts_with(HEARTBEAT_PREFIX))
        {
            self.notes.add(
                Advice,
                "heartbeat",
                "Heartbeats go to a topic that headgate does not know them by, so their age is not exported.",
                format!("Let topic.heartbeat.prefix start with {HEARTBEAT_PREFIX}."),
            );
        }
    }

    fn queue(&mut self, heap_bytes: Option<i64>) {
        let fix = match heap_bytes {
            Some(heap) => format!(
                "Set max.queue.size.in.bytes to at most {}, a quarter of the heap.",
                heap / 4
            ),
            None => {
                "Set max.queue.size.in.bytes to at most a quarter of the worker's heap.".to_owned()
            }
        };
        match (self.number("max.queue.size.in.bytes", 0), heap_bytes) {
            (Some(..=0), _) => {
                let problem = "Debezium's queue is bounded only by count, so a burst of large rows can exhaust the heap.";
                self.notes.add(Warning, "queue-bytes", problem, fix);
            }
            (Some(queue), Some(heap)) if queue > heap / 4 => {
                let problem = format!(
                    "Debezium's queue may hold {} of a heap of {}, and events take more room once converted.",
                    size(queue),
                    size(heap)
                );
                self.notes.add(
                    if queue >= heap { Serious } else { Warning },
                    "queue-bytes",
                    problem,
                    fix,
                );
            }
            (Some(_), None) => self
                .notes
                .unchecked("max.queue.size.in.bytes against the heap; give --connect-heap"),
            _ => {}
        }
        if let (Some(batch), Some(queue)) = (
            self.number("max.batch.size", 2048),
            self.number("max.queue.size", 8192),
        ) && batch >= queue
        {
            self.notes.add(
                Serious,
                "batch-size",
                format!("max.batch.size is {batch} and max.queue.size is {queue}, but Debezium needs the queue to be the larger."),
                format!("Set max.queue.size={}, or lower max.batch.size.", batch.saturating_mul(4)),
            );
        }
    }

    fn states(&mut self) {
        let Connector {
            name,
            status,
            tasks,
            ..
        } = self.connector;
        let Some(own) = status else {
            return self
                .notes
                .unchecked("its tasks, whose states take --connect");
        };
        let all = || [own].into_iter().chain(tasks);
        for failed in all().filter(|it| it.state == "FAILED") {
            let who = failed
                .task
                .map_or("The connector".to_owned(), |id| format!("Task {id}"));
            let with = root_exception(&failed.trace).map(|it| format!(" with {it}"));
            self.notes.add(
                Serious,
                "failed-task",
                format!("{who} has failed{}, and stays so until it is restarted.", with.unwrap_or_default()),
                format!("Read the trace at /connectors/{name}/status, remove its cause, and POST /connectors/{name}/restart?includeTasks=true&onlyFailed=true."),
            );
        }
        let halted = all()
            .map(|it| &*it.state)
            .find(|it| !["RUNNING", "FAILED"].contains(it));
        let is_idle = own.state == "RUNNING" && tasks.is_empty();
        if let Some(state) = halted.or(is_idle.then_some("without a task")) {
            self.notes.add(
                Warning,
                "not-running",
                format!("It is {}, and meanwhile {}.", state.to_lowercase(), self.fate_of_log()),
                format!("PUT /connectors/{name}/resume if it is paused or stopped. Otherwise read the worker's log."),
            );
        }
    }
}

/// `is_judged` says whether headgate has a baseline for any of its topics.
pub fn judge(connector: &Connector, around: &Surroundings, is_judged: bool, report: &mut Report) {
    if connector.is_sink() {
        return report.unchecked(
            Part::Connector,
            format!("{}, which is a sink, beyond its route", connector.name),
        );
    }
    report.checked(Part::Connector, &connector.name);
    let mut review = Review {
        connector,
        worker: around.worker.as_ref(),
        notes: report.on(Part::Connector, &connector.name),
    };
    route::judge(&mut review, &around.addresses, is_judged);
    review.states();
    review.sizes();
    review.delivery();
    for converter in ["key.converter", "value.converter"] {
        review.converter_retries(converter);
    }
    if connector.is_debezium() {
        review.failure_modes();
        review.heartbeats();
        review.queue(around.heap_bytes);
        events::judge(&mut review);
    }
    if around.worker.is_none() {
        let what = "the worker's own settings, taken to be Connect's defaults; give --worker-file";
        report.unchecked(Part::Connector, what);
    }
}

/// Confluent's client doubles a limit up to `longest_ms`, and waits for a random part of it.
fn mean_wait_ms(retries: i64, first_ms: i64, longest_ms: i64) -> i64 {
    let limit_ms = |retry: i64| first_ms.saturating_mul(1 << retry).min(longest_ms).max(0);
    let doubling = (0..retries.min(30)).map(limit_ms);
    let rest = limit_ms(30).saturating_mul(retries.max(30) - 30);
    doubling.fold(rest, i64::saturating_add) / 2
}

/// The class of a trace's last cause. Its message is left out, as it can hold a password or a row.
fn root_exception(trace: &str) -> Option<&str> {
    let mut causes = trace
        .lines()
        .filter_map(|line| line.strip_prefix("Caused by: "));
    let line = causes.next_back().or(trace.lines().next())?;
    let class = line.split(':').next()?.rsplit('.').next()?;
    let is_class = class.chars().all(|c| c.is_ascii_alphanumeric() || c == '$');
    (is_class && (class.ends_with("Exception") || class.ends_with("Error"))).then_some(class)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_converter_must_outlast_a_restart_or_have_another_sidecar() {
        for (more, expected) in [
            ("", Some(Warning)),
            ("max.retries=30", Some(Warning)),
            ("max.retries=100", None),
            ("max.retries=100;retries.max.wait.ms=100", Some(Warning)),
            ("retries.wait.ms=600000;retries.max.wait.ms=600000", None),
            ("max.retries=-9223372036854775808", Some(Warning)),
            ("max.retries=2147483647", Some(Serious)),
            ("max.retries=${env:RETRIES}", None),
            ("schema.registry.url=http://a:9191,http://b:9191", None),
        ] {
            let text = format!(
                "connector.class=A\nkey.converter=io.confluent.connect.avro.AvroConverter\
                 ;schema.registry.url=http://a:9191;{more}"
            );
            let text = text.replace(';', "\nkey.converter.");
            let settings = Properties::parse(&text, "connector.class").unwrap();
            let (connector, mut report) = (Connector::new("a", settings), Report::default());
            judge(&connector, &Surroundings::default(), true, &mut report);
            let mut findings = report.findings.iter();
            let found = findings.find(|it| it.check == "converter-retries");
            assert_eq!(found.map(|it| it.severity), expected, "{more}");
        }
    }
}
