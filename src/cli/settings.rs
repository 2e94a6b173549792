//! The settings of `headgate run`. Each is a flag, a `HEADGATE_*` variable and a key of the file
//! named by `--config`, in that order of rank.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use reqwest::Url;

use super::connectors::ConnectUrl;
use super::database::PostgresArguments;
use super::policy_files::PolicyFiles;
use super::security::{PortSecurity, basic_user, parse_http_url};
use super::sizes::{BatchSizes, size};
use super::target::Target;
use super::tokens::AdminAccess;
use crate::budget;
use crate::policy::Policies;
use crate::proxy::{OnDamage, Reassemble};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:9192";
pub const DEFAULT_REGISTRY_LISTEN: &str = "127.0.0.1:9191";
pub const DEFAULT_ADMIN: &str = "127.0.0.1:9190";

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub target: Target,

    /// The bootstrap address for clients; each broker gets one of the ports above it
    #[arg(long, env = "HEADGATE_LISTEN", value_name = "HOST:PORT", default_value = DEFAULT_LISTEN, value_parser = local_address)]
    pub listen: SocketAddr,

    /// The host that clients are told to connect to [default: the address they came in on]
    #[arg(long, env = "HEADGATE_ADVERTISE", value_name = "HOST", value_parser = host)]
    pub advertise: Option<String>,

    /// The address of the console, the API, probes and metrics; off loopback it needs a token
    #[arg(long, env = "HEADGATE_ADMIN", value_name = "HOST:PORT", default_value = DEFAULT_ADMIN, value_parser = local_address)]
    pub admin: SocketAddr,

    #[command(flatten)]
    pub admin_access: AdminAccess,

    /// The address for schema registry clients
    #[arg(long, env = "HEADGATE_REGISTRY_LISTEN", value_name = "HOST:PORT", default_value = DEFAULT_REGISTRY_LISTEN, value_parser = local_address)]
    pub registry_listen: SocketAddr,

    /// The user that clients of the built-in registry log in as
    #[arg(long, env = "HEADGATE_REGISTRY_LISTEN_USER", value_name = "NAME", default_value = "headgate", value_parser = basic_user)]
    pub registry_listen_user: String,

    /// A file with the password that the built-in registry asks for, or HEADGATE_REGISTRY_LISTEN_PASSWORD
    #[arg(
        long,
        env = "HEADGATE_REGISTRY_LISTEN_PASSWORD_FILE",
        value_name = "FILE"
    )]
    pub registry_listen_password_file: Option<PathBuf>,

    #[command(flatten)]
    pub tls: PortSecurity,

    /// Listen beyond loopback even though every client then acts under --kafka-cert or --registry-cert
    #[arg(long, env = "HEADGATE_LEND_CERTIFICATE", value_name = "BOOL", action = Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub lend_certificate: bool,

    /// The most Kafka clients' connections to serve at once
    #[arg(long, env = "HEADGATE_MAX_CONNECTIONS", value_name = "N", default_value = "10000", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_connections: u32,

    /// The most requests of one producer's connection to serve at once; with 1, each write waits for the one before it
    #[arg(long, env = "HEADGATE_MAX_IN_FLIGHT", value_name = "N", default_value = "512", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub max_in_flight: u32,

    #[command(flatten)]
    pub database: PostgresArguments,

    #[command(flatten)]
    pub connect: ConnectUrl,

    #[command(flatten)]
    pub policy_files: PolicyFiles,

    /// A TOML file of the webhooks and Slack channels that a policy's `notify` can name
    #[arg(long, env = "HEADGATE_DESTINATIONS", value_name = "FILE")]
    pub destinations: Option<PathBuf>,

    /// Where people reach the console, for the links in messages [default: the address of --admin]
    #[arg(long, env = "HEADGATE_CONSOLE_URL", value_name = "URL", value_parser = console_url)]
    pub console_url: Option<Url>,

    /// How long after a decision a message tells of the dead letters that still wait
    #[arg(long, env = "HEADGATE_REMIND_AFTER", value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    pub remind_after: Duration,

    #[command(flatten)]
    pub sizes: BatchSizes,

    /// Which fetched batches are searched for chunks and claim checks
    #[arg(
        long,
        env = "HEADGATE_REASSEMBLE",
        value_name = "WHICH",
        default_value = "on",
        ignore_case = true
    )]
    pub reassemble: Reassemble,

    /// What a consumer gets in place of a record that cannot be put together again
    #[arg(
        long,
        env = "HEADGATE_ON_DAMAGE",
        value_name = "ACTION",
        default_value = "skip",
        ignore_case = true
    )]
    pub on_damage: OnDamage,

    /// Memory for requests, responses and the batches made from them
    #[arg(long, env = "HEADGATE_MEMORY_BUDGET", value_name = "SIZE", default_value = "512MiB", value_parser = size(budget::MIN_BYTES, budget::MAX_BYTES))]
    pub memory_budget: usize,

    /// The form of log lines, which go to standard error
    #[arg(
        long,
        env = "HEADGATE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,

    /// The least severe log lines to show: error, warn, info or debug
    #[arg(
        long,
        env = "HEADGATE_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: tracing::Level,
}

impl Settings {
    pub fn load_policies(&self) -> anyhow::Result<Policies> {
        let policies = self.policy_files.load(&self.target.own_topics())?;
        if let Some(policy) = policies
            .wants_store()
            .filter(|_| self.target.store.is_none())
        {
            let refusal = format!(
                "policy `{}` has oversize = \"claim-check\", which needs --store",
                policy.name
            );
            // Read again as a stored policy is, which gives the line.
            for (name, text) in policies.files().filter(|(name, _)| *name == policy.name) {
                policies.read(&name, text, false).context(refusal.clone())?;
            }
            anyhow::bail!(refusal);
        }
        Ok(policies)
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn local_address(text: &str) -> Result<SocketAddr, String> {
    let found = text
        .trim()
        .to_socket_addrs()
        .map_err(|error| format!("{error}; expected HOST:PORT, such as 127.0.0.1:9192"))?;
    found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| "the host has no address".to_owned())
}

fn console_url(text: &str) -> Result<Url, &'static str> {
    let is_plain =
        |url: &Url| url.username().is_empty() && url.password().or(url.query()).is_none();
    let url = parse_http_url(text).filter(is_plain);
    url.ok_or("expected an http or https URL with no login or query, such as https://headgate.example.com")
}

fn host(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_name = (1..=253).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match is_name || text.parse::<std::net::Ipv6Addr>().is_ok() {
        true => Ok(text.to_owned()),
        false => Err("expected a host name or address with no port; the ports follow --listen"),
    }
}
