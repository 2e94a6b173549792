//! `headgate baselines`: the schemas that topics' records are judged against.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::ensure;
use wildmatch::WildMatch;

use super::scope::{Purpose, Scope};
use crate::ops::baselines::export_live;
use crate::ops::connect::Sizes;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print the baselines and the policies, as the file that `check database --baselines` reads
    Export {
        /// Only these topics; `*` and `?` are wildcards
        #[arg(long, value_name = "PATTERN")]
        topic: Vec<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    let Action::Export { topic, scope } = action;
    let services = scope.connect(Purpose::DryRun(Sizes::default())).await?;
    let topics = Vec::from_iter(topic.iter().map(|it| WildMatch::new(it)));
    let file = export_live(&services, &topics);
    ensure!(
        topics.is_empty() || !file.baselines.is_empty(),
        "no topic that matches --topic has a baseline"
    );
    stdout().write_all(file.encode().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
