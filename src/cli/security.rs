//! The settings for TLS and SASL, and the files and variables that they name. No flag takes a
//! secret, since anyone on the host can read a command line.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;

use super::files::read_text;
use crate::kafka::{Access, Encryption, Login};
use crate::tls::{Acceptor, Certificates, Identity};

const PASSWORD: &str = "HEADGATE_KAFKA_PASSWORD";

#[derive(Clone, Debug, clap::Args)]
pub struct KafkaSecurity {
    /// Reach the brokers over TLS; --kafka-ca and --kafka-cert imply it
    #[arg(long, env = "HEADGATE_KAFKA_TLS", value_name = "BOOL", action = Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    kafka_tls: bool,

    /// The authorities that sign the brokers' certificates, as PEM [default: the system's]
    #[arg(long, env = "HEADGATE_KAFKA_CA", value_name = "FILE")]
    kafka_ca: Option<PathBuf>,

    /// A client certificate for the brokers, with its chain, as PEM
    #[arg(long, env = "HEADGATE_KAFKA_CERT", value_name = "FILE")]
    kafka_cert: Option<PathBuf>,

    /// That certificate's key, as PEM [default: in the certificate's file]
    #[arg(long, env = "HEADGATE_KAFKA_KEY", value_name = "FILE")]
    kafka_key: Option<PathBuf>,

    /// How headgate itself logs in; clients use any mechanism that the brokers take
    #[arg(
        long,
        env = "HEADGATE_KAFKA_SASL",
        value_name = "MECHANISM",
        ignore_case = true
    )]
    kafka_sasl: Option<Mechanism>,

    /// The user for --kafka-sasl
    #[arg(long, env = "HEADGATE_KAFKA_USER", value_name = "NAME")]
    kafka_user: Option<String>,

    /// A file with that user's password; HEADGATE_KAFKA_PASSWORD can hold the password instead
    #[arg(long, env = "HEADGATE_KAFKA_PASSWORD_FILE", value_name = "FILE")]
    kafka_password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Mechanism {
    Plain,
    #[value(name = "scram-sha-256")]
    ScramSha256,
    #[value(name = "scram-sha-512")]
    ScramSha512,
}

impl KafkaSecurity {
    pub fn load(&self, seeds: &[String]) -> anyhow::Result<Access> {
        let ca = authorities("--kafka-ca", &self.kafka_ca)?;
        let own = identity("--kafka", &self.kafka_cert, &self.kafka_key)?;
        let is_encrypted = self.kafka_tls || ca.is_some() || own.is_some();
        let tls = is_encrypted.then(|| Encryption::new(ca, own)).transpose();
        let tls = tls.context("cannot set up TLS to Kafka")?;
        Ok(Access::new(seeds.to_vec(), tls, self.login()?))
    }

    /// Whether brokers would take every client for headgate. With SASL they go by that instead.
    pub fn lends_certificate(&self) -> bool {
        self.kafka_cert.is_some() && self.kafka_sasl.is_none()
    }

    fn login(&self) -> anyhow::Result<Option<Login>> {
        let password = secret(self.kafka_password_file.as_deref(), PASSWORD)?;
        match (self.kafka_sasl, self.kafka_user.clone(), password) {
            (None, None, None) => Ok(None),
            (Some(mechanism), Some(user), Some(password)) => Ok(Some(Login {
                mechanism: match mechanism {
                    Mechanism::Plain => "PLAIN",
                    Mechanism::ScramSha256 => "SCRAM-SHA-256",
                    Mechanism::ScramSha512 => "SCRAM-SHA-512",
                },
                user,
                password,
            })),
            _ => bail!(
                "SASL needs all of --kafka-sasl, --kafka-user, and --kafka-password-file or {PASSWORD}"
            ),
        }
    }
}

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
        let own = identity("--tls", &self.tls_cert, &self.tls_key)?;
        let Some(own) = own.filter(|_| self.encrypts(port)) else {
            return Ok(Acceptor::default());
        };
        // The admin has tokens, and probes have no certificate.
        let client_ca = authorities("--tls-client-ca", &self.tls_client_ca)?;
        Acceptor::new(&own, client_ca.filter(|_| port != Port::Admin).as_ref())
            .context("cannot use --tls-cert")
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

/// One line from `file` or else from `variable`, without what an editor leaves around it.
pub fn secret(file: Option<&Path>, variable: &str) -> anyhow::Result<Option<String>> {
    let (text, source) = match (file, std::env::var_os(variable)) {
        (Some(file), Some(_)) => bail!(
            "{variable} and {} both give a secret; keep one",
            file.display()
        ),
        (Some(file), None) => (read_text(file)?, file.display().to_string()),
        (None, Some(text)) => (text.to_string_lossy().into_owned(), variable.to_owned()),
        (None, None) => return Ok(None),
    };
    let text = without_mark(text).trim().to_owned();
    ensure!(
        !text.is_empty() && !text.contains(['\r', '\n', '\0']),
        "{source} must hold one line of text"
    );
    Ok(Some(text))
}

fn without_mark(text: String) -> String {
    text.trim_start_matches('\u{feff}').to_owned()
}
