//! Judges a source connector's settings for its producer, its errors, its heartbeats and its queue.
//! `judge` also runs the other checks of a connector.

use super::Severity::{Advice, Serious, Warning};
use super::addresses::Addresses;
use super::review::Review;
use super::{Part, Report, converter_retries, events, route, size, tasks};
use crate::cdc::{HEARTBEAT_PREFIX, Properties};
use crate::ops::connectors::Connector;

/// The largest row that headgate promises to carry.
const LARGEST_ROW_BYTES: i64 = 128 << 20;
const DEFAULT_REQUEST_BYTES: i64 = 1 << 20;
const DEFAULT_BUFFER_BYTES: i64 = 32 << 20;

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
    tasks::judge(&mut review);
    review.sizes();
    review.delivery();
    for converter in ["key.converter", "value.converter"] {
        converter_retries::judge(&mut review, converter);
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
