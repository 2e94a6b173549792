//! Reads connectors and the states of their tasks from Kafka Connect's REST API.

use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::{Connector, ConnectorStatus};
use crate::cdc::Properties;
use crate::tls;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RestError {
    #[error("{0}")]
    Unreachable(String),
    #[error("it answers {0}")]
    Refused(StatusCode),
    #[error("the answer is not from Kafka Connect 2.3 or later")]
    NotConnect,
}

impl From<reqwest::Error> for RestError {
    fn from(error: reqwest::Error) -> Self {
        // The URL can hold a password.
        let error = anyhow::Error::new(error.without_url());
        Self::Unreachable(error.root_cause().to_string())
    }
}

#[derive(Clone)]
pub struct Connect {
    http: reqwest::Client,
    base: Url,
}

impl Connect {
    pub fn new(base: Url) -> Result<Self, RestError> {
        let http = tls::http_client().timeout(TIMEOUT).build()?;
        Ok(Self { http, base })
    }

    pub async fn connectors(&self) -> Result<Vec<Connector>, RestError> {
        let all = self
            .get(&["connectors"], Some("expand=info&expand=status"))
            .await?;
        let all = all.as_object().ok_or(RestError::NotConnect)?;
        let read = |(name, found): (&String, &Value)| {
            let tasks = found["status"]["tasks"].as_array().into_iter().flatten();
            let mut connector = Connector::new(name, Properties::from_json(found.get("info")?)?);
            connector.status = status(&found["status"]["connector"]);
            connector.tasks = tasks.filter_map(status).collect();
            Some(connector)
        };
        let connectors: Option<Vec<_>> = all.iter().map(read).collect();
        let mut connectors = connectors.ok_or(RestError::NotConnect)?;
        connectors.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(connectors)
    }

    /// The topics that a connector has written to. A worker may have that tracking turned off.
    pub async fn active_topics(&self, connector: &str) -> Vec<String> {
        let answer = self.get(&["connectors", connector, "topics"], None).await;
        let topics = answer.unwrap_or_default()[connector]["topics"].clone();
        serde_json::from_value(topics).unwrap_or_default()
    }

    /// `None` before its first commit, and from a worker before Kafka 3.5.
    pub async fn stored_offset(&self, connector: &Connector) -> Option<Value> {
        let path = ["connectors", &connector.name, "offsets"];
        let answer = self.get(&path, None).await.ok()?;
        // Those that it stored under an earlier prefix are still there.
        let prefix = connector.topic_prefix()?;
        let mut all = answer["offsets"].as_array()?.iter();
        let own = all.find(|it| it["partition"]["server"] == prefix)?;
        Some(own["offset"].clone()).filter(Value::is_object)
    }

    async fn get(&self, path: &[&str], query: Option<&str>) -> Result<Value, RestError> {
        let mut url = self.base.clone();
        url.set_query(query);
        (url.path_segments_mut()
            .map_err(|()| RestError::NotConnect)?)
        .pop_if_empty()
        .extend(path);
        let mut response = self.http.get(url).send().await?;
        if !response.status().is_success() {
            return Err(RestError::Refused(response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(RestError::NotConnect);
            }
            body.extend(chunk);
        }
        serde_json::from_slice(&body).map_err(|_| RestError::NotConnect)
    }
}

fn status(found: &Value) -> Option<ConnectorStatus> {
    Some(ConnectorStatus {
        task: found["id"].as_i64(),
        state: found["state"].as_str()?.to_owned(),
        trace: found["trace"].as_str().unwrap_or_default().to_owned(),
    })
}
