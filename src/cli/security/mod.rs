//! The readers of certificates and secrets, which the settings for logins and ports share. No flag
//! takes a secret, since anyone on the host can read a command line.

mod http_url;
mod kafka;
mod oidc;
mod ports;
mod registry;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use tokio::sync::watch;

pub use self::http_url::{HttpUrl, parse_http_url};
pub use self::kafka::{KafkaSecurity, broker};
pub use self::oidc::Oidc;
pub use self::ports::{Port, PortSecurity};
pub use self::registry::{RegistrySecurity, basic_user};
use super::files::{read_text, reloading};
use crate::tls::{Certificates, Identity};

/// The heading in `--help` of the flags that say how headgate logs in.
const LOGINS: &str = "Logins";

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub fn authorities(flag: &str, file: &Option<PathBuf>) -> anyhow::Result<Option<Certificates>> {
    let read = |file: &PathBuf| {
        let certificates = Certificates::parse(without_byte_order_mark(read_text(file)?));
        certificates.with_context(|| file.display().to_string())
    };
    let certificates = file.as_ref().map(read).transpose();
    certificates.with_context(|| flag.to_owned())
}

/// Reads the files of `PREFIX-cert` and `PREFIX-key`.
fn identity(
    prefix: &str,
    cert: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> anyhow::Result<Option<Identity>> {
    let chain = authorities(&format!("{prefix}-cert"), cert)?;
    match (chain, key.as_ref().or(cert.as_ref())) {
        (Some(chain), Some(file)) => {
            Identity::parse(chain, without_byte_order_mark(read_text(file)?))
                .map(Some)
                .with_context(|| format!("{prefix}-key: {}", file.display()))
        }
        (None, Some(_)) => bail!("{prefix}-key needs {prefix}-cert"),
        _ => Ok(None),
    }
}

/// The text of `file` or else of `variable`, and which of them that is.
pub fn secret_text(
    file: Option<&Path>,
    variable: &str,
) -> anyhow::Result<Option<(String, String)>> {
    Ok(match (file, std::env::var_os(variable)) {
        (Some(file), Some(_)) => bail!(
            "{variable} and {} both give a secret; keep one",
            file.display()
        ),
        (Some(file), None) => Some((read_text(file)?, file.display().to_string())),
        (None, Some(text)) => Some((text.to_string_lossy().into_owned(), variable.to_owned())),
        (None, None) => None,
    })
}

/// One line from `file` or else from `variable`, without what an editor leaves around it.
pub fn secret(file: Option<&Path>, variable: &str) -> anyhow::Result<Option<String>> {
    let Some((text, source)) = secret_text(file, variable)? else {
        return Ok(None);
    };
    let text = without_byte_order_mark(text).trim().to_owned();
    ensure!(
        !text.is_empty() && !text.contains(['\r', '\n', '\0']),
        "{source} must hold one line of text"
    );
    Ok(Some(text))
}

/// As `secret`, and read again when the file changes.
pub fn password(
    what: &'static str,
    file: &Option<PathBuf>,
    variable: &'static str,
) -> anyhow::Result<Option<watch::Receiver<String>>> {
    if file.is_none() && std::env::var_os(variable).is_none() {
        return Ok(None);
    }
    let path = file.clone();
    let load = move || secret(path.as_deref(), variable)?.context(variable);
    reloading(what, &[file], load).map(Some)
}

/// Names with their values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pairs(pub Vec<(String, String)>);

impl Pairs {
    /// Reads `a=1,b=2`. A value may hold commas, as a list of Confluent's identity pools does.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected NAME=VALUE in ASCII, with commas between several";
        let mut pairs = Vec::<(String, String)>::new();
        for part in text.split(',').map(str::trim) {
            if part.is_empty() || !part.chars().all(|c| matches!(c, ' '..='~')) {
                return Err(EXPECTED);
            }
            match part.split_once('=').map(|(a, b)| (a.trim(), b.trim())) {
                Some(("", _) | (_, "")) => return Err(EXPECTED),
                Some((name, value)) => pairs.push((name.to_owned(), value.to_owned())),
                None => pairs.last_mut().ok_or(EXPECTED)?.1.extend([",", part]),
            }
        }
        Ok(Self(pairs))
    }
}

fn without_byte_order_mark(text: String) -> String {
    text.trim_start_matches('\u{feff}').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_with_no_name_after_it_belongs_to_the_value() {
        let pairs = [("cluster", "lkc-1"), ("pools", "pool-1,pool-2")];
        let pairs = Pairs(pairs.map(|(a, b)| (a.to_owned(), b.to_owned())).into());
        assert_eq!(
            Pairs::parse("cluster = lkc-1, pools=pool-1, pool-2"),
            Ok(pairs)
        );
        for wrong in ["", "a", "a=", "=b", "a=b,", "a=\u{1}b", "a=é"] {
            assert!(Pairs::parse(wrong).is_err(), "{wrong:?}");
        }
    }
}
