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

    /// Approves the topic's oldest pending change, and returns its id.
    pub async fn approve(&self, topic: &str) -> anyhow::Result<String> {
        let list = self
            .call(Method::GET, &format!("changes?topic={topic}"), None)
            .await?;
        let id = list["changes"][0]["id"]
            .as_str()
            .context("no change is pending")?;
        self.call(Method::POST, &format!("changes/{id}/approve"), None)
            .await?;
        Ok(id.to_owned())
    }

    /// Returns the progress of the job once it has ended.
    pub async fn replay(&self, topic: &str) -> anyhow::Result<Value> {
        let order = json!({"select": {"topic": topic}});
        let mut job = self.call(Method::POST, "replays", Some(order)).await?;
        let path = format!("jobs/{}", job["id"].as_str().unwrap_or_default());
        while job["state"] == "running" {
            tokio::time::sleep(Duration::from_millis(50)).await;
            job = self.call(Method::GET, &path, None).await?;
        }
        ensure!(
            job["state"] == "done",
            "the replay failed: {}",
            job["error"]
        );
        Ok(job["progress"].take())
    }
}
