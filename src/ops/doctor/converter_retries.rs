//! Judges whether a converter goes on asking the registry port while headgate restarts.

use super::Severity::{Serious, Warning};
use super::review::Review;

/// How long a converter should go on asking a registry port that is closed.
const RESTART_MS: i64 = 5 * 60 * 1000;
const RELEASES_THAT_RETRY: &str = "7.4.10, 7.5.9, 7.6.6, 7.7.4, 7.8.3 or 7.9.2";

/// Connect retries no refused connection, whatever `errors.retry.timeout` says. Only the
/// converter's own client does.
pub fn judge(review: &mut Review, converter: &str) -> Option<()> {
    let place = review.place_of(converter)?;
    place
        .get(converter)
        .filter(|class| class.starts_with("io.confluent."))?;
    let urls = format!("{converter}.schema.registry.url");
    let urls = review.known(&urls, place.get(&urls)?)?;
    // The client goes on to the next address by itself.
    if urls.matches("://").count() > 1 {
        return None;
    }
    let mut number = |name: &str, default: i64| {
        let key = format!("{converter}.{name}");
        match place.get(&key) {
            Some(text) => review.known(&key, text)?.parse().ok(),
            None => Some(default),
        }
    };
    let retries = number("max.retries", 3)?;
    let first_ms = number("retries.wait.ms", 1000)?;
    let waits_ms = mean_wait_ms(retries, first_ms, number("retries.max.wait.ms", 20_000)?);
    // The client adds one to it, in 32 bits, and then makes no call at all.
    let (severity, problem) = if retries >= i32::MAX.into() {
        let problem = format!(
            "{converter}.max.retries is too large for the converter, so every call to the registry fails."
        );
        (Serious, problem)
    } else if waits_ms < RESTART_MS {
        let seconds = waits_ms / 1000;
        let problem = format!(
            "{converter} gives up on a closed registry port after about {seconds} s, so a new schema during a restart of headgate fails the task."
        );
        (Warning, problem)
    } else {
        return None;
    };
    review.notes.add(
        severity,
        "converter-retries",
        problem,
        format!("Set {converter}.max.retries=100, with the default waits. That takes a converter from {RELEASES_THAT_RETRY} on; give an older one two sidecars in {converter}.schema.registry.url."),
    );
    Some(())
}

/// Confluent's client doubles a limit up to `longest_ms`, and waits for a random part of it.
fn mean_wait_ms(retries: i64, first_ms: i64, longest_ms: i64) -> i64 {
    let limit_ms = |retry: i64| first_ms.saturating_mul(1 << retry).min(longest_ms).max(0);
    let doubling = (0..retries.min(30)).map(limit_ms);
    let rest = limit_ms(30).saturating_mul(retries.max(30) - 30);
    doubling.fold(rest, i64::saturating_add) / 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cdc::Properties;
    use crate::ops::connectors::Connector;
    use crate::ops::doctor::{Report, Surroundings, connector};

    #[test]
    fn a_converter_must_outlast_a_restart_or_have_another_sidecar() {
        for (more, expected) in [
            ("", Some(Warning)),
            ("max.retries=30", Some(Warning)),
            ("max.retries=100", None),
            ("max.retries=100;retries.max.wait.ms=100", Some(Warning)),
            ("retries.wait.ms=600000;retries.max.wait.ms=600000", None),
            ("max.retries=-9223372036854775808", Some(Warning)),
            ("max.retries=2147483647", Some(Serious)),
            ("max.retries=${env:RETRIES}", None),
            ("schema.registry.url=http://a:9191,http://b:9191", None),
        ] {
            let text = format!(
                "connector.class=A\nkey.converter=io.confluent.connect.avro.AvroConverter\
                 ;schema.registry.url=http://a:9191;{more}"
            );
            let text = text.replace(';', "\nkey.converter.");
            let settings = Properties::parse(&text, "connector.class").unwrap();
            let (connector, mut report) = (Connector::new("a", settings), Report::default());
            connector::judge(&connector, &Surroundings::default(), true, &mut report);
            let mut findings = report.findings.iter();
            let found = findings.find(|it| it.check == "converter-retries");
            assert_eq!(found.map(|it| it.severity), expected, "{more}");
        }
    }
}
