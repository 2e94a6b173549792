//! The flags that the commands on a pipeline share: which pipeline, which of its topics, who acts,
//! and in which form the result is printed.

use std::io;

use anyhow::bail;
use serde::Serialize;
use wildmatch::WildMatch;

use super::outcome::Output;
use super::policy_files::PolicyFiles;
use super::target::{Target, host_name};
use crate::format::identity::unverified_name;
pub use crate::ops::pipeline::Purpose;
use crate::ops::pipeline::{Given, connect};
use crate::services::Services;
use crate::text::printable;

#[derive(clap::Args)]
#[command(next_help_heading = "Which pipeline")]
pub struct Scope {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    policy_files: PolicyFiles,
}

impl Scope {
    pub async fn connect(&self, purpose: Purpose) -> anyhow::Result<Services> {
        let services = self.connect_despite_mistakes(purpose).await?;
        let mistake = services.policies.first_mistake();
        if let Some(mistake) = mistake.filter(|_| purpose.uses_policies()) {
            bail!("a stored policy cannot be used here: {mistake}");
        }
        Ok(services)
    }

    /// Leaves it to the caller to look for a stored policy that cannot be used.
    pub async fn connect_despite_mistakes(&self, purpose: Purpose) -> anyhow::Result<Services> {
        let mut target = self.target.clone();
        let files = if purpose.uses_policies() {
            self.policy_files.given()?
        } else {
            // No decision touches the store, which a laptop may have no way to open.
            target.store = None;
            Given::default()
        };
        let given = Given {
            has_dead_letter_topic: target.dead_letter_topic.is_given,
            registry_login: target.registry_login()?,
            host: host_name(),
            ..files
        };
        let options = target.options_without_policy_files()?;
        let warn = |text: String| eprintln!("warning: {}", printable(&text, 4000));
        let services = connect(options, given, purpose, &warn).await?;
        let unreadable = services.state.unreadable();
        for record in unreadable.iter().filter(|it| it.is_junk_mark()) {
            warn(record.to_string());
        }
        Ok(services)
    }
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub scope: Scope,
}

impl Common {
    pub fn print(&self, json: &impl Serialize, lines: Vec<String>) -> io::Result<()> {
        self.output.print(json, lines)
    }
}

#[derive(clap::Args)]
pub struct By {
    /// Who decides, for the record
    #[arg(id = "by", long, env = "USER", value_name = "NAME", default_value = "unknown", value_parser = unverified_name)]
    pub name: String,
}

/// From the values of a flag that takes `*` and `?`.
pub fn wildcards(patterns: &[String]) -> Vec<WildMatch> {
    patterns.iter().map(|it| WildMatch::new(it)).collect()
}
