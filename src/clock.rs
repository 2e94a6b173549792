//! The time now, and times as people and JSON get them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The end of the year 9999, past which RFC 3339 has no form.
const LAST_MS: i64 = 253_402_300_799_000;

#[cfg(test)]
thread_local! {
    /// When a simulation on this thread began.
    static SIMULATED_SINCE: std::cell::Cell<Option<tokio::time::Instant>> = Default::default();
}

/// From now on, this thread's time starts in 2027 and follows tokio's clock, which can be paused.
#[cfg(test)]
pub fn simulate() {
    SIMULATED_SINCE.set(Some(tokio::time::Instant::now()));
}

pub fn now_ms() -> i64 {
    #[cfg(test)]
    if let Some(since) = SIMULATED_SINCE.get() {
        return 1_800_000_000_000 + since.elapsed().as_millis() as i64;
    }
    UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as i64)
}

/// RFC 3339, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(now_ms())
    }

    pub fn in_whole_seconds(self) -> String {
        humantime::format_rfc3339_seconds(self.clamped()).to_string()
    }

    fn clamped(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.0.clamp(0, LAST_MS) as u64)
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(self.clamped()))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = humantime::parse_rfc3339_weak(&String::deserialize(deserializer)?).ok();
        let since = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since.map(|it| Self(it.as_millis() as i64)).ok_or_else(|| {
            serde::de::Error::custom("expected a time in UTC, such as 2026-01-31T09:00:00Z")
        })
    }
}
