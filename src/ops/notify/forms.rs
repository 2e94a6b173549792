//! A message in words, as a webhook's body with its signature, and in Slack's form.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::clock::Time;
use crate::format::state::messages::{News, Queued};
use crate::format::state::verification::VerifyOutcome;
use crate::text::counted;

const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub struct Message<'a> {
    pub topic: &'a str,
    pub queued: &'a Queued,
    pub console_url: &'a str,
}

impl Message<'_> {
    /// In the shape that Standard Webhooks recommends.
    pub(super) fn webhook(&self) -> Value {
        let mut body = json!(self.queued.news);
        body["timestamp"] = json!(Time(self.queued.at_ms));
        let data = &mut body["data"];
        data["topic"] = json!(self.topic);
        data["policy"] = json!(self.queued.policy);
        data["owner"] = json!(self.queued.owner);
        data["text"] = json!(self.text());
        data["url"] = json!(self.link());
        body
    }

    pub(super) fn slack(&self) -> Value {
        let mut lines = vec![self.text()];
        if let News::Held { differences, .. } = &self.queued.news {
            lines.extend(differences.iter().map(|it| format!("• {it}")));
        }
        lines.extend((self.queued.owner.as_ref()).map(|it| format!("Owner: {it}")));
        let (text, link) = (for_slack(&lines.join("\n")), for_slack(&self.link()));
        json!({"text": format!("{text}\n<{link}|Open the console>")})
    }

    fn text(&self) -> String {
        let topic = self.topic;
        match &self.queued.news {
            News::Held { changes, .. } if changes.is_empty() => format!(
                "`{topic}` is held: a dead letter waits under strict order, and later records are \
                 queued behind it."
            ),
            News::Held { changes, .. } => {
                format!(
                    "`{topic}` is held, and waits for a decision on {}.",
                    named(changes)
                )
            }
            News::Released {
                rejected_changes, ..
            } if rejected_changes.is_empty() => {
                format!("`{topic}` is released, and its events flow again.")
            }
            News::Released {
                rejected_changes, ..
            } => format!(
                "`{topic}` is released. The events of the rejected {} are still refused.",
                named(rejected_changes)
            ),
            News::VerifyFailed {
                outcome: VerifyOutcome::Incomplete,
                ..
            } => {
                format!("Verify could not compare all of `{topic}` with its table.")
            }
            News::VerifyFailed { differences, .. } => {
                format!(
                    "Verify found that `{topic}` differs in {}.",
                    counted(*differences, "row")
                )
            }
            News::LettersWait { changes, count } => format!(
                "`{topic}` still has {} to replay or discard after the decision on {}.",
                counted(*count, "dead letter"),
                named(changes)
            ),
        }
    }

    fn link(&self) -> String {
        let encoded = |text| utf8_percent_encode(text, NOT_IN_A_NAME);
        let topic = encoded(self.topic);
        let page = match &self.queued.news {
            News::Held { changes, .. } if !changes.is_empty() => {
                format!("topics/{topic}?change={}", encoded(&changes[0]))
            }
            News::LettersWait { .. } => format!("dead-letters?topic={topic}"),
            _ => format!("topics/{topic}"),
        };
        let console = self.console_url.split('#').next().unwrap_or_default();
        format!("{}/#/{page}", console.trim_end_matches('/'))
    }
}

fn named(changes: &[String]) -> String {
    let noun = if changes.len() == 1 {
        "change"
    } else {
        "changes"
    };
    format!("{noun} {}", changes.join(", "))
}

/// Slack's mentions and named links are made with these three characters.
fn for_slack(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// One signature of the header `webhook-signature`.
pub fn signature(secret: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    let mac = mac.chain_update(format!("{id}.{timestamp}.{body}"));
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}
