//! The settings that say which pipeline is meant. A sidecar and every operating command take them
//! alike, so one `--config` file or one environment serves all.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use reqwest::Url;
use tokio::time::timeout;

use super::security::{self, KafkaSecurity};
use crate::broker::{Access, Cluster, OwnTopic};
use crate::budget::{Budget, MIN_BYTES};
use crate::registry::{Registry, Remote};
use crate::state::State;
use crate::store::{Location, Store};

const READ_STATE_WITHIN: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, clap::Args)]
pub struct Target {
    /// Brokers to bootstrap from
    #[arg(long, env = "HEADGATE_KAFKA", value_name = "HOST:PORT", required = true, value_delimiter = ',', value_parser = broker)]
    pub kafka: Vec<String>,

    /// A Confluent-compatible schema registry; user:password@ in the URL is sent as basic auth
    /// [default: the built-in registry]
    #[arg(long, env = "HEADGATE_REGISTRY", hide_env_values = true, value_name = "URL", value_parser = HttpUrl)]
    pub registry: Option<Url>,

    /// The authorities that sign that registry's certificate, as PEM [default: the system's]
    #[arg(long, env = "HEADGATE_REGISTRY_CA", value_name = "FILE")]
    registry_ca: Option<PathBuf>,

    /// Object storage for claim checks: s3://BUCKET/PREFIX, or a directory that all sidecars share
    #[arg(long, env = "HEADGATE_STORE", value_name = "LOCATION")]
    pub store: Option<Location>,

    /// Where refused records go
    #[arg(long, env = "HEADGATE_DEAD_LETTER_TOPIC", value_name = "TOPIC", default_value = "headgate.dead-letters", value_parser = topic)]
    pub dead_letter_topic: String,

    /// Where baselines and pending changes are kept
    #[arg(long, env = "HEADGATE_STATE_TOPIC", value_name = "TOPIC", default_value = "headgate.state", value_parser = topic)]
    pub state_topic: String,

    #[command(flatten)]
    pub security: KafkaSecurity,
}

/// What an operating command works with.
pub struct Connection {
    pub cluster: Cluster,
    pub state: Arc<State>,
    pub registry: Arc<Registry>,
}

impl Target {
    pub fn access(&self) -> anyhow::Result<Arc<Access>> {
        self.security.load(&self.kafka).map(Arc::new)
    }

    pub fn remote_registry(&self) -> anyhow::Result<Option<Remote>> {
        let ca = security::authorities("--registry-ca", &self.registry_ca)?;
        Ok(self.registry.clone().map(|url| Remote { url, ca }))
    }

    /// For a command that does not wait for Kafka to come up.
    pub async fn cluster(&self) -> anyhow::Result<Cluster> {
        let budget = Budget::new(MIN_BYTES as usize);
        Ok(Cluster::connect(self.access()?, None, &budget.responses).await?)
    }

    pub async fn open_store(&self, connection: &Connection) -> anyhow::Result<Option<Store>> {
        let Some(location) = &self.store else {
            return Ok(None);
        };
        let objects = location.open().context("cannot open --store")?;
        Ok(Some(Store::new(
            objects,
            connection.cluster.id().await?,
            connection.state.clone(),
        )))
    }

    /// Reads the state topic to its end. Unlike a sidecar, this never creates it.
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let budget = Budget::new(MIN_BYTES as usize);
        let cluster = self.cluster().await?;
        cluster.inspect(&self.state_topic, OwnTopic::State).await?;
        let state = Arc::new(State::open(&cluster, &self.state_topic, &budget.outgoing).await?);
        // An empty fetch shows the end only after its wait, so asking for the end is quicker.
        let read = async {
            if state.refresh().await.is_err() {
                state.caught_up().await;
            }
        };
        timeout(READ_STATE_WITHIN, read)
            .await
            .with_context(|| format!("cannot read topic `{}` to its end", self.state_topic))?;
        let registry = Arc::new(Registry::new(self.remote_registry()?, state.clone())?);
        Ok(Connection {
            cluster,
            state,
            registry,
        })
    }
}

fn broker(text: &str) -> Result<String, &'static str> {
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

pub fn topic(text: &str) -> Result<String, &'static str> {
    match (1..=249).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    {
        true => Ok(text.to_owned()),
        false => {
            Err("a topic's name is up to 249 ASCII letters, digits, dots, dashes and underscores")
        }
    }
}

/// Parses a URL without quoting it in the error, since it can hold a password.
#[derive(Clone)]
struct HttpUrl;

impl clap::builder::TypedValueParser for HttpUrl {
    type Value = Url;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<Url, clap::Error> {
        let url = value
            .to_str()
            .and_then(|text| Url::parse(text).ok())
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let message = "--registry expects one http or https URL, such as http://registry:8081\n";
        url.ok_or_else(|| clap::Error::raw(clap::error::ErrorKind::ValueValidation, message))
    }
}
