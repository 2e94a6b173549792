//! `headgate changes`: lists, shows, approves, rejects and expects changes, with no sidecar.

mod approve;
mod permits;
mod text;

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use serde::Serialize;
use tokio::time::timeout;

use self::text::{consumers, details, for_a_terminal, heading, table};
use super::connectors::ConnectUrl;
use super::output::stdout;
use super::scope::{By, Purpose, Scope, wildcards};
use crate::ops::changes::{Change, ChangeError, Changes, Decider, Status};
use crate::ops::consumers::Consumers;
use crate::ops::dead_letters::{DeadLetters, Filter, Group, Letters, Status as LetterStatus};
use crate::ops::is_chosen;
use crate::protocol::topic::check_name;
use crate::services::Services;
use crate::text::printable;

/// How long a decision waits for the count of events that its record carries.
const COUNT_WITHIN: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the schema changes that wait for a decision, oldest first
    List {
        /// Only this topic's; may be repeated, and may hold * and ?
        #[arg(long, value_parser = pattern)]
        topic: Vec<String>,
        /// Rejected ones too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Show what a change does, how many events wait on it, and who reads its topic
    Show {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        connect: ConnectUrl,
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
    /// Every waiting change of this topic, oldest first; may be repeated, and may hold * and ?
    #[arg(long, value_parser = pattern)]
    topic: Vec<String>,
}

#[derive(clap::Args)]
pub struct Decision {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    by: By,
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
struct Shown {
    #[serde(flatten)]
    change: Change,
    waiting_events: u64,
    consumers: Consumers,
}

/// A topic's name, or a pattern of names.
fn pattern(text: &str) -> Result<String, String> {
    match check_name(&text.replace(['*', '?'], "_")) {
        Ok(_) => Ok(text.to_owned()),
        Err(why) => Err(format!("{why}; * and ? are the only wildcards")),
    }
}

fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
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
            let topics = wildcards(topic);
            let mut listed = changes.list_where(|it| is_chosen(&topics, it));
            listed.retain(|change| *all || change.status == Status::Waiting);
            common.print(&listed, table(&listed))?;
        }
        Action::Show {
            choice, connect, ..
        } => show(&services, choice, connect, common).await?,
        Action::Approve(arguments) => return arguments.run(&services).await,
        Action::Reject(decision) => return decision.reject(&services).await,
        Action::Expect(arguments) => arguments.run(&services).await?,
        Action::Permits(arguments) => arguments.run(&services)?,
        Action::Withdraw(arguments) => arguments.run(&services).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn waiting_letters(services: &Services) -> anyhow::Result<Vec<Group>> {
    let (dead_letters, all) = (DeadLetters::connect(services).await?, Filter::default());
    let waiting = Letters::count(&dead_letters, &all, LetterStatus::Waiting).await?;
    Ok(waiting.groups)
}

/// A decision is made without the count, if that is slow or fails.
async fn count_for_a_decision(services: &Services) -> Option<Vec<Group>> {
    timeout(COUNT_WITHIN, waiting_letters(services))
        .await
        .ok()?
        .ok()
}

fn topics_of(changes: &[Change]) -> BTreeSet<&str> {
    changes.iter().map(|it| &*it.topic).collect()
}

async fn show(
    services: &Services,
    choice: &Choice,
    connect: &ConnectUrl,
    common: &Common,
) -> anyhow::Result<()> {
    let (chosen, connect) = (choice.among(Changes::of(services))?, connect.client()?);
    let waiting = waiting_letters(services).await?;
    let (mut shown, mut lines) = (Vec::new(), Vec::new());
    for topic in topics_of(&chosen) {
        let found = Consumers::of(services, connect.as_ref(), topic).await;
        for change in chosen.iter().filter(|it| it.topic == topic) {
            let waiting_events = change.events_among(&waiting);
            lines.extend(details(change, Some(waiting_events)));
            shown.push(Shown {
                change: change.clone(),
                waiting_events,
                consumers: found.clone(),
            });
        }
        lines.extend(consumers(topic, &found));
    }
    Ok(choice.print(common, &shown, lines)?)
}

impl Decision {
    /// Of a topic's changes, one that cannot be rejected does not keep the others from it.
    async fn reject(&self, services: &Services) -> anyhow::Result<ExitCode> {
        let changes = Changes::of(services);
        let chosen = self.choice.among(changes)?;
        let waiting = count_for_a_decision(services).await;
        let (by, waiting) = (&*self.by.name, waiting.as_deref());
        let (mut rejected, mut lines, mut exit_code) = (Vec::new(), Vec::new(), ExitCode::SUCCESS);
        for change in chosen {
            match changes.reject(&change.id, Decider { by, waiting }).await {
                Err(refusal @ (ChangeError::Allowed(_) | ChangeError::Releasing(_)))
                    if self.choice.id.is_none() =>
                {
                    let line = format!("Not rejected: {refusal}.");
                    match self.common.json {
                        true => eprintln!("{line}"),
                        false => lines.push(line),
                    }
                    exit_code = ExitCode::FAILURE;
                    continue;
                }
                outcome => rejected.push(outcome?),
            }
            let events = match (change.observed, change.adapting) {
                (true, _) => "still flow, since the policy only observes",
                (_, true) => "are no longer adapted, and go to the dead letters",
                _ => "are still refused",
            };
            lines.push(format!(
                "Rejected {}. Its events {events}.",
                heading(&change)
            ));
        }
        self.choice.print(&self.common, &rejected, lines)?;
        Ok(exit_code)
    }
}

impl Choice {
    fn among(&self, changes: Changes<'_>) -> anyhow::Result<Vec<Change>> {
        let Some(id) = &self.id else {
            let topics = wildcards(&self.topic);
            let mut all = changes.list_where(|it| is_chosen(&topics, it));
            all.retain(|change| change.status == Status::Waiting);
            return Ok(all);
        };
        let change = changes.get(id)?;
        self.check_topic(id, &change.topic)?;
        Ok(vec![change])
    }

    fn check_topic(&self, id: &str, actual: &str) -> anyhow::Result<()> {
        if !is_chosen(&wildcards(&self.topic), actual) {
            let topics = self.topic.join("` or `");
            bail!("change {} is not on topic `{topics}`", printable(id, 64));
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
    /// Unlike that of `cli::outcome`, this JSON is indented, has no version, and can be an array.
    fn print(&self, json: &impl Serialize, lines: Vec<String>) -> std::io::Result<()> {
        let text = match self.json {
            true => serde_json::to_string_pretty(json)?,
            false if lines.is_empty() => "No change waits.".to_owned(),
            false => for_a_terminal(&lines),
        };
        writeln!(stdout(), "{text}")
    }
}
