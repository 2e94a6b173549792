//! Whether the state and dead-letter topics are still the ones that the pipeline had.
//!
//! The state topic holds Kafka's ids of both. Nothing in it can show that it was itself lost, so an
//! in-use topic is made beside it: where that exists, a state topic that is unused is a loss.

use uuid::Uuid;

use super::follower::Fault;
use super::log::StateLog;
use super::{State, StateError};
use crate::clock::now_ms;
use crate::format::state::Kind;
use crate::format::state::own_topics::{FirstId, OwnTopicId, in_use_topic};
use crate::format::state::registry::Edit;
use crate::kafka::{Cluster, ClusterError, OwnTopic};
use crate::protocol::topic::Loss;
use crate::wire::StoredRecord;

/// The start of 2026.
const ID_EPOCH_S: i64 = 1_767_225_600;
/// More ids than a registry gives out between a backup and a restore.
const ID_GAP: i32 = 1_000_000;

/// Fails if the state topic is missing, and the pipeline has had one.
pub async fn check_not_missing(cluster: &Cluster, topic: &str) -> Result<(), ClusterError> {
    if cluster.has_topic_ids()
        && matches!(cluster.partitions(topic).await, Ok(None))
        && cluster.is_known_to_exist(&in_use_topic(topic)).await?
    {
        return Err(ClusterError::StateLost(topic.to_owned(), Loss::Missing));
    }
    Ok(())
}

/// Makes the in-use topic, or warns if it cannot, as with too few rights.
pub async fn mark_in_use(cluster: &Cluster, state_topic: &str) {
    let topic = in_use_topic(state_topic);
    let made = match cluster.is_known_to_exist(&topic).await {
        Ok(true) => Ok(()),
        _ => cluster.create(&topic, OwnTopic::State).await,
    };
    if let Err(error) = made {
        tracing::warn!(%error, "without it, a state topic that is lost while no sidecar runs may be taken for a new one");
    }
}

/// A schema id above all that the pipeline can have given, if the last that it knows of is
/// `last_id`. The clock alone is enough unless ids were given faster than one a second.
pub async fn first_free_id(cluster: &Cluster, state_topic: &str, last_id: i32) -> i32 {
    let by_clock = i32::try_from(now_ms() / 1000 - ID_EPOCH_S).unwrap_or(0);
    let mut first = by_clock.max(last_id.saturating_add(ID_GAP));
    let topic = in_use_topic(state_topic);
    let remember = async {
        cluster.inspect(&topic, OwnTopic::State).await?;
        let log = StateLog::open(cluster, &topic).await?;
        let visit = |record: &StoredRecord| {
            if let Some(Ok(FirstId { id })) = record.content.value.as_deref().map(Kind::decode) {
                first = first.max(id.saturating_add(ID_GAP));
            }
        };
        log.scan(log.offsets().await?, visit).await?;
        log.put(FirstId::KIND.into(), &FirstId { id: first }).await
    };
    if let Err(error) = remember.await {
        tracing::info!(%error, "schema ids go on from the clock alone");
    }
    first
}

impl State {
    fn followed_id(&self) -> Uuid {
        *self.progress.topic_id.lock()
    }

    pub(super) fn lost(&self, loss: Loss) -> ClusterError {
        ClusterError::StateLost(self.topic.clone(), loss)
    }

    pub fn is_in_use(&self) -> bool {
        self.fold.is_in_use()
    }

    /// Whether the topic is a copy that no sidecar has taken up yet.
    fn is_copy(&self) -> bool {
        (self.fold.topic_ids.lock().state).is_some_and(|id| id != self.followed_id())
    }

    /// Fails if the topic is no longer the one that was folded.
    pub(super) async fn check_not_replaced(&self) -> Result<(), ClusterError> {
        if let Some(Fault::Lost(loss)) = *self.progress.fault.lock() {
            return Err(self.lost(loss));
        }
        let followed = self.followed_id();
        match self.cluster.topic_id(&self.topic).await? {
            None => Err(self.lost(Loss::Missing)),
            Some(id) if id != followed && followed == self.followed_id() => {
                self.progress.replaced.notify_one();
                Err(self.lost(Loss::Replaced))
            }
            Some(_) => Ok(()),
        }
    }

    /// Whether the pipeline has had a state topic of this name, and this one holds no id.
    async fn lacks_id(&self) -> Result<bool, StateError> {
        let has_no_id = || !self.fold.has_own_id();
        let in_use = in_use_topic(&self.topic);
        if self.cluster.has_topic_ids()
            && has_no_id()
            && self.cluster.is_known_to_exist(&in_use).await?
        {
            // Another sidecar may have just begun.
            self.refresh().await?;
            return Ok(has_no_id());
        }
        Ok(false)
    }

