//! The flags by which `dead-letters` and `replay` choose letters.

use std::time::SystemTime;

use crate::cli::scope::wildcards;
use crate::format::dead_letter::LetterId;
use crate::gate::Rule;
use crate::ops::dead_letters::Filter;
use crate::ops::dead_letters::filter::Bound;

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

    /// Only those that were there when `list` printed this bound
    #[arg(long)]
    bound: Option<Bound>,
}

impl Choice {
    /// A bound chooses nothing by itself.
    pub fn is_empty(&self) -> bool {
        let texts = [&self.rule, &self.change, &self.key];
        self.ids.is_empty()
            && self.topic.is_empty()
            && texts.iter().all(|text| text.is_none())
            && self.since.or(self.until).is_none()
    }

    pub fn filter(&self) -> Filter {
        Filter {
            topics: wildcards(&self.topic),
            rule: self.rule.clone(),
            change: self.change.clone(),
            key: self.key.clone(),
            since_ms: self.since,
            until_ms: self.until,
            ids: self.ids.iter().copied().collect(),
            bound: self.bound.clone(),
        }
    }
}

fn rule(text: &str) -> Result<String, String> {
    Rule::check_name(text).map_err(|names| format!("the rules are {names}"))?;
    Ok(text.to_owned())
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
