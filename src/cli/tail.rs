//! `headgate tail`: prints a topic's committed records, whole and decoded, as lines of JSON.

use std::io::Write;

use super::output;
use super::scope::{Purpose, Scope};
use crate::kafka::{ClusterError, Start};
use crate::ops::tail::{Tail, TailError};
use crate::protocol::topic::check_name;
use crate::text::json_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic to read
    #[arg(value_parser = check_name)]
    topic: String,

    /// Start at the oldest record, not after the newest
    #[arg(long)]
    from_beginning: bool,

    /// Stop at the topic's end
    #[arg(long)]
    exit: bool,

    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Read this partition alone
    #[arg(long, value_name = "N")]
    partition: Option<i32>,

    #[command(flatten)]
    scope: Scope,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        topic, scope, exit, ..
    } = &arguments;
    let services = scope.connect_despite_mistakes(Purpose::Read).await?;
    if let Some(mistake) = services.policies.first_mistake() {
        eprintln!("warning: a stored policy cannot be used here: {mistake}");
    }
    let start = match arguments.from_beginning {
        true => Start::Beginning,
        false => Start::End,
    };
    let mut tail = Tail::open(&services, topic, arguments.partition, start, !exit).await?;
    let mut printed = 0;
    while Some(printed) != arguments.count && !output::is_closed() {
        match tail.next().await {
            Ok(None) => break,
            Ok(Some(line)) => {
                writeln!(output::stdout(), "{}", json_line(&line)?)?;
                printed += 1;
            }
            Err(skipped @ TailError::Skipped { .. }) => eprintln!("warning: {skipped}"),
            Err(TailError::Cluster(
                error @ (ClusterError::Unreadable(..) | ClusterError::Stalled(_)),
            )) if !exit => eprintln!("warning: {error}"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
