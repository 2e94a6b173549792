//! `headgate changes`: lists, shows, approves, rejects and expects changes, with no sidecar.

mod approve;
mod permits;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::bail;
use serde::Serialize;

use super::scope::{Purpose, Scope};
use crate::ops::changes::{Change, Changes, Status};
use crate::ops::dead_letters::{DeadLetters, Filter, Letters, Status as LetterStatus};
use crate::protocol::topic::check_name;
use crate::text::printable;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the schema changes that wait for a decision, oldest first
    List {
        /// Only this topic's
        #[arg(long, value_parser = check_name)]
        topic: Option<String>,
        /// Rejected ones too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Show what a change does, since when, and how many events wait on it
    Show {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        common: Common,
    },
    /// Make a change's schema the baseline and register it, so that new events flow
    Approve(approve::Arguments),
    /// Take a change off the list; its events are refused
    Reject(Decision),
    /// Approve a migration before it runs, by a permit that is used once
    Expect(permits::Expect),
    /// List the permits that are in force
    Permits(permits::List),
    /// Take a permit back
    Withdraw(permits::Withdraw),
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Choice {
    /// A change's id, from `list` or from a dead letter
    id: Option<String>,
    /// Every waiting change of this topic, oldest first
    #[arg(long, value_parser = check_name)]
    topic: Option<String>,
}

#[derive(clap::Args)]
pub struct Decision {
    #[command(flatten)]
    choice: Choice,
    /// Who decides, for the record
    #[arg(long, env = "USER", value_name = "NAME", default_value = "unknown")]
    by: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize)]
struct ChangeWithCount {
    #[serde(flatten)]
    change: Change,
    waiting_events: u64,
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    let (common, purpose) = match &action {
        Action::List { common, .. }
        | Action::Show { common, .. }
        | Action::Expect(permits::Expect { common, .. })
        | Action::Permits(permits::List { common, .. })
        | Action::Withdraw(permits::Withdraw { common, .. })
        | Action::Reject(Decision { common, .. }) => (common, Purpose::Changes),
        Action::Approve(arguments) => (&arguments.decision.common, arguments.purpose()),
    };
    let services = common.scope.connect(purpose).await?;
    let changes = Changes::of(&services);
    match &action {
        Action::List { topic, all, .. } => {
            let mut listed = changes.list(topic.as_deref());
            listed.retain(|change| *all || change.status == Status::Waiting);
            common.print(&listed, table(&listed))?;
        }
        Action::Show { choice, .. } => {
            let chosen = choice.among(changes)?;
            let (dead_letters, all) = (DeadLetters::connect(&services).await?, Filter::default());
            let waiting = Letters::count(&dead_letters, &all, LetterStatus::Waiting).await?;
            let shown: Vec<_> = chosen
                .into_iter()
                .map(|change| ChangeWithCount {
                    waiting_events: waiting.count_of_change(&change.id),
                    change,
                })
                .collect();
            let lines = shown
                .iter()
                .flat_map(|it| details(&it.change, Some(it.waiting_events)));
            choice.print(common, &shown, lines.collect())?;
        }
        Action::Approve(arguments) => return arguments.run(&services).await,
        Action::Reject(decision) => {
            let (mut rejected, mut lines) = (Vec::new(), Vec::new());
            for change in decision.choice.among(changes)? {
                rejected.push(changes.reject(&change.id, &decision.by).await?);
                let events = match change.adapting {
                    true => "are no longer adapted, and go to the dead letters",
                    false => "are still refused",
                };
                lines.push(format!(
                    "Rejected {}. Its events {events}.",
                    heading(&change)
                ));
            }
            decision.choice.print(common, &rejected, lines)?;
        }
        Action::Expect(arguments) => arguments.run(&services).await?,
        Action::Permits(arguments) => arguments.run(&services)?,
        Action::Withdraw(arguments) => arguments.run(&services).await?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Choice {
    fn among(&self, changes: Changes<'_>) -> anyhow::Result<Vec<Change>> {
        let Some(id) = &self.id else {
            let mut all = changes.list(self.topic.as_deref());
            all.retain(|change| change.status == Status::Waiting);
            return Ok(all);
        };
        let change = changes.get(id)?;
        self.check_topic(id, &change.topic)?;
        Ok(vec![change])
    }

    fn check_topic(&self, id: &str, actual: &str) -> anyhow::Result<()> {
        if let Some(topic) = self.topic.as_ref().filter(|topic| *topic != actual) {
            bail!("change {} is not on topic `{topic}`", printable(id, 64));
        }
        Ok(())
    }

    /// In JSON, an id gives an object and a topic an array.
    fn print<T: Serialize>(
        &self,
        common: &Common,
        items: &[T],
        lines: Vec<String>,
    ) -> std::io::Result<()> {
        match items {
            [item] if self.id.is_some() => common.print(item, lines),
            _ => common.print(&items, lines),
        }
    }
}

impl Common {
    fn print(&self, json: &impl Serialize, lines: Vec<String>) -> std::io::Result<()> {
        let text = match self.json {
            true => serde_json::to_string_pretty(json)?,
            false if lines.is_empty() => "No change waits.".to_owned(),
            false => for_a_terminal(&lines),
        };
        match writeln!(stdout(), "{text}") {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }
}

fn for_a_terminal(lines: &[String]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| printable(line, 2000)).collect();
    lines.join("\n").trim_end().to_owned()
}

fn status(change: &Change) -> &'static str {
    match change.status {
        Status::Waiting if change.releasing => "releasing",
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

fn heading(change: &Change) -> String {
    let Change {
        id, side, topic, ..
    } = change;
    match &change.record_type {
        Some(name) => format!("change {id} to the {side} of {topic} ({name})"),
        None => format!("change {id} to the {side} of {topic}"),
    }
}

fn table(changes: &[Change]) -> Vec<String> {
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
        let what = match (&it.differences[..], it.quarantines.first()) {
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

fn details(change: &Change, waiting_events: Option<u64>) -> Vec<String> {
    let mut lines = vec![
        format!("{}, in {}", heading(change), change.format),
        format!("  status      {}", status(change)),
        format!("  since       {}", change.since),
    ];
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
    if !change.differences.is_empty() {
        lines.push("  against the baseline:".into());
    }
    lines.extend(change.differences.iter().map(|it| format!("    {it}")));
    lines.push(String::new());
    lines
}
