//! Where messages can go. A Slack URL is itself a secret, so no error quotes a value of the file.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url, redirect};
use toml::{Spanned, Value};

use super::forms::{Message, signature};
use crate::clock::now_ms;
use crate::policy::destination_name;
use crate::tls;

const TIMEOUT: Duration = Duration::from_secs(15);
/// As Standard Webhooks sets them.
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 24..=64;

/// By name.
pub type Destinations = BTreeMap<String, Destination>;

#[derive(Clone)]
pub struct Destination {
    http: Client,
    url: Url,
    form: Form,
}

#[derive(Clone)]
enum Form {
    /// With each secret that it is signed by.
    Webhook(Vec<Vec<u8>>),
    Slack,
}

/// Why a destination did not take a message.
pub struct Refusal {
    pub cause: String,
    /// It has said that it wants no more.
    pub is_final: bool,
    pub retry_after: Duration,
}

impl Refusal {
    pub fn because(cause: String) -> Self {
        Self {
            cause,
            is_final: false,
            retry_after: Duration::ZERO,
        }
    }
}

impl Destination {
    pub async fn post(&self, message: &Message<'_>) -> Result<(), Refusal> {
        let request = self.http.post(self.url.clone());
        let request = match &self.form {
            Form::Slack => request.json(&message.slack()),
            Form::Webhook(secrets) => {
                let (id, timestamp) = (&message.queued.id, now_ms() / 1000);
                let body = message.webhook().to_string();
                let signatures = secrets.iter().map(|it| signature(it, id, timestamp, &body));
                request
                    .header(CONTENT_TYPE, "application/json")
                    .header("webhook-id", id)
                    .header("webhook-timestamp", timestamp)
                    .header("webhook-signature", Vec::from_iter(signatures).join(" "))
                    .body(body)
            }
        };
        let response = (request.send().await)
            .map_err(|error| Refusal::because(format!("{:#}", anyhow!(error.without_url()))))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let seconds =
            (response.headers().get(RETRY_AFTER)).and_then(|it| it.to_str().ok()?.parse().ok());
        Err(Refusal {
            cause: match status.is_redirection() {
                true => format!("it answered {status}, and no redirect is followed"),
                false => format!("it answered {status}"),
            },
            is_final: status == StatusCode::GONE,
            retry_after: Duration::from_secs(seconds.unwrap_or(0)),
        })
    }
}

/// Reads the file of `--destinations`, or reports each of its sections that has a mistake.
pub fn parse_destinations(text: &str) -> anyhow::Result<Destinations> {
    let text = text.trim_start_matches('\u{feff}');
    let line = |offset| text.bytes().take(offset).filter(|it| *it == b'\n').count() + 1;
    let sections: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let line = line(error.span().map_or(0, |span| span.start));
        anyhow!("line {line}: not valid TOML: {}", error.message().trim())
    })?;
    let http = tls::http_client().redirect(redirect::Policy::none());
    let http = http
        .timeout(TIMEOUT)
        .user_agent(concat!("headgate/", env!("CARGO_PKG_VERSION")))
        .build()?;
    let (mut destinations, mut mistakes) = (Destinations::new(), Vec::new());
    for (name, section) in &sections {
        let added = read(section, &http).and_then(|destination| {
            match destinations.insert(destination_name(name.get_ref())?, destination) {
                Some(_) => Err("another destination has the same name"),
                None => Ok(()),
            }
        });
        mistakes.extend(
            added
                .err()
                .map(|why| format!("line {}: {why}", line(name.span().start))),
        );
    }
    if !mistakes.is_empty() {
        bail!(mistakes.join("\n"));
    }
    Ok(destinations)
}

fn read(section: &Value, http: &Client) -> Result<Destination, &'static str> {
    let section = (section.as_table()).ok_or("each destination is a section, such as [on-call]")?;
    let (mut url, mut format, mut secrets) = (None, None, None);
    for (key, value) in section {
        *match &*key.to_ascii_lowercase() {
            "url" => &mut url,
            "format" => &mut format,
            "secret" => &mut secrets,
            _ => return Err("a destination has only the keys `url`, `format` and `secret`"),
        } = Some(
            value
                .as_str()
                .ok_or("a destination's values are strings, in quotes")?
                .trim(),
        );
    }
    let url = url.and_then(|it| Url::parse(it).ok());
    let url = url.filter(|it| ["http", "https"].contains(&it.scheme()));
    let url = url.ok_or("this destination needs a `url` that starts with https:// or http://")?;
    let secrets = secrets.filter(|it| !it.is_empty());
    let form = match (&*format.unwrap_or("webhook").to_ascii_lowercase(), secrets) {
        ("webhook", Some(secrets)) => Form::Webhook(
            secrets
                .split_whitespace()
                .map(secret)
                .collect::<Result<_, _>>()?,
        ),
        ("webhook", None) => {
            return Err(r#"this destination needs a `secret`, or format = "slack""#);
        }
        ("slack", None) => Form::Slack,
        ("slack", Some(_)) => return Err("Slack's form is not signed, so it takes no `secret`"),
        _ => return Err(r#"`format` must be "webhook" or "slack""#),
    };
    Ok(Destination {
        http: http.clone(),
        url,
        form,
    })
}

fn secret(text: &str) -> Result<Vec<u8>, &'static str> {
    let bytes = text
        .strip_prefix("whsec_")
        .and_then(|it| BASE64_STANDARD.decode(it).ok());
    bytes.filter(|it| SECRET_BYTES.contains(&it.len())).ok_or(
        "`secret` must be whsec_ and the base64 of 24 to 64 bytes; make one with \
         echo \"whsec_$(openssl rand -base64 32)\"",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_from_another_editor_names_the_same_destinations() {
        let text = "\u{feff}[On_Call]\r\nURL = ' https://a/b '\r\n\r\nFormat = 'Slack'\r\n";
        assert!(parse_destinations(text).unwrap().keys().eq(["on-call"]));
    }

    #[test]
    fn each_mistake_has_its_line_and_quotes_nothing() {
        for (section, cause) in [
            ("url = 'hidden'\nformat = 'slack'", "needs a `url`"),
            ("url = 'https://a/hidden'", "needs a `secret`"),
            (
                "url = 'https://a'\nsecret = 'whsec_hidden=='",
                "24 to 64 bytes",
            ),
            ("url = 'https://a'\nformat = 'hidden'", "`format` must be"),
            ("hidden = 'https://a'", "only the keys"),
        ] {
            let error = parse_destinations(&format!("\n[a]\n{section}"))
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.starts_with("line 2: ") && error.contains(cause),
                "{error}"
            );
            assert!(!error.contains("hidden"), "{error}");
        }
        let error = parse_destinations("[a]\nurl = https://a/hidden")
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.starts_with("line 2: ") && !error.contains("hidden"),
            "{error}"
        );
    }
}
