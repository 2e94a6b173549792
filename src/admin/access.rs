//! Who may do what under `/v1`, and under which name.
//!
//! With no token and no trusted proxy set, the port is on loopback and whoever reaches it is an
//! operator. Otherwise every request needs a token, or a user from such a proxy. A page on another
//! origin is refused either way.

#[cfg(test)]
mod tests;
mod tokens;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use ipnet::IpNet;
use percent_encoding::percent_decode;
use serde::Serialize;
use utoipa::ToSchema;

pub use self::tokens::Token;
use super::Admin;
use super::problem::{Answer, Problem};
use crate::format::identity::{self, Verified};
use crate::origin;
use crate::text::printable;

/// Leaves room for the address, within what a state record keeps of `by`.
const MAX_NAME_BYTES: usize = 100;

/// All that lets a request in.
#[derive(Default)]
pub struct Tokens {
    pub operators: Vec<Token>,
    pub readers: Vec<Token>,
    /// The addresses of the proxies that sign users in.
    pub proxies: Vec<IpNet>,
    /// The header in which those name the user.
    pub user_header: Option<HeaderName>,
    pub proxied_users_only_read: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Operator,
    /// Changes nothing, and sees no row data.
    ReadOnly,
}

/// Whoever made a request that was let in.
#[derive(Clone)]
pub struct Caller {
    pub role: Role,
    pub identity: Identity,
    /// For the audit trail: their name and address, and what has verified the name.
    pub name: String,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Identity {
    /// Null if nothing gives one.
    name: Option<String>,
    /// Null for a name from the `From` header, which is only the caller's word.
    verified: Option<Verified>,
}

impl Tokens {
    /// Whether anyone who reaches the port is let in.
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none() && self.proxies.is_empty()
    }

    fn all(&self) -> impl Iterator<Item = (&Token, Role)> {
        let operators = self.operators.iter().map(|it| (it, Role::Operator));
        operators.chain(self.readers.iter().map(|it| (it, Role::ReadOnly)))
    }

    fn presented(&self, headers: &HeaderMap) -> Result<(&Token, Role), &'static str> {
        let credentials = headers.get(header::AUTHORIZATION);
        let (_, presented) = credentials
            .and_then(|it| it.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or(match self.all().next() {
                Some(_) => "this admin needs a token; send `Authorization: Bearer TOKEN`",
                None => "this admin takes only users whom its trusted proxy has signed in",
            })?;
        let presented = tokens::hash(presented.trim());
        (self.all().find(|(token, _)| token.is(&presented)))
            .ok_or("the token is not one of this admin's")
    }

    /// From any other address, the header counts for nothing.
    fn proxied_user(&self, headers: &HeaderMap, peer: IpAddr) -> Answer<Option<String>> {
        let is_trusted = self.proxies.iter().any(|it| it.contains(&peer));
        let Some(name) = self.user_header.as_ref().filter(|_| is_trusted) else {
            return Ok(None);
        };
        let mut users = headers.get_all(name).iter();
        let user = users
            .next()
            .map(|it| String::from_utf8_lossy(it.as_bytes()));
        if users.next().is_some() {
            return Err(Problem::invalid(format!(
                "`{name}` is there twice; the proxy must replace a client's, and not add to it"
            )));
        }
        Ok(user.and_then(|it| name_from(&it)))
    }

    fn caller(&self, method: &Method, headers: &HeaderMap, peer: IpAddr) -> Answer<Caller> {
        let (user, token) = (self.proxied_user(headers, peer)?, self.presented(headers));
        // A proxy may pass on a bearer token of its own, which is none of ours.
        let role = match (token, &user) {
            (Ok((_, role)), _) => role,
            (_, Some(_)) if self.proxied_users_only_read => Role::ReadOnly,
            (_, Some(_)) => Role::Operator,
            _ if self.is_empty() => Role::Operator,
            (Err(why), None) => return Err(Problem::new(StatusCode::UNAUTHORIZED, why)),
        };
        // That shuts out dry runs too, whose verdicts on a schema would give rows away bit by bit.
        let acts = ![Method::GET, Method::HEAD].contains(method);
        if role == Role::ReadOnly && acts {
            let detail = "a read-only token or user can only GET";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        let (name, verified) = match (user, token.ok().and_then(|(it, _)| it.name.clone())) {
            (Some(user), _) => (Some(user), Some(Verified::Proxy)),
            (_, Some(name)) => (Some(name), Some(Verified::Token)),
            _ => match self.given_name(headers) {
                Err(why) if acts => return Err(Problem::new(StatusCode::FORBIDDEN, why)),
                given => (given.unwrap_or_default(), None),
            },
        };
        Ok(Caller {
            role,
            name: identity::of_caller(name.as_deref().unwrap_or("admin"), peer, verified),
            identity: Identity { name, verified },
        })
    }

    fn given_name(&self, headers: &HeaderMap) -> Result<Option<String>, &'static str> {
        let given = headers
            .get(header::FROM)
            .map(|it| percent_decode(it.as_bytes()));
        let Some(name) = given.and_then(|it| name_from(&it.decode_utf8_lossy())) else {
            return Ok(None);
        };
        match self.all().any(|(token, _)| token.is_named(&name)) {
            true => Err("`From` gives the name of a token; use that token, or another name"),
            false => identity::unverified_name(&name).map(Some),
        }
    }
}

fn name_from(text: &str) -> Option<String> {
    Some(printable(text.trim(), MAX_NAME_BYTES)).filter(|it| !it.is_empty())
}

pub async fn admit(
    State(admin): State<Arc<Admin>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let (headers, peer) = (request.headers(), peer.ip().to_canonical());
    origin::check(headers, admin.address)
        .map_err(|why| Problem::new(StatusCode::FORBIDDEN, why))?;
    let caller = (admin.tokens.borrow()).caller(request.method(), headers, peer)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}
