//! `headgate changes expect`, `permits` and `withdraw`: approving a migration before it runs.

use std::time::Duration;

use super::Common;
use crate::ops::permits::{self, Expected, Permit};
use crate::policy::Rule;
use crate::protocol::topic::check_name;
use crate::services::Services;

#[derive(clap::Args)]
pub struct Expect {
    /// The topic of the table that will change
    #[arg(long, value_parser = check_name)]
    topic: String,
    /// A rule that the change will break, such as field-removed; give each one
    #[arg(long, required = true, value_delimiter = ',', value_parser = Rule::of_a_change)]
    rule: Vec<Rule>,
    /// A column in which it will break them; give each one
    #[arg(long, value_name = "NAME")]
    column: Vec<String>,
    /// How long the permit lasts, such as 30m or 2d
    #[arg(long = "for", value_name = "TIME", default_value = "24h")]
    #[arg(value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Who permits it, for the record
    #[arg(long, env = "USER", value_name = "NAME", default_value = "unknown")]
    by: String,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
pub struct List {
    /// Only this topic's
    #[arg(long, value_parser = check_name)]
    topic: Option<String>,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
pub struct Withdraw {
    /// A permit's id, from `expect` or `permits`
    id: String,
    /// Who withdraws it, for the record
    #[arg(long, env = "USER", value_name = "NAME", default_value = "unknown")]
    by: String,
    #[command(flatten)]
    pub(super) common: Common,
}

impl Expect {
    pub(super) async fn run(&self, services: &Services) -> anyhow::Result<()> {
        let expected = Expected {
            topic: self.topic.clone(),
            rules: self.rule.clone(),
            columns: self.column.clone(),
            duration: self.duration,
        };
        let given = permits::give(&services.state, expected, &self.by).await?;
        let Permit {
            id, topic, expires, ..
        } = &given.permit;
        let mut lines = vec![format!(
            "Permit {id} approves one change of {topic} until {expires}: {}.",
            given.permit.covers
        )];
        lines.extend(given.warnings.iter().map(|it| format!("  Warning: {it}")));
        Ok(self.common.print(&given, lines)?)
    }
}

impl List {
    pub(super) fn run(&self, services: &Services) -> std::io::Result<()> {
        let listed = permits::list(&services.state, self.topic.as_deref());
        let width = listed
            .iter()
            .map(|it| it.topic.len().min(249))
            .fold(5, usize::max);
        let row = |[id, expires, topic, what]: [&str; 4]| {
            format!("{id:12}  {expires:20}  {topic:width$}  {what}")
        };
        let rows = listed.iter().map(|it| {
            row([
                &it.id,
                &it.expires,
                &it.topic,
                &format!("{}, by {}", it.covers, it.by),
            ])
        });
        let header = match listed.is_empty() {
            true => "No permit is in force.".into(),
            false => row(["ID", "EXPIRES", "TOPIC", "COVERS"]),
        };
        self.common
            .print(&listed, [header].into_iter().chain(rows).collect())
    }
}

impl Withdraw {
    pub(super) async fn run(&self, services: &Services) -> anyhow::Result<()> {
        let permit = permits::withdraw(&services.state, &self.id, &self.by).await?;
        let line = format!("Withdrew permit {} of {}.", permit.id, permit.topic);
        Ok(self.common.print(&permit, vec![line])?)
    }
}
