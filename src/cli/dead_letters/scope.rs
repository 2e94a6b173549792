//! What `dead-letters` and `replay` share: the flags that choose letters, and the pipeline.

use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::RwLock;
use wildmatch::WildMatch;

use crate::budget::Budget;
use crate::cli::policy_files;
use crate::cli::target::{Connection, Target};
use crate::gate::{Gate, Rule};
use crate::policy::Policies;
use crate::replay::{Filter, LetterId, Parts, Pipeline};
use crate::store::Store;

/// Only sizes the largest response that is taken from a broker; nothing is set aside.
const BUDGET_BYTES: usize = 1 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Which dead letters")]
pub struct Choice {
    /// Only these, by id
    #[arg(value_name = "ID")]
    ids: Vec<LetterId>,

    /// Only this topic's; may be repeated, and may hold * and ?
    #[arg(long)]
    topic: Vec<String>,

    /// Only those refused under this rule
    #[arg(long, value_parser = rule)]
    rule: Option<String>,

    /// Only those refused for this pending change
    #[arg(long, value_name = "ID")]
    change: Option<String>,

    /// Only this key's: its text, its JSON, or the value of its one column
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,

    /// Only those dead-lettered since then: 2h (ago), 2026-03-01 or 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    since: Option<i64>,

    /// Only those dead-lettered before then
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    until: Option<i64>,
}

impl Choice {
    pub fn is_empty(&self) -> bool {
        let texts = [&self.rule, &self.change, &self.key];
        self.ids.is_empty()
            && self.topic.is_empty()
            && texts.iter().all(|text| text.is_none())
            && self.since.or(self.until).is_none()
    }

    pub fn filter(&self) -> Filter {
        Filter {
            topics: self.topic.iter().map(|it| WildMatch::new(it)).collect(),
            rule: self.rule.clone(),
            change: self.change.clone(),
            key: self.key.clone(),
            since_ms: self.since,
            until_ms: self.until,
            ids: self.ids.iter().copied().collect(),
        }
    }
}

fn rule(text: &str) -> Result<String, String> {
    let names: Vec<_> = Rule::ALL.iter().map(|rule| rule.name()).collect();
    match names.contains(&text) {
        true => Ok(text.to_owned()),
        false => Err(format!("the rules are {}", names.join(", "))),
    }
}

fn time_ms(text: &str) -> Result<i64, &'static str> {
    let ago = humantime::parse_duration(text).ok();
    let time = ago
        .and_then(|ago| SystemTime::now().checked_sub(ago))
        .or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok())
        .ok_or("expected a time ago, such as 2h, or a date or time in UTC, such as 2026-03-01T12:00:00Z")?;
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    Ok(since_epoch.unwrap_or_default().as_millis() as i64)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which pipeline")]
pub struct Scope {
    #[command(flatten)]
    target: Target,

    /// The sidecars' folder of policy files [default: ./policies, if it exists]
    #[arg(long, env = "HEADGATE_POLICIES", value_name = "DIR")]
    policies: Option<PathBuf>,

    /// The sidecars' folder of schema files
    #[arg(long, env = "HEADGATE_SCHEMAS", value_name = "DIR")]
    schemas: Option<PathBuf>,
}

/// Owns what a `Pipeline` borrows.
pub struct Opened<'a> {
    target: &'a Target,
    connection: Connection,
    gate: Gate,
    policies: RwLock<Policies>,
    store: Option<Store>,
    budget: Budget,
}

impl Scope {
    pub async fn open(&self) -> anyhow::Result<Opened<'_>> {
        let target = &self.target;
        let own_topics = [&*target.dead_letter_topic, &*target.state_topic];
        let policies = policy_files::read(
            self.policies.as_deref(),
            self.schemas.as_deref(),
            &own_topics,
        )?;
        let connection = target.connect().await?;
        let policies = policies.with_stored(&connection.state.policies(), true);
        if let Some(mistake) = policies
            .standings()
            .values()
            .find_map(|it| it.mistakes.first())
        {
            anyhow::bail!("a stored policy cannot be used here: {mistake}");
        }
        let store = target.open_store(&connection).await?;
        Ok(Opened {
            target,
            connection,
            gate: Gate::default(),
            policies: RwLock::new(policies),
            store,
            budget: Budget::new(BUDGET_BYTES),
        })
    }
}

impl Opened<'_> {
    pub async fn pipeline(&self) -> anyhow::Result<Pipeline<'_>> {
        let parts = Parts {
            cluster: &self.connection.cluster,
            state: &self.connection.state,
            gate: &self.gate,
            policies: &self.policies,
            registry: &self.connection.registry,
            store: self.store.as_ref(),
            responses: &self.budget.responses,
            dead_letter_topic: &self.target.dead_letter_topic,
            state_topic: &self.target.state_topic,
        };
        Ok(Pipeline::connect(parts).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_date_a_moment_or_a_while_ago() {
        assert_eq!(time_ms("1970-01-02"), Ok(86_400_000));
        assert_eq!(time_ms("1970-01-01T00:00:01.5Z"), Ok(1500));
        assert_eq!(time_ms("1970-01-01 00:01:00"), Ok(60_000));
        assert!(time_ms("2h").unwrap() < time_ms("1h").unwrap());
        assert!(time_ms("01/02/2026").is_err());
    }
}
