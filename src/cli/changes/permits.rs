//! `headgate changes expect`, `permits` and `withdraw`: approving a migration before it runs.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use wildmatch::WildMatch;

use super::{Common, has_wildcard, pattern};
use crate::cli::scope::{By, wildcards};
use crate::ops::is_chosen;
use crate::ops::permits::{self, Expected, Permit};
use crate::policy::Rule;
use crate::services::Services;

#[derive(clap::Args)]
#[command(mut_arg("by", |it| it.help("Who permits it, for the record")))]
pub struct Expect {
    /// The topic of the table that will change; may be repeated, and may hold * and ?
    #[arg(long, required = true, value_parser = pattern)]
    topic: Vec<String>,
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
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
pub struct List {
    /// Only this topic's; may be repeated, and may hold * and ?
    #[arg(long, value_parser = pattern)]
    topic: Vec<String>,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
#[command(mut_arg("by", |it| it.help("Who withdraws it, for the record")))]
pub struct Withdraw {
    /// A permit's id, from `expect` or `permits`
    id: String,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    pub(super) common: Common,
}

impl Expect {
    /// Gives each topic a permit of its own. In JSON, one name gives an object, and all else an array.
    pub(super) async fn run(&self, services: &Services) -> anyhow::Result<()> {
        let (mut all, mut lines) = (Vec::new(), Vec::new());
        for topic in self.topics(services)? {
            let expected = Expected {
                topic,
                rules: self.rule.clone(),
                columns: self.column.clone(),
                duration: self.duration,
            };
            let given = permits::give(&services.state, expected, &self.by.name).await?;
            let Permit {
                id, topic, expires, ..
            } = &given.permit;
            lines.push(format!(
                "Permit {id} approves one change of {topic} until {expires}: {}.",
                given.permit.covers
            ));
            lines.extend(given.warnings.iter().map(|it| format!("  Warning: {it}")));
            all.push(given);
        }
        match (&self.topic[..], &all[..]) {
            ([name], [given]) if !has_wildcard(name) => self.common.print(given, lines)?,
            _ => self.common.print(&all, lines)?,
        }
        Ok(())
    }

    /// A pattern stands for the topics that have a baseline now.
    fn topics(&self, services: &Services) -> anyhow::Result<BTreeSet<String>> {
        let (baselines, mut topics) = (services.state.baselines(), BTreeSet::new());
        for given in &self.topic {
            let pattern = WildMatch::new(given);
            let found = match has_wildcard(given) {
                true => Vec::from_iter(baselines.topics().filter(|it| pattern.matches(it))),
                false => vec![&**given],
            };
            ensure!(
                !found.is_empty(),
                "no topic with a baseline matches `{given}`"
            );
            topics.extend(found.into_iter().map(str::to_owned));
        }
        Ok(topics)
    }
}

impl List {
    pub(super) fn run(&self, services: &Services) -> std::io::Result<()> {
        let topics = wildcards(&self.topic);
        let listed = permits::list(&services.state, |it| is_chosen(&topics, it));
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
        let permit = permits::withdraw(&services.state, &self.id, &self.by.name).await?;
        let line = format!("Withdrew permit {} of {}.", permit.id, permit.topic);
        Ok(self.common.print(&permit, vec![line])?)
    }
}
