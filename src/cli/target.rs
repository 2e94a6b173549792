//! The settings that say which pipeline is meant. A sidecar and every operating command take them
//! alike, so one `--config` file or one environment serves all.

use std::sync::Arc;

use anyhow::{Context, ensure};
use reqwest::Url;

use super::defaulted::{Defaulted, DefaultedParser};
use super::security::{HttpUrl, KafkaSecurity, Oidc, RegistrySecurity, broker};
use super::sizes::DEFAULT_CHUNK_BYTES;
use crate::budget::Budget;
use crate::credentials::HttpLogin;
use crate::kafka::{Access, ReadBound};
use crate::policy::Policies;
use crate::protocol::topic::check_name;
use crate::registry::Remote;
use crate::services::Options;
use crate::state::LivePolicies;
use crate::store::Location;

/// Only sizes the caches, and the largest response that is taken from a broker; nothing is set aside.
const COMMAND_BUDGET_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, clap::Args)]
pub struct Target {
    /// Brokers to bootstrap from
    #[arg(long, env = "HEADGATE_KAFKA", value_name = "HOST:PORT", required = true, value_delimiter = ',', value_parser = broker)]
    pub kafka: Vec<String>,

    /// A Confluent-compatible schema registry; user:password@ in the URL is sent as basic auth
    /// [default: the built-in registry; for a command, the sidecars']
    #[arg(long, env = "HEADGATE_REGISTRY", hide_env_values = true, value_name = "URL", value_parser = HttpUrl)]
    pub registry: Option<Url>,

    /// Object storage for claim checks: s3://BUCKET/PREFIX, or a directory that all sidecars share
    #[arg(long, env = "HEADGATE_STORE", value_name = "LOCATION")]
    pub store: Option<Location>,

    /// Where refused records go; unless it is given, a command takes the sidecars'
    #[arg(long, env = "HEADGATE_DEAD_LETTER_TOPIC", value_name = "TOPIC", default_value = "headgate.dead-letters", value_parser = DefaultedParser(check_name))]
    pub dead_letter_topic: Defaulted<String>,

    /// Where baselines and pending changes are kept
    #[arg(long, env = "HEADGATE_STATE_TOPIC", value_name = "TOPIC", default_value = "headgate.state", value_parser = check_name)]
    pub state_topic: String,

    #[command(flatten)]
    pub security: KafkaSecurity,

    #[command(flatten)]
    pub registry_security: RegistrySecurity,

    #[command(flatten)]
    oidc: Oidc,
}

impl Target {
    pub fn access(&self) -> anyhow::Result<Arc<Access>> {
        ensure!(
            !self.oidc.is_given()
                || self.security.takes_oidc()
                || self.registry_security.registry_oidc,
            "--oidc-token-url and --oidc-client-id need --registry-oidc, or --kafka-sasl \
             oauthbearer with no other token"
        );
        self.security.load(&self.kafka, &self.oidc).map(Arc::new)
    }

    pub fn registry_login(&self) -> anyhow::Result<HttpLogin> {
        (self.registry_security).load(self.registry.as_ref(), &self.oidc)
    }

    fn remote_registry(&self) -> anyhow::Result<Option<Remote>> {
        let remote = |url| Ok(Remote::new(url, self.registry_login()?));
        self.registry.clone().map(remote).transpose()
    }

    pub fn own_topics(&self) -> [&str; 2] {
        [&self.dead_letter_topic, &self.state_topic]
    }

    /// For a command that neither judges nor decodes.
    pub fn options_without_policy_files(&self) -> anyhow::Result<Options> {
        let files = Policies::parse(&[], &self.own_topics())?;
        self.options_with(Arc::new(LivePolicies::new(files, true)))
    }

    pub fn options_with(&self, policies: Arc<LivePolicies>) -> anyhow::Result<Options> {
        let objects = self.store.as_ref().map(Location::open).transpose();
        Ok(Options {
            objects: objects.context("cannot open --store")?,
            access: self.access()?,
            remote_registry: self.remote_registry()?,
            policies,
            budget: Arc::new(Budget::new(COMMAND_BUDGET_BYTES)),
            read_bound: ReadBound::default(),
            dead_letter_topic: self.dead_letter_topic.to_string(),
            state_topic: self.state_topic.clone(),
            max_message_bytes: None,
            chunk_bytes: DEFAULT_CHUNK_BYTES,
        })
    }
}

/// This machine's name, which in Kubernetes is the pod's.
pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let name = name.or_else(|| std::env::var("HOSTNAME").ok());
    name.as_deref().unwrap_or("unknown").trim().to_owned()
}
