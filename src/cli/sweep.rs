//! `headgate sweep`: deletes stored bodies that no record points to any more.

use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;

use super::target::Target;
use crate::ops::sweep::{Sweep, SweepError, Swept};
use crate::protocol::topic::check_name;
use crate::services::Services;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,

    /// Sweep this topic alone
    #[arg(long, value_parser = check_name)]
    topic: Option<String>,

    /// Keep any body younger than this, since its pointer may still be on its way
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    grace: Duration,

    /// List what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,

    /// Print one JSON object for each topic
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        target,
        topic,
        grace,
        dry_run,
        json,
    } = arguments;
    let services = Services::connect(&target.options_without_policy_files()?).await?;
    let store = services
        .store
        .as_ref()
        .context("there is nothing to sweep without --store")?;
    let sweep = Sweep {
        store,
        cluster: &services.cluster,
        grace,
        dry_run,
    };
    let mut topics = sweep.topics().await?;
    topics.retain(|found| topic.as_ref().is_none_or(|wanted| wanted == found));
    if topics.is_empty() && !json {
        println!("no bodies are stored");
    }
    let mut unread = Vec::new();
    for topic in topics {
        let swept = match sweep.sweep(&topic).await {
            Err(error @ SweepError::Unread(..)) => {
                unread.push(error.to_string());
                continue;
            }
            swept => swept?,
        };
        if json {
            println!("{}", serde_json::to_string(&swept)?);
            continue;
        }
        let Swept {
            referenced,
            recent,
            unreferenced,
            unreferenced_bytes,
            ..
        } = swept;
        let (verb, bytes) = (
            if dry_run { "would delete" } else { "deleted" },
            ByteSize(unreferenced_bytes),
        );
        println!(
            "{topic}: {verb} {} ({bytes}); kept {referenced} in use and {recent} inside the grace period",
            unreferenced.len()
        );
        unreferenced
            .iter()
            .filter(|_| dry_run)
            .for_each(|name| println!("  {name}"));
    }
    anyhow::ensure!(unread.is_empty(), "{}", unread.join("\n"));
    Ok(())
}
