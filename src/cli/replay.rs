//! `headgate replay`: puts dead letters back in their topics.

use std::fs::File;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use super::dead_letters::choice::Choice;
use super::replay_progress::{Summary, exit_code, run_with_bar};
use super::scope::{By, Common, Purpose};
use super::sizes::BatchSizes;
use crate::format::export::ExportFile;
use crate::ops::dead_letters::corrections;
use crate::ops::replay::Replay;

#[derive(clap::Args)]
#[command(mut_arg("by", |it| it.help("Who replays, for the record")))]
pub struct Arguments {
    /// Say what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// The most records to write in a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    /// Replay the corrected records of this file from `dead-letters export`; - is standard input
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Also replay dead letters that could put an old row on top, and outranked ones that you name
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    by: By,

    #[command(flatten)]
    sizes: BatchSizes,
    #[command(flatten)]
    choice: Choice,

    #[command(flatten)]
    common: Common,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let path = arguments.file.as_deref();
    let file = path.map(read_export).transpose()?;
    let purpose = match arguments.dry_run {
        true => Purpose::DryRun(arguments.sizes.given()),
        false => Purpose::Replay(arguments.sizes.given()),
    };
    let services = arguments.common.scope.connect(purpose).await?;
    let corrections = match path.zip(file) {
        Some((path, file)) => {
            let encoded = corrections(&services, file).await;
            Some(encoded.with_context(|| path.display().to_string())?)
        }
        None => None,
    };
    let replay = Replay {
        filter: arguments.choice.filter(),
        corrections,
        is_dry_run: arguments.dry_run,
        force: arguments.force,
        rate: arguments.rate,
        by: arguments.by.name,
        ..Replay::default()
    };
    let progress = run_with_bar(&replay, &services).await?;
    let summary = Summary {
        dry_run: replay.is_dry_run,
        progress: &progress,
    };
    arguments.common.print(&summary, summary.lines())?;
    Ok(exit_code(&progress))
}

fn read_export(path: &Path) -> anyhow::Result<ExportFile> {
    let read = match path == Path::new("-") {
        true => ExportFile::read(std::io::stdin()),
        false => {
            let file = File::open(path);
            ExportFile::read(file.with_context(|| format!("cannot read {}", path.display()))?)
        }
    };
    read.with_context(|| path.display().to_string())
}
