//! headgate's own login, on a raw connection.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};

use super::link::{Link, LinkError, own_header};
use crate::credentials::{Account, TokenSource};
use crate::text::printable;

#[derive(Clone)]
pub enum Login {
    Password {
        /// As Kafka writes it.
        mechanism: &'static str,
        account: Account,
    },
    Token {
        tokens: TokenSource,
        /// Names and values that go with the token (KIP-342).
        extensions: Vec<(String, String)>,
    },
}

impl Login {
    pub(super) fn mechanism(&self) -> &'static str {
        match self {
            Self::Password { mechanism, .. } => mechanism,
            Self::Token { .. } => "OAUTHBEARER",
        }
    }

    /// Returns how long the session lasts, if the broker limits that (KIP-368).
    pub(super) async fn authenticate(
        &self,
        link: &mut Link,
    ) -> Result<Option<Duration>, LinkError> {
        let hello = |_| SaslHandshakeRequest::default().with_mechanism(self.mechanism().into());
        let answer = link.call(&own_header(), 1, hello).await?;
        if answer.error_code != 0 {
            let offered: Vec<_> = answer.mechanisms.iter().map(|it| it.as_str()).collect();
            return Err(refused(match offered.join(", ") {
                none if none.is_empty() => "its listener takes no SASL".to_owned(),
                offered => format!("its listener takes only {offered}"),
            }));
        }
        let last = match self {
            Self::Password { mechanism, account } => prove_password(link, mechanism, account).await,
            Self::Token { tokens, extensions } => show_token(link, tokens, extensions).await,
        };
        let life_ms = u64::try_from(last?.session_lifetime_ms).ok();
        Ok(life_ms.filter(|ms| *ms > 0).map(Duration::from_millis))
    }
}

async fn prove_password(
    link: &mut Link,
    mechanism: &str,
    account: &Account,
) -> Result<SaslAuthenticateResponse, LinkError> {
    let password = account.password.borrow().clone();
    let config = SASLConfig::with_credentials(None, account.user.clone(), password);
    let mechanism = Mechname::parse(mechanism.as_bytes()).map_err(refused)?;
    let mut session = SASLClient::new(config.map_err(refused)?)
        .start_suggested(&[mechanism])
        .map_err(refused)?;
    let mut last: Option<SaslAuthenticateResponse> = None;
    loop {
        let (challenge, mut message) = (last.as_ref().map(|it| &it.auth_bytes[..]), Vec::new());
        let state = session.step(challenge, &mut message).map_err(refused)?;
        if state.has_sent_message() {
            last = Some(exchange(link, message.into()).await?);
        }
        if state.is_finished() {
            return Ok(last.unwrap_or_default());
        }
    }
}

/// RFC 7628, in which a server refuses a token by answering with a reason.
async fn show_token(
    link: &mut Link,
    tokens: &TokenSource,
    extensions: &[(String, String)],
) -> Result<SaslAuthenticateResponse, LinkError> {
    let token = tokens.current().await?;
    let extensions = extensions.iter();
    let extensions = String::from_iter(extensions.map(|(name, it)| format!("{name}={it}\u{1}")));
    let message = format!("n,,\u{1}auth=Bearer {}\u{1}{extensions}\u{1}", token.text());
    let cause = match exchange(link, message.into()).await {
        Ok(answer) if answer.auth_bytes.is_empty() => return Ok(answer),
        Ok(answer) => printable(&String::from_utf8_lossy(&answer.auth_bytes), 300),
        Err(LinkError::Login(cause)) => cause,
        Err(error) => return Err(error),
    };
    Err(LinkError::Login(match token.expired() {
        Some(time) => format!("{cause}; the token expired at {}", time.in_whole_seconds()),
        None => cause,
    }))
}

async fn exchange(link: &mut Link, message: Bytes) -> Result<SaslAuthenticateResponse, LinkError> {
    let step = |_| SaslAuthenticateRequest::default().with_auth_bytes(message);
    let answer = link.call(&own_header(), 1, step).await?;
    match answer.error_code {
        0 => Ok(answer),
        _ => Err(refused(answer.error_message.unwrap_or_default())),
    }
}

fn refused(cause: impl ToString) -> LinkError {
    LinkError::Login(printable(&cause.to_string(), 300))
}
