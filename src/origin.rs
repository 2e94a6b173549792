//! Keeps web pages from driving a port. A browser on the same host reaches loopback, and sends a
//! page's simple requests there without asking first.

use std::net::{IpAddr, SocketAddr};

use axum::http::HeaderMap;
use axum::http::uri::Authority;

/// Refuses a request that a browser made for a page from elsewhere, and says why.
pub fn check(headers: &HeaderMap, bound: SocketAddr) -> Result<(), &'static str> {
    let text = |name| headers.get(name).map(|it| it.to_str().unwrap_or_default());
    let host = text("host");
    // A page whose name was pointed at loopback shares its origin with this port.
    if bound.ip().to_canonical().is_loopback() && host.is_some_and(|host| !is_loopback(host)) {
        return Err(
            "this port listens on loopback, so the Host header must be localhost or a loopback address",
        );
    }
    let is_own = |origin: &str| {
        let named = origin
            .strip_prefix("http://")
            .or(origin.strip_prefix("https://"));
        named
            .zip(host)
            .is_some_and(|(named, host)| named.eq_ignore_ascii_case(host))
    };
    match (text("origin"), text("sec-fetch-site")) {
        (origin, None | Some("same-origin" | "none")) if origin.is_none_or(is_own) => Ok(()),
        _ => Err("requests from a page on another origin are refused"),
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        let address = name.parse::<IpAddr>();
        name.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|it| it.to_canonical().is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(bound: &str, headers: &[(&'static str, &'static str)]) -> bool {
        let parsed = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        check(
            &headers.iter().map(parsed).collect(),
            bound.parse().unwrap(),
        )
        .is_ok()
    }

    #[test]
    fn on_loopback_only_a_loopback_name_is_served() {
        for host in ["127.0.0.1:9191", "LocalHost", "[::1]:9191"] {
            assert!(passes("127.0.0.1:9191", &[("host", host)]), "{host}");
        }
        for host in [
            "page.test:9191",
            "localhost.page.test",
            "127.0.0.1.page.test",
            "",
        ] {
            assert!(!passes("127.0.0.1:9191", &[("host", host)]), "{host}");
        }
        assert!(passes("0.0.0.0:9191", &[("host", "headgate:9191")]));
    }

    #[test]
    fn only_a_page_of_the_port_itself_is_served() {
        let from = |header| passes("0.0.0.0:9191", &[("host", "localhost:9191"), header]);
        assert!(from(("origin", "http://localhost:9191")));
        assert!(from(("sec-fetch-site", "none")));
        assert!(!from(("origin", "http://localhost:3000")));
        assert!(!from(("origin", "null")));
        assert!(!from(("sec-fetch-site", "cross-site")));
    }
}
