//! The settings that lead to connectors: Kafka Connect's REST API, and files.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::security::parse_http_url;
use super::text_file;
use crate::cdc::{Engine, Properties};
use crate::ops::connectors::{Connect, Connector};
use crate::text::printable;

const MAX_FILE: (u64, &str) = (16 << 20, "16 MiB");
const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Debug, clap::Args)]
pub struct ConnectUrl {
    /// Kafka Connect's REST API; user:password@ in the URL is sent as basic auth
    #[arg(
        long,
        env = "HEADGATE_CONNECT",
        hide_env_values = true,
        value_name = "URL"
    )]
    connect: Option<String>,
}

impl ConnectUrl {
    /// Does not connect yet.
    pub fn client(&self) -> anyhow::Result<Option<Connect>> {
        let Some(text) = &self.connect else {
            return Ok(None);
        };
        // Not clap's to parse, whose error would quote a password.
        let url = parse_http_url(text)
            .context("--connect expects an http or https URL, such as http://connect:8083")?;
        Ok(Some(Connect::new(url)?))
    }
}

#[derive(Clone, clap::Args)]
pub struct ConnectorArguments {
    #[command(flatten)]
    url: ConnectUrl,

    /// Only this connector of --connect [default: all of Debezium's]
    #[arg(long, value_name = "NAME", requires = "connect")]
    pub connector: Vec<String>,

    /// A connector's configuration, as JSON or properties
    #[arg(long, value_name = "FILE")]
    connector_file: Vec<PathBuf>,
}

impl ConnectorArguments {
    /// Debezium's source connectors, those of files first. One that the user names must be such.
    pub async fn load(&self) -> anyhow::Result<Vec<Connector>> {
        let mut connectors = self.files()?;
        if let Some(connect) = self.connect()? {
            let running = connect.connectors().await;
            let mut running = running.context("cannot read the connectors of --connect")?;
            for name in &self.connector {
                ensure!(
                    running.iter().any(|it| it.name == *name),
                    "--connect has no connector named {}",
                    printable(name, MAX_NAME_BYTES)
                );
            }
            running.retain(|it| match self.connector.is_empty() {
                true => it.is_debezium(),
                false => self.connector.contains(&it.name),
            });
            for connector in &mut running {
                connector.active_topics = connect.active_topics(&connector.name).await;
                if connector.engine() == Some(Engine::Mysql) {
                    connector.stored_offset = connect.stored_offset(connector).await;
                }
            }
            connectors.extend(running);
        }
        for connector in &connectors {
            ensure!(
                connector.is_debezium(),
                "{} is not one of Debezium's source connectors",
                printable(&connector.name, MAX_NAME_BYTES)
            );
        }
        Ok(connectors)
    }

    pub fn connect(&self) -> anyhow::Result<Option<Connect>> {
        self.url.client()
    }

    /// Those of `--connector-file`, of whatever kind.
    pub fn files(&self) -> anyhow::Result<Vec<Connector>> {
        let connector = |path: &PathBuf| {
            let settings = read_properties(path, "connector.class")?;
            let name = settings.get("name");
            let name = name.map_or_else(|| path.display().to_string(), str::to_owned);
            Ok(Connector::new(name, settings))
        };
        self.connector_file.iter().map(connector).collect()
    }
}

/// `required` is a setting that tells the right kind of file from any other.
pub fn read_properties(path: &Path, required: &'static str) -> anyhow::Result<Properties> {
    let read = || {
        let bytes = text_file::read(path, MAX_FILE)?;
        // Java reads properties as Latin-1.
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|it| it.as_bytes().iter().copied().map(char::from).collect());
        anyhow::Ok(Properties::parse(&text, required)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
