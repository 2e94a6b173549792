//! HTTP basic authentication in front of the built-in registry, as Confluent's clients send it.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::credentials::Account;
use crate::registry::{Answer, Failure};

/// With an account, no request reaches `router` without its user and password.
pub fn guard(router: Router, account: Option<Account>) -> Router {
    match account {
        Some(account) => router.layer(from_fn_with_state(account, admit)),
        None => router,
    }
}

async fn admit(State(account): State<Account>, request: Request, next: Next) -> Response {
    let message = match presented(request.headers()) {
        Some(presented) if is_of(&account, &presented) => return next.run(request).await,
        Some(_) => "the user or the password is not this registry's",
        None => "this registry needs a user and a password; set the client's basic.auth.user.info",
    };
    let mut answer = Answer::from(Failure::new(401, message));
    let challenge = HeaderValue::from_static(r#"Basic realm="headgate", charset="UTF-8""#);
    answer.headers.insert(header::WWW_AUTHENTICATE, challenge);
    (answer.status, answer.headers, answer.body).into_response()
}

/// `user:password`, as it was sent.
fn presented(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = value.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok();
    decoded.filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

/// Compares hashes, which takes the same time whatever was presented.
fn is_of(account: &Account, presented: &[u8]) -> bool {
    let expected = Sha256::digest(format!("{}:{}", account.user, *account.password.borrow()));
    expected[..].ct_eq(&Sha256::digest(presented)[..]).into()
}
