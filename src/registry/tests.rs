//! An embedded broker and a scripted outside registry, for tests of all that uses a registry.

use std::sync::Arc;

use axum::http::{HeaderMap, Method, Uri};
use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use reqwest::Url;
use serde_json::{Value, json};

use super::{Answer, Call};
use crate::budget::{Budget, MIN_BYTES};
use crate::kafka::{Access, Cluster};
use crate::state::State;

/// The body that registers a record with these fields.
pub fn avro(fields: &[(&str, &str)]) -> Value {
    let fields: Vec<_> = fields
        .iter()
        .map(|(name, kind)| json!({"name": name, "type": kind}))
        .collect();
    json!({"schema": json!({"type": "record", "name": "Row", "fields": fields}).to_string()})
}

impl Call {
    /// From a line such as `GET /subjects?deleted=true`.
    pub fn parse(line: &str) -> Self {
        let (method, url) = line.split_once(" /").unwrap();
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let call = Self::new(
            method.parse().unwrap(),
            &path.split('/').collect::<Vec<_>>(),
        );
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.fold(call, |call, (name, value)| call.with(name, value))
    }
}

pub struct Kafka(MockCluster<'static, DefaultProducerContext>);

impl Kafka {
    pub fn start() -> Self {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("state", 1, 1).unwrap();
        Self(broker)
    }

    /// What one more sidecar makes of the state topic.
    pub async fn state(&self) -> Arc<State> {
        let (access, budget) = (
            Access::plain(self.0.bootstrap_servers()),
            Budget::new(MIN_BYTES as usize),
        );
        let cluster = Cluster::connect(access, None, &budget.responses)
            .await
            .unwrap();
        let state = State::open(&cluster, "state", &budget.outgoing)
            .await
            .unwrap();
        state.caught_up().await;
        Arc::new(state)
    }
}

pub struct Stub {
    pub url: Url,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Stub {
    /// Serves under `/api`, since a registry's URL can have a path.
    pub async fn start(script: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        let (calls, script) = (Arc::new(Mutex::new(Vec::new())), Arc::new(script));
        let log = calls.clone();
        let serve = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let path: Vec<_> = uri.path().split('/').skip(1).collect();
            let call = Call {
                query: axum::extract::Query::try_from_uri(&uri).unwrap().0,
                body,
                ..Call::new(method, &path).on_behalf_of(Some(&headers))
            };
            let answer = script(&call);
            log.lock().push(call);
            (answer.status, answer.headers, answer.body)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/api/", listener.local_addr().unwrap());
        let router = axum::Router::new().nest("/api", axum::Router::new().fallback(serve));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self {
            url: url.parse().unwrap(),
            calls,
        }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }
}
