//! What headgate proves its identity with: passwords and bearer tokens.
//!
//! Each is the receiving end of a channel. Whoever renews it sends the next one, so a login never
//! waits for a renewal while the old token is good.

mod msk;
pub mod oidc;
mod token;

use axum::http::HeaderMap;
use reqwest::RequestBuilder;
use tokio::sync::watch;

pub use self::msk::{MskSigner, region_of_broker};
pub use self::oidc::OidcClient;
pub use self::token::{Token, TokenError, TokenSource};

#[derive(Clone)]
pub struct Account {
    pub user: String,
    pub password: watch::Receiver<String>,
}

/// How an HTTP service is reached, and as whom.
#[derive(Clone, Default)]
pub struct HttpLogin {
    /// A client with authorities or a certificate of its own.
    pub client: Option<watch::Receiver<reqwest::Client>>,
    pub authorization: Option<Authorization>,
    pub headers: HeaderMap,
}

#[derive(Clone)]
pub enum Authorization {
    Basic(Account),
    Bearer(TokenSource),
}

impl HttpLogin {
    /// Makes a request headgate's own.
    pub async fn authorize(&self, request: RequestBuilder) -> Result<RequestBuilder, TokenError> {
        let request = request.headers(self.headers.clone());
        Ok(match &self.authorization {
            None => request,
            Some(Authorization::Basic(Account { user, password })) => {
                request.basic_auth(user, Some(&*password.borrow()))
            }
            Some(Authorization::Bearer(tokens)) => {
                request.bearer_auth(tokens.current().await?.text())
            }
        })
    }
}
