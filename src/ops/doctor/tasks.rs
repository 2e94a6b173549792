//! Judges the states of a connector and of its tasks.

use super::Severity::{Serious, Warning};
use super::review::Review;
use crate::ops::connectors::Connector;

pub fn judge(review: &mut Review) {
    let Connector {
        name,
        status,
        tasks,
        ..
    } = review.connector;
    let Some(own) = status else {
        return review
            .notes
            .unchecked("its tasks, whose states take --connect");
    };
    let all = || [own].into_iter().chain(tasks);
    for failed in all().filter(|it| it.state == "FAILED") {
        let who = failed
            .task
            .map_or("The connector".to_owned(), |id| format!("Task {id}"));
        let with = root_exception(&failed.trace).map(|it| format!(" with {it}"));
        review.notes.add(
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
        review.notes.add(
            Warning,
            "not-running",
            format!("It is {}, and meanwhile {}.", state.to_lowercase(), review.fate_of_log()),
            format!("PUT /connectors/{name}/resume if it is paused or stopped. Otherwise read the worker's log."),
        );
    }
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
