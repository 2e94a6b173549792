//! Tokens from an OpenID Connect provider, by the client credentials grant (RFC 6749, 4.4).

use std::sync::Arc;

use axum::http::{StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::Url;
use serde_json::Value;
use tokio::sync::watch;

use super::Account;
use super::token::{Issued, Token, TokenError, TokenSource};
use crate::clock::{Time, now_ms};
use crate::text::printable;

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// For a token that comes with no life, or with one that is over by this machine's clock.
const ASSUMED_LIFE_MS: i64 = 120_000;

/// The RFC has a client's id and secret form-encoded, but not every provider decodes them. So only
/// what decoding would change is encoded.
const IN_SECRET: &AsciiSet = &CONTROLS.add(b'%').add(b'+');
const IN_ID: &AsciiSet = &IN_SECRET.add(b':');

pub struct OidcClient {
    pub http: watch::Receiver<reqwest::Client>,
    pub token_url: Url,
    /// The client's id and secret.
    pub account: Account,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

impl OidcClient {
    pub fn tokens(self) -> TokenSource {
        let client = Arc::new(self);
        TokenSource::renewed_by(move || {
            let client = client.clone();
            async move {
                let issued = client.request().await;
                issued.map_err(|cause| TokenError(format!("--oidc-token-url {cause}")))
            }
        })
    }

    async fn request(&self) -> Result<Issued, String> {
        let form = [
            ("grant_type", Some("client_credentials")),
            ("scope", self.scope.as_deref()),
            ("audience", self.audience.as_deref()),
        ];
        let form = serde_urlencoded::to_string(form).map_err(|error| error.to_string())?;
        let id = utf8_percent_encode(&self.account.user, IN_ID).to_string();
        let secret = utf8_percent_encode(&self.account.password.borrow(), IN_SECRET).to_string();
        let request = self.http.borrow().post(self.token_url.clone());
        let request = request
            .basic_auth(id, Some(secret))
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        let asked_ms = now_ms();
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(part) = response.chunk().await.map_err(unreachable)? {
            if body.len() + part.len() > MAX_ANSWER_BYTES {
                return Err("answered with more than 1 MiB".to_owned());
            }
            body.extend_from_slice(&part);
        }
        read_answer(response.status(), &body, asked_ms)
    }
}

fn unreachable(error: reqwest::Error) -> String {
    let error = anyhow::Error::new(error.without_url());
    format!("cannot be reached: {}", error.root_cause())
}

pub fn read_answer(status: StatusCode, body: &[u8], asked_ms: i64) -> Result<Issued, String> {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    if !status.is_success() {
        // Only these two fields, since anything else could echo the request.
        let said = ["error", "error_description"].map(|name| answer[name].as_str());
        let said = said.into_iter().flatten();
        let said = String::from_iter(said.map(|it| format!(": {}", printable(it, 300))));
        return Err(format!("answered {status}{said}"));
    }
    let text = answer["access_token"].as_str();
    let text = text.ok_or("answered with no `access_token`; give the provider's token endpoint")?;
    let mut token = Token::new(text.to_owned())
        .map_err(|error| format!("answered with a token that cannot be sent: {error}"))?;
    // Microsoft's older endpoint gives the number as text.
    let stated = &answer["expires_in"];
    let stated = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
    let lives_ms = [
        stated.map(|seconds| (seconds * 1000.0) as i64),
        token.expires.map(|time| time.0.saturating_sub(asked_ms)),
    ];
    let life_ms = lives_ms.into_iter().flatten().filter(|ms| *ms > 0).min();
    let life_ms = life_ms.unwrap_or(ASSUMED_LIFE_MS);
    token.expires = Some(Time(asked_ms.saturating_add(life_ms)));
    Ok(Issued {
        token,
        renew_after_ms: life_ms / 2,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its claims are `{"exp":1000}`.
    const JWT: &str = "e30.eyJleHAiOjEwMDB9.c2ln";

    #[test]
    fn a_token_is_renewed_halfway_through_the_shortest_life_that_it_is_given() {
        let renew_after_s = |token: &str, rest: &str, asked_s: i64| {
            let body = format!(r#"{{"access_token":"{token}"{rest}}}"#);
            let issued = read_answer(StatusCode::OK, body.as_bytes(), asked_s * 1000);
            issued.unwrap().renew_after_ms / 1000
        };
        assert_eq!(renew_after_s("opaque", r#","expires_in":3600"#, 0), 1800);
        assert_eq!(renew_after_s("opaque", r#","expires_in":"600""#, 0), 300);
        assert_eq!(renew_after_s("opaque", "", 0), 60);
        assert_eq!(renew_after_s(JWT, "", 800), 100);
        assert_eq!(renew_after_s(JWT, r#","expires_in":3600"#, 800), 100);
        // This machine's clock is ahead of the provider's.
        assert_eq!(renew_after_s(JWT, r#","expires_in":300"#, 5000), 150);
    }

    #[test]
    fn an_answer_with_no_token_is_named_and_not_quoted() {
        let cause = |status, body: &str| read_answer(status, body.as_bytes(), 0).err().unwrap();
        let refusal = r#"{"error":"invalid_client","error_description":"no\n","sent":"secret"}"#;
        assert_eq!(
            cause(StatusCode::UNAUTHORIZED, refusal),
            r"answered 401 Unauthorized: invalid_client: no\n"
        );
        assert_eq!(
            cause(StatusCode::BAD_GATEWAY, "<html>"),
            "answered 502 Bad Gateway"
        );
        for body in ["<html>", "[]", r#"{"access_token":7}"#] {
            assert!(cause(StatusCode::OK, body).contains("no `access_token`"));
        }
        assert!(cause(StatusCode::OK, r#"{"access_token":"a b"}"#).contains("cannot be sent"));
    }
}
