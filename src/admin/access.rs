//! Who may do what under `/v1`.
//!
//! With no token set, the port is on loopback and whoever reaches it is an operator. Once any token
//! is set, every request needs one. A page on another origin is refused either way.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use percent_encoding::percent_decode;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::Admin;
use super::problem::{Answer, Problem};
use crate::origin;
use crate::text::printable;

const MIN_TOKEN_CHARS: usize = 16;

/// Kept as a hash, so that comparing takes the same time whatever was presented.
#[derive(PartialEq)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let text = text.trim_start_matches('\u{feff}').trim();
        match text.len() >= MIN_TOKEN_CHARS && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(Self(Sha256::digest(text).into())),
            false => Err(
                "a token is at least 16 ASCII characters with no spaces; `openssl rand -hex 32` makes one",
            ),
        }
    }
}

#[derive(Default)]
pub struct Tokens {
    pub operator: Option<Token>,
    pub read_only: Option<Token>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Operator,
    /// Changes nothing, and sees no row data.
    ReadOnly,
}

impl Tokens {
    pub fn is_empty(&self) -> bool {
        self.operator.is_none() && self.read_only.is_none()
    }

    fn role(&self, headers: &HeaderMap) -> Result<Role, &'static str> {
        if self.is_empty() {
            return Ok(Role::Operator);
        }
        let credentials = headers.get(header::AUTHORIZATION);
        let (_, presented) = credentials
            .and_then(|it| it.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or("this admin needs a token; send `Authorization: Bearer TOKEN`")?;
        let presented = Sha256::digest(presented.trim());
        let matches = |token: &Option<Token>| {
            (token.as_ref()).is_some_and(|token| token.0[..].ct_eq(&presented[..]).into())
        };
        match (matches(&self.operator), matches(&self.read_only)) {
            (true, _) => Ok(Role::Operator),
            (_, true) => Ok(Role::ReadOnly),
            _ => Err("the token is not one of this admin's"),
        }
    }
}

/// Whoever made a request that was let in.
#[derive(Clone)]
pub struct Caller {
    pub role: Role,
    /// For the audit trail: their address, and the name they gave, which nothing verifies.
    pub name: String,
}

pub async fn admit(
    State(admin): State<Arc<Admin>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let headers = request.headers();
    origin::check(headers, admin.address)
        .map_err(|why| Problem::new(StatusCode::FORBIDDEN, why))?;
    let role = admin.tokens.borrow().role(headers);
    let role = role.map_err(|why| Problem::new(StatusCode::UNAUTHORIZED, why))?;
    // That shuts out dry runs too, whose verdicts on a schema would give rows away bit by bit.
    if role == Role::ReadOnly && ![Method::GET, Method::HEAD].contains(request.method()) {
        let detail = "the read-only token can only GET";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let given = headers.get(header::FROM).filter(|name| !name.is_empty());
    let given = given.map(|name| percent_decode(name.as_bytes()).decode_utf8_lossy());
    let given = printable(given.as_deref().unwrap_or("admin"), 100);
    let name = format!("{given} ({})", peer.ip().to_canonical());
    request.extensions_mut().insert(Caller { role, name });
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPERATOR: &str = "the-operators-token";
    const READER: &str = "the-read-only-token";

    fn role(tokens: &Tokens, authorization: &str) -> Option<Role> {
        let header = (header::AUTHORIZATION, authorization.parse().unwrap());
        tokens.role(&HeaderMap::from_iter([header])).ok()
    }

    #[test]
    fn only_a_whole_token_gives_its_role() {
        let tokens = Tokens {
            operator: Token::new(&format!("{OPERATOR}\r\n")).ok(),
            read_only: Token::new(READER).ok(),
        };
        assert_eq!(
            role(&tokens, &format!("Bearer {OPERATOR}")),
            Some(Role::Operator)
        );
        assert_eq!(
            role(&tokens, &format!("bearer {READER}")),
            Some(Role::ReadOnly)
        );
        for wrong in [
            "",
            "Bearer ",
            "Bearer the-operators",
            OPERATOR,
            "Basic the-operators-token",
        ] {
            assert_eq!(role(&tokens, wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_read_only_token_alone_leaves_nobody_an_operator() {
        let tokens = Tokens {
            operator: None,
            read_only: Token::new(READER).ok(),
        };
        assert!(tokens.role(&HeaderMap::new()).is_err());
    }
}
