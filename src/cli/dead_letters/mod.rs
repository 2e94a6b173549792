//! `headgate dead-letters`: lists, shows, exports, discards, trims and erases them, with no sidecar.

pub mod choice;
mod erase;
mod text;

use std::io::{BufWriter, Write};
use std::process::ExitCode;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::choice::Choice;
use super::output;
use super::replay_progress::{Summary, exit_code};
use super::scope::{By, Common, Purpose};
use super::sizes::BatchSizes;
use crate::format::export::{Rows, export_line};
use crate::ops::dead_letters::{self, DeadLetters, Letters, Status};
use crate::ops::replay::Replay;
use crate::services::Services;
use crate::text::counted;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Count dead letters by topic, rule and pending change
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        common: Common,
    },
    /// Show dead letters, oldest first, decoded and with the fault pointed out
    Show {
        /// The most to show
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
        limit: u64,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        common: Common,
    },
    /// Print dead letters as lines of JSON, to correct and give to `replay --file`
    Export {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        common: Common,
    },
    /// Give up on dead letters for good, and record who did and why
    Discard {
        /// Why, for the record
        #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
        why: String,
        #[command(flatten)]
        by: By,
        /// Every waiting dead letter of every topic
        #[arg(long)]
        all: bool,
        /// Count them, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        sizes: BatchSizes,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        common: Common,
    },
    /// Delete resolved dead letters from the start of their topic, up to the first that waits
    Trim {
        /// Count them, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        common: Common,
    },
    /// Remove every byte of the resolved dead letters, whatever else still waits
    Erase {
        #[command(flatten)]
        arguments: erase::Arguments,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    /// Those that wait, those that were replayed or discarded, or all
    #[arg(long, default_value = "waiting", value_parser = status)]
    status: Status,
    #[command(flatten)]
    choice: Choice,
}

fn status(text: &str) -> Result<Status, &'static str> {
    match text {
        "waiting" => Ok(Status::Waiting),
        "replayed" => Ok(Status::Replayed),
        "discarded" => Ok(Status::Discarded),
        "all" => Ok(Status::All),
        _ => Err("expected waiting, replayed, discarded or all"),
    }
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    use Action::*;
    let (List { common, .. }
    | Show { common, .. }
    | Export { common, .. }
    | Discard { common, .. }
    | Trim { common, .. }
    | Erase { common, .. }) = &action;
    if let Discard { all, choice, .. } = &action {
        ensure!(
            *all == choice.is_empty(),
            "say which to discard: with ids, --topic and the other filters, or else with --all"
        );
    }
    let purpose = match &action {
        Discard { dry_run: false, .. } | Trim { dry_run: false, .. } => Purpose::Resolve,
        Erase { arguments, .. } if !arguments.dry_run => Purpose::Resolve,
        _ => Purpose::Read,
    };
    let mut services = common.scope.connect(purpose).await?;
    // A discard releases the queues behind its letters, and then it writes as a replay does.
    if let Discard {
        dry_run: false,
        sizes,
        choice,
        ..
    } = &action
        && choice.filter().admits_a_held_topic(&services.state)
    {
        services = common.scope.connect(Purpose::Replay(sizes.given())).await?;
    }
    act(&action, common, &services).await
}

