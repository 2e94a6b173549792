//! Exports the state, and imports it into a topic that no pipeline uses.
//!
//! An import counts once its snapshot is complete. Until then sidecars take the state for lost,
//! so one that is cut short is simply run again.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use uuid::Uuid;

use crate::clock::{Time, now_ms};
use crate::format::state::acts::{Act, Action};
use crate::format::state::backup::Backup;
use crate::format::state::own_topics::OwnTopicId;
use crate::format::state::registry::Edit;
use crate::format::state::sequencers::SequencersRecord;
use crate::format::state::sidecar::{Heartbeat, HeartbeatRequest, Sender, SidecarRecord, Traffic};
use crate::format::state::snapshot::{CatalogSnapshot, RecordCopy, SnapshotBegin};
use crate::format::state::{Kind, kind_of};
use crate::kafka::{Cluster, ClusterError, OwnTopic};
use crate::ops::audit;
use crate::registry::{Client, Remote};
use crate::services::Options;
use crate::state::log::{StateLog, copy_of, key_of, record_of};
use crate::state::own_topics::{first_free_id, mark_in_use};
use crate::state::{CommittedRecords, Keeping, LASTING_KINDS, State, StateError};

/// The kinds that speak of running processes. Sequence numbers above all must never be used twice.
const NOT_EXPORTED: [&str; 6] = [
    SequencersRecord::KIND,
    SidecarRecord::KIND,
    Heartbeat::KIND,
    HeartbeatRequest::KIND,
    Traffic::KIND,
    Sender::KIND,
];

#[derive(Serialize)]
pub struct Contents {
    pub exported_at: Time,
    pub topics: usize,
    pub pending_changes: usize,
    pub stored_policies: usize,
    pub schemas: usize,
    pub marks: usize,
}

impl Contents {
    pub fn of(backup: &Backup) -> Self {
        let snapshot = &backup.snapshot;
        let topics = snapshot.baselines.topics.values();
        let policies = snapshot.policies.iter().map(|it| &it.record);
        let policies: HashMap<_, _> = policies.map(|it| (&it.name, it.text.is_some())).collect();
        let is_mark = |it: &&RecordCopy| Keeping::of(it.key.as_bytes(), None) == Keeping::Mark;
        Self {
            exported_at: Time(backup.exported_ms),
            topics: topics.len(),
            pending_changes: topics.map(|it| it.changes.len()).sum(),
            stored_policies: policies.values().filter(|exists| **exists).count(),
            schemas: snapshot.registry.schemas.len(),
            marks: backup.records.iter().filter(is_mark).count(),
        }
    }
}

impl std::fmt::Display for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "the state of {} (topics: {}, pending changes: {}, stored policies: {}, schemas: {}, marks: {})",
            self.exported_at.in_whole_seconds(),
            self.topics,
            self.pending_changes,
            self.stored_policies,
            self.schemas,
            self.marks
        )
    }
}

/// The state at one offset. Sidecars may run meanwhile.
pub async fn export(options: &Options) -> anyhow::Result<Backup> {
    // This refuses a state that is lost or not understood. The backup needs a fold of its own, which
    // stops at `end` and keeps the replaceable records.
    let (cluster, _) = options.read_state().await?;
    let topic = &options.state_topic;
    let log = StateLog::open(&cluster, topic).await?;
    let end = log.offsets().await?.end;
    let mut snapshot = log.fold(end).await?.snapshot(end)?;
    snapshot.offset = None;
    (snapshot.replaceable).retain(|it| !NOT_EXPORTED.contains(&kind_of(it.key.as_bytes())));

    let (mut records, bound) = (HashMap::new(), &options.read_bound);
    let brokers = cluster.brokers(topic).await?;
    let mut lasting = CommittedRecords::open(&brokers, topic, bound, &LASTING_KINDS).await?;
    while let Some(counted) = lasting.next(end).await? {
        for (record, _) in counted {
            match copy_of(&record) {
                Some(copy) => records.insert(key_of(&record).to_vec(), copy),
                None => records.remove(key_of(&record)),
            };
        }
    }
    let mut records = Vec::from_iter(records.into_values());
    records.sort_unstable_by_key(|it| it.offset);
    Ok(Backup {
        state_topic: topic.clone(),
        exported_ms: now_ms(),
        snapshot,
        records,
    })
}

#[derive(Serialize)]
pub struct Imported {
    #[serde(flatten)]
    pub contents: Contents,
    /// False if only the schemas were moved, from a state topic that is in use.
    pub restored: bool,
    pub moved_schemas: bool,
    /// The built-in registry's, unless the pipeline has an outside one.
    pub next_schema_id: Option<i32>,
    /// Why sidecars will not be ready yet.
    pub warnings: Vec<String>,
}

