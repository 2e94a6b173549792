//! The settings that say how the brokers are reached: TLS, headgate's own listener and its login.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use tokio::sync::watch;

use super::oidc::{Oidc, given_token};
use super::{LOGINS, Pairs, authorities, identity, password};
use crate::aws;
use crate::cli::files::reloading;
use crate::credentials::{Account, MskSigner, TokenSource, region_of_broker};
use crate::kafka::{Access, Encryption, Login};
use crate::wire::Codec;

const PASSWORD: &str = "HEADGATE_KAFKA_PASSWORD";
const TOKEN: &str = "HEADGATE_KAFKA_TOKEN";

#[derive(Clone, Debug, clap::Args)]
pub struct KafkaSecurity {
    /// Reach the brokers over TLS; --kafka-ca and --kafka-cert imply it
    #[arg(long, env = "HEADGATE_KAFKA_TLS", value_name = "BOOL", action = Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = LOGINS)]
    kafka_tls: bool,

    /// The authorities that sign the brokers' certificates, as PEM [default: the system's]
    #[arg(long, env = "HEADGATE_KAFKA_CA", value_name = "FILE", help_heading = LOGINS)]
    kafka_ca: Option<PathBuf>,

    /// A client certificate for the brokers, with its chain, as PEM
    #[arg(long, env = "HEADGATE_KAFKA_CERT", value_name = "FILE", help_heading = LOGINS)]
    kafka_cert: Option<PathBuf>,

    /// That certificate's key, as PEM [default: in the certificate's file]
    #[arg(long, env = "HEADGATE_KAFKA_KEY", value_name = "FILE", help_heading = LOGINS)]
    kafka_key: Option<PathBuf>,

    /// How headgate itself logs in; clients use any mechanism that the brokers take
    #[arg(long, env = "HEADGATE_KAFKA_SASL", value_name = "MECHANISM", ignore_case = true, help_heading = LOGINS)]
    kafka_sasl: Option<Mechanism>,

    /// The user for --kafka-sasl
    #[arg(long, env = "HEADGATE_KAFKA_USER", value_name = "NAME", help_heading = LOGINS)]
    kafka_user: Option<String>,

    /// A file with that user's password; HEADGATE_KAFKA_PASSWORD can hold the password instead
    #[arg(long, env = "HEADGATE_KAFKA_PASSWORD_FILE", value_name = "FILE", help_heading = LOGINS)]
    kafka_password_file: Option<PathBuf>,

    /// A file with a token for oauthbearer; HEADGATE_KAFKA_TOKEN can hold the token instead
    #[arg(long, env = "HEADGATE_KAFKA_TOKEN_FILE", value_name = "FILE", help_heading = LOGINS)]
    kafka_token_file: Option<PathBuf>,

    /// What goes with that token, such as logicalCluster=lkc-1,identityPoolId=pool-1
    #[arg(long, env = "HEADGATE_KAFKA_SASL_EXTENSIONS", value_name = "NAME=VALUE,...", value_parser = extensions, help_heading = LOGINS)]
    kafka_sasl_extensions: Option<Pairs>,

    /// Brokers to bootstrap from for headgate's own connections [default: --kafka]
    #[arg(long, env = "HEADGATE_OWN_KAFKA", value_name = "HOST:PORT", value_delimiter = ',', value_parser = broker, help_heading = LOGINS)]
    own_kafka: Vec<String>,

    /// Reach --own-kafka over TLS [default: if --kafka is, or it has a certificate setting]
    #[arg(long, env = "HEADGATE_OWN_KAFKA_TLS", value_name = "BOOL", action = Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = LOGINS)]
    own_kafka_tls: Option<bool>,

    /// The authorities for --own-kafka [default: --kafka-ca]
    #[arg(long, env = "HEADGATE_OWN_KAFKA_CA", value_name = "FILE", help_heading = LOGINS)]
    own_kafka_ca: Option<PathBuf>,

    /// A client certificate for --own-kafka, which no client gets [default: --kafka-cert]
    #[arg(long, env = "HEADGATE_OWN_KAFKA_CERT", value_name = "FILE", help_heading = LOGINS)]
    own_kafka_cert: Option<PathBuf>,

