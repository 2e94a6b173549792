//! HTTP to an outside registry. headgate's own credentials go only with its own calls, so that a
//! caller can do nothing through headgate that the registry would refuse it. A client
//! certificate is the exception: it belongs to the connection, and no caller's can be passed on.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use reqwest::Url;
use tokio::sync::watch;

use super::RegistryError;
use super::api::{Answer, Call, MAX_BODY_BYTES, MEDIA_TYPE};
use crate::credentials::HttpLogin;
use crate::tls;

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Headers that describe one connection, or a body's encoding on it.
const NOT_PASSED_ON: [&str; 12] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "origin",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

impl From<reqwest::Error> for RegistryError {
    fn from(error: reqwest::Error) -> Self {
        // The URL can hold a password.
        Self::unreachable(error.without_url())
    }
}

pub struct Outside {
    http: watch::Receiver<reqwest::Client>,
    base: Url,
    login: HttpLogin,
}

/// Where an outside registry is, and how headgate logs in to it.
#[derive(Clone)]
pub struct Remote {
    pub url: Url,
    login: HttpLogin,
}

impl Remote {
    pub fn new(url: Url, login: HttpLogin) -> Self {
        Self { url, login }
    }
}

impl From<Url> for Remote {
    fn from(url: Url) -> Self {
        Self::new(url, HttpLogin::default())
    }
}

impl Outside {
    pub fn new(Remote { url, login }: Remote) -> Result<Self, RegistryError> {
        let http = match login.client.clone() {
            Some(http) => http,
            None => watch::channel(tls::http_client().build()?).1,
        };
        Ok(Self {
            http,
            base: url,
            login,
        })
    }

    pub async fn call(&self, call: &Call) -> Result<Answer, RegistryError> {
        let mut headers = call.caller.as_ref().map(end_to_end).unwrap_or_default();
        if call.body.is_empty() {
            headers.remove(header::CONTENT_TYPE);
        } else if !headers.contains_key(header::CONTENT_TYPE) {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        }
        let url = self.url(call);
        let url = url.map_err(|()| RegistryError::Unreachable("its URL is not HTTP".into()))?;
        let request = self.http.borrow().request(call.method.clone(), url);
        let mut request = request.headers(headers).timeout(TIMEOUT);
        if call.caller.is_none() {
            request = self.login.authorize(request).await.map_err(|error| {
                RegistryError::Unreachable(format!("headgate has no token for it: {error}"))
            })?;
        }
        let mut response = request.body(call.body.clone()).send().await?;
        let mut body = Vec::new();
        while let Some(part) = response.chunk().await? {
            if body.len() + part.len() > MAX_BODY_BYTES {
                return Err(match response.status() {
                    status if status.is_success() => RegistryError::TooLarge,
                    status => RegistryError::Unreachable(format!("it answered {status}")),
                });
            }
            body.extend_from_slice(&part);
        }
        Ok(Answer {
            status: response.status(),
            headers: end_to_end(response.headers()),
            body: body.into(),
        })
    }

    fn url(&self, call: &Call) -> Result<Url, ()> {
        let mut url = self.base.clone();
        if call.caller.is_some() {
            url.set_username("")?;
            url.set_password(None)?;
        }
        url.path_segments_mut()?.pop_if_empty().extend(&call.path);
        url.set_query(None);
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&call.query);
        }
        Ok(url)
    }
}

fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let passes = |name: &HeaderName| !NOT_PASSED_ON.contains(&name.as_str());
    let kept = headers.iter().filter(|(name, _)| passes(name));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