/// With `move_to`, the built-in registry's schemas go to that registry. The state topic may then be
/// the one that was exported.
pub async fn import(
    options: &Options,
    backup: Backup,
    move_to: Option<Remote>,
    by: &str,
) -> anyhow::Result<Imported> {
    let (contents, topic) = (Contents::of(&backup), &options.state_topic);
    let catalog = backup.snapshot.registry.clone();
    ensure!(
        move_to.is_none() || !catalog.is_outside,
        "the backup is of a pipeline with an outside registry, so it has no schemas to move"
    );
    State::check_snapshot(backup.snapshot.clone()).context("the backup is damaged")?;
    let cluster = options.cluster().await?;
    let restored = !is_in_use(options, &cluster).await?;
    ensure!(
        restored || move_to.is_some(),
        "the state topic `{topic}` is in use, so nothing was imported; import into another \
         --state-topic, or delete this one first"
    );
    if restored {
        restore(options, &cluster, backup, move_to.as_ref()).await?;
    }
    let state = options.whole_state(&cluster).await?;
    if restored {
        let act = Act {
            what: Some(contents.to_string()),
            ..Act::new(Action::StateImported, by)
        };
        audit::record(&state, act).await?;
    } else if let Some(remote) = &move_to {
        move_in_place(&state, &catalog, remote).await?;
    }
    if move_to.is_some() {
        let act = Act {
            what: Some(format!("{} schemas", catalog.schemas.len())),
            ..Act::new(Action::SchemasMoved, by)
        };
        audit::record(&state, act).await?;
    }
    let mut warnings = Vec::new();
    for name in state.dead_letter_topics() {
        let checked = state.check_dead_letter_topic(&name, cluster.topic_id(&name).await?);
        warnings.extend(checked.err().map(|it| it.to_string()));
    }
    let catalog = state.catalog();
    Ok(Imported {
        contents,
        restored,
        moved_schemas: move_to.is_some(),
        next_schema_id: (!catalog.is_outside).then(|| catalog.next_id()),
        warnings,
    })
}

async fn is_in_use(options: &Options, cluster: &Cluster) -> anyhow::Result<bool> {
    if cluster.partitions(&options.state_topic).await?.is_none() {
        return Ok(false);
    }
    let state = options.whole_state(cluster).await?;
    match state.check_not_lost().await {
        Err(StateError::Cluster(ClusterError::StateLost(..))) => Ok(false),
        checked => Ok(checked.map(|()| state.is_in_use())?),
    }
}

async fn restore(
    options: &Options,
    cluster: &Cluster,
    backup: Backup,
    move_to: Option<&Remote>,
) -> anyhow::Result<()> {
    let (topic, mut snapshot) = (&options.state_topic, backup.snapshot);
    if let Some(remote) = move_to {
        Client::new(remote.clone())?
            .import(&snapshot.registry)
            .await?;
        snapshot.registry = CatalogSnapshot {
            is_outside: true,
            ..CatalogSnapshot::default()
        };
    }
    let id = cluster.ensure_with_id(topic, OwnTopic::State).await?;
    mark_in_use(cluster, topic).await;
    let registry = &mut snapshot.registry;
    if !registry.is_outside {
        let last_id = registry.last_id.max(registry.first_free_id);
        registry.first_free_id = first_free_id(cluster, topic, last_id).await;
    }
    let own_id = OwnTopicId {
        dead_letter_topic: None,
        id,
    };
    let mut replaceable = std::mem::take(&mut snapshot.replaceable);
    replaceable.retain(|it| it.key.as_bytes() != own_id.key());
    let log = StateLog::open(cluster, topic).await?;
    for copies in [backup.records, replaceable] {
        log.write(&Vec::from_iter(copies.iter().map(record_of)))
            .await?;
    }
    let id = Uuid::new_v4();
    let begin = SnapshotBegin { id };
    log.put(begin.encode().key(id), &begin).await?;
    log.write_snapshot(id, snapshot).await?;
    Ok(log.put(own_id.key(), &own_id).await?)
}

/// The edit counts only at the revision that was copied, so no registration can slip in between.
async fn move_in_place(state: &State, saved: &CatalogSnapshot, to: &Remote) -> anyhow::Result<()> {
    const OUTDATED: &str = "the built-in registry is not as the backup has it, so the pipeline \
                            still uses it; export the state again, and import that";
    let (current, record) = {
        let catalog = state.catalog();
        (catalog.snapshot(), catalog.record_of(Edit::Moved))
    };
    if current.is_outside {
        bail!("the pipeline uses an outside registry already");
    }
    ensure!(
        serde_json::to_value(current)? == serde_json::to_value(saved)?,
        OUTDATED
    );
    Client::new(to.clone())?.import(saved).await?;
    ensure!(state.append_with_timeout(&record).await?, OUTDATED);
    Ok(())
}