    /// That certificate's key, as PEM [default: in the certificate's file]
    #[arg(long, env = "HEADGATE_OWN_KAFKA_KEY", value_name = "FILE", help_heading = LOGINS)]
    own_kafka_key: Option<PathBuf>,

    /// The codec for headgate's own topics [default: lz4 for dead letters, zstd for state]
    #[arg(
        long,
        env = "HEADGATE_KAFKA_COMPRESSION",
        value_name = "CODEC",
        ignore_case = true
    )]
    kafka_compression: Option<Compression>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Mechanism {
    Plain,
    #[value(name = "scram-sha-256")]
    ScramSha256,
    #[value(name = "scram-sha-512")]
    ScramSha512,
    Oauthbearer,
    #[value(alias = "aws_msk_iam")]
    AwsMskIam,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// The files of one listener's TLS.
struct TlsFiles {
    /// With its flag.
    ca: (&'static str, Option<PathBuf>),
    /// The start of their flags, a certificate and its key.
    identity: (&'static str, Option<PathBuf>, Option<PathBuf>),
}

impl TlsFiles {
    fn load(self, what: &'static str) -> anyhow::Result<watch::Receiver<Encryption>> {
        let ((flag, ca), (prefix, cert, key)) = (self.ca, self.identity);
        let files = [&ca.clone(), &cert.clone(), &key.clone()];
        reloading(what, &files, move || {
            Encryption::new(authorities(flag, &ca)?, identity(prefix, &cert, &key)?)
                .context("cannot set up TLS to Kafka")
        })
    }
}

impl KafkaSecurity {
    pub fn load(&self, seeds: &[String], oidc: &Oidc) -> anyhow::Result<Access> {
        let is_encrypted = self.kafka_tls
            || [&self.kafka_ca, &self.kafka_cert, &self.kafka_key]
                .iter()
                .any(|it| it.is_some());
        let tls = is_encrypted.then(|| self.tls_files().load("the certificates for --kafka"));
        let mut access = Access::new(seeds.to_vec(), tls.transpose()?);
        self.use_own_listener(&mut access)?;
        access.login = self.login(&access, oidc)?;
        access.codec = self.kafka_compression.map(|it| match it {
            Compression::None => Codec::None,
            Compression::Gzip => Codec::Gzip,
            Compression::Snappy => Codec::Snappy,
            Compression::Lz4 => Codec::Lz4,
            Compression::Zstd => Codec::Zstd,
        });
        Ok(access)
    }

    /// Whether brokers may take every client for --kafka-cert. On a listener with SASL they go by
    /// that instead, and headgate knows it to have SASL only if it logs in there itself.
    pub fn lends_certificate(&self) -> bool {
        self.kafka_cert.is_some() && (self.kafka_sasl.is_none() || !self.own_kafka.is_empty())
    }

    pub fn takes_oidc(&self) -> bool {
        self.takes_oauth() && self.kafka_token_file.is_none() && std::env::var_os(TOKEN).is_none()
    }

    fn takes_oauth(&self) -> bool {
        self.kafka_sasl == Some(Mechanism::Oauthbearer)
    }

    fn tls_files(&self) -> TlsFiles {
        TlsFiles {
            ca: ("--kafka-ca", self.kafka_ca.clone()),
            identity: ("--kafka", self.kafka_cert.clone(), self.kafka_key.clone()),
        }
    }

    fn use_own_listener(&self, access: &mut Access) -> anyhow::Result<()> {
        let (cert, key) = (self.own_kafka_cert.clone(), self.own_kafka_key.clone());
        let has_identity = cert.is_some() || key.is_some();
        let has_files = has_identity || self.own_kafka_ca.is_some();
        if self.own_kafka.is_empty() {
            ensure!(
                !has_files && self.own_kafka_tls.is_none(),
                "--own-kafka-tls, -ca, -cert and -key need --own-kafka"
            );
            return Ok(());
        }
        access.seeds = self.own_kafka.clone();
        let mut files = self.tls_files();
        if self.own_kafka_ca.is_some() {
            files.ca = ("--own-kafka-ca", self.own_kafka_ca.clone());
        }
        if has_identity {
            files.identity = ("--own-kafka", cert, key);
        }
        match (self.own_kafka_tls, has_files) {
            (Some(false), true) => {
                bail!(
                    "--own-kafka-ca and --own-kafka-cert need TLS, which --own-kafka-tls turns off"
                )
            }
            (Some(false), false) => access.tls = None,
            (None, false) => {}
            _ => access.tls = Some(files.load("the certificates for --own-kafka")?),
        }
        Ok(())
    }

    fn login(&self, access: &Access, oidc: &Oidc) -> anyhow::Result<Option<Login>> {
        let password = password("Kafka's password", &self.kafka_password_file, PASSWORD)?;
        let token = given_token("Kafka's token", &self.kafka_token_file, TOKEN)?;
        ensure!(
            self.takes_oauth() || (token.is_none() && self.kafka_sasl_extensions.is_none()),
            "--kafka-token-file, {TOKEN} and --kafka-sasl-extensions need --kafka-sasl oauthbearer"
        );
        let with_password = |mechanism, user, password| Login::Password {
            mechanism,
            account: Account { user, password },
        };
        let with_tokens = |tokens| Login::Token {
            tokens,
            extensions: self.kafka_sasl_extensions.clone().unwrap_or_default().0,
        };
        use Mechanism::*;
        Ok(Some(
            match (self.kafka_sasl, self.kafka_user.clone(), password) {
                (None, None, None) => return Ok(None),
                (Some(Plain), Some(user), Some(it)) => with_password("PLAIN", user, it),
                (Some(ScramSha256), Some(user), Some(it)) => {
                    with_password("SCRAM-SHA-256", user, it)
                }
                (Some(ScramSha512), Some(user), Some(it)) => {
                    with_password("SCRAM-SHA-512", user, it)
                }
                (Some(Oauthbearer), None, None) => with_tokens(match token {
                    Some(tokens) => tokens,
                    None if oidc.is_given() => oidc.tokens()?,
                    None => {
                        bail!("oauthbearer needs --kafka-token-file, {TOKEN} or --oidc-token-url")
                    }
                }),
                (Some(AwsMskIam), None, None) => with_tokens(iam_tokens(access)?),
                (Some(Oauthbearer | AwsMskIam), ..) => bail!(
                    "oauthbearer and aws-msk-iam take no --kafka-user, --kafka-password-file or {PASSWORD}"
                ),
                _ => bail!(
                    "SASL needs all of --kafka-sasl, --kafka-user, and --kafka-password-file or {PASSWORD}"
                ),
            },
        ))
    }
}

fn iam_tokens(access: &Access) -> anyhow::Result<TokenSource> {
    ensure!(
        access.tls.is_some(),
        "aws-msk-iam needs --kafka-tls, or --own-kafka-tls for --own-kafka"
    );
    // The cluster may be in another region than the one that this process runs in.
    let region = match access.seeds.iter().find_map(|it| region_of_broker(it)) {
        Some(region) => region,
        None => aws::region()?
            .context("aws-msk-iam needs AWS_REGION, since the brokers' names hold no region")?,
    };
    let credentials = aws::credentials(Some(&region))?;
    let signer = MskSigner {
        region,
        credentials,
    };
    Ok(signer.tokens())
}

pub fn broker(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok() =>
        {
            Ok(text.to_owned())
        }
        _ => Err("expected HOST:PORT, such as kafka:9092"),
    }
}

fn extensions(text: &str) -> Result<Pairs, &'static str> {
    let pairs = Pairs::parse(text)?;
    let is_legal = |name: &str| name != "auth" && name.chars().all(|c| c.is_ascii_alphabetic());
    match pairs.0.iter().all(|(name, _)| is_legal(name)) {
        true => Ok(pairs),
        false => Err("an extension's name has only letters, and is not `auth`"),
    }
}
