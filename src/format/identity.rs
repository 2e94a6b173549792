//! Who acted, as the `by` of a state record says it.
//!
//! A name that a sidecar has verified ends in a note of how: `ada (10.0.0.7, verified by token)`.
//! Every other name is only what its bearer said, and must not have such a note.

use std::net::IpAddr;

use serde::Serialize;
use utoipa::ToSchema;

const VERIFIED_BY: &str = "verified by";

/// What vouches for a name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verified {
    /// It is the name of the token that the request had.
    Token,
    /// A trusted proxy gave it.
    Proxy,
}

impl Verified {
    /// `None` for a name that nothing has verified.
    pub fn of(by: &str) -> Option<Self> {
        let mut all = [Self::Token, Self::Proxy].into_iter();
        all.find(|it| by.ends_with(&it.note()))
    }

    fn note(self) -> String {
        let means = match self {
            Self::Token => "token",
            Self::Proxy => "proxy",
        };
        format!(", {VERIFIED_BY} {means})")
    }
}

/// The `by` of whoever called the admin from `address`.
pub fn of_caller(name: &str, address: IpAddr, verified: Option<Verified>) -> String {
    let end = verified.map_or_else(|| ")".to_owned(), Verified::note);
    format!("{name} ({address}{end}")
}

/// Takes a name that someone gives for themselves.
pub fn unverified_name(name: &str) -> Result<String, &'static str> {
    let words = Vec::from_iter(name.split_whitespace()).join(" ");
    match words.to_lowercase().contains(VERIFIED_BY) {
        true => Err("only a token or a trusted proxy can verify a name; leave out `verified by`"),
        false => Ok(name.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verified_name_reads_as_one() {
        let by = |name, verified| of_caller(name, [10, 0, 0, 7].into(), verified);
        let verified = by("ada", Some(Verified::Token));
        assert_eq!(verified, "ada (10.0.0.7, verified by token)");
        assert_eq!(Verified::of(&verified), Some(Verified::Token));
        assert_eq!(by("ada", None), "ada (10.0.0.7)");
        assert_eq!(Verified::of(&by(&verified, None)), None);
        assert!(unverified_name(&verified).is_err());
        assert!(unverified_name("ada (Verified  By proxy)").is_err());
        assert!(unverified_name("Ada (ops)").is_ok());
    }
}
