//! What the proxy, the admin and the commands share, and the one loop that drives the gate.

mod claim_checks;
mod decode;
mod judge;
mod live_source;
#[cfg(test)]
pub mod tests;

use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use tokio::time::timeout;

pub use self::claim_checks::RestoreError;
pub use self::decode::Decoded;
pub use self::judge::{Finding, GateSource, Judge};
pub use self::live_source::{JudgeError, LiveJudge, LiveSource};
use crate::budget::Budget;
use crate::gate::Gate;
use crate::kafka::{Access, Cluster, ClusterError, OwnTopic, ReadBound};
use crate::policy::{Framing, Policy};
use crate::protocol::fit::Means;
use crate::registry::{Registry, RegistryError, Remote};
use crate::state::own_topics::check_not_missing;
use crate::state::{LivePolicies, State, StateError};
use crate::store::Store;

const READ_STATE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error("cannot read topic `{0}` to its end")]
    StateUnread(String),
}

/// What is known before Kafka has been reached.
pub struct Options {
    pub access: Arc<Access>,
    /// `None` for the built-in registry.
    pub remote_registry: Option<Remote>,
    pub objects: Option<Arc<dyn ObjectStore>>,
    pub policies: Arc<LivePolicies>,
    pub budget: Arc<Budget>,
    pub read_bound: ReadBound,
    pub dead_letter_topic: String,
    pub state_topic: String,
    pub max_message_bytes: Option<usize>,
    pub chunk_bytes: usize,
}

impl Options {
    pub async fn cluster(&self) -> Result<Cluster, ClusterError> {
        Cluster::connect(
            self.access.clone(),
            self.max_message_bytes,
            &self.budget.responses,
        )
        .await
    }

    /// Creates the state topic if the pipeline has never had it, and starts to read it.
    pub async fn state(&self, cluster: &Cluster) -> Result<Arc<State>, ClusterError> {
        State::open(cluster, &self.state_topic, &self.budget.outgoing)
            .await
            .map(Arc::new)
    }

    /// For a command, which neither waits for Kafka to come up nor creates the state topic.
    pub async fn read_state(&self) -> Result<(Cluster, Arc<State>), ConnectError> {
        let cluster = self.cluster().await?;
        if let Err(unfit) = cluster.inspect(&self.state_topic, OwnTopic::State).await {
            check_not_missing(&cluster, &self.state_topic).await?;
            return Err(unfit.into());
        }
        let state = self.whole_state(&cluster).await?;
        state.check_not_lost().await?;
        Ok((cluster, state))
    }

    /// As `state`, and waits until it has been read to its end.
    pub async fn whole_state(&self, cluster: &Cluster) -> Result<Arc<State>, ConnectError> {
        let state = self.state(cluster).await?;
        let read = timeout(READ_STATE_TIMEOUT, state.caught_up()).await;
        read.map_err(|_| ConnectError::StateUnread(self.state_topic.clone()))?;
        state.check_understood()?;
        Ok(state)
    }

    pub async fn store(
        &self,
        cluster: &Cluster,
        state: &Arc<State>,
    ) -> Result<Option<Store>, ClusterError> {
        let Some(objects) = self.objects.clone() else {
            return Ok(None);
        };
        Ok(Some(Store::new(
            objects,
            cluster.id().await?,
            state.clone(),
        )))
    }
}

pub struct Services {
    pub cluster: Cluster,
    pub state: Arc<State>,
    pub registry: Arc<Registry>,
    pub store: Option<Store>,
    pub gate: Gate,
    pub policies: Arc<LivePolicies>,
    pub budget: Arc<Budget>,
    /// For whoever reads a topic to answer a person's question.
    pub read_bound: ReadBound,
    pub dead_letter_topic: String,
    pub state_topic: String,
    chunk_bytes: usize,
}

impl Services {
    /// Puts the stored policies in force, so `state` should have been read to its end.
    pub fn new(
        options: &Options,
        cluster: Cluster,
        state: Arc<State>,
        store: Option<Store>,
    ) -> Result<Self, RegistryError> {
        let caches = &options.budget.caches;
        let registry = Registry::new(options.remote_registry.clone(), state.clone())?;
        options.policies.attach(&state);
        Ok(Self {
            cluster,
            state,
            registry: Arc::new(registry.caching(caches.registry)),
            store,
            gate: Gate::new(caches.gate),
            policies: options.policies.clone(),
            budget: options.budget.clone(),
            read_bound: options.read_bound.clone(),
            dead_letter_topic: options.dead_letter_topic.clone(),
            state_topic: options.state_topic.clone(),
            chunk_bytes: options.chunk_bytes,
        })
    }

    /// For a command that takes none of the sidecars' settings.
    pub async fn connect(options: &Options) -> Result<Self, ConnectError> {
        let (cluster, state) = options.read_state().await?;
        let store = options.store(&cluster, &state).await?;
        Ok(Self::new(options, cluster, state, store)?)
    }

    pub fn governing(&self, topic: &str) -> Option<Arc<Policy>> {
        self.policies.in_force.read().governing(topic)
    }

    /// That of the topic's policy, or else the default.
    pub fn framing(&self, topic: &str) -> Framing {
        self.governing(topic).unwrap_or_default().framing
    }

    /// Each topic that queues records under strict order, and since when it has.
    pub fn strict_holds(&self) -> Vec<(String, i64)> {
        let mut held: Vec<_> = (self.state.holds().topics())
            .filter_map(|(topic, it)| Some((topic.to_owned(), *it.partitions.values().min()?)))
            .collect();
        held.retain(|(topic, _)| self.governing(topic).is_some_and(|it| it.is_strict()));
        held
    }

    /// The means of fitting a large record, for a caller that can build batches of `max_built_bytes`.
    pub fn means(&self, max_built_bytes: usize) -> Means {
        Means {
            has_store: self.store.is_some(),
            chunk_bytes: self.chunk_bytes,
            max_built_bytes,
        }
    }
}