    /// Fails if the topic was made anew in place of one that the pipeline had.
    pub async fn check_not_lost(&self) -> Result<(), StateError> {
        match self.lacks_id().await? && !self.is_in_use() {
            true => Err(self.lost(Loss::Replaced).into()),
            false => Ok(()),
        }
    }

    /// As `check_not_lost`. Dead letters show a loss too, where the in-use topic could not be made.
    pub async fn check_fit_for(&self, dead_letter_topic: &str) -> Result<(), StateError> {
        self.check_not_lost().await?;
        if !self.is_in_use() && self.cluster.has_records(dead_letter_topic).await? {
            self.refresh().await?;
            if !self.is_in_use() {
                return Err(self.lost(Loss::OnlyDeadLetters).into());
            }
        }
        Ok(())
    }

    /// For a sidecar, before it writes anything else: fails if the state was lost, and otherwise
    /// sees to it that a later loss will show.
    pub async fn take_up(&self, dead_letter_topic: &str) -> Result<(), StateError> {
        if !self.cluster.has_topic_ids() {
            return Ok(());
        }
        self.check_complete()?;
        self.inspect().await?;
        self.check_fit_for(dead_letter_topic).await?;
        self.take_up_copy().await?;
        // An earlier release wrote it, so nothing tells whether it is an old copy.
        if self.lacks_id().await? {
            self.skip_ids().await?;
        }
        if !self.fold.has_own_id() {
            self.record_id(None, self.followed_id()).await?;
        }
        mark_in_use(&self.cluster, &self.topic).await;
        Ok(())
    }

    /// If the topic is a copy, its original may have gone on. So schema ids skip ahead. Its
    /// dead-letter topics are taken to be copies too.
    pub async fn take_up_copy(&self) -> Result<(), StateError> {
        if !self.is_copy() || self.check_understood().is_err() {
            return Ok(());
        }
        self.skip_ids().await?;
        for name in self.dead_letter_topics() {
            if let Ok(Some(id)) = self.cluster.topic_id(&name).await {
                self.record_id(Some(&name), id).await?;
            }
        }
        self.record_id(None, self.followed_id()).await
    }

    /// Takes an empty state topic for the pipeline's own. Returns the next schema id.
    pub async fn accept_loss(&self) -> Result<i32, StateError> {
        self.skip_ids().await?;
        self.record_id(None, self.followed_id()).await?;
        Ok(self.catalog().next_id())
    }

    async fn skip_ids(&self) -> Result<(), StateError> {
        if self.catalog().is_outside {
            return Ok(());
        }
        let last_id = self.catalog().next_id() - 1;
        let to = first_free_id(&self.cluster, &self.topic, last_id).await;
        loop {
            let record = self.catalog().record_of(Edit::Skip { to });
            if self.append_with_timeout(&record).await? {
                return Ok(());
            }
        }
    }

    /// Those whose ids are known.
    pub fn dead_letter_topics(&self) -> Vec<String> {
        Vec::from_iter(self.fold.topic_ids.lock().dead_letters.keys().cloned())
    }

    /// Fails unless `found` is the id that this dead-letter topic had, or none is known.
    pub fn check_dead_letter_topic(
        &self,
        name: &str,
        found: Option<Uuid>,
    ) -> Result<(), ClusterError> {
        let known = self.fold.topic_ids.lock().dead_letters.get(name).copied();
        let lost = |loss| Err(ClusterError::DeadLettersLost(name.to_owned(), loss));
        match (known, found) {
            (Some(_), None) => lost(Loss::Missing),
            (Some(known), Some(found)) if known != found && !self.is_copy() => lost(Loss::Replaced),
            _ => Ok(()),
        }
    }

    /// For a sidecar. Creates the topic only if the pipeline has never had it, and notes its id.
    pub async fn inspect_dead_letter_topic(&self, name: &str) -> Result<(), StateError> {
        if !self.cluster.has_topic_ids() {
            return Ok(());
        }
        self.take_up_copy().await?;
        if self.fold.topic_ids.lock().dead_letters.contains_key(name) {
            return Ok(self.check_dead_letter_topic(name, self.cluster.topic_id(name).await?)?);
        }
        self.accept_dead_letter_topic(name).await
    }

    /// Takes the topic as it is now for the pipeline's own, and creates it if it is missing.
    pub async fn accept_dead_letter_topic(&self, name: &str) -> Result<(), StateError> {
        let id = self
            .cluster
            .ensure_with_id(name, OwnTopic::DeadLetters)
            .await?;
        self.record_id(Some(name), id).await
    }

    async fn record_id(&self, dead_letter_topic: Option<&str>, id: Uuid) -> Result<(), StateError> {
        let record = OwnTopicId {
            dead_letter_topic: dead_letter_topic.map(str::to_owned),
            id,
        };
        self.put(&record.key(), Some(&record.encode().value)).await
    }
}
