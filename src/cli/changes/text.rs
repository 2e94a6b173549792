//! Changes, and the consumers of their topics, as lines for a terminal.

use crate::ops::changes::{Change, Status};
use crate::ops::consumers::{Consumers, Route};
use crate::text::{counted, printable};

pub fn for_a_terminal(lines: &[String]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| printable(line, 2000)).collect();
    lines.join("\n").trim_end().to_owned()
}

fn status(change: &Change) -> &'static str {
    match change.status {
        Status::Waiting if change.releasing => "releasing",
        Status::Waiting if change.allowed => "allowed",
        Status::Waiting if change.adapting => "adapting",
        Status::Waiting => "waiting",
        Status::Rejected => "rejected",
        Status::Approved => "approved",
    }
}

fn event_counts(change: &Change) -> Option<String> {
    let (adapted, refused) = (change.adapted_events, change.refused_events);
    (change.adapting || adapted > 0).then(|| format!("{adapted} adapted, {refused} refused"))
}

pub fn heading(change: &Change) -> String {
    let Change {
        id, side, topic, ..
    } = change;
    match &change.record_type {
        Some(name) => format!("change {id} to the {side} of {topic} ({name})"),
        None => format!("change {id} to the {side} of {topic}"),
    }
}

pub fn table(changes: &[Change]) -> Vec<String> {
    let Some(width) = changes.iter().map(|it| it.topic.len().clamp(5, 249)).max() else {
        return Vec::new();
    };
    let status_width = changes
        .iter()
        .map(|it| status(it).len())
        .fold(8, usize::max);
    let row = |[id, status, since, topic, side, what]: [&str; 6]| {
        format!("{id:12}  {status:status_width$}  {since:20}  {topic:width$}  {side:5}  {what}")
    };
    let rows = changes.iter().map(|it| {
        let what = match (&it.summary[..], it.quarantines.first()) {
            ([only], _) => only.clone(),
            ([gravest, rest @ ..], _) => format!("{gravest}, and {} more", rest.len()),
            ([], quarantine) => quarantine.map(|it| it.reason.clone()).unwrap_or_default(),
        };
        let what = match event_counts(it) {
            Some(counts) => format!("{what} ({counts})"),
            None => what,
        };
        row([
            &it.id,
            status(it),
            &it.since,
            &it.topic,
            &it.side.to_string(),
            &what,
        ])
    });
    let header = row(["ID", "STATUS", "SINCE", "TOPIC", "SIDE", "CHANGE"]);
    [header].into_iter().chain(rows).collect()
}

pub fn details(change: &Change, waiting_events: Option<u64>) -> Vec<String> {
    let mut lines = vec![
        format!("{}, in {}", heading(change), change.format),
        format!("  status      {}", status(change)),
        format!("  since       {}", change.since),
    ];
    if change.allowed {
        lines.push(
            "  allowed     its events pass now; `headgate replay` writes those that wait".into(),
        );
    }
    lines.extend(
        change
            .after
            .iter()
            .map(|it| format!("  after       change {it}")),
    );
    lines.extend(waiting_events.map(|count| format!("  events      {count} in the dead letters")));
    lines.extend(event_counts(change).map(|counts| format!("  so far      {counts}")));
    lines.extend(
        change
            .not_adapted
            .iter()
            .map(|it| format!("  not adapted {it}")),
    );
    for it in &change.quarantines {
        lines.push(format!(
            "  quarantine  id {} under {}",
            it.id, it.quarantine_subject
        ));
        lines.push(format!("  because     {}", it.reason));
    }
    if !change.summary.is_empty() {
        lines.push("  against the baseline:".into());
    }
    lines.extend(change.summary.iter().map(|it| format!("    {it}")));
    lines.push(String::new());
    lines
}

pub fn consumers(topic: &str, found: &Consumers) -> Vec<String> {
    let reader = |lag: Option<i64>, route| {
        let lag = lag.map_or("lag unknown".into(), |it| format!("lag {it}"));
        match route {
            Route::Direct => format!("{lag}, reads the brokers directly"),
            Route::Headgate => format!("{lag}, reads through headgate"),
            Route::Unknown => lag,
        }
    };
    let groups = found.groups.iter().map(|it| {
        let members = counted(it.members, "member");
        format!("{}: {members}, {}", it.name, reader(it.lag, it.route))
    });
    let sinks = found.sinks.iter().map(|it| {
        let state = it
            .state
            .as_deref()
            .unwrap_or("state unknown")
            .to_lowercase();
        format!("{}: {state}, {}", it.name, reader(it.lag, it.route))
    });
    let mut lines = vec![format!("consumers of {topic}")];
    for (kind, listed, unknown) in [
        ("group", Vec::from_iter(groups), &found.groups_unknown),
        ("sink", Vec::from_iter(sinks), &found.sinks_unknown),
    ] {
        lines.extend(listed.iter().map(|it| format!("  {kind:12}{it}")));
        let kinds = format!("{kind}s");
        match unknown {
            Some(why) => lines.push(format!("  {kinds:12}not all known: {why}")),
            None if listed.is_empty() => lines.push(format!("  {kinds:12}none")),
            None => {}
        }
    }
    lines.push(String::new());
    lines
}
