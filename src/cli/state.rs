//! `headgate state`: backing the state up, restoring it, and going on after a loss.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};

use super::outcome::Output;
use super::output::stdout;
use super::scope::By;
use super::target::Target;
use super::text_file;
use crate::format::state::Kind;
use crate::format::state::backup::Backup;
use crate::ops::state::{Contents, accept_loss, export, import};
use crate::services::Options;

const MAX_FILE: (u64, &str) = (1 << 30, "1 GiB");

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print a backup of all that the state topic holds
    Export {
        #[command(flatten, next_help_heading = "Which pipeline")]
        target: Target,
    },
    /// Restore a backup into a state topic that is new or was lost
    Import {
        /// What `state export` printed
        file: PathBuf,
        /// Put the built-in registry's schemas in --registry, under the same ids, and use that from now on
        #[arg(long)]
        move_schemas: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Go on without a state or dead-letter topic that was deleted or replaced
    AcceptLoss {
        /// The reason, for the audit trail
        #[arg(long, value_name = "TEXT")]
        why: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    output: Output,
    #[command(flatten, next_help_heading = "Which pipeline")]
    target: Target,
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    match action {
        Action::Export { target } => {
            let backup = export(&options(target)?).await?;
            stdout().write_all(&backup.encode().value)?;
            println!("");
            eprintln!("exported {}", Contents::of(&backup));
        }
        Action::Import {
            file,
            move_schemas,
            common,
        } => restore(&file, move_schemas, common).await?,
        Action::AcceptLoss { why, common } => accept(&why, common).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// None of these touches the store, which a laptop may have no way to open.
fn options(mut target: Target) -> anyhow::Result<Options> {
    target.store = None;
    target.options_without_policy_files()
}

async fn restore(file: &Path, moves_schemas: bool, common: Common) -> anyhow::Result<()> {
    let backup = read(file).with_context(|| format!("cannot import {}", file.display()))?;
    let options = options(common.target)?;
    let move_to = options.remote_registry.clone().filter(|_| moves_schemas);
    ensure!(
        move_to.is_some() == moves_schemas,
        "--move-schemas needs --registry"
    );
    let imported = import(&options, backup, move_to, &common.by.name).await?;
    for warning in &imported.warnings {
        eprintln!("warning: {warning}");
    }
    let mut lines = Vec::new();
    if imported.restored {
        lines.push(format!("Imported {}.", imported.contents));
        lines.push("Decisions, replays and discards since then are not in it.".to_owned());
    }
    if imported.moved_schemas {
        lines.push("The schemas are in the registry. Start every sidecar with --registry.".into());
    }
    lines.extend(imported.next_schema_id.map(about_ids));
    Ok(common.output.print(&imported, lines)?)
}

fn read(path: &Path) -> anyhow::Result<Backup> {
    let bytes = text_file::read(path, MAX_FILE)?;
    Backup::read(&bytes).map_err(|cause| anyhow!(cause))
}

async fn accept(why: &str, common: Common) -> anyhow::Result<()> {
    ensure!(!why.trim().is_empty(), "--why must give a reason");
    let accepted = accept_loss(&options(common.target)?, &common.by.name, why).await?;
    let goes_on = |topic| format!("The sidecars go on with `{topic}` as it is now.");
    let mut lines = Vec::from_iter(accepted.topics.iter().map(goes_on));
    lines.extend(accepted.next_schema_id.map(about_ids));
    lines.push(match accepted.topics.is_empty() {
        true => "No topic is lost, so nothing was changed.".to_owned(),
        false => "Run `headgate verify` to find the events that the topics lack.".to_owned(),
    });
    Ok(common.output.print(&accepted, lines)?)
}

fn about_ids(next: i32) -> String {
    format!(
        "The built-in registry's ids go on from {next}. Restart the producers that use it, since \
         they may hold ids that it no longer knows."
    )
}
