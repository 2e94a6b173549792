//! The settings for TLS on headgate's ports, and the readers of certificates and secrets. No flag
//! takes a secret, since anyone on the host can read a command line.

mod http_url;
mod kafka;
mod oidc;
mod registry;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use tokio::sync::watch;

pub use self::http_url::HttpUrl;
pub use self::kafka::{KafkaSecurity, broker};
pub use self::oidc::Oidc;
pub use self::registry::{RegistrySecurity, basic_user};
use super::files::{read_text, reloading};
use crate::tls::{self, Acceptor, Certificates, Identity};

/// The heading in `--help` of the flags that say how headgate logs in.
const LOGINS: &str = "Logins";

#[derive(Clone, Debug, clap::Args)]
pub struct PortSecurity {
    /// The certificate that headgate's ports show, with its chain, as PEM
    #[arg(long, env = "HEADGATE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// That certificate's key, as PEM [default: in the certificate's file]
    #[arg(long, env = "HEADGATE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// The ports that use it [default: all]
    #[arg(
        long,
        env = "HEADGATE_TLS_ON",
        value_name = "PORTS",
        value_delimiter = ',',
        ignore_case = true
    )]
    tls_on: Vec<Port>,

    /// Take only Kafka and registry clients with a certificate from these authorities, as PEM
    #[arg(long, env = "HEADGATE_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Port {
    Clients,
    Admin,
    Registry,
}

impl PortSecurity {
    pub fn encrypts(&self, port: Port) -> bool {
        self.tls_cert.is_some() && (self.tls_on.is_empty() || self.tls_on.contains(&port))
    }

    pub fn acceptor(&self, port: Port) -> anyhow::Result<Acceptor> {
        ensure!(
            self.tls_cert.is_some() || self.tls_on.is_empty(),
            "--tls-on needs --tls-cert"
        );
        ensure!(
            self.tls_client_ca.is_none()
                || self.encrypts(Port::Clients)
                || self.encrypts(Port::Registry),
            "--tls-client-ca needs --tls-cert, on the clients' or the registry's port"
        );
        ensure!(
            self.tls_cert.is_some() || self.tls_key.is_none(),
            "--tls-key needs --tls-cert"
        );
        if !self.encrypts(port) {
            return Ok(Acceptor::default());
        }
        let (what, client_ca) = match port {
            Port::Clients => ("the clients' port's certificates", &self.tls_client_ca),
            Port::Registry => ("the registry port's certificates", &self.tls_client_ca),
            // The admin has tokens, and probes have no certificate.
            Port::Admin => ("the admin port's certificate", &None),
        };
        let files = [&self.tls_cert, &self.tls_key, client_ca];
        let [cert, key, client_ca] = files.map(Clone::clone);
        let server = reloading(what, &files, move || {
            let own = identity("--tls", &cert, &key)?.context("--tls-cert is missing")?;
            let client_ca = authorities("--tls-client-ca", &client_ca)?;
            tls::server(&own, client_ca.as_ref()).context("cannot use --tls-cert")
        });
        server.map(Acceptor::new)
    }
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub fn authorities(flag: &str, file: &Option<PathBuf>) -> anyhow::Result<Option<Certificates>> {
    let read = |file: &PathBuf| {
        let certificates = Certificates::parse(without_mark(read_text(file)?));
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
        (Some(chain), Some(file)) => Identity::parse(chain, without_mark(read_text(file)?))
            .map(Some)
            .with_context(|| format!("{prefix}-key: {}", file.display())),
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
    let text = without_mark(text).trim().to_owned();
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

fn without_mark(text: String) -> String {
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
