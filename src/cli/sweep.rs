//! `headgate sweep`: deletes stored bodies that no record points to any more.

use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;

use super::target::{Target, topic};
use crate::store::sweep::{Sweep, Swept};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,

    /// Sweep this topic alone
    #[arg(long, value_parser = topic)]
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
    let connection = target.connect().await?;
    let store = target
        .open_store(&connection)
        .await?
        .context("there is nothing to sweep without --store")?;
    let sweep = Sweep {
        store: &store,
        cluster: &connection.cluster,
        grace,
        dry_run,
    };
    let mut topics = sweep.topics().await?;
    topics.retain(|found| {
        super::target::topic(found).is_ok() && topic.as_ref().is_none_or(|wanted| wanted == found)
    });
    if topics.is_empty() && !json {
        println!("no bodies are stored");
    }
    for topic in topics {
        let swept = sweep.sweep(&topic).await?;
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
    Ok(())
}
