//! Which topics a sink connector reads, and in which consumer group.

use fancy_regex::Regex;

use super::Connector;
use super::transforms::whole_match;
use crate::cdc::has_placeholder;

pub enum Subscription {
    Topics(Vec<String>),
    Pattern(Regex),
}

impl Subscription {
    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.iter().any(|it| it == topic),
            Self::Pattern(pattern) => pattern.is_match(topic).unwrap_or(false),
        }
    }
}

impl Connector {
    /// A source has no topics. `None` for a placeholder, or an expression that only Java reads.
    pub fn subscription(&self) -> Option<Subscription> {
        let setting = |key| (self.settings.get(key)).filter(|_| self.is_sink());
        match (setting("topics"), setting("topics.regex")) {
            (Some(text), _) | (_, Some(text)) if has_placeholder(text) => None,
            (Some(_), _) => {
                let topics = self.settings.list("topics").map(str::to_owned);
                Some(Subscription::Topics(topics.collect()))
            }
            (_, Some(pattern)) => whole_match(pattern).map(Subscription::Pattern),
            (None, None) => Some(Subscription::Topics(Vec::new())),
        }
    }

    pub fn consumer_group(&self) -> String {
        let own = self.settings.get("consumer.override.group.id");
        own.map_or_else(|| format!("connect-{}", self.name), str::to_owned)
    }
}
