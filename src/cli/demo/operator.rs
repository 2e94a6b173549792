//! The demo's operator, who does through the admin API what the console's button does.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use crate::tls;

pub struct Operator {
    http: reqwest::Client,
    admin: SocketAddr,
}

impl Operator {
    pub fn new(admin: SocketAddr) -> anyhow::Result<Self> {
        let http = tls::http_client().no_proxy().build()?;
        Ok(Self { http, admin })
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let mut request = self
            .http
            .request(method, format!("http://{}/v1/{path}", self.admin));
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.header("From", "demo").send().await?;
        let (status, answer) = (response.status(), response.json::<Value>().await?);
        ensure!(
            status.is_success(),
            "the admin answered {status}: {}",
            answer["detail"]
        );
        Ok(answer)
    }

    /// The id of the topic's oldest pending change.
    pub async fn pending_change(&self, topic: &str) -> anyhow::Result<String> {
        let list = self
            .call(Method::GET, &format!("changes?topic={topic}"), None)
            .await?;
        let id = list["changes"][0]["id"].as_str();
        Ok(id.context("no change is pending")?.to_owned())
    }

    /// Approves a change, and returns once its events are in their topic.
    pub async fn release(&self, change: &str) -> anyhow::Result<()> {
        let order = json!({"changes": [change]});
        let mut job = self.call(Method::POST, "releases", Some(order)).await?;
        let path = format!("jobs/{}", job["id"].as_str().unwrap_or_default());
        while job["state"] == "running" {
            tokio::time::sleep(Duration::from_millis(50)).await;
            job = self.call(Method::GET, &path, None).await?;
        }
        ensure!(
            job["state"] == "done",
            "the release failed: {}",
            job["error"]
        );
        Ok(())
    }
}