async fn act(action: &Action, common: &Common, services: &Services) -> anyhow::Result<ExitCode> {
    let dead_letters = &DeadLetters::connect(services).await?;
    match action {
        Action::List { selection, .. } => {
            let filter = selection.choice.filter();
            let listing = Letters::count(dead_letters, &filter, selection.status).await?;
            common.print(&listing, text::listing(&listing))?;
        }
        Action::Show {
            limit, selection, ..
        } => {
            return show(dead_letters, selection, *limit, common).await;
        }
        Action::Export { selection, .. } => export(dead_letters, selection).await?,
        Action::Discard {
            why,
            by,
            dry_run,
            choice,
            ..
        } => {
            let order = Replay {
                filter: choice.filter(),
                is_dry_run: *dry_run,
                by: by.name.clone(),
                discard_because: Some(why.clone()),
                ..Replay::default()
            };
            return discard(dead_letters, &order, common).await;
        }
        Action::Erase { arguments, .. } => {
            erase::run(arguments, common, dead_letters, services.state.has_store()).await?;
        }
        Action::Trim { dry_run, by, .. } => {
            trim(dead_letters, services, *dry_run, by, common).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn show(
    dead_letters: &DeadLetters<'_>,
    selection: &Selection,
    limit: u64,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let (filter, mut shown) = (selection.choice.filter(), 0);
    let mut letters = Letters::open(dead_letters, &filter, selection.status).await?;
    while !output::is_closed()
        && let Some(letter) = letters.next().await?
    {
        if shown == limit {
            eprintln!("There are more; raise --limit to see them.");
            break;
        }
        let view = letters.view(*letter).await?;
        common.print(&view, text::letter(&view))?;
        shown += 1;
    }
    if shown > 0 {
        return Ok(ExitCode::SUCCESS);
    }
    match selection.status {
        Status::Waiting => {
            eprintln!("No waiting dead letter matches. --status all adds resolved ones.")
        }
        _ => eprintln!("No dead letter matches."),
    }
    Ok(ExitCode::FAILURE)
}

async fn export(dead_letters: &DeadLetters<'_>, selection: &Selection) -> anyhow::Result<()> {
    let (filter, mut out) = (selection.choice.filter(), BufWriter::new(output::stdout()));
    let mut letters = Letters::open(dead_letters, &filter, selection.status).await?;
    let mut has_schemas = true;
    while !output::is_closed()
        && let Some(letter) = letters.next().await?
    {
        if let Some(damage) = letter.damage {
            eprintln!("Dead letter {} is left out, since {damage}.", letter.id);
            continue;
        }
        // The bytes are all that a replay needs, so the registry being down stops no export.
        let rows = match has_schemas {
            true => letters.rows(&letter).await.unwrap_or_else(|error| {
                eprintln!("warning: the rest is exported without `row`: {error}");
                has_schemas = false;
                Rows::default()
            }),
            false => Rows::default(),
        };
        writeln!(out, "{}", export_line(&letter, &rows))?;
    }
    Ok(out.flush()?)
}

async fn discard(
    dead_letters: &DeadLetters<'_>,
    order: &Replay,
    common: &Common,
) -> anyhow::Result<ExitCode> {
    let progress = watch::Sender::default();
    order
        .run(dead_letters, &progress, &CancellationToken::new())
        .await?;
    let progress = progress.borrow().clone();
    let verb = if order.is_dry_run {
        "Would discard"
    } else {
        "Discarded"
    };
    let mut lines = vec![format!(
        "{verb} {}.",
        counted(progress.discarded, "dead letter")
    )];
    let summary = Summary {
        dry_run: order.is_dry_run,
        progress: &progress,
    };
    if progress.replayed > 0 || !progress.released.is_empty() || !progress.left.is_empty() {
        lines.extend(summary.lines());
    }
    common.print(&summary, lines)?;
    Ok(exit_code(&progress))
}

async fn trim(
    dead_letters: &DeadLetters<'_>,
    services: &Services,
    dry_run: bool,
    by: &By,
    common: &Common,
) -> anyhow::Result<()> {
    let done = dead_letters::trim(dead_letters, dry_run).await?;
    if !dry_run {
        done.record(&services.state, &by.name).await?;
    }
    let verb = if dry_run { "Would trim" } else { "Trimmed" };
    let mut lines = vec![format!(
        "{verb} {}.",
        counted(done.trimmed, "resolved dead letter")
    )];
    lines.extend((done.held_back > 0).then(|| {
                format!(
                    "{} more must stay until the older ones are resolved; `dead-letters erase` removes them now.",
                    done.held_back
                )
            }));
    let json = json!({"dry_run": dry_run, "trimmed": done.trimmed, "held_back": done.held_back});
    Ok(common.print(&json, lines)?)
}
