//! `headgate dead-letters erase`: its flags, and what it prints.

use std::time::Duration;

use serde::Serialize;

use crate::cli::scope::{By, Common};
use crate::ops::dead_letters::{DeadLetters, Erase, Erased};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// Count them, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Rewrite the topic even if nothing is resolved, which also clears what `trim` left on disk
    #[arg(long)]
    force: bool,
    /// Do not make the brokers begin a new segment, so erased bytes may stay on their disks
    #[arg(long)]
    leave_segments: bool,
    /// Keep any stored body younger than this, since its pointer may still be on its way
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    grace: Duration,
    #[command(flatten)]
    by: By,
}

#[derive(Serialize)]
struct Summary<'a> {
    dry_run: bool,
    left_segments: bool,
    #[serde(flatten)]
    erased: &'a Erased,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    dead_letters: &DeadLetters<'_>,
    has_store: bool,
) -> anyhow::Result<()> {
    let erase = Erase {
        is_dry_run: arguments.dry_run,
        force: arguments.force,
        leaves_segments: arguments.leave_segments,
        grace: arguments.grace,
        by: arguments.by.name.clone(),
    };
    let erased = erase.run(dead_letters).await?;
    if has_store && erased.bodies.is_none() && erased.erased > 0 {
        eprintln!("warning: no --store was given, so stored bodies are left to `headgate sweep`");
    }
    let summary = Summary {
        dry_run: erase.is_dry_run,
        left_segments: erase.leaves_segments,
        erased: &erased,
    };
    Ok(common.print(&summary, summary.lines())?)
}

impl Summary<'_> {
    fn lines(&self) -> Vec<String> {
        let erased = self.erased;
        let has_cut = !erased.partitions.is_empty();
        let mut lines = vec![match (has_cut, self.dry_run) {
            (false, _) => "There is nothing to erase.".to_owned(),
            (true, true) => format!("Would erase {}.", erased.in_words()),
            (true, false) => format!("Erased {}.", erased.in_words()),
        }];
        let bodies = erased.bodies.iter().flatten();
        let recent = bodies.map(|it| it.recent as u64).sum();
        for (count, noun, why) in [
            (erased.waiting, "waiting dead letter", ""),
            (
                erased.unreadable,
                "record",
                " that something else or a newer headgate wrote",
            ),
            (
                erased.unfinished,
                "unfinished dead letter",
                " that a sidecar may still be writing; erase again in an hour",
            ),
            (
                recent,
                "stored object",
                " with no pointer, younger than --grace; run `headgate sweep` later",
            ),
        ] {
            lines.extend((count > 0).then(|| format!("Kept: {}{why}.", counted(count, noun))));
        }
        if has_cut && !self.dry_run {
            let on_disk = match self.left_segments {
                true => "its bytes may stay on the brokers' disks until a later erase",
                false => {
                    "the brokers delete its files at the next retention check, by default within 6 minutes"
                }
            };
            lines.push(format!(
                "No client can read what was erased, and {on_disk}."
            ));
        }
        lines
    }
}
