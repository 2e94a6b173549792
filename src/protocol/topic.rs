//! The settings of a topic that decide what may be written to it, and whether it keeps it.

/// A request over `socket.request.max.bytes` gets a closed socket rather than an error, so batches
/// stay under that setting's default whatever the topic allows.
const MAX_BATCH_BYTES: usize = (100 << 20) - (64 << 10);
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicSettings {
    pub max_batch_bytes: usize,
    pub compacted: bool,
    /// Whether retention deletes its records.
    pub expires: bool,
    pub stores_uncompressed: bool,
    /// Whether the broker gives each batch the time of its append.
    pub is_restamped: bool,
    /// How long compaction keeps a tombstone.
    pub delete_retention_ms: i64,
    /// How long retention keeps a record, if it deletes by age.
    pub retention_ms: Option<i64>,
    /// How far a record's timestamp may lie before the broker's clock, and after it.
    timestamp_before_max_ms: i64,
    timestamp_after_max_ms: i64,
}

impl TopicSettings {
    /// Kafka's defaults, for a topic that has not been asked about.
    pub const ASSUMED: Self = Self {
        max_batch_bytes: DEFAULT_MAX_MESSAGE_BYTES,
        compacted: false,
        expires: false,
        stores_uncompressed: false,
        is_restamped: false,
        delete_retention_ms: i64::MAX,
        retention_ms: None,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
    };

    pub fn read<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let number = |name| setting(name).and_then(|text| text.parse::<i64>().ok());
        let size = |name| number(name).and_then(|bytes| usize::try_from(bytes).ok());
        let cleanup = setting("cleanup.policy")?;
        let limited = |name| number(name).is_some_and(|limit| limit >= 0);
        let is_restamped = setting("message.timestamp.type") == Some("LogAppendTime");
        let skew = |name| {
            let limit = number(name).or(number("message.timestamp.difference.max.ms"));
            limit.filter(|_| !is_restamped).unwrap_or(i64::MAX)
        };
        Some(Self {
            max_batch_bytes: size("max.message.bytes")?
                .min(size("segment.bytes").unwrap_or(usize::MAX))
                .min(MAX_BATCH_BYTES),
            compacted: cleanup.contains("compact"),
            expires: cleanup.contains("delete")
                && (number("retention.ms").is_none_or(|ms| ms >= 0) || limited("retention.bytes")),
            stores_uncompressed: setting("compression.type") == Some("uncompressed"),
            is_restamped,
            delete_retention_ms: number("delete.retention.ms").unwrap_or(i64::MAX),
            retention_ms: number("retention.ms")
                .filter(|ms| *ms >= 0 && cleanup.contains("delete")),
            timestamp_before_max_ms: skew("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: skew("message.timestamp.after.max.ms"),
        })
    }

    pub fn with_max_batch_bytes(self, max_batch_bytes: usize) -> Self {
        Self {
            max_batch_bytes,
            ..self
        }
    }

    /// `None` unless it is compacted.
    pub fn tombstones_last_ms(&self) -> Option<i64> {
        self.compacted.then_some(self.delete_retention_ms)
    }

    pub fn takes_timestamp(&self, timestamp_ms: i64, now_ms: i64) -> bool {
        const NONE: i64 = -1;
        let earliest = now_ms.saturating_sub(self.timestamp_before_max_ms);
        let latest = now_ms.saturating_add(self.timestamp_after_max_ms);
        timestamp_ms == NONE || (earliest..=latest).contains(&timestamp_ms)
    }
}

/// The name, if Kafka allows a topic to have it.
pub fn check_name(name: &str) -> Result<String, &'static str> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    match (1..=249).contains(&name.len()) && name.chars().all(is_legal) {
        true => Ok(name.to_owned()),
        false => {
            Err("a topic's name is up to 249 ASCII letters, digits, dots, dashes and underscores")
        }
    }
}

/// A topic that headgate keeps for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnTopic {
    DeadLetters,
    State,
}

impl OwnTopic {
    pub fn created_with(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::DeadLetters => &[
                ("cleanup.policy", "delete"),
                ("retention.ms", "-1"),
                ("retention.bytes", "-1"),
            ],
            Self::State => &[
                ("cleanup.policy", "compact"),
                ("max.message.bytes", "8388608"),
            ],
        }
    }

    /// The settings to apply, if those that it has would lose records.
    pub fn remedy(self, settings: TopicSettings) -> Option<&'static str> {
        match self {
            Self::DeadLetters if settings.expires || settings.compacted => {
                Some("cleanup.policy=delete, retention.ms=-1 and retention.bytes=-1")
            }
            Self::State if settings.expires => Some("cleanup.policy=compact"),
            _ => None,
        }
    }
}

/// How one of them shows that it is not the one that the pipeline had.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Loss {
    #[error("has been deleted")]
    Missing,
    #[error("has been deleted and made anew")]
    Replaced,
    #[error("is new although the dead-letter topic is not")]
    OnlyDeadLetters,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cleanup: &str, retention_ms: &str, retention_bytes: &str) -> TopicSettings {
        TopicSettings::read(|name| match name {
            "cleanup.policy" => Some(cleanup),
            "retention.ms" => Some(retention_ms),
            "retention.bytes" => Some(retention_bytes),
            "max.message.bytes" => Some("5000000"),
            "segment.bytes" => Some("2000000"),
            _ => None,
        })
        .unwrap()
    }

    #[test]
    fn a_segment_bounds_a_batch() {
        assert_eq!(read("delete", "-1", "-1").max_batch_bytes, 2_000_000);
    }

    #[test]
    fn every_way_to_lose_a_dead_letter_or_the_state_is_noticed() {
        for (settings, keeps_letters, keeps_state) in [
            (read("delete", "-1", "-1"), true, true),
            (read("delete", "604800000", "-1"), false, false),
            (read("delete", "-1", "1000"), false, false),
            (read("compact", "604800000", "-1"), false, true),
            (read("compact,delete", "604800000", "-1"), false, false),
        ] {
            assert_eq!(
                OwnTopic::DeadLetters.remedy(settings).is_none(),
                keeps_letters,
                "{settings:?}"
            );
            assert_eq!(
                OwnTopic::State.remedy(settings).is_none(),
                keeps_state,
                "{settings:?}"
            );
        }
    }
}
