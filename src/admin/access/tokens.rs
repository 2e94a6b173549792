//! The admin's tokens, and the text that lists them: one token alone, or a name and a token a line.
//!
//! A mistake is told by its line's number, and never by its words, since any of them may be a token.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const MIN_TOKEN_CHARS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const MAX_TOKENS: usize = 1000;
/// A name with this many letters and digits in a row is taken for a token in the wrong place.
const TOKEN_LIKE_RUN: usize = 20;

type Hash = [u8; 32];

pub struct Token {
    pub(super) name: Option<String>,
    /// So that comparing takes the same time whatever was presented.
    hash: Hash,
}

pub(super) fn hash(text: &str) -> Hash {
    Sha256::digest(text).into()
}

impl Token {
    pub fn list(text: &str) -> Result<Vec<Self>, String> {
        let text = text.trim_start_matches('\u{feff}');
        // A token that is alone in its file can begin with `#`.
        if let Ok(token) = Self::new(None, text.trim()) {
            return Ok(vec![token]);
        }
        let mut tokens = Vec::<(usize, Self)>::new();
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            let at_line = |why: &str| format!("line {number}: {why}");
            let Some(token) = Self::on_line(line).map_err(at_line)? else {
                continue;
            };
            if let Some((other, _)) = tokens.iter().find(|(_, it)| it.is_same(&token)) {
                return Err(at_line(&format!("this token is also on line {other}")));
            }
            if tokens.len() == MAX_TOKENS {
                return Err(at_line("there are more than the limit of 1,000 tokens"));
            }
            tokens.push((number, token));
        }
        match (
            tokens.len(),
            tokens.iter().find(|(_, it)| it.name.is_none()),
        ) {
            (0, _) => Err("it holds no token".into()),
            (2.., Some((number, _))) => Err(format!(
                "line {number}: each of several tokens needs a name; write the name, a space and the token"
            )),
            _ => Ok(tokens.into_iter().map(|(_, token)| token).collect()),
        }
    }

    /// `None` for a line that is blank, or a comment.
    fn on_line(line: &str) -> Result<Option<Self>, &'static str> {
        let words = line.split_whitespace();
        match Vec::from_iter(words.take_while(|it| !it.starts_with('#')))[..] {
            [] => Ok(None),
            // Otherwise a name whose token begins with `#` would become a token itself.
            [token] if token == line.trim() => Self::new(None, token).map(Some),
            [_] => Err("a token after a name cannot begin with `#`, which begins a comment"),
            [name, token] | [name, "=" | ":", token] => {
                Self::new(Some(name.trim_end_matches([':', '=', ','])), token).map(Some)
            }
            _ => Err("a line is a name, a space and a token, and neither has spaces in it"),
        }
    }

    fn new(name: Option<&str>, token: &str) -> Result<Self, &'static str> {
        if let Some(name) = name {
            let mut runs = name.split(|c: char| !c.is_ascii_alphanumeric());
            let is_plain = |c: char| c.is_alphanumeric() || "-._@+'".contains(c);
            if runs.any(|it| it.len() >= TOKEN_LIKE_RUN) {
                return Err("the first word looks like a token; write the name first");
            }
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
                return Err("a name is up to 64 bytes of letters, digits and - . _ @ + '");
            }
            if token.starts_with(['"', '\'']) {
                return Err("write the token without quotes");
            }
        }
        if token.len() < MIN_TOKEN_CHARS || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(
                "a token is at least 16 ASCII characters with no spaces; `openssl rand -hex 32` makes one",
            );
        }
        Ok(Self {
            name: name.map(str::to_owned),
            hash: hash(token),
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.is(&other.hash)
    }

    pub(super) fn is(&self, presented: &Hash) -> bool {
        self.hash[..].ct_eq(&presented[..]).into()
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        (self.name.as_ref()).is_some_and(|own| own.to_lowercase() == name.to_lowercase())
    }
}
