//! A bearer token, and the loop that gets the next one before it expires.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::clock::{Time, now_ms};

/// Inside the time that a login to a broker has, so that the error names the token.
const ISSUE_TIMEOUT: Duration = Duration::from_secs(8);
/// The clock is looked at this often, since a timer stands still while its machine is suspended.
const POLL_EVERY: Duration = Duration::from_millis(500);
/// The pause after a failure doubles between these two.
const MIN_RETRY_MS: i64 = 250;
const MAX_RETRY_MS: i64 = 5000;
/// Brokers take no more, unless their `sasl.server.max.receive.size` is raised.
const MAX_TOKEN_BYTES: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct TokenError(pub String);

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Token {
    text: String,
    /// Unknown for a token that is no JWT, unless its issuer said.
    pub expires: Option<Time>,
}

impl Token {
    pub fn new(text: String) -> Result<Self, TokenError> {
        let is_fit = (1..=MAX_TOKEN_BYTES).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_fit {
            let rule =
                "a token is up to 512 KiB of ASCII with no spaces, and has no `Bearer` before it";
            return Err(TokenError(rule.to_owned()));
        }
        let expires = expiry_of_jwt(&text);
        Ok(Self { text, expires })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// When it expired, if it has by this machine's clock.
    pub fn expired(&self) -> Option<Time> {
        self.expires.filter(|time| *time <= Time::now())
    }
}

/// The signature is for the broker to check.
fn expiry_of_jwt(text: &str) -> Option<Time> {
    let claims = text.split('.').nth(1)?.trim_end_matches('=');
    let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    Some(Time((claims.get("exp")?.as_f64()? * 1000.0) as i64))
}

/// A new token, with the time after which to ask for the next.
pub struct Issued {
    pub token: Token,
    pub renew_after_ms: i64,
}

/// What the last attempt to get a token came to. `None` until the first has ended.
pub type Issue = Option<Result<Token, TokenError>>;

#[derive(Clone)]
pub struct TokenSource(pub watch::Receiver<Issue>);

impl TokenSource {
    /// Asks `issue` for a token now, and again whenever one is due, for as long as anyone uses them.
    pub(super) fn renewed_by<F>(issue: impl Fn() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Issued, TokenError>> + Send + 'static,
    {
        let (latest, source) = watch::channel(None);
        tokio::spawn(renew(latest, issue));
        Self(source)
    }

    /// Waits only for the very first.
    pub async fn current(&self) -> Result<Token, TokenError> {
        let mut latest = self.0.clone();
        let issue = latest.wait_for(Option::is_some).await;
        let issue = issue.ok().and_then(|it| it.clone());
        issue.unwrap_or_else(|| Err(TokenError("headgate is stopping".to_owned())))
    }
}

async fn renew<F>(latest: watch::Sender<Issue>, issue: impl Fn() -> F)
where
    F: Future<Output = Result<Issued, TokenError>>,
{
    let (mut retry_ms, mut reported) = (MIN_RETRY_MS, None);
    while !latest.is_closed() {
        let too_slow = |_| Err(TokenError("its issuer did not answer in time".to_owned()));
        let pause_ms = match timeout(ISSUE_TIMEOUT, issue())
            .await
            .unwrap_or_else(too_slow)
        {
            Ok(issued) => {
                if reported.take().is_some() {
                    tracing::info!("tokens are issued again");
                }
                latest.send_replace(Some(Ok(issued.token)));
                retry_ms = MIN_RETRY_MS;
                issued.renew_after_ms
            }
            Err(error) => {
                if reported.as_ref() != Some(&error) {
                    tracing::warn!(%error, "cannot get a new token; the last one is used until it expires");
                }
                if !matches!(&*latest.borrow(), Some(Ok(token)) if token.expired().is_none()) {
                    latest.send_replace(Some(Err(error.clone())));
                }
                reported = Some(error);
                retry_ms = (2 * retry_ms).min(MAX_RETRY_MS);
                retry_ms
            }
        };
        let due_ms = now_ms().saturating_add(pause_ms);
        sleep(POLL_EVERY).await;
        while now_ms() < due_ms && !latest.is_closed() {
            sleep(POLL_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn only_a_jwt_says_when_it_expires() {
        let jwt = |claims| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims));
        let expires = |text| Token::new(text).unwrap().expires;
        assert_eq!(expires(jwt(r#"{"exp":17}"#)), Some(Time(17_000)));
        assert_eq!(expires(jwt(r#"{"exp":1.5}"#)), Some(Time(1500)));
        assert_eq!(expires(jwt(r#"{"exp":1e300}"#)), Some(Time(i64::MAX)));
        for other in [jwt("{}"), jwt("[]"), "opaque".into(), "ya29.!.x".into()] {
            assert_eq!(expires(other), None);
        }
    }

    #[test]
    fn a_token_cannot_hold_what_would_end_its_field() {
        for text in ["", "Bearer abc", "a\u{1}b", "a\r\nb", "é"] {
            assert!(Token::new(text.to_owned()).is_err(), "{text:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_token_serves_through_an_outage_until_it_expires() {
        crate::clock::simulate();
        let is_down = Arc::new(AtomicBool::new(false));
        let (issuer_is_down, count) = (is_down.clone(), AtomicUsize::new(0));
        let tokens = TokenSource::renewed_by(move || {
            std::future::ready(match issuer_is_down.load(SeqCst) {
                true => Err(TokenError("it is down".to_owned())),
                false => Ok(Issued {
                    token: Token {
                        text: count.fetch_add(1, SeqCst).to_string(),
                        expires: Some(Time(now_ms() + 100_000)),
                    },
                    renew_after_ms: 50_000,
                }),
            })
        });
        let after = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            tokens.current().await.map(|it| it.text).map_err(|it| it.0)
        };
        assert_eq!(after(49).await, Ok("0".to_owned()));
        assert_eq!(after(2).await, Ok("1".to_owned()));
        is_down.store(true, SeqCst);
        assert_eq!(after(95).await, Ok("1".to_owned()));
        assert_eq!(after(15).await, Err("it is down".to_owned()));
        is_down.store(false, SeqCst);
        assert_eq!(after(11).await, Ok("2".to_owned()));
    }
}
