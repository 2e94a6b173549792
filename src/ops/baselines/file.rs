//! Baselines and the policies that they are judged by, on their way into a file and out of it.

use wildmatch::WildMatch;

use crate::format::baselines_file::{BaselinesFile, ExportedBaseline, StoredPolicy};
use crate::format::state::Kind;
use crate::format::state::baselines::{Baseline, ChangeOpened, FirstEvent, Move};
use crate::gate::Baselines;
use crate::ops::is_chosen;
use crate::policy::{Policies, Revision, Side, Stored};
use crate::services::Services;

/// A pipeline's baselines and policies as they stand.
pub fn export_live(services: &Services, topics: &[WildMatch]) -> BaselinesFile {
    let (stored, policies) = (services.state.policies(), services.policies.in_force.read());
    let mut in_force = Vec::new();
    for (name, status) in policies.statuses() {
        let mut history = stored.history(name);
        in_force.extend(history.find(|it| Some(it.revision) == status.in_force));
    }
    in_force.sort_by_key(|it| it.revision);
    let stored_policies = in_force.into_iter().filter_map(|it| {
        let (name, text) = (it.name.clone(), it.text.clone()?);
        Some(StoredPolicy { name, text })
    });
    BaselinesFile {
        stored_policies: stored_policies.collect(),
        ..export(&services.state.baselines(), &policies, topics)
    }
}

/// Leaves out stored policies, earlier baselines and the changes that hold their tables.
pub fn export(baselines: &Baselines, policies: &Policies, topics: &[WildMatch]) -> BaselinesFile {
    let mut exported = Vec::new();
    for topic in baselines.topics().filter(|it| is_chosen(topics, it)) {
        let of_topic = baselines.of(topic);
        exported.extend(of_topic.histories().iter().map(|it| ExportedBaseline {
            topic: topic.to_owned(),
            side: it.side,
            record_type: it.record_type.clone(),
            schema: (*it.definition).clone(),
        }));
    }
    exported.sort_by_cached_key(|it| {
        let is_value = it.side == Side::Value;
        (it.topic.clone(), is_value, it.record_type.clone())
    });
    let mut waiting = baselines.pending_changes();
    waiting.retain(|it| {
        let policy = policies.governing(&it.topic);
        let adapts = policy.is_some_and(|policy| policy.adapts(it.side));
        adapts && !it.is_rejected && is_chosen(topics, &it.topic)
    });
    let waiting = waiting.into_iter().map(|it| ExportedBaseline {
        topic: it.topic.clone(),
        side: it.side,
        record_type: it.record_type.clone(),
        schema: it.definition.clone(),
    });
    BaselinesFile {
        waiting_changes: waiting.collect(),
        policy_files: policies.policy_files().iter().cloned().collect(),
        stored_policies: Vec::new(),
        schema_files: policies.needed_schema_files().cloned().collect(),
        baselines: exported,
    }
}

/// The baselines as a state topic that held only these would fold them.
pub fn baselines_in(file: &BaselinesFile) -> anyhow::Result<Baselines> {
    let mut baselines = Baselines::default();
    for exported in &file.baselines {
        let mut record = Baseline::of(&exported.topic, FirstEvent::default());
        record.moves.push(Move {
            side: exported.side,
            record_type: exported.record_type.clone(),
            revision: 0,
            refines: false,
            table: None,
            schema: exported.schema.clone(),
        });
        baselines.apply(Baseline::KIND, 0, &record.encode().value)?;
    }
    for (number, exported) in file.waiting_changes.iter().enumerate() {
        let record = ChangeOpened {
            id: number.to_string(),
            topic: exported.topic.clone(),
            side: exported.side,
            record_type: exported.record_type.clone(),
            revision: None,
            event: FirstEvent::default(),
            registry_refused: None,
            schema: exported.schema.clone(),
        };
        baselines.apply(ChangeOpened::KIND, 0, &record.encode().value)?;
    }
    Ok(baselines)
}

pub fn policies_in(file: &BaselinesFile) -> anyhow::Result<Policies> {
    let [files, schemas] =
        [&file.policy_files, &file.schema_files].map(|it| Vec::from_iter(it.clone()));
    let mut stored = Stored::default();
    for policy in &file.stored_policies {
        stored.apply(Revision {
            revision: stored.next_revision(),
            name: policy.name.clone(),
            text: Some(policy.text.clone()),
            by: String::new(),
            restores: None,
            at_ms: 0,
        });
    }
    let policies = Policies::parse_with_schemas(&files, &schemas, &[])?.with_stored(&stored, true);
    let mistake = policies
        .statuses()
        .values()
        .find_map(|it| it.mistakes.first());
    if let Some(mistake) = mistake {
        anyhow::bail!("a stored policy cannot be used here: {mistake}");
    }
    Ok(policies)
}
